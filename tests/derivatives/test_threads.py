"""The race that this package exists to rule out, staged step by step."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from autodiff.configs.workspace import Workspace


class Stage:
    """A function whose replay can be held halfway, while another call runs from start to end."""

    def __init__(self):
        self.armed, self.inside, self.leave = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )

        @ad.primitive(vjp=lambda w, value, a: (w,))
        def pause(a):
            if self.armed.is_set() and not self.inside.is_set():
                self.inside.set()
                assert self.leave.wait(60)
            return a

        self.f = lambda x: -np.sum(x**2) / 2 + 0 * pause(x[0])

    def overlap(self, first, second):
        """The gradient of the held call at ones, and the future of the call at twos."""
        self.armed.set()
        with ThreadPoolExecutor(2) as pool:
            held = pool.submit(first.gradient, np.ones(10))
            assert self.inside.wait(60)
            other = pool.submit(second.gradient, np.full(10, 2.0))
            other.exception(60)
            self.leave.set()
            return held.result(60), other


def assert_never_wrong(mode):
    stage = Stage()
    config = ad.GradientConfig(stage.f, np.zeros(10), mode=mode, preallocate=True)
    held, other = stage.overlap(config, config)
    assert (held == -1).all(), "a wrong gradient"
    with pytest.raises(ad.ConcurrentUseError, match=r"copy\(\)"):
        other.result()
    assert (config.gradient(np.ones(10)) == -1).all()


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_shared_preallocated_config_refuses_the_second_caller(mode):
    assert_never_wrong(mode)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_without_the_guard_that_test_fails_on_a_wrong_number(mode, monkeypatch):
    monkeypatch.setattr(Workspace, "holding", lambda self, work: work())
    with pytest.raises(AssertionError, match="a wrong gradient"):
        assert_never_wrong(mode)


@pytest.mark.parametrize(
    "duplicate", [None, lambda config: config.copy(), copy.copy, copy.deepcopy]
)
def test_a_safe_config_and_copies_overlap_freely(duplicate):
    stage = Stage()
    config = ad.GradientConfig(stage.f, np.zeros(10), preallocate=duplicate is not None)
    held, other = stage.overlap(config, duplicate(config) if duplicate else config)
    assert (held == -1).all() and (other.result() == -2).all()


def test_kernels_respect_the_same_guard():
    config = ad.GradientConfig(lambda x: np.sum(x**2), np.ones(3), preallocate=True)
    config.gradient(np.ones(3))

    def call_meanwhile():
        with pytest.raises(ad.ConcurrentUseError):
            config.gradient(np.ones(3))
        return config.copy().gradient(np.ones(3))

    assert config._runner.workspace.holding(call_meanwhile).tolist() == [2, 2, 2]


def test_every_thread_gets_the_serial_bits_while_paths_are_found():
    def f(x):
        total = np.sum(np.sin(np.outer(np.linspace(0, 9, 400), x)))
        return total * np.sum(x[:2]) if x[0] > x[1] else total / x[2] if x[2] > 0 else total

    points, start = np.random.default_rng(0).normal(size=(300, 3)), threading.Barrier(6)
    serial = ad.GradientConfig(f, points[0])
    expected = [serial.gradient(x) for x in points]
    safe, fast = (ad.GradientConfig(f, points[0], preallocate=choice) for choice in (False, True))

    def work(k):
        mine = fast.copy() if k % 2 else safe
        start.wait(60)
        return np.array_equal([mine.gradient(x) for x in points], expected)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))
    assert len(safe._store.paths) == len(fast._store.paths) == 3
