"""Draws from a seeded generator, as functions of their parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tracing.scipy_functions.oracle import check, check_raises, check_refused, check_values

import autodiff as ad

GENERATORS = pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
X = np.array([0.7, 1.3, 2.4])
#: The parameters of each sampler, by name.
SAMPLERS = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), ("loc", "scale")),
    **dict.fromkeys(("exponential", "rayleigh"), ("scale",)),
    **dict.fromkeys(("weibull", "pareto", "power"), ("a",)),
    "lognormal": ("mean", "sigma"),
    "uniform": ("low", "high"),
    "triangular": ("left", "mode", "right"),
}


@GENERATORS
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_draw_is_numpys_and_so_is_the_next(name, make):
    keywords = SAMPLERS[name]

    def f(x):
        generator, first = make(4), x[: len(keywords)]
        draw = getattr(generator, name)
        return [
            draw(*first),
            draw(*first, 5),
            draw(*first, ()),
            draw(**dict(zip(keywords, first, strict=True)), size=(2, 3)),
            draw(*first[:-1], first[-1] + np.array([[0.0], [1.0]]), size=(3, 2, 4)),
            draw([first[0], first[0] / 2], *X[1 : len(keywords)]),
            generator.normal(size=3),
        ]

    check(f, X, step=1e-3)


@GENERATORS
def test_defaults_and_the_scale_of_a_gamma(make):
    def f(x):
        generator = make(1)
        return [
            generator.normal(scale=x),
            generator.uniform(high=x[0]),
            generator.lognormal(x[0]),
            generator.gamma(2.5, x[0]),
            generator.gamma([[0.0], [0.3], [4.0]], x),
            generator.gamma(shape=1, scale=x[1], size=4),
            generator.random(),
        ]

    check(f, X)


def test_the_functions_of_the_module():
    def f(x):
        np.random.seed(5)
        return [np.random.normal(x[0], x[1], 3), np.random.uniform(x[2], x[0]), np.random.randn()]

    state = np.random.get_state()
    try:
        check(f, X)
    finally:
        np.random.set_state(state)


def test_pandas_objects_use_up_no_more_numbers():
    series = pytest.importorskip("pandas").Series(X)

    def f(x):
        generator = np.random.default_rng(0)
        return [
            generator.normal(series * x[0], x[1]),
            generator.uniform(series, 3 * x[2]),
            generator.permutation(series * x),
            generator.permuted(series * x),
            generator.choice(series * x, 4),
            generator.choice(series, 4, p=X / X.sum()) * x[0],
        ]

    check(f, X)


def test_one_draw_is_a_python_float():
    def f(x):
        generator = np.random.default_rng(0)
        assert type(generator.normal(x[0])) is float
        assert type(generator.normal(x[0], size=())) is np.ndarray
        return x[0]

    ad.GradientConfig(f, X)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (np.random.RandomState, {}),
        (np.random.default_rng, {}),
        *((np.random.default_rng, {"method": method}) for method in ("eigh", "cholesky")),
    ],
)
def test_multivariate_normal(make, options):
    def f(x):
        generator, cov = make(2), np.outer(x, x) + np.diag(x)
        return [
            generator.multivariate_normal(x, cov, **options),
            generator.multivariate_normal(X, cov, (2, 4), **options),
            generator.multivariate_normal(x[:2], [[2, 1], [1, 2]], size=3, **options),
            generator.normal(),
        ]

    check(f, X, step=1e-3)


def _draws(name, *constants, **options):
    return lambda x: getattr(np.random.default_rng(0), name)(*constants, *x, **options)


def _with_covariance(method):
    return lambda x: np.random.default_rng(0).multivariate_normal(
        [0, 0], np.diag(x), check_valid="raise", method=method
    )


@pytest.mark.parametrize(
    ("error", "f", "good", "bad"),
    [
        (ValueError, _draws("normal"), [0, 1], [0, -1]),
        (ValueError, _draws("normal", size=3), [0, 0], [0, -0.0]),
        (ValueError, _draws("uniform"), [0, 1], [1, 0]),
        (OverflowError, _draws("uniform"), [0, 1], [0, np.inf]),
        (ValueError, _draws("triangular"), [0, 1, 2], [0, 3, 2]),
        (ValueError, _draws("pareto"), [1], [0]),
        (ValueError, _draws("weibull"), [1], [-1]),
        (ValueError, _draws("gamma", 2.0), [1], [-1]),
        (ValueError, _with_covariance("svd"), [1, 2], [1, -2]),
        (ValueError, _with_covariance("eigh"), [1, 2], [1, -2]),
        (np.linalg.LinAlgError, _with_covariance("cholesky"), [1, 2], [1, -2]),
    ],
)
def test_numpys_errors(error, f, good, bad):
    check_raises(error, f, np.array(good, float), bad)


def test_a_size_that_the_parameters_do_not_fit():
    with pytest.raises(ValueError, match=r"shape mismatch|Output size"):
        ad.jacobian(lambda x: np.random.default_rng(0).normal(x, size=2), X)


def test_the_edges_of_the_parameters():
    check_values(_draws("normal", size=2), [0, 1], [1, 0], [1, np.nan], [np.inf, 1])
    corner = ad.jacobian(_draws("triangular", size=4), [0.0, 0.0, 1.0])
    assert_allclose(corner.sum(1), 1)  # moving all three moves each draw as far


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (_draws("gamma"), "in its shape"),
        (_draws("beta"), "beta"),
        (_draws("wald"), "wald"),
        (lambda x: np.random.default_rng(0).standard_t(x), "standard_t"),
        (lambda x: np.random.default_rng(0).poisson(x), "poisson"),
        (lambda x: np.random.default_rng(0).weibull(x - 1), "weibull"),
    ],
)
def test_a_sampler_without_a_formula_is_refused(f, words):
    check_refused(f, [1.0, 2.0], words)


def test_parameters_in_args():
    def f(x, shape, scale):
        return x @ np.random.default_rng(0).gamma(shape, scale, 3)

    config = ad.GradientConfig(f, X, args=(2.0, 1.0))
    for given in ((2.0, 3.0), (0.5, 3.0)):
        assert_allclose(config.gradient(X, *given), np.random.default_rng(0).gamma(*given, 3))


def test_a_generator_that_goes_on_is_used_once_and_has_no_config():
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    assert ad.gradient(lambda x: ours.normal(0, x), 2.0) == theirs.normal()
    assert ours.bit_generator.state == theirs.bit_generator.state
    for f in (lambda x: ours.normal(0, x), lambda x: np.random.default_rng().normal(0, x)):
        with pytest.raises(ad.TraceError, match="random"):
            ad.GradientConfig(f, 2.0)


def test_a_draw_in_a_branch_is_made_only_if_it_is_taken():
    def f(x):
        generator, total = np.random.default_rng(0), 0.0
        for entry in x:
            if entry > 1:
                total += generator.normal(0, entry)
        return total

    config, (first, second) = ad.GradientConfig(f, X), np.random.default_rng(0).normal(size=2)
    assert_array_equal(config.gradient(X), [0, first, second])
    assert_array_equal(config.gradient(X[::-1]), [first, second, 0])
