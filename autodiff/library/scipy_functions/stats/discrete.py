"""The discrete distributions, by their names in scipy.stats."""

from typing import Any

import numpy as np
from numpy import exp, expm1, inf, log, log1p
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import both, choose
from autodiff.library.scipy_functions.stats.family import Family
from autodiff.library.scipy_functions.stats.powers import Power

COUNTS = (0.0, inf)


def _is_probability(p: Any) -> Any:
    return both(p >= 0, p <= 1)


def _is_count(n: Any) -> Any:
    return both(n >= 0, n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return -log1p(n) - sc.betaln(n - k + 1, k + 1)


def _trials(p: Any, successes: Any, failures: Any) -> list[Power]:
    return [Power(p, successes), Power(p, failures, of_complement=True)]


def _geom_sf(k: Any, p: Any) -> Any:
    return choose(p > 0.5, (1 - p) ** k, exp(k * log1p(-p)))


def _geom_cdf(k: Any, p: Any) -> Any:
    return choose(p > 0.5, 1 - (1 - p) ** k, -expm1(k * log1p(-p)))


# fmt: off
DISCRETE = {
    "bernoulli": Family(
        lambda k, p: (0.0, 0.0), (0.0, 1.0), _is_probability,
        powers=lambda k, p: _trials(p, k, 1 - k),
        cdf=lambda k, p: 1 - p, sf=lambda k, p: +p, moments=lambda p: (p, p * (1 - p)),
    ),
    "binom": Family(
        lambda k, n, p: (_log_choose(n, k), 0.0),
        lambda n, p: (0.0, n), lambda n, p: both(_is_count(n), _is_probability(p)),
        powers=lambda k, n, p: _trials(p, k, n - k),
        cdf=lambda k, n, p: sc.betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: sc.betainc(k + 1, n - k, p),
        moments=lambda n, p: (n * p, n * p * (1 - p)), counts=("n",),
    ),
    "betabinom": Family(
        lambda k, n, a, b: (_log_choose(n, k) + sc.betaln(k + a, n - k + b), -sc.betaln(a, b)),
        lambda n, a, b: (0.0, n), lambda n, a, b: both(_is_count(n), a > 0, b > 0), counts=("n",),
    ),
    "poisson": Family(
        lambda k, mu: (-sc.gammaln(k + 1), -mu), COUNTS, lambda mu: mu >= 0,
        powers=lambda k, mu: [Power(mu, k)],
        cdf=lambda k, mu: sc.gammaincc(k + 1, mu), sf=lambda k, mu: sc.gammainc(k + 1, mu),
        moments=lambda mu: (mu, mu),
    ),
    "nbinom": Family(
        # Through betaln, the slope in a large n keeps its digits. At k = 0 the terms cancel.
        lambda k, n, p: (choose(k == 0, 0.0, -(sc.betaln(n, k + 1) + log(n + k))), 0.0),
        COUNTS, lambda n, p: both(n > 0, p > 0, p <= 1),
        powers=lambda k, n, p: _trials(p, n, k),
        cdf=lambda k, n, p: sc.betainc(n, k + 1, p), sf=lambda k, n, p: sc.betaincc(n, k + 1, p),
        moments=lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
    ),
    "geom": Family(
        lambda k, p: (0.0, 0.0), (1.0, inf), lambda p: both(p > 0, p <= 1),
        powers=lambda k, p: _trials(p, 1.0, k - 1), cdf=_geom_cdf, sf=_geom_sf,
        logsf=lambda k, p: k * log1p(-p), moments=lambda p: (1 / p, (1 - p) / p**2),
    ),
}
# fmt: on
