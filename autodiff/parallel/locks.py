"""A lock that a forked child does not inherit from a thread that it no longer has."""

import os
import threading
from typing import Any


class ProcessLock:
    """A reentrant lock, of which each process has its own. Use ``with lock.here():``."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def here(self) -> Any:
        """The built-in lock itself, which Ctrl-C cannot catch between taking and guarding."""
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())
