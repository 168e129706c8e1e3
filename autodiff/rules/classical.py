"""The rules for integrals of sines and exponentials, confluent functions, and Lambert's W."""

import math
from typing import Any

from autodiff.rules.formulas import ITERATIVE, SCIPY, UNKNOWN, polynomial
from autodiff.rules.rule import Rule, Source, op

_DEGREE = math.pi / 180


def _over_x(numerator: Any, x: Any, sign: int) -> Any:
    """``sin(x) / x`` for a `sign` of -1, and ``sinh(x) / x`` for 1."""
    series = polynomial(x * x, [sign**k / math.factorial(2 * k + 1) for k in range(11)])
    return op.where(x * x < 1, series, numerator / x)


def _spence_slope(x: Any, y: Any) -> Any:
    """``log(x) / (1 - x)``. Near one, the logarithm is ``2 * atanh(s)``."""
    square = op.square((x - 1) / (x + 1))
    series = polynomial(square, [-2 / (2 * k + 1) for k in range(14)]) / (x + 1)
    return op.where(square < 0.04, series, op.log(x) / (1 - x))


def _expn_slopes(n: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return UNKNOWN, -op.where(n < 1, y + y / x, op.expn(op.trunc(n) - 1 + (n < 1), x))


def _hyp1f1_slopes(a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """A series that ends does so before b can reach a pole, where SciPy's value is infinite."""
    raised = op.where(a + 1, op.hyp1f1(a + 1, b + 1, x), 1)
    return UNKNOWN, UNKNOWN, op.where(a, a / b * raised, 0)


# fmt: off
CLASSICAL = (
    Rule("sindg", None, lambda x, y: _DEGREE * op.cosdg(x), SCIPY),
    Rule("cosdg", None, lambda x, y: -_DEGREE * op.sindg(x), SCIPY),
    Rule("tandg", None, lambda x, y: _DEGREE * (1 + y * y), SCIPY),
    Rule("cotdg", None, lambda x, y: -_DEGREE * (1 + y * y), SCIPY),
    Rule("_sinpi", None, lambda x, y: math.pi * op._cospi(x), SCIPY),
    Rule("_cospi", None, lambda x, y: -math.pi * op._sinpi(x), SCIPY),

    Rule("sici_si", None, lambda x, y: _over_x(op.sin(x), x, -1), SCIPY, source=Source("sici", 0)),
    Rule("sici_ci", None, lambda x, y: op.cos(x) / x, SCIPY, source=Source("sici", 1)),
    Rule("shichi_shi", None, lambda x, y: _over_x(op.sinh(x), x, 1), SCIPY,
         source=Source("shichi", 0)),
    Rule("shichi_chi", None, lambda x, y: op.cosh(x) / x, SCIPY, source=Source("shichi", 1)),
    Rule("fresnel_s", None, lambda x, y: op._sinpi(0.5 * x * x), SCIPY,
         source=Source("fresnel", 0)),
    Rule("fresnel_c", None, lambda x, y: op._cospi(0.5 * x * x), SCIPY,
         source=Source("fresnel", 1)),
    Rule("spence", None, _spence_slope, SCIPY),
    Rule("expn", None, _expn_slopes, ITERATIVE),

    Rule("hyp0f1", None, lambda b, x, y: (UNKNOWN, op.hyp0f1(b + 1, x) / b), ITERATIVE),
    Rule("hyp1f1", None, _hyp1f1_slopes, ITERATIVE),
    Rule("hyperu", None,
         lambda a, b, x, y: (UNKNOWN, UNKNOWN, op.times(-a, op.hyperu(a + 1, b + 1, x))),
         ITERATIVE),

    # The real part. Its slope is right only where the function is real.
    Rule("lambertw", None,
         lambda x, branch, tolerance, y: (op.exp(-y) / (1 + y), UNKNOWN, UNKNOWN),
         ITERATIVE, source=Source("_lambertw", types="Dld->D")),
)
# fmt: on
