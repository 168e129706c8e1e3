"""Banded systems that are long enough for cyclic reduction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from tracing.scipy_functions.oracle import check, check_raises, check_values

import autodiff as ad
from autodiff.pipeline.debugging import tape_of

X = np.array([0.7, 1.3, 0.4])


def _band(rows, main, n, x):
    return np.sin(np.arange(rows * n).reshape(rows, n) + x[0]) + 6 * x[1] * np.eye(rows, 1, -main)


@pytest.mark.parametrize(("below", "above", "n"), [(1, 1, 37), (2, 1, 40), (0, 3, 35), (0, 0, 33)])
def test_solve_banded(below, above, n):
    def f(x):
        b = np.cos(x[2] * np.arange(2 * n) / n).reshape(n, 2)
        bands = (_band(below + above + 1, above, n, one) for one in (x, X))
        return [linalg.solve_banded((below, above), band, b) for band in bands]

    check(f, X)


@pytest.mark.parametrize(("rows", "lower"), [(2, False), (3, True)])
def test_solveh_banded(rows, lower):
    def f(x):
        band = _band(rows, 0 if lower else rows - 1, 41, x)
        return linalg.solveh_banded(band, np.full(41, x[2]), lower=lower)

    check(f, X)
    check_raises(linalg.LinAlgError, f, X, X * [1, 0.1, 1])


def _tridiagonal(x, n=40):
    return linalg.solve_banded((1, 1), np.outer([1, x[0], x[1]], np.ones(n)), np.arange(n))


def test_a_matrix_that_needs_pivoting():
    check_values(_tridiagonal, [4, 1], [0, 1], [1e-9, 1], [4, 1])
    check(_tridiagonal, [1e-9, 1], step=1e-4)
    check_raises(linalg.LinAlgError, _tridiagonal, [4.0, 1.0], [0, 0])


def test_a_long_matrix_that_needs_pivoting():
    """It has no main diagonal, so row k says that ``u[k + 1] = k - x[1] * u[k - 1]``."""
    config = ad.JacobianConfig(lambda x: _tridiagonal(x * [0, 1], 4000)[1::2], [0.0, 1.0])
    assert_allclose(config.value([0, 1]), _tridiagonal([0, 1], 4000)[1::2])
    assert_allclose(config.jacobian([0, 1])[:4, 1], [0, 0, -2, 0], atol=1e-9)
    check_raises(linalg.LinAlgError, lambda x: _tridiagonal(x, 4000), [4.0, 1.0], [0, 0])


def test_a_long_system_has_a_short_tape():
    n = 2**14
    assert len(tape_of(lambda x: _tridiagonal(x, n), np.array([4.0, 1.0])).code) < n / 10
    band, b = _band(3, 1, n, X), np.cos(np.arange(n))
    transposed = [np.roll(band[2], 1), band[1], np.roll(band[0], -1)]
    gradient = ad.gradient(lambda x: b @ linalg.solve_banded((1, 1), band, x), np.zeros(n))
    assert_allclose(gradient, linalg.solve_banded((1, 1), transposed, b), atol=1e-14)
