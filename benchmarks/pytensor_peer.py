"""The workloads in PyTensor, on its Numba backend, called with none of its Python checks."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from benchmarks.workloads import WORKLOADS


def _garch(x, y):
    omega, alpha = pt.exp(x[1]), pt.sigmoid(x[2])
    beta, shocks = (1 - alpha) * pt.sigmoid(x[3]), (y - x[0]) ** 2
    variance = pytensor.scan(
        lambda push, last, beta: push + beta * last,
        sequences=omega + alpha * shocks[:-1],
        outputs_info=pt.constant(np.float64(0.25)),
        non_sequences=beta,
        return_updates=False,
    )
    return -0.5 * pt.sum(pt.log(variance) + shocks[1:] / variance)


def _lotka_volterra(x, log_y):
    rates, h = pt.exp(x[:6]), 0.1

    def step(u, v, a, b, c, d):
        def rate(slope=(0.0, 0.0), scale=0.0):
            p, q = u + scale * slope[0], v + scale * slope[1]
            return (a - b * q) * p, (d * p - c) * q

        k1 = rate()
        k2 = rate(k1, h / 2)
        k3 = rate(k2, h / 2)
        k4 = rate(k3, h)
        return [s + h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]) for i, s in enumerate((u, v))]

    parameters = [rates[k] for k in range(6)]
    path = pytensor.scan(
        step,
        outputs_info=parameters[4:],
        non_sequences=parameters[:4],
        n_steps=100,
        return_updates=False,
    )
    misfit = (log_y - pt.log(pt.stack(path, axis=1)[4::5])) / pt.exp(x[6:8])
    return -0.5 * pt.sum(misfit**2) - 20 * pt.sum(x[6:8]) - 0.5 * pt.sum(x**2)


def _gaussian_process(x, squared_distance, y):
    signal = pt.exp(2 * x[0] - 0.5 * squared_distance * pt.exp(-2 * x[1]))
    lower = pt.linalg.cholesky(signal + pt.exp(2 * x[2]) * np.eye(50))
    white = pt.linalg.solve_triangular(lower, y, lower=True)
    return -0.5 * pt.sum(white**2) - pt.sum(pt.log(pt.diag(lower))) - 0.5 * pt.sum(x**2)


_REWRITTEN = {
    "garch": _garch,
    "lotka_volterra": _lotka_volterra,
    "gaussian_process": _gaussian_process,
}


def value_and_gradient(name):
    workload = WORKLOADS[name](pt)
    x = pt.vector("x", shape=workload.x.shape)
    value = _REWRITTEN[name](x, **workload.data) if name in _REWRITTEN else workload.f(x)
    return pytensor.function([x], [value, pytensor.grad(value, x)], mode="NUMBA").vm.jit_fn
