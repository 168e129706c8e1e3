"""Linear algebra on a long stack of small matrices, written out entry by entry.

An *entry* is an array with one number from each matrix. So every step is elementwise, the stack
lies across the SIMD lanes, the steps fuse into one loop, and derivatives need no rules of their
own. The arithmetic and the choice of pivots are those of the kernels for one matrix.
"""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from autodiff.tracing.known_zeros import above_diagonal, note_zeros
from autodiff.tracing.layout import is_regular
from autodiff.tracing.pieces import stacked
from autodiff.tracing.primitives import contiguous
from autodiff.tracing.tracers import TracedArray

Rows = list[list[Any]]

#: A shorter stack, or more steps for each matrix, is better left to the kernels. Each step here is
#: an instruction, which takes time to record and to compile.
_SHORTEST_STACK, _MOST_STEPS = 16, 550


def pays(steps: int, *stacks: Any) -> bool:
    """Whether to work by entries, if each matrix takes about that many steps."""
    if steps > _MOST_STEPS or all(stack.ndim == 2 for stack in stacks):
        return False
    batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    return math.prod(batch) >= _SHORTEST_STACK


def _entries(a: Any) -> Rows:
    a = np.moveaxis(a, (-2, -1), (0, 1))
    if isinstance(a, TracedArray) and not all(is_regular(one) for row in a.slots for one in row):
        a = contiguous(a)  # one gather, and not one for each entry
    return [list(row) for row in a]


def _matrices(rows: Rows) -> Any:
    flat = stacked([entry for row in rows for entry in row])
    return flat.reshape(*flat.shape[:-1], len(rows), -1)


def _less_products(start: Any, left: list[Any], right: list[Any]) -> Any:
    """``start - left @ right``, as far as the shorter of the two goes."""
    for a, b in zip(left, right, strict=False):
        start = start - a * b
    return start


def cholesky(a: Any) -> tuple[Any, Any]:
    """The lower factors, from the lower triangles, and which of them failed."""
    n, failures = a.shape[-1], []
    lower: Rows = []
    for i, given in enumerate(_entries(a)):
        row: list[Any] = []
        for j in range(i):
            row.append(_less_products(given[j], row, lower[j]) / lower[j][j])
        square = _less_products(given[i], row, row)
        failures.append(square <= 0)
        lower.append([*row, np.sqrt(square)])
    factors = _matrices([row + [0.0] * (n - len(row)) for row in lower])
    note_zeros(factors, above_diagonal(n))
    return factors, functools.reduce(np.logical_or, failures)


def _forwards(lower: Rows, b: Rows) -> Rows:
    columns: Rows = [[] for _ in b[0]]
    for i, (row, sides) in enumerate(zip(lower, b, strict=True)):
        for known, side in zip(columns, sides, strict=True):
            known.append(_less_products(side, row, known) / row[i])
    return [list(row) for row in zip(*columns, strict=True)]


def _backwards(upper: Rows, b: Rows) -> Rows:
    """An upper triangle is a lower one, with its rows and columns reversed."""
    return _forwards([row[::-1] for row in upper[::-1]], b[::-1])[::-1]


def solve_lower(lower: Any, b: Any, *, transposed: bool = False) -> Any:
    """``inv(L) @ b`` or ``inv(L.T) @ b``, for the lower triangles of `lower`."""
    if transposed:
        return _matrices(_backwards(_entries(lower.mT), _entries(b)))
    return _matrices(_forwards(_entries(lower), _entries(b)))


def determinant_of_lower(lower: Any) -> tuple[Any, Any]:
    """The product of the diagonal, and whether the triangle is finite and that stays in range."""
    triangle = [row[: i + 1] for i, row in enumerate(_entries(lower))]
    products = list(itertools.accumulate((row[-1] for row in triangle), operator.mul))
    least = functools.reduce(np.minimum, map(abs, products))
    finite = np.isfinite(sum(itertools.chain(*triangle), products[-1]))
    return products[-1], finite & (least > np.finfo(float).tiny)


def _swap_where(wanted: Any, rows: Rows, i: int, k: int, start: int = 0) -> None:
    """Exchange two rows from the column `start` on, in the matrices where that is `wanted`."""
    for j in range(start, len(rows[i])):
        first, second = rows[i][j], rows[k][j]
        rows[i][j], rows[k][j] = np.where(wanted, second, first), np.where(wanted, first, second)


def _subtract_row(multiplier: Any, rows: Rows, i: int, k: int, start: int = 0) -> None:
    """Take a multiple of row k from row i, from the column `start` on."""
    for j in range(start, len(rows[i])):
        rows[i][j] = rows[i][j] - multiplier * rows[k][j]


class Elimination:
    """Gaussian elimination with partial pivoting. It has the members of `linear_algebra.LU`.

    Each row in turn is swapped with the pivot's row where it has the larger entry, which leaves the
    first of the largest there.
    """

    @np.errstate(all="ignore")  # a plain stack is eliminated here, by NumPy
    def __init__(self, a: Any) -> None:
        n = a.shape[-1]
        self._upper = rows = _entries(a)
        #: For each column, by row: where it was swapped, and its multiple of the pivot's row.
        self._steps: list[tuple[dict[int, Any], dict[int, Any]]] = []
        vanishing = []
        for k in range(n):
            swaps, multipliers = {}, {}
            for i in range(k + 1, n):
                swaps[i] = abs(rows[i][k]) > abs(rows[k][k])
                _swap_where(swaps[i], rows, i, k, k)
            vanishing.append(rows[k][k] == 0)
            divisor = rows[k][k] + vanishing[k]  # below a pivot of zero there are only zeros
            for i in range(k + 1, n):
                multipliers[i] = rows[i][k] / divisor
                _subtract_row(multipliers[i], rows, i, k, k + 1)
            self._steps.append((swaps, multipliers))
        self.singular = functools.reduce(np.logical_or, vanishing)

    @functools.cached_property
    def pivots(self) -> Any:
        return stacked([row[k] for k, row in enumerate(self._upper)])

    def count_swaps(self) -> Any:
        return sum((swap for swaps, _ in self._steps for swap in swaps.values()), 0.0)

    def solve(self, b: Any) -> Any:
        rows = _entries(b)
        for k, (swaps, multipliers) in enumerate(self._steps):
            for i, wanted in swaps.items():
                _swap_where(wanted, rows, i, k)
            for i, multiplier in multipliers.items():
                _subtract_row(multiplier, rows, i, k)
        return _matrices(_backwards(self._upper, rows))

    def log_determinant(self) -> Any:
        # `abs` has no slope at zero, which would give a singular matrix a finite gradient.
        pivots = (row[k] for k, row in enumerate(self._upper))
        return sum(np.log(np.where(pivot < 0, -pivot, pivot)) for pivot in pivots)
