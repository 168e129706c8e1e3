"""Linear systems, by substitution in a triangular matrix or in the two of an LU.

For the smallest, `specialise/small_products.py` has the same steps.
"""

from autodiff.kernels.foreign import DTRSM
from autodiff.kernels.linalg.blocks import copy_block
from autodiff.kernels.linalg.fortran import arguments, by_columns, double, integer, letter
from autodiff.kernels.matrix import (
    DOUBLE,
    Matrix,
    any_nan_in,
    at,
    operation_kernel,
    read,
    transposed,
    write,
)
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import call_void, get, integers_at, put
from autodiff.native.simd import add_product, fma, load_first, splat
from autodiff.tape.format import LARGE_ORDER, STRONG, TRANSPOSED

_ROWS = 4  # that `_tile` takes together


@helper
def _tile(a: Matrix, i: int, depth: int, b: int, step: int, count: int) -> tuple:
    """Four rows of `a` from `i`, times `depth` rows of `count` doubles at `b`, `step` bytes apart.

    Beyond the last row of `a`, that row is repeated.
    """
    last = a.rows - 1
    a0, a1 = at(a, i, 0), at(a, min(i + 1, last), 0)
    a2, a3 = at(a, min(i + 2, last), 0), at(a, min(i + 3, last), 0)
    s0 = s1 = s2 = s3 = splat(0.0)
    for k in range(depth):
        factor, shift = load_first(b + k * step, count), k * a.across
        s0, s1 = fma(splat(get(a0 + shift)), factor, s0), fma(splat(get(a1 + shift)), factor, s1)
        s2, s3 = fma(splat(get(a2 + shift)), factor, s2), fma(splat(get(a3 + shift)), factor, s3)
    return s0, s1, s2, s3


@helper
def _by_tiles(lower: Matrix, unit: bool, x: Matrix) -> None:
    for j in range(0, x.columns, WIDTH):
        count = x.columns - j
        for top in range(0, x.rows, _ROWS):
            sums = _tile(lower, top, top, at(x, 0, j), x.down, count)
            for i in range(top, min(top + _ROWS, x.rows)):
                known = sums[i - top]
                for k in range(top, i):
                    known = fma(
                        splat(get(at(lower, i, k))), read(at(x, k, j), DOUBLE, count), known
                    )
                rest = read(at(x, i, j), DOUBLE, count) - known
                write(
                    at(x, i, j), DOUBLE, count, rest if unit else rest / splat(get(at(lower, i, i)))
                )


@helper
def _carefully(lower: Matrix, unit: bool, x: Matrix) -> None:
    """The same, where zero times anything is zero, and so is zero over anything.

    Its steps are those of `_by_tiles`, so it changes only entries that would be NaN.
    """
    for i in range(x.rows):
        for j in range(x.columns):
            known = 0.0
            for k in range(i):
                known = add_product(known, get(at(lower, i, k)), get(at(x, k, j)))
            rest = get(at(x, i, j)) - known
            quotient = rest if unit else rest / get(at(lower, i, i))
            put(at(x, i, j), rest if rest == 0 and quotient != quotient else quotient)


@helper
def _by_blas(lapack: int, triangle: Matrix, lower: bool, unit: bool, x: Matrix) -> bool:
    """Fortran sees `x` transposed, so it solves from the right. False if a stride forbids it."""
    turned, lead = by_columns(triangle)
    if not lead:
        return False
    cells = arguments()
    call_void(
        integers_at(lapack)[DTRSM],
        letter(cells, 0, ord("R")), letter(cells, 1, ord("L") if lower != turned else ord("U")),
        letter(cells, 2, ord("N") if turned else ord("T")),
        letter(cells, 3, ord("U") if unit else ord("N")),
        integer(cells, 4, x.columns), integer(cells, 5, x.rows), double(cells, 6, 1.0),
        triangle.address, integer(cells, 7, lead), x.address, integer(cells, 8, x.columns),
    )  # fmt: skip
    return True


@helper
def _substitute(
    lapack: int, careful: bool, triangle: Matrix, lower: bool, unit: bool, x: Matrix
) -> None:
    large = lapack and min(x.rows, 4 * x.columns) >= LARGE_ORDER
    if large and not careful and _by_blas(lapack, triangle, lower, unit, x):
        return
    if not lower:  # an upper triangle is a lower one, with its rows and columns reversed
        n = x.rows
        triangle = Matrix(at(triangle, n - 1, n - 1), n, n, -triangle.down, -triangle.across)
        x = Matrix(at(x, n - 1, 0), n, x.columns, -x.down, x.across)
    if careful:
        _carefully(triangle, unit, x)
    else:
        _by_tiles(triangle, unit, x)


@helper
def swap_rows(x: Matrix, i: int, k: int) -> None:
    for j in range(x.columns if i != k else 0):
        first, second = get(at(x, i, j)), get(at(x, k, j))
        put(at(x, i, j), second)
        put(at(x, k, j), first)


@helper
def _permute(swaps: int, x: Matrix, backwards: bool) -> None:
    for step in range(x.rows):
        i = x.rows - 1 - step if backwards else step
        swap_rows(x, i, min(max(int(get(swaps + DOUBLE * i)), 0), x.rows - 1))


@helper
def _solve(lapack: int, flags: int, out: Matrix, a: Matrix, matrix: Matrix, swaps: int) -> None:
    """Write the solution to `out`. With the address of row `swaps`, `matrix` is an LU.

    A NaN in the solution may be zero times infinity. If the flag STRONG says that this is zero, the
    system is solved again, carefully.
    """
    n, general, turned = out.rows, swaps != 0, flags & TRANSPOSED != 0
    x = Matrix(out.address, n, out.columns, DOUBLE * out.columns, DOUBLE)
    matrix = transposed(matrix) if turned else matrix
    for careful in (False, True):
        copy_block(x, a)
        if general and not turned:
            _permute(swaps, x, turned)
        for lower in (True, False):
            if general or lower != turned:
                _substitute(lapack, careful, matrix, lower, general and lower != turned, x)
        if general and turned:
            _permute(swaps, x, turned)
        if not (flags & STRONG and any_nan_in(x.address, n * x.columns)):
            break


@operation_kernel
def solve_lower(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _solve(lapack, flags, out, a, b, 0)


@operation_kernel
def solve(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    factors = Matrix(c.address, b.rows, b.rows, DOUBLE, DOUBLE * b.rows)
    _solve(lapack, flags, out, a, factors, c.address + DOUBLE * b.rows * b.rows)
