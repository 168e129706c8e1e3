"""The rules for SciPy's gamma, error and information functions, and for its power transforms."""

import math
from typing import Any

from autodiff.native.ir_values import select
from autodiff.rules.formulas import (
    ITERATIVE,
    ROOT_HALF,
    ROOT_TWO_PI,
    SCIPY,
    UNKNOWN,
    box_cox_slope,
    normal_density,
    psi_difference,
)
from autodiff.rules.rule import Rule, op

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _rgamma_slope(x: Any, y: Any) -> Any:
    """The slope of ``1 / gamma(x)``.

    The usual ``-y * psi(x)`` is zero times infinity at the poles of gamma. So for small x this
    differentiates the reflection formula, ``y = gamma(1 - x) * sin(pi x) / pi``.
    """
    reflected = op.gamma(1 - x) * op.cos(math.pi * x) - y * op.psi(1 - x)
    return op.where(x > 0.5, -(y * op.psi(x)), reflected)


def _poch_slopes(x: Any, m: Any, y: Any) -> tuple[Any, Any]:
    """The partials of ``poch(x, m) = gamma(x + m) * rgamma(x)``.

    In x it is ``y * (psi(x + m) - psi(x))``, which is zero times infinity at x = 0, -1, -2, ...
    Around there the product rule is used instead, as far as its factors do not overflow.
    """
    in_m, numerator = y * op.psi(x + m), op.gamma(x + m)
    product = in_m + numerator * _rgamma_slope(x, op.rgamma(x))
    near_zeros = (x < 0.5) * (x > -100) * (x + m < 100)
    return op.where(near_zeros, product, y * psi_difference(x, m)), in_m


def _binom_slopes(n: Any, k: Any, y: Any) -> tuple[Any, Any]:
    """The partials of ``gamma(n + 1) / (gamma(k + 1) * gamma(rest))``, for ``rest = n - k + 1``.

    Both have the term ``y * psi(rest)``, which is zero times infinity at rest = 0, -1, -2, ...
    So for a small `rest` it is reflected, to ``y * psi(k - n) - reflection``. The last term is
    ``y * pi * cot(pi * rest)``, in a form that has no pole.
    """
    rest = n - k + 1
    direct, reflection = rest > 0.5, op.beta(n + 1, k - n) * op.cos(math.pi * rest)
    return (
        op.where(
            direct, y * psi_difference(rest, k), y * (op.psi(n + 1) - op.psi(k - n)) + reflection
        ),
        op.where(
            direct,
            y * (op.psi(rest) - op.psi(k + 1)),
            y * (op.psi(k - n) - op.psi(k + 1)) - reflection,
        ),
    )


def _laplace_fraction(x: Any, sign: int) -> Any:
    """The tail t of Laplace's continued fraction, for ``|x| > 8``.

    With a `sign` of 1, ``erfcx(x) = 1 / (sqrt(pi) (x + t))``. With -1, Dawson's function is
    ``1 / (2 (x - t))``. The slope of either is then ``-2 y t``, in which nothing cancels.
    """
    tail = x
    for k in range(13, 1, -1):
        tail = x + (sign * k / 2) / tail
    return 0.5 / tail


def _log_ndtr_slope(x: Any, y: Any) -> Any:
    left = (2 / ROOT_TWO_PI) / op.erfcx(-ROOT_HALF * x)
    return op.where(x < 0, left, op.exp(-0.5 * x * x - y) / ROOT_TWO_PI)


def _box_cox_1p_slopes(x: Any, power: Any, y: Any) -> tuple[Any, Any]:
    logarithm = op.log1p(x)
    slope = op.where(x < -0.5, op.power(1 + x, power - 1), op.exp(op.times(power - 1, logarithm)))
    return slope, box_cox_slope(logarithm, power, y)


def _inverse_box_cox_slopes(x: Any, power: Any, logarithm: Any) -> tuple[Any, Any]:
    """The partials of ``exp(logarithm) = (1 + power * x) ** (1 / power)``."""
    base = 1 + power * x
    slope = op.where(
        base < 0.5, op.power(base, 1 / power - 1), op.exp(op.times(1 - power, logarithm))
    )
    return slope, -(slope * box_cox_slope(logarithm, power, x))


def _log_ratio(a: Any, b: Any) -> Any:
    """``log(a / b)``, also where the quotient is zero or beyond a double."""
    difference = op.log(a) - op.log(b)
    return op.where(abs(difference) < 1, op.log(a / b), difference)


def _pseudo_huber_slopes(delta: Any, r: Any, y: Any) -> tuple[Any, Any]:
    """The partials of ``delta * (hypot(delta, r) - delta)``.

    Only the smaller of ``r / delta`` and ``delta / r`` is squared, so that it cannot overflow.
    """
    far = abs(r) > delta
    root = op.sqrt(1 + op.square(op.where(far, delta / r, r / delta)))
    length = root * op.where(far, abs(r), delta)
    excess = r * (r / (length + delta))
    return excess * (excess / length), op.where(far, delta * op.sign(r), r) / root


# fmt: off
SPECIAL = (
    # ``a * logarithm``, but zero where `a` is, unless the logarithm's `argument` is NaN.
    Rule("times_log",
         lambda a, logarithm, argument: select((a == 0) & (argument == argument), 0, a * logarithm),
         lambda a, logarithm, argument, y: (logarithm, a, 0)),
    # `value`, whose derivative in `x` is said to be `slope`. That has derivatives in its turn.
    Rule("with_slope", lambda value, x, slope: value, lambda value, x, slope, y: (1, slope, 0)),

    Rule("gammaln", None, lambda x, y: op.psi(x), SCIPY),
    Rule("loggamma", None, lambda x, y: op.psi(x), SCIPY),
    Rule("gamma", None, lambda x, y: y * op.psi(x), SCIPY),
    Rule("rgamma", None, _rgamma_slope, SCIPY),
    Rule("gammasgn", None, lambda x, y: 0, SCIPY),
    Rule("_lgam1p", None, lambda x, y: op.psi(1 + x), SCIPY),
    Rule("psi", None, lambda x, y: op._zeta(2, x), SCIPY),
    Rule("_zeta", None, lambda n, x, y: (UNKNOWN, -(n * op._zeta(n + 1, x))), ITERATIVE),
    Rule("poch", None, _poch_slopes, SCIPY),
    Rule("binom", None, _binom_slopes, SCIPY),
    Rule("betaln", None, lambda a, b, y: (-psi_difference(a, b), -psi_difference(b, a)), SCIPY),
    Rule("beta", None,
         lambda a, b, y: (-(y * psi_difference(a, b)), -(y * psi_difference(b, a))), SCIPY),

    Rule("erf", None, lambda x, y: _ERF_SLOPE * op.exp(-(x * x)), SCIPY),
    Rule("erfc", None, lambda x, y: -_ERF_SLOPE * op.exp(-(x * x)), SCIPY),
    Rule("erfi", None, lambda x, y: _ERF_SLOPE * op.exp(x * x), SCIPY),
    Rule("erfinv", None, lambda x, y: op.exp(y * y) / _ERF_SLOPE, SCIPY),
    Rule("erfcinv", None, lambda x, y: op.exp(y * y) / -_ERF_SLOPE, SCIPY),
    Rule("erfcx", None,
         lambda x, y: op.where(x > 8, -2 * y * _laplace_fraction(x, 1), 2 * x * y - _ERF_SLOPE),
         SCIPY),
    Rule("dawsn", None,
         lambda x, y: op.where(abs(x) > 8, -2 * y * _laplace_fraction(x, -1), 1 - 2 * x * y),
         SCIPY),
    Rule("ndtr", None, lambda x, y: normal_density(x), SCIPY),
    Rule("log_ndtr", None, _log_ndtr_slope, SCIPY),
    Rule("ndtri", None, lambda p, y: ROOT_TWO_PI * op.exp(0.5 * y * y), SCIPY),
    Rule("ndtri_exp", None, lambda x, y: 1 / _log_ndtr_slope(y, x), SCIPY),
    Rule("owens_t", None,
         lambda h, a, y: (-0.5 * normal_density(h) * op.erf(ROOT_HALF * a * h),
                          normal_density(h) * normal_density(a * h) / (1 + a * a)), ITERATIVE),

    Rule("logit", None, lambda x, y: 1 / (x * (1 - x)), SCIPY),
    Rule("entr", None, lambda x, y: -1 - op.log(x), SCIPY),
    Rule("rel_entr", None, lambda a, b, y: (1 + _log_ratio(a, b), -op.times(a, 1 / b)), SCIPY),
    Rule("kl_div", None, lambda a, b, y: (_log_ratio(a, b), 1 - op.times(a, 1 / b)), SCIPY),
    Rule("huber", None,
         lambda delta, r, y: (op.where(far := abs(r) > delta, abs(r) - delta, 0),
                              op.where(far, delta * op.sign(r), r)), SCIPY),
    Rule("pseudo_huber", None, _pseudo_huber_slopes, SCIPY),
    Rule("exprel", None, lambda x, y: box_cox_slope(1, x, y), SCIPY),
    Rule("boxcox", None,
         lambda x, p, y: (op.power(x, p - 1), box_cox_slope(op.log(x), p, y)), SCIPY),
    Rule("boxcox1p", None, _box_cox_1p_slopes, SCIPY),
    Rule("inv_boxcox", None, lambda x, p, y: _inverse_box_cox_slopes(x, p, op.log(y)), SCIPY),
    Rule("inv_boxcox1p", None,
         lambda x, p, y: _inverse_box_cox_slopes(
             x, p, op.where(y > -0.5, op.log1p(y), op.log(op.inv_boxcox(x, p)))), SCIPY),
    Rule("powm1", None,
         lambda a, b, y: (op.times(b, op.power(a, b - 1)), op.times(op.power(a, b), op.log(a))),
         SCIPY),
    Rule("_log1mexp", None, lambda x, y: op.exp(x) / op.expm1(x), SCIPY),
    Rule("_log1pmx", None,
         lambda x, y: op.where(x < 1, -x / (1 + x), 1 / (1 + x) - 1), SCIPY),
    Rule("expi", None, lambda x, y: op.exp(x) / x, SCIPY),
    Rule("exp1", None, lambda x, y: -(op.exp(-x) / x), SCIPY),
    Rule("wrightomega", None, lambda x, y: y / (1 + y), SCIPY),
)
# fmt: on
