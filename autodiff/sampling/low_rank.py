"""A metric that is diagonal but for a few directions, fitted to draws and their gradients.

The covariance S that best whitens both solves ``S Cov(gradient) S = Cov(x)``. For a normal target
that is exact from one more draw than dimensions, however badly those draws have mixed.
"""

from typing import NamedTuple

import numpy as np

#: Added to both covariances, relative to their size, so that unexplored directions stay put.
_RIDGE = 1e-10
#: Variances within this factor of one are left alone.
_CUTOFF = 2.0
#: So many directions are taken to double the cost of a leapfrog step.
_RANK_COST = 30
#: A smaller predicted gain is likely to be noise.
_LEAST_GAIN = 1.2
#: Bounds the cubic cost of a fit.
_MAX_DRAWS = 128


class Metric(NamedTuple):
    """The map from whitened coordinates: stretch along each direction, then scale each axis."""

    scale: np.ndarray
    directions: np.ndarray
    stretches: np.ndarray


def may_pay(history: np.ndarray, steps_per_draw: float, fits_left: int) -> bool:
    """Whether the chain is slow enough for a fit to save more than it costs.

    The last fit serves all kept draws. Earlier ones mostly serve the warm-up, so they wait for
    trajectories three times as long as independent normals take.
    """
    n = history.shape[-1]
    least = max(min(n, 200) ** 2 / 300, 9 * n**0.25 if fits_left else 0)
    if steps_per_draw > least or fits_left > 1:
        return steps_per_draw > least
    # Among many narrow directions, a wide one shows in slow mixing and not in long trajectories.
    positions, half = history[:, 0], len(history) // 2
    drift = positions[:half].mean(axis=0) - positions[half:].mean(axis=0)
    with np.errstate(all="ignore"):
        draws_per_effective_draw = half / 2 * np.mean(drift**2 / positions.var(axis=0))
    return bool(steps_per_draw * draws_per_effective_draw > least)


def fit(history: np.ndarray, *, thrifty: bool) -> Metric | None:
    """The metric for a window of (position, gradient) pairs, or None if they do not give one.

    A `thrifty` fit keeps only as many directions as pay for themselves.
    """
    count, _, n = history.shape
    if min(count, n) > _MAX_DRAWS:
        history = history[np.linspace(0, count - 1, _MAX_DRAWS).astype(int)]
    with np.errstate(all="ignore"):
        centred = history - history.mean(axis=0)
        squares = np.square(centred).sum(axis=0)
        scale = (squares[0] / squares[1]) ** 0.25
        if not (np.isfinite(scale).all() and scale.all()):
            return None
        try:
            variances, directions = _spectrum(centred[:, 0] / scale, centred[:, 1] * scale)
        except np.linalg.LinAlgError:
            return None
    if not (np.isfinite(variances).all() and variances.min() > 0):
        return None
    extremity = np.abs(np.log(variances))
    order = np.argsort(-extremity, kind="stable")
    rank = int(np.count_nonzero(extremity > np.log(_CUTOFF)))
    if thrifty:
        costs = _costs(variances[order], n)[: rank + 1]
        rank = int(np.argmin(costs)) if costs.min() * _LEAST_GAIN < costs[0] else 0
    kept = order[:rank]
    return Metric(scale, np.ascontiguousarray(directions[kept]), np.sqrt(variances[kept]))


def _spectrum(draws: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of S, and its eigenvectors as rows, on the span of the data."""
    count, n = draws.shape
    if n > 2 * count:
        basis = np.linalg.qr(np.concatenate([draws, gradients]).T).Q
        variances, directions = _spectrum(draws @ basis, gradients @ basis)
        return variances, directions @ basis.T
    values, vectors = np.linalg.eigh(gradients.T @ gradients)
    ridge = _RIDGE * values.mean()
    roots = np.sqrt(np.maximum(values, 0) + ridge)
    # Squaring this matrix, to use eigh again, would lose the ridge to rounding.
    rotated = np.concatenate([draws @ vectors, np.sqrt(ridge) * np.eye(n)]) * roots
    _, middle, axes = np.linalg.svd(rotated, full_matrices=False)
    factor = (vectors / roots) @ axes.T * np.sqrt(middle)
    variances, directions = np.linalg.eigh(factor @ factor.T)
    return variances, directions.T


def _costs(variances: np.ndarray, n: int) -> np.ndarray:
    """The relative cost of a draw if the first 0, 1, 2, ... of these variances are corrected.

    A trajectory must cross the widest direction, in steps that shrink with the fourth root of the
    summed fourth powers of the frequencies.
    """
    rank = np.arange(variances.size + 1)
    rest = np.append(variances, 1.0)[::-1]
    width = np.sqrt(np.maximum.accumulate(rest)[::-1])
    stiffness = np.cumsum(rest**-2)[::-1] - 1 + (n - variances.size + rank)
    return width * stiffness**0.25 * (1 + rank / _RANK_COST)
