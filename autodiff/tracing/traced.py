"""The common base of traced values, for code that only has to recognise them."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np


class Traced:
    """A value that a recording follows."""

    __slots__ = ()

    #: Set for a value that has outlived its recording: whether it acts as its numbers just now.
    _acts_as_numbers: ClassVar[Callable[[], bool] | None] = None

    is_complex: ClassVar[bool] = False

    def example(self) -> Any:
        """Some value of the class that the plain function would have here."""
        return self


class TracedObject(Traced):
    """Stands for an object that holds an array and is none, such as a sparse matrix."""

    __slots__ = ()
    __array_ufunc__ = None  # so the operators of an array leave the matter to it

    def receive(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of a library's `function`, among whose arguments this is."""
        raise NotImplementedError


def plain_example(value: Any) -> Any:
    """`value`, or if it is traced, something to ask about its class in its place."""
    return value.example() if issubclass(type(value), Traced) else value


_NUMBERS = frozenset({float, int, bool, str, type(None), np.float64})


def holds_traced(values: Iterable[Any]) -> bool:
    """Whether any of `values` is traced, or is a sequence or an array with a traced leaf."""
    for value in values:
        kind = type(value)  # `isinstance` would ask a proxy for its class, which may raise
        if kind in _NUMBERS:
            continue
        if issubclass(kind, Traced):
            if kind._acts_as_numbers is None or not kind._acts_as_numbers():
                return True
        elif issubclass(kind, (list, tuple, deque)):
            if holds_traced(value):
                return True
        elif kind is np.ndarray and value.dtype.kind == "O" and holds_traced(value.flat):
            return True
    return False
