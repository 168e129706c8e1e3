"""Ties, zeros, singular matrices and large orders, where finite differences are no guide."""

import importlib
import itertools

import mpmath
import numpy as np
import pytest
from numpy import linalg as la
from numpy.lib.stride_tricks import sliding_window_view
from numpy_oracle import assert_near, curvature, leaves, slope
from threadpoolctl import threadpool_limits

import autodiff as ad

MODES = pytest.mark.parametrize("mode", ["forward", "reverse"])


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def minor(a, rows, columns):
    return la.det(np.delete(np.delete(a, rows, 0), columns, 1))


@MODES
@pytest.mark.parametrize(("n", "rank"), [(2, 1), (3, 1), *((5, rank) for rank in range(6))])
def test_det_has_exact_cofactors_at_any_rank(n, rank, mode):
    a = np.round(2 * random(n, rank)) @ np.round(2 * random(rank, n, seed=1))
    first, second = np.zeros((n, n)), np.zeros((n,) * 4)
    for i, j, k, m in itertools.product(range(n), repeat=4):
        first[i, j] = (-1) ** (i + j) * minor(a, i, j)
        if i != k and j != m:
            sign = (-1) ** (i + j + k + m) * np.sign(k - i) * np.sign(m - j)
            second[i, j, k, m] = sign * minor(a, [i, k], [j, m])
    assert_near(ad.GradientConfig(la.det, np.eye(n), mode=mode).gradient(a), first, 1e-9)
    assert_near(ad.HessianConfig(la.det, np.eye(n), mode=mode).hessian(a), second, 1e-9)


def test_det_is_a_polynomial_even_at_zero():
    def derivative(f):
        return lambda t: ad.derivative(f, t)

    f = derivative(derivative(derivative(derivative(lambda t: la.det(t * random(4, 4))))))
    assert_near(f(0.0), 24 * la.det(random(4, 4)), 1e-10)


@pytest.mark.parametrize("n", [2, 3, 4, 9])
def test_det_near_rank_one_keeps_its_digits(n):
    a = np.outer(random(n), random(n)) + 1e-9 * np.eye(n)
    with mpmath.workdps(60):
        exact = float(mpmath.det(mpmath.matrix(a)))
    assert_near(ad.value_and_gradient(la.det, a)[0] / exact, 1.0, 1e-5)


def test_det_of_a_kernel_matrix_needs_one_path():
    def f(scale):
        gaps = np.subtract.outer(*[np.linspace(0, 1, 12)] * 2)
        return np.log(la.det(np.exp(-((gaps / scale) ** 2)) + 1e-7 * np.eye(12)))

    config = ad.GradientConfig(f, 0.1, check=False)
    for scale in (0.2, 0.5, 1.0, 3.0):
        assert_near(config.gradient(scale), slope(f, scale, 1.0, 1e-4), 1e-4)
    assert "paths: 1 " in config.explain()


def test_det_of_a_graded_matrix_keeps_its_digits():
    a = random(6, 6) * np.logspace(0, -15, 6)
    value, gradient = ad.value_and_gradient(la.det, a)
    assert_near(value / la.det(a), 1.0, 1e-9)
    assert_near(gradient / (la.det(a) * la.inv(a).T), np.ones((6, 6)), 1e-8)


@pytest.mark.parametrize("t", [0.0, 1e-9, 1e-3, 0.318, 0.319, -2.0])
def test_sinc_to_second_order(t):
    with mpmath.workdps(40):
        expected = [float(mpmath.diff(mpmath.sincpi, t, order)) for order in (1, 2)]
    assert_near([ad.derivative(np.sinc, t), ad.hessian(np.sinc, t)], expected, 1e-13)


@MODES
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: la.norm(x) ** 2, 2 * np.eye(6)),
        (lambda x: np.square(la.norm(x.reshape(2, 3), axis=0)).sum(), 2 * np.eye(6)),
        (lambda x: np.std(x) ** 2, (np.eye(6) - 1 / 6) / 3),
        (lambda x: np.prod(x + np.r_[0, :5]), np.pad([[0, 24], [24, 0]], (0, 4))),
        (lambda x: np.cumprod(x + np.r_[0, :5]).sum(), np.pad([[0, 34], [34, 0]], (0, 4))),
    ],
)
def test_hessians_at_zero(f, expected, mode):
    assert_near(ad.HessianConfig(f, np.ones(6), mode=mode).hessian(np.zeros(6)), expected, 1e-14)


@pytest.mark.parametrize("f", [np.max, np.min, np.nanmax, np.median, lambda x: np.quantile(x, 0.3)])
@pytest.mark.parametrize("n", [1, 2, 3, 7, 33])
def test_ties_share_a_weight_of_one(f, n):
    gradient = ad.gradient(f, np.ones(n))
    assert gradient.min() >= 0
    assert_near(gradient.sum(), 1.0, 1e-14)


@pytest.mark.parametrize("a", [np.eye(3), np.eye(4, 2), np.eye(2, 4)])
def test_pinv_is_smooth_where_singular_values_coincide(a):
    def f(a):
        return np.sum(np.sin(la.pinv(a) + 1))

    u, v = random(2, *a.shape)
    assert_near(np.vdot(ad.gradient(f, a), v), slope(f, a, v), 1e-7)
    assert_near(np.vdot(ad.hvp(f, a, v), u), curvature(f, a, u, v), 1e-4)


def test_qr_of_the_identity_follows_its_own_signs():
    v = random(3, 3)
    q, dq = ad.jvp(lambda a: la.qr(a).Q, np.eye(3), v)
    assert_near(q, la.qr(np.eye(3)).Q, 1e-15)
    assert_near(dq, np.tril(v, -1) - np.tril(v, -1).T, 1e-15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        np.max,
        np.min,
        np.nanmax,
        np.argmax,
        np.argmin,
        np.ptp,
        np.median,
        np.nanmedian,
        np.sort,
        np.cumprod,
        np.nanmean,
        np.nanvar,
        np.nansum,
        np.all,
        np.any,
        np.modf,
        np.frexp,
        np.spacing,
        np.sinc,
        np.nan_to_num,
        np.angle,
        np.round,
        np.logaddexp.reduce,
        la.norm,
        lambda x: np.argsort(x, stable=True),
        lambda x: np.clip(x, -1, 1),
        lambda x: np.isclose(x, x[::-1]),
        lambda x: np.ldexp(x, -1074),
        lambda x: np.searchsorted(np.sort(np.tile(x, 9)), x),
        lambda x: np.interp(x, [0, 1, 1], [2, 3, 5]),
        lambda x: la.slogdet(np.diag(np.fmin(x, 9).clip(-9))),
        lambda x: np.nanquantile(np.tanh(x), 0.3),
        lambda x: np.mean(x[:0]),
    ],
)
def test_values_that_are_not_ordinary(f):
    def joined(x):
        return np.concatenate([np.ravel(leaf) * 1.0 for leaf in leaves(f(x))])

    config = ad.JacobianConfig(joined, [0.5, 2.0], check=False)
    for x in itertools.product([np.nan, np.inf, -np.inf, 0.0, 1.0, -8.0], repeat=2):
        np.testing.assert_allclose(
            config.value(x), joined(np.array(x)), 1e-14, 1e-15, err_msg=str(x)
        )


N = 130  # from 128, BLAS and LAPACK take over
BASE, DIRECTIONS, WEIGHTS = random(N, N) / N**0.5, random(2, N, N, seed=1) / N, random(N, N, seed=2)
SPREAD = np.diag(np.linspace(3, 60, N))
LARGE = {
    "matmul": lambda a: a @ a.T @ a,
    "windows": lambda a: sliding_window_view(a.ravel()[: 2 * N - 1], N) @ a,
    "convolve": lambda a: np.convolve(a[:2].ravel()[:-1], a[2], "valid") * np.eye(N),
    "cholesky": lambda a: la.cholesky(a + SPREAD),
    "solve": lambda a: la.solve((a + SPREAD)[::-1], a),
    "solve_factor": lambda a: la.solve(la.cholesky(a + SPREAD).T, a),
    "solve_constant": lambda a: la.solve(WEIGHTS + SPREAD[::-1], a),
    "slogdet": lambda a: np.multiply(*la.slogdet((a + SPREAD)[::-1])) * np.eye(N),
    "eigh": lambda a: (pair := la.eigh(a + SPREAD))[1] * np.log(pair[0]) @ pair[1].T,
    "svd": lambda a: (usv := la.svd(a + SPREAD))[0] * np.log(usv[1]) @ usv[2],
}


@pytest.fixture(scope="module")
def one_blas_thread():
    """NumPy's and SciPy's threads would spin against each other."""
    importlib.import_module("scipy.linalg")
    with threadpool_limits(1):
        yield


@MODES
@pytest.mark.parametrize("name", LARGE)
def test_large_orders(name, mode, one_blas_thread):
    def f(x):
        return np.sum(WEIGHTS * np.sin(LARGE[name](BASE + np.tensordot(x, DIRECTIONS, 1))))

    x, u, v = random(3, 2)
    config = ad.HessianConfig(f, np.zeros(2), mode=mode, check=False)
    assert_near(config.value(x), f(x), 1e-10)
    assert_near(
        ad.GradientConfig(f, x, mode=mode, check=False).gradient(x) @ v, slope(f, x, v, 1e-4), 1e-6
    )
    assert_near(u @ config.hessian(x) @ v, curvature(f, x, u, v, 1e-3), 1e-4)


@pytest.mark.parametrize(
    "f",
    [
        np.max,
        np.prod,
        np.argmin,
        np.cumprod,
        np.sort,
        np.median,
        np.var,
        la.norm,
        np.logaddexp.accumulate,
        lambda x: np.interp(x, np.sort(x), x),
        lambda x: np.convolve(x, x[:9]),
        lambda x: np.tril(np.outer(x[:99], x[:99])),
        lambda x: x.reshape(-1, 2, 2) @ x.reshape(-1, 2, 2),
        lambda x: la.det(x.reshape(-1, 2, 2)),
    ],
)
def test_tapes_stay_short(f):
    config = ad.GradientConfig(lambda x: np.sum(np.sin(f(x))), 1 + random(2000) / 99, check=False)
    assert int(config.explain().partition("tape: ")[2].split()[0]) < 200
