"""Functions that write into an array that they are given."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.selection import along_axis, within
from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    Given,
    as_array,
    numpy_function,
)
from autodiff.tracing.indexing import has_wrapped, stored
from autodiff.tracing.lifting import dtype_of, map_leaves, shown, slots_in
from autodiff.tracing.tracers import TRUTH
from autodiff.tracing.ufuncs import convert, writable


def _assign_flat(target: Any, key: Any, values: Any) -> None:
    """``target.flat[key] = values``"""
    flat = target.flatten()
    flat[key] = values
    target[...] = flat.reshape(target.shape)


def _values_for(target: Any, given: Any, write: Callable[[np.ndarray, Any], None]) -> Any:
    """`given` as an array. If it overflows the target's integers, NumPy's `write` may raise."""
    if target.dtype.kind in "iu" and has_wrapped(given, stored(given, target.dtype)):
        write(np.empty(target.shape, target.dtype), map_leaves(shown, given))
    return as_array(given)


@numpy_function(np.copyto)
def copyto(
    dst: Given, src: ArrayOrNumber, casting: Any = "same_kind", where: ArrayOrNumber = True
) -> None:
    dst = writable(np.copyto, dst, src, where)
    np.copyto(np.zeros((), dst.dtype), np.zeros((), dtype_of(src)), casting)  # NumPy's own errors
    _values_for(dst, src, functools.partial(np.copyto, casting=casting))
    dst[...] = src if where is True else np.where(where, src, dst)


@numpy_function(np.fill_diagonal)
def fill_diagonal(a: Given, val: Given, wrap: bool = False) -> None:
    a = writable(np.fill_diagonal, a, as_array(val))
    val = _values_for(a, val, np.fill_diagonal)
    if val.size:
        turns = np.zeros(a.shape, np.intp)
        np.fill_diagonal(turns, np.arange(1, val.size + 1), wrap)
        diagonal, slots = turns.nonzero(), slots_in(a.recording, stored(val, a.dtype))
        a.recording.store(a.slots, diagonal, slots.ravel()[turns[diagonal] - 1])


@numpy_function(np.put)
def put(a: Given, ind: Array, v: Given, mode: str = "raise") -> None:
    a = writable(np.put, a, ind, as_array(v))
    v = _values_for(a, v, lambda plain, values: np.put(plain, 0, values))
    if v.size:
        _assign_flat(a, within(ind, a.size, mode).reshape(-1), np.resize(v, ind.size))


@numpy_function(np.put_along_axis)
def put_along_axis(arr: Given, indices: Array, values: Given, axis: int | None) -> None:
    arr = writable(np.put_along_axis, arr, indices, as_array(values))
    if axis is None:
        _assign_flat(arr, along_axis((arr.size,), indices, 0), values)
    else:
        arr[along_axis(arr.shape, indices, axis)] = values


def _mask_for(target: Any, mask: Any) -> Any:
    if mask.size != target.size:
        raise ValueError("mask and data must be the same size")
    return convert(mask, TRUTH).reshape(target.shape)


@numpy_function(np.putmask)
def putmask(a: Given, /, mask: Array, values: Given) -> None:
    a = writable(np.putmask, a, mask, as_array(values))
    values = _values_for(a, values, lambda plain, new: np.putmask(plain, plain == plain, new))
    if values.size:
        a[...] = np.where(_mask_for(a, mask), np.resize(values, a.shape), a)


@numpy_function(np.place)
def place(arr: Given, mask: Array, vals: Given) -> None:
    arr = writable(np.place, arr, mask, as_array(vals))
    vals = _values_for(arr, vals, lambda plain, new: np.place(plain, plain == plain, new))
    mask = _mask_for(arr, mask)
    if not vals.size and np.any(mask):
        raise ValueError("Cannot insert from an empty array!")
    if vals.size:
        turn = np.take(vals, np.cumsum(mask) - 1, mode="wrap")
        arr[...] = np.where(mask, turn.reshape(arr.shape), arr)
