"""Lets a rule hand a call back to SciPy's own Python, which is then recorded."""

from typing import Any

from autodiff.interception.hook.calls import python_of
from autodiff.interception.hook.libraries.entering import enter
from autodiff.tracing.lifting import name_of


def recorded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As if `function` had no rule. Data without a derivative stays traced, and needs no guard."""
    python = python_of(function)
    assert python is not None, "the function must be written in Python"
    return enter(name_of(function), python, *args, **kwargs)
