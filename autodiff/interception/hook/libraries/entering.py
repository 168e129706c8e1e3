"""The way from the user's code into a library's Python, and back."""

from typing import Any

import numpy as np

from autodiff.interception.foreign_errors import note_from_library
from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.refusal import entered_library
from autodiff.tracing.registry import Function
from autodiff.tracing.traced import holds_traced


def _without_objects(result: Any) -> Any:
    """Code that the hook did not see may have gathered traced values in an array of objects."""
    if type(result) is tuple:
        return tuple(map(_without_objects, result))
    return lift_any(result) if type(result) is np.ndarray and holds_traced([result]) else result


def enter(name: str, python: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `python`, which is the hooked form of the library's function with this `name`."""
    entered = entered_library.set(entered_library.get() or name)
    try:
        return _without_objects(python(*args, **kwargs))
    except Exception as error:
        note_from_library(error)
        raise
    finally:
        entered_library.reset(entered)
