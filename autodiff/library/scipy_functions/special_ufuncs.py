"""The ufuncs of scipy.special: those that are rules, and those that are written with others."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import ABOVE_ZERO, choose, real, require_constant
from autodiff.rules import OPCODE, RULES
from autodiff.rules.rule import Symbol
from autodiff.rules.special import UNKNOWN
from autodiff.tracing import ufuncs
from autodiff.tracing.lifting import recording_of
from autodiff.tracing.primitives import rule
from autodiff.tracing.registry import implements
from autodiff.tracing.tracers import Tracer

_POSITIONS = ("first argument", "second argument", "third argument")


def _register(name: str, formula: Callable[..., Any], fixed: tuple[int, ...] = ()) -> None:
    """`formula` gets doubles, some of them traced. It has no derivative in the `fixed` ones."""
    ufunc = getattr(sc, name)

    # The public name is a wrapper of the ufunc when SCIPY_ARRAY_API is set.
    @implements(ufunc, getattr(special, name, ufunc))
    def implementation(*inputs: Any, **options: Any) -> Any:
        if options or len(inputs) > ufunc.nin:
            return ufuncs.call(ufunc, *inputs, **options)
        if len(inputs) < ufunc.nin:
            return ufunc(*[0.0] * len(inputs))  # NumPy's own error
        operands = [real(value) for value in inputs]
        if recording_of(operands) is None:
            return ufunc(*operands)
        for position in fixed:
            public = f"scipy.special.{name.lstrip('_')}"
            require_constant(public, _POSITIONS[position], operands[position])
        if getattr(formula, "func", None) is rule:  # which computes nothing with NumPy
            return formula(*operands)
        with np.errstate(all="ignore"):
            return formula(*operands)


def _unknown_partials(name: str) -> tuple[int, ...]:
    entry = RULES[OPCODE[name]]
    partials = entry.partials(*(Symbol("") for _ in range(entry.arity + 1)))
    partials = partials if isinstance(partials, tuple) else (partials,)
    return tuple(position for position, partial in enumerate(partials) if partial is UNKNOWN)


def _size(x: Any) -> Any:
    """The argument of an even function with a kink at zero, which so is treated as ``abs`` is."""
    return abs(x) + ABOVE_ZERO


_WITH_A_KINK: dict[str, Callable[..., Any]] = {
    "i0e": lambda x: rule("i0e", _size(x)),
    "ive": lambda order, x: rule("ive", order, choose(order == 0, _size(x), x)),
}
_OUR_OWN = ("expit", "log_expit", "expm1", "log1p", "exp2", "cbrt")
for _name in (*_OUR_OWN, *(entry.name for entry in RULES if entry.value is None)):
    _formula = _WITH_A_KINK.get(_name, functools.partial(rule, _name))
    _register(_name, _formula, _unknown_partials(_name))


def _times(logarithm: np.ufunc) -> Callable[[Any, Any], Any]:
    """The logarithm is an operation of its own, so that one of a scalar is taken only once."""

    def formula(a: Any, b: Any) -> Any:
        if not isinstance(a, Tracer) and a.all():
            return a * logarithm(b)
        return rule("times_log", a, logarithm(b), b)

    return formula


_register("xlogy", _times(np.log))
_register("xlog1py", _times(np.log1p))
_register("exp10", lambda x: 10.0**x)
_register("cosm1", lambda x: -2 * np.sin(0.5 * x) ** 2)
