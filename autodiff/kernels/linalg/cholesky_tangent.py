"""The derivative of a Cholesky factor, a panel of columns at a time.

With the factor L, it solves ``X L.T + L X.T = a`` for a lower triangular X. Its transpose solves
``S L = a`` for a symmetric S, and gives the lower triangle of S with the diagonal halved. Only the
lower triangles of these equations count. Each takes about ``n**3 / 3`` multiplications, nearly all
of them in matrix products. Zero times anything is zero throughout.

Below, J stands for the indices of a panel, P for those before it and R for the rest.
"""

import math

from autodiff.kernels.linalg.blocks import block, copy_block, copy_lower
from autodiff.kernels.linalg.matmul import subtract_product
from autodiff.kernels.linalg.small_cholesky import (
    SMALL_ORDER,
    divide_strongly,
    small_square,
    small_tangent,
)
from autodiff.kernels.linalg.vector_products import add_combination
from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel, transposed
from autodiff.native.compile import helper, inlined
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import ALIGNMENT, aligned, allocate, get, put, release
from autodiff.tape.format import TRANSPOSED

_PANEL = 24  # a whole number of tiles on any processor


@helper
def _solve_below(work: Matrix, factor: Matrix, j: int, width: int, turned: bool) -> None:
    """Multiply ``work[R, J]`` by the inverse of ``L[J, J].T``, or of ``L[J, J]`` if `turned`.

    That is done in its mirror image ``work[J, R]``, whose rows are long, and which keeps a copy.
    """
    rest = work.rows - j - width
    below, mirror = block(work, j + width, j, rest, width), block(work, j, j + width, width, rest)
    corner = block(transposed(factor) if turned else factor, j, j, width, width)
    copy_block(mirror, transposed(below))
    for count in range(width):
        i = width - 1 - count if turned else count
        first = i + 1 if turned else 0
        weights, known = block(corner, i, first, 1, count), block(mirror, first, 0, count, rest)
        add_combination(block(mirror, i, 0, 1, rest), weights, known, -1.0, True)
        divide_strongly(at(mirror, i, 0), rest, get(at(corner, i, i)))
    copy_block(below, transposed(mirror))


@helper
def _solve_corner(work: Matrix, factor: Matrix, j: int, width: int, turned: bool) -> None:
    corner, own = block(work, j, j, width, width), block(factor, j, j, width, width)
    copy_block(corner, small_tangent(small_square(), corner, own, turned))


@inlined
def _forwards(work: Matrix, factor: Matrix) -> None:
    """Once the terms ``X[:, P] L[J, P].T + L[:, P] X[J, P].T`` are subtracted, the corner is a
    small equation of the same kind, and below it is ``X[R, J] L[J, J].T + L[R, J] X[J, J].T``.
    """
    n = work.rows
    for j in range(0, n, _PANEL):
        width = min(_PANEL, n - j)
        rest, panel = n - j - width, block(work, j, j, n - j, width)
        for left, right in ((work, factor), (factor, work)):
            before = transposed(block(right, j, 0, width, j))
            subtract_product(panel, block(left, j, 0, n - j, j), before, True)
        _solve_corner(work, factor, j, width, False)
        below, weights = (
            block(work, j + width, j, rest, width),
            block(factor, j + width, j, rest, width),
        )
        subtract_product(below, weights, transposed(block(work, j, j, width, width)), True)
        _solve_below(work, factor, j, width, False)


@inlined
def _backwards(work: Matrix, factor: Matrix) -> None:
    """Below the corner is ``S[R, J] L[J, J] + S[R, R] L[R, J]``, so the last panel goes first.
    The corner itself is ``S[J, J] L[J, J] + S[J, R] L[R, J]``.
    """
    n = work.rows
    for j in range((n - 1) // _PANEL * _PANEL, -1, -_PANEL):
        width = min(_PANEL, n - j)
        end, rest = j + width, n - j - width
        weights, later = block(factor, end, j, rest, width), block(work, end, end, rest, rest)
        subtract_product(block(work, end, j, rest, width), later, weights, True)
        _solve_below(work, factor, j, width, True)
        mirror = block(work, j, end, width, rest)
        subtract_product(block(work, j, j, width, width), mirror, weights, True)
        _solve_corner(work, factor, j, width, True)


@helper
def _add_lower(out: Matrix, change: Matrix, turned: bool) -> None:
    for i in range(out.rows):
        for j in range(i):
            put(at(out, i, j), get(at(out, i, j)) + get(at(change, i, j)))
        put(at(out, i, i), get(at(out, i, i)) + get(at(change, i, i)) * (0.5 if turned else 1.0))


@operation_kernel
def cholesky_tangent(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    """It adds to the lower triangle only. If there is no memory to work in, it adds NaN."""
    n, turned = out.rows, flags & TRANSPOSED != 0
    if n <= SMALL_ORDER:
        _add_lower(out, small_tangent(small_square(), a, b, turned), turned)
        return
    # Rows are padded to an odd number of cache lines, which spreads a column over the cache.
    step = DOUBLE * ((n + WIDTH - 1) & -WIDTH | WIDTH)
    memory = allocate(n * step + ALIGNMENT)
    if memory:
        work = Matrix(aligned(memory), n, n, step, DOUBLE)
        copy_lower(work, a)
        if turned:
            _backwards(work, b)
        else:
            _forwards(work, b)
    else:
        work = Matrix(small_square(), n, n, 0, 0)
        put(work.address, math.nan)
    _add_lower(out, work, turned)
    release(memory)
