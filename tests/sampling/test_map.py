"""`SamplingResult.map`, against a plain loop over the draws."""

import functools
import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("error")

Y = np.array([0.5, -1.0, 2.0])
FRAME = pd.DataFrame({"y": Y, "group": [2, 0, 2]})


def result_with(chains, draws):
    normal = np.random.default_rng(0).normal(size=(3, 100, 8))[:chains, :draws]
    variables = {
        "mu": normal[..., 0],
        "sigma": np.exp(normal[..., 1]),
        "z": normal[..., 2:].reshape(chains, draws, 2, 3),
    }
    return ad.SamplingResult._of(normal, variables=variables, stats={})


RESULT = result_with(3, 100)


def looped(fn, names, result=RESULT):
    return np.array(
        [
            [
                fn(**{name: result[name][chain, draw].copy() for name in names})
                for draw in range(100)
            ]
            for chain in range(3)
        ]
    )


def writes(z):
    z[0] += 1
    return z


def by_loop(mu, sigma):
    terms = np.zeros(3)
    for i, y in enumerate(Y):
        terms[i] = -math.log(sigma) if y > mu else math.exp(mu)
    return terms


CASES = {
    "density": lambda mu, sigma: stats.norm.logpdf(Y, mu, sigma),
    "scalar": lambda sigma: sigma**2,
    "matrix": lambda z, mu: z.T @ z + mu,
    "itself": lambda z: z,
    "constant": lambda mu: 2.5,
    "empty": lambda z: z[:0],
    "list": lambda mu, sigma: [mu, sigma, 1],
    "branch": lambda mu, z: z[0] if mu > 0 else z[1] ** 2,
    "truth": lambda mu, z: z > mu,
    "one truth": lambda mu: mu > 0,
    "index": lambda z: z[0].argmax(),
    "ranks": lambda z: np.argsort(z.ravel()),
    "many paths": lambda mu: math.factorial(int(5 * abs(mu))),
    "large integer": lambda mu: 2**60 + int(mu > 0),
    "integer at first": lambda mu: 0 if mu == RESULT["mu"][0, 0] else mu,
    "complex": lambda mu: np.exp(1j * mu),
    "text": lambda mu: "up" if mu > 0 else "down",
    "series": lambda z: FRAME.y - z[0][FRAME.group],
    "factor": lambda z: np.linalg.cholesky(z @ z.T + np.eye(2)),
    "writes": writes,
    "loop": by_loop,
}


@pytest.mark.parametrize("case", CASES)
def test_it_equals_a_loop(case):
    fn, before = CASES[case], RESULT["z"].copy()
    expected = looped(fn, fn.__code__.co_varnames[: fn.__code__.co_argcount])
    found = RESULT.map(fn)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype == float:
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
    else:
        assert np.array_equal(found, expected)
    assert np.array_equal(RESULT["z"], before)


def test_a_dict_is_replayed_and_gives_a_dict():
    calls = []

    def fn(mu, z):
        calls.append(None)
        parts = {"sum": z.sum(axis=0) + mu, "sign": mu > 0}
        return parts if mu > 0 else dict(reversed(parts.items()))

    found = RESULT.map(fn)
    assert len(calls) < 10
    np.testing.assert_allclose(found["sum"], RESULT["z"].sum(axis=2) + RESULT["mu"][..., None])
    assert found["sign"].dtype == bool and np.array_equal(found["sign"], RESULT["mu"] > 0)


def test_it_passes_what_is_named():
    def scaled(sigma, *, factor=2.0, mu=None):
        return factor * sigma + mu

    mu, sigma = RESULT["mu"], RESULT["sigma"]
    np.testing.assert_allclose(RESULT.map(scaled), 2 * sigma + mu)
    np.testing.assert_allclose(RESULT.map(functools.partial(scaled, factor=3)), 3 * sigma + mu)
    np.testing.assert_allclose(RESULT.map(functools.partial(scaled, mu=1.0)), 2 * sigma + 1)
    assert list(RESULT.map(lambda **everything: everything)) == ["mu", "sigma", "z"]
    labelled = RESULT.assign(label=(mu > 0).astype(int))
    assert np.array_equal(labelled.map(lambda label: Y[label]), np.where(mu > 0, Y[1], Y[0]))


def test_each_draw_has_a_stream_of_its_own():
    def fn(mu, rng):
        return rng.normal(mu, size=4) - mu

    noise = RESULT.map(fn, seed=1)
    assert len(np.unique(noise)) == noise.size
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.array_equal(result_with(2, 30).map(fn, seed=1), noise[:2, :30])
    assert not np.array_equal(RESULT.map(fn, seed=2), noise)
    assert not np.array_equal(RESULT.map(fn), RESULT.map(fn))
    assert RESULT.map(lambda rng: rng.poisson(3), seed=1).dtype.kind == "i"


def test_what_cannot_be_replayed_runs_in_python():
    def fn(sigma):
        return special.mathieu_a(1, sigma)

    with pytest.warns(ad.PerformanceWarning, match="mathieu_a") as caught:
        assert np.array_equal(RESULT.map(fn), looped(fn, ["sigma"]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("source", ["own", "bound", "global", "scipy", "python", "new", "frozen"])
def test_a_captured_generator_is_not_frozen_even_if_its_draws_seldom_differ(source):
    own = np.random.default_rng(1)
    frozen = stats.uniform()
    frozen.random_state = np.random.default_rng(1)
    seeds = itertools.count(4)
    draw = {
        "new": lambda: np.random.default_rng(next(seeds)).random(),
        "frozen": lambda: frozen.rvs(),
        "bound": own.random,
        "python": random.random,
        "own": lambda: own.random(),
        "global": lambda: np.random.random(),
        "scipy": lambda: stats.uniform.rvs(),
    }[source]
    with pytest.warns(ad.PerformanceWarning, match="random"):
        found = RESULT.map(lambda mu: mu + (draw() < 0.1)) - RESULT["mu"]
    assert 0 < found.mean() < 0.3


def test_data_that_a_constructor_has_simulated_is_replayed():
    class Model:
        def __init__(self):
            self.y = np.random.default_rng(0).normal(size=3)

        def residuals(self, mu):
            return self.y - mu

    model = Model()
    assert np.array_equal(RESULT.map(model.residuals), model.y - RESULT["mu"][..., None])


@pytest.mark.parametrize("size", [9, 70_000], ids=["small", "tiled"])
@pytest.mark.parametrize(
    "part", [slice(None), slice(2, -3), slice(None, None, -1), slice(1, None, 2), 4], ids=str
)
def test_a_result_may_be_any_part_of_an_array(part, size):
    data, few = np.linspace(0, 1, size), result_with(2, 3)
    expected = np.exp(few["mu"][..., None] * data)[..., part]
    assert np.allclose(few.map(lambda mu: np.exp(mu * data)[part]), expected, rtol=1e-14, atol=0)


def test_the_result_shares_no_memory_with_the_draws():
    assert np.array_equal(found := RESULT.map(lambda z: z), RESULT["z"])
    assert not np.shares_memory(found, RESULT["z"])


def test_an_exception_at_any_draw_reaches_the_caller():
    largest = RESULT["mu"].max()
    with pytest.raises(ValueError, match=r"math domain|positive input"):
        RESULT.map(lambda mu: math.log(largest - mu))


@pytest.mark.parametrize(
    ("fn", "error", "text"),
    [
        (lambda nu: nu, TypeError, r"needs 'nu'.*\['mu', 'sigma', 'z'\]"),
        (lambda mu, /: mu, TypeError, "by keyword"),
        (lambda *args: 0, TypeError, "must name"),
        (lambda z: np.ma.masked_less(z, 0), TypeError, "mask would be lost"),
        (lambda mu: None, TypeError, "must return"),
        (lambda z, mu: z if mu > 0 else z.T, ValueError, "same shapes"),
        (lambda mu, rng: {str(mu > 0): 1}, ValueError, "same shapes"),
    ],
)
def test_a_bad_function_is_named(fn, error, text):
    with pytest.raises(error, match=text):
        RESULT.map(fn)
