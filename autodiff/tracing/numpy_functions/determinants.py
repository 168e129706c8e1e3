"""Determinants, whose derivatives are exact at any rank."""

from typing import Any

import numpy as np

from autodiff.tracing import primitives
from autodiff.tracing.numpy_functions.arguments import Array, numpy_function
from autodiff.tracing.numpy_functions.stacks import for_each, matrices
from autodiff.tracing.primitives import rule

_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))
#: Through an inverse, a second derivative loses as many digits as the condition number has.
_HEALTHY = 1e-5


def _sign(factors: primitives.LU) -> Any:
    swapped = factors.swaps != np.arange(len(factors.swaps))
    flips = np.sum(swapped ^ (factors.pivots < 0))
    return rule("where", factors.singular, 0.0, 1 - 2 * rule("remainder", flips, 2.0))


def _slogdet(a: Any) -> tuple[Any, Any]:
    factors = primitives.LU(a)
    return _sign(factors), factors.log_determinant()


@numpy_function(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    a = matrices(a, square=True)
    if not a.size:
        return np.linalg.slogdet(np.empty(a.shape))
    return _SlogdetResult(*for_each(_slogdet, a))


def _by_cofactors(a: Any) -> Any:
    """For a stack of matrices of order one, two or three."""
    rows = [list(row) for row in np.moveaxis(a, (-2, -1), (0, 1))]
    if len(rows) == 1:
        return rows[0][0].copy()

    def minor(i: int, j: int) -> Any:
        return rows[-2][i] * rows[-1][j] - rows[-2][j] * rows[-1][i]

    if len(rows) == 2:
        return minor(0, 1)
    return rows[0][0] * minor(1, 2) - rows[0][1] * minor(0, 2) + rows[0][2] * minor(0, 1)


def _without_division(a: Any) -> Any:
    """Bird's algorithm: a polynomial in the entries, from a matrix product for each row."""
    x, later = a, np.triu(np.ones(a.shape), 1)
    for _ in range(len(a) - 1):
        x = (np.triu(x, 1) - np.diag(later @ np.diag(x))) @ a
    return x[0, 0] if len(a) % 2 else -x[0, 0]


def _from_factors(factors: primitives.LU) -> Any:
    return _sign(factors) * np.exp(factors.log_determinant())


def _det(a: Any) -> Any:
    """Nearly singular directions are split off, so that only a healthy block is ever inverted."""
    if len(a) <= 3:
        return _by_cofactors(a)
    factors = primitives.LU(a)
    pivots = abs(factors.pivots)
    if not (pivots.min() <= _HEALTHY * pivots.max()) & np.isfinite(pivots).all():
        return _from_factors(factors)
    # What follows holds for any constant rotations, so these need no derivative.
    u, s, vh, _ = primitives.svd(rule("detach", a))
    rank = int(np.sum(s > _HEALTHY * s[0]))
    if rank in (0, len(a)):
        return _from_factors(factors) if rank else _without_division(a)
    b = u.T @ a @ vh.T
    healthy = primitives.LU(b[:rank, :rank])
    rest = b[rank:, rank:] - b[rank:, :rank] @ healthy.solve(b[:rank, rank:])
    return _sign(primitives.LU(u @ vh)) * _from_factors(healthy) * _det(rest)


@numpy_function(np.linalg.det)
def det(a: Array) -> Any:
    a = matrices(a, square=True)
    if not a.size:
        return np.linalg.det(np.empty(a.shape))
    return _by_cofactors(a) if a.shape[-1] <= 3 else for_each(lambda one: (_det(one),), a)[0]
