"""The worker threads behind a pool, and the order in which they take closures.

A closure is one submitted call, and a request is the queue of closures behind one handler. An open
request takes up one of the scheduler's `max_requests` places.

One lock guards a scheduler and all its requests. No user code runs under it. Workers refer to the
scheduler but never to the pool, so a pool can be garbage collected, which ends its threads.

Ctrl-C may cut short any method that the main thread calls. Each orders its steps so that a closure
is never out of its queue without a worker that will finish it.
"""

import array
import atexit
import bisect
import contextvars
import functools
import itertools
import math
import operator
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures._base import CANCELLED
from queue import SimpleQueue
from typing import Any

from autodiff.parallel.forking import ForkRegistry
from autodiff.parallel.interrupts import uninterrupted, with_clean_up
from autodiff.parallel.waiting import Condition, CooperativeFuture, Result, wait_until

_schedulers: "ForkRegistry[Scheduler]" = ForkRegistry()
_by_rank = operator.attrgetter("rank")
_exiting = threading.Event()
#: True in work that is done for a daemon thread, and that interpreter exit does not wait for.
_expendable = contextvars.ContextVar("expendable", default=False)


class _Worker(threading.Thread):
    """A thread of some pool."""


def context_for_work(awaited: bool = False) -> contextvars.Context:
    """A copy of the caller's context, for work that it hands to another thread.

    The interpreter normally finishes all submitted work before it exits. But it does not wait for
    a daemon thread, which could go on submitting for ever. So a daemon thread's work is marked as
    expendable if the thread itself waits for it (`awaited`), or submits it once exit has begun.
    """
    context, thread = contextvars.copy_context(), threading.current_thread()
    if thread.daemon and type(thread) is not _Worker and (awaited or _exiting.is_set()):
        context.run(_expendable.set, True)
    return context


class Request:
    """The closures of one handler. Requests are served from the lowest `rank` up."""

    def __init__(self, priority: float, awaited: bool = False) -> None:
        self.rank = -priority, 0  # `Scheduler.open` puts a serial number second, to break ties.
        self.awaited = awaited  # See `context_for_work`.
        self.waiting: OrderedDict[Closure[Any], None] = OrderedDict()
        self.unfinished: dict[Closure[Any], None] = {}  # Those that wait, and those that run.
        self.closed = False
        self.cancelled = False


class Closure(CooperativeFuture[Result]):
    """A submitted call and its outcome. Whoever takes it from its queue must `run` it."""

    def __init__(
        self, scheduler: "Scheduler", request: Request, call: Callable[[], Result]
    ) -> None:
        super().__init__()
        self.request = request
        self.runner: threading.Thread | None = None
        self._scheduler = scheduler
        context = context_for_work(request.awaited)
        self.expendable = context.get(_expendable, False)
        self._call: Callable[[], Result] | None = functools.partial(context.run, call)

    def work_here(self, deadline: float = math.inf) -> None:
        if self._scheduler.on_worker() and self._scheduler.take(self):
            self.run()

    def cancel(self) -> bool:
        cancelled = with_clean_up(super().cancel, lambda: self._scheduler.drop_if_cancelled(self))
        if cancelled:
            self._call = None
        return cancelled

    def announce_cancellation(self) -> None:
        """Wake whoever waits for this cancelled closure. It may be repeated."""
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()
            self._condition.notify_all()

    def run(self) -> None:
        """Make the call unless it was cancelled, and publish the outcome."""
        try:
            if self.cancelled():
                self.announce_cancellation()
            elif self.set_running_or_notify_cancel():
                assert self._call
                try:
                    result = self._call()
                except BaseException as error:
                    self.set_exception(error)
                else:
                    self.set_result(result)
        finally:
            self._call = None
            self._scheduler.retire(self)
            del self  # Breaks the cycle from the future, through its exception, to this frame.


class Scheduler:
    """Up to `threads` workers, each started when first needed, and the queues they serve."""

    def __init__(self, threads: int, max_requests: int) -> None:
        self.threads = threads
        self.max_requests = max_requests
        self.closed = False
        self._stopping = False
        self._serial_numbers = itertools.count()
        self._start_empty()
        _schedulers.add(self)

    def _start_empty(self) -> None:
        self._lock = threading.RLock()
        self._place_freed = Condition(self._lock)
        self._work_changed = Condition(self._lock)
        self._this_thread = threading.local()
        self._workers: list[threading.Thread] = []
        self._idle: list[SimpleQueue[None]] = []  # Each idle worker blocks on a queue of its own.
        self._out: set[Request] = set()  # The requests that have a place.
        self._ready: list[Request] = []  # The requests with waiting closures, in order of rank.
        self._unfinished: set[Closure[Any]] = set()
        #: The length of `_ready`, as a word that a closure can watch from machine code.
        self.backlog = array.array("q", [0])

    def on_worker(self) -> bool:
        """Whether the calling thread is one of this scheduler's workers."""
        return hasattr(self._this_thread, "is_worker")

    def open(self, request: Request, timeout: float | None) -> None:
        """Wait for a free place, and give it to `request`."""

        def has_place() -> bool:
            return self.closed or len(self._out) < self.max_requests

        with self._lock:
            if not self.on_worker():
                if not self._wait(self._place_freed, has_place, timeout):
                    raise TimeoutError(f"all {self.max_requests} handlers of the pool are in use")
                if self.closed:
                    raise RuntimeError("cannot get a handler from a pool that was shut down")
            request.rank = request.rank[0], next(self._serial_numbers)
            self._out.add(request)

    def submit(self, request: Request, call: Callable[[], Result]) -> Closure[Result]:
        """Queue `call`, to run in a copy of the caller's context."""
        closure = Closure(self, request, call)
        with self._lock:
            if request.closed or self.closed:
                self._check_late_submission(request)
            # Waking comes first, so that Ctrl-C here cannot leave a closure without a worker.
            self._wake_a_worker()
            if not request.waiting:
                bisect.insort(self._ready, request, key=_by_rank)
                self.backlog[0] = len(self._ready)
            request.waiting[closure] = request.unfinished[closure] = None
            self._unfinished.add(closure)
            if request.closed:
                self._work_changed.notify_all()
        return closure

    def _check_late_submission(self, request: Request) -> None:
        """Refuse a submission after a shutdown, unless it comes from one of the workers.

        A shutdown lets the closures finish, and they may need to submit others to do so. If the
        request was cancelled, or is closed and has no closure left, workers are refused too.
        """
        draining = bool(request.unfinished) or not request.closed
        if request.cancelled or not (draining and self.on_worker()):
            what = "handler" if request.closed else "pool"
            raise RuntimeError(f"cannot submit to a {what} that was shut down")

    def _wake_a_worker(self) -> None:
        if self._idle:
            try:
                self._idle[-1].put(None)
            finally:
                # Ctrl-C is raised only around calls and loops, so it cannot skip this statement.
                del self._idle[-1]
        elif len(self._workers) < self.threads:
            # A daemon, since Python joins other threads before `_drain_at_exit` could stop them.
            name = f"autodiff-worker-{len(self._workers)}"
            worker = _Worker(target=self._serve, name=name, daemon=True)
            try:
                uninterrupted(worker.start)
            except RuntimeError:
                if not self._workers:
                    raise
            else:
                self._workers.append(worker)

    def _serve(self) -> None:
        self._this_thread.is_worker = True
        thread = threading.current_thread()
        wake_up: SimpleQueue[None] = SimpleQueue()
        with self._lock:
            # If Ctrl-C came before this thread was listed, a later `submit` starts one instead.
            if thread not in self._workers:
                return
        while True:
            with self._lock:
                closure = self._take_first(thread)
                if closure is None:
                    # `dismiss_workers` takes no lock. By joining `_idle` before it reads
                    # `_stopping`, this worker either sees that flag or is woken.
                    self._idle.append(wake_up)
                    if self._stopping and not self._unfinished:
                        return
            if closure is None:
                wake_up.get()
                continue
            try:
                closure.run()
            except BaseException:  # A callback's SystemExit must not cost the pool a worker.
                sys.excepthook(*sys.exc_info())
            del closure

    def _take_first(self, thread: threading.Thread) -> Closure[Any] | None:
        while self._ready:
            request = self._ready[0]
            closure = request.waiting.popitem(last=False)[0] if request.waiting else None
            if not request.waiting:
                self._dequeue(request)
            if closure is not None:  # Otherwise Ctrl-C cut a `submit` short.
                closure.runner = thread
                return closure
        return None

    def _dequeue(self, request: Request) -> None:
        try:
            self._ready.remove(request)
        finally:
            self.backlog[0] = len(self._ready)

    def take(self, closure: Closure[Any]) -> bool:
        """Remove `closure` from its queue. Return False if another thread did so first."""
        request = closure.request
        with self._lock:
            if closure not in request.waiting:
                return False
            closure.runner = threading.current_thread()
            del request.waiting[closure]
            if not request.waiting:
                self._dequeue(request)
            return True

    def drop_if_cancelled(self, closure: Closure[Any]) -> None:
        """End a cancelled closure that is still in its queue, without waiting for a worker."""
        with self._lock:
            if closure.cancelled() and closure in closure.request.waiting:
                closure.announce_cancellation()
                self.retire(closure)
                # This comes last. If Ctrl-C interrupts the steps above, the closure is still in
                # its queue, and the worker that takes it repeats them.
                self.take(closure)

    def retire(self, closure: Closure[Any]) -> None:
        """Note that `closure` and its callbacks have ended."""
        request = closure.request
        with self._lock:
            request.unfinished.pop(closure, None)
            self._unfinished.discard(closure)
            if not request.unfinished:
                if request.closed:
                    self._free_place(request)
                if request.closed or not self._unfinished:
                    self._work_changed.notify_all()
            if _exiting.is_set():
                self._work_changed.notify_all()
            if self._stopping and not self._unfinished:
                self.dismiss_workers()

    def _free_place(self, request: Request) -> None:
        self._out.discard(request)
        self._place_freed.notify_all()

    def close(self, request: Request, cancel: bool) -> None:
        """Take no more work for `request`. Its place is freed when its last closure ends."""
        with self._lock:
            request.closed = True
            request.cancelled |= cancel
            to_cancel = list(request.waiting) if cancel else []
            if not request.unfinished:
                self._free_place(request)
        # From the back, so that a worker cannot start a closure after an earlier one was cancelled.
        for closure in reversed(to_cancel):
            closure.cancel()

    def drain(self, request: Request) -> None:
        """Wait for every closure of a closed request. A worker runs them itself."""
        helps, thread = self.on_worker(), threading.current_thread()
        while True:
            with self._lock:
                if helps and not request.waiting:
                    self._refuse_to_wait_for(thread, request)
                self._wait(
                    self._work_changed,
                    lambda: not request.unfinished or (helps and request.waiting),
                )
                if not request.unfinished:
                    return
                closure = next(iter(request.waiting))
            closure.work_here()

    @staticmethod
    def _refuse_to_wait_for(thread: threading.Thread, request: Request) -> None:
        if any(closure.runner is thread for closure in request.unfinished):
            raise RuntimeError("a closure cannot wait for its own handler to shut down")

    def shut(self, cancel: bool) -> None:
        """Take no more work from outside. The workers leave once all closures have ended."""
        with self._lock:
            self.closed = True
            self._place_freed.notify_all()
            to_cancel = sorted(self._out, key=_by_rank, reverse=True) if cancel else []
        for request in to_cancel:
            self.close(request, cancel=True)
        self.dismiss_workers()

    def dismiss_workers(self) -> None:
        """Have the workers exit once all closures have ended.

        This takes no lock, since the pool's finalizer calls it, at any point of any thread.
        """
        self._stopping = True
        for wake_up in self._idle.copy():
            wake_up.put(None)

    def finish_before_exit(self) -> bool:
        """Wait until all closures that remain are expendable. Return whether any was not."""

        def may_exit() -> bool:
            return all(closure.expendable for closure in self._unfinished)

        with self._lock:
            was_busy = not may_exit()
            self._wait(self._work_changed, may_exit)
            return was_busy

    def join(self) -> None:
        """Wait for the workers of a scheduler that was shut."""
        if self.on_worker():
            raise RuntimeError("a closure cannot wait for its own pool to shut down")
        with self._lock:
            self._wait(self._work_changed, lambda: not self._unfinished)
        for worker in self._workers:
            worker.join()

    @staticmethod
    def _wait(
        condition: Condition, holds: Callable[[], object], timeout: float | None = None
    ) -> bool:
        return bool(holds()) or wait_until(functools.partial(condition.wait_for, holds), timeout)

    def restart_in_child(self) -> None:
        """Forget the parent's threads and work. The pool and its open handlers stay usable."""
        inherited = self._unfinished
        self._start_empty()
        for closure in inherited:
            closure.request.waiting.clear()
            closure.request.unfinished.clear()
            closure.abandon()


def on_any_worker() -> bool:
    """Whether the calling thread is a worker of some pool."""
    return any(scheduler.on_worker() for scheduler in _schedulers.members())


@atexit.register
def _drain_at_exit() -> None:
    """Finish submitted work, so that no kernel is running while Python frees its arrays."""
    _exiting.set()
    while any(scheduler.finish_before_exit() for scheduler in _schedulers.members()):
        pass  # Those closures may have submitted to a pool that was quiet before.
