"""Calls of library functions on data that they do not compute with as doubles.

Our implementations compute in doubles, but NumPy and SciPy keep float32, make it of small integers,
and hold integers beyond 2**53. So if such data is in a call, the real function is tried first, and
our result is rounded to the dtype of its result. Where the two could differ by more than rounding,
and no derivative is at stake, its own result is used instead, guarded by the operands.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.tracing.dtypes import NARROW, fits_doubles, is_narrow, require_exact
from autodiff.tracing.lifting import has_derivative, name_of, shown, without_a_rule
from autodiff.tracing.narrow_floats import rounded
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import Function
from autodiff.tracing.tracers import FLOAT, TracedArray, Tracer

_ARRAYS = (Tracer, np.ndarray, np.generic)
_SMALL = NARROW | {np.dtype(kind) for kind in "bBhH"}
_NUMPY, _SCIPY = "autodiff.library.numpy_functions.", "autodiff.library.scipy_functions."
#: The modules and functions that only move, pick or write elements, and so keep any dtype.
_MOVERS = {_NUMPY + name for name in ("joining", "mutation", "selection", "shapes", "sorting")}
_MOVING = {"clip", "nan_to_num", "real", "real_if_close"}
#: These only compare the elements of one array, which doubles do as any narrower float does.
_COMPARING = {
    "all", "any", "argmax", "argmin", "argwhere", "count_nonzero", "flatnonzero", "isneginf",
    "isposinf", "nanargmax", "nanargmin", "nonzero",
}  # fmt: skip
#: The floats that these give move in steps, so a rounding on the way may change them by a step.
_STEPPED = {"around", "histogram", "round", "spacing", "unwrap"}
#: These run LAPACK in single precision, where it may choose other signs for its vectors.
_SIGNED = {"scipy.linalg.eigh", "scipy.linalg.svd"}
#: These take a default cutoff from the dtype, so they widen their operands themselves.
_RANKING = {"lstsq", "matrix_rank", "pinv", "polyfit"}
#: The modules in which one double among the operands makes doubles of all.
_PROMOTERS = {_NUMPY + "products", _NUMPY + "einsum"}
#: Its functions give no arrays, and see to narrow floats themselves.
_SPARSE = _SCIPY + "sparse.constructors"


def is_at_stake(values: Iterable[Any]) -> bool:
    """Whether any of `values` has a small dtype, or has numbers that doubles do not hold."""
    for value in values:
        if isinstance(value, _ARRAYS):
            if value.dtype is not FLOAT and (value.dtype in _SMALL or not fits_doubles(value)):
                return True
        elif type(value) in (list, tuple):
            if is_at_stake(value):
                return True
        elif type(value) is int and not fits_doubles(value):
            return True
    return False


def narrows_truths(implementation: Function, values: Iterable[Any]) -> bool:
    """Whether booleans are given to LAPACK, for which SciPy makes float32 of them."""
    truths = any(isinstance(value, _ARRAYS) and value.dtype.kind == "b" for value in values)
    return truths and _home(implementation).startswith(_SCIPY + "linalg")


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, (list, tuple)):
        for part in nest:
            yield from _leaves(part)
    else:
        yield nest


def _mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) is dict:
        return {name: _mapped(function, part) for name, part in nest.items()}
    if not isinstance(nest, (list, tuple)):
        return function(nest)
    parts = [_mapped(function, part) for part in nest]
    return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)


def _home(implementation: Any) -> str:
    """The module that has the code behind a registered implementation."""
    code = getattr(getattr(implementation, "__self__", None), "implementation", implementation)
    return getattr(code, "func", code).__module__


def _is_double(value: Any) -> bool:
    """Whether it is a float64. A Python float does not count: it takes an array's dtype."""
    is_weak = isinstance(value, Tracer) and type(value.example()) is float
    return isinstance(value, _ARRAYS) and value.dtype == FLOAT and not is_weak


def _copied(value: Any) -> Any:
    return value.copy("K") if isinstance(value := shown(value), np.ndarray) else value


def _widened(value: Any) -> Any:
    if not (isinstance(value, _ARRAYS) and is_narrow(value)):
        return value
    wide = value.astype(FLOAT)
    if isinstance(wide, (TracedArray, np.ndarray)):
        wide.setflags(write=False)  # a write to this copy would be lost
    return wide


def _like(result: Any, real: Any) -> Any:
    """Our `result`, with each float in the dtype that it has in the `real` one."""
    remaining = _leaves(real)

    def converted(leaf: Any) -> Any:
        model: Any = next(remaining, None)
        if isinstance(leaf, Tracer) and leaf.dtype.kind in "iu":
            require_exact(model)
        if not isinstance(leaf, _ARRAYS) or not is_narrow(model) or leaf.dtype == model.dtype:
            return leaf
        return rounded(leaf, model.dtype) if isinstance(leaf, Tracer) else leaf.astype(model.dtype)

    return _mapped(converted, result)


def call(function: Any, implementation: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where something is traced and precision `is_at_stake`."""
    operands, home = list(_leaves([*args, *kwargs.values()])), _home(implementation)
    has_double, fit = any(map(_is_double, operands)), all(map(fits_doubles, operands))
    if not home.startswith((_NUMPY, _SCIPY)) or (home in _PROMOTERS and has_double):
        return implementation(*args, **kwargs)
    if home == _SPARSE:
        return implementation(*args, **kwargs)
    name = getattr(function, "__name__", "")
    # ``ufunc.at`` writes even to a read-only copy, so it is never left to NumPy.
    if name == "at" or ((home in _MOVERS or name in _MOVING) and (fit or has_double)):
        return implementation(*args, **kwargs)
    try:
        return _computed(function, implementation, args, kwargs, operands)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
    refuse(
        f"{name_of(function)} cannot write its result in place with data of these dtypes.",
        "Convert the data with .astype(float) first.",
        *operands,
    )


def _differs_by_rounding(function: Any, real: Any) -> bool:
    """Whether doubles give the `real` result to within rounding, whatever the numbers are."""
    name = getattr(function, "__name__", "")
    are_floats = all(np.asarray(leaf).dtype.kind == "f" for leaf in _leaves(real))
    may_jump = name in _STEPPED or name_of(function) in _SIGNED
    return name in _COMPARING or (are_floats and not may_jump)


def _computed(
    function: Any, implementation: Function, args: Any, kwargs: dict[str, Any], operands: list[Any]
) -> Any:
    def in_doubles() -> Any:
        if getattr(function, "__name__", "") in _RANKING:
            return implementation(*args, **kwargs)
        out = {"out": kwargs["out"]} if "out" in kwargs else {}
        return implementation(*_mapped(_widened, args), **_mapped(_widened, kwargs) | out)

    may_guard = kwargs.get("out") is None and not any(map(has_derivative, operands))
    try:
        with np.errstate(all="ignore"):
            real = function(*_mapped(_copied, args), **_mapped(_copied, kwargs))
    except Exception:
        if may_guard:
            return without_a_rule(function, args, kwargs)
        in_doubles()  # which raises too, with a guard, if the values are at fault
        refuse(
            f"{name_of(function)} raises an error for these dtypes, but not for doubles.",
            "Convert the data with .astype(float) first.",
            *operands,
        )
    if any(getattr(leaf, "dtype", FLOAT) == np.complex64 for leaf in _leaves(real)):
        if may_guard:
            return without_a_rule(function, args, kwargs)
        refuse(
            f"{name_of(function)} would give complex64, which has no traced form.",
            "Convert the data with .astype(float) first.",
            *operands,
        )
    loses = any(is_narrow(one) or not fits_doubles(one) for one in operands)
    differs = any(map(is_narrow, _leaves(real))) or (loses and not any(map(_is_double, operands)))
    is_rounding = all(map(fits_doubles, operands)) and _differs_by_rounding(function, real)
    if differs and not is_rounding and (may_guard or function is np.spacing):
        return without_a_rule(function, args, kwargs)
    return _like(in_doubles(), real)
