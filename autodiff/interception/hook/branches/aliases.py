"""Watches the arrays that a merged branch chose between.

After ``v = a if c else b``, `v` is a new array, where Python's would be `a` or `b` itself. That
shows only if one of them is written to while another is still there, and then it is refused.
"""

import sys
import weakref
from typing import Any

import numpy as np

from autodiff.interception.adoption.places import owner_of
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import refusal, refuse
from autodiff.tracing.tracers import TracedArray

_WRITTEN = (
    "An array that a branch chose, or one that it chose from, is written to later.",
    "Copy it in each arm.",
)
#: By id, the memory of some arrays that might be one and the same.
_Family = weakref.WeakValueDictionary[int, np.ndarray]


class Aliases:
    """Those of one recording."""

    def __init__(self) -> None:
        self._families: dict[int, _Family] = {}
        #: The plain arrays, whose writes are not seen, each with its bytes as they were.
        self._plain: dict[int, tuple[np.ndarray, bytes]] = {}

    def _family_of(self, owner: np.ndarray) -> _Family | None:
        family = self._families.get(id(owner))
        return family if family and id(owner) in family else None  # ids are used again

    def note(self, recording: Recording, *arrays: Any) -> None:
        """These may be one array."""
        recording.before_store = self._before_store
        families = []
        for array in arrays:
            if not isinstance(array, TracedArray):
                now = array.tobytes()
                if self._plain.setdefault(id(array), (array, now))[1] != now:
                    refuse(*_WRITTEN)
            owner = owner_of(array.slots if isinstance(array, TracedArray) else array)
            family = self._family_of(owner) or _Family({id(owner): owner})
            families.append(family)
            self._families[id(owner)] = family
        largest = max(families, key=len)
        for family in families:
            if family is not largest:
                largest.update(members := dict(family))
                self._families |= dict.fromkeys(members, largest)

    def _before_store(self, slots: Any) -> None:
        owner = owner_of(slots if type(slots) is np.ndarray else slots.base)
        if len(family := self._family_of(owner) or ()) > 1:
            self._let_go()
        if len(family) > 1:
            refuse(*_WRITTEN)

    def _let_go(self) -> None:
        """Of the plain arrays that nothing else refers to, such as the first state of a loop."""
        control = [object()]  # its count shows how many references the counting itself adds
        alone = sys.getrefcount(control[0])
        for key, entry in list(self._plain.items()):
            is_unused = sys.getrefcount(entry[0]) == alone and entry[0].base is None
            if is_unused and entry[0].tobytes() == entry[1]:
                del self._plain[key]

    def error(self) -> Exception | None:
        """The refusal, if a plain array has been written to."""
        has_changed = any(array.tobytes() != before for array, before in self._plain.values())
        return refusal(*_WRITTEN) if has_changed else None
