"""Python's built-in functions."""

import decimal
import fractions
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import Entries, offers_adoptable
from autodiff.interception.hook import hooked
from autodiff.interception.hook.attributes import before_reading
from autodiff.interception.hook.copies import user_method
from autodiff.interception.hook.operators import OPERATOR_HOOKS
from autodiff.tracing.complex_operators import as_python
from autodiff.tracing.complex_values import TracedComplexArray, from_parts, holds_complex
from autodiff.tracing.either import Either, either
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.primitives import rule
from autodiff.tracing.python_floats import TracedFloat, as_float
from autodiff.tracing.registry import implements
from autodiff.tracing.text import Printed
from autodiff.tracing.traced import Traced, holds_traced, plain_example
from autodiff.tracing.tracers import TRUTH, TracedArray, TracedScalar, Tracer
from autodiff.tracing.user_code import is_user_class

_SCALARS = (TracedScalar, float, int, np.floating, np.integer)


@implements(float, always=True)
def float_(*args: Any) -> Any:
    if len(args) != 1:
        return float(*args)
    method = user_method(args[0], "__float__")
    return as_float(args[0] if method is None else method(args[0]))


@implements(complex)
def complex_(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return as_python(real)
    first, second = as_python(real), as_python(imag)
    # Only a complex argument brings in a second term, which could change the sign of a zero.
    parts = (
        first.real - second.imag if holds_complex([imag]) else first.real,
        second.real + first.imag if holds_complex([real]) else second.real,
    )
    return as_python(from_parts(*parts))


def _parsing(number: type) -> None:
    @implements(number, always=True)
    def construct(*args: Any, **options: Any) -> Any:
        if args and type(args[0]) is Printed:
            float(args[0])  # which refuses, as for any number that is read back from its text
        return number(*args, **options)


_parsing(decimal.Decimal)
_parsing(fractions.Fraction)


@implements(abs, always=True)
def abs_(value: Any, /) -> Any:
    method = user_method(value, "__abs__")
    return abs(value) if method is None else method(value)


@implements(sum, always=True)
def sum_(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    if isinstance(iterable, (TracedArray, TracedComplexArray)) and iterable.ndim and len(iterable):
        return start + iterable.sum(axis=0)
    return sum(_iterable(iterable), start)


def _iterable(value: Any) -> Any:
    """`value`, or if the user wrote its way of iterating, that hooked."""
    return OPERATOR_HOOKS["iter"](value) if is_user_class(type(value)) else value


def _collecting(collection: type) -> None:
    implements(collection, always=True)(lambda *args: collection(*map(_iterable, args)))


_collecting(list)
_collecting(tuple)


@implements(next, always=True)
def next_(iterator: Any, /, *default: Any) -> Any:
    step = user_method(iterator, "__next__")
    return next(iterator if step is None else map(step, [iterator]), *default)


def _extreme(plain: Callable[..., Any], beats: str) -> None:
    @implements(plain, always=True)
    def without_guards(*args: Any, key: Any = None, **options: Any) -> Any:
        if key is not None:
            return plain(*args, key=hooked(key), **options)
        items = list(_iterable(args[0])) if len(args) == 1 else args
        if not holds_traced(items) or not all(isinstance(item, _SCALARS) for item in items):
            return plain(items, **options) if len(args) == 1 else plain(*args, **options)
        best = items[0]
        for item in items[1:]:
            if isinstance(item, Tracer) or isinstance(best, Tracer):
                # As in Python, the earlier one stays at a tie, and also if either is NaN.
                wins = rule(beats, item, best, dtype=TRUTH)
                merged = either(wins, item, best) if Either in (type(item), type(best)) else None
                if merged is None:
                    merged = rule("where", wins, item, best, dtype=dtype_of(item, best))
                best = merged
            else:
                best = plain(best, item)
        pythons = all(type(item) in (TracedFloat, float, int) for item in items)
        return as_float(best) if pythons else best


_extreme(max, "greater")
_extreme(min, "less")


@implements(isinstance)
def isinstance_(value: Any, classes: Any, /) -> bool:
    if isinstance(classes, tuple):
        return any(isinstance_(value, each) for each in classes)
    asks_for_tracers = isinstance(classes, type) and issubclass(classes, Traced)
    return isinstance(value if asks_for_tracers else plain_example(value), classes)


@implements(type)
def type_(*args: Any, **options: Any) -> Any:
    return type(plain_example(args[0])) if len(args) == 1 else type(*args, **options)


@implements(hasattr)
def hasattr_(value: Any, name: str, /) -> bool:
    return hasattr(plain_example(value), name)


@implements(getattr, always=True)
def getattr_(owner: Any, name: str, /, *default: Any) -> Any:
    if default and isinstance(owner, Traced) and not hasattr_(owner, name):
        return default[0]
    try:
        return getattr(before_reading(owner, name), name)
    except AttributeError:
        if len(default) != 1:
            raise
        return default[0]


@implements(zip, always=True)
def zip_(*iterables: Any, strict: bool = False) -> Iterator[tuple[Any, ...]]:
    if not any(map(offers_adoptable, iterables)):
        return zip(*map(_iterable, iterables), strict=strict)
    # `zip` keeps its last tuple, where an array could not be replaced. So it only sets the pace,
    # and such entries are fetched afterwards.
    rows = [Entries(each) if offers_adoptable(each) else None for each in iterables]
    sources = [
        _iterable(each) if row is None else iter(row.advance, False)
        for each, row in zip(iterables, rows, strict=True)
    ]

    def fetch(*items: Any) -> tuple[Any, ...]:
        pairs = zip(items, rows, strict=True)
        return tuple(item if row is None else row.sequence[row.position] for item, row in pairs)

    return itertools.starmap(fetch, zip(*sources, strict=strict))


@implements(enumerate, always=True)
def enumerate_(iterable: Any, start: int = 0) -> Iterator[tuple[Any, ...]]:
    if offers_adoptable(iterable):
        return map(lambda *pair: pair, itertools.count(start.__index__()), Entries(iterable))
    return enumerate(_iterable(iterable), start)
