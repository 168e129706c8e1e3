"""Methods of pandas objects that run the user's callback, which may give traced values.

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
from autodiff.library.pandas_objects.groups import TracedGroups
from autodiff.library.pandas_objects.library_calls import without_a_rule
from autodiff.library.pandas_objects.object_columns import (
    as_categorical,
    for_pandas,
    gathered,
    scattered,
    settled,
)
from autodiff.library.pandas_objects.stand_in import PANDAS, Labelled, unsupported
from autodiff.tracing.registry import Function, implements_method
from autodiff.tracing.traced import holds_traced, plain_example


def _followed(function: Any) -> Any:
    """A callback or a mapping as pandas can use it."""
    if isinstance(function, Labelled):
        return for_pandas("A mapping", function)
    # pandas has ways of its own for NumPy's functions, for mappings and for names of methods.
    if not isinstance(function, (FunctionType, MethodType, functools.partial)):
        return function
    run = hooked(function)

    @functools.wraps(function)
    def callback(*args: Any, **kwargs: Any) -> Any:
        return scattered(run(*map(_gathered_if_numbers, args), **kwargs))

    return callback


def _gathered_if_numbers(part: Any) -> Any:
    """A group or a column for a callback. A row may also have text or integers, and stays plain."""
    is_column = isinstance(part, pd.Series) and part.dtype == object
    floats = is_column and all(isinstance(plain_example(one), float) for one in part.to_numpy())
    return gathered(part) if floats else part


def _mapping(name: str) -> Function:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        mapping = args[0] if args else None
        if (
            isinstance(self, pd.Series)
            and isinstance(self.dtype, pd.CategoricalDtype)
            and holds_traced(mapping.values() if isinstance(mapping, dict) else [mapping])
        ):
            # pandas would hash the traced values, to make categories of them.
            return as_categorical(method(self.astype(object), *args, **kwargs))
        named = {key: _followed(kwargs[key]) for key in ("func", "arg") if key in kwargs}
        return gathered(getattr(self, name)(*map(_followed, args[:1]), *args[1:], **kwargs | named))

    return method


def _assembling(name: str) -> Function:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return without_a_rule(getattr(self, name), args, kwargs)
        named = {key: _followed(value) for key, value in kwargs.items()}
        return settled(getattr(self, name)(*map(_followed, args), **named))

    return method


def _looking_for_nan(name: str) -> Function:
    def method(self: pd.Series, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return without_a_rule(getattr(self, name), args, kwargs)
        return getattr(gathered(self), name)(*args, **kwargs)

    return method


def _of_a_traced_series(name: str, of_plain: Function) -> Function:
    def method(self: Labelled, func: Any, *args: Any, **kwargs: Any) -> Any:
        title = f"{type(self.example()).__name__}.{name}"
        if self.ndim != 1:
            unsupported(title, self)
        if isinstance(func, str) and name != "map":
            return hooked(getattr(self, func))(*args, **kwargs)
        if isinstance(func, np.ufunc) and not args and not kwargs:
            return func(self)
        if name == "agg" or not callable(func):  # a mapping would look the tracers up as keys
            unsupported(f"{title} with these arguments", self)
        series = for_pandas(title, self)
        if series.dtype == object:  # pandas hands the callback Python's floats
            series = series.map(lambda entry: hooked(float)(entry))
        return of_plain(series, functools.partial(func), *args, **kwargs)

    return method


def _pipe(self: Labelled, func: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(func, tuple):
        func, keyword = func
        return hooked(func)(*args, **{keyword: self}, **kwargs)
    return hooked(func)(self, *args, **kwargs)


_OF_TRACED = {
    **{name: _of_a_traced_series(name, _mapping(name)) for name in ("agg", "apply", "map")},
    "groupby": lambda self, *args, **kwargs: TracedGroups(self, *args, **kwargs),
    "pipe": _pipe,
}
for _name, _method in _OF_TRACED.items():
    setattr(Labelled, _name, _method)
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
