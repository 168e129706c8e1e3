"""The stand-ins for complex scalars and arrays. Each number is a pair of real slots.

They are not `Tracer`s, and `lift` refuses them. So code that was written for real numbers never
gets to see one, and a function takes them only if it has a form in `library/complex_forms/`.

An array holds `pairs`: a complex ndarray, in which the bits of each part are the number of a slot.
So its views, ``z.real`` among them, alias and are laid out exactly as NumPy's are. As for real
tracers, the members that compute are added later, by `complex_operators`.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autodiff.tracing.lifting import (
    lift,
    recording_of,
    slots_in,
)
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import TAKE_A_PART, refuse
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import FLOAT, INTEGER, TracedArray, TracedScalar, Tracer
from autodiff.tracing.unlisted import TracedResult

COMPLEX: np.dtype = np.dtype(np.complex128)
_ZERO = np.float64(0.0)


class TracedComplex(Traced):
    """What complex scalars and arrays share."""

    __slots__ = ("recording",)
    __array_priority__, __pandas_priority__ = 1000.0, 5000
    __hash__: Any = None
    is_complex = True
    dtype, itemsize, device = COMPLEX, COMPLEX.itemsize, "cpu"
    recording: Recording
    pairs: np.ndarray

    if TYPE_CHECKING:

        def __getitem__(self, key: Any) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

    shape = property(lambda self: self.pairs.shape, vars(Tracer)["shape"].fset)
    ndim = property(lambda self: self.pairs.ndim)
    size = property(lambda self: self.pairs.size)
    nbytes = property(lambda self: self.pairs.nbytes)
    strides = property(lambda self: self.pairs.strides)
    flags = property(lambda self: self.pairs.flags)

    def parts(self) -> tuple[Any, Any]:
        """The real and the imaginary part. An array's are views of it."""
        raise NotImplementedError

    def with_pairs(self, pairs: Any) -> Any:
        """A value of this recording, for whatever NumPy has made of its `pairs`."""
        if type(pairs) is not np.ndarray:
            return TracedComplexScalar(self.recording, *np.array([pairs]).view(INTEGER).tolist())
        if pairs.base is None or pairs.base.dtype != INTEGER:
            fresh, pairs = pairs, new_pairs(pairs)
            pairs[...] = fresh
        return TracedComplexArray(self.recording, pairs)

    def peek(self) -> Any:
        """The plain value, to show. It must not steer the function."""
        numbers = from_parts(*(self.recording.peek(part.slots) for part in self.parts()))
        return np.asarray(numbers) if isinstance(self, TracedComplexArray) else numbers

    def to_numpy(self) -> NoReturn:
        """This is what `lift` asks for."""
        refuse("A complex traced value reached code that takes only real ones.", TAKE_A_PART, self)


class TracedComplexScalar(TracedComplex):
    """Stands for a ``np.complex128``."""

    __slots__ = ("imag_slot", "real_slot")
    shape, ndim, size = (), 0, 1

    def __init__(self, recording: Recording, real_slot: Any, imag_slot: Any) -> None:
        self.recording, self.real_slot, self.imag_slot = recording, real_slot, imag_slot

    @property
    def pairs(self) -> np.ndarray:  # type: ignore[override]
        return np.array([self.real_slot, self.imag_slot], INTEGER).view(COMPLEX).reshape(())

    def parts(self) -> tuple[Any, Any]:
        recording = self.recording
        return TracedScalar(recording, self.real_slot), TracedScalar(recording, self.imag_slot)

    def example(self) -> Any:
        return np.complex128(0)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"'{type(self.example()).__name__}' object is not iterable")


class TracedComplexArray(TracedComplex):
    """Stands for an ndarray. The memory of `pairs` belongs to an array of integers."""

    __slots__ = ("pairs",)

    def __init__(self, recording: Recording, pairs: np.ndarray) -> None:
        self.recording, self.pairs = recording, pairs

    def parts(self) -> tuple[Any, Any]:
        real, imag = self.pairs.real.view(INTEGER), self.pairs.imag.view(INTEGER)
        return TracedArray(self.recording, real), TracedArray(self.recording, imag)

    def example(self) -> Any:
        return np.empty((0,) * self.ndim, COMPLEX)

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Any]:
        return map(self.with_pairs, self.pairs)


def new_pairs(model: np.ndarray) -> np.ndarray:
    """Unfilled `pairs`, with the shape and the memory order of `model`."""
    strides = None if model.flags.c_contiguous else np.empty_like(model, COMPLEX).strides
    return np.ndarray(model.shape, COMPLEX, np.empty(2 * model.size, INTEGER), 0, strides)


def from_parts(real: Any, imag: Any) -> Any:
    """A new complex value, from lifted doubles that broadcast. With no axes, it is a scalar."""
    if type(real) is type(imag) is TracedScalar and real.recording is imag.recording:
        return TracedComplexScalar(real.recording, real.slot, imag.slot)
    if (recording := recording_of((real, imag))) is None:
        numbers = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imag)), COMPLEX)
        numbers.real, numbers.imag = real, imag
        return numbers[()]
    first, second = slots_in(recording, real), slots_in(recording, imag)
    if not (shape := np.broadcast_shapes(first.shape, second.shape)):
        return TracedComplexScalar(recording, first.item(), second.item())
    models = [one for one in (real, imag) if isinstance(one, Tracer) and one.shape == shape]
    pairs = new_pairs(models[0].slots if models else np.empty(shape, bool))
    pairs.real.view(INTEGER)[...], pairs.imag.view(INTEGER)[...] = first, second
    return TracedComplexArray(recording, pairs)


def view_through(array: Any, real: Any) -> Any:
    """The view of `array` whose real part is `real`; None if that is no view of its real part."""
    if not (isinstance(array, TracedComplexArray) and isinstance(real, TracedArray)):
        return None
    slots, memory = real.slots, np.asarray(array.pairs.base)
    if not np.may_share_memory(slots, memory):
        return None
    start = slots.ctypes.data - memory.ctypes.data
    pairs = np.ndarray(slots.shape, COMPLEX, memory, start, slots.strides)
    pairs.flags.writeable = slots.flags.writeable
    return TracedComplexArray(array.recording, pairs)


_REAL = frozenset({
    TracedArray, TracedResult, TracedScalar, float, int, bool, slice, type(None), np.float64,
})  # fmt: skip
_NAMES = frozenset({"complex", "complex128", "cdouble", "c16"})
_SCALARS = (complex, np.complexfloating)


def holds_complex(values: Iterable[Any]) -> bool:
    """Whether any of `values` is, holds or names the type of complex numbers, plain or traced."""
    for value in values:
        kind = type(value)
        if kind in _REAL:
            continue
        if kind is np.ndarray:
            if value.dtype.kind == "c" or (value.dtype.kind == "O" and holds_complex(value.flat)):
                return True
        elif issubclass(kind, (list, tuple, deque)):
            if holds_complex(value):
                return True
        elif issubclass(kind, (TracedComplex, *_SCALARS)) or is_complex_type(value):
            return True
    return False


def is_complex_type(value: Any) -> bool:
    if type(value) is str:
        return value in _NAMES
    if type(value) is type:
        return issubclass(value, _SCALARS)
    return issubclass(type(value), np.dtype) and value.kind == "c"


def parts_of(value: Any) -> tuple[Any, Any]:
    """Any value or nest of them as two lifted doubles. A real one's imaginary part is one zero."""
    if isinstance(value, TracedComplex):
        return value.parts()
    if isinstance(value, Tracer) or not holds_complex([value]):
        real = lift(value)
        if isinstance(real, Tracer):
            return real if real.dtype is FLOAT else real.astype(FLOAT), _ZERO
        return np.asarray(real, FLOAT)[()], _ZERO
    if holds_traced([value]):
        nest = value.tolist() if isinstance(value, np.ndarray) else value
        return lift(part_of_each(nest, 0)), lift(part_of_each(nest, 1))
    if isinstance(value, (np.ma.MaskedArray, np.matrix)):
        lift(value)  # which refuses these
    numbers = np.asarray(value, COMPLEX)
    return numbers.real[()], numbers.imag[()]


def part_of_each(nest: Any, part: int) -> Any:
    """One part of each leaf of a nest, in the shape of that leaf."""
    if isinstance(nest, (list, tuple, deque)):
        parts = [part_of_each(leaf, part) for leaf in nest]
        return tuple(parts) if isinstance(nest, tuple) else parts
    real, imag = parts_of(nest)
    return real if not part else imag if imag.shape == real.shape else np.zeros(real.shape)


def lift_any(value: Any) -> Any:
    """`lift`, but a complex value is kept, and a nest that has one becomes a complex array."""
    if isinstance(value, TracedComplex):
        return value
    return from_parts(*parts_of(value)) if holds_complex([value]) else lift(value)
