"""Where earlier searches saw arrays, so that filling n arrays does not take n whole searches.

These are only hints. A search reads each place afresh, and reference counts tell when it is done.
"""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

#: A container or an object, and an index, key or attribute in it.
Place = tuple[Any, Hashable]

#: A container with more entries than this has its likeliest entries tried before all the rest.
_LONG = 8
_CURSORS_KEPT = 16
_NEARBY = range(-2, 3)


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array whose memory `array` views, or else `array` itself."""
    return array.base if isinstance(array.base, np.ndarray) else array


def is_long(holder: Any) -> bool:
    """Whether `holder` is a container so long that its likeliest entries are tried first."""
    return issubclass(type(holder), (list, deque, dict)) and length_of(holder) > _LONG


def _base(container: Any) -> Any:
    """The built-in class, whose methods run none of the user's code."""
    return next(base for base in (list, dict, deque) if issubclass(type(container), base))


def length_of(container: Any) -> int:
    return _base(container).__len__(container)


def entries_at(container: Any, keys: Iterable[Any]) -> list[tuple[Any, Any]]:
    """The pairs of key and value, for those of `keys` that a list, deque or dict has now."""
    base, length = _base(container), length_of(container)
    if base is dict:
        keys = [key for key in keys if dict.__contains__(container, key)]
    else:
        keys = [key for key in keys if type(key) is int and 0 <= key < length]
    return [(key, base.__getitem__(container, key)) for key in dict.fromkeys(keys)]


class Places:
    """The hints of one recording. They keep the containers in them alive until it ends."""

    def __init__(self) -> None:
        self._by_owner: dict[int, dict[Hashable, Place]] = {}
        self._cursors: dict[int, Place] = {}  # by the id of a long container, the latest last

    def note(self, array: np.ndarray, place: Place) -> None:
        """Remember that `array` was seen at `place`."""
        holder, key = place
        self._by_owner.setdefault(id(owner_of(array)), {})[id(holder), key] = place

    def take(self, owner_id: int) -> Iterable[Place]:
        """Where an array or its views were seen. That is then forgotten."""
        return self._by_owner.pop(owner_id, {}).values()

    def note_success(self, place: Place) -> None:
        """Remember that `place` led to an array that was sought. The next is likely to be near."""
        if is_long(holder := place[0]):
            self._cursors.pop(id(holder), None)
            self._cursors[id(holder)] = place
            if len(self._cursors) > _CURSORS_KEPT:
                del self._cursors[next(iter(self._cursors))]

    def recent_containers(self) -> list[Any]:
        """The long containers that led to the latest arrays."""
        return [holder for holder, _ in reversed(self._cursors.values())]

    def likely_keys(self, container: Any, subscripts: Iterable[Hashable]) -> list[Any]:
        """Where a new array may be: at an end, near the last one, or at one of `subscripts`."""
        _, cursor = self._cursors.get(id(container), (None, 0))
        if issubclass(type(container), dict):
            return [*itertools.islice(reversed(dict.keys(container)), 2), cursor, *subscripts]
        assert isinstance(cursor, int)
        last = length_of(container) - 1
        return [last, last - 1, 0, *(cursor + step for step in _NEARBY), *subscripts]

    def forget(self) -> None:
        self._by_owner.clear()
        self._cursors.clear()
