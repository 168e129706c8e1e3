"""The limit of a series whose terms shrink about geometrically, by Wynn's epsilon algorithm.

It is exact for sums of geometric series, even with polynomial factors. Those are what the halves of
halves of an interval contribute, beside a singularity such as ``t**a * log(t)``.
"""

import math
from typing import Any, NamedTuple

from autodiff.drivers.routines import EPSILON, bytes_of, viewer_of
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.memory import floats_at

#: The columns of the table. The even ones estimate the limit.
_COLUMNS = 25
#: An estimate is judged by its distances from so many earlier ones in its column.
_EARLIER = 3
#: A difference that is so many times its error is no noise.
_CLEAR = 10


class _Series(NamedTuple):
    """The latest diagonals of its table follow, the newest first."""

    limit: float
    error: float  # of the limit
    total: float
    total_error: float
    term: float
    is_growing: int


series_at, _DIAGONALS = viewer_of(_Series), bytes_of(_Series)
SERIES_BYTES = _DIAGONALS + DOUBLE * _COLUMNS * (1 + _EARLIER)


@helper
def begin_series(address: int) -> None:
    fill(address, SERIES_BYTES // DOUBLE, math.nan)
    series = series_at(address)
    series.total = series.total_error = 0.0
    series.error, series.is_growing = math.inf, 0


@helper
def _extend(table: Any, total: float) -> None:
    for k in range(_COLUMNS * _EARLIER - 1, -1, -1):
        table[k + _COLUMNS] = table[k]
    table[0] = total
    for k in range(1, _COLUMNS):
        base = table[_COLUMNS + k - 2] if k > 1 else 0.0
        table[k] = base + 1 / (table[k - 1] - table[_COLUMNS + k - 1])


@helper
def add_term(address: int, term: float, term_error: float, negligible: float) -> None:
    """The limit is the steadiest estimate so far, unless a later one contradicts that."""
    series, table = series_at(address), floats_at(address + _DIAGONALS)
    # The algorithm would give a divergent series a finite limit too.
    is_clear = abs(term) > max(_CLEAR * term_error, negligible)
    series.is_growing = is_clear and abs(term) > (1 - 1e-6) * abs(series.term)
    series.term, series.total = term, series.total + term
    series.total_error += term_error
    _extend(table, series.total)
    limit, least = math.nan, math.inf
    for k in range(0, _COLUMNS, 2):
        error = series.total_error + EPSILON * abs(table[k])
        for age in range(1, 1 + _EARLIER):
            error += abs(table[k] - table[age * _COLUMNS + k])
        if error < least:
            limit, least = table[k], error
    if least < series.error or abs(limit - series.limit) > _CLEAR * (least + series.error):
        series.limit, series.error = limit, least
