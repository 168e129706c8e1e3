"""Orthogonal factorisations: eigh, svd and qr.

The first two are instructions of the tape, which has their derivatives. Here they get NumPy's
arguments and signs. QR is written in array operations, so it needs no rule of its own.
"""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_tracer,
    numpy_function,
)
from autodiff.library.numpy_functions.stacks import matrices, raise_if
from autodiff.tracing import linear_algebra, primitives, repeated_values
from autodiff.tracing.lifting import concrete

_EighResult = type(np.linalg.eigh(np.empty((0, 0))))
_QRResult = type(np.linalg.qr(np.empty((0, 0))))
_SVDResult = type(np.linalg.svd(np.empty((0, 0))))
#: LAPACK's choice of the columns that complete U is followed up to this many multiplications.
_AFFORDABLE = 2_000_000


@numpy_function(np.linalg.eigh)
def eigh(a: Array, UPLO: Any = "L") -> Any:
    a = matrices(a, square=True)
    if not a.size or UPLO.upper() not in ("L", "U"):
        return np.linalg.eigh(np.zeros(a.shape), UPLO)
    upper = UPLO.upper() == "U"
    slots = a.slots.mT if upper else a.slots
    symmetric = a.with_slots(np.where(np.tri(a.shape[-1], dtype=bool), slots, slots.mT))
    values, vectors, failed = linear_algebra.eigh(symmetric, upper=upper)
    repeated_values.watch(symmetric, values, vectors)
    if np.any(failed):  # NumPy raises for some matrices that are not finite, and not for others
        np.linalg.eigh(concrete(a), UPLO)
    return _EighResult(values, vectors.copy())


@numpy_function(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: Any = "L") -> Any:
    return eigh(a, UPLO)[0]


def _some_complement(basis: Any) -> Any:
    """Orthonormal columns that make the orthonormal `basis` square."""
    rows, columns = basis.shape[-2:]
    # One block reflection takes the first axes to the span of the basis, and so the others to its
    # complement. With E for those axes and Y = basis + E, it is I - Y inv(Y' E) Y': put E in to get
    # -basis, and Y' Y = Y' E + E' Y makes it orthogonal. The basis may be rotated by any constant
    # first. This rotation makes its top block symmetric and not negative, so Y' E is at least I.
    top = primitives.rule("detach", basis[..., :columns, :])
    left, _, right, _ = linear_algebra.svd(top)
    y = basis @ (left @ right).mT + np.eye(rows, columns)
    reflected = y @ np.linalg.solve(y[..., :columns, :].mT, y[..., columns:, :].mT)
    return np.eye(rows, rows - columns, -columns) - reflected


def _lapacks_complement(a: Any) -> tuple[Any, Any]:
    """The last columns of the full U of a tall matrix, and the smallest entry that they rest on.

    They come from the reflections with which LAPACK makes `a` bidiagonal, or triangular if it is
    very tall.
    """
    *batch, rows, columns = a.shape
    b, reflectors, lengths = a.copy(), [], []
    for k in range(columns):
        v, w, _ = _reflector(b[..., k:, k].copy())
        _reflect(b[..., k:, k:], v, w)
        reflectors.append((k, v, w))
        lengths.append(b[..., k, k].copy())
        if k + 2 < columns and rows < 11 * columns // 6:
            _reflect(b[..., k:, k + 1 :].mT, *_reflector(b[..., k, k + 1 :].copy())[:2])
            lengths.append(b[..., k, k + 1].copy())
    axes = np.eye(rows, rows - columns, -columns)
    complement = as_tracer(np.broadcast_to(axes, (*batch, *axes.shape)), a).copy()
    for k, v, w in reversed(reflectors):
        _reflect(complement[..., k:, :], v, w)
    return complement, np.min(abs(np.stack(lengths)), 0)


def _completed(u: Any, a: Any, s: Any) -> Any:
    """The full U of a matrix that is not wide, from the thin one."""
    rows, columns = u.shape[-2:]
    if rows == columns:
        return u
    complement = _some_complement(u)
    if rows * rows * columns <= _AFFORDABLE:
        lapacks, smallest = _lapacks_complement(a)
        overlap = u.mT @ lapacks  # by rounding, which grows with the condition number
        lapacks = lapacks - u @ overlap
        lapacks = lapacks + 0.5 * (lapacks @ overlap.mT) @ overlap  # orthonormal to overlap**4
        # Otherwise rounding sways LAPACK's choice, or its slopes dwarf those of the columns' span.
        is_definite = (np.max(abs(overlap), (-2, -1)) < 1e-4) & (s[..., -1] > 1e-13 * s[..., 0])
        is_definite &= smallest > 1e-6 * s[..., -1]
        complement = np.where(is_definite[..., None, None], lapacks, complement)
    return np.concatenate([u, complement], -1)


def _svd_of_symmetric(a: Any, compute_uv: bool) -> Any:
    """A = V diag(w) V' is also V diag(|w|) (V sign(w))', which is an SVD once it is sorted."""
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return _SVDResult(u, abs(values), (u * np.copysign(1.0, values)[..., None, :]).mT)


def thin_svd(a: Any, *, transposed: bool = False) -> tuple[Any, Any, Any]:
    """Of matrices that are not wide or empty. Nothing watches for repeated values."""
    u, s, vh, failed = linear_algebra.svd(a, transposed=transposed)
    if np.any(failed):  # an infinity gives NaN, and only a NaN raises
        raise_if(np.isnan(a), "SVD did not converge")
    return u, s, vh


@numpy_function(np.linalg.svd)
def svd(
    a: Array, full_matrices: Any = True, compute_uv: Any = True, hermitian: bool = False
) -> Any:
    a = matrices(a)
    if not a.size:
        return np.linalg.svd(np.zeros(a.shape), full_matrices, compute_uv, hermitian)
    if hermitian:
        return _svd_of_symmetric(a, compute_uv)
    wide = a.shape[-2] < a.shape[-1]
    u, s, vh = thin_svd(a.mT if wide else a, transposed=wide)
    repeated_values.watch(a, s, u, vh.mT, tall=None if a.shape[-2] == a.shape[-1] else u)
    if not compute_uv:
        return s
    u = _completed(u, a.mT if wide else a, s) if full_matrices else u
    u, vh = (vh.mT, u.mT) if wide else (u, vh)
    return _SVDResult(u.copy(), s, vh.copy())


def _reflector(x: Any) -> tuple[Any, Any, Any]:
    """v and w such that ``x - v (w @ x)`` lies along the first axis, and the sign for that axis.

    This is Householder's reflection I - 2 v v' / (v' v), with v = x + length e1. The length has the
    sign of x[0], so that nothing cancels. Then v' v = 2 length v[0], and w = v / (length v[0]).

    LAPACK skips the reflection where x lies there already. That is a jump, so here it is made all
    the same, and the sign undoes it.
    """
    largest = np.max(abs(primitives.rule("detach", x)), -1, keepdims=True)
    vanishes = largest == 0
    unit = x / np.where(vanishes, 1.0, largest)  # whose squares stay in range
    length = np.copysign(1.0, unit[..., :1]) * np.sqrt(np.sum(unit * unit, -1, keepdims=True))
    v = np.concatenate([unit[..., :1] + length, unit[..., 1:]], -1)
    w = np.where(vanishes, 0.0, v / length / v[..., :1])
    skipped = ~vanishes & np.all(x[..., 1:] == 0, -1, keepdims=True)
    return v, w, np.where(skipped, -1.0, 1.0)


def _reflect(block: Any, v: Any, w: Any) -> None:
    block -= v[..., None] * (w[..., None, :] @ block)


def hessenberg(a: Any) -> Any:
    """A matrix similar to `a`, which is zero below its subdiagonal but for rounding."""
    h = a.copy()
    for k in range(1, len(a) - 1):
        v, w, _ = _reflector(h[k:, k - 1].copy())
        _reflect(h[k:], v, w)
        _reflect(h[:, k:].T, v, w)
    return h


@numpy_function(np.linalg.qr)
def qr(a: Array, mode: Any = "reduced") -> Any:
    """By Householder reflections, with LAPACK's signs.

    Reflection k clears column k below the diagonal, so R = Hn ... H1 A. Each is its own inverse,
    so Q = H1 ... Hn, which is applied to the identity from the last to the first.
    """
    r = matrices(a).copy()
    if mode not in ("reduced", "complete", "r"):
        np.linalg.qr(np.eye(1), mode)  # NumPy's own error
        raise UnsupportedError(f"mode={mode!r}")
    if not a.size:
        return np.linalg.qr(np.zeros(a.shape), mode)
    *batch, rows, columns = a.shape
    reflectors = []
    for k in range(min(rows - 1, columns)):
        v, w, sign = _reflector(r[..., k:, k].copy())
        _reflect(r[..., k:, k:], v, w)
        r[..., k, k:] *= sign
        reflectors.append((k, v, w, sign))
    width = rows if mode == "complete" else min(rows, columns)
    r = np.triu(r[..., :width, :])
    if mode == "r":
        return r
    q = as_tracer(np.broadcast_to(np.eye(rows, width), (*batch, rows, width)), a).copy()
    for k, v, w, sign in reversed(reflectors):
        q[..., k, k : k + 1] = sign
        _reflect(q[..., k:, k:], v, w)
    return _QRResult(q, r)
