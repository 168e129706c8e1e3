"""A lock that is safe across a fork.

An ordinary lock that another thread holds during a fork stays locked for ever in the child.
"""

import os
import threading
from typing import Any


class ProcessLock:
    """A reentrant lock, of which each process has its own. Use ``with lock.here():``."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def here(self) -> Any:
        """This process's lock.

        The ``with`` must be on the built-in lock itself. An ``__enter__`` written in Python could
        be interrupted by Ctrl-C just after it took the lock, which would then never be released.
        """
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())
