"""The convolutions and correlations of scipy.signal.

Whatever the method, the sums are direct unless a Fourier transform is both allowed and quicker.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import fft, signal

from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    in_dtype,
    numpy_function,
)
from autodiff.library.scipy_functions.common import detached, real
from autodiff.library.scipy_functions.windows import bordered, window_sums
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.ufuncs import cast

#: A convolution by transforms of size n takes about as long as this many times n log2(n) products.
_TRANSFORM_COST = 30
#: The mode of ``np.pad`` for each name of a boundary.
_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap",
    "symm": "symmetric", "symmetric": "symmetric",
}  # fmt: skip


def _check(original: Callable[..., Any], in1: Any, in2: Any, *settings: Any) -> None:
    """Raise SciPy's own errors, by a call on small arrays whose lengths compare as these do."""
    if not (in1.size and in2.size):
        raise UnsupportedError("an empty array")
    ranks = {n: rank for rank, n in enumerate(sorted({1, *in1.shape, *in2.shape}), start=1)}
    original(*(np.ones([ranks[n] for n in one.shape]) for one in (in1, in2)), *settings)


def _overhang(mode: str, taps: int) -> tuple[int, int]:
    """How far the reversed kernel of a convolution reaches beyond each end of the signal."""
    return {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2)}.get(mode, (0, 0))


def _are_swapped(in1: Any, in2: Any, mode: str, axes: Sequence[int]) -> bool:
    """Whether the second has to be the signal, since only the first fits into it."""
    return mode == "valid" and any(in1.shape[axis] < in2.shape[axis] for axis in axes)


def _convolution(in1: Any, in2: Any, mode: Any, axes: Sequence[int]) -> Any:
    """Along `axes`. Along the others, the two broadcast."""
    if mode == "same":  # the result has the shape of the first, even where that has length one
        for axis, (n, taps) in enumerate(zip(in1.shape, in2.shape, strict=True)):
            if n == 1 and axis not in axes:
                in2 = np.take(in2, [(taps - 1) // 2], axis)
    if not axes:
        return in1 * in2
    if in1.ndim == 1 and (mode != "same" or len(in1) >= len(in2)):
        return np.convolve(in1, in2, mode)
    if _are_swapped(in1, in2, mode, axes) or (mode == "full" and in2.size > in1.size):
        in1, in2 = in2, in1
    widths = [_overhang(mode, n) if axis in axes else (0, 0) for axis, n in enumerate(in2.shape)]

    def sums(image: Any, kernel: Any) -> Any:
        return window_sums(bordered(real(image), widths, "constant"), real(kernel), axes)

    return in_dtype(sums, dtype_of(in1, in2), in1, np.flip(in2, tuple(axes)))


def _transformed_axes(in1: Any, in2: Any, axes: Any) -> list[int]:
    """Along an axis where either has one entry, SciPy only multiplies."""
    axes = range(in1.ndim) if axes is None or not in1.ndim else normalize_axis_tuple(axes, in1.ndim)
    return [axis for axis in axes if 1 not in (in1.shape[axis], in2.shape[axis])]


def _by_transforms(in1: Any, in2: Any, mode: str, axes: list[int]) -> Any:
    """The convolution of two arrays of doubles; None if the direct sums would be quicker."""
    if not axes or any(one.dtype.kind != "f" for one in (in1, in2)):
        return None
    pairs = [(in1.shape[axis], in2.shape[axis]) for axis in axes]
    lengths = [fft.next_fast_len(m + n - 1) for m, n in pairs]
    products = math.prod(
        (abs(m - n) + 1 if mode == "valid" else max(m, n)) * min(m, n) for m, n in pairs
    )
    if products <= _TRANSFORM_COST * (size := math.prod(lengths)) * math.log2(size):
        return None
    first, second = (np.fft.rfftn(real(one), lengths, axes) for one in (in1, in2))
    whole, parts = np.fft.irfftn(first * second, lengths, axes), []
    for axis, (m, n) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        full, valid = (m + n - 1, abs(m - n) + 1) if axis in axes else (max(m, n),) * 2
        kept = {"full": full, "same": m, "valid": valid}[mode]
        parts.append(slice(start := (full - kept) // 2, start + kept))
    return whole[tuple(parts)].copy()


def _as_if_transformed(in1: Any, in2: Any, mode: str, axes: list[int]) -> Any:
    """A Fourier transform spreads an infinity or a NaN all along its axes."""
    if (result := _by_transforms(in1, in2, mode, axes)) is not None:
        return result
    result = _convolution(in1, in2, mode, axes)
    if not axes or result.dtype.kind != "f":
        return result
    with np.errstate(invalid="ignore"):
        marks = (np.sum(0.0 * one, tuple(axes), keepdims=True) for one in (in1, in2))
        return result + detached(_convolution(next(marks), next(marks), mode, []))


@numpy_function(signal.convolve)
def convolve(in1: Array, in2: Array, mode: Any = "full", method: str = "auto") -> Any:
    _check(signal.convolve, in1, in2, mode, method)
    if method == "auto" and in1.ndim:
        method = signal.choose_conv_method(np.zeros(in1.shape), np.zeros(in2.shape), mode)
    if method == "fft":
        return _as_if_transformed(in1, in2, mode, _transformed_axes(in1, in2, None))
    return _convolution(in1, in2, mode, range(in1.ndim))


@numpy_function(signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(in2), mode, method)


@numpy_function(signal.fftconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Any:
    _check(signal.fftconvolve, in1, in2, mode, axes)
    if axes := _transformed_axes(in1, in2, axes):
        in1, in2 = real(in1), real(in2)
    return _as_if_transformed(in1, in2, mode, axes)


@numpy_function(signal.oaconvolve)
def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Any:
    _check(signal.oaconvolve, in1, in2, mode, axes)
    if axes := _transformed_axes(in1, in2, axes):
        in1, in2 = real(in1), real(in2)
    result = _by_transforms(in1, in2, mode, axes)
    return _convolution(in1, in2, mode, axes) if result is None else result


def _on_a_plane(
    image: Any, kernel: Any, widths: list[tuple[int, int]], boundary: str, fill: Any
) -> Any:
    if boundary not in _BOUNDARIES:
        raise UnsupportedError(f"boundary={boundary!r}")
    dtype, mode = dtype_of(image, kernel), _BOUNDARIES[boundary]
    fill = cast(np.reshape(fill, ()), dtype) if mode == "constant" else np.zeros(())

    def sums(image: Any, kernel: Any, fill: Any) -> Any:
        return window_sums(bordered(real(image), widths, mode, real(fill)), real(kernel))

    return in_dtype(sums, dtype, image, kernel, fill)


@numpy_function(signal.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Any:
    _check(signal.convolve2d, in1, in2, mode, boundary, np.zeros(np.shape(fillvalue)))
    if _are_swapped(in1, in2, mode, (0, 1)):
        in1, in2 = in2, in1
    widths = [_overhang(mode, taps) for taps in in2.shape]
    return _on_a_plane(in1, np.flip(in2), widths, boundary, fillvalue)


@numpy_function(signal.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Any:
    _check(signal.correlate2d, in1, in2, mode, boundary, np.zeros(np.shape(fillvalue)))
    if _are_swapped(in1, in2, mode, (0, 1)):
        in1, in2 = np.flip(in2), np.flip(in1)
    widths = [_overhang(mode, taps)[::-1] for taps in in2.shape]
    return _on_a_plane(in1, in2, widths, boundary, fillvalue)
