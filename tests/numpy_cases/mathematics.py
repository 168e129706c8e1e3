"""Elementwise functions, calculus, polynomials and linear algebra."""

import numpy as np
from numpy import linalg as la
from numpy import polynomial as poly

from numpy_cases.common import (
    GRID,
    ODD,
    each,
    ints,
    rank_two,
    since,
    spd,
)

ELEMENTWISE = [
    lambda m, s: (
        np.clip(m, -0.5, s),
        np.clip(m, None, s),
        np.clip(m, s, None),
        np.clip(ints(m), 0, 1),
    ),
    *since("2.1.0", lambda m: (np.clip(m, max=0.5), np.clip(m))),
    lambda m: (np.deg2rad(m), np.radians(m), np.rad2deg(m), np.degrees(m), np.deg2rad(ints(m))),
    lambda m, s: (
        np.divmod(m, s),
        np.divmod(ints(m), 2),
        np.modf(m),
        np.modf(s),
        np.frexp(m),
        np.frexp(s),
    ),
    lambda m, n: (
        np.ldexp(m, ints(n)),
        np.ldexp(m * 1e-300, 1030) * 1e-10,
        np.spacing(m.round()) * 1e16,
    ),
    lambda m: (
        np.round(m),
        np.around(m, 1),
        np.round(30 * m, -1),
        np.round(ints(9 * m), -1),
        np.round(ints(m)),
    ),
    lambda m: (
        np.real(m),
        np.imag(m),
        np.real_if_close(m),
        np.angle(m),
        np.angle(m, deg=True),
        np.fix(m),
    ),
    lambda m, s: (np.sinc(m), np.sinc(m / 10), np.sinc(s), np.i0(m)),
    lambda v, s: (
        np.nan_to_num(v + ODD, nan=s, posinf=2, neginf=-s),
        np.isposinf(v + ODD),
        np.isneginf(v + ODD),
    ),
    lambda v, w: (
        np.isclose(v, w, atol=1),
        np.isclose(v + ODD, v + ODD),
        np.isclose(v + ODD, ODD, equal_nan=True),
    ),
    lambda v, w: (
        np.allclose(v, w),
        np.allclose(v, v + 1e-10),
        np.array_equal(v, w),
        np.array_equal(v, v[:2]),
        np.array_equal(v + ODD, v + ODD, equal_nan=True),
        np.array_equiv(v, [v, v]),
    ),
]

CALCULUS = [
    lambda m, s: (
        np.diff(m),
        np.diff(m, 2, 0),
        np.diff(m, prepend=s, append=m[:, :2]),
        np.diff(m > 0),
    ),
    lambda m, s: (np.ediff1d(m), np.ediff1d(m, s, [s, 1])),
    *each(
        lambda order, m, s, v: (
            np.gradient(m, edge_order=order),
            np.gradient(m, s, axis=1, edge_order=order),
            np.gradient(v, np.cumsum(1 + v**2), edge_order=order),
        ),
        1,
        2,
    ),
    lambda m, n, s: (
        np.trapezoid(m),
        np.trapezoid(m, n, axis=0),
        np.trapezoid(m, n[:, 0], axis=0),
        np.trapezoid(m, dx=s),
    ),
    lambda m: (np.unwrap(4 * m), np.unwrap(m, axis=0, period=1.3), np.unwrap(4 * m, 5)),
    lambda s, u: (
        np.linspace(s, u, 4, axis=1),
        np.linspace(s, 2, 3, False, True),
        np.linspace(s, u, 1),
    ),
    lambda s, u: (
        np.logspace(s, u, 4, base=2 + s),
        np.geomspace(-s * s, -u * u, 4),
        np.logspace(0, s, 3, base=u * u),
    ),
    lambda m, v, w: (
        np.interp(m, np.sort(v), w),
        np.interp(m[0, 0], GRID, w),
        np.interp(m, [0.0], w[:1]),
    ),
    lambda m, long, s: (
        np.interp(2 * m, np.sort(long), long, s, -s),
        np.interp(m, GRID, long[:5], period=2.1),
    ),
    *each(
        lambda mode, v, m: (
            np.convolve(v, m[0], mode),
            np.convolve(m[0], v, mode),
            np.correlate(v, m[0], mode),
            np.correlate(m[0], v, mode),
            np.correlate(m[:, 0], v, mode),
            np.convolve(ints(v), [1, 2], mode),
        ),
        "full",
        "same",
        "valid",
    ),
]

POLYNOMIALS = [
    lambda u, m: (
        np.polyval(u, m),
        np.polyval(u, m[0, 0]),
        np.polyval([1, 2], m),
        np.vander(u),
        np.vander(u, 6, True),
    ),
    lambda u, v: (
        np.polyadd(u, v),
        np.polysub(u, v),
        np.polymul(u, v),
        np.polydiv(v, u),
        np.polydiv(u, v),
    ),
    lambda v, s: (np.polyder(v, 2), np.polyint(v), np.polyint(v, 2, s), np.poly(v)),
    lambda a: np.poly(a),
    lambda v, w: (
        np.polyfit(v, w, 2),
        np.polyfit(v, w, 1, w=1 + v * v, cov=True),
        np.polyfit(v, w, 1, full=True),
    ),
    *each(
        lambda f, m, v: (f(m, v), f(v, m), f(v[0], v[:1]), f(m[0], m, tensor=False)),
        poly.polynomial.polyval,
        poly.chebyshev.chebval,
        poly.legendre.legval,
        poly.hermite.hermval,
        poly.hermite_e.hermeval,
        poly.laguerre.lagval,
    ),
    *each(
        lambda f, m: f(m, 4),
        poly.polynomial.polyvander,
        poly.chebyshev.chebvander,
        poly.legendre.legvander,
        poly.hermite.hermvander,
        poly.hermite_e.hermevander,
        poly.laguerre.lagvander,
    ),
    *each(
        lambda kind, v: kind(GRID, domain=[-2, 3])(v),
        poly.Polynomial,
        poly.Chebyshev,
        poly.Legendre,
        poly.Hermite,
        poly.HermiteE,
        poly.Laguerre,
    ),
    lambda v: np.poly1d(GRID)(v),
]

PRODUCTS = [
    *each(
        lambda f, m, a: (
            f(m, a),
            f(m[0], a),
            f(m, a[0]),
            f(m[0], a[0]),
            f(m[:1], a[:, :1]),
            f(m[:, :0], a[:0]),
            f(m[:0], a),
            f(m > 0, a > 0),
            f(ints(m), a > 0),
        ),
        np.dot,
        np.matmul,
        la.matmul,
    ),
    lambda c, k: (
        c @ k,
        c @ k[0],
        c[0] @ k,
        c @ k[0, 0],
        c[0, 0] @ k,
        c[:, None] @ k,
        c[:0] @ k[:0],
        c @ k[:1],
    ),
    lambda wide: wide @ wide[::-1],
    lambda c, k, s: (
        np.dot(c, k),
        np.dot(c, k[0]),
        np.dot(s, c),
        np.inner(c, k),
        np.inner(c[0, 0], k[0, 0]),
        np.vdot(c, c),
    ),
    lambda c, m: (
        np.tensordot(c, m),
        np.tensordot(c, m, ([2, 1], [1, 0])),
        np.tensordot(m, m, 0),
        la.tensordot(c, m.T, axes=1),
    ),
    lambda c, m: (
        np.vecdot(c, m),
        np.vecdot(c, m, axis=-2),
        la.vecdot(m[0], m[1]),
        np.trace(c, 1, 2, 1),
        la.trace(c),
    ),
    *since("2.2.0", lambda k, m: (np.matvec(k, m[:2]), np.vecmat(m[0], k))),
    lambda m, u, s: (
        np.outer(m, u),
        la.outer(u, u),
        np.kron(m, u),
        np.kron(m, m[:2]),
        np.kron(s, u),
    ),
    lambda m, u: (np.cross(m, u, axisa=0), np.cross(m, m[::-1], axis=0), la.cross(u, u**2)),
    lambda m, a, u: (
        la.multi_dot([m, a, a, m.T]),
        la.multi_dot([u, m, a[0]]),
        la.multi_dot([m, a]),
    ),
    lambda a, m: (
        np.einsum("ii", a),
        np.einsum("ii->i", a),
        np.einsum("ij->ji", m),
        np.einsum("ba", m),
        np.einsum("ij->j", m),
    ),
    lambda a, m: (
        np.einsum("ij,jk", m, a),
        np.einsum("ii,ji->", a, m),
        np.einsum("ij,jk,ik->i", m, a, m, optimize=True),
    ),
    lambda c, k: (
        np.einsum("...ij,...jk->...ik", c, k),
        np.einsum("i...j,ijj->j...", c, k),
        np.einsum("...j,...j", c, k[:, :1]),
    ),
    lambda m, u, s: (
        np.einsum(m, [0, 1], u, [0], [1]),
        np.einsum(m, [..., 1], m, [..., 1]),
        np.einsum("i,j,", u, u, s),
    ),
    lambda m, n: (
        np.einsum("ij,ij->j", m, n[:1]),
        np.einsum("ij,kj", m > 0, n > 0),
        np.einsum("ij,kj", m > 0, n > 0, dtype=float),
    ),
]

LINEAR_ALGEBRA = [
    lambda k: (
        la.cholesky(spd(k)),
        la.cholesky(k[0] + 9 * np.eye(4)),
        la.cholesky(k[0] + 9 * np.eye(4), upper=True),
    ),
    lambda k, m: (
        la.solve(spd(k), m[0]),
        la.solve(k[0] + 4 * np.eye(4)[::-1], m.T),
        la.solve(spd(k), m.T),
    ),
    lambda a, k: (
        la.solve(spd(a), k),
        la.solve(spd(k), k[::-1]),
        la.solve(a[:0, :0], k[0, :0]),
        la.solve(a[:1, :1], k[0, 0, :1]),
    ),
    lambda a, m: (la.solve(la.cholesky(spd(a)), m.T), la.solve(la.cholesky(spd(a)).T, m[0])),
    lambda k: (
        la.inv(k + 4 * np.eye(4)[::-1]),
        la.slogdet(k + 4 * np.eye(4)[::-1]),
        la.slogdet(-spd(k[0, :3])),
    ),
    lambda k: (
        la.det(k),
        la.det(k[:, :3, :3]),
        la.det(k[0, :2, :2]),
        la.det(k[0, :1, :1]),
        la.det(k[0, :0, :0]),
    ),
    lambda a, m: (
        la.tensorinv(spd(a).reshape(2, 2, 4)),
        la.tensorsolve(spd(a).reshape(2, 2, 4), m[0].reshape(2, 2)),
    ),
    *each(lambda power, k: la.matrix_power(spd(k) / 4, power), -2, 0, 1, 5),
    *each(
        lambda side, k: (
            la.eigvalsh(k, side),
            la.eigh(k, side).eigenvectors ** 2,
            la.eigh(k[0], side)[0],
        ),
        "L",
        "U",
    ),
    lambda a: la.eigh(a),
    lambda c: (la.svd(c.mT, full_matrices=False), la.svdvals(c), la.svd(c[0], compute_uv=False)),
    *each(
        lambda full, m: [abs(part) for a in (m, m.T, m[:, :3]) for part in la.svd(a, full)],
        True,
        False,
    ),
    lambda a: [abs(part) for part in la.svd(a, hermitian=True)],
    *each(
        lambda mode, c: (
            la.qr(c, mode),
            la.qr(c[0].T, mode),
            la.qr(c[0, :, :3], mode),
            la.qr(np.triu(c[0]), mode),
        ),
        "reduced",
        "complete",
        "r",
    ),
    lambda c: (la.pinv(c), la.pinv(c[0].T), la.pinv(spd(c[0]), hermitian=True), la.pinv(0 * c[0])),
    lambda m: (
        la.pinv(rank_two(m), rtol=1e-10),
        la.matrix_rank(rank_two(m), 1e-9),
        la.matrix_rank(m),
        la.matrix_rank(m[0]),
    ),
    lambda a: la.pinv(np.diag([9, 6, 0.1, 0.2]) + a / 10, 0.3),
    lambda m, a: (
        la.lstsq(m.T, a),
        la.lstsq(m.T, a[0]),
        la.lstsq(m, a[0, :3]),
        la.lstsq(rank_two(m), a[:3], 1e-10)[:3],
    ),
    lambda c: (
        la.norm(c),
        la.norm(c, keepdims=True),
        la.norm(c, axis=1) ** 2,
        la.norm(ints(c)),
        la.norm(c[:0]),
    ),
    *each(
        lambda order, c: (
            la.norm(c[0, 0], order),
            la.norm(c, order, 1, True),
            la.vector_norm(c, axis=(0, 2), ord=order),
        ),
        2,
        1,
        0,
        -1,
        3,
        4,
        0.5,
        np.inf,
        -np.inf,
    ),
    *each(
        lambda order, c: (
            la.norm(c[0], order),
            la.norm(c, order, (2, 0), True),
            la.matrix_norm(c, ord=order),
            la.cond(spd(c), order),
        ),
        "fro",
        "nuc",
        1,
        -1,
        2,
        -2,
        np.inf,
        -np.inf,
    ),
]
