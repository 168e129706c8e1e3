"""The distribution functions of scipy.special that are forms of other functions.

The private ones are what the distributions of scipy.stats call.
"""

import math
from typing import Any

import numpy as np
from numpy import floor, trunc
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import choose, times
from autodiff.library.scipy_functions.special_forms import Formula, register_model, with_slopes
from autodiff.rules.incomplete import FLAT_EXPONENT


def _f_cdf(dfn: Any, dfd: Any, x: Any) -> Any:
    """But for a constant. Of the two forms, this takes the one whose argument keeps its digits."""
    is_upper = dfn * x > dfd
    a, b = choose(is_upper, dfd, dfn) / 2, choose(is_upper, dfn, dfd) / 2
    share = choose(is_upper, dfd, dfn * x) / (dfn * x + dfd)
    return choose(is_upper, -1.0, 1.0) * sc.betainc(a, b, share)


def _f_quantile(dfn: Any, dfd: Any, p: Any) -> Any:
    return dfd / dfn * sc.betaincinv(dfn / 2, dfd / 2, p) / sc.betainccinv(dfd / 2, dfn / 2, p)


def _beta_density(x: Any, a: Any, b: Any) -> Any:
    """A small exponent stays in a power, whose derivatives are right at the ends."""
    left, right = (choose(shape - 1 < FLAT_EXPONENT, shape - 1, 0.0) for shape in (a, b))
    rest = times(a - 1 - left, np.log(x)) + times(b - 1 - right, np.log1p(-x))
    return x**left * (1 - x) ** right * np.exp(rest - sc.betaln(a, b))


def _binomial_sf(k: Any, n: Any, p: Any) -> Any:
    return choose((k < 0) | (k >= n), 0.0, sc.betainc(k + 1, n - k, p))


def _cauchy_quantile(p: Any) -> Any:
    return -sc._cospi(p) / sc._sinpi(p)


def _skew_normal_cdf(x: Any, loc: Any, scale: Any, a: Any) -> Any:
    z = (x - loc) / scale
    return with_slopes(
        (z, lambda: math.sqrt(2 / math.pi) * np.exp(-0.5 * z * z) * sc.ndtr(a * z)),
        (a, lambda: np.exp(-0.5 * z * z * (1 + a * a)) / (-math.pi * (1 + a * a))),
    )


#: For each ufunc, its model, and the arguments that are counts.
_MODELS: dict[str, tuple[Formula, *tuple[int, ...]]] = {
    "chdtr": (lambda df, x: sc.gammainc(df / 2, x / 2),),
    "chdtrc": (lambda df, x: sc.gammaincc(df / 2, x / 2),),
    "chdtri": (lambda df, p: 2 * sc.gammainccinv(df / 2, p),),
    "gdtr": (lambda rate, a, x: sc.gammainc(a, rate * x),),
    "gdtrc": (lambda rate, a, x: sc.gammaincc(a, rate * x),),
    "gdtria": (lambda p, a, x: sc.gammaincinv(a, p) / x,),
    "gdtrix": (lambda rate, a, p: sc.gammaincinv(a, p) / rate,),
    "pdtr": (lambda k, mean: sc.gammaincc(floor(k) + 1, mean), 0),
    "pdtrc": (lambda k, mean: sc.gammainc(floor(k) + 1, mean), 0),
    "pdtri": (lambda k, p: sc.gammainccinv(trunc(k) + 1, p), 0),
    "fdtr": (_f_cdf,),
    "fdtrc": (lambda *inputs: -_f_cdf(*inputs),),
    "fdtri": (_f_quantile,),
    "bdtr": (lambda k, n, p: -_binomial_sf(floor(k), trunc(n), p), 0, 1),
    "bdtrc": (lambda k, n, p: _binomial_sf(floor(k), trunc(n), p), 0, 1),
    "bdtri": (lambda k, n, y: sc.betainccinv(floor(k) + 1, trunc(n) - floor(k), y), 0, 1),
    "nbdtr": (lambda k, n, p: sc.betainc(trunc(n), trunc(k) + 1, p), 0, 1),
    "nbdtrc": (lambda k, n, p: sc.betaincc(trunc(n), trunc(k) + 1, p), 0, 1),
    "nbdtri": (lambda k, n, y: sc.betaincinv(trunc(n), trunc(k) + 1, y), 0, 1),
    "_beta_pdf": (_beta_density,),
    "_beta_ppf": (lambda p, a, b: sc.betaincinv(a, b, p),),
    "_binom_pmf": (lambda k, n, p: _beta_density(p, k + 1, n - k + 1) / (n + 1), 0, 1),
    "_binom_cdf": (lambda k, n, p: -_binomial_sf(k, n, p), 0, 1),
    "_binom_sf": (_binomial_sf, 0, 1),
    "_nbinom_pmf": (lambda k, n, p: _beta_density(p, n + 1, k + 1) * n / (n + k) / (n + k + 1), 0),
    "_nbinom_cdf": (lambda k, n, p: sc.betainc(n, k + 1, p), 0),
    "_nbinom_sf": (lambda k, n, p: sc.betaincc(n, k + 1, p), 0),
    "_cauchy_ppf": (lambda p, loc, scale: loc + scale * _cauchy_quantile(p),),
    "_cauchy_isf": (lambda p, loc, scale: loc - scale * _cauchy_quantile(p),),
    "_skewnorm_cdf": (_skew_normal_cdf,),
}
for _name, (_model, *_fixed) in _MODELS.items():
    register_model(_name, _model, tuple(_fixed))
