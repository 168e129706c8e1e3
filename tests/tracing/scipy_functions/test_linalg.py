"""scipy.linalg."""

import itertools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import linalg
from tracing.scipy_functions.oracle import (
    check,
    check_raises,
    check_refused,
    check_values,
    registered,
)

import autodiff as ad
from autodiff.library.scipy_functions.common import SCIPY_VERSION

# It is not symmetric, so reading the wrong triangle shows. Either one is positive definite.
A = np.array([[3.0, 0.5, -0.8], [0.9, 2.0, 0.3], [-0.4, 0.7, 4.5]])
B = np.array([[1.0, -2.0], [0.5, 3.0], [2.0, 0.25]])
SIDES = (False, True)
STRUCTURES = ["gen", "sym", "her", "pos"]
if SCIPY_VERSION >= (1, 15):
    STRUCTURES += ["diagonal", "tridiagonal", "banded", "upper triangular", "lower triangular"]


def _tall(a):
    return np.vstack([a, a[0] * a[1] + 1])


def _lu_solve(a):
    factors, constant = linalg.lu_factor(a[[1, 2, 0]]), linalg.lu_factor(A[[1, 2, 0]])
    return [
        *(linalg.lu_solve(factors, b, trans) for b in (a[0], B) for trans in (0, 1)),
        *(linalg.lu_solve(constant, a, trans) for trans in (0, 2)),
    ]


CASES = {
    "cholesky": lambda a: [linalg.cholesky(a), linalg.cholesky(a, True), linalg.cholesky(a[0, 0])],
    "cho_factor": lambda a: [*linalg.cho_factor(a), *linalg.cho_factor(a, lower=True)],
    "cho_solve": lambda a: [
        linalg.cho_solve(factor, b)
        for lower in SIDES
        for factor, b in [
            (linalg.cho_factor(a, lower), B),
            (linalg.cho_factor(A, lower), a[0]),
            ((linalg.cholesky(a, lower), lower), a),
            ((linalg.cholesky(a, lower), not lower), a),
            ((a, lower), B[:, 0]),
        ]
    ],
    "solve_triangular": lambda a: [
        linalg.solve_triangular(matrix, b, trans, lower, unit)
        for trans, lower, unit in itertools.product((0, "T"), SIDES, SIDES)
        for matrix, b in [(a, B), (A, a[0]), (linalg.cholesky(a, lower=True), a)]
    ],
    "solve": lambda a: [
        *(linalg.solve(a, B, lower, assume_a=kind) for kind in STRUCTURES for lower in SIDES),
        *(linalg.solve(A, a[0], assume_a=kind) for kind in STRUCTURES),
        linalg.solve(a, a[1] ** 2, transposed=True),
        linalg.solve(a=a, b=B, overwrite_a=False, check_finite=False),
    ],
    "solve_banded": lambda a: [
        linalg.solve_banded((1, 1), a + 1, B),
        linalg.solve_banded((0, 2), A, a),
    ],
    "solveh_banded": lambda a: [linalg.solveh_banded(a[:2] + 4 * np.eye(2, 1), B, lower=True)],
    "inv": linalg.inv,
    "det": lambda a: [linalg.det(a), linalg.det(linalg.block_diag(a, a.T) / 3 + 0.1)],
    "lu_factor": lambda a: [*linalg.lu_factor(a[[1, 2, 0]]), *linalg.lu_factor(a[:1, :1])],
    "lu_solve": _lu_solve,
    "sqrtm": linalg.sqrtm,
    "logm": linalg.logm,
    "solve_sylvester": lambda a: linalg.solve_sylvester(a, a[:2, :2], B),
    "solve_continuous_lyapunov": lambda a: linalg.solve_continuous_lyapunov(a, a.T @ a),
    "expm": lambda a: [
        linalg.expm(a / 100),
        linalg.expm(-a),
        linalg.expm(10 * (a - a.T)),
        linalg.expm(np.stack([a[:2, :2], a[1:, 1:]]) / 3),
        linalg.expm(a[0, 1]),
    ],
    "eigh": lambda a: [
        *linalg.eigh(a),
        *linalg.eigh(a, lower=False, driver="evd"),
        *linalg.eigh(a, driver="evd"),
        *linalg.eigh(A * np.eye(3)[::-1] + 1, a, lower=False),
        *linalg.eigh(a, subset_by_index=[1, 2]),
        linalg.eigh(a, eigvals_only=True),
    ],
    "eig": lambda a: [abs(part) for part in linalg.eig(a)],
    "eigvals": lambda a: linalg.eigvals(a).real,
    "eigvalsh": lambda a: [linalg.eigvalsh(a), linalg.eigvalsh(a, np.diag([3, 1, 0.5]))],
    "svd": lambda a: [*linalg.svd(a), *linalg.svd(_tall(a), full_matrices=False)],
    "svdvals": lambda a: linalg.svdvals(a[:2]),
    "qr": lambda a: [
        *linalg.qr(a),
        *linalg.qr(_tall(a), mode="economic"),
        *linalg.qr(_tall(a), mode="r"),
    ],
    "lstsq": lambda a: [
        *linalg.lstsq(_tall(a), np.arange(4.0)),
        *linalg.lstsq(B, a),
        linalg.lstsq(a[:2], B[:2])[0],
    ],
    "pinv": lambda a: linalg.pinv(_tall(a)),
    "pinvh": lambda a: (
        linalg.pinvh(a + 3 * np.eye(3)),
        linalg.pinvh(a + 3 * np.eye(3), lower=False),
    ),
    "norm": lambda a: [linalg.norm(a), linalg.norm(a[0]), linalg.norm(a, 1, axis=0, keepdims=True)],
    "block_diag": lambda a: linalg.block_diag(a, 2.0, a[0], B, [[a[1, 1]]]),
    "toeplitz": lambda a: [linalg.toeplitz(a[0]), linalg.toeplitz([1, 2], r=a[1])],
    "hankel": lambda a: [linalg.hankel(a[0]), linalg.hankel(a[0], a[1, :2])],
    "circulant": lambda a: linalg.circulant(a[0]),
    "khatri_rao": lambda a: linalg.khatri_rao(a, B.T),
}


def test_every_function_has_a_case():
    assert registered(linalg) - {"solve_lyapunov"} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_function(name):
    check(CASES[name], A, step=1e-3 if name == "expm" else 4e-3)


@pytest.mark.skipif(SCIPY_VERSION < (1, 17), reason="this SciPy takes no stacks")
def test_stacks():
    def f(a):
        stack = np.stack([a, a.T + np.eye(3)])
        return [
            linalg.cholesky(stack),
            linalg.cho_solve((linalg.cho_factor(stack)[0], False), B),
            linalg.solve(stack, B[:, 0]),
            linalg.solve(stack, B, assume_a="pos"),
            linalg.solve_triangular(a, np.stack([B, 2 * B])),
            linalg.inv(stack),
            linalg.inv(a, assume_a="pos", lower=True),
        ]

    check(f, A)


def test_a_large_system():
    rng = np.random.default_rng(0)
    base, b = rng.standard_normal((2, 70, 70))

    def f(x):
        matrix = base @ base.T / 70 + x[0] * np.eye(70)
        solved = linalg.cho_solve(linalg.cho_factor(matrix), x[1] * b[0])
        return solved, linalg.lu_solve(linalg.lu_factor(base + 30 * x[0] * np.eye(70)[::-1]), b[0])

    check(f, [1.0, 2.0])


def test_other_pivots_need_no_new_path():
    runs = []

    def f(a):
        runs.append(1)
        return linalg.lu_solve(linalg.lu_factor(a), B)

    config = ad.JacobianConfig(f, A, check=False)
    for rows in itertools.permutations(range(3)):
        assert_allclose(config.value(A[[*rows]]), linalg.solve(A[[*rows]], B), 1e-12)
    assert len(runs) == 1


def test_eigenvectors_have_scipys_signs():
    matrices = np.random.default_rng(0).standard_normal((8, 5, 5))
    check_values(lambda a: linalg.eigh(a), matrices[0], *matrices, atol=1e-11)


def test_expm_at_any_size():
    generator = np.array([[-1.0, 1, 0], [0.5, -2, 1.5], [0, 3, -3]])
    times = [[0], [1e-9], [1], [7], [300], [1e4]]
    check_values(lambda t: linalg.expm(t * generator), [1], *times, rtol=1e-10)
    config = ad.JacobianConfig(lambda t: linalg.expm(t * generator), 1.0)
    for t in (0.0, 0.9, 2.0):
        assert_allclose(config.jacobian(t), generator @ linalg.expm(t * generator), 1e-11, 1e-15)
    assert np.isnan(config.value(nan)).all()


def test_the_norm_of_a_vector_does_not_overflow():
    check_values(linalg.norm, [1, 1], [3e200, 4e200], [3e-200, 4e-200], [0, 0], atol=0)
    assert_allclose(ad.gradient(linalg.norm, [3e200, 4e200]), [0.6, 0.8])


@pytest.mark.parametrize(
    ("f", "bad"),
    [
        (linalg.cholesky, -A),
        (linalg.cho_factor, A * [1, 1, 0]),
        (linalg.inv, A * [1, 1, 0]),
        (lambda a: linalg.solve(a, B), A * [1, 1, 0]),
        (lambda a: linalg.solve(a, B, assume_a="pos"), A * [1, 1, 0]),
        (lambda a: linalg.solve_triangular(a, B), A * [1, 0, 1]),
    ],
)
def test_failures_are_raised_on_replay(f, bad):
    check_raises(linalg.LinAlgError, f, A, bad)


@pytest.mark.parametrize(
    "name",
    [
        "cholesky",
        "cho_solve",
        "solve_triangular",
        "solve",
        "inv",
        "det",
        "lu_solve",
        "eigh",
        "svd",
        "qr",
        "norm",
    ],
)
def test_check_finite(name):
    for number in (nan, inf):
        check_raises(ValueError, CASES[name], A, np.where(np.eye(3)[::-1] * np.tri(3), number, A))


def test_check_finite_may_be_turned_off():
    bad = np.where(np.tri(3, k=-1), nan, A)
    check_values(lambda a: linalg.solve_triangular(a, B, check_finite=False), A, bad)


@pytest.mark.parametrize(
    "f", [lambda a: linalg.cholesky(a[:2]), lambda a: linalg.solve(a, B[:2]), linalg.det]
)
def test_a_wrong_shape_is_scipys_error(f):
    with pytest.raises(ValueError, match=r"square|shape|rows"):
        ad.jacobian(f, A[:2] if f is linalg.det else A)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: linalg.qr(a, pivoting=True), "qr .* pivoting="),
        (lambda a: linalg.qr(a, mode="raw"), "mode='raw'"),
        (lambda a: linalg.eigh(a, A, type=2), "type="),
        (lambda a: linalg.eigh(a, subset_by_value=(0, 3)), "subset_by_value="),
        (lambda a: linalg.svd(a, lapack_driver="gesvd"), "lapack_driver="),
        (lambda a: linalg.lu_factor(a[:2]), "shape"),
        (lambda a: linalg.schur(a), "schur has no derivative rule"),
    ],
)
def test_refusal(f, words):
    check_refused(f, A, words)
