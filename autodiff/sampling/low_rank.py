"""A metric that is diagonal but for a few directions, fitted to draws and their gradients.

For a normal target with covariance S, the gradient is ``-inv(S) (x - mean)``, so that
``S Cov(gradient) S = Cov(x)``. The fit solves that equation for S, with the covariances of the
draws. For a normal target it is exact once there are more draws than dimensions, however badly
those draws have mixed.
"""

from typing import NamedTuple

import numpy as np

#: Added to both covariances, relative to their size, so that unexplored directions stay put.
_RIDGE = 1e-10
#: Variances within this factor of one are left alone.
_CUTOFF = 2.0
#: A metric with this many directions is assumed to double the cost of a leapfrog step.
_RANK_COST = 30
#: Directions must be predicted to make draws this many times cheaper. Less is likely to be noise.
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

    A fit costs more in more dimensions, so the steps per draw must pass a bound that grows with n.
    The last fit speeds up all the kept draws. Earlier ones mostly help the warm-up, so they also
    need trajectories three times as long as the ``3 n**0.25`` steps of independent normals.
    """
    n = history.shape[-1]
    least = max(min(n, 200) ** 2 / 300, 9 * n**0.25 if fits_left else 0)
    if steps_per_draw > least or fits_left > 1:
        return steps_per_draw > least
    # One wide direction among many narrow ones makes the chain mix slowly, though trajectories stay
    # short. So the last two fits count the steps per effective draw, and estimate the
    # autocorrelation time from how far the means of the window's two halves are apart.
    positions, half = history[:, 0], len(history) // 2
    drift = positions[:half].mean(axis=0) - positions[half:].mean(axis=0)
    with np.errstate(all="ignore"):
        draws_per_effective_draw = half / 2 * np.mean(drift**2 / positions.var(axis=0))
    return bool(steps_per_draw * draws_per_effective_draw > least)


def fit(history: np.ndarray, *, cost_aware: bool) -> Metric | None:
    """The metric for a window of (position, gradient) pairs, or None if they do not give one.

    It keeps each direction whose variance, after scaling the axes, is far from one. If
    `cost_aware`, it keeps only as many of the furthest as make a draw cheapest, by `_costs`.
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
    if cost_aware:
        costs = _costs(variances[order], n)[: rank + 1]
        rank = int(np.argmin(costs)) if costs.min() * _LEAST_GAIN < costs[0] else 0
    kept = order[:rank]
    return Metric(scale, np.ascontiguousarray(directions[kept]), np.sqrt(variances[kept]))


def _spectrum(draws: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of S, and its eigenvectors as rows, on the span of the data.

    With C and G for the covariances of the draws and the gradients, and R for the square root of
    G, the solution is ``S = inv(R) sqrt(R C R) inv(R)``.
    """
    count, n = draws.shape
    if n > 2 * count:
        basis = np.linalg.qr(np.concatenate([draws, gradients]).T).Q
        variances, directions = _spectrum(draws @ basis, gradients @ basis)
        return variances, directions @ basis.T
    values, vectors = np.linalg.eigh(gradients.T @ gradients)
    ridge = _RIDGE * values.mean()
    roots = np.sqrt(np.maximum(values, 0) + ridge)
    # R C R is ``rotated.T @ rotated``, in the eigenvectors of G. Its root comes from an SVD, since
    # forming that product for eigh would lose the ridge to rounding.
    rotated = np.concatenate([draws @ vectors, np.sqrt(ridge) * np.eye(n)]) * roots
    _, middle, axes = np.linalg.svd(rotated, full_matrices=False)
    factor = (vectors / roots) @ axes.T * np.sqrt(middle)
    variances, directions = np.linalg.eigh(factor @ factor.T)
    return variances, directions.T


def _costs(variances: np.ndarray, n: int) -> np.ndarray:
    """The relative cost of a draw if the first 0, 1, 2, ... of these variances are corrected.

    A corrected variance becomes one. A trajectory must be long enough to cross the widest direction
    that is left. Leapfrog's energy error grows with the sum of ``variance**-2`` over all
    directions, so the step size must shrink with the fourth root of that sum. Each corrected
    direction also makes a step dearer.
    """
    rank = np.arange(variances.size + 1)
    rest = np.append(variances, 1.0)[::-1]
    width = np.sqrt(np.maximum.accumulate(rest)[::-1])
    stiffness = np.cumsum(rest**-2)[::-1] - 1 + (n - variances.size + rank)
    return width * stiffness**0.25 * (1 + rank / _RANK_COST)
