"""What the functions of scipy.ndimage share: their modes, and the ``output=`` that each takes.

That is a dtype or an array. SciPy's own Python passes a plain array that it has just made, and
goes on using it, so the array has to be adopted.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import adopt, recording_for
from autodiff.interception.hook.libraries.carriers import traced_under
from autodiff.library.numpy_functions.signatures import Caller, F, UnsupportedError, as_array
from autodiff.library.scipy_functions.common import real
from autodiff.tracing.lifting import has_derivative, lift, name_of, without_a_rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements, on_no_rule
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray
from autodiff.tracing.ufuncs import cast

#: The mode of ``np.pad`` for each mode of a filter.
PADDING = {
    "constant": "constant", "grid-constant": "constant", "nearest": "edge", "mirror": "reflect",
    "reflect": "symmetric", "grid-mirror": "symmetric", "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip


def one_pixel(image: Any) -> np.ndarray:
    """A stand-in for an image, on which SciPy raises its own errors."""
    if not image.size or not image.ndim:
        raise UnsupportedError(f"an array of shape {image.shape}")
    return np.zeros((1,) * image.ndim)


def _without_doubles(original: Any, given: dict[str, Any], output: Any, dtype: np.dtype) -> Any:
    """SciPy rounds the result, so it is left to SciPy, unless a derivative would be lost."""
    if any(has_derivative(lift(one)) for one in given.values() if holds_traced([one])):
        refuse(
            f"{name_of(original)} cannot be differentiated with an output of dtype {dtype}.",
            "Convert the input with .astype(float), or pass output=float.",
            *given.values(),
        )
    if not isinstance(output, TracedArray):
        return without_a_rule(original, (), given | {"output": output})
    output[...] = without_a_rule(original, (), given | {"output": np.zeros(output.shape, dtype)})
    return output


def _with_output(original: Any, caller: Caller) -> Callable[..., Any]:
    signature = inspect.signature(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_traced([args, *kwargs.values()]):
            return original(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        del args, kwargs  # an array is adopted only if every reference to it can be replaced
        box = [given.pop("output", signature.parameters["output"].default)]
        is_array = isinstance(box[0], (np.ndarray, TracedArray))
        dtype = box[0].dtype if is_array else np.dtype(box[0] or as_array(given["input"]).dtype)
        if dtype.kind != "f" or dtype.itemsize not in (4, 8):
            return _without_doubles(original, given, box[0], dtype)
        result = cast(caller.call(real(given.pop("input")), **given), dtype)
        if not is_array:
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
        # With the array API, the public function is a wrapper, and SciPy calls the one inside.
        for one in {original, inspect.unwrap(original)}:
            implements(one, always=True)(_with_output(one, Caller(one, implementation)))
        return implementation

    return decorate


def adopts_output(original: Callable[..., Any]) -> None:
    """Record SciPy's Python, but adopt its output first.

    That is for one which passes it on as in ``f(output, *rest, **options)``, where Python keeps a
    reference that cannot be replaced.
    """
    signature = inspect.signature(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (traced := list(traced_under([*args, *kwargs.values()]))):
            return original(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        del args, kwargs
        box = [given.pop("output", None)]
        if not isinstance(box[0], (np.ndarray, TracedArray)):
            image = as_array(given["input"])
            box = [np.zeros(image.shape, box[0] or image.dtype)]
        if isinstance(box[0], np.ndarray):
            adopt(recording_for(*traced), box, given)
        return on_no_rule.call(original, (), given | {"output": box[0]})

    implements(original, always=True)(call)
