"""The orthogonal polynomials, such as ``eval_legendre``.

For whole degrees, derivatives come from the three-term recurrence (DLMF 18.9), and so exist in the
parameters too. For other degrees they come from the hypergeometric function that defines it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import choose, require_constant
from autodiff.library.scipy_functions.special_forms import Formula, hyp2f1, register_model
from autodiff.tracing.lifting import concrete
from autodiff.tracing.refusal import GIVE_A_RULE, refuse

#: Each degree takes a few instructions.
_HIGHEST_DEGREE = 10_000


class _Polynomials(NamedTuple):
    """Both formulas take a degree n, any parameters, and then x."""

    #: The multiples of the polynomials of degrees n and n - 1 whose difference is the next one.
    step: Callable[..., tuple[Any, Any]]
    #: The function of any degree. None if SciPy takes only integers.
    general: Formula | None = None
    #: Whether SciPy's function of a negative degree is that one too.
    reflects: bool = False


def _jacobi_step(n: int, a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    if n == 0:
        return 0.5 * ((a + b + 2) * x + (a - b)), 0.0
    total = 2 * n + a + b
    scale = 1 / (2 * (n + 1) * (n + a + b + 1) * total)
    slope, offset = scale * (total + 1) * (total + 2) * total, scale * (total + 1) * (a * a - b * b)
    return slope * x + offset, scale * 2 * (n + a) * (n + b) * (total + 2)


def _jacobi_form(n: Any, a: Any, b: Any, x: Any) -> Any:
    """The Jacobi function, scaled to be 1 at x = 1."""
    return hyp2f1(-n, n + a + b + 1, a + 1, 0.5 * (1 - x))


_JACOBI = _Polynomials(
    _jacobi_step, lambda n, a, b, x: sc.binom(n + a, n) * _jacobi_form(n, a, b, x)
)
_GEGENBAUER = _Polynomials(
    lambda n, a, x: (2 * (n + a) / (n + 1) * x, (n - 1 + 2 * a) / (n + 1)),
    lambda n, a, x: sc.poch(2 * a, n) * sc.rgamma(n + 1) * _jacobi_form(n, a - 0.5, a - 0.5, x),
)
_LEGENDRE = _Polynomials(
    lambda n, x: ((2 * n + 1) / (n + 1) * x, n / (n + 1)),
    lambda n, x: _jacobi_form(n, 0, 0, x),
    reflects=True,
)
_CHEBYSHEV_T = _Polynomials(
    lambda n, x: (2 * x if n else x, 1.0),
    lambda n, x: _jacobi_form(n, -0.5, -0.5, x),
    reflects=True,
)
_CHEBYSHEV_U = _Polynomials(
    lambda n, x: (2 * x, 1.0),
    lambda n, x: (n + 1) * _jacobi_form(n, 0.5, 0.5, x),
    reflects=True,
)
_LAGUERRE = _Polynomials(
    lambda n, a, x: ((2 * n + 1 + a - x) / (n + 1), (n + a) / (n + 1)),
    lambda n, a, x: sc.binom(n + a, n) * sc.hyp1f1(-n, a + 1, x),
)
_HERMITE = _Polynomials(lambda n, x: (2 * x, 2.0 * n))
_HERMITE_NORM = _Polynomials(lambda n, x: (x, 1.0 * n))


def _evaluate(family: _Polynomials, n: Any, *inputs: Any) -> Any:
    degrees = np.asarray(concrete(n))
    is_negative = np.any(degrees < 0)
    if (is_negative and not family.reflects) or np.any(degrees > _HIGHEST_DEGREE):
        problem = f"This orthogonal polynomial has no derivative rule for the degree {degrees}."
        refuse(problem, GIVE_A_RULE, *inputs)
    if family.general and (is_negative or np.any(degrees != np.floor(degrees))):
        for parameter in inputs[:-1]:
            require_constant("A polynomial of fractional degree", "parameters", parameter)
        return family.general(degrees, *inputs)
    result, before, value = 1.0, 0.0, 1.0
    for k in range(int(degrees.max())):
        first, second = family.step(k, *inputs)
        before, value = value, first * value - second * before if k else first
        result = choose(degrees == k + 1, value, result)
    return result


_jacobi, _legendre, _chebyt, _chebyu, _laguerre = (
    functools.partial(_evaluate, family)
    for family in (_JACOBI, _LEGENDRE, _CHEBYSHEV_T, _CHEBYSHEV_U, _LAGUERRE)
)


def _shifted_jacobi(n: Any, p: Any, q: Any, x: Any) -> Any:
    return _jacobi(n, p - q, q - 1, 2 * x - 1) / sc.binom(2 * n + p - 1, n)


_MODELS: dict[str, Formula] = {
    "jacobi": _jacobi,
    "sh_jacobi": _shifted_jacobi,
    "gegenbauer": functools.partial(_evaluate, _GEGENBAUER),
    "legendre": _legendre,
    "sh_legendre": lambda n, x: _legendre(n, 2 * x - 1),
    "chebyt": _chebyt,
    "chebyu": _chebyu,
    "chebyc": lambda n, x: 2 * _chebyt(n, 0.5 * x),
    "chebys": lambda n, x: _chebyu(n, 0.5 * x),
    "sh_chebyt": lambda n, x: _chebyt(n, 2 * x - 1),
    "sh_chebyu": lambda n, x: _chebyu(n, 2 * x - 1),
    "genlaguerre": _laguerre,
    "laguerre": lambda n, x: _laguerre(n, 0.0, x),
    "hermite": functools.partial(_evaluate, _HERMITE),
    "hermitenorm": functools.partial(_evaluate, _HERMITE_NORM),
}
for _name, _model in _MODELS.items():
    register_model(f"eval_{_name}", _model, fixed=(0,))
