"""The matrix exponential, by scaling and squaring (Higham 2005)."""

import math
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.tracing import primitives
from autodiff.tracing.numpy_functions.arguments import Array, numpy_function
from autodiff.tracing.numpy_functions.stacks import for_each
from autodiff.tracing.scipy_functions.common import detached, real

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
#: Up to this 1-norm, the approximant and its derivatives are exact to rounding.
_REACH = 4.0
#: Squarings are recorded in runs of this many, and each is kept or dropped at replay. Otherwise a
#: model with many exponentials would have a path for every combination of their counts.
_RUN = 4


def _approximant(a: Any) -> Any:
    square = a @ a
    fourth = square @ square
    sixth, eye = fourth @ square, np.eye(len(a))

    def series(c: list[float]) -> Any:
        high = sixth @ (c[6] * sixth + c[5] * fourth + c[4] * square)
        return high + c[3] * sixth + c[2] * fourth + c[1] * square + c[0] * eye

    even, odd = series(_PADE[::2]), a @ series(_PADE[1::2])
    return primitives.LU(even - odd).solve(even + odd)


def _expm(a: Any) -> tuple[Any]:
    norm = detached(np.max(np.sum(abs(a), axis=0)))
    needed = np.ceil(np.log2(norm / _REACH))
    squarings = np.where((needed > 0) & np.isfinite(needed), needed, 0.0)
    result = _approximant(a * np.exp2(-squarings))
    for done in range(_RUN * int(np.maximum(np.ceil(squarings / _RUN), 1.0))):
        result = np.where(squarings > done, result @ result, result)
    return (result,)


@numpy_function(linalg.expm)
def expm(A: Array) -> Any:
    a = real(A)
    if a.size == 1 and a.ndim < 2:
        a = a.reshape(1, 1)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size:
        return linalg.expm(np.zeros(a.shape))  # empty, or SciPy's own error
    return np.exp(a) if a.shape[-1] == 1 else for_each(_expm, a)[0]
