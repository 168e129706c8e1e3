"""Known distributions, sampled with the defaults, to within Monte Carlo error."""

import math

import numpy as np
import pytest
from scipy import stats

import autodiff as ad
from autodiff.sampling import diagnostics

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")


def assert_follows(draws, law, least_ess=1000):
    """Each column has the deciles of `law`, within 4.5 Monte Carlo errors that are small."""
    columns = draws.reshape(*draws.shape[:2], -1).transpose(2, 0, 1)
    assert diagnostics.ess_bulk(columns).min() > least_ess
    for share in (0.1, 0.3, 0.5, 0.7, 0.9):
        below = (columns < law.ppf(share)).astype(float)
        assert (abs(below.mean(axis=(1, 2)) - share) < 4.5 * diagnostics.mcse_mean(below)).all()


def normal_with(factor, mean=0.0):
    inverse = np.linalg.inv(factor)
    return lambda x: -0.5 * np.sum((inverse @ (x - mean)) ** 2)


def test_a_long_run_has_no_visible_bias():
    result = ad.sample(lambda x: np.sum(2 * x - np.exp(x)), dimension=2, draws=100_000, seed=0)
    assert_follows(result["x"], stats.loggamma(2), least_ess=100_000)


@pytest.mark.parametrize("adaptation", ["auto", "diagonal", "low_rank"])
def test_a_badly_scaled_normal(adaptation):
    scale = np.logspace(-6, 6, 7)
    mean = 30 * scale
    result = ad.sample(
        normal_with(np.diag(scale), mean), dimension=7, seed=1, adaptation=adaptation
    )
    assert_follows((result["x"] - mean) / scale, stats.norm)
    assert result.stats["n_steps"].mean() < 8


@pytest.mark.parametrize("adaptation", ["auto", "low_rank"])
def test_a_strongly_correlated_normal(adaptation):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8))).Q
    factor = np.logspace(-2, 2, 8)[:, None] * rotation * np.logspace(-3, 1, 8)
    result = ad.sample(normal_with(factor, 5.0), dimension=8, seed=2, adaptation=adaptation)
    assert_follows((result["x"] - 5) @ np.linalg.inv(factor).T, stats.norm)
    assert result.stats["n_steps"].mean() < 12


def test_a_diagonal_metric_is_right_but_slower_on_a_correlated_normal():
    factor = np.linalg.cholesky([[1, 0.98], [0.98, 1]])
    diagonal, auto = (
        ad.sample(normal_with(factor), dimension=2, seed=3, draws=4000, adaptation=adaptation)
        for adaptation in ("diagonal", "auto")
    )
    assert_follows(diagonal["x"] @ np.linalg.inv(factor).T, stats.norm)
    assert diagonal.stats["n_steps"].mean() > 2 * auto.stats["n_steps"].mean()


def test_one_wide_direction_among_many_narrow_ones():
    n = 80

    def f(x):
        return -0.5 * (np.sum((x - np.mean(x)) ** 2) + n * np.mean(x) ** 2 / 200**2)

    result = ad.sample(f, dimension=n, chains=2, seed=4)
    assert_follows(result["x"].mean(axis=-1), stats.norm(scale=200 / math.sqrt(n)))


def test_a_student_t():
    result = ad.sample(lambda x: -2.5 * np.sum(np.log1p(x**2 / 4)), dimension=3, seed=5)
    assert_follows(result["x"], stats.t(4))


@pytest.mark.parametrize("outside", [-np.inf, np.nan])
def test_a_truncated_normal(outside):
    def f(x):
        return -0.5 * np.sum(x**2) if x[0] > 0.5 else outside

    result = ad.sample(f, dimension=2, draws=5000, seed=6)
    assert result["x"][..., 0].min() > 0.5
    assert_follows(result["x"][..., 0], stats.truncnorm(0.5, np.inf))
    assert_follows(result["x"][..., 1], stats.norm)


def test_densities_whose_gradient_says_nothing_of_their_scale():
    def f(x):
        return -300 * x[1] - x[2] ** 2 / 2 if 0 < x[0] < 50 and x[1] > 0 else -np.inf

    result = ad.sample(f, dimension=3, draws=10_000, seed=7)
    for index, law in enumerate([stats.uniform(0, 50), stats.expon(scale=1 / 300), stats.norm]):
        assert_follows(result["x"][..., index], law, least_ess=400)


def test_constrained_parameters():
    def logp(weights, pair, factor):
        lkj = 3 * np.log(factor[1, 1]) + 2 * np.log(factor[2, 2])  # with shape 2
        return np.sum([0, 1, 4] * np.log(weights)) - np.sum(pair**2) / 2 + lkj

    c = ad.constraints
    layout = {"weights": c.Simplex(3), "pair": c.Ordered(2), "factor": c.CholeskyCorrelation(3)}
    result = ad.sample(ad.TransformedLogDensity(logp, layout), seed=8)
    correlation = result["factor"] @ result["factor"].swapaxes(-1, -2)
    assert_follows(result["weights"][..., 1], stats.beta(2, 6))
    assert_follows(stats.norm.cdf(result["pair"][..., 1]), stats.beta(2, 1))
    assert_follows(correlation[..., [1, 2, 2], [0, 0, 1]], stats.beta(2.5, 2.5, loc=-1, scale=2))


@pytest.mark.parametrize("target", [0.6, 0.8, 0.95])
def test_the_step_size_meets_the_target_and_then_stays(target):
    result = ad.sample(lambda x: -0.5 * x @ x, dimension=20, seed=9, target_accept=target)
    assert result.stats["acceptance_rate"].mean() == pytest.approx(target, abs=(1 - target) / 5)
    assert not np.ptp(result.stats["step_size"], axis=1).any()


def test_a_chain_that_meets_blow_ups_takes_more_care_and_stays_exact():
    def funnel(x):
        return -2 * x[0] ** 2 - 3 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-2 * x[0])

    result = ad.sample(funnel, dimension=4, draws=20_000, seed=10)
    assert result.stats["acceptance_rate"].mean() > 0.83
    assert np.ptp(result.stats["step_size"], axis=1).any()
    assert_follows(result["x"][..., 0], stats.norm(scale=0.5), least_ess=10_000)
