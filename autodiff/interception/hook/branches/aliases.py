"""Watches the arrays that a merged branch chose between.

After ``v = a if c else b``, `v` is a new array, where Python's would be `a` or `b` itself. That
shows only if one of them is written to while another is still there, and then it is refused.
"""

import weakref
from typing import Any

import numpy as np

from autodiff.interception.adoption.debuggers import holds_without_garbage
from autodiff.interception.adoption.places import owner_of
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import refuse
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
        #: A member of each family that must never be written to.
        self._seal = np.empty(0)

    def _family_of(self, owner: np.ndarray) -> _Family | None:
        family = self._families.get(id(owner))
        return family if family and id(owner) in family else None  # ids are used again

    def note(self, recording: Recording, *arrays: TracedArray) -> None:
        """These may be one array.

        If one is read-only or has gaps, a write may fail or go to a copy, so none is allowed.
        """
        recording.before_store = self._before_store
        owners, families = [owner_of(array.slots) for array in arrays], []
        if not all(array.flags.writeable and array.flags.forc for array in arrays):
            owners.append(self._seal)
        for owner in owners:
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
        family = self._family_of(owner) or ()
        if not holds_without_garbage(lambda: len(family) < 2):
            refuse(*_WRITTEN)
