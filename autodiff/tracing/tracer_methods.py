"""Gives the tracers the methods of NumPy's arrays and scalars, and their conversions."""

import math
import operator
import sys
from typing import Any

import numpy as np

from autodiff.tracing import indexing, lifting, python_floats, text, ufuncs
from autodiff.tracing.complex_values import COMPLEX, TracedComplexArray
from autodiff.tracing.dispatch import dispatch, dispatch_for_user
from autodiff.tracing.refusal import entered_library
from autodiff.tracing.registry import on_library_truth
from autodiff.tracing.tracers import FLOAT, TRUTH, TracedArray, TracedScalar, Tracer, extends


def _method(function: Any) -> Any:
    """The array method that is `function` with the array first."""
    return lambda self, *args, **kwargs: dispatch_for_user(function, (self, *args), kwargs)


@extends(Tracer)
class _CommonMethods:
    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    argsort, cumprod, cumsum = map(_method, (np.argsort, np.cumprod, np.cumsum))
    diagonal, dot, max, mean = map(_method, (np.diagonal, np.dot, np.max, np.mean))
    min, nonzero, prod, ravel = map(_method, (np.min, np.nonzero, np.prod, np.ravel))
    repeat, round, searchsorted = map(_method, (np.repeat, np.round, np.searchsorted))
    squeeze, std, sum, swapaxes = map(_method, (np.squeeze, np.std, np.sum, np.swapaxes))
    choose = _method(np.choose)
    argpartition, take, trace, var = map(_method, (np.argpartition, np.take, np.trace, np.var))

    def peek(self: Any) -> Any:
        """The plain value, to show. It must not steer the function."""
        return lifting.peek(self)

    def item(self: Any, *index: Any) -> Any:
        element = self.with_slots(self.slots.item(*index))
        return (
            python_floats.as_float(element)
            if self.dtype.kind == "f"
            else lifting.concrete(element).item()
        )

    def tolist(self: Any) -> Any:
        if self.dtype.kind != "f":
            return lifting.concrete(self).tolist()
        return [self[i].tolist() for i in range(self.shape[0])] if self.ndim else self.item()

    def tobytes(self: Any, order: Any = "C") -> bytes:
        return text.as_key(self, "was converted to bytes").tobytes(order)

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch(np.compress, (condition, self, *args), kwargs)

    def clip(self: Any, min: Any = None, max: Any = None, **options: Any) -> Any:
        return dispatch(np.clip, (self, min, max), options)

    def astype(self: Any, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:
        if np.dtype(dtype).kind == "c":
            result = dispatch(np.array, (self, np.dtype(dtype)), {"order": order})
            return result if isinstance(self, TracedArray) else result[()]
        converted = ufuncs.convert(self, np.dtype(dtype))
        if converted is self and not copy:
            return self
        return converted.copy(order) if isinstance(converted, TracedArray) else converted

    def __bool__(self: Any) -> bool:
        if self.size != 1:
            return bool(np.empty(self.shape))  # NumPy's own error
        if self.dtype is not TRUTH and entered_library.get():
            on_library_truth.call(self, sys._getframe(1))
        return bool(lifting.concrete(ufuncs.convert(self, TRUTH), usual=False))

    def __index__(self: Any) -> int:
        if self.dtype.kind == "f":
            return operator.index(self.example())  # NumPy's own error
        return operator.index(lifting.concrete(self))

    def __int__(self: Any) -> int:
        return int(lifting.concrete(np.trunc(self) if self.dtype.kind == "f" else self))

    def __float__(self: Any) -> float:
        if text.is_formatting(sys._getframe(1)):
            return text.formatted_number(self)
        if lifting.has_derivative(self):
            self._escape("was converted to a plain float")
        return float(lifting.concrete(self))

    def __repr__(self: Any) -> str:
        return text.show(self, repr)

    def __str__(self: Any) -> str:
        return text.show(self, str)

    def __format__(self: Any, specification: str) -> str:
        return text.show(self, lambda value: format(value, specification))


@extends(TracedScalar)
class _ScalarMethods:
    def __floor__(self: Any) -> int:
        return math.floor(lifting.concrete(np.floor(self)))

    def __ceil__(self: Any) -> int:
        return math.ceil(lifting.concrete(np.ceil(self)))

    def __trunc__(self: Any) -> int:
        return int(self)

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if self.dtype.kind != "f":
            return round(lifting.concrete(self), ndigits)
        if ndigits is None:
            return round(lifting.concrete(np.rint(self)))
        scale = np.float64(10.0 ** abs(ndigits))
        return np.rint(self * scale) / scale if ndigits >= 0 else np.rint(self / scale) * scale

    def is_integer(self: Any) -> bool:
        return bool(np.isfinite(self) & (np.floor(self) == self))


@extends(TracedArray)
class _ArrayMethods:
    def view(self: Any, dtype: Any = None) -> Any:
        if dtype is None or dtype is np.ndarray or np.dtype(dtype) == self.dtype:
            return self.with_slots(self.slots.view())
        pairs: Any = self.slots.view(COMPLEX) if (self.dtype, dtype) == (FLOAT, COMPLEX) else None
        if pairs is None or not pairs.base.flags.owndata:
            self._escape(f"was viewed as {np.dtype(dtype)}")
        return TracedComplexArray(self.recording, pairs)

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        dispatch(np.put, (self, indices, values, mode), {})

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch(np.sort, (self, *args), kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch(np.partition, (self, *args), kwargs)

    @property
    def flat(self: Any) -> indexing.Flat:
        return indexing.Flat(self)

    @flat.setter
    def flat(self: Any, value: Any) -> None:
        self.flat[:] = value


def _missing(name: str) -> property:
    """Refuses an attribute that has no traced form. An AttributeError might be caught unseen."""
    return property(lambda self: self._escape(f"was asked for .{name}"))


def refuse_other_attributes(traced: type, plain: type) -> None:
    for name in dir(plain):
        if not name.startswith("_") and not hasattr(traced, name):
            setattr(traced, name, _missing(name))


refuse_other_attributes(TracedArray, np.ndarray)
refuse_other_attributes(TracedScalar, np.float64)
