"""The frames that a safe config keeps between calls, so that a call need not map fresh pages."""

import os
from collections.abc import Callable

import numpy as np

from autodiff.configs.workspace import Workspace
from autodiff.kernels.stepping import with_new_frame
from autodiff.native.memory import Words
from autodiff.parallel.interrupts import with_clean_up
from autodiff.parallel.waiting import Result

#: The most frames that are kept. A call that finds them all in use allocates one, and frees it.
MOST_SPARES = max(4, os.cpu_count() or 1)
#: malloc recycles a smaller frame by itself, and threads then write to no word in common.
_LEAST_BYTES = 64 << 10


class Spares:
    """Workspaces that any call may claim, whatever its path or kind. It is thread-safe.

    Each is empty until a call needs it, and grows to the largest frame that it has been asked for.
    In a forked child, those that the parent's other threads were using stay claimed.
    """

    def __init__(self) -> None:
        self._workspaces = [Workspace() for _ in range(MOST_SPARES)]
        self._addresses = Words([*(workspace.address for workspace in self._workspaces), 0])

    def address_for(self, frame_bytes: int) -> int:
        """The `spares` of a `TableStruct` whose frames have this size."""
        return self._addresses.address if frame_bytes >= _LEAST_BYTES else 0

    def lend(self, frame_bytes: int, work: Callable[[np.ndarray], Result]) -> Result:
        """Return ``work(frame)``, with a frame that no other call uses meanwhile."""
        if frame_bytes < _LEAST_BYTES:
            return with_new_frame(frame_bytes, work)
        token, tried = object(), []

        def held() -> Result:
            for workspace in self._workspaces:
                tried.append(workspace)
                if workspace.claim(token):
                    workspace.reserve(frame_bytes)
                    return work(workspace.frame)
            return with_new_frame(frame_bytes, work)

        return with_clean_up(held, lambda: tried[-1].release(token) if tried else None)

    def grow(self, frame_bytes: int) -> None:
        """Make room in the workspace that a kernel would claim next."""
        self.lend(frame_bytes, lambda frame: None)
