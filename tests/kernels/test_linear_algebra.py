"""Products, solves and factors, on both sides of every tile's edge and of the switch to LAPACK."""

import numpy as np
import pytest
from random_programs import assert_near

import autodiff as ad

RANDOM = np.random.default_rng(0)


def check_along_a_line(f, expected_value, first, second, tolerance=1e-9):
    """`f` of two scalars, against central differences of NumPy's own function."""
    x, step = np.array([first, second]), 1e-4

    def slope(g, k):
        h = step * np.eye(2)[k]
        return (8 * (g(x + h) - g(x - h)) - g(x + 2 * h) + g(x - 2 * h)) / (12 * step)

    for mode in ("forward", "reverse"):
        config = ad.GradientConfig(f, x + 0.1, mode=mode)
        value, gradient = config.value_and_gradient(x)
        assert_near(value, expected_value(x), 1e-12)
        assert_near(gradient, [slope(expected_value, k) for k in (0, 1)], tolerance)
    assert_near(ad.hessian(f, x), [slope(config.gradient, k) for k in (0, 1)], 10 * tolerance)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 9, 33), (33, 9, 1), (5, 1, 7), (7, 300, 9), (1, 600, 70), (130, 131, 129)]
)
@pytest.mark.parametrize("layout", ["rows", "columns", "spaced"])
def test_products(m, k, n, layout):
    a, b, weights = (
        RANDOM.normal(size=(m, k)),
        RANDOM.normal(size=(k, n)),
        RANDOM.normal(size=(m, n)),
    )

    def laid_out(t, matrix):
        if layout == "spaced":
            return np.sin(t * np.repeat(matrix, 2, axis=1)[::-1])[::-1, ::2]
        return (
            np.sin(t * matrix)
            if layout == "rows"
            else np.sin(t * matrix.T.copy().ravel()).reshape(matrix.shape[::-1]).T
        )

    def f(x):
        return np.sum(weights * (laid_out(x[0], a) @ laid_out(x[1], b))) / k

    check_along_a_line(f, f, 0.7, 1.2)


@pytest.mark.parametrize("n", [1, 2, 5, 33, 48, 49, 81, 130])
def test_cholesky_and_solves(n):
    base, right = RANDOM.normal(size=(2, n, n)) / np.sqrt(n)

    def f(x):
        square = np.sin(x[0] * base)
        lower = np.linalg.cholesky(square @ square.T + (1 + x[1] ** 2) * np.eye(n))
        general = np.linalg.solve(square + 3 * np.eye(n)[::-1], right * x[1])
        return np.sum(
            right
            * (lower + general + np.linalg.solve(lower.T, right) + np.linalg.solve(lower, general))
        )

    check_along_a_line(f, f, 0.7, 1.2)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("n", [3, 40, 130])
def test_unused_rows_that_are_not_finite_do_no_harm(mode, n):
    data = RANDOM.normal(size=(n, n))
    data[-1] = np.nan
    config = ad.GradientConfig(lambda x: np.sum((data @ x)[:-1]), np.ones(n), mode=mode)
    assert_near(config.gradient(np.ones(n)), data[:-1].sum(axis=0))
    config = ad.GradientConfig(lambda x: np.sum((data @ (x[0] * np.eye(n)))[:-1]), [1.0], mode=mode)
    assert_near(config.gradient([1.0]), [data[:-1].sum()])
