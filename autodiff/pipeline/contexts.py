"""Runs code under context variables that need no undoing, wherever Ctrl-C lands."""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_UNSET = object()


def isolated(set_up: Callable[[], object], function: Callable[[], T]) -> T:
    """Call both in a copy of this context. Pass on the variables that only `function` sets.

    After an interrupt nothing is passed on, since a ``with`` block may have been left half done.
    """
    context = contextvars.copy_context()
    context.run(set_up)
    private = set(_changed(context))

    def pass_on() -> None:
        for variable, value in _changed(context).items():
            if variable not in private:
                variable.set(value)

    try:
        result = context.run(function)
    except Exception:
        pass_on()
        raise
    pass_on()
    return result


def _changed(context: contextvars.Context) -> dict[contextvars.ContextVar[Any], Any]:
    return {key: value for key, value in context.items() if key.get(_UNSET) is not value}
