"""Lets pandas run a method of its own, on columns that hold one tracer in each entry.

pandas computes with objects through their operators, which are recorded, and each comparison that
it makes is a decision. It cannot see that a tracer is NaN, so a real NaN takes the place of such
an entry. This costs an instruction for each entry, so it serves only where no rule for arrays does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from autodiff.errors import TraceError
from autodiff.library.pandas_objects.stand_in import (
    PANDAS,
    Labelled,
    has_nan,
    is_nullable,
    labels_of,
    made_plain,
    numbers_of,
    shaped_like,
    unsupported,
    with_labels,
)
from autodiff.tracing.lifting import concrete, lift, map_leaves, peek
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, TracedArray


def traced_columns(result: Any) -> list[pd.Series]:
    """The columns in which pandas has stored tracers as objects."""
    if not isinstance(result, PANDAS):
        return []
    columns = [result] if result.ndim == 1 else [column for _, column in result.items()]
    for column in filter(_has_traced_categories, columns):
        unsupported("A categorical column of traced values", *column.dtype.categories)
    return [one for one in columns if one.dtype == object and holds_traced(one.to_numpy())]


def _has_traced_categories(column: Any) -> bool:
    dtype = column.dtype if isinstance(column, pd.Series) else None
    return isinstance(dtype, pd.CategoricalDtype) and holds_traced(dtype.categories)


def gathered(result: Any) -> Any:
    """`result`, as a traced object if it holds tracers."""
    if _has_traced_categories(result):
        return as_categorical(gathered(with_labels(np.asarray(result, object), result)))
    if not traced_columns(result):
        return result
    entries = result.to_numpy()
    # In a column of objects, pandas may write None where one of floats would get NaN.
    numbers = _objects(np.nan if one is None else one for one in entries.flat)
    return shaped_like(lift(numbers.reshape(entries.shape)), result)


def as_categorical(series: Any) -> Any:
    """Mark a traced Series, so that whatever depends on the order of its entries is refused."""
    if isinstance(series, Labelled):
        series._categorical = True
    return series


def settled(result: Any) -> Any:
    """`gathered`, but a frame may have columns of text too, so it stays plain unless it has NaN."""
    columns = traced_columns(result)
    if columns and (result.ndim == 1 or any(has_nan(gathered(one)) for one in columns)):
        return gathered(result)
    return result


def _objects(entries: Any) -> np.ndarray:
    return np.fromiter(entries, object)


def scattered(value: Any) -> Any:
    """The opposite of `gathered`, so that pandas can align and assemble traced objects."""
    if not isinstance(value, Labelled):
        return value
    return with_labels(_objects(numbers_of(value).ravel()).reshape(value.shape), labels_of(value))


def for_pandas(operation: str, value: Any) -> Any:
    """An argument as pandas can compute with it. The recording is guarded by where it has NaN."""

    def converted(leaf: Any) -> Any:
        if is_nullable(leaf) or (isinstance(leaf, Labelled) and leaf._categorical):
            unsupported(f"{operation} of a nullable or categorical column", leaf)
        if not holds_traced([leaf]):
            return leaf
        numbers = lift(numbers_of(leaf))
        if numbers.dtype.kind != "f":  # which has no derivative to lose
            return made_plain(leaf, concrete)
        if numbers.dtype != FLOAT:
            unsupported(f"{operation} of {numbers.dtype} data", leaf)
        missing = concrete(np.isnan(numbers))
        if not isinstance(numbers, TracedArray):
            return np.nan if missing else leaf
        entries = _objects(numbers.ravel()).reshape(numbers.shape)
        entries[missing] = np.nan
        return with_labels(entries, labels_of(leaf)) if isinstance(leaf, Labelled) else entries

    return map_leaves(converted, value)


def by_pandas(operation: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)``, as pandas computes it on objects.

    pandas has other code for floats than for objects. So the call is also made on the plain
    numbers, and is refused if the two differ. `function` must have no effect beyond its result.
    """
    given = (*args, *kwargs.values())
    if kwargs.get("inplace") or any(map(callable, given)):
        unsupported(f"{operation} with inplace= or with a function", *given)

    def prepared(convert: Callable[[Any], Any]) -> Callable[[], Any]:
        values, options = [*map(convert, args)], {key: convert(kwargs[key]) for key in kwargs}
        return lambda: function(*values, **options)

    on_objects = prepared(lambda value: for_pandas(operation, value))
    with np.errstate(all="ignore"):
        expected = prepared(lambda value: made_plain(value, peek))()
    try:
        result = on_objects()
    except TraceError:
        raise
    except Exception:
        unsupported(operation, *given)
    if not _agrees(result, expected):
        unsupported(operation, *given)
    if not (holds_traced([result]) or traced_columns(result)):
        return expected
    # A frame with labels among its columns, as from `reset_index`, has to keep their dtypes.
    is_mixed = isinstance(expected, pd.DataFrame) and any(one != FLOAT for one in expected.dtypes)
    return settled(result) if is_mixed else gathered(result)


def _agrees(found: Any, expected: Any) -> bool:
    """Whether `found`, which may hold tracers, has the labels and the entries of `expected`."""
    if isinstance(expected, PANDAS):
        return (
            type(found) is type(expected)
            and all(a.equals(b) for a, b in zip(found.axes, expected.axes, strict=True))
            and all(map(_agrees, found.to_numpy().flat, expected.to_numpy().flat))
        )
    if isinstance(expected, float):
        number = np.nan if found is None else peek(found)
        both_missing = number != number and expected != expected
        return both_missing or number == expected or abs(number - expected) <= 1e-9 * abs(expected)
    return not holds_traced([found]) and bool(np.array_equal(found, expected))
