"""The rule for executors, on each kind of executor."""

import contextvars
import copy
import multiprocessing
import os
import queue
import threading
import uuid
from concurrent.futures import (
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)

import pytest

import autodiff as ad
from autodiff.parallel.executors import gather, shares_memory, submit, with_executor, worker_count


class Forwarding(Executor):
    def __init__(self, inner):
        self.inner = inner

    def submit(self, fn, /, *args):
        return self.inner.submit(fn, *args)


class Copying(ThreadPoolExecutor):
    def submit(self, fn, /, *args):
        return super().submit(fn, *copy.deepcopy(args))


def test_given_executor_is_used_and_left_open():
    with ThreadPoolExecutor(1) as given:
        assert with_executor(1, given, lambda executor: executor) is given
        assert given.submit(abs, -1).result(30) == 1


def test_one_thread_runs_inline():
    executor = with_executor(1, None, lambda executor: executor)
    assert submit(executor, threading.current_thread).result(0) is threading.current_thread()
    assert isinstance(submit(executor, divmod, 1, 0).exception(0), ZeroDivisionError)
    assert worker_count(None, executor) == 1 and shares_memory(executor)


@pytest.mark.parametrize("threads", [None, 2])
def test_otherwise_a_handler_is_taken_for_the_call(threads):
    def work(handler):
        return handler, submit(handler, threading.current_thread).result(30)

    handler, thread = with_executor(threads, None, work)
    assert handler.pool is ad.global_pool() and shares_memory(handler)
    assert thread is not threading.current_thread()
    with pytest.raises(RuntimeError):
        handler.submit(print)


@pytest.mark.parametrize(
    ("threads", "executor", "message"),
    [
        (0, None, "threads"),
        (2.0, None, "threads"),
        (True, None, "threads"),
        (None, 4, "executor"),
        (None, ad.RunHandlerPool(1), r"pool\.get\(\)"),
    ],
)
def test_bad_options(threads, executor, message):
    with pytest.raises(ValueError, match=message):
        with_executor(threads, executor, print)
    with pytest.raises(ValueError, match=message):
        worker_count(threads, executor)


def test_worker_count_is_the_smaller_of_threads_and_capacity():
    with ad.RunHandlerPool(5) as pool, pool.get() as handler, ThreadPoolExecutor(5) as threads:
        for executor in (handler, threads):
            assert [worker_count(n, executor) for n in (None, 1, 3, 9)] == [5, 1, 3, 5]
    assert worker_count(None, None) == worker_count(10**6, None) == ad.global_pool().threads


def test_unknown_executors_are_probed_for_shared_memory():
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with processes, ThreadPoolExecutor(1) as threads, Copying(1) as copying:
        assert shares_memory(threads) and shares_memory(Forwarding(threads))
        assert not shares_memory(processes) and not shares_memory(Forwarding(processes))
        assert not shares_memory(copying)


def test_thread_pools_get_the_context_too():
    name = contextvars.ContextVar("name")
    name.set("caller")
    with ThreadPoolExecutor(1) as threads:
        assert submit(threads, name.get).result(30) == "caller"


def test_dask_runs_equal_calls_apart_and_leaves_arguments_alone():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 3, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", **options) as client:
        executor = client.get_executor()
        assert worker_count(None, executor) == 3 and not shares_memory(executor)
        assert len(set(gather([submit(executor, uuid.uuid4) for _ in range(3)]))) == 3
        assert gather([submit(executor, len, (os.getpid, 1, 2))]) == [3]
        with pytest.raises(ZeroDivisionError):
            gather([submit(executor, divmod, 1, 0)])
        with pytest.raises(ValueError, match=r"get_executor\(\)"):
            worker_count(None, client)


def test_gather_keeps_the_order_of_submission():
    futures = [Future() for _ in range(3)]
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: [futures[index].set_result(index) for index in (2, 0, 1)])
        assert gather(futures) == [0, 1, 2]
    assert gather([]) == []


@pytest.mark.parametrize("error", [KeyError("x"), TimeoutError(), queue.Empty()])
def test_gather_raises_the_first_failure_without_waiting_for_earlier_tasks(error):
    slow, failed, later = Future(), Future(), Future()
    slow.set_running_or_notify_cancel()
    failed.set_exception(error)
    with pytest.raises(type(error)) as caught:
        gather([slow, failed, later])
    assert caught.value is error and later.cancelled()


def test_gather_reports_a_cancelled_task():
    cancelled, other = Future(), Future()
    cancelled.cancel()
    with pytest.raises(CancelledError):
        gather([other, cancelled])
    assert other.cancelled()


def test_gather_cancels_on_ctrl_c(ctrl_c):
    futures = [Future(), Future()]
    with ctrl_c():
        gather(futures)
    assert all(future.cancelled() for future in futures)


def test_gather_on_the_only_worker(lone_pool):
    def divide(*divisors):
        return gather([handler.submit(lambda d=d: (ran.append(d), 6 // d)[1]) for d in divisors])

    ran = []
    with lone_pool.get() as handler:
        assert handler.submit(divide, 1, 2).result(30) == [6, 3]
        assert isinstance(handler.submit(divide, 0, 3).exception(30), ZeroDivisionError)
    assert ran == [1, 2, 0]
