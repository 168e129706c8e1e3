"""The `math` module. It raises its domain and range errors as ever, and a replay checks them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from autodiff.interception import caches
from autodiff.tracing.lifting import concrete, has_derivative, lift, without_a_rule
from autodiff.tracing.primitives import rule
from autodiff.tracing.python_floats import as_float, checked, holds
from autodiff.tracing.registry import Function, implements
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.ufuncs import call, power

# The name in `math` -> the name of the rule.
_NEVER_RAISING = {
    "asinh": "arcsinh", "atan": "arctan", "atan2": "arctan2", "cbrt": "cbrt", "erf": "erf",
    "copysign": "copysign", "fabs": "absolute", "nextafter": "nextafter", "tanh": "tanh",
}  # fmt: skip
_RAISING = {
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "atanh": "arctanh", "cos": "cos",
    "cosh": "cosh", "exp": "exp", "exp2": "exp2", "expm1": "expm1", "fmod": "fmod",
    "log10": "log10", "log1p": "log1p", "log2": "log2", "sin": "sin",
    "sinh": "sinh", "sqrt": "sqrt", "tan": "tan",
}  # fmt: skip


def _register(plain: Function, formula: Function, arity: int, *, raises: bool) -> None:
    @implements(plain)
    def on_floats(*args: Any, **options: Any) -> Any:
        if len(args) != arity or options:
            return without_a_rule(plain, args, options)
        operands = [as_float(each) for each in args]
        result = formula(*operands)
        return checked(plain, result, *operands) if raises else as_float(result)


def _special(name: str) -> Function:
    def formula(x: Tracer) -> Any:
        from scipy import special

        return call(getattr(special, name), x)

    return formula


for _name, _rule in (_NEVER_RAISING | _RAISING).items():
    _arity = 2 if _name in ("atan2", "copysign", "fmod", "nextafter") else 1
    _formula = functools.partial(rule, _rule)
    _register(getattr(math, _name), _formula, _arity, raises=_name in _RAISING)
_register(math.erfc, _special("erfc"), 1, raises=False)
_register(math.gamma, _special("gamma"), 1, raises=True)
_register(
    math.lgamma,
    lambda x: rule("where", rule("isinf", x), math.inf, rule("gammaln", x)),
    1,
    raises=True,
)
_register(math.pow, power, 2, raises=True)
_register(math.degrees, lambda x: x * (180 / math.pi), 1, raises=False)
_register(math.radians, lambda x: x * (math.pi / 180), 1, raises=False)
if hasattr(math, "fma"):
    _register(math.fma, lambda x, y, z: x * y + z, 3, raises=True)


def _remainder(x: Any, y: Any) -> Any:
    x, y = np.array([x, y])
    rest = rule("fmod", x, rule("add", y, y))  # exact, and it keeps the parity of the quotient
    return rule("subtract", rest, rule("times", rule("rint", rule("divide", rest, y)), y))


_register(math.remainder, _remainder, 2, raises=True)
implements(math.isfinite)(lambda x: holds("isfinite", as_float(x)))
implements(math.isinf)(lambda x: holds("isinf", as_float(x)))
implements(math.isnan)(lambda x: holds("isnan", as_float(x)))


@implements(math.log)
def log(x: Any, base: Any = None, /) -> Any:
    if base is not None:
        return log(x) / log(base)
    if not holds_traced([x]):
        return math.log(x)
    x = as_float(x)
    return checked(math.log, rule("log", x), x)


@implements(math.hypot)
def hypot(*coordinates: Any) -> Any:
    first, *others = sorted(map(as_float, coordinates), key=lambda c: not isinstance(c, Tracer))
    return as_float(functools.reduce(functools.partial(rule, "hypot"), others, abs(first)))


@implements(math.dist)
def dist(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    return hypot(*(as_float(a) - as_float(b) for a, b in zip(p, q, strict=True)))


@implements(math.fsum, always=True)
def fsum(iterable: Iterable[Any], /) -> Any:
    terms = list(iterable)
    if not holds_traced(terms):
        return math.fsum(terms)
    # Knuth's two-sum finds each rounding error, which is the point of asking for `fsum`.
    total, lost = 0.0, 0.0
    for term in map(as_float, terms):
        before, total = total, total + term
        added = total - before
        lost += (before - (total - added)) + (term - added)
    return as_float(
        rule("add", total, rule("where", rule("isfinite", lost), rule("detach", lost), 0.0))
    )


@implements(math.modf)
def modf(x: Any, /) -> tuple[Any, Any]:
    x = as_float(x)
    whole = rule("trunc", x)
    fraction = rule("where", rule("isinf", x), 0.0, rule("subtract", x, whole))
    return as_float(fraction), as_float(whole)


@implements(math.frexp)
def frexp(x: Any, /) -> tuple[Any, int]:
    x = as_float(x)
    if not x or not holds("isfinite", x):
        return x, 0
    exponent = int(concrete(rule("floor", rule("log2", abs(x)))))
    mantissa = _scaled(x, -exponent)
    while not 0.5 <= abs(mantissa) < 1:
        step = 1 if abs(mantissa) >= 1 else -1
        mantissa, exponent = _scaled(mantissa, -step), exponent + step
    return mantissa, exponent


def _scaled(x: Any, exponent: int) -> Any:
    """``x * 2**exponent``, in steps that do not overflow by themselves."""
    third = max(-1000, min(1000, exponent // 3))
    return x * 2.0**third * 2.0**third * 2.0 ** max(-1000, min(1000, exponent - 2 * third))


@implements(math.ldexp)
def ldexp(x: Any, exponent: Any, /) -> Any:
    x, exponent = as_float(x), exponent.__index__()
    if not has_derivative(x):
        return math.ldexp(concrete(x), exponent)
    return checked(lambda x: math.ldexp(x, exponent), _scaled(x, exponent), x)


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    if caches.miss(math.isclose, (a, b), {"rel_tol": rel_tol, "abs_tol": abs_tol}) is not None:
        return False
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = lift(a), lift(b)
    with np.errstate(all="ignore"):
        tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
        gap = np.abs(a - b)
        return bool(np.equal(a, b) | (np.isfinite(gap) & (gap <= tolerance)))
