"""Compares a recording of a case with what NumPy gives, and with its finite differences."""

import itertools
import math

import numpy as np
from numpy.testing import assert_allclose
from numpy_cases.common import SHAPES, parameters

import autodiff as ad


def leaves(result):
    if isinstance(result, (list, tuple)):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def point(size, seed):
    """Entries that are well apart, and away from zero."""
    rng = np.random.default_rng(seed)
    signs = np.resize([1, -1], size)
    return rng.permutation(
        signs * (0.2 + 1.5 * (np.arange(size) + rng.uniform(0.3, 0.7, size)) / size)
    )


def slope(f, x, v, h=1e-6):
    return (f(x + h * v) - f(x - h * v)) / (2 * h)


def curvature(f, x, u, v, h=4e-5):
    return slope(lambda y: slope(f, y, u, h), x, v, h)


def assert_near(actual, expected, tolerance):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


class Flattened:
    """A case as a function from one vector to another."""

    def __init__(self, case):
        self.case, self.shapes = case, [SHAPES[name] for name in parameters(case)]
        self.ends = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.size = self.ends[-1]

    def arguments(self, x):
        parts = zip(itertools.pairwise(self.ends), self.shapes, strict=True)
        return [x[i:j].reshape(shape) if shape else x[i] for (i, j), shape in parts]

    def joined(self, arguments):
        return np.concatenate([np.ravel(leaf) * 1.0 for leaf in leaves(self.case(*arguments))])

    def __call__(self, x):
        return self.joined(self.arguments(x))

    def scalar(self, x):
        y = self(x)
        return np.cos(np.arange(len(y))) @ np.arcsinh(y)


def check_forms(case):
    """The results have NumPy's shapes and dtypes, and share memory where NumPy's do."""
    f, seen = Flattened(case), []

    def describe(x):
        x = x.copy()
        seen.append([
            (np.shape(leaf), np.result_type(leaf), bool(np.shares_memory(leaf, x)))
            for leaf in leaves(case(*f.arguments(x)))
        ])  # fmt: skip
        return x[0]

    describe(point(f.size, 0))
    ad.gradient(describe, point(f.size, 0))
    assert seen[1] == seen[0]


def check_derivatives(case):
    """Recorded at one point and replayed at another, in both modes and to second order."""
    f = Flattened(case)
    start, x, u, v = (point(f.size, seed) for seed in range(4))
    value, first, second = f(x), slope(f, x, v), curvature(f.scalar, x, u, v)
    for mode in ("forward", "reverse"):
        config = ad.JacobianConfig(f, start, mode=mode, check=False)
        assert_near(config.value(x), value, 1e-10)
        assert_near(config.jacobian(x) @ v, first, 1e-6)
        assert getattr(case, "guarded", False) or "paths: 1 " in config.explain()
        hessian = ad.HessianConfig(f.scalar, start, mode=mode, check=False).hessian(x)
        assert_near(u @ hessian @ v, second, 5e-4)


def check_partly_plain(case):
    """Each argument in turn is the only one that is traced."""
    f = Flattened(case)
    x, v = f.arguments(point(f.size, 1)), f.arguments(point(f.size, 3))
    for k in range(len(x) if len(x) > 1 else 0):

        def of_one(traced, k=k):
            return f.joined([*x[:k], traced, *x[k + 1 :]])

        value, change = ad.jvp(of_one, x[k], v[k])
        assert_near(value, of_one(x[k]), 1e-10)
        assert_near(change, slope(of_one, x[k], v[k]), 1e-6)


def check_nested(case):
    """The first argument belongs to an outer derivative and the last to an inner one."""
    f = Flattened(case)
    x, v = f.arguments(point(f.size, 1)), f.arguments(point(f.size, 3))

    def of_both(first, last):
        y = f.joined([first, *x[1:-1], last])
        return np.cos(np.arange(len(y))) @ np.arcsinh(y)

    if len(x) > 1:
        _, mixed = ad.jvp(lambda a: ad.jvp(lambda b: of_both(a, b), x[-1], v[-1])[1], x[0], v[0])
        expected = slope(
            lambda a: slope(lambda b: of_both(a, b), x[-1], v[-1], 4e-5), x[0], v[0], 4e-5
        )
        assert_near(mixed, expected, 5e-4)


def check(case):
    check_forms(case)
    check_derivatives(case)
    check_partly_plain(case)
    check_nested(case)
