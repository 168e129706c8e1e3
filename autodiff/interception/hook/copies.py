"""Hooked copies of the user's functions, and the cache of rewritten code behind them."""

import functools
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from autodiff.tracing.user_code import class_attribute, is_user_class, is_user_function

# By the id of the original, since equal code objects may come from different files. None marks
# code to leave alone. An entry is complete when inserted, and goes before its id can be reused.
_Entry = tuple[CodeType | None, weakref.ref[CodeType]]
_rewritten: dict[int, _Entry] = {}
_rewritten_as_compiled: dict[int, _Entry] = {}

# Written once, by `use_hooks`, while this package is imported.
_Hooks = dict[str, Callable[..., Any]]
_hooks: _Hooks = {}
_hooks_as_compiled: _Hooks = {}
_hook_ids: set[int] = set()


def use_hooks(hooks: _Hooks, as_compiled: _Hooks) -> None:
    """Set the hooks that copies call, and those that replace some of them in `njit` code.

    They are handed in because they make copies in their turn, of the functions that they meet.
    """
    _hooks.update(hooks)
    _hooks_as_compiled.update(hooks | as_compiled)
    _hook_ids.update(map(id, (*hooks.values(), *as_compiled.values())))


def hooks_of(*, as_compiled: bool) -> _Hooks:
    """The hooks that a copy calls."""
    return _hooks_as_compiled if as_compiled else _hooks


def copy_of(function: FunctionType, *, as_compiled: bool = False) -> FunctionType | None:
    """A hooked copy of `function`, or None if it is not the user's or is such a copy already.

    The copy is made for each call, so it has today's code and defaults. `as_compiled`, it acts as
    it does under Numba.
    """
    known = _rewritten_as_compiled if as_compiled else _rewritten
    code = (known.get(id(function.__code__)) or _remember(function, known))[0]
    if code is None:
        return None
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    if function.__kwdefaults__:
        copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _remember(function: FunctionType, known: dict[int, _Entry]) -> _Entry:
    from autodiff.interception.hook.rewrite import rewrite  # `bytecode` is slow to import

    original = function.__code__
    key = id(original)
    forget = functools.partial(known.pop, key)  # a callback in Python could swallow Ctrl-C
    is_copy = not _hook_ids.isdisjoint(map(id, original.co_consts))
    hooks = hooks_of(as_compiled=known is _rewritten_as_compiled)
    code = rewrite(original, hooks) if is_user_function(function) and not is_copy else None
    # Threads that race here make equivalent entries, and all use the first.
    return known.setdefault(key, (code, weakref.ref(original, forget)))


def user_method(value: Any, name: str) -> FunctionType | None:
    """A hooked copy of the special method `name` of `value`, if the user wrote it."""
    if not is_user_class(type(value)):
        return None
    method = class_attribute(type(value), name)
    return copy_of(method) if type(method) is FunctionType else None
