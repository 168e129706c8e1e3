"""Waits that Ctrl-C interrupts, and futures whose work a waiting worker can take over."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

Result = TypeVar("Result")

_SIGNAL_SECONDS = 0.1


def wait_until(arrived: Callable[[float], object], timeout: float | None = None) -> bool:
    """Block in `arrived(seconds)` until it is true. Return False if `timeout` passes first.

    `arrived` returns as soon as it is notified. The main thread also comes up for air, because a
    blocked lock sleeps through Ctrl-C on Windows, and through a signal that another thread took.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    on_main = threading.current_thread() is threading.main_thread()
    longest = _SIGNAL_SECONDS if on_main else threading.TIMEOUT_MAX / 2
    while not arrived(max(0.0, min(longest, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            return False
    return True


class CooperativeFuture(Future[Result]):
    """A future that a pool's worker works on, where waiting for it could deadlock the pool."""

    def work_here(self) -> None:
        """Do on this thread whatever the future still needs, if this thread is entitled to."""
        raise NotImplementedError

    def result(self, timeout: float | None = None) -> Result:
        self._wait(timeout)
        try:
            return super().result(0)
        finally:
            del self  # The exception's traceback holds this frame, and the future holds both.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        if self.done() or (timeout is not None and timeout <= 0):
            return
        self.work_here()
        wait_until(self._ends_within, timeout)

    def _ends_within(self, seconds: float) -> bool:
        try:
            super().exception(seconds)
        except TimeoutError:
            return False
        except CancelledError:
            pass
        return True


def work_on(future: Future[Any]) -> None:
    """Advance any future that this thread is about to wait for, if it can be advanced."""
    if isinstance(future, CooperativeFuture):
        future.work_here()
