"""Shapes, reductions, sorting and selection."""

import numpy as np
from numpy import linalg as la
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from numpy_cases.common import (
    GRID,
    HOLES,
    MASK,
    after,
    each,
    guarded,
    ints,
    since,
)

SHAPING = [
    lambda m: (np.reshape(m, (2, 6)), np.reshape(m, -1, order="F"), np.ravel(m.T), np.copy(m)),
    lambda m: (np.require(m, None, "F"), np.isfortran(m), as_strided(m.copy(), (2, 3), (8, 16))),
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
    lambda long: np.log(np.prod(abs(ints(long)) + 9, dtype=float)),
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
