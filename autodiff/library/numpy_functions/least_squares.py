"""Ranks, pseudo-inverses and least squares. They stay smooth where singular values coincide."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.decompositions import svd, thin_svd
from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_float,
    numpy_function,
)
from autodiff.library.numpy_functions.stacks import for_each, matrices
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import Tracer

_EPSILON = np.finfo(float).eps
#: Singular values this far below those that are kept are zero but for rounding.
_NEGLIGIBLE = 1e-12


def epsilon_of(a: Any) -> Any:
    """The precision that NumPy's default cutoffs assume of `a`, in its own dtype."""
    return np.finfo(a.dtype if a.dtype.kind == "f" else float).eps


def _left_inverse(a: Any, scaled_basis: Any) -> Any:
    """The pseudo-inverse of a matrix of full column rank.

    The normal equations give pinv(A) = inv(A' A) A'. For any invertible C and B = A C, that equals
    C inv(B' B) B', so C needs no derivative. With C = V / s from the SVD, B' B is the identity to
    rounding, and the condition number is not squared.
    """
    b = a @ scaled_basis
    return scaled_basis @ np.linalg.solve(b.T @ b, b.T)


def _constant_svd(a: Any) -> tuple[Any, Any, Any]:
    """The thin factors of a matrix, with no derivative."""
    if not isinstance(a, Tracer):
        return np.linalg.svd(a, full_matrices=False)
    if a.shape[0] >= a.shape[1]:
        return thin_svd(rule("detach", a))
    v, s, uh = thin_svd(rule("detach", a.T))
    return uh.T, s, v.T


def _pinv(a: Any, cutoff: Any) -> tuple[Any, int]:
    """The pseudo-inverse of a matrix that is not empty, and its rank, which is guarded."""
    u, s, vh = _constant_svd(a)
    rank = int(np.sum(s > cutoff * s[0]))
    u, kept, v = u[:, :rank], s[:rank], vh[:rank].T
    if not isinstance(a, Tracer) or not rank:
        return v / kept @ u.T, rank
    if rank == a.shape[1]:
        return _left_inverse(a, v / kept), rank
    if rank == a.shape[0]:
        return _left_inverse(a.T, u / kept).T, rank
    if s[rank] > _NEGLIGIBLE * kept[-1]:  # the cutoff drops real values, so the SVD itself matters
        u, s, vh = svd(a, full_matrices=False)
        return vh[:rank].T / s[:rank] @ u[:, :rank].T, rank
    # Every matrix of this rank nearby is C inv(M) R, with C = A V, R = U' A and M = U' A V. The
    # outer factors have full rank, so its pseudo-inverse is pinv(R) M pinv(C).
    columns, rows, scale = a @ v, u.T @ a, np.diag(1 / kept)
    return _left_inverse(rows.T, scale).T @ (rows @ v) @ _left_inverse(columns, scale), rank


@numpy_function(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    a, epsilon = matrices(a), float(epsilon_of(a))
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if not a.size:
        return np.zeros(a.mT.shape)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(a.shape[-2:]) * epsilon if rtol is None else rtol
    a = np.tril(a) + np.tril(a, -1).mT if hermitian else a
    cutoffs = np.expand_dims(rcond, (-2, -1))
    return for_each(lambda one, cutoff: _pinv(one, cutoff.item())[:1], a, cutoffs)[0].copy()


@numpy_function(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> Any:
    """Of all x that minimise the length of A x - b, the shortest is pinv(A) b."""
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    a, b, (rows, columns) = as_float(a), as_float(b), a.shape
    if rcond is None:
        rcond = max(rows, columns) * _EPSILON
    cutoff = rcond if 0 < rcond < 1 else _EPSILON / 2  # as in LAPACK
    inverse, rank = _pinv(a, cutoff) if a.size else (np.zeros((columns, rows)), 0)
    solution, residuals = inverse @ b, np.empty(0)
    if rank == columns < rows:
        misfit = b - a @ solution
        misfit = misfit - a @ (inverse @ misfit)  # what the rounding of the solution has added
        residuals = np.atleast_1d(np.sum(np.square(misfit), 0))
        if np.any(overflows := np.isinf(residuals)):
            rounding = rows * _EPSILON * np.max(abs(b) + abs(a) @ abs(solution), 0)
            if np.any(overflows & (np.max(abs(misfit), 0) <= rounding)):
                raise UnsupportedError("data so large that the square of its rounding overflows")
    return solution, residuals, np.int32(rank), np.linalg.svd(a, compute_uv=False)


@numpy_function(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Array = None, hermitian: bool = False, *, rtol: Array = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if A.ndim < 2:
        return int(bool(np.any(A)))
    s = np.linalg.svd(as_float(A), compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (max(A.shape[-2:]) * epsilon_of(A) if rtol is None else rtol)
    return np.count_nonzero(s > np.expand_dims(tol, -1), -1)
