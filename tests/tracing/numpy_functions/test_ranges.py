"""Functions whose parts leave the range of a double, or meet an infinity, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad


@pytest.mark.parametrize("scale", [1e-200, 1e-120, 1e120, 1e200])
@pytest.mark.parametrize("length", [np.linalg.norm, np.std, lambda x: np.linalg.norm(x, 3)])
def test_the_derivatives_of_a_length_scale_with_its_argument(length, scale):
    x = np.array([3.0, -4.0, 1.5])
    assert_allclose(ad.GradientConfig(length, x).gradient(scale * x), ad.gradient(length, x))
    assert_allclose(scale * ad.hessian(length, scale * x), ad.hessian(length, x))


def test_a_product_of_large_and_small_factors_in_turn():
    x = np.tile([1e3, 1e-3], 512)
    value, gradient = ad.GradientConfig(np.prod, np.ones(1024)).value_and_gradient(x)
    assert_allclose([value, *gradient], [1, *(1 / x)])


@pytest.mark.parametrize("shape", [(3, 4), (4, 3), (5, 7), (9, 3), (2, 8)])
def test_the_full_svd_is_numpys(shape):
    def vectors(a):
        u, _, vh = np.linalg.svd(a)
        return np.append(u, vh)

    a, v = np.random.default_rng(0).normal(size=(2, *shape))
    value, slope = ad.jvp(vectors, a, v)
    assert_allclose(value, vectors(a), atol=1e-12)
    assert_allclose(slope, (vectors(a + 1e-6 * v) - vectors(a - 1e-6 * v)) / 2e-6, atol=1e-6)


def test_interp_is_exact_at_the_last_knot():
    assert ad.jvp(lambda x: np.interp(x, [0, 1], [1e20, 1]), 1.0, 1.0) == (1, -1e20)


def test_float32_args_compare_as_in_numpy_and_need_no_new_path():
    def f(x, dose):
        return x @ (1 - dose <= 0.9)

    config = ad.GradientConfig(f, np.ones(2), args=(np.float32([0.5, 0.0]),))
    dose = np.float32([0.1, 0.09999995])
    assert_array_equal(config.gradient(np.ones(2), dose), 1 - dose <= 0.9)
    assert "paths: 1 " in config.explain()


@pytest.mark.parametrize(
    "diagonal", [(1e-200, 1e200, 1e200), (1e200, 1e-200, 1e-200), (1e-200, 1e200, 1e200, 1.0)]
)
def test_a_determinant_whose_minors_leave_the_range(diagonal):
    a = np.diag(diagonal)
    np.testing.assert_allclose(ad.jvp(np.linalg.det, a, 0 * a)[0], np.linalg.det(a), rtol=1e-12)


@pytest.mark.parametrize("ends", [(1e-200, 1e200), (-1e200, -1e-200)])
def test_geomspace_whose_ratio_leaves_the_range(ends):
    value, slope = ad.jvp(lambda x: np.geomspace(x[0], x[1], 5), np.array(ends), np.array(ends))
    np.testing.assert_allclose([value, slope], [np.geomspace(*ends, 5)] * 2, rtol=1e-12)
