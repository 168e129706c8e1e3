"""`optimize` and `laplace`, against closed forms."""

import math
import pathlib
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import autodiff as ad
from autodiff import constraints as c

CENTRE, SCALES = np.array([3e4, -1e-4, 2.0]), np.array([1e3, 1e-5, 1.0])
CORRELATION = np.array([[1, 0.99, 0.2], [0.99, 1, 0.1], [0.2, 0.1, 1]])
PRECISION = np.linalg.inv(CORRELATION) / np.outer(SCALES, SCALES)


def student(x, centre=CENTRE):
    """Its mode is the centre, where its Hessian is minus `PRECISION`."""
    return -5 * np.log1p((x - centre) @ PRECISION @ (x - centre) / 10)


class ByHand:
    dimension = 3

    def logdensity_and_gradient(self, x):
        pull = PRECISION @ (x - CENTRE)
        return student(x), -pull / (1 + (x - CENTRE) @ pull / 10)


class WithHessian(ByHand):
    def logdensity_gradient_and_hessian(self, x):
        return *self.logdensity_and_gradient(x), ad.hessian(student, x)


class Doubled(ad.ADGradient):
    """The Hessian that it inherits is not that of its density."""

    def logdensity_and_gradient(self, x):
        value, gradient = super().logdensity_and_gradient(x)
        return 2 * value, 2 * gradient


@ad.primitive(
    vjp=lambda w, value, x: (w * ByHand().logdensity_and_gradient(np.frombuffer(x.tobytes()))[1],)
)
def opaque(x):
    return student(x)


PROBLEMS = {
    "function": lambda: student,
    "object": lambda: types.SimpleNamespace(logdensity=student, dimension=3),
    "args": lambda: ad.ADGradient(student, dimension=3, args=(0 * CENTRE,)).with_args(CENTRE),
    "preallocated": lambda: ad.ADGradient(student, dimension=3, preallocate=True),
    "sharded": lambda: ad.ShardedLogDensity(lambda x, w: w * student(x), [0.3, 0.7], dimension=3),
    "by hand": ByHand,
    "with a Hessian": WithHessian,
    "subclass": lambda: Doubled(lambda x: student(x) / 2, dimension=3),
    "primitive": lambda: lambda x: opaque(x),
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_every_kind_of_problem_gives_the_mode_and_the_covariance_at_any_scale(kind):
    problem = PROBLEMS[kind]()
    mode = ad.optimize(problem, dimension=3, seed=1)
    assert mode.success and mode.logdensity == pytest.approx(0, abs=1e-15)
    assert_allclose((mode["x"] - CENTRE) / SCALES, 0, atol=1e-8)
    # With one seed, the draws are a linear map of those for a standard normal.
    noise = ad.laplace(lambda x: -x @ x / 2, dimension=3, draws=9, seed=2).positions[0]
    result = ad.laplace(problem, dimension=3, draws=9, seed=2)
    root = np.linalg.lstsq(noise, (result["x"][0] - CENTRE) / SCALES)[0]
    assert_allclose(root.T @ root, CORRELATION, atol=1e-6)
    assert_allclose(result.stats["lp"][0], list(map(student, result["x"][0])))


def test_the_mode_is_the_users_unless_the_jacobian_is_asked_for():
    counts, scatter = np.array([2.0, 5.0, 1.0]), np.array([[2.0, 0.5], [0.5, 1.0]])

    def logp(counts, weights, spread):
        return counts @ np.log(weights) + stats.wishart.logpdf(spread, 7, scatter)

    model = ad.TransformedLogDensity(logp, {"weights": c.Simplex(3), "spread": c.Covariance(2)})
    density = ad.ADGradient(model, args=(counts,))
    mode = ad.optimize(density, seed=0)
    assert_allclose(mode["weights"], counts / 8, rtol=1e-9)
    assert_allclose(mode["spread"], 4 * scatter, rtol=1e-9)
    assert mode.logdensity == pytest.approx(logp(counts, **mode))
    assert_allclose(model.unconstrain(mode), mode.position, atol=1e-12)
    other = ad.optimize(density, jacobian=True, init=mode)
    assert_allclose(other["weights"], (counts + 1) / 11, rtol=1e-9)
    assert other.logdensity == pytest.approx(density.logdensity(other.position))


def test_the_normal_is_in_unconstrained_space_and_is_a_whole_result():
    model = ad.TransformedLogDensity(lambda rate: 24 * np.log(rate) - rate, {"rate": c.Positive()})
    result = ad.laplace(model, draws=4000, seed=1)
    assert stats.kstest(np.log(result["rate"][0]), stats.norm(np.log(25), 0.2).cdf).pvalue > 0.01
    again = pickle.loads(pickle.dumps(ad.laplace(model, draws=4000, seed=1)))
    assert np.array_equal(again.positions, result.positions)
    assert again.summary()["mean"] == pytest.approx([result.map(lambda rate: rate).mean()])
    assert "rate" in repr(again)


def test_init_chooses_among_modes():
    for side in (-1, 1):
        mode = ad.optimize(lambda x: -((x[0] ** 2 - 1) ** 2), dimension=1, init=[0.8 * side])
        assert mode["x"] == pytest.approx([side])


@pytest.mark.parametrize(
    "log",
    [np.log, math.log, lambda t: np.log(t) if t > 0 else -np.inf],
    ids=["nan", "error", "inf"],
)
def test_the_search_backs_away_from_where_the_density_is_undefined(log):
    mode = ad.optimize(lambda x: log(x[0]) - 1e3 * x[0], dimension=1, init=[0.5])
    assert mode.success and mode["x"] == pytest.approx([1e-3], rel=1e-8)


def test_other_errors_reach_the_caller():
    def f(x):
        if x[0] > 1:
            raise ValueError("must be finite, says the user")
        return x[0]

    with pytest.raises(ValueError, match="says the user"):
        ad.optimize(f, dimension=1, init=[0.0])
    with pytest.raises(np.linalg.LinAlgError):
        ad.optimize(lambda x: np.linalg.cholesky(np.diag(x))[0, 0], dimension=1, init=[-1.0])


@pytest.mark.parametrize(
    ("f", "init", "success", "message"),
    [
        (lambda x: -((x[0] + x[1]) ** 2), None, True, r"negative definite.* x\[0\], x\[1\]"),
        (lambda x: -((x[0] * x[1] - 2) ** 2), None, True, "negative definite"),
        (lambda x: -(x[0] ** 2), None, True, r"negative definite.* of x\[1\]\."),
        (lambda x: -(x[0] ** 4) - x[1] ** 2, None, True, r"negative definite.* of x\[0\]\."),
        (lambda x: special.log_expit(x[0]) - x[1] ** 2, None, True, "negative definite"),
        (lambda x: x[0] * x[1], [0.0, 0.0], False, "(?s)negative definite.*saddle"),
        (lambda x: x @ x, None, False, "negative definite"),
        (lambda x: x[0] / 2 - x[1] ** 2, None, False, "negative definite"),
        (lambda x: 1e-7 * x[0] - x[1] ** 2, None, False, "negative definite"),
        (lambda x: 1e-4 * x[0] - (x[0] - x[1]) ** 2, None, False, "negative definite"),
        (lambda x: np.log1p(x[0] ** 2) / 10 - x[1] ** 2, None, False, "negative definite|no mode"),
        (lambda x: -x[0] - np.exp(-x[0]) * x[1] ** 2, None, False, "negative definite|no mode"),
        (lambda x: -x @ x - 9 * abs(x[0] - 1), None, False, "no mode.*kink"),
        (lambda x: -x @ x if x[0] > 1 else -np.inf, None, False, "no mode.*edge"),
    ],
)
def test_without_a_proper_maximum_there_is_no_normal(f, init, success, message):
    mode = ad.optimize(f, dimension=2, init=init, seed=3)
    assert mode.success is success and mode.message != "Converged to a maximum."
    with pytest.raises(ValueError, match=message):
        ad.laplace(f, dimension=2, init=init, seed=3)


@pytest.mark.parametrize(
    ("constraint", "mode", "widths"),
    [
        (c.Interval(0, 1, 5), [0.97, 0.01, 0.5, 0.999, 0.2], [1e-3, 0.1, 1, 0.01, 1e-4]),
        (c.Positive(5), [1e-3, 0.1, 50, 3e3, 0.2], [1e-3, 0.1, 1, 0.1, 1]),
        (c.Ordered(5), [-30, -29.9, 0, 0.01, 50], 1.0),
    ],
    ids=["interval", "positive", "ordered"],
)
def test_a_search_that_overshoots_to_a_bound_comes_back(constraint, mode, widths):
    model = ad.TransformedLogDensity(
        lambda p: -np.sum(((p - mode) / widths) ** 2), {"p": constraint}
    )
    density = ad.ADGradient(model)
    for seed in range(8):
        found = ad.optimize(density, seed=seed)
        assert found.success and found["p"] == pytest.approx(mode, abs=1e-5)


def test_a_start_where_the_slope_has_underflowed_is_no_maximum():
    model = ad.TransformedLogDensity(lambda p: -((p - 0.5) ** 2), {"p": c.Positive()})
    assert ad.optimize(model, init=[-800.0])["p"] == pytest.approx(0.5)


def test_the_neck_of_a_funnel_is_no_maximum():
    def logp(tau, z):
        return stats.norm.logpdf(z, 0, tau).sum() - tau - np.sum((z - 1) ** 2) / 100

    density = ad.ADGradient(ad.TransformedLogDensity(logp, {"tau": c.Positive(), "z": c.Real(5)}))
    assert not any(ad.optimize(density, seed=seed).success for seed in range(3))


def test_a_mode_without_names_serves_as_init():
    def f(x):
        return -((x[0] ** 2 - 1) ** 2)

    for side in (-1, 1):
        mode = ad.optimize(f, dimension=1, init=[0.8 * side])
        assert ad.optimize(f, dimension=1, init=mode, seed=0)["x"] == pytest.approx([side])


def test_a_parameter_without_a_prior_is_named():
    model = ad.TransformedLogDensity(lambda a, b: -a @ a, {"a": c.Real(2), "b": c.Positive()})
    with pytest.raises(ValueError, match=r"direction of b\. Look for a missing prior"):
        ad.laplace(model, seed=1)


def test_a_large_problem_needs_no_hessian():
    rates = np.linspace(1, 50, 10_000)
    mode = ad.optimize(lambda x: np.sum(rates * x - np.exp(x)), dimension=len(rates), seed=1)
    assert mode.success
    assert_allclose(mode["x"], np.log(rates), atol=1e-4)
    scales = np.append(np.full(1499, 1e-6), 1e3)
    mode = ad.optimize(lambda x: -np.sum((x / scales - 3) ** 2), dimension=1500, seed=1)
    assert mode.success and np.allclose(mode["x"] / scales, 3, atol=1e-3)
    assert not ad.optimize(lambda x: x[0] - x[1:] @ x[1:], dimension=2000, seed=1).success


def test_a_stored_mode_opens():
    stored = pickle.loads(pathlib.Path(__file__).with_name("mode_2.pickle").read_bytes())
    fresh = pickle.loads(pickle.dumps(ad.optimize(lambda x: 1 - x @ x, dimension=1, init=[0.0])))
    for mode in (stored, fresh):
        assert (mode.success, mode.logdensity, dict(mode), mode.position) == (True, 1, {"x": 0}, 0)
        assert repr(mode) == "Converged to a maximum. The log density is 1.\nx = [0.]"
