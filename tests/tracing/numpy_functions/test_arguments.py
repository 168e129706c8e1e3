"""Arguments are honoured or refused, and what NumPy would raise is raised."""

import inspect

import numpy as np
import pytest
from numpy import linalg as la
from numpy_oracle import Flattened, assert_near, point

import autodiff as ad
from autodiff.library.numpy_functions.signatures import Caller
from autodiff.tracing.registry import entries

REFUSED = [
    (lambda m: np.sum(m, dtype=np.float32), "numpy.sum.*dtype=float32"),
    (lambda m: np.mean(m, 0, int), "numpy.mean.*dtype=int64"),
    (lambda m: np.linspace(0, m, dtype=int), "dtype=int64"),
    (lambda m: np.einsum("ij->i", m, dtype=np.float32, casting="unsafe"), "casting="),
    (lambda m: np.einsum("ij->i", m, order="F"), "order="),
    (lambda m: np.clip(m, 0, 1, where=m > 0), "where="),
    (lambda m: np.exp(m, where=m > 0, out=None), "where="),
    (lambda m: np.subtract.reduce(m, where=m > 0, initial=0), "where="),
    (lambda m: np.quantile(m, 0.5, method="inverted_cdf", weights=m**2), "weights="),
    (lambda m: np.nanquantile(m, 0.5, method="hazen"), "method='hazen'"),
    (lambda m: np.unique(m, axis=0), "axis="),
    (lambda m: np.matmul(m, m, axes=[(0, 1), (1, 0), (0, 1)]), "axes="),
    (lambda m: la.norm(m[0], m[0, 0]), "a traced ord="),
    (lambda m: la.qr(m, "raw")[0], "mode='raw'"),
    (lambda m: np.pad(m, 1, print), "mode="),
    (lambda m: np.histogram(m, "auto")[1], "bins='auto'"),
    (lambda m: np.polymul(m[0] - m[0, 0], m[1]), "leading coefficient"),
    (lambda m: np.median(m * 1j), "median cannot be differentiated with complex operands"),
    (lambda m: np.fft.fftn(m, axes=(0, 0)), "repeated axes"),
    (lambda m: np.sum(m, 0, out=DATA), "plain array"),
    (lambda m: np.add.at(DATA, [0], m[0, 0]), "plain array"),
]

RAISING = [
    lambda m: np.max(m[:0]),
    lambda m: np.min(m[:0], 0),
    lambda m: np.argmax(m[:0]),
    lambda m: np.max(m, where=m > 0),
    lambda m: np.sum(m, 2),
    lambda m: np.sum(m, (0, 0)),
    lambda m: np.argmax(m, (0, 1)),
    lambda m: np.cumsum(m, 2),
    lambda m: np.subtract.reduce(m, None),
    lambda m: np.sum(m, 0, out=m[:2]),
    lambda m: np.nanargmax(m * np.nan),
    lambda s: np.add.accumulate(s),
    lambda m: m @ m,
    lambda m, s: m @ s,
    lambda m, u: np.dot(m, u),
    lambda u, v: u @ v,
    lambda v: v[:1] @ v,
    lambda c, k: c @ np.tile(k, (2, 1, 1)),
    lambda m: np.tensordot(m, m.T),
    lambda u, v: np.vdot(u, v),
    lambda m: np.einsum("ij,jk", m, m),
    lambda m: np.einsum("ii", m),
    lambda m: np.einsum("i", m),
    lambda m: np.einsum("ij->k", m),
    lambda v: np.cross(v, v),
    lambda m: la.outer(m, m),
    lambda m: np.concatenate([m, m.T]),
    lambda m: np.reshape(m, 5),
    lambda m: np.split(m, 2),
    lambda m: np.pad(m, -1),
    lambda m: np.pad(m, 1, "edge", constant_values=1),
    lambda m: np.block((m, m)),
    lambda m: np.take(m, 12),
    lambda m: np.take(m, np.argmax(m) + 12),
    lambda m: np.take(m, m),
    lambda m: np.choose((m > 0) * 2, [m, m]),
    lambda m: np.select([m], [m]),
    lambda m: np.where(m > 0, m),
    lambda m: np.sort(m, 2),
    lambda s: np.sort(s),
    lambda m: np.partition(m, 4),
    lambda m: np.searchsorted(m, 0),
    lambda v: np.digitize(0.0, v),
    lambda v: np.bincount(v),
    lambda v: np.bincount([0, 1, -1, 0, 0], v),
    lambda m: np.quantile(m, 1.5),
    lambda m: np.quantile(m, m),
    lambda m: np.quantile(m, 0.5, method="?"),
    lambda m: np.average(m, weights=0 * m),
    lambda m: np.average(m, weights=m[0]),
    lambda c: np.cov(c),
    lambda m: np.diff(m, -1),
    lambda m: np.gradient(m[:1]),
    lambda u, v: np.interp(0, u, v),
    lambda m: np.convolve(m, m),
    lambda v: np.convolve(v, v, "?"),
    lambda s: np.geomspace(0 * s, 1),
    lambda a: la.cholesky(-a @ a.T),
    lambda k: la.cholesky(k @ k.mT * [[[1]], [[-1]]]),
    lambda m: la.cholesky(m),
    lambda a: la.inv(0 * a),
    lambda a: la.solve(a[[0, 0, 1, 2]] * [0, 1, 1, 1], a),
    lambda a: la.solve(np.ones((4, 4)), a),
    lambda a, u: la.solve(a, u),
    lambda v: la.det(v),
    lambda m: la.slogdet(m),
    lambda m: la.eigh(m),
    lambda a: la.eigh(a, "?"),
    lambda m: la.svd(m * np.nan),
    lambda m: la.qr(m, "?"),
    lambda m, v: la.lstsq(m, v),
    lambda c: la.norm(c, 2),
    lambda v: la.norm(v, "fro"),
    lambda m: la.norm(m, 3),
    lambda a: la.matrix_power(a, 0.5),
    lambda m: (m > 0) - (m > 1),
    lambda m: m.astype(int).__iadd__(m),
    lambda m: m.astype(int) ** -1,
]
DATA = np.zeros(4)


@pytest.mark.parametrize(("case", "message"), REFUSED)
def test_refusals_name_the_argument_and_the_line(case, message):
    with pytest.raises(ad.TraceError, match=f"(?s){message}.*test_arguments.py, line"):
        ad.jacobian(case, point(12, 0).reshape(3, 4))
    assert not DATA.any()


@pytest.mark.parametrize("case", RAISING)
def test_errors_are_numpys(case):
    f = Flattened(case)
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)) as plain:
        f(point(f.size, 0))
    kind = next(kind for kind in plain.type.__mro__ if "._" not in kind.__module__)
    with pytest.raises(kind) as traced:
        ad.jacobian(f, point(f.size, 0))
    assert traced.type is not ad.TraceError


@pytest.mark.parametrize("function", [la.cholesky, la.inv, lambda a: la.solve([a, a], a[0])])
def test_a_failure_is_found_on_replay(function):
    config = ad.JacobianConfig(function, np.eye(2))
    with pytest.raises(la.LinAlgError):
        config.jacobian(np.ones((2, 2)))
    assert_near(config.value(2 * np.eye(2)), function(2 * np.eye(2)), 1e-14)


def test_an_unsupported_argument_is_guarded_where_no_derivative_is_lost():
    def f(x, data):
        return x * np.sum(np.unique(data, axis=0))

    config = ad.GradientConfig(f, 1.0, args=(np.ones((2, 2)),))
    assert config.gradient(1.0, np.array([[1.0, 2.0], [3.0, 4.0]])) == 10


def test_defaults_may_be_spelled_out():
    def f(x):
        return np.sum(
            np.concatenate([x, x], 0, None, dtype=None, casting="same_kind"), None, None, None
        )

    assert_near(ad.gradient(f, np.ones(2)), [2, 2], 0)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="needs C signatures")
def test_parameters_have_numpys_names_and_order():
    callers = [getattr(entry.implementation, "__self__", None) for entry in entries()]
    wrong = []
    for caller in (caller for caller in callers if isinstance(caller, Caller)):
        theirs = inspect.signature(caller.original).parameters.values()
        ours = inspect.signature(caller.implementation).parameters.values()
        for mine, numpys in zip(ours, theirs, strict=False):
            by_name = mine.kind == numpys.kind == numpys.POSITIONAL_OR_KEYWORD
            if by_name and mine.name != numpys.name:
                wrong.append((caller.original, mine.name))
    assert wrong == []
