"""An adopted array, whose former contents reach the tape only if they are read.

Otherwise the leftovers in a buffer that is used again would make each recording differ.
"""

from typing import Any

import numpy as np

from autodiff.tape.operands import ZERO
from autodiff.tracing.arms import current_arm
from autodiff.tracing.dtypes import require_exact
from autodiff.tracing.lifting import slots_in
from autodiff.tracing.recording import Recording
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray


class LazyArray(TracedArray):
    """In `places`, ``~i`` stands for ``former[i]``, and anything else is a slot."""

    __slots__ = ("_complete", "former", "places")

    def __init__(
        self, recording: Recording, places: np.ndarray, dtype: np.dtype, former: np.ndarray
    ) -> None:
        self.recording, self.places, self.dtype, self.former = recording, places, dtype, former
        self._complete = False

    @property
    def slots(self) -> np.ndarray:  # type: ignore[override]
        if not self._complete:
            waiting = self.places < 0
            numbers = self.former[~self.places[waiting]]
            require_exact(numbers)
            slots = slots_in(self.recording, numbers) if numbers.view(np.uint8).any() else ZERO
            writeable, self.places.flags.writeable = self.places.flags.writeable, True
            self.places[waiting] = slots
            self.places.flags.writeable = writeable
            self._complete = current_arm.get() is None  # an arm's stores may yet be undone
        return self.places

    shape = property(lambda self: self.places.shape)
    ndim = property(lambda self: self.places.ndim)
    size = property(lambda self: self.places.size)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, key: Any) -> Any:
        if self._complete or holds_traced([key]):
            return super().__getitem__(key)
        part = self.places[key]
        if type(part) is np.ndarray:
            return LazyArray(self.recording, part, self.dtype, self.former)
        if part < 0:
            part = LazyArray(self.recording, np.array([part]), self.dtype, self.former).slots[0]
        return self.with_slots(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        places = self.slots if holds_traced([key]) else self.places
        TracedArray(self.recording, places, self.dtype)[key] = value
