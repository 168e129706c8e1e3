"""LU factors that can be read and differentiated. The pivots are traced, so they need no guard."""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    as_array,
    numpy_function,
)
from autodiff.library.scipy_functions.common import real, require_finite
from autodiff.library.scipy_functions.linalg.shape_checks import matrix
from autodiff.library.scipy_functions.linalg.solvers import (
    is_transposed,
    substitute,
    with_unit_diagonal,
)
from autodiff.tracing import linear_algebra, primitives
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.ufuncs import relabel


def _take(vector: Any, indices: Any) -> Any:
    if isinstance(indices, Tracer):
        return primitives.gather(vector, indices)
    return vector[np.asarray(indices, np.intp)]


def _permuted(rows: Any, swaps: Any, *, backwards: bool = False) -> Any:
    """A matrix after each row i has been swapped with row ``swaps[i]``, in turn."""
    order = places = np.arange(float(len(swaps)))
    for i in range(len(swaps))[:: -1 if backwards else 1]:
        other = _take(order, swaps[i : i + 1])
        order = np.where(places == i, other, np.where(places == swaps[i], order[i], order))
    width = rows.shape[1]
    return _take(rows.reshape(-1), order[:, None] * width + np.arange(width))


def _without_pivoting(a: Any) -> Any:
    """The packed factors, by halves.

    Multiply out [[A, B], [C, D]] = [[L1, 0], [X, L2]] [[U1, Y], [0, U2]]. Then A = L1 U1,
    Y = inv(L1) B, X = C inv(U1), and L2 U2 = D - X Y.
    """
    if len(a) == 1:
        return a
    half = len(a) // 2
    head = _without_pivoting(a[:half, :half])
    right = substitute(with_unit_diagonal(head), a[:half, half:], False)
    below = substitute(head.T, a[half:, :half].T, False).T
    tail = _without_pivoting(a[half:, half:] - below @ right)
    return np.vstack([np.hstack([head, right]), np.hstack([below, tail])])


def _square(a: Any, check_finite: bool) -> Any:
    a = matrix(a, check_finite)
    if a.shape[0] != a.shape[1]:
        raise UnsupportedError(f"shape {a.shape}")
    return a


@numpy_function(linalg.lu_factor)
def lu_factor(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors = linear_algebra.LU(a := _square(a, check_finite))
    if factors.singular:
        raise UnsupportedError("a singular matrix")
    return _without_pivoting(_permuted(a, factors.swaps)), relabel(factors.swaps, np.dtype("i4"))


@numpy_function(linalg.lu_solve)
def lu_solve(
    lu_and_piv: Given,
    b: Array,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    packed, swaps = lu_and_piv
    packed, swaps, b = _square(packed, False), as_array(swaps), real(b)
    if b.ndim not in (1, 2) or not b.size:
        raise UnsupportedError(f"a right-hand side of shape {b.shape}")
    if not len(packed) == len(swaps) == len(b):
        raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
    if check_finite:
        require_finite(b)
    lower, columns = with_unit_diagonal(packed), b.reshape(len(b), -1)
    # P A = L U, so inv(A) = inv(U) inv(L) P. For the transpose, the steps come in reverse order.
    if is_transposed(trans):
        solved = substitute(lower, substitute(packed.T, columns, False), True)
        return _permuted(solved, swaps, backwards=True).reshape(b.shape)
    halfway = substitute(lower, _permuted(columns, swaps), False)
    return substitute(packed.T, halfway, True).reshape(b.shape)
