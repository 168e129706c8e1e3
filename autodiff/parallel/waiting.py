"""Waits that Ctrl-C interrupts, and futures whose work a waiting worker can take over."""

import math
import operator
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Future
from typing import Any, TypeVar

Result = TypeVar("Result")

#: The longest that the main thread blocks at a time.
SIGNAL_SECONDS = 0.1


def wait_until(arrived: Callable[[float], object], timeout: float | None = None) -> bool:
    """Block in `arrived(seconds)` until it is true. Return False if `timeout` passes first.

    `arrived` returns as soon as it is notified. The main thread also comes up for air, because a
    blocked lock sleeps through Ctrl-C on Windows, and through a signal that another thread took.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    on_main = threading.current_thread() is threading.main_thread()
    longest = SIGNAL_SECONDS if on_main else threading.TIMEOUT_MAX / 2
    while not arrived(max(0.0, min(longest, deadline - time.monotonic()))):
        if time.monotonic() >= deadline:
            return False
    return True


class Condition(threading.Condition):
    """A condition, on a re-entrant lock, whose lock stays sound wherever Ctrl-C strikes.

    The standard one takes and releases its lock in Python frames. An interrupt there leaves the
    lock held for ever, and the worker that next needs it is lost.
    """

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not self._is_owned():  # type: ignore[attr-defined]
                self.acquire()
            raise


class CooperativeFuture(Future[Result]):
    """A future that a pool's worker works on, where waiting for it could deadlock the pool."""

    def __init__(self) -> None:
        super().__init__()
        self._condition.__class__ = Condition  # Building a second one costs as much as the rest.

    def work_here(self, deadline: float = math.inf) -> None:
        """Do what the future still needs, if this thread may. Begin nothing after `deadline`."""
        raise NotImplementedError

    def result(self, timeout: float | None = None) -> Result:
        try:
            return super().result(self._approach(timeout))
        finally:
            del self  # The exception's traceback holds this frame, and the future holds both.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._approach(timeout))

    def abandon(self) -> None:
        """Fail in a forked child, where neither its thread nor its callbacks belong."""
        self._condition = Condition()
        self._done_callbacks: list[Any] = []
        if not self.done():
            self.set_exception(BrokenExecutor("this work stayed in the parent of a fork"))

    def wait(self) -> None:
        """Return once the future is done, whatever the outcome."""
        self._ends_within(self._approach(None))

    def _approach(self, timeout: float | None) -> float | None:
        """Do what a plain wait would not, and return the timeout that is left for one."""
        if timeout is not None and timeout <= 0:
            return 0
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.work_here(deadline)
        if threading.current_thread() is threading.main_thread():
            wait_until(self._ends_within, deadline - time.monotonic())
            return 0
        left = deadline - time.monotonic()
        return left if left < threading.TIMEOUT_MAX else None

    def _ends_within(self, seconds: float | None) -> bool:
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
