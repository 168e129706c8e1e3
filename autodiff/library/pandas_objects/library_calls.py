"""Functions of NumPy and SciPy that are given a pandas object.

Most convert it to an array at once. Others call its methods or its operators, and so may keep its
labels, skip its NaN or align it. Which they do changes between releases, so the real function is
tried on plain copies. That is safe for a function with a rule, which has no effect beyond its
arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from autodiff.interception.hook.calls import traceable
from autodiff.library.pandas_objects.aggregation import REDUCTIONS, cumsum, reduce
from autodiff.library.pandas_objects.elementwise_and_products import (
    elementwise,
    on_numbers,
    product,
)
from autodiff.library.pandas_objects.methods import METHODS
from autodiff.library.pandas_objects.stand_in import (
    PANDAS,
    USE_ARRAYS,
    Labelled,
    blank,
    copies_on_write,
    is_nullable,
    is_pandas,
    made_plain,
    numbers_of,
    require_no_na,
    shaped_like,
    unsupported,
)
from autodiff.tracing.lifting import concrete, has_derivative, name_of, peek
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implementation_of
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import Tracer

#: NumPy hands these over to the method of that name.
_REDUCTIONS = {getattr(np, name): name for name in REDUCTIONS} | {np.amin: "min", np.amax: "max"}
#: A trial would use up their random numbers. They convert what they are given to an array.
_GENERATORS = (np.random.Generator, np.random.RandomState)
_CLIP_NAMES = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}


def call_on_labelled(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where one argument is traced and one is of pandas."""
    given = (*args, *kwargs.values())
    if not any(map(is_pandas, given)):
        unsupported(f"{name_of(function)} of a table that is not pandas' own", *given)
    if function is np.matmul and len(given) == 2:
        return product(*args)
    if type(function) is np.ufunc and function.signature is None:
        return elementwise(function, args, kwargs)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        if function.__name__ == "at" and is_pandas(given[0]):
            unsupported(f"{name_of(function)} into a pandas object", *given)
        require_no_na(name_of(function), *filter(is_pandas, given))  # it would read what NA hides
    elif (implementation := implementation_of(function)) is None:
        python = traceable(function, args, kwargs)  # which treats a stand-in as any code does
        return python(*args, **kwargs) if python else without_a_rule(function, args, kwargs)
    elif isinstance(owner, (PANDAS, _GENERATORS)):
        return implementation(*args, **kwargs)
    if args and is_pandas(args[0]) and (result := _as_a_method(function, args, kwargs)) is not None:
        return result
    if is_pandas(kwargs.get("out")):
        unsupported(f"{name_of(function)} with a pandas object as out=", *given)
    return _by_the_rule_for_arrays(function, args, kwargs)


def _as_a_method(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a function that NumPy hands over to one of our methods, or else None."""
    data, *rest = args
    # If the method refuses, as it may for a nullable column, NumPy falls back on the array.
    if (
        function in (np.clip, np.cumsum)
        and any(map(is_nullable, (*args, *kwargs.values())))
        and not isinstance(_call(function, args, kwargs, blank), PANDAS)
    ):
        return None
    if function is np.clip and len(rest) <= 2 and kwargs.keys() <= _CLIP_NAMES.keys():
        return METHODS["clip"](data, *rest, **{_CLIP_NAMES[key]: kwargs[key] for key in kwargs})
    if not isinstance(data, Labelled) or len(rest) > 1:
        return None
    options = dict(zip(["axis"], rest, strict=False)) | kwargs
    if function is np.cumsum and options.keys() <= {"axis"}:
        return cumsum(data, **options)
    name = next((name for known, name in _REDUCTIONS.items() if known is function), None)
    if name is None or not options.keys() <= {"axis", "ddof"}:
        return None
    defaults = {"axis": None, "ddof": 0} if name in ("var", "std") else {"axis": None}
    return reduce(name, data, **defaults | options)


def without_a_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The real call, guarded by the traced values, unless that would drop a derivative."""

    def decided(tracer: Tracer) -> Any:
        if has_derivative(tracer):
            refuse(f"{name_of(function)} has no derivative rule.", USE_ARRAYS, tracer)
        value = concrete(tracer)
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # a write to this copy would be lost
        return value

    return _call(function, args, kwargs, lambda value: made_plain(value, decided))


def _call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], convert: Callable[[Any], Any]
) -> Any:
    return function(*map(convert, args), **{key: convert(kwargs[key]) for key in kwargs})


def _by_the_rule_for_arrays(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = (*args, *kwargs.values())
    if _has_callback(given):
        # A callback must not run twice. The functions that take one convert their own array, which
        # is among their first three arguments, and hand any further arguments on as they are.
        if any(map(is_pandas, (*args[3:], *kwargs.values()))):
            unsupported(f"{name_of(function)} with a pandas object for its callback", *given)
        return on_numbers(function, args, kwargs)
    if any(isinstance(one, Traced) and not one.recording.is_open for one in given):  # type: ignore[attr-defined]
        return on_numbers(function, args, kwargs)  # a cache's test, or else it is refused
    for table in (value for value in given if is_pandas(value) and value.ndim == 2):
        require_no_na(name_of(function), table)
    trial = _Trial(function, args, kwargs)
    arrays = [_array(value) for value in args], {key: _array(kwargs[key]) for key in kwargs}
    if trial.only_converts():
        return on_numbers(function, *arrays)
    model, agrees = trial.with_pandas()
    if agrees or isinstance(model, Exception):
        result = on_numbers(function, *arrays)  # an error that depends on the values is guarded
    if not agrees:
        unsupported(f"{name_of(function)}, which treats pandas objects unlike arrays,", *given)
    for value in given:
        if holds_traced([value]):
            made_plain(value, lambda tracer: _guard_what_pandas_sees(tracer, model))
    return _in_the_form_of(result, model)


def _array(value: Any) -> Any:
    """Before pandas 3, a write to the array of a pandas object would change that object too."""
    return value.to_numpy() if isinstance(value, Labelled) and not copies_on_write() else value


def _has_callback(values: Sequence[Any]) -> bool:
    return any(
        _has_callback(value)
        if type(value) in (list, tuple)
        else callable(value) and not isinstance(value, type)
        for value in values
    )


def _guard_what_pandas_sees(tracer: Tracer, model: Any) -> Any:
    """A trial holds while NaN stays where it is, and the integers that may have picked labels."""
    if tracer.dtype.kind == "f":
        concrete(np.isnan(tracer))
    elif isinstance(model, (*PANDAS, list, tuple)):
        concrete(tracer)
    return peek(tracer)


def _in_the_form_of(result: Any, model: Any) -> Any:
    if type(model) in (list, tuple) and any(isinstance(part, PANDAS) for part in model):
        pairs = zip(result, model, strict=True)
        return type(model)(_in_the_form_of(*pair) for pair in pairs)
    return shaped_like(result, model)


class _Trial:
    """Calls of the real function, on copies of the values that its arguments have now."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def _run(self, numbers: Callable[[Any], Any], table: Callable[[Any], Any]) -> Any:
        """The result or the exception. `table` gives what takes the place of a pandas object."""

        def copied(value: Any) -> Any:
            value = made_plain(value, numbers)
            if isinstance(value, PANDAS):
                return table(value.copy())
            return value.copy("K") if isinstance(value, np.ndarray) else value

        try:
            with np.errstate(all="ignore"):
                return _call(self.function, self.args, self.kwargs, copied)
        except Exception as error:
            return error

    def only_converts(self) -> bool:
        """Whether it wants nothing of the pandas objects but their arrays."""
        uses: list[str] = []
        result = self._run(peek, lambda table: _Opaque(table, uses))
        return not uses and not isinstance(result, Exception)

    def with_pandas(self) -> tuple[Any, bool]:
        """Its result for pandas objects, and whether that has the numbers which arrays give.

        A second point is tried, since at one such as zero a difference may not show.
        """
        model, nearby = (self._run(numbers, lambda table: table) for numbers in (peek, _nearby))
        return model, (
            not isinstance(model, Exception)
            and _same_numbers(model, self._run(peek, numbers_of))
            and _same_numbers(nearby, self._run(_nearby, numbers_of))
        )


def _nearby(tracer: Tracer) -> Any:
    value = peek(tracer)
    if tracer.dtype.kind != "f":
        return value
    return value + (1 + np.abs(value)) * np.random.default_rng(0).uniform(0, 0.01, tracer.shape)


def _same_numbers(first: Any, second: Any) -> bool:
    if isinstance(first, Exception) or isinstance(second, Exception):
        return type(first) is type(second)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(_same_numbers, first, second))
    if not isinstance(first, (*PANDAS, np.ndarray, np.generic, int, float)):
        return type(first) is type(second)
    try:
        a, b = np.asarray(first, float), np.asarray(second, float)
    except (TypeError, ValueError):
        return False
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)


class _Opaque:
    """Converts to the array of a pandas object, and notes any other use in `uses`."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, table: Any, uses: list[str]) -> None:
        self._table, self._uses = table, uses

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._table, dtype)

    def __len__(self) -> int:
        return len(self._table)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._table, name)
        if name not in ("dtype", "ndim", "shape", "size", "__array_priority__"):
            self._uses.append(name)
        return found

    def _use(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._uses.append("an operator")
        raise TypeError("this object only converts to an array")

    __array_ufunc__ = __getitem__ = __iter__ = __eq__ = __ne__ = __bool__ = _use
