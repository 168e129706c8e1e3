"""The operators and methods of a traced pandas object. Those that are not here are refused."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.library.pandas_objects.aggregation import REDUCTIONS, axis_number, cumsum, reduce
from autodiff.library.pandas_objects.elementwise_and_products import (
    ARITHMETIC,
    COMPARISONS,
    require_aligned,
)
from autodiff.library.pandas_objects.object_columns import by_pandas
from autodiff.library.pandas_objects.stand_in import (
    Labelled,
    blank,
    copies_on_write,
    is_nullable,
    is_pandas,
    labels_of,
    numbers_of,
    plain_key,
    rearranged,
    require_no_na,
    shaped_like,
    unsupported,
)
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.lifting import lift
from autodiff.tracing.registry import Function

NAMED_ARITHMETIC = {
    **{name: ARITHMETIC[name] for name in ("add", "sub", "mul", "truediv", "pow")},
    "subtract": np.subtract, "multiply": np.multiply, "div": np.divide, "divide": np.divide,
}  # fmt: skip
_REFLECTED = ARITHMETIC | {"matmul": np.matmul, "divmod": np.divmod}
_UNARY = {"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute}
#: These move elements according to their labels or positions, and never look at their values.
_MOVES = (
    "copy", "drop", "head", "reindex", "rename", "rename_axis", "repeat", "set_axis", "sort_index",
    "squeeze", "tail", "take", "to_frame", "transpose",
)  # fmt: skip
#: These have no rule for arrays here, and pandas runs them on objects.
_LEFT_TO_PANDAS = (
    "argmax", "argmin", "between", "bfill", "count", "cummax", "cummin", "cumprod", "diff",
    "equals", "ffill", "idxmax", "idxmin", "item", "mask", "pct_change", "quantile", "radd", "rdiv",
    "replace", "reset_index", "rmul", "rsub", "rtruediv", "shift", "sort_values", *COMPARISONS,
)  # fmt: skip
_ALIASES = {"isnull": "isna", "notnull": "notna", "product": "prod", "to_list": "tolist"}


def _binary(ufunc: np.ufunc, *, swap: bool = False) -> Function:
    return lambda self, other: dispatch(ufunc, (other, self) if swap else (self, other), {})


def _unary(ufunc: np.ufunc) -> Function:
    return lambda self: dispatch(ufunc, (self,), {})


def _named(name: str, ufunc: np.ufunc) -> Function:
    def method(self: Any, other: Any, axis: Any = None, *, fill_value: Any = None) -> Any:
        if fill_value is not None:
            along = {} if axis is None else {"axis": axis}
            return _left_to_pandas(name)(self, other, fill_value=fill_value, **along)
        if axis not in (None, 0, "index", "rows", *((1, "columns") if self.ndim == 2 else ())):
            unsupported(f"A pandas method with axis={axis!r}", self, other)
        if self.ndim == 1 and np.ndim(labels_of(other)) == 2:
            unsupported("A method of a Series with a table as its operand", self, other)
        if self.ndim == 1 or axis is None or axis_number(axis) == 1:
            return dispatch(ufunc, (self, other), {})
        other = other if is_pandas(other) else lift(other)
        return dispatch(ufunc, (self.T, getattr(other, "T", other)), {}).T

    return method


def _in_place(ufunc: np.ufunc) -> Function:
    def method(self: Labelled, other: Any) -> Labelled:
        if self._shared and not copies_on_write():
            unsupported("A write to a pandas object that shares its memory", self)
        require_aligned("an operator in place", self, other)
        result = dispatch(ufunc, (self, other), {})
        if result.shape != self.shape:
            unsupported("An operator in place that changes the shape of a pandas object", self)
        if self.ndim == 1:
            result.name = self.name
        vars(self).update(vars(result))
        return self

    return method


def _left_to_pandas(name: str) -> Function:
    def call(table: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(table, name)(*args, **kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return by_pandas(f"{type(labels_of(self)).__name__}.{name}", call, self, *args, **kwargs)

    return method


def _reduction(name: str) -> Function:
    def method(self: Labelled, axis: Any = 0, **options: Any) -> Any:
        if "min_count" in options:
            return _left_to_pandas(name)(self, axis=axis, **options)
        return reduce(name, self, axis, **options)

    return method


def _move(name: str) -> Function:
    def method(self: Labelled, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("inplace") or "fill_value" in kwargs:
            unsupported(f"{name} with inplace= or fill_value=", self)
        options = {key: plain_key(value) for key, value in kwargs.items()}
        return rearranged(self, lambda slots: getattr(slots, name)(*plain_key(args), **options))

    return method


def _beside(name: str, self: Any, operand: Any) -> Any:
    """The numbers of an operand that pandas pairs with the elements of `self`."""
    require_aligned(name, self, operand)
    numbers = lift(numbers_of(operand))
    if np.ndim(numbers) and numbers.shape not in (self.shape, self.shape[1:]):
        unsupported(f"{name} of a pandas object with an operand of another shape", self, operand)
    return numbers


def _clip(self: Any, lower: Any = None, upper: Any = None) -> Any:
    if getattr(self, "_categorical", False):
        unsupported("clip of a categorical column", self)
    low: Any
    high: Any
    low, high = (None if one is None else _beside("clip", self, one) for one in (lower, upper))
    model = blank(self).clip(blank(lower), blank(upper))
    if all(one is not None and not np.ndim(one) for one in (low, high)):
        crossed = np.greater(low, high)  # pandas puts two scalar bounds in order
        low, high = np.where(crossed, high, low)[()], np.where(crossed, low, high)[()]
    result = values = numbers_of(self)
    # A comparison with NaN is false, so that is no bound, as in pandas.
    for bound, given, beyond in ((low, lower, np.less), (high, upper, np.greater)):
        if bound is not None:
            if np.ndim(bound):
                require_no_na("clip", self, given)
            # If the bounds cross, pandas holds only a scalar one against what is already clipped.
            result = np.where(beyond(values if np.ndim(bound) else result, bound), bound, result)
    return shaped_like(result, model, self, lower, upper)


def _fillna(self: Any, value: Any) -> Any:
    filler, values = _beside("fillna", self, value), numbers_of(self)
    model = blank(self).fillna(blank(value))
    if values.dtype.kind != "f":
        return self.copy()
    return shaped_like(np.where(np.isnan(values), filler, values), model, self, value)


def _where(self: Labelled, cond: Any, other: Any = np.nan) -> Any:
    mask, filler = _beside("where", self, cond), _beside("where", self, other)
    if np.shape(mask) != self.shape or mask.dtype != bool or np.ndim(filler) not in (0, self.ndim):
        unsupported("A mask or a filling that is not shaped as the pandas object", self)
    if is_nullable(other) or (is_nullable(self) and self.dtype.kind != "f"):
        unsupported("A mask over these nullable columns", self)
    return shaped_like(np.where(mask, numbers_of(self), filler), blank(self), self)


def _isna(self: Labelled) -> Any:
    return shaped_like(np.isnan(numbers_of(self)), labels_of(self))


def _dropna(self: Labelled) -> Any:
    missing = np.isnan(numbers_of(self))
    return self.loc[~(missing if self.ndim == 1 else missing.any(axis=1))]


def _astype(self: Labelled, dtype: Any) -> Any:
    try:
        target = np.dtype(dtype)
    except (TypeError, ValueError):
        unsupported(f"Conversion of a pandas object to {dtype}", self)
    values = numbers_of(self)
    if target.kind != "f":
        require_no_na("astype", self)
    if target.kind in "iu" and values.dtype.kind == "f":
        lowest = 0 if target.kind == "u" else -np.inf
        if not np.all(np.isfinite(values) & (values >= lowest)):
            unsupported(f"Conversion to {target} of a value that it cannot hold", self)
    return shaped_like(values.astype(target), labels_of(self))


def _items(self: Labelled) -> Iterator[tuple[Any, Any]]:
    if self.ndim == 1:
        return zip(self.index, self, strict=True)
    return ((label, self.iloc[:, place]) for place, label in enumerate(self.columns))


def _of_a_series(name: str, method: Function) -> Function:
    return lambda self: method(self) if self.ndim == 1 else unsupported(f"DataFrame.{name}", self)


def _refusing_other_arguments(name: str, method: Function) -> Function:
    """pandas' method takes more arguments than ours, and a TypeError could be caught."""
    signature = inspect.signature(method)

    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            unsupported(f"pandas' {name} with these arguments", *args)
        return method(*args, **kwargs)

    return checked


_ORDINARY: dict[str, Callable[..., Any]] = {
    **{name: _named(name, ufunc) for name, ufunc in NAMED_ARITHMETIC.items()},
    **{name: _reduction(name) for name in REDUCTIONS},
    **{name: _move(name) for name in _MOVES},
    "abs": _unary(np.absolute),
    "astype": _astype,
    "clip": _clip,
    "cumsum": cumsum,
    "dot": _binary(np.matmul),
    "dropna": _dropna,
    "fillna": _fillna,
    "get": lambda self, key, default=None: (
        self[key] if labels_of(self).get(plain_key(key)) is not None else default
    ),
    "isna": _isna,
    "items": _items,
    "notna": lambda self: ~_isna(self),
    "to_dict": _of_a_series("to_dict", lambda self: dict(_items(self))),
    "tolist": _of_a_series("tolist", list),
    "where": _where,
}
METHODS = {
    **{name: _refusing_other_arguments(name, method) for name, method in _ORDINARY.items()},
    **{name: _left_to_pandas(name) for name in _LEFT_TO_PANDAS},
    **{f"__{name}__": _binary(ufunc) for name, ufunc in (_REFLECTED | COMPARISONS).items()},
    **{f"__r{name}__": _binary(ufunc, swap=True) for name, ufunc in _REFLECTED.items()},
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in ARITHMETIC.items()},
    **{f"__{name}__": _unary(ufunc) for name, ufunc in _UNARY.items()},
    "__round__": lambda self, decimals=0: dispatch(np.round, (self, decimals), {}),
}
METHODS |= {alias: METHODS[name] for alias, name in _ALIASES.items()}
for _name, _method in METHODS.items():
    setattr(Labelled, _name, _method)
