"""Workers of the global pool that help with a batch, and wait a moment for the caller's next.

Waking a thread and passing it the GIL takes as long as a thousand short rows. So a helper stays
in its kernel between batches, for as long as the pool has nothing else for it to do.
"""

import contextvars
import math
import threading
from collections.abc import Iterable
from concurrent.futures import Future, wait
from typing import Protocol

from autodiff.kernels.records import DONE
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
from autodiff.native.memory import Words
from autodiff.parallel.executors import gather
from autodiff.parallel.pool import RunHandler, global_pool

#: Pauses for which a helper waits for a batch, and the caller for a helper's last rows. That is
#: 0.1 to 0.3 ms, or about twice what waking a thread costs.
_LINGER = _LAST_ROWS = 8000
_BATCH = Worker._fields.index("batch")
#: Each calling thread's pool and helpers, from its last batch.
_last = threading.local()


class Rows(Protocol):
    """A batch. Its memory lasts as long as it does."""

    address: int  # of its RowsRecord

    def work(self, worker: Words | None = None) -> None:
        """Do rows until none is left, from the first stretch unless there is a `worker`."""

    def stop(self) -> None:
        """Hand out no more rows."""


class _Helper:
    """One closure on the pool. Only the thread that made it gives it batches."""

    def __init__(self, handler: RunHandler, home: int, rows: Rows) -> None:
        self._worker = Words(Worker(home, batch=rows.address))
        self._task: tuple[Rows, contextvars.Context] | None = rows, contextvars.copy_context()
        self.future = handler.submit(self._serve, handler.pool._scheduler.backlog.buffer_info()[0])
        self.future.add_done_callback(self._let_go)

    def _serve(self, backlog: int) -> None:
        places = replay_rows.address, self._worker.address, backlog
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


def _last_rows(helpers: Iterable[_Helper]) -> list[Future[None]]:
    """Futures that end when those helpers that have begun are through with this batch."""
    begun = [helper for helper in helpers if not helper.future.cancel()]
    for helper in begun:
        helper.dismiss()
    return [helper.future for helper in begun]


def share_out(rows: Rows, count: int) -> None:
    """Do the rows on this thread and ``count - 1`` others. It waits for no helper to begin."""
    pool, handler = global_pool(), None
    last_pool, waiting = vars(_last).pop("crew", (None, {}))
    helpers: dict[int, _Helper] = {}
    try:
        for home, helper in waiting.items() if last_pool is pool else ():
            if home < count and helper.takes(rows):
                helpers[home] = helper
            else:
                helper.dismiss()
        for home in range(1, count):
            if home not in helpers:
                handler = handler or pool.get()
                helpers[home] = _Helper(handler, home, rows)
        rows.work()
        if not invoke(finishes_within, math.inf, rows.address, _LAST_ROWS):
            gather(_last_rows(helpers.values()))
    except Exception:
        rows.stop()
        wait(_last_rows(helpers.values()))
        raise
    finally:
        if handler:
            handler.shutdown(wait=False, cancel_futures=True)
    _last.crew = pool, helpers
