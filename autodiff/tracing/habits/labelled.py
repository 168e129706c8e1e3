"""pandas objects that meet traced values. Labels are kept, and reductions skip NaN as in pandas.

Operands whose labels differ would have to be aligned, which is refused. This module is imported
only once the process has imported pandas.
"""

from collections.abc import Iterator
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from autodiff.tracing.adoption.arrays import recording_for
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.hook import hooked
from autodiff.tracing.primitives import as_traced
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements, implements_method
from autodiff.tracing.text import show
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.values import concrete, dtype_of, lift, name_of, peek, traced

_PANDAS = (pd.Series, pd.DataFrame)
_USE_ARRAYS = "Take the numbers out of pandas first, with .to_numpy()."
_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "matmul": np.matmul,
}  # fmt: skip
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_NAMED = {
    **{name: _ARITHMETIC[name] for name in ("add", "sub", "mul", "truediv", "pow")},
    "subtract": np.subtract, "multiply": np.multiply, "div": np.divide, "divide": np.divide,
    "dot": np.matmul,
}  # fmt: skip
# NumPy leaves these to the method of that name, or else gives a result with labels.
_REDUCTIONS = {
    np.sum,
    np.prod,
    np.mean,
    np.var,
    np.std,
    np.min,
    np.max,
    np.amin,
    np.amax,
    np.any,
    np.all,
}
_LEFT_TO_PANDAS = _REDUCTIONS | {
    np.argmax, np.argmin, np.argsort, np.cumprod, np.cumsum, np.flip, np.real, np.repeat,
    np.split, np.array_split, np.squeeze, np.swapaxes, np.take, np.transpose,
}  # fmt: skip


class Labelled(Traced):
    """Stands for a Series or a DataFrame. It is one itself, of slot numbers, in `frame`."""

    __array_priority__, __pandas_priority__ = 2000.0, 6000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Any, model: Any) -> None:
        """The `values`, with the labels of the pandas object `model`."""
        self.recording, self.dtype = values.recording, values.dtype
        self.frame = _with_labels(values.slots.copy(), model)

    def example(self) -> Any:
        return type(self.frame)(dtype=self.dtype)

    def peek(self) -> Any:
        return _with_labels(peek(self.values), self.frame)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        array = TracedArray(self.recording, self.frame.to_numpy(copy=True), self.dtype)
        array = array if dtype is None else array.astype(dtype)
        array.setflags(write=copy)  # a write would not show in this object
        return array

    values = property(to_numpy)
    iloc = property(lambda self: _Indexer(self, self.frame.iloc))
    loc = property(lambda self: _Indexer(self, self.frame.loc))
    T = property(lambda self: self.selected(self.frame.T))

    def selected(self, slots: Any) -> Any:
        """The tracer for a part of `frame`."""
        numbers = traced(self.recording, np.asarray(slots), self.dtype)
        return Labelled(numbers, slots) if isinstance(slots, _PANDAS) else numbers

    def copy(self, deep: bool = True) -> "Labelled":
        return self.selected(self.frame)

    def astype(self, dtype: Any) -> "Labelled":
        return Labelled(self.values.astype(dtype), self.frame)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        # To pandas, a bound of NaN is no bound.
        for bound, beyond in ((lower, np.less), (upper, np.greater)):
            if bound is not None:
                self = _elementwise(np.where, (beyond(self, bound), bound, self), {})
        return self

    def fillna(self, value: Any) -> Any:
        return _elementwise(np.where, (self.isna(), value, self), {})

    def dropna(self) -> Any:
        missing = self.isna()
        return self[~(missing if self.ndim == 1 else missing.any(axis=1))]

    def isna(self) -> Any:
        return np.isnan(self)

    def cumsum(self, axis: Any = 0) -> "Labelled":
        missing = np.isnan(self.values)
        sums = np.cumsum(np.where(missing, 0, self.values), axis=self._axis(axis or 0))
        return Labelled(
            np.where(missing, np.nan, sums) if self.dtype.kind == "f" else sums, self.frame
        )

    def _axis(self, axis: Any) -> int | None:
        return {"index": 0, "columns": 1}.get(axis, axis)

    def reduce(self, name: str, axis: Any = 0, skipna: bool = True, ddof: int = 1) -> Any:
        axis, values = self._axis(axis), self.values
        if skipna and self.dtype.kind == "f":
            result = _skipping_nan(name, values, axis, ddof)
        else:
            result = getattr(np, name)(
                values, axis, **({"ddof": ddof} if name in ("var", "std") else {})
            )
        if not result.ndim:
            return result
        return Labelled(result, pd.Series(0, self.frame.axes[1 - (axis or 0)]))

    def __getitem__(self, key: Any) -> Any:
        return self.selected(self.frame[_plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        _unsupported("Assignment to a traced pandas object", self)

    def __len__(self) -> int:
        return len(self.frame)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values if self.ndim == 1 else self.frame)

    def __bool__(self) -> bool:
        return bool(self.frame)  # pandas' own error

    def __repr__(self) -> str:
        return show(self, repr)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "index", "columns", "empty"):
            return getattr(self.frame, name)
        if not name.startswith("_") and hasattr(self.frame, name):
            if name in getattr(self.frame, "columns", ()):
                return self[name]
            _unsupported(f"{type(self.frame).__name__}.{name}", self)
        raise AttributeError(f"a traced pandas object has no attribute {name!r}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, args, kwargs)


class _Indexer:
    def __init__(self, owner: Labelled, indexer: Any) -> None:
        self._owner, self._indexer = owner, indexer

    def __getitem__(self, key: Any) -> Any:
        return self._owner.selected(self._indexer[_plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._owner[key] = value


def _unsupported(operation: str, *values: Any) -> NoReturn:
    refuse(f"{operation} cannot be differentiated.", _USE_ARRAYS, *values)


def _with_labels(array: np.ndarray, model: Any) -> Any:
    if model.ndim == 1:
        return pd.Series(array, model.index, copy=False)
    return pd.DataFrame(array, model.index, model.columns, copy=False)


def _plain_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_plain_key, key))
    if callable(key) or (isinstance(key, (Labelled, Tracer)) and key.dtype.kind == "f"):
        _unsupported("This subscript of a pandas object", key)
    return (
        _with_labels(concrete(key.values), key.frame)
        if isinstance(key, Labelled)
        else concrete(key)
    )


def _skipping_nan(name: str, values: Any, axis: int | None, ddof: int) -> Any:
    present = ~np.isnan(values)
    count = present.sum(axis)
    if name in ("var", "std"):
        mean = _skipping_nan("mean", values, axis, ddof)
        deviations = values - (mean if axis is None else np.expand_dims(mean, axis))
        squares = np.where(present, deviations**2, 0.0).sum(axis)
        variance = np.where(count > ddof, squares / (count - ddof), np.nan)[()]
        return variance if name == "var" else np.sqrt(variance)
    if name == "mean":
        return _skipping_nan("sum", values, axis, ddof) / count
    neutral = {"sum": 0.0, "any": 0.0, "prod": 1.0, "all": 1.0, "min": np.inf, "max": -np.inf}[name]
    result = getattr(np, name)(np.where(present, values, neutral), axis)
    return np.where(count > 0, result, np.nan)[()] if name in ("min", "max") else result


def _labels(value: Any) -> Any:
    return value.frame if isinstance(value, Labelled) else value


def _numbers(value: Any) -> Any:
    if isinstance(value, Labelled):
        return value.to_numpy(copy=True)
    return lift(value) if isinstance(value, _PANDAS) else value


def _require_same(first: pd.Index, second: pd.Index, function: Any) -> None:
    if not first.equals(second):
        refuse(
            f"For {name_of(function)}, pandas would align operands whose labels differ.",
            "Align them beforehand. " + _USE_ARRAYS,
        )


def _on_numbers(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    options = {name: _numbers(value) for name, value in kwargs.items()}
    return dispatch(function, [_numbers(value) for value in args], options)


def _elementwise(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    frames = [each for each in map(_labels, args) if isinstance(each, _PANDAS)]
    if not frames or any(isinstance(_labels(each), _PANDAS) for each in kwargs.values()):
        _unsupported(f"{name_of(function)} with a pandas object as a keyword argument")
    model = max(frames, key=lambda frame: frame.ndim)
    for frame in frames:
        for ours, theirs in zip(model.axes[::-1], frame.axes[::-1], strict=False):
            _require_same(ours, theirs, function)
    result = _on_numbers(function, args, kwargs)
    if isinstance(result, tuple):
        return tuple(_labelled(each, model) for each in result)
    return _labelled(result, model)


def _labelled(values: Any, model: Any) -> Any:
    return Labelled(values, model) if isinstance(values, Tracer) else _with_labels(values, model)


def _zeros_like(value: Any) -> Any:
    zeros = np.zeros(np.shape(value))
    return _with_labels(zeros, value) if isinstance(value, _PANDAS) else zeros


def _product(left: Any, right: Any) -> Any:
    a, b = _labels(left), _labels(right)
    if isinstance(a, _PANDAS) and isinstance(b, _PANDAS):
        _require_same(a.axes[-1], b.index, np.matmul)
    result = _on_numbers(np.matmul, (left, right), {})
    # pandas tells the labels of the result, if it has any.
    model = _zeros_like(a) @ _zeros_like(b)
    return _labelled(result, model) if isinstance(model, _PANDAS) else result


def call_on_labelled(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where one argument is traced and one is of pandas."""
    if function is np.matmul and not kwargs:
        return _product(*args)
    if type(function) is np.ufunc:
        return _elementwise(function, args, kwargs)
    first = args[0] if args else next(iter(kwargs.values()))
    if isinstance(first, (Labelled, *_PANDAS)):
        if function is np.clip and len(args) == 3 and not kwargs:
            return _as_labelled(first, *args).clip(*args[1:])
        if function in (np.round, np.around, np.clip):
            return _elementwise(function, args, kwargs)
        options: dict[str, Any] = dict(zip(["axis"], args[1:], strict=False)) | kwargs
        is_simple = (
            isinstance(first, Labelled)
            and len(args) in (1, 2)
            and options.keys() <= {"axis", "ddof"}
        )
        # Without an axis, what a DataFrame's reduction gives depends on the version of pandas.
        if (
            function in _REDUCTIONS
            and is_simple
            and (first.ndim == 1 or options.get("axis") is not None)
        ):
            options.setdefault("ddof", 0)
            return first.reduce(function.__name__.replace("am", "m"), **options)
        if function is np.cumsum and len(args) == 1 and not kwargs:
            return first.cumsum()
        if function in _LEFT_TO_PANDAS or getattr(function, "__name__", "") in (
            "accumulate",
            "reduce",
        ):
            _unsupported(f"{name_of(function)} of this pandas object", *args)
    return _on_numbers(function, args, kwargs)


def _as_labelled(value: Any, *others: Any) -> Labelled:
    if isinstance(value, Labelled):
        return value
    numbers = lift(value)
    recording = recording_for(*map(_numbers, others))
    return Labelled(
        traced(recording, as_traced(recording, numbers).slots, dtype_of(numbers)), value
    )


def _operator(ufunc: np.ufunc, *, swap: bool = False) -> Any:
    def method(self: Any, other: Any, **options: Any) -> Any:
        if options.get("axis") in (0, "index") and self.ndim == 2 and len(options) == 1:
            return method(self.T, other.T if getattr(other, "ndim", 0) == 2 else other).T
        if options and options not in ({"axis": 1}, {"axis": "columns"}):
            _unsupported(f"A pandas method with {next(iter(options))}=", self, other)
        return dispatch(ufunc, (other, self) if swap else (self, other), {})

    return method


def _in_place(ufunc: np.ufunc) -> Any:
    def method(self: Labelled, other: Any) -> Labelled:
        vars(self).update(vars(dispatch(ufunc, (self, other), {})))
        return self

    return method


def _reduction(name: str) -> Any:
    def method(self: Labelled, axis: Any = 0, **options: Any) -> Any:
        if not options.keys() <= {"skipna", "ddof"} or (axis is None and self.ndim == 2):
            _unsupported(f"A traced pandas object's {name} with these arguments", self)
        return self.reduce(name, axis, **options)

    return method


def _unary(ufunc: np.ufunc) -> Any:
    return lambda self: dispatch(ufunc, (self,), {})


_METHODS = {
    **{f"__{name}__": _operator(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _operator(ufunc, swap=True) for name, ufunc in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in _ARITHMETIC.items()},
    **{name: _operator(ufunc) for name, ufunc in _NAMED.items()},
    **{
        name: _reduction(name)
        for name in ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
    },
    **{
        "__neg__": _unary(np.negative),
        "__pos__": _unary(np.positive),
        "__invert__": _unary(np.invert),
    },
    **{"__abs__": _unary(np.absolute), "abs": _unary(np.absolute)},
}
for _name, _method in _METHODS.items():
    setattr(Labelled, _name, _method)


def _on_plain(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(_as_labelled(self, *args, *kwargs.values()), name)(*args, **kwargs)

    return method


def _mapping(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is FunctionType:
            args = (hooked(args[0]), *args[1:])
        result = getattr(self, name)(*args, **kwargs)
        if isinstance(result, _PANDAS) and holds_traced([result.to_numpy()]):
            return Labelled(lift(result.to_numpy()), result)
        return result

    return method


def _refuse_write(self: Any, *values: Any) -> NoReturn:
    refuse(
        "A traced value would be written into a pandas object.",
        "Keep it in a variable of its own, and write a = a + b for a += b.",
        *values,
    )


@implements(pd.Series)
def series(data: Any, index: Any = None, **options: Any) -> Any:
    if not options.keys() <= {"name", "copy"} or isinstance(data, Labelled):
        _unsupported("pandas.Series with these arguments", data)
    values = lift(data)
    return Labelled(values, pd.Series(np.zeros(values.shape), index))


@implements(pd.DataFrame, always=True)
def data_frame(*args: Any, **kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()):
        if holds_traced(value.values() if isinstance(value, dict) else [value]):
            _unsupported("Building a DataFrame from traced values")
    return pd.DataFrame(*args, **kwargs)


for _cls in _PANDAS:
    for _name in (*_NAMED, "__matmul__", "__rmatmul__"):
        implements_method(_cls, _name)(_METHODS[_name])
    for _name in ("clip", "fillna"):
        implements_method(_cls, _name)(_on_plain(_name))
    for _name in ("apply", "map"):
        implements_method(_cls, _name, always=True)(_mapping(_name))
    implements_method(_cls, "__getitem__")(lambda self, key: self[_plain_key(key)])
    implements_method(_cls, "__setitem__", *(f"__i{name}__" for name in _ARITHMETIC))(_refuse_write)
for _indexer in (pd.Series().loc, pd.Series().iloc, pd.Series().at, pd.Series().iat):
    implements_method(type(_indexer), "__getitem__")(lambda self, key: self[_plain_key(key)])
    implements_method(type(_indexer), "__setitem__")(_refuse_write)
