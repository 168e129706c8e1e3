"""The rules for the incomplete gamma and beta functions, Student's t, and their inverses.

A name such as ``betainc_ab`` is that of a derivative in shapes, which a kernel of ours computes.
"""

import math
from collections.abc import Sequence
from typing import Any

from autodiff.rules.formulas import (
    INTEGRAL,
    ITERATIVE,
    ROOT_TWO_PI,
    last_derivative,
    polynomial,
    psi_difference,
)
from autodiff.rules.rule import Rule, Source, op

#: With this exponent or a higher one, a power is flat at zero up to its fourth derivative.
FLAT_EXPONENT = 5.0
#: The log of the t density at zero, less that of the normal one, in odd powers of ``1 / df``.
T_PEAK_SERIES = (-1 / 4, 1 / 24, -1 / 20, 17 / 112, -31 / 36, 691 / 88, -5461 / 52)
T_SERIES_FROM = 30.0
#: From this shape on, the logarithms in a density are so large that their sum loses digits.
_SHARP = 100.0
_GAMMA, _BETA, _STUDENT = (f"incomplete_shapes:{name}" for name in ("gamma", "beta", "student"))


def _split_power(base: Any, logarithm: Any, exponent: Any) -> tuple[Any, Any]:
    """A pair with ``base ** exponent = power * exp(rest)``, given the `logarithm` of `base`.

    A small exponent goes into `power`, whose derivatives are right at zero. A large one goes into
    `rest`, where the caller can add other logarithms to it before anything overflows.
    """
    modest = op.where(exponent < FLAT_EXPONENT, exponent, 0)
    return op.power(base, modest), op.times(exponent - modest, logarithm)


def _log_gamma_scale(a: Any) -> Any:
    """``log(a ** a * exp(-a) / gamma(a))``, which grows only as half the logarithm of a."""
    stirling = polynomial(1 / (a * a), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / a
    logarithm = op.log(a)
    large = 0.5 * logarithm - math.log(ROOT_TWO_PI) - stirling
    return op.where(a > 30, large, a * (logarithm - 1) - op.gammaln(a))


def _deviance(a: Any, mean: Any) -> Any:
    """``a * log(mean / a) + a - mean``"""
    share = (mean - a) / a
    near = share * share * polynomial(-share, [-1 / (k + 2) for k in range(10)])
    far = op.where(share > -0.5, op.log1p(share), op.log(mean / a)) - share
    return a * op.where(share * share < 1e-4, near, far)


def _gamma_score(a: Any, x: Any) -> Any:
    """``log(x) - psi(a)``, which is the slope of the log density in a."""
    excess = (0.5 + polynomial(1 / (a * a), [1 / 12, -1 / 120, 1 / 252]) / a) / a
    sharp = op.log1p((x - a) / a) + excess
    return op.where((a > _SHARP) * (x > 0.5 * a), sharp, op.log(x) - op.psi(a))


def _gamma_density(a: Any, x: Any) -> Any:
    """Around the peak of a large shape, the large logarithms are cancelled beforehand."""
    power, rest = _split_power(x, op.log(x), a - 1)
    sharp = _log_gamma_scale(a) + _deviance(a, x) - op.log(x)
    rest = op.where((a > _SHARP) * (x > 1), sharp, rest - x - op.gammaln(a))
    return op.where(op.isinf(x), 0, op.times(power, op.exp(rest)))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    log_x, log_rest, total = op.log(x), op.log1p(-x), a + b
    left, left_rest = _split_power(x, log_x, a - 1)
    right, right_rest = _split_power(1 - x, log_rest, b - 1)
    plain = left * right * op.exp(left_rest + right_rest - op.betaln(a, b))
    below, above = total * x, total * (1 - x)
    scale = _log_gamma_scale(a) + _log_gamma_scale(b) - _log_gamma_scale(total)
    sharp = op.exp(scale + _deviance(a, below) + _deviance(b, above) - log_x - log_rest)
    return op.where((total > _SHARP) * (below > 0.01) * (above > 0.01), sharp, plain)


def _gamma_slopes(a: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return op.gammainc_a(a, x), _gamma_density(a, x)


def _beta_slopes(a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any, Any]:
    return op.betainc_a(a, b, x), op.betainc_b(a, b, x), _beta_density(a, b, x)


def _opposite(slopes: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(-slope for slope in slopes)


def _quantile_slope(a: Any, total: Any, mass: Any, y: Any, series: Sequence[Any]) -> Any:
    """``1 / density(y)`` for a tiny quantile y, which has this `mass` below it.

    The density is ``y ** (a - 1) * sum(series[k] * y ** k) / total``. Integrating it gives
    ``y ** a = mass * total / integral``, so the power of y can be written as a power of the mass.
    That matters for a < 1, where y and its slope both vanish with the mass: differentiating again
    through y would give zero times infinity.
    """
    integral = polynomial(y, [term / (a + k) for k, term in enumerate(series)])
    return total * op.power(mass * total / integral, 1 / a - 1) / polynomial(y, series)


def _gamma_quantile_slopes(a: Any, below: Any, y: Any, sign: int) -> tuple[Any, Any]:
    """In the shape, and in the mass below y, or above it for a `sign` of -1."""
    tiny = _quantile_slope(a, op.gamma(a), below, y, [1, -1, 1 / 2])
    slope = op.where((y < 1e-20) * (a < 1), tiny, 1 / _gamma_density(a, y))
    return -op.times(op.gammainc_a(a, y), slope), sign * slope


def _beta_quantile_slopes(
    a: Any, b: Any, below: Any, above: Any, y: Any, rest: Any, sign: int
) -> tuple[Any, Any, Any]:
    """The same for the quantile y of a beta distribution, with these masses around it.

    Near one, y has lost digits that `rest`, a separately computed ``1 - y``, still has. So above a
    half this uses the mirrored distribution, with a and b exchanged, whose quantile is `rest`.
    """
    upper = y > 0.5
    a, b = op.where(upper, b, a), op.where(upper, a, b)
    y, mass = op.where(upper, rest, y), op.where(upper, above, below)
    tiny = _quantile_slope(a, op.beta(a, b), mass, y, [1, 1 - b, (1 - b) * (2 - b) / 2])
    slope = op.where((y * (1 + b) < 1e-20) * (a < 1), tiny, 1 / _beta_density(a, b, y))
    first, second = op.betainc_a(a, b, y), op.betainc_b(a, b, y)
    in_a, in_b = op.where(upper, second, -first), op.where(upper, first, -second)
    return op.times(in_a, slope), op.times(in_b, slope), sign * slope


def _t_density(df: Any, x: Any) -> Any:
    """With many degrees of freedom, series keep the slope in them from being a small difference."""
    df = op.minimum(df, 1e30)  # which is as good as infinite
    series = op.exp(polynomial(1 / (df * df), T_PEAK_SERIES) / df) / ROOT_TWO_PI
    peak = op.where(df < T_SERIES_FROM, op.poch(0.5 * df, 0.5) / op.sqrt(math.pi * df), series)
    square = x * x
    ratio = square / df
    near = (square + ratio) * polynomial(-ratio, [1 / (k + 1) for k in range(10)])
    far = op.where(ratio < 1e100, op.log1p(ratio), 2 * op.log(x * op.sign(x)) - op.log(df))
    return peak * op.exp(-0.5 * op.where(ratio < 0.01, near, (df + 1) * far))


# fmt: off
INCOMPLETE = (
    Rule("gammainc", None, _gamma_slopes, ITERATIVE),
    Rule("gammaincc", None, lambda a, x, y: _opposite(_gamma_slopes(a, x, y)), ITERATIVE),
    Rule("gammaincinv", None, lambda a, p, y: _gamma_quantile_slopes(a, p, y, 1), ITERATIVE),
    Rule("gammainccinv", None, lambda a, p, y: _gamma_quantile_slopes(a, 1 - p, y, -1), ITERATIVE),
    Rule("gammainc_a", None,
         lambda a, x, y: (op.gammainc_aa(a, x),
                          op.times(_gamma_density(a, x), _gamma_score(a, x))),
         INTEGRAL, source=Source(_GAMMA, 0)),
    last_derivative("gammainc_aa", Source(_GAMMA, 1)),

    Rule("betainc", None, _beta_slopes, ITERATIVE),
    Rule("betaincc", None, lambda a, b, x, y: _opposite(_beta_slopes(a, b, x, y)), ITERATIVE),
    Rule("betaincinv", None,
         lambda a, b, p, y: _beta_quantile_slopes(a, b, p, 1 - p, y, op.betainccinv(b, a, p), 1),
         ITERATIVE),
    Rule("betainccinv", None,
         lambda a, b, p, y: _beta_quantile_slopes(a, b, 1 - p, p, y, op.betaincinv(b, a, p), -1),
         ITERATIVE),
    Rule("betainc_a", None,
         lambda a, b, x, y: (op.betainc_aa(a, b, x), op.betainc_ab(a, b, x),
                             op.times(_beta_density(a, b, x), op.log(x) + psi_difference(a, b))),
         INTEGRAL, source=Source(_BETA, 0)),
    Rule("betainc_b", None,
         lambda a, b, x, y: (op.betainc_ab(a, b, x), op.betainc_bb(a, b, x),
                             op.times(_beta_density(a, b, x), op.log1p(-x) + psi_difference(b, a))),
         INTEGRAL, source=Source(_BETA, 1)),
    last_derivative("betainc_aa", Source(_BETA, 2), arity=3),
    last_derivative("betainc_ab", Source(_BETA, 3), arity=3),
    last_derivative("betainc_bb", Source(_BETA, 4), arity=3),

    Rule("stdtr", None, lambda df, x, y: (op.stdtr_df(df, x), _t_density(df, x)), ITERATIVE),
    Rule("stdtrit", None,
         lambda df, p, y: (-op.times(op.stdtr_df(df, y), slope := 1 / _t_density(df, y)), slope),
         ITERATIVE),
    Rule("stdtr_df", None, lambda df, x, y: (op.stdtr_dfdf(df, x), op.stdtr_dfx(df, x)),
         INTEGRAL, source=Source(_STUDENT, 0)),
    last_derivative("stdtr_dfdf", Source(_STUDENT, 1)),
    last_derivative("stdtr_dfx", Source(_STUDENT, 2)),
)
# fmt: on
