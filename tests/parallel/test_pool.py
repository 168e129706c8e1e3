"""The pool: its order of service, its limit, nested waits, and how it ends."""

import contextvars
import gc
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait

import numpy as np
import pytest

import autodiff as ad


def on_worker(pool, fn):
    with pool.get() as handler:
        return handler.submit(fn).result(30)


def test_serves_priority_then_age_then_order(lone_pool, gate):
    order, pool = [], lone_pool
    with pool.get(-1) as low, pool.get() as old, pool.get() as young, pool.get(0.5) as high:
        low.submit(gate)
        gate.await_entry()
        for label, handler in zip("654321", [low, young, old, high, old, high], strict=True):
            handler.submit(order.append, label)
        gate.open()
    assert "".join(order) == "314256"


def test_one_handler_can_fill_every_worker():
    barrier = threading.Barrier(4)
    with ad.RunHandlerPool(threads=4) as pool, pool.get() as handler:
        for _ in range(3):
            assert sorted(handler.map(barrier.wait, [30] * 4)) == [0, 1, 2, 3]


def test_get_blocks_until_a_place_is_free():
    with ad.RunHandlerPool(1, max_handlers=1) as pool, ThreadPoolExecutor(1) as other:
        with pool.get():
            waiting = other.submit(pool.get)
            with pytest.raises(TimeoutError, match="all 1 handlers"):
                pool.get(timeout=0.01)
            assert not waiting.done()
        waiting.result(30).shutdown()


def test_place_is_held_until_the_last_closure_ends(gate):
    with ad.RunHandlerPool(1, max_handlers=1) as pool:
        handler = pool.get()
        handler.submit(gate)
        handler.shutdown(wait=False)
        with pytest.raises(TimeoutError):
            pool.get(timeout=0)
        gate.open()
        pool.get(timeout=30).shutdown()


def test_shutdown_wakes_a_blocked_get():
    with ThreadPoolExecutor(1) as other:
        with ad.RunHandlerPool(1, max_handlers=1) as pool:
            handler, waiting = pool.get(), other.submit(pool.get)
        assert isinstance(waiting.exception(30), RuntimeError)
    with pytest.raises(RuntimeError, match="pool that was shut down"):
        handler.submit(print)


def test_exception_cancels_what_has_not_begun_and_waits_for_the_rest(lone_pool, gate):
    with pytest.raises(KeyError), lone_pool.get() as handler:
        running, queued = handler.submit(gate), handler.submit(print)
        queued.add_done_callback(lambda _: gate.open())
        gate.await_entry()
        raise KeyError
    assert running.done() and running.exception() is None and queued.cancelled()
    with pytest.raises(RuntimeError, match="handler that was shut down"):
        handler.submit(print)


def test_cancelling_wakes_wait_while_the_workers_are_busy(lone_pool, gate):
    with lone_pool.get() as handler:
        running, queued = handler.submit(gate), handler.submit(print)
        gate.await_entry()
        assert queued.cancel() and queued.cancel() and not running.cancel()
        assert wait([queued], timeout=0).done == {queued}
        with pytest.raises(TimeoutError):
            running.result(0.01)
        gate.open()


@pytest.mark.parametrize("error", [ValueError("x"), TimeoutError(), SystemExit(3)])
def test_exception_arrives_as_itself_and_the_worker_survives(lone_pool, error):
    def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        on_worker(lone_pool, fail)
    assert caught.value is error and on_worker(lone_pool, lambda: 1) == 1


def test_worker_survives_a_callback_that_exits(lone_pool, gate, capsys):
    with lone_pool.get() as handler:
        handler.submit(gate).add_done_callback(lambda _: sys.exit("from a callback"))
        gate.open()
        assert handler.submit(abs, -1).result(30) == 1
    assert "from a callback" in capsys.readouterr().err


def test_context_is_copied_at_submission(lone_pool):
    name = contextvars.ContextVar("name", default="unset")
    with lone_pool.get() as handler:
        handler.submit(name.set, "leaked")
        before = handler.submit(name.get)
        name.set("caller")
        with np.errstate(divide="raise"):
            after, divided = handler.submit(name.get), handler.submit(np.divide, 1.0, 0.0)
    assert (before.result(), after.result()) == ("unset", "caller")
    assert isinstance(divided.exception(), FloatingPointError)


@pytest.mark.parametrize("how", ["result", "exception", "map", "exit"])
def test_nested_waits_need_one_worker_and_one_place(how):
    reached = []

    def nest(depth):
        reached.append(depth)
        if depth:
            with pool.get() as handler:
                if how == "map":
                    list(handler.map(nest, [depth - 1], timeout=30))
                elif how == "exit":
                    handler.submit(nest, depth - 1)
                else:
                    getattr(handler.submit(nest, depth - 1), how)(30)
                assert how == "exit" or reached[-1] == 0
            reached.append(0)

    with ad.RunHandlerPool(1, max_handlers=1) as pool:
        on_worker(pool, lambda: nest(3))
    assert reached == [3, 2, 1, 0, 0, 0, 0]


def test_waiting_worker_runs_later_calls_of_a_map():
    barrier = threading.Barrier(2)

    def fan_out():
        with pool.get() as handler:
            begun = threading.Event()
            results = handler.map(lambda _: (begun.set(), barrier.wait(30))[1], range(2))
            assert begun.wait(30)
            return sorted(results)

    with ad.RunHandlerPool(2) as pool:
        assert on_worker(pool, fan_out) == [0, 1]


def test_polling_worker_runs_nothing(lone_pool):
    with lone_pool.get() as handler:
        polled = handler.submit(lambda: handler.submit(abs, 1).result(0))
        assert isinstance(polled.exception(30), TimeoutError)


def test_closures_may_fan_out_while_their_handler_and_pool_drain(gate):
    def fan_out():
        gate()
        with pool.get() as inner:
            return handler.submit(abs, -1).result(30) + inner.submit(abs, -2).result(30)

    with ad.RunHandlerPool(1) as pool, pool.get() as handler:
        future = handler.submit(fan_out)
        handler.shutdown(wait=False)
        pool.shutdown(wait=False)
        gate.open()
    assert future.result(0) == 3


def test_closure_cannot_wait_for_itself(lone_pool):
    with lone_pool.get() as handler:
        assert "own handler" in str(handler.submit(handler.shutdown).exception(30))
    with pytest.raises(RuntimeError, match="own pool"):
        on_worker(lone_pool, lone_pool.shutdown)


def test_map_submits_at_once_and_cancels_after_a_timeout(lone_pool, gate):
    with lone_pool.get() as handler:
        seen = []
        results = handler.map(lambda item: (seen.append(item), gate()), range(3), timeout=0.01)
        gate.await_entry()
        with pytest.raises(TimeoutError):
            next(results)
        gate.open()
    assert seen == [0]


def test_map_with_a_buffer_reads_ahead_only_that_far(lone_pool):
    items = iter(range(100))
    with lone_pool.get() as handler:
        results = handler.map(abs, items, buffersize=2)
        assert [next(results), next(results), next(items)] == [0, 1, 4]
        assert list(results) == [2, 3, *range(5, 100)]


def test_finished_closures_are_let_go(lone_pool):
    def nested():
        argument = np.zeros(1)
        future = handler.submit(np.negative, argument)
        references = weakref.ref(argument), weakref.ref(future.result())
        del argument, future
        return [reference() for reference in references]

    with lone_pool.get() as handler:
        assert handler.submit(nested).result(30) == [None, None]


@pytest.mark.parametrize("end", [ad.RunHandlerPool.shutdown, lambda pool: None])
def test_workers_end_with_their_pool(end):
    pool = ad.RunHandlerPool(1)
    worker = on_worker(pool, threading.current_thread)
    end(pool)
    del pool
    gc.collect(0)
    worker.join(30)
    assert not worker.is_alive()


@pytest.mark.parametrize("where", ["result", "get", "exit"])
def test_ctrl_c_ends_a_wait(where, gate, ctrl_c):
    with ad.RunHandlerPool(1, max_handlers=1) as pool:
        handler = pool.get()
        running, queued = handler.submit(gate), handler.submit(abs, 1)
        gate.await_entry()
        with ctrl_c():
            {"result": running.result, "get": pool.get, "exit": handler.shutdown}[where]()
        assert running.running() and queued.cancelled() == (where == "exit")
        gate.open()
        handler.shutdown()
        assert on_worker(pool, lambda: 1) == 1


def test_forked_child_gets_working_pools(gate, in_child):
    def check():
        assert on_worker(ad.global_pool(), os.getpid) == os.getpid()
        assert all(isinstance(future.exception(), BrokenExecutor) for future in inherited)
        with handler:
            assert handler.submit(abs, -1).result() == on_worker(pool, lambda: 1)

    on_worker(ad.global_pool(), os.getpid)
    with ad.RunHandlerPool(1, max_handlers=1) as pool, pool.get() as handler:
        inherited = [handler.submit(gate), handler.submit(os.getpid)]
        gate.await_entry()
        in_child(check)
        gate.open()
    assert inherited[1].result() == os.getpid()


def test_interpreter_finishes_submitted_work_and_exits(run_python):
    source = """
import atexit, threading
atexit.register(lambda: print(ad.global_pool().get().submit(str, "late").result(30)))
import autodiff as ad
assert threading.active_count() == 1
exiting = threading.Event()
atexit.register(exiting.set)
ad.global_pool().get().submit(abs, 1).result()
handler = ad.RunHandlerPool(1).get()
handler.submit(exiting.wait)
handler.submit(threading.Event().wait, 0.05)
handler.submit(print, "drained")
"""
    assert run_python(source) == ["drained", "late"]


def test_global_pool_is_shared_and_replaced_after_a_shutdown():
    with ad.global_pool() as pool:
        assert pool is ad.global_pool()
    assert on_worker(ad.global_pool(), lambda: 1) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_global_pool_is_sized_by_affinity(in_child):
    def check():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        assert ad.global_pool().threads == 1

    ad.global_pool()
    in_child(check)


@pytest.mark.parametrize("option", ["threads", "max_handlers"])
@pytest.mark.parametrize("value", [0, -1, 1.5, "2", True])
def test_bad_sizes(option, value):
    with pytest.raises(ValueError, match=option):
        ad.RunHandlerPool(**{option: value})


@pytest.mark.parametrize("option", ["priority", "timeout"])
@pytest.mark.parametrize("value", ["high", float("nan")])
def test_bad_options_of_get(lone_pool, option, value):
    with pytest.raises(ValueError, match=option):
        lone_pool.get(**{option: value})


def test_pools_and_handlers_refuse_to_pickle(lone_pool):
    with lone_pool.get() as handler:
        for value in (lone_pool, handler):
            with pytest.raises(TypeError, match="belongs to this process"):
                pickle.dumps(value)
