"""The functions of scipy.ndimage that read an image between its pixels, through a spline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from autodiff.library.numpy_functions.signatures import Array, UnsupportedError
from autodiff.library.scipy_functions.bases import Basis, combined
from autodiff.library.scipy_functions.common import either, everywhere, real
from autodiff.library.scipy_functions.image_calls import PADDING, image_function, one_pixel
from autodiff.library.scipy_functions.windows import bordered
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import INTEGER, Tracer
from autodiff.tracing.ufuncs import relabel

#: The prefilter is a product with a full matrix, whose order is at most this.
_LONGEST_AXIS = 4096
#: The pixels that SciPy adds on each side, in the modes for which its prefilter has no formula.
_MARGINS = {"nearest": 12, "grid-constant": 12}
#: How the coefficients go on beyond the image, where that is not as for a filter.
_BEYOND = PADDING | {"constant": "reflect", "wrap": "reflect"}
#: Whether a zoom of one skips the prefilter, which is inexact on a short axis.
_COPIES_UNZOOMED = ndimage.zoom([0.0, 1.0], 1, mode="reflect")[0] == 0


@image_function(ndimage.spline_filter1d)
def spline_filter1d(input: Array, order: int = 3, axis: int = -1, mode: str = "mirror") -> Any:
    if not holds_traced([input]):
        return ndimage.spline_filter1d(input, order, axis, mode=mode)
    ndimage.spline_filter1d(one_pixel(input), order, axis, mode=mode)
    if order < 2:
        return input.copy()
    if input.shape[axis] > _LONGEST_AXIS:
        raise UnsupportedError(f"a prefilter along more than {_LONGEST_AXIS} pixels")
    responses = ndimage.spline_filter1d(np.eye(input.shape[axis]), order, mode=mode)
    responses[abs(responses) < 1e-100] = 0.0  # or products would be subnormal, and slow
    return np.moveaxis(np.moveaxis(input, axis, -1) @ responses, -1, axis).copy()


def _folded(x: Any, n: int, mode: str) -> Any:
    """The place within `n` pixels that SciPy reads in place of each coordinate."""
    if mode in ("constant", "grid-constant", "nearest"):
        return x
    if n == 1:
        return np.zeros(x.shape)
    if mode == "grid-wrap":
        return x % n
    if mode == "wrap":  # in which the first pixel and the last are at one place
        return np.where(x < 0, n - 1 - -x % (n - 1), np.where(x > n - 1, x % (n - 1), x))
    margin = 0.0 if mode == "mirror" else 0.5
    period = 2 * (n - 1 + 2 * margin)
    turned = (x + margin) % period
    is_back = turned > period / 2
    if mode == "mirror":  # it leaves the first pixel beyond the end, which decides a tie
        is_back &= (x < 0) | (turned >= n)
    folded = np.where(is_back, period - turned, turned) - margin
    return np.where((x < 0) | (x > n - 1), folded, x)


def _cardinal_splines(x: Any, n: int, order: int) -> Basis:
    """Those that reach each place, numbered as in `n` pixels with a border of ``order + 1``."""
    x = x if order % 2 else x + 0.5
    whole = np.floor(x)
    part, values = x - whole, [1.0]
    for degree in range(1, order + 1):
        lower, values = values, [0.0]
        for j, one in enumerate(lower):
            share = one * (j + 1 - part) / degree
            values[-1:] = values[-1] + share, one - share
    first = np.clip(whole - order // 2 + order + 1, 0, n + order + 1)
    return Basis(
        relabel(first, INTEGER) if isinstance(first, Tracer) else first.astype(int), values
    )


def _sampled(
    image: Any, coordinates: Sequence[Any], order: int, mode: str, cval: Any, prefilter: bool
) -> Any:
    """`coordinates` has an array for each axis of the image, and those broadcast."""
    cval = real(cval)
    if not all(everywhere(np.isfinite(x)) and x.size for x in coordinates):
        raise UnsupportedError("coordinates that are not finite, or none")
    if prefilter and order > 1:
        margin = _MARGINS.get(mode, 0)
        image = bordered(image, [(margin, margin)] * image.ndim, PADDING[mode], cval)
        coordinates = [x + margin for x in coordinates]
        for axis in range(image.ndim):
            image = spline_filter1d(image, order, axis, mode)
    axes = list(zip(coordinates, image.shape, strict=True))
    result = combined(
        bordered(image, [(order + 1, order + 1)] * image.ndim, _BEYOND[mode], cval),
        [_cardinal_splines(_folded(x, n, mode), n, order) for x, n in axes],
    )
    if mode != "constant":
        return result
    return np.where(either(*((x < 0) | (x > n - 1) for x, n in axes)), cval, result)


@image_function(ndimage.map_coordinates)
def map_coordinates(
    input: Array,
    coordinates: Array,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    place = np.zeros(coordinates.shape[:1] + (1,) * (coordinates.ndim - 1))
    ndimage.map_coordinates(one_pixel(input), place, None, order, mode)
    return _sampled(input, list(real(coordinates)), order, mode, cval, prefilter)


def _places(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    return np.indices(shape, float, sparse=True)


@image_function(ndimage.shift)
def shift(
    input: Array,
    shift: Array,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    ndimage.shift(one_pixel(input), np.zeros(shift.shape)[()], None, order, mode)
    steps = np.broadcast_to(real(shift), input.ndim)
    coordinates = [x - step for x, step in zip(_places(input.shape), steps, strict=True)]
    return _sampled(input, coordinates, order, mode, cval, prefilter)


@image_function(ndimage.zoom)
def zoom(
    input: Array,
    zoom: Any,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    ndimage.zoom(
        one_pixel(input), np.full(np.shape(zoom), 2)[()], None, order, mode, grid_mode=grid_mode
    )
    if _COPIES_UNZOOMED and prefilter and np.all(np.equal(zoom, 1)):
        return input.copy()
    shape = np.rint(np.multiply(input.shape, zoom)).astype(int).tolist()
    coordinates = []
    for x, old, new in zip(_places(shape), input.shape, shape, strict=True):
        if grid_mode:
            coordinates.append((x + 0.5) * (old / max(new, 1)) - 0.5)
        else:
            coordinates.append(x * ((old - 1) / max(new - 1, 1)))
    return _sampled(input, coordinates, order, mode, cval, prefilter)


@image_function(ndimage.affine_transform)
def affine_transform(
    input: Array,
    matrix: Array,
    offset: Array = 0.0,
    output_shape: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Any:
    matrix, offset, n = real(matrix), real(offset), input.ndim
    places = _places(input.shape if output_shape is None else output_shape)
    stand_in = np.eye(*matrix.shape) if matrix.ndim == 2 else np.ones(matrix.shape)
    settings = np.zeros(offset.shape)[()], (1,) * len(places), None, order, mode
    ndimage.affine_transform(one_pixel(input), stand_in, *settings)
    if matrix.ndim == 2 and matrix.shape[1] == n + 1:
        if not everywhere(matrix[n:] == np.eye(n + 1)[n]):
            raise ValueError("The bottom row of a homogeneous transformation must be 0, ..., 0, 1")
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    rows = zip(matrix, np.broadcast_to(offset, n), strict=True)
    if matrix.ndim == 1:
        coordinates = [
            (x + start / step) * step for x, (step, start) in zip(places, rows, strict=True)
        ]
    else:
        coordinates = [sum(map(np.multiply, places, row), start) for row, start in rows]
    return _sampled(input, coordinates, order, mode, cval, prefilter)
