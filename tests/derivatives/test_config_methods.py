"""What Jacobian and Hessian configs give besides their matrices, against closed forms."""

import numpy as np
import pytest
from random_programs import assert_near

import autodiff as ad
from autodiff.pipeline.derive import Kind

X, V = np.array([[1.0, 2.0], [3.0, 0.5]]), np.array([[0.5, -1.0], [2.0, 4.0]])


def cubes(x, scale):
    return scale * x**3


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"preallocate": True, "chunk": 1}])
def test_a_jacobians_value_and_products(options):
    config = ad.JacobianConfig(cubes, np.zeros((2, 2)), args=(1.0,), **options)
    for args, scale in (((), 1), ((2.0,), 2)):
        value, jacobian = config.value_and_jacobian(X, *args)
        full = jacobian.toarray() if "sparse" in options else jacobian.reshape(4, 4)
        assert_near(value, scale * X**3)
        assert_near(full, np.diag(3 * scale * X.ravel() ** 2))
        for product in (config.jvp, config.vjp):
            assert_near(np.array(product(X, V, *args)), scale * np.array([X**3, 3 * X**2 * V]))


def test_a_scalar_value_is_a_float():
    config = ad.JacobianConfig(np.sum, X)
    found = [config.value_and_jacobian(X)[0], *config.jvp(X, V), config.vjp(X, 2.0)[0]]
    assert found == [6.5, 6.5, 5.5, 6.5] and {type(one) for one in found} == {float}


def test_weights_must_fit_the_path_that_holds():
    config = ad.JacobianConfig(lambda x: x[x > 0] ** 2, np.ones(3))
    for _ in ("to record", "known"):
        assert config.vjp([1.0, -1.0, 2.0], [1.0, 10.0])[1].tolist() == [2, 0, 40]
        assert config.vjp(np.ones(3), [1.0, 2.0, 3.0])[1].tolist() == [2, 4, 6]
        with pytest.raises(ValueError, match=r"expected w of shape \(3,\), received shape \(2,\)"):
            config.vjp(np.ones(3), [1.0, 10.0])
    with pytest.raises(ValueError, match="expected w of shape"):
        ad.gradient(lambda x: config.vjp(x, [1.0, 10.0])[1][0], np.ones(3))
    with pytest.raises(ValueError, match="expected v of shape"):
        config.jvp(np.ones(3), [1.0])


def test_products_nest():
    config = ad.JacobianConfig(cubes, X, args=(1.0,))
    for product in (config.jvp, config.vjp):
        assert_near(ad.gradient(lambda x, p=product: np.sum(p(x, V)[1]), X), 6 * X * V)
        assert_near(ad.gradient(lambda v, p=product: np.sum(p(X, v)[1]), V), 3 * X**2)


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"chunk": 1}])
def test_a_hessians_gradient_comes_from_a_reverse_sweep(options):
    config = ad.HessianConfig(lambda x, s: np.sum(cubes(x, s)), X.ravel(), args=(1.0,), **options)
    for _ in ("the long way", "by the shortcut"):
        assert_near(config.gradient(X.ravel()), 3 * X.ravel() ** 2)
    value, gradient = config.value_and_gradient(V.ravel(), 2.0, out=(out := np.empty(4)))
    assert value == 2 * np.sum(V**3) and gradient is out
    assert_near(gradient, 6 * V.ravel() ** 2)
    assert config._first_program(Kind.JACOBIAN).sweeps is None
