"""Sparse matrices with traced entries, against SciPy's own."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from tracing.scipy_functions.oracle import check, check_refused, flat

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([2, 0, 1, 0, 2, 2]), np.array([0, 1, 1, 1, 2, 1])
X = np.array([0.7, -1.3, 0.4, 2.1, 1.6, -0.9])
FULL = np.array([[1.0, 0, 2], [0, 0, -3], [4, 5, 0]])
KINDS = [
    f"{name}_{family}" for name in ("csr", "csc", "coo", "lil") for family in ("array", "matrix")
]


def made(kind, x):
    coo = getattr(sparse, "coo_" + kind[4:])((x, (ROWS, COLUMNS)), shape=(3, 3))
    return coo.asformat(kind[:3])


def shown(result):
    """Its numbers, and what kind of thing it is."""
    if sparse.issparse(result):
        return [result.toarray(), isinstance(result, sparse.sparray), *result.shape]
    return [np.asarray(result), isinstance(result, np.matrix), *np.shape(result)]


def same(f):
    """Values, classes and shapes at a point with zeros, and the slopes of a replay from there."""

    def numbers(x):
        return flat([part for result in f(x) for part in shown(result)])

    config, step = ad.JacobianConfig(numbers, X * [1, 0, 0, 0, 1, 1]), 1e-5
    assert_allclose(config.value(X), numbers(X), 1e-13, 1e-14)
    differences = [(numbers(X + v) - numbers(X - v)) / (2 * step) for v in step * np.eye(6)]
    assert_allclose(config.jacobian(X).T, differences, 1e-7, 1e-7)


def arithmetic(a, c, x):
    v, m = x[:3], np.outer(x[:3], x[3:])
    return [
        a + a.T, a - c, c - a, c + a, -a, abs(a), sum([a, c, a]), 0 - a,
        a + m, FULL - a, c + m, m - c,
        2 * a, a * x[0], np.float64(2) * a, x[0] * c, c / x[4], a / x[4], a / (1 + m * m),
        a @ a, a @ c, c @ a, a @ v, v @ a, FULL @ a, a @ FULL[:, :2], a.dot(v), c.dot(a), a.dot(2),
        a * a, a * c, c * a, a * v, m * a, c * v, a**2, a.power(3),
        a.multiply(c), c.multiply(a), a.multiply(v), c.multiply(v[:, None]), a.multiply(FULL),
    ]  # fmt: skip


def reductions(a, c, x):
    return [
        a.sum(), np.sum(a), a.sum(0), a.sum(axis=-1), np.ravel(a.sum(1)), a.trace(), a.todense(),
        a.diagonal(), a.diagonal(1), a.diagonal(-2), a.transpose(), a.astype(float), a.conj(),
        copy.deepcopy(a), a.todia(), a.todok(), a.tobsr(),
    ]  # fmt: skip


def blocks(a, c, x):
    return [
        sparse.hstack([a, c]), sparse.vstack((c, a), format="csr"),
        sparse.tril(a), sparse.triu(a, 1),
        sparse.bmat([[a, None], [c, a.T]]), sparse.block_array([[a, x[:3, None]]]),
        sparse.block_diag([a, c, x[:4].reshape(2, 2)]), sparse.kron(a, c), sparse.csc_matrix(a),
        sparse.kron(sparse.eye(2, 3), a, format="csr"), sparse.kron(c, x.reshape(2, 3)),
        sparse.kronsum(a, sparse.diags(x[:2])),
    ]  # fmt: skip


def subscripts(a, c, x):
    a, free = a.tocsr() if a.format == "coo" else a, np.array([2, 0])
    return [
        a[1:, 1:], a[::-1], a[free][:, free], a[np.ix_(free, free)], a[free, free],
        a[0, 1], a[0, 0],
        a[[2], :], a[np.array([True, False, True])], a[:0], a[[1, 1]][:, [0]],
    ]  # fmt: skip


def assignments(a, c, x):
    a = (a.tolil() if a.format == "coo" else a).copy()
    before = a.copy()
    a[0, :] = 0
    a[:, [2]] = x[:3, None]
    a[0, 0] = 1
    a[1, 1] += x[5] ** 2
    a[[2, 1], [0, 0]] = x[:2]
    a.setdiag(x[3:], 1)
    alias = a
    a *= x[0]
    a /= 3
    a += c
    c += a
    return [before, a, alias, c]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("group", [arithmetic, reductions, blocks, subscripts, assignments])
def test_operations(group, kind):
    constant = getattr(sparse, "csr_" + kind[4:])(FULL)
    same(lambda x: group(made(kind, x), constant, x))


def test_constructors():
    def f(x):
        band = np.zeros((3, 3))
        band[0, 1:], band[2, 0] = x[:2], 5
        return [
            sparse.diags(x), sparse.diags([x[:2], 2 * x[3:], -1.0], [-1, 0, 1], shape=(3, 3)),
            sparse.diags([x[0], -2, x[1]], [-1, 0, 2], (4, 5), "csc"),
            sparse.diags_array([x[:3], x[3:5]], offsets=[0, -1]),
            sparse.diags(diagonals=x[:2], offsets=1),
            sparse.spdiags(x.reshape(2, 3), [0, 1], 3, 3),
            sparse.dia_array((band, [1, 0, -1]), (3, 3)),
            sparse.csr_matrix((list(x), (list(ROWS), list(COLUMNS)))), sparse.csr_array(band),
            sparse.csc_array((x, [1, 0, 1, 2, 0, 2], [0, 3, 3, 6]), shape=(4, 3)),
            sparse.lil_matrix(band),
            sparse.bsr_array((x.reshape(3, 1, 2), [0, 1, 0], [0, 2, 3])),
            sparse.coo_array((x, np.stack([ROWS, COLUMNS])), dtype=float),
        ]  # fmt: skip

    same(f)


def test_stored_entries_and_who_shares_them():
    def f(x):
        entries = x * 1
        coo = sparse.coo_array((entries, (ROWS, COLUMNS)))
        csc = coo.tocsc()
        view, again = csc.T, sparse.csc_array((csc.data**2, csc.indices, csc.indptr))
        entries[0] = 9
        csc.data *= x[4]
        again.data = again.data + 1
        back = csc.tocoo()
        return [
            coo,
            view,
            again,
            coo.data,
            csc.data,
            csc.indptr,
            back.row,
            back.col,
            back.data,
            csc.nnz,
        ]

    same(f)


def test_second_derivatives():
    check(lambda x: ((a := made("csr_array", x)) @ a.T * a + a).toarray() @ x[:3], X)


def test_live_data_and_indices():
    def f(x, weights, rows):
        a = sparse.coo_array((x * weights, (rows, COLUMNS)), shape=(3, 3))
        return np.sum((a + sparse.diags_array(weights[:3])) @ x[:3] * x[3:])

    config = ad.GradientConfig(f, X, args=(X, ROWS))
    assert_allclose(config.value(X, X + 1, ROWS[::-1]), f(X, X + 1, ROWS[::-1]))


def test_errors_are_scipys():
    for f in (
        lambda x: sparse.coo_array((x, (ROWS, COLUMNS)), shape=(2, 2)),
        lambda x: sparse.coo_array((x[:4], (ROWS, COLUMNS))),
        lambda x: made("csr_array", x) + sparse.eye_array(4),
        lambda x: made("csr_array", x) @ x,
    ):
        for call in (f, lambda x, f=f: ad.jacobian(f, x)):
            with pytest.raises(ValueError):
                call(X)


def written_into(kind, x):
    a = kind(FULL)
    a[0, 0] = x[0]


def scaled_in_place(x):
    a = sparse.csr_array(FULL)
    a *= x[0]


def written_while_shared(x):
    (a := made("csr_array", x)).T[0, 0] = 1
    return a.toarray()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: (made("csr_array", x) + sparse.eye_array(3)).data, "support data"),
        (lambda x: sparse.diags(x).tocsr().nnz, "support nnz"),
        (lambda x: made("csr_array", x).max(), "support max"),
        (lambda x: made("csr_array", x).power(-1).toarray(), "the power -1"),
        (lambda x: np.asarray(made("csr_array", x)), "numpy.asarray"),
        (lambda x: np.array([made("csr_array", x)]), "as an array"),
        (lambda x: made("csr_array", x) > 0, "csr|sparse|Sparse"),
        (lambda x: sparse.diags(x, dtype=np.float32).toarray(), "dtype=float32"),
        (lambda x: made("csr_matrix", x).todense() * x[:3, None], "np.matrix|TracedMatrix"),
        (lambda x: np.sin(made("csr_matrix", x).sum(1)), "np.matrix"),
        (lambda x: written_into(sparse.lil_array, x), "written into a constant lil_array"),
        (scaled_in_place, "written into a constant"),
        (written_while_shared, "shares its entries"),
    ],
)
def test_refusal(f, words):
    check_refused(f, X, words)
