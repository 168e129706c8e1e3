"""The largest or the smallest entry of each row, or its place.

Doubles are compared by their *ranks*: integers that are in the same order, with -0.0 below 0.0 and
one rank for every NaN. That order is total, so the bits of a result do not depend on the order in
which a row is read. Ranks travel in vectors of doubles, as their bits.
"""

import math
from typing import Any, NamedTuple

from numba import types

from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel, read, write
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH, Value, select
from autodiff.native.memory import put, scratch
from autodiff.native.simd import formula, lane, load, splat, store, vector

_TOP, _BOTTOM = 2**63 - 1, -(2**63)
#: Ranks are combined with one of these by exclusive or, and the second reverses their order.
_UPWARDS, _DOWNWARDS = 0, -1
#: Rows that are searched side by side: enough for long reads, and few enough to stay in cache.
_BAND = 512
_band = scratch(2 * DOUBLE * _BAND)


class _Search(NamedTuple):
    direction: int
    rank_of_nan: int
    wants_place: bool


def _mirrored(bits: Value) -> Value:
    """The bits of negative doubles grow with their size. This turns them round, or back again."""
    return select(bits < 0, bits ^ _TOP, bits)


@formula(vector, vector, types.int64, types.int64)
def _ranks_of(x: Value, direction: Value, of_nan: Value) -> Value:
    ranks = _mirrored(x.bits()) ^ direction.splat(WIDTH)
    return select(x != x, of_nan.splat(WIDTH), ranks).from_bits()


@formula(vector, vector, types.int64)
def _numbers_of(ranks: Value, direction: Value) -> Value:
    x = _mirrored(ranks.bits() ^ direction.splat(WIDTH)).from_bits()
    return select(x != x, math.nan, x)


@formula(vector, *[vector] * 4)
def _if_higher(ranks: Value, best: Value, yes: Value, no: Value) -> Value:
    return select(ranks.bits() > best.bits(), yes, no)


def _highest_lane(integers: Value) -> Value:
    """In every lane."""
    for distance in (WIDTH // 2, WIDTH // 4, WIDTH // 8):
        others = integers.shuffle([k ^ distance for k in range(WIDTH)])
        integers = select(others > integers, others, integers)
    return integers


@formula(vector, vector)
def _highest(ranks: Value) -> Value:
    return _highest_lane(ranks.bits()).from_bits()


@formula(vector, vector, vector)
def _first_place(ranks: Value, offsets: Value) -> Value:
    """Where the highest rank first is, if that of lane k was found at ``offsets[k] + k``."""
    places = offsets + offsets.writer.pack([offsets.writer.constant(k) for k in range(WIDTH)])
    is_highest = ranks.bits() == _highest_lane(ranks.bits())
    # Doubles that are not negative are in the order of their bits.
    backwards = select(is_highest, places, math.inf).bits() ^ _DOWNWARDS
    return (_highest_lane(backwards) ^ _DOWNWARDS).from_bits()


@helper
def _read_ranks(search: _Search, address: int, step: int, count: int) -> Any:
    x = read(address, step, count)
    if search.wants_place:
        x = x + splat(0.0)  # so that the two zeros tie
    return _ranks_of(x, search.direction, search.rank_of_nan)


@helper
def _along_rows(search: _Search, out: Matrix, a: Matrix) -> None:
    """With a part of one row in the lanes. The last part overlaps the one before it."""
    for i in range(a.rows):
        best, offsets = _read_ranks(search, at(a, i, 0), a.across, WIDTH), splat(0.0)
        for start in range(WIDTH, a.columns, WIDTH):
            j = min(start, a.columns - WIDTH)
            ranks = _read_ranks(search, at(a, i, j), a.across, WIDTH)
            if search.wants_place:
                offsets = _if_higher(ranks, best, splat(j), offsets)
            best = _if_higher(ranks, best, ranks, best)
        if search.wants_place:
            put(at(out, i, 0), lane(_first_place(best, offsets), 0))
        else:
            put(at(out, i, 0), lane(_numbers_of(_highest(best), search.direction), 0))


@helper
def _across_rows(search: _Search, out: Matrix, a: Matrix) -> None:
    """With a row in each lane."""
    bests = _band()
    places = bests + DOUBLE * _BAND
    for top in range(0, a.rows, _BAND):
        rows = min(a.rows - top, _BAND)
        for i in range(0, rows, WIDTH):
            store(bests + DOUBLE * i, _read_ranks(search, at(a, top + i, 0), a.down, rows - i))
            store(places + DOUBLE * i, splat(0.0))
        for j in range(1, a.columns):
            for i in range(0, rows, WIDTH):
                ranks = _read_ranks(search, at(a, top + i, j), a.down, rows - i)
                best, place = load(bests + DOUBLE * i), places + DOUBLE * i
                if search.wants_place:
                    store(place, _if_higher(ranks, best, splat(j), load(place)))
                store(bests + DOUBLE * i, _if_higher(ranks, best, ranks, best))
        for i in range(0, rows, WIDTH):
            if search.wants_place:
                found = load(places + DOUBLE * i)
            else:
                found = _numbers_of(load(bests + DOUBLE * i), search.direction)
            write(at(out, top + i, 0), out.down, rows - i, found)


@helper
def _find(search: _Search, out: Matrix, a: Matrix) -> None:
    if a.columns >= WIDTH and (a.rows < WIDTH or abs(a.across) <= abs(a.down)):
        _along_rows(search, out, a)
    else:
        _across_rows(search, out, a)


@operation_kernel
def row_maximum(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_UPWARDS, _TOP, False), out, a)


@operation_kernel
def row_minimum(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_DOWNWARDS, _TOP, False), out, a)


@operation_kernel
def row_fmax(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_UPWARDS, _BOTTOM, False), out, a)


@operation_kernel
def row_fmin(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_DOWNWARDS, _BOTTOM, False), out, a)


@operation_kernel
def row_argmax(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_UPWARDS, _TOP, True), out, a)


@operation_kernel
def row_argmin(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    _find(_Search(_DOWNWARDS, _TOP, True), out, a)
