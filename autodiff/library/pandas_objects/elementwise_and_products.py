"""Ufuncs and matrix products with a pandas operand, which are also behind the operators."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from autodiff.errors import TraceError
from autodiff.library.pandas_objects.object_columns import by_pandas
from autodiff.library.pandas_objects.stand_in import (
    USE_ARRAYS,
    Labelled,
    blank,
    column_dtypes,
    has_nan,
    is_nullable,
    is_pandas,
    labels_of,
    numbers_of,
    refuse_na,
    require_no_na,
    shaped_like,
    unsupported,
    with_labels,
)
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.dtypes import NARROW
from autodiff.tracing.lifting import concrete, lift, name_of
from autodiff.tracing.refusal import refuse
from autodiff.tracing.traced import Traced
from autodiff.tracing.tracers import TracedScalar
from autodiff.tracing.ufuncs import cast

ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}  # fmt: skip
COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_OPERATORS: dict[Any, Any] = {
    ufunc: getattr(operator, f"__{name}__") for name, ufunc in (ARITHMETIC | COMPARISONS).items()
}
#: For these, pandas may align operands whose labels differ.
_ALIGNING = (np.add, np.subtract, np.multiply, np.divide)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_DIVISIONS = (np.floor_divide, np.remainder, np.divmod)
#: These give NaN exactly where pandas gives ``pd.NA``, as do the float functions of one argument.
_PASS_ON_NA = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.logaddexp,
    *_DIVISIONS,
})  # fmt: skip


def require_aligned(operation: str, *operands: Any) -> None:
    """Refuse unless pandas pairs the elements of `operands` as broadcasting does."""
    for ours, theirs in _paired_axes(operands):
        _require_same(operation, ours, theirs)


def _paired_axes(operands: Sequence[Any]) -> Iterator[tuple[pd.Index, pd.Index]]:
    objects = [labels_of(operand) for operand in operands if is_pandas(operand)]
    widest = max(objects, key=lambda each: each.ndim)
    for each in objects:
        yield from zip(widest.axes[::-1], each.axes[::-1], strict=False)


def _require_same(operation: str, first: pd.Index, second: pd.Index) -> None:
    if not first.equals(second):
        refuse(
            f"For {operation}, pandas would align operands whose labels differ.",
            "Align them beforehand. " + USE_ARRAYS,
        )


def on_numbers(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The call, with arrays in place of the pandas objects."""
    options = {name: numbers_of(value) for name, value in kwargs.items()}
    return dispatch(function, [numbers_of(value) for value in args], options)


def elementwise(ufunc: np.ufunc, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """``ufunc(*args, **kwargs)``, for a ufunc that acts on each element."""
    name, inputs, outputs = name_of(ufunc), args[: ufunc.nin], args[ufunc.nin :]
    options = [*outputs, *kwargs.values()]
    options += [part for each in options if type(each) is tuple for part in each]
    if any(map(is_pandas, options)):
        unsupported(f"{name} with a pandas object as out= or where=", *args)
    if not all(ours.equals(theirs) for ours, theirs in _paired_axes(inputs)):
        if ufunc in _ALIGNING and not options:
            return by_pandas(f"{name} with other labels", _OPERATORS[ufunc], *inputs)
        require_aligned(name, *inputs)
    if ufunc not in (np.equal, np.not_equal) and any(map(_has_categories, inputs)):
        unsupported(f"{name} of a categorical column", *args)
    for value in inputs:
        if isinstance(value, Labelled) and value._categorical and ufunc in _ORDERINGS:
            unsupported(f"{name} of a categorical column", *args)
        if not isinstance(value, Traced):
            lift(value)  # refuses what is not numbers, before pandas stumbles over it
    with np.errstate(all="ignore"):
        # Only as operators do some of them take a Series and a DataFrame together.
        plain = ufunc if options else _OPERATORS.get(ufunc, ufunc)
        scratch = {key: _scratch(value) for key, value in kwargs.items()}
        model = plain(*map(blank, inputs), *map(_scratch, outputs), **scratch)
    models = model if ufunc.nout > 1 else (model,)
    if not options and (narrow := _narrow_dtype(models[0])):
        # pandas lets any scalar give way to the dtype of a column, as NumPy lets only Python's.
        args = inputs = [
            cast(lift(one), narrow) if isinstance(one, TracedScalar) else one for one in inputs
        ]
    if ufunc in _DIVISIONS:
        _require_numpys_division(name, inputs)
    if any(map(is_nullable, inputs)) and not options:
        if ufunc in COMPARISONS.values() and model.ndim == 1 and any(map(_has_na, inputs)):
            return _comparison_with_na(ufunc, inputs, model)
        results = _on_nullable_columns(ufunc, inputs, models)
    else:
        require_no_na(name, *inputs)
        results = _results(ufunc, args, kwargs)
    pairs = zip(results, models, strict=True)
    shaped = [shaped_like(_with_dtype_of(name, *pair), pair[1], *inputs) for pair in pairs]
    return tuple(shaped) if ufunc.nout > 1 else shaped[0]


def _results(ufunc: np.ufunc, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The array of each output, for operands that pandas has accepted."""
    try:
        result = on_numbers(ufunc, args, kwargs)
    except TraceError:
        raise
    except TypeError:  # so pandas has a rule of its own for these dtypes
        unsupported(f"{name_of(ufunc)} of pandas objects of these dtypes", *args)
    return result if ufunc.nout > 1 else [result]


def _on_nullable_columns(ufunc: np.ufunc, inputs: Sequence[Any], models: Any) -> Sequence[Any]:
    """`_results`, with NaN wherever pandas gives ``pd.NA``."""
    results = _results(ufunc, inputs, {})
    if ufunc not in _PASS_ON_NA and not (ufunc.nin == 1 and "d->d" in ufunc.types):
        if all(one.ndim == 1 and one.dtype == "Float64" for one in models):
            for missing in (np.isnan(numbers_of(one)) for one in inputs if is_nullable(one)):
                results = [np.where(missing, np.nan, result) for result in results]
        else:
            require_no_na(name_of(ufunc), *inputs)
    if not _nan_becomes_na():
        for result in results:
            _require_no_new_nan(name_of(ufunc), result, inputs)
    return results


def _has_na(value: Any) -> bool:
    return is_nullable(value) and has_nan(value)


def _comparison_with_na(ufunc: np.ufunc, inputs: Sequence[Any], model: pd.Series) -> pd.Series:
    """Truth with a third value is left to pandas. The recording is guarded by the outcome."""
    if any(has_nan(value) for value in inputs if not is_nullable(value)):
        refuse_na(f"{name_of(ufunc)} of NaN", *inputs)
    left, right = (lift(numbers_of(value)) for value in inputs)
    truths, missing = concrete(ufunc(left, right)), concrete(np.isnan(left) | np.isnan(right))
    return with_labels(pd.arrays.BooleanArray(truths, missing), model)


def _scratch(option: Any) -> Any:
    """`blank`, for an argument that may be written to."""
    if type(option) is tuple:
        return tuple(map(_scratch, option))
    return option.copy() if isinstance(option, np.ndarray) else blank(option)


def _dtypes(value: Any) -> list[Any]:
    if isinstance(value, (pd.Series, pd.DataFrame)):
        return column_dtypes(value)
    return [value.dtype if is_pandas(value) else np.asarray(blank(value)).dtype]


def _has_categories(value: Any) -> bool:
    return is_pandas(value) and any(isinstance(one, pd.CategoricalDtype) for one in _dtypes(value))


def _narrow_dtype(model: Any) -> np.dtype | None:
    """The dtype of all its columns, if that is a float with fewer digits than a double."""
    dtypes = set(_dtypes(model))
    return dtypes.pop() if len(dtypes) == 1 and dtypes <= NARROW else None


def _has_integers(value: Any) -> bool:
    return any(dtype.kind in "biu" for dtype in _dtypes(value))


def _require_numpys_division(name: str, inputs: Sequence[Any]) -> None:
    """pandas has rules of its own for an integer that is divided by zero."""
    has_own_rule = any(map(is_nullable, inputs)) or all(map(_has_integers, inputs))
    if has_own_rule and np.any(lift(numbers_of(inputs[1])) == 0):
        unsupported(f"{name} of integers or a nullable column by zero", *inputs)


def _with_dtype_of(name: str, result: Any, model: Any) -> Any:
    """Unlike NumPy, pandas keeps a narrow integer type against a scalar, and has its own logic."""
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in _dtypes(model)}
    may_wrap = any(dtype.kind in "iu" and dtype != np.int64 for dtype in dtypes)
    if (result.dtype.kind == "f" and not may_wrap) or dtypes <= {result.dtype, np.dtype(object)}:
        return result
    if len(dtypes) > 1 or not {result.dtype.kind, *(one.kind for one in dtypes)} <= set("iu"):
        unsupported(f"{name} of pandas objects of these dtypes", result)
    return result.astype(dtypes.pop())


def _nan_becomes_na() -> bool:
    """Whether a nullable column counts a NaN that it computes as missing, as from pandas 3 on."""
    return bool((pd.array([0.0], "Float64") * np.nan).isna()[0])


def _require_no_new_nan(name: str, result: Any, operands: Sequence[Any]) -> None:
    fresh = np.isnan(result)
    for operand in filter(is_pandas, operands):
        fresh = fresh & ~np.isnan(numbers_of(operand))
    if fresh.any():
        refuse_na(f"A NaN from {name}", result)


def product(left: Any, right: Any) -> Any:
    """``left @ right``"""
    if is_pandas(left) and is_pandas(right):
        _require_same("a product", left.axes[-1], right.index)
    require_no_na("A product", *(one for one in (left, right) if is_pandas(one) and one.ndim == 2))
    result = on_numbers(np.matmul, (left, right), {})
    with np.errstate(all="ignore"):
        model = blank(left) @ blank(right)
    return shaped_like(result, model, left, right)
