"""Sparse solves against full ones, and the life of their factorisations."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse
from scipy.sparse import linalg as sparse_linalg
from scipy.sparse.linalg import factorized, splu, spsolve
from tracing.scipy_functions.oracle import check_raises, check_refused

import autodiff as ad
from autodiff.equations import sparse_systems

ROWS, COLUMNS = np.array([0, 1, 2, 3, 0, 3, 1, 1]), np.array([1, 0, 2, 3, 3, 1, 2, 2])
X = np.array([2.0, 1.5, -3.0, 2.5, 0.0, 0.4, 0.3, -0.7])
B = np.arange(8.0).reshape(4, 2) - 2


def assembled(x):
    return sparse.csc_array((x, (ROWS, COLUMNS)), shape=(4, 4))


def full(x):
    a = np.zeros((4, 4))
    np.add.at(a, (ROWS, COLUMNS), x)
    return a


def refilled(x):
    a = CONSTANT.copy()
    a.data = a.data * x[0]
    b = sparse.coo_array((X.copy(), (ROWS, COLUMNS)))
    b.data[:] = x
    return spsolve(a, splu(a).solve(b @ x[:4]))


CONSTANT, solve = assembled(X), np.linalg.solve
FACTORS = splu(CONSTANT)
CASES = {
    "vector": (lambda x: spsolve(assembled(x), x[:4] ** 2), lambda x: solve(full(x), x[:4] ** 2)),
    "columns": (lambda x: spsolve(assembled(x).tocsr(), B, "NATURAL"), lambda x: solve(full(x), B)),
    "one column": (lambda x: spsolve(assembled(x), assembled(x * x)[:, [1]]),
                   lambda x: solve(full(x), full(x * x)[:, 1])),
    "constant": (lambda x: spsolve(CONSTANT, np.sin(x[:4])),
                 lambda x: solve(full(X), np.sin(x[:4]))),
    "splu": (lambda x: (lu := splu(assembled(x), diag_pivot_thresh=0.5)).solve(lu.solve(B), "T"),
             lambda x: solve(full(x).T, solve(full(x), B))),
    "data assigned": (refilled, lambda x: solve(full(X) @ full(X) * x[0] ** 2, full(x) @ x[:4])),
    "factorized": (lambda x: factorized(assembled(x))(x[4:]), lambda x: solve(full(x), x[4:])),
    "constant factors": (lambda x: FACTORS.solve(FACTORS.solve(B * x[0]) ** 2, trans="T"),
                         lambda x: solve(full(X).T, solve(full(X), B * x[0]) ** 2)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_against_a_full_solve(name):
    (f, exact), near = CASES[name], X + 0.1
    for mode in ("forward", "reverse"):
        config = ad.JacobianConfig(f, X, mode=mode)
        assert_allclose(config.value(near), f(near), 1e-13, strict=True)
        assert_allclose(config.jacobian(near), ad.jacobian(exact, near), 1e-12, 1e-13)
        found = ad.HessianConfig(lambda x: np.sum(f(x) ** 2), X, mode=mode).hessian(near)
        assert_allclose(found, ad.hessian(lambda x: np.sum(exact(x) ** 2), near), 1e-11, 1e-12)


def test_the_third_derivative():
    def f(t):
        return spsolve(sparse.diags_array([t * np.ones(2), [1]], offsets=[0, 1]).tocsc(), [0, 1])[0]

    found = ad.derivative(lambda a: ad.derivative(lambda b: ad.derivative(f, b), a), 2.0)
    assert_allclose(found, 24 / 2**5)  # f is -1 / t**2


def test_a_singular_matrix():
    config = ad.GradientConfig(lambda x: spsolve(assembled(x), B[:, 0]).sum(), X)
    with pytest.warns(sparse_linalg.MatrixRankWarning):
        value, slopes = config.value_and_gradient(0 * X)
    assert np.isnan(value) and np.isnan(slopes).all()
    check_raises(RuntimeError, lambda x: splu(assembled(x)).solve(B), X, 0 * X)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: splu(assembled(x)).U.diagonal(), "its U"),
        (lambda x: spsolve(assembled(x), CONSTANT), "sparse b="),
        (lambda x: sparse_linalg.cg(assembled(x), B[:, 0])[0], "scipy.sparse.linalg.cg"),
        (lambda x: sparse_linalg.spilu(assembled(x)).solve(B), "spilu"),
    ],
)
def test_refusal(f, words):
    check_refused(f, X, words)


@pytest.fixture
def factorisations(monkeypatch):
    """A list that grows by one with each."""
    made, original = [], sparse_systems._factors
    monkeypatch.setattr(sparse_systems, "_factors", lambda *a: made.append(1) or original(*a))
    return made


def diffused(x):
    a, u = assembled(x), B[:, 0]
    for _ in range(3):
        u = spsolve(a, u)
    return u @ u


def test_one_factorisation_serves_all_solves_and_derivatives_of_a_call(factorisations):
    ad.gradient(diffused, X)
    assert len(factorisations) == 1
    for call in (
        ad.GradientConfig(diffused, X, mode="reverse").gradient,
        ad.GradientConfig(diffused, X, chunk=2).gradient,
        ad.HessianConfig(diffused, X).hessian,
    ):
        factorisations.clear()
        call(X + 0.1)
        assert len(factorisations) == 1


def test_threads_that_overlap_keep_their_own_factorisations(factorisations):
    barrier, is_racing = threading.Barrier(4, timeout=60), threading.Event()

    @ad.primitive(vjp=lambda w, value, a: (w,))
    def meet(a):
        """Each thread has factorised before any begins its reverse sweep."""
        if is_racing.is_set():
            barrier.wait()
        return a

    config = ad.GradientConfig(lambda x: meet(diffused(x)), X, mode="reverse")
    points = [X + k / 20 for k in range(1, 9)]
    expected = [ad.gradient(diffused, point) for point in points]
    is_racing.set()
    factorisations.clear()
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(config.gradient, points)), expected, 1e-12)
    assert len(factorisations) == len(points)


def all_kinds(x):
    u = spsolve(assembled(x), B[:, 0]) + FACTORS.solve(x[:4])
    y = optimize.fsolve(lambda y: y**3 + y - u, np.zeros(4), xtol=1e-12)
    return np.sum(linalg.logm(np.outer(y, y) + np.eye(4)))


def test_threads_that_first_ask_for_derivatives_together():
    config, barrier = ad.HessianConfig(all_kinds, X), threading.Barrier(4, timeout=60)
    points = [X + k / 20 for k in range(4)]

    def hessian(point):
        barrier.wait()
        return config.hessian(point)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(hessian, points))
    assert_allclose(found, [ad.hessian(all_kinds, point) for point in points], 1e-10, 1e-12)


PROGRAM = """
import numpy as np, autodiff as ad, threading
from scipy import sparse
from scipy.sparse.linalg import splu, spsolve

def f(x):
    return spsolve(sparse.diags(x).tocsc(), splu(sparse.eye(2, format="csc")).solve(x * x)).sum()

def work():
    config = ad.GradientConfig(f, [1.0, 2.0])
    print(config.gradient([2.0, 4.0]))
    done.set()
    threading.Event().wait()

done = threading.Event()
threading.Thread(target=work, daemon=True).start()
done.wait(100)
"""


def test_a_thread_that_still_has_factors_does_not_fail_the_exit():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "[1. 1.]\n", "")


def test_a_pickled_config():
    config = ad.GradientConfig(lambda x: diffused(x), X)
    copy = cloudpickle.loads(cloudpickle.dumps(config))
    assert copy._store.digest() == config._store.digest()
    assert_allclose(copy.gradient(X + 0.1), ad.gradient(diffused, X + 0.1))


def test_a_long_bar_has_its_closed_form():
    """Springs in series under a unit load have the compliance ``sum(1 / k)``."""
    n = 20_000
    steps = sparse.eye_array(n) - sparse.eye_array(n, k=-1)

    def compliance(k):
        return spsolve((steps.T @ sparse.diags_array(k) @ steps).tocsc(), np.eye(1, n, n - 1)[0])[
            -1
        ]

    k = 2 + np.sin(np.arange(n))
    assert_allclose(ad.gradient(compliance, k), -1 / k**2, 1e-6)
