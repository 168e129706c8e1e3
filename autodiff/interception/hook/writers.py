"""Calls a library function for hooked code, which may give it a plain array to write into."""

from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import adopt, is_adoptable, recording_for
from autodiff.tracing.arms import current_arm
from autodiff.tracing.dispatch import dispatch_for_user
from autodiff.tracing.refusal import entered_library
from autodiff.tracing.tracers import TracedArray, TracedScalar
from autodiff.tracing.ufuncs import on_doubles

# The functions that write into their first argument, and its name.
_WRITERS = {
    np.copyto: "dst", np.fill_diagonal: "a", np.place: "arr", np.put: "a",
    np.put_along_axis: "arr", np.putmask: "a",
}  # fmt: skip
_WRITER_IDS = {id(function): name for function, name in _WRITERS.items()}
#: For scalars, these give an array of no dimensions, which can be written into.
_NEVER_SCALAR = frozenset(map(id, (np.where, np.select, np.piecewise, np.tensordot)))


def _as_an_array(result: Any) -> Any:
    """An arm keeps the scalar, which can be merged with a number from the other arm."""
    if type(result) is not TracedScalar or (
        current_arm.get() is not None and not entered_library.get()
    ):
        return result
    return TracedArray(result.recording, result.slots, result.dtype)


def call_from_hook(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`dispatch`, after adopting any plain array that the call would write into."""
    is_ufunc = type(function) is np.ufunc
    if is_ufunc and not kwargs and (result := on_doubles(function, args)) is not None:
        return result
    places = places_written(function, len(args), kwargs)
    if not places:
        result = dispatch_for_user(function, args, kwargs)
        return _as_an_array(result) if id(function) in _NEVER_SCALAR else result
    arguments = list(args)
    del args  # a tuple's references cannot be replaced
    for place in places:
        box = [arguments[place] if isinstance(place, int) else kwargs.get(place)]
        if type(box[0]) is tuple and len(box[0]) == 1:
            box = list(box[0])
        if isinstance(box[0], np.ndarray) and (is_adoptable(box[0]) or box[0].dtype.kind == "f"):
            adopt(recording_for(*arguments), box, arguments, kwargs)
    return dispatch_for_user(function, arguments, kwargs)


def places_written(function: Any, count: int, kwargs: dict[str, Any]) -> list[int | str]:
    """The positions and keywords of the arguments that `function` writes into."""
    if "out" in kwargs:
        return ["out"]
    if type(function) is np.ufunc:
        return list(range(function.nin, count))
    if id(function) in _WRITER_IDS:
        return [0 if count else _WRITER_IDS[id(function)]]
    is_at = type(getattr(function, "__self__", None)) is np.ufunc and function.__name__ == "at"
    return [0] if is_at and count else []
