"""Gradients through SciPy's solvers, beside the plain call and JAX's `odeint`."""

import functools
import sys

import numpy as np
from scipy import integrate, optimize

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, seconds_per_call, verdict

TIMES, TOLERANCES = np.linspace(0, 10, 21), {"rtol": 1e-8, "atol": 1e-10}


def prey(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]


def robertson(t, y, p):
    first, second, third = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
    return [second - first, first - second - third, third]


def network(t, y, p):
    inner, outer = p.reshape(2, -1, len(y))
    return np.tanh(inner @ y) @ outer / len(outer) - y / 4


def loss(rate, start, method):
    def f(p):
        path = integrate.solve_ivp(rate, (0, 10), start, method, TIMES, args=(p,), **TOLERANCES)
        return np.sum(path.y**2)

    return f


def distance(p):
    return integrate.quad(lambda z: 1 / np.sqrt(p[0] * (1 + z) ** 3 + p[1]), 0, p[2])[0]


def kepler(p):
    return optimize.brentq(lambda angle: angle - p[1] * np.sin(angle) - p[0], 0, np.pi)


WORKLOADS = {
    "prey": (loss(prey, [2.0, 1], "RK45"), np.array([1.1, 0.4, 0.9, 0.3])),
    "robertson": (loss(robertson, [1.0, 0, 0], "Radau"), np.ones(3)),
    **{
        f"network of {size}": (loss(network, [1.0, 0, -1, 2], "RK45"), np.cos(np.arange(size) ** 2))
        for size in (80, 800)
    },
    "quad": (distance, np.array([0.3, 0.7, 1.5])),
    "brentq": (kepler, np.array([1.1, 0.4])),
}


def prey_in_jax(p):
    import jax
    from jax.experimental.ode import odeint

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def rate(y, t, p):
        return jax.numpy.stack(prey(t, y, p))

    start = np.array([2.0, 1])
    gradient = jax.jit(jax.grad(lambda p: (odeint(rate, start, TIMES, p, **TOLERANCES) ** 2).sum()))
    return lambda: np.asarray(gradient(p))


def measure(name, f, p):
    config = ad.GradientConfig(f, p)
    ours = {"value": config.value, "gradient": config.gradient}
    calls = {kind: functools.partial(call, p) for kind, call in (ours | {"SciPy": f}).items()}
    for kind in ours:
        seconds_per_call(calls[kind], 0.5)  # which compiles the bodies
    if name == "prey":
        calls["JAX's gradient"] = prey_in_jax(p)
        np.testing.assert_allclose(calls["JAX's gradient"](), config.gradient(p), rtol=1e-5)
    return race(calls, rounds=7)


def main():
    with one_core():
        rows = {name: measure(name, *workload) for name, workload in WORKLOADS.items()}
    print_table("microseconds", rows)
    beside_jax = {"prey": rows["prey"]["gradient"] / rows["prey"]["JAX's gradient"]}
    overheads = {name: row["gradient"] / row["value"] for name, row in rows.items()}
    few, many = (rows[f"network of {size}"] for size in (80, 800))
    growth = {"network": (many["gradient"] / many["value"]) / (few["gradient"] / few["value"])}
    return [
        verdict("a gradient, against JAX's", beside_jax, 0.33),
        verdict("a gradient, against the value, however many parameters", overheads, 8),
        verdict("a gradient over its value, with ten times the parameters", growth, 2),
    ]


if __name__ == "__main__":
    sys.exit(not all(main()))
