"""From arrays of slot numbers to operands: in place where they are regular, else gathered."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.native.ir_values import WIDTH
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY
from autodiff.tape.operands import Operand, block_of, moved
from autodiff.tape.operations import Op

Shape = tuple[int, ...]

_IRREGULAR = 1 << 62  # in place of a stride, for slots that are not evenly spaced
_GAP = 8  # copying this many slots that are not needed costs about as much as an instruction


class Strided(NamedTuple):
    """An array in a tape's memory. Its stride is zero along any axis of length one."""

    address: Operand
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def strides_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Its strides when it is broadcast to `shape`."""
        return (0,) * (len(shape) - len(self.shape)) + self.strides


@functools.lru_cache(maxsize=1024)
def _packed_strides(shape: Shape, order: Sequence[int] | None) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride if shape[axis] > 1 else 0, stride * shape[axis]
    return tuple(strides)


def packed(address: Operand, shape: Shape, order: Shape | range | None = None) -> Strided:
    """An array without gaps, whose axes are stored in `order`, from the slowest."""
    return Strided(address, shape, _packed_strides(shape, order))


def slots_of(array: Strided) -> np.ndarray:
    if array.strides == _packed_strides(array.shape, None):
        return np.arange(array.address, array.address + math.prod(array.shape)).reshape(array.shape)
    slots = np.array(array.address)
    for length, stride in zip(array.shape, array.strides, strict=True):
        slots = slots[..., None] + stride * np.arange(length)
    return slots


@kernel(types.int64(types.Array(types.int64, 1, "A", readonly=True)))
def _stride_of(slots: np.ndarray) -> int:
    stride, regular = slots[min(1, len(slots) - 1)] - slots[0], True
    for i in range(2, len(slots)):
        regular &= slots[i] - slots[i - 1] == stride
    same_block = block_of(slots[0]) == block_of(slots[len(slots) - 1])
    return stride if regular and same_block else _IRREGULAR


def is_evenly_spaced(slots: np.ndarray) -> bool:
    return _stride_of(slots) != _IRREGULAR


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """A broadcast array, cut down to length one along the axes that repeat."""
    if 0 not in array.strides:
        return array
    return array[tuple([slice(None if stride else 1) for stride in array.strides])]


def _regular(slots: np.ndarray) -> Strided | None:
    strides = _packed_strides(slots.shape, None)
    if (stride := _stride_of(slots.ravel())) != _IRREGULAR:
        return Strided(slots.item(0), slots.shape, tuple([stride * step for step in strides]))
    first = slots.item(0)
    guess = Strided(first, slots.shape, tuple(slots.item(step) - first for step in strides))
    in_one_block = block_of(slots.min()) == block_of(slots.max())
    return guess if in_one_block and np.array_equal(slots, slots_of(guess)) else None


def _copy_runs(builder: Builder, starts: np.ndarray, lengths: np.ndarray) -> Operand:
    """Copy ranges of slots end to end, and return where they begin."""
    place = first = builder.allocate(int(lengths.sum()))
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        builder.emit(COPY, builder.vector(place, length), builder.vector(start, length))
        place = moved(place, length)
    return first


def _gather(builder: Builder, flat: np.ndarray) -> Operand:
    """Copy slots so that they are adjacent, and return where they begin."""
    heads = np.flatnonzero(np.diff(flat, prepend=flat[0]) != 1)
    if len(heads) <= _GAP + len(flat) // 64:
        return _copy_runs(builder, flat[heads], np.diff(heads, append=len(flat)))
    low, span = Operand(int(flat.min())), int(np.ptp(flat)) + 1
    indices = flat - low
    if span > _GAP * len(flat):
        # Passes treat a gather as reading its whole span, so first bring the slots together.
        distinct = np.unique(flat)
        gaps = np.diff(distinct)
        breaks = np.flatnonzero(gaps > _GAP)
        if len(breaks) > _GAP:
            # With many gaps, as between the rows of a triangle, the narrowest are copied too.
            by_width = breaks[np.argsort(gaps[breaks], kind="stable")]
            breaks = np.sort(by_width[np.cumsum(gaps[by_width]) > 2 * len(flat)])
        starts = distinct[np.append(0, breaks + 1)]
        lengths = distinct[np.append(breaks, -1)] - starts + 1
        if len(starts) > len(heads) // 2:
            return _copy_runs(builder, flat[heads], np.diff(heads, append=len(flat)))
        run = np.searchsorted(starts, flat, side="right") - 1
        indices = flat - starts[run] + (np.cumsum(lengths) - lengths)[run]
        low, span = _copy_runs(builder, starts, lengths), int(lengths.sum())
    out, table = builder.allocate(len(flat)), builder.constant(indices.view(np.float64))
    vectors = builder.vector(out, len(flat)), builder.vector(low, span)
    builder.emit(Op.GATHER, *vectors, builder.vector(table, len(flat)))
    return out


def vector_operand(builder: Builder, slots: np.ndarray) -> Operand:
    """The operand for a vector of slots, which is not empty."""
    stride = _stride_of(slots)
    if stride == _IRREGULAR:
        return builder.vector(_gather(builder, slots), len(slots))
    return builder.operand(slots.item(0), 1, len(slots), 0, stride)


def adjacent(builder: Builder, slots: np.ndarray) -> Operand:
    """The address from which these slots lie side by side, row by row."""
    flat = slots.ravel()
    return flat.item(0) if len(flat) == 1 or _stride_of(flat) == 1 else _gather(builder, flat)


def locate_slots(builder: Builder, slots: np.ndarray) -> Strided:
    """Where a traced array is. It is not empty."""
    core = _without_repeats(slots)
    found = _regular(core) or packed(_gather(builder, core.ravel()), core.shape)
    return Strided(found.address, slots.shape, found.strides)


def locate_constant(builder: Builder, array: np.ndarray) -> Strided:
    """Where a copy of a plain array is. A matrix and its transpose share one."""
    core = _without_repeats(array)
    order = range(core.ndim)[:: -1 if core.flags.f_contiguous else 1]
    flat = np.ascontiguousarray(core.transpose(order), np.float64).reshape(-1)
    return Strided(builder.constant(flat), array.shape, _packed_strides(core.shape, order))


def _merge(shape: Sequence[int], axes: list[int], strides: Sequence[Shape]) -> list[list[int]]:
    groups = [axes[:1]]
    for outer, inner in itertools.pairwise(axes):
        if all(each[outer] == each[inner] * shape[inner] for each in strides):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    return groups


def _loop_groups(shape: Shape, strides: Sequence[Shape]) -> list[list[int]]:
    """The axes of each loop, from the outermost. Axes share one if all arrays allow it."""

    def length(group: list[int]) -> int:
        return math.prod(shape[axis] for axis in group)

    axes = [axis for axis, count in enumerate(shape) if count > 1]
    groups = min(_merge(shape, axes, strides), _merge(shape, axes[::-1], strides), key=len)
    longest = sorted(groups, key=length)[-2:]
    inner = [group for group in groups if group in longest]
    if length(inner[-1]) < WIDTH:  # too short to fill a vector
        inner = longest
    return [group for group in groups if group not in inner] + [[]] * (2 - len(inner)) + inner


class Loops:
    """Splits a shape into matrices, one for each instruction. It is immutable, and is shared."""

    def __init__(self, shape: Shape, strides: Sequence[Shape]) -> None:
        groups = _loop_groups(shape, strides)
        self._shape = shape
        self._loops = [(math.prod(shape[k] for k in each), each[-1:]) for each in groups]
        #: The axes of more than one element, from the outermost loop.
        self.order = tuple(axis for group in groups for axis in group)

    def operands(self, builder: Builder, array: Strided) -> list[Operand]:
        """The array's operand for each of the matrices."""
        each = array.strides_for(self._shape)
        *outer, (rows, down), (columns, across) = [
            (length, each[last[0]] if last else 0) for length, last in self._loops
        ]
        start = array.address
        found = [builder.operand(start, rows, columns, down, across) if array.shape else start]
        for length, step in outer:
            found = [moved(first, k * step) for first in found for k in range(length)]
        return found


_shared_loops = functools.lru_cache(maxsize=1024)(Loops)


def loops_over(shape: Shape, arrays: Sequence[Strided]) -> Loops:
    """The loops for arrays that broadcast to `shape`."""
    return _shared_loops(shape, tuple([array.strides_for(shape) for array in arrays]))
