"""The large workloads in the fastest form found for JAX.

A form takes the workload's parameters and then its data, which are put on the device once.
"""

import math
import os

import jax
import jax.numpy as jnp
import numpy as np

# Without this, XLA runs a loop over more than a few bytes as many small kernels. It reads the
# variable when it first computes.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "")
    + " --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
).strip()
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _gather(table, indices):
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def gmm(log_weights, centres, log_diagonals, corners, *, rows):
    """All the factors meet the rows in one product."""
    parts, width = centres.shape
    factors = jax.vmap(jnp.diag)(jnp.exp(log_diagonals))
    factors = factors.at[:, *np.tril_indices(width, -1)].set(corners)
    z = (factors.reshape(-1, width) @ rows.T).reshape(parts, width, -1)
    z -= factors @ centres[..., None]
    offsets = jax.nn.log_softmax(log_weights) + log_diagonals.sum(axis=1)
    joint = offsets[:, None] - jnp.sum(z**2, axis=1) / 2
    return jax.nn.logsumexp(joint, axis=0).sum() - jnp.sum(factors**2) / 2


def bundle_adjustment(cameras, positions, weights, *, which, what, seen):
    """Each coordinate is a vector of its own."""
    rx, ry, rz, cx, cy, cz, focus, k1, k2, *shift = (_gather(one, which) for one in cameras.T)
    px, py, pz = (_gather(one, what) for one in positions.T)
    theta = jnp.sqrt(rx**2 + ry**2 + rz**2)
    (a, b, c), (x, y, z) = (rx / theta, ry / theta, rz / theta), (px - cx, py - cy, pz + 10 - cz)
    cos, sin = jnp.cos(theta), jnp.sin(theta)
    height = (a * x + b * y + c * z) * (1 - cos)
    depth = c * height + cos * z + sin * (a * y - b * x)
    u = (a * height + cos * x + sin * (b * z - c * y)) / depth
    v = (b * height + cos * y + sin * (c * x - a * z)) / depth
    r2, weights = u**2 + v**2, 1 + weights
    gain = (1 + focus) * (1 + k1 * r2 + k2 * r2**2)
    misfit = (gain * u + shift[0] - seen[:, 0]) ** 2 + (gain * v + shift[1] - seen[:, 1]) ** 2
    return jnp.sum(weights**2 * misfit + (1 - weights**2) ** 2)


def log_sum_exp(x):
    return jax.nn.logsumexp(x)


def mlp(w0, b0, w1, b1, w2, b2, *, rows, classes):
    signal = jnp.tanh(jnp.tanh(rows @ w0 + b0) @ w1 + b1) @ w2 + b2
    return jnp.mean(jax.nn.logsumexp(signal, axis=1) - signal[jnp.arange(len(rows)), classes])


def gaussian_process(logs, *, across, along, heights):
    _, a, b, noise = jnp.exp(logs)
    covariance = jnp.exp(logs[0] - a * across - b * along) + noise * jnp.eye(len(heights))
    factor = jnp.linalg.cholesky(covariance, symmetrize_input=False)
    z = jax.scipy.linalg.solve_triangular(factor, heights, lower=True)
    return z @ z / 2 + jnp.log(factor.diagonal()).sum()


def hierarchical_glm(mu, log_tau, a, b, c, *, group, period, dose, events):
    tau = jnp.exp(log_tau)
    eta = _gather(mu[0] + tau[0] * a, group) + _gather(mu[1] + tau[1] * b, group) * dose
    eta += _gather(tau[2] * c, period)
    return jnp.sum(jnp.exp(eta) - events * eta) + (a @ a + b @ b + c @ c) / 2


def stacked_matrices(centre, root, *, known, vectors):
    """Elimination is written out, on entries that are each a vector along the stack."""
    shared = root @ root.T
    entries = [[known[:, i, j] + shared[i, j] for j in range(i + 1)] for i in range(4)]
    rest = [vectors[:, i] - centre[i] for i in range(4)]
    for k in range(4):
        for i in range(k + 1, 4):
            multiple = entries[i][k] / entries[k][k]
            rest[i] -= multiple * rest[k]
            for j in range(k + 1, i + 1):
                entries[i][j] -= multiple * entries[j][k]
    pivots = [row[-1] for row in entries]
    squares = sum(r**2 / pivot for r, pivot in zip(rest, pivots, strict=True))
    return jnp.sum(squares + jnp.log(math.prod(pivots))) / 2


def nearest_centre(centres, *, rows):
    """The squares are multiplied out, which leaves one product."""
    partial_squares = jnp.sum(centres**2, axis=1, keepdims=True) - 2 * centres @ rows.T
    return partial_squares.min(axis=0).sum() + jnp.sum(rows**2)


def all_pairs(points):
    squares = sum((one[:, None] - one) ** 2 for one in points.T)
    return -jnp.sum(jax.lax.rsqrt(squares + 0.01))


def polynomial(coefficients, *, t, y):
    fitted = 0.0
    for coefficient in coefficients:
        fitted = fitted * t + coefficient
    return jnp.sum((fitted - y) ** 2)


def attention(queries, keys, values):
    shares = jax.nn.softmax(jnp.einsum("bhid,bhjd->bhij", queries, keys), axis=3)
    return jnp.sum(jnp.einsum("bhij,bhjd->bhid", shares, values) ** 2)


def value_and_gradient(form, workload):
    """A jitted function from a NumPy vector to NumPy (value, gradient). Its first call compiles."""
    shapes, data = workload.shapes, jax.device_put(workload.data)

    def flat(x, data):
        parts = jax.lax.split(x, [math.prod(shape) for shape in shapes])
        return form(*map(jnp.reshape, parts, shapes), **data)

    def forward(x, data):
        return jax.jacfwd(lambda x: (flat(x, data),) * 2, has_aux=True)(x)[::-1]

    jitted = jax.jit(forward if getattr(form, "forward", False) else jax.value_and_grad(flat))
    return lambda x: tuple(map(np.asarray, jax.block_until_ready(jitted(x, data))))
