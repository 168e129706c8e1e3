"""Where eigenvalues or singular values repeat, a derivative is right or it is NaN."""

import numpy as np
import pytest
from numpy import linalg as la
from scipy import linalg

import autodiff as ad

pytestmark = pytest.mark.parametrize("mode", ["forward", "reverse"])

RNG = np.random.default_rng(0)
Q = la.qr(RNG.normal(size=(4, 4))).Q
TALL = la.qr(RNG.normal(size=(6, 4))).Q
W, B = RNG.normal(size=(4, 4)), RNG.normal(size=4)
DISTINCT = Q * [1, 2, 3, 5] @ Q.T
EXACT, ROUNDED = np.diag([1.0, 1, 3, 5]), Q * [1, 1, 3, 5] @ Q.T


def gradient_of(f, x, mode):
    return ad.GradientConfig(f, x, mode=mode).gradient(x)


def hessian_of(f, x, mode):
    return ad.HessianConfig(f, x, mode=mode).hessian(x)


def symmetric(a):
    return (a + a.T) / 2


def from_svd(svd, a):
    _, s, vh = svd(a)
    return s[::-1], vh[::-1].T


FACTORISATIONS = {
    "eigh": lambda a: la.eigh(symmetric(a)),
    "stack": lambda a: [part[1] for part in la.eigh(np.stack([DISTINCT, symmetric(a)]))],
    "scipy": lambda a: linalg.eigh(symmetric(a)),
    "generalised": lambda a: linalg.eigh(symmetric(a), np.eye(4)),
    "svd": lambda a: from_svd(la.svd, symmetric(a)),
    "tall": lambda a: from_svd(linalg.svd, TALL @ symmetric(a)),
    "hermitian": lambda a: from_svd(lambda a: la.svd(a, hermitian=True), symmetric(a)),
}
EACH = pytest.mark.parametrize("factorise", FACTORISATIONS.values(), ids=FACTORISATIONS)


@EACH
def test_a_matrix_function_is_nan_only_where_values_repeat(factorise, mode):
    def f(a):
        w, v = factorise(a)
        return np.sum(W * (v * np.log(w) @ v.T))

    w = np.array([1.0, 2, 3, 5])
    divided = (np.log(w[:, None] / w) + np.eye(4) / w) / (w[:, None] - w + np.eye(4))
    expected = Q @ (divided * (Q.T @ symmetric(W) @ Q)) @ Q.T
    for start in (DISTINCT, np.eye(4)):
        config = ad.GradientConfig(f, start, mode=mode)
        for a in (np.eye(4), EXACT, ROUNDED, 2 * Q @ Q.T):
            value, gradient = config.value_and_gradient(a)
            assert value == pytest.approx(f(a)) and np.isnan(gradient).all()
        np.testing.assert_allclose(config.gradient(DISTINCT), expected, atol=1e-12)
    assert np.isnan(gradient_of(f, np.eye(4), mode)).all()


@EACH
@pytest.mark.parametrize("a", [EXACT, ROUNDED])
def test_values_and_separate_vectors_keep_their_gradient(factorise, a, mode):
    def f(a):
        w, v = factorise(a)
        by_gather, by_product = v[:, np.argsort(-w)][:, 0] @ B, (B @ v)[-1]
        by_mask = np.sum(np.where(w > 4, v.T @ B, 0))
        return np.sum(np.log(w)) + by_gather**2 + by_product**2 + by_mask**2

    top = la.eigh(a)[1][:, -1]
    turn = la.pinv(5 * np.eye(4) - a, 1e-9) @ B
    expected = la.inv(a) + symmetric(6 * (top @ B) * np.outer(turn, top))
    gradient = ad.GradientConfig(f, DISTINCT, mode=mode).gradient(a)
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


def test_only_the_outputs_concerned_are_nan(mode):
    def f(a):
        w, v = la.eigh(a)
        return np.array([a[0, 0], w.sum(), 7.0, *v[0] ** 2])

    rows = np.isnan(ad.JacobianConfig(f, ROUNDED, mode=mode).jacobian(ROUNDED)).any((1, 2))
    assert rows.tolist() == [False, False, False, True, True, False, False]


def test_one_path_follows_the_column_that_is_picked(mode):
    def f(x):
        return np.take(la.eigh(x[0] * ROUNDED)[1][0] ** 2, np.argmax(x))

    config = ad.GradientConfig(f, [1.0, 0, 0, 2], mode=mode)
    np.testing.assert_allclose(config.gradient([1.0, 0, 0, 2]), 0, atol=1e-12)
    assert np.isnan(config.gradient([1.0, 2, 0, 0])[0])


@pytest.mark.parametrize("a", [np.eye(4), EXACT, ROUNDED])
def test_second_derivatives_of_repeated_values_are_nan(a, mode):
    def f(a):
        return np.sum((la.eigvalsh(symmetric(a)) - 1) ** 2)

    assert np.isnan(ad.HessianConfig(f, DISTINCT, mode=mode).hessian(a)).all()
    np.testing.assert_allclose(gradient_of(f, a, mode), 2 * (a - np.eye(4)), atol=1e-12)
    assert np.isnan(ad.jacobian(lambda a: ad.gradient(f, a), a)).all()


@pytest.mark.parametrize("a", [EXACT, ROUNDED])
@pytest.mark.parametrize("top", [lambda a: la.eigvalsh(a)[-1], lambda a: la.norm(a, 2)])
def test_a_separate_value_keeps_its_second_derivative(top, a, mode):
    v = la.eigh(a)[1][:, -1]
    push = symmetric(W) @ v
    expected = 2 * push @ la.pinv(5 * np.eye(4) - a, 1e-9) @ push
    found = hessian_of(lambda t: top(a + t[0] * symmetric(W)), [0.0], mode=mode)
    np.testing.assert_allclose(found, [[expected]])
    vector = hessian_of(lambda t: la.eigh(a + t[0] * W)[1][0, -1] ** 2, [0.0], mode=mode)
    assert np.isnan(vector).all()


def test_a_zero_singular_value_of_a_tall_matrix_spoils_only_its_left_vector(mode):
    a = TALL * [5, 3, 2, 0] @ Q.T
    null = gradient_of(lambda a: (la.svd(a).Vh[-1] @ B) ** 2, a, mode=mode)
    np.testing.assert_allclose(
        null, -2 * (Q[:, 3] @ B) * np.outer(B @ la.pinv(a, 1e-9), Q[:, 3]), atol=1e-12
    )
    assert np.isnan(gradient_of(lambda a: la.svd(a).U[0, 3] ** 2, a, mode)).all()


def test_pinv_stays_smooth_and_explain_names_the_factorisation(mode):
    gradient = gradient_of(lambda a: np.sum(W * la.pinv(a)), np.eye(4), mode=mode)
    np.testing.assert_allclose(gradient, -W, atol=1e-12)

    def f(a):
        w, v = la.eigh(a)
        return (v * np.log(w) @ v.T)[0, 1]

    report = ad.GradientConfig(f, DISTINCT, mode=mode).explain(np.eye(4))
    assert report.endswith("w, v = la.eigh(a)")
