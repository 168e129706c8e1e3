"""Medians and quantiles, from a sort on the tape."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.reductions import axes_of, merged_first
from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_float,
    as_tracer,
    register,
    scalar_if_0d,
)
from autodiff.library.numpy_functions.sorting import from_rows
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import Tracer

#: From a linear quantile's place among the sorted values to that of another method.
_ROUNDINGS: dict[str, Any] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _places(q: Any, count: Any, method: Any) -> Any:
    """Where each quantile lies among `count` sorted values."""
    if not isinstance(q, Tracer) and not isinstance(count, Tracer):
        return np.quantile(np.arange(float(count)), q, method=method)
    if method not in _ROUNDINGS:
        np.quantile([0.0], 0.0, method=method)  # NumPy's own error
        raise UnsupportedError(f"method={method!r}")
    return _ROUNDINGS[method](q * (count - 1.0))


def _picks(method: Any) -> bool:
    """Whether the quantile is always one of the values."""
    return np.quantile([0, 1], 0.25, method=method).dtype.kind != "f"


def _at(ordered: Any, places: Any) -> Any:
    if isinstance(places, Tracer):
        return from_rows(ordered, rule("maximum", places, 0.0))
    return ordered[..., places.astype(int)]


def _sides(q: np.ndarray, places: np.ndarray, count: int, method: Any) -> np.ndarray:
    """On which side of each whole place NumPy's line lies: 1, -1, or 0 if it is only a point.

    The value at the line's other end has no weight, but an infinity there gives NaN.
    """
    if method == "averaged_inverted_cdf":
        return np.where((places > 0) & (q < 1), -1, 0)
    with np.errstate(invalid="ignore"):
        probe = np.quantile(np.where(np.arange(count), np.inf, 0), q, method=method)
    return np.where(probe == 0, 0, 1)


def _between(ordered: Any, places: Any, last: Any, sides: Any = 1) -> Any:
    """The sorted values, joined by straight lines."""
    below = np.floor(places)
    if isinstance(places, Tracer):  # the slope in q is needed at the end too
        below = np.maximum(np.minimum(below, last - 1), 0)
    low, share = _at(ordered, below), places - below
    high = _at(ordered, np.minimum(below + sides, last))
    # From the nearer end, as in NumPy, so that a small value keeps its digits beside a large one.
    rise = high - low
    return np.where(share < 0.5, low + rise * share, high - rule("times", rise, 1 - share))


def _middle(ordered: Any, places: Any) -> Any:
    """Unlike a line between them, the mean of two values may be infinite."""
    return _at(ordered, np.floor(places)) / 2 + _at(ordered, np.ceil(places)) / 2


def _order_statistic(
    a: Any, q: Any, axis: Any, keepdims: bool, method: str | None, skip_nan: bool
) -> Any:
    """With no `method`, the median."""
    axes = axes_of(a, axis)
    shape = [
        1 if one in axes else n for one, n in enumerate(a.shape) if keepdims or one not in axes
    ]
    ordered = np.sort(np.moveaxis(merged_first(as_float(as_tracer(a, q)), axes), 0, -1))
    if not ordered.size:
        function = np.nanquantile if skip_nan or method is None else np.quantile
        return function(np.zeros(a.shape), np.zeros(q.shape), axis, keepdims=keepdims)
    count = np.sum(~np.isnan(ordered), -1, keepdims=True) if skip_nan else ordered.shape[-1]
    places = _places(q.reshape(-1), count, method or "linear")
    if method is None:
        result = _middle(ordered, places)
    elif _picks(method):
        result = _at(ordered, places)
    elif method in _ROUNDINGS:
        result = _between(ordered, places, count - 1.0)
    else:
        sides = np.where(places % 1, 1, _sides(q.reshape(-1), places, count, method))
        result = _between(ordered, places, count - 1.0, sides)
    if not skip_nan:
        result = np.where(np.isnan(ordered[..., -1:]), np.nan, result)
    return scalar_if_0d(np.moveaxis(result, -1, 0).reshape((*q.shape, *shape)).copy())


def _median(
    skip_nan: bool,
    a: Array,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """`overwrite_input` is a permission, which is not used."""
    return _order_statistic(a, np.asarray(0.5), axis, keepdims, None, skip_nan)


def _quantile(
    skip_nan: bool,
    whole: float,
    a: Array,
    q: Array,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
) -> Any:
    if not np.all((q >= 0) & (q <= whole)):
        raise ValueError(f"Quantiles must be in the range [0, {whole:g}]")
    result = _order_statistic(a, q / whole, axis, keepdims, method, skip_nan)
    return result.astype(a.dtype) if _picks(method) and a.dtype.kind != "f" else result


register(np.median, _median, False)
register(np.nanmedian, _median, True)
register(np.quantile, _quantile, False, 1.0)
register(np.nanquantile, _quantile, True, 1.0)
register(np.percentile, _quantile, False, 100.0)
register(np.nanpercentile, _quantile, True, 100.0)
