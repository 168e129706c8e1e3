"""One table of cases. A case is a function, and the names of its parameters give their shapes."""

import functools
import inspect

import numpy as np
from numpy import linalg as la
from numpy import polynomial as poly
from numpy.lib.stride_tricks import sliding_window_view

SHAPES = {
    "s": (), "t": (), "u": (3,), "v": (5,), "w": (5,), "long": (40,), "m": (3, 4), "n": (3, 4),
    "a": (4, 4), "b": (4, 4), "c": (2, 3, 4), "k": (2, 4, 4), "wide": (2, 7, 7),
}  # fmt: skip
HOLES = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0.0)
MASK = np.isnan(HOLES)
ODD = np.array([np.nan, np.inf, -np.inf, 0.0, 0.0])
GRID = np.array([-1.5, -0.7, 0.1, 0.2, 1.6])


def guarded(case):
    """Marks a case that may be recorded again at another point."""
    case.guarded = True
    return case


def since(version, *cases):
    return cases if np.lib.NumpyVersion(np.__version__) >= version else ()


def each(case, *choices):
    """A case for each choice of its first parameter."""
    cases = [functools.partial(case, choice) for choice in choices]
    for one in cases:
        one.guarded = hasattr(case, "guarded")
    return cases


def parameters(case):
    return list(inspect.signature(case).parameters)


def after(write, target, *args, **kwargs):
    """A copy of `target`, once it has been written to. It is traced if anything is."""
    target = target + sum(0 * np.sum(one) for one in args if np.result_type(one, 0) == float)
    write(target, *args, **kwargs)
    return target


def spd(a):
    return a @ a.mT + np.eye(a.shape[-2])


def ints(a):
    return np.floor(3 * a).astype(int)


def rank_two(m):
    return m[:, :2] @ m[:2]


SHAPING = [
    lambda m: (np.reshape(m, (2, 6)), np.reshape(m, -1, order="F"), np.ravel(m.T), np.copy(m)),
    lambda m: (
        np.squeeze(m[:1]),
        np.expand_dims(m, (0, 2)),
        np.broadcast_to(array=m, shape=(2, 3, 4)),
    ),
    lambda c: (np.transpose(c, (1, 0, 2)), np.matrix_transpose(c), la.matrix_transpose(c)),
    lambda c: (
        np.swapaxes(c, 0, 2),
        np.moveaxis(c, 0, -1),
        np.rollaxis(c, 2),
        np.resize(c, (5, 7)),
    ),
    lambda m: (np.flip(m), np.fliplr(m), np.flipud(m), np.rot90(m, 3), np.roll(m, 2, axis=1)),
    lambda m: (np.tile(m, (2, 1)), np.repeat(m, [1, 0, 2], axis=0), np.delete(m, [0, 2], 1)),
    lambda c: (
        np.split(c, 2),
        np.array_split(c, 3, 2),
        np.hsplit(c, 3),
        np.vsplit(c, 2),
        np.dsplit(c, [1]),
    ),
    lambda c: (
        np.diagonal(c, 1, 1, 2),
        la.diagonal(c, offset=-1),
        sliding_window_view(c, 2, axis=2),
    ),
    lambda m: (
        np.shape(m),
        np.ndim(m),
        np.size(m),
        np.size(m, 1),
        np.result_type(m, 1) == np.float64,
    ),
    lambda m: (np.iscomplexobj(m), np.isrealobj(m), np.iscomplex(m), np.isreal(m)),
    lambda a: (
        a[np.diag_indices_from(a)],
        a[np.tril_indices_from(a, -1)],
        a[np.triu_indices_from(a)],
    ),
    lambda m, n: (np.shares_memory(m, m.T), np.may_share_memory(m, n)),
    lambda s, v: (
        np.atleast_1d(s),
        np.atleast_2d(s, v),
        np.atleast_3d(v),
        np.broadcast_arrays(s, v),
    ),
    lambda u, v: (np.meshgrid(u, v), np.meshgrid(u, v, indexing="ij", sparse=True)),
    lambda v: (np.trim_zeros(v * [0, 1, 0, 1, 0]), np.trim_zeros(v * [0, 1, 1, 0, 0], "b")),
    lambda c, s: np.apply_along_axis(
        lambda line, by: np.outer(line, line[:2]) * by, 1, c + 0 * s, s
    ),
    lambda c: np.apply_over_axes(np.sum, c, [0, 2]),
    lambda m: (
        np.astype(m, float),
        np.astype(m, float, copy=False),
        np.astype(m, int),
        np.resize(m[:0], 3),
    ),
    *since("2.1.0", lambda c: np.unstack(c, axis=1)),
]

JOINING = [
    lambda m, n: (
        np.concatenate([m, n], 1),
        np.concatenate((m, n), axis=None),
        np.stack([m, n], -1),
    ),
    lambda m, n: (np.hstack([m, n]), np.vstack([m, n]), np.dstack([m, n]), np.concatenate(m)),
    lambda s, v: (np.hstack([s, v, 1]), np.concatenate([[s, 2], v]), np.column_stack([v, GRID])),
    lambda v: (
        np.concatenate([v > 0, v < 0]),
        np.stack([v > 0, ints(v)]),
        np.hstack([v > 0], dtype=float),
    ),
    lambda s, m: (np.append(m, s), np.append(m, m, axis=0), np.insert(m, [1, 3], s, axis=1)),
    lambda a, m, s: (
        np.block([[a, m.T], [m, np.eye(3)]]),
        np.block([s, 1]),
        np.block([[1, 2], [s, 3]]),
    ),
    lambda s, u: (
        np.r_[s, 1:4, u, 0:1:3j],
        np.c_[u, [5, 6, 7]],
        np.r_["0,2", u, u * s],
        np.r_[u > 0, 2:4],
    ),
    lambda c, v: (
        np.tril(c),
        np.triu(c, 1),
        np.tril(v),
        np.diag(v, -1),
        np.diag(c[0], 1),
        np.diagflat(c[0]),
    ),
    *each(
        lambda mode, m: np.pad(m, ((1, 5), (2, 0)), mode),
        "constant",
        "edge",
        "wrap",
        "reflect",
        "symmetric",
        "maximum",
        "minimum",
        "mean",
        "median",
        "linear_ramp",
    ),
    *each(lambda mode, u: np.pad(u, (7, 2), mode, reflect_type="odd"), "reflect", "symmetric"),
    lambda m, s: (
        np.pad(m, 1, constant_values=(s, 2)),
        np.pad(m, (2, 3), "linear_ramp", end_values=s),
    ),
    lambda m: (
        np.pad(m, 2, "mean", stat_length=(2, 3)),
        np.pad(ints(m), 1, "mean"),
        np.pad(m > 0, 1),
    ),
]

REDUCTIONS = [
    *each(
        lambda f, c: (
            f(c),
            f(c, 1),
            f(c, axis=(2, 0), keepdims=True),
            f(c[0, 0, 0]),
            f(c[:, :1], 1),
        ),
        np.sum,
        np.prod,
        np.max,
        np.min,
        np.amax,
        np.amin,
        np.mean,
        np.ptp,
        np.median,
        np.average,
    ),
    *each(lambda f, c: (f(c), f(c, 1, ddof=1), f(c, axis=(2, 0), keepdims=True)), np.var, np.std),
    *each(
        lambda f, m: (f(m > 0), f(m > 0, 0), f(ints(m), -1)),
        np.sum,
        np.prod,
        np.max,
        np.mean,
        np.var,
        np.all,
        np.any,
        np.count_nonzero,
        np.cumsum,
        np.cumprod,
        np.argmax,
        np.median,
        np.sort,
    ),
    *each(
        lambda f, m, s: (f(m, 1, where=~MASK, initial=s), f(m[:0], 0, initial=s), f(m, initial=s)),
        np.sum,
        np.prod,
        np.max,
        np.min,
    ),
    *each(
        lambda f, m: f(m, 1, where=m > m.min()), np.sum, np.prod, np.mean, np.var, np.all, np.any
    ),
    *each(
        lambda f, m: (f(m[:0]), f(m[:0], 0), f(m[:0], 1)),
        np.sum,
        np.prod,
        np.all,
        np.any,
        np.cumsum,
    ),
    *each(
        lambda f, c: (f(c), f(c, 1), f(c, -1, keepdims=True), f(c[0] + HOLES, 1)),
        np.argmax,
        np.argmin,
    ),
    *each(lambda f, c, long: (f(c), f(c, 1), f(long[:21])), np.cumsum, np.cumprod),
    *each(
        lambda f, m: (f(m + HOLES), f(m + HOLES, axis=1)),
        np.nansum,
        np.nanprod,
        np.nanmax,
        np.nanmin,
        np.nanmean,
        np.nanvar,
        np.nanstd,
        np.nancumsum,
        np.nancumprod,
        np.nanargmax,
        np.nanargmin,
        np.nanmedian,
    ),
    lambda m: (
        np.sum(m, 0, float, None, True),
        np.sum(m > 0, dtype=int),
        np.sum(m > 0, dtype=float),
    ),
    lambda m, n: (
        np.var(m, 1, mean=n[:, :1]),
        np.std(m, correction=1),
        np.sum(m + n, 0, out=m[0] + n[0]),
    ),
    lambda m, n: (np.average(m, weights=n**2), np.average(m, 1, n[0] ** 2, returned=True)),
    lambda c, m: (np.average(c, (2, 1), m.T**2, keepdims=True), np.average(m, 0, returned=True)),
    lambda m, n: (
        np.cov(m),
        np.cov(m, n, rowvar=False),
        np.cov(m[0], n[0], bias=True),
        np.cov(m[0], ddof=2),
    ),
    lambda m, n: np.cov(m, fweights=[1, 2, 3, 1], aweights=n[0] ** 2),
    lambda m, v, w: (
        np.corrcoef(m),
        np.corrcoef(v, w),
        np.corrcoef(m, rowvar=False),
        np.corrcoef(v),
    ),
    *since(
        "2.1.0",
        lambda m: (np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(m[0])),
    ),
]

ORDERING = [
    *each(
        lambda f, c: (f(c), f(c, 0), f(c, None), f(c, axis=1, kind="stable"), f(c[:0])),
        np.sort,
        np.argsort,
    ),
    lambda long: (np.sort(long), np.partition(long, 7)[7], np.argpartition(long, 7)[7]),
    lambda m: (np.argsort(ints(m), stable=True), np.lexsort(ints(m)), np.sort(m + HOLES)[:, :3]),
    *each(
        lambda side, long, m: (
            np.searchsorted(np.sort(long), m + HOLES, side),
            np.searchsorted(np.sort(ints(long)), ints(m), side),
            np.searchsorted(long[:5], m[0, 0], side, np.argsort(long[:5])),
        ),
        "left",
        "right",
    ),
    lambda m, v: (np.digitize(m, np.sort(v)), np.digitize(ints(m), [2, 0, -1], right=True)),
    guarded(lambda m: (np.unique(m), np.unique(ints(m), True, True, True))),
    guarded(
        lambda m: (
            np.sort(np.unique_values(m)),
            np.unique_counts(ints(m)),
            np.unique_inverse(m),
            np.unique_all(m),
        )
    ),
    *each(
        guarded(lambda f, v, w: (f(v, w), f(v, v[1:]), f(ints(v), ints(w)))),
        np.union1d,
        np.intersect1d,
        np.setdiff1d,
        np.setxor1d,
    ),
    lambda v, w, m: (
        np.histogram2d(v, w, GRID, weights=v),
        np.histogramdd(m.T, (2, 1, 2), density=True),
    ),
    lambda m: np.ravel_multi_index((ints(m), m > 0), (3, 2), ("clip", "raise"), "F"),
    lambda m, v: (np.isin(ints(m), ints(v)), np.isin(ints(m), [0, 1], invert=True)),
    *each(
        lambda method, c: np.quantile(c, [0, 0.3, 0.77, 1], axis=(0, 2), method=method),
        "linear",
        "lower",
        "higher",
        "nearest",
        "midpoint",
        "hazen",
        "weibull",
        "median_unbiased",
        "inverted_cdf",
    ),
    lambda m, s: (np.quantile(m, np.sin(s) ** 2), np.percentile(m, [[25, 60]], 1, keepdims=True)),
    lambda m: (
        np.nanquantile(m + HOLES, [0.2, 1], 1),
        np.nanpercentile(m + HOLES, 40, method="lower"),
    ),
    lambda v: (
        np.bincount([0, 3, 1, 3, 0], v),
        np.bincount(abs(ints(v)), v, 9),
        np.bincount(v > 0, minlength=2),
    ),
    lambda v, w: (
        np.histogram(v, GRID, weights=w),
        np.histogram(v, 3),
        np.histogram_bin_edges(v, 2),
    ),
    lambda long, s: np.histogram(long, 4, (-1.1, 2 + s * s), density=True),
]

SELECTING = [
    lambda m, n: (
        np.where(m > n, m, n[0]),
        np.where(m > 0, 1, 0),
        np.where(MASK, m, 2),
        np.where(m, n > 0, True),
    ),
    guarded(
        lambda c: (
            np.nonzero(c > 0),
            np.where(c[0] > 0),
            np.flatnonzero(ints(c)),
            np.argwhere(c > 1),
        )
    ),
    lambda m, v: (
        np.take(m, [[1, -1]]),
        np.take(m, 1, 0),
        np.take(m, ints(v), 1, mode="wrap"),
        np.take(m, ints(v), mode="clip"),
        np.take(m, np.argmax(v)),
    ),
    lambda m, n: (
        np.take_along_axis(m, np.argsort(n), 1),
        np.take_along_axis(m, np.argsort(n[0]), None),
    ),
    guarded(lambda m, u: (np.compress(u > 0, m, 0), np.extract(m > 0, m), np.compress([0, 1], m))),
    lambda m, n: (np.choose(m > 0, [n, m[0]]), np.choose(ints(m), [n, 1.0, m], mode="clip")),
    lambda m, n: np.select([m > 1, m > 0], [n, m**2], n[0, 0]),
    guarded(lambda v, s: np.piecewise(v + 0 * s, [v < 0, v > 1], [np.sin, s, lambda x: s * x**2])),
    lambda c: (
        np.unravel_index(np.argmax(c), c.shape),
        np.unravel_index(np.argsort(c[0, 0]), (2, 2), "F"),
    ),
]

WRITING = [
    lambda m, n: (after(np.copyto, m, n[0]), after(np.copyto, m, n, where=MASK)),
    lambda a, s, u: (after(np.fill_diagonal, a, s), after(np.fill_diagonal, a, u)),
    lambda m, u: (
        after(np.put, m, np.array([0, 5, 7, -1]), u),
        after(np.put, m, 14, u[0], mode="wrap"),
    ),
    guarded(lambda m, s: after(np.put_along_axis, m, np.argmax(m, 1, keepdims=True), s, axis=1)),
    lambda m, u: (after(np.putmask, m, m > 0, u), after(np.place, m, m > 0, u)),
    lambda u, v: (
        after(np.add.at, u, np.array([0, 2, 2, -1, 0]), v),
        after(np.add.at, u, ints(v) % 3, v),
    ),
    lambda m, v: after(
        lambda target, x: np.subtract.at(target, ([0, 0, 2], slice(1, 3)), x), m, v[:2]
    ),
    lambda m: after(np.nan_to_num, m + HOLES, copy=False),
]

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

CASES = [
    *SHAPING, *JOINING, *REDUCTIONS, *ORDERING, *SELECTING, *WRITING, *ELEMENTWISE, *CALCULUS,
    *POLYNOMIALS, *PRODUCTS, *LINEAR_ALGEBRA,
]  # fmt: skip
