"""Weighted sums over a window that slides along any axes, and borders for it to run over."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.library.scipy_functions.common import times
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided, packed
from autodiff.tracing import primitives
from autodiff.tracing.lifting import locate, slots_in
from autodiff.tracing.loop_order import LARGE_ARRAY, loops_over
from autodiff.tracing.pieces import copied
from autodiff.tracing.tracers import FLOAT, TracedArray, Tracer
from autodiff.tracing.unlisted import array_at


def _folded(places: np.ndarray, period: int, turn: int) -> np.ndarray:
    return np.minimum(places % period, turn - places % period)


#: By the modes of ``np.pad``: where each of some places on an axis of `n` entries takes its value.
_SOURCES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "constant": lambda places, n: np.where((places < 0) | (places >= n), n, places),
    "edge": lambda places, n: np.clip(places, 0, n - 1),
    "wrap": lambda places, n: places % n,
    "symmetric": lambda places, n: _folded(places, 2 * n, 2 * n - 1),
    "reflect": lambda places, n: _folded(places, max(2 * n - 2, 1), 2 * n - 2),
}


def bordered(array: Any, widths: Sequence[tuple[int, int]], mode: str, fill: Any = 0.0) -> Any:
    """``np.pad`` of doubles, for any widths. A large array is copied in regular pieces."""
    if not any(map(any, widths)):
        return array
    operands = (array, fill) if mode == "constant" else (array,)
    is_traced = any(isinstance(one, Tracer) for one in operands)
    entries = array
    if is_traced:
        recording = primitives.recording_for(*operands)
        entries, fill = slots_in(recording, array), slots_in(recording, operands[-1])
    if mode == "constant":
        entries = np.pad(entries, (0, 1), constant_values=fill)
    parts = []
    for axis, ((before, after), n) in enumerate(zip(widths, array.shape, strict=True)):
        entries = entries.take(_SOURCES[mode](np.arange(-before, n + after), n), axis)
        cuts = sorted({0, before, before + n, before + n + after})
        parts.append(map(slice, cuts, cuts[1:]))
    if not is_traced:
        return entries
    pieces = itertools.product(*parts) if entries.size >= LARGE_ARRAY else [...]
    return TracedArray(recording, copied(recording, entries, pieces))


def _sums_of_products(array: Any, weights: Any, axes: Sequence[int]) -> Any:
    """In one instruction, which stores no product. In it, zero times anything is zero."""
    taps = tuple(weights.shape[axis] for axis in axes)
    lengths = [n - weights.shape[k] + 1 if k in axes else n for k, n in enumerate(array.shape)]
    others = tuple(1 if k in axes else n for k, n in enumerate(weights.shape))
    shape, still = np.broadcast_shapes(lengths, others), (0,) * len(taps)
    if not (isinstance(array, Tracer) or isinstance(weights, Tracer)):
        last = tuple(range(-len(axes), 0))
        plain = np.moveaxis(weights, axes, last).reshape(others + taps)
        return np.sum(times(sliding_window_view(array, taps, tuple(axes)), plain), last)
    recording = primitives.recording_for(array, weights)

    def spread(place: Strided, own: Sequence[int]) -> Strided:
        """With an axis in front for each that the window slides along."""
        along = [place.strides[axis] for axis in axes]
        strides = zip(taps + tuple(own), (*along, *place.strides), strict=True)
        return Strided(place.address, taps + shape, tuple(step * (n > 1) for n, step in strides))

    with recording as builder:
        windows = spread(locate(recording, builder, array, by_rows=True), lengths)
        factors = spread(locate(recording, builder, weights, by_rows=True), others)
        result = packed(recording.reserve(math.prod(shape)), shape)
        operands = Strided(result.address, taps + shape, still + result.strides), windows, factors
        loops = loops_over(taps + shape, operands)
        builder.emit(Op.AXPY, *(loops.operand(builder, one) for one in operands))
    return array_at(recording, result, FLOAT)


def is_finite(array: Any) -> bool:
    """Whether it is sure to be, by one pass and one guard."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.sum(array)))


def window_sums(
    array: Any, weights: Any, axes: Sequence[int] | None = None, *, skips_zeros: bool = False
) -> Any:
    """The sum of `weights` times each window that fits in `array`. Neither is empty.

    They have equally many axes, and broadcast along any that are not among `axes`. With
    `skips_zeros`, an infinity or a NaN does not count where its weight is zero.
    """
    sums = functools.partial(_sums_of_products, axes=range(array.ndim) if axes is None else axes)
    result = sums(array, weights)
    # NaN comes of zero times what is not finite, which the instruction has left out.
    if not is_finite(weights):
        result = np.where(sums(array == 0, ~np.isfinite(weights)), np.nan, result)
    may_be_zero = isinstance(weights, Tracer) or not weights.all()
    if may_be_zero and not skips_zeros and not is_finite(array):
        result = np.where(sums(~np.isfinite(array), weights == 0), np.nan, result)
    return result
