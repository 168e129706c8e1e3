"""From arrays of slot numbers to operands: in place where they are regular, else gathered."""

import functools
from collections.abc import Callable, Sized
from typing import NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.native.memory import integers_at
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY
from autodiff.tape.operands import Operand, block_of, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided, packed, packed_strides
from autodiff.tracing.loop_order import LARGE_ARRAY, LONG_ROW, loops_over

IRREGULAR = 1 << 62  # in place of a stride, for slots that are not evenly spaced
_GAP = 8  # copying this many slots that are not needed costs about as much as an instruction
#: Beyond this many, an instruction for each run makes a tape slow to compile, unless runs are long.
_MANY_RUNS, _LONG_RUN = 64, 4096
_SHORT = 256  # slots, for which a list is quicker than an array


@kernel(types.int64(types.Array(types.int64, 1, "A", readonly=True)))
def _stride_of(slots: np.ndarray) -> int:
    stride, regular = slots[min(1, len(slots) - 1)] - slots[0], True
    for i in range(2, len(slots)):
        regular &= slots[i] - slots[i - 1] == stride
    same_block = block_of(slots[0]) == block_of(slots[len(slots) - 1])
    return stride if regular and same_block else IRREGULAR


@kernel(types.UniTuple(types.int64, 2)(types.Array(types.int64, 2, "A", readonly=True)))
def _strides_of(slots: np.ndarray) -> tuple[int, int]:
    rows, columns = slots.shape
    first, differs = slots[0, 0], 0
    down, across = slots[min(1, rows - 1), 0] - first, slots[0, min(1, columns - 1)] - first
    for i in range(rows):
        for j in range(columns):
            differs |= slots[i, j] ^ (first + i * down + j * across)
    for corner in (slots[rows - 1, 0], slots[0, columns - 1], slots[rows - 1, columns - 1]):
        differs |= block_of(corner) ^ block_of(first)
    return (IRREGULAR, IRREGULAR) if differs else (down, across)


@functools.cache
def stride_finder() -> Callable[[np.ndarray], int]:
    """What gives the stride of a vector of slots. It does not check that it is given one."""
    return _stride_of.unchecked


@functools.cache
def strides_finder() -> Callable[[np.ndarray], tuple[int, int]]:
    """The same for the two strides of a matrix."""
    return _strides_of.unchecked


def is_evenly_spaced(slots: np.ndarray) -> bool:
    return _stride_of(slots) != IRREGULAR


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """A broadcast array, cut down to length one along the axes that repeat."""
    if 0 not in array.strides:
        return array
    return array[tuple([slice(None if stride else 1) for stride in array.strides])]


@kernel(types.boolean(types.int64, types.int64[:, ::1]))
def _has_strides(start: int, axes: np.ndarray) -> bool:
    """Whether the slots at the address `start` have the strides that are expected of them.

    For each axis, `axes` has a column with its length, its step in bytes and that stride.
    """
    last, rows, first = axes.shape[1] - 1, 1, integers_at(start)[0]
    for axis in range(last):
        rows *= axes[0, axis]
    for row in range(rows):
        place, expected, differs = start, first, 0
        for axis in range(last - 1, -1, -1):
            row, k = divmod(row, axes[0, axis])
            place, expected = place + k * axes[1, axis], expected + k * axes[2, axis]
        for k in range(axes[0, last]):
            differs |= integers_at(place + k * axes[1, last])[0] ^ (expected + k * axes[2, last])
        if differs:
            return False
    return True


def _regular(slots: np.ndarray) -> Strided | None:
    if slots.ndim == 2:
        strides = strides_finder()(slots)
        return None if strides[0] == IRREGULAR else Strided(slots.item(0), slots.shape, strides)
    steps = packed_strides(slots.shape)
    if slots.flags.c_contiguous and (stride := _stride_of(slots.ravel())) != IRREGULAR:
        return Strided(slots.item(0), slots.shape, tuple([stride * step for step in steps]))
    first = slots.item(0)
    guess = Strided(first, slots.shape, tuple([slots.item(step) - first for step in steps]))
    low, high = (moved(first, end - guess.offset) for end in (guess.span[0], guess.span[-1]))
    axes = np.array([slots.shape, slots.strides, guess.strides])
    fits = block_of(low) == block_of(high) and _has_strides(slots.ctypes.data, axes)
    return guess if fits else None


def is_regular(slots: np.ndarray) -> bool:
    """Whether an array that is not empty has one stride for each axis, and so is read in place."""
    return _regular(slots) is not None


class _Runs(NamedTuple):
    """Ranges of slots that are equally long and evenly spaced."""

    start: int
    rows: int
    length: int
    down: int


def _runs(starts: np.ndarray, lengths: np.ndarray) -> list[_Runs]:
    """Among many ranges, those go together that can, as the rows of a matrix."""
    steps, begins = np.diff(starts, prepend=0), np.ones(len(starts), bool)
    if len(starts) > _MANY_RUNS:
        begins[1:] = (
            (np.diff(lengths) != 0) | (np.diff(steps) != 0) | (np.diff(block_of(starts)) != 0)
        )
    heads = np.flatnonzero(begins)
    counts = np.diff(heads, append=len(starts))
    columns = (starts[heads], counts, lengths[heads], steps[heads])
    return list(map(_Runs, *(one.tolist() for one in columns)))


def _copy_runs(builder: Builder, runs: list[_Runs]) -> Operand:
    """Copy ranges of slots end to end, and return where they begin."""
    first = Operand(builder.size)
    for start, rows, length, down in runs:
        place = builder.allocate(rows * length)
        if rows * length == 1:
            builder.emit(COPY, place, Operand(start))
        else:
            source = builder.operand(start, rows, length, down, 1)
            builder.emit(COPY, builder.matrix(place, rows, length), source)
    return first


def _heads(flat: np.ndarray) -> np.ndarray:
    """Where each run of adjacent slots begins."""
    return np.flatnonzero(np.diff(flat, prepend=flat[0]) != 1)


def _has_few_runs(flat: Sized, heads: Sized) -> bool:
    return len(heads) <= _GAP + min(len(flat) // 64, _MANY_RUNS + len(flat) // _LONG_RUN)


def _with_least_table(source: Strided, indices: np.ndarray) -> tuple[Strided, np.ndarray]:
    """Rows of indices that differ by even steps become one row, into a source that moves on.

    So ``points[which]`` reads `which` once, and not once for each coordinate.
    """
    if indices.size == indices.shape[-1]:
        return source, indices
    starts = indices.min(-1, keepdims=True)
    relative, moving = indices - starts, _regular(starts)
    row = relative[(0,) * (indices.ndim - 1)]
    if moving is None or np.any(relative != row):
        return source, indices
    shape, strides = (*starts.shape[:-1], int(row.max()) + 1), (*moving.strides[:-2], 0, 1)
    return Strided(moved(source.address, moving.offset), shape, strides), row[None]


class _Route(NamedTuple):
    """How to bring slots together: copy some runs, and then perhaps pick from them by a table."""

    runs: list[_Runs]
    indices: np.ndarray | None = None
    span: int = 0  # of the slots that are picked from
    low: Operand | None = None  # the first of those, unless they are the copies


def _route(flat: np.ndarray) -> _Route:
    heads = _heads(flat)
    if _has_few_runs(flat, heads):
        return _Route(_runs(flat[heads], np.diff(heads, append=len(flat))))
    low, span = Operand(int(flat.min())), int(np.ptp(flat)) + 1
    in_two_blocks = block_of(low) != block_of(moved(low, span - 1))
    if span <= max(_GAP * len(flat), _LONG_RUN * (len(heads) - _MANY_RUNS)) and not in_two_blocks:
        return _Route([], flat - low, span, low)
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
        return _Route(_runs(flat[heads], np.diff(heads, append=len(flat))))
    run = np.searchsorted(starts, flat, side="right") - 1
    indices = flat - starts[run] + (np.cumsum(lengths) - lengths)[run]
    return _Route(_runs(starts, lengths), indices, int(lengths.sum()))


@functools.lru_cache(maxsize=256)
def _short_route(packed_slots: bytes) -> _Route:
    """`_route`, for a loop that gathers a few new slots in each turn, or the same ones again."""
    flat = np.frombuffer(packed_slots, np.int64)
    slots = flat.tolist()
    heads = [k for k, slot in enumerate(slots) if not k or slot != slots[k - 1] + 1]
    if not _has_few_runs(slots, heads):
        return _route(flat)
    ends = zip(heads, [*heads[1:], len(slots)], strict=True)
    return _Route([_Runs(slots[head], 1, end - head, 0) for head, end in ends])


def _gather(builder: Builder, slots: np.ndarray) -> Operand:
    """Copy slots so that they are adjacent, row by row, and return where they begin."""
    size = slots.size
    runs, indices, span, low = (
        _short_route(slots.tobytes()) if size <= _SHORT else _route(slots.ravel())
    )
    copies = _copy_runs(builder, runs)
    if indices is None:
        return copies
    low = copies if low is None else low
    if size < LARGE_ARRAY or slots.shape[-1] < LONG_ROW:
        start, places = builder.allocate(size), builder.constant(indices.view(np.float64))
        out, source = builder.vector(start, size), builder.vector(low, span)
        builder.emit(Op.GATHER, out, source, builder.vector(places, size))
        return start
    shape = (*slots.shape[:-1], 1, slots.shape[-1])
    stack, table = _with_least_table(packed(low, (1, span)), indices.reshape(shape))
    result = packed(builder.allocate(size), shape)
    rows = packed(builder.constant(table.ravel().view(np.float64)), table.shape)
    builder.emit(Op.GATHER, *map(builder.array, (result, stack, rows.stretched(shape))))
    return result.address


def vector_operand(builder: Builder, slots: np.ndarray) -> Operand:
    """The operand for a vector of slots, which is not empty."""
    stride = _stride_of(slots)
    if stride == IRREGULAR:
        return builder.vector(_gather(builder, slots), len(slots))
    return builder.operand(slots.item(0), 1, len(slots), 0, stride)


def adjacent(builder: Builder, slots: np.ndarray) -> Operand:
    """The address from which these slots lie side by side, row by row."""
    flat = slots.ravel()
    return flat.item(0) if len(flat) == 1 or _stride_of(flat) == 1 else _gather(builder, flat)


def _gathered(builder: Builder, slots: np.ndarray, by_rows: bool) -> Strided:
    """A regular copy. A large one is stored as its loops will want it, unless it is in runs."""
    if not by_rows and slots.size >= LARGE_ARRAY and slots.shape[-1] < LONG_ROW:
        wanted, flat = loops_over(slots.shape, ()).order, slots.ravel()
        if not _has_few_runs(flat, _heads(flat)):
            order = _with_units(wanted, slots.ndim)
            return packed(_gather(builder, slots.transpose(order)), slots.shape, order)
    return packed(_gather(builder, slots), slots.shape)


def _with_units(order: Shape, count: int) -> Shape:
    """An order of the long axes, after those of length one."""
    return (*(axis for axis in range(count) if axis not in order), *order)


def locate_slots(builder: Builder, slots: np.ndarray, by_rows: bool = False) -> Strided:
    """Where a traced array is. It is not empty."""
    core = _without_repeats(slots)
    found = _regular(core) or _gathered(builder, core, by_rows)
    if core is slots:
        return found
    return Strided(found.address, slots.shape, found.strides)


def copy_array(builder: Builder, target: Strided, source: Strided) -> None:
    """With one instruction. The two have the same shape."""
    loops = loops_over(target.shape, (target, source))
    builder.emit(COPY, loops.operand(builder, target), loops.operand(builder, source))


def side_by_side(builder: Builder, array: Strided, shape: Shape, order: Shape) -> Strided:
    """An array that is broadcast to `shape`; or a copy, if loops in that order would stride."""
    strides = array.strides_for(shape)
    if abs(strides[order[-1]]) <= 1:
        return array
    core = tuple(length if stride else 1 for length, stride in zip(shape, strides, strict=True))
    source = Strided(array.address, core, strides)
    copy = packed(builder.allocate(source.size), core, _with_units(order, len(shape)))
    copy_array(builder, copy, source)
    return copy


def locate_constant(builder: Builder, array: np.ndarray, order: Shape | None = None) -> Strided:
    """Where a copy of a plain array is. Unless its long axes get an `order`, it keeps its own."""
    core = _without_repeats(array)
    if order is None:  # a matrix and its transpose share one copy
        order = tuple(range(core.ndim)[:: -1 if core.flags.f_contiguous else 1])
    order = _with_units(order, core.ndim)
    flat = np.ascontiguousarray(core.transpose(order), np.float64).reshape(-1)
    return Strided(builder.constant(flat), array.shape, packed_strides(core.shape, order))
