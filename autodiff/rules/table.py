"""The rules for NumPy's elementwise functions, and the few more that their partials need.

In a partial, `x` or `a`, `b` and `c` are the operands, and `y` is the result. A formula must be
right as a function, and not only at a point, since it is differentiated again.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from autodiff.native.ir_values import Value, libm, select
from autodiff.native.memory import I64
from autodiff.rules import elementary, trigonometric
from autodiff.rules.rule import InTurn, Rule, op

LN2, LN10 = math.log(2), math.log(10)
DIVISION, POLYNOMIAL, LIBRARY = 0.5, 1.2, 15.0  # costs
#: A derivative that shrinks by less than half in each turn of a loop is rounded up again in the
#: last few subnormal numbers. It would never reach zero, and some CPUs are very slow there.
_SPENT = 2.0**-1062


def _exact(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


def _truth(test: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: select(test(*operands), 1.0, 0.0)


def _flat(x: object, y: object) -> int:
    return 0


def _flat_in_both(a: object, b: object, y: object) -> tuple[int, int]:
    return 0, 0


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = libm("fmod")(a, b)
    wrong_side = (rest != 0) & ((b < 0) ^ (rest < 0))
    quotient = ((a - rest) / b - select(wrong_side, 1, 0)).intrinsic("rint")
    quotient = select(b == 0, a / b, quotient.intrinsic("copysign", a / b))
    return quotient, select(wrong_side, rest + b, rest).intrinsic("copysign", b)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _heaviside(x: Value, at_zero: Value) -> Value:
    return select(x > 0, 1, select(x < 0, 0, select(x == 0, at_zero, x)))


def _shares(a: object, b: object) -> tuple[object, object]:
    """The weights of the greater of two operands. A tie splits them."""
    first = op.heaviside(op.gap(a, b), 0.5)
    return first, 1 - first


def _shares_of_numbers(a: object, b: object, first: object) -> tuple[object, object]:
    """The same, where a NaN operand is passed over."""
    first = op.where(op.isnan(b), 1, op.where(op.isnan(a), 0, first))
    return first, 1 - first


def _power_slopes(a: Any, b: Any, y: Any) -> tuple[InTurn, Any]:
    """For a large `a`, ``a ** (b - 1)`` can underflow where `y` does not. It is then ``y / a``."""
    lower = op.power(a, b - 1)
    faint = abs(lower) < op.minimum(abs(y), 1e-200)
    slope = InTurn(op.times(b, op.where(faint, y, lower)), op.where(faint, 1 / a, 1))
    return slope, op.times(y, op.log(a))


def _at_zero(x: Any, *others: Any) -> Any:
    return op.equal(x, 0)


def _at_one(x: Any, y: Any) -> Any:
    return op.equal(abs(x), 1)


def _at_a_tie(a: Any, b: Any, y: Any) -> Any:
    return op.equal(a, b)


def _index(x: Value, count: Value) -> Value:
    """The bits of the integer nearest to `x` in ``range(count)``, for a gather to read."""
    return select(x > 0, select(x < count, x, count - 1), 0).cast("fptosi", I64).from_bits()


# fmt: off
TABLE = (
    Rule("positive", lambda x: x, lambda x, y: 1),
    Rule("negative", operator.neg, lambda x, y: -1),
    Rule("add", operator.add, lambda a, b, y: (1, 1)),
    Rule("subtract", operator.sub, lambda a, b, y: (1, -1)),
    Rule("multiply", operator.mul, lambda a, b, y: (b, a)),
    Rule("divide", operator.truediv, lambda a, b, y: (r := 1 / b, InTurn(-y, r)), DIVISION),
    Rule("reciprocal", lambda x: 1 / x, lambda x, y: InTurn(-y, y), DIVISION),
    Rule("square", lambda x: x * x, lambda x, y: x + x),
    Rule("sqrt", _exact("sqrt"), lambda x, y: 0.5 / y, DIVISION, cusp=_at_zero),
    Rule("cbrt", libm("cbrt"), lambda x, y: 1 / (3 * y * y), LIBRARY, cusp=_at_zero),
    Rule("power", libm("pow"), _power_slopes, LIBRARY,
         cusp=lambda a, b, y: op.equal(a, 0) * (b > 0) * (b < 1)),
    Rule("hypot", libm("hypot"),
         lambda a, b, y: (op.where(y, a / y, 0), op.where(y, b / y, 0)), LIBRARY,
         cusp=lambda a, b, y: op.equal(y, 0)),

    Rule("exp", elementary.exp, lambda x, y: y, POLYNOMIAL),
    Rule("exp2", libm("exp2"), lambda x, y: LN2 * y, LIBRARY),
    Rule("expm1", elementary.expm1, lambda x, y: op.exp(x), POLYNOMIAL),
    Rule("log", elementary.log, lambda x, y: 1 / x, POLYNOMIAL),
    Rule("log2", libm("log2"), lambda x, y: 1 / LN2 / x, LIBRARY),
    Rule("log10", libm("log10"), lambda x, y: 1 / LN10 / x, LIBRARY),
    Rule("log1p", elementary.log1p, lambda x, y: 1 / (1 + x), POLYNOMIAL),
    Rule("logaddexp", elementary.logaddexp,
         lambda a, b, y: (op.expit(d := op.gap(a, b)), op.expit(-d)), 2 * POLYNOMIAL),
    Rule("logaddexp2",
         lambda a, b: select(a > b, a, b)
         + libm("log1p")(libm("exp2")(-abs(elementary.gap(a, b)))) / LN2,
         lambda a, b, y: (op.expit(d := LN2 * op.gap(a, b)), op.expit(-d)), 2 * LIBRARY),
    Rule("expit", elementary.expit, lambda x, y: y * op.expit(-x), POLYNOMIAL),
    Rule("log_expit", lambda x: select(x > 0, -0.0, x) - elementary.softplus_tail(x),
         lambda x, y: op.expit(-x), 2 * POLYNOMIAL),

    Rule("sin", trigonometric.sin, lambda x, y: op.cos(x), POLYNOMIAL),
    Rule("cos", trigonometric.cos, lambda x, y: -op.sin(x), POLYNOMIAL),
    Rule("tan", libm("tan"), lambda x, y: 1 + y * y, LIBRARY),
    Rule("arcsin", libm("asin"), lambda x, y: 1 / op.sqrt((1 - x) * (1 + x)), LIBRARY,
         cusp=_at_one),
    Rule("arccos", libm("acos"), lambda x, y: -1 / op.sqrt((1 - x) * (1 + x)), LIBRARY,
         cusp=_at_one),
    Rule("arctan", libm("atan"), lambda x, y: 1 / (1 + x * x), LIBRARY),
    Rule("arctan2", libm("atan2"),
         lambda a, b, y: (b / (r := op.hypot(a, b)) / r, -(a / r / r)), LIBRARY),
    Rule("sinh", libm("sinh"), lambda x, y: op.cosh(x), LIBRARY),
    Rule("cosh", libm("cosh"), lambda x, y: op.sinh(x), LIBRARY),
    Rule("tanh", elementary.tanh, lambda x, y: op.sech_squared(x), 2 * POLYNOMIAL),
    Rule("arcsinh", libm("asinh"), lambda x, y: 1 / op.hypot(x, 1), LIBRARY),
    Rule("arccosh", libm("acosh"), lambda x, y: 1 / (op.sqrt(x - 1) * op.sqrt(x + 1)), LIBRARY,
         cusp=_at_one),
    Rule("arctanh", libm("atanh"), lambda x, y: 1 / ((1 - x) * (1 + x)), LIBRARY),

    Rule("absolute", abs, lambda x, y: op.sign(x), corner=_at_zero),
    Rule("copysign", _exact("copysign"), lambda a, b, y: (op.sign(a) * op.copysign(1, b), 0),
         corner=_at_zero),
    Rule("maximum", lambda a, b: select((a > b) | (a != a), a, b), lambda a, b, y: _shares(a, b),
         corner=_at_a_tie),
    Rule("minimum", lambda a, b: select((a < b) | (a != a), a, b), lambda a, b, y: _shares(b, a),
         corner=_at_a_tie),
    Rule("fmax", lambda a, b: select((a > b) | (b != b), a, b),
         lambda a, b, y: _shares_of_numbers(a, b, _shares(a, b)[0]), corner=_at_a_tie),
    Rule("fmin", lambda a, b: select((a < b) | (b != b), a, b),
         lambda a, b, y: _shares_of_numbers(a, b, _shares(b, a)[0]), corner=_at_a_tie),
    Rule("fmod", libm("fmod"), lambda a, b, y: (1, op.rint((y - a) / b)), LIBRARY),
    Rule("remainder", lambda a, b: _divmod(a, b)[1],
         lambda a, b, y: (1, -op.floor_divide(a, b)), LIBRARY),
    Rule("nextafter", libm("nextafter"), lambda a, b, y: (1, 0), LIBRARY),
    Rule("heaviside", _heaviside, lambda a, b, y: (0, op.equal(a, 0))),

    Rule("floor_divide", lambda a, b: _divmod(a, b)[0], _flat_in_both, LIBRARY),
    Rule("sign", _sign, _flat),
    Rule("floor", _exact("floor"), _flat),
    Rule("ceil", _exact("ceil"), _flat),
    Rule("trunc", _exact("trunc"), _flat),
    Rule("rint", _exact("rint"), _flat),
    Rule("isnan", _truth(lambda x: x != x), _flat),
    Rule("isinf", _truth(lambda x: abs(x) == math.inf), _flat),
    Rule("isfinite", _truth(lambda x: abs(x) < math.inf), _flat),
    Rule("signbit", _truth(lambda x: x.bits() < 0), _flat),
    Rule("less", _truth(operator.lt), _flat_in_both),
    Rule("less_equal", _truth(operator.le), _flat_in_both),
    Rule("greater", _truth(operator.gt), _flat_in_both),
    Rule("greater_equal", _truth(operator.ge), _flat_in_both),
    Rule("equal", _truth(operator.eq), _flat_in_both),
    Rule("not_equal", _truth(operator.ne), _flat_in_both),
    Rule("logical_not", _truth(lambda x: x == 0), _flat),
    Rule("logical_and", _truth(lambda a, b: (a != 0) & (b != 0)), _flat_in_both),
    Rule("logical_or", _truth(lambda a, b: (a != 0) | (b != 0)), _flat_in_both),
    Rule("logical_xor", _truth(lambda a, b: (a != 0) ^ (b != 0)), _flat_in_both),

    # These are not ufuncs.
    Rule("where", lambda c, a, b: select(c != 0, a, b),
         lambda c, a, b, y: (0, op.not_equal(c, 0), op.equal(c, 0))),
    Rule("times", lambda a, b: select((a == 0) | (b == 0), 0, a * b), lambda a, b, y: (b, a)),
    Rule("gap", elementary.gap, lambda a, b, y: (1, -1)),
    Rule("sech_squared", elementary.sech_squared, lambda x, y: -2 * y * op.tanh(x), POLYNOMIAL),
    Rule("detach", lambda x: x, _flat),
    Rule("graft", lambda value, model: value, lambda value, model, y: (0, 1)),
    Rule("unless_spent", lambda x: select(abs(x) < _SPENT, 0.0, x), lambda x, y: 1),
    Rule("index", _index, _flat_in_both),
)
# fmt: on
