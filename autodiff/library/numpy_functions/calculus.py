"""Differences, integrals, grids, interpolation and convolution of sampled functions."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.library.numpy_functions.reductions import axes_of
from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    UnsupportedError,
    as_float,
    as_tracer,
    in_dtype,
    numpy_function,
)
from autodiff.tracing import primitives
from autodiff.tracing.lifting import concrete, dtype_of, has_derivative
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import FLOAT, TRUTH, Tracer
from autodiff.tracing.ufuncs import cast


def _along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


@numpy_function(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    if n == 0:
        return a
    if n < 0 or not a.ndim:
        raise ValueError("diff needs an order that is not negative, and at least one dimension")
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        layer = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, layer) for p in parts], axis)
    difference = np.not_equal if a.dtype == TRUTH else np.subtract
    for _ in range(n):
        a = difference(a[_along(axis, 1, None)], a[_along(axis, None, -1)])
    return a


@numpy_function(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Any:
    flat = ary.reshape(-1)
    parts = [part for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    if not all(np.can_cast(part.dtype, ary.dtype, "same_kind") for part in parts):
        raise TypeError("the dtypes of to_begin and to_end must be compatible with that of ary")
    return np.concatenate([cast(part, dtype_of(ary)) for part in parts], axis=None)


def _slopes(f: Any, steps: Any, edge_order: int) -> Any:
    """Along the last axis, from the parabola through each three neighbours."""
    if f.shape[-1] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    chords = np.diff(f) / steps
    first, last = chords[..., :1], chords[..., -1:]
    if steps.ndim:
        before, after = steps[:-1], steps[1:]
        width = before + after
        inner = after / width * chords[..., :-1] + before / width * chords[..., 1:]
        # An infinity is in both chords, and would cancel. On an even grid NumPy does not read it.
        middle = f[..., 1:-1]
        own = np.where(np.all(steps == steps[0]), 0.0, (after - before) / before / after * middle)
        inner = np.where(np.isfinite(middle), inner, (f[..., 2:] - f[..., :-2]) / width + own)
        shares = before[:1] / width[:1], after[-1:] / width[-1:]
    else:
        shares = 0.5, 0.5
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps)
    if edge_order == 2:
        first = first + shares[0] * (first - chords[..., 1:2])
        last = last + shares[1] * (last - chords[..., -2:-1])
    return np.concatenate([first, inner, last], -1)


@numpy_function(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Any:
    axes, spacings = axes_of(f, axis), varargs or (np.asarray(1.0),)
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    results = []
    for one, spacing in zip(axes, map(as_float, spacings), strict=True):
        if spacing.shape not in ((), (f.shape[one],)):
            raise ValueError("distances must be scalars, or match the length of their dimension")
        steps = np.diff(spacing) if spacing.ndim else spacing
        slopes = _slopes(np.moveaxis(as_float(f), one, -1), steps, edge_order)
        results.append(primitives.laid_out_like(np.moveaxis(slopes, -1, one), f))
    return results[0] if len(results) == 1 else tuple(results)


@numpy_function(np.unwrap)
def unwrap(
    p: Array, discont: ArrayOrNumber = None, axis: int = -1, *, period: ArrayOrNumber = math.tau
) -> Any:
    if dtype_of(p, period).kind != "f":
        raise UnsupportedError("an integer period=")
    axis, half = normalize_axis_index(axis, p.ndim), period / 2
    jumps = as_float(np.diff(p, axis=axis))
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    shifts = np.where(abs(jumps) < (half if discont is None else discont), 0.0, wrapped - jumps)
    rest = p[_along(axis, 1, None)] + np.cumsum(shifts, axis)
    return np.concatenate([p[_along(axis, None, 1)], rest], axis)


@numpy_function(np.arange)
def arange(
    start: ArrayOrNumber = None,
    stop: ArrayOrNumber = None,
    step: ArrayOrNumber = None,
    dtype: Any = None,
) -> Any:
    """Its length is guarded."""
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    if not any(map(has_derivative, (start, stop, step))):
        return np.arange(concrete(start), concrete(stop), concrete(step), dtype=dtype)
    if dtype is not None and np.dtype(dtype) != FLOAT:
        raise UnsupportedError(f"dtype={np.dtype(dtype)}")
    return start + step * np.arange(concrete(np.ceil((stop - start) / step)))


@numpy_function(np.kaiser)
def kaiser(M: int, beta: Array) -> Any:
    if M <= 1:
        return np.kaiser(M, 0.0)
    return np.i0(beta * np.sqrt(1 - np.linspace(-1, 1, M) ** 2)) / np.i0(beta)


@numpy_function(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    axis: int = 0,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    span, intervals = as_float(stop) - start, num - 1 if endpoint else num
    step = span / intervals if intervals > 0 else math.nan
    counts = np.arange(float(num)).reshape(-1, *[1] * span.ndim)
    points = counts * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@numpy_function(np.geomspace)
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> Any:
    if np.any((start == 0) | (stop == 0)):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.where(start < 0, -1.0, 1.0)  # the ratio of the ends may overflow, so it is not taken
    points = sign * np.exp(np.linspace(np.log(sign * start), np.log(sign * stop), num, endpoint))
    if num > 0:
        points[0] = start
    if endpoint and num > 1:
        points[-1] = stop
    return np.moveaxis(points, 0, axis)


@numpy_function(np.interp)
def interp(
    x: Array,
    xp: Array,
    fp: Array,
    left: ArrayOrNumber = None,
    right: ArrayOrNumber = None,
    period: ArrayOrNumber = None,
) -> Any:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be one-dimensional, of the same length, and not empty")
    x, xp, fp = as_float(x), as_float(xp), as_float(fp)
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        if np.any(np.diff(_pick(xp, order)) == 0):  # NumPy's sort is not stable, and ours is
            order = np.argsort(concrete(xp))
        xp, fp = _pick(xp, order), _pick(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    if np.any(xp[1:] < xp[:-1]):
        _require_order_around(x, xp)
    inside = np.broadcast_to(fp[0], x.shape)
    if len(xp) > 1:
        x = as_tracer(x, xp, fp, left, right)
        inside = _on_the_chords(x, xp, fp)
        inside = np.where(np.isnan(x), x, inside)
    beyond = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, beyond)[()]


def _require_order_around(x: Any, xp: Any) -> None:
    """Unless the knots below a point all come first, its piece depends on how they are searched."""
    bounds = np.maximum.accumulate(xp), np.minimum.accumulate(xp[::-1])[::-1]
    first, last = (np.searchsorted(bound, x, "right") for bound in bounds)
    if np.any(first != last):
        raise UnsupportedError("an xp= that does not increase")


def _on_the_chords(x: Any, xp: Any, fp: Any) -> Any:
    """From the knot on the left. The last has a piece of its own, so its value too is exact."""
    piece = np.searchsorted(xp[1:], x, "right")
    with np.errstate(all="ignore"):
        slopes = np.diff(fp) / np.diff(xp)
        is_finite = np.isfinite(np.sum(slopes) + xp[0])
    slope = _pick(np.concatenate([slopes, slopes[-1:]]), piece)
    start, offset = _pick(fp, piece), x - _pick(xp, piece)
    at_knots = start + rule("times", slope, offset)
    if is_finite:
        return at_knots
    # Where that gives NaN, NumPy tries from the knot on the right, and then takes a level piece.
    following = np.minimum(piece + 1, len(xp) - 1)
    end, result = _pick(fp, following), start + slope * offset
    result = np.where(np.isnan(result), end + slope * (x - _pick(xp, following)), result)
    result = np.where(np.isnan(result) & (start == end), start, result)
    return np.where(x == _pick(xp, piece), np.where(np.isfinite(slope), at_knots, start), result)


def _pick(vector: Any, indices: Any) -> Any:
    return primitives.gather(vector, indices) if isinstance(indices, Tracer) else vector[indices]


def _slide(long: Any, short: Any, before: int, after: int) -> Any:
    """The products of `short` with each window of `long`, which runs over by so many zeros."""

    def windows_of(signal: Any) -> Any:
        # On the tape, a plain signal is stored once, and its windows are a view of it.
        padded = np.concatenate([np.zeros(before), signal, np.zeros(after)])
        stored: Any = primitives.contiguous(as_tracer(padded, short))
        return sliding_window_view(stored, len(short))

    def products(signal: Any, weights: Any) -> Any:
        windows = windows_of(signal)
        if not before or weights.dtype.kind != "f" or np.isfinite(weights).all():
            return windows @ as_float(weights)
        # Zero times a weight that is not finite is NaN, so the padding must be left out.
        is_signal = np.pad(np.ones(len(signal), bool), (before, after))
        return np.sum(windows * weights, 1, where=sliding_window_view(is_signal, len(weights)))

    return in_dtype(products, dtype_of(long, short), long, short)


def _overhang(a: Any, v: Any, mode: Any) -> tuple[int, int]:
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise ValueError("the operands must be one-dimensional, and not empty")
    width = min(len(a), len(v))
    length = len(np.correlate(np.zeros(3), np.zeros(3), mode))  # NumPy knows the mode's spellings
    return {1: (0, 0), 3: (width // 2, (width - 1) // 2), 5: (width - 1, width - 1)}[length]


@numpy_function(np.correlate)
def correlate(a: Array, v: Array, mode: Any = "valid") -> Any:
    overhang = _overhang(a, v, mode)
    return _slide(a, v, *overhang) if len(a) >= len(v) else _slide(v, a, *overhang)[::-1].copy()


@numpy_function(np.convolve)
def convolve(a: Array, v: Array, mode: Any = "full") -> Any:
    a, v = np.atleast_1d(a, v)
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    return _slide(long, short[::-1], *_overhang(a, v, mode))
