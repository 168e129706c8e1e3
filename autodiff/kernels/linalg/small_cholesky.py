"""The Cholesky factor of a small matrix, and its derivative, a column at a time.

The derivative follows the factorisation itself, in a sixth of the work of two solves and a product.
For the smallest, `specialise/small_factors.py` has the same steps.
"""

import math

from autodiff.kernels.linalg.vector_products import add_combination
from autodiff.kernels.matrix import (
    DOUBLE,
    Matrix,
    at,
    fill,
    read,
    transposed,
    write,
)
from autodiff.native.compile import helper, inlined
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import get, put, scratch
from autodiff.native.simd import splat

#: The greatest order for `small_tangent`, which works on the stack.
SMALL_ORDER = 48
small_square = scratch(DOUBLE * SMALL_ORDER * (SMALL_ORDER + WIDTH))


@helper
def _padded(address: int, source: Matrix) -> Matrix:
    """A copy of a lower triangle by columns, padded with zeros so that no vector is partial."""
    n = source.rows
    fill(address, n * (n + WIDTH), 0.0)
    copy = Matrix(address, n, n, DOUBLE, DOUBLE * (n + WIDTH))
    for i in range(n):
        for j in range(i + 1):
            put(at(copy, i, j), get(at(source, i, j)))
    return copy


@helper
def divide(target: int, count: int, divisor: float) -> None:
    for k in range(0, count, WIDTH):
        place = target + DOUBLE * k
        write(place, DOUBLE, count - k, read(place, DOUBLE, count - k) / splat(divisor))


@helper
def _subtract(
    target: Matrix, i: int, j: int, weights: Matrix, columns: Matrix, tangent: bool
) -> None:
    """``target[i:, j] -= columns[i:, :] @ weights[0, :]``. Both matrices are stored by columns.

    Those of a `tangent` are padded, and zero times anything is zero there.
    """
    count = (target.rows - i + WIDTH - 1) & -WIDTH if tangent else target.rows - i
    out = Matrix(at(target, i, j), 1, count, 0, DOUBLE)
    rows = Matrix(at(columns, i, 0), weights.columns, out.columns, columns.across, DOUBLE)
    add_combination(out, weights, rows, -1.0, tangent)


@helper
def _part_of_row(matrix: Matrix, i: int, start: int, stop: int) -> Matrix:
    return Matrix(at(matrix, i, start), 1, stop - start, 0, matrix.across)


@helper
def factor_in_place(lower: Matrix) -> bool:
    """Factor a matrix that is stored by columns, and tell whether that failed."""
    for j in range(lower.rows):
        _subtract(lower, j, j, _part_of_row(lower, j, 0, j), lower, False)
        corner = at(lower, j, j)
        if get(corner) <= 0:
            return True
        put(corner, math.sqrt(get(corner)))
        divide(corner + DOUBLE, lower.rows - j - 1, get(corner))
    return False


@helper
def _over(number: float, divisor: float) -> float:
    return number / divisor if number else number


@inlined
def _forwards(change: Matrix, factor: Matrix) -> None:
    """Turn dA into dL, where ``dL L.T + L dL.T = dA``.

    In column j of that equation, the earlier columns of dL are known and are subtracted. What is
    left is ``2 L[j, j] dL[j, j]`` on the diagonal, and
    ``dL[i, j] L[j, j] + L[i, j] dL[j, j]`` below.
    """
    n = change.rows
    lower = _padded(small_square(), factor)
    for j in range(n):
        _subtract(change, j, j, _part_of_row(lower, j, 0, j), change, True)
        _subtract(change, j, j, _part_of_row(change, j, 0, j), lower, True)
        pivot, corner = get(at(lower, j, j)), at(change, j, j)
        put(corner, _over(get(corner), 2 * pivot))
        own = Matrix(at(lower, 0, j), n, 1, DOUBLE, 0)
        _subtract(change, j + 1, j, _part_of_row(change, j, j, j + 1), own, True)
        divide_strongly(corner + DOUBLE, n - j - 1, pivot)


@helper
def divide_strongly(target: int, count: int, divisor: float) -> None:
    """Zero over anything is zero. It may go on into padding, to the end of a vector."""
    if divisor > 0:
        divide(target, (count + WIDTH - 1) & -WIDTH, divisor)
    else:
        for k in range(count):
            put(target + DOUBLE * k, _over(get(target + DOUBLE * k), divisor))


@inlined
def _backwards(change: Matrix, factor: Matrix) -> None:
    """The transpose: turn W into the symmetric S for which ``S L`` has W's lower triangle.

    Column j of that equation has only the later columns of S beside its own, so they go last first.
    """
    n = change.rows
    for j in range(n - 1, -1, -1):
        weights, pivot = _part_of_row(transposed(factor), j, j + 1, n), get(at(factor, j, j))
        later = Matrix(at(change, 0, j + 1), n, n - j - 1, DOUBLE, change.across)
        _subtract(change, j + 1, j, weights, later, True)
        divide_strongly(at(change, j + 1, j), n - j - 1, pivot)
        rest = get(at(change, j, j))
        for k in range(j + 1, n):
            entry, weight = get(at(change, k, j)), get(at(factor, k, j))
            put(at(change, j, k), entry)
            rest -= entry * weight if entry != 0 and weight != 0 else 0.0
        put(at(change, j, j), _over(rest, pivot))


@helper
def small_tangent(space: int, a: Matrix, factor: Matrix, turned: bool) -> Matrix:
    """What `_forwards` makes of `a`, or `_backwards` if it is `turned`, at a `small_square`."""
    change = _padded(space, a)
    if turned:
        _backwards(change, factor)
    else:
        _forwards(change, factor)
    return change
