"""The convolutions and the linear filter of scipy.signal, on vectors."""

from typing import Any

import numpy as np
from scipy import signal

from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_tracer,
    numpy_function,
)
from autodiff.library.scipy_functions.common import detached, everywhere, real


def _require_vectors(*arrays: Any) -> None:
    for array in arrays:
        if array.ndim != 1 or not array.size:
            raise UnsupportedError(f"an array of shape {array.shape}")


def _convolution(first: Any, second: Any, mode: Any) -> Any:
    if mode != "same":
        return np.convolve(first, second, mode)
    start = (len(second) - 1) // 2  # NumPy's result is as long as the longer, and this as the first
    return np.convolve(first, second)[start : start + len(first)]


@numpy_function(signal.convolve)
def convolve(in1: Array, in2: Array, mode: Any = "full", method: str = "auto") -> Any:
    _require_vectors(in1, in2)
    signal.convolve([1.0], [1.0], mode, method)  # for SciPy's own errors
    if method == "auto":
        method = signal.choose_conv_method(np.zeros(len(in1)), np.zeros(len(in2)), mode)
    result = _convolution(in1, in2, mode)
    if method != "fft" or result.dtype.kind != "f" or 1 in (len(in1), len(in2)):
        return result
    # A Fourier transform spreads an infinity or a NaN over the whole result.
    with np.errstate(invalid="ignore"):
        return result + detached(np.sum(0.0 * in1) + np.sum(0.0 * in2))


def _transformable(*arrays: Any) -> list[Any]:
    """In doubles, unless one has a single entry: SciPy then only multiplies, in their own dtype."""
    return [a if any(one.size == 1 for one in arrays) else real(a) for a in arrays]


@numpy_function(signal.fftconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full") -> Any:
    in1, in2 = _transformable(in1, in2)
    return convolve(in1, in2, mode, "fft")


@numpy_function(signal.oaconvolve)
def oaconvolve(in1: Array, in2: Array, mode: str = "full") -> Any:
    in1, in2 = _transformable(in1, in2)
    return convolve(in1, in2, mode, "direct")


@numpy_function(signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Any:
    _require_vectors(in1, in2)
    return convolve(in1, in2[::-1], mode, method)


@numpy_function(signal.lfilter)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    b, a, x = np.atleast_1d(real(b)), np.atleast_1d(real(a)), real(x)
    _require_vectors(b, a, x)
    order = max(len(a), len(b)) - 1
    initial = None if zi is None else np.zeros(zi.shape)
    signal.lfilter(np.ones(len(b)), np.ones(len(a)), [1.0], axis, initial)  # for SciPy's own errors
    if len(a) > 1 and not everywhere(a[0] != 0):
        raise ValueError("The first coefficient of the denominator must not be zero.")
    # Past the end of the signal, the same sums are the filter's final state.
    sums = np.pad(np.convolve(x, b / a[0]), (0, order + 1 - len(b)))
    if zi is not None:
        sums = sums + np.pad(real(zi), (0, len(x)))
    if len(a) > 1:
        terms, feedback = list(as_tracer(sums, a)), list(a[1:] / a[0])
        for step in range(len(x)):
            for lag, weight in enumerate(feedback, start=1):
                terms[step + lag] = terms[step + lag] - weight * terms[step]
        sums = np.stack(terms)
    return sums[: len(x)] if zi is None else (sums[: len(x)], sums[len(x) :])
