"""Eleven workloads on large arrays: plain NumPy and SciPy functions of one vector, on seeded data.

A builder's `size` multiplies the amount of arithmetic. At 1, a gradient takes milliseconds.
"""

import itertools
import math

import numpy as np
from scipy import linalg, special

from benchmarks.workloads import Workload


def split(x, shapes):
    """The arrays of these shapes that lie end to end in `x`."""
    ends = itertools.accumulate(map(math.prod, shapes))
    return [
        x[end - math.prod(shape) : end].reshape(shape)
        for end, shape in zip(ends, shapes, strict=True)
    ]


def workload_of(model, shapes, spread, **data):
    """`model` takes an array of each shape. The point is normal noise of this `spread`."""
    noise = np.random.default_rng(0).normal(0, spread, sum(map(math.prod, shapes)))
    return Workload(lambda x: model(*split(x, shapes)), noise, data, shapes)


def gmm(size=1):
    """25 normals in 20 dimensions, each with a triangular root of its precision, on 1000 rows."""
    parts, width = 25, 20
    rows = np.random.default_rng(1).normal(size=(round(1000 * size), width))
    (i, j), k = np.tril_indices(width, -1), np.arange(width)

    def model(log_weights, centres, log_diagonals, corners):
        factors = np.zeros((parts, width, width))
        factors[:, k, k] = np.exp(log_diagonals)
        factors[:, i, j] = corners
        z = (rows - centres[:, None]) @ np.swapaxes(factors, 1, 2)
        offsets = special.log_softmax(log_weights) + np.sum(log_diagonals, axis=1)
        joint = offsets[:, None] - np.sum(z**2, axis=2) / 2
        return np.sum(special.logsumexp(joint, axis=0)) - np.sum(factors**2) / 2

    shapes = (parts,), (parts, width), (parts, width), (parts, len(i))
    return workload_of(model, shapes, 0.1, rows=rows)


def bundle_adjustment(size=1):
    """49 cameras with radial distortion take 32,000 weighted views of 8000 points."""
    random, views, points = np.random.default_rng(2), round(32_000 * size), round(8000 * size)
    which, what = random.integers(49, size=views), random.integers(points, size=views)
    seen = random.normal(0, 0.3, (views, 2))

    def model(cameras, positions, weights):
        rotation, centre, optics = np.split(cameras[which], [3, 6], axis=1)
        theta = np.linalg.norm(rotation, axis=1, keepdims=True)
        unit, v = rotation / theta, positions[what] + [0, 0, 10] - centre
        parallel = unit * np.sum(unit * v, axis=1, keepdims=True)
        v = parallel + np.cos(theta) * (v - parallel) + np.sin(theta) * np.cross(unit, v)
        image = v[:, :2] / v[:, 2:]
        r2 = np.sum(image**2, axis=1, keepdims=True)
        gain = (1 + optics[:, :1]) * (1 + optics[:, 1:2] * r2 + optics[:, 2:3] * r2**2)
        misfit = (1 + weights[:, None]) * (gain * image + optics[:, 3:] - seen)
        return np.sum(misfit**2) + np.sum((1 - (1 + weights) ** 2) ** 2)

    shapes = (49, 11), (points, 3), (views,)
    return workload_of(model, shapes, 0.2, which=which, what=what, seen=seen)


def log_sum_exp(size=1):
    """1,280,000 inputs and almost no arithmetic, so memory sets the pace."""

    def model(x):
        shift = x.max()
        return np.log(np.exp(x - shift).sum()) + shift

    return workload_of(model, [(round(1_280_000 * size),)], 1.0)


def mlp(size=1):
    """A classifier with layers of 256, 256, 128 and 10 units, on 256 rows."""
    random, count = np.random.default_rng(3), round(256 * size)
    rows, classes = random.normal(size=(count, 256)), random.integers(10, size=count)

    def model(*layers):
        signal = rows @ layers[0] + layers[1]
        for weights, bias in zip(layers[2::2], layers[3::2], strict=True):
            signal = np.tanh(signal) @ weights + bias
        return np.mean(special.logsumexp(signal, axis=1) - signal[np.arange(count), classes])

    widths = itertools.pairwise((256, 256, 128, 10))
    shapes = [shape for m, n in widths for shape in ((m, n), (n,))]
    return workload_of(model, shapes, 0.06, rows=rows, classes=classes)


def gaussian_process(size=1):
    """A Cholesky factor of order 500, which grows as the cube root of `size`."""
    random, order = np.random.default_rng(4), round(500 * size ** (1 / 3))
    east, north = random.uniform(0, 10, (2, order))
    heights = np.sin(east + north) + random.normal(0, 0.3, order)
    across, along = np.subtract.outer(east, east) ** 2, np.subtract.outer(north, north) ** 2

    def model(logs):
        variance, a, b, noise = np.exp(logs)
        covariance = variance * np.exp(-a * across - b * along) + noise * np.eye(order)
        factor = np.linalg.cholesky(covariance)
        z = linalg.solve_triangular(factor, heights, lower=True)
        return z @ z / 2 + np.log(factor.diagonal()).sum()

    return workload_of(model, [(4,)], 0.3, across=across, along=along, heights=heights)


def hierarchical_glm(size=1):
    """A Poisson regression on 200,000 rows, with effects of 2000 groups and 100 periods."""
    random, count = np.random.default_rng(5), round(200_000 * size)
    group, period = random.integers(2000, size=count), random.integers(100, size=count)
    dose, events = random.normal(size=count), random.poisson(1.5, count).astype(float)

    def model(mu, log_tau, a, b, c):
        tau = np.exp(log_tau)
        eta = (mu[0] + tau[0] * a)[group] + (mu[1] + tau[1] * b)[group] * dose
        eta += (tau[2] * c)[period]
        return np.sum(np.exp(eta) - events * eta) + (a @ a + b @ b + c @ c) / 2

    shapes = (2,), (3,), (2000,), (2000,), (100,)
    return workload_of(model, shapes, 0.3, group=group, period=period, dose=dose, events=events)


def stacked_matrices(size=1):
    """2000 normal vectors of length 4, each with its own covariance: cholesky, solve and det."""
    random, count = np.random.default_rng(6), round(2000 * size)
    draws, vectors = random.normal(0, 0.4, (count, 6, 4)), random.normal(size=(count, 4))
    known = np.swapaxes(draws, 1, 2) @ draws

    def model(centre, root):
        factors = np.linalg.cholesky(known + root @ root.T)
        z = np.linalg.solve(factors, (vectors - centre)[..., None])
        return np.sum(z**2) / 2 + np.sum(np.log(np.linalg.det(factors)))

    return workload_of(model, [(4,), (4, 4)], 0.3, known=known, vectors=vectors)


def nearest_centre(size=1):
    """The k-means loss of 32 centres in 8 dimensions, on 10,000 rows."""
    rows = np.random.default_rng(7).normal(size=(round(10_000 * size), 8))

    def model(centres):
        return np.sum((rows[:, None] - centres) ** 2, axis=2).min(axis=1).sum()

    return workload_of(model, [(32, 8)], 1.0, rows=rows)


def all_pairs(size=1):
    """The softened gravity of 700 points in space, which grow as the square root of `size`."""

    def model(points):
        squares = np.sum((points[:, None] - points) ** 2, axis=2)
        return -np.sum(1 / np.sqrt(squares + 0.01))

    return workload_of(model, [(round(700 * size**0.5), 3)], 1.0)


def polynomial(size=1):
    """Least squares for 40 coefficients on 50,000 rows, by Horner's rule."""
    t = np.linspace(-1, 1, round(50_000 * size))
    y = np.sin(5 * t)

    def model(coefficients):
        fitted = 0.0
        for coefficient in coefficients:
            fitted = fitted * t + coefficient
        return np.sum((fitted - y) ** 2)

    return workload_of(model, [(40,)], 0.3, t=t, y=y)


def attention(size=1):
    """Einsums on four axes: 10 sequences of 64 tokens, with 4 heads of width 32."""

    def model(queries, keys, values):
        shares = special.softmax(np.einsum("bhid,bhjd->bhij", queries, keys), axis=3)
        return np.sum(np.einsum("bhij,bhjd->bhid", shares, values) ** 2)

    return workload_of(model, [(math.ceil(10 * size), 4, 64, 32)] * 3, 0.4)


LARGE_WORKLOADS = {
    build.__name__: build
    for build in (
        gmm, bundle_adjustment, log_sum_exp, mlp, gaussian_process, hierarchical_glm,
        stacked_matrices, nearest_centre, all_pairs, polynomial, attention,
    )
}  # fmt: skip
