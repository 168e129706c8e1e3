"""What the SciPy functions share: choices that cost nothing on constants, checks and refusals."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from autodiff.tracing.lifting import has_derivative, lift, without_a_rule
from autodiff.tracing.primitives import rule, total
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.traced import TracedObject, holds_traced
from autodiff.tracing.tracers import FLOAT, Tracer
from autodiff.tracing.ufuncs import convert, holds_everywhere

SCIPY_VERSION = tuple(int(part) for part in scipy.__version__.split(".")[:2])
#: A step from zero that is too small to change a value, and gives the slope from the right.
ABOVE_ZERO = 1e-100


def real(value: Any) -> Any:
    """`value` lifted, as doubles with a shape."""
    value = lift(value)
    return convert(value, FLOAT) if isinstance(value, Tracer) else np.asarray(value, FLOAT)


def is_constant(value: Any, number: float) -> bool:
    """Whether `value` is plain, and `number` everywhere."""
    return not isinstance(value, Tracer) and bool(np.all(value == number))


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """``np.where``, except that a constant condition may give one side as it is, unbroadcast."""
    if is_constant(condition, False):
        return no
    return yes if is_constant(condition, True) else np.where(condition, yes, no)


def either(*conditions: Any) -> Any:
    """The elementwise ``or``. Constants that never hold are left out."""
    open_questions = [one for one in conditions if not is_constant(one, False)]
    return functools.reduce(np.logical_or, open_questions) if open_questions else np.False_


def both(*conditions: Any) -> Any:
    """The elementwise ``and``. Constants that always hold are left out."""
    open_questions = [one for one in conditions if not is_constant(one, True)]
    return functools.reduce(np.logical_and, open_questions) if open_questions else np.True_


def everywhere(condition: Any) -> bool:
    """Whether a condition holds for every element, with one guard if it is traced."""
    return holds_everywhere(condition) if isinstance(condition, Tracer) else bool(np.all(condition))


def times(a: Any, b: Any) -> Any:
    """``a * b``, where zero times anything is zero."""
    if isinstance(a, Tracer) or isinstance(b, Tracer):
        return rule("times", a, b)
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def detached(value: Any) -> Any:
    """`value` without its derivative, for a quantity that cancels out of the result."""
    return rule("detach", value) if isinstance(value, Tracer) else value


def require_finite(*arrays: Any) -> None:
    """SciPy's ``check_finite``."""
    for array in arrays:
        if isinstance(array, Tracer) and np.isfinite(total(array, range(array.ndim))):
            continue  # one pass settles it, unless the sum overflows
        if not everywhere(np.isfinite(array)):
            raise ValueError("array must not contain infs or NaNs")


def any_has_derivative(value: Any) -> bool:
    """Whether `value` may have one, or any leaf of it if it is a nest of lists and tuples."""
    if isinstance(value, (list, tuple)):
        return any(map(any_has_derivative, value))
    return holds_traced([value]) and (
        isinstance(value, TracedObject) or has_derivative(lift(value))
    )


def require_constant(function: str, argument: str, value: Any) -> None:
    """Refuse an argument in which `function` has no derivative, if one is wanted."""
    if has_derivative(value):
        refuse(f"{function} has no derivative rule for its {argument}.", GIVE_A_RULE, value)


def on_constants(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that has no rule, which is refused under `name` if it drops a derivative."""
    named: Any = functools.partial(function)
    named.__module__, _, named.__qualname__ = name.rpartition(".")
    return without_a_rule(named, args, kwargs)
