"""Work buffers that outlast a call, and the guard that lets one call use them at a time."""

from collections.abc import Callable

import numpy as np

from autodiff.errors import ConcurrentUseError
from autodiff.kernels.replay import exchange
from autodiff.kernels.stepping import invoke, new_frame
from autodiff.kernels.structs import WorkspaceStruct
from autodiff.native.memory import address_in_memory, aligned_doubles
from autodiff.parallel.interrupts import with_clean_up
from autodiff.parallel.waiting import Result

_RECORD_WORDS = 16


def busy() -> ConcurrentUseError:
    return ConcurrentUseError(
        "This object was built with preallocate=True, and another call is using its buffers. "
        "Give each thread its own with copy(), or build it without preallocate."
    )


class Workspace:
    """Kernels claim it at `address`, atomically. Whoever holds it in Python uses `held_address`."""

    def __init__(self, frame_bytes: int = 0) -> None:
        # Each has cache lines of its own, with room for the word that `kernels.frames` adds.
        lines = aligned_doubles(2 * _RECORD_WORDS).view(np.int64).reshape(2, -1)
        lines[:] = 0
        self._records = lines[:, : len(WorkspaceStruct._fields)]
        self.address, self.held_address = (address_in_memory(record) for record in self._records)
        self.frame, self.frame_bytes = np.empty(0), 0
        self.reserve(frame_bytes)

    def reserve(self, frame_bytes: int) -> None:
        """Grow to this size. Only its holder may."""
        if frame_bytes > self.frame_bytes:
            frame = new_frame(frame_bytes)
            # One statement each, in an order that Ctrl-C cannot leave pointing at freed memory.
            self.frame_bytes = self._records[:, 1:] = 0
            self.frame = frame
            self._records[:, 1:] = address_in_memory(frame), frame_bytes
            self.frame_bytes = frame_bytes

    def claim(self, token: object) -> bool:
        """Take it if it is free. The token's address marks the claim."""
        return bool(invoke(exchange, 0, self.address, 0, id(token)))

    def release(self, token: object) -> None:
        """Free it if it was claimed with this token, so that no call can release another's."""
        invoke(exchange, 0, self.address, id(token), 0)

    def holding(self, work: Callable[[], Result]) -> Result:
        """Return ``work()``, and hold the buffers meanwhile. Or else raise ConcurrentUseError."""
        token = object()

        def held() -> Result:
            if not self.claim(token):
                raise busy()
            return work()

        return with_clean_up(held, lambda: self.release(token))
