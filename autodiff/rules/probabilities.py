"""The rules for SciPy's distribution functions that are not forms of the incomplete functions.

The slopes of a quantile y follow from ``cdf(y) = p``, by differentiating both sides.
"""

import math
from collections.abc import Callable
from typing import Any

from autodiff.rules.formulas import (
    ITERATIVE,
    ROOT_HALF,
    ROOT_TWO_PI,
    SCIPY,
    UNKNOWN,
    box_cox_slope,
    polynomial,
)
from autodiff.rules.rule import Rule, Source, op


def _kolmogorov_density(x: Any, *, slope: bool = False) -> Any:
    """Or its `slope`. One theta series needs few terms for a small x, and the other for a large.

    SciPy's own density has only eight digits where it changes from one to the other.
    """
    square, small, large = x * x, 0, 0
    for k in range(1, 4):
        ratio = (2 * k - 1) ** 2 * math.pi**2 / 8 / square
        factor = (ratio * (4 * ratio - 10) + 2) / x if slope else 2 * ratio - 1
        small = small + factor * op.exp(-ratio)
    for k in range(1, 7):
        exponent = -2 * k * k * square
        factor = 1 + 2 * exponent if slope else x
        large = large - (-1) ** k * 8 * k * k * factor * op.exp(exponent)
    inside = op.where(x < 0.82, ROOT_TWO_PI * small / square, large)
    return op.where((x < 0.03) + (x > 30), 0, inside)  # which it is to rounding


def _cosine_density(x: Any) -> Any:
    return op.square(op.cos(0.5 * x)) / math.pi


def _tukey_slopes(x: Any, power: Any, y: Any) -> tuple[Any, Any]:
    """From the quantile function, ``x = boxcox(y, power) - boxcox(1 - y, power)``."""
    density = 1 / (op.power(y, power - 1) + op.power(1 - y, power - 1))
    below = box_cox_slope(op.log(y), power, op.boxcox(y, power))
    above = box_cox_slope(op.log1p(-y), power, op.boxcox1p(-y, power))
    is_outside = op.equal(y * (1 - y), 0)
    return op.where(is_outside, 0, density), op.where(is_outside, 0, density * (above - below))


def _inverse_gaussian_slopes(mean: Any, shape: Any, y: Any, sign: int) -> tuple[Any, Any, Any]:
    """Of the quantile y. It is homogeneous in the two parameters, so one slope gives the other."""
    root = op.sqrt(shape / y)
    width = ROOT_TWO_PI * y / root
    in_mean = shape / (mean * mean) * width * op.erfcx(ROOT_HALF * root * (y / mean + 1))
    in_mass = sign * width * op.exp(0.5 * op.square(root * (y / mean - 1)))
    return in_mass, in_mean, (y - mean * in_mean) / shape


def _noncentral_density(x: Any, df: Any, centre: Any) -> Any:
    """Of the noncentral chi-squared distribution.

    At zero, SciPy's is not the limit. There it takes the first terms of the Poisson mixture.
    """
    is_tiny = (x < 1e-100) * (x > -1e-100)
    a, half = 0.5 * df, 0.5 * x
    terms = [op.power(half, a + (k - 1)) * op.rgamma(a + k) / math.factorial(k) for k in range(3)]
    mixture = 0.5 * op.exp(-0.5 * centre - half) * polynomial(0.5 * centre, terms)
    return op.where(is_tiny, mixture, op._ncx2_pdf(op.where(is_tiny, 1, x), df, centre))


def _noncentral_slopes(x: Any, df: Any, centre: Any, sign: int) -> tuple[Any, Any, Any]:
    """Of the mass below x, or above it for a `sign` of -1."""
    density, wider = (_noncentral_density(x, degrees, centre) for degrees in (df, df + 2))
    return sign * density, UNKNOWN, -sign * wider


def _noncentral_density_slopes(x: Any, df: Any, centre: Any, y: Any) -> tuple[Any, Any, Any]:
    wider = _noncentral_density(x, df + 2, centre)
    # The density with two degrees fewer. If none would be left, it comes from the recurrence.
    recurrence = ((df - 2) * y + centre * wider) / x
    narrower = op.where(df > 2, _noncentral_density(x, df - 2, centre), recurrence)
    return 0.5 * (narrower - y), UNKNOWN, 0.5 * (wider - y)


def _noncentral_quantile_slopes(df: Any, centre: Any, y: Any, sign: int) -> tuple[Any, Any, Any]:
    slope = 1 / _noncentral_density(y, df, centre)
    return sign * slope, UNKNOWN, op.times(_noncentral_density(y, df + 2, centre), slope)


def _private(name: str, partials: Callable[..., Any]) -> Rule:
    """One of the ufuncs that raise on overflow. Through a `Source`, the result is then NaN."""
    return Rule(name, None, partials, ITERATIVE, source=Source(name))


# fmt: off
PROBABILITIES = (
    Rule("kolmogorov", None, lambda x, y: -_kolmogorov_density(x), SCIPY),
    Rule("_kolmogc", None, lambda x, y: _kolmogorov_density(x), SCIPY),
    Rule("_kolmogp", None, lambda x, y: -_kolmogorov_density(x, slope=True), SCIPY),
    Rule("kolmogi", None, lambda p, y: -1 / _kolmogorov_density(y), ITERATIVE),
    Rule("_kolmogci", None, lambda p, y: 1 / _kolmogorov_density(y), ITERATIVE),

    Rule("_cosine_cdf", None,
         lambda x, y: op.where(x * x > math.pi**2, 0, _cosine_density(x)), SCIPY),
    Rule("_cosine_invcdf", None, lambda p, y: 1 / _cosine_density(y), SCIPY),
    Rule("tklmbda", None, _tukey_slopes, ITERATIVE),
    _private("_invgauss_ppf",
             lambda p, mean, shape, y: _inverse_gaussian_slopes(mean, shape, y, 1)),
    _private("_invgauss_isf",
             lambda p, mean, shape, y: _inverse_gaussian_slopes(mean, shape, y, -1)),

    Rule("chndtr", None, lambda x, df, centre, y: _noncentral_slopes(x, df, centre, 1), ITERATIVE),
    Rule("chndtrix", None,
         lambda p, df, centre, y: _noncentral_quantile_slopes(df, centre, y, 1), ITERATIVE),
    _private("_ncx2_pdf", _noncentral_density_slopes),
    _private("_ncx2_sf", lambda x, df, centre, y: _noncentral_slopes(x, df, centre, -1)),
    _private("_ncx2_isf", lambda p, df, centre, y: _noncentral_quantile_slopes(df, centre, y, -1)),
)
# fmt: on
