"""The first two derivatives of the gamma, beta and t distribution functions in their shapes.

The *score* is the slope of the log density in a shape. The first derivative of a tail's mass is
the integral of the density times the score, and the second has ``score ** 2 + score'`` instead.
Either integrates to zero over the whole support. So each can be taken over the tail in which the
score keeps its sign, where nothing cancels, however small the result.

The variable of integration is one in which the log density is concave and has no singularity.
"""

import math
from math import inf, nan

from autodiff.kernels.special.quadrature import (
    Sample,
    expm1mx,
    integrals,
    on_doubles,
    panel_density,
)
from autodiff.kernels.special.rule_loops import rule_kernel
from autodiff.kernels.special.stirling import (
    NEAR,
    deviance,
    gamma_scale,
    log1pmx,
    log_ratio,
    psi_gaps,
    psi_terms,
)
from autodiff.native.compile import helper
from autodiff.native.ir_values import Value, select
from autodiff.rules.elementary import exp, expit, expm1, log1p, logaddexp
from autodiff.rules.incomplete import T_PEAK_SERIES, T_SERIES_FROM

#: If both shapes of a beta distribution exceed this, rounding x moves the result by a millionth.
_TOO_SHARP = 1e20


def _reach(distance: Value) -> Value:
    """The width of a panel at this distance from where the exponent is not a straight line."""
    return 2.5 + 0.6 * select(distance > 0, distance, 0)


@integrals(2)
def _gamma_tail(
    t: Value, side: Value, a: Value, x: Value, log_x: Value, score: Value, spread: Value
) -> Sample:
    """At ``x * exp(side * t)``. `score` and `spread` leave out their poles at a = 0."""
    d = side * t
    score, point = score + d, x * exp(d)
    exponent = select(d > -1, (a - x) * d - x * expm1mx(d), a * d + (x - point))
    factors = score + 1 / a, score * (score + 2 / a) - spread
    slope = (a - x) - x * expm1(d)
    return Sample(exponent, factors, panel_density(slope, point, _reach(-log_x - d)))


@rule_kernel
def gamma(a: float, x: float) -> tuple[float, float]:
    """Of ``gammainc(a, x)``: the derivatives in a, and twice in a."""
    if not (0 < a < inf and x >= 0):
        return nan, nan
    if x == 0 or x == inf:
        return 0.0, 0.0
    logarithm = log_ratio(x, a)
    height = gamma_scale(a) * math.exp(deviance(a, x - a, logarithm))
    if height == 0:
        return 0.0, 0.0
    excess, spread = psi_terms(a + 1)
    score = excess + (logarithm - math.log1p(1 / a) if a > 1 else log_ratio(x, a + 1))
    if x < 1e-17:  # where the function is x ** a / gamma(a + 1)
        return height / a * score, height / a * (score * score - spread)
    side = 1.0 if score + 1 / a > 0 else -1.0
    first, second = _gamma_tail(inf, (side, a, x, math.log(x), score, spread))
    return -side * height * first, -side * height * second


@integrals(5)
def _beta_tail(
    t: Value, side: Value, x: Value, logit: Value, trigamma: Value, *shapes: list[Value]
) -> Sample:
    """At the logit of x plus ``side * t``, for x up to a half.

    Each shape comes with its score at x and the score's variance, both without their poles.
    """
    (a, score_a, spread_a), (b, score_b, spread_b) = shapes
    d, total = side * t, a + b
    # How much log(1 - x) has fallen. log(x) has risen by the rest of d.
    fall = select(d < 40, log1p(x * expm1(d)), logaddexp(logit + d, d.like(0)) + log1p(-x))
    score_a, score_b = score_a + (d - fall), score_b - fall
    pole_a, pole_b = b / total / a, a / total / b
    factors = (
        score_a + pole_a,
        score_b + pole_b,
        score_a * score_a + 2 * pole_a * (score_a - 1 / total) - spread_a,
        score_a * (score_b + pole_b) + pole_a * score_b + 2 / (total * total) + trigamma,
        score_b * score_b + 2 * pole_b * (score_b - 1 / total) - spread_b,
    )
    point, rest = expit(logit + d), expit(-(logit + d))
    reach = _reach(abs(logit + d) - log1p(total))
    density = panel_density(a * rest - b * point, total * point * rest, reach)
    return Sample(a * (d - fall) - b * fall, factors, density)


@helper
def _beta_up_to_half(a: float, b: float, x: float) -> tuple[float, ...]:
    total = a + b
    excess = b * x - a * (1 - x)
    exponent = deviance(a, excess, log_ratio(x, a / total))
    exponent += deviance(b, -excess, log_ratio(1 - x, b / total))
    height = gamma_scale(a) * (gamma_scale(b) / gamma_scale(total)) * math.exp(exponent)
    if height == 0:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    (gap_a, spread_a), (gap_b, spread_b) = psi_gaps(a + 1, b), psi_gaps(b + 1, a)
    log_x, log_rest = math.log(x), math.log1p(-x)
    score_a, score_b = log_x + gap_a, log_rest + gap_b
    side = 1.0 if score_a + 1 / a > score_b + 1 / b else -1.0
    shapes = (a, score_a, spread_a), (b, score_b, spread_b)
    sums = _beta_tail(inf, (side, x, log_x - log_rest, psi_terms(total + 1)[1], *shapes))
    scale = -side * height
    return scale * sums[0], scale * sums[1], scale * sums[2], scale * sums[3], scale * sums[4]


@rule_kernel
def beta(a: float, b: float, x: float) -> tuple[float, ...]:
    """Of ``betainc(a, b, x)``: the derivatives in a, in b, twice in a, in both, and twice in b."""
    if not (a > 0 and b > 0 and a + b < inf and min(a, b) < _TOO_SHARP and 0 <= x <= 1):
        return nan, nan, nan, nan, nan
    if x == 0 or x == 1:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    if x <= 0.5:
        return _beta_up_to_half(a, b, x)
    in_b, in_a, twice_in_b, in_both, twice_in_a = _beta_up_to_half(b, a, 1 - x)
    return -in_a, -in_b, -twice_in_a, -in_both, -twice_in_b


def _t_terms(u: Value) -> tuple[Value, Value]:
    """``tanh(u) ** 2`` and ``log(cosh(u) ** 2)``, for a positive u."""
    rise = expm1(2 * select(u < 20, u, 20))
    square = rise * rise / (4 * (1 + rise))
    return square / (1 + square), select(u < 20, log1p(square), 2 * u - math.log(4))


def _t_score(u: Value, df: Value, at_zero: Value) -> Value:
    share, logarithm = _t_terms(u)
    return at_zero + 0.5 * (select(share < NEAR, log1pmx(-share), share - logarithm) + share / df)


_t_score_at = on_doubles(_t_score)


@integrals(2)
def _t_mass(t: Value, start: Value, df: Value, score: Value, score_slope: Value) -> Sample:
    """At the point ``sqrt(df) * sinh(start + t)``. The score and its slope are those at zero."""
    u = start + t
    share, logarithm = _t_terms(u)
    score = _t_score(u, df, score)
    second = score * score + score_slope + 0.5 * share / df * (share - (2 - share) / df)
    density = panel_density(df * share.intrinsic("sqrt"), df * (1 - share), 1.5 + 0.6 * u)
    return Sample(-0.5 * df * logarithm, (score, second), density)


@helper
def _t_peak(df: float) -> tuple[float, float, float]:
    """The density at zero, and the first two derivatives of its logarithm."""
    if df < T_SERIES_FROM:
        gap, slope_gap = psi_gaps(df / 2, 0.5)
        peak = math.gamma((df + 1) / 2) / math.gamma(df / 2) / math.sqrt(math.pi * df)
        return peak, 0.5 * (gap - 1 / df), 0.5 / (df * df) - 0.25 * slope_gap
    value = first = second = 0.0
    power = 1 / df
    for k, number in enumerate(T_PEAK_SERIES):
        term, n = number * power, 2 * k + 1
        value, first, second = value + term, first - n * term, second + n * (n + 1) * term
        power /= df * df
    return math.exp(value) / math.sqrt(2 * math.pi), first / df, second / df / df


@rule_kernel
def student(df: float, x: float) -> tuple[float, float, float]:
    """Of ``stdtr(df, x)``: the derivatives in df, twice in df, and in both df and x."""
    if not df > 0 or math.isnan(x):
        return nan, nan, nan
    if df > 1e170 or math.isinf(x):  # all three fall as 1 / df ** 2 or faster
        return 0.0, 0.0, 0.0
    peak, at_zero, slope = _t_peak(df)
    ratio = abs(x) / math.sqrt(df)
    u = math.asinh(ratio)
    logarithm = math.log1p(ratio * ratio) if ratio < 1e100 else 2 * math.log(ratio)
    if df * logarithm > 1600 and u < inf:
        return 0.0, 0.0, 0.0
    score = _t_score_at(u, df, at_zero)
    # Up to where the score changes sign, the mass is taken from the middle.
    start, length, side = (0.0, u, 1.0) if score > 0 else (u, inf, -1.0)
    first, second = _t_mass(length, (start, df, at_zero, slope))
    scale = math.copysign(peak * math.sqrt(df), side * x)
    return scale * first, scale * second, peak * math.exp(-0.5 * (df + 1) * logarithm) * score
