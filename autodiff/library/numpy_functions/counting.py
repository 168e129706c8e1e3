"""Sums by bin."""

import functools
import math
import operator
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.selection import within
from autodiff.library.numpy_functions.signatures import (
    Array,
    Arrays,
    Given,
    UnsupportedError,
    as_array,
    as_dtype,
    as_float,
    as_tracer,
    numpy_function,
)
from autodiff.tracing import primitives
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
    edges = np.linspace(low - margin, high + margin, count + 1)
    if np.any(edges[:-1] >= edges[1:]):  # NumPy raises or not, by the function and the release
        raise UnsupportedError("bins that are too narrow to have a width")
    return edges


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


def _binned(columns: list[Any], edges: list[Any], weights: Any, density: Any) -> Any:
    """The histogram of points, given a vector of coordinates and one of edges for each axis."""
    places, shape = 0, [len(line) + 1 for line in edges]  # with a bin for each side of the range
    for column, line, length in zip(columns, edges, shape, strict=True):
        places = places * length + np.searchsorted(line, column, "right") - (column == line[-1])
    sums = primitives.scatter_add(weights, places, math.prod(shape)).reshape(shape)
    sums = as_dtype(sums[(slice(1, -1),) * len(shape)].copy(), weights.dtype)
    if not density:
        return sums
    return sums / functools.reduce(np.multiply.outer, map(np.diff, edges)) / sums.sum()


@numpy_function(np.histogram)
def histogram(
    a: Array, bins: Given = 10, range: Array = None, density: Any = None, weights: Array = None
) -> Any:
    edges = histogram_bin_edges(a, bins, range, weights)
    weights = np.ones(a.size, INTEGER) if weights is None else weights.reshape(-1)
    return _binned([a.reshape(-1)], [edges], as_tracer(weights, a, edges, range), density), edges


@numpy_function(np.histogramdd)
def histogramdd(
    sample: Arrays, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> Any:
    is_matrix = getattr(sample, "ndim", 0) == 2
    columns = list(sample.T if is_matrix else np.atleast_2d(as_array(sample)))
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    edges = [
        histogram_bin_edges(*axis, weights) for axis in zip(columns, bins, limits, strict=True)
    ]
    weights = np.ones(len(columns[0])) if weights is None else as_float(weights)
    return _binned(columns, edges, weights, density), edges
