"""Repairs in a forked child, which inherits locks and queues but not the threads behind them."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Restartable(Protocol):
    def restart_in_child(self) -> None: ...


Member = TypeVar("Member", bound=Restartable)


def in_forked_child(repair: Callable[[], None]) -> Callable[[], None]:
    """Have `repair` called in the child of every fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)
    return repair


class ForkRegistry(Generic[Member]):
    """Objects, weakly held, that are restarted in the child of every fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._members: weakref.WeakSet[Member] = weakref.WeakSet()
        in_forked_child(self._restart)

    def add(self, member: Member) -> None:
        with self._lock:
            self._members.add(member)

    def members(self) -> list[Member]:
        with self._lock:
            return list(self._members)

    def _restart(self) -> None:
        self._lock = threading.RLock()
        for member in self.members():
            member.restart_in_child()
