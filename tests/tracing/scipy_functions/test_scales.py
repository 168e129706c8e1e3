"""Results whose parts differ widely in size, and distances of zero."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special
from scipy.spatial import distance

import autodiff as ad

MATRICES = {
    "a large coupling": [[-1, 1e17], [0, -2]],
    "a fast decay": [[-1e20, 0], [0, -1]],
    "a decay that ends small": [[-60, 0], [200, -1]],
    "a stiff chain": [[-1e9, 0, 0], [1e9, -50, 0], [0, 50, -1e-3]],
    "a block among others": [[-1, 0, 2], [0, -1e30, 0], [-3, 0, 0.5]],
    "units far apart": [[0.5, 1e200], [1e-200, -1]],
}


@pytest.mark.parametrize("name", MATRICES)
def test_every_entry_of_expm_has_its_digits(name):
    """The derivative along the matrix itself is ``a @ expm(a)``."""
    a = np.array(MATRICES[name], float)
    with mpmath.workdps(600):
        exponential = mpmath.expm(mpmath.matrix(a.tolist()))
        expected = [exponential, mpmath.matrix(a.tolist()) * exponential]
        expected = np.array([one.tolist() for one in expected], float)
    assert_allclose(ad.jvp(linalg.expm, a, a), expected, 1e-11, 1e-300)
    # In reverse, the slope of the largest entry in the smallest must be a double too.
    for mode in ("forward", "reverse")[: 1 + (a.max() < 1e150)]:
        config = ad.JacobianConfig(lambda t: linalg.expm(t * a), 0.01, mode=mode, check=False)
        assert_allclose(config.jacobian(1.0), expected[1], 1e-6, 1e-300)


@pytest.mark.parametrize("weights", [None, [1, 2, 0.5, 0, 3, 1]])
def test_logsumexp_keeps_the_small_terms_of_each_row(weights):
    rows = np.array([[0, -40, -41, -42, -43, -44], [0, -300, -310, -320, -330, -340.0]])
    value, _ = ad.jvp(lambda x: special.logsumexp(x, 1, weights), rows, rows)
    assert_allclose(value, np.exp(rows[:, 1:]) @ (weights or np.ones(6))[1:], 1e-14)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_hessians_through_points_that_coincide(mode):
    def hessian(f, x):
        return ad.HessianConfig(f, x, mode=mode).hessian(x)

    def kernel(scale):
        points = np.array([[0.0, 0], [3, 4], [3, 4]]) * scale
        return np.sum(np.exp(-distance.cdist(points, points)))

    assert_allclose(hessian(kernel, 0.5), 4 * 25 * np.exp(-2.5))
    squared = hessian(lambda x: np.sum(distance.cdist([x], [[1, 2]]) ** 2), np.array([1.0, 2]))
    assert_allclose(squared, 2 * np.eye(2))


@pytest.mark.parametrize("point", [[1, np.nan, 3], [np.nan, 1, 2], [1, 2, np.nan], [np.nan] * 3])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: distance.chebyshev(x, np.zeros(3)),
        lambda x: distance.cdist(x[None], np.zeros((1, 3)), "chebyshev"),
        lambda x: distance.pdist(np.stack([x, np.zeros(3)]), "minkowski", p=np.inf),
    ],
)
def test_the_chebyshev_distance_treats_nan_as_scipy_does(f, point):
    x = np.array(point)
    np.testing.assert_array_equal(ad.jvp(f, x, np.ones(3))[0], f(x))


@pytest.mark.parametrize("length", [linalg.norm, lambda x: distance.euclidean(x, np.zeros(2))])
def test_a_squared_length_has_its_curvature_at_zero(length):
    np.testing.assert_array_equal(ad.hessian(lambda x: length(x) ** 2, np.zeros(2)), 2 * np.eye(2))
