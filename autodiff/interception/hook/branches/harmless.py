"""The values and the calls that are known to have no effect, or only one that can be undone."""

import cmath
import functools
import math
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, MethodType, NoneType
from typing import Any

import numpy as np

from autodiff.interception.hook.branches.arm_states import is_named_tuple
from autodiff.interception.hook.writers import places_written
from autodiff.tracing.complex_values import TracedComplex
from autodiff.tracing.either import Either
from autodiff.tracing.python_floats import TracedFloat
from autodiff.tracing.registry import entry_of
from autodiff.tracing.stopping import stop_gradient
from autodiff.tracing.tracers import TracedScalar, Tracer
from autodiff.tracing.user_code import package_of

SCALARS = frozenset({
    bool, int, float, np.bool_, np.int64, np.float64, TracedScalar, TracedFloat, Either,
})  # fmt: skip
_ATOMS = SCALARS | {complex, str, range, NoneType, type(...)}
_FUNCTIONS = frozenset(map(id, (
    abs, all, any, bool, complex, divmod, float, int, isinstance, len, list, max, min, pow, range,
    round, slice, sum, tuple, np.arange, np.eye, np.identity, np.ones, np.zeros, stop_gradient,
    *(each for module in (math, cmath) for each in vars(module).values() if callable(each)),
)))  # fmt: skip
_ARRAY_METHODS = frozenset({
    "all", "any", "argmax", "argmin", "astype", "clip", "conj", "copy", "cumsum", "diagonal", "dot",
    "flatten", "item", "max", "mean", "min", "prod", "ravel", "reshape", "squeeze", "std", "sum",
    "tolist", "trace", "transpose", "var",
})  # fmt: skip
_METHODS = {
    np.ndarray: _ARRAY_METHODS,
    list: {"copy"},
    dict: {"get"},
    complex: {"conjugate"},
    np.complex128: {"conj", "conjugate"},
}


def is_inert(value: Any) -> bool:
    """Whether operators and library functions can take `value` without running the user's code."""
    cls = type(value)
    if cls in _ATOMS or issubclass(cls, (Tracer, TracedComplex)):
        return True
    if cls is np.ndarray:
        return not value.dtype.hasobject
    if is_sequence(value):
        return are_inert(value)
    if cls is slice:
        return are_inert((value.start, value.stop, value.step))
    if cls is type:
        return value.__module__ in ("builtins", "numpy")
    return issubclass(cls, (np.number, np.dtype)) and package_of(value) == "numpy"


def are_inert(values: Iterable[Any]) -> bool:
    return all(type(value) in _ATOMS or is_inert(value) for value in values)


def is_sequence(value: Any) -> bool:
    """Whether it is a list or a tuple, whose subscripts and loops are Python's own."""
    cls = type(value)
    return cls is list or cls is tuple or (issubclass(cls, tuple) and _is_plain_record(cls))


@functools.lru_cache(maxsize=256)
def _is_plain_record(cls: type) -> bool:
    special = {name for base in cls.__mro__[:-2] for name in vars(base) if name.startswith("__")}
    return is_named_tuple(cls) and not special & {*vars(tuple), *vars(float)} - _OF_ANY_RECORD


_OF_ANY_RECORD = frozenset({"__doc__", "__getnewargs__", "__new__", "__repr__"})


def is_harmless(callee: Any, count: int, keywords: dict[str, Any]) -> bool:
    """Whether it only computes, given inert arguments that are read-only if they are plain.

    Every store into a traced array goes through its recording, and so can be undone.
    """
    if id(callee) in _FUNCTIONS:
        return True
    if any(name.startswith("overwrite") for name in keywords):
        return False
    cls = type(callee)
    owner = callee.__self__ if cls in (BuiltinFunctionType, MethodType) else None
    if issubclass(type(owner), (Tracer, TracedComplex)):
        return callee.__name__ != "setflags"
    if type(owner) in _METHODS:
        is_known = callee.__name__ in _METHODS[type(owner)] and "out" not in keywords
        return is_known and (type(owner) is not np.ndarray or is_inert(owner))
    if places_written(callee, count, keywords):
        return False
    if cls is np.ufunc:
        return any("O" not in signature for signature in callee.types)  # not from `frompyfunc`
    return _module_of(callee, owner).startswith(("numpy", "scipy")) and _has_a_rule(callee, owner)


def _module_of(callee: Any, owner: Any) -> str:
    if type(callee) is MethodType or type(owner) is np.ufunc:
        return str(type(owner).__module__)
    is_library = package_of(callee) in ("builtins", "numpy", "scipy")
    return str(getattr(callee, "__module__", "")) if is_library else ""


def _has_a_rule(callee: Any, owner: Any) -> bool:
    """Of those that have one, only these draw numbers or call back."""
    has_state = isinstance(owner, (np.random.Generator, np.random.RandomState, np.ufunc))
    has_state |= getattr(callee, "__name__", "") == "rvs"
    return not has_state and type(callee) is not np.vectorize and entry_of(callee) is not None


def without_writes(call: Callable[..., Any], args: list[Any], keywords: dict[str, Any]) -> Any:
    """``call(*args, **keywords)``, which fails if it would write into a plain array."""
    if not any(map(_is_writable, (*args, *keywords.values()))):
        return call(*args, **keywords)
    result = call(*map(_read_only, args), **{key: _read_only(keywords[key]) for key in keywords})
    parts = result if isinstance(result, (list, tuple)) else [result]
    if any(type(part) is np.ndarray and not part.flags.writeable for part in parts):
        return call(*args, **keywords)  # for a view of the array itself
    return result


def _is_writable(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.writeable


def _read_only(value: Any) -> Any:
    if _is_writable(value):
        (value := value.view()).flags.writeable = False
    return value
