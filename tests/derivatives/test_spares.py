"""A safe config keeps a few frames between calls, and lends each to one call at a time."""

import gc
import os
import pathlib
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from autodiff.configs.spares import MOST_SPARES

X = np.linspace(0.5, 1.5, 20_000)


def cubes(x):
    return np.sum(x**3)


def kept(config):
    """The frames that have memory."""
    return [one.frame for one in config._store.spares._workspaces if one.frame_bytes]


def while_lent(config, count, work):
    """Run `work` while other calls seem to hold `count` frames, which it must leave alone."""
    if not count:
        return work()

    def hold(frame):
        frame[:] = count
        while_lent(config, count - 1, work)
        assert (frame == count).all()

    return config._store.spares.lend(config._first_program().struct.frame_bytes, hold)


FAULTS = """
import resource, numpy as np, autodiff as ad
from autodiff.parallel.executors import InlineExecutor

grid, x = np.linspace(1, 2, 100_000), np.linspace(0.1, 1, 20)
wide = np.linspace(0.1, 1, 100_000)
same = ad.primitive(vjp=lambda w, value, a: (w,))(lambda a: a)
f = lambda x: np.sum(np.cumsum(np.sin(grid * x[0])) ** 2) * np.sum(x**2)
safe, stepped = ad.GradientConfig(f, x), ad.GradientConfig(lambda x: same(f(x)), x)
live = ad.GradientConfig(lambda x, a: a * f(x), x, args=(1.0,))
curved = ad.HessianConfig(f, x, chunk=4)
kinked = ad.HessianConfig(lambda x: f(x) + abs(x[1] - 0.5) ** 3, x)
at_the_kink = np.full(20, 0.5)
many = ad.GradientConfig(lambda x: np.sum(x**3), wide)
function = ad.ADGradient(f, dimension=20).c_function()
value, gradient, out = np.empty(1), np.empty(20), np.empty(100_000)
pointers = [one.ctypes.data for one in (x, gradient, value)]
calls = {
    "shortcut": lambda: safe.gradient(x),
    "args": lambda: live.gradient(x, 2.0),
    "steps": lambda: stepped.gradient(x),
    "batch": lambda: safe.batch([x, x], threads=1),
    "kinds in turn": lambda: (curved.value(x), curved.hvp(x, x), curved.hessian(x)),
    "shared sweeps": lambda: curved.hessian(x, executor=InlineExecutor()),
    "detour": lambda: kinked.hvp(at_the_kink, x),
    "C": lambda: function.ctypes(20, *pointers, function.data),
    "out": lambda: many.gradient(wide, out=out),
}

def faults(call):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

# The least of several, since one of them may compile.
print([name for name, call in calls.items() if min(faults(call) for _ in range(6)) > 20])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="tells glibc to map every large block afresh")
def test_no_route_touches_fresh_pages():
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536", "NUMPY_MADVISE_HUGEPAGE": "0"}
    root = pathlib.Path(ad.__file__).parent.parent
    run = subprocess.run(
        [sys.executable, "-c", FAULTS], cwd=root, env=environment, capture_output=True, text=True
    )
    assert run.stdout.strip() == "[]", run.stderr


def test_calls_in_turn_share_one_frame_whatever_their_thread_path_kind_or_copy():
    config = ad.HessianConfig(lambda x: cubes(x) * int(x[0]), X)
    for k in range(1, 6):
        with ThreadPoolExecutor(1) as pool:
            product = pool.submit(config.copy().hvp, X + k, X).result()
        np.testing.assert_allclose(product, 6 * k * (X + k) * X)
        assert config.value(X + k) == pytest.approx(k * cubes(X + k))
    assert len(kept(config)) == 1


def test_small_frames_and_preallocated_calls_keep_none():
    for x, preallocate in ((X[:10], False), (X, True)):
        config = ad.GradientConfig(lambda x: cubes(x) * int(x[0]), x, preallocate=preallocate)
        config.gradient(x), config.gradient(x + 1)
        assert not kept(config)


@pytest.mark.parametrize("busy", [1, MOST_SPARES])
def test_kernels_pass_over_frames_that_are_in_use(busy):
    config = ad.GradientConfig(cubes, X)
    expected = config.gradient(X)

    def calls():
        assert np.array_equal(config.gradient(X), expected)
        assert (config.batch([X] * 40, threads=2)[1] == expected).all()

    while_lent(config, busy, calls)


def test_more_calls_at_once_than_there_are_frames():
    count, meeting = MOST_SPARES + 2, []

    @ad.primitive(vjp=lambda w, value, a: (w,))
    def meet(a):
        for barrier in meeting:
            barrier.wait(60)
        return a

    config = ad.GradientConfig(lambda x: meet(cubes(x)), X)
    points = [X + k for k in range(count)]
    expected = [config.gradient(x) for x in points]
    meeting.append(threading.Barrier(count))
    with ThreadPoolExecutor(count) as pool:
        assert np.array_equal(list(pool.map(config.gradient, points)), expected)
    assert len(kept(config)) == MOST_SPARES


def test_frames_grow_while_other_threads_replay():
    def f(x):
        return sum(np.sum(np.cumsum(x + k) ** 2) for k in range(1 + int(x[0])))

    points, start = [X + k for k in range(5)] * 8, threading.Barrier(6)
    serial, shared = (ad.GradientConfig(f, X, preallocate=choice) for choice in (True, False))
    expected = [serial.gradient(x) for x in points]

    def work(_):
        start.wait(60)
        return np.array_equal([shared.gradient(x) for x in points], expected)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_frames_go_with_the_last_copy_or_c_function():
    wrapped = ad.ADGradient(cubes, dimension=len(X))
    _, expected = wrapped.logdensity_and_gradient(X)
    twin, function, frame = wrapped.copy(), wrapped.c_function(), weakref.ref(*kept(wrapped))
    del wrapped, twin
    gc.collect()
    value, gradient = np.empty(1), np.empty(len(X))
    pointers = [one.ctypes.data for one in (X, gradient, value)]
    assert function.ctypes(len(X), *pointers, function.data) == 0
    assert np.array_equal(gradient, expected) and frame() is not None
    del function
    gc.collect()
    assert frame() is None


def test_a_pickle_holds_no_frame():
    config = ad.GradientConfig(cubes, X)
    before = pickle.dumps(config)
    config.gradient(X)
    assert len(pickle.dumps(config)) == len(before)


def test_a_child_that_is_forked_while_a_frame_is_in_use(in_child):
    config = ad.GradientConfig(cubes, X)
    expected = config.gradient(X)

    def check():
        assert np.array_equal(config.gradient(X), expected)

    while_lent(config, 1, lambda: in_child(check))


def test_out_may_be_x_itself_even_if_the_call_runs_twice():
    config = ad.GradientConfig(lambda x: cubes(x) + np.log(x[0]), X)
    x = np.append(-1.0, X[1:])  # A value of NaN sends a call the long way, after a shortcut.
    config.gradient(X)
    expected = config.gradient(x)
    assert config.gradient(x, out=x) is x
    np.testing.assert_array_equal(x, expected)
