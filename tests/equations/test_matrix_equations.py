"""Roots, logarithms, and Sylvester's and Lyapunov's equations, also at repeated eigenvalues."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from tracing.scipy_functions.oracle import check, check_raises, check_refused

import autodiff as ad

RNG = np.random.default_rng(0)
E, Q = RNG.normal(size=(2, 3, 3))
ROTATION = np.linalg.qr(Q)[0]
MATRICES = {
    "identity": np.eye(3),
    "repeated": ROTATION @ np.diag([2.0, 2.0, 5.0]) @ ROTATION.T,
    "defective": np.array([[3.0, 1, 0], [0, 3, 1], [0, 0, 3]]),
    "complex pair": np.array([[-1.0, 2, 0.3], [-2, -1, 0.1], [0, 0, 0.5]]),
    "graded": np.array([[1e-3, 1, 2], [0, 1, 30], [0, 0, 1e3]]),
    "tiny": 1e-12 * (Q + 4 * np.eye(3)),
}


def along(function, a, e):
    """The value and two derivatives along `e`, by differences of many digits."""
    with mp.workdps(70):
        h = mp.mpf(10) ** -15
        low, middle, high = (function(mp.matrix(a) + k * h * mp.matrix(e)) for k in (-1, 0, 1))
        parts = middle, (high - low) / (2 * h), (high - 2 * middle + low) / h**2
        return [np.array(part.tolist(), complex).real for part in parts]


def mp_sqrtm(a):
    """Denman and Beavers's iteration, which keeps to the principal root."""
    y, z = a, mp.eye(3)
    for _ in range(40):
        y, z = (y + z**-1) / 2, (z + y**-1) / 2
    return y


def mp_logm(a):
    return 2 * mp.logm(mp_sqrtm(a))


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize(("function", "exact"), [(linalg.sqrtm, mp_sqrtm), (linalg.logm, mp_logm)])
def test_against_mpmath(function, exact, name):
    a = MATRICES[name]
    e = E * np.abs(a).max()
    expected = along(exact, a, e)

    def slope(t):
        return ad.derivative(lambda s: function(a + s * e), t)

    found = ad.jvp(lambda m: function(m), a, e)[0], slope(0.0), ad.derivative(slope, 0.0)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 0, 1e-12 * np.abs(theirs).max() + 1e-25)
    backwards = np.sum(ad.vjp(lambda m: function(m), a, Q)[1] * e)
    assert_allclose(backwards, np.sum(Q * expected[1]), 1e-11)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_small_entries_of_a_logarithm_beside_a_huge_one():
    value, _ = ad.jvp(lambda a: linalg.logm(a), [[2, 1e12], [0, 1 + 2**-30]], np.eye(2))
    assert_allclose(np.diag(value), np.log([2, 1 + 2**-30]), 1e-13)


def by_kronecker(a, b, q):
    m, n = q.shape
    matrix = np.kron(a, np.eye(n)) + np.kron(np.eye(m), b.T)
    return np.linalg.solve(matrix, q.ravel()).reshape(m, n)


@pytest.mark.parametrize("name", ["identity", "repeated", "defective", "complex pair"])
@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (lambda a: linalg.solve_sylvester(a, a[:2, :2].T, a[:, 1:] + 1),
         lambda a: by_kronecker(a, a[:2, :2].T, a[:, 1:] + 1)),
        (lambda a: linalg.solve_continuous_lyapunov(a, Q @ a),
         lambda a: by_kronecker(a, a.T, Q @ a)),
        (lambda a: linalg.solve_discrete_lyapunov(a / 7, Q, "bilinear"),
         lambda a: np.linalg.solve(np.eye(9) - np.kron(a, a) / 49, Q.ravel()).reshape(3, 3)),
    ],
)  # fmt: skip
def test_against_the_full_linear_system(f, exact, name):
    a = MATRICES[name]
    for mode in ("forward", "reverse"):
        config = ad.JacobianConfig(f, a + E / 9, mode=mode)
        assert_allclose(config.jacobian(a), ad.jacobian(exact, a), 1e-11, 1e-12)
    found, expected = (
        ad.hessian(lambda a, g=g: np.sum(E[:, :2] * g(a)[:, :2]), a) for g in (f, exact)
    )
    assert_allclose(found, expected, 1e-11, 1e-12)


def test_the_direct_method_for_the_discrete_equation():
    check(lambda a: linalg.solve_discrete_lyapunov(a / 7, a @ Q), MATRICES["repeated"])


def test_a_logarithm_has_one_path_at_any_size():
    config = ad.GradientConfig(lambda a: np.trace(linalg.logm(a)), np.eye(3))
    for a in MATRICES.values():
        assert_allclose(config.gradient(a) @ a.T, np.eye(3), 0, 1e-9)
    assert "paths: 1" in config.explain()


@pytest.mark.filterwarnings("ignore")
def test_where_there_is_no_real_derivative():
    for f in (lambda a: linalg.sqrtm(a), lambda a: linalg.logm(a)):
        check_refused(f, np.diag([1.0, -1.0]), "complex")
        with pytest.raises(ad.TraceError, match="complex"):
            ad.JacobianConfig(f, np.eye(2)).jacobian(np.diag([1.0, -1.0]))
    check_refused(lambda a: linalg.logm(a), np.diag([1.0, 0.0]), "singular")
    assert np.isnan(ad.gradient(lambda a: linalg.sqrtm(a)[1, 1], np.diag([1.0, 0.0]))[1, 1])
    assert np.isnan(ad.jacobian(lambda a: linalg.solve_sylvester(a, -a, Q), np.eye(3))).all()
    check_raises(ValueError, lambda a: linalg.solve_sylvester(a, a, Q), E, E * np.nan)
