"""Traced values that outlive their recording, as ``self.rate = np.exp(x[0])`` does.

Each is given its numbers and another class, and lets go of the recording. In plain code it then
acts as those numbers. In a later recording it is still a value that has ended, and is refused:
as a constant it would drop a derivative.
"""

import contextvars
import functools
import gc
import itertools
import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from autodiff.interception.adoption.references import Redirection
from autodiff.interception.reach import home_of
from autodiff.tracing.dispatch import EQUALITY_TESTS
from autodiff.tracing.either import Either
from autodiff.tracing.lifting import has_derivative
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import ENDED, current_recording, refuse
from autodiff.tracing.text import Printed
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.user_code import installed_package, is_a, is_user_function

_BINARY = (
    "add", "and", "floordiv", "lshift", "matmul", "mod", "mul", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in (
        *_BINARY, *("i" + name for name in _BINARY), "lt", "le", "eq", "ne", "gt", "ge", "neg",
        "pos", "abs", "invert", "index", "getitem", "setitem", "delitem", "contains",
    )},
    **{each.__name__: each for each in (
        bool, complex, divmod, float, format, hash, int, iter, len, repr, round, str, math.ceil,
        math.floor, math.trunc, setattr,
    )},
    "copy": lambda value: value.copy() if hasattr(value, "copy") else value,
}  # fmt: skip
_ARRAY_PROTOCOLS = ("__array_ufunc__", "__array_function__")
#: How many objects are searched for the values, and how many of the last entries of each.
_NEARBY, _LATEST = 2000, 64

_works_for_a_recording: contextvars.ContextVar[bool] = contextvars.ContextVar(
    "works for a recording", default=False
)


class Outcome:
    """Whether the run that left some values was completed."""

    is_complete = False


class _Ended:
    """Takes the place of the recording, for one value."""

    __slots__ = ("outcome", "value")
    age, is_open = 0, False

    def __init__(self, value: Any, outcome: Outcome) -> None:
        self.value, self.outcome = value, outcome

    def attached(self, kind: type) -> None:
        """A recording that has ended has no attachments."""

    def note(self, error: Exception) -> None:
        """Do nothing, since no run is left that could raise the error again."""

    def __enter__(self) -> NoReturn:
        refuse(*ENDED)

    def __exit__(self, *error: object) -> None:
        """Never reached."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse(*ENDED)


def for_a_recording(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for another thread to run on behalf of any recording that this one is making."""
    if _is_plain_code():
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        token = _works_for_a_recording.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            _works_for_a_recording.reset(token)

    return call


def _is_plain_code() -> bool:
    return current_recording.get() is None and not _works_for_a_recording.get()


def _origin(value: Any) -> Any:
    return object.__getattribute__(value, "recording")


def _numbers(value: Any, *, to_compare: bool = False) -> Any:
    """`value`, with the numbers of each kept value in it."""
    if type(value) in (list, tuple):
        return type(value)(_numbers(each, to_compare=to_compare) for each in value)
    if not is_a(value, Traced) or type(ended := _origin(value)) is not _Ended:
        return value
    # After a failed run a cache may hold this point beside an older result. NaN equals nothing,
    # so that cache misses.
    return ended.value * math.nan if to_compare and not ended.outcome.is_complete else ended.value


def _forwarding(cls: type, name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """A method that does `operation` on numbers in plain code, and otherwise what `cls` does."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_plain_code():
            function = args[0] if name in _ARRAY_PROTOCOLS else None
            to_compare = name in ("__eq__", "__ne__") or id(function) in EQUALITY_TESTS
            operands = _numbers((self, *args), to_compare=to_compare)
            options = {key: _numbers(value) for key, value in kwargs.items()}
            if not holds_traced([operands, *options.values()]):
                return operation(*operands, **options)
        inherited = getattr(cls, name, None)
        return refuse(*ENDED) if inherited is None else inherited(self, *args, **kwargs)

    return method


def _get_attribute(self: Any, name: str) -> Any:
    if name in ("recording", *_ARRAY_PROTOCOLS) or not _is_plain_code():
        return object.__getattribute__(self, name)
    value = _origin(self).value
    # NumPy knows a Python float by its class, and has to be told of this one.
    return getattr(
        np.float64(value) if type(value) is float and name == "__array__" else value, name
    )


def _call_function(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    options = {key: _numbers(value) for key, value in kwargs.items()}
    if holds_traced(options.values()):
        refuse(*ENDED)
    # A value inside some other container would bring the public function back here.
    return getattr(function, "_implementation", function)(*args, **options)


@functools.cache
def _kept_class(cls: type, plain: type) -> type:
    """The class for a value of `cls` whose numbers are of the class `plain`."""
    operations = {f"__{name}__": operation for name, operation in _OPERATIONS.items()}
    for name in (*_BINARY, "divmod"):
        operations[f"__r{name}__"] = functools.partial(_reflected, _OPERATIONS[name])
    operations = {
        name: operation
        for name, operation in operations.items()
        if getattr(plain, name, None) or getattr(cls, name, None)
    }
    operations["__array_ufunc__"] = lambda _, ufunc, method, *args, **options: getattr(
        ufunc, method
    )(*args, **options)
    operations["__array_function__"] = _call_function
    namespace = {name: _forwarding(cls, name, each) for name, each in operations.items()}
    members: dict[str, Any] = {
        "__slots__": (),
        "__getattribute__": _get_attribute,
        "__module__": __name__,
    }
    members["_acts_as_numbers"] = staticmethod(_is_plain_code)
    return type(cls.__name__, (cls,), {"__hash__": None, **namespace, **members})


def _reflected(operation: Callable[[Any, Any], Any], right: Any, left: Any) -> Any:
    return operation(left, right)


class Survivors:
    """The values that outlive a recording. Each refers to it, so they can be counted."""

    def __init__(self, recording: Recording, outcome: Outcome) -> None:
        self._recording, self._outcome = recording, outcome
        self._references = 0

    def start_counting(self) -> None:
        """Call this before the run, with all other references as they will be after it."""
        self._references = sys.getrefcount(self._recording)

    def _are_left(self) -> bool:
        return sys.getrefcount(self._recording) > self._references

    def unmerge(self, roots: list[Any]) -> bool:
        """Make plain the numbers under `roots` that only merging made traced. Were there any?"""

        def plain(value: Any) -> Any:
            is_ours = type(value) is Either and value.recording is self._recording
            return value.peek() if is_ours and not has_derivative(value) else value

        if not self._are_left() or all(plain(value) is value for value in _nearby(roots)):
            return False
        homes = {None, *map(home_of, roots)}
        search = Redirection(Either, plain, is_foreign=lambda m: installed_package(m) not in homes)
        for _ in search.search([roots]):
            pass
        return True

    def settle(self, roots: Iterable[Any], *, everywhere: bool) -> None:
        """Give numbers to those near `roots`, or to all. The recording must still be open."""
        if not self._are_left():
            return
        for value in _nearby(roots):
            if self._keep(value) and not self._are_left():
                return
        if everywhere and gc.isenabled():
            gc.collect(1)  # the rest are mostly in cycles of garbage, such as a recursive closure
        if everywhere and self._are_left():
            for value in gc.get_referrers(self._recording):
                self._keep(value)

    def _keep(self, value: Any) -> bool:
        """Convert `value` if it belongs to the recording, and tell whether it did."""
        if not is_a(value, (Traced, Printed)):
            return False
        if getattr(value, "recording", None) is not self._recording:
            return False
        if is_a(value, Printed):
            value.recording = _Ended(None, self._outcome)
        else:
            numbers = value.peek()
            object.__setattr__(value, "recording", _Ended(numbers, self._outcome))
            classes: Any = type(value), type(numbers)
            object.__setattr__(value, "__class__", _kept_class(*classes))
        return True


def _nearby(roots: Iterable[Any]) -> Iterator[Any]:
    """The first objects under `roots`. That is far quicker than a search of all that exist."""
    pending, seen = deque(roots), set[int]()
    while pending and len(seen) < _NEARBY:
        value = pending.popleft()
        if id(value) in seen or is_a(value, (type, ModuleType)):
            continue
        seen.add(id(value))
        if is_a(value, (Traced, Printed)):
            yield value
        elif type(value) is FunctionType:
            if is_user_function(value):
                names = value.__code__.co_names
                pending += [value.__closure__, value.__defaults__, value.__dict__]
                pending += map(value.__globals__.get, names)
        else:
            parts = value[-_LATEST:] if type(value) is list else gc.get_referents(value)
            pending += filter(gc.is_tracked, itertools.islice(reversed(parts), _LATEST))
