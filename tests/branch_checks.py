"""Loops with branches, and the comparison of a config with the plain call."""

import numpy as np
import pytest

import autodiff as ad

Y = np.array([0.4, -1.1, 0.9, 0.2, -0.3, 1.6])
START = np.array([0.1, 0.7])
#: At the last two, every residual has one sign.
POINTS = [*np.random.default_rng(0).normal(0, 0.8, (6, 2)), np.array([9.0, 1]), np.array([-9.0, 1])]
quiet = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning", "ignore::RuntimeWarning")


def residuals(x):
    return Y * x[1] - x[0]


def summed(term):
    def f(x):
        return sum(term(r) for r in residuals(x))

    f.__name__ = term.__name__
    return f


def outcome(function, x):
    try:
        return function(x)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        assert not isinstance(error, ad.TraceError)
        return type(error)


def assert_as_plain(f, start=START):
    """Gives the number of paths."""
    config = ad.GradientConfig(f, start)
    for x in POINTS:
        expected, found = outcome(f, x), outcome(config.value_and_gradient, x)
        if isinstance(expected, type):
            assert found is expected
        else:
            np.testing.assert_allclose(found[0], expected, 1e-12, 1e-12)
            if np.isfinite(expected):
                np.testing.assert_allclose(found[1], ad.gradient(f, x), 1e-10, 1e-12)
    return len(config._store.paths)


def tally(x):
    """Each is a plain number of Python's if no residual is positive."""
    total, count, found = 0, 0, False
    for r in residuals(x):
        if r > 0:
            total, count, found = total + r, count + 1, True
    return total, count, found
