"""`Labelled`, the stand-in for a Series or a DataFrame, and its conversions.

It is a pandas object of slot numbers. So subscripts, and all else that only moves elements, are
pandas' own. `methods.py` adds the operators and the methods that compute.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.lifting import concrete, lift, map_leaves, peek, traced
from autodiff.tracing.refusal import refuse
from autodiff.tracing.text import show
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import TracedArray, Tracer

PANDAS = (pd.Series, pd.DataFrame)
USE_ARRAYS = "Take the numbers out of pandas first, with .to_numpy()."
#: The attributes that depend on the labels alone.
_OF_LABELS = frozenset({
    "axes", "columns", "empty", "index", "name", "ndim", "shape", "size",
})  # fmt: skip


class Labelled(Traced):
    """Stands for a Series or a DataFrame.

    Its own attributes are private where possible, since a public one would hide a column.
    """

    __array_priority__, __pandas_priority__ = 2000.0, 6000
    __hash__ = None  # type: ignore[assignment]
    recording: Any
    dtype: np.dtype
    _slots: Any
    #: The positions of the nullable columns, in which a NaN stands for ``pd.NA``.
    _nullable: tuple[int, ...]
    #: Whether the plain object would share its memory with another.
    _shared: bool
    #: Whether the plain Series may be categorical, and so not be ordered by its numbers.
    _categorical: bool

    def __init__(self, slots: Any, like: Any, nullable: tuple[int, ...] = ()) -> None:
        """`slots` is the pandas object, and `like` has the recording and the dtype."""
        vars(self).update(
            _slots=slots, recording=like.recording, dtype=like.dtype,
            _nullable=nullable, _shared=False, _categorical=getattr(like, "_categorical", False),
        )  # fmt: skip

    def example(self) -> Any:
        return self._slots

    def peek(self) -> Any:
        return made_plain(self, peek)

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if options:
            unsupported(f"to_numpy with {next(iter(options))}=", self)
        if self.ndim == 2 and dtype is None:
            require_no_na("The array of a DataFrame", self)
        array = numbers_of(self) if dtype is None else numbers_of(self).astype(dtype)
        if not copy and array.dtype == self.dtype:
            array.setflags(write=False)  # a write would not show in this object
            self._shared = True
        return array

    @property
    def values(self) -> Any:
        require_no_na("The attribute values", self)
        return self.to_numpy()

    @property
    def keys(self) -> Any:
        # pandas looks for this attribute to tell a mapping, and then reads the values by position.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("pandas."):
            unsupported("A traced pandas object as an argument of pandas' own code", self)
        return self._slots.keys

    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))
    at = property(lambda self: _Indexer(self, "at"))
    iat = property(lambda self: _Indexer(self, "iat"))
    T = property(lambda self: rearranged(self, lambda slots: slots.T))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(labels_of(key), pd.DataFrame):
            return self.where(key)
        return rearranged(self, lambda slots: slots[plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        unsupported("Assignment to a traced pandas object", self)

    def __delitem__(self, key: Any) -> None:
        unsupported("Deletion from a traced pandas object", self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a traced pandas object has no attribute {name!r}")
        if hasattr(type(self._slots), name):
            if name not in _OF_LABELS:
                unsupported(f"{type(self._slots).__name__}.{name}", self)
            return getattr(self._slots, name)
        return rearranged(self, lambda slots: getattr(slots, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("index", "columns", "name") and hasattr(type(self._slots), name):
            setattr(self._slots, name, plain_key(value))
        elif name.startswith("_"):
            vars(self)[name] = value
        elif name in vars(self._slots) or not (hasattr(self._slots, name) or hasattr(self, name)):
            # An attribute of the user's own. `hasattr` looks for it in `example()`.
            vars(self)[name] = vars(self._slots)[name] = value
        else:
            unsupported(f"Assignment to .{name} of a traced pandas object", self)

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: Any) -> bool:
        return plain_key(key) in self._slots

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 2:
            return iter(self._slots)
        require_no_na("Iteration", self)
        # pandas gives Python's numbers, and NumPy's only from a nullable column.
        return iter(numbers_of(self) if self._nullable else numbers_of(self).tolist())

    def __bool__(self) -> bool:
        return bool(self._slots)  # pandas' own error

    def __repr__(self) -> str:
        return show(self, repr)

    def __copy__(self) -> Any:
        return rearranged(self, lambda slots: slots.__copy__())

    def __deepcopy__(self, memo: Any) -> Any:
        return rearranged(self, lambda slots: slots.copy())

    def __reduce__(self) -> NoReturn:
        unsupported("Pickling a traced pandas object", self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # Without this, NumPy would iterate, and take the labels of a frame for its numbers.
        return np.asarray(numbers_of(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, args, kwargs)


class _Indexer:
    def __init__(self, owner: Labelled, name: str) -> None:
        self._owner, self._name = owner, name

    def __getitem__(self, key: Any) -> Any:
        return rearranged(self._owner, lambda slots: getattr(slots, self._name)[plain_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._owner[key] = value

    def __call__(self, axis: Any = None) -> NoReturn:
        unsupported(f"{self._name}(axis)", self._owner)


def unsupported(operation: str, *values: Any) -> NoReturn:
    refuse(f"{operation} cannot be differentiated.", USE_ARRAYS, *values)


def copies_on_write() -> bool:
    """Whether a write to one pandas object never shows in another, as from pandas 3 on."""
    return int(pd.__version__.partition(".")[0]) >= 3 or pd.options.mode.copy_on_write is True


def is_pandas(value: Any) -> bool:
    """Whether `value` is a Series or a DataFrame, traced or plain."""
    return isinstance(value, (Labelled, *PANDAS))


def column_dtypes(table: Any) -> list[Any]:
    """The dtype of each column of a plain pandas object. A Series has one column."""
    return [table.dtype] if table.ndim == 1 else list(table.dtypes)


def _nullable_columns(table: Any) -> tuple[int, ...]:
    missing = (getattr(dtype, "na_value", None) for dtype in column_dtypes(table))
    return tuple(place for place, value in enumerate(missing) if value is pd.NA)


def is_nullable(value: Any) -> bool:
    """Whether `value` has a column whose missing entries are ``pd.NA``."""
    if isinstance(value, Labelled):
        return bool(value._nullable)
    has_columns = isinstance(value, (*PANDAS, pd.Index, pd.api.extensions.ExtensionArray))
    return has_columns and bool(_nullable_columns(value))


def labels_of(value: Any) -> Any:
    """A plain object with the labels of `value`, if that is traced; otherwise `value`."""
    return value._slots if isinstance(value, Labelled) else value


def numbers_of(value: Any) -> Any:
    """The array of a pandas object, which is a copy if it is traced; otherwise `value`."""
    if isinstance(value, Labelled):
        return TracedArray(value.recording, value._slots.to_numpy(copy=True), value.dtype)
    return lift(value) if isinstance(value, PANDAS) else value


def with_labels(array: Any, model: Any) -> Any:
    """A plain pandas object around `array`, with the labels and the name of `model`."""
    if model.ndim == 1:
        return pd.Series(array, model.index, array.dtype, model.name, copy=False)
    return pd.DataFrame(array, model.index, model.columns, array.dtype, copy=False)


def shaped_like(numbers: Any, model: Any, *operands: Any) -> Any:
    """`numbers` in the form of `model`, which is what pandas gave for plain `operands`."""
    if any(map(is_nullable, operands)) and _may_hold_na_itself(model) and has_nan(numbers):
        refuse_na("A result that would hold pd.NA", numbers)
    if not isinstance(model, PANDAS):
        return numbers
    if np.shape(numbers) != model.shape:
        unsupported("An operation that pandas gives another shape than NumPy does", numbers)
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in column_dtypes(model)):
        unsupported("An operation that gives a categorical column", numbers)
    if type(model) not in PANDAS and _overrides(type(model)):
        unsupported(f"{type(model).__name__}, which overrides methods of pandas,", numbers)
    if not isinstance(numbers, Tracer):
        return _made_nullable(with_labels(np.asarray(numbers), model), _nullable_columns(model))
    return Labelled(with_labels(numbers.slots, model), numbers, _nullable_columns(model))


def _may_hold_na_itself(model: Any) -> bool:
    """Whether a missing entry would be the object ``pd.NA``, outside any nullable column."""
    return not isinstance(model, PANDAS) or np.dtype(object) in column_dtypes(model)


def _made_nullable(table: Any, columns: tuple[int, ...]) -> Any:
    if columns and table.ndim == 1:
        return with_labels(pd.array(table.to_numpy()), table)
    for place in columns:
        table.isetitem(place, pd.array(table.iloc[:, place].to_numpy()))
    return table


def _overrides(cls: type) -> bool:
    """Whether a subclass has its own version of something that `Labelled` does as pandas does."""
    own = {name for base in cls.__mro__ if base not in _BASES for name in vars(base)}
    return any(callable(vars(Labelled).get(name)) for name in own - {"__init__", "__repr__"})


_BASES = frozenset({*pd.Series.__mro__, *pd.DataFrame.__mro__})


def made_plain(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value`, with what `convert` gives for each tracer in it. Labels are kept."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Labelled):
            table = with_labels(convert(numbers_of(leaf)), leaf._slots)
            return _made_nullable(table, leaf._nullable)
        return convert(lift(leaf)) if holds_traced([leaf]) else leaf

    return map_leaves(plain, value)


def blank(value: Any) -> Any:
    """`value` with ones for its traced numbers, from which pandas tells the form of a result."""
    return made_plain(value, lambda tracer: np.ones(tracer.shape, tracer.dtype)[()])


def plain_key(key: Any) -> Any:
    """A subscript or a label as pandas takes it. The recording is guarded by its value."""

    def decided(tracer: Any) -> Any:
        if tracer.dtype.kind == "f":
            unsupported("A traced float as a label or a subscript of a pandas object", tracer)
        return concrete(tracer)

    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if type(key) is slice:
        return slice(*plain_key((key.start, key.stop, key.step)))
    if callable(key):  # it would be shown the slots
        unsupported("A function as a label or a subscript of a pandas object")
    return made_plain(key, decided)


def rearranged(source: Labelled, move: Callable[[Any], Any]) -> Any:
    """Apply to the slots of `source` an operation of pandas that only picks or moves elements."""
    slots = move(source._slots)
    array = np.asarray(slots)
    if array.size and array.dtype != np.int64:
        unsupported("A selection that adds entries to a traced pandas object", source)
    if source._nullable or not isinstance(slots, PANDAS):
        numbers = traced(source.recording, array.astype(np.int64), source.dtype)
        result = shaped_like(numbers, move(blank(source)) if source._nullable else slots, source)
    else:
        result = Labelled(slots if array.size else slots.astype(np.int64), source)
    if not isinstance(result, Labelled):
        return result
    if np.may_share_memory(array, source._slots.to_numpy()):
        source._shared = result._shared = True
    return result


def has_nan(value: Any) -> bool:
    """Whether there is a NaN among the numbers of `value`. The recording is guarded by that."""
    numbers = lift(numbers_of(value))
    return getattr(numbers, "dtype", np.dtype(float)).kind == "f" and bool(np.isnan(numbers).any())


def require_no_na(operation: str, *operands: Any) -> None:
    """For an operation in which ``pd.NA`` does not act as NaN does."""
    if any(map(is_nullable, operands)) and any(map(has_nan, operands)):
        refuse_na(operation, *operands)


def refuse_na(operation: str, *values: Any) -> NoReturn:
    refuse(
        f"{operation} cannot be differentiated with the missing values of a nullable column.",
        "Drop or fill them first, or make them NaN with .astype(float).",
        *values,
    )
