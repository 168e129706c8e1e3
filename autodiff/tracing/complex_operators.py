"""Gives complex traced values their operators, subscripts and methods, and NumPy's protocols."""

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from autodiff.tracing import text, ufuncs
from autodiff.tracing.complex_values import (
    COMPLEX,
    TracedComplex,
    TracedComplexArray,
    TracedComplexScalar,
    from_parts,
    lift_any,
    parts_of,
    view_through,
)
from autodiff.tracing.dispatch import dispatch, dispatch_for_user
from autodiff.tracing.lifting import concrete, is_numeric, map_leaves
from autodiff.tracing.python_floats import TracedFloat, as_float
from autodiff.tracing.refusal import entered_library
from autodiff.tracing.registry import method_entry, on_library_truth, on_python_complex
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracer_methods import refuse_other_attributes
from autodiff.tracing.tracers import FLOAT, INTEGER, TracedArray, Tracer, extends

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "matmul": np.matmul, "floordiv": np.floor_divide, "mod": np.remainder,
}  # fmt: skip
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
#: The methods that are NumPy's function of that name, with the array first.
_AS_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "conj", "conjugate", "cumprod", "cumsum",
    "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round",
    "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip


def _operator(ufunc: np.ufunc, mirror: str = "", *, swap: bool = False) -> Any:
    """`mirror` names the other operand's method, for a library's classes."""

    def method(self: TracedComplex, other: Any) -> Any:
        if isinstance(other, TracedComplex) or is_numeric(other) or hasattr(other, "iloc"):
            return dispatch(ufunc, (other, self) if swap else (self, other), {})
        entry = method_entry(other, mirror)
        return entry.implementation(self) if entry else NotImplemented

    return method


def _in_place(ufunc: np.ufunc) -> Any:
    return lambda self, other: dispatch(ufunc, (self, other), {"out": self})


def _method(function: Any) -> Any:
    return lambda self, *args, **kwargs: dispatch_for_user(function, (self, *args), kwargs)


for _name, _ufunc in _ARITHMETIC.items():
    setattr(TracedComplex, f"__{_name}__", _operator(_ufunc, f"__r{_name}__"))
    setattr(TracedComplex, f"__r{_name}__", _operator(_ufunc, f"__{_name}__", swap=True))
    setattr(TracedComplexArray, f"__i{_name}__", _in_place(_ufunc))
for _name, _ufunc in _COMPARISONS.items():
    setattr(TracedComplex, f"__{_name}__", _operator(_ufunc))
for _name in _AS_FUNCTIONS:
    setattr(TracedComplex, _name, _method(getattr(np, _name)))
for _name in (
    "__array_function__", "__array_namespace__", "__array_wrap__", "__reduce__", "__deepcopy__",
    "__repr__", "__str__", "__format__", "_escape",
):  # fmt: skip
    setattr(TracedComplex, _name, vars(Tracer)[_name])


def _part(index: int) -> property:
    def assign(self: Any, value: Any) -> None:
        self.parts()[index][...] = value

    return property(lambda self: self.parts()[index], assign)


@extends(TracedComplex)
class _CommonToComplex:
    real, imag = _part(0), _part(1)
    T = property(lambda self: self.transpose())
    __neg__, __pos__, __abs__ = map(_method, (np.negative, np.positive, np.absolute))

    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __getitem__(self: Any, key: Any) -> Any:
        if not holds_traced([key]):
            return self.with_pairs(self.pairs[key])
        real, imag = (part[key] for part in self.parts())
        return from_parts(real, imag) if (view := view_through(self, real)) is None else view

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return self.with_pairs(self.pairs.reshape(*shape, **options))

    def transpose(self: Any, *axes: Any) -> Any:
        is_array = isinstance(self, TracedComplexArray)
        return self.with_pairs(self.pairs.transpose(*axes)) if is_array else self

    def flatten(self: Any, order: Any = "C") -> Any:
        return self.with_pairs(self.pairs.flatten(order))

    def copy(self: Any, order: Any = "C") -> Any:
        is_array = isinstance(self, TracedComplexArray)
        return self.with_pairs(self.pairs.copy(order)) if is_array else self

    def __copy__(self: Any) -> Any:
        return self.copy("K")

    def astype(self: Any, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:
        result = dispatch(np.array, (self, dtype), {"order": order, "copy": copy or None})
        return result if isinstance(self, TracedComplexArray) else result[()]

    def item(self: Any, *index: Any) -> Any:
        return as_python(self.with_pairs(np.complex128(self.pairs.item(*index))))

    def tolist(self: Any) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def __bool__(self: Any) -> bool:
        if entered_library.get():
            on_library_truth.call(self, sys._getframe(1))
        return bool(self != 0)

    def __complex__(self: Any) -> None:
        self._escape("was converted to a plain complex number")

    def __float__(self: Any) -> None:
        self.to_numpy()

    __int__ = __float__


@extends(TracedComplexScalar)
class _ComplexScalarMethods:
    def __hash__(self: Any) -> int:
        for part in self.parts():
            text.as_key(part, "was hashed")
        return hash(self.peek())


@extends(TracedComplexArray)
class _ComplexArrayMethods:
    mT = property(lambda self: self.with_pairs(self.pairs.mT))
    flat = property(lambda self: _ComplexFlat(self))

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        # The value may be a view of this array, which the first of the two stores would change.
        sources = [one.copy() if isinstance(one, TracedArray) else one for one in parts_of(value)]
        for part, source in zip(self.parts(), sources, strict=True):
            part[key] = source

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def fill(self: Any, value: Any) -> None:
        for part, source in zip(self.parts(), parts_of(value), strict=True):
            part.fill(source)

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch(np.sort, (self, *args), kwargs)

    def view(self: Any, dtype: Any = None) -> Any:
        if dtype is None or dtype is np.ndarray or np.dtype(dtype) == COMPLEX:
            return self.with_pairs(self.pairs.view())
        if np.dtype(dtype) != FLOAT:
            self._escape(f"was viewed as {np.dtype(dtype)}")
        return TracedArray(self.recording, self.pairs.view(INTEGER))

    def setflags(self: Any, write: bool | None = None) -> None:
        self.pairs.setflags(write=write)


class _ComplexFlat(Traced):
    """Stands for ``array.flat``."""

    def __init__(self, array: TracedComplexArray) -> None:
        self.base = array

    def example(self) -> Any:
        return self.base.example().flat

    def to_numpy(self) -> NoReturn:
        self.base.to_numpy()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.base.with_pairs, self.base.pairs.flat)

    def __getitem__(self, key: Any) -> Any:
        return from_parts(*(part.flat[key] for part in self.base.parts()))

    def __setitem__(self, key: Any, value: Any) -> None:
        sources = from_parts(*parts_of(value))  # a copy
        for part, source in zip(self.base.parts(), parts_of(sources), strict=True):
            part.flat[key] = source


refuse_other_attributes(TracedComplexArray, np.ndarray)
refuse_other_attributes(TracedComplexScalar, np.complex128)


class TracedPythonComplex(TracedComplexScalar):
    """What ``complex()`` and `cmath` give. It raises where NumPy's gives infinity or NaN."""

    __slots__ = ()
    __hash__ = TracedComplexScalar.__hash__
    real = property(lambda self: TracedFloat(self.recording, self.real_slot))
    imag = property(lambda self: TracedFloat(self.recording, self.imag_slot))

    def example(self) -> complex:
        return 0j

    def peek(self) -> complex:
        return complex(super().peek())

    def conjugate(self) -> Any:
        return as_python(np.conjugate(self))

    def __neg__(self) -> Any:
        return as_python(np.negative(self))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return as_float(np.absolute(self))


@on_python_complex.define
def as_python(value: Any) -> Any:
    """``complex(value)``"""
    if not holds_traced([value]):
        return complex(value)
    value = lift_any(value)
    if value.ndim:
        complex(np.zeros(value.shape))  # NumPy's own error
    scalar = from_parts(*parts_of(value.reshape(())))
    return TracedPythonComplex(scalar.recording, scalar.real_slot, scalar.imag_slot)


def raising_like(plain: Any, result: Any, *operands: Any) -> Any:
    """`result`, unless ``plain(*operands)`` raises. It is asked only if `result` is not finite."""
    if not ufuncs.holds_everywhere(np.isfinite(result)):
        plain(*map_leaves(concrete, operands))
    return result


_PYTHONS = frozenset({TracedPythonComplex, TracedFloat, complex, float, int, bool})


def _between_pythons(name: str, *, swap: bool = False) -> Any:
    numpys = getattr(TracedComplex, f"__{'r' * swap}{name}__")
    plain = getattr(operator, name)

    def on_numbers(*numbers: Any) -> None:
        plain(*map(complex, numbers))

    @functools.wraps(numpys)
    def method(self: Any, other: Any) -> Any:
        if type(other) not in _PYTHONS:
            return numpys(self, other)
        if name in ("eq", "ne"):
            return bool(numpys(self, other))
        result = as_python(numpys(self, other))
        if name in ("truediv", "pow"):
            raising_like(on_numbers, result, *((other, self) if swap else (self, other)))
        return result

    return method


for _name in ("add", "sub", "mul", "truediv", "pow", "eq", "ne"):
    setattr(TracedPythonComplex, f"__{_name}__", _between_pythons(_name))
    if _name in _ARITHMETIC:
        setattr(TracedPythonComplex, f"__r{_name}__", _between_pythons(_name, swap=True))
