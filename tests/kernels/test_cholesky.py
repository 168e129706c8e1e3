"""The kernels of the Cholesky factor and its tangent, on both sides of every panel's edge."""

import numpy as np
import pytest
from kernels.direct import LAYOUTS, run
from numpy.testing import assert_allclose, assert_array_equal

from autodiff.kernels.foreign import lapack_routines
from autodiff.kernels.linalg.cholesky_tangent import cholesky_tangent
from autodiff.kernels.linalg.factors import cholesky
from autodiff.tape.format import STRONG, TRANSPOSED

ORDERS = [1, 2, 7, 33, 48, 49, 50, 71, 72, 73, 75, 128, 161, 300]


def system(n):
    """A Cholesky factor, and two more matrices."""
    root, out, a = np.random.default_rng(n).normal(size=(3, n, n))
    return np.linalg.cholesky(root @ root.T / n + np.eye(n)), out, a


def with_nan_above(matrix):
    return np.where(np.tri(len(matrix), dtype=bool), matrix, np.nan)


def by_formula(a, lower, flags):
    """``inv(L) dL`` is the lower half of ``inv(L) dA inv(L).T``."""
    half, inverse = np.tri(len(a)) - np.eye(len(a)) / 2, np.linalg.inv(lower)
    if flags & TRANSPOSED:
        both = inverse.T @ (half * (lower.T @ np.tril(a))) @ inverse
        return half * (both + both.T)
    return lower @ (half * (inverse @ (half * a + (half * a).T) @ inverse.T))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", ORDERS)
def test_factor(n, layout):
    lower, lapack = system(n)[0], lapack_routines().ctypes.data
    a, blank = with_nan_above(lower @ lower.T), np.full((1, n * n + 1), np.nan)
    result = run(cholesky, blank, a, a, ("rows", layout, layout), lapack=lapack)
    assert_allclose(result[0], [*lower.ravel(), 0], 1e-12, 1e-13)


@pytest.mark.parametrize("flags", [STRONG, STRONG | TRANSPOSED])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", ORDERS)
def test_tangent(n, layout, flags):
    lower, out, a = system(n)
    actual = run(cholesky_tangent, out, with_nan_above(a), lower, [layout] * 3, flags)
    assert_allclose(actual, out + by_formula(a, lower, flags), 1e-11, 1e-11)


@pytest.mark.parametrize("flags", [STRONG, STRONG | TRANSPOSED])
@pytest.mark.parametrize("spoilt", [np.nan, np.inf, 0.0])
@pytest.mark.parametrize(("n", "used"), [(9, 4), (73, 72), (100, 30), (100, 48)])
def test_rows_of_the_factor_that_meet_only_zeros_do_no_harm(n, used, spoilt, flags):
    lower, _, a = system(n)
    expected = np.zeros((n, n))
    expected[:used, :used] = by_formula(a[:used, :used], lower[:used, :used], flags)
    lower[used:], a[used:] = spoilt, 0
    lower = np.tril(lower)
    actual = run(cholesky_tangent, np.zeros((n, n)), a, lower, ["rows"] * 3, flags)
    rows = n if flags & TRANSPOSED else used  # forwards, the later rows do depend on the earlier
    assert_allclose(actual[:rows], expected[:rows], 1e-11, 1e-11)
    assert_array_equal(run(cholesky_tangent, 0 * a, 0 * a, lower, ["rows"] * 3, flags), 0)
