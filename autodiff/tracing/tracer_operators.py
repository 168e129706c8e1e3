"""Gives the tracers their operators and subscripts, and NumPy's protocols."""

from collections import deque
from typing import Any

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tape.operands import ZERO
from autodiff.tracing import fragments, indexing, lifting, text, ufuncs
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.float_errors import is_calm, raising_under, settings
from autodiff.tracing.promotion import MAY_BE_UNSETTLED
from autodiff.tracing.registry import method_entry
from autodiff.tracing.small_arrays import NUMBERS
from autodiff.tracing.tracers import FLOAT, TRUTH, TracedArray, TracedScalar, Tracer, extends

_new = object.__new__


def _operator(ufunc: np.ufunc, *, swap: bool = False, mirror: str = "") -> Any:
    """A binary operator. `mirror` names the other operand's method, for a library's classes."""
    tests_equality = ufunc in (np.equal, np.not_equal)

    def method(self: Tracer, other: Any) -> Any:
        operands = (other, self) if swap else (self, other)
        if (result := ufuncs.on_doubles(ufunc, operands)) is not None:
            return result
        if lifting.is_numeric(other):
            if ufunc is np.multiply and _repeats(self, other):
                return other * self.__index__()
            if tests_equality or isinstance(other, MAY_BE_UNSETTLED):
                return dispatch(ufunc, operands, {})
            return ufuncs.call(ufunc, *operands)
        if hasattr(other, "iloc"):
            return dispatch(ufunc, operands, {})
        if tests_equality and other is None:
            return np.full(self.shape, ufunc is np.not_equal)[()]
        if entry := method_entry(other, mirror):
            return entry.implementation(self)
        return dispatch(ufunc, operands, {}) if _is_array_like(other) else NotImplemented

    return method


def _is_array_like(value: Any) -> bool:
    """Whether an ndarray's operators would convert `value`, and not defer to it."""
    defers = hasattr(value, "__array_ufunc__") or hasattr(value, "__array_priority__")
    return isinstance(value, deque) or (hasattr(value, "__array__") and not defers)


def _repeats(count: Tracer, sequence: Any) -> bool:
    """Whether their product is Python's, as in ``[0.0] * count``."""
    return (
        type(sequence) in (list, tuple) and type(count) is TracedScalar and count.dtype.kind in "iu"
    )


def _operators(ufunc: np.ufunc, name: str) -> tuple[Any, Any]:
    return _operator(ufunc, mirror=f"__r{name}__"), _operator(
        ufunc, swap=True, mirror=f"__{name}__"
    )


def _unary(ufunc: np.ufunc) -> Any:
    return lambda self: ufuncs.call(ufunc, self)


@extends(Tracer)
class _CommonOperators:
    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        is_call = method == "__call__" and not kwargs
        if is_call and (result := ufuncs.on_doubles(ufunc, args)) is not None:
            return result
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch(function, args, kwargs)

    def __array_function__(self: Any, function: Any, types: Any, args: tuple, kwargs: Any) -> Any:
        return dispatch(function, args, kwargs)

    __add__, __radd__ = _operators(np.add, "add")
    __sub__, __rsub__ = _operators(np.subtract, "sub")
    __mul__, __rmul__ = _operators(np.multiply, "mul")
    __truediv__, __rtruediv__ = _operators(np.divide, "truediv")
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide, "floordiv")
    __mod__, __rmod__ = _operators(np.remainder, "mod")
    __divmod__, __rdivmod__ = _operators(np.divmod, "divmod")
    __pow__, __rpow__ = _operators(np.power, "pow")
    __matmul__, __rmatmul__ = _operators(np.matmul, "matmul")
    __and__, __rand__ = _operators(np.bitwise_and, "and")
    __or__, __ror__ = _operators(np.bitwise_or, "or")
    __xor__, __rxor__ = _operators(np.bitwise_xor, "xor")
    __lshift__, __rlshift__ = _operators(np.left_shift, "lshift")
    __rshift__, __rrshift__ = _operators(np.right_shift, "rshift")
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __getitem__(self: Any, key: Any) -> Any:
        return indexing.select(self, key)


def _scalar_operator(ufunc: np.ufunc, general: Any, *, swap: bool = False) -> Any:
    """`general`, with a fast path for two floats."""
    opcode, dtype = OPCODE[ufunc.__name__], TRUTH if "dd->?" in ufunc.types else FLOAT

    def method(self: TracedScalar, other: Any) -> Any:
        recording, kind = self.recording, type(other)
        if self.dtype is not FLOAT:
            return general(self, other)
        if settings() is not recording.calm_settings and not is_calm(recording):
            return general(self, other)
        if kind is TracedScalar and other.recording is recording:
            slot = other.slot
        elif kind in NUMBERS:
            slot = recording.recent_number(other) or recording.new_number(float(other))
        elif isinstance(other, TracedScalar) and other.recording is recording:
            slot = other.slot
        else:
            return general(self, other)
        result = _new(TracedScalar)  # a call of `__init__` would add a tenth to the time
        if swap:
            result.slot = recording.scalar(opcode, slot, self.slot, ZERO, None)
        else:  # Python is quicker to call a function that needs none of its defaults.
            result.slot = recording.scalar(opcode, self.slot, slot, ZERO, None)
        result.recording, result.dtype = recording, dtype
        return result

    return method


def _scalar_unary(ufunc: np.ufunc, general: Any) -> Any:
    """The same for an operation on one float."""
    opcode = OPCODE[ufunc.__name__]

    def method(self: TracedScalar) -> Any:
        if self.dtype is not FLOAT or raising_under(settings()):
            return general(self)
        return TracedScalar(self.recording, self.recording.scalar(opcode, self.slot))

    return method


@extends(TracedScalar)
class _ScalarOperators:
    __add__ = _scalar_operator(np.add, Tracer.__add__)
    __radd__ = _scalar_operator(np.add, Tracer.__radd__, swap=True)
    __sub__ = _scalar_operator(np.subtract, Tracer.__sub__)
    __rsub__ = _scalar_operator(np.subtract, Tracer.__rsub__, swap=True)
    __mul__ = _scalar_operator(np.multiply, Tracer.__mul__)
    __rmul__ = _scalar_operator(np.multiply, Tracer.__rmul__, swap=True)
    __truediv__ = _scalar_operator(np.divide, Tracer.__truediv__)
    __rtruediv__ = _scalar_operator(np.divide, Tracer.__rtruediv__, swap=True)
    __lt__ = _scalar_operator(np.less, Tracer.__lt__)
    __le__ = _scalar_operator(np.less_equal, Tracer.__le__)
    __gt__ = _scalar_operator(np.greater, Tracer.__gt__)
    __ge__ = _scalar_operator(np.greater_equal, Tracer.__ge__)
    __neg__ = _scalar_unary(np.negative, Tracer.__neg__)
    __abs__ = _scalar_unary(np.absolute, Tracer.__abs__)

    def __hash__(self: Any) -> int:
        return hash(text.as_key(self, "was hashed"))


def _in_place(ufunc: np.ufunc) -> Any:
    return lambda self, other: dispatch(ufunc, (self, other), {"out": self})


@extends(TracedArray)
class _ArrayOperators:
    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__ = _in_place(np.divide), _in_place(np.floor_divide)
    __imod__, __ipow__, __imatmul__ = map(_in_place, (np.remainder, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def __getitem__(self: Any, key: Any) -> Any:
        if type(key) is int:
            return self.with_slots(self.slots[key])
        return (fragments.subscript if type(key) is slice else indexing.select)(self, key)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if (
            type(key) is int
            and isinstance(value, TracedScalar)
            and value.recording is self.recording
            and value.dtype is self.dtype
        ):
            self.recording.store(self.slots, key, value.slot)
        else:
            indexing.assign(self, key, value)
