"""The posteriors of the sampling benchmark: log densities, and their pointwise log likelihoods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import WORKLOADS

NAMES = "eight_schools", "logistic", "radon", "garch", "volatility"
_DAYS = 500


class Posterior(NamedTuple):
    f: Callable[[Any], Any]
    dimension: int
    pointwise: Callable[[Any], Any]  # a term for each observation, up to constants


def _eight_schools(y, sigma):
    return lambda x: -0.5 * ((y - x[0] - np.exp(x[1]) * x[2:]) / sigma) ** 2


def _logistic(X, y):
    def pointwise(x):
        eta = X @ x
        return y * eta - np.logaddexp(0.0, eta)

    return pointwise


def _radon(county, floor, y):
    def pointwise(x):
        fit = (x[0] + np.exp(x[2]) * x[4:])[county] + x[1] * floor
        return -x[3] - 0.5 * ((y - fit) / np.exp(x[3])) ** 2

    return pointwise


def _garch(y):
    def pointwise(x):
        omega, alpha = np.exp(x[1]), 1 / (1 + np.exp(-x[2]))
        beta, shocks = (1 - alpha) / (1 + np.exp(-x[3])), (y - x[0]) ** 2
        variance = _recurrence(0.25, beta, omega + alpha * shocks[:-1])
        return -0.5 * (np.log(variance) + shocks[1:] / variance)

    return pointwise


def _recurrence(last, factor, pushes):
    """Each value is its push, plus `factor` times the value before."""
    values = []
    for push in pushes:
        values.append(last := push + factor * last)
    return np.array(values)


def _jax_recurrence(last, factor, pushes):
    import jax

    return jax.lax.scan(lambda last, push: (push + factor * last,) * 2, last, pushes)[1]


def _volatility(numpy, recurrence):
    """Stochastic volatility in terms of its standardised shocks, on data from the model itself."""
    rng = np.random.default_rng(6)
    path = _recurrence(0.0, 0.95, 0.25 * rng.standard_normal(_DAYS))
    y = np.exp(path / 2) * rng.standard_normal(_DAYS)

    def pointwise(x):
        h = x[0] + recurrence(0.0, numpy.tanh(x[1]), numpy.exp(x[2]) * x[3:])
        return -0.5 * (h + y**2 * numpy.exp(-h))

    def f(x):
        prior = x[0] ** 2 + ((x[1] - 1.5) / 0.5) ** 2 + (x[2] + 1) ** 2 + numpy.sum(x[3:] ** 2)
        return numpy.sum(pointwise(x)) - 0.5 * prior

    return Posterior(f, 3 + _DAYS, pointwise)


def _proper(name, f, numpy):
    """The garch workload is a bare likelihood, along which any chain drifts off to infinity."""
    return (lambda x: f(x) - 0.125 * numpy.sum(x[1:] ** 2)) if name == "garch" else f


def posterior(name):
    """In plain NumPy."""
    if name == "volatility":
        return _volatility(np, _recurrence)
    case = WORKLOADS[name](np)
    makers = dict(zip(NAMES, (_eight_schools, _logistic, _radon, _garch), strict=False))
    return Posterior(_proper(name, case.f, np), case.x.size, makers[name](**case.data))


def jax_density(name):
    """The same log density, in the fastest form found for JAX."""
    import jax.numpy as jnp

    from benchmarks.peers import jax_function

    if name == "volatility":
        return _volatility(jnp, _jax_recurrence).f
    return _proper(name, jax_function(name), jnp)
