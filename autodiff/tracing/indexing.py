"""Subscripts. A plain key costs nothing; a traced one is a gather, or else is guarded."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.tracing.dtypes import fits_doubles, require_exact
from autodiff.tracing.fragments import note_assignment, subscript
from autodiff.tracing.lifting import concrete, dtype_of, lift, map_leaves, shown, slots_in
from autodiff.tracing.primitives import cumulative_sum, gather, rule, scatter_add, sort_order, total
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH, TracedArray, Tracer
from autodiff.tracing.ufuncs import cast, holds_everywhere, relabel

#: A write at traced indices needs no guard if the whole array is rewritten. That is done while the
#: array has at most this many elements for each one that is written.
_REWRITE = 1024


def _parts(key: Any) -> list[Any]:
    parts = [
        lift(part) if holds_traced([part]) else part
        for part in (key if type(key) is tuple else (key,))
    ]
    for part in parts:
        if isinstance(part, Tracer) and part.dtype.kind == "f":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return parts


def nonzero(mask: Tracer) -> tuple[Any, ...]:
    """``np.nonzero`` of an array of truths. Only their count is guarded."""
    flat = mask.reshape(-1)
    count = int(concrete(total(flat, (0,))))
    if count in (0, flat.size):
        return np.nonzero(np.full(mask.shape, bool(count)))
    rank = rule("subtract", cumulative_sum(flat[None])[0], 1.0)
    places = scatter_add(rule("multiply", flat, np.arange(flat.size)), rank, count)
    coordinates = []
    for length in mask.shape[:0:-1]:
        coordinates.append(rule("remainder", places, length, dtype=INTEGER))
        places = rule("floor_divide", places, length)
    return relabel(places, INTEGER), *coordinates[::-1]


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    array = part if isinstance(part, (Tracer, slice)) else np.asarray(part)
    return array.ndim if getattr(array, "dtype", None) == TRUTH else 1  # type: ignore[union-attr]


def _integer_parts(parts: list[Any], shape: tuple[int, ...]) -> tuple[list[Any], dict[int, int]]:
    """The key with traced masks made into integers, and the axis of each traced part by place."""
    np.broadcast_to(0, shape)[tuple(_stand_in(part) for part in parts)]  # NumPy's own errors
    new: list[Any] = []
    axes, axis = {}, 0
    for part in parts:
        if isinstance(part, Tracer) and part.dtype == TRUTH:
            pieces = nonzero(part) if part.ndim else (concrete(part),)
        else:
            pieces = (part,)
        for piece in pieces:
            if isinstance(piece, Tracer):
                axes[len(new)] = axis
            new.append(piece)
            axis += (
                len(shape) - sum(map(_axes_taken, parts))
                if piece is Ellipsis
                else _axes_taken(piece)
            )
    return new, axes


def _stand_in(part: Any) -> Any:
    """A part with which NumPy checks the axes of a key, but not yet how its arrays broadcast."""
    if isinstance(part, Tracer) and part.dtype == TRUTH:
        one = np.zeros(part.shape, bool)
        one.flat[:1] = True
        return one
    return np.zeros((1,) * part.ndim, int) if isinstance(part, Tracer) else part


def _positions(shape: tuple[int, ...], parts: list[Any]) -> Any:
    """Where each selected element is in the flat array; None if the key has to be guarded."""
    parts, axes = _integer_parts(parts, shape)
    if not axes:
        return None
    zeroed = [np.zeros(part.shape, int) if k in axes else part for k, part in enumerate(parts)]

    def coordinates(axis: int, length: int, key: list[Any]) -> np.ndarray:
        line = np.arange(length).reshape(-1, *[1] * (len(shape) - axis - 1))
        return np.broadcast_to(line, (*shape[:axis], length, *shape[axis + 1 :]))[tuple(key)]

    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    positions = sum(
        stride * coordinates(axis, shape[axis], zeroed) for axis, stride in enumerate(strides)
    )
    if not np.size(positions):
        return None
    for k, axis in axes.items():
        index, length = parts[k], shape[axis]
        index = rule("where", rule("less", index, 0.0), rule("add", index, length), index)
        if not holds_everywhere(
            rule("logical_and", rule("greater_equal", index, 0.0), rule("less", index, length))
        ):
            return None
        # NumPy itself tells which element of this part each selected element comes from.
        numbered = [*zeroed[:k], np.arange(index.size).reshape(index.shape), *zeroed[k + 1 :]]
        offsets = rule("multiply", index, strides[axis])
        spread = offsets.with_slots(offsets.slots.ravel()[coordinates(axis, index.size, numbered)])
        positions = rule("add", spread, positions)
    return positions


def _is_exact(array: Any) -> bool:
    """Whether doubles can stand for the elements of a tracer or of any ndarray."""
    if isinstance(array, Tracer):
        return True
    is_real = type(array) is np.ndarray and array.dtype.kind in "biuf" and array.dtype.char != "g"
    return is_real and fits_doubles(array)


def _picks_elements(array: Any, parts: list[Any]) -> bool:
    """Whether the key gives a copy. With scalars alone it can give a view, which no gather is."""
    if any(isinstance(part, Tracer) and part.ndim for part in parts):
        return True
    return len(parts) == array.ndim and all(
        isinstance(part, Tracer) or type(part) is int for part in parts
    )


def select(array: Any, key: Any) -> Any:
    """``array[key]``, where either is traced."""
    if not holds_traced([key]):
        return subscript(array, key)
    parts = _parts(key)
    gathers = array.size and _picks_elements(array, parts) and _is_exact(array)
    positions = _positions(array.shape, parts) if gathers else None
    if positions is None:
        return array[tuple(map(concrete, parts))]
    return relabel(gather(array.reshape(-1), positions), dtype_of(array))


def stored(value: Any, dtype: np.dtype) -> Any:
    """`value` as an array of `dtype` holds it."""
    value = cast(lift(value), dtype)
    if dtype.kind != "f":
        require_exact(value)
    return value


def has_wrapped(given: Any, value: Any) -> bool:
    """Whether `value`, as `given` was `stored`, is an integer that could not hold it.

    Then `given` is guarded. NumPy wraps or raises by its type and the key's, so it must be asked.
    """
    if isinstance(value, Tracer) or dtype_of(value).kind not in "iu":
        return False
    return not np.all(abs(np.asarray(concrete(lift(given)), FLOAT) - value) < 1)


def assign(array: TracedArray, key: Any, given: Any) -> None:
    """``array[key] = given``"""
    value = stored(given, array.dtype)
    if array.dtype is not FLOAT and has_wrapped(given, value):
        plain_key = tuple(map(concrete, _parts(key)))
        np.empty(array.shape, array.dtype)[plain_key] = map_leaves(shown, given)
    if holds_traced([key]):
        parts = _parts(key)
        mask = parts[0]
        if len(parts) == 1 and mask.dtype == TRUTH and mask.shape == array.shape != ():
            key, value = Ellipsis, _masked(array, mask, value)
        elif (whole := _scattered(array, parts, value)) is not None:
            key, value = Ellipsis, whole
        else:
            key = tuple(map(concrete, parts))
    slots = slots_in(array.recording, value)
    array.recording.store(array.slots, key, slots)
    note_assignment(array, slots.size)


def _scattered(array: TracedArray, parts: list[Any], value: Any) -> Any:
    """The whole array after ``array[parts] = value``; None if the key has to be guarded."""
    if not (array.size and _picks_elements(array, parts)):
        return None
    positions = _positions(array.shape, parts)
    if positions is None or array.size > _REWRITE * positions.size:
        return None
    new = np.empty(positions.shape, np.int64)
    new[... if new.ndim else ()] = slots_in(array.recording, value)
    # Of the writes to one place the last counts, and a stable sort leaves that one last.
    order = sort_order(positions.reshape(1, -1))[0]
    places = gather(positions.reshape(-1), order)
    is_last = np.append(places[:-1] != places[1:], True)
    writer = scatter_add(rule("multiply", rule("add", order, 1.0), is_last), places, array.size)
    written = gather(array.with_slots(new.ravel()), rule("subtract", writer, 1.0))
    return rule("where", writer, written, array.reshape(-1)).reshape(array.shape)


def _masked(array: TracedArray, mask: Tracer, value: Any) -> Any:
    """The whole array after ``array[mask] = value``, with a guard on the count at most."""
    if np.size(value) != 1 or np.ndim(value) > 1:
        count = int(concrete(total(mask, range(mask.ndim))))
        np.empty(count)[np.ones(count, bool)] = np.empty(value.shape)  # NumPy's own errors
        if not count:
            return array
        rank = rule("subtract", cumulative_sum(mask.reshape(1, -1), FLOAT), 1.0)
        value = gather(value, rank.reshape(mask.shape))
    return rule("where", mask, value, array)


class Flat(Traced):
    """Stands for ``array.flat``."""

    def __init__(self, array: TracedArray) -> None:
        self.base = array

    def example(self) -> Any:
        return self.base.example().flat

    def to_numpy(self) -> TracedArray:
        return self.base.flatten()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.base.with_slots, self.base.slots.flat)

    def __getitem__(self, key: Any) -> Any:
        if holds_traced([key]):
            return self.to_numpy()[key]
        return self.base.with_slots(self.base.slots.flat[key])

    def __setitem__(self, key: Any, given: Any) -> None:
        array, key, value = self.base, concrete(key), stored(given, self.base.dtype)
        if array.dtype is not FLOAT and has_wrapped(given, value):
            np.empty(array.shape, array.dtype).flat[key] = map_leaves(shown, given)
        array.recording.store(array.slots.flat, key, slots_in(array.recording, value))
