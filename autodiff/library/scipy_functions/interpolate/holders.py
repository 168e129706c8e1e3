"""Rules for the methods of objects that may themselves hold traced arrays."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.interception.hook import hooked
from autodiff.interception.hook.libraries.carriers import any_traced_under, needs_tracing
from autodiff.library.numpy_functions.signatures import F, UnsupportedError, setting
from autodiff.tracing.lifting import without_a_rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import implements_method


def field(holder: Any, name: str) -> Any:
    """An attribute. In some releases it is a property, which converts what it returns."""
    member = getattr(type(holder), name, None)
    value = hooked(member.fget)(holder) if isinstance(member, property) else getattr(holder, name)
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        raise UnsupportedError("complex values")
    return value


def holder_method(cls: type, name: str, operands: int) -> Callable[[F], F]:
    """Register a method for when anything is traced, in its object or in its arguments.

    The first so many arguments after the object are `operands`. Any other is a setting.
    """
    original = getattr(cls, name)

    def decorate(implementation: F) -> F:
        names = implementation.__code__.co_varnames[1 : implementation.__code__.co_argcount]

        def call(holder: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not any_traced_under(holder, *args, *kwargs.values()):
                return original(holder, *args, **kwargs)
            try:
                labels = itertools.chain(names[operands:], itertools.repeat("argument"))
                rest = map(setting, labels, args[operands:])
                for key in kwargs.keys() - names[:operands]:
                    kwargs[key] = setting(key, kwargs[key])
                return implementation(holder, *args[:operands], *rest, **kwargs)
            except UnsupportedError as error:
                problem = f"{cls.__name__}.{name} cannot be differentiated with {error}."
            if not needs_tracing(holder, *args, *kwargs.values()):
                return without_a_rule(original, (holder, *args), kwargs)
            refuse(problem, GIVE_A_RULE, *args)

        implements_method(cls, name, always=True)(call)
        return implementation

    return decorate
