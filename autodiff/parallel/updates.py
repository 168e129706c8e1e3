"""The queue that applies a strategy's updates one after another, each wholly or not at all.

Only the update at the head has tasks on the executor, and whichever thread ends its last task
commits it and launches the next. No task waits for another, so any number of workers will do.
"""

import contextlib
import contextvars
import functools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from autodiff.parallel.executors import InlineExecutor
from autodiff.parallel.forking import ForkRegistry
from autodiff.parallel.pool import global_pool
from autodiff.parallel.scheduler import on_any_worker
from autodiff.parallel.waiting import CooperativeFuture, wait_until, work_on

_queues: "ForkRegistry[UpdateQueue]" = ForkRegistry()
# The updates on whose behalf the current code runs.
_inside: contextvars.ContextVar[tuple["Update", ...]] = contextvars.ContextVar("inside", default=())


class Failure:
    """Why an update, and those behind it, failed. It is logged if no caller ever asks."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.reported = False

    def __del__(self) -> None:
        if not self.reported:
            message = "an ungrouped update failed, and nobody waited for its futures"
            logging.getLogger("autodiff").error(message, exc_info=self.error)


class Update:
    """`size` calls of ``job(index)``, whose outcomes `commit` stores in `target` as results."""

    def __init__(
        self,
        size: int,
        job: Callable[[int], Any],
        commit: Callable[[list[Any]], list[Any]],
        target: object = None,
    ) -> None:
        self.size = size
        self.job = job
        self.commit = commit
        self.target = target
        self.context = contextvars.copy_context()
        self.tasks: list[Future[Any]] = []
        self.futures: list[UpdateFuture] = []
        self.launch_error: BaseException | None = None
        self.launched = False
        self.claimed = False
        self.over = False

    def run(self, index: int) -> Any:
        """One job, in the context of the code that issued the update."""
        return self.context.copy().run(self._run_inside, index)

    def _run_inside(self, index: int) -> Any:
        with self.entered():
            return self.job(index)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = _inside.set((*(update for update in _inside.get() if not update.over), self))
        try:
            yield
        finally:
            _inside.reset(token)

    def resolve(self, outcome: list[Any] | Failure) -> None:
        """Hand out the results or the error. This runs the callbacks of the futures."""
        for index, future in enumerate(self.futures):
            if isinstance(outcome, Failure):
                future.failure = outcome
                future.set_exception(outcome.error)
            else:
                future.set_result(outcome[index])


class UpdateFuture(CooperativeFuture[Any]):
    """One replica's result. It cannot be cancelled, since the other mirrors would go on."""

    def __init__(self, queue: "UpdateQueue") -> None:
        super().__init__()
        self._queue = queue
        self.failure: Failure | None = None
        self.set_running_or_notify_cancel()

    def work_here(self, deadline: float = math.inf) -> None:
        self._queue.work_towards(self, deadline)

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self.failure is not None:
            self.failure.reported = True
        return error


class UpdateQueue:
    """The updates of one strategy. `lock` also guards the components of its mirrored values."""

    def __init__(self, executor: Executor | None) -> None:
        self._executor = executor
        self._start_empty()
        _queues.add(self)

    def _start_empty(self) -> None:
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._updates: deque[Update] = deque()

    def issue(self, update: Update) -> list[Future[Any]]:
        """Queue `update`, and give a future for each of its jobs."""
        update.futures = [UpdateFuture(self) for _ in range(update.size)]
        futures: list[Future[Any]] = list(update.futures)
        with self.lock:
            self._updates.append(update)
            first = len(self._updates) == 1
        if first:
            try:
                self._launch(update, inherited=False)
            finally:
                self._advance(update)
        return futures

    def catch_up(self, targets: Collection[object]) -> None:
        """Wait for the updates of `targets` issued so far, unless it is the caller's own turn."""
        with self.lock:
            queued: Sequence[Update] = [] if self._is_callers_turn() else self._updates
            last = next((u.futures[0] for u in reversed(queued) if u.target in targets), None)
        if last is not None:
            last.wait()

    def refuse_to_wait_inside(self) -> None:
        """Raise if the current code is holding up this queue, which it would wait for in vain."""
        if self._is_callers_turn():
            raise RuntimeError(
                "an update cannot wait for another update of the same strategy: "
                "issue it with grouped=False, and wait for it outside"
            )

    def _is_callers_turn(self) -> bool:
        with self.lock:
            return bool(self._updates) and self._updates[0] in _inside.get()

    def work_towards(self, future: UpdateFuture, deadline: float) -> None:
        """On a pool's worker, run the tasks that stand between now and `future`."""
        self.refuse_to_wait_inside()
        if not on_any_worker():
            return
        tried: Update | None = None

        def has_news() -> bool:
            head = self._updates[0] if self._updates else None
            return future.done() or (head is not None and head is not tried and head.launched)

        while (seconds := deadline - time.monotonic()) > 0:
            with self.lock:
                arrived = wait_until(functools.partial(self._changed.wait_for, has_news), seconds)
                if not arrived or future.done():
                    return
                tried = self._updates[0]
                tasks = list(tried.tasks)
            for task in tasks:
                work_on(task)

    def _launch(self, update: Update, inherited: bool) -> None:
        """Submit the update's jobs. It is `inherited` if its issuer has already returned."""
        try:
            with self._open_executor() as executor:
                for index in range(update.size):
                    try:
                        task = executor.submit(update.run, index)
                    except RuntimeError:
                        if not inherited:
                            raise
                        # The executor is shutting down, but it took this work before that.
                        task = InlineExecutor().submit(update.run, index)
                    update.tasks.append(task)
                    task.add_done_callback(functools.partial(self._advance, update))
        except BaseException as error:
            update.launch_error = error
            if not inherited and not isinstance(error, Exception):
                raise
        finally:
            with self.lock:
                update.launched = True
                self._changed.notify_all()

    @contextlib.contextmanager
    def _open_executor(self) -> Iterator[Executor]:
        if self._executor is not None:
            yield self._executor
            return
        handler = global_pool().get()
        try:
            yield handler
        finally:
            handler.shutdown(wait=False)

    def _advance(self, update: Update | None, _task: object = None) -> None:
        """Finish `update` if its tasks have ended, and likewise each update after it."""
        while update is not None and self._claim(update):
            try:
                self._finish(update)
            finally:
                update = self._pop()
                if update is not None:
                    self._launch(update, inherited=True)

    def _claim(self, update: Update) -> bool:
        with self.lock:
            if update.claimed or not update.launched:
                return False
            update.claimed = all(task.done() for task in update.tasks)
            return update.claimed

    def _finish(self, update: Update) -> None:
        affected = [update]
        outcome: list[Any] | Failure
        try:
            if update.launch_error is not None:
                raise update.launch_error
            outcome = update.commit([task.result() for task in update.tasks])
        except BaseException as error:
            outcome = Failure(error)
            # The head keeps its place until its futures resolve, so that they resolve in order.
            with self.lock:
                affected = list(self._updates)
                self._updates = deque([update])
        with update.entered():
            for each in affected:
                each.resolve(outcome)

    def _pop(self) -> Update | None:
        with self.lock:
            update = self._updates.popleft()
            update.over = True
            update.tasks, update.futures = [], []  # The tasks' callbacks refer to the update.
            self._changed.notify_all()
            return self._updates[0] if self._updates else None

    def restart_in_child(self) -> None:
        """Fail the updates that were under way. Each mirrored value is whole, old or new."""
        inherited: Sequence[Update] = self._updates
        self._start_empty()
        for update in inherited:
            for future in update.futures:
                future.abandon()
