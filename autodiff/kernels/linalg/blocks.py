"""Rectangular parts of matrices: taking, copying and scanning them."""

from autodiff.kernels.linalg.register_tiles import transpose_four
from autodiff.kernels.matrix import DOUBLE, Matrix, at, read, transposed
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import get, put
from autodiff.native.simd import any_nan, load_half, splat, store_half

#: Rows of a triangle that are copied together.
BAND = 32


@helper
def block(matrix: Matrix, i: int, j: int, rows: int, columns: int) -> Matrix:
    """``matrix[i : i + rows, j : j + columns]``."""
    return Matrix(at(matrix, i, j), rows, columns, matrix.down, matrix.across)


@helper
def copy_block(target: Matrix, source: Matrix) -> None:
    """Between any layouts. At an edge, the last four entries overlap those before them."""
    if target.across != DOUBLE:
        target, source = transposed(target), transposed(source)
    rows, columns = target.rows, target.columns
    in_fours = target.across == DOUBLE and columns >= 4
    if in_fours and source.across == DOUBLE:
        for i in range(rows):
            for left in range(0, columns, 4):
                j = min(left, columns - 4)
                store_half(at(target, i, j), load_half(at(source, i, j)))
    elif in_fours and source.down == DOUBLE and rows >= 4:
        for left in range(0, columns, 4):
            for top in range(0, rows, 4):
                i, j = min(top, rows - 4), min(left, columns - 4)
                transpose_four(at(target, i, j), target.down, at(source, i, j), source.across)
    else:
        if rows > columns:
            target, source = transposed(target), transposed(source)
        for i in range(target.rows):
            for j in range(target.columns):
                put(at(target, i, j), get(at(source, i, j)))


@helper
def copy_lower(target: Matrix, source: Matrix) -> None:
    """The lower triangle of a square, along with some of the entries just above it."""
    for i in range(0, target.rows, BAND):
        rows = min(BAND, target.rows - i)
        copy_block(block(target, i, 0, rows, i + rows), block(source, i, 0, rows, i + rows))


@helper
def all_finite(matrix: Matrix) -> bool:
    if matrix.down == DOUBLE:
        matrix = transposed(matrix)
    for i in range(matrix.rows):
        zeros = splat(0.0)
        for j in range(0, matrix.columns, WIDTH):
            entries = read(at(matrix, i, j), matrix.across, matrix.columns - j)
            zeros = zeros + (entries - entries)
        if any_nan(zeros):
            return False
    return True
