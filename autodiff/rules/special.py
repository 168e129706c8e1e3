"""The rules for SciPy's special functions, whose values come from SciPy's own compiled loops.

In every formula, `y` is the function's value. Where the textbook partial loses its digits to
cancellation, in a tail or beside a removable singularity, `where` switches to a series. Both sides
of the switch are the same mathematical function, so it may be differentiated again.

A factor such as ``x ** a``, which vanishes at the end of a domain, is written with `power`. Written
as ``exp(a * log(x))``, its slope at zero would be zero times infinity. The kernels take that
product to be zero, which is wrong for a small exponent.
"""

import math
from collections.abc import Sequence
from typing import Any

from autodiff.native.ir_values import select
from autodiff.rules.rule import Rule, op

#: The costs of one element: for most of SciPy's functions, and for those that iterate to converge.
SCIPY, ITERATIVE = 40.0, 300.0
#: Stands for a partial that has no closed form. Recording refuses an operand that would need it.
UNKNOWN = math.nan
#: With this exponent or a higher one, a power is flat at zero up to its fourth derivative.
FLAT_EXPONENT = 5.0

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _psi_difference(a: Any, step: Any) -> Any:
    """``psi(a + step) - psi(a)``. For large arguments, Stirling's series is subtracted termwise."""
    end = a + step
    u, v = 1 / a, 1 / end
    squares, product = u * u + v * v, u * v
    higher = 1 / 12 - squares / 120 + (squares * squares - product * product) / 252
    series = op.log1p(ratio := step / a) + ratio * v * (0.5 + (u + v) * higher)
    return op.where(op.minimum(a, end) > 100, series, op.psi(end) - op.psi(a))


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
    return op.where(near_zeros, product, y * _psi_difference(x, m)), in_m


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
            direct, y * _psi_difference(rest, k), y * (op.psi(n + 1) - op.psi(k - n)) + reflection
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


def _normal_density(x: Any) -> Any:
    return op.exp(-0.5 * x * x) / _ROOT_TWO_PI


def _log_ndtr_slope(x: Any, y: Any) -> Any:
    left = (2 / _ROOT_TWO_PI) / op.erfcx(-_ROOT_HALF * x)
    return op.where(x < 0, left, op.exp(-0.5 * x * x - y) / _ROOT_TWO_PI)


def _split_power(base: Any, logarithm: Any, exponent: Any) -> tuple[Any, Any]:
    """A pair with ``base ** exponent = power * exp(rest)``, given the `logarithm` of `base`.

    A small exponent goes into `power`, whose derivatives are right at zero. A large one goes into
    `rest`, where the caller can add other logarithms to it before anything overflows.
    """
    modest = op.where(exponent < FLAT_EXPONENT, exponent, 0)
    return op.power(base, modest), op.times(exponent - modest, logarithm)


def _gamma_density(a: Any, x: Any) -> Any:
    power, rest = _split_power(x, op.log(x), a - 1)
    return op.where(op.isinf(x), 0, op.times(power, op.exp(rest - x - op.gammaln(a))))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    left, left_rest = _split_power(x, op.log(x), a - 1)
    right, right_rest = _split_power(1 - x, op.log1p(-x), b - 1)
    return left * right * op.exp(left_rest + right_rest - op.betaln(a, b))


def _quantile_slope(a: Any, total: Any, mass: Any, y: Any, series: Sequence[Any]) -> Any:
    """``1 / density(y)`` for a tiny quantile y, which has this `mass` below it.

    The density is ``y ** (a - 1) * sum(series[k] * y ** k) / total``. Integrating it gives
    ``y ** a = mass * total / integral``, so the power of y can be written as a power of the mass.
    That matters for a < 1, where y and its slope both vanish with the mass: differentiating again
    through y would give zero times infinity.
    """
    integral = _polynomial(y, [term / (a + k) for k, term in enumerate(series)])
    return total * op.power(mass * total / integral, 1 / a - 1) / _polynomial(y, series)


def _gamma_quantile_slope(a: Any, below: Any, y: Any) -> Any:
    tiny = _quantile_slope(a, op.gamma(a), below, y, [1, -1, 1 / 2])
    return op.where((y < 1e-20) * (a < 1), tiny, 1 / _gamma_density(a, y))


def _beta_quantile_slope(a: Any, b: Any, below: Any, above: Any, y: Any, rest: Any) -> Any:
    """``1 / density(y)`` for the quantile y of a beta distribution, with these masses around it.

    Near one, y has lost digits that `rest`, a separately computed ``1 - y``, still has. So above a
    half this uses the mirrored distribution, with a and b exchanged, whose quantile is `rest`.
    """
    upper = y > 0.5
    a, b = op.where(upper, b, a), op.where(upper, a, b)
    y, mass = op.where(upper, rest, y), op.where(upper, above, below)
    tiny = _quantile_slope(a, op.beta(a, b), mass, y, [1, 1 - b, (1 - b) * (2 - b) / 2])
    return op.where((y * (1 + b) < 1e-20) * (a < 1), tiny, 1 / _beta_density(a, b, y))


def _t_density(df: Any, x: Any) -> Any:
    df = op.minimum(df, 1e30)  # which is as good as infinite
    peak = op.poch(0.5 * df, 0.5) / op.sqrt(math.pi * df)
    return peak * op.exp(-0.5 * (df + 1) * op.log1p(x * x / df))


def _box_cox_slope(logarithm: Any, power: Any, transformed: Any) -> Any:
    """The partial in `power` of ``transformed = expm1(power * logarithm) / power``."""
    z = power * logarithm
    series = _polynomial(z, [(k + 1) / math.factorial(k + 2) for k in range(16)])
    direct = (op.times(logarithm, op.exp(z)) - transformed) / power
    return op.where(abs(z) < 0.5, logarithm * logarithm * series, direct)


def _box_cox_1p_slopes(x: Any, power: Any, y: Any) -> tuple[Any, Any]:
    logarithm = op.log1p(x)
    slope = op.where(x < -0.5, op.power(1 + x, power - 1), op.exp(op.times(power - 1, logarithm)))
    return slope, _box_cox_slope(logarithm, power, y)


def _inverse_box_cox_slopes(x: Any, power: Any, logarithm: Any) -> tuple[Any, Any]:
    """The partials of ``exp(logarithm) = (1 + power * x) ** (1 / power)``."""
    base = 1 + power * x
    slope = op.where(
        base < 0.5, op.power(base, 1 / power - 1), op.exp(op.times(1 - power, logarithm))
    )
    return slope, -(slope * _box_cox_slope(logarithm, power, x))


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


def _hankel_slope(order: Any, size: Any, sign: int) -> Any:
    """The derivative of Hankel's expansion: of ``ive`` for a `sign` of -1, of ``kve`` for 1."""
    term = (math.pi if sign > 0 else 1) / _ROOT_TWO_PI / (size * op.sqrt(size))
    total = -0.5 * term
    for k in range(1, 10):
        term = term * (sign * (4 * order * order - (2 * k - 1) ** 2) / (8 * k)) / size
        total = total - (k + 0.5) * term
    return total


def _ive_slope(order: Any, x: Any, y: Any, unscaled: Any) -> Any:
    """The slope of ``ive``, where `unscaled` is the slope of ``iv`` times ``exp(-|x|)``.

    The product rule's two terms cancel for a large x, so there Hankel's expansion is used.
    """
    # For a negative x, the order is whole, and the sign of y gives its parity.
    far = op.sign(x) * op.sign(y) * _hankel_slope(order, abs(x), -1)
    return op.where(abs(x) > 100 + 20 * order * order, far, unscaled - op.sign(x) * y)


def _kve_slope(order: Any, x: Any, y: Any, unscaled: Any) -> Any:
    return op.where(x > 100 + 20 * order * order, _hankel_slope(order, x, 1), y + unscaled)


# fmt: off
SPECIAL = (
    # ``a * logarithm``, but zero where `a` is, unless the logarithm's `argument` is NaN.
    Rule("times_log",
         lambda a, logarithm, argument: select((a == 0) & (argument == argument), 0, a * logarithm),
         lambda a, logarithm, argument, y: (logarithm, a, 0)),

    Rule("gammaln", None, lambda x, y: op.psi(x), SCIPY),
    Rule("loggamma", None, lambda x, y: op.psi(x), SCIPY),
    Rule("gamma", None, lambda x, y: y * op.psi(x), SCIPY),
    Rule("rgamma", None, _rgamma_slope, SCIPY),
    Rule("gammasgn", None, lambda x, y: 0, SCIPY),
    Rule("psi", None, lambda x, y: op._zeta(2, x), SCIPY),
    Rule("_zeta", None, lambda n, x, y: (UNKNOWN, -(n * op._zeta(n + 1, x))), ITERATIVE),
    Rule("poch", None, _poch_slopes, SCIPY),
    Rule("binom", None, _binom_slopes, SCIPY),
    Rule("betaln", None, lambda a, b, y: (-_psi_difference(a, b), -_psi_difference(b, a)), SCIPY),
    Rule("beta", None,
         lambda a, b, y: (-(y * _psi_difference(a, b)), -(y * _psi_difference(b, a))), SCIPY),

    Rule("gammainc", None, lambda a, x, y: (UNKNOWN, _gamma_density(a, x)), ITERATIVE),
    Rule("gammaincc", None, lambda a, x, y: (UNKNOWN, -_gamma_density(a, x)), ITERATIVE),
    Rule("gammaincinv", None,
         lambda a, p, y: (UNKNOWN, _gamma_quantile_slope(a, p, y)), ITERATIVE),
    Rule("gammainccinv", None,
         lambda a, p, y: (UNKNOWN, -_gamma_quantile_slope(a, 1 - p, y)), ITERATIVE),
    Rule("betainc", None,
         lambda a, b, x, y: (UNKNOWN, UNKNOWN, _beta_density(a, b, x)), ITERATIVE),
    Rule("betaincc", None,
         lambda a, b, x, y: (UNKNOWN, UNKNOWN, -_beta_density(a, b, x)), ITERATIVE),
    Rule("betaincinv", None,
         lambda a, b, p, y: (UNKNOWN, UNKNOWN,
                             _beta_quantile_slope(a, b, p, 1 - p, y, op.betainccinv(b, a, p))),
         ITERATIVE),
    Rule("betainccinv", None,
         lambda a, b, p, y: (UNKNOWN, UNKNOWN,
                             -_beta_quantile_slope(a, b, 1 - p, p, y, op.betaincinv(b, a, p))),
         ITERATIVE),
    Rule("stdtr", None, lambda df, x, y: (UNKNOWN, _t_density(df, x)), ITERATIVE),
    Rule("stdtrit", None, lambda df, p, y: (UNKNOWN, 1 / _t_density(df, y)), ITERATIVE),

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
    Rule("ndtr", None, lambda x, y: _normal_density(x), SCIPY),
    Rule("log_ndtr", None, _log_ndtr_slope, SCIPY),
    Rule("ndtri", None, lambda p, y: _ROOT_TWO_PI * op.exp(0.5 * y * y), SCIPY),
    Rule("ndtri_exp", None, lambda x, y: 1 / _log_ndtr_slope(y, x), SCIPY),
    Rule("owens_t", None,
         lambda h, a, y: (-0.5 * _normal_density(h) * op.erf(_ROOT_HALF * a * h),
                          _normal_density(h) * _normal_density(a * h) / (1 + a * a)), ITERATIVE),

    Rule("logit", None, lambda x, y: 1 / (x * (1 - x)), SCIPY),
    Rule("entr", None, lambda x, y: -1 - op.log(x), SCIPY),
    Rule("rel_entr", None, lambda a, b, y: (1 + _log_ratio(a, b), -op.times(a, 1 / b)), SCIPY),
    Rule("kl_div", None, lambda a, b, y: (_log_ratio(a, b), 1 - op.times(a, 1 / b)), SCIPY),
    Rule("huber", None,
         lambda delta, r, y: (op.where(far := abs(r) > delta, abs(r) - delta, 0),
                              op.where(far, delta * op.sign(r), r)), SCIPY),
    Rule("pseudo_huber", None, _pseudo_huber_slopes, SCIPY),
    Rule("exprel", None, lambda x, y: _box_cox_slope(1, x, y), SCIPY),
    Rule("boxcox", None,
         lambda x, p, y: (op.power(x, p - 1), _box_cox_slope(op.log(x), p, y)), SCIPY),
    Rule("boxcox1p", None, _box_cox_1p_slopes, SCIPY),
    Rule("inv_boxcox", None, lambda x, p, y: _inverse_box_cox_slopes(x, p, op.log(y)), SCIPY),
    Rule("inv_boxcox1p", None,
         lambda x, p, y: _inverse_box_cox_slopes(
             x, p, op.where(y > -0.5, op.log1p(y), op.log(op.inv_boxcox(x, p)))), SCIPY),
    Rule("expi", None, lambda x, y: op.exp(x) / x, SCIPY),
    Rule("exp1", None, lambda x, y: -(op.exp(-x) / x), SCIPY),
    Rule("wrightomega", None, lambda x, y: y / (1 + y), SCIPY),

    Rule("i0", None, lambda x, y: op.i1(x), SCIPY),
    Rule("i1", None, lambda x, y: 0.5 * (op.i0(x) + op.iv(2, x)), SCIPY),
    Rule("iv", None,
         lambda v, x, y: (UNKNOWN, 0.5 * (op.iv(v - 1, x) + op.iv(v + 1, x))), ITERATIVE),
    Rule("i0e", None, lambda x, y: _ive_slope(0, x, y, op.i1e(x)), SCIPY),
    Rule("i1e", None, lambda x, y: _ive_slope(1, x, y, 0.5 * (op.i0e(x) + op.ive(2, x))), SCIPY),
    Rule("ive", None,
         lambda v, x, y: (UNKNOWN,
                          _ive_slope(v, x, y, 0.5 * (op.ive(v - 1, x) + op.ive(v + 1, x)))),
         ITERATIVE),
    Rule("k0", None, lambda x, y: -op.k1(x), SCIPY),
    Rule("k1", None, lambda x, y: -op.k0(x) - y / x, SCIPY),
    Rule("kv", None,
         lambda v, x, y: (UNKNOWN, -0.5 * (op.kv(v - 1, x) + op.kv(v + 1, x))), ITERATIVE),
    Rule("k0e", None, lambda x, y: _kve_slope(0, x, y, -op.k1e(x)), SCIPY),
    Rule("k1e", None, lambda x, y: _kve_slope(1, x, y, -op.k0e(x) - y / x), SCIPY),
    Rule("kve", None,
         lambda v, x, y: (UNKNOWN,
                          _kve_slope(v, x, y, -0.5 * (op.kve(v - 1, x) + op.kve(v + 1, x)))),
         ITERATIVE),
    Rule("j0", None, lambda x, y: -op.j1(x), SCIPY),
    Rule("j1", None, lambda x, y: 0.5 * (op.j0(x) - op.jv(2, x)), SCIPY),
    Rule("jv", None,
         lambda v, x, y: (UNKNOWN, 0.5 * (op.jv(v - 1, x) - op.jv(v + 1, x))), ITERATIVE),
    Rule("y0", None, lambda x, y: -op.y1(x), SCIPY),
    Rule("y1", None, lambda x, y: op.y0(x) - y / x, SCIPY),
    Rule("yv", None,
         lambda v, x, y: (UNKNOWN, 0.5 * (op.yv(v - 1, x) - op.yv(v + 1, x))), ITERATIVE),
)
# fmt: on
