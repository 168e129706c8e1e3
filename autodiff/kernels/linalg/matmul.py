"""Matrix products: in register tiles, or in BLAS when all three dimensions are large.

Products with a vector never go to BLAS, whose bits depend on its number of threads.

Outside BLAS, the order of an entry's sum follows from the depth alone, and for a vector also from
which strides are one. So a result that is cut into pieces of at least two rows, or two columns,
has the same bits as the whole. `specialise/small_products.py` follows the same order.
"""

from autodiff.kernels.foreign import DGEMM
from autodiff.kernels.linalg.blocks import all_finite, block, copy_block
from autodiff.kernels.linalg.fortran import arguments, by_columns, double, integer, letter
from autodiff.kernels.linalg.register_tiles import (
    ALWAYS,
    AT_NAN,
    LANES,
    NEVER,
    TILE_COLUMNS,
    TILE_ROWS,
    add_strip,
)
from autodiff.kernels.linalg.vector_products import add_combination, add_entry, multiply_vector
from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel, transposed
from autodiff.native.compile import helper, inlined
from autodiff.native.memory import call_void, get, integers_at, scratch
from autodiff.tape.format import LARGE_ORDER, ON_THE_LEFT, STRONG

_DEPTH = 128  # terms of a sum that are taken together, so that their factors stay in cache
_BAND = 256  # rows of the result that are finished together, for the same reason
_TILE_STEP = DOUBLE * TILE_COLUMNS
_panel, _spare_tile = scratch(_DEPTH * _TILE_STEP), scratch(TILE_ROWS * _TILE_STEP)


@helper
def _add_spare(out: Matrix, a: Matrix, b: Matrix, sign: float, strong: bool, spare: int) -> None:
    """Add a tile that `add_strip` set aside."""
    for i in range(out.rows):
        for j in range(out.columns):
            add_entry(out, a, b, i, j, get(spare + i * _TILE_STEP + j * DOUBLE), sign, strong)


@inlined
def _add_strip(out: Matrix, a: Matrix, b: Matrix, sign: float, strong: bool) -> None:
    """For a `b` with contiguous rows, which is no wider than a tile."""
    sets_aside = ALWAYS if out.across != DOUBLE else AT_NAN if strong else NEVER
    spare, i = _spare_tile(), 0
    while i < out.rows:
        rows = out.rows - i
        if rows > TILE_ROWS and rows % TILE_ROWS <= TILE_ROWS // 2:
            rows -= rows % TILE_ROWS  # these take a shorter tile
        left = add_strip(
            rows, out.columns, b.rows, at(out, i, 0), out.down, at(a, i, 0), a.down, a.across,
            b.address, b.down, sign, sets_aside, spare,
        )  # fmt: skip
        i += rows - left
        if left:
            tile = block(out, i, 0, min(left, TILE_ROWS), out.columns)
            _add_spare(tile, block(a, i, 0, tile.rows, b.rows), b, sign, strong, spare)
            i += tile.rows


@inlined
def _add_band(out: Matrix, a: Matrix, b: Matrix, sign: float, strong: bool) -> None:
    """Take `b` in panels as wide as a tile, and run down the rows of `a` with each."""
    # Rows that lie far apart compete for a few sets of the cache, which matters if they are reused.
    packs = b.across != DOUBLE or (out.rows >= 32 and b.rows * abs(b.down) > _DEPTH * _TILE_STEP)
    j = 0
    while j < out.columns:
        width = out.columns - j
        if width > TILE_COLUMNS:  # leave enough for the last panel to keep the processor busy
            width = TILE_COLUMNS if width > TILE_COLUMNS + LANES else TILE_COLUMNS - LANES
        panel = block(b, 0, j, b.rows, width)
        if packs:
            source, panel = panel, Matrix(_panel(), b.rows, width, _TILE_STEP, DOUBLE)
            copy_block(panel, source)
        _add_strip(block(out, 0, j, out.rows, width), a, panel, sign, strong)
        j += width


@helper
def _is_better_transposed(out: Matrix, a: Matrix, b: Matrix) -> bool:
    """Vectors run along the rows of `b` and of `out`, and it costs more where those are spaced."""
    if min(out.rows, out.columns) == 1:
        return out.columns == 1
    as_given = (b.across != DOUBLE) * b.rows * b.columns
    flipped = (a.down != DOUBLE) * a.rows * a.columns
    scattering = 4 * out.rows * out.columns
    as_given += (out.across != DOUBLE) * scattering
    flipped += (out.down != DOUBLE) * scattering
    return flipped < as_given


@inlined
def _by_tiles(out: Matrix, a: Matrix, b: Matrix, sign: float, strong: bool) -> None:
    # From the end, since a reverse sweep comes to a matrix whose end is still in cache.
    for k in range((b.rows - 1) // _DEPTH * _DEPTH, -1, -_DEPTH):
        right = block(b, k, 0, min(_DEPTH, b.rows - k), b.columns)
        for i in range(0, out.rows, _BAND):
            band = block(out, i, 0, min(_BAND, out.rows - i), out.columns)
            _add_band(band, block(a, i, k, band.rows, right.rows), right, sign, strong)


@helper
def subtract_product(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    """``out -= a @ b`` without BLAS. It is made for an `out` with many contiguous rows."""
    if out.columns > 1:
        _by_tiles(out, a, b, -1.0, strong)
        return
    for i in range(out.rows):
        add_combination(block(out, i, 0, 1, 1), block(a, i, 0, 1, a.columns), b, -1.0, strong)


@inlined
def _multiply(out: Matrix, a: Matrix, b: Matrix, strong: bool) -> None:
    if _is_better_transposed(out, a, b):
        out, a, b = transposed(out), transposed(b), transposed(a)
    if out.rows == 1:
        multiply_vector(out, a, b, strong)
    elif b.across == DOUBLE and out.columns <= TILE_COLUMNS and 0 < b.rows <= _DEPTH // 4:
        _add_strip(out, a, b, 1.0, strong)  # what `_by_tiles` comes to, without its set-up
    else:
        _by_tiles(out, a, b, 1.0, strong)


@helper
def _by_blas(lapack: int, out: Matrix, a: Matrix, b: Matrix) -> bool:
    """Fortran sees `out` transposed, so it is given ``b.T @ a.T``. False if a stride forbids it."""
    if out.down == DOUBLE:
        out, a, b = transposed(out), transposed(b), transposed(a)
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


@operation_kernel
def matmul(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    left, right = (b, a) if flags & ON_THE_LEFT else (a, b)
    strong = flags & STRONG != 0
    large = lapack and min(out.rows, out.columns, left.columns) >= LARGE_ORDER
    suits_blas = large and (not strong or (all_finite(a) and all_finite(b)))
    if not (suits_blas and _by_blas(lapack, out, left, right)):
        _multiply(out, left, right, strong)
