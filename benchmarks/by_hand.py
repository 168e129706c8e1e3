"""Two workloads with their gradients derived by hand, each as one fused Numba kernel."""

import functools
import math

import numba
import numpy as np

from benchmarks.workloads import WORKLOADS

_compile = numba.njit(fastmath=True, error_model="numpy")


@_compile
def _logistic(design, y, beta):
    value, gradient = -0.5 * np.sum(beta**2), -beta
    for i in range(len(y)):
        eta = 0.0
        for j in range(len(beta)):
            eta += design[i, j] * beta[j]
        decay = math.exp(-abs(eta))
        value += y[i] * eta - max(eta, 0.0) - math.log1p(decay)
        residual = y[i] - (1.0 if eta > 0 else decay) / (1 + decay)
        for j in range(len(beta)):
            gradient[j] += residual * design[i, j]
    return value, gradient


@_compile
def _radon(county, floor, y, x):
    mu, slope, tau, sigma = x[0], x[1], math.exp(x[2]), math.exp(x[3])
    gradient, precision = np.zeros(len(x)), 1 / sigma**2
    squares = by_floor = 0.0
    for i in range(len(y)):
        residual = y[i] - mu - tau * x[4 + county[i]] - slope * floor[i]
        squares += residual * residual
        by_floor += residual * floor[i]
        gradient[4 + county[i]] += residual
    by_mu = by_tau = prior = 0.0
    for j in range(4, len(x)):
        by_mu += gradient[j]
        by_tau += gradient[j] * x[j]
        prior += x[j] * x[j]
        gradient[j] = gradient[j] * precision * tau - x[j]
    gradient[0], gradient[1] = by_mu * precision - mu / 100, by_floor * precision - slope / 100
    gradient[2] = by_tau * precision * tau - tau**2 + 1
    gradient[3] = squares * precision - sigma**2 - 918
    prior += (mu**2 + slope**2) / 100 + tau**2 + sigma**2
    return -0.5 * (prior + squares * precision) + x[2] - 918 * x[3], gradient


KERNELS = {"logistic": _logistic, "radon": _radon}


def value_and_gradient(name):
    return functools.partial(KERNELS[name], *WORKLOADS[name]().data.values())
