"""Threads, executors, new branches, exceptions and Ctrl-C."""

import _thread
import multiprocessing
import pickle
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from autodiff.sampling import running

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")

OPTIONS = {"seed": 3, "draws": 150, "warmup": 150}


def kinked(x):
    """Correlated enough for a low-rank metric, with a branch that chains cross."""
    ridge = -0.5 * x[0] ** 2 - 200 * (x[1] - x[0]) ** 2
    return ridge - (x[2] ** 2 if x[2] < 1 else 2 * x[2] - 1)


class OwnGradient:
    """Calls a wrapper from Python, and `each_call` before that."""

    dimension = 3

    def __init__(self, each_call=None, **attributes):
        self.wrapped, self.each_call, self.calls = ad.ADGradient(kinked, dimension=3), each_call, 0
        vars(self).update(attributes)

    def logdensity_and_gradient(self, x):
        self.calls += 1
        if self.each_call:
            self.each_call(self)
        result = self.wrapped.logdensity_and_gradient(x)
        x[:] = np.nan
        return result


class Pickling(Executor):
    """Shares nothing with its caller, as another process would."""

    tasks = 0

    def submit(self, fn, /, *args):
        self.tasks += 1
        fn, args = pickle.loads(pickle.dumps((fn, args)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(fn(*args))))
        return future


@pytest.fixture(scope="module")
def reference():
    return ad.sample(kinked, dimension=3, threads=1, **OPTIONS)


def assert_same(result, reference):
    assert np.array_equal(result.positions, reference.positions)
    for name, values in reference.stats.items():
        assert np.array_equal(result.stats[name], values), name


@pytest.mark.parametrize("threads", [None, 2, 7])
def test_any_number_of_threads_gives_the_same_bits(reference, threads):
    assert_same(ad.sample(kinked, dimension=3, threads=threads, **OPTIONS), reference)


def test_tiny_slices_and_buffers_give_the_same_bits(reference, monkeypatch):
    monkeypatch.setattr(running, "_BLOCK_SECONDS", 1e-4)
    monkeypatch.setattr(running, "_SHORTEST_SLICE", 0)
    monkeypatch.setattr("autodiff.sampling.chain._BUFFER_FLOATS", 3)
    with ThreadPoolExecutor(3) as executor:
        assert_same(ad.sample(kinked, dimension=3, executor=executor, **OPTIONS), reference)


def test_chains_that_are_pickled_in_mid_trajectory_give_the_same_bits(reference, monkeypatch):
    monkeypatch.setattr(running, "_REMOTE_BLOCK_SECONDS", 3e-4)
    executor = Pickling()
    assert_same(ad.sample(kinked, dimension=3, executor=executor, **OPTIONS), reference)
    assert executor.tasks > 8


def sourceless():
    namespace = {}
    exec("def f(x): return -0.5 * x @ x if x[0] < 1 else 0.5 - 0.5 * x @ x - x[0] / 2", namespace)
    return namespace["f"]


def test_processes_give_the_same_bits():
    expected = ad.sample(sourceless(), dimension=2, **OPTIONS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert_same(ad.sample(sourceless(), dimension=2, executor=executor, **OPTIONS), expected)
        with pytest.raises(ValueError, match="too many values"):
            ad.sample(
                lambda x: -(x[0] ** 2) if x[0] < 1 else [a for (a,) in [(1, 2)]],
                dimension=1,
                init=[0],
                executor=executor,
                **OPTIONS,
            )


def test_dask_gives_the_same_bits():
    distributed = pytest.importorskip("distributed")
    expected = ad.sample(sourceless(), dimension=2, **OPTIONS)
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        result = ad.sample(sourceless(), dimension=2, executor=client.get_executor(), **OPTIONS)
    assert_same(result, expected)


def test_a_worker_of_a_pool_of_one_can_sample_on_that_pool(reference):
    with ad.RunHandlerPool(1) as pool, pool.get() as handler:
        future = handler.submit(ad.sample, kinked, dimension=3, executor=handler, **OPTIONS)
        assert_same(future.result(timeout=60), reference)


def test_a_branch_met_in_mid_trajectory_gives_the_same_bits_as_a_known_one():
    wrapped = ad.ADGradient(kinked, dimension=3, preallocate=True)
    fresh, known = (ad.sample(wrapped, init=np.zeros(3), **OPTIONS) for _ in range(2))
    assert (fresh["x"][..., 2] > 1).any()
    assert_same(fresh, known)


def test_a_problem_with_its_own_gradient_gets_the_same_algorithm(reference):
    assert_same(ad.sample(OwnGradient(), **OPTIONS), reference)


def test_a_problem_that_promises_nothing_is_never_entered_twice():
    class Counting(ThreadPoolExecutor):
        most, futures = 0, ()

        def submit(self, fn, /, *args):
            future = super().submit(fn, *args)
            if getattr(fn, "__name__", "") == "work":
                self.most = max(self.most, 1 + sum(not other.done() for other in self.futures))
                self.futures += (future,)
            return future

    with Counting(4) as executor:
        ad.sample(OwnGradient(), executor=executor, **OPTIONS)
    assert executor.most == 1


def test_chains_of_a_thread_safe_problem_run_at_once():
    barrier, met = threading.Barrier(2), []

    def meet(problem):
        if threading.current_thread() is not threading.main_thread() and not met:
            met.append(barrier.wait(timeout=30))

    with ThreadPoolExecutor(2) as executor:
        ad.sample(OwnGradient(meet, thread_safe=True), chains=2, executor=executor, **OPTIONS)
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize("thread_safe", [False, lambda: False])
def test_each_chain_gets_a_copy_of_a_problem_that_is_not_thread_safe(reference, thread_safe):
    copies = []

    def copy():
        copies.append(OwnGradient())
        return copies[-1]

    original = OwnGradient(thread_safe=thread_safe, copy=copy)
    assert_same(ad.sample(original, **OPTIONS), reference)
    assert original.calls == 0
    assert sum(problem.calls > 300 for problem in copies) == 4


def test_a_sharded_density_is_sampled():
    shards = np.random.default_rng(0).normal(3, 1, (2, 50))
    problem = ad.ShardedLogDensity(lambda x, y: -np.sum((y - x[0]) ** 2) / 2, shards, dimension=1)
    draws = ad.sample(problem, seed=1, warmup=100, draws=300, chains=2)["x"]
    assert draws.mean() == pytest.approx(shards.mean(), abs=0.03)
    assert draws.std() == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_users_exception_reaches_the_caller(threads):
    error = KeyError("mine")

    def fail(*_):
        raise error

    def f(x):
        return -0.5 * x @ x if x[0] < 2 else fail()

    own = OwnGradient(lambda problem: problem.calls > 500 and fail(), thread_safe=True)
    for problem in f, own:
        with pytest.raises(KeyError) as caught:
            ad.sample(problem, dimension=3, init=np.zeros(3), seed=1, threads=threads)
        assert caught.value is error


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_returns_the_draws_so_far(reference, threads, monkeypatch):
    fired = threading.Lock()
    run = running.Chain.run

    def run_then_interrupt(chain, *args):
        run(chain, *args)
        if chain["iteration"] > 50_000 and fired.acquire(blocking=False):
            _thread.interrupt_main()

    monkeypatch.setattr(running.Chain, "run", run_then_interrupt)
    with pytest.warns(ad.SamplingWarning, match="interrupted"):
        result = ad.sample(kinked, dimension=3, threads=threads, **OPTIONS | {"draws": 10**9})
    assert result.interrupted
    assert np.array_equal(result.positions[:, :150], reference.positions)
    assert result.stats["lp"].shape == result.positions.shape[:2]
    assert result.stats["lp"][-1, -1] == pytest.approx(kinked(result.positions[-1, -1]))


@pytest.mark.parametrize("calls", [200, 2500, 4000])
def test_a_run_that_ctrl_c_stopped_in_mid_trajectory_resumes(calls, monkeypatch):
    """With long slices the chains run one after another, so some are left in their warm-up."""

    def interrupt(problem):
        if problem.calls == calls:
            raise KeyboardInterrupt

    for seconds in 1e-4, 100:
        monkeypatch.setattr(running, "_SHORTEST_SLICE", seconds)
        result = ad.sample(OwnGradient(interrupt), threads=1, **OPTIONS)
        assert result.interrupted
        again = ad.sample(OwnGradient(interrupt), threads=1, resume=result, draws=10**6)
        assert again.interrupted and again.positions.shape[1] >= result.positions.shape[1]
        for stopped in result, again:
            total = stopped.positions.shape[1] + 20
            longer = ad.sample(OwnGradient(), resume=pickle.loads(pickle.dumps(stopped)), draws=20)
            assert not longer.interrupted
            assert_same(longer, ad.sample(kinked, dimension=3, **OPTIONS | {"draws": total}))


def test_a_run_resumes_in_other_processes(reference):
    short = ad.sample(kinked, dimension=3, executor=Pickling(), **OPTIONS | {"draws": 50})
    longer = ad.sample(kinked, dimension=3, executor=Pickling(), resume=short, draws=100)
    assert_same(longer, reference)


def test_ctrl_c_during_the_warm_up_returns_no_draws():
    def interrupt(problem):
        if problem.calls == 200:
            raise KeyboardInterrupt

    with pytest.warns(ad.SamplingWarning, match="0 of 1000 draws"):
        result = ad.sample(OwnGradient(interrupt), seed=1)
    assert result["x"].shape == (4, 0, 3)
    assert np.isnan(result.summary()["mean"]).all()
