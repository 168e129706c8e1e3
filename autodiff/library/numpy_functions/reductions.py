"""Reductions and scans, in a number of instructions that is at most logarithmic in the length."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.library.numpy_functions.extremes import extreme, place_of_extreme
from autodiff.library.numpy_functions.ranges import is_in_range, running_products
from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    UnsupportedError,
    as_dtype,
    as_tracer,
    if_present,
    in_dtype,
    numpy_function,
    register,
    scalar_if_0d,
)
from autodiff.tracing import primitives
from autodiff.tracing.dtypes import NARROW
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH
from autodiff.tracing.ufuncs import convert, relabel

_EXTREMES = frozenset({np.maximum, np.minimum, np.fmax, np.fmin})
_LOGICAL = frozenset({np.logical_and, np.logical_or, np.logical_xor})
#: The ufuncs whose operands may be taken in any order and grouping.
_REORDERABLE = _EXTREMES | _LOGICAL | {
    np.add, np.multiply, np.logaddexp, np.logaddexp2, np.hypot,
}  # fmt: skip


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    """The axes that a reduction's `axis` stands for."""
    if axis is None or (not a.ndim and axis in (0, -1)):
        return tuple(range(a.ndim))
    return normalize_axis_tuple(axis, a.ndim)


def merged_first(a: Any, axes: tuple[int, ...]) -> Any:
    """`a` with these axes made into one, which comes first."""
    others = [axis for axis in range(a.ndim) if axis not in axes]
    count = math.prod(a.shape[axis] for axis in axes)
    return a.transpose(*sorted(axes), *others).reshape(count, *(a.shape[axis] for axis in others))


def kept(result: Any, a: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """The `result` of a reduction of `a`, with the reduced axes put back if they are wanted."""
    if not (keepdims and a.ndim):
        return result
    return result.reshape([1 if axis in axes else length for axis, length in enumerate(a.shape)])


def _accumulator(ufunc: np.ufunc, dtype: np.dtype) -> np.dtype:
    if ufunc in _LOGICAL:
        return TRUTH
    if dtype.kind == "f":
        return FLOAT
    if ufunc in (np.add, np.multiply):
        return np.dtype(np.uint64) if dtype.kind == "u" else INTEGER
    result = ufunc.reduce(np.ones(2, dtype)).dtype
    if result in NARROW:
        raise UnsupportedError(f"a result of dtype {result}")
    return result


def _total(a: Any, axes: tuple[int, ...]) -> Any:
    if a.dtype.kind in "fb":
        return primitives.total(a, axes, FLOAT if a.dtype.kind == "f" else INTEGER)
    return in_dtype(lambda a: primitives.total(a, axes), _accumulator(np.add, a.dtype), a)


def by_halves(ufunc: np.ufunc, a: Any) -> Any:
    """Reduce the first axis. Ties share their weight, and a product is exact at its zeros."""
    odd_ones = []
    while len(a) > 1:
        half = len(a) // 2
        if len(a) % 2:
            odd_ones.append(a[-1])
        a = ufunc(a[:half], a[half : 2 * half])
    return functools.reduce(ufunc, odd_ones, a[0].copy())


def _is_tiny(a: Any, axes: tuple[int, ...]) -> bool:
    """Whether `by_halves`, which compiles in line, is quicker than the call of a kernel."""
    return a.size <= 256 and math.prod(a.shape[axis] for axis in axes) <= 16


def _reordered(ufunc: np.ufunc, terms: Any) -> Any:
    """`by_halves`, unless that takes a product out of range where NumPy's order would not."""
    result = by_halves(ufunc, terms)
    if _may_leave_range(ufunc, terms) and not is_in_range(result):
        return running_products(functools.partial(scan, ufunc), terms)[-1]
    return result


def _may_leave_range(ufunc: np.ufunc, terms: Any) -> bool:
    return ufunc is np.multiply and terms.dtype == FLOAT and len(terms) > 2 and terms.size > 0


def reduce(
    ufunc: np.ufunc,
    array: Array,
    axis: Any = 0,
    *,
    keepdims: bool = False,
    initial: ArrayOrNumber = None,
    where: ArrayOrNumber = True,
) -> Any:
    """``ufunc.reduce``"""
    a = as_tracer(array, initial, where)
    axes, dtype = axes_of(a, axis), _accumulator(ufunc, a.dtype)
    if initial is not None:
        initial = convert(initial, dtype)
    if where is not True:
        if ufunc not in _REORDERABLE:
            raise UnsupportedError("where=")
        neutral = initial if ufunc.identity is None else dtype.type(ufunc.identity)
        if neutral is None:
            ufunc.reduce(np.zeros(1), where=[False])  # NumPy's own error
        a = np.where(np.broadcast_to(where, a.shape), a, neutral)
    if ufunc is np.add:
        result = _total(a, axes)
    elif ufunc is np.logical_or:
        result = rule("greater", _total(convert(a, TRUTH), axes), 0.0, dtype=TRUTH)
    elif ufunc is np.logical_and:
        result = rule("equal", _total(np.logical_not(a), axes), 0.0, dtype=TRUTH)
    elif ufunc in _EXTREMES and a.size and not _is_tiny(a, axes):
        result = extreme(ufunc, convert(a, dtype), axes)
    else:
        if len(axes) > 1 and ufunc not in _REORDERABLE:
            ufunc.reduce(np.ones((1, 1)), axis=None)  # NumPy's own error
        terms = merged_first(convert(a, dtype), axes)
        if not len(terms):
            start = ufunc.reduce(np.empty(0, dtype)) if initial is None else initial
            result = convert(as_tracer(np.broadcast_to(start, terms.shape[1:]), a), dtype)
        elif ufunc in _REORDERABLE and initial is None:
            result = _reordered(ufunc, terms)
            if len(terms) == 1 and ufunc is np.hypot:
                result = abs(result)
        elif ufunc in _REORDERABLE:
            result = ufunc(initial, _reordered(ufunc, terms))
        else:
            result = functools.reduce(ufunc, [*terms] if initial is None else [initial, *terms])
        return kept(scalar_if_0d(result.copy()), a, axes, keepdims)
    return kept(result if initial is None else ufunc(initial, result), a, axes, keepdims)


def _reduction(
    ufunc: np.ufunc,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayOrNumber = None,
    where: ArrayOrNumber = True,
) -> Any:
    return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)


for _function, _ufunc in (
    (np.prod, np.multiply), (np.all, np.logical_and), (np.any, np.logical_or),
    (np.max, np.maximum), (np.amax, np.maximum), (np.min, np.minimum), (np.amin, np.minimum),
    (np.nanmax, np.fmax), (np.nanmin, np.fmin),
):  # fmt: skip
    register(_function, _reduction, _ufunc)


@numpy_function(np.sum)
def sum_(
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayOrNumber = None,
    where: ArrayOrNumber = True,
) -> Any:
    if axis is None and initial is None and where is True and not keepdims:
        return _total(a, tuple(range(a.ndim)))
    return reduce(np.add, a, axis, keepdims=keepdims, initial=initial, where=where)


@numpy_function(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(convert(a, TRUTH), axis, keepdims=keepdims)


@numpy_function(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _first_extreme(name: str, a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = axes_of(a, axis if axis is None else operator.index(axis))
    if not a.size:
        return getattr(np, name)(np.empty(a.shape), axis, keepdims=keepdims)  # or NumPy's error
    return kept(place_of_extreme(name, merged_first(a, axes)), a, axes, keepdims)


register(np.argmax, _first_extreme, "argmax")
register(np.argmin, _first_extreme, "argmin")


def scan(ufunc: np.ufunc, a: Any) -> Any:
    """Accumulate along the first axis: pairs first, and then what lies between them."""
    result = a.copy()
    if len(a) <= 4 or ufunc not in _REORDERABLE:
        for i in range(1, len(a)):
            result[i] = ufunc(result[i - 1], a[i])
    else:
        result[1::2] = scan(ufunc, ufunc(a[:-1:2], a[1::2]))
        result[2::2] = ufunc(result[1:-1:2], a[2::2])
    return result


def accumulate(ufunc: np.ufunc, array: Array, axis: int = 0) -> Any:
    """``ufunc.accumulate``"""
    if not array.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis, dtype = normalize_axis_index(axis, array.ndim), _accumulator(ufunc, array.dtype)
    if ufunc is np.add and array.size:
        lines = array.swapaxes(axis, -1)
        sums = primitives.cumulative_sum(lines.reshape(-1, lines.shape[-1]))
        sums = relabel(sums, dtype) if array.dtype == TRUTH else as_dtype(sums, dtype)
        result = sums.reshape(lines.shape).swapaxes(axis, -1)
    else:
        terms = convert(array, dtype).swapaxes(axis, 0)
        result = scan(ufunc, terms)
        if _may_leave_range(ufunc, terms) and not is_in_range(result):
            result = running_products(functools.partial(scan, ufunc), terms)
        result = result.swapaxes(axis, 0)
    return primitives.laid_out_like(result, array)


def _running(ufunc: np.ufunc, a: Array, axis: int | None = None) -> Any:
    return accumulate(ufunc, a.reshape(-1) if axis is None or not a.ndim else a, axis or 0)


register(np.cumsum, _running, np.add)
register(np.cumprod, _running, np.multiply)


def _cumulative(
    ufunc: np.ufunc, x: Array, /, *, axis: int | None = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension, axis is required.")
    result = _running(ufunc, x, axis)
    return np.insert(result, 0, ufunc.identity, axis or 0) if include_initial else result


for _function in if_present("cumulative_sum", "cumulative_prod"):
    register(_function, _cumulative, np.add if _function.__name__.endswith("sum") else np.multiply)
