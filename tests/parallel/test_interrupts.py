"""Ctrl-C at every moment of a call. Afterwards nothing is held, and everything still works."""

import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from hypothesis import settings

import autodiff as ad
from autodiff.native import internals
from autodiff.native.compile import kernel
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.specialise import tiers

pytestmark = [
    pytest.mark.hypothesis,  # so that the thorough run has these too
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]
POINTS = np.random.default_rng(0).normal(size=(6000, 3))
#: The modules in which Ctrl-C is made to land, and those whose callees it also lands in.
TARGETS = (
    "autodiff.parallel", "autodiff.native", "autodiff.specialise", "autodiff.sampling.running",
    "autodiff.logdensity.sharded", "concurrent", "threading", "llvmlite", "numba", "contextlib",
    "autodiff.configs.batch", "autodiff.configs.runner", "autodiff.configs.wide",
    "autodiff.configs.workspace", "autodiff.configs.spares", "autodiff.kernels.stepping",
)  # fmt: skip


def interrupt_at(moment, action):
    """Raise KeyboardInterrupt at one of the events where Python looks for signals.

    Returns how many such events there were, up to that one.
    """
    events = itertools.count()

    def strike(frame, event, callee):
        if event == "c_return" and callee.__name__ == "__enter__":
            return  # CPython 3.14 can strike here, and then no `with` releases its lock.
        aimed = frame.f_globals.get("__name__", "").startswith(TARGETS)
        if aimed and event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(events)


def moments(action):
    """Interrupt `action` at one moment after another. A quick run skips some, if there are many."""
    action()
    count = interrupt_at(-1, action)
    assert count > 5
    stride = 1 + count // (8 * settings().max_examples)
    for moment in range(0, count + 20, stride):
        interrupt_at(moment, action)
        yield moment


@pytest.fixture
def check_all_is_free(monkeypatch):
    """Gives the tests a global pool of their own, and BLAS with two threads."""
    pool = ad.RunHandlerPool(2)
    monkeypatch.setattr("autodiff.parallel.pool._global_pool", pool)
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    scheduler, both = pool._scheduler, threading.Barrier(2, timeout=30)

    def check(moment):
        assert [library.num_threads for library in blas.lib_controllers] == counts, moment
        deadline = time.monotonic() + 30
        while scheduler._out or scheduler._unfinished:
            assert time.monotonic() < deadline, moment
            time.sleep(1e-4)
        with pool.get() as handler:
            assert sorted(handler.map(lambda _: both.wait(), range(2))) == [0, 1], moment
        assert len(scheduler._workers) == 2 and not scheduler.backlog[0], moment

    with blas.limit(limits=2):
        counts = [library.num_threads for library in blas.lib_controllers]
        yield check
    pool.shutdown(wait=False)


def waves(x):
    return np.sum(np.sin(x))


def spectrum(x):
    return np.linalg.eigvalsh(np.diag(np.arange(12.0)) + x[0])[-1]


@pytest.mark.parametrize(("f", "rows"), [(waves, 6000), (spectrum, 60)])
@pytest.mark.parametrize("where", ["inline", "pool", "handler"])
def test_a_batch(f, rows, where, check_all_is_free):
    config, points = ad.GradientConfig(f, POINTS[0]), POINTS[:rows]
    expected = config.batch(points, threads=1)[1]
    with ad.RunHandlerPool(2) as own, own.get() as handler:
        options = {"inline": {"threads": 1}, "pool": {}, "handler": {"executor": handler}}[where]
        for moment in moments(lambda: config.batch(points, **options)):
            handler.submit(int).result(30)
            assert np.array_equal(config.batch(points, **options)[1], expected)
            check_all_is_free(moment)


def test_a_batch_that_cancels_its_helper(check_all_is_free, gate):
    config, pool = ad.GradientConfig(waves, POINTS[0]), ad.global_pool()
    with pool.get() as handler:
        handler.submit(gate), handler.submit(gate)
        gate.await_entry(2)
        for moment in moments(lambda: config.batch(POINTS)):
            assert len(pool._scheduler._unfinished) == 2, moment
        gate.open()
    check_all_is_free(None)


def test_a_wide_matrix(check_all_is_free):
    config = ad.JacobianConfig(lambda x: x * spectrum(x), np.ones(8), chunk=2)
    for moment in moments(lambda: config.jacobian(np.ones(8), threads=2)):
        check_all_is_free(moment)


def test_a_strategy(check_all_is_free):
    def step():
        total = strategy.reduce("sum", strategy.run(np.ones_like, weights))
        strategy.update(weights, np.ndarray.__iadd__, total)

    strategy = ad.MirroredStrategy(2)
    weights = strategy.mirror(np.zeros(1))
    for moment in moments(step):
        strategy.update_non_slot(int, grouped=False)[0].exception(30)
        check_all_is_free(moment)
        before = weights.read()
        step()
        assert np.array_equal(strategy.unwrap(weights), [before + 2] * 2)


@pytest.mark.parametrize("replicas", [1, 2])
def test_shards(replicas, check_all_is_free):
    problem = ad.ShardedLogDensity(
        lambda x, shard: shard * x[0],
        [1, 2, 3],
        dimension=1,
        strategy=ad.MirroredStrategy(replicas),
    )
    for moment in moments(lambda: problem.logdensity_and_gradient([1.0])):
        check_all_is_free(moment)
        assert problem.logdensity([2.0]) == 12


@pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_sampler(threads, check_all_is_free):
    problem = ad.ADGradient(lambda x: -x @ x, dimension=1)
    options = {"chains": 2, "draws": 4, "warmup": 0, "init": [0.0], "seed": 1, "progress": False}
    for moment in moments(lambda: ad.sample(problem, threads=threads, **options)):
        check_all_is_free(moment)


def test_a_hold_on_blas(check_all_is_free):
    for moment in moments(lambda: with_one_blas_thread(lambda: with_one_blas_thread(int))):
        check_all_is_free(moment)


def test_a_pool_that_is_starting():
    def start():
        pools.append(pool := ad.RunHandlerPool(1))
        pool.get().submit(int).result(30)

    pools = []
    for _ in moments(start):
        with pools[-1].get() as handler:
            assert len(set(handler.map(lambda _: threading.current_thread(), range(9)))) == 1
        del pools[:-1]


def test_preallocated_buffers():
    double = ad.primitive(vjp=lambda w, value, a: (2 * w,))(lambda a: 2 * a)
    config = ad.GradientConfig(lambda x: double(x[0]), [1.0], mode="reverse", preallocate=True)
    for _ in moments(lambda: config.gradient([1.0])):
        assert config.gradient([1.0]) == 2


def test_spare_frames():
    same = ad.primitive(vjp=lambda w, value, a: (w,))(lambda a: a)
    x = np.ones(20_000)
    config = ad.GradientConfig(lambda x: same(np.sum(x**2)), x)
    workspaces = config._store.spares._workspaces
    for _ in moments(lambda: config.gradient(x)):
        assert not any(workspace._records[0, 0] for workspace in workspaces)
        assert (config.gradient(x) == 2).all()


def llvm_is_free():
    def take_locks():
        return all(lock.acquire(timeout=30) and not lock.release() for lock in internals._LOCKS)

    with ThreadPoolExecutor(1) as other:
        return other.submit(take_locks).result()


def test_specialising():
    def heat():
        config = ad.GradientConfig(waves, POINTS[0], check=False)
        program = config._first_program()
        program.prepare_for_plans(budget=1)
        configs.append(config)

    def specialise():
        tiers.specialise_if_first(configs[-1]._first_program())

    configs = []
    heat(), specialise(), heat()
    for moment in range(interrupt_at(-1, specialise) + 5):
        heat()
        interrupt_at(moment, specialise)
        assert llvm_is_free()
        np.testing.assert_allclose(configs[-1].gradient(POINTS[0]), np.cos(POINTS[0]))


def test_compiling_a_kernel():
    def compile_one():
        kernels.append(kernel("int64(int64)")(lambda n: n + 1))
        kernels[-1](1)

    kernels = []
    compile_one()
    for moment in range(interrupt_at(-1, compile_one) + 2):
        interrupt_at(moment, compile_one)
        assert llvm_is_free() and kernels[-1](1) == 2


@pytest.mark.parametrize(
    "call",
    [
        "config.batch(points[:40])",
        "config.batch(points)",
        "ad.sample(lambda x: -x @ x, dimension=2, draws=10**6, progress=False)",
        "strategy.run(time.sleep, 0.01), strategy.update(weights, lambda _: time.sleep(0.01))",
    ],
)
def test_exit_does_not_wait_for_a_daemon_thread(call, run_python):
    source = f"""
import faulthandler, threading, time
import numpy as np, autodiff as ad
grid, points = np.linspace(0, 1, 100_000), np.ones((10**6, 1))
config = ad.GradientConfig(lambda x: np.sum(np.sin(x * grid)), [1.0])
strategy = ad.MirroredStrategy()
weights = strategy.mirror(0)
config.batch(points[:40])
def serve():
    while True:
        {call}
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
while not ad.global_pool()._scheduler._unfinished:
    time.sleep(0.01)
time.sleep(0.1)
faulthandler.dump_traceback_later(30, exit=True)
print("leaving")
"""
    assert run_python(source) == ["leaving"]
