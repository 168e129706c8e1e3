"""What the functions of scipy.ndimage share: their modes, and the ``output=`` that each takes.

That is a dtype or an array. SciPy's own Python passes a plain array that it has just made, and
goes on using it, so the array has to be adopted.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import adopt, recording_for
from autodiff.interception.hook.libraries.carriers import needs_tracing, traced_under
from autodiff.library.numpy_functions.as_written import recorded
from autodiff.library.numpy_functions.signatures import Caller, F, UnsupportedError, as_array
from autodiff.library.scipy_functions.common import real
from autodiff.tracing.lifting import lift, name_of, without_a_rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray
from autodiff.tracing.ufuncs import cast

#: The mode of ``np.pad`` for each mode of a filter.
PADDING = {
    "constant": "constant", "grid-constant": "constant", "nearest": "edge", "mirror": "reflect",
    "reflect": "symmetric", "grid-mirror": "symmetric", "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip
_ARRAYS = (np.ndarray, TracedArray)
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def one_pixel(image: Any) -> np.ndarray:
    """A stand-in for an image, on which SciPy raises its own errors."""
    if not image.size or not image.ndim:
        raise UnsupportedError(f"an array of shape {image.shape}")
    return np.zeros((1,) * image.ndim)


def _forms(function: Callable[..., Any]) -> set[Any]:
    """With the array API, the public function is a wrapper, and SciPy calls the one inside."""
    return {function, inspect.unwrap(function)}


def _without_floats(original: Any, given: dict[str, Any], output: Any) -> Any:
    """SciPy rounds the result, so it is left to SciPy, unless a derivative would be lost."""
    dtype, options = _dtype_of(output), given.pop("kwargs", {})
    if needs_tracing(*given.values(), *options.values()):
        refuse(
            f"{name_of(original)} cannot be differentiated with an output of dtype {dtype}.",
            "Convert the input with .astype(float), or pass output=float.",
            *given.values(),
        )
    if not isinstance(output, TracedArray):
        return without_a_rule(original, (), given | options | {"output": output})
    output[...] = without_a_rule(
        original, (), given | options | {"output": np.zeros(output.shape, dtype)}
    )
    return output


def _output_of(
    original: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[dict[str, Any], list[Any]]:
    """The other arguments by name, and a list that holds the output: an array or a dtype."""
    signature = inspect.signature(original)
    given = signature.bind(*args, **kwargs).arguments
    output = given.pop("output", signature.parameters["output"].default)
    if output is None:
        output = (lift if holds_traced([given["input"]]) else np.asarray)(given["input"]).dtype
    return given, [output if isinstance(output, _ARRAYS) else np.dtype(output)]


def _dtype_of(output: Any) -> np.dtype:
    return output.dtype if isinstance(output, _ARRAYS) else output


def _with_output(original: Any, caller: Caller) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_traced([args, *kwargs.values()]):
            return original(*args, **kwargs)
        given, box = _output_of(original, args, kwargs)
        del args, kwargs  # an array is adopted only if every reference to it can be replaced
        if (dtype := _dtype_of(box[0])) not in _FLOATS:
            return _without_floats(original, given, box[0])
        result = cast(caller.call(real(given.pop("input")), **given), dtype)
        if not isinstance(box[0], _ARRAYS):
            return result
        if box[0].shape != result.shape:
            raise RuntimeError("output shape not correct")
        if isinstance(box[0], np.ndarray) and holds_traced([result]):
            adopt(recording_for(result), box, given)
        box[0][...] = result
        return box[0]

    return call


def image_function(original: Callable[..., Any]) -> Callable[[F], F]:
    """As `numpy_function`, for code that gets its input in doubles and gives a new array."""

    def decorate(implementation: F) -> F:
        for one in _forms(original):
            implements(one, always=True)(_with_output(one, Caller(one, implementation)))
        return implementation

    return decorate


def composite_filter(original: Callable[..., Any]) -> None:
    """Have SciPy's Python recorded, with an output that is traced from the start.

    Further in it could not be adopted, since the calls on the way hold references to it.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (traced := list(traced_under([*args, *kwargs.values()]))):
            return original(*args, **kwargs)
        given, box = _output_of(original, args, kwargs)
        del args, kwargs
        if _dtype_of(box[0]) not in _FLOATS:
            return _without_floats(original, given, box[0])
        if not isinstance(box[0], _ARRAYS):
            box = [np.zeros(as_array(given["input"]).shape, box[0])]
        if isinstance(box[0], np.ndarray):
            adopt(recording_for(*traced), box, given)
        options = given.pop("kwargs", {})  # which two of them pass on
        return recorded(inspect.unwrap(original), **given, **options, output=box[0])

    implements(*_forms(original), always=True)(call)
