"""The stand-ins for NumPy's scalars and arrays while a function is recorded.

A traced array is a NumPy array of slot numbers. So slicing, reshaping and assignment are NumPy's
own, they cost no instruction, and views alias exactly as they would on numbers.

The classes here hold the data, and do only what needs no instruction. Computing with a tracer is
written in terms of these classes, so it comes later: `tracer_operators` and `tracer_methods` add
the rest of their members. Importing `autodiff.tracing` imports both.
"""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autodiff.tape.operands import Operand
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import entered_library, library_call, refuse
from autodiff.tracing.traced import Traced

FLOAT: np.dtype = np.dtype(np.float64)
INTEGER: np.dtype = np.dtype(np.int64)
TRUTH: np.dtype = np.dtype(np.bool_)


if TYPE_CHECKING:
    _ADDED: Any = ...  # stands for a method, whose type is not checked


class Tracer(Traced):
    """What traced scalars and arrays share. Whatever the `dtype`, a slot holds a double."""

    __slots__ = ("dtype", "recording")
    __array_priority__, __pandas_priority__ = 1000.0, 5000
    __hash__: Any = None
    __match_args__ = ("real",)  # as in ``case float(value)``
    dtype: np.dtype
    recording: Recording
    slots: np.ndarray
    device = "cpu"

    if TYPE_CHECKING:  # A type checker does not see what `extends` adds.
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _ADDED
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _ADDED
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __neg__ = __abs__ = _ADDED
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __invert__ = _ADDED
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _ADDED
        __getitem__ = __setitem__ = __index__ = __int__ = __float__ = __round__ = _ADDED

        def __getattr__(self, name: str) -> Any: ...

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

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.itemsize // self.slots.itemsize for step in self.slots.strides)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __array_wrap__(self, array: Any, *context: Any) -> Any:
        return array

    def with_slots(self, slots: Any) -> Any:
        """A tracer of this recording and dtype, for an array of slots or for one."""
        if type(slots) is np.ndarray:
            return TracedArray(self.recording, slots, self.dtype)
        return TracedScalar(self.recording, int(slots), self.dtype)  # type: ignore[arg-type]

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.with_slots(self.slots.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self.with_slots(self.slots.transpose(*axes))

    def flatten(self, order: Any = "C") -> Any:
        return self.with_slots(self.slots.flatten(order))

    def __reduce__(self) -> NoReturn:
        self._escape("was pickled")

    def __copy__(self) -> Any:
        return self.with_slots(self.slots.copy("K") if self.ndim else self.slots.item())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def _escape(self, how: str) -> NoReturn:
        inside = None if entered_library.get() else library_call()
        refuse(
            f"A traced value {how}{f' in {inside}' if inside else ''}, "
            "which would drop its derivative.",
            "Keep it in NumPy operations, or move the code that needs it to autodiff.primitive.",
            self,
        )


class TracedScalar(Tracer):
    """Stands for one of NumPy's scalars. It is not a sequence, so NumPy does not look inside it."""

    __slots__ = ("slot",)
    shape, ndim, size = (), 0, 1

    def __init__(self, recording: Recording, slot: Operand, dtype: np.dtype = FLOAT) -> None:
        self.recording, self.slot, self.dtype = recording, slot, dtype

    @property
    def slots(self) -> np.ndarray:  # type: ignore[override]
        return np.array(self.slot)

    def copy(self, order: Any = "C") -> "TracedScalar":
        return self

    def example(self) -> Any:
        return self.dtype.type(0)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"'numpy.{self.dtype}' object is not iterable")


class TracedArray(Tracer):
    """Stands for an ndarray."""

    __slots__ = ("slots",)

    def __init__(self, recording: Recording, slots: np.ndarray, dtype: np.dtype = FLOAT) -> None:
        self.recording, self.slots, self.dtype = recording, slots, dtype

    @property
    def mT(self) -> Any:
        return self.with_slots(self.slots.mT)

    def copy(self, order: Any = "C") -> "TracedArray":
        return self.with_slots(self.slots.copy(order))

    def fill(self, value: Any) -> None:
        if shape := np.shape(value):
            np.empty(1).fill(np.zeros(shape))  # NumPy's own error for a sequence
        self[...] = value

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


def extends(cls: type) -> Callable[[type], None]:
    """A decorator that moves the members of a class body into `cls`."""

    def move(body: type) -> None:
        for name, member in vars(body).items():
            if type(member) is FunctionType and member.__name__ == name:
                member.__qualname__ = f"{cls.__name__}.{name}"  # Python's errors show this name
            if callable(member) or type(member) is property:
                setattr(cls, name, member)

    return move
