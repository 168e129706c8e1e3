"""Functions of one array that only move its elements.

NumPy itself runs on the slots, so they cost no instruction and their views alias as NumPy's do.
"""

from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import byte_bounds, normalize_axis_index

from autodiff.interception.adoption.places import owner_of
from autodiff.interception.hook.calls import hooked
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    as_array,
    if_present,
    numpy_function,
    register,
)
from autodiff.tracing.complex_values import holds_complex, lift_any
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.promotion import with_sure_dtype
from autodiff.tracing.tracers import Tracer


def moved(function: Any, array: Array, /, *args: Any, **kwargs: Any) -> Any:
    """``function(array, ...)``, which only moves the elements of a tracer or an ndarray."""
    if not isinstance(array, Tracer):
        return function(array, *args, **kwargs)
    result = function(array.slots, *args, **kwargs)
    if isinstance(result, (list, tuple)):
        return type(result)(map(array.with_slots, result))
    return array.with_slots(result)


for _function in (
    np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to,
    np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis,
    np.rollaxis, np.flip, np.fliplr, np.flipud, np.rot90, np.roll, np.tile, np.repeat, np.delete,
    np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, *if_present("unstack"),
    np.diagonal, np.linalg.diagonal, np.copy, stride_tricks.sliding_window_view,
):  # fmt: skip
    register(_function, moved, _function)


@numpy_function(stride_tricks.as_strided)
def as_strided(
    x: Array, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    if strides is not None:
        if any(stride % x.itemsize for stride in strides):
            raise UnsupportedError("strides= that split an element")
        strides = [stride // x.itemsize * x.slots.itemsize for stride in strides]
    view = stride_tricks.as_strided(x.slots, shape, strides, subok, writeable)
    memory = owner_of(x.slots).ravel("K")
    (low, high), (start, end) = byte_bounds(view), byte_bounds(memory)
    if not view.size:
        return x.with_slots(view)
    if not start <= low <= high <= end:
        raise UnsupportedError("a view that reaches beyond the array")
    # Unlike NumPy's own view, this one knows the array that it belongs to.
    slots = np.ndarray(view.shape, view.dtype, memory, view.ctypes.data - start, view.strides)
    slots.flags.writeable = view.flags.writeable
    return x.with_slots(slots)


def _overlap(function: Any, a: Array, b: Array, /) -> bool:
    return isinstance(a, Tracer) and isinstance(b, Tracer) and function(a.slots, b.slots)


for _function in (np.shares_memory, np.may_share_memory):
    register(_function, _overlap, _function)


def _each(function: Any, *arrays: Array) -> Any:
    results = tuple(moved(function, array) for array in arrays)
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    register(_function, _each, _function)


def _together(function: Any, *arrays: Array, **options: Any) -> Any:
    """For a function with a result for each array. Plain arrays stay plain."""
    results = function(*(a.slots if isinstance(a, Tracer) else a for a in arrays), **options)
    return type(results)(
        a.with_slots(result) if isinstance(a, Tracer) else result
        for a, result in zip(arrays, results, strict=True)
    )


for _function in (np.broadcast_arrays, np.meshgrid):
    register(_function, _together, _function)


@numpy_function(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb") -> Any:
    if filt.ndim != 1:
        raise UnsupportedError("filt= of several axes")
    nonzero, places = filt != 0, np.arange(len(filt))
    start = np.min(np.where(nonzero, places, len(filt)), initial=len(filt))
    stop = np.max(np.where(nonzero, places + 1, 0), initial=0)
    return filt[
        int(start) if "f" in trim.lower() else 0 : int(stop) if "b" in trim.lower() else None
    ]


@numpy_function(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Given, **kwargs: Any) -> Any:
    axis = normalize_axis_index(axis, arr.ndim)
    lines, function = np.moveaxis(arr, axis, -1), hooked(func1d)
    if 0 in lines.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first, *others = (function(lines[at], *args, **kwargs) for at in np.ndindex(lines.shape[:-1]))
    each = [
        lift_any(result) if holds_complex([result]) else as_array(result)
        for result in (with_sure_dtype(first), *others)
    ]
    results = np.stack(each).astype(dtype_of(each[0]))  # NumPy goes by the first
    inner = results.ndim - 1
    results = results.reshape(lines.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, range(-inner, 0), range(axis, axis + inner))


@numpy_function(np.apply_over_axes)
def apply_over_axes(func: Any, a: Array, axes: Any) -> Any:
    for axis in np.atleast_1d(axes).tolist():
        axis += a.ndim if axis < 0 else 0
        result = hooked(func)(a, axis)
        result = result if result.ndim == a.ndim else np.expand_dims(result, axis)
        if result.ndim != a.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        a = result
    return a


@numpy_function(np.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)
