"""The linear filters of scipy.signal that feed their output back, and those recorded on top."""

from typing import Any

import numpy as np
from scipy import signal

from autodiff.library.numpy_functions.as_written import record_as_written
from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_tracer,
    numpy_function,
)
from autodiff.library.scipy_functions.common import everywhere, real
from autodiff.library.scipy_functions.windows import bordered, window_sums


def _filtered(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """The output and the final state, along the first axis. The first of `a` is taken to be one."""
    order, others = max(len(a), len(b)) - 1, [(0, 0)] * (x.ndim - 1)
    if x.ndim == 1:
        sums = np.convolve(x, b)
    else:
        padded = bordered(x, [(len(b) - 1, len(b) - 1), *others], "constant")
        sums = window_sums(padded, b[::-1].reshape(-1, *[1] * len(others)), [0])
    # Past the end of the signal, the same sums are the filter's final state.
    sums = np.pad(sums, [(0, order + 1 - len(b)), *others])
    if state is not None:
        sums = sums + np.pad(state, [(0, len(x)), *others])
    if len(a) > 1:
        terms, feedback = list(as_tracer(sums, a)), list(a[1:])
        for step in range(len(x)):
            for lag, weight in enumerate(feedback, start=1):
                terms[step + lag] = terms[step + lag] - weight * terms[step]
        sums = np.stack(terms)
    return sums[: len(x)], sums[len(x) :]


def _stand_ins(x: Any, axis: int, zi: Any) -> tuple[Any, ...]:
    """Arguments with which SciPy raises its own errors, and has a single step to take."""
    if not x.size or not x.ndim:
        raise UnsupportedError(f"an array of shape {x.shape}")
    shape = list(x.shape)
    shape[axis if -x.ndim <= axis < x.ndim else 0] = 1
    return np.zeros(shape), axis, None if zi is None else np.zeros(zi.shape)


@numpy_function(signal.lfilter)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    b, a = np.atleast_1d(real(b)), np.atleast_1d(real(a))
    signal.lfilter(np.ones(b.shape), np.ones(a.shape), *_stand_ins(x, axis, zi))
    if len(a) > 1 and not everywhere(a[0] != 0):
        raise ValueError("The first coefficient of the denominator must not be zero.")
    state = None if zi is None else np.moveaxis(real(zi), axis, 0)
    y, state = _filtered(b / a[0], a / a[0], np.moveaxis(real(x), axis, 0), state)
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(state, 0, axis))


@numpy_function(signal.lfilter_zi)
def lfilter_zi(b: Array, a: Array) -> Any:
    """The state that stays as it is while the input is one."""
    b, a = np.atleast_1d(real(b)), np.atleast_1d(real(a))
    if max(a.ndim, b.ndim) > 1 or min(len(a), len(b)) < 1 or (count := max(len(a), len(b))) < 2:
        raise UnsupportedError(f"coefficients of shapes {b.shape} and {a.shape}")
    if not everywhere((a[0] != 0) & (np.sum(a) != 0)):
        raise UnsupportedError("a denominator whose first coefficient or sum is zero")
    b, a = (np.pad(one / a[0], (0, count - len(one))) for one in (b, a))
    return np.cumsum((b - np.sum(b) / np.sum(a) * a)[:0:-1])[::-1].copy()


@numpy_function(signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    sections = np.atleast_2d(real(sos))
    signal.sosfilt(np.ones(sections.shape), *_stand_ins(x, axis, zi))
    if not everywhere(sections[:, 3] == 1):
        raise ValueError("sos[:, 3] should be all ones")
    y, states = np.moveaxis(real(x), axis, 0), []
    for k, section in enumerate(sections):
        state = None if zi is None else np.moveaxis(real(zi)[k], axis, 0)
        y, state = _filtered(section[:3], section[3:], as_tracer(y, sos, zi), state)
        states.append(np.moveaxis(state, 0, axis))
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.stack(states))


record_as_written(signal.filtfilt, signal.savgol_filter, signal.sosfiltfilt)
