"""Routes a call of a library function on traced values, from the hook or from NumPy's protocols."""

import math
import traceback
from typing import Any

import numpy as np

from autodiff.errors import TraceError
from autodiff.tracing import lifting, precision, ufuncs
from autodiff.tracing.complex_values import holds_complex
from autodiff.tracing.promotion import (
    MAY_BE_UNSETTLED,
    ON_SCALARS,
    stays_unsettled,
    with_sure_classes,
)
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import (
    implementation_of,
    on_complex_call,
    on_equality_test,
    on_labelled_call,
    on_no_rule,
)
from autodiff.tracing.traced import TracedObject, holds_traced

#: The ids of the functions with which a cache may test whether x is the point that it kept.
EQUALITY_TESTS = frozenset(map(id, (
    np.equal, np.not_equal, np.isclose, np.array_equal, np.array_equiv, np.allclose, math.isclose,
)))  # fmt: skip
_ENTRANCE = "autodiff.interception.hook.libraries.entering"


def dispatch(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where something is traced."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if issubclass(type(value), MAY_BE_UNSETTLED):
            if not kwargs and stays_unsettled(function, args):
                return ON_SCALARS[function](*args)
            if sure := with_sure_classes(function, args, kwargs):
                args, kwargs = sure
                if not holds_traced((*args, *kwargs.values())):
                    return function(*args, **kwargs)
            break
    values = (*args, *kwargs.values()) if kwargs else args
    for value in values:
        if hasattr(value, "iloc"):
            return on_labelled_call.call(function, args, kwargs)
        if issubclass(type(value), TracedObject):
            return value.receive(function, args, kwargs)
    if type(function) is not np.ufunc and holds_complex(values):  # `ufuncs.call` asks for itself
        return on_complex_call.call(function, args, kwargs)
    is_test = id(function) in EQUALITY_TESTS and not holds_complex(values)
    if is_test and (answer := on_equality_test.call(function, args, kwargs)) is not None:
        return answer
    if type(function) is np.ufunc:
        return ufuncs.call(function, *args, **kwargs)
    implementation = implementation_of(function)
    if implementation is None:
        return on_no_rule.call(function, args, kwargs)
    if precision.is_at_stake(values) or precision.narrows_truths(implementation, values):
        return precision.call(function, implementation, args, kwargs)
    return implementation(*args, **kwargs)


def dispatch_for_user(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`dispatch`, where an error that the library itself would not raise becomes a refusal."""
    try:
        return dispatch(function, args, kwargs)
    except (TypeError, AttributeError, NotImplementedError) as error:
        is_judged = isinstance(error, TraceError) or _came_from_a_library(error)
        if not is_judged and _works_plainly(function, args, kwargs):
            name = lifting.name_of(function)
            refuse(f"{name} cannot be differentiated as called here: {error}", GIVE_A_RULE, *args)
        raise


def _came_from_a_library(error: Exception) -> bool:
    """Such an error is judged once the recording has ended, by a plain call of all the function."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__") == _ENTRANCE for frame in frames)


def _works_plainly(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        keywords = lifting.map_leaves(lifting.shown, tuple(kwargs.values()))
        function(
            *lifting.map_leaves(lifting.shown, args), **dict(zip(kwargs, keywords, strict=True))
        )
    except Exception:
        return False
    return True
