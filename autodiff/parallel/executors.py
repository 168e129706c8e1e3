"""The one rule by which every parallel entry point turns `threads` and `executor` into work.

A given executor is used as it is. Otherwise ``threads=1`` runs inline, and anything else takes one
handler from the global pool. No executor enforces `threads`: the caller does, by running at most
`worker_count` tasks at once.
"""

import contextlib
import contextvars
import functools
import operator
import queue
from collections.abc import Callable, Iterable
from concurrent.futures import (
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from typing import Any

from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.options import check_executor, positive_integer, usable_cpus
from autodiff.parallel.pool import RunHandler, global_pool, with_handler
from autodiff.parallel.waiting import SIGNAL_SECONDS, Result, wait_until, work_on


class InlineExecutor(Executor):
    """Makes each call during `submit`, on the caller's thread. Ctrl-C is raised from there."""

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def with_executor(
    threads: int | None, executor: Executor | None, work: Callable[[Executor], Result]
) -> Result:
    """Return ``work(e)`` for the executor that these options ask for.

    One that the user gave is never shut down.
    """
    _check(threads, executor)
    if executor is not None:
        return work(executor)
    return work(InlineExecutor()) if threads == 1 else with_handler(work)


def worker_count(threads: int | None, executor: Executor | None) -> int:
    """How many tasks can usefully run at once, which is at least one and at most `threads`.

    `executor` is either the user's option or what `with_executor` made of it.
    """
    _check(threads, executor)
    if threads == 1:
        return 1
    capacity = global_pool().threads if executor is None else max(1, _capacity(executor))
    return capacity if threads is None else min(int(threads), capacity)


def shares_memory(executor: Executor | None) -> bool:
    """Whether tasks run in this process, on the very objects that they were given.

    An executor of unknown kind is asked to run a probe, so call this once per operation.
    """
    # Exact types, since a subclass can run its tasks elsewhere, as InterpreterPoolExecutor does.
    if executor is None or type(executor) in (RunHandler, InlineExecutor, ThreadPoolExecutor):
        return True
    # One probe cannot speak for a cluster, whose next task may go to another worker.
    if type(executor) is ProcessPoolExecutor or _is_dask(executor):
        return False
    # The probe returns the list that it was given, which is the same object unless it was pickled.
    marks: list[bool] = []
    (returned,) = gather([executor.submit(operator.iadd, marks, [True])])
    return returned is marks


def submit(executor: Executor, fn: Callable[..., Result], *args: Any) -> Future[Result]:
    """Submit ``fn(*args)`` so that it means the same on every kind of executor."""
    if _is_dask(executor):
        # Dask would merge equal calls, and would search bare arguments for tasks of its own.
        dask_executor: Any = executor
        return dask_executor.submit(functools.partial(fn, *args), pure=False)
    if type(executor) is ThreadPoolExecutor:
        return executor.submit(contextvars.copy_context().run, functools.partial(fn, *args))
    return executor.submit(fn, *args)


def gather(futures: Iterable[Future[Result]]) -> list[Result]:
    """The results of `futures`, in order. A pool's worker runs those not yet begun itself.

    The first failure to happen, or Ctrl-C, cancels the rest and is raised as itself. Tasks that
    have begun are not waited for here; `with_executor` waits for those on its own handler.
    """
    listed: list[Future[Result]] = []
    ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    seen = 0

    def all_ended(seconds: float) -> bool:
        nonlocal seen
        while seen < len(listed):
            try:
                future = ended.get(timeout=seconds)
            except queue.Empty:
                return False
            if (error := future.exception()) is not None:
                raise error
            seen += 1
        return True

    try:
        listed.extend(futures)
        for future in listed:
            future.add_done_callback(ended.put)
        for future in listed:
            if not ended.empty():
                all_ended(0)
            work_on(future)
        wait_until(all_ended)
        return [future.result() for future in listed]
    except BaseException:
        for future in reversed(listed):
            future.cancel()
        raise


def withdraw(futures: Iterable[Future[Any]]) -> None:
    """Cancel those of `futures` that have not begun, and wait for the others however they end."""
    # Not `concurrent.futures.wait`, which Ctrl-C can leave holding the lock of each future.
    for future in [future for future in futures if not future.cancel()]:
        while not future.done():
            with contextlib.suppress(TimeoutError, CancelledError):
                future.exception(SIGNAL_SECONDS)


def on_threads(
    work: Callable[[], None],
    stop: Callable[[], object],
    count: int,
    executor: Executor | None,
    uses_blas: bool,
) -> None:
    """Run `work` `count` times at once: on `executor`, or here and on the pool.

    Without an executor, the caller makes one of the runs, and then cancels those that have not
    begun. So any one run must be able to finish the whole job. After a failure, `stop` must make
    the others end soon.
    """

    def task() -> None:
        try:
            with_one_blas_thread(work, uses_blas and count > 1)
        except BaseException:
            stop()
            raise

    def share(pool: Executor) -> None:
        futures: list[Future[None]] = []
        try:
            futures.extend(submit(pool, task) for _ in range(count - (executor is None)))
            if executor is None:
                task()
                futures = [future for future in futures if not future.cancel()]
            gather(futures)
        except BaseException:
            stop()
            withdraw(futures)
            raise

    with_executor(count, executor, share)


def _check(threads: int | None, executor: Executor | None) -> None:
    if threads is not None:
        positive_integer("threads", threads)
    check_executor(executor)


def _is_dask(executor: Executor) -> bool:
    return any(kind.__module__ == "distributed.cfexecutor" for kind in type(executor).__mro__)


def _capacity(executor: Any) -> int:
    if isinstance(executor, RunHandler):
        return executor.pool.threads
    if isinstance(executor, InlineExecutor):
        return 1
    # Executors do not publish their size. A wrong guess costs only speed.
    if _is_dask(executor) and hasattr(executor, "_client"):
        return sum(executor._client.nthreads().values())
    size = getattr(executor, "_max_workers", None)
    return size if isinstance(size, int) else usable_cpus()
