"""The ufuncs of scipy.special: those that are rules, and those that are written with others."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.library.scipy_functions.common import ABOVE_ZERO, choose
from autodiff.library.scipy_functions.special_forms import hyp2f1, register, register_model
from autodiff.rules import OPCODE, RULES
from autodiff.rules.formulas import UNKNOWN
from autodiff.rules.rule import Symbol
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import Tracer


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
#: Other files register these, with a derivative that their rules lack.
_EXTENDED = ("_zeta", "chndtr", "_ncx2_sf", "_ncx2_pdf")
_OUR_OWN = ("expit", "log_expit", "expm1", "log1p", "exp2", "cbrt")
for _name in (*_OUR_OWN, *(entry.name for entry in RULES if entry.is_scipys_ufunc)):
    if _name not in _EXTENDED:
        _formula = _WITH_A_KINK.get(_name, functools.partial(rule, _name))
        register(_name, _formula, _unknown_partials(_name))


def _each(names: list[str], x: Any) -> tuple[Any, ...]:
    return tuple(rule(name, x) for name in names)


for _name in ("airy", "sici", "shichi", "fresnel"):
    _results = [entry.name for entry in RULES if entry.source and entry.source.function == _name]
    register(_name, functools.partial(_each, _results))


def _times(logarithm: np.ufunc) -> Callable[[Any, Any], Any]:
    """The logarithm is an operation of its own, so that one of a scalar is taken only once."""

    def formula(a: Any, b: Any) -> Any:
        if not isinstance(a, Tracer) and a.all():
            return a * logarithm(b)
        return rule("times_log", a, logarithm(b), b)

    return formula


register("xlogy", _times(np.log))
register("xlog1py", _times(np.log1p))
register("exp10", lambda x: 10.0**x)
register("cosm1", lambda x: -2 * np.sin(0.5 * x) ** 2)
register("hyp2f1", hyp2f1, fixed=(0, 1, 2))
register_model("radian", lambda *parts: np.radians(parts[0] + parts[1] / 60 + parts[2] / 3600))
