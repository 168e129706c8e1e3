"""Climbs to a maximum with SciPy's L-BFGS-B, and judges the place by its Hessian.

No tolerance on a gradient suits every scale. So distances are measured in standard deviations of
the normal that has the local curvature, and the search goes on in those units until it is close.
"""

import math
from typing import NamedTuple

import numpy as np

from autodiff.sampling.surface import STEP, Surface

#: The most times that the search is run, and the most iterations in each.
_ROUNDS, _ITERATIONS = 20, 1000
#: A point is close if Newton's step from it is shorter than this, in standard deviations.
_CLOSE = 1e-3
#: The least eigenvalue of a Hessian with a unit diagonal that is not taken for zero.
_LEAST_EXACT, _LEAST_BY_DIFFERENCES = 1e-12, 1e-7
#: By how much the curvature may change in a step from a close point, as a share of itself.
_STEADY = 0.1
#: Without a Hessian, scales are refined so many times, each with so many random directions.
_SWEEPS, _PROBES = 8, 8
#: The most halvings of the way from a plateau to the origin.
_HALVINGS = 30
_EPSILON = float(np.finfo(float).eps)
_NOT_LEVEL = (
    "The gradient is not zero at the best point that was found. The density may grow without "
    "bound, or be highest at a kink or at the edge of its support."
)


#: A position, with the value and the gradient there.
_Point = tuple[np.ndarray, float, np.ndarray]


class Curvature:
    """Minus a Hessian, decomposed in a way that does not depend on the scales of the coordinates.

    Attributes
    ----------
    scales : ndarray
        For each coordinate, about its standard deviation while the others are held.
    root : ndarray
        ``root @ root.T`` is its inverse if it is positive definite. In any case it is invertible.
    """

    def __init__(self, surface: Surface, x: np.ndarray) -> None:
        self.matrix = -surface.hessian(x)
        self.is_finite = bool(np.isfinite(self.matrix).all())
        usable = self.matrix if self.is_finite else np.zeros_like(self.matrix)
        # A diagonal entry may be small beside the rest of its row. Those others count for less
        # where they are large only because their own coordinate has a tiny scale.
        entries, diagonal = abs(usable), abs(np.diag(usable))
        others = (entries * np.fmin(entries / diagonal, 1)).max(axis=1)
        sizes = np.maximum(_EPSILON**2 * others, diagonal)
        scales = np.where(sizes > np.finfo(float).tiny, sizes**-0.5, np.maximum(abs(x), 1))
        self.scales = scales
        values, self._vectors = np.linalg.eigh(scales[:, None] * usable * scales)
        least = _LEAST_EXACT if surface.is_exact else _LEAST_BY_DIFFERENCES
        self.is_definite, self.is_saddle = values[0] > least, values[0] < -math.sqrt(least)
        lengths = 1 / np.sqrt(np.where(abs(values) > least, abs(values), 1))
        self.root = scales[:, None] * self._vectors * lengths
        # Where there is no curvature to stop a climb, hardly any slope may be left.
        self._weights = np.where(abs(values) > least, 1, least**-0.5)

    def distance(self, gradient: np.ndarray) -> float:
        """The length of Newton's step, in standard deviations."""
        return float(np.linalg.norm(gradient @ self.root * self._weights))

    def weakest(self, other: "Curvature") -> np.ndarray | None:
        """A direction in which this is not positive, or is not as it is at an `other` point."""
        if not self.is_definite:
            return self._vectors[:, 0]
        values, vectors = np.linalg.eigh(self.root.T @ np.nan_to_num(other.matrix) @ self.root)
        worst = np.argmax(abs(values - 1))
        if abs(values[worst] - 1) < _STEADY:
            return None
        return np.sqrt(np.diag(self.matrix)) * (self.root @ vectors[:, worst])


class Summit(NamedTuple):
    """Where a search has ended."""

    position: np.ndarray
    value: float
    success: bool
    message: str
    curvature: Curvature | None = None
    #: A direction in which the Hessian is not negative, or is about to vanish, if there is one.
    weakest: np.ndarray | None = None


def _search(surface: Surface, start: np.ndarray, root: np.ndarray) -> _Point:
    """The best point that L-BFGS-B finds among ``start + root @ z``, its value and its gradient.

    A vector for `root` stands for a diagonal matrix.
    """
    from scipy.optimize import minimize

    best = start, *surface.at(start)
    first, times = best[1], np.multiply if root.ndim == 1 else np.matmul

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        x = start + times(root, z)
        value, gradient = surface.at(x)
        if value > best[1]:
            best = x, value, gradient
        if value == -math.inf:
            # The line search cannot back away from an infinity, but does from any worse value.
            return 1 + abs(best[1] - first), np.zeros(len(z))
        return first - value, -times(gradient, root)

    options = {"maxiter": _ITERATIONS, "maxls": 50, "ftol": 1e-14, "gtol": 0}
    minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return best


def _blur(value: float) -> float:
    """A difference from this log density that is too small to matter, or may be rounding."""
    return _CLOSE**2 + 100 * _EPSILON * abs(value)


def _is_close(distance: float, value: float) -> bool:
    """A search that compares values cannot get closer than their rounding lets it see."""
    return distance < math.sqrt(min(_blur(value), 1))


def _off_plateaus(surface: Surface, point: _Point, scales: np.ndarray) -> _Point | None:
    """A higher point, if a search has overshot to where a map such as exp(x) is all but constant.

    That shows in a coordinate that is flat, and does not slope away from the origin.
    """
    x, value, gradient = point
    stranded = np.flatnonzero((scales >= abs(x)) & (gradient * np.sign(x) <= 0) & (x != 0))
    if not stranded.size:
        return None
    # Coordinates that move together may mislead each other, so the flattest is also tried alone.
    for chosen in stranded, stranded[[scales[stranded].argmax()]]:
        if (best := _bisected(surface, point, chosen))[1] > value + _blur(value):
            return best
    return None


def _bisected(surface: Surface, point: _Point, chosen: np.ndarray) -> _Point:
    """The best that is met as the `chosen` coordinates are each bisected between there and zero.

    On a plateau values tell nothing, but the sign of a slope does.
    """
    best, near, far = point, point[0].copy(), point[0]
    near[chosen] = 0
    for _ in range(_HALVINGS):
        middle = near + (far - near) / 2
        value, gradient = surface.at(middle)
        if value > best[1]:
            best = middle, value, gradient
        is_too_far = gradient * np.sign(middle) <= 0
        near, far = np.where(is_too_far, near, middle), np.where(is_too_far, middle, far)
    return best


def climb(surface: Surface, start: np.ndarray) -> Summit:
    """Search from a point with a finite value, and end with a step of Newton's method."""
    x, root, before = start, np.ones(len(start)), -math.inf
    for _ in range(_ROUNDS):
        x, value, gradient = _search(surface, x, root)
        curvature = Curvature(surface, x)
        if higher := _off_plateaus(surface, (x, value, gradient), curvature.scales):
            (x, value, gradient), curvature = higher, Curvature(surface, higher[0])
        if _is_close(curvature.distance(gradient), value):
            return _finished(surface, x, curvature)
        if value <= before:
            break
        root, before = curvature.root, value
    weakest = None if curvature.is_definite else curvature.weakest(curvature)
    return Summit(x, value, False, _NOT_LEVEL, curvature, weakest)


def _finished(surface: Surface, x: np.ndarray, first: Curvature) -> Summit:
    value, gradient = surface.at(x)
    nearer = x + first.root @ (gradient @ first.root)
    new_value, new_gradient = surface.at(nearer)
    curvature = first
    is_nearer = first.distance(new_gradient) <= first.distance(gradient)
    if is_nearer and new_value >= value - _blur(value):
        x, value, curvature = nearer, new_value, Curvature(surface, nearer)
    weakest = curvature.weakest(first)
    if curvature.is_saddle:
        message = "The gradient is zero, but this is a saddle or a minimum. Try another init."
    elif weakest is not None:
        message = "Converged, but the density is flat in some direction."
    else:
        message = "Converged to a maximum."
    return Summit(x, value, not curvature.is_saddle, message, curvature, weakest)


def _scales(surface: Surface, x: np.ndarray) -> np.ndarray:
    """Units for the coordinates in which each row of the Hessian has a length of about one.

    The mean square of a row's products with random normal vectors is its squared length.
    """
    scales, random = np.ones(len(x)), np.random.default_rng(0)
    for _ in range(_SWEEPS):
        scales = np.maximum(scales, 1000 * np.spacing(abs(x)) / STEP)
        steps = STEP * scales * random.standard_normal((_PROBES, len(x)))
        changes = [surface.at(x + step)[1] - surface.at(x - step)[1] for step in steps]
        lengths = np.sqrt(np.mean(np.square(scales * changes / (2 * STEP)), axis=0))
        # A NaN means that a step has left the support.
        scales *= np.clip(np.nan_to_num(lengths**-0.5), 1e-3, 1e3)
    return scales


def climb_without_hessians(surface: Surface, start: np.ndarray) -> Summit:
    """`climb` for a problem whose Hessian would be too large, with only a scale for each axis."""
    x, scales, before = start, np.ones(len(start)), -math.inf
    for _ in range(_ROUNDS):
        x, value, gradient = _search(surface, x, scales)
        scales = _scales(surface, x)
        if higher := _off_plateaus(surface, (x, value, gradient), scales):
            (x, value, gradient), scales = higher, _scales(surface, higher[0])
        if value <= before + _blur(value):
            break
        before = value
    if _is_close(float(np.linalg.norm(scales * gradient)), value):
        return Summit(x, value, True, "Converged. The Hessian is too large to be checked.")
    return Summit(x, value, False, _NOT_LEVEL)
