"""The evaluators of `np.polynomial`, which is imported only if the user has done so."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import (
    Chebyshev,
    Hermite,
    HermiteE,
    Laguerre,
    Legendre,
    Polynomial,
    chebyshev,
    hermite,
    hermite_e,
    laguerre,
    legendre,
    polynomial,
)

from autodiff.library.numpy_functions.polynomials import in_blocks
from autodiff.library.numpy_functions.signatures import Array, as_array, as_float, register
from autodiff.tracing.registry import implementation_of, implements_method

#: From x and k, gives a and b such that basis function ``k + 1`` is ``a * p[k] - b * p[k - 1]``.
Recurrence = Callable[[Any, int], tuple[Any, float]]

# fmt: off
_FAMILIES: dict[tuple[Any, Any], Recurrence] = {
    (polynomial.polyval, polynomial.polyvander): lambda x, k: (x, 0),
    (chebyshev.chebval, chebyshev.chebvander): lambda x, k: (2 * x if k else x, 1),
    (legendre.legval, legendre.legvander): lambda x, k: ((2 * k + 1) / (k + 1) * x, k / (k + 1)),
    (hermite.hermval, hermite.hermvander): lambda x, k: (2 * x, 2 * k),
    (hermite_e.hermeval, hermite_e.hermevander): lambda x, k: (x, k),
    (laguerre.lagval, laguerre.lagvander): lambda x, k: ((2 * k + 1 - x) / (k + 1), k / (k + 1)),
}
# fmt: on


def _evaluate(recurrence: Recurrence, x: Array, c: Array, tensor: bool = True) -> Any:
    """By Clenshaw's scheme."""
    c = as_float(np.atleast_1d(c))
    is_power_series = not recurrence(0.0, 1)[1]
    if is_power_series and (result := in_blocks(c, x)) is not None:
        return result
    c = c.reshape(c.shape + (1,) * x.ndim) if tensor else c
    # As in NumPy, only a constant and a power series begin with 0 * x, which is NaN at infinity.
    is_plain = len(c) == 1 or is_power_series
    current, later = c[-1] + 0 * x if is_plain else c[-1], 0.0
    for k in reversed(range(len(c) - 1)):
        step, back = c[k] + recurrence(x, k)[0] * current, recurrence(0.0, k + 1)[1]
        current, later = step - back * later if back else step, current
    return current


def _basis(recurrence: Recurrence, x: Array, deg: int) -> Any:
    if operator.index(deg) < 0:
        raise ValueError("deg must be non-negative")
    x = as_float(np.atleast_1d(x))
    columns = [1 + 0 * x]
    for k in range(deg):
        a, b = recurrence(x, k)
        step = a * columns[k] if k else a
        columns.append(step - b * columns[k - 1] if k and b else step)
    return np.stack(columns, -1)


for (_evaluator, _vandermonde), _recurrence in _FAMILIES.items():
    register(_evaluator, _evaluate, _recurrence)
    register(_vandermonde, _basis, _recurrence)


def _call(series: Any, arg: Any) -> Any:
    offset, scale = series.mapparms()
    evaluator = implementation_of(series._val)
    assert evaluator is not None
    return evaluator(offset + scale * as_array(arg), series.coef)


for _class in (Polynomial, Chebyshev, Legendre, Hermite, HermiteE, Laguerre):
    implements_method(_class, "__call__")(_call)
