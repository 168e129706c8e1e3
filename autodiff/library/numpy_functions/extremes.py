"""Maxima and minima along any axes, and their places. None of them needs a guard."""

import functools
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.signatures import scalar_if_0d
from autodiff.native.ir_values import WIDTH
from autodiff.tracing import primitives
from autodiff.tracing.layout import is_evenly_spaced
from autodiff.tracing.lifting import traced
from autodiff.tracing.strides import as_stored
from autodiff.tracing.tracers import INTEGER

#: Up to this many terms are compared one by one, which fuses with the operations around it.
_FEW = 4


def _of_each_line(name: str, lines: Any, dtype: np.dtype) -> Any:
    """Reduce the last axis. The others go in the order of memory, and as one if they can."""
    order = as_stored(lines.slots, range(lines.ndim))
    by_columns = order[-1] != lines.ndim - 1 or lines.shape[-1] < WIDTH
    order.remove(lines.ndim - 1)
    lines = lines.transpose(*order, -1)
    rows = lines.reshape(-1, lines.shape[-1])
    rows = rows if is_evenly_spaced(rows.slots[:, 0]) else lines
    found = primitives.row_extremes(name, rows, by_columns=by_columns and rows.shape[-2] >= WIDTH)
    slots = found.slots.reshape(lines.shape[:-1]).transpose(np.argsort(order))
    return traced(found.recording, slots.copy(), dtype)


def extreme(ufunc: np.ufunc, a: Any, axes: tuple[int, ...]) -> Any:
    """``ufunc.reduce(a, axes)`` for `maximum`, `minimum`, `fmax` or `fmin`. `a` is not empty."""
    others = [axis for axis in range(a.ndim) if axis not in axes]
    a = a.transpose(*others, *as_stored(a.slots, axes))
    lines = a.reshape(*a.shape[: len(others)], -1)
    if lines.shape[-1] <= _FEW:
        return scalar_if_0d(functools.reduce(ufunc, np.moveaxis(lines, -1, 0)).copy())
    if len(axes) > 1 and not is_evenly_spaced(lines.slots[(0,) * len(others)]):
        # One axis after another is read in place, where all at once would have to be gathered.
        rest = extreme(ufunc, a, (a.ndim - 1,))
        return extreme(ufunc, rest, tuple(range(len(others), rest.ndim)))
    return _of_each_line(ufunc.__name__, lines, a.dtype)


def place_of_extreme(name: str, terms: Any) -> Any:
    """The "argmax" or "argmin" along the first axis: of the first extreme, or of the first NaN."""
    return _of_each_line(name, np.moveaxis(terms, 0, -1), INTEGER)
