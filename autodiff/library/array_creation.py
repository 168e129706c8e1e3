"""Making arrays from traced values, and the methods of plain arrays that are given one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import keep_track, recording_for
from autodiff.tape.operands import ZERO
from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.indexing import select
from autodiff.tracing.lifting import concrete, dtype_of, lift
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import Function, implements, implements_method
from autodiff.tracing.text import show
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.ufuncs import convert, holds_everywhere


def _cpu_only(device: Any = None, like: Any = None, subok: bool = True) -> None:
    """Accepts the options that mean nothing for an ordinary array."""
    np.empty(0, device=device)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    **options: Any,
) -> Any:
    _cpu_only(**options)
    value = lift(object)
    if dtype is not None and np.dtype(dtype).kind != "O":
        value = convert(value, np.dtype(dtype))
    if not isinstance(value, Tracer):
        return np.array(value, order=order, ndmin=ndmin)
    if value is not object and copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    slots = np.array(value.slots, copy=copy, order=order, ndmin=ndmin)
    if isinstance(value, TracedArray) and slots is value.slots:
        return value
    return TracedArray(value.recording, slots, value.dtype)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **options: Any
) -> Any:
    return array(a, dtype, copy=copy, order=order or "K", **options)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = asarray(a, dtype, order)
    if not holds_everywhere(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


@implements(np.fromiter, always=True)
def fromiter(iter: Any, dtype: Any, count: int = -1, **options: Any) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if not holds_traced(items):
        return np.fromiter(items, dtype, count, **options)
    if len(items) < count:
        raise ValueError(f"iterator too short: expected {count} but it had only {len(items)} items")
    return dispatch(np.array, (items, np.dtype(dtype).base), {})


def _scalar_type(kind: type) -> None:
    @implements(kind)
    def construct(value: Any, /) -> Any:
        result = array(value, kind, copy=None)
        return result if result.ndim else result[()]


for _kind in {np.float64, np.float32, np.float16, np.int64, np.int32, np.intp, np.bool_}:
    _scalar_type(_kind)


@implements(np.complex128)
def complex128(value: Any, /) -> Any:
    return dispatch(np.asarray, (value, complex), {})[()]


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    arr = lift(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


def _as_text(render: Function) -> None:
    @implements(render)
    def text(a: Any, *args: Any, **options: Any) -> str:
        return show(lift(a), lambda numbers: render(numbers, *args, **options))


for _render in (np.array2string, np.array_repr, np.array_str, np.format_float_positional):
    _as_text(_render)


def _buffer(slots: np.ndarray, dtype: Any, fill_value: Any, *sources: Any) -> Any:
    """A new array that is laid out as `slots`, which it takes over."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        refuse(f"A traced array cannot have dtype {dtype}.", "Leave it as float64.", *sources)
    result = TracedArray(recording_for(*sources), slots, dtype_of(np.empty(0, dtype)))
    slots[...] = ZERO
    if type(fill_value) is not int or fill_value:
        result[...] = fill_value
    return keep_track(result)


def _plain_shape(shape: Any) -> Any:
    return (
        [concrete(each) for each in shape] if isinstance(shape, (list, tuple)) else concrete(shape)
    )


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Any:
    _cpu_only(**options)
    if not holds_traced([fill_value]):
        return np.full(_plain_shape(shape), fill_value, dtype, order)
    value = lift(fill_value)
    slots = np.empty(_plain_shape(shape), np.int64, order)
    return _buffer(slots, value.dtype if dtype is None else dtype, value, value)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **options: Any,
) -> Any:
    _cpu_only(**options)
    if not holds_traced([a, fill_value]):
        return np.full_like(a, fill_value, dtype, order, subok, _plain_shape(shape))
    a, value = lift(a), lift(fill_value)
    model = a.slots if isinstance(a, Tracer) else a
    slots = np.empty_like(model, np.int64, order, False, _plain_shape(shape))
    return _buffer(slots, dtype_of(a) if dtype is None else dtype, value, a, value)


@implements(np.zeros_like)
def zeros_like(a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, 0, *args, **options)


@implements(np.ones_like)
def ones_like(a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, 1, *args, **options)


# Whatever was left in the memory would end up on the tape, and make two recordings differ.
@implements(np.empty, always=True)
def empty(shape: Any, *args: Any, **options: Any) -> np.ndarray:
    result = np.empty(_plain_shape(shape), *args, **options)
    return result if result.dtype.hasobject else np.zeros_like(result)


@implements(np.empty_like, always=True)
def empty_like(prototype: Any, *args: Any, **options: Any) -> Any:
    if holds_traced([prototype]):
        return dispatch(np.zeros_like, (prototype, *args), options)
    result = np.empty_like(prototype, *args, **options)
    return result if result.dtype.hasobject else np.zeros_like(result)


implements_method(np.ndarray, "__getitem__")(select)


def _method_as(name: str, function: Function) -> None:
    @implements_method(np.ndarray, name)
    def method(self: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        return dispatch(function, (self, *args), kwargs)


for _name in ("dot", "repeat", "searchsorted", "take"):
    _method_as(_name, getattr(np, _name))


@implements_method(np.ndarray, "astype", always=True)
def astype(self: np.ndarray, *args: Any, **kwargs: Any) -> Any:
    return (lift_any(self) if holds_traced([self]) else self).astype(*args, **kwargs)


@implements_method(np.ndarray, "clip")
def clip(self: np.ndarray, min: Any = None, max: Any = None, **options: Any) -> Any:
    return dispatch(np.clip, (self, min, max), options)
