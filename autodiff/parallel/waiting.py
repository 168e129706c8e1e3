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

    `arrived` waits for at most that many seconds, and returns as soon as it is notified. The main
    thread waits in short spells, so that Python can raise KeyboardInterrupt between them: a blocked
    lock is not woken by Ctrl-C on Windows, nor by a signal that was delivered to another thread.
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
    """A future whose work is done by the pool's worker that waits for it, if it has not begun.

    If workers only blocked, all of them could be waiting for work that none is left to run.
    """

    def __init__(self) -> None:
        super().__init__()
        # Changing the class is cheap, while a new condition would double the cost of a future.
        self._condition.__class__ = Condition

    def work_here(self, deadline: float = math.inf) -> None:
        """Do what the future still needs, if this thread may. Begin nothing after `deadline`."""
        raise NotImplementedError

    def result(self, timeout: float | None = None) -> Result:
        try:
            return super().result(self._help_and_wait(timeout))
        finally:
            del self  # Breaks the cycle from the future, through its exception, to this frame.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._help_and_wait(timeout))

    def abandon(self) -> None:
        """Fail in a forked child, which lacks the thread that would have finished the work.

        The callbacks are dropped, since the parent will run them.
        """
        self._condition = Condition()
        self._done_callbacks: list[Any] = []
        if not self.done():
            self.set_exception(BrokenExecutor("this work stayed in the parent of a fork"))

    def wait(self) -> None:
        """Return once the future is done, whatever the outcome."""
        self._ends_within(self._help_and_wait(None))

    def _help_and_wait(self, timeout: float | None) -> float | None:
        """Help with the work, and return the timeout to pass to the methods of `Future`.

        The main thread does all its waiting here, where Ctrl-C can reach it, and is left with 0.
        """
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
