"""The gamma function and its derivatives, in forms whose large terms have already cancelled."""

import math

from autodiff.kernels.special.quadrature import on_doubles
from autodiff.native.compile import helper
from autodiff.native.ir_values import Value
from autodiff.rules.elementary import polynomial

#: B2, B4, ... With these, Stirling's series is exact to rounding from `_LARGE` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_LARGE = 12
#: Below this size, `log1pmx` holds.
NEAR = 0.3


def log1pmx(x: Value) -> Value:
    """``log(1 + x) - x`` near zero, from the series of ``2 * atanh(x / (2 + x))``."""
    s = x / (2 + x)
    return s * (s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(11)]) - x)


_log1pmx = on_doubles(log1pmx)


@helper
def log_ratio(a: float, b: float) -> float:
    """``log(a / b)``, also where the quotient is near one or beyond a double."""
    if abs(a - b) < 0.5 * b:
        return math.log1p((a - b) / b)
    return math.log(a / b) if 1e-300 < a / b < 1e300 else math.log(a) - math.log(b)


@helper
def deviance(a: float, excess: float, logarithm: float) -> float:
    """``a * logarithm - excess``, where the `logarithm` is that of ``1 + excess / a``."""
    return a * _log1pmx(excess / a) if abs(excess) < NEAR * a else a * logarithm - excess


@helper
def gamma_scale(a: float) -> float:
    """``a ** a * exp(-a) / gamma(a)``, which grows as the root of a."""
    if a < _LARGE:
        return a ** (a + 1) * math.exp(-a) / math.gamma(a + 1)
    remainder, power = 0.0, 1 / a
    for k, number in enumerate(_BERNOULLI):
        remainder += number / ((2 * k + 1) * (2 * k + 2)) * power
        power /= a * a
    return math.sqrt(a / (2 * math.pi)) * math.exp(-remainder)


@helper
def _series_gaps(u: float, v: float, gap: float) -> tuple[float, float]:
    """How ``log(a) - psi(a)`` and ``psi'(a)`` fall from ``a = 1 / u`` to ``1 / v``, both large.

    `gap` is ``u - v``. From it, ``u ** n - v ** n`` follows for each n without a subtraction.
    """
    first, second = gap / 2, gap + gap * (u + v) / 2
    difference, power = gap, v
    for k, number in enumerate(_BERNOULLI):
        difference, power = u * difference + gap * power, power * v
        first += number / (2 * k + 2) * difference
        difference, power = u * difference + gap * power, power * v
        second += number * difference
    return first, second


@helper
def psi_terms(a: float) -> tuple[float, float]:
    """``log(a) - psi(a)`` and ``psi'(a)``, for a positive a."""
    first = second = 0.0
    steps = _LARGE - int(a) if a < _LARGE else 0
    for k in range(steps):
        u = 1 / (a + k)
        first, second = first + u, second + u * u
    u = 1 / (a + steps)
    rest = _series_gaps(u, 0.0, u)
    return first + rest[0] - math.log1p(steps / a), second + rest[1]


@helper
def psi_gaps(a: float, step: float) -> tuple[float, float]:
    """``psi(a + step) - psi(a)`` and ``psi'(a) - psi'(a + step)``, for positive numbers."""
    first = second = 0.0
    steps = _LARGE - int(a) if a < _LARGE else 0
    for k in range(steps):
        u, v = 1 / (a + k), 1 / (a + k + step)
        gap = step * v * u
        first, second = first + gap, second + gap * (u + v)
    u, v = 1 / (a + steps), 1 / (a + steps + step)
    rest = _series_gaps(u, v, step * v * u)
    return first + rest[0] + math.log1p(step * u), second + rest[1]
