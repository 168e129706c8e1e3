"""`reject_errors`, against densities that return -inf themselves."""

import math
import pickle
import types
import warnings
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import autodiff as ad

OPTIONS = {"dimension": 1, "seed": 1, "warmup": 60, "draws": 60, "chains": 2}

#: Each raises where `s` is negative.
FAILURES = {
    "numpy": lambda s: np.linalg.cholesky(np.diag([s, 1.0]))[0, 0],
    "scipy": lambda s: linalg.cho_factor(np.diag([s, 1.0]))[0][0, 0],
    "math": lambda s: math.sqrt(s),
    "covariance": lambda s: stats.multivariate_normal.logpdf([0, 0], cov=np.diag([s, 1.0])),
    "support": lambda s: stats.dirichlet.logpdf([0.5, 0.5], [s, 1.0]),
    "solver": lambda s: optimize.brentq(lambda y: y - s, 0, 1e6),
}


def raising(failure):
    def f(x):
        return -(x[0] ** 2) / 2 + 0 * failure(x[0])

    return f


def walled(x):
    return -(x[0] ** 2) / 2 if x[0] > 0 else -np.inf


class Remote(Executor):
    def submit(self, fn, /, *args):
        fn, args = pickle.loads(pickle.dumps((fn, args)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(fn(*args))))
        return future


def run(problem, **options):
    """The result, and the warnings of rejections."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ad.sample(problem, **OPTIONS | options)
    return result, [str(one.message) for one in caught if "rejected" in str(one.message)]


@pytest.fixture(scope="module")
def expected():
    """The draws for `walled`, and how many points it was asked for outside its support."""
    outside = []

    def counting(x):
        outside.append(x[0] <= 0)
        return walled(x), -x

    result, _ = run(types.SimpleNamespace(logdensity_and_gradient=counting))
    return result.positions, sum(outside)


@pytest.mark.parametrize("kind", FAILURES)
def test_an_error_rejects_as_minus_infinity_does(kind, expected):
    positions, count = expected
    result, (message,) = run(raising(FAILURES[kind]), reject_errors=True)
    assert np.array_equal(result.positions, positions)
    assert message.startswith(f"{count} points were rejected") and f'"{kind}": lambda' in message


@pytest.mark.parametrize("route", ["own gradient", "processes", "resumed"])
def test_every_route_rejects_and_counts(route, expected):
    positions, count = expected
    problem, options = ad.ADGradient(raising(FAILURES["numpy"]), dimension=1), {}
    if route == "own gradient":
        problem = types.SimpleNamespace(logdensity_and_gradient=problem.logdensity_and_gradient)
    if route == "resumed":
        first, said = run(problem, reject_errors=True, draws=20)
        result, later = run(problem, resume=first, draws=40)
        said += later
    else:
        options = {"executor": Remote()} if route == "processes" else {}
        result, said = run(problem, reject_errors=True, **options)
    assert np.array_equal(result.positions, positions)
    assert sum(int(message.split()[0]) for message in said) == count


def test_without_the_option_the_error_has_the_values_and_names_it():
    def logp(scale):
        return -scale + math.log(3 - scale)

    model = ad.TransformedLogDensity(logp, {"scale": ad.constraints.Positive()})
    for init in None, {"scale": 1}, {"scale": 5}:
        with pytest.raises(ValueError, match=r"(?s)scale = [\d.]+.*reject_errors=True") as caught:
            ad.sample(model, seed=1, init=init)
        assert len(caught.value.__notes__) == 1


def test_errors_that_are_never_rejected():
    def mine(x):
        if x[0] > 1:
            raise np.linalg.LinAlgError("mine")
        return -(x[0] ** 2) / 2

    options = OPTIONS | {"reject_errors": True}
    with pytest.raises(np.linalg.LinAlgError, match=r"^mine$"):
        ad.sample(mine, init=[0.0], **options)
    with pytest.raises(ValueError, match="broadcast"):
        ad.sample(lambda x: np.sum(np.ones(2) * x + np.ones(3)) if x[0] > 0 else x[0], **options)
    with pytest.raises(np.linalg.LinAlgError):
        ad.sample(raising(FAILURES["numpy"]), init=[-1.0], **options)
    with pytest.raises(np.linalg.LinAlgError, match="None of 500 random starting points"):
        ad.sample(lambda x: FAILURES["numpy"](-np.exp(x[0])), **options)
    with pytest.raises(TypeError, match="reject_errors must"):
        ad.sample(walled, dimension=1, reject_errors="no")
