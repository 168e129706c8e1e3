"""The one Numba type of configs and wrappers, and its methods. It is imported when first needed."""

from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import (
    NativeValue,
    box,
    make_attribute_wrapper,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from autodiff.configs.numba_calls import DIMENSION, FUNCTION, Relay
from autodiff.native.memory import call, get, integers_at, scratch

_new_double = scratch(8)


class ConfigType(types.Type):
    """A reference to a `Visit`."""

    def __init__(self) -> None:
        super().__init__("autodiff.Config")


CONFIG = ConfigType()


@register_model(ConfigType)
class _ConfigModel(models.StructModel):
    def __init__(self, manager: Any, kind: ConfigType) -> None:
        counted = types.MemInfoPointer(types.voidptr)
        members = [("reference", counted), ("visit", types.voidptr), ("ticket", types.int64)]
        super().__init__(manager, kind, members)


make_attribute_wrapper(ConfigType, "ticket", "_ticket")


@unbox(ConfigType)
def _unbox(kind: ConfigType, owner: Any, c: Any) -> NativeValue:
    builder, python, native = c.builder, c.pyapi, c.context.make_helper(c.builder, kind)
    visit = python.call_method(owner, "_visit_numba")
    exists = builder.icmp_unsigned("!=", visit, python.get_null_object())
    with builder.if_then(exists):
        address = python.object_getattr_string(visit, "address")
        native.ticket, native.visit = python.long_as_longlong(address), visit
        native.reference = python.nrt_meminfo_new_from_pyobject(visit, visit)
        python.decref(address)
        python.decref(visit)

    def end_visit() -> None:
        with python.err_push(keep_new=True):
            nothing = python.call_method(visit, "end")
            python.decref(nothing)
        # Numba has no way for a clean-up to fail, so this returns from its wrapper of the call.
        if builder.function.function_type.return_type == python.pyobj:
            with builder.if_then(builder.icmp_unsigned("==", nothing, python.get_null_object())):
                c.context.nrt.decref(builder, kind, native._getvalue())
                builder.ret(python.get_null_object())

    return NativeValue(native._getvalue(), is_error=builder.not_(exists), cleanup=end_visit)


@box(ConfigType)
def _box(kind: ConfigType, value: Any, c: Any) -> Any:
    visit = c.context.make_helper(c.builder, kind, value).visit
    owner = c.pyapi.object_getattr_string(visit, "owner")
    c.context.nrt.decref(c.builder, kind, value)
    return owner


@register_jitable
def _replay(ticket: int, x: np.ndarray, gradient: int) -> float:
    """The value. The caller holds `x`, which is contiguous, for as long as this runs."""
    value = _new_double()
    if not call(integers_at(ticket)[FUNCTION], ticket, len(x), x.ctypes.data, gradient, value):
        raise Relay(ticket)
    return get(value)


def _contiguous(x: Any) -> Any:
    """In Numba code, `x` or a copy of it that a kernel can read."""


@overload(_contiguous, strict=False)
def _contiguous_for(x: Any) -> Any:
    return (lambda x: x) if x.layout == "C" and x.aligned else (lambda x: x.copy())


def _require_vector(kind: Any, name: str) -> None:
    if not (isinstance(kind, types.Array) and kind.ndim == 1 and kind.dtype == types.float64):
        raise TypingError(f"expected {name} to be a flat array of float64, received {kind}")


@overload_attribute(ConfigType, "dimension", strict=False)
def _dimension(config: Any) -> Any:
    return lambda config: integers_at(config._ticket)[DIMENSION]


def _value(config: Any, x: Any) -> Any:
    _require_vector(x, "x")
    return lambda config, x: _replay(config._ticket, _contiguous(x), 0)


def _value_and_gradient(config: Any, x: Any) -> Any:
    _require_vector(x, "x")

    def both(config: Any, x: Any) -> Any:
        gradient = np.empty(len(x))
        return _replay(config._ticket, _contiguous(x), np.int64(gradient.ctypes.data)), gradient

    return both


def _gradient(config: Any, x: Any) -> Any:
    _require_vector(x, "x")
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
