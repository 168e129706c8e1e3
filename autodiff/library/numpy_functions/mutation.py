"""Functions that write into an array that they are given."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.selection import along_axis, within
from autodiff.library.numpy_functions.signatures import Array, ArrayOrNumber, Given, numpy_function
from autodiff.tracing.indexing import stored
from autodiff.tracing.lifting import dtype_of, slots_in
from autodiff.tracing.tracers import TRUTH
from autodiff.tracing.ufuncs import convert, writable


def _assign_flat(target: Any, key: Any, values: Any) -> None:
    """``target.flat[key] = values``"""
    flat = target.flatten()
    flat[key] = values
    target[...] = flat.reshape(target.shape)


@numpy_function(np.copyto)
def copyto(
    dst: Given, src: ArrayOrNumber, casting: Any = "same_kind", where: ArrayOrNumber = True
) -> None:
    dst = writable(np.copyto, dst, src, where)
    np.copyto(np.zeros((), dst.dtype), np.zeros((), dtype_of(src)), casting)  # NumPy's own errors
    dst[...] = src if where is True else np.where(where, src, dst)


@numpy_function(np.fill_diagonal)
def fill_diagonal(a: Given, val: Array, wrap: bool = False) -> None:
    a = writable(np.fill_diagonal, a, val)
    if val.size:
        np.fill_diagonal(a.slots, slots_in(a.recording, stored(val, a.dtype)), wrap)


@numpy_function(np.put)
def put(a: Given, ind: Array, v: Array, mode: str = "raise") -> None:
    a = writable(np.put, a, ind, v)
    if v.size:
        _assign_flat(a, within(ind, a.size, mode).reshape(-1), np.resize(v, ind.size))


@numpy_function(np.put_along_axis)
def put_along_axis(arr: Given, indices: Array, values: Array, axis: int | None) -> None:
    arr = writable(np.put_along_axis, arr, indices, values)
    if axis is None:
        _assign_flat(arr, along_axis((arr.size,), indices, 0), values)
    else:
        arr[along_axis(arr.shape, indices, axis)] = values


def _mask_for(target: Any, mask: Any) -> Any:
    if mask.size != target.size:
        raise ValueError("mask and data must be the same size")
    return convert(mask, TRUTH).reshape(target.shape)


@numpy_function(np.putmask)
def putmask(a: Given, /, mask: Array, values: Array) -> None:
    a = writable(np.putmask, a, mask, values)
    if values.size:
        a[...] = np.where(_mask_for(a, mask), np.resize(values, a.shape), a)


@numpy_function(np.place)
def place(arr: Given, mask: Array, vals: Array) -> None:
    arr = writable(np.place, arr, mask, vals)
    mask = _mask_for(arr, mask)
    if not vals.size and np.any(mask):
        raise ValueError("Cannot insert from an empty array!")
    if vals.size:
        turn = np.take(vals, np.cumsum(mask) - 1, mode="wrap")
        arr[...] = np.where(mask, turn.reshape(arr.shape), arr)
