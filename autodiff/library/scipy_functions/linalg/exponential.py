"""The matrix exponential, by scaling and squaring (Higham 2005).

exp(A) = exp(A / 2**s) ** (2**s), and s is chosen to make A / 2**s small. There exp is as good as
its Pade approximant p(A) / p(-A), where p has degree m and the coefficients
C(m, k) (2m - k)! / (2m)!. All of that is products and one solve, so it needs no rule of its own.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions.signatures import Array, numpy_function
from autodiff.library.numpy_functions.stacks import for_each
from autodiff.library.scipy_functions.common import detached, real
from autodiff.tracing import linear_algebra

_DEGREE = 9
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
#: Up to this 1-norm, the approximant and its derivatives are exact to rounding. Its denominator is
#: also diagonally dominant, so no rows are swapped, and small entries are not mixed with large.
_REACH = 1.3
#: Squarings are recorded in runs of this many, and each is kept or dropped at replay. Otherwise a
#: model with many exponentials would have a path for every combination of their counts.
_RUN = 5
#: Each plain squaring doubles the rounding error, so only this many runs are done that way.
_PLAIN_RUNS = 2
_BALANCING_SWEEPS = 4


def _pade_parts(a: Any) -> tuple[Any, Any]:
    """The even and the odd terms. The approximant is their sum over their difference."""
    square = a @ a
    fourth, eye = square @ square, np.eye(len(a))

    def series(c: list[float]) -> Any:
        return fourth @ (c[4] * fourth + c[3] * square) + c[2] * fourth + c[1] * square + c[0] * eye

    return series(_PADE[::2]), a @ series(_PADE[1::2])


def _squarings(a: Any) -> Any:
    norm = detached(np.max(np.sum(abs(a), axis=0)))
    needed = np.ceil(np.log2(norm / _REACH))
    return np.where((needed > 0) & np.isfinite(needed), needed, 0.0)


def _balancing(a: Any) -> Any:
    """Powers of two ``d[j] / d[i]``, by which the rows become about as large as the columns.

    exp(inv(D) A D) = inv(D) exp(A) D for any diagonal D, so they need no derivative.
    """
    logarithms, exponents = np.log2(detached(abs(a))), np.zeros(len(a))
    for _ in range(_BALANCING_SWEEPS):
        sizes = np.maximum(logarithms + (exponents - exponents[:, None]), 0.0)
        step = np.rint((np.max(sizes, axis=1) - np.max(sizes, axis=0)) / 4)
        exponents = np.clip(exponents + step, -500, 500)
    return np.exp2(exponents - exponents[:, None])


def _of_large(a: Any) -> Any:
    """For a matrix that must be scaled so far that its modest entries vanish beside the identity.

    The diagonal is carried twice: as itself, which has the digits of an entry that has decayed,
    and less one, which has those of an entry that has hardly moved yet. The approximant less the
    identity is 2 odd / (even - odd). For a diagonal D and the rest R, a squaring is
    (D + R)**2 = D**2 + (D R + R D) + R**2, and D**2 - 1 = (D - 1) (D + 1).
    """
    balancing, eye = _balancing(a), np.eye(len(a), dtype=bool)
    a = a * balancing
    squarings = _squarings(a)
    even, odd = _pade_parts(a * np.exp2(-squarings))
    change: Any = linear_algebra.LU(even - odd).solve(2 * odd)
    rest, excess = np.where(eye, 0.0, change), change.diagonal()
    diagonal = 1 + excess
    for done in range(_RUN * int(np.ceil(squarings / _RUN))):
        product, wanted = rest @ rest, squarings > done
        new_rest = np.where(eye, 0.0, product + rest * (diagonal + diagonal[:, None]))
        new_excess = excess * (1 + diagonal) + product.diagonal()
        squared = np.where(
            abs(new_excess) < 0.5, 1 + new_excess, diagonal * diagonal + product.diagonal()
        )
        rest, excess = np.where(wanted, new_rest, rest), np.where(wanted, new_excess, excess)
        diagonal = np.where(wanted, squared, diagonal)
    return np.where(eye, diagonal, rest) / balancing


def _expm(a: Any) -> tuple[Any]:
    squarings = _squarings(a)
    runs = int(np.clip(np.ceil(squarings / _RUN), 1.0, _PLAIN_RUNS + 1.0))
    if runs > _PLAIN_RUNS:
        return (_of_large(a),)
    even, odd = _pade_parts(a * np.exp2(-squarings))
    result: Any = linear_algebra.LU(even - odd).solve(even + odd)
    for done in range(_RUN * runs):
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
