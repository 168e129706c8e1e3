"""Arguments for BLAS and LAPACK, which take everything by its address."""

from autodiff.kernels.matrix import DOUBLE, Matrix
from autodiff.native.compile import helper
from autodiff.native.memory import bytes_at, ints_at, put, scratch

#: Numbered cells on the caller's stack.
arguments = scratch(16 * DOUBLE)


@helper
def integer(cells: int, cell: int, number: int) -> int:
    ints_at(cells + DOUBLE * cell)[0] = number
    return cells + DOUBLE * cell


@helper
def letter(cells: int, cell: int, character: int) -> int:
    bytes_at(cells + DOUBLE * cell)[0] = character
    return cells + DOUBLE * cell


@helper
def double(cells: int, cell: int, number: float) -> int:
    put(cells + DOUBLE * cell, number)
    return cells + DOUBLE * cell


@helper
def by_columns(matrix: Matrix) -> tuple[bool, int]:
    """Whether Fortran sees it transposed, and its leading dimension: 0 if it cannot see it."""
    if matrix.down == DOUBLE and matrix.across >= DOUBLE * matrix.rows:
        return False, matrix.across // DOUBLE
    if matrix.across == DOUBLE and matrix.down >= DOUBLE * matrix.columns:
        return True, matrix.down // DOUBLE
    return False, 0
