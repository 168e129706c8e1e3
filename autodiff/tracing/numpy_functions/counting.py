"""Sums by bin."""

import operator
from typing import Any

import numpy as np

from autodiff.tracing import primitives
from autodiff.tracing.numpy_functions.arguments import (
    Array,
    Given,
    UnsupportedError,
    as_array,
    as_dtype,
    as_tracer,
    numpy_function,
)
from autodiff.tracing.numpy_functions.selection import within
from autodiff.tracing.tracers import INTEGER
from autodiff.tracing.ufuncs import relabel


@numpy_function(np.bincount)
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Any:
    """Only the length of the result is guarded, and `minlength` keeps that steady."""
    x = within(x, 0, "raise")
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ValueError("x must be one-dimensional, and weights must have its length")
    if minlength < 0 or np.any(x < 0):
        raise ValueError("neither x nor minlength may be negative")
    length = int(np.max(x, initial=minlength - 1)) + 1
    if weights is not None:
        return primitives.scatter_add(weights, x, length)
    return relabel(primitives.scatter_add(np.ones(len(x)), x, length), INTEGER)


def _even_edges(a: Any, count: int, limits: Any) -> Any:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = limits if limits is not None else (a.min(), a.max()) if a.size else (0, 1)
    if not np.isfinite(low) & np.isfinite(high) & (low <= high):
        raise ValueError("the range must be finite, and its end no less than its start")
    margin = 0.5 * (low == high)
    return np.linspace(low - margin, high + margin, count + 1)


@numpy_function(np.histogram_bin_edges)
def histogram_bin_edges(
    a: Array, bins: Given = 10, range: Array = None, weights: Array = None
) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError(f"bins={bins!r}")
    if weights is not None and weights.shape != a.shape:
        raise ValueError("weights should have the same shape as a.")
    edges = as_array(bins)
    if not edges.ndim:
        return _even_edges(a, operator.index(edges), range)
    if edges.ndim != 1 or np.any(edges[:-1] > edges[1:]):
        raise ValueError("`bins` must be one-dimensional and increase monotonically")
    return edges


@numpy_function(np.histogram)
def histogram(
    a: Array, bins: Given = 10, range: Array = None, density: Any = None, weights: Array = None
) -> Any:
    edges, a = histogram_bin_edges(a, bins, range, weights), a.reshape(-1)
    # The first and last places collect what is outside.
    places = np.searchsorted(edges, a, "right") - (a == edges[-1])
    places = as_tracer(places, weights, range)
    weights = np.ones(len(a), INTEGER) if weights is None else weights.reshape(-1)
    sums = as_dtype(primitives.scatter_add(weights, places, len(edges) + 1)[1:-1], weights.dtype)
    return sums / np.diff(edges) / sums.sum() if density else sums, edges
