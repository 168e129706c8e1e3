"""The discrete distributions, by their names in scipy.stats."""

from typing import Any

import numpy as np
from numpy import exp, expm1, inf, log, log1p
from scipy.special import _ufuncs as sc

from autodiff.tracing.scipy_functions.common import both, times
from autodiff.tracing.scipy_functions.stats.family import Family

COUNTS = (0.0, inf)


def _is_probability(p: Any) -> Any:
    return both(p >= 0, p <= 1)


def _is_count(n: Any) -> Any:
    return both(n >= 0, n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return -log1p(n) - sc.betaln(n - k + 1, k + 1)


def _nbinom(k: Any, n: Any, p: Any) -> tuple[Any, Any]:
    # Through betaln, the slope in a large n keeps its digits.
    return sc.xlog1py(k, -p) - sc.betaln(n, k + 1) - log(n + k), n * log(p)


# fmt: off
DISCRETE = {
    "bernoulli": Family(
        lambda k, p: (sc.xlogy(k, p) + sc.xlog1py(1 - k, -p), 0.0), (0.0, 1.0), _is_probability,
        powers=lambda k, p: np.where(k, p, 1 - p),
        cdf=lambda k, p: 1 - p, sf=lambda k, p: +p, moments=lambda p: (p, p * (1 - p)),
    ),
    "binom": Family(
        lambda k, n, p: (_log_choose(n, k) + sc.xlogy(k, p) + sc.xlog1py(n - k, -p), 0.0),
        lambda n, p: (0.0, n), lambda n, p: both(_is_count(n), _is_probability(p)),
        powers=lambda k, n, p: times(sc.binom(n, k), p**k * (1 - p) ** (n - k)),
        cdf=lambda k, n, p: sc.betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: sc.betainc(k + 1, n - k, p),
        moments=lambda n, p: (n * p, n * p * (1 - p)), counts=("n",),
    ),
    "betabinom": Family(
        lambda k, n, a, b: (_log_choose(n, k) + sc.betaln(k + a, n - k + b), -sc.betaln(a, b)),
        lambda n, a, b: (0.0, n), lambda n, a, b: both(_is_count(n), a > 0, b > 0), counts=("n",),
    ),
    "poisson": Family(
        lambda k, mu: (sc.xlogy(k, mu) - sc.gammaln(k + 1), -mu), COUNTS, lambda mu: mu >= 0,
        powers=lambda k, mu: mu**k * exp(-mu) * sc.rgamma(k + 1),
        cdf=lambda k, mu: sc.gammaincc(k + 1, mu), sf=lambda k, mu: sc.gammainc(k + 1, mu),
        moments=lambda mu: (mu, mu),
    ),
    "nbinom": Family(
        _nbinom, COUNTS, lambda n, p: both(n > 0, p > 0, p <= 1),
        powers=lambda k, n, p: times(sc.binom(n + k - 1, k), p**n * (1 - p) ** k),
        cdf=lambda k, n, p: sc.betainc(n, k + 1, p), sf=lambda k, n, p: sc.betaincc(n, k + 1, p),
        moments=lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2), incomplete=("n",),
    ),
    "geom": Family(
        lambda k, p: (sc.xlog1py(k - 1, -p), log(p)), (1.0, inf), lambda p: both(p > 0, p <= 1),
        powers=lambda k, p: p * (1 - p) ** (k - 1),
        cdf=lambda k, p: -expm1(k * log1p(-p)), sf=lambda k, p: exp(k * log1p(-p)),
        logsf=lambda k, p: k * log1p(-p), moments=lambda p: (1 / p, (1 - p) / p**2),
    ),
}
# fmt: on
