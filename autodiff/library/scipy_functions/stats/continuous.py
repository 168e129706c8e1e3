"""The continuous distributions, by their names in scipy.stats."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy import exp, expm1, inf, log, log1p, nan, pi, sqrt, where
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import (
    ABOVE_ZERO,
    both,
    choose,
    detached,
    is_constant,
    times,
)
from autodiff.library.scipy_functions.stats.family import Family, Formula
from autodiff.library.scipy_functions.stats.powers import Power
from autodiff.tracing.lifting import has_derivative

LOG_2, LOG_PI, LOG_ROOT_2PI = math.log(2), math.log(pi), math.log(2 * pi) / 2
POSITIVE, UNIT = (0.0, inf), (0.0, 1.0)
_ROOT_2 = math.sqrt(2)
#: Degrees of freedom that are as good as infinite, and whose cube is still a double.
MANY_DEGREES = 1e100


def _half_square(z: Any) -> Any:
    return -0.5 * np.square(z)


def _log1mexp(x: Any) -> Any:
    """``log(1 - exp(x))``"""
    return where(x < -LOG_2, log1p(-exp(x)), log(-expm1(x)))


def _log_ratio(high: Any, low: Any) -> Any:
    """``log(high / low)``, also where that quotient is near one or overflows."""
    return choose(1e-8 * high < low, log1p((high - low) / low), log(high) - log(low))


def _symmetric(cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> dict[str, Any]:
    """The distribution functions of a density that is even."""
    return {
        "cdf": cdf,
        "sf": lambda z, *shapes: cdf(-z, *shapes),
        "logcdf": logcdf,
        "logsf": logcdf and (lambda z, *shapes: logcdf(-z, *shapes)),
        "ppf": ppf,
        "isf": lambda q, *shapes: -ppf(q, *shapes),
    }


def _from_logsf(logsf: Formula, inverse: Formula) -> dict[str, Any]:
    """The distribution functions, from the log of the survival function and its inverse."""
    return {
        "cdf": lambda *inputs: -expm1(logsf(*inputs)),
        "sf": lambda *inputs: exp(logsf(*inputs)),
        "logcdf": lambda *inputs: _log1mexp(logsf(*inputs)),
        "logsf": logsf,
        "ppf": lambda q, *shapes: inverse(log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(log(q), *shapes),
    }


def _from_logcdf(logcdf: Formula, inverse: Formula) -> dict[str, Any]:
    mirrored = _from_logsf(logcdf, inverse)
    return dict(zip(("sf", "cdf", "logsf", "logcdf", "isf", "ppf"), mirrored.values(), strict=True))


def _transformed(base: Family, forward: Formula, inverse: Formula) -> dict[str, Any]:
    """The distribution functions of a variable that `forward`, which rises, maps to `base`."""

    def of_point(formula: Any) -> Formula:
        return lambda *inputs: formula(forward(*inputs))

    def of_probability(formula: Any) -> Formula:
        return lambda q, *shapes: inverse(formula(q), *shapes)

    return {
        **{name: of_point(getattr(base, name)) for name in ("cdf", "sf", "logcdf", "logsf")},
        **{name: of_probability(getattr(base, name)) for name in ("ppf", "isf")},
    }


def _mean_height(middle: Any, width: Any) -> Any:
    """Of the normal density over a narrow interval, as a share of its height at the middle."""
    w, m = np.square(width), np.square(middle * width)
    second = m - w  # Hermite polynomials at the middle, times powers of the width
    fourth = m * (m - 6 * w) + 3 * w * w
    sixth = m * (m * (m - 15 * w) + 45 * w * w) - 15 * w * w * w
    return 1 + second / 24 + fourth / 1920 + sixth / 322560


def _normal_mass(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The log of the tail that holds the interval, the interval's share of it, and that one's log.

    The tail is the one that keeps the digits.
    """
    mirror = a > -b
    low, high = choose(mirror, -b, a), choose(mirror, -a, b)
    tail, outer = sc.log_ndtr(high), sc.log_ndtr(low)
    wide = tail, -expm1(outer - tail), _log1mexp(outer - tail)
    is_narrow = abs(high - low) * (1 - low) < 0.05
    if is_constant(is_narrow, False):
        return wide
    # A difference of tails still has the right derivatives, but its value has few digits.
    scale, middle = detached(tail), 0.5 * (low + high)
    share = exp(tail - scale) - exp(outer - scale)
    height = exp(_half_square(middle) - LOG_ROOT_2PI - scale) * _mean_height(middle, high - low)
    share = detached((high - low) * height) + (share - detached(share))
    scale, share, log_share = map(partial(where, is_narrow), (scale, share, log(share)), wide)
    return scale, share, log_share


def _log_normal_mass(a: Any, b: Any) -> Any:
    """``log(ndtr(b) - ndtr(a))``"""
    tail, _, log_share = _normal_mass(a, b)
    return tail + log_share


def _normal_share(a: Any, b: Any, whole: Any) -> Any:
    """``(ndtr(b) - ndtr(a)) / exp(whole)``, which has a slope also where a is b."""
    tail, share, _ = _normal_mass(a, b)
    return where(tail == -inf, 0.0, exp(tail - whole) * share)


def _truncnorm_cdf(z: Any, a: Any, b: Any) -> Any:
    whole = _log_normal_mass(a, b)
    below = _normal_share(a, z, whole)
    return where(below < 0.5, below, 1 - _normal_share(z, b, whole))


def _truncnorm_logcdf(z: Any, a: Any, b: Any) -> Any:
    whole = _log_normal_mass(a, b)
    above = _normal_share(z, b, whole)
    return where(above < 0.5, log1p(-above), _log_normal_mass(a, z) - whole)


def _truncnorm_quantile(below: Any, above: Any, a: Any, b: Any) -> Any:
    """The point with these shares of the mass on either side."""
    whole = _log_normal_mass(a, b)

    def log_tail(end: Any, share: Any) -> Any:
        outside = sc.log_ndtr(end)
        ratio = times(share, exp(whole - outside))  # which has a slope where the share is zero
        return where(ratio < 1, outside + log1p(ratio), np.logaddexp(outside, log(share) + whole))

    left, right = log_tail(a, below), log_tail(-b, above)
    return where(left < right, sc.ndtri_exp(left), -sc.ndtri_exp(right))


def _t(z: Any, df: Any) -> tuple[Any, Any]:
    is_normal = df == inf
    df = choose(is_normal, MANY_DEGREES, df)
    kernel = -0.5 * (df + 1) * log1p(np.square(z) / df)
    if not has_derivative(df) and not is_constant(is_normal, False):
        kernel = choose(is_normal, _half_square(z), kernel)
    return kernel, log(sc.poch(0.5 * df, 0.5) / sqrt(pi * df))


def _f_factor(a: Any, b: Any) -> Any:
    """``log((a / b) ** a / beta(a, b))``, whose slope in b is a small difference if a is near 1."""
    is_near = abs(a - 1) < 0.5
    excess = choose(is_near, a - 1, 0.0)
    near = a * log(a) - sc.gammaln(a) + log(sc.poch(b + 1, excess)) - excess * log(b)
    return choose(is_near, near, a * log(a / b) - sc.betaln(a, b))


def _is_far(ratio: Any) -> Any:
    return (ratio > 1) & (ratio < inf)


def _f(z: Any, dfn: Any, dfd: Any) -> tuple[Any, Any]:
    """Beyond a ratio of 1, the power of z is divided out, since it would cancel."""
    a, b, ratio = dfn / 2, dfd / 2, dfn / dfd * z
    far = -a * log1p(1 / ratio) - b * log1p(ratio) - sc.betaln(a, b)
    return where(_is_far(ratio), far, _f_factor(a, b) - (a + b) * log1p(ratio)), 0.0


def _cauchy_kernel(z: Any) -> Any:
    """``-log(1 + z**2)``, also where the square overflows."""
    far = abs(z) > 1e100
    return -choose(far, 2 * log(abs(z)), log1p(np.square(z)))


def _cauchy_ppf(q: Any) -> Any:
    return where(abs(q - 0.5) < 0.25, np.tan(pi * (q - 0.5)), -1 / np.tan(pi * (q - (q > 0.5))))


def _halfcauchy_quantile(below: Any, above: Any) -> Any:
    return where(below < 0.5, np.tan(pi / 2 * below), 1 / np.tan(pi / 2 * above))


def _lognorm(z: Any, s: Any) -> tuple[Any, Any]:
    logarithm = log(z)
    return _half_square(logarithm / s) - logarithm, -log(s) - LOG_ROOT_2PI


def _fisk_exponent(z: Any, c: Any) -> Any:
    """Either c or -c gives the same density. With this one, a power of z cannot overflow."""
    return choose(z > 1, -c, c)


def _fisk_tail(z: Any, c: Any, *, upper: bool, logarithm: bool) -> Any:
    exponent, is_lesser = _fisk_exponent(z, c), z > 1 if upper else z <= 1
    odds = z**exponent
    if logarithm:
        return where(is_lesser, exponent * log(z), 0.0) - log1p(odds)
    return where(is_lesser, odds, 1.0) / (1 + odds)


def _gennorm(z: Any, beta: Any) -> tuple[Any, Any]:
    # Beyond a power of one there is no kink at zero, and so either side has the derivatives.
    size = choose(beta > 1, z * np.copysign(1.0, z), abs(z))
    return -(size**beta), log(0.5 * beta) - sc.gammaln(1 / beta)


def _vonmises(z: Any, kappa: Any) -> tuple[Any, Any]:
    # i0e has a kink at zero, where the range of kappa ends.
    return kappa * sc.cosm1(z), -log(2 * pi * sc.i0e(kappa + ABOVE_ZERO))


def _flat(z: Any) -> Any:
    return where(np.isnan(z), nan, 0.0)


def _anything(*shapes: Any) -> Any:
    return both(*map(np.isfinite, shapes))


# fmt: off
_NORM = Family(
    lambda z: (_half_square(z), -LOG_ROOT_2PI),
    moments=lambda: (0, 1), **_symmetric(sc.ndtr, sc.ndtri, sc.log_ndtr),
)

CONTINUOUS = {
    "norm": _NORM,
    "halfnorm": Family(
        lambda z: (_half_square(z), LOG_2 - LOG_ROOT_2PI), POSITIVE,
        cdf=lambda z: sc.erf(z / _ROOT_2), sf=lambda z: sc.erfc(z / _ROOT_2),
        logsf=lambda z: where(z < 1, log1p(-sc.erf(z / _ROOT_2)), LOG_2 + sc.log_ndtr(-z)),
        ppf=lambda q: _ROOT_2 * sc.erfinv(q), isf=lambda q: _ROOT_2 * sc.erfcinv(q),
        moments=lambda: (math.sqrt(2 / pi), 1 - 2 / pi),
    ),
    "lognorm": Family(
        _lognorm, POSITIVE, is_open=True,
        moments=lambda s: (exp(s * s / 2), exp(s * s) * expm1(s * s)),
        **_transformed(_NORM, lambda z, s: log(z) / s, lambda normal, s: exp(s * normal)),
    ),
    "truncnorm": Family(
        lambda z, a, b: (_half_square(z), -LOG_ROOT_2PI - _log_normal_mass(a, b)),
        lambda a, b: (a, b), lambda a, b: a < b,
        cdf=_truncnorm_cdf, sf=lambda z, a, b: _truncnorm_cdf(-z, -b, -a),
        logcdf=_truncnorm_logcdf, logsf=lambda z, a, b: _truncnorm_logcdf(-z, -b, -a),
        ppf=lambda q, a, b: _truncnorm_quantile(q, 1 - q, a, b),
        isf=lambda q, a, b: _truncnorm_quantile(1 - q, q, a, b),
    ),
    "skewnorm": Family(
        lambda z, a: (_half_square(z) + sc.log_ndtr(times(a, z)), LOG_2 - LOG_ROOT_2PI),
        valid=_anything,
    ),
    "t": Family(_t, **_symmetric(
        lambda z, df: sc.stdtr(df, z), lambda q, df: sc.stdtrit(df, q),
    )),
    "cauchy": Family(
        lambda z: (_cauchy_kernel(z), -LOG_PI),
        **_symmetric(lambda z: np.arctan2(1.0, -z) / pi, _cauchy_ppf),
    ),
    "halfcauchy": Family(
        lambda z: (-log1p(np.square(z)), LOG_2 - LOG_PI), POSITIVE,
        cdf=lambda z: 2 / pi * np.arctan(z), sf=lambda z: 2 / pi * np.arctan2(1.0, z),
        ppf=lambda q: _halfcauchy_quantile(q, 1 - q), isf=lambda q: _halfcauchy_quantile(1 - q, q),
    ),
    "laplace": Family(lambda z: (-abs(z), -LOG_2), moments=lambda: (0, 2), **_symmetric(
        lambda z: where(z > 0, 1 - 0.5 * exp(-z), 0.5 * exp(z)),
        lambda q: where(q > 0.5, -log(2 * (1 - q)), log(2 * q)),
        lambda z: where(z > 0, log1p(-0.5 * exp(-z)), z - LOG_2),
    )),
    "logistic": Family(
        lambda z: (sc.log_expit(z) + sc.log_expit(-z), 0.0),
        moments=lambda: (0, pi**2 / 3), **_symmetric(sc.expit, sc.logit, sc.log_expit),
    ),
    "fisk": Family(
        lambda z, c: (-2 * log1p(z ** _fisk_exponent(z, c)), log(c)), POSITIVE,
        powers=lambda z, c: [Power(z, _fisk_exponent(z, c) - 1)],
        cdf=partial(_fisk_tail, upper=False, logarithm=False),
        sf=partial(_fisk_tail, upper=True, logarithm=False),
        logcdf=partial(_fisk_tail, upper=False, logarithm=True),
        logsf=partial(_fisk_tail, upper=True, logarithm=True),
        ppf=lambda q, c: (q / (1 - q)) ** (1 / c), isf=lambda q, c: ((1 - q) / q) ** (1 / c),
    ),
    "gumbel_r": Family(
        lambda z: (-z - exp(-z), 0.0), moments=lambda: (np.euler_gamma, pi**2 / 6),
        **_from_logcdf(lambda z: -exp(-z), lambda logcdf: -log(-logcdf)),
    ),
    "gumbel_l": Family(
        lambda z: (z - exp(z), 0.0), moments=lambda: (-np.euler_gamma, pi**2 / 6),
        **_from_logsf(lambda z: -exp(z), lambda logsf: log(-logsf)),
    ),
    "gennorm": Family(_gennorm),
    "vonmises": Family(_vonmises, valid=lambda kappa: kappa >= 0),
    "expon": Family(
        lambda z: (-z, 0.0), POSITIVE, moments=lambda: (1, 1),
        **_from_logsf(np.negative, np.negative),
    ),
    "rayleigh": Family(
        lambda z: (_half_square(z), 0.0), POSITIVE, is_open=True, powers=lambda z: [Power(z, 1.0)],
        moments=lambda: (math.sqrt(pi / 2), 2 - pi / 2),
        **_from_logsf(_half_square, lambda logsf: sqrt(-2 * logsf)),
    ),
    "weibull_min": Family(
        lambda z, c: (-z**c, log(c)), POSITIVE, powers=lambda z, c: [Power(z, c - 1)],
        moments=lambda c: (mean := sc.gamma(1 + 1 / c), sc.gamma(1 + 2 / c) - mean**2),
        **_from_logsf(lambda z, c: -z**c, lambda logsf, c: (-logsf) ** (1 / c)),
    ),
    "pareto": Family(
        lambda z, b: (-(b + 1) * log(z), log(b)), (1.0, inf),
        **_from_logsf(lambda z, b: times(-b, log(z)), lambda logsf, b: exp(-logsf / b)),
    ),
    "lomax": Family(
        lambda z, c: (-(c + 1) * log1p(z), log(c)), POSITIVE,
        **_from_logsf(lambda z, c: times(-c, log1p(z)), lambda logsf, c: expm1(-logsf / c)),
    ),
    "gompertz": Family(
        lambda z, c: (z - c * expm1(z), log(c)), POSITIVE,
        **_from_logsf(lambda z, c: times(-c, expm1(z)), lambda logsf, c: log1p(-logsf / c)),
    ),
    "gamma": Family(
        lambda z, a: (-z, -sc.gammaln(a)), POSITIVE, powers=lambda z, a: [Power(z, a - 1)],
        cdf=lambda z, a: sc.gammainc(a, z), sf=lambda z, a: sc.gammaincc(a, z),
        ppf=lambda q, a: sc.gammaincinv(a, q), isf=lambda q, a: sc.gammainccinv(a, q),
        moments=lambda a: (a, a),
    ),
    "invgamma": Family(
        lambda z, a: (-(a + 1) * log(z) - 1 / z, -sc.gammaln(a)), POSITIVE, is_open=True,
        cdf=lambda z, a: sc.gammaincc(a, 1 / z), sf=lambda z, a: sc.gammainc(a, 1 / z),
        ppf=lambda q, a: 1 / sc.gammainccinv(a, q), isf=lambda q, a: 1 / sc.gammaincinv(a, q),
    ),
    "chi2": Family(
        lambda z, df: (-0.5 * z, -sc.gammaln(df / 2) - LOG_2 / 2 * df), POSITIVE,
        powers=lambda z, df: [Power(z, df / 2 - 1)],
        cdf=lambda z, df: sc.gammainc(df / 2, z / 2), sf=lambda z, df: sc.gammaincc(df / 2, z / 2),
        ppf=lambda q, df: 2 * sc.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * sc.gammainccinv(df / 2, q),
        moments=lambda df: (df, 2 * df),
    ),
    "chi": Family(
        lambda z, df: (_half_square(z), LOG_2 * (1 - df / 2) - sc.gammaln(df / 2)), POSITIVE,
        powers=lambda z, df: [Power(z, df - 1)],
    ),
    "invgauss": Family(
        lambda z, mu: (-1.5 * log(z) + _half_square(z / mu - 1) / z, -LOG_ROOT_2PI),
        POSITIVE, is_open=True, moments=lambda mu: (mu, mu**3),
    ),
    "f": Family(
        _f, POSITIVE,
        powers=lambda z, dfn, dfd: [Power(z, where(_is_far(dfn / dfd * z), -1.0, dfn / 2 - 1))],
    ),
    "beta": Family(
        lambda z, a, b: (0.0, -sc.betaln(a, b)), UNIT,
        powers=lambda z, a, b: [Power(z, a - 1), Power(z, b - 1, of_complement=True)],
        cdf=lambda z, a, b: sc.betainc(a, b, z), sf=lambda z, a, b: sc.betaincc(a, b, z),
        ppf=lambda q, a, b: sc.betaincinv(a, b, q), isf=lambda q, a, b: sc.betainccinv(a, b, q),
        moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    ),
    "uniform": Family(
        lambda z: (_flat(z), 0.0), UNIT,
        cdf=np.positive, sf=lambda z: 1 - z, ppf=np.positive, isf=lambda q: 1 - q,
        moments=lambda: (0.5, 1 / 12),
    ),
    "loguniform": Family(
        lambda z, a, b: (-log(z), -log(_log_ratio(b, a))),
        lambda a, b: (a, b), lambda a, b: both(a > 0, b > a),
        cdf=lambda z, a, b: _log_ratio(z, a) / _log_ratio(b, a),
        sf=lambda z, a, b: _log_ratio(b, z) / _log_ratio(b, a),
        ppf=lambda q, a, b: exp(log(a) + q * _log_ratio(b, a)),
        isf=lambda q, a, b: exp(log(b) - q * _log_ratio(b, a)),
    ),
}
# fmt: on
