"""The linear filters of scipy.ndimage. Those that are not compiled are recorded on top."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from scipy import ndimage

from autodiff.library.numpy_functions.signatures import Array
from autodiff.library.scipy_functions.common import detached, real
from autodiff.library.scipy_functions.image_calls import (
    PADDING,
    composite_filter,
    image_function,
    one_pixel,
)
from autodiff.library.scipy_functions.windows import bordered, is_finite, window_sums

#: SciPy takes weights to be zero, or to be equal, if they are so to within this.
_NEGLIGIBLE = np.finfo(float).eps


def _widths(taps: int, origin: int) -> tuple[int, int]:
    return taps // 2 + origin, (taps - 1) // 2 - origin


def _along(axis: int, ndim: int, widths: tuple[int, int]) -> list[tuple[int, int]]:
    return [widths if other == axis else (0, 0) for other in range(ndim)]


def _as_used(weights: Any, used: Any) -> Any:
    """The numbers `used`, with the derivative of `weights`, from which they differ negligibly."""
    return np.where(np.isfinite(weights), weights - detached(weights - used), used)


def _mirrored(weights: Any) -> Any:
    """Of weights that are even or odd about the middle one, SciPy reads only the first half."""
    half = len(weights) // 2
    if not half or not len(weights) % 2:
        return weights
    head, tail = weights[:half][::-1], weights[half + 1 :]
    is_even, is_odd = (~np.any(abs(gap) > _NEGLIGIBLE) for gap in (tail - head, tail + head))
    used = np.where(is_even, head, np.where(is_odd, -head, tail))
    return np.concatenate([weights[: half + 1], _as_used(tail, used)])


@image_function(ndimage.correlate1d)
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Any:
    ndimage.correlate1d(one_pixel(input), np.zeros(weights.shape), axis, None, mode, 0.0, origin)
    axis = normalize_axis_index(axis, input.ndim)
    widths = _along(axis, input.ndim, _widths(len(weights), origin))
    weights = _mirrored(real(weights)).reshape([sum(pair) + 1 for pair in widths])
    return window_sums(bordered(input, widths, PADDING[mode], real(cval)), weights)


@image_function(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Any:
    ndimage.uniform_filter1d(one_pixel(input), size, axis, None, mode, 0.0, origin)
    axis = normalize_axis_index(axis, input.ndim)
    widths = _along(axis, input.ndim, _widths(size, origin))
    padded = bordered(input, widths, PADDING[mode], real(cval))
    means = window_sums(padded, np.ones([sum(pair) + 1 for pair in widths])) / size
    if is_finite(padded):
        return means
    # SciPy keeps a running sum, which is NaN once it has had to subtract what is not finite.
    spoilt = ~np.isfinite(np.take(padded, np.arange(input.shape[axis]), axis))
    return np.where(np.cumsum(spoilt, axis) > spoilt, np.nan, means)


def _in_all_axes(
    original: Callable[..., Any],
    input: Array,
    weights: Array,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    **options: Any,
) -> Any:
    original(one_pixel(input), np.zeros(weights.shape), None, mode, 0.0, origin, **options)
    axes, origins = options.get("axes"), np.zeros(input.ndim, int)
    # SciPy heeds the order of the axes only for the origins, and only if some axis is left out.
    if axes is None or np.size(axes) == input.ndim:
        axes = range(input.ndim)
    axes = normalize_axis_tuple(axes, input.ndim)
    origins[list(axes)] = origin
    weights = np.expand_dims(real(weights), [k for k in range(input.ndim) if k not in axes])
    widths = list(map(_widths, weights.shape, origins.tolist()))
    if original is ndimage.convolve:
        weights, widths = np.flip(weights), [(after, before) for before, after in widths]
    weights = _as_used(weights, np.where(abs(weights) > _NEGLIGIBLE, weights, 0.0))
    return window_sums(
        bordered(input, widths, PADDING[mode], real(cval)), weights, skips_zeros=True
    )


for _function in (ndimage.correlate, ndimage.convolve):
    image_function(_function)(functools.partial(_in_all_axes, _function))
for _function in (
    ndimage.convolve1d, ndimage.gaussian_filter, ndimage.gaussian_filter1d,
    ndimage.gaussian_gradient_magnitude, ndimage.gaussian_laplace,
    ndimage.generic_gradient_magnitude, ndimage.generic_laplace, ndimage.laplace, ndimage.prewitt,
    ndimage.sobel, ndimage.spline_filter, ndimage.uniform_filter,
):  # fmt: skip
    composite_filter(_function)
