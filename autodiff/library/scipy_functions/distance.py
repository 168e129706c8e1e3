"""The distances of scipy.spatial.distance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import distance

from autodiff.library.numpy_functions.signatures import Array, UnsupportedError, numpy_function
from autodiff.library.scipy_functions.common import detached, everywhere, real
from autodiff.library.scipy_functions.linalg.factorisations import norm
from autodiff.tape.operands import ZERO
from autodiff.tracing.lifting import without_a_rule
from autodiff.tracing.pieces import copied
from autodiff.tracing.tracers import Tracer

#: With fewer points than this, `pdist` gathers both ends of each pair.
_MANY_POINTS = 16

# A running maximum passes over NaN, since no comparison with it holds. Whether SciPy's Chebyshev
# distances use one depends on its release.
_TABLES_SKIP_NAN = bool(distance.cdist([[1.0, np.nan]], [[0.0, 0.0]], "chebyshev")[0, 0] == 1)
_PAIR_SKIPS_NAN = bool(distance.chebyshev([1.0, np.nan], [0.0, 0.0]) == 1)


def _sqeuclidean(u: Any, v: Any) -> Any:
    return np.sum(np.square(u - v), axis=-1)


def _cosine(u: Any, v: Any) -> Any:
    lengths = np.sqrt(np.sum(u * u, axis=-1)) * np.sqrt(np.sum(v * v, axis=-1))
    value = 1 - np.sum(u * v, axis=-1) / lengths
    # Only rounding takes it out of its range, so the derivatives are those of the formula.
    return value + detached(np.clip(value, 0.0, 2.0) - value)


def _chebyshev(u: Any, v: Any, skips_nan: bool = _TABLES_SKIP_NAN) -> Any:
    gaps = abs(u - v)
    return np.max(np.where(np.isnan(gaps), 0.0, gaps) if skips_nan else gaps, axis=-1)


def _minkowski(u: Any, v: Any, p: float = 2) -> Any:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if p in (1, 2, np.inf):
        return _METRICS[{1: "cityblock", 2: "euclidean"}.get(p, "chebyshev")](u, v)  # type: ignore[call-overload]
    return np.sum(abs(u - v) ** p, axis=-1) ** (1 / p)


#: Each reduces the last axis.
_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda u, v: np.linalg.norm(u - v, axis=-1),
    "sqeuclidean": _sqeuclidean,
    "cityblock": lambda u, v: np.sum(abs(u - v), axis=-1),
    "chebyshev": _chebyshev,
    "cosine": _cosine,
    "minkowski": _minkowski,
}


def _between(u: Any, v: Any, metric: Any, p: float | None) -> Any:
    if metric not in _METRICS:
        raise UnsupportedError(f"metric={metric!r}")
    if p is not None and metric != "minkowski":
        raise TypeError(f"the metric {metric} takes no p")
    with np.errstate(all="ignore"):
        return _METRICS[metric](u, v, *([] if p is None else [p]))


def _points(array: Any) -> Any:
    if array.ndim != 2:
        raise ValueError(f"expected a 2-dimensional array of points, got shape {array.shape}")
    return real(array)


@numpy_function(distance.cdist)
def cdist(XA: Array, XB: Array, metric: Any = "euclidean", *, p: float | None = None) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _between(a[:, None], b[None], metric, p)


def _around_a_ring(points: Any, metric: Any, p: float | None) -> Any:
    """In row k, the distance from each point to the one that is k + 1 places further round.

    Half a turn meets every pair, and the other points are a strided view that needs no gather.
    """
    n = len(points)
    twice = np.stack([points.T.slots] * 2, 1)
    ring = copied(points.recording, twice, [...]).reshape(-1, 2 * n).T
    turned = points.with_slots(sliding_window_view(ring, n, 0).mT)
    return _between(turned[0], turned[1 : n // 2 + 1], metric, p)


@numpy_function(distance.pdist)
def pdist(X: Array, metric: Any = "euclidean", *, p: float | None = None) -> Any:
    first, second = np.triu_indices(n := len(points := _points(X)), 1)
    if n < _MANY_POINTS or not (isinstance(points, Tracer) and points.size):
        return _between(points[first], points[second], metric, p)
    is_near = second - first <= n // 2
    places, start = np.where(is_near, [second - first, first], [n + first - second, second])
    return _around_a_ring(points, metric, p)[places - 1, start]


@numpy_function(distance.squareform)
def squareform(X: Array, force: str = "no", checks: bool = True) -> Any:
    slots = distance.squareform(X.slots - ZERO, force, checks=False) + ZERO
    if checks and X.ndim == 2 and not everywhere(np.where(np.eye(len(X)), 0.0, X.T) == X):
        raise ValueError("Distance matrix 'X' must be symmetric, and its diagonal must be zero.")
    return X.with_slots(slots)


def _vectors(*arrays: Any) -> list[Any]:
    if any(array.ndim != 1 for array in arrays):
        raise UnsupportedError("arguments that are not vectors")
    # SciPy computes with integers as they are, so they may wrap round.
    are_integers = np.result_type(*(array.dtype for array in arrays)).kind in "iu"
    return list(arrays if are_integers else map(real, arrays))


def _register_pairwise(name: str) -> None:
    @numpy_function(getattr(distance, name))
    def pairwise(u: Array, v: Array) -> Any:
        vectors = _vectors(u, v)
        if name == "cosine" and vectors[0].dtype.kind != "f":
            return without_a_rule(distance.cosine, vectors, {})
        return _METRICS[name](*(vectors if name == "cityblock" else map(real, vectors)))


for _name in _METRICS.keys() - {"chebyshev", "euclidean", "minkowski"}:
    _register_pairwise(_name)


@numpy_function(distance.chebyshev)
def chebyshev(u: Array, v: Array) -> Any:
    u, v = _vectors(u, v)
    if u.dtype.kind != "f":
        return np.max(abs(u - v))
    # This maximum starts from the first gap, and so keeps a NaN that is there.
    with np.errstate(all="ignore"):
        return np.where(np.isnan(u[0] - v[0]), np.nan, _chebyshev(u, v, _PAIR_SKIPS_NAN))[()]


@numpy_function(distance.minkowski)
def minkowski(u: Array, v: Array, p: float = 2) -> Any:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    return norm(np.subtract(*_vectors(u, v)), p)


@numpy_function(distance.euclidean)
def euclidean(u: Array, v: Array) -> Any:
    return minkowski(u, v)


@numpy_function(distance.mahalanobis)
def mahalanobis(u: Array, v: Array, VI: Array) -> Any:
    delta = np.subtract(*_vectors(u, v))
    return np.sqrt(delta @ np.atleast_2d(VI) @ delta)
