"""Large results, whose slot numbers are listed only if something asks for them.

A list takes as much memory as the numbers would. Most large results are only passed on to the next
elementwise operation or sum, for which their strides are enough.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape.strided import Shape, Strided, slots_of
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


def _listed(place: Strided, order: Shape | None) -> np.ndarray:
    if order is None:
        return slots_of(place)
    return slots_of(place.along(order)).transpose(np.argsort(order))


def array_at(
    recording: Recording, place: Strided, dtype: np.dtype, order: Shape | None = None
) -> TracedArray:
    """A new array in these slots. `order` is as for an `Unlisted`."""
    if place.size < LARGE_ARRAY:
        return TracedArray(recording, _listed(place, order), dtype)
    return TracedResult(recording, Unlisted(place, order, {}), dtype)


def _corner(value: Any) -> np.ndarray:
    """An array of at most two entries along each axis, with the memory order of `value`."""
    if found := unlisted(value):
        place = found.place
        return _listed(place._replace(shape=tuple(min(n, 2) for n in place.shape)), found.order)
    return getattr(value, "slots", value)[(slice(2),) * value.ndim]


def _is_by_rows(value: Any) -> bool:
    if found := unlisted(value):
        return found.order is None
    return getattr(value, "slots", value).flags.c_contiguous


def order_of_result(shape: Shape, operands: Sequence[Any]) -> Shape | None:
    """The memory order of NumPy's result, which decides what later aliases it."""
    arrays = [one for one in operands if getattr(one, "ndim", 0) > 1]
    if all(map(_is_by_rows, arrays)):
        return None
    models = [np.broadcast_to(_corner(one), np.minimum(shape, 2)) for one in arrays]
    types: Any = [None] * len(models) + [np.int64]
    result = np.nditer([*models, None], op_dtypes=types).operands[-1]
    if result.flags.c_contiguous:
        return None
    return tuple(sorted(range(len(shape)), key=lambda axis: -result.strides[axis]))


def in_order(slots: np.ndarray, order: Shape | None) -> np.ndarray:
    """The same slots in that memory order."""
    if order is None:
        return np.ascontiguousarray(slots)
    return np.ascontiguousarray(slots.transpose(order)).transpose(np.argsort(order))
