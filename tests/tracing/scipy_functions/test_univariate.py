"""The univariate distributions of scipy.stats. Every method of every family is tested."""

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from tracing.scipy_functions.oracle import check, check_refused, check_values

import autodiff as ad
from autodiff.library.scipy_functions.stats.discrete import DISCRETE
from autodiff.library.scipy_functions.stats.univariate import FAMILIES, methods_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

#: Shape parameters, where 2.5, 1.7 and so on will not do.
SHAPES = {
    "truncnorm": [-0.6, 1.7], "loguniform": [0.5, 4.0], "lognorm": [0.6], "bernoulli": [0.3],
    "binom": [7, 0.3], "betabinom": [7, 2.5, 1.7], "nbinom": [2.5, 0.4], "geom": [0.3],
}  # fmt: skip
PROBABILITIES = np.array([0.15, 0.3, 0.45, 0.6, 0.85])
MOMENTS, QUANTILES = ("mean", "var", "std"), ("ppf", "isf")


def shapes_of(name):
    return SHAPES.get(name, [2.5, 1.7][: getattr(stats, name).numargs])


def names_of(dist):
    return dist.shapes.split(", ") if dist.shapes else []


@pytest.mark.parametrize("name", FAMILIES)
def test_derivatives(name):
    dist, family, shapes = getattr(stats, name), FAMILIES[name], shapes_of(name)
    placing = [1] if name in DISCRETE else [0.4, 1.3]
    points = dist.ppf(PROBABILITIES, *shapes, *placing)

    def f(x):
        results = []
        for method in methods_of(name):
            given = [
                shape if label in family.counts else x[3 + k]
                for k, (label, shape) in enumerate(zip(names_of(dist), shapes, strict=True))
            ]
            where = placing if name in DISCRETE else [x[1], x[2]]
            point = PROBABILITIES * x[0] if method in QUANTILES else points * x[0]
            point = [] if method in MOMENTS else [points if name in DISCRETE else point]
            results.append(np.maximum(getattr(dist, method)(*point, *given, *where), -1e3))
        return results

    check(f, [1.0, 0.4, 1.3, *shapes], step=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_edges_and_invalid_parameters(name):
    """Everything that may be traced is, and one recording serves all the points."""
    dist, shapes = getattr(stats, name), shapes_of(name)
    low, high = dist.support(*shapes)
    points = np.array([-inf, low - 1, low, 0.5, 1, 2, high, high + 1, nan, -0.25])
    valid = [*shapes, 0.0] if name in DISCRETE else [*shapes, 0.0, 1.0]
    trials = [valid] + [
        [*valid[:k], wrong, *valid[k + 1 :]] for k in range(len(valid)) for wrong in (0, -1, nan)
    ]
    if name in DISCRETE:
        trials += [[*valid[:-2], edge, 0] for edge in (1, 1.5)]

    def f(x, points, *parameters):
        results = [
            getattr(dist, method)(*[points][: method not in MOMENTS], *parameters)
            for method in methods_of(name)
        ]
        return x * np.stack([result * np.ones(len(points)) for result in results])

    config = ad.JacobianConfig(f, 1.0, args=(np.ones(10), *map(float, valid)), check=False)
    for parameters in trials:
        parameters = [float(parameter) for parameter in parameters]
        expected, actual = f(1.0, points, *parameters), config.value(1.0, points, *parameters)
        for method, ours, scipys in zip(methods_of(name), actual, expected, strict=True):
            if method == "logcdf" and name in DISCRETE:
                # Beyond the support, SciPy's forgets that the parameters are invalid.
                scipys = scipys + 0 * expected[1, 4]
            assert_allclose(ours, scipys, 1e-10, 1e-13, err_msg=f"{method}{parameters}")


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - DISCRETE.keys()))
def test_constant_points_outside_the_support(name):
    dist, shapes = getattr(stats, name), shapes_of(name)
    points = np.array([-3.0, 0.0, 0.5, 1.0, 9.0, nan])
    check_values(lambda x: dist.logpdf(points, *shapes, scale=x), [1], [2], [0], [-1])


FROZEN = stats.gamma(2.5, scale=[[0.5], [2.0]])


def test_the_ways_to_call():
    def f(x):
        inside = stats.t(x[0], scale=x[1])
        return [
            FROZEN.logpdf(x),
            FROZEN.cdf(x=x[0]),
            inside.logpdf([0.5, 1, 2]),
            inside.pdf(x[2]),
            stats.norm(x[0], x[1]).logsf(0.3),
            stats.norm.freeze(loc=x).mean(),
            stats.poisson(x).pmf(k=[[1], [3]]),
            stats.binom(5, x[2]).logpmf(2),
            stats.truncnorm(-x[0], x[1]).logpdf(0.1),
            stats.norm.logpdf(x=[x[0], 1.0], scale=x[1], loc=2),
            stats.norm.ppf(q=x[2]),
            stats.uniform.logpdf(0.5, scale=x),
            stats.norm.logpdf(np.empty((0, 3)), x),
            *map(inside.logpdf, [1.0, 2.0]),
            stats.rice(1.0).pdf(0.5),
        ]

    check(f, [2.2, 1.3, 0.6])


def test_the_point_is_not_aliased():
    def f(x):
        y = x * 1
        for result in (stats.uniform.cdf(y), stats.uniform.ppf(y), stats.bernoulli.mean(y)):
            result += 1
        return y

    assert_array_equal(ad.jvp(f, [0.25, 0.5], [1, 1])[0], [0.25, 0.5])


def test_the_gradient_is_zero_outside_the_support():
    for mode in ("forward", "reverse"):
        config = ad.GradientConfig(lambda x: stats.gamma.logpdf(*x), [1, 2, 0, 1], mode=mode)
        value, gradient = config.value_and_gradient([-1, 2, 0, 1])
        assert value == -inf
        assert_array_equal(gradient, 0)


def test_leaving_the_support_needs_no_new_path():
    runs = []

    def f(x):
        runs.append(1)
        return stats.beta.logpdf(x[0], x[1], 2)

    config = ad.GradientConfig(f, [0.5, 2], check=False)
    assert config.value([1.5, 2]) == -inf
    assert np.isnan(config.value([0.5, -2]))
    assert len(runs) == 1


def _log_choose(n, k):
    return mpmath.loggamma(n + 1) - mpmath.loggamma(k + 1) - mpmath.loggamma(n - k + 1)


@pytest.mark.parametrize(
    ("f", "exact", "at"),
    [
        (stats.norm.logcdf, lambda x: mpmath.log(mpmath.ncdf(x)), -300.0),
        (stats.norm.logsf, lambda x: mpmath.log1p(-mpmath.ncdf(x)), -20.0),
        (stats.halfnorm.logsf, lambda x: mpmath.log(2 * mpmath.ncdf(-x)), 60.0),
        (stats.expon.logcdf, lambda x: mpmath.log1p(-mpmath.exp(-x)), 70.0),
        (stats.cauchy.logcdf, lambda x: mpmath.log(mpmath.acot(-x) / mpmath.pi), -1e12),
        (stats.cauchy.logpdf, lambda x: -mpmath.log(mpmath.pi * (1 + x * x)), 1e120),
        (stats.logistic.logpdf, lambda x: -2 * mpmath.log(2 * mpmath.cosh(x / 2)), 60.0),
        (stats.logistic.logpdf, lambda x: -2 * mpmath.log(2 * mpmath.cosh(x / 2)), 0.0),
        (stats.laplace.cdf, lambda x: 1 - mpmath.exp(-x) / 2, 50.0),
        (
            lambda a: stats.truncnorm.logpdf(50.0, a, inf),
            lambda a: mpmath.log(mpmath.npdf(50) / mpmath.ncdf(-a)),
            45.0,
        ),
        (
            lambda b: stats.truncnorm.logpdf(0.0, -b, b),
            lambda b: mpmath.log(mpmath.npdf(0) / (mpmath.ncdf(b) - mpmath.ncdf(-b))),
            1.0,
        ),
        (
            lambda n: stats.nbinom.logpmf(3, n, 1 - 2.0**-30),
            lambda n: _log_choose(n + 2, 3) + n * mpmath.log1p(-(2.0**-30)) - 90 * mpmath.ln2,
            1e9,
        ),
    ],
)
def test_tails_keep_their_digits(f, exact, at):
    with mpmath.workdps(130):
        slope, curvature = (
            float(mpmath.diff(exact, at, n, h=mpmath.mpf(1e-40) * (abs(at) + 1))) for n in (1, 2)
        )
    assert_allclose(ad.gradient(f, at), slope, 1e-11)
    assert_allclose(ad.hessian(f, at), curvature, 1e-10)


def test_t_with_infinite_degrees_of_freedom_is_normal():
    check_values(lambda x: stats.t.logpdf(*x), [1, 2], [1.5, inf], [1.5, 1e12])
    assert_allclose(ad.gradient(lambda x: stats.t.logpdf(x, inf), 1.5), -1.5)


@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda p: stats.bernoulli.pmf(1, p), 0.0, 1),
        (lambda p: stats.bernoulli.logpmf(0, p), 0.0, -1),
        (lambda p: stats.binom.pmf(4, 5, p), 1.0, -5),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1),
        (lambda p: stats.geom.pmf(2, p), 1.0, -1),
        (lambda p: stats.nbinom.pmf(1, 3, p), 1.0, -3),
    ],
)
def test_a_parameter_at_the_end_of_its_range(f, at, slope):
    assert_allclose(ad.gradient(f, at), slope, 1e-13)


class Tilted(type(stats.norm)):
    def _logpdf(self, x):
        return -(x**4)


class OnlyADensity(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-abs(x)) / 2


TILTED, CUT = Tilted(name="norm"), type(stats.norm)(a=0, name="norm")


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: stats.binom.logpmf(1, x, 0.5), "binom.logpmf .* parameter n"),
        (lambda x: stats.poisson.logpmf(x, 2.0), "poisson.logpmf .* count"),
        (lambda x: stats.poisson.pmf(3, 2.0, loc=x), "poisson.pmf .* loc"),
        (lambda x: OnlyADensity().cdf(x), "quad has no"),
    ],
)
def test_refusal(f, words):
    check_refused(f, 2.0, words)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stats.rice.logpdf(x, 1.0),
        lambda x: stats.rice(x).logpdf(1.0),
        lambda x: stats.norm(x, x * x).rvs(3, random_state=0),
        lambda x: stats.norm.entropy(0, x),
        lambda x: stats.norm.fit(x * np.arange(3)),
        lambda x: stats.lognorm(x).interval(0.9),
        lambda x: stats.lognorm(x / 4, scale=x).stats("mvsk"),
        TILTED.logpdf,
        lambda x: CUT.logpdf(x * np.array([-1, 1])) > -9,
    ],
)
def test_what_has_no_form_of_ours_is_scipys_own(f):
    check(f, 2.0)


def test_what_has_no_rule_works_on_live_data():
    def f(x, b):
        return x * (stats.rice.pdf(1.0, b) + stats.norm(0, b).entropy())

    config = ad.GradientConfig(f, 1.0, args=(1.0,))
    assert_allclose(config.gradient(1.0, 2.0), f(1.0, 2.0))


def test_wrong_arguments_are_scipys_errors():
    for f in (lambda x: stats.gamma.logpdf(x), lambda x: stats.norm.logpdf(x, sigma=2)):
        with pytest.raises(TypeError, match="argument") as caught:
            ad.gradient(f, 1.0)
        assert caught.type is TypeError


CUTS = np.array([-inf, -0.5, 0.8, inf])


@pytest.mark.parametrize("name", ["norm", "logistic", "cauchy", "laplace", "gumbel_r"])
def test_infinite_cut_points(name):
    check(lambda x: np.log(np.diff(getattr(stats, name).cdf(CUTS, x[0], x[1]))), [0.3, 1.2])


def test_truncation_at_infinity():
    def f(x):
        results = []
        for ends in ([0, inf], [-inf, 2], [-inf, inf]):
            dist = stats.truncnorm(*(np.array(ends) - x[0]) / x[1], *x)
            results += [dist.logpdf([0.5, 1]), dist.logcdf(1.5), dist.sf(0.5), dist.ppf(0.3)]
        return results

    check(f, [0.3, 1.2], step=1e-3)


def test_a_mixture_with_points_outside_one_support():
    y = np.array([-1.0, 0.0, 0.4, 3.0, 0.7, 5.0])

    def f(x):
        parts = [stats.lognorm.logpdf(y, x[0], scale=x[1]), stats.norm.logpdf(y, *x)]
        parts += [
            stats.beta.logpdf(y, x[0] + 2, x[1]),
            stats.weibull_min.logpdf(y, x[0] + 1, scale=x[1]),
        ]
        return special.logsumexp(parts, axis=0), stats.gamma.pdf(y, x[0] + 1, scale=x[1])

    check(f, [0.7, 1.2])


def test_nested_derivatives_of_live_counts():
    def f(x, counts):
        return ad.derivative(lambda t: stats.poisson.logpmf(counts, t * x).sum(), 1.0)

    config = ad.GradientConfig(f, 2.0, args=(np.array([1.0, 4.0]),))
    assert_allclose(config.gradient(3.0, np.array([2.0, 0.0])), -2)


def test_pandas_data():
    frame = pytest.importorskip("pandas").DataFrame({"y": [1.0, 2, 4], "t": [0.5, 0.1, 0.9]})

    def f(x):
        return [
            stats.norm.logpdf(frame.y, x[0] * frame.t, x[1]),
            stats.norm(x[0] * frame.t, x[1]).logpdf(frame.y),
            stats.poisson(x[0]).logpmf(frame.y),
            FROZEN.logpdf(x[0] * frame.t),
            stats.multivariate_normal(x, x[1]).logpdf(frame),
            special.gammaln(x[0] * frame.t).sum(),
            special.logsumexp(x[0] * frame.t),
        ]

    check(f, [0.7, 1.2])
