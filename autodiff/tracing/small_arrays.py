"""Shortcuts for small operands, on which a long loop spends its time.

Each writes just what the general code in `primitives` would. It gives None, and writes nothing,
for operands that it does not cover.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.tape.builder import Builder
from autodiff.tape.operands import Operand, flip, moved
from autodiff.tape.operations import Op
from autodiff.tracing.layout import (
    IRREGULAR,
    locate_slots,
    stride_finder,
    strides_finder,
    vector_operand,
)
from autodiff.tracing.lifting import locate
from autodiff.tracing.loop_order import LARGE_ARRAY, LONG_ROW
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import FLOAT, TracedArray, TracedScalar

#: Arrays of up to this many elements are cheaper as scalar instructions.
SMALL = 4
NUMBERS = frozenset({float, int, np.float64})


def in_one_row(opcode: int, operands: Sequence[Any], dtype: np.dtype) -> Any:
    """A rule on scalars and on arrays of one shape, each of which can be read as a vector."""
    recording: Any = None
    model = None
    for operand in operands:
        kind = type(operand)
        if kind in NUMBERS:
            continue
        if kind is TracedArray or issubclass(kind, TracedScalar):
            if operand.recording is not recording and recording is not None:
                return None
            recording = operand.recording
            if kind is not TracedArray:
                continue
            operand = operand.slots
        elif kind is not np.ndarray or operand.dtype is not FLOAT:
            return None
        if model is None:
            model = operand
        elif operand.shape != model.shape:
            return None
        if operand.ndim != 1 and not (operand.ndim and operand.flags.c_contiguous):
            return None
    if recording is None:
        return None
    if model is None:
        slots = []
        for operand in operands:
            is_number = type(operand) in NUMBERS
            slots.append(recording.number(float(operand)) if is_number else operand.slot)
        return TracedScalar(recording, recording.scalar(opcode, *slots), dtype)
    size = model.size
    if not 0 < size < LARGE_ARRAY:
        return None
    start = (_as_scalars if size <= SMALL else _as_vectors)(recording, opcode, operands, size)
    if start is None:
        return None
    result = np.arange(start, start + size)
    return TracedArray(recording, result if model.ndim == 1 else result.reshape(model.shape), dtype)


def _as_scalars(recording: Recording, opcode: int, operands: Sequence[Any], size: int) -> Operand:
    columns = []
    for operand in operands:
        kind = type(operand)
        if kind is TracedArray:
            columns.append(operand.slots.ravel().tolist())
        elif kind is np.ndarray:
            columns.append(list(map(recording.number, operand.ravel().tolist())))
        else:
            slot = recording.number(float(operand)) if kind in NUMBERS else operand.slot
            columns.append([slot] * size)
    return recording.scalars(opcode, columns)


def _as_vectors(
    recording: Recording, opcode: int, operands: Sequence[Any], size: int
) -> Operand | None:
    stride_of, strides = stride_finder(), []
    for operand in operands:
        if type(operand) is TracedArray:
            slots = operand.slots
            strides.append(stride_of(slots if slots.ndim == 1 else slots.ravel()))
    if IRREGULAR in strides:
        return None
    with recording as builder:
        views, inputs = recording.views, []
        for operand in operands:
            kind = type(operand)
            if kind is TracedArray:
                inputs.append(operand.slots.item(0) + views[1, size, 0, strides.pop(0)])
            elif kind in NUMBERS:
                inputs.append(recording.number(float(operand)))
            elif kind is np.ndarray:
                inputs.append(builder.constant(operand.ravel()) + views[1, size, 0, 1])
            else:
                inputs.append(operand.slot)
        start = recording.reserve(size)
        builder.emit(opcode, start + views[1, size, 0, 1], *inputs)  # type: ignore[arg-type]
    return start


def short_product(a: Any, b: Any) -> TracedArray | None:
    """``a @ b`` in doubles, for a matrix and a vector or two matrices, whose axes are all short."""
    recording, shapes = None, []
    for operand in (a, b):
        if type(operand) is TracedArray and recording in (None, operand.recording):
            recording, shape = operand.recording, operand.slots.shape
        elif type(operand) is np.ndarray:
            shape = operand.shape
        else:
            return None
        if operand.dtype is not FLOAT or not 0 < len(shape) < 3:
            return None
        if not (1 < shape[0] < LONG_ROW and 1 < shape[-1] < LONG_ROW):
            return None
        shapes.append(shape)
    left, right = shapes
    shape, depth = left[:-1] + right[1:], right[0]
    if recording is None or not shape or left[-1] != depth:
        return None
    size = shape[0] * shape[1] if len(shape) == 2 else shape[0]
    if size * depth <= SMALL:
        return None
    with recording as builder:
        views = recording.views
        if len(shape) == 2:
            first = matrix_operand(recording, builder, a)
            second, view = matrix_operand(recording, builder, b), views[*shape, shape[1], 1]
        elif len(left) == 2:
            first = matrix_operand(recording, builder, a)
            second, view = flip(_row(recording, builder, b)), flip(views[1, size, 0, 1])
        else:
            second = matrix_operand(recording, builder, b)
            first, view = _row(recording, builder, a), views[1, size, 0, 1]
        start = recording.reserve(size)
        builder.emit(Op.MATMUL, moved(view, start), first, second)
    return TracedArray(recording, np.arange(start, start + size).reshape(shape))


def _row(recording: Recording, builder: Builder, vector: Any) -> Operand:
    if type(vector) is np.ndarray:
        return moved(recording.views[1, len(vector), 0, 1], builder.constant(vector.ravel()))
    slots = vector.slots
    if (stride := stride_finder()(slots)) == IRREGULAR:
        return vector_operand(builder, slots)
    return slots.item(0) + recording.views[1, len(slots), 0, stride]


def matrix_operand(recording: Recording, builder: Builder, matrix: Any) -> Operand:
    """The operand for a lifted value of two axes, which is not empty. This one covers them all."""
    start: Any = None
    if type(matrix) is TracedArray and matrix.recording is recording:
        slots = matrix.slots
        down, across = strides_finder()(slots)
        if down == IRREGULAR:
            return builder.array(locate_slots(builder, slots, True))
        start, (rows, columns) = slots.item(0), slots.shape
    elif type(matrix) is np.ndarray and matrix.dtype is FLOAT and matrix.flags.forc:
        start, (rows, columns) = builder.constant(matrix.ravel("K")), matrix.shape
        down, across = (1, rows) if matrix.flags.f_contiguous else (columns, 1)
    else:
        return builder.array(locate(recording, builder, matrix, by_rows=True))
    return start + recording.views[rows, columns, down, across]
