"""The few operations that write instructions. Everything else is NumPy code in terms of them.

Operands are lifted values, of which at least one is traced. Results are doubles unless said.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.format import INDEX, TRANSPOSED
from autodiff.tape.operands import ONE, ZERO, Operand, first_slot, flip, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided, packed
from autodiff.tracing.known_roots import note_roots, squares_of
from autodiff.tracing.layout import (
    adjacent,
    is_evenly_spaced,
    is_regular,
    locate_constant,
    side_by_side,
    vector_operand,
)
from autodiff.tracing.lifting import locate, recording_of, slots_in, traced
from autodiff.tracing.loop_order import LARGE_ARRAY, LONG_ROW, Loops, loops_over
from autodiff.tracing.pieces import copied
from autodiff.tracing.recording import Recording
from autodiff.tracing.small_arrays import SMALL, in_one_row, matrix_operand
from autodiff.tracing.tracers import FLOAT, INTEGER, TracedArray, TracedScalar, Tracer
from autodiff.tracing.unlisted import array_at, in_order, order_of_result, unlisted

_REPEATS = 8  # reading an array this often pays for a copy of it
_ADD = OPCODE["add"]
_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def recording_for(*operands: Any) -> Recording:
    """The innermost recording of some lifted values."""
    recording = recording_of(operands)
    assert recording is not None, "at least one operand must be traced"
    return recording


def _scalars(recording: Recording, value: Any, shape: tuple[int, ...], size: int) -> list[Operand]:
    """The slot of each element of an operand that is broadcast to `shape`."""
    if isinstance(value, TracedScalar) and value.recording is recording:
        return [value.slot] * size
    if isinstance(value, Tracer):
        return _elements(slots_in(recording, value), shape)
    if isinstance(value, np.ndarray):
        return list(map(recording.number, _elements(value.astype(FLOAT, copy=False), shape)))
    return [recording.number(float(value))] * size


def _elements(array: np.ndarray, shape: tuple[int, ...]) -> list[Any]:
    return (array if array.shape == shape else np.broadcast_to(array, shape)).ravel().tolist()


def _vector(recording: Recording, builder: Builder, value: Any) -> Operand:
    """The operand for a scalar or a vector."""
    if type(value) is TracedArray and value.recording is recording:
        return vector_operand(builder, value.slots.reshape(-1))
    if type(value) is TracedScalar and value.recording is recording:
        return value.slot
    if (found := unlisted(value)) and value.recording is recording and _is_flat(value, value.shape):
        return builder.vector(found.place.address, value.size)
    if isinstance(value, Tracer):
        return vector_operand(builder, slots_in(recording, value).reshape(-1))
    if isinstance(value, np.ndarray) and value.ndim:
        flat = np.ascontiguousarray(value, FLOAT).reshape(-1)
        return builder.vector(builder.constant(flat), len(flat))
    return recording.number(float(value))


def _is_flat(value: Any, shape: tuple[int, ...]) -> bool:
    """Whether an operand is a scalar, or has this shape and can be read as one vector."""
    if not getattr(value, "ndim", 0):
        return True
    if found := unlisted(value):
        return found.order is None and found.place == packed(found.place.address, shape)
    array = value.slots if isinstance(value, Tracer) else value
    whole = array.shape == shape and array.flags.c_contiguous
    return whole and (array is value or is_evenly_spaced(array.reshape(-1)))


def _is_one_row(operands: Sequence[Any], shape: Shape, size: int) -> bool:
    """Whether an operation is best done on its arrays as flat vectors."""
    if len(shape) == 1:
        return True
    has_long_rows = size >= LARGE_ARRAY and size > shape[-1] >= LONG_ROW
    return not has_long_rows and all(_is_flat(operand, shape) for operand in operands)


def _arranged(
    recording: Recording, builder: Builder, operands: Sequence[Any], shape: Shape
) -> tuple[Loops, list[Strided]]:
    """The loops of an elementwise operation, and where its operands are."""
    size = math.prod(shape)
    if size < LARGE_ARRAY:
        arrays = [locate(recording, builder, operand) for operand in operands]
        return loops_over(shape, arrays), arrays
    # Constants, and what is repeated many times, are copied in whatever order suits the others.
    found = [
        None if isinstance(one, np.ndarray) else locate(recording, builder, one) for one in operands
    ]
    fixed = [one for one in found if one and _REPEATS * one.count_slots() > size]
    loops = loops_over(shape, fixed)

    def arranged(operand: Any, array: Strided | None) -> Strided:
        if array is None:
            return locate_constant(builder, np.broadcast_to(operand, shape), loops.order)
        return array if array in fixed else side_by_side(builder, array, shape, loops.order)

    arrays = list(map(arranged, operands, found))
    return loops if all(map(loops.suits, arrays)) else loops_over(shape, arrays), arrays


def laid_out_like(result: Any, model: Any) -> Any:
    """A new array in the memory order of `model`, which has its shape."""
    if result.ndim < 2 or not result.size or not isinstance(result, Tracer):
        return result
    return result.with_slots(in_order(result.slots, order_of_result(result.shape, [model])))


def elementwise(opcode: int, operands: Sequence[Any], dtype: np.dtype = FLOAT) -> Any:
    """A rule, on operands that broadcast."""
    if (result := in_one_row(opcode, operands, dtype)) is not None:
        return result
    recording, shape = recording_for(*operands), ()
    for operand in operands:
        other = getattr(operand, "shape", ())
        if other and other != shape:
            shape = _broadcast_shapes(shape, other) if shape else other
    size = math.prod(shape)
    if size <= SMALL:
        columns = [_scalars(recording, operand, shape, size) for operand in operands]
        start = recording.scalars(opcode, columns)
        if not shape:
            return TracedScalar(recording, start, dtype)
        slots = np.arange(start, start + size)
        if len(shape) > 1 and size:
            slots = in_order(slots.reshape(shape), order_of_result(shape, operands))
        return TracedArray(recording, slots.reshape(shape), dtype)
    with recording as builder:
        if _is_one_row(operands, shape, size):
            inputs = [_vector(recording, builder, operand) for operand in operands]
            start = recording.reserve(size)
            builder.emit(opcode, builder.vector(start, size), *inputs)
            if size >= LARGE_ARRAY:
                return array_at(recording, packed(start, shape), dtype)
            return TracedArray(recording, np.arange(start, start + size).reshape(shape), dtype)
        loops, arrays = _arranged(recording, builder, operands, shape)
        out = packed(recording.reserve(size), shape, loops.order)
        builder.emit(opcode, *[loops.operand(builder, array) for array in (out, *arrays)])
    return array_at(recording, out, dtype, order_of_result(shape, operands))


def rule(name: str, *operands: Any, dtype: np.dtype = FLOAT) -> Any:
    """The rule of that name."""
    return elementwise(OPCODE[name], operands, dtype)


def zeros(recording: Recording, shape: tuple[int, ...], dtype: np.dtype = FLOAT) -> Any:
    return traced(recording, np.full(shape, ZERO), dtype)


def total(array: Tracer, axes: Sequence[int], dtype: np.dtype = FLOAT) -> Any:
    """The sum over these axes, which are not negative, and are dropped."""
    recording, whole = array.recording, array.shape
    if len(axes) == len(whole) and 1 < array.size <= SMALL:
        slots = array.slots if len(whole) == 1 else array.slots.ravel()
        return TracedScalar(recording, recording.fold(_ADD, slots.tolist()), dtype)
    others = [axis for axis in range(len(whole)) if axis not in axes]
    shape = tuple([whole[axis] for axis in others])
    size = math.prod(shape)
    if not array.size:
        return zeros(recording, shape, dtype)
    if array.size == size:
        return traced(recording, array.slots.reshape(shape).copy(), dtype)
    if array.size <= SMALL:
        rows = np.moveaxis(array.slots, axes, range(-len(axes), 0))
        sums = [recording.fold(_ADD, row) for row in rows.reshape(size, -1).tolist()]
        return traced(recording, np.array(sums).reshape(shape), dtype)
    with recording as builder:
        if len(whole) == 1:
            terms = _vector(recording, builder, array)
            builder.emit(Op.AXPY, out := builder.allocate(1), terms, ONE)
            return TracedScalar(recording, out, dtype)
        source = locate(recording, builder, array)
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(whole))
        result = packed(recording.reserve(size), kept, loops_over(whole, [source]).order)
        loops = loops_over(whole, (source, result))
        builder.emit(Op.AXPY, loops.operand(builder, result), loops.operand(builder, source), ONE)
    if not shape:
        return TracedScalar(recording, result.address, dtype)
    return array_at(recording, result.along(others), dtype)


def root_of_squares(squares: Any) -> Any:
    """A norm or a standard deviation. Its `square` is `squares` again, and so is smooth at zero."""
    with squares.recording:
        root = rule("sqrt", squares)
        note_roots(root.recording, root.slots, squares.slots)
    return root


def square(value: Any) -> Any:
    """``value * value``"""
    if (slots := squares_of(value)) is None:
        return rule("square", value)
    return laid_out_like(traced(value.recording, slots), value)


def emit_matrix(
    op: Op,
    shape: tuple[int, int],
    *matrices: Any,
    flags: int = 0,
    dtype: np.dtype = FLOAT,
    by_columns: bool = False,
) -> TracedArray:
    """An operation on matrices, or on stacks that broadcast. None is empty.

    Each layer of the result has this `shape`, and is contiguous.
    """
    recording = recording_for(*matrices)
    is_single = not by_columns
    for matrix in matrices:
        assert 0 not in matrix.shape + shape, f"{op.name} of an empty matrix"
        is_single = is_single and len(matrix.shape) == 2
    rows, columns = shape
    if is_single and (size := rows * columns) < LARGE_ARRAY:
        with recording as builder:
            inputs = [matrix_operand(recording, builder, matrix) for matrix in matrices]
            start, (a, b, c) = recording.reserve(size), (*inputs, ZERO, ZERO)[:3]
            builder.emit(op, moved(recording.views[*shape, columns, 1], start), a, b, c, flags)
        return TracedArray(recording, np.arange(start, start + size).reshape(shape), dtype)
    stack = _broadcast_shapes(*(one.shape[:-2] for one in matrices))
    order = (*range(len(stack)), len(stack) + by_columns, len(stack) + 1 - by_columns)
    with recording as builder:
        arrays = [locate(recording, builder, matrix, by_rows=True) for matrix in matrices]
        inputs = [
            builder.array(one.stretched(stack + one.shape[-2:]) if len(one.shape) > 2 else one)
            for one in arrays
        ]
        a, b, c = (*inputs, ZERO, ZERO)[:3]
        out = packed(recording.reserve(math.prod(stack + shape)), stack + shape, order)
        builder.emit(op, builder.array(out), a, b, c, flags)
    return array_at(recording, out, dtype)


def matrix_product(a: Any, b: Any) -> TracedArray:
    """``a @ b``, for two matrices whose shapes agree, or for stacks of them."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if rows == columns == 1 or rows * depth * columns <= SMALL:
        terms = rule("multiply", a[..., None], b[..., None, :, :])
        return total(terms, (terms.ndim - 2,))
    # What follows a tall product will want its long axis innermost.
    is_tall = 2 * columns < LONG_ROW <= rows and a.size // depth * columns >= LARGE_ARRAY
    return emit_matrix(Op.MATMUL, (rows, columns), a, b, by_columns=is_tall)


def matrix_vector_product(matrix: Any, vector: Any, *, on_the_left: bool = False) -> TracedArray:
    """``matrix @ vector`` or ``vector @ matrix``. The shapes agree, and neither is empty."""
    recording, size = recording_for(matrix, vector), matrix.shape[on_the_left]
    short, long = sorted(matrix.shape)
    is_thin = 2 * short < LONG_ROW and long >= 4 * LONG_ROW
    if is_thin and recording.is_for_replay and isinstance(matrix, np.ndarray):
        # Its copy has the long axis contiguous, so that both this and its transpose fill vectors.
        matrix = np.asarray(matrix, order="F" if len(matrix) == long else "C")
    with recording as builder:
        a = matrix_operand(recording, builder, matrix)
        row = _vector(recording, builder, vector)
        out = builder.vector(start := recording.reserve(size), size)
        builder.emit(Op.MATMUL, *((out, row, a) if on_the_left else (flip(out), a, flip(row))))
    return TracedArray(recording, np.arange(start, start + size))


def cumulative_sum(rows: TracedArray, dtype: np.dtype = FLOAT) -> TracedArray:
    """Along each row of a matrix that is not empty."""
    return emit_matrix(Op.CUMSUM, rows.shape, rows, dtype=dtype)  # type: ignore[arg-type]


def fourier(
    parts: TracedArray, axes: Sequence[int], scale: float, *, backward: bool, count: int = 2
) -> TracedArray:
    """`scale` times the Fourier transform along these `axes` of ``parts[0]``, which is not empty.

    ``parts[1]``, if there is one, is the imaginary part. The result has `count` parts likewise.
    """
    shape = parts.shape[1:]
    plan = np.array([[shape[axis], math.prod(shape[axis + 1 :])] for axis in axes], FLOAT).T
    operands = parts.reshape(len(parts), -1), plan, np.full((1, 1), scale)
    flags = TRANSPOSED if backward else 0
    result = emit_matrix(Op.FOURIER, (count, math.prod(shape)), *operands, flags=flags)
    return result.reshape(count, *shape)


def sort_order(rows: TracedArray) -> TracedArray:
    """The stable ``argsort`` of each row of a matrix that is not empty. It needs no guard."""
    return emit_matrix(Op.ARGSORT, rows.shape, rows, dtype=INTEGER)  # type: ignore[arg-type]


def _indexed(vector: Any, indices: Any, count: int, size: int, flags: int) -> TracedArray:
    recording = recording_for(vector, indices)
    if not indices.size:
        return zeros(recording, (size,))
    if isinstance(indices, Tracer):
        table = elementwise(INDEX, (indices.reshape(-1), count))
    else:
        table = np.clip(np.ravel(indices).astype(np.int64), 0, count - 1).view(FLOAT)
    with recording as builder:
        if isinstance(table, Tracer):
            places = vector_operand(builder, slots_in(recording, table))
        else:
            places = _vector(recording, builder, table)
        source, start = _vector(recording, builder, vector), recording.reserve(size)
        builder.emit(Op.GATHER, builder.vector(start, size), source, places, flags=flags)
    return TracedArray(recording, np.arange(start, start + size))


def gather(vector: Any, indices: Any) -> Any:
    """``vector[indices]``, with no guard. An index outside ``range(len(vector))`` is clipped."""
    flat = _indexed(vector, indices, len(vector), indices.size, 0)
    return traced(flat.recording, flat.slots.reshape(indices.shape))


def scatter_add(vector: Any, indices: Any, size: int) -> TracedArray:
    """``np.bincount(indices, vector, size)``, with no guard. Indices are clipped likewise."""
    return _indexed(vector, indices, size, size, TRANSPOSED)


def row_extremes(name: str, rows: TracedArray, *, by_columns: bool = False) -> TracedArray:
    """A column, with the "maximum", "fmin", "argmax" or the like of each row of a matrix or stack.

    With `by_columns`, the loops of its derivative go down the columns.
    """
    flags = TRANSPOSED if by_columns else 0
    return emit_matrix(Op[f"ROW_{name.upper()}"], (rows.shape[-2], 1), rows, flags=flags)


def as_traced(recording: Recording, value: Any) -> Any:
    """A lifted value as a tracer of `recording`, even if it is a constant."""
    return traced(recording, slots_in(recording, value))


def contiguous_in(recording: Recording, matrix: Any) -> TracedArray:
    """`contiguous` for any lifted value, even a constant."""
    slots = slots_in(recording, matrix)
    if slots.size > SMALL:
        is_adjacent = slots.item(1) == slots.item(0) + 1 and is_evenly_spaced(slots.ravel())
        if not is_adjacent and is_regular(slots):  # one strided copy is better than a gather
            return TracedArray(recording, copied(recording, slots, [...]))
    with recording as builder:
        start = first_slot(adjacent(builder, slots))
    return TracedArray(recording, np.arange(start, start + matrix.size).reshape(matrix.shape))


def contiguous(array: TracedArray) -> TracedArray:
    """The same doubles in adjacent slots, so that any strided view of them is read in place."""
    return contiguous_in(array.recording, array)
