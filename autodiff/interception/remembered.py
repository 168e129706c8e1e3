"""What a function has kept from earlier calls: the objects in the places that it stores to."""

import weakref
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.interception.reach import Reach
from autodiff.interception.stores.objects import real_entries
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.user_code import attributes_of, is_a, is_user_class

_IGNORED = frozenset({bool, bytes, int, str, type(None)})
_DEEPEST = 4
_WHOLE = object()


class StoredPlace(NamedTuple):
    """An attribute, a variable or an entry; or without a key, all of a container."""

    holder: Any
    key: Any = _WHOLE

    @property
    def is_whole(self) -> bool:
        return self.key is _WHOLE

    def contents(self) -> Iterator[Any]:
        """What is there at present, and all that is inside that."""
        if self.is_whole:
            return _within(self.holder)
        return _within(_entries(self.holder).get(self.key))


def _entries(value: Any) -> dict[Any, Any]:
    if is_a(value, type):
        return dict(vars(value))
    has_attributes = is_user_class(type(value)) or is_a(value, SimpleNamespace)
    return real_entries(value) or (attributes_of(value) if has_attributes else {})


def _within(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    if type(value) not in _IGNORED and not is_a(value, (type, FunctionType, ModuleType)):
        yield value
        if depth and not is_a(value, (float, Traced)):
            for entry in _entries(value).values():
                yield from _within(entry, depth - 1)


def is_live(value: Any) -> bool:
    """Whether `value` is traced by a recording that is still being made."""
    return is_a(value, Traced) and object.__getattribute__(value, "recording").is_open


def reference_to(value: Any) -> Any:
    """A callable that gives `value`. An array is held weakly, or it could not be adopted."""
    return weakref.ref(value) if is_a(value, np.ndarray) else lambda: value


class Remembered:
    """The state that ``f(x, *args)`` keeps between calls, found while it is being recorded."""

    def __init__(self, f: Any, args: Sequence[Any]) -> None:
        reach = Reach(f, args)
        stores = reach.possible_stores()
        self.places: list[StoredPlace] = []
        #: The ids of what it can also read by a route that passes none of those places.
        self.data: set[int] = set()
        pending = [reach.root]
        while pending:
            value = pending.pop()
            if id(value) in self.data:
                continue
            if stores.changes(value):
                self.places.append(StoredPlace(value))
                continue
            self.data.add(id(value))
            for holder, entries in reach.groups.get(id(value), {}).values():
                for key, entry in entries.items():
                    is_filled = is_a(entry, np.ndarray) and stores.changes(entry)
                    if is_filled or stores.assigns(holder, key) or key in stores.unresolved:
                        self.places.append(StoredPlace(holder, key))
                    elif type(entry) not in _IGNORED:
                        pending.append(entry)
        self._found: dict[int, tuple[Any, list[StoredPlace]]] = {}
        self.keys: list[Any] = []
        for place in self.places:
            for value in place.contents():
                if is_a(value, dict):
                    self.keys += real_entries(value)
                elif _may_be_a_point(value):
                    self._found.setdefault(id(value), (reference_to(value), []))[1].append(place)

    def places_of(self, value: Any) -> list[StoredPlace]:
        """Where this very object was kept."""
        reference, places = self._found.get(id(value), (None, []))
        return places if reference and reference() is value else []

    def has_number(self, number: float) -> bool:
        """Whether `number` may have been taken out of something that a store replaces."""
        for reference, places in self._found.values():
            value = reference()
            is_assigned = not all(place.is_whole for place in places)
            if is_assigned and _is_real(value) and np.any(value == number):
                return True
        return False

    def is_copy_of_a_sequence(self, array: np.ndarray) -> bool:
        """Whether `array` may have been made of a kept list or tuple, as arithmetic makes one."""
        if id(array) in self.data:
            return False
        # An entry of a log is passed over, since new data may equal one by chance.
        kept = (
            reference()
            for reference, places in self._found.values()
            if any(not place.is_whole or place.holder is reference() for place in places)
        )
        return any(
            type(value) in (list, tuple)
            and len(value) == array.size
            and not holds_traced(value)
            and list(value) == array.ravel().tolist()
            for value in kept
        )

    def is_overwritten(self) -> bool:
        """Whether the present run has already put a traced value in one of the places."""
        assigned = (place for place in self.places if not place.is_whole)
        return any(is_live(value) for place in assigned for value in place.contents())


def _may_be_a_point(value: Any) -> bool:
    """Whether `value` is numbers, or a sequence of them, from before the present run."""
    items = value if type(value) in (list, tuple) else [value]
    are_old = (is_a(each, (float, np.floating, Traced)) and not is_live(each) for each in items)
    return is_a(value, np.ndarray) or all(are_old)


def _is_real(value: Any) -> bool:
    return is_a(value, float) or (type(value) is np.ndarray and value.dtype.kind == "f")
