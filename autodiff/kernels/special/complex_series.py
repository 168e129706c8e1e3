"""The derivatives of the digamma and Faddeeva functions of a complex number, which SciPy lacks."""

import cmath
import math

from autodiff.kernels.special.rule_loops import rule_kernel
from autodiff.native.compile import helper

#: The Bernoulli numbers B(2), B(4), ...
_BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
    -174611 / 330,
)  # fmt: skip
_HIGHEST_ORDER = 64
_MOST_TERMS = 40


@helper
def _inverse(z: complex) -> complex:
    size = abs(z)
    return complex(z.real / size / size, -z.imag / size / size)


@helper
def _power(z: complex, count: int) -> complex:
    product = 1 + 0j
    for _ in range(count):
        product *= z
    return product


@helper
def _zeta_on_the_right(s: int, z: complex) -> complex:
    """The first terms as they are, and the rest by the Euler-Maclaurin formula (DLMF 25.11.43)."""
    total = 0j
    while abs(z) < 12 + s:
        total += _power(_inverse(z), s)
        z += 1
    u = _inverse(z)
    term, rest = u * u * (s / 2), 1 / (s - 1) + 0.5 * u
    for k, number in enumerate(_BERNOULLI):
        rest += number * term
        term *= u * u * ((s + 2 * k + 1) * (s + 2 * k + 2) / ((2 * k + 3) * (2 * k + 4)))
    return total + _power(u, s - 1) * rest


@rule_kernel
def hurwitz(order: float, x: float, y: float) -> tuple[float, float]:
    """The sum of ``(z + k) ** -order`` over k from 0, for a whole order from 2."""
    if not 2 <= order <= _HIGHEST_ORDER:
        return math.nan, math.nan
    s, z = int(order), complex(x, y)
    if x < 0:
        # The sum over all k has period 1. The terms with a negative k are a sum for 1 - z.
        near, sign = complex(x % 1, y), 1 - 2 * (s % 2)
        whole = _zeta_on_the_right(s, near) + sign * _zeta_on_the_right(s, 1 - near)
        total = (whole if abs(y) < 12 + s else 0j) - sign * _zeta_on_the_right(s, 1 - z)
    else:
        total = _zeta_on_the_right(s, z)
    return total.real, total.imag


@rule_kernel
def far_wofz(order: float, x: float, y: float) -> tuple[float, float]:
    """The derivative of that order, for ``abs(z) >= 8``, by the asymptotic series (DLMF 7.12.1).

    To it is added ``exp(-z**2)``: once near the real axis, and twice below it.
    """
    if not (1 <= order <= _HIGHEST_ORDER and x * x + y * y >= 64):
        return 0.0, 0.0
    n, z = int(order), complex(x, y)
    u, sign = _inverse(z), 1 - 2 * (n % 2)
    term, total = _power(u, n + 1) * 1j * (sign * math.gamma(n + 1) / math.sqrt(math.pi)), 0j
    for k in range(_MOST_TERMS):
        total += term
        term *= u * u * ((2 * k + n + 1) * (2 * k + n + 2) / (4 * k + 4))
        if abs(term.real) + abs(term.imag) < 1e-18 * (abs(total.real) + abs(total.imag)):
            break
    if y <= 1 and (y - x) * (y + x) > -800:
        before, bell = 0j, cmath.exp(complex((y - x) * (y + x), -2 * x * y))
        for k in range(n):
            before, bell = bell, -2 * (z * bell + k * before)
        total += 2 * bell if y < -1 else bell
    return total.real, total.imag
