"""B-splines at points, and sums of coefficients times them. Any operand may be traced, or none.

The piece that holds a point is looked up on the tape, so no point needs a guard.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.library.scipy_functions.common import real
from autodiff.tracing.primitives import gather
from autodiff.tracing.tracers import Tracer


class Basis(NamedTuple):
    """The functions of one variable that reach each of some points, which are neighbours."""

    first: Any  # the number of the first, for each point
    values: list[Any]  # of each function, for each point


def piece_of(knots: Any, x: Any, first: int, last: int) -> Any:
    """The number of the interval that holds each point, or of the nearest one in this range."""
    return np.searchsorted(knots[first + 1 : last + 1], x, side="right") + first


def picked(table: Any, rows: Any) -> Any:
    """``table[rows]``, for rows that are known to be in range."""
    if not isinstance(rows, Tracer):
        return table[rows]
    if table.ndim > 1:
        entries = np.arange(math.prod(table.shape[1:])).reshape(table.shape[1:])
        rows = for_entries(rows, entries.ndim) * float(entries.size) + entries
    return gather(table.reshape(-1), rows)


def for_entries(array: Any, count: int) -> Any:
    """With so many more axes, for a function whose values are arrays."""
    return np.reshape(array, np.shape(array) + (1,) * count) if count else array


def clamped(x: Any, low: Any, high: Any) -> Any:
    """``np.clip``, except that a point at either end has the slope from inside."""
    return np.where(x < low, low, np.where(x > high, high, x))


def hats(nodes: Any, x: Any) -> Basis:
    """The weights of linear interpolation between rising nodes."""
    cell = piece_of(nodes, x, 0, len(nodes) - 2)
    share = (x - picked(nodes, cell)) / picked(np.diff(nodes), cell)
    return Basis(cell, [1 - share, share])


def b_splines(t: Any, k: int, x: Any, nu: int = 0) -> Basis:
    """Their derivatives of order `nu`, by the recurrence of Cox and de Boor."""
    first = piece_of(t, x, k, len(t) - k - 2) - k
    if nu > k:
        return Basis(first, [0.0])
    values: list[Any] = [1.0]
    # The distances to the knots from `first` on, of which the k-th begins the point's interval.
    offsets = {j: x - picked(t[j:], first) for j in range(1 + nu, 2 * k + 1 - nu)}
    for degree in range(1, k + 1):
        widths = t[degree:] - t[:-degree]
        # Beyond a repeated knot, the nearest interval is empty, and SciPy gives zero there.
        reciprocals = 1 / np.where(widths > 0, widths, np.inf)
        lower, values = values, [0.0]
        for j, one in enumerate(lower, start=k + 1 - degree):
            share = one * picked(reciprocals[j:], first)
            if degree > k - nu:
                falling = rising = degree * share
            else:
                falling, rising = share * offsets[j + degree], share * offsets[j]
            values[-1:] = values[-1] - falling, rising
    return Basis(first, values)


def combined(coefficients: Any, bases: Sequence[Basis]) -> Any:
    """The sum over the products of one function from each basis, whose points broadcast.

    `coefficients` has an axis for each basis, and then those of the result's entries.
    """
    lengths, entries = coefficients.shape[: len(bases)], coefficients.shape[len(bases) :]
    strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(bases))]
    rows = real(coefficients).reshape(math.prod(lengths), *entries)
    first = functools.reduce(np.add, map(np.multiply, (one.first for one in bases), strides))

    def total(axis: int, offset: int) -> Any:
        if axis == len(bases):
            return picked(rows[offset:], first)
        terms = (
            for_entries(value, len(entries)) * total(axis + 1, offset + j * strides[axis])
            for j, value in enumerate(bases[axis].values)
        )
        return functools.reduce(np.add, terms)

    return total(0, 0)
