"""The one Numba type of configs and wrappers, and its methods. It is imported when first needed."""

from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import (
    NativeValue,
    make_attribute_wrapper,
    models,
    overload,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from autodiff.configs.numba_calls import EXPIRED, SERVED, Handle, Relay
from autodiff.native.memory import call, get, scratch

_new_double = scratch(8)
_NOT_STORED = (
    "Numba code cannot store a config in a list, a class or a generator. Pass it as an argument, "
    "or several in a tuple."
)


class ConfigType(types.Type):
    """That of a `Handle`."""

    def __init__(self) -> None:
        super().__init__("autodiff.Config")


CONFIG = ConfigType()


@register_model(ConfigType)
class _ConfigModel(models.StructModel):
    def __init__(self, manager: Any, kind: ConfigType) -> None:
        super().__init__(manager, kind, [(name, types.int64) for name in Handle._fields])

    def as_data(self, builder: Any, value: Any) -> Any:
        """A container asks for this. Numba would not tell its entries that the call has ended."""
        raise TypingError(_NOT_STORED)


for _field in Handle._fields:
    make_attribute_wrapper(ConfigType, _field, _field if _field == "dimension" else f"_{_field}")


@unbox(ConfigType)
def _unbox(kind: ConfigType, config: Any, c: Any) -> NativeValue:
    builder, python, native = c.builder, c.pyapi, c.context.make_helper(c.builder, kind)
    null = python.get_null_object()
    visit = python.call_method(config, "_visit_numba")
    with builder.if_then(builder.icmp_unsigned("!=", visit, null)):
        handle = python.object_getattr_string(visit, "handle")
        for k, name in enumerate(Handle._fields):
            setattr(native, name, python.long_as_longlong(python.tuple_getitem(handle, k)))
        python.decref(handle)
        python.decref(visit)  # which is never freed

    def end_visit() -> None:
        with python.err_push(keep_new=True):
            nothing = python.call_method(visit, "end")
            python.decref(nothing)
        # Numba has no way for a clean-up to fail, so this returns from its wrapper of the call.
        if builder.function.function_type.return_type == python.pyobj:
            with builder.if_then(builder.icmp_unsigned("==", nothing, null)):
                builder.ret(null)

    is_error = builder.icmp_unsigned("==", visit, null)
    return NativeValue(native._getvalue(), is_error=is_error, cleanup=end_visit)


@register_jitable
def _raise(config: Any, outcome: int) -> None:
    if outcome == EXPIRED:
        raise TypeError(_NOT_STORED)
    raise Relay(config._ticket, config._serial)


@register_jitable
def _replay(config: Any, x: np.ndarray, gradient: int) -> tuple[int, float]:
    """The outcome and the value. The caller holds `x`, which is contiguous, while this runs."""
    value, n = _new_double(), len(x)
    outcome = call(
        config._function, config._ticket, config._serial, n, x.ctypes.data, gradient, value
    )
    return outcome, get(value)


def _contiguous(x: Any) -> Any:
    """In Numba code, `x` or a copy of it that a kernel can read."""


@overload(_contiguous, strict=False)
def _contiguous_for(x: Any) -> Any:
    return (lambda x: x) if x.layout == "C" and x.aligned else (lambda x: x.copy())


def _require_vector(kind: Any) -> None:
    if not (isinstance(kind, types.Array) and kind.ndim == 1 and kind.dtype == types.float64):
        raise TypingError(f"expected x to be a flat array of float64, received {kind}")


def _value(config: Any, x: Any) -> Any:
    _require_vector(x)

    def alone(config: Any, x: Any) -> Any:
        outcome, value = _replay(config, _contiguous(x), 0)
        if outcome != SERVED:
            _raise(config, outcome)
        return value

    return alone


def _value_and_gradient(config: Any, x: Any) -> Any:
    _require_vector(x)

    def both(config: Any, x: Any) -> Any:
        gradient = np.empty(len(x))
        outcome, value = _replay(config, _contiguous(x), np.int64(gradient.ctypes.data))
        if outcome != SERVED:
            _raise(config, outcome)
        return value, gradient

    return both


def _gradient(config: Any, x: Any) -> Any:
    _require_vector(x)
    return lambda config, x: config.value_and_gradient(x)[1]


#: A subclass that has its own version of one of these cannot be passed to Numba code.
METHODS = {
    "value": _value,
    "gradient": _gradient,
    "value_and_gradient": _value_and_gradient,
    "logdensity": _value,
    "logdensity_and_gradient": _value_and_gradient,
}
for _name, _method in METHODS.items():
    overload_method(ConfigType, _name, strict=False)(_method)
