"""The ways from Python into a replay: one for any call, and shortcuts for the commonest.

A shortcut is for a flat x and a scalar function. Its caller must have checked that each array is a
vector of doubles, since Numba's own check would take a fifth of the shortest calls.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.structs import DONE, REQUEST_FIELDS, SHORT, dtype_of, request_at
from autodiff.native.compile import Kernel, helper, kernel
from autodiff.native.memory import call, get, scratch, struct_viewer

#: Room for a request, and for one double after it.
new_request = scratch(DOUBLE * (REQUEST_FIELDS + 1))


class Shortcut(NamedTuple):
    """All that a common call needs besides its arrays, so that Python passes one integer."""

    replay: int
    plan: int
    workspace: int
    live: int
    input_count: int


_shortcut_at = struct_viewer(dtype_of(Shortcut))


@helper
def _is_usable(vector: np.ndarray, length: int) -> bool:
    is_aligned = np.int64(vector.ctypes.data) % DOUBLE == 0
    return len(vector) == length and vector.strides[0] == DOUBLE and is_aligned


@helper
def _shortcut(address: int, x: np.ndarray, direction: Any, first: Any, second: Any) -> float:
    """The value. NaN sends the caller the long way, which finds out what the matter is."""
    shortcut, place = _shortcut_at(address), new_request()
    request, value = request_at(place), place + DOUBLE * REQUEST_FIELDS
    request.x, request.live, request.direction = x.ctypes.data, shortcut.live, direction
    request.value, request.first, request.second = value, first, second
    request.workspace, request.longest = shortcut.workspace, SHORT
    request.progress = 0
    if not _is_usable(x, shortcut.input_count):
        return math.nan
    return get(value) if call(shortcut.replay, shortcut.plan, place) == DONE else math.nan


def _value(shortcut: int, x: np.ndarray) -> float:
    return _shortcut(shortcut, x, 0, 0, 0)


def _gradient(shortcut: int, x: np.ndarray, gradient: np.ndarray) -> float:
    return _shortcut(shortcut, x, 0, np.int64(gradient.ctypes.data), 0)


def _hvp(shortcut: int, x: np.ndarray, v: np.ndarray, product: np.ndarray) -> float:
    if not _is_usable(v, len(x)):
        return math.nan
    return _shortcut(shortcut, x, np.int64(v.ctypes.data), 0, np.int64(product.ctypes.data))


def _any_call(
    replay: int,
    plan: int,
    workspace: int,
    live: int,
    x: np.ndarray,
    direction: np.ndarray,
    value: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> int:
    """The status. An array that the plan has no use for may be empty."""
    place = new_request()
    request = request_at(place)
    request.x, request.live, request.direction = x.ctypes.data, live, direction.ctypes.data
    request.value, request.first = value.ctypes.data, first.ctypes.data
    request.second, request.workspace, request.longest = second.ctypes.data, workspace, SHORT
    request.progress = 0
    return call(replay, plan, place)


def _both_ways(function: Any, signature: Any) -> tuple[Kernel, Kernel]:
    """A kernel that holds the GIL, and one that releases it."""
    return kernel(signature)(function), kernel(signature, nogil=True)(function)


_WORD = types.int64
_IN, _OUT = types.Array(types.float64, 1, "C", readonly=True), types.float64[::1]
_SPACED = types.Array(types.float64, 1, "A", readonly=True)
VALUE_SHORTCUTS = _both_ways(_value, types.float64(_WORD, _SPACED))
GRADIENT_SHORTCUTS = _both_ways(_gradient, types.float64(_WORD, _SPACED, _OUT))
HVP_SHORTCUTS = _both_ways(_hvp, types.float64(_WORD, _SPACED, _SPACED, _OUT))
ANY_CALL = _both_ways(_any_call, _WORD(*[_WORD] * 4, _IN, _IN, *[_OUT] * 3))
