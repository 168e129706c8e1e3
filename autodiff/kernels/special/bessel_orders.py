"""The first two derivatives of the Bessel functions in their order v, for a positive x.

Each function is an integral of ``exp(x * cosh(w) - v * w)``, or of the same with sinh, along a path
in the complex plane (DLMF 10.9.17-18, 10.32.9, 10.32.12). A derivative in v adds the factor ``-w``.
The paths here are straight legs that run downhill from a saddle point of the exponent, so that the
integrand hardly oscillates and nothing cancels. A negative order is reflected.
"""

import cmath
import dataclasses
import math
from math import inf, nan, pi
from typing import Any, NamedTuple

from autodiff.kernels.special.quadrature import (
    NEGLIGIBLE,
    Sample,
    expm1mx,
    integrals,
    panel_density,
)
from autodiff.kernels.special.rule_loops import rule_kernel
from autodiff.native.compile import helper
from autodiff.native.ir_values import Value, select
from autodiff.rules.elementary import exp, expm1
from autodiff.rules.trigonometric import cos, sin

#: A function and its first two derivatives in the order.
Jet = tuple[Any, Any, Any]
#: The direction of 60 degrees leads downhill from a saddle, even where two saddles meet at v = x.
_SLANT = complex(0.5, math.sqrt(0.75))
_REACH = 2.5  # of a panel


@dataclasses.dataclass
class _Complex:
    """A complex number in machine code."""

    real: Value
    imag: Value

    def __add__(self, other: Any) -> "_Complex":
        if isinstance(other, _Complex):
            return _Complex(self.real + other.real, self.imag + other.imag)
        return _Complex(self.real + other, self.imag)

    def __mul__(self, other: Any) -> "_Complex":
        if not isinstance(other, _Complex):
            return _Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return _Complex(real, self.real * other.imag + self.imag * other.real)

    def __sub__(self, other: Any) -> "_Complex":
        return self + other * -1

    def __abs__(self) -> Value:
        """Roughly."""
        return abs(self.real) + abs(self.imag)


class _Saddle(NamedTuple):
    """At ``point + d``, the exponent has changed by ``even * (cosh(d) - 1) + v * (sinh(d) - d)``.

    Far away those terms cancel, so it is also kept as the multiples of ``exp(d)`` and ``exp(-d)``.
    """

    point: complex
    even: complex
    v: float
    rising: complex
    falling: complex


def _series(square: _Complex, first: int) -> _Complex:
    """The sum of ``square ** (k + 1) / (first + 2 * k)!``, for a square within the unit circle."""
    total = square * (1 / math.factorial(first + 16))
    for n in range(first + 14, first - 1, -2):
        total = (total + 1 / math.factorial(n)) * square
    return total


@integrals(6)
def _along_leg(t: Value, v: Value, cubic: Value, *pairs: list[Value]) -> Sample:
    """The moments of d, which is ``start + direction * t``, as real and imaginary parts."""
    start, direction, even, rising, falling = (_Complex(*pair) for pair in pairs)
    d = start + direction * t
    cosine, sine = cos(d.imag), sin(d.imag)
    up = rising * _Complex(cosine, sine) * exp(d.real)
    down = falling * _Complex(cosine, -sine) * exp(-d.real)
    far = up + down - even - d * v
    cosh_part, sinh_part = _series(d * d, 2), d * _series(d * d, 3)
    near, is_near = even * cosh_part + sinh_part * v, d.real * d.real + d.imag * d.imag < 1
    phase = select(is_near, near.imag, far.imag)
    turn = _Complex(cos(phase), sin(phase))
    slope = select(is_near, abs(even * (sinh_part + d) + cosh_part * v), abs(up - down - v))
    moments = turn, turn * d, turn * (d * d)
    return Sample(
        select(is_near, near.real, far.real),
        [part for moment in moments for part in (moment.real, moment.imag)],
        panel_density(slope, abs(up + down), _REACH) + cubic,
    )


@helper
def _plus(jet: Jet, scale: Any, other: Jet) -> Jet:
    return jet[0] + scale * other[0], jet[1] + scale * other[1], jet[2] + scale * other[2]


@helper
def _times(scale: Any, jet: Jet) -> Jet:
    return scale * jet[0], scale * jet[1], scale * jet[2]


@helper
def _leg(saddle: _Saddle, start: complex, direction: complex, length: float) -> Jet:
    """The integral from ``saddle.point + start``, over the integrand at the saddle."""
    w, even, v, rising, falling = saddle
    sums = _along_leg(length, (v, v ** (1 / 3) / 4, start, direction, even, rising, falling))
    mass, first = complex(sums[0], sums[1]), complex(sums[2], sums[3])
    second = complex(sums[4], sums[5])
    return _times(direction, (mass, -(w * mass + first), w * (w * mass + 2 * first) + second))


@helper
def _outwards(saddle: _Saddle, direction: complex, level: float, onwards: float) -> Jet:
    """From the saddle until the imaginary part is `level`, and then `onwards` to infinity."""
    length = (level - saddle.point.imag) / direction.imag
    jet, corner = _leg(saddle, 0j, direction, length), length * direction
    change = saddle.rising * cmath.exp(corner) + saddle.falling * cmath.exp(-corner)
    height = (change - saddle.even - saddle.v * corner).real
    # The slope of I vanishes with the order, but for what the last leg adds.
    if height < math.log(min(abs(jet[1].real), abs(jet[1].imag), 1.0) + 1e-320) - NEGLIGIBLE:
        return jet
    return _plus(jet, 1.0, _leg(saddle, corner, complex(onwards), inf))


@helper
def _half_turns(v: float) -> complex:
    """``exp(i * pi * v)``, which is exact at the multiples of a half."""
    v %= 2
    quarters = round(2 * v)
    return cmath.exp(1j * pi * (v - quarters / 2)) * (1 + 0j, 1j, -1 + 0j, -1j)[quarters % 4]


@helper
def _reflected(v: float, jet: Jet) -> Jet:
    """``exp(i * pi * v) * jet``, with its derivatives in -v."""
    value, first, second = jet
    second = second + 2j * pi * first - pi * pi * value
    return _times(_half_turns(v), (value + 0j, -(first + 1j * pi * value), second))


@integrals(3)
def _along_real_line(
    t: Value, side: Value, peak: Value, v: Value, rising: Value, falling: Value
) -> Sample:
    """K's integrand at ``w = peak + side * t``, together with that at -w."""
    d = side * t
    w = peak + d
    mirror = expm1(-2 * v * w)
    up, down = expm1(d), expm1(-d)
    curvature = rising * (1 + up) + falling * (1 + down)
    return Sample(
        -(rising * expm1mx(d) + falling * expm1mx(-d)),
        (2 + mirror, -w * mirror, w * w * (2 + mirror)),
        panel_density(rising * up - falling * down, curvature, _REACH),
    )


@helper
def _modified_saddle(v: float, x: float) -> tuple[float, float, float, float]:
    """Where ``x * cosh(w) - v * w - x`` is least, its value there, and the two multiples."""
    radius, w = math.hypot(v, x), math.asinh(v / x)
    rising = radius / 2 + v / 2
    return w, v * (v / (radius + x) - w), rising, x / 2 * (x / 2 / rising)


@helper
def _k_jet(v: float, x: float) -> tuple[float, Jet]:
    """``kve``, as the logarithm of a scale and a jet."""
    w, least, rising, falling = _modified_saddle(v, x)
    right = _along_real_line(inf, (1.0, w, v, rising, falling))
    left = _along_real_line(w, (-1.0, w, v, rising, falling))
    return -least, _times(0.5, _plus(right, 1.0, left))


@helper
def _is_ordinary(v: float, x: float) -> bool:
    """Whether the exponentials along the paths stay within the range of doubles."""
    return x < inf and abs(v) + 100 < 1e307 * x


@rule_kernel
def bessel_k(v: float, x: float) -> tuple[float, ...]:
    """The two derivatives of ``kv``, and then those of ``kve``."""
    if not _is_ordinary(v, x):
        limit = 0.0 if x == inf and abs(v) < inf else nan
        return limit, limit, limit, limit
    logarithm, (_, first, second) = _k_jet(abs(v), x)
    plain, scaled, first = math.exp(logarithm - x), math.exp(logarithm), math.copysign(first, v)
    return plain * first, plain * second, scaled * first, scaled * second


@rule_kernel
def bessel_i(v: float, x: float) -> tuple[float, ...]:
    """The two derivatives of ``iv``, and then those of ``ive``."""
    if not _is_ordinary(v, x):
        limit = 0.0 if x == 0 and v > 0 else nan
        return limit, limit, limit, limit
    order = abs(v)
    w, least, rising, falling = _modified_saddle(order, x)
    saddle = _Saddle(w + 0j, rising + falling + 0j, order, rising + 0j, falling + 0j)
    jet = _outwards(saddle, 1j, pi, 1.0)
    first, second = jet[1].imag / pi, jet[2].imag / pi
    k_first, k_second, logarithm = 0.0, 0.0, -inf
    if v < 0:  # I(-v) = I(v) + 2 / pi * sin(pi * v) * K(v)
        logarithm, k_jet = _k_jet(order, x)
        turned = _reflected(order, k_jet)
        first, k_first, k_second = -first, 2 / pi * turned[1].imag, 2 / pi * turned[2].imag
    plain, k_plain = math.exp(least + x), math.exp(logarithm - x)
    scaled, k_scaled = math.exp(least), math.exp(logarithm - 2 * x)
    return (
        plain * first + k_plain * k_first,
        plain * second + k_plain * k_second,
        scaled * first + k_scaled * k_first,
        scaled * second + k_scaled * k_second,
    )


@helper
def _waves(v: float, x: float) -> Jet:
    """The integral for ``i * pi * (J + i * Y)`` where v < x. Its saddle is imaginary."""
    root = math.sqrt(x - v) * math.sqrt(x + v)
    rising, falling = complex(v, root) / 2, complex(-v, root) / 2
    saddle = _Saddle(1j * math.atan2(root, v), 1j * root, v, rising, falling)
    jet = _plus(_outwards(saddle, _SLANT, pi, 1.0), -1.0, _outwards(saddle, -_SLANT, 0.0, -1.0))
    # The phase at the saddle has large terms, which are reduced one by one.
    rest = v * (math.atan2(v, root) - v / (x + root))
    return _times(cmath.exp(1j * x) * _half_turns(v / 2).conjugate() * cmath.exp(1j * rest), jet)


@helper
def _no_waves(v: float, x: float, with_y: bool) -> Jet:
    """The same where v >= x. There are two real saddles: one gives J, and the other most of Y."""
    root = math.sqrt(v - x) * math.sqrt(v + x)
    w, large = math.asinh(root / x), (v + root) / 2
    small, height = x / 2 * (x / 2 / large), root - v * w
    saddle = _Saddle(w + 0j, root + 0j, v, large + 0j, -small + 0j)
    jet = _times(math.exp(height), _outwards(saddle, _SLANT, pi, 1.0))
    if not with_y:
        return jet
    saddle = _Saddle(-w + 0j, -root + 0j, v, small + 0j, -large + 0j)
    line = _plus(_leg(saddle, 0j, 1 + 0j, 2 * w), -1.0, _leg(saddle, 0j, -1 + 0j, inf))
    return _plus(jet, math.exp(-height), (line[0].real, line[1].real, line[2].real))


@helper
def _hankel(v: float, x: float, with_y: bool) -> Jet:
    """``J + i * Y``. Its imaginary part is right only if it is asked for."""
    if not _is_ordinary(v, x):
        return complex(nan, nan), complex(nan, nan), complex(nan, nan)
    order = abs(v)
    jet = _waves(order, x) if order < x else _no_waves(order, x, with_y or v < 0)
    jet = _times(-1j / pi, jet)
    return _reflected(order, jet) if v < 0 else jet


@rule_kernel
def bessel_j(v: float, x: float) -> tuple[float, float]:
    """The two derivatives of ``jv``."""
    if x == 0 and v > 0:
        return 0.0, 0.0
    jet = _hankel(v, x, False)
    return jet[1].real, jet[2].real


@rule_kernel
def bessel_y(v: float, x: float) -> tuple[float, float]:
    """The two derivatives of ``yv``."""
    jet = _hankel(v, x, True)
    return jet[1].imag, jet[2].imag
