"""Hooked copies of the user's functions, and the cache of rewritten code behind them."""

import weakref
from types import CodeType, FunctionType
from typing import Any

from autodiff.tracing.user_code import class_attribute, is_user_class, is_user_function

# By the id of the original, since equal code objects may come from different files. None marks
# code to leave alone. An entry is complete when inserted, and goes before its id can be reused.
_rewritten: dict[int, tuple[CodeType | None, weakref.ref[CodeType]]] = {}


def copy_of(function: FunctionType) -> FunctionType | None:
    """A hooked copy of `function`, or None if it is not the user's or is such a copy already.

    The copy is made for each call, so it has today's code and defaults.
    """
    code = (_rewritten.get(id(function.__code__)) or _remember(function))[0]
    if code is None:
        return None
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    if function.__kwdefaults__:
        copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _remember(function: FunctionType) -> tuple[CodeType | None, weakref.ref[CodeType]]:
    # Imported here because the hooks call `copy_of`, and because `bytecode` is slow to import.
    from autodiff.tracing.hook.calls import hooked, resolve
    from autodiff.tracing.hook.operators import OPERATOR_HOOKS
    from autodiff.tracing.hook.rewrite import Hooks, rewrite

    original = function.__code__
    key, forget = id(original), _rewritten.pop
    hooks: Hooks = {"call": resolve, "spread": hooked, **OPERATOR_HOOKS}
    is_copy = not set(map(id, hooks.values())).isdisjoint(map(id, original.co_consts))
    code = rewrite(original, hooks) if is_user_function(function) and not is_copy else None
    # Threads that race here make equivalent entries, and all use the first.
    return _rewritten.setdefault(key, (code, weakref.ref(original, lambda _: forget(key, None))))


def user_method(value: Any, name: str) -> FunctionType | None:
    """A hooked copy of the special method `name` of `value`, if the user wrote it."""
    if not is_user_class(type(value)):
        return None
    method = class_attribute(type(value), name)
    return copy_of(method) if type(method) is FunctionType else None
