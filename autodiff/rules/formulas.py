"""What the rules of special functions share. Their values come from SciPy's own compiled loops.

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

from autodiff.rules.rule import Rule, Source, op

#: The costs of one element: for most of SciPy's functions, for those that iterate to converge, and
#: for an integral of our own.
SCIPY, ITERATIVE, INTEGRAL = 40.0, 300.0, 1000.0
#: Stands for a partial that no rule gives. Recording refuses an operand that would need it. If only
#: a higher derivative needs it, that derivative is NaN.
UNKNOWN = math.nan

ROOT_HALF, ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)


def last_derivative(name: str, source: Source, arity: int = 2) -> Rule:
    """The rule of a second derivative in a shape or an order, which has no partials of its own."""
    if arity == 2:
        return Rule(name, None, lambda a, x, y: (UNKNOWN,) * 2, INTEGRAL, source=source)
    return Rule(name, None, lambda a, b, x, y: (UNKNOWN,) * 3, INTEGRAL, source=source)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def psi_difference(a: Any, step: Any) -> Any:
    """``psi(a + step) - psi(a)``. For large arguments, Stirling's series is subtracted termwise."""
    end = a + step
    u, v = 1 / a, 1 / end
    squares, product = u * u + v * v, u * v
    higher = 1 / 12 - squares / 120 + (squares * squares - product * product) / 252
    series = op.log1p(ratio := step / a) + ratio * v * (0.5 + (u + v) * higher)
    return op.where(op.minimum(a, end) > 100, series, op.psi(end) - op.psi(a))


def normal_density(x: Any) -> Any:
    return op.exp(-0.5 * x * x) / ROOT_TWO_PI


def box_cox_slope(logarithm: Any, power: Any, transformed: Any) -> Any:
    """The partial in `power` of ``transformed = expm1(power * logarithm) / power``."""
    z = power * logarithm
    series = polynomial(z, [(k + 1) / math.factorial(k + 2) for k in range(16)])
    direct = (op.times(logarithm, op.exp(z)) - transformed) / power
    return op.where(abs(z) < 0.5, logarithm * logarithm * series, direct)
