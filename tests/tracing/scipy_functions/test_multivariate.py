"""The multivariate distributions of scipy.stats."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import special, stats
from tracing.scipy_functions.oracle import (
    check,
    check_raises,
    check_refused,
    check_values,
    registered,
)

import autodiff as ad
from autodiff.library.scipy_functions.stats.multivariate import methods_of

pytestmark = pytest.mark.filterwarnings("ignore:Some rows of `p`")

A = np.array([[3.0, 0.5, -0.8], [0.9, 2.0, 0.3], [-0.4, 0.7, 4.5]])
COV = (A + A.T) / 2
POINTS = np.random.default_rng(0).standard_normal((2, 4, 3))
COUNTS = np.array([[2, 0, 3], [1, 3, 1]])
mvn = stats.multivariate_normal

#: Each gives pairs of a point and parameters.
CASES = {
    "multivariate_normal": lambda a: [
        (a[0], (a[1], a)),
        (POINTS, (None, a)),
        (a, (POINTS[0, 0], COV)),
        (a[:1], (a[1], np.diag([1.0, 2, 3]))),
        (POINTS[0], (a[0], np.diag(a))),
        (POINTS[0], (a[0], a[0, 0])),
        (a[0], (a[0, 1], a[0, 0])),
        (a[0, 1], ()),
        (a[0, 1], (a[0], COV)),
        (a, (a[0], stats.Covariance.from_precision(COV))),
        (a, (None, stats.Covariance.from_diagonal([1.0, 2, 3]))),
    ],
    "multivariate_t": lambda a: [
        (POINTS[0], (a[0], a, a[2, 2])),
        (a, (POINTS[0, 0], COV, 4)),
        (a[0], (a[0, 1], a[0, 0])),
    ],
    "dirichlet": lambda a: [
        (special.softmax(a[0]), (np.diag(a),)),
        (a[1, 2:] * [1, 0.5], ([1.0, 0.5, 3.0],)),
        (special.softmax(a[:, :2], axis=0), (np.exp(a[1]),)),
        (np.array([0.2, 0.3, 0.5]), (np.diag(a),)),
    ],
    "multinomial": lambda a: [
        (COUNTS, (5, special.softmax(a[0]))),
        (COUNTS[0], ([5, 5], special.softmax(a[:2], axis=1))),
    ],
    "dirichlet_multinomial": lambda a: [(COUNTS, (np.diag(a), 5)), (COUNTS[0], (np.exp(a), 5))],
    "wishart": lambda a: [
        (a @ a.T / 3, (a[2, 2], a)),
        (a, (5, COV)),
        (np.stack([COV, a + a.T], axis=-1), (4, np.diag(a))),
        (np.diag(a), (3, a[0, 0])),
    ],
}
CASES["invwishart"] = CASES["wishart"]


def test_every_distribution_has_a_case():
    univariate = (stats.rv_continuous, stats.rv_discrete)
    names = {name for name in registered(stats) if not isinstance(vars(stats)[name], univariate)}
    assert names == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_distribution(name):
    dist, (log, plain) = getattr(stats, name), methods_of(name)

    def f(a):
        results = []
        for x, parameters in CASES[name](a):
            results += [getattr(dist, log)(x, *parameters), getattr(dist(*parameters), plain)(x)]
        return results

    check(f, A)


def test_keywords():
    def f(a):
        frozen = mvn(cov=a, mean=a[0], seed=1, allow_singular=True)
        return (
            frozen.logpdf(x=POINTS),
            mvn.pdf(x=a[0], cov=COV),
            stats.dirichlet(alpha=a[1]).pdf([0.2, 0.3]),
        )

    check(f, A)


@pytest.mark.parametrize(
    ("error", "bad"),
    [
        (ValueError, -COV),
        (ValueError, np.where(np.tri(3), COV, nan)),
        (np.linalg.LinAlgError, np.ones((3, 3))),
        (np.linalg.LinAlgError, np.diag([1, 1, 2e-10])),
    ],
)
def test_a_bad_covariance_raises_as_in_scipy(error, bad):
    check_raises(error, lambda a: mvn.logpdf(POINTS, cov=a), COV, bad)
    check_raises(error, lambda a: mvn(cov=a).logpdf(POINTS), COV, bad)


def test_a_bad_variance_raises_as_in_scipy():
    def f(variances):
        return mvn.logpdf(POINTS, np.zeros(3), variances)

    check_raises(ValueError, f, np.ones(3), [1, -1, 1])
    check_raises(np.linalg.LinAlgError, f, np.ones(3), [1, 0, 1])


def test_a_covariance_that_scipy_only_just_accepts():
    check_values(lambda a: mvn.logpdf(POINTS, cov=a), COV, np.diag([1, 1, 3e-10]))


@pytest.mark.parametrize(
    "bad", [[0.5, 0.6, 1, 1], [-0.5, 1.5, 1, 1], [0.5, 0.5, 0, 1], [0, 1, 0.5, 1]]
)
def test_dirichlet_raises_as_in_scipy(bad):
    check_raises(ValueError, lambda x: stats.dirichlet.logpdf(x[:2], x[2:]), [0.5, 0.5, 2, 2], bad)


def test_multinomial_at_its_edges():
    counts = [[2, 0, 3], [0, 0, 5], [1, 1, 1], [-1, 3, 3], [0.5, 1.5, 3]]
    points = [0.25, 0, 0.75], [-0.25, 0.5, 0.75], [0.2, 0.3, 0.4], [0.7, 0.6, 0.1]
    check_values(lambda p: stats.multinomial.logpmf(counts, 5, p), [0.25, 0.25, 0.5], *points)


def test_multinomial_with_a_tiny_last_probability():
    x = np.array([0.0, 1.0, -60.0])
    gradient = ad.gradient(lambda x: stats.multinomial.logpmf([2, 0, 3], 5, special.softmax(x)), x)
    assert_allclose(gradient, [2, 0, 3] - 5 * special.softmax(x), 1e-13)


def test_multivariate_t_with_infinite_degrees_of_freedom():
    value, _ = ad.value_and_gradient(lambda x: stats.multivariate_t.logpdf(x, None, COV, inf), A[0])
    assert_allclose(value, mvn.logpdf(A[0], cov=COV), 1e-13)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: mvn.logpdf(a[0], cov=np.ones((3, 3)), allow_singular=True), "singular"),
        (lambda a: mvn.logpdf(A[0], cov=a * 0 + 1, allow_singular=True), "singular"),
        (lambda a: mvn.cdf(a[0], cov=COV), "cdf has no"),
        (lambda a: stats.multinomial.logpmf(a[0], 3, [0.2, 0.3, 0.5]), "counts"),
    ],
)
def test_refusal(f, words):
    check_refused(f, A, words)


def _factor(a):
    return stats.Covariance.from_cholesky(np.tril(a) / 4 + np.eye(3))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: stats.matrix_normal.logpdf(a, A),
        lambda a: mvn(a[0], COV + a @ a.T).entropy(),
        lambda a: mvn(a[0]).mean,
        lambda a: stats.dirichlet(np.exp(a[0])).var(),
        lambda a: mvn.logpdf(A[0], cov=_factor(a)),
        lambda a: mvn.logpdf(a[0], a[1], _factor(a)),
        lambda a: mvn(cov=_factor(a)).logpdf(A),
        lambda a: mvn(a[0], _factor(a)).logpdf(a),
    ],
)
def test_what_has_no_form_of_ours_is_scipys_own(f):
    check(f, A)
