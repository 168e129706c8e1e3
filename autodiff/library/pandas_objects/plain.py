"""pandas' constructors, and the methods of plain pandas objects, when they meet traced values."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from autodiff.library.pandas_objects.elementwise_and_products import ARITHMETIC, COMPARISONS
from autodiff.library.pandas_objects.methods import METHODS, NAMED_ARITHMETIC
from autodiff.library.pandas_objects.object_columns import by_pandas, gathered, settled
from autodiff.library.pandas_objects.stand_in import (
    PANDAS,
    Labelled,
    labels_of,
    plain_key,
    unsupported,
)
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.lifting import lift
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import Function, implements, implements_method
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT


def _any_traced(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether an argument holds a traced value, also as an entry of a dict."""
    given = (*args, *kwargs.values())
    return any(holds_traced(one.values() if isinstance(one, dict) else [one]) for one in given)


@implements(pd.Series, always=True)
def series(
    data: Any = None, index: Any = None, dtype: Any = None, *args: Any, **options: Any
) -> Any:
    index = plain_key(index) if holds_traced([index]) else index
    if not holds_traced([data]):
        return gathered(pd.Series(data, index, dtype, *args, **options))
    if isinstance(data, Labelled) or dtype not in (None, float, np.float64, "float64", "float"):
        unsupported("pandas.Series with these arguments", data)
    values = lift(data) if dtype is None else lift(data).astype(FLOAT, copy=False)
    # pandas copies the slots, or shares them, as it would the numbers.
    slots = values.slots if values.ndim else values.slots.item()
    result = Labelled(pd.Series(slots, index, None, *args, **options), values)
    result._shared = values is data and np.may_share_memory(slots, labels_of(result).to_numpy())
    return result


@implements(pd.DataFrame, always=True)
def data_frame(*args: Any, **kwargs: Any) -> Any:
    if _any_traced(args, kwargs):
        unsupported("Building a DataFrame from traced values")
    return settled(pd.DataFrame(*args, **kwargs))  # rows that are dicts may hold traced scalars


@implements(pd.concat)
def concat(objs: Any, **options: Any) -> Any:
    return by_pandas("pandas.concat", pd.concat, objs, **options)


def _comparison(ufunc: np.ufunc) -> Function:
    """That of an Index, which gives an array."""
    return lambda self, other: dispatch(ufunc, (self.to_numpy(), other), {})


def _with_a_column(name: str) -> Function:
    """An operator of an Index, an extension array or ``pd.NA``, whose result would be one too."""

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, Labelled) or self is pd.NA:
            unsupported(f"An operator on a traced value and pandas' {type(self).__name__}", other)
        return METHODS[name](self, other)

    return method


def _fillna(self: Any, *args: Any, **kwargs: Any) -> Any:
    if _any_traced(args, kwargs):
        return METHODS["fillna"](self, *args, **kwargs)
    return (gathered(self) if self.ndim == 1 else self).fillna(*args, **kwargs)


def _select(self: Any, key: Any) -> Any:
    return self[plain_key(key)]


def _refuse_write(self: Any, *values: Any) -> NoReturn:
    refuse(
        "A traced value would be written into a pandas object.",
        "Keep it in a variable of its own, and write a = a + b for a += b.",
        *values,
    )


for _cls in PANDAS:
    for _name in (*NAMED_ARITHMETIC, "dot", "__matmul__", "__rmatmul__", "clip"):
        implements_method(_cls, _name)(METHODS[_name])
    implements_method(_cls, "fillna", always=True)(_fillna)
    implements_method(_cls, "__getitem__")(_select)
    _writers = "__setitem__", "__setattr__", *(f"__i{name}__" for name in ARITHMETIC)
    implements_method(_cls, *_writers)(_refuse_write)
for _indexer in (pd.Series().loc, pd.Series().iloc, pd.Series().at, pd.Series().iat):
    implements_method(type(_indexer), "__getitem__")(_select)
    implements_method(type(_indexer), "__setitem__")(_refuse_write)
for _cls in (pd.Index, pd.api.extensions.ExtensionArray, type(pd.NA)):
    for _name in (f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r")):
        implements_method(_cls, _name)(_with_a_column(_name))
    for _name, _ufunc in COMPARISONS.items():
        _compare = _comparison(_ufunc) if _cls is pd.Index else _with_a_column(f"__{_name}__")
        implements_method(_cls, f"__{_name}__")(_compare)
