"""The zeta functions, whose derivatives in the exponent come from the Euler-Maclaurin formula."""

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import detached
from autodiff.library.scipy_functions.special_forms import register, register_model
from autodiff.tracing import ufuncs
from autodiff.tracing.lifting import has_derivative
from autodiff.tracing.primitives import rule
from autodiff.tracing.registry import implements

_SUMMED = 12
#: B2, B4, ..., B20
_BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
    -174611 / 330,
)  # fmt: skip


def _sum_of_powers(s: Any, q: Any) -> Any:
    """``zeta(s, q)``, as its first terms and the expansion of the rest (DLMF 25.11.5)."""
    end = q + _SUMMED
    last = end**-s
    total, term = last * (end / (s - 1) + 0.5), last * s / end
    for k, number in enumerate(_BERNOULLI):
        total = total + number / math.factorial(2 * k + 2) * term
        term = term * ((s + (2 * k + 1)) / end) * ((s + (2 * k + 2)) / end)
    for k in reversed(range(_SUMMED)):
        total = total + (q + k) ** -s
    return total


def _hurwitz(s: Any, q: Any) -> Any:
    value = rule("_zeta", detached(s) if has_derivative(s) else s, q)
    return rule("graft", value, _sum_of_powers(s, q)) if has_derivative(s) else value


def _riemann(s: Any) -> Any:
    """On the left the terms would cancel, so there the functional equation is used."""
    is_left = s < -0.5
    right = np.where(is_left, 1 - s, s)
    size = np.exp(sc.gammaln(right) - right * math.log(2 * math.pi))
    return np.where(is_left, 2 * size * sc._sinpi(s / 2), 1.0) * _sum_of_powers(right, 1.0)


register("_zeta", _hurwitz)
register_model("_riemann_zeta", _riemann)
register_model("zetac", _riemann)


@implements(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if q is None:
        return ufuncs.call(sc._riemann_zeta, x, out=out)
    return ufuncs.call(sc._zeta, x, q, out=out)
