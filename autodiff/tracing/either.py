"""The stand-in for a scalar that a merged branch chose, and whose class may depend on the arm.

After ``if r > 0: total += r``, a total that began as ``0`` is Python's integer or NumPy's float.
Most arithmetic gives the same number for both. Whatever might not first *settles* the value: it
guards the conditions that decide its class, and goes on with a value of just that class.
"""

import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tracing import float_errors, text
from autodiff.tracing.dtypes import EXACT
from autodiff.tracing.lifting import concrete, has_derivative, peek
from autodiff.tracing.origins import (
    ALONE,
    FLOATS,
    PYTHONS,
    TRUTHS,
    Chosen,
    Classes,
    Computed,
    Operation,
    Unsettled,
    class_from,
    classes_of,
    settled,
)
from autodiff.tracing.primitives import rule
from autodiff.tracing.promotion import ON_SCALARS
from autodiff.tracing.python_floats import TracedFloat
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH, TracedArray, TracedScalar, Tracer
from autodiff.tracing.ufuncs import power

_WHERE = OPCODE["where"]


class _Facts(NamedTuple):
    """What is known of a scalar without its number."""

    classes: Classes  # that it may have
    origin: Any  # its class, or how to find that
    bound: float  # on its size where it is whole, since a slot holds only so many digits


_OF_FLOAT = {cls: _Facts(ALONE[cls], cls, 0) for cls in FLOATS}


def _facts(value: Any) -> _Facts | None:
    """None for anything but a scalar of the usual classes that a slot holds exactly."""
    cls = type(value)
    if cls is Either:
        return value.facts
    if issubclass(cls, TracedScalar):
        cls = float if issubclass(cls, TracedFloat) else value.dtype.type
        bound = 1 if cls is np.bool_ else EXACT - 1
    else:
        bound = abs(int(value)) if cls in ALONE and cls not in FLOATS else 0
    if cls in FLOATS:
        return _OF_FLOAT[cls]
    return _Facts(ALONE[cls], cls, bound) if cls in ALONE and bound < EXACT else None


def _made(number: TracedScalar, classes: Classes, origin: Any, bound: float) -> TracedScalar:
    dtype = FLOAT if classes & FLOATS else TRUTH if classes <= TRUTHS else INTEGER
    result = Either(number.recording, number.slot, dtype)
    result.facts = _Facts(classes, origin if len(classes) > 1 else next(iter(classes)), bound)
    return result


def _is_double_of(recording: Recording, value: Any) -> bool:
    return type(value) is TracedScalar and value.dtype is FLOAT and value.recording is recording


def either(condition: TracedScalar, first: Any, second: Any) -> TracedScalar | None:
    """``first if condition else second``, for a traced truth; None unless both are scalars."""
    recording = condition.recording
    if _is_double_of(recording, first) and _is_double_of(recording, second):  # as is most usual
        slot = recording.scalar(_WHERE, condition.slot, first.slot, second.slot)
        return TracedScalar(recording, slot)
    a, b = _facts(first), _facts(second)
    if a is None or b is None or (a.classes <= TRUTHS) != (b.classes <= TRUTHS):
        return None
    number = rule("where", condition, first, second)
    origin = Chosen(weakref.ref(recording), condition.slot, a.origin, b.origin)
    classes, were_traced = a.classes | b.classes, TracedScalar in (type(first), type(second))
    if classes == ALONE[np.float64] and were_traced:
        return number
    return _made(number, classes, origin, max(a.bound, b.bound))


def python_truth(truth: Any) -> Any:
    """One of NumPy's truths, traced or not, as Python's."""
    return _made(truth, ALONE[bool], bool, 1) if isinstance(truth, TracedScalar) else bool(truth)


def negated(value: TracedScalar) -> Any:
    """``not value``, with no guard."""
    return python_truth(rule("logical_not", value, dtype=TRUTH))


def as_double(value: Any) -> Any:
    """A traced scalar as NumPy's float, and anything else as it is."""
    return TracedScalar(value.recording, value.slot) if isinstance(value, TracedScalar) else value


def _settling(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operation(*map(settled, operands))


def _is_array_of_doubles(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, TracedArray)) and value.dtype is FLOAT


def _is_of_numpy(value: Any) -> bool:
    """Whether a result with it is NumPy's, in doubles, and would have been traced in any case."""
    return (type(value) is TracedScalar and value.dtype is FLOAT) or _is_array_of_doubles(value)


def _binary(operation: Operation, formula: Callable[..., Any]) -> Operation:
    """`formula` gives the number and its bound, or None if only the real classes can tell."""

    def operate(first: Any, second: Any) -> Any:
        if _is_of_numpy(first) or _is_of_numpy(second):
            return operation(as_double(first), as_double(second))
        a, b = _facts(first), _facts(second)
        classes = a and b and classes_of(operation, a.classes, b.classes)
        if classes == ALONE[np.float64]:
            return _made(operation(as_double(first), as_double(second)), classes, np.float64, 0)
        if a and b and classes and (found := formula(first, second, a, b, classes)):
            number, bound = found
            if not isinstance(number, TracedScalar):
                return bool(number)  # the answer to a cache's test
            return _made(number, classes, Computed(operation, a.origin, b.origin), bound)
        return operation(settled(first), settled(second))

    return operate


def _arithmetic(name: str, grow: Callable[[float, float], float]) -> Callable[..., Any]:
    divides = name in ("divide", "floor_divide", "remainder")

    def formula(first: Any, second: Any, a: _Facts, b: _Facts, classes: Classes) -> Any:
        if name == "power" and not classes <= FLOATS and not _is_small_count(second):
            return None  # whether the result is whole depends on the exponent's sign
        bound = 0 if classes <= FLOATS else grow(a.bound, b.bound)
        numpy_raises = float_errors.raising() and not classes <= PYTHONS
        if bound >= EXACT or classes & TRUTHS or numpy_raises:
            return None
        if divides and not _usually("not_equal", second):
            return None
        number = power(first, second) if name == "power" else rule(name, first, second)
        if name == "power" and not _usually("isfinite", number):
            return None
        has_negative_zero = name not in ("add", "subtract") and not classes & FLOATS
        return rule("add", number, 0.0) if has_negative_zero else number, bound

    return formula


def _is_small_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 64


def _usually(name: str, value: Any) -> bool:
    """Whether `value` is finite, or not zero. This is guarded."""
    operands = (value, 0.0) if name == "not_equal" else (value,)
    if isinstance(value, Tracer):
        return bool(concrete(rule(name, *operands), usual=True))
    return getattr(np, name)(*operands)


def _comparison(operation: Operation) -> Operation:
    return _binary(operation, lambda a, b, *_: (operation(as_double(a), as_double(b)), 1))


def _logical(name: str) -> Callable[..., Any]:
    return lambda a, b, *facts: (rule(name, a, b), 1) if facts[-1] <= TRUTHS else None


def _both_ways(operate: Operation) -> tuple[Any, Any]:
    return operate, lambda self, other: operate(other, self)


def _unary(operation: Callable[[Any], Any], name: str) -> Any:
    def method(self: "Either") -> Any:
        if self.dtype is TRUTH:
            return operation(settled(self))
        number = rule(name, self)
        return _made(number if self.dtype is FLOAT else rule("add", number, 0.0), *self.facts)

    return method


_product = _binary(np.multiply, _arithmetic("multiply", operator.mul))
ON_SCALARS[np.maximum] = _binary(np.maximum, _arithmetic("maximum", max))
ON_SCALARS[np.minimum] = _binary(np.minimum, _arithmetic("minimum", max))
ON_SCALARS[np.absolute] = lambda value: _product(abs(value), 1)
ON_SCALARS[np.square] = lambda value: _product(value, value)


class Either(TracedFloat, Unsettled):
    """It is a subclass so that Python asks it before any other traced scalar."""

    __slots__ = ("facts",)
    facts: _Facts

    __add__, __radd__ = _both_ways(_binary(operator.add, _arithmetic("add", operator.add)))
    __sub__, __rsub__ = _both_ways(_binary(operator.sub, _arithmetic("subtract", operator.add)))
    __mul__, __rmul__ = _both_ways(_binary(operator.mul, _arithmetic("multiply", operator.mul)))
    __pow__, __rpow__ = _both_ways(_binary(operator.pow, _arithmetic("power", operator.pow)))
    __mod__, __rmod__ = _both_ways(_binary(operator.mod, _arithmetic("remainder", max)))
    __truediv__, __rtruediv__ = _both_ways(_binary(operator.truediv, _arithmetic("divide", max)))
    __floordiv__, __rfloordiv__ = _both_ways(
        _binary(operator.floordiv, _arithmetic("floor_divide", max))
    )
    __and__, __rand__ = _both_ways(_binary(operator.and_, _logical("logical_and")))
    __or__, __ror__ = _both_ways(_binary(operator.or_, _logical("logical_or")))
    __xor__, __rxor__ = _both_ways(_binary(operator.xor, _logical("logical_xor")))
    __divmod__, __rdivmod__ = _both_ways(lambda a, b: (a // b, a % b))
    __lshift__, __rlshift__ = _both_ways(_settling(operator.lshift))
    __rshift__, __rrshift__ = _both_ways(_settling(operator.rshift))
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __neg__, __pos__ = _unary(operator.neg, "negative"), _unary(operator.pos, "positive")
    __abs__ = _unary(operator.abs, "absolute")
    __invert__, __index__ = _settling(operator.invert), _settling(operator.index)
    __round__, __hash__ = _settling(round), _settling(hash)

    @property
    def classes(self) -> Classes:
        return self.facts.classes

    def settled(self) -> Any:
        cls = type(self.example())
        if cls is float:
            return TracedFloat(self.recording, self.slot)
        number = TracedScalar(self.recording, self.slot, np.dtype(cls))
        return cls(concrete(number)) if cls in PYTHONS else number

    def example(self) -> Any:
        cls = class_from(self.facts.origin, concrete)
        self.facts = _Facts(ALONE[cls], cls, self.facts.bound)
        return cls(0)

    def peek(self) -> Any:
        return class_from(self.facts.origin, peek)(peek(self))

    def _text(self, render: Callable[[Any], str]) -> str:
        """Without a derivative it may have been a plain number, whose text can be a key."""
        if not self.recording.is_open or has_derivative(self):
            return text.show(self, render)
        return render(type(self.example())(concrete(self)))

    def __float__(self) -> float:
        if has_derivative(self) and text.is_formatting(sys._getframe(1)):
            return text.formatted_number(self)
        return super().__float__()

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def __format__(self, specification: str) -> str:
        return self._text(lambda value: format(value, specification))
