"""The rules of scipy.integrate that work on samples."""

from typing import Any

import numpy as np
from scipy import integrate

from autodiff.library.numpy_functions.signatures import Array, ArrayOrNumber, numpy_function
from autodiff.library.scipy_functions.common import real


def _along_last(y: Any, x: Any, axis: int) -> tuple[Any, Any]:
    """The samples, and the steps between any points, with the axis of integration last."""
    y = np.moveaxis(y, axis, -1)
    if not y.shape[-1]:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        return y, None
    if x.ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@numpy_function(integrate.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: ArrayOrNumber = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@numpy_function(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: ArrayOrNumber = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    samples, steps = _along_last(y, x, axis)
    sums = samples[..., 1:] + samples[..., :-1]
    if steps is None:  # an array as dx broadcasts against the axes as they were given
        areas = np.cumsum(dx * np.moveaxis(sums, -1, axis) / 2, axis)
    else:
        areas = np.moveaxis(np.cumsum(steps * sums / 2, -1), -1, axis)
    if initial is None:
        return areas
    shape = list(areas.shape)
    shape[axis] = 1
    return np.concatenate([np.zeros(shape), areas], axis)


def _ratio(a: Any, b: Any) -> Any:
    """``a / b``, or zero as SciPy has it where two points coincide."""
    return np.where(b == 0, 0.0, a / b)


def _uneven_panels(left: Any, middle: Any, right: Any, first: Any, second: Any) -> Any:
    """The areas under parabolas, whose three points are these two steps apart."""
    width, skew = first + second, _ratio(first, second)
    weighted = (
        left * (2 - _ratio(1.0, skew))
        + middle * (width * _ratio(width, first * second))
        + right * (2 - skew)
    )
    return width / 6 * weighted


def _last_interval(y: Any, first: Any, second: Any) -> Any:
    """Its area under the parabola through the last three points, which are these steps apart."""
    return (
        _ratio(2 * second**2 + 3 * first * second, 6 * (first + second)) * y[..., -1]
        + _ratio(second**2 + 3 * first * second, 6 * first) * y[..., -2]
        - _ratio(second**3, 6 * first * (first + second)) * y[..., -3]
    )


@numpy_function(integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Any:
    if x is None and np.ndim(dx):  # for SciPy's own errors. It has one step for each integral.
        integrate.simpson(np.zeros(y.shape), dx=np.ones(dx.shape), axis=axis)
    y, steps = _along_last(y, x, axis)
    count, steps = y.shape[-1], None if steps is None else real(steps)
    end = count - 1 - (count - 1) % 2
    points = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    with np.errstate(all="ignore"):
        if count == 2:
            return 0.5 * (dx if steps is None else steps[..., 0]) * (y[..., 1] + y[..., 0])
        if steps is None:
            area = np.sum(points[0] + 4.0 * points[1] + points[2], axis=-1) * (dx / 3)
            return area if count % 2 else area + _last_interval(y, real(dx), real(dx))
        area = np.sum(_uneven_panels(*points, steps[..., 0:end:2], steps[..., 1:end:2]), axis=-1)
        return area if count % 2 else area + _last_interval(y, steps[..., -2], steps[..., -1])
