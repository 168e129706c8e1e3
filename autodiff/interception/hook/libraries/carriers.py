"""Finds the traced values that a call is given, also inside objects and callbacks."""

import collections
import functools
import gc
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.lifting import has_derivative
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.user_code import attributes_of

_LEAVES = frozenset({
    bool, bytes, complex, float, int, slice, str, NoneType, ModuleType, np.float64, np.int64,
    np.ufunc, type(np.sum), type(len), CodeType, FrameType,
})  # fmt: skip
#: The search goes this many objects deep, and takes this many parts of each.
_DEEPEST, _WIDEST = 5, 64
_MOST_OBJECTS = 512


def _parts(holder: Any) -> Iterable[Any]:
    kind = type(holder)
    if issubclass(kind, dict):
        return dict.values(holder)
    if issubclass(kind, (list, tuple, collections.deque)):
        is_data = len(holder) > _WIDEST // 4 and type(holder[0]) is type(holder[-1]) is float
        return () if is_data else holder
    if kind is np.ndarray:
        return holder.flat if holder.dtype.kind == "O" else ()
    if kind is FunctionType:
        return gc.get_referents(*holder.__closure__ or (), holder.__defaults__)
    if kind is MethodType:
        return holder.__self__, holder.__func__
    if kind is functools.partial:
        return holder.func, holder.args, holder.keywords
    if issubclass(kind, type):
        return ()
    if kind.__module__ in ("builtins", "itertools"):  # an iterator, or a view of a dict
        return gc.get_referents(holder)
    return attributes_of(holder).values()


def traced_under(roots: Iterable[Any]) -> Iterator[Traced]:
    """The traced values that `roots` are or lead to, the nearest first.

    One that lies further off is not found. The library then meets it unhooked, and NumPy's own
    protocols record it or refuse it.
    """
    level, seen = list(roots), set()
    for _ in range(_DEEPEST):
        holders = []
        for value in level:
            if issubclass(type(value), Traced):
                if holds_traced([value]):
                    yield value
            elif type(value) not in _LEAVES and id(value) not in seen:
                seen.add(id(value))
                holders.append(value)
        if len(seen) > _MOST_OBJECTS:
            return
        level = [part for holder in holders for part in itertools.islice(_parts(holder), _WIDEST)]


def any_traced_under(*roots: Any) -> bool:
    return next(traced_under(roots), None) is not None


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if issubclass(type(value), (list, tuple, collections.deque)):
            yield from _leaves(value)
        elif type(value) not in _LEAVES:
            yield value


def needs_tracing(*roots: Any) -> bool:
    """Whether they cannot be made plain: one has a derivative, or is hidden in an object."""
    leaves = list(_leaves(roots))
    if any(has_derivative(lift_any(leaf)) for leaf in leaves if holds_traced([leaf])):
        return True
    return any_traced_under(*(leaf for leaf in leaves if not holds_traced([leaf])))
