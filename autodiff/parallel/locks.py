"""A lock that a forked child does not inherit from a thread that it no longer has."""

import os
import threading


class ProcessLock:
    """A reentrant lock, of which each process has its own."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *error: object) -> None:
        # A child that was forked inside the block leaves it without having entered.
        if lock := self._locks.get(os.getpid()):
            lock.release()
