"""Helpers that stay in their kernel from one batch to the next. Here they never tire of waiting."""

import contextvars
import threading
import time
import weakref

import numpy as np
import pytest

import autodiff as ad
from autodiff.configs import batch, batch_workers
from autodiff.kernels.rows import WAITING
from autodiff.specialise.tiers import specialise

POINTS = np.abs(np.random.default_rng(0).normal(size=(20_000, 3)))
#: The first row of each worker's stretch takes a new branch.
TURNING = np.where(np.arange(len(POINTS))[:, None] % 10_000, POINTS, -POINTS)
label = contextvars.ContextVar("label", default="first")


def kinked(x):
    return np.sum(x**2) if x[0] > 0 else np.sum(x)


def slopes(points):
    return np.where(points[:, :1] > 0, 2 * points, 1.0)


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(batch_workers, "_LINGER", 2**62)
    with ad.RunHandlerPool(2) as pool:
        monkeypatch.setattr("autodiff.parallel.pool._global_pool", pool)
        yield pool
        for helper in helpers():
            helper.dismiss()


def helpers():
    return list(getattr(batch_workers._last, "helpers", (None, {}))[1].values())


def waiting_helper(config):
    """Run batches until one has left a helper waiting."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        config.batch(POINTS)
        for helper in helpers():
            while not helper.future.done():
                if helper._worker[batch_workers._BATCH] == WAITING:
                    return helper
                time.sleep(0)
    raise AssertionError("no helper ever waited")


def meet_in_python(monkeypatch, then=lambda: None):
    """Make both workers need Python at once. Returns the context that each has there."""
    barrier, in_python, seen = threading.Barrier(2, timeout=60), batch._Batch._in_python, {}

    def meeting(self, row):
        if (thread := threading.current_thread()) not in seen:
            seen[thread] = label.get()
            barrier.wait()
            if thread.name.startswith("autodiff-worker"):
                then()
        in_python(self, row)

    monkeypatch.setattr(batch._Batch, "_in_python", meeting)
    return seen


@pytest.fixture
def config(pool):
    config = ad.GradientConfig(kinked, np.ones(3))
    config.gradient(np.ones(3))
    specialise(config._first_program())
    return config


def test_a_waiting_helper_takes_the_next_batch_in_its_context(config, monkeypatch):
    helper, seen = waiting_helper(config), meet_in_python(monkeypatch)
    context = contextvars.copy_context()
    context.run(label.set, "second")
    assert np.array_equal(context.run(config.batch, TURNING)[1], slopes(TURNING))
    assert helpers() == [helper] and list(seen.values()) == ["second"] * 2


def test_its_exception_reaches_the_caller_as_itself(config, monkeypatch):
    def fail():
        raise mine

    mine, helper = KeyError("mine"), waiting_helper(config)
    meet_in_python(monkeypatch, fail)
    with pytest.raises(KeyError) as caught:
        config.batch(TURNING)
    assert caught.value is mine and helper.future.done()
    assert np.array_equal(config.batch(POINTS)[1], 2 * POINTS)


def test_it_leaves_for_other_work_and_lets_go_of_its_batch(config, pool):
    helper, both = waiting_helper(config), threading.Barrier(2, timeout=60)
    rows = weakref.ref(helper._task[0])
    with pool.get() as handler:
        assert sorted(handler.map(lambda _: both.wait(), range(2))) == [0, 1]
    assert helper.future.done() and rows() is None


def test_a_batch_does_not_wait_for_a_busy_pool(config, pool):
    busy, over = threading.Barrier(3, timeout=60), threading.Event()
    with pool.get() as handler:
        for _ in range(2):
            handler.submit(lambda: (busy.wait(), over.wait(60)))
        busy.wait()
        gradients = config.batch(POINTS)[1]
        over.set()
    assert np.array_equal(gradients, 2 * POINTS)


def test_batches_of_many_sizes_and_configs_follow_each_other(config):
    other, random = ad.HessianConfig(kinked, np.ones(3)), np.random.default_rng(1)
    for _ in range(150):
        points = random.normal(size=(random.integers(1, 9000), 3))
        assert np.array_equal([config, other][random.integers(2)].batch(points)[1], slopes(points))


def test_a_forked_child_has_no_helpers(config, in_child):
    helper = waiting_helper(config)

    def check():
        assert np.array_equal(config.batch(POINTS)[1], 2 * POINTS) and helper not in helpers()

    in_child(check)
