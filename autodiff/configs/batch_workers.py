"""The threads that do a batch's rows: the caller and helpers on the global pool, or an executor's.

Waking a thread and passing it the GIL takes as long as a thousand short rows. So a helper on the
global pool stays in its kernel between batches, for as long as the pool has nothing else to do.
"""

import array
import contextvars
import math
import threading
from concurrent.futures import Executor, Future
from typing import Protocol

from autodiff.kernels.replay import exchange, publish
from autodiff.kernels.rows import (
    BATCH,
    DISMISSED,
    WAITING,
    Worker,
    assist,
    finishes_within,
    replay_rows,
)
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import DONE
from autodiff.native.memory import Words
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.executors import gather, submit, withdraw
from autodiff.parallel.pool import RunHandler, global_pool, with_handler

#: Nanoseconds for which a helper waits for a batch, and the caller for a helper's last rows. That
#: is about twice what waking a thread costs.
_LINGER = _LAST_ROWS = 200_000
_BATCH = Worker._fields.index("batch")
#: Each calling thread's pool and helpers, from its last batch.
_last = threading.local()
#: Stands in for a pool's backlog, and tells a helper to leave after one batch.
_ALWAYS_BUSY = Words([1])


class Rows(Protocol):
    """A batch. Its memory lasts as long as it does."""

    address: int  # of its RowsStruct

    def work(self, worker: Words | None = None) -> None:
        """Do rows until none is left, from the first stretch unless there is a `worker`."""

    def stop(self) -> None:
        """Hand out no more rows."""


class _Helper:
    """One task on an executor. Only the thread that made it gives it batches."""

    def __init__(
        self, executor: Executor, home: int, rows: Rows, backlog: array.array, holds_blas: bool
    ) -> None:
        """It waits for another batch only while the word in `backlog` is zero."""
        self._worker, self._backlog = Words(Worker(home, batch=rows.address)), backlog
        self._task: tuple[Rows, contextvars.Context] | None = rows, contextvars.copy_context()
        self.future = submit(executor, with_one_blas_thread, self._serve, holds_blas)
        self.future.add_done_callback(self._let_go)

    def _serve(self) -> None:
        places = replay_rows.address, self._worker.address, self._backlog.buffer_info()[0]
        while invoke(assist, math.inf, *places, _LINGER) != DONE:
            assert self._task
            self._task[1].run(self._task[0].work, self._worker)

    def _let_go(self, _: object) -> None:
        self._task = None

    def takes(self, rows: Rows) -> bool:
        """Give it another batch, if it is still waiting for one."""
        if self._worker[_BATCH] != WAITING:
            return False
        # A waiting helper has left its last batch, and looks at the task only after the exchange.
        self._task = rows, contextvars.copy_context()
        return bool(invoke(exchange, 0, self._worker.address + BATCH, WAITING, rows.address))

    def dismiss(self) -> None:
        """Have it leave as soon as it has no batch."""
        invoke(publish, 0, self._worker.address + DISMISSED, 1)


def _dismiss(helpers: dict[int, _Helper]) -> list[Future[None]]:
    """Futures that end when those helpers that have begun are through with this batch."""
    for helper in helpers.values():
        helper.dismiss()
    return [helper.future for helper in helpers.values() if not helper.future.cancel()]


class _Workers:
    """The helpers of one batch, by the stretch of rows that each begins on."""

    def __init__(self, rows: Rows, count: int, executor: Executor | None, holds_blas: bool) -> None:
        self._rows, self._executor, self._holds_blas = rows, executor, holds_blas
        # Without an executor, the first stretch is the caller's own.
        self._homes = range(1 if executor is None else 0, count)
        # A helper must not keep BLAS held, nor a thread of the user's executor, after the batch.
        self._lingers = executor is None and count > 1 and not holds_blas
        self._helpers: dict[int, _Helper] = {}

    def run(self) -> None:
        try:
            if self._lingers:
                self._recall()
            if self._executor is not None:
                self._submit(self._executor)
            elif len(self._helpers) < len(self._homes):
                with_handler(self._submit)
            self._finish()
        except BaseException:
            self._stop()
            raise

    def _recall(self) -> None:
        """Give the rows to the helpers that are still waiting after this thread's last batch."""
        pool, waiting = vars(_last).pop("helpers", (None, {}))
        for home, helper in waiting.items() if pool is global_pool() else ():
            if home in self._homes and helper.takes(self._rows):
                self._helpers[home] = helper
            else:
                helper.dismiss()

    def _submit(self, executor: Executor) -> None:
        backlog: array.array = _ALWAYS_BUSY
        if self._lingers:
            assert isinstance(executor, RunHandler)
            backlog = executor.pool._scheduler.backlog
        try:
            for home in self._homes:
                if home not in self._helpers:
                    helper = _Helper(executor, home, self._rows, backlog, self._holds_blas)
                    self._helpers[home] = helper
        except BaseException:
            self._stop()  # before the handler waits for those that have begun
            raise

    def _finish(self) -> None:
        if self._executor is not None:
            gather([helper.future for helper in self._helpers.values()])
            return
        self._rows.work()
        if self._lingers and invoke(finishes_within, math.inf, self._rows.address, _LAST_ROWS):
            for helper in self._helpers.values():
                if not helper.future.running():
                    helper.future.cancel()
        elif self._helpers:
            gather(_dismiss(self._helpers))
        if self._lingers:
            _last.helpers = global_pool(), self._helpers

    def _stop(self) -> None:
        self._rows.stop()
        helpers, self._helpers = self._helpers, {}
        withdraw(_dismiss(helpers))


def share_out(rows: Rows, count: int, executor: Executor | None, uses_blas: bool) -> None:
    """Do the rows on `count` threads: those of `executor`, or else this one and the global pool's.

    Without an executor, it waits for no helper to begin.
    """
    holds_blas = uses_blas and count > 1
    with_one_blas_thread(_Workers(rows, count, executor, holds_blas).run, holds_blas)
