"""Functions that put the elements of several arrays, or of an array and zeros, into a new one."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.shapes import moved
from autodiff.library.numpy_functions.signatures import (
    Array,
    Arrays,
    Given,
    UnsupportedError,
    as_array,
    numpy_function,
    register,
)
from autodiff.tape.operands import ZERO
from autodiff.tracing.complex_values import from_parts, holds_complex, part_of_each
from autodiff.tracing.lifting import rearrange
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements_method
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.ufuncs import cast, convert

_function: Any


def _joined(function: Any, tup: Arrays) -> Any:
    return rearrange(function, tup)


for _function in (np.hstack, np.vstack, np.dstack, np.column_stack):
    register(_function, _joined, _function)


def _joined_along(function: Any, arrays: Arrays, axis: int | None = 0) -> Any:
    return rearrange(lambda slots: function(slots, axis), arrays)


for _function in (np.concatenate, np.stack):
    register(_function, _joined_along, _function)


@numpy_function(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Any:
    return rearrange(lambda old, new: np.append(old, new, axis), arr, values)


@numpy_function(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Any:
    values = cast(values, arr.dtype)
    return rearrange(lambda old, new: np.insert(old, obj, new, axis), arr, values)


@numpy_function(np.block)
def block(arrays: Given) -> Any:
    leaves = []

    def numbered(nest: Any) -> Any:
        if isinstance(nest, tuple):
            raise TypeError("Only lists can be used to arrange blocks, and not tuples")
        if isinstance(nest, list):
            return [numbered(part) for part in nest]
        leaves.append(as_array(nest))
        return len(leaves) - 1

    def filled(nest: Any, slots: tuple[np.ndarray, ...]) -> Any:
        return [filled(part, slots) for part in nest] if isinstance(nest, list) else slots[nest]

    layout = numbered(arrays)
    return rearrange(lambda *slots: np.block(filled(layout, slots)), *leaves)


def _among_zeros(function: Any, array: Array, /, *args: Any, **kwargs: Any) -> Any:
    return array.with_slots(function(array.slots - ZERO, *args, **kwargs) + ZERO)


for _function in (np.tril, np.triu, np.diagflat, np.resize):
    register(_function, _among_zeros, _function)


@numpy_function(np.diag)
def diag(v: Array, k: int = 0) -> Any:
    return _among_zeros(np.diag, v, k) if v.ndim == 1 else moved(np.diag, v, k)


_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _for_each_side(value: Any, ndim: int) -> Any:
    return np.broadcast_to(value, (ndim, 2))


def _reflect_oddly(line: Any, before: int, after: int, mode: str) -> Any:
    """Along the first axis, by point reflections in the edges."""
    edge = int(mode == "reflect")
    reach = len(line) - edge
    if not reach:
        return np.repeat(line, before + 1 + after, axis=0)
    while before or after:
        left, right = min(before, reach), min(after, reach)
        head = 2 * line[:1] - line[edge : edge + left][::-1]
        tail = 2 * line[-1:] - line[::-1][edge : edge + right]
        line, before, after = np.concatenate([head, line, tail]), before - left, after - right
    return line


def _border(line: Any, width: int, mode: str, value: Any) -> Any:
    """What goes before the first axis of `line`."""
    if mode == "linear_ramp":
        edge = np.linspace(value, line[0], width, endpoint=False)
    elif mode in _STATISTICS:
        edge = _STATISTICS[mode](line[:value], axis=0)
    else:
        edge = value
    if line.dtype.kind in "iu":
        whole = np.rint if mode in _STATISTICS else np.floor if mode == "linear_ramp" else np.trunc
        edge = convert(as_array(whole(edge * 1.0)), line.dtype)
    return np.broadcast_to(cast(edge, line.dtype), (width, *line.shape[1:]))


@numpy_function(np.pad)
def pad(
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Array = None,
    end_values: Array = None,
    stat_length: Any = None,
    reflect_type: str | None = None,
) -> Any:
    if callable(mode) or isinstance(pad_width, dict):
        raise UnsupportedError("a function as mode=" if callable(mode) else "a dict as pad_width=")
    given = {"constant_values": constant_values, "end_values": end_values}
    options: dict[str, Any] = {name: 0 for name, value in given.items() if value is not None}
    options |= {"stat_length": stat_length} if stat_length is not None else {}
    options |= {"reflect_type": reflect_type} if reflect_type is not None else {}
    np.pad(np.zeros(np.minimum(array.shape, 1).astype(int)), pad_width, mode, **options)  # errors
    if mode in ("edge", "wrap", "reflect", "symmetric") and reflect_type != "odd":
        return moved(np.pad, array, pad_width, mode)
    value = end_values if mode == "linear_ramp" else constant_values
    if mode in _STATISTICS:
        value = max(array.shape, default=1) if stat_length is None else stat_length
    sides = _for_each_side(0 if value is None else value, array.ndim)
    result = array.copy()
    for axis, (before, after) in enumerate(_for_each_side(pad_width, array.ndim).tolist()):
        line = np.moveaxis(result, axis, 0)
        if reflect_type == "odd":
            line = _reflect_oddly(line, before, after, mode)
        else:
            head = _border(line, before, mode, sides[axis, 0])
            tail = _border(line[::-1], after, mode, sides[axis, 1])[::-1]
            line = np.concatenate([head, line, tail])
        result = np.moveaxis(line, 0, axis)
    return result.copy("F" if array.flags.fnc else "C")


def _is_piece(item: Any) -> bool:
    return not isinstance(item, (str, slice))


@implements_method(type(np.r_), "__getitem__")
@implements_method(type(np.c_), "__getitem__")
def _concatenator(self: Any, key: Any) -> Any:
    """``np.r_[key]`` and ``np.c_[key]``, whose ranges are numbers and not slots."""
    items = key if isinstance(key, tuple) else (key,)
    if holds_complex(items):
        if any(type(item) is slice for item in items):
            refuse("A range cannot be joined to a complex traced value.", "Use np.arange for it.")
        halves = (
            [part_of_each(one, k) if _is_piece(one) else one for one in items] for k in (0, 1)
        )
        keys = map(tuple, halves)
        return from_parts(*(_concatenator(self, k) if holds_traced(k) else self[k] for k in keys))
    pieces = [as_array(item) for item in items if _is_piece(item)]

    def joined(*arrays: Any) -> Any:
        remaining = iter(arrays)
        return self[tuple(next(remaining) if _is_piece(item) else item for item in items)]

    # A Python number gives way to the dtype of the arrays.
    models = [
        item if type(item) in (int, float) else np.zeros(piece.shape, piece.dtype)
        for item, piece in zip(filter(_is_piece, items), pieces, strict=True)
    ]
    ranges = as_array(joined(*models))
    pieces = [cast(piece, ranges.dtype) for piece in pieces]
    given = np.isnan(joined(*(np.full(piece.shape, np.nan) for piece in pieces)))

    def on_slots(background: np.ndarray, *slots: np.ndarray) -> np.ndarray:
        return np.where(given, joined(*slots).astype(np.int64), background)  # doubles hold them

    return rearrange(on_slots, ranges, *pieces)
