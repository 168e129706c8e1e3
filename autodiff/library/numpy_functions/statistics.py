"""Means, spreads and correlations, and the reductions that pass over NaN."""

import math
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.ranges import length
from autodiff.library.numpy_functions.reductions import axes_of, kept, sum_
from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    as_float,
    as_tracer,
    numpy_function,
    register,
)
from autodiff.tracing.primitives import root_of_squares, rule
from autodiff.tracing.tracers import Tracer

#: Whether ``cov(rowvar=False)`` takes a matrix of one row for one observation.
_ONE_ROW_TURNS = np.lib.NumpyVersion(np.__version__) >= "2.2.0"


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return float(math.prod(a.shape[one] for one in axes_of(a, axis)))
    return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


@numpy_function(np.mean)
def _mean(
    a: Array, axis: Any = None, *, keepdims: bool = False, where: ArrayOrNumber = True
) -> Any:
    if axis is None and where is True and not keepdims and isinstance(a, Tracer):
        return sum_(as_float(a)) / float(a.size)
    total = np.sum(as_float(a), axis, keepdims=keepdims, where=where)
    return total / _count(a, axis, keepdims, where)


def _spread(
    root: bool,
    skip_nan: bool,
    a: Array,
    axis: Any = None,
    *,
    ddof: ArrayOrNumber = 0,
    keepdims: bool = False,
    where: ArrayOrNumber = True,
    mean: Array = None,
    correction: ArrayOrNumber = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    if skip_nan:
        where = ~np.isnan(a) & where
    ddof = ddof if correction is None else correction
    axes = axes_of(a, axis)
    deviations = as_float(a) - (
        _mean(a, axis, keepdims=True, where=where) if mean is None else mean
    )
    if where is not True:
        deviations = np.where(where, deviations, 0.0)
    freedom = _count(a, axis, False, where) - ddof
    freedom = np.where(freedom > 0, freedom, np.nan if skip_nan else 0.0)

    def variance(deviations: Any) -> Any:
        return np.sum(np.square(deviations), axis) / freedom

    if not root:
        return kept(variance(deviations), a, axes, keepdims)
    deviations = as_tracer(deviations, freedom)
    return kept(length(lambda d: root_of_squares(variance(d)), deviations, axes), a, axes, keepdims)


register(np.var, _spread, False, False)
register(np.std, _spread, True, False)
register(np.nanvar, _spread, False, True)
register(np.nanstd, _spread, True, True)


@numpy_function(np.nanmean)
def nanmean(
    a: Array, axis: Any = None, *, keepdims: bool = False, where: ArrayOrNumber = True
) -> Any:
    return _mean(a, axis, keepdims=keepdims, where=~np.isnan(a) & where)


def _without_nan(a: Any, neutral: float) -> Any:
    return np.where(np.isnan(a), neutral, a) if a.dtype.kind == "f" else a


def _nan_reduction(
    function: Any,
    neutral: float,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayOrNumber = None,
    where: ArrayOrNumber = True,
) -> Any:
    options = {} if initial is None else {"initial": initial}
    return function(_without_nan(a, neutral), axis, keepdims=keepdims, where=where, **options)


def _nan_scan(function: Any, neutral: float, a: Array, axis: int | None = None) -> Any:
    return function(_without_nan(a, neutral), axis)


def _nan_place(
    function: Any, worst: float, a: Array, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    if a.size and np.isnan(a).all(axis).any():
        raise ValueError("All-NaN slice encountered")
    return function(_without_nan(a, worst), axis, keepdims=keepdims)


register(np.nansum, _nan_reduction, np.sum, 0.0)
register(np.nanprod, _nan_reduction, np.prod, 1.0)
register(np.nancumsum, _nan_scan, np.cumsum, 0.0)
register(np.nancumprod, _nan_scan, np.cumprod, 1.0)
register(np.nanargmax, _nan_place, np.argmax, -np.inf)
register(np.nanargmin, _nan_place, np.argmin, np.inf)


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for some axes of `a`, in a shape that broadcasts against it."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(a, axis)
    if weights.shape != tuple(a.shape[one] for one in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    shape = [n if one in axes else 1 for one, n in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes)).reshape(shape)


@numpy_function(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    total: Any
    if weights is None:
        result, total = _mean(a, axis, keepdims=keepdims), np.float64(_count(a, axis, False, True))
    else:
        weights = as_float(_aligned(weights, a, axis))
        total = np.sum(weights, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    if returned and total.shape != result.shape:
        total = np.broadcast_to(total, result.shape).copy()
    return (result, total) if returned else result


def _checked_weights(name: str, weights: Any, count: int) -> Any:
    if weights.shape != (count,):
        raise RuntimeError(f"incompatible numbers of samples and {name}")
    if name == "fweights" and not np.all(weights == np.rint(weights)):
        raise TypeError("fweights must be integer")
    if np.any(weights < 0):
        raise ValueError(f"{name} cannot be negative")
    return as_float(weights)


@numpy_function(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if m.ndim > 2 or np.ndim(y) > 2:
        raise ValueError("m and y must have at most 2 dimensions")
    rows = np.atleast_2d(m)
    if not rowvar and m.ndim != 1 and (len(rows) != 1 or _ONE_ROW_TURNS):
        rows = rows.T
    if not len(rows):
        return np.empty((0, 0))
    if y is not None:
        y = np.atleast_2d(y)
        rows = np.concatenate([rows, y if rowvar or len(y) == 1 else y.T])
    ddof, count, weights = (0 if bias else 1) if ddof is None else ddof, rows.shape[1], None
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            given = _checked_weights(name, given, count)
            weights = given if weights is None else weights * given
    centre, total = np.average(rows, 1, weights, returned=True)
    freedom = total[0] - ddof * (1 if aweights is None else np.sum(weights * aweights) / total[0])
    deviations = rows - centre[:, None]
    weighted = deviations if weights is None else deviations * weights
    return np.squeeze(deviations @ weighted.T / np.maximum(freedom, 0.0))


@numpy_function(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Any:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(np.diag(covariance))
    ratio = covariance / deviation[:, None] / deviation
    # Only rounding takes it beyond one, so clipping must not touch the derivative.
    clipped = np.clip(ratio, -1, 1)
    return np.where(np.isinf(ratio), clipped, ratio + rule("detach", clipped - ratio))
