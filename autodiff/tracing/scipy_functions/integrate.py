"""The rules of scipy.integrate that work on samples."""

from typing import Any

import numpy as np
from scipy import integrate

from autodiff.tracing.numpy_functions.arguments import Array, Operand, numpy_function
from autodiff.tracing.scipy_functions.common import real


def _along_last(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples and the steps between them, with the axis of integration last."""
    y = np.moveaxis(real(y), axis, -1)
    if not y.shape[-1]:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        return y, real(dx) * np.ones(y.shape[-1] - 1)
    if x.ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    x = real(x) if x.ndim == 1 else np.moveaxis(real(x), axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@numpy_function(integrate.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@numpy_function(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    y, steps = _along_last(y, x, dx, axis)
    areas = np.cumsum(steps / 2 * (y[..., 1:] + y[..., :-1]), axis=-1)
    if initial is not None:
        areas = np.concatenate([np.zeros((*areas.shape[:-1], 1)), areas], axis=-1)
    return np.moveaxis(areas, -1, axis)


def _ratio(a: Any, b: Any) -> Any:
    """``a / b``, or zero as SciPy has it where two points coincide."""
    return np.where(b == 0, 0.0, a / b)


@numpy_function(integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Operand = 1.0, axis: int = -1) -> Any:
    y, steps = _along_last(y, x, dx, axis)
    count = y.shape[-1]
    if count < 3:
        return np.sum(steps / 2 * (y[..., 1:] + y[..., :-1]), axis=-1)
    end = count - 1 - (count - 1) % 2
    with np.errstate(all="ignore"):
        first, second = steps[..., 0:end:2], steps[..., 1:end:2]
        width, skew = first + second, _ratio(first, second)
        panels = (
            (2 - _ratio(1.0, skew)) * y[..., 0:end:2]
            + width * _ratio(width, first * second) * y[..., 1:end:2]
            + (2 - skew) * y[..., 2 : end + 1 : 2]
        )
        area = np.sum(width / 6 * panels, axis=-1)
        if count % 2:
            return area
        # The interval that is left over lies under the parabola through the last three points.
        first, second = steps[..., -2], steps[..., -1]
        return (
            area
            + _ratio(second * (2 * second + 3 * first), 6 * (first + second)) * y[..., -1]
            + _ratio(second * (second + 3 * first), 6 * first) * y[..., -2]
            - _ratio(second**3, 6 * first * (first + second)) * y[..., -3]
        )
