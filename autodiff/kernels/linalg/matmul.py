"""Matrix products: in register tiles, or in BLAS when all three dimensions are large.

Products with a vector never go to BLAS, whose bits depend on its number of threads.
"""

from typing import Any

from autodiff.kernels.foreign import DGEMM
from autodiff.kernels.linalg.fortran import arguments, by_columns, double, integer, letter
from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel, read, transposed, write
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import call_void, get, integers_at, put, scratch
from autodiff.native.simd import (
    add_lanes_of_four,
    add_product,
    any_nan,
    fma,
    lane,
    load,
    load_first,
    load_half,
    splat,
    store,
    store_half,
)
from autodiff.tape.format import LARGE_ORDER, ON_THE_LEFT, STRONG

TILE_ROWS = 4
_DEPTH = 256  # terms of a sum that are taken together, so that their factors stay in cache
_STEP = DOUBLE * WIDTH
_panel = scratch(_DEPTH * _STEP)


@helper
def tile(a: Matrix, i: int, depth: int, b: int, step: int, count: int) -> tuple:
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
def _careful_entry(a: Matrix, b: Matrix, i: int, j: int) -> float:
    total = 0.0
    for k in range(a.columns):
        total = add_product(total, get(at(a, i, k)), get(at(b, k, j)))
    return total


@helper
def _add_entries(
    out: Matrix, a: Matrix, b: Matrix, i: int, j: int, sums: Any, sign: float, strong: bool
) -> None:
    """Add a vector of entries of ``a @ b``. A NaN among them may be a zero times something."""
    count, target = out.columns - j, at(out, i, j)
    if strong and any_nan(sums):
        for k in range(j, j + min(count, WIDTH)):
            put(at(out, i, k), get(at(out, i, k)) + sign * _careful_entry(a, b, i, k))
    else:
        write(target, out.across, count, read(target, out.across, count) + splat(sign) * sums)


@helper
def _by_tiles(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    panel = _panel()
    for j in range(0, out.columns, WIDTH):
        for k in range(b.rows):
            store(panel + k * _STEP, read(at(b, k, j), b.across, out.columns - j))
        for i in range(0, out.rows, TILE_ROWS):
            sums = tile(a, i, b.rows, panel, _STEP, WIDTH)
            for r in range(min(TILE_ROWS, out.rows - i)):
                _add_entries(out, a, b, i + r, j, sums[r], 1.0, strong)


@helper
def add_combination(out: Matrix, a: Matrix, b: Matrix, sign: float, strong: bool) -> None:
    """``out += sign * a @ b``, for a vector `a` and a matrix whose rows are contiguous."""
    for j in range(0, out.columns, 4 * WIDTH):
        count = out.columns - j
        s0 = s1 = s2 = s3 = splat(0.0)
        # A loop for each length, since a masked load costs as much as a whole one.
        for k in range(b.rows if count <= 2 * WIDTH else 0):
            weight, row = splat(get(at(a, 0, k))), at(b, k, j)
            s0 = fma(weight, load_first(row, count), s0)
            s1 = fma(weight, load_first(row + _STEP, count - WIDTH), s1)
        for k in range(b.rows if 2 * WIDTH < count <= 3 * WIDTH else 0):
            weight, row = splat(get(at(a, 0, k))), at(b, k, j)
            s0, s1 = fma(weight, load(row), s0), fma(weight, load(row + _STEP), s1)
            s2 = fma(weight, load_first(row + 2 * _STEP, count - 2 * WIDTH), s2)
        for k in range(b.rows if count > 3 * WIDTH else 0):
            weight, row = splat(get(at(a, 0, k))), at(b, k, j)
            s0, s1 = fma(weight, load(row), s0), fma(weight, load(row + _STEP), s1)
            s2 = fma(weight, load(row + 2 * _STEP), s2)
            s3 = fma(weight, load_first(row + 3 * _STEP, count - 3 * WIDTH), s3)
        for r, sums in enumerate((s0, s1, s2, s3)):
            if r * WIDTH < count:
                _add_entries(out, a, b, 0, j + r * WIDTH, sums, sign, strong)


@helper
def _by_dots(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """A contiguous vector times a matrix whose columns are contiguous."""
    last, rest = out.columns - 1, b.rows % WIDTH
    whole = DOUBLE * (b.rows - rest)
    for j in range(0, out.columns, 4):
        b0, b1 = at(b, 0, j), at(b, 0, min(j + 1, last))
        b2, b3 = at(b, 0, min(j + 2, last)), at(b, 0, min(j + 3, last))
        s0 = s1 = s2 = s3 = splat(0.0)
        if rest:
            x = load_first(a.address + whole, rest)
            s0, s1 = x * load_first(b0 + whole, rest), x * load_first(b1 + whole, rest)
            s2, s3 = x * load_first(b2 + whole, rest), x * load_first(b3 + whole, rest)
        for k in range(0, whole, _STEP):
            x = load(a.address + k)
            s0, s1 = fma(x, load(b0 + k), s0), fma(x, load(b1 + k), s1)
            s2, s3 = fma(x, load(b2 + k), s2), fma(x, load(b3 + k), s3)
        totals = add_lanes_of_four(s0, s1, s2, s3)
        if out.columns - j >= 4 and out.across == DOUBLE and not any_nan(totals):
            store_half(at(out, 0, j), load_half(at(out, 0, j)) + totals)
            continue
        for r in range(min(4, out.columns - j)):
            total, target = lane(totals, r), at(out, 0, j + r)
            if strong and total != total:
                total = _careful_entry(a, b, 0, j + r)
            put(target, get(target) + total)


@helper
def all_finite(matrix: Matrix) -> bool:
    finite = True
    for i in range(matrix.rows):
        for j in range(matrix.columns):
            finite &= get(at(matrix, i, j)) * 0 == 0
    return finite


@helper
def _by_blas(lapack: int, out: Matrix, a: Matrix, b: Matrix) -> bool:
    """Fortran sees `out` transposed, so it is given ``b.T @ a.T``. False if a stride forbids it."""
    (turn_out, lead_out), (turn_a, lead_a), (turn_b, lead_b) = (
        by_columns(transposed(out)), by_columns(transposed(a)), by_columns(transposed(b)),
    )  # fmt: skip
    if turn_out or not (lead_out and lead_a and lead_b):
        return False
    cells = arguments()
    one = double(cells, 0, 1.0)
    call_void(
        integers_at(lapack)[DGEMM],
        letter(cells, 1, ord("T") if turn_b else ord("N")),
        letter(cells, 2, ord("T") if turn_a else ord("N")),
        integer(cells, 3, out.columns), integer(cells, 4, out.rows), integer(cells, 5, a.columns),
        one, b.address, integer(cells, 6, lead_b), a.address, integer(cells, 7, lead_a),
        one, out.address, integer(cells, 8, lead_out),
    )  # fmt: skip
    return True


@helper
def _multiply(lapack: int, strong: bool, out: Matrix, a: Matrix, b: Matrix) -> None:
    if out.columns == 1 or (out.rows > 1 and out.down == DOUBLE):
        out, a, b = transposed(out), transposed(b), transposed(a)
    large = lapack and min(out.rows, out.columns, a.columns) >= LARGE_ORDER
    if large and (not strong or (all_finite(a) and all_finite(b))) and _by_blas(lapack, out, a, b):
        return
    if out.rows == 1 and a.across == DOUBLE and b.down == DOUBLE:
        _by_dots(out, a, b, strong)
        return
    # From the end, since a reverse sweep comes to a matrix whose end is still in cache.
    for k in range((a.columns - 1) // _DEPTH * _DEPTH, -1, -_DEPTH):
        depth = min(_DEPTH, a.columns - k)
        left = Matrix(at(a, 0, k), a.rows, depth, a.down, a.across)
        right = Matrix(at(b, k, 0), depth, b.columns, b.down, b.across)
        if out.rows == 1 and b.across == DOUBLE:
            add_combination(out, left, right, 1.0, strong)
        else:
            _by_tiles(out, left, right, strong)


@operation_kernel
def matmul(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    left, right = (b, a) if flags & ON_THE_LEFT else (a, b)
    _multiply(lapack, flags & STRONG != 0, out, left, right)
