"""Sparse Jacobians and Hessians beside CasADi, and full ones beside plain sweeps, on one core.

CasADi gets its quickest call, which fills a buffer and makes no matrix. Ours makes the matrix too.
"""

import statistics
import sys
import time
from types import SimpleNamespace

import casadi
import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up

SYMBOLIC = SimpleNamespace(
    exp=casadi.exp,
    sin=casadi.sin,
    sqrt=casadi.sqrt,
    tanh=casadi.tanh,
    sum=casadi.sum1,
    **dict.fromkeys(("array", "hstack"), lambda parts: casadi.vertcat(*map(casadi.SX, parts))),
)
SIDE = 60
NODES = np.random.default_rng(0).permutation(SIDE**2).reshape(SIDE, SIDE)
CENTRES = NODES[1:-1, 1:-1].ravel()
AROUND = [
    one.ravel() for one in (NODES[2:, 1:-1], NODES[:-2, 1:-1], NODES[1:-1, 2:], NODES[1:-1, :-2])
]


def burgers(u, np=np):
    """A viscous flow on a line, by finite volumes."""
    wide = np.hstack([1.0, u, 0.0])
    flux = 0.25 * (wide[1:] ** 2 + wide[:-1] ** 2) - 40 * (wide[1:] - wide[:-1])
    return flux[:-1] - flux[1:]


def surface(u, np=np):
    """Nonlinear diffusion on a mesh whose nodes are in no order."""
    slopes = [u[others] - u[CENTRES] for others in AROUND]
    return sum(slopes) / np.sqrt(1 + sum(slope**2 for slope in slopes))


def pendulum(z, np=np):
    """The defects of trapezoidal collocation, with a free final time: a full column."""
    step, angle, spin, torque = z[0] / 1000, z[1::3], z[2::3], z[3::3]
    pairs = (angle, spin), (spin, torque - np.sin(angle))
    return np.hstack([s[1:] - s[:-1] - step * (d[1:] + d[:-1]) for s, d in pairs])


def bordered(x, np=np):
    """A full row and a full column, around values that pass through two layers."""
    inner = np.tanh(np.hstack([0.0, x[0] * x[1:-1] - x[2:], 0.0]))
    outer = np.sin(inner[1:] * inner[:-1])
    return np.hstack([np.sum(outer**2), outer])


def by_points(u, np=np):
    """A reaction and diffusion, written as a loop."""
    inner = range(1, u.shape[0] - 1)
    rates = [u[i - 1] - 2 * u[i] + u[i + 1] + np.exp(-u[i] * u[i - 1]) for i in inner]
    return np.array(rates)


def total(f):
    return lambda x, np=np: np.sum(f(x, np) ** 2)


#: A function, its number of inputs, and the order of the derivative.
WORKLOADS = {
    "burgers": (burgers, 20_000, 1),
    "mesh": (surface, SIDE**2, 1),
    "collocation": (pendulum, 3001, 1),
    "bordered": (bordered, 4000, 1),
    "loop over points": (by_points, 4000, 1),
    "Hessian, collocation": (total(pendulum), 3001, 2),
    "Hessian, mesh": (total(surface), SIDE**2, 2),
}


def ours(f, x, order):
    config = (ad.JacobianConfig, ad.HessianConfig)[order - 1](f, x, sparse=True)
    method = config.jacobian if order == 1 else config.hessian
    return config, lambda: method(x), method(x)


def theirs(f, x, order):
    symbols = casadi.SX.sym("x", len(x))
    value = f(symbols, SYMBOLIC)
    matrix = casadi.jacobian(value, symbols) if order == 1 else casadi.hessian(value, symbols)[0]
    function = casadi.Function("derivative", [symbols], [matrix])
    (buffer, call), entries = function.buffer(), np.empty(function.nnz_out(0))
    buffer.set_arg(0, memoryview(x))
    buffer.set_res(0, memoryview(entries))
    return (buffer, entries), call, function(x).sparse()


def measure(f, size, order):
    x, made, firsts = 1 + 0.1 * np.cos(np.arange(size)), {}, {}
    for name, build in (("ours", ours), ("CasADi", theirs)):
        start = time.perf_counter()
        made[name] = build(f, x, order)
        firsts[name] = time.perf_counter() - start
    (config, call, found), (_, peer, expected) = made.values()
    assert abs(found - expected).max() <= 1e-11 * abs(expected).max()
    warm_up(config, call)
    return race({"ours": call, "CasADi": peer}), firsts


def measure_full(f, size):
    x = 1 + 0.1 * np.cos(np.arange(size))
    calls = {}
    for name, mode in (("by its pattern", "auto"), ("plain sweeps", "forward")):
        config = ad.JacobianConfig(f, x, mode=mode)
        calls[name] = lambda config=config: config.jacobian(x)
        warm_up(config, calls[name])
    return race(calls, rounds=7)


def main():
    with one_core():
        for f, _, order in WORKLOADS.values():  # Each side loads its machine code first.
            x = np.ones(SIDE**2 + 1)
            ours(f, x, order), theirs(burgers, x[:4], 1)
        rows = {name: measure(*workload) for name, workload in WORKLOADS.items()}
        full = {f"burgers, {size}": measure_full(burgers, size) for size in (300, 2000)}
    calls, firsts = ({name: row[k] for name, row in rows.items()} for k in range(2))
    print_table("microseconds for a call", calls)
    print_table("milliseconds to the first result", firsts, scale=1e3)
    print_table("microseconds for a full Jacobian", full)
    call, first, dense = (
        {name: a / b for name, row in table.items() for a, b in [row.values()]}
        for table in (calls, firsts, full)
    )
    mean = {"geometric mean": statistics.geometric_mean(first.values())}
    return all(
        [
            verdict("a sparse call, against CasADi's", call, 1),
            verdict("the time to the first result, against CasADi's", mean, 1),
            verdict("a full Jacobian, against plain sweeps", dense, 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
