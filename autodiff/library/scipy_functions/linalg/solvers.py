"""Cholesky factors, triangular and square systems, inverses and determinants."""

import functools
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions import systems
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    numpy_function,
    setting,
)
from autodiff.library.scipy_functions.common import everywhere, real, require_finite
from autodiff.library.scipy_functions.linalg.shape_checks import checked, symmetric
from autodiff.tracing.lifting import rearrange
from autodiff.tracing.tracers import Tracer

#: Before SciPy 1.18, the other triangle of `cho_factor` holds what the matrix had there.
_LEAVES_THE_REST = bool(linalg.cho_factor(np.array([[2.0, 1.0], [1.0, 2.0]]))[0][1, 0])


def _lower_factor(a: Any, lower: bool) -> Any:
    a = a if lower else a.mT
    if not isinstance(a, Tracer):
        return np.linalg.cholesky(a)
    return systems.lower_factor(a, "A leading minor of the array is not positive definite")


def substitute(lower: Any, b: Any, *transposed: bool) -> Any:
    """Solve with the lower triangle of `lower` or its transpose, once for each of `transposed`."""
    columns = b[:, None] if b.ndim == 1 else b
    for turn in transposed:
        if isinstance(lower, Tracer) or isinstance(columns, Tracer):
            columns = systems.solve_lower(lower, columns, transposed=turn)
        else:
            columns = linalg.solve_triangular(lower, columns, turn, True, check_finite=False)
    return columns[..., 0] if b.ndim == 1 else columns


def is_transposed(trans: Any) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans not in (0, "N")


def with_unit_diagonal(a: Any) -> Any:
    eye = np.eye(a.shape[-1])
    if not isinstance(a, Tracer):
        return np.where(eye, 1.0, a)
    return rearrange(functools.partial(np.where, eye), 1.0, a)


@numpy_function(linalg.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    (a,) = checked(linalg.cholesky, check_finite, np.atleast_2d(a))
    factor = _lower_factor(a, lower)
    return factor if lower else factor.mT


@numpy_function(linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = np.atleast_2d(real(a))
    factor = cholesky(a, lower, overwrite_a, check_finite)
    if _LEAVES_THE_REST:
        inside = np.tri(a.shape[-1], dtype=bool)
        factor = rearrange(functools.partial(np.where, inside if lower else inside.T), factor, a)
    return factor, lower if a.ndim == 2 else np.full(a.shape[:-2], lower)


@numpy_function(linalg.cho_solve)
def cho_solve(
    c_and_lower: Given, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, sides = c_and_lower
    lower, *others = np.unique(setting("lower", sides))
    if others:
        raise UnsupportedError("both upper and lower factors")
    c, b = checked(lambda c, b: linalg.cho_solve((c, True), b), check_finite, c, b)
    return substitute(c if lower else c.mT, b, False, True)


@numpy_function(linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = checked(linalg.solve_triangular, check_finite, a, b)
    if unit_diagonal:
        a = with_unit_diagonal(a)
    elif not everywhere(np.diagonal(a, 0, -2, -1) != 0):
        raise linalg.LinAlgError("singular matrix: its diagonal has a zero")
    return substitute(a if lower else a.mT, b, is_transposed(trans) == bool(lower))


def _solve(a: Any, b: Any, structure: str | None, lower: bool, transposed: bool) -> Any:
    """Like SciPy, this reads only the part of `a` that its `structure` calls for."""
    match structure:
        case "pos" | "positive definite":
            return substitute(_lower_factor(a, lower), b, False, True)
        case "upper triangular" | "lower triangular":
            is_lower = structure == "lower triangular"
            return solve_triangular(a, b, int(transposed), is_lower, check_finite=False)
        case "sym" | "symmetric" | "her" | "hermitian":
            a = symmetric(a, lower)
        case "diagonal":
            a = np.triu(np.tril(a))
        case "tridiagonal":
            a = np.triu(np.tril(a, 1), -1)
        case None | "gen" | "general" | "banded":
            pass
        case _:
            raise ValueError(f"{structure} is not a recognized matrix structure")
    return np.linalg.solve(a.mT if transposed else a, b)


@numpy_function(linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = checked(linalg.solve, check_finite, np.atleast_2d(a), np.atleast_1d(b))
    return _solve(a, b, assume_a, lower, transposed)


@numpy_function(linalg.inv)
def inv(
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    (a,) = checked(linalg.inv, check_finite, a)
    return _solve(a, np.eye(a.shape[-1]), assume_a, lower, False)


@numpy_function(linalg.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix or a stack of them, got shape {a.shape}")
    if check_finite:
        require_finite(a)
    return np.linalg.det(a)
