"""Calls of every method of every distribution, frozen and not."""

import itertools

import numpy as np
from scipy import stats
from tracing.real_values.cases import IS_OLD_SCIPY, Case, example

from autodiff.library.scipy_functions.stats import multivariate
from autodiff.library.scipy_functions.stats.discrete import DISCRETE
from autodiff.library.scipy_functions.stats.univariate import FAMILIES, methods_of

SHAPES = {
    "truncnorm": [-0.6, 1.7], "loguniform": [0.5, 4.0], "bernoulli": [0.3], "binom": [7, 0.3],
    "betabinom": [7, 2.5, 1.7], "nbinom": [2.5, 0.4], "geom": [0.3],
}  # fmt: skip
MOMENTS = ("mean", "var", "std")


def call(name, method, frozen, points, parameters):
    dist = getattr(stats, name)
    if frozen:
        return getattr(dist(*parameters), method)(*points)
    return getattr(dist, method)(*points, *parameters)


def within_scipys_digits(result, name, method, *args):
    """SciPy often takes the logarithm of a probability that has underflowed, or rounded to one.

    Ours are held to mpmath there, in test_ends.py.
    """
    if name == "fisk" and method in ("sf", "logsf"):  # which SciPy subtracts from one
        return 1 + (np.exp(result) if method == "logsf" else result)
    if name == "cauchy" and method.endswith(("cdf", "sf")) and method != "isf" and IS_OLD_SCIPY:
        return 1 + (np.exp(result) if method.startswith("log") else result)  # and these from a half
    return np.maximum(result, -700) - 1 if method.startswith("log") else result


def is_defined_by_scipy(name, method, frozen, points, parameters):
    if name in DISCRETE and method == "logcdf":  # beyond the support it forgets invalid parameters
        return not np.isnan(getattr(stats, name).support(*parameters)[0])
    if (name, method) == ("halfnorm", "ppf"):  # which adds the probability to one
        return not np.any((points[0] > 0) & (points[0] < 1e-5))
    return True


def univariate(name, method, traces_shapes, frozen):
    """What is held is a Python number. SciPy's formulas are not made for shapes of every scale."""
    dist, family = getattr(stats, name), FAMILIES[name]
    held = family.counts
    labels = (dist.shapes or "").split(", ")
    shapes = [
        np.float64(shape) if traces_shapes and label not in held else shape
        for label, shape in zip(labels, SHAPES.get(name, [2.5, 1.7][: dist.numargs]), strict=False)
    ]
    if name in DISCRETE:
        points, placing = [[-1, 0, 1, 2, 2.5, 7, 9]], [1] if frozen else []
    else:
        points = [abs(example(6)) / 2 if method in ("ppf", "isf") else example(6) + 0.5]
        placing = [np.float64(-0.4), np.float64(1.3)] if frozen or method in MOMENTS else []
    case = Case(call, name, method, frozen, [] if method in MOMENTS else points, shapes + placing)
    return case.where(
        name=f"scipy.stats.{name}",
        rtol=1e-10,
        decades=2 if traces_shapes else 70 if method in MOMENTS or name == "f" else 200,
        finite=traces_shapes and name == "loguniform",
        canonical=within_scipys_digits,
        requires=is_defined_by_scipy,
    )


COVARIANCE = np.eye(3) + 0.25 * np.outer(example(3), example(3))
POINTS, COUNTS = example(2, 3), np.array([[1, 0, 3], [2, 1, 1], [1, 1, 1]])
SIMPLEX, ALPHA = np.array([0.25, 0.125, 0.625]), np.array([2.5, 1.0, 0.7])
#: A point, and the parameters.
MULTIVARIATE = [
    ("multivariate_normal", POINTS, [example(3), COVARIANCE]),
    ("multivariate_normal", POINTS[0], [example(3), abs(example(3))]),
    ("multivariate_normal", POINTS, [example(3), abs(example())]),
    ("multivariate_t", POINTS, [example(3), COVARIANCE, np.float64(3.5)]),
    ("dirichlet", SIMPLEX[:2], [ALPHA]),
    ("dirichlet", np.c_[SIMPLEX, SIMPLEX[::-1]], [ALPHA]),
    ("multinomial", COUNTS, [4, SIMPLEX]),
    ("dirichlet_multinomial", COUNTS, [ALPHA, 4]),
    ("wishart", COVARIANCE @ COVARIANCE, [np.float64(4.5), COVARIANCE]),
    ("invwishart", COVARIANCE @ COVARIANCE, [np.float64(4.5), COVARIANCE]),
]
#: These have no rule. They are refused, unless their arguments have no derivative.
WITHOUT_RULES = {
    "entropy": [], "expect": [], "interval": [0.5], "median": [], "moment": [1], "stats": [],
    "support": [], "ppf": [0.5], "isf": [0.5], "rvs": [],
}  # fmt: skip


def without_a_rule(dist, method, frozen, loc):
    arguments, options = WITHOUT_RULES[method], {"random_state": 0} if method == "rvs" else {}
    shapes = [0.25][: dist.numargs]
    if frozen:
        return getattr(dist.freeze(*shapes, loc=loc), method)(*arguments, **options)
    if method == "expect":
        return dist.expect(args=tuple(shapes), loc=loc)
    return getattr(dist, method)(*arguments, *shapes, loc=loc, **options)


def estimated(method, sample, points):
    estimate = stats.gaussian_kde(np.append(sample, [-3.0, 3.0]))
    return estimate(points) if method == "__call__" else getattr(estimate, method)(points)


CASES = [
    *(
        univariate(name, method, traces_shapes, frozen)
        for name in FAMILIES
        for method in methods_of(name)
        for traces_shapes, frozen in itertools.product((True, False), repeat=2)
        if (getattr(stats, name).numargs if traces_shapes else name not in DISCRETE)
    ),
    *(
        Case(call, name, method, frozen, [point], parameters).where(
            name=f"scipy.stats.{name}",
            rtol=1e-10,
            decades=70 if name == "multivariate_normal" else 3,
            finite=name != "multinomial",
        )
        for name, point, given in MULTIVARIATE
        for method in multivariate.methods_of(name)
        for frozen, parameters in (
            (False, given),
            (True, given),
            (True, [np.asarray(one).tolist() for one in given]),
        )
    ),
    *(
        Case(without_a_rule, dist, method, frozen, np.float64(1)).where(decades=2, finite=True)
        for dist in (stats.uniform, stats.bernoulli)
        for method in WITHOUT_RULES
        for frozen in (False, True)
    ),
    *(
        Case(estimated, method, np.array([0.3, 1.1, -0.4]), np.array([0.5, 2.0])).where(
            name="scipy.stats.gaussian_kde", rtol=1e-9, decades=1, finite=True
        )
        for method in ("evaluate", "__call__", "logpdf")
    ),
]
