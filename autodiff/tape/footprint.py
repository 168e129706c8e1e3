"""Which slots an operand covers, for the kernels that analyse a tape."""

from typing import Any

import numpy as np

from autodiff.native.compile import everywhere, helper
from autodiff.tape.format import LAYERS, STACK
from autodiff.tape.operands import Operand, block_of, offset_of, view_number


@helper
def view_of(views: np.ndarray, operand: Operand) -> tuple[int, int, int, int]:
    """The rows and columns of each layer, and the stride of each."""
    view = view_number(operand)
    return views[view, 0], views[view, 1], views[view, 2], views[view, 3]


@helper
def layers_of(views: np.ndarray, operand: Operand) -> int:
    return views[view_number(operand), LAYERS]


@helper
def layers_in(views: np.ndarray, step: Any) -> int:
    """How many layers an instruction works on."""
    return max(
        layers_of(views, step.out), layers_of(views, step.a),
        layers_of(views, step.b), layers_of(views, step.c),
    )  # fmt: skip


@helper
def layer_start(views: np.ndarray, operand: Operand, layer: int) -> int:
    """The offset at which one of its layers begins."""
    offset, stack = offset_of(operand), views[view_number(operand), STACK]
    while stack:
        offset += layer % views[stack, 1] * views[stack, 3]
        layer, stack = layer // views[stack, 1], views[stack, STACK]
    return offset


@helper
def size_of(views: np.ndarray, operand: Operand) -> int:
    view = view_number(operand)
    return views[view, 0] * views[view, 1] * views[view, LAYERS]


@helper
def span_of(views: np.ndarray, operand: Operand) -> tuple[int, int]:
    """The least offset that it covers, and one more than the greatest."""
    view, low, high = view_number(operand), offset_of(operand), offset_of(operand) + 1
    while view:
        for axis in range(2):
            reach = (views[view, axis] - 1) * views[view, 2 + axis]
            low, high = low + min(reach, 0), high + max(reach, 0)
        view = views[view, STACK]
    return low, high


@everywhere
def view_overlaps_itself(rows: int, columns: int, row_stride: int, column_stride: int) -> bool:
    """Whether two entries of a layer may be one slot. That is safe to read, but not to write."""
    down, across = abs(row_stride), abs(column_stride)
    if rows <= 1 or columns <= 1:
        return (rows > 1 and down == 0) or (columns > 1 and across == 0)
    return not (0 < across * (columns - 1) < down or 0 < down * (rows - 1) < across)


@helper
def overlaps_itself(views: np.ndarray, operand: Operand) -> bool:
    return view_overlaps_itself(*view_of(views, operand))


@helper
def lines_of(views: np.ndarray, operand: Operand) -> tuple[int, int, int, int]:
    """`view_of` for a walk through its slots: along memory, and with no more than one repeat."""
    rows, columns, down, across = view_of(views, operand)
    if abs(down) == 1:
        rows, columns, down, across = columns, rows, across, down
    return rows if down else min(rows, 2), columns if across else min(columns, 2), down, across


@helper
def any_marked(marks: np.ndarray, block: int, views: np.ndarray, operand: Operand) -> bool:
    """Whether it covers a marked slot of `block`."""
    if block_of(operand) != block:
        return False
    rows, columns, down, across = lines_of(views, operand)
    for layer in range(layers_of(views, operand)):
        start = layer_start(views, operand, layer)
        for i in range(rows):
            for j in range(columns):
                if marks[np.uint64(start + i * down + j * across)]:
                    return True
    return False


@helper
def mark(marks: np.ndarray, block: int, views: np.ndarray, operand: Operand) -> None:
    """Count, up to two, each slot of `block` that it covers."""
    if block_of(operand) != block:
        return
    rows, columns, down, across = lines_of(views, operand)
    for layer in range(layers_of(views, operand)):
        first = layer_start(views, operand, layer)
        for i in range(rows):
            start = first + i * down
            for j in range(columns if across == 1 else 0):  # this loop is vectorised
                marks[np.uint64(start + j)] = 2 if marks[np.uint64(start + j)] else 1
            for j in range(0 if across == 1 else columns):
                marks[start + j * across] = 2 if marks[start + j * across] else 1
