"""The hooks for operators, subscripts and loops.

Each returns its subject, nearly always unchanged. Where the operation has to run differently, the
hook performs it and returns a stand-in that hands the result to the waiting instruction.
"""

import itertools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import (
    Entries,
    adopt,
    is_adoptable,
    note_spread,
    offers_adoptable,
    recording_for,
    traced_copy,
)
from autodiff.interception.adoption.lazy import LazyArray
from autodiff.interception.foreign_errors import note_caught
from autodiff.interception.hook.attributes import before_reading, before_writing
from autodiff.interception.hook.branches.merging import would_merge
from autodiff.interception.hook.calls import hooked, hooked_method
from autodiff.interception.hook.copies import user_method
from autodiff.tracing.complex_values import TracedComplexArray, TracedComplexScalar, lift_any
from autodiff.tracing.either import Either, as_double, python_truth
from autodiff.tracing.lifting import concrete, has_derivative, lift
from autodiff.tracing.promotion import with_sure_dtype
from autodiff.tracing.python_floats import TracedFloat
from autodiff.tracing.registry import method_entry
from autodiff.tracing.traced import Traced, TracedObject, holds_traced
from autodiff.tracing.tracers import FLOAT, TracedArray, TracedScalar
from autodiff.tracing.unlisted import TracedResult
from autodiff.tracing.user_code import class_attribute, is_user_class

_ARITHMETIC = (
    "add", "and", "floordiv", "lshift", "matmul", "mul", "mod", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}

# Classes that are known to need no help, so that the usual case is one look-up.
_SCALARS = frozenset({bool, int, float, str, np.float64, np.int64, np.bool_})
_ORDINARY = _SCALARS | {list, tuple, dict, range, np.ndarray, ModuleType}
_TRACERS = {TracedArray, TracedResult, LazyArray, TracedScalar, TracedFloat, Either}
_COMPLEX = {complex, np.complex128, TracedComplexArray, TracedComplexScalar}
_OPERANDS = _SCALARS | _TRACERS | _COMPLEX | {np.ndarray}
_PYTHON_NUMBERS = frozenset({bool, int, float, TracedFloat})
_ITEMS: Any = type({}.items())
_SEQUENCES = (list, tuple, str)


class Done:
    """A stand-in whose every operator gives a result that is already known."""

    __slots__ = ("result",)

    def __init__(self, result: Any) -> None:
        self.result = result

    def _give(self, *operands: Any) -> Any:
        return self.result


for _name in (*_ARITHMETIC, *_MIRRORED, "neg", "invert", "getitem", "setitem"):
    setattr(Done, f"__{_name}__", Done._give)


def _binary(name: str, reflected: str, in_place: str | None = None) -> Callable[..., Any]:
    forward, backward = f"__{name}__", f"__{reflected}__"
    own = [f"__{in_place}__", forward] if in_place else [forward]

    # Beside a traced double, a float does as NumPy's would, without the detour through a ufunc.
    slow = np.float64 if name in ("add", "mul", "sub", "truediv") else None

    def hook(left: Any, right: Any) -> Any:
        kind = type(left)
        if kind is slow and type(right) is TracedScalar and right.dtype is FLOAT:
            return float(left)
        if kind in _OPERANDS and type(right) in _OPERANDS:
            return left
        if issubclass(kind, TracedObject) and not is_user_class(type(right)):
            return left
        if isinstance(left, np.ndarray) and type(right) in _SEQUENCES and holds_traced(right):
            return Done(getattr(operator, own[0])(left, lift_any(with_sure_dtype(right))))
        if isinstance(right, np.ndarray) and type(left) in _SEQUENCES and holds_traced(left):
            return left if in_place else lift_any(with_sure_dtype(left))
        attempts = [(left, method, right) for method in own]
        if _reflects_first(left, right, backward):
            attempts.insert(len(own) - 1, (right, backward, left))
        elif type(left) is not type(right) or name in _MIRRORED:
            attempts.append((right, backward, left))
        if any(user_method(owner, method) for owner, method, _ in attempts):
            return Done(_overloaded(attempts, getattr(operator, own[0]), left, right))
        for owner, method, other in attempts:
            entry = method_entry(owner, method)
            if entry is not None and holds_traced([other]):
                return Done(entry.implementation(other))
        if any(hooked_method(*attempt) for attempt in attempts):
            return Done(_overloaded(attempts, getattr(operator, own[0]), left, right))
        return left

    return hook


def _comparison(name: str, mirrored: str) -> Callable[[Any, Any], Any]:
    """Python's floats compare to a real bool, which is a decision, unless a merge may follow."""
    otherwise, compare = _binary(name, mirrored), getattr(operator, name)

    def hook(left: Any, right: Any) -> Any:
        first, second = type(left), type(right)
        if first is not TracedFloat and second is not TracedFloat:
            return left if first in _OPERANDS and second in _OPERANDS else otherwise(left, right)
        if {first, second} <= _PYTHON_NUMBERS and would_merge(sys._getframe(1)):
            return Done(python_truth(compare(as_double(left), as_double(right))))
        return otherwise(left, right)

    return hook


def _is_plain_array(value: Any) -> bool:
    """Whether `value` is an array of numbers. One of objects can hold tracers as they are."""
    return isinstance(value, np.ndarray) and value.dtype.kind != "O"


def _adopted(box: list[Any], *sources: Any) -> Any:
    """The tracer that replaces an array on the user's stack.

    Adoption counts references, so the caller moves the array into `box` and keeps no name for it.
    """
    adopt(recording_for(*sources), box, on_stack=1)
    return box[0]


def _in_place(name: str) -> Callable[..., Any]:
    otherwise = _binary(name, "r" + name, "i" + name)

    def hook(left: Any, right: Any, container: Any = None) -> Any:
        if type(left) is TracedScalar and type(right) in _OPERANDS:
            return left
        if type(left) in _SCALARS or not (_is_plain_array(left) and holds_traced([right])):
            return otherwise(left, right)
        if _is_plain_array(container) or type(container) is np.flatiter:
            return traced_copy(recording_for(right), left)  # the store that follows does the write
        box = [left]
        del left
        return _adopted(box, right)

    return hook


def _reflects_first(left: Any, right: Any, backward: str) -> bool:
    """Whether Python asks the right operand before the left."""
    first, second = type(left), type(right)
    if first in _SEQUENCES:
        return True
    overrides = class_attribute(first, backward) is not class_attribute(second, backward)
    return overrides and issubclass(second, first)


def _overloaded(attempts: list[tuple[Any, str, Any]], plain: Any, left: Any, right: Any) -> Any:
    for owner, name, other in attempts:
        if class_attribute(type(owner), name) is not None and type(owner) not in _SEQUENCES:
            method = hooked_method(owner, name, other)
            result = method(owner, other) if method else getattr(owner, name)(other)
            if result is not NotImplemented:
                return result
    return plain(left, right)  # for Python's own default, or its error


def _unary(name: str) -> Callable[[Any], Any]:
    def hook(operand: Any) -> Any:
        method = hooked_method(operand, name)
        return operand if method is None else Done(method(operand))

    return hook


def _loop(iterable: Any) -> Any:
    if offers_adoptable(iterable):
        return Entries(iterable)
    if type(iterable) is _ITEMS and offers_adoptable(
        [*itertools.islice(iterable.mapping.values(), 8)]
    ):
        # The iterator over a dict's items keeps the last pair, where it cannot be redirected.
        mapping = iterable.mapping
        return map(lambda *pair: pair, mapping.keys(), mapping.values())
    return _iter(iterable)


def _iter(iterable: Any) -> Any:
    method = hooked_method(iterable, "__iter__")
    if method is None:
        return iterable
    iterator = method(iterable)
    step = hooked_method(iterator, "__next__")
    return _Iterable(iterator if step is None else iter(MethodType(step, iterator), Done))


class _Iterable(Done):
    __slots__ = ()
    __iter__ = Done._give


def _with(manager: Any) -> Any:
    return manager if hooked_method(manager, "__enter__") is None else _Manager(manager)


class _Manager:
    def __init__(self, manager: Any) -> None:
        self.manager, self.leave = manager, manager.__exit__

    def __enter__(self) -> Any:
        return hooked(self.manager.__enter__)()

    def __exit__(self, *error: Any) -> Any:
        return hooked(self.leave)(*error)


def _getitem(container: Any, key: Any) -> Any:
    if type(container) is TracedArray or (type(container) in _ORDINARY and type(key) in _SCALARS):
        return container
    if method := hooked_method(container, "__getitem__", key):
        return Done(method(container, key))
    if type(container) not in _ORDINARY and _has_traced_bound(key):
        key = _with_plain_bounds(key)
        return Done(_getitem(container, key)[key])
    if holds_traced([key]) and (entry := method_entry(container, "__getitem__")):
        return Done(entry.implementation(key))
    return container


def _setitem(value: Any, container: Any, key: Any) -> Any:
    if type(container) in (TracedArray, TracedComplexArray, list, dict):
        return container
    if _is_plain_array(container) and holds_traced([key, value]):
        is_real = container.dtype.kind != "c"
        if is_real and not is_adoptable(container) and not has_derivative(value := lift(value)):
            return Done(operator.setitem(container, _plain_key(key), concrete(value)))
        box = [container]
        del container
        return _adopted(box, value, key)
    if type(container) is np.flatiter and holds_traced([key, value]):
        box = [container.base]  # the iterator's reference stands for the one on the stack
        return _adopted(box, value, key).flat
    if method := hooked_method(container, "__setitem__", key, value):
        return Done(method(container, key, value))
    if type(container) not in _ORDINARY and _has_traced_bound(key):
        key = _with_plain_bounds(key)
        return Done(operator.setitem(_setitem(value, container, key), key, value))
    entry = method_entry(container, "__setitem__")
    if entry is not None and holds_traced([key, value]):
        return Done(entry.implementation(key, value))
    return container


def _is_traced_integer(value: Any) -> bool:
    return type(value) in (TracedScalar, Either) and value.dtype.kind in "iu"


def _has_traced_bound(key: Any) -> bool:
    """Whether a slice in `key` has a traced integer in it."""
    if type(key) is slice:
        return any(map(_is_traced_integer, (key.start, key.stop, key.step)))
    return type(key) is tuple and any(map(_has_traced_bound, key))


def _with_plain_bounds(key: Any) -> Any:
    """`key` with the values of those integers, which are guarded.

    Lists and arrays ask a bound for its ``__index__``, which does the same, but pandas does not.
    """
    if type(key) is slice:
        bounds = key.start, key.stop, key.step
        return slice(*(concrete(each) if _is_traced_integer(each) else each for each in bounds))
    return tuple(map(_with_plain_bounds, key)) if type(key) is tuple else key


def _plain_key(key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    return tuple(concrete(lift(part)) if holds_traced([part]) else part for part in parts)


def _spread_new(callee: Any, arguments: tuple[Any, ...]) -> Any:
    """The callee of ``f(a, *rest)``, whose tuple of arguments has just been built."""
    if type(callee) in (FunctionType, MethodType):  # these do not keep the tuple
        note_spread(arguments)
    return hooked(callee)


def _match_class(subject: Any, cls: Any, names: Any) -> Any:
    """The class for a ``case cls():`` to test."""
    if not isinstance(subject, Traced):
        return cls
    return type(subject) if isinstance(subject.example(), cls) else Done


OPERATOR_HOOKS: dict[str, Callable[..., Any]] = {
    **{name: _binary(name, "r" + name) for name in _ARITHMETIC},
    **{"i" + name: _in_place(name) for name in _ARITHMETIC},
    **{name: _comparison(name, mirrored) for name, mirrored in _MIRRORED.items()},
    "neg": _unary("__neg__"),
    "invert": _unary("__invert__"),
    "iter": _iter,
    "loop": _loop,
    "spread_new": _spread_new,
    "with": _with,
    "getitem": _getitem,
    "setitem": _setitem,
    "getattr": before_reading,
    "setattr": before_writing,
    "match": _match_class,
    "caught": note_caught,
}
