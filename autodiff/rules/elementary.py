"""Exponentials and logarithms without branches, so that they vectorise. All are within 2 ulp.

The polynomials are Chebyshev fits, made with ``mpmath.chebyfit`` on the intervals named.
"""

import math
import sys
from collections.abc import Sequence

from autodiff.native.ir_values import Value, fma, select

# log(2) as a sum of two parts. The first ends in zero bits, so any exponent times it is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_FRACTION_BITS, _BIAS = 52, 1023
_ONE_BITS, _SQRT_HALF_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = (
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136, 0.0013888888888883748,
    0.00019841269874820627, 2.4801587325547743e-05, 2.7557255400206422e-06, 2.75572736431103e-07,
    2.5105217004720745e-08, 2.0914686968086876e-09,
)  # fmt: skip
# (2 atanh(s) / s - 2) / s**2 in s**2, for |s| <= 3 - 2 sqrt(2)
_LOG = (
    0.666666666666667, 0.3999999999989889, 0.28571428626253836, 0.22222211089379496,
    0.1818289243253687, 0.15331611722055008, 0.14617807153417325,
)  # fmt: skip
# (tanh(x) / x - 1) / x**2 in x**2, for |x| <= 5 / 8
_TANH = (
    -0.3333333333333333, 0.13333333333333042, -0.05396825396789699, 0.021869488519008305,
    -0.008863235103240878, 0.0035921217511549622, -0.0014557754120478055, 0.0005896606577757043,
    -0.0002375906496055562, 9.257116129556769e-05, -3.12011014257974e-05, 6.485163482793113e-06,
)  # fmt: skip


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme: its short chains let the processor overlap neighbouring elements."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while True:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def _at_least(x: Value, bound: float) -> Value:
    return select(x < bound, bound, x)  # NaN passes


def _at_most(x: Value, bound: float) -> Value:
    return select(x > bound, bound, x)


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Write ``x = k log(2) + r``, with k whole and ``|r| <= log(2) / 2``.

    Return ``ROUNDER + k``, which has k in its low bits, and a high and a low part that sum to r.
    """
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    k = shifted - ROUNDER
    return shifted, fma(k, -_LN2_HIGH, x), k * -_LN2_LOW


def _power_of_two(shifted: Value, plus: int) -> Value:
    """``2**(k + plus)``, for ``shifted = ROUNDER + k``. It must be a normal number."""
    return ((shifted.bits() + (_BIAS + plus)) << _FRACTION_BITS).from_bits()


def _exp_near_zero(high: Value, low: Value) -> Value:
    r = high + low
    return fma(r * r, polynomial(r, _EXP), r) + 1


def exp(x: Value) -> Value:
    shifted, high, low = _reduce(_at_most(_at_least(x, -746), 710))
    # 2**k may not be a normal number, so it is applied as two factors that are. The last product
    # then overflows, or becomes subnormal, as it should.
    half = shifted.bits() >> 1
    first = ((half + _BIAS) << _FRACTION_BITS).from_bits()
    second = ((shifted.bits() - half + _BIAS) << _FRACTION_BITS).from_bits()
    return _exp_near_zero(high, low) * first * second


def _decay(x: Value) -> Value:
    """``exp(-|x|)``, which cannot overflow."""
    shifted, high, low = _reduce(_at_least(-abs(x), -746))
    return _exp_near_zero(high, low) * _power_of_two(shifted, 64) * 2.0**-64


def expm1(x: Value) -> Value:
    shifted, high, low = _reduce(_at_most(_at_least(x, -40), 710))
    # Half of ``2**k exp(r) - 1`` is computed first, since 2**k can overflow when that does not.
    r, half_scale = high + low, _power_of_two(shifted, -1)
    tail = fma(r * r, polynomial(r, _EXP), low)
    half = fma(half_scale, tail, fma(half_scale, high, half_scale - 0.5))
    return select(abs(x) < 1e-20, x, half + half)


def _log_near_one(f: Value, k: Value) -> Value:
    """``k log(2) + log(1 + f)``, where 1 + f is within a factor of sqrt(2) of one."""
    # log(1 + f) = 2 atanh(s), with the terms ordered so that the largest, f, is added unrounded.
    s, half_square = f / (f + 2), 0.5 * f * f
    z = s * s
    small = fma(s, fma(z, polynomial(z, _LOG), half_square), k * _LN2_LOW)
    return fma(k, _LN2_HIGH, f - (half_square - small))


def _split(x: Value) -> tuple[Value, Value, Value]:
    """For a positive normal ``x = m 2**k`` with m nearest to one: m, k, and k's biased bits."""
    biased = (x.bits() + (_ONE_BITS - _SQRT_HALF_BITS)) >> _FRACTION_BITS
    m = (x.bits() - (biased << _FRACTION_BITS) + _ONE_BITS).from_bits()
    k = (biased | x.like(2.0**52).bits()).from_bits() - (2.0**52 + _BIAS)
    return m, k, biased


def _or_limit(x: Value, logarithm: Value) -> Value:
    """`logarithm`, or ``log(x)`` where x is not finite and positive."""
    limit = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, limit)


def log(x: Value) -> Value:
    subnormal = x < sys.float_info.min
    m, k, _ = _split(select(subnormal, x * 2.0**54, x))
    return _or_limit(x, _log_near_one(m - 1, k - select(subnormal, 54, 0)))


def log1p(x: Value) -> Value:
    m, k, biased = _split(x + 1)
    # Taken from x itself, f has none of the rounding of x + 1.
    inverse_scale = ((2 * _BIAS - biased) << _FRACTION_BITS).from_bits()
    f = select(x < 2.0**53, fma(x, inverse_scale, inverse_scale - 1), m - 1)
    return select(x == 0, x, _or_limit(x + 1, _log_near_one(f, k)))


def softplus_tail(x: Value) -> Value:
    """``log1p(exp(-|x|))``."""
    e = _decay(x)
    halve = e > math.sqrt(2) - 1
    return _log_near_one(select(halve, fma(e, 0.5, -0.5), e), select(halve, 1, 0))


def gap(a: Value, b: Value) -> Value:
    """``a - b``, but zero between equal infinities."""
    return select(a == b, 0, a - b)


def logaddexp(a: Value, b: Value) -> Value:
    return select(a > b, a, b) + softplus_tail(gap(a, b))


def expit(x: Value) -> Value:
    e = _decay(x)
    total = e + 1
    quotient = select(x < 0, e, 1) / total
    # Rounding took `lost` from the sum, so the quotient is too large by the share lost / total.
    # For so small a correction, 1 - e / 2 is close enough to 1 / total.
    lost = e - (total - 1)
    return fma(quotient * lost, fma(e, 0.5, -1), quotient)


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    near = fma(size * square, polynomial(square, _TANH), size)
    e = _decay(x + x)
    return select(size < 0.625, near, 1 - (e + e) / (e + 1)).intrinsic("copysign", x)


def sech_squared(x: Value) -> Value:
    e = _decay(x + x)
    return 4 * e / ((e + 1) * (e + 1))
