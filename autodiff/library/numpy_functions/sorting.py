"""Sorting and searching. Both happen on the tape, so a new order needs no new recording."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.selection import subscript
from autodiff.library.numpy_functions.signatures import (
    Array,
    Arrays,
    as_float,
    as_tracer,
    numpy_function,
)
from autodiff.tracing import primitives
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import INTEGER, Tracer
from autodiff.tracing.ufuncs import relabel

#: A vector of up to this length is searched by comparing with all of it at once.
_SHORT = 16


def _rows(a: Any, axis: int | None) -> Any:
    return a.reshape(-1) if axis is None else a.swapaxes(axis, -1)


def _order(rows: Any) -> Any:
    if not rows.size:
        return as_tracer(np.zeros(rows.shape, INTEGER), rows)
    return primitives.sort_order(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape)


def from_rows(rows: Any, places: Any) -> Any:
    """``np.take_along_axis(rows, places, -1)``, for traced places that are known to be in range."""
    if rows.ndim > 1 and rows.size:
        starts = np.arange(0, rows.size, rows.shape[-1]).reshape(*rows.shape[:-1], 1)
        places = rule("add", places, starts)
    return relabel(primitives.gather(rows.reshape(-1), places), dtype_of(rows))


@numpy_function(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Always stable, which is right for every `kind`."""
    np.argsort([], kind=kind, stable=stable)  # NumPy's own errors
    return _order(_rows(np.atleast_1d(a), axis)).swapaxes(axis or 0, -1).copy()


@numpy_function(np.sort)
def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    np.sort([], kind=kind, stable=stable)  # NumPy's own errors
    rows = _rows(a, axis)
    result = from_rows(rows, _order(rows))
    return result if axis is None else primitives.laid_out_like(result.swapaxes(axis, -1), a)


@numpy_function(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1) -> Any:
    """NumPy leaves the order within each part open. Here it is sorted."""
    np.partition(np.zeros(_rows(a, axis).shape[-1]), kth)  # NumPy's own errors
    return sort(a, axis)


@numpy_function(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1) -> Any:
    np.partition(np.zeros(_rows(a, axis).shape[-1]), kth)  # NumPy's own errors
    return argsort(a, axis)


def _ranks(key: np.ndarray) -> np.ndarray:
    return np.unique(key, return_inverse=True)[1].reshape(key.shape)


@numpy_function(np.lexsort)
def lexsort(keys: Arrays, axis: int = -1) -> Any:
    # Keys of any dtype can be held in doubles as their ranks.
    ranks = [key if isinstance(key, Tracer) else _ranks(key) for key in keys]
    first, *others = (_rows(key, axis) for key in np.stack([as_float(key) for key in ranks]))
    order = _order(first)
    for key in others:
        order = from_rows(order, _order(from_rows(key, order)))
    return order.swapaxes(axis, -1).copy()


def _precedes(entry: Any, v: Any, side: str) -> Any:
    """Whether `v` goes after `entry`, in the order that has NaN last."""
    if side == "left":
        return (entry < v) | (np.isnan(v) & ~np.isnan(entry))
    return (entry <= v) | np.isnan(v)


@numpy_function(np.searchsorted)
def searchsorted(a: Array, v: Array, side: Any = "left", sorter: Array = None) -> Any:
    np.searchsorted(np.zeros((0,) * a.ndim), 0, side)  # NumPy's own errors
    a = a if sorter is None else subscript(a, sorter)
    if len(a) <= _SHORT:
        return np.sum(_precedes(a.reshape(-1, *[1] * v.ndim), v, side), 0)
    # A binary search for all of v at once. The answer is from `count` to `count + length`.
    count, length = as_tracer(np.zeros(v.shape), a, v), len(a)
    while length:
        half = length // 2
        entry = primitives.gather(a, rule("add", count, half))
        count, length = rule("add", count, _precedes(entry, v, side) * float(length - half)), half
    return relabel(count, INTEGER)


@numpy_function(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Any:
    if bins.ndim != 1:
        raise ValueError("bins must be one-dimensional")
    side: Any = "left" if right else "right"
    if not np.any(bins[1:] < bins[:-1]):
        return np.searchsorted(bins, x, side)
    if np.any(bins[1:] > bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - np.searchsorted(bins[::-1], x, side)
