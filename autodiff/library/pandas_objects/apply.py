"""Methods of plain pandas objects that run the user's callback, which may give traced values.

pandas stores those as objects, and cannot tell which of them are NaN. So they are gathered into a
traced object, at once if possible, and otherwise before pandas would look for NaN among them.
"""

import functools
import itertools
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from autodiff.interception.hook import hooked
from autodiff.library.pandas_objects.aggregation import REDUCTIONS
from autodiff.library.pandas_objects.library_calls import without_a_rule
from autodiff.library.pandas_objects.stand_in import (
    PANDAS,
    Labelled,
    has_nan,
    labels_of,
    numbers_of,
    shaped_like,
    unsupported,
    with_labels,
)
from autodiff.tracing.lifting import lift
from autodiff.tracing.registry import Function, implements_method
from autodiff.tracing.traced import holds_traced


def traced_columns(result: Any) -> list[pd.Series]:
    """The columns in which pandas has stored tracers as objects."""
    if not isinstance(result, PANDAS):
        return []
    columns = [result] if result.ndim == 1 else [column for _, column in result.items()]
    for column in columns:
        if isinstance(column.dtype, pd.CategoricalDtype) and holds_traced(column.dtype.categories):
            unsupported("A categorical column of traced values")
    return [one for one in columns if one.dtype == object and holds_traced(one.to_numpy())]


def gathered(result: Any) -> Any:
    """`result`, as a traced object if it holds tracers."""
    return shaped_like(lift(result.to_numpy()), result) if traced_columns(result) else result


def _scattered(result: Any) -> Any:
    """The opposite of `gathered`, so that pandas can align and assemble the results."""
    if not isinstance(result, Labelled):
        return result
    objects = np.fromiter(numbers_of(result).ravel(), object, result.size)
    return with_labels(objects.reshape(result.shape), labels_of(result))


def _followed(function: Any) -> Any:
    # pandas has ways of its own for NumPy's functions, for mappings and for names of methods.
    if not isinstance(function, (FunctionType, MethodType, functools.partial)):
        return function
    run = hooked(function)
    return functools.wraps(function)(lambda *args, **kwargs: _scattered(run(*args, **kwargs)))


def _mapping(name: str) -> Function:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        named = {key: _followed(kwargs[key]) for key in ("func", "arg") if key in kwargs}
        return gathered(getattr(self, name)(*map(_followed, args[:1]), *args[1:], **kwargs | named))

    return method


def _assembling(name: str) -> Function:
    """For a method whose frame may also have columns of text, and so stays plain if it can."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return without_a_rule(getattr(self, name), args, kwargs)
        named = {key: _followed(value) for key, value in kwargs.items()}
        result = getattr(self, name)(*map(_followed, args), **named)
        columns = traced_columns(result)
        if columns and (result.ndim == 1 or any(has_nan(one.to_numpy()) for one in columns)):
            return gathered(result)
        return result

    return method


def _looking_for_nan(name: str) -> Function:
    def method(self: pd.Series, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return without_a_rule(getattr(self, name), args, kwargs)
        return getattr(gathered(self), name)(*args, **kwargs)

    return method


for _cls in PANDAS:
    for _name in ("apply", "map"):
        implements_method(_cls, _name, always=True)(_mapping(_name))
for _classes, _names in (
    (PANDAS, ("agg", "aggregate", "combine", "transform")),
    ((pd.DataFrame,), ("assign",)),
    ((SeriesGroupBy, DataFrameGroupBy), ("agg", "aggregate", "apply", "transform")),
):
    for _cls, _name in itertools.product(_classes, _names):
        implements_method(_cls, _name, always=True)(_assembling(_name))
for _name in (*REDUCTIONS, "cumsum", "dropna", "isna", "notna"):
    implements_method(pd.Series, _name, always=True)(_looking_for_nan(_name))
