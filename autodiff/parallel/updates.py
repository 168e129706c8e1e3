"""The queue that applies a strategy's updates one after another, each wholly or not at all.

Only the update at the head has tasks on the executor, and whichever thread ends its last job
commits it and launches the next. No job waits for another, so any number of workers will do, and
the issuing thread, which Ctrl-C can strike anywhere, has no part in the commit.
"""

import contextlib
import contextvars
import functools
import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

from autodiff.parallel.forking import ForkRegistry
from autodiff.parallel.pool import with_handler
from autodiff.parallel.scheduler import context_for_work, on_any_worker
from autodiff.parallel.waiting import Condition, CooperativeFuture, wait_until, work_on

_queues: "ForkRegistry[UpdateQueue]" = ForkRegistry()
# The updates on whose behalf the current code runs.
_inside: contextvars.ContextVar[tuple["Update", ...]] = contextvars.ContextVar("inside", default=())


class Failure:
    """Why an update, and those behind it, failed. It is logged if no caller ever asks."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.reported = isinstance(error, KeyboardInterrupt)  # That was raised on the caller.

    def __del__(self) -> None:
        if not self.reported:
            message = "an ungrouped update failed, and nobody waited for its futures"
            logging.getLogger("autodiff").error(message, exc_info=self.error)


class Update:
    """One entry of the queue: `size` calls of ``job(index)``, and then one of `commit`.

    `commit` is given what the jobs returned, and returns a result for each job's future. `target`
    is the mirrored value that it changes, if there is one.
    """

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
        self.context = context_for_work()
        self.tasks: list[Future[Any]] = []
        self.futures: list[UpdateFuture] = []
        self.outcomes: list[Any] = [None] * size
        # The rest is guarded by the queue's lock.
        self.unbegun = set(range(size))
        self.busy = 0  # Threads that run a job, or that launch it after finishing the one before.
        self.error: BaseException | None = None
        self.launched = False  # Its jobs are all submitted, and `tasks` lists them.
        self.claimed = False  # One thread has taken on committing it, or failing it.
        self.over = False  # Its futures are resolved, and it has left the queue.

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
            try:
                if isinstance(outcome, Failure):
                    future.failure = outcome
                    future.set_exception(outcome.error)
                else:
                    future.set_result(outcome[index])
            except BaseException:  # A callback's SystemExit must not stall the queue.
                sys.excepthook(*sys.exc_info())


class UpdateFuture(CooperativeFuture[Any]):
    """One replica's result. It cannot be cancelled, since the other mirrors would go on."""

    def __init__(self, queue: "UpdateQueue") -> None:
        super().__init__()
        self._queue = queue
        self.failure: Failure | None = None
        self.set_running_or_notify_cancel()

    def work_here(self, deadline: float = math.inf) -> None:
        if not self.done():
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
        self._changed = Condition(self.lock)
        self._updates: deque[Update] = deque()

    def issue(self, update: Update) -> list[Future[Any]]:
        """Queue `update`, and give a future for each of its jobs."""
        update.futures = [UpdateFuture(self) for _ in range(update.size)]
        futures: list[Future[Any]] = list(update.futures)
        try:
            with self.lock:
                self._updates.append(update)
                first = len(self._updates) == 1
            if first:
                self._launch(update, inherited=False)
        except BaseException as error:
            self._abort(update, error)
            if not isinstance(error, Exception):
                raise
        return futures

    def catch_up(self, targets: Collection[object]) -> None:
        """Wait for the updates of `targets` issued so far.

        Code that runs inside the update at the head does not wait, since it would wait for itself.
        """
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

        def can_go_on() -> bool:
            head = self._updates[0] if self._updates else None
            return future.done() or (head is not None and head is not tried and head.launched)

        while (seconds := deadline - time.monotonic()) > 0:
            with self.lock:
                arrived = wait_until(functools.partial(self._changed.wait_for, can_go_on), seconds)
                if not arrived or future.done():
                    return
                tried = self._updates[0]
                tasks = list(tried.tasks)
            for task in tasks:
                work_on(task)

    def _launch(self, update: Update, inherited: bool) -> None:
        """Submit the update's jobs.

        It is `inherited` if it had to queue, and so is launched by the thread that finished the
        update before it. It was accepted long ago, so it runs here if the executor now refuses.
        """
        tasks = []

        def submit_jobs(executor: Executor) -> None:
            for index in range(update.size):
                try:
                    tasks.append(executor.submit(self._work, update, index))
                except RuntimeError:
                    if not inherited:
                        raise
                    self._work(update, index)
                else:
                    tasks[-1].add_done_callback(functools.partial(self._notice_loss, update))

        # The update's own context tells whether interpreter exit waits for these tasks.
        if self._executor is None:
            update.context.copy().run(with_handler, submit_jobs, awaited=False)
        else:
            update.context.copy().run(submit_jobs, self._executor)
        with self.lock:
            if not update.over:
                update.tasks, update.launched = tasks, True
                self._changed.notify_all()

    def _work(self, update: Update, index: int) -> None:
        with self.lock:
            if index not in update.unbegun:
                return
            update.unbegun.remove(index)
            update.busy += 1
        try:
            update.outcomes[index] = update.run(index)
        except BaseException as error:
            self._abort(update, error)
        with self.lock:
            update.busy -= 1
        self._advance(update)

    def _notice_loss(self, update: Update, task: Future[None]) -> None:
        """Fail the update if the executor dropped one of its tasks."""
        error = CancelledError() if task.cancelled() else task.exception()
        if error is not None:
            self._abort(update, error)

    def _abort(self, update: Update, error: BaseException) -> None:
        """Have the update at the head fail, once the jobs that have begun are over."""
        with self.lock:
            if update.claimed or not self._updates or self._updates[0] is not update:
                return
            if update.error is None:
                update.error = error
            update.unbegun.clear()
        self._advance(update)

    def _advance(self, update: Update) -> None:
        """Finish `update` if its jobs have ended, and likewise each update after it."""
        while self._claim(update):
            self._finish(update)
            if (successor := self._pop()) is None:
                return
            update = successor
            try:
                self._launch(update, inherited=True)
            except BaseException as error:
                self._abort(update, error)
            with self.lock:
                update.busy -= 1

    def _claim(self, update: Update) -> bool:
        with self.lock:
            if update.claimed or update.unbegun or update.busy:
                return False
            update.claimed = True
            return True

    def _finish(self, update: Update) -> None:
        affected = [update]
        outcome: list[Any] | Failure
        try:
            if update.error is not None:
                raise update.error
            outcome = update.commit(update.outcomes)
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
            if not self._updates:
                return None
            # While it counts as busy, its own jobs cannot finish it. Jobs that run during the
            # launch would otherwise launch the next update in turn, and overflow the stack.
            self._updates[0].busy += 1
            return self._updates[0]

    def restart_in_child(self) -> None:
        """Fail the updates that were under way. Each mirrored value is whole, old or new."""
        inherited: Sequence[Update] = self._updates
        self._start_empty()
        for update in inherited:
            for future in update.futures:
                future.abandon()
