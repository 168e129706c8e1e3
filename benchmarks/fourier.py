"""Gradients through complex numbers and Fourier transforms, beside jitted JAX on one core."""

import functools
import sys

import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up

SIDE = 256


def _optics():
    u, v = np.meshgrid(*[np.linspace(-2, 2, SIDE)] * 2)
    radii = u**2 + v**2
    modes = np.array([2 * radii - 1, u**2 - v**2, (3 * radii - 2) * u])
    return radii < 1, modes, 10 * np.exp(-8 * radii)


def phase_retrieval(xp):
    """The misfit of a point spread function, in the phase of every pixel of the pupil."""
    pupil, modes, image = _optics()

    def f(phase):
        field = xp.fft.fftshift(xp.fft.fft2(pupil * xp.exp(1j * phase), norm="ortho"))
        return xp.sum((xp.abs(field) ** 2 - image) ** 2)

    return f, 0.3 * modes.sum(0)


def aberrations(xp):
    """The same, in the coefficients of three modes."""
    of_phase, modes = phase_retrieval(xp)[0], _optics()[1]
    return lambda weights: of_phase(xp.tensordot(weights, modes, 1)), np.array([0.4, -0.3, 0.2])


def beside_jax(workload):
    import jax

    jax.config.update("jax_enable_x64", True)
    f, x = workload(np)
    config = ad.GradientConfig(f, x)
    ours = functools.partial(config.value_and_gradient, x)
    jitted, point = jax.jit(jax.value_and_grad(workload(jax.numpy)[0])), jax.numpy.asarray(x)
    calls = {"ours": ours, "JAX": lambda: jax.block_until_ready(jitted(point))}
    for actual, wanted in zip(ours(), calls["JAX"](), strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-9 * np.abs(wanted).max())
    warm_up(config, ours)
    return race(calls | {"plain value": functools.partial(f, x)})


if __name__ == "__main__":
    with one_core():
        times = {one.__name__: beside_jax(one) for one in (phase_retrieval, aberrations)}
    print_table(f"Gradient on {SIDE} by {SIDE}, ms", times, 1e3)
    shares = {name: row["ours"] / row["JAX"] for name, row in times.items()}
    sys.exit(not verdict("phase retrieval is no slower than JAX's", shares, 1))
