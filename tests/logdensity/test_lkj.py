"""The LKJ density of a Cholesky factor."""

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import autodiff as ad
from autodiff.constraints import CholeskyCorrelation, Positive


def factors(n, *batch):
    constraint = CholeskyCorrelation(n)
    return constraint.constrain(np.random.default_rng(n).normal(0, 0.6, (*batch, constraint.size)))


@pytest.mark.parametrize("eta", [0.3, 1.0, 4.5])
def test_one_correlation_has_a_beta_distribution(eta):
    lower = factors(2, 5)
    expected = stats.beta.logpdf(lower[:, 1, 0], eta, eta, loc=-1, scale=2)
    np.testing.assert_allclose(ad.lkj_cholesky_logpdf(lower, eta), expected)


def test_it_integrates_to_one():
    grid = np.linspace(-7, 7, 49)
    x, constraint = np.stack(np.meshgrid(grid, grid, grid), axis=-1), CholeskyCorrelation(3)
    total = np.exp(
        ad.lkj_cholesky_logpdf(constraint.constrain(x), 1.7) + constraint.log_jacobian(x)
    )
    for _ in range(3):
        total = integrate.trapezoid(total, grid)
    assert total == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize("n", [1, 4, 7])
@pytest.mark.parametrize("eta", [0.5, 1.0, 30.0])
def test_it_is_the_density_of_the_matrix_in_other_variables(n, eta):
    """The constant comes from a vine of partial correlations, each with a beta distribution."""
    constant = 0
    for level in range(1, n):
        a = mpmath.mpf(eta) + (n - 1 - level) / 2
        constant += (n - level) * mpmath.log(2 ** (2 * a - 1) * mpmath.beta(a, a))
    lower, below = factors(n), np.tril_indices(n, -1)

    def correlations(entries):
        factor = np.zeros((n, n))
        factor[below] = entries
        factor = factor + np.diag(np.sqrt(1 - np.sum(factor**2, axis=1)))
        return (factor @ factor.T)[below]

    stretch = np.linalg.slogdet(ad.jacobian(correlations, lower[below]))[1] if n > 1 else 0
    expected = (eta - 1) * np.linalg.slogdet(lower @ lower.T)[1] - float(constant) + stretch
    assert ad.lkj_cholesky_logpdf(lower, eta) == pytest.approx(expected, rel=1e-10)


def test_one_record_serves_every_factor_and_eta():
    calls = []

    def logp(factor, eta):
        calls.append(None)
        return ad.lkj_cholesky_logpdf(factor, eta)

    model = ad.TransformedLogDensity(logp, {"factor": CholeskyCorrelation(3), "eta": Positive()})
    config, x = ad.GradientConfig(model.logdensity, np.zeros(4)), np.array([0.4, -2, 1, 0.7])
    calls.clear()
    gradient = config.gradient(x)
    assert config.value([0, 0, 800, 1]) == -np.inf
    assert not calls
    slopes = [(model.logdensity(x + h) - model.logdensity(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)


def test_eta_broadcasts_with_the_leading_axes():
    lower, etas = factors(3, 2), np.array([[1.0], [2.0], [3.0]])
    expected = [[ad.lkj_cholesky_logpdf(one, eta) for one in lower] for [eta] in etas]
    np.testing.assert_allclose(ad.lkj_cholesky_logpdf(lower, etas), expected)


@pytest.mark.parametrize(
    ("factor", "eta", "message"),
    [
        ([[1, 0.5], [0.5, 1]], 2, "cholesky"),
        ([[0.8, 0.6], [0, 1]], 2, "lower triangular"),
        ([[1, 0], [0.6, -0.8]], 2, "positive diagonal"),
        (np.ones((2, 3)), 2, "shape"),
        (np.eye(2), 0, "eta"),
    ],
)
def test_what_is_outside_the_support_is_refused(factor, eta, message):
    with pytest.raises(ValueError, match=message):
        ad.lkj_cholesky_logpdf(factor, eta)
