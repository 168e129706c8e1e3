"""ShardedLogDensity against the closed form of a logistic regression."""

import copy
import dataclasses
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import autodiff as ad

RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.standard_normal((203, 3)), RNG.integers(0, 2, 203)
CUTS = [1, 50, 50, 60, 190]
POINT = np.array([0.3, -1.0, 0.5])


def loglikelihood(beta, shard):
    features, labels = shard
    eta = features @ beta
    return np.sum(labels * eta - np.logaddexp(0.0, eta))


def logprior(beta):
    return -0.5 * np.sum(beta**2)


def squares(x, shard):
    return -0.5 * np.sum((shard - x) ** 2)


def regression(strategy=None):
    shards = zip(np.split(FEATURES, CUTS), np.split(LABELS, CUTS), strict=True)
    return ad.ShardedLogDensity(
        loglikelihood, shards, dimension=3, logprior=logprior, strategy=strategy
    )


def bits(problem, x=POINT):
    value, gradient = problem.logdensity_and_gradient(x)
    return value, gradient.tobytes()


def test_value_and_gradient_match_the_closed_form():
    problem = regression()
    value, gradient = problem.logdensity_and_gradient(POINT.tolist())
    assert value == pytest.approx(loglikelihood(POINT, (FEATURES, LABELS)) + logprior(POINT), 1e-13)
    expected = (LABELS - special.expit(FEATURES @ POINT)) @ FEATURES - POINT
    np.testing.assert_allclose(gradient, expected, rtol=1e-12)
    assert type(value) is float and problem.logdensity(POINT) == value
    assert (ad.capabilities(problem), problem.dimension, problem.thread_safe) == (1, 3, True)


def test_same_bits_for_any_number_of_replicas():
    with ThreadPoolExecutor(3) as threads:
        strategies = [ad.MirroredStrategy(n, e) for n in (1, 2, 9) for e in (None, threads)]
        assert {bits(regression(strategy)) for strategy in strategies} == {bits(regression())}


def test_shards_run_at_the_same_time():
    barrier = threading.Barrier(2)

    def meeting(x, scale):
        barrier.wait(30)  # Both shards are recorded equally often, so each call finds a partner.
        return scale * x[0]

    with ThreadPoolExecutor(2) as threads:
        strategy = ad.MirroredStrategy(2, threads)
        problem = ad.ShardedLogDensity(meeting, [1.0, 2.0], dimension=1, strategy=strategy)
        assert problem.logdensity([5.0]) == 15


def test_threads_share_one_problem_from_its_first_call():
    points, barrier, shared = POINT + np.arange(4)[:, None], threading.Barrier(4), regression()

    def call(x):
        barrier.wait(30)
        return {bits(shared, x) for _ in range(20)}

    alone = regression(ad.MirroredStrategy(1))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, points)) == [{bits(alone, x)} for x in points]


def test_works_from_the_only_worker_of_its_pool():
    with ad.RunHandlerPool(1) as pool, pool.get() as handler:
        problem = regression(ad.MirroredStrategy(3, handler))
        assert handler.submit(bits, problem).result(60) == bits(regression())


def test_unmodified_code_with_branches_and_any_kind_of_shard():
    @dataclasses.dataclass
    class Shard:
        edge: float

    def branching(x, shard):
        return math.exp(x[0]) if x[0] < shard.edge else np.array([x[0], shard.edge]).prod()

    problem = ad.ShardedLogDensity(branching, [Shard(1.0), Shard(3.0)], dimension=1)
    for x, slope in [(0, 2), (2, 1 + math.exp(2)), (4, 4), (0, 2)]:
        assert problem.logdensity_and_gradient([x])[1] == pytest.approx([slope], 1e-14)


def test_exception_arrives_as_itself_and_the_problem_stays_usable():
    def bounded(x, edge):
        if x[0] > edge:
            raise KeyError(edge)
        return edge * x[0]

    problem = ad.ShardedLogDensity(bounded, [5.0, 1.0, 5.0], dimension=1)
    with pytest.raises(KeyError, match=r"1\.0"):
        problem.logdensity_and_gradient([2.0])
    assert problem.logdensity([0.5]) == 5.5


def test_minus_infinity_is_a_valid_log_density():
    def positive(x):
        return 0.0 if x[0] > 0 else -np.inf

    problem = ad.ShardedLogDensity(squares, [1.0, 3.0], dimension=1, logprior=positive)
    assert [problem.logdensity_and_gradient([x])[0] for x in (-1, 2)] == [-np.inf, -1]


def test_data_is_frozen_until_a_refresh():
    shards = [np.ones(1), np.ones(1)]
    problem = ad.ShardedLogDensity(squares, shards, dimension=1)
    assert problem.logdensity([0.0]) == -1
    shards[1][0] = 3
    for same in (problem, problem.copy(), copy.copy(problem), copy.deepcopy(problem)):
        assert same.logdensity_and_gradient([0.0]) == (-1, [2])
    assert problem.refresh().logdensity_and_gradient([0.0]) == (-5, [4])
    with pytest.raises(ad.StaleConfigError):
        pickle.dumps(problem)


def test_a_refresh_takes_the_data_at_once():
    shards = [np.ones(1), np.ones(1)]
    problem = ad.ShardedLogDensity(squares, shards, dimension=1)
    problem.logdensity([0.0])
    fresh = problem.refresh()
    shards[1][0] = 3
    assert fresh.logdensity([0.0]) == -1


def test_a_first_call_that_fails_halfway_does_not_mix_old_and_new_data():
    def checked(x, shard):
        return squares(x, np.asarray_chkfinite(shard))

    data = np.array([[1.0], [np.nan]])
    problem = ad.ShardedLogDensity(checked, data, dimension=1, strategy=ad.MirroredStrategy(1))
    with pytest.raises(ValueError, match="NaN"):
        problem.logdensity([0.0])
    data[:] = 2
    with pytest.raises(ad.StaleConfigError):
        problem.logdensity([0.0])
    assert problem.refresh().logdensity([0.0]) == -4


def test_nests_inside_other_derivatives():
    problem, chance = regression(), special.expit(FEATURES @ POINT)
    expected = -(FEATURES.T * chance * (1 - chance)) @ FEATURES - np.eye(3)
    np.testing.assert_allclose(ad.hessian(problem.logdensity, POINT), expected, rtol=1e-11)
    slopes = ad.jacobian(lambda x: problem.logdensity_and_gradient(x)[1], POINT)
    np.testing.assert_allclose(slopes, expected, rtol=1e-11)


def portable(strategy=None):
    """A problem of NumPy's functions alone, which any process can unpickle."""
    shards = [np.array([1.0, 2.0]), np.array([10.0, 20.0])]
    return ad.ShardedLogDensity(np.dot, shards, dimension=2, logprior=np.sum, strategy=strategy)


def test_pickle_keeps_the_replicas_and_no_private_path():
    with ThreadPoolExecutor(1) as threads:
        problem = portable(ad.MirroredStrategy(5, threads))
        expected, stored = bits(problem, [3, 4]), pickle.dumps(problem)
    loaded = pickle.loads(stored)
    assert bits(loaded, [3, 4]) == expected and loaded.strategy.replicas == 5
    assert b"autodiff." not in stored


def test_pickle_of_format_1_still_opens():
    problem = pickle.loads(Path(__file__).with_name("sharded_format_1.pickle").read_bytes())
    value, gradient = problem.logdensity_and_gradient([3, 4])
    assert (value, gradient.tolist()) == (128, [12, 23])


def test_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 99"):
        portable().__setstate__(portable().__reduce__()[2] | {"format": 99})


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"loglikelihood": 1}, TypeError, "loglikelihood"),
        ({"logprior": 1}, TypeError, "logprior"),
        ({"strategy": 2}, TypeError, "strategy"),
        ({"shards": {"y": [1.0]}}, TypeError, "shards"),
        ({"shards": 4}, TypeError, "shards"),
        ({"shards": []}, ValueError, "at least one"),
        ({"dimension": 0}, ValueError, "dimension"),
        ({"dimension": 2}, ValueError, "shape"),
        ({"loglikelihood": np.multiply, "shards": [np.ones(2)]}, ValueError, "scalar"),
    ],
)
def test_misuse(change, kind, message):
    options = {"loglikelihood": squares, "shards": [1.0], "dimension": 1} | change
    with pytest.raises(kind, match=message):
        ad.ShardedLogDensity(**options).logdensity_and_gradient([0.0])


def test_loading_beside_other_data_warns_once():
    problem = portable()
    problem.logdensity(np.ones(problem.dimension))
    rebuild, arguments, state = problem.__reduce__()
    for term in state["terms"]:
        term["value"] = term["value"] + 1
    with pytest.warns(ad.StaleDataWarning) as caught:
        rebuild(*arguments).__setstate__(state)
    assert len(caught) == 1
