"""Large results, whose slot numbers are listed only if something asks for them.

A list takes as much memory as the numbers would. Most large results are only passed on to the next
elementwise operation or sum, for which their strides are enough.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autodiff.tape.strided import Shape, Strided, packed_strides, slots_of
from autodiff.tracing.loop_order import LARGE_ARRAY
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import TracedArray

_MEMBER: Any = vars(TracedArray)["slots"]


class Unlisted(NamedTuple):
    place: Strided
    order: Shape | None  # of the axes in the memory of NumPy's array, unless it is the usual one
    lists: dict[None, np.ndarray]  # Threads that list it at once must agree on one array.


class TracedResult(TracedArray):
    """It has an `Unlisted` in place of its slots. Asking for those makes it a `TracedArray`."""

    __slots__ = ()

    def __init__(self, recording: Recording, unlisted: Unlisted, dtype: np.dtype) -> None:
        self.recording, self.dtype = recording, dtype
        _MEMBER.__set__(self, unlisted)

    @property
    def slots(self) -> np.ndarray:  # type: ignore[override]
        held = _MEMBER.__get__(self)
        if type(held) is Unlisted:
            held = held.lists.setdefault(None, _listed(held.place, held.order))
            _MEMBER.__set__(self, held)
            self.__class__ = TracedArray  # type: ignore[assignment]
        return held

    def _shape(self) -> Shape:
        held = _MEMBER.__get__(self)
        return held.place.shape if type(held) is Unlisted else held.shape

    shape = property(_shape, TracedArray.shape.fset)  # type: ignore[attr-defined]
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def __len__(self) -> int:
        return self.shape[0]


def unlisted(value: Any) -> Unlisted | None:
    held = _MEMBER.__get__(value) if type(value) is TracedResult else None
    return held if type(held) is Unlisted else None


def _inverse(order: Shape) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _listed(place: Strided, order: Shape | None) -> np.ndarray:
    if order is None:
        return slots_of(place)
    return slots_of(place.along(order)).transpose(_inverse(order))


def array_at(
    recording: Recording, place: Strided, dtype: np.dtype, order: Shape | None = None
) -> TracedArray:
    """A new array in these slots. `order` is as for an `Unlisted`."""
    if place.size < LARGE_ARRAY:
        return TracedArray(recording, _listed(place, order), dtype)
    return TracedResult(recording, Unlisted(place, order, {}), dtype)


def order_of_result(shape: Shape, operands: Sequence[Any]) -> Shape | None:
    """The memory order of NumPy's result, which decides what later aliases it."""
    layouts, are_by_rows = [], True
    for operand in operands:
        if found := unlisted(operand):
            lengths = found.place.shape
            strides, is_by_rows = packed_strides(lengths, found.order), found.order is None
        elif isinstance(array := getattr(operand, "slots", operand), np.ndarray):
            lengths, strides, is_by_rows = array.shape, array.strides, array.flags.c_contiguous
        else:
            continue
        if len(lengths) > 1:
            layouts.append((lengths, strides))
            are_by_rows &= is_by_rows
    return None if are_by_rows else _order_for(shape, tuple(layouts))


@functools.lru_cache(maxsize=1024)
def _order_for(shape: Shape, layouts: tuple[tuple[Shape, Shape], ...]) -> Shape | None:
    """For operands of these shapes and strides. NumPy is asked, and reads none of their entries."""
    corners = [as_strided(np.empty(1), np.minimum(own, 2), strides) for own, strides in layouts]
    models = [np.broadcast_to(corner, np.minimum(shape, 2)) for corner in corners]
    types: Any = [None] * len(models) + [np.int64]
    result = np.nditer([*models, None], op_dtypes=types).operands[-1]
    if result.flags.c_contiguous:
        return None
    return tuple(sorted(range(len(shape)), key=lambda axis: -result.strides[axis]))


def in_order(slots: np.ndarray, order: Shape | None) -> np.ndarray:
    """The same slots in that memory order."""
    if order is None:
        return np.ascontiguousarray(slots)
    return np.ascontiguousarray(slots.transpose(order)).transpose(_inverse(order))
