"""Mirrored values: running, reducing, and updates that reach every mirror or none."""

import collections
import contextvars
import gc
import itertools
import operator
import pickle
import sys
import threading
import types
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)

import numpy as np
import pytest

import autodiff as ad
from autodiff.parallel.executors import InlineExecutor

Pair = collections.namedtuple("Pair", "left right")


def add(component, amount=1):
    component += amount


def mirrors(strategy, value):
    return [component.tolist() for component in strategy.unwrap(value)]


@pytest.fixture(params=["global pool", "one worker", "thread pool"])
def strategy(request, lone_pool):
    with lone_pool.get() as handler, ThreadPoolExecutor(2) as threads:
        executors = {"global pool": None, "one worker": handler, "thread pool": threads}
        yield ad.MirroredStrategy(3, executors[request.param])


def test_mirrors_are_separate_read_only_copies():
    strategy, source = ad.MirroredStrategy(2), np.arange(3)
    weights = strategy.mirror(source)
    source += 5
    weights.read()[:] = 9
    first, second = strategy.unwrap(weights)
    assert first.dtype == source.dtype and not np.shares_memory(first, second)
    assert mirrors(strategy, weights) == [[0, 1, 2]] * 2 == [np.asarray(weights).tolist()] * 2
    with pytest.raises(ValueError):
        first.flags.writeable = True
    with pytest.raises(ValueError, match="read-only"):
        strategy.run(add, weights)


def test_run_is_concurrent():
    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as threads:
        strategy = ad.MirroredStrategy(3, threads)
        assert sorted(strategy.unwrap(strategy.run(barrier.wait, 30))) == [0, 1, 2]


def test_run_splits_nested_arguments_and_regroups_results(strategy):
    parts, log = strategy.distribute([1, 2, 3]), []

    def step(nest, log, *, scale):
        log.append(nest["part"][0])
        return Pair(nest["part"][0] * scale, {"ragged": [0] * nest["part"][0]})

    result = strategy.run(step, {"part": [parts]}, log, scale=strategy.mirror(10))
    assert sorted(log) == [1, 2, 3] and strategy.unwrap(result.left) == [10, 20, 30]
    assert strategy.unwrap(result.right["ragged"]) == [[0], [0, 0], [0, 0, 0]]
    assert strategy.unwrap(result)[1] == Pair(20, {"ragged": [0, 0]})
    assert strategy.unwrap(strategy.run(list)) == [[], [], []]
    assert strategy.unwrap(log)[0] is log


def test_replicas_may_write_to_their_own_parts(strategy):
    buffers = strategy.distribute(np.zeros((3, 1)))
    strategy.run(add, buffers, strategy.distribute([1, 2, 3]))
    assert mirrors(strategy, buffers) == [[1], [2], [3]]
    assert not strategy.unwrap(buffers)[0].flags.writeable


def test_failed_run_waits_for_the_other_replicas():
    barrier, ended = threading.Barrier(2), []

    def step(divisor):
        barrier.wait(30)
        threading.Event().wait(0.02 / divisor)
        ended.append(divisor)

    with ThreadPoolExecutor(2) as threads:
        strategy = ad.MirroredStrategy(2, threads)
        with pytest.raises(ZeroDivisionError):
            strategy.run(step, strategy.distribute([1, 0]))
        assert ended == [1]


@pytest.mark.parametrize(
    ("parts", "total"),
    [
        ([1e16, 1.0, -1e16], 0.0),
        ([1e16, -1e16, 1.0], 1.0),
        ([True, True, False], 2),
        ([np.int8(100)] * 3, 300),
        ([[1, 2], [3, 4], [0.5, 0]], [4.5, 6]),
    ],
)
def test_reduce_adds_in_replica_order(parts, total):
    strategy = ad.MirroredStrategy(3)
    assert mirrors(strategy, strategy.reduce("sum", strategy.distribute(parts))) == [total] * 3
    mean = strategy.reduce("mean", strategy.distribute(parts))
    assert np.array_equal(mean.read(), np.divide(total, 3))


def test_reduce_goes_leaf_by_leaf():
    strategy = ad.MirroredStrategy(2)
    pairs = strategy.distribute([(1.0, np.ones(2)), (2.0, np.arange(2.0))])
    for nest in (pairs, strategy.run(lambda pair: pair, pairs)):
        value, gradient = strategy.reduce("sum", nest)
        assert (value.read(), gradient.read().tolist()) == (3, [1, 2])


def test_grouped_update_returns_mirrored_leaves(strategy):
    weights = strategy.mirror(np.zeros(2))

    def step(component):
        component += 2
        return component[:1], [Pair(component.sum(), None), {"name": "w"}]

    view, (pair, extra) = strategy.update(weights, step)
    assert mirrors(strategy, weights) == [[2, 2]] * 3 and pair.right is None
    assert mirrors(strategy, view) == [[2]] * 3 and mirrors(strategy, pair.left) == [4] * 3
    assert isinstance(extra["name"], ad.Mirrored) and strategy.update(weights, add) is None
    assert mirrors(strategy, view) == [[2]] * 3


def test_nothing_shows_until_the_last_mirror_is_done(strategy, gate):
    weights, turns = strategy.mirror(0), iter([int, int, gate])
    lock = threading.Lock()

    def step(component):
        component += 1
        with lock:
            turn = next(turns)
        turn()

    futures = strategy.update(weights, step, grouped=False)
    gate.await_entry()
    assert mirrors(strategy, weights) == [0] * 3
    assert not any(future.done() or future.cancel() for future in futures)
    seen = []
    futures[0].add_done_callback(lambda _: seen.extend(mirrors(strategy, weights)))
    gate.open()
    strategy.group(futures)
    assert seen == [1] * 3


def test_concurrent_reader_never_sees_mirrors_that_differ(strategy):
    weights, seen = strategy.mirror(np.zeros(2000)), set()
    reading, finished = threading.Semaphore(0), threading.Event()

    def read():
        while not finished.is_set():
            values = np.unique(strategy.unwrap(weights))
            seen.add(tuple(values))
            reading.release()

    def step(component):
        for half in np.split(component, 2):
            half += 1
            while reading.acquire(blocking=False):
                pass
            reading.acquire(timeout=0.002)  # Lets the reader look at every stage of the update.

    with ThreadPoolExecutor(1) as other:
        reader = other.submit(read)
        try:
            strategy.group([strategy.update(weights, step, grouped=False) for _ in range(10)])
        finally:
            finished.set()
        reader.result(30)
    assert {len(values) for values in seen} == {1} and weights.read()[0] == 10


def test_arguments_are_taken_as_they_were(strategy, gate):
    weights, other = strategy.mirror(0.0), strategy.mirror(1.0)
    array, nest, options = np.ones(()), {"terms": [10.0]}, types.SimpleNamespace(term=100.0)
    name = contextvars.ContextVar("name")
    name.set(1e4)

    def step(component, array, nest, options, other):
        component += array + sum(nest["terms"]) + options.term + other + name.get()

    held = strategy.update_non_slot(gate, grouped=False)
    before = strategy.update(other, operator.imul, 1000, grouped=False)
    update = strategy.update(weights, step, array, nest, options, other, grouped=False)
    after = strategy.update(other, operator.imul, 0, grouped=False)
    array[...], options.term = 7, 7
    nest["terms"].append(7)
    name.set(7)
    gate.open()
    strategy.group(held, before, update, after)
    assert mirrors(strategy, weights) == [11111] * 3


def test_run_waits_only_for_updates_of_its_own_arguments(gate):
    with ThreadPoolExecutor(4) as threads:
        strategy = ad.MirroredStrategy(2, threads)
        weights, other = strategy.mirror(0), strategy.mirror(5)
        strategy.update(weights, lambda c: (add(c), gate()), grouped=False)
        assert strategy.unwrap(strategy.run(int, other)) == [5, 5]
        threading.Timer(0.02, gate.open).start()
        assert strategy.unwrap(strategy.run(int, weights)) == [1, 1]


def test_non_slot_update_runs_once_in_its_turn(strategy):
    weights, counter = strategy.mirror(0), np.zeros((), int)
    strategy.update(weights, add, 5, grouped=False)
    (future,) = strategy.update_non_slot(add, counter, weights, grouped=False)
    assert strategy.update_non_slot(lambda: (int(counter), future.done())) == (5, True)


def test_failure_takes_the_queue_with_it_and_leaves_the_strategy_usable(strategy, gate):
    weights, divisors, ran = strategy.mirror(0), [1, 0, 1], []

    def fragile(component):
        component += 1
        gate()
        return 1 / divisors.pop()

    failed = strategy.update(weights, fragile, grouped=False)
    behind = strategy.update(weights, add, grouped=False)
    behind += strategy.update_non_slot(ran.append, 1, grouped=False)
    gate.open()
    with pytest.raises(ZeroDivisionError) as caught:
        strategy.group(failed, behind)
    assert all(future.exception(0) is caught.value for future in failed + behind)
    assert mirrors(strategy, weights) == [0] * 3 and not ran
    strategy.update(weights, add)
    assert mirrors(strategy, weights) == [1] * 3


def test_update_that_leaves_mirrors_unequal_is_refused(strategy):
    weights, amounts = strategy.mirror([0.0, np.nan]), [1, 1, 2]
    with pytest.raises(ValueError, match="different from mirror 0"):
        strategy.update(weights, lambda component: add(component, amounts.pop()))
    strategy.update(weights, add)
    np.testing.assert_array_equal(strategy.unwrap(weights), [[1, np.nan]] * 3)


@pytest.mark.parametrize("asked", [False, True])
def test_failure_is_logged_only_if_nobody_asks(caplog, asked):
    strategy = ad.MirroredStrategy(2, InlineExecutor())
    futures = strategy.update_non_slot(operator.getitem, {}, f"asked={asked}", grouped=False)
    if asked:
        futures[0].exception()
    del futures
    gc.collect()
    assert (f"KeyError: 'asked={asked}'" in caplog.text) != asked


def test_updates_from_many_threads_all_count(strategy):
    weights = strategy.mirror(0)
    with ThreadPoolExecutor(4) as callers:
        modes = itertools.islice(itertools.cycle([True, False, False]), 90)
        strategy.group(list(callers.map(lambda g: strategy.update(weights, add, grouped=g), modes)))
    assert mirrors(strategy, weights) == [90] * 3


def test_strategy_is_usable_from_the_only_worker(lone_pool):
    def train():
        weights = strategy.mirror(1)
        for _ in range(3):
            strategy.update(weights, add, grouped=False)
        strategy.update(weights, add, strategy.reduce("sum", strategy.run(int, weights)))
        return weights.read()

    with lone_pool.get() as handler:
        strategy = ad.MirroredStrategy(3, handler)
        assert handler.submit(train).result(30) == 16


def test_update_cannot_wait_for_a_later_one(strategy):
    weights = strategy.mirror(0)
    with pytest.raises(RuntimeError, match="cannot wait"):
        strategy.update_non_slot(lambda: strategy.update(weights, add))
    with pytest.raises(RuntimeError, match="cannot wait"):
        strategy.update_non_slot(
            lambda: strategy.group(strategy.update(weights, add, grouped=False))
        )
    strategy.group(strategy.update_non_slot(lambda: strategy.update(weights, add, grouped=False)))
    assert weights.read() == 1


def test_long_queue_outlives_the_executor_that_accepted_it(gate):
    with ThreadPoolExecutor(1) as threads:
        strategy = ad.MirroredStrategy(2, threads)
        weights = strategy.mirror(0)
        strategy.update_non_slot(gate, grouped=False)
        futures = [strategy.update(weights, add, grouped=False) for _ in range(1100)]
        threads.shutdown(wait=False)
        gate.open()
    assert weights.read() == 1100 and futures[-1][1].done()
    with pytest.raises(RuntimeError, match="shutdown"):
        strategy.update(weights, add)


def test_cancelled_handler_fails_the_update(lone_pool, gate):
    with lone_pool.get() as handler:
        strategy = ad.MirroredStrategy(2, handler)
        weights = strategy.mirror(0)
        futures = strategy.update(weights, lambda c: (add(c), gate()), grouped=False)
        gate.await_entry()
        handler.shutdown(wait=False, cancel_futures=True)
        gate.open()
    assert not wait(futures, 30).not_done and weights.read() == 0
    assert isinstance(futures[0].exception(), CancelledError)


def test_ctrl_c_ends_the_wait_and_the_update_stays_whole(gate, ctrl_c):
    strategy = ad.MirroredStrategy(3)
    weights = strategy.mirror(0)
    futures = strategy.update(weights, lambda c: (add(c), gate()), grouped=False)
    with ctrl_c():
        strategy.group(futures)
    gate.open()
    strategy.update(weights, add)
    assert mirrors(strategy, weights) == [2] * 3


def interrupt_at(step, action):
    """Raise KeyboardInterrupt at one of the calls and returns where Python looks for signals."""
    steps = itertools.count()

    def strike(frame, event, callee):
        if event == "c_return" and callee.__name__ == "__enter__":
            return  # CPython 3.14 can strike here, and then no `with` releases its lock.
        if event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    sys.setprofile(strike)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_step_of_an_update_leaves_strategy_and_pool_usable():
    pool = ad.RunHandlerPool(1)
    strategy = ad.MirroredStrategy(2, pool.get())
    weights, hits = strategy.mirror(0), 0
    strategy.update(weights, add)
    for step in itertools.count():
        hits += interrupt_at(step, lambda: strategy.update(weights, add))
        if step - hits > 50:  # These steps lie beyond the end of an update.
            break
        strategy.update_non_slot(int, grouped=False)[0].exception(30)
        before = weights.read()
        strategy.update(weights, add)
        assert mirrors(strategy, weights) == [before + 1] * 2
    assert hits > 100
    pool.shutdown()


def test_forked_child_drops_pending_updates_and_goes_on(gate, in_child):
    def check():
        assert isinstance(pending[0].exception(), BrokenExecutor)
        strategy.update(weights, add, 5)
        assert mirrors(strategy, weights) == [5, 5]

    strategy = ad.MirroredStrategy(2)
    weights = strategy.mirror(0)
    pending = strategy.update(weights, lambda c: (add(c), gate()), grouped=False)
    gate.await_entry()
    in_child(check)
    gate.open()
    strategy.group(pending)
    assert weights.read() == 1


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda s, w: ad.MirroredStrategy(0), ValueError, "replicas"),
        (lambda s, w: ad.MirroredStrategy(2, "threads"), ValueError, "executor"),
        (
            lambda s, w: ad.MirroredStrategy(2, ProcessPoolExecutor(1)),
            ValueError,
            "share its memory",
        ),
        (lambda s, w: s.mirror("text"), TypeError, "numbers"),
        (lambda s, w: s.distribute([1, 2, 3]), ValueError, "expected 2 .* got 3"),
        (lambda s, w: s.distribute({"a": 1, "b": 2}), TypeError, "not dict"),
        (lambda s, w: bool(s.distribute([0, 0])), TypeError, "truth value"),
        (lambda s, w: s.run(abs, ad.PerReplica([1])), ValueError, "expected 2 .* got 1"),
        (lambda s, w: s.reduce("max", w), ValueError, "'sum' or 'mean'"),
        (lambda s, w: s.reduce("sum", [1, 2]), TypeError, "PerReplica"),
        (lambda s, w: s.reduce("sum", s.distribute([1, [1, 2]])), ValueError, "one shape"),
        (lambda s, w: s.update(np.ones(1), add), TypeError, "Mirrored"),
        (lambda s, w: s.update(w, 1), TypeError, "callable"),
        (lambda s, w: s.update(w, add, [{0: s.distribute([1, 1])}]), TypeError, "PerReplica"),
        (lambda s, w: s.update_non_slot(abs, s.distribute([1, 1])), TypeError, "PerReplica"),
        (lambda s, w: s.update(w, add, np.random.default_rng(0)), TypeError, "random"),
        (lambda s, w: ad.MirroredStrategy(2).update(w, add), ValueError, "another strategy"),
        (lambda s, w: pickle.dumps(w), TypeError, "read"),
        (lambda s, w: pickle.dumps(s.distribute([1, 2])), TypeError, "unwrap"),
        (lambda s, w: pickle.dumps(s), TypeError, "this process"),
    ],
)
def test_misuse(misuse, kind, message):
    strategy = ad.MirroredStrategy(2)
    with pytest.raises(kind, match=message):
        misuse(strategy, strategy.mirror(0.0))


@pytest.mark.parametrize("answer", [False, True])
def test_a_mirrored_result_is_as_true_as_its_value(answer):
    strategy = ad.MirroredStrategy(2)
    assert bool(strategy.update(strategy.mirror(0.0), lambda component: answer)) is answer


@pytest.mark.parametrize("hold", [iter, set, lambda futures: dict(enumerate(futures)).values()])
def test_group_waits_for_futures_in_any_collection(hold):
    strategy = ad.MirroredStrategy(2)
    futures = strategy.update(strategy.mirror(0.0), lambda component: 1 / 0, grouped=False)
    with pytest.raises(ZeroDivisionError):
        strategy.group(hold(futures))


def test_a_view_that_an_update_keeps_cannot_change_a_mirror():
    strategy, kept = ad.MirroredStrategy(2), []
    weights = strategy.mirror(np.zeros(1))
    strategy.update(weights, lambda component: kept.append(component[:]))
    kept[0] += 1
    assert strategy.unwrap(weights) == [0, 0]


def test_series_are_added_only_if_their_labels_agree():
    pd, strategy = pytest.importorskip("pandas"), ad.MirroredStrategy(2)
    counts = pd.Series({"a": 1, "b": 2})
    assert strategy.reduce("sum", strategy.distribute([counts, counts])).read().tolist() == [2, 4]
    with pytest.raises(ValueError, match="same labels"):
        strategy.reduce("sum", strategy.distribute([counts, counts[::-1]]))
