"""Orthogonal factorisations: eigh, svd and qr."""

import functools
from typing import Any

import numpy as np

from autodiff.tracing import primitives, repeated_values
from autodiff.tracing.numpy_functions.arguments import (
    Array,
    UnsupportedError,
    as_tracer,
    numpy_function,
)
from autodiff.tracing.numpy_functions.stacks import for_each, matrices, raise_if
from autodiff.tracing.values import concrete

_EighResult = type(np.linalg.eigh(np.empty((0, 0))))
_QRResult = type(np.linalg.qr(np.empty((0, 0))))
_SVDResult = type(np.linalg.svd(np.empty((0, 0))))


@numpy_function(np.linalg.eigh)
def eigh(a: Array, UPLO: Any = "L") -> Any:
    a = matrices(a, square=True)
    if not a.size or UPLO.upper() not in ("L", "U"):
        return np.linalg.eigh(np.zeros(a.shape), UPLO)
    upper = UPLO.upper() == "U"
    slots = a.slots.mT if upper else a.slots
    symmetric = a.with_slots(np.where(np.tri(a.shape[-1], dtype=bool), slots, slots.mT))
    values, vectors, failed = for_each(functools.partial(primitives.eigh, upper=upper), symmetric)
    repeated_values.watch(symmetric, values, vectors)
    if np.any(failed):  # NumPy raises for some matrices that are not finite, and not for others
        np.linalg.eigh(concrete(a), UPLO)
    return _EighResult(values, vectors.copy())


@numpy_function(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: Any = "L") -> Any:
    return eigh(a, UPLO)[0]


def _completed(basis: Any) -> Any:
    """Orthonormal columns, with as many more as make the matrix square."""
    rows, columns = basis.shape[-2:]
    if rows == columns:
        return basis
    # One block reflection takes the first axes to the span of the basis, and so the others to its
    # complement. Any constant rotation may come first, and this one keeps the solve healthy.
    top = primitives.rule("detach", basis[..., :columns, :])
    left, _, right, _ = for_each(primitives.svd, top)
    y = basis @ (left @ right).mT + np.eye(rows, columns)
    reflected = y @ np.linalg.solve(y[..., :columns, :].mT, y[..., columns:, :].mT)
    return np.concatenate([basis, np.eye(rows, rows - columns, -columns) - reflected], -1)


def _svd_of_symmetric(a: Any, compute_uv: bool) -> Any:
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return _SVDResult(u, abs(values), (u * np.copysign(1.0, values)[..., None, :]).mT)


def thin_svd(a: Any, *, transposed: bool = False) -> tuple[Any, Any, Any]:
    """Of matrices that are not wide or empty. Nothing watches for repeated values."""
    u, s, vh, failed = for_each(functools.partial(primitives.svd, transposed=transposed), a)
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
    u = _completed(u) if full_matrices else u
    u, vh = (vh.mT, u.mT) if wide else (u, vh)
    return _SVDResult(u.copy(), s, vh.copy())


@numpy_function(np.linalg.svdvals)
def svdvals(x: Array, /) -> Any:
    return svd(x, compute_uv=False)


def _reflector(x: Any) -> tuple[Any, Any, Any]:
    """v and w such that ``x - v (w @ x)`` lies along the first axis, and the sign for that axis.

    LAPACK skips the reflection where x lies there already. That is a jump, so here it is made all
    the same, and the sign undoes it.
    """
    head, tail = x[..., :1], x[..., 1:]
    length = np.copysign(1.0, head) * np.sqrt(np.sum(x * x, -1, keepdims=True))
    v = np.concatenate([head + length, tail], -1)
    w = np.where(length == 0, 0.0, v / length / v[..., :1])
    skipped = (length != 0) & np.all(tail == 0, -1, keepdims=True)
    return v, w, np.where(skipped, -1.0, 1.0)


def _reflect(block: Any, v: Any, w: Any) -> None:
    block -= v[..., None] * (w[..., None, :] @ block)


@numpy_function(np.linalg.qr)
def qr(a: Array, mode: Any = "reduced") -> Any:
    """By Householder reflections, with LAPACK's signs."""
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
