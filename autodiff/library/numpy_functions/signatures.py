"""Registers an implementation so that each of NumPy's arguments is either honoured or refused.

An implementation names the arguments that it honours, the positional ones in NumPy's order. Those
annotated `Array`, `Arrays` or `ArrayOrNumber` arrive lifted, and at least one of them is traced.
Any other is a setting, and arrives plain. ``out=`` and ``dtype=`` are seen to here, and what
remains is refused unless it has its default value.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np

from autodiff.interception.hook.calls import traceable
from autodiff.tracing import lifting, ufuncs
from autodiff.tracing.dtypes import fits_doubles
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH, TracedArray, TracedScalar, Tracer

F = TypeVar("F", bound=Callable[..., Any])

_NO_VALUE = vars(np)["_NoValue"]
#: NumPy before 2.4 has no signatures for what is written in C.
_POSITIONAL = {
    "concatenate": ("arrays", "axis", "out"),
    "dot": ("a", "b", "out"),
    "reduce": ("array", "axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("array", "axis", "dtype", "out"),
    "reduceat": ("array", "indices", "axis", "dtype", "out"),
}
_DEFAULTS = {"casting": "same_kind", "order": "K"}


class UnsupportedError(Exception):
    """Raised with the argument, such as ``"mode='raw'"``, that cannot be followed on a tape."""


def _array_or_number(value: Any) -> Any:
    if isinstance(value, TracedScalar):  # a Python float would raise where NumPy's does not
        return value.with_slots(value.slot)
    return None if value is None else lifting.lift(value)


def as_array(value: Any) -> Any:
    """A tracer or an ndarray."""
    if type(value) is TracedArray or value is None:
        return value
    value = _array_or_number(value)
    return value if isinstance(value, Tracer) else np.asarray(value)


def _arrays(value: Any) -> Any:
    return list(map(as_array, value)) if isinstance(value, (list, tuple)) else as_array(value)


def _arrays_or_numbers(value: Any) -> Any:
    return (
        list(map(_array_or_number, value)) if isinstance(value, (list, tuple)) else as_array(value)
    )


#: A tracer or an ndarray.
Array = Annotated[Any, as_array]
#: A list of those, or one array in its place.
Arrays = Annotated[Any, _arrays]
#: A tracer, an ndarray or a Python number, which stays weak in NumPy's promotion.
ArrayOrNumber = Annotated[Any, _array_or_number]
#: A list of those, or one array in its place.
ArraysOrNumbers = Annotated[Any, _arrays_or_numbers]
#: Whatever was given. It may hold tracers.
Given = Annotated[Any, lambda value: value]


def setting(name: str, value: Any) -> Any:
    """The plain value of an argument that has to be known while recording. It is guarded."""
    if not holds_traced((value,)):
        return value
    if not isinstance(value, Tracer):
        return type(value)(setting(name, part) for part in value)
    if lifting.has_derivative(value):
        raise UnsupportedError(f"a traced {name}=")
    return lifting.concrete(value)


def _has_derivative(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_derivative, value))
    return lifting.has_derivative(value)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        return {}


def _is_default(name: str, value: Any, parameter: inspect.Parameter | None) -> bool:
    default = _DEFAULTS.get(name) if parameter is None else parameter.default
    return value is default or (isinstance(value, (str, int)) and value == default)


class Caller:
    """Takes a call of `original` to `implementation`."""

    def __init__(self, original: Any, implementation: Any) -> None:
        self.original, self.implementation = original, implementation
        code = getattr(implementation, "func", implementation).__code__
        annotations = getattr(implementation, "func", implementation).__annotations__
        bound = len(getattr(implementation, "args", ()))
        named = code.co_argcount + code.co_kwonlyargcount

        def converter(name: str) -> Any:
            metadata = getattr(annotations.get(name), "__metadata__", None)
            return metadata[0] if metadata else functools.partial(setting, name)

        self._by_name = {name: converter(name) for name in code.co_varnames[bound:named]}
        self._by_place = list(self._by_name.values())[: code.co_argcount - bound]
        has_rest = code.co_flags & inspect.CO_VARARGS
        self._rest = converter(code.co_varnames[named]) if has_rest else None
        self._takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if not args and self._by_place:  # the array's keyword is NumPy's to name
            first = next(iter(_parameters(self.original)), "")
            args = (kwargs.pop(first),) if first in kwargs else ()
        try:
            too_many = len(args) > len(self._by_place) and self._rest is None
            if too_many or (kwargs and not all(map(self._honours, kwargs))):
                return self._with_extras(args, kwargs)
            return self._run(args, kwargs)
        except UnsupportedError as error:
            problem = str(error)
        given = (*args, *kwargs.values())
        # ``ufunc.at`` would write to the read-only copy, and the write would be lost.
        if not _has_derivative(given) and self.original.__name__ != "at":
            return lifting.without_a_rule(self.original, args, kwargs)
        # NumPy's own Python would only call a method of the tracer, which leads back here.
        name = f"{lifting.name_of(self.original)} with {problem}"
        if name.startswith("scipy.") and (python := traceable(self.original, args, kwargs, name)):
            return python(*args, **kwargs)
        refuse(
            f"{lifting.name_of(self.original)} cannot be differentiated with {problem}.",
            "Leave that argument out, or give the function a rule with autodiff.primitive.",
            *given,
        )

    def _honours(self, name: str) -> bool:
        return name in self._by_name or (self._takes_any and name not in ("out", "dtype"))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        lifted = [convert(value) for convert, value in zip(self._by_place, args, strict=False)]
        if self._rest is not None:
            lifted += map(self._rest, args[len(lifted) :])
        if kwargs:
            kwargs = {
                name: self._by_name[name](value) if name in self._by_name else setting(name, value)
                for name, value in kwargs.items()
                if value is not _NO_VALUE
            }
        traced = holds_traced(lifted) or holds_traced(kwargs.values())
        return (self.implementation if traced else self.original)(*lifted, **kwargs)

    def _run_in(self, dtype: np.dtype, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if dtype != FLOAT:
            result = self._run(args, kwargs)
            if getattr(result, "dtype", FLOAT) != dtype:
                raise UnsupportedError(f"dtype={dtype}")
            return result
        if args and self._by_place[:1] == [as_array]:  # before integers can overflow
            args = (as_float(as_array(args[0])), *args[1:])
        result = self._run(args, kwargs)
        return result if isinstance(result, tuple) else as_float(result)

    def _with_extras(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        original = self.original
        if isinstance(original, np.ufunc):
            return ufuncs.call(original, *args, **kwargs)
        parameters, kwargs = _parameters(original), dict(kwargs)
        if self._rest is None:
            names, count = _POSITIONAL.get(original.__name__, [*parameters]), len(self._by_place)
            if len(args) > max(len(names), count):
                raise TypeError(f"{lifting.name_of(original)} was given too many arguments")
            kwargs.update(zip(names[count:], args[count:], strict=False))
            args = args[:count]
        extras = {name: kwargs.pop(name) for name in list(kwargs) if not self._honours(name)}
        out, dtype = extras.pop("out", None), extras.pop("dtype", None)
        for name, value in extras.items():
            if value is not _NO_VALUE and not _is_default(name, value, parameters.get(name)):
                raise UnsupportedError(f"{name}=")
        result = (
            self._run(args, kwargs)
            if dtype is None
            else self._run_in(np.dtype(dtype), args, kwargs)
        )
        return stored_in(out, original, result)


def stored_in(out: Any, function: Any, result: Any) -> Any:
    """`result`, by way of the argument ``out=`` if that was given."""
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) else out
    if out.shape != result.shape:
        raise ValueError(f"the output has shape {out.shape}, but the result has {result.shape}")
    return ufuncs.store(function, out, result)


def register(original: Any, implementation: Callable[..., Any], *bound: Any) -> None:
    """Have `implementation` stand in for `original`, with `bound` as its first arguments."""
    partial = functools.partial(implementation, *bound) if bound else implementation
    implements(original)(Caller(original, partial).call)


def numpy_function(*originals: Any) -> Callable[[F], F]:
    """Register the decorated function for each of `originals`."""

    def decorate(implementation: F) -> F:
        for original in originals:
            register(original, implementation)
        return implementation

    return decorate


def if_present(*names: str) -> list[Any]:
    """The functions of these names, of those that only some releases of NumPy have."""
    return [vars(np)[name] for name in names if name in vars(np)]


def as_tracer(value: Any, *others: Any) -> Any:
    """A lifted value as a tracer of its own dtype, in the recording of `others` if it is plain."""
    if isinstance(value, Tracer):
        return value
    recording = lifting.recording_of(others)
    assert recording is not None
    if lifting.dtype_of(value).kind != "f" and not fits_doubles(value):
        raise UnsupportedError("integers beyond 2**53")
    return lifting.traced(recording, lifting.slots_in(recording, value), lifting.dtype_of(value))


def as_float(value: Any) -> Any:
    """A tracer or an ndarray in doubles. It may be `value` itself."""
    return value if value.dtype is FLOAT else value.astype(FLOAT)


def as_dtype(result: Any, dtype: np.dtype) -> Any:
    """Sums and products that were computed in doubles, as NumPy has them in `dtype`."""
    if dtype.kind == "f":
        return ufuncs.cast(result, dtype)
    if dtype == TRUTH:
        return rule("not_equal", result, 0.0, dtype=TRUTH)
    if not ufuncs.fits(result, dtype):
        raise UnsupportedError(f"integers that overflow {dtype} or a double")
    return rule("add", result, 0.0, dtype=dtype)  # no -0.0


def in_dtype(compute: Callable[..., Any], dtype: np.dtype, *arrays: Any) -> Any:
    """`as_dtype` of a sum of products of `arrays`, whose terms may be large though they cancel."""
    if dtype.kind in "iu" and not ufuncs.fits(
        compute(*(abs(as_float(a)) for a in arrays)), INTEGER
    ):
        raise UnsupportedError("integers that overflow a double")
    return as_dtype(compute(*arrays), dtype)


def scalar_if_0d(value: Any) -> Any:
    """What a computation gives: a scalar, where moving elements about has left a 0-d array."""
    return value if value.ndim else value[()]
