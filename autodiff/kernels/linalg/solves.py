"""Linear systems, by substitution in a triangular matrix or in the two of an LU."""

from numba import types

from autodiff.kernels.foreign import DTRSM
from autodiff.kernels.linalg.fortran import arguments, by_columns, double, integer, letter
from autodiff.kernels.linalg.matmul import TILE_ROWS, tile
from autodiff.kernels.matrix import (
    DOUBLE,
    Matrix,
    any_nan_in,
    at,
    copy,
    matrix_at,
    read,
    transposed,
    write,
)
from autodiff.native.compile import c_kernel, helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import call_void, get, integers_at, put
from autodiff.native.simd import add_product, fma, splat
from autodiff.tape.costs import LARGE_ORDER
from autodiff.tape.format import STRONG, TRANSPOSED
from autodiff.tape.operations import Op


@helper
def _by_tiles(lower: Matrix, unit: bool, x: Matrix) -> None:
    for j in range(0, x.columns, WIDTH):
        count = x.columns - j
        for top in range(0, x.rows, TILE_ROWS):
            sums = tile(lower, top, top, at(x, 0, j), x.down, count)
            for i in range(top, min(top + TILE_ROWS, x.rows)):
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
    """The same, where zero times anything is zero, and so is zero over anything."""
    for i in range(x.rows):
        for j in range(x.columns):
            rest = get(at(x, i, j))
            for k in range(i):
                rest = add_product(rest, -get(at(lower, i, k)), get(at(x, k, j)))
            put(at(x, i, j), rest if unit or rest == 0 else rest / get(at(lower, i, i)))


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
    if not lower:  # with its rows and columns reversed, it is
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


@c_kernel(types.int64(*[types.int64] * 7))
def solve(lapack: int, op: int, flags: int, lu: int, out: int, right_side: int, system: int) -> int:
    """Write the solution to `out`. The last three are the addresses of matrices."""
    x, n, turned = matrix_at(out), matrix_at(out).rows, flags & TRANSPOSED != 0
    x = Matrix(x.address, n, x.columns, DOUBLE * x.columns, DOUBLE)
    general = op == Op.SOLVE
    matrix = Matrix(lu, n, n, DOUBLE, DOUBLE * n) if general else matrix_at(system)
    matrix, swaps = transposed(matrix) if turned else matrix, lu + DOUBLE * n * n
    for careful in (False, True):
        copy(x, matrix_at(right_side))
        if general and not turned:
            _permute(swaps, x, turned)
        for lower in (True, False):
            if general or lower != turned:
                _substitute(lapack, careful, matrix, lower, general and lower != turned, x)
        if general and turned:
            _permute(swaps, x, turned)
        if not (flags & STRONG and any_nan_in(x.address, n * x.columns)):
            break
    return 0
