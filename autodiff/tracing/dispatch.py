"""Routes a call of a library function on traced values, from the hook or from NumPy's protocols."""

from typing import Any

import numpy as np

from autodiff.errors import TraceError
from autodiff.interception import caches
from autodiff.interception.adoption.arrays import adopt, is_adoptable, recording_for
from autodiff.tracing import lifting, precision, ufuncs
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import implementation_of

# The functions that write into their first argument, and its name.
_WRITERS = {
    np.copyto: "dst", np.fill_diagonal: "a", np.place: "arr", np.put: "a",
    np.put_along_axis: "arr", np.putmask: "a",
}  # fmt: skip
_WRITER_IDS = {id(function): name for function, name in _WRITERS.items()}


def dispatch(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where something is traced."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if hasattr(value, "iloc"):
            from autodiff.library.pandas_objects import call_on_labelled  # imports pandas

            return call_on_labelled(function, args, kwargs)
    is_comparison = id(function) in caches.COMPARISONS
    if is_comparison and (miss := caches.miss(function, args, kwargs)) is not None:
        return miss
    if type(function) is np.ufunc:
        return ufuncs.call(function, *args, **kwargs)
    implementation = implementation_of(function)
    if implementation is None:
        return lifting.without_a_rule(function, args, kwargs)
    if precision.is_at_stake((*args, *kwargs.values()) if kwargs else args):
        return precision.call(function, implementation, args, kwargs)
    return implementation(*args, **kwargs)


def dispatch_for_user(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`dispatch`, where an error that the library itself would not raise becomes a refusal."""
    try:
        return dispatch(function, args, kwargs)
    except (TypeError, AttributeError, NotImplementedError) as error:
        if not isinstance(error, TraceError) and _works_plainly(function, args, kwargs):
            name = lifting.name_of(function)
            refuse(f"{name} cannot be differentiated as called here: {error}", GIVE_A_RULE, *args)
        raise


def call_from_hook(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`dispatch`, after adopting any plain array that the call would write into."""
    places = _written(function, len(args), kwargs)
    if not places:
        return dispatch_for_user(function, args, kwargs)
    arguments = list(args)
    del args  # a tuple's references cannot be replaced
    for place in places:
        box = [arguments[place] if isinstance(place, int) else kwargs.get(place)]
        if type(box[0]) is tuple and len(box[0]) == 1:
            box = list(box[0])
        if isinstance(box[0], np.ndarray) and (is_adoptable(box[0]) or box[0].dtype.kind == "f"):
            adopt(recording_for(*arguments), box, arguments, kwargs)
    return dispatch_for_user(function, arguments, kwargs)


def _works_plainly(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        keywords = lifting.map_leaves(lifting.shown, tuple(kwargs.values()))
        function(
            *lifting.map_leaves(lifting.shown, args), **dict(zip(kwargs, keywords, strict=True))
        )
    except Exception:
        return False
    return True


def _written(function: Any, count: int, kwargs: dict[str, Any]) -> list[int | str]:
    """The positions and keywords of the arguments that `function` writes into."""
    if "out" in kwargs:
        return ["out"]
    if type(function) is np.ufunc:
        return list(range(function.nin, count))
    if id(function) in _WRITER_IDS:
        return [0 if count else _WRITER_IDS[id(function)]]
    is_at = type(getattr(function, "__self__", None)) is np.ufunc and function.__name__ == "at"
    return [0] if is_at and count else []
