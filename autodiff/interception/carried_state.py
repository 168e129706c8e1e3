"""Notices the numbers that a function carries from one call to the next, outside its arguments."""

import collections
import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from autodiff.interception.literals import LEAVES
from autodiff.interception.reach import Reach
from autodiff.tracing.tracers import TracedScalar
from autodiff.tracing.user_code import is_a

_LOADS = frozenset({"LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD"})
_STORES = frozenset({"STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"})


class _Entry(NamedTuple):
    name: str  # of the variable or the attribute that holds it, or that holds its container
    value: Any


class CarriedState:
    """The scalars that `f` can reach at present."""

    def __init__(self, f: Any) -> None:
        reach, names = Reach(f), dict[int, str]()
        self._codes = [function.__code__ for function in reach.functions]
        self._entries: dict[tuple[int, Any], _Entry] = {}
        for owner, groups in reach.groups.items():
            for label, (holder, entries) in groups.items() if owner not in reach.foreign else ():
                for key, value in entries.items():
                    is_cell = type(label) is tuple and label[0] == "cell"
                    name = label[1] if is_cell else names.get(owner) if label == "items" else key
                    if type(value) in LEAVES or is_a(value, (np.number, TracedScalar)):
                        self._entries[id(holder), key] = _Entry(str(name), value)
                    else:
                        names.setdefault(id(value), str(name))

    def changed_in(self, later: "CarriedState") -> str | None:
        """The name of one that has changed or gone, unless it is a tally that nothing reads."""
        for place, (name, value) in self._entries.items():
            now = later._entries.get(place)
            if now is None or (
                now.value is not value and not self._is_tally(name, value, now.value)
            ):
                return name
        return None

    def differences_from(self, later: "CarriedState") -> dict[tuple[int, Any], str]:
        """By place, the name of each that has another value there, tallies included."""
        return {
            place: name
            for place, (name, value) in self._entries.items()
            if (now := later._entries.get(place))
            and now.value is not value
            and (is_a(value, TracedScalar) or repr(now.value) != repr(value))
        }

    def _is_tally(self, name: str, old: Any, new: Any) -> bool:
        """Whether the code mentions it only to add to it. An equal value counts too."""
        if is_a(old, TracedScalar) or is_a(new, TracedScalar):
            return False
        if repr(old) == repr(new):
            return True
        uses = collections.Counter(use for code in self._codes for use in _uses(code, name))
        return sum(uses[one] for one in _LOADS) <= max(sum(uses[one] for one in _STORES), 1)


def _uses(code: CodeType, name: str) -> Iterator[str]:
    yield from (one.opname for one in dis.get_instructions(code) if one.argval == name)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _uses(constant, name)
