"""The common base of traced values, for code that only has to recognise them."""

from collections.abc import Iterable
from typing import Any


class Traced:
    """A value that a recording follows."""

    __slots__ = ()


_NUMBERS = frozenset({float, int, bool, str, type(None)})


def holds_traced(values: Iterable[Any]) -> bool:
    """Whether any of `values` is traced, or is a nest of lists and tuples with a traced leaf."""
    for value in values:
        if type(value) in _NUMBERS:
            continue
        if isinstance(value, Traced):
            return True
        if isinstance(value, (list, tuple)) and holds_traced(value):
            return True
    return False
