"""Choosing elements by masks and by indices, which may themselves be traced."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.interception.hook.calls import hooked
from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    Arrays,
    ArraysOrNumbers,
    Given,
    as_array,
    as_tracer,
    numpy_function,
)
from autodiff.tracing import indexing
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.primitives import rule
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH
from autodiff.tracing.ufuncs import convert


def subscript(array: Any, *key: Any) -> Any:
    """``array[key]``, whichever of them is traced."""
    return indexing.select(array, key) if holds_traced(key) else array[key]


@numpy_function(np.where)
def where(condition: ArrayOrNumber, x: ArrayOrNumber = None, y: ArrayOrNumber = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    dtype = FLOAT if getattr(x, "dtype", None) is FLOAT else dtype_of(x, y)
    if dtype is not FLOAT:
        x, y = indexing.stored(x, dtype), indexing.stored(y, dtype)
    return rule("where", condition, x, y, dtype=dtype)


@numpy_function(np.nonzero)
def nonzero(a: Array) -> Any:
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return indexing.nonzero(convert(a, TRUTH))


@numpy_function(np.flatnonzero)
def flatnonzero(a: Array) -> Any:
    return nonzero(a.reshape(-1))[0]


@numpy_function(np.extract)
def extract(condition: Array, arr: Array) -> Any:
    return take(arr, np.flatnonzero(condition))


@numpy_function(np.argwhere)
def argwhere(a: Array) -> Any:
    return np.stack(nonzero(np.atleast_1d(a)), -1)[:, : a.ndim]


def within(indices: Any, length: int, mode: str) -> Any:
    """Integer indices, wrapped or clipped if `mode` says so."""
    if indices.dtype.kind == "f" and indices.size:
        raise TypeError("Cannot cast indices from float64 to int64 according to the rule 'safe'")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    indices = convert(indices, INTEGER)
    if mode == "raise" or not length:
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@numpy_function(np.take)
def take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = a.reshape(-1) if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    return subscript(a, *[slice(None)] * axis, within(indices, a.shape[axis], mode)).copy()


def along_axis(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that takes `indices` along one axis, and goes straight through the others."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: list[Any] = list(np.indices(shape, sparse=True))
    key[normalize_axis_index(axis, len(shape))] = indices
    return tuple(key)


@numpy_function(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Any:
    arr = arr.reshape(-1) if axis is None else arr
    return subscript(arr, *along_axis(arr.shape, indices, axis or 0))


@numpy_function(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Any:
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(condition), axis)


@numpy_function(np.choose)
def choose(a: Array, choices: ArraysOrNumbers, *, mode: str = "raise") -> Any:
    dtype = dtype_of(*choices)
    choices = [indexing.stored(choice, dtype) for choice in choices]
    a, *choices = np.broadcast_arrays(within(a, len(choices), mode), *choices)
    if mode == "raise" and not np.all((a >= 0) & (a < len(choices))):
        raise ValueError("invalid entry in choice array")
    return take_along_axis(np.stack(choices), a[None], 0)[0]


@numpy_function(np.select)
def select(condlist: Arrays, choicelist: ArraysOrNumbers, default: ArrayOrNumber = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("the lists of cases and of conditions must be equally long, and not empty")
    if any(condition.dtype != TRUTH for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = dtype_of(*choicelist, default)
    default = as_array(indexing.stored(default, dtype))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, indexing.stored(choice, dtype), default)
    return default


@numpy_function(np.piecewise)
def piecewise(x: Array, condlist: Arrays, funclist: Given, *args: Given, **kw: Any) -> Any:
    if np.ndim(condlist) == 0 or (x.ndim and np.ndim(condlist[0]) == 0):
        condlist = [as_array(condlist)]
    conditions = [convert(condition, TRUTH) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(np.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise ValueError("there must be as many functions as conditions, or one more")
    result = as_tracer(np.zeros(x.shape or 1, x.dtype), x, *conditions, *funclist)
    for condition, piece in zip(map(np.atleast_1d, conditions), funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (chosen := subscript(np.atleast_1d(x), condition)).size:
            result[condition] = hooked(piece)(chosen, *args, **kw)
    return result.reshape(x.shape)


@numpy_function(np.unravel_index)
def unravel_index(indices: Array, shape: Any, order: str = "C") -> Any:
    lengths = np.atleast_1d(shape).tolist()[:: 1 if order == "F" else -1]
    indices, coordinates = within(indices, 0, "raise"), []
    if not np.all((indices >= 0) & (indices < math.prod(lengths))):
        raise ValueError(f"an index is out of bounds for an array of shape {shape}")
    for length in lengths:
        indices, coordinate = np.divmod(indices, length)
        coordinates.append(coordinate)
    return tuple(coordinates[:: 1 if order == "F" else -1])


@numpy_function(np.ravel_multi_index)
def ravel_multi_index(multi_index: Arrays, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    lengths = np.atleast_1d(dims).tolist()
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    axes, flat = list(zip(multi_index, lengths, modes, strict=True)), 0
    for coordinate, length, one in axes[:: -1 if order == "F" else 1]:
        coordinate = within(coordinate, length, one)
        if not np.all((coordinate >= 0) & (coordinate < length)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * length + coordinate
    return flat
