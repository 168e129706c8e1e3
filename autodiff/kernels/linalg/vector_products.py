"""A row vector times a matrix, with a loop for each way that the matrix can be stored."""

from typing import Any

from autodiff.kernels.linalg.blocks import block
from autodiff.kernels.matrix import DOUBLE, Matrix, at, fill, read, write
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import get, put, scratch
from autodiff.native.simd import (
    add_lanes_of_four,
    add_product,
    any_nan,
    fma,
    lane,
    load,
    load_first,
    load_half,
    load_spaced,
    splat,
    store,
    store_half,
)

_STEP = DOUBLE * WIDTH
_DEPTH = 256  # terms of a sum that are taken together
_WIDE = 1024  # sums that are kept in memory together
_wide_sums = scratch(DOUBLE * _WIDE)


@helper
def _careful_entry(a: Matrix, b: Matrix, i: int, j: int) -> float:
    total = 0.0
    for k in range(a.columns):
        total = add_product(total, get(at(a, i, k)), get(at(b, k, j)))
    return total


@helper
def add_entry(
    out: Matrix, a: Matrix, b: Matrix, i: int, j: int, entry: float, sign: float, strong: bool
) -> None:
    """Add an entry of ``a @ b``. If it is NaN, that may be from a zero times something."""
    if strong and entry != entry:
        entry = _careful_entry(a, b, i, j)
    put(at(out, i, j), get(at(out, i, j)) + sign * entry)


@helper
def _add_entries(
    out: Matrix, a: Matrix, b: Matrix, j: int, sums: Any, sign: float, strong: bool
) -> None:
    """Add a vector of entries from column `j`, as far as there are columns."""
    count, target = out.columns - j, at(out, 0, j)
    if strong and any_nan(sums):
        for k in range(min(count, WIDTH)):
            add_entry(out, a, b, 0, j + k, lane(sums, k), sign, strong)
    else:
        write(target, out.across, count, fma(splat(sign), sums, read(target, out.across, count)))


@helper
def _add_whole_vector(
    out: Matrix, a: Matrix, b: Matrix, j: int, sums: Any, sign: float, strong: bool
) -> None:
    """The common case of `_add_entries`, which is short enough to be inlined."""
    if out.across == DOUBLE and out.columns - j >= WIDTH and not any_nan(sums):
        store(at(out, 0, j), fma(splat(sign), sums, load(at(out, 0, j))))
    else:
        _add_entries(out, a, b, j, sums, sign, strong)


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
                _add_whole_vector(out, a, b, j + r * WIDTH, sums, sign, strong)


@helper
def _add_wide_combination(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """``out += a @ b``, with the bits of `add_combination`.

    The sums are in memory, so that long rows are read in order and few at a time. The processor can
    then fetch them ahead.
    """
    sums, whole = _wide_sums(), out.columns & -WIDTH
    for left in range(0, whole, _WIDE):
        length = DOUBLE * min(_WIDE, whole - left)
        fill(sums, length // DOUBLE, 0.0)
        for k in range(0, b.rows - 3, 4):
            w0, w1 = splat(get(at(a, 0, k))), splat(get(at(a, 0, k + 1)))
            w2, w3 = splat(get(at(a, 0, k + 2))), splat(get(at(a, 0, k + 3)))
            for j in range(0, length, _STEP):
                row = at(b, k, left) + j
                total = fma(w1, load(row + b.down), fma(w0, load(row), load(sums + j)))
                total = fma(w3, load(row + 3 * b.down), fma(w2, load(row + 2 * b.down), total))
                store(sums + j, total)
        for j in range(0, length, _STEP):
            total = load(sums + j)
            for k in range(b.rows & -4, b.rows):
                total = fma(splat(get(at(a, 0, k))), load(at(b, k, left) + j), total)
            _add_whole_vector(out, a, b, left + j // DOUBLE, total, 1.0, strong)
    rest = out.columns - whole
    add_combination(block(out, 0, whole, 1, rest), a, block(b, 0, whole, b.rows, rest), 1.0, strong)


@helper
def _add_spaced_combination(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """The same, for a matrix with any strides."""
    whole = out.columns & -WIDTH
    for j in range(0, whole, WIDTH):
        total = splat(0.0)
        for k in range(b.rows):
            total = fma(splat(get(at(a, 0, k))), load_spaced(at(b, k, j), b.across, WIDTH), total)
        _add_whole_vector(out, a, b, j, total, 1.0, strong)
    for j in range(whole, out.columns):
        entry = 0.0
        for k in range(b.rows):
            entry = fma(get(at(a, 0, k)), get(at(b, k, j)), entry)
        add_entry(out, a, b, 0, j, entry, 1.0, strong)


@helper
def _add_dots(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """The same, for a contiguous vector and a matrix whose columns are contiguous."""
    rest = b.rows % WIDTH
    whole = DOUBLE * (b.rows - rest)
    end = load_first(a.address + whole, rest)
    for j in range(0, out.columns, 4):
        count, b0 = out.columns - j, at(b, 0, j)
        b1 = b0 + b.across if count > 1 else b0
        b2 = b1 + b.across if count > 2 else b1
        b3 = b2 + b.across if count > 3 else b2
        s0 = s1 = s2 = s3 = splat(0.0)
        if rest:
            s0, s1 = end * load_first(b0 + whole, rest), end * load_first(b1 + whole, rest)
            s2, s3 = end * load_first(b2 + whole, rest), end * load_first(b3 + whole, rest)
        for k in range(0, whole, _STEP):
            x = load(a.address + k)
            s0, s1 = fma(x, load(b0 + k), s0), fma(x, load(b1 + k), s1)
            s2, s3 = fma(x, load(b2 + k), s2), fma(x, load(b3 + k), s3)
        totals, target = add_lanes_of_four(s0, s1, s2, s3), at(out, 0, j)
        if count >= 4 and out.across == DOUBLE and not any_nan(totals):
            store_half(target, load_half(target) + totals)
        else:
            for r in range(min(4, count)):
                add_entry(out, a, b, 0, j + r, lane(totals, r), 1.0, strong)


@helper
def multiply_vector(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """``out += a @ b``, where `out` and `a` are rows."""
    if a.across == DOUBLE and b.down == DOUBLE and b.rows > WIDTH // 2:
        _add_dots(out, a, b, strong)
        return
    # From the end, since a reverse sweep comes to a matrix whose end is still in cache.
    for k in range((b.rows - 1) // _DEPTH * _DEPTH, -1, -_DEPTH):
        depth = min(_DEPTH, b.rows - k)
        weights, rows = block(a, 0, k, 1, depth), block(b, k, 0, depth, b.columns)
        if b.across != DOUBLE:
            _add_spaced_combination(out, weights, rows, strong)
        elif out.columns >= 32 * WIDTH:
            _add_wide_combination(out, weights, rows, strong)
        else:
            add_combination(out, weights, rows, 1.0, strong)
