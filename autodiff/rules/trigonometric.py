"""The sine and cosine as formulas that vectorise. Both are within 1 ulp.

They share all but their last steps, so a loop that needs both pays for little more than one. The
polynomials are Chebyshev fits, made with ``mpmath.chebyfit``.
"""

import math

from autodiff.native.ir_values import Value, fma, libm, rarely, select
from autodiff.rules.elementary import ROUNDER, polynomial

# pi / 2 as a sum of four parts. The first three have 33 bits, so their products with a whole number
# of 20 bits are exact. Larger arguments go to the C library.
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32
_LARGEST = 2.0**20

# (sin(r) / r - 1) / r**2 in r**2, for |r| <= pi / 4
_SIN = (
    -0.16666666666666666, 0.008333333333333331, -0.0001984126984126506, 2.7557319219335453e-06,
    -2.5052106231157904e-08, 1.605853141458901e-10, -7.586685070091267e-13,
)  # fmt: skip
# (cos(r) - 1 + r**2 / 2) / r**4, likewise
_COS = (
    0.041666666666666664, -0.0013888888888887395, 2.4801587298763433e-05, -2.7557317270560326e-07,
    2.0876146024689747e-09, -1.1382614868556325e-11,
)  # fmt: skip


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Write ``x = k pi / 2 + r``, with k whole and ``|r| <= pi / 4``.

    Return an integer with k in its low bits, and a high and a low part that sum to r.
    """
    shifted = fma(x, 2 / math.pi, ROUNDER)
    k = shifted - ROUNDER
    high, low = fma(k, -_HALF_PI[0], x), k * -_HALF_PI[3]
    for part in _HALF_PI[1:3]:
        rounded = fma(k, -part, high)
        high, low = rounded, low + fma(k, -part, high - rounded)
    return shifted.bits(), high, low


def _turned_sine(x: Value, quarter_turns: int) -> Value:
    """``sin(x + quarter_turns * pi / 2)``."""
    k, r, low = _reduce(x)
    square = r * r
    half = 0.5 * square
    roughly = 1 - half
    # The low part enters by the slope, and the largest term is added last.
    sine = r + fma(r * square, polynomial(square, _SIN), low * roughly)
    lost = (1 - roughly) - half
    cosine = roughly + fma(square * square, polynomial(square, _COS), fma(-r, low, lost))
    quadrant = k + quarter_turns
    size = select((quadrant & 1) == 0, sine, cosine)
    return (size.bits() ^ (quadrant >> 1 << 63)).from_bits()


def sin(x: Value) -> Value:
    return rarely(abs(x) > _LARGEST, libm("sin"), x, select(x == 0, x, _turned_sine(x, 0)))


def cos(x: Value) -> Value:
    return rarely(abs(x) > _LARGEST, libm("cos"), x, _turned_sine(x, 1))
