"""The stand-ins for NumPy's scalars and arrays while a function is recorded.

A traced array is a NumPy array of slot numbers. So slicing, reshaping and assignment are NumPy's
own, they cost no instruction, and views alias exactly as they would on numbers.
"""

import math
import operator
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import library_call, refuse
from autodiff.tracing.registry import method_entry
from autodiff.tracing.traced import Traced

FLOAT: np.dtype = np.dtype(np.float64)
INTEGER: np.dtype = np.dtype(np.int64)
TRUTH: np.dtype = np.dtype(np.bool_)
_NUMBERS = frozenset({float, int, np.float64})


def _operator(ufunc: np.ufunc, *, swap: bool = False, mirror: str = "") -> Any:
    """A binary operator. `mirror` names the other operand's method, for a library's classes."""
    tests_equality = ufunc in (np.equal, np.not_equal)

    def method(self: "Tracer", other: Any) -> Any:
        operands = (other, self) if swap else (self, other)
        if lifting.is_numeric(other):
            if ufunc is np.multiply and _repeats(self, other):
                return other * self.__index__()
            return (
                dispatch(ufunc, operands, {}) if tests_equality else ufuncs.call(ufunc, *operands)
            )
        if hasattr(other, "iloc"):
            return dispatch(ufunc, operands, {})
        if tests_equality and other is None:
            return np.full(self.shape, ufunc is np.not_equal)[()]
        if entry := method_entry(other, mirror):
            return entry.implementation(self)
        return ufuncs.call(ufunc, *operands) if _is_array_like(other) else NotImplemented

    return method


def _is_array_like(value: Any) -> bool:
    """Whether an ndarray's operators would convert `value`, and not defer to it."""
    defers = hasattr(value, "__array_ufunc__") or hasattr(value, "__array_priority__")
    return isinstance(value, deque) or (hasattr(value, "__array__") and not defers)


def _repeats(count: "Tracer", sequence: Any) -> bool:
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


def _method(function: Any) -> Any:
    """The array method that is `function` with the array first."""
    return lambda self, *args, **kwargs: dispatch_for_user(function, (self, *args), kwargs)


class Tracer(Traced):
    """What traced scalars and arrays share. Whatever the `dtype`, a slot holds a double."""

    __slots__ = ("dtype", "recording")
    __array_priority__, __pandas_priority__ = 1000.0, 5000
    __match_args__ = ("real",)  # as in ``case float(value)``
    dtype: np.dtype
    recording: Recording
    slots: np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch(function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: Any) -> Any:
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

    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    argsort, cumprod, cumsum = map(_method, (np.argsort, np.cumprod, np.cumsum))
    diagonal, dot, max, mean = map(_method, (np.diagonal, np.dot, np.max, np.mean))
    min, nonzero, prod, ravel = map(_method, (np.min, np.nonzero, np.prod, np.ravel))
    repeat, round, searchsorted = map(_method, (np.repeat, np.round, np.searchsorted))
    squeeze, std, sum, swapaxes = map(_method, (np.squeeze, np.std, np.sum, np.swapaxes))
    choose = _method(np.choose)
    argpartition, take, trace, var = map(_method, (np.argpartition, np.take, np.trace, np.var))
    device = "cpu"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.slots.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        refuse("The shape of a traced array cannot be assigned.", "Use reshape.", self)

    @property
    def ndim(self) -> int:
        return self.slots.ndim

    @property
    def size(self) -> int:
        return self.slots.size

    @property
    def T(self) -> Any:
        return self.with_slots(self.slots.T)

    @property
    def real(self) -> Any:
        return self

    @property
    def imag(self) -> Any:
        return np.zeros(self.shape, self.dtype)[()]

    def conjugate(self) -> Any:
        return self

    conj = conjugate

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def peek(self) -> Any:
        """The plain value, to show. It must not steer the function."""
        return lifting.peek(self)

    def item(self, *index: Any) -> Any:
        element = self.with_slots(self.slots.item(*index))
        return (
            python_floats.as_float(element)
            if self.dtype.kind == "f"
            else lifting.concrete(element).item()
        )

    def tolist(self) -> Any:
        if self.dtype.kind != "f":
            return lifting.concrete(self).tolist()
        return [self[i].tolist() for i in range(self.shape[0])] if self.ndim else self.item()

    def tobytes(self, order: Any = "C") -> bytes:
        return text.as_key(self, "was converted to bytes").tobytes(order)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch(np.compress, (condition, self, *args), kwargs)

    def with_slots(self, slots: Any) -> Any:
        """A tracer of this recording and dtype, for an array of slots or for one."""
        if type(slots) is np.ndarray:
            return TracedArray(self.recording, slots, self.dtype)
        return TracedScalar(self.recording, int(slots), self.dtype)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.with_slots(self.slots.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self.with_slots(self.slots.transpose(*axes))

    def flatten(self, order: Any = "C") -> Any:
        return self.with_slots(self.slots.flatten(order))

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return dispatch(np.clip, (self, min, max), options)

    def astype(self, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:
        converted = ufuncs.convert(self, np.dtype(dtype))
        if converted is self and not copy:
            return self
        return converted.copy(order) if isinstance(converted, TracedArray) else converted

    def __getitem__(self, key: Any) -> Any:
        return indexing.select(self, key)

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.empty(self.shape))  # NumPy's own error
        return bool(lifting.concrete(ufuncs.convert(self, TRUTH)))

    def __index__(self) -> int:
        if self.dtype.kind == "f":
            return operator.index(self.example())  # NumPy's own error
        return operator.index(lifting.concrete(self))

    def __int__(self) -> int:
        return int(lifting.concrete(np.trunc(self) if self.dtype.kind == "f" else self))

    def __float__(self) -> float:
        if text.is_formatting(sys._getframe(1)):
            return text.formatted_number(self)
        if lifting.has_derivative(self):
            self._escape("was converted to a plain float")
        return float(lifting.concrete(self))

    def __reduce__(self) -> NoReturn:
        self._escape("was pickled")

    def __copy__(self) -> Any:
        return self.with_slots(self.slots.copy("K") if self.ndim else self.slots.item())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def _escape(self, how: str) -> NoReturn:
        inside = library_call()
        refuse(
            f"A traced value {how}{f' in {inside}' if inside else ''}, "
            "which would drop its derivative.",
            "Keep it in NumPy operations, or move the code that needs it to autodiff.primitive.",
            self,
        )

    def __repr__(self) -> str:
        return text.show(self, repr)

    def __str__(self) -> str:
        return text.show(self, str)

    def __format__(self, specification: str) -> str:
        return text.show(self, lambda value: format(value, specification))


def _scalar_operator(ufunc: np.ufunc, general: Any, *, swap: bool = False) -> Any:
    """`general`, with a short way for the floats that scalar loops are made of."""
    opcode, dtype = OPCODE[ufunc.__name__], TRUTH if "dd->?" in ufunc.types else FLOAT

    def method(self: "TracedScalar", other: Any) -> Any:
        recording, kind = self.recording, type(other)
        operand: int | float
        if self.dtype is not FLOAT or float_errors.raising():
            return general(self, other)
        if isinstance(other, TracedScalar) and other.recording is recording:
            operand = other.slot
        elif kind in _NUMBERS:
            operand = float(other)
        else:
            return general(self, other)
        a, b = (operand, self.slot) if swap else (self.slot, operand)
        return TracedScalar(recording, recording.scalar(opcode, a, b), dtype)

    return method


class TracedScalar(Tracer):
    """Stands for one of NumPy's scalars. It is not a sequence, so NumPy does not look inside it."""

    __slots__ = ("slot",)
    shape, ndim, size = (), 0, 1

    def __init__(self, recording: Recording, slot: int, dtype: np.dtype = FLOAT) -> None:
        self.recording, self.slot, self.dtype = recording, slot, dtype

    @property
    def slots(self) -> np.ndarray:  # type: ignore[override]
        return np.array(self.slot)

    __add__ = _scalar_operator(np.add, Tracer.__add__)
    __radd__ = _scalar_operator(np.add, Tracer.__radd__, swap=True)
    __sub__ = _scalar_operator(np.subtract, Tracer.__sub__)
    __rsub__ = _scalar_operator(np.subtract, Tracer.__rsub__, swap=True)
    __mul__ = _scalar_operator(np.multiply, Tracer.__mul__)
    __rmul__ = _scalar_operator(np.multiply, Tracer.__rmul__, swap=True)
    __truediv__ = _scalar_operator(np.divide, Tracer.__truediv__)
    __rtruediv__ = _scalar_operator(np.divide, Tracer.__rtruediv__, swap=True)
    __lt__ = _scalar_operator(np.less, Tracer.__lt__)
    __gt__ = _scalar_operator(np.greater, Tracer.__gt__)

    def copy(self, order: Any = "C") -> "TracedScalar":
        return self

    def example(self) -> Any:
        return self.dtype.type(0)

    def __floor__(self) -> int:
        return math.floor(lifting.concrete(np.floor(self)))

    def __ceil__(self) -> int:
        return math.ceil(lifting.concrete(np.ceil(self)))

    def __trunc__(self) -> int:
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        if self.dtype.kind != "f":
            return round(lifting.concrete(self), ndigits)
        if ndigits is None:
            return round(lifting.concrete(np.rint(self)))
        scale = np.float64(10.0 ** abs(ndigits))
        return np.rint(self * scale) / scale if ndigits >= 0 else np.rint(self / scale) * scale

    def is_integer(self) -> bool:
        return bool(np.isfinite(self) & (np.floor(self) == self))

    def __iter__(self) -> NoReturn:
        raise TypeError(f"'numpy.{self.dtype}' object is not iterable")

    def __hash__(self) -> int:
        return hash(text.as_key(self, "was hashed"))


def _in_place(ufunc: np.ufunc) -> Any:
    return lambda self, other: dispatch(ufunc, (self, other), {"out": self})


class TracedArray(Tracer):
    """Stands for an ndarray."""

    __slots__ = ("slots",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, recording: Recording, slots: np.ndarray, dtype: np.dtype = FLOAT) -> None:
        self.recording, self.slots, self.dtype = recording, slots, dtype

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__ = _in_place(np.divide), _in_place(np.floor_divide)
    __imod__, __ipow__, __imatmul__ = map(_in_place, (np.remainder, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    @property
    def mT(self) -> Any:
        return self.with_slots(self.slots.mT)

    def copy(self, order: Any = "C") -> "TracedArray":
        return self.with_slots(self.slots.copy(order))

    def fill(self, value: Any) -> None:
        self[...] = value

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        dispatch(np.put, (self, indices, values, mode), {})

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch(np.sort, (self, *args), kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch(np.partition, (self, *args), kwargs)

    def view(self, dtype: Any = None) -> "TracedArray":
        if dtype not in (None, np.ndarray) and np.dtype(dtype) != self.dtype:
            self._escape(f"was viewed as {np.dtype(dtype)}")
        return self.with_slots(self.slots.view())

    @property
    def flat(self) -> "indexing.Flat":
        return indexing.Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    @property
    def flags(self) -> Any:
        return self.slots.flags

    def setflags(self, write: bool | None = None) -> None:
        self.slots.setflags(write=write)

    def example(self) -> Any:
        return np.empty((0,) * self.ndim, self.dtype)

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Any]:
        return map(self.with_slots, self.slots)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int or type(key) is slice:
            return self.with_slots(self.slots[key])
        return indexing.select(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (
            type(key) is int
            and isinstance(value, TracedScalar)
            and value.recording is self.recording
            and value.dtype is self.dtype
        ):
            self.slots[key] = value.slot
        else:
            indexing.assign(self, key, value)


def _missing(name: str) -> property:
    """An attribute that has no traced form. An AttributeError could be caught and go unnoticed."""
    return property(lambda self: self._escape(f"was asked for .{name}"))


for _traced, _plain in ((TracedArray, np.ndarray), (TracedScalar, np.float64)):
    for _name in dir(_plain):
        if not _name.startswith("_") and not hasattr(_traced, _name):
            setattr(_traced, _name, _missing(_name))

from autodiff.tracing import (  # noqa: E402
    float_errors,
    indexing,
    lifting,
    python_floats,
    text,
    ufuncs,
)
from autodiff.tracing.dispatch import dispatch, dispatch_for_user  # noqa: E402
