"""The stand-in for Python's own float, which raises where NumPy's gives infinity or NaN."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import autodiff.tracing.tracer_operators  # noqa: F401 (a float falls back on those operators)
from autodiff.rules import OPCODE
from autodiff.tracing.dtypes import is_narrow
from autodiff.tracing.lifting import concrete, lift, peek
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import on_python_complex
from autodiff.tracing.tracers import TracedScalar, Tracer
from autodiff.tracing.ufuncs import power


def as_float(value: Any) -> Any:
    """``float(value)``"""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = lift(value)
    if not isinstance(value, Tracer):
        return float(value)
    if isinstance(value, TracedScalar):
        return TracedFloat(value.recording, value.slot)
    float(np.zeros(value.shape))  # NumPy's own error
    return TracedFloat(value.recording, value.slots.item())


def holds(name: str, *operands: Any) -> bool:
    """The truth of a rule on scalars. This is guarded."""
    return bool(concrete(rule(name, *operands), usual=name in ("isfinite", "not_equal")))


def checked(plain: Callable[..., Any], result: Tracer, *operands: Any) -> Any:
    """`result` as a Python float, unless ``plain(*operands)`` raises."""
    if not holds("isfinite", result):
        # Whether Python raises, and which error, depends on just these tests, so each is guarded.
        holds("isnan", result)
        for each in operands:
            if isinstance(each, Tracer):
                for name in ("isnan", "isinf", "logical_not"):
                    holds(name, each)
                holds("equal", each, rule("minimum", rule("floor", each), 0.0))
        if isinstance(plain(*(float(peek(each)) for each in operands)), complex):
            refuse(
                "A negative float to a fractional power is a complex number.",
                "Keep the base positive, or make it complex first.",
                result,
            )
    return as_float(result)


def _exact(name: str) -> Callable[[Any, Any], Any]:
    opcode = OPCODE[name]

    def operation(a: Any, b: Any) -> Any:
        recording = (a if isinstance(a, Tracer) else b).recording
        if isinstance(b, Tracer) and b.recording is not recording:
            return as_float(rule(name, a, b))
        first = a.slot if isinstance(a, Tracer) else recording.number(float(a))
        second = b.slot if isinstance(b, Tracer) else recording.number(float(b))
        return TracedFloat(recording, recording.scalar(opcode, first, second))

    return operation


def _dividing(name: str, plain: Callable[[float, float], float]) -> Callable[[Any, Any], Any]:
    def divide(a: Any, b: Any) -> Any:
        if not (holds("not_equal", b, 0.0) if isinstance(b, Tracer) else b):
            plain(1.0, 0.0)  # Python's own error
        return as_float(rule(name, a, b))

    return divide


def _compare(ufunc: np.ufunc) -> Callable[[Any, Any], bool]:
    # A real bool, since Python's do not add or invert as NumPy's do.
    return lambda a, b: bool(ufunc(a, b))


def _method(name: str, operation: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    with_numpy, in_any_dtype = getattr(TracedScalar, name), getattr(Tracer, name)

    def method(self: "TracedFloat", other: Any) -> Any:
        if type(other) not in (TracedFloat, float, int, bool):
            if type(other) is complex:
                return getattr(on_python_complex.call(self), name)(other)
            return (in_any_dtype if is_narrow(other) else with_numpy)(self, other)
        return operation(other, self) if swap else operation(self, other)

    return method


def _methods(name: str, operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _method(f"__{name}__", operation), _method(f"__r{name}__", operation, swap=True)


class TracedFloat(TracedScalar):
    """What ``float()``, ``.item()`` and `math` give. With a NumPy operand it acts as NumPy's."""

    __slots__ = ()
    __hash__ = TracedScalar.__hash__

    __add__, __radd__ = _methods("add", _exact("add"))
    __sub__, __rsub__ = _methods("sub", _exact("subtract"))
    __mul__, __rmul__ = _methods("mul", _exact("multiply"))
    __truediv__, __rtruediv__ = _methods("truediv", _dividing("divide", operator.truediv))
    __floordiv__, __rfloordiv__ = _methods("floordiv", _dividing("floor_divide", operator.floordiv))
    __mod__, __rmod__ = _methods("mod", _dividing("remainder", operator.mod))
    __divmod__, __rdivmod__ = _methods("divmod", lambda a, b: (a // b, a % b))
    __pow__, __rpow__ = _methods("pow", lambda a, b: checked(operator.pow, power(a, b), a, b))
    __lt__ = _method("__lt__", _compare(np.less))
    __le__ = _method("__le__", _compare(np.less_equal))
    __gt__ = _method("__gt__", _compare(np.greater))
    __ge__ = _method("__ge__", _compare(np.greater_equal))
    __eq__ = _method("__eq__", _compare(np.equal))
    __ne__ = _method("__ne__", _compare(np.not_equal))

    def example(self) -> float:
        return 0.0

    def peek(self) -> float:
        return float(peek(self))

    def __neg__(self) -> Any:
        return as_float(rule("negative", self))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return as_float(rule("absolute", self))

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return super().__round__()
        # Python rounds the exact decimal value, so at an apparent tie it may differ from NumPy.
        scaled = rule("multiply", self, 10.0**ndigits)
        if abs(ndigits) > 15 or holds("equal", rule("remainder", scaled, 1.0), 0.5):
            return round(float(concrete(self)), ndigits)
        return as_float(super().__round__(ndigits))
