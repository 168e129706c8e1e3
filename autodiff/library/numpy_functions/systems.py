"""Chooses how to factorise matrices and to solve with them, for NumPy's functions and SciPy's.

A long stack of small matrices goes entry by entry, and anything else is one instruction. Stacks
broadcast, none is empty, and a right-hand side is a matrix or a stack of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.library.numpy_functions import entrywise
from autodiff.library.numpy_functions.stacks import raise_if
from autodiff.tracing import linear_algebra, primitives
from autodiff.tracing.known_zeros import is_lower_triangular
from autodiff.tracing.lifting import concrete
from autodiff.tracing.tracers import TracedArray, Tracer

Factors = linear_algebra.LU | entrywise.Elimination


def lower_factor(a: Any, complaint: str) -> Any:
    """Cholesky's, from the lower triangle of a traced `a`. A failure raises the `complaint`."""
    n = a.shape[-1]
    by_entries = entrywise.pays(n**3 // 3 + n**2 // 2, a)
    lower, failed = (entrywise if by_entries else linear_algebra).cholesky(a)
    raise_if(failed, complaint)
    return lower


def _elimination_steps(n: int, columns: int) -> int:
    return 4 * n**3 // 3 + 3 * n**2 * columns


def factorise(a: Any, columns: int = 0) -> Factors:
    """The LU factors of a traced `a`, which are to solve for so many `columns`."""
    by_entries = entrywise.pays(_elimination_steps(a.shape[-1], columns), a)
    return entrywise.Elimination(a) if by_entries else linear_algebra.LU(a)


def _side_by_side(solve: Callable[[Any], Any], b: Any) -> Any:
    """With one matrix, a whole stack of right-hand sides is one wide system."""
    wide = np.moveaxis(b, -2, 0)
    wide = primitives.contiguous(wide) if isinstance(wide, TracedArray) else wide
    return np.moveaxis(solve(wide.reshape(len(wide), -1)).reshape(wide.shape), 0, -2).copy()


def solve_lower(lower: Any, b: Any, *, transposed: bool = False) -> Any:
    """``inv(L) @ b`` or ``inv(L.T) @ b``, for the lower triangle of `lower`. Either is traced."""
    if entrywise.pays(b.shape[-2] ** 2 * b.shape[-1], lower, b):
        return entrywise.solve_lower(lower, b, transposed=transposed)
    if lower.ndim == 2 and b.ndim > 2:
        return _side_by_side(lambda b: solve_lower(lower, b, transposed=transposed), b)
    return linear_algebra.solve_lower(lower, b, transposed=transposed)


def _without_factors(a: Any, b: Any) -> Any:
    """The solution if `a` is triangular by construction, and otherwise None."""
    is_lower, is_upper = is_lower_triangular(a), is_lower_triangular(a.mT)
    if is_lower and is_upper:
        return (b / np.diagonal(a, 0, -2, -1)[..., None]).copy()
    if is_lower or is_upper:
        return solve_lower(a if is_lower else a.mT, b, transposed=is_upper)
    return None


def _with_constant(a: np.ndarray, b: Any) -> Any:
    """A plain matrix is factorised once, here, and not at each replay.

    With A = P L U, the solution of A X = B comes from L Y = P' B and then U X = Y.
    """
    from scipy.linalg import lu

    rows, lower, upper = lu(a, p_indices=True, check_finite=False)
    raise_if(np.diagonal(upper, 0, -2, -1) == 0, "Singular matrix")
    shape = np.broadcast_shapes((*rows.shape, 1), b.shape)
    order = np.broadcast_to(np.argsort(rows)[..., None], shape)
    permuted = np.take_along_axis(np.broadcast_to(primitives.contiguous(b), shape), order, -2)
    return solve_lower(upper.mT, solve_lower(lower, permuted), transposed=True)


def solve(a: Any, b: Any) -> Any:
    """``inv(a) @ b``, where either is traced. A singular matrix raises."""
    for lower, transposed in ((a, False), (a.mT, True)):
        if linear_algebra.is_cholesky_factor(lower):  # which needs no guard
            return solve_lower(lower, b, transposed=transposed)
    quick = _without_factors(a, b)
    # The factors decide what is singular, and how far an infinity or a NaN spreads.
    if quick is not None and concrete(np.isfinite(np.sum(quick)), usual=True):
        return quick
    factors: Factors
    if isinstance(a, Tracer):
        factors = factorise(a, b.shape[-1])
    elif entrywise.pays(_elimination_steps(a.shape[-1], b.shape[-1]), a):
        factors = entrywise.Elimination(a)
    else:
        return _with_constant(a, b)
    raise_if(factors.singular, "Singular matrix")
    return _side_by_side(factors.solve, b) if a.ndim == 2 and b.ndim > 2 else factors.solve(b)
