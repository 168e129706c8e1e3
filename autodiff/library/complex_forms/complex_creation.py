"""Making complex arrays."""

import functools
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import recording_for
from autodiff.library.complex_forms.admission import admit, admit_as_written, admit_registered
from autodiff.tape.operands import ZERO
from autodiff.tracing.complex_values import (
    COMPLEX,
    TracedComplex,
    TracedComplexArray,
    from_parts,
    holds_complex,
    lift_any,
    new_pairs,
    parts_of,
)
from autodiff.tracing.refusal import TAKE_A_PART, refuse
from autodiff.tracing.tracers import INTEGER


def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    subok: bool = False,
    device: Any = None,
) -> Any:
    np.empty(0, device=device)  # NumPy's own error
    if dtype is not None and np.dtype(dtype) not in (COMPLEX, np.dtype("O")):
        refuse(f"A complex value cannot be converted to {np.dtype(dtype)}.", TAKE_A_PART, object)
    value = object if isinstance(object, TracedComplex) else from_parts(*parts_of(object))
    if value is not object and copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    pairs = np.array(value.pairs, copy=copy, order=order, ndmin=ndmin)
    return value if pairs is value.pairs else value.with_pairs(pairs)


def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **options: Any
) -> Any:
    return _array(a, dtype, copy=copy, order=order or "K", **options)


def _in_order(order: str, a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order=order, ndmin=1)


def _filled(model: np.ndarray, fill_value: Any) -> Any:
    array = TracedComplexArray(recording_for(*parts_of(fill_value)), new_pairs(model))
    array.pairs.base.view(INTEGER)[...] = ZERO  # type: ignore[union-attr]
    if type(fill_value) is not int or fill_value:
        array[...] = fill_value
    return array


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if dtype is not None and np.dtype(dtype) != COMPLEX:
        refuse(f"A complex value cannot be converted to {np.dtype(dtype)}.", TAKE_A_PART)
    return _filled(np.empty(shape, bool, order), fill_value)


def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = lift_any(a)
    if np.dtype(np.result_type(a) if dtype is None else dtype) != COMPLEX:
        if holds_complex([fill_value]):
            refuse("A complex value cannot fill a real array.", TAKE_A_PART, fill_value)
        return np.full_like(a.real, fill_value, dtype, order, subok, shape)
    model = a.pairs if isinstance(a, TracedComplex) else getattr(a, "slots", a)
    return _filled(np.empty_like(model, bool, order, False, shape), fill_value)


def _like(fill_value: int, a: Any, *args: Any, **options: Any) -> Any:
    return _full_like(a, fill_value, *args, **options)


admit(np.array, _array)
admit(np.asarray, _asarray)
admit(np.asanyarray, _asarray)
admit(np.ascontiguousarray, functools.partial(_in_order, "C"))
admit(np.asfortranarray, functools.partial(_in_order, "F"))
admit(np.astype, lambda x, dtype, /, *, copy=True: x.astype(dtype, copy=copy))
admit(np.full, _full)
admit(np.full_like, _full_like)
admit(np.zeros_like, functools.partial(_like, 0))
admit(np.ones_like, functools.partial(_like, 1))
admit_as_written(np.asarray_chkfinite)
admit_registered(np.complex128)
