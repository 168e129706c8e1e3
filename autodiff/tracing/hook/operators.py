"""The hooks for operators, subscripts and attributes.

Each returns its subject, nearly always unchanged. Where the operation has to run differently, the
hook performs it and returns a stand-in that hands the result to the waiting instruction.
"""

import functools
import operator
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.tracing.hook.calls import hooked
from autodiff.tracing.hook.copies import copy_of
from autodiff.tracing.registry import method_entry
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.user_code import class_attribute, is_user_class

_ARITHMETIC = (
    "add", "and", "floordiv", "lshift", "matmul", "mul", "mod", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}

# Classes that are known to need no help, so that the usual case is one look-up.
_SCALARS = frozenset({bool, int, float, str, np.float64, np.int64, np.bool_})
_ORDINARY = _SCALARS | {list, tuple, dict, range, np.ndarray, ModuleType}
_SEQUENCES = (list, tuple, str)


class _Done:
    """A stand-in whose every operator gives a result that is already known."""

    __slots__ = ("result",)

    def __init__(self, result: Any) -> None:
        self.result = result

    def _give(self, *operands: Any) -> Any:
        return self.result


for _name in (*_ARITHMETIC, *_MIRRORED, "neg", "invert", "getitem", "setitem"):
    setattr(_Done, f"__{_name}__", _Done._give)


def _user_method(value: Any, name: str) -> FunctionType | None:
    """A hooked copy of the special method `name` of `value`, if the user wrote it."""
    if not is_user_class(type(value)):
        return None
    method = class_attribute(type(value), name)
    return copy_of(method) if type(method) is FunctionType else None


def _binary(name: str, reflected: str, in_place: str | None = None) -> Callable[..., Any]:
    forward, backward = f"__{name}__", f"__{reflected}__"
    own = [f"__{in_place}__", forward] if in_place else [forward]

    def hook(left: Any, right: Any, container: Any = None) -> Any:
        if (type(left) in _ORDINARY or isinstance(left, Traced)) and (
            type(right) in _ORDINARY or isinstance(right, Traced)
        ):
            return left
        attempts = [(left, method, right) for method in own]
        if _reflects_first(left, right, backward):
            attempts.insert(len(own) - 1, (right, backward, left))
        elif type(left) is not type(right) or name in _MIRRORED:
            attempts.append((right, backward, left))
        if any(_user_method(owner, method) for owner, method, _ in attempts):
            return _Done(_overloaded(attempts, getattr(operator, own[0]), left, right))
        for owner, method, other in attempts:
            entry = method_entry(owner, method)
            if entry is not None and holds_traced([other]):
                return _Done(entry.implementation(other))
        return left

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
            method = _user_method(owner, name)
            result = method(owner, other) if method else getattr(owner, name)(other)
            if result is not NotImplemented:
                return result
    return plain(left, right)  # for Python's own default, or its error


def _unary(name: str) -> Callable[[Any], Any]:
    def hook(operand: Any) -> Any:
        method = _user_method(operand, name)
        return operand if method is None else _Done(method(operand))

    return hook


def _iter(iterable: Any) -> Any:
    method = _user_method(iterable, "__iter__")
    return iterable if method is None else _Iterable(method(iterable))


class _Iterable(_Done):
    __slots__ = ()
    __iter__ = _Done._give


def _getitem(container: Any, key: Any) -> Any:
    if type(container) in _ORDINARY and type(key) in _SCALARS:
        return container
    if method := _user_method(container, "__getitem__"):
        return _Done(method(container, key))
    if holds_traced([key]) and (entry := method_entry(container, "__getitem__")):
        return _Done(entry.implementation(key))
    return container


def _setitem(value: Any, container: Any, key: Any) -> Any:
    if method := _user_method(container, "__setitem__"):
        return _Done(method(container, key, value))
    entry = method_entry(container, "__setitem__")
    if entry is not None and holds_traced([key, value]):
        return _Done(entry.implementation(key, value))
    return container


def _getattr(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in _ORDINARY:
        return owner
    if kind is super:
        instance = owner.__self__
        if isinstance(instance, type):
            return owner
        found = class_attribute(owner.__self_class__, name, after=owner.__thisclass__)
    elif is_user_class(kind):
        instance, found = owner, class_attribute(kind, name)
    else:
        return owner
    if type(found) is property and found.fget is not None:
        try:
            return SimpleNamespace(**{name: hooked(found.fget)(instance)})
        except AttributeError:
            if not hasattr(kind, "__getattr__"):
                raise
            return SimpleNamespace(**{name: owner.__getattr__(name)})
    if type(found) is functools.cached_property and name not in vars(instance):
        vars(instance)[name] = hooked(found.func)(instance)
    return owner


def _setattr(value: Any, owner: Any, name: str) -> Any:
    kind = type(owner)
    if is_user_class(kind) and kind.__setattr__ is object.__setattr__:
        found = class_attribute(kind, name)
        if type(found) is property and found.fset is not None:
            hooked(found.fset)(owner, value)
            return SimpleNamespace()
    return owner


OPERATOR_HOOKS: dict[str, Callable[..., Any]] = {
    **{name: _binary(name, "r" + name) for name in _ARITHMETIC},
    **{"i" + name: _binary(name, "r" + name, "i" + name) for name in _ARITHMETIC},
    **{name: _binary(name, mirrored) for name, mirrored in _MIRRORED.items()},
    "neg": _unary("__neg__"),
    "invert": _unary("__invert__"),
    "iter": _iter,
    "getitem": _getitem,
    "setitem": _setitem,
    "getattr": _getattr,
    "setattr": _setattr,
}
