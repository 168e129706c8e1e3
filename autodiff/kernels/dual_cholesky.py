"""The tangent of a Cholesky factor for four lanes of dual numbers at once.

It solves ``X L.T + L X.T = a`` a column at a time, as `linalg.small_cholesky` explains. But its
vectors run across the lanes, so they are full however short the column is, and the factor is read
once for all four. It has no test for zero times infinity.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from autodiff.kernels.matrix import DOUBLE, Matrix, at, fill
from autodiff.native import ir_values
from autodiff.native.compile import helper
from autodiff.native.ir_values import Value, Writer
from autodiff.native.memory import get, operation, put
from autodiff.native.simd import fma, lane, load_half, splat, store_half

LANES = 4
_ROWS = 8  # of a column, that are in registers together
_ENTRY = DOUBLE * LANES


@operation(types.void, *[types.int64] * 5)
def _subtract_earlier(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
    """Take ``X[i, :j] @ L[j, :j] + L[i, :j] @ X[j, :j]`` from ``X[i, j]``, in `_ROWS` rows from i.

    The arguments are the addresses of X and of L, the height of their columns, and i and j.
    """
    change, factor, height, i, j = map(Writer(builder).wrap, arguments)
    tile = range(_ROWS * LANES)

    def pointer(address: Value, count: int) -> ir.Value:
        return builder.inttoptr(address.ir, ir_values.shaped(ir_values.DOUBLE, count).as_pointer())

    def load(address: Value, count: int) -> Value:
        return address.writer.wrap(builder.load(pointer(address, count), align=DOUBLE))

    target = change + _ENTRY * (j * height + i)
    total = cgutils.alloca_once_value(builder, load(target, len(tile)).ir)
    with cgutils.for_range(builder, j.ir) as loop:
        wrap = Writer(builder).wrap
        below, own = (wrap(loop.index) * height + row for row in (i, j))
        weight = -load(DOUBLE * own + factor, 1).splat(len(tile))
        weights = -load(DOUBLE * below + factor, _ROWS).shuffle([k // LANES for k in tile])
        partials = load(_ENTRY * own + change, LANES).shuffle([k % LANES for k in tile])
        rest = ir_values.fma(
            load(_ENTRY * below + change, len(tile)), weight, wrap(builder.load(total))
        )
        builder.store(ir_values.fma(weights, partials, rest).ir, total)
    builder.store(builder.load(total), pointer(target, len(tile)), align=DOUBLE)


@helper
def is_quicker_by_fours(order: int, directions: int) -> bool:
    """Than matrix products on one lane after another. The chunk must not change a bit."""
    return order <= 40 * min(directions, LANES)


@helper
def _height(order: int) -> int:
    """A tile may begin in the last row. An odd height spreads a row over the cache."""
    return (order + _ROWS - 1) | 1


@helper
def work_bytes(order: int) -> int:
    return (_ENTRY + DOUBLE) * order * _height(order)


@helper
def lay_out(work: int, factor: Matrix) -> tuple[Matrix, Matrix]:
    """Room for X, and a copy of L. Both are stored by columns, with zeros below them."""
    n, height = factor.rows, _height(factor.rows)
    change = Matrix(work, n, n, _ENTRY, _ENTRY * height)
    lower = Matrix(at(change, 0, n), n, n, DOUBLE, DOUBLE * height)
    for j in range(n):
        for i in range(j, n):
            put(at(lower, i, j), get(at(factor, i, j)))
        fill(at(lower, n, j), _ROWS - 1, 0.0)
    return change, lower


@helper
def solve_lanes(change: Matrix, lower: Matrix, a: Matrix) -> int:
    """Fill in X, from `LANES` doubles at each entry of `a`.

    Returns a bit for each lane in which it is not finite.
    """
    n, zeros = change.rows, splat(0.0)
    for j in range(n):
        for i in range(j, n):
            store_half(at(change, i, j), load_half(at(a, i, j)))
        for i in range(n, n + _ROWS - 1):
            store_half(at(change, i, j), splat(0.0))
        for i in range(j, n, _ROWS):
            _subtract_earlier(change.address, lower.address, _height(n), i, j)
        inverse = splat(1 / get(at(lower, j, j)))
        corner = load_half(at(change, j, j)) * inverse * splat(0.5)
        store_half(at(change, j, j), corner)
        for i in range(j + 1, n):
            rest = fma(splat(-get(at(lower, i, j))), corner, load_half(at(change, i, j)))
            store_half(at(change, i, j), rest * inverse)
        # Every entry of a row goes into the one on its diagonal.
        zeros = zeros + (corner - corner)
    unfinished = 0
    for k in range(LANES):
        unfinished |= (lane(zeros, k) != 0) << k
    return unfinished


@helper
def add_lanes_to(out: Matrix, change: Matrix, skipped: int) -> None:
    """Add X to the lower triangle of `out`, but for the lanes whose bits are set in `skipped`."""
    for i in range(out.rows):
        for j in range(i + 1):
            target, source = at(out, i, j), at(change, i, j)
            if not skipped:
                store_half(target, load_half(target) + load_half(source))
                continue
            for k in range(LANES):
                if not skipped >> k & 1:
                    put(target + DOUBLE * k, get(target + DOUBLE * k) + get(source + DOUBLE * k))
