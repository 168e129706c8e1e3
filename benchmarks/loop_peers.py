"""The loop workloads in the fastest form found for JAX, as `benchmarks.large_peers` takes them."""

import functools

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

#: With a step that the reverse sweep computes again, which beats storing its values.
_again = functools.partial(jax.checkpoint, prevent_cse=False)


def lstm(weights, biases, entry, readout, offset, *, symbols):
    """Each layer has a scan of its own, for just the part that is recurrent."""
    below = entry * symbols[:-1]
    for w, b in zip(weights, biases, strict=True):

        def cell(state, gates, w=w, b=b):
            own, memory = state
            memory = gates[0] * memory + sigmoid(w[1] * own + b[1]) * jnp.tanh(w[3] * own + b[3])
            own = gates[1] * jnp.tanh(memory)
            return (own, memory), own

        gates = [sigmoid(w[k] * below + b[k]) for k in (0, 2)]
        _, below = jax.lax.scan(cell, (jnp.zeros(14),) * 2, gates)
    logits = readout * below + offset
    return -jnp.sum(symbols[1:] * (logits - jnp.log(jnp.exp(logits).sum(axis=1, keepdims=True))))


def kalman(change, log_process, log_noise, *, view, observations):
    """The inverse is the adjugate over the determinant, since LAPACK would break up the loop."""
    a = 0.6 * jnp.eye(6) + 0.2 * change
    q, r = jnp.diag(jnp.exp(log_process)), jnp.diag(jnp.exp(log_noise))

    def update(belief, y):
        m, p = a @ belief[0], a @ belief[1] @ a.T + q
        seen, innovation = view @ p, y - view @ m
        s = seen @ view.T + r
        adjugate = jnp.cross(jnp.roll(s, 2, axis=0), jnp.roll(s, 1, axis=0)).T
        inverse = adjugate / (volume := s[0] @ adjugate[:, 0])
        k = seen.T @ inverse
        p -= k @ seen
        return (m + k @ innovation, (p + p.T) / 2), jnp.log(
            volume
        ) + innovation @ inverse @ innovation

    return jax.lax.scan(_again(update), (jnp.zeros(6), jnp.eye(6)), observations)[1].sum()


def recursion(p, *, signal):
    rate, decay, doubt = sigmoid(p[0]), sigmoid(p[1] + 2), jnp.exp(p[2])

    def follow(state, y):
        squared = (surprise := y - state[0]) ** 2
        return (
            decay * state[0] + rate * surprise / (1 + doubt * squared),
            state[1] + squared,
        ), None

    return jax.lax.scan(follow, (p[3], 0 * p[3]), signal)[0][1]


recursion.forward = True


def huber(p, *, doses, responses):
    distance = abs(responses - p[0] - p[1] * doses) / jnp.exp(p[2])
    losses = jnp.where(distance > 1.5, 1.5 * (distance - 0.75), distance**2 / 2)
    return len(doses) * p[2] + losses.sum()


def stencil(logs, logits, *, census, steps):
    """The whole grid is updated and its edges are put back, which is quicker than assigning."""
    spread, birth = sigmoid(logs[0]) / 5, jnp.exp(logs[1]) / 50
    is_edge = jnp.ones((128, 128), bool).at[1:-1, 1:-1].set(False)

    def advance(grid, _):
        padded = jnp.pad(grid, 1)
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        new = grid + spread * (around - 4 * grid) + birth * grid * (1 - grid)
        return jnp.where(is_edge, grid, new), None

    return jnp.sum((jax.lax.scan(_again(advance), sigmoid(logits), steps)[0] - census) ** 2)
