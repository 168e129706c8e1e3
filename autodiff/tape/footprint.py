"""Which slots an operand covers, for the kernels that analyse a tape."""

import numpy as np

from autodiff.native.compile import everywhere, helper
from autodiff.tape.operands import Operand, block_of, offset_of, view_number


@helper
def view_of(views: np.ndarray, operand: Operand) -> tuple[int, int, int, int]:
    """Rows, columns, and the stride of each."""
    view = view_number(operand)
    return views[view, 0], views[view, 1], views[view, 2], views[view, 3]


@helper
def size_of(views: np.ndarray, operand: Operand) -> int:
    return views[view_number(operand), 0] * views[view_number(operand), 1]


@helper
def span_of(views: np.ndarray, operand: Operand) -> tuple[int, int]:
    """The least offset that it covers, and one more than the greatest."""
    rows, columns, row_stride, column_stride = view_of(views, operand)
    down, across, offset = (
        (rows - 1) * row_stride,
        (columns - 1) * column_stride,
        offset_of(operand),
    )
    return offset + min(down, 0) + min(across, 0), offset + max(down, 0) + max(across, 0) + 1


@everywhere
def view_overlaps_itself(rows: int, columns: int, row_stride: int, column_stride: int) -> bool:
    """Whether two entries of a view may be one slot. That is safe to read, but not to write."""
    down, across = abs(row_stride), abs(column_stride)
    if rows <= 1 or columns <= 1:
        return (rows > 1 and down == 0) or (columns > 1 and across == 0)
    return not (0 < across * (columns - 1) < down or 0 < down * (rows - 1) < across)


@helper
def overlaps_itself(views: np.ndarray, operand: Operand) -> bool:
    return view_overlaps_itself(*view_of(views, operand))


@helper
def any_marked(marks: np.ndarray, block: int, views: np.ndarray, operand: Operand) -> bool:
    """Whether it covers a marked slot of `block`."""
    if block_of(operand) != block:
        return False
    rows, columns, row_stride, column_stride = view_of(views, operand)
    for i in range(rows):
        for j in range(columns):
            if marks[offset_of(operand) + i * row_stride + j * column_stride]:
                return True
    return False


@helper
def mark(marks: np.ndarray, block: int, views: np.ndarray, operand: Operand) -> None:
    """Count, up to two, each slot of `block` that it covers."""
    if block_of(operand) == block:
        rows, columns, row_stride, column_stride = view_of(views, operand)
        for i in range(rows):
            for j in range(columns):
                slot = offset_of(operand) + i * row_stride + j * column_stride
                marks[slot] = 2 if marks[slot] else 1
