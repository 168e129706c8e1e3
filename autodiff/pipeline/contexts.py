"""Runs code under context variables that need no undoing, wherever Ctrl-C lands."""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_UNSET = object()
#: Whether a plain call is being made only to compare its value with that of a recording.
is_checking = contextvars.ContextVar("autodiff.is_checking", default=False)
#: What the tolerances of solvers are multiplied by, while a check estimates their errors.
tolerance_scale = contextvars.ContextVar("autodiff.tolerance_scale", default=1.0)


def isolated(set_up: Callable[[], object], function: Callable[..., T], *args: Any) -> T:
    """Call both in a copy of this context. Pass on the variables that only `function` sets.

    After an interrupt nothing is passed on, since a ``with`` block may have been left half done.
    """
    context = contextvars.copy_context()
    context.run(set_up)
    # Only the variables are noted. A second copy would refer to their values, and the references
    # to a recording are counted.
    private = _changed(context)
    try:
        result = context.run(function, *args)
    except Exception:
        _pass_on(context, private)
        raise
    _pass_on(context, private)
    return result


def _changed(context: contextvars.Context) -> list[contextvars.ContextVar[Any]]:
    return [variable for variable, value in context.items() if variable.get(_UNSET) is not value]


def _pass_on(context: contextvars.Context, private: list[contextvars.ContextVar[Any]]) -> None:
    for variable, value in context.items():
        if variable not in private and variable.get(_UNSET) is not value:
            variable.set(value)
