"""The factorisations and solvers of scipy.linalg."""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.tracing import primitives
from autodiff.tracing.registry import implements
from autodiff.tracing.scipy_functions.common import everywhere, real, require_finite


def _square(a: Any, check_finite: bool) -> Any:
    a = real(a)
    if check_finite:
        require_finite(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"expected a square matrix, got shape {a.shape}")
    return a


def _solve_lower(lower: Any, b: Any, transposed: bool) -> Any:
    columns = b.reshape(len(b), -1)
    return primitives.solve_lower(lower, columns, transposed=transposed).reshape(b.shape)


@implements(linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = _square(a, check_finite)
    factor, failed = primitives.cholesky(a if lower else a.T)
    if failed:
        raise linalg.LinAlgError("A leading minor of the array is not positive definite")
    return factor if lower else factor.T


@implements(linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return cholesky(a, lower, overwrite_a, check_finite), lower


@implements(linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    c, b = _square(c, check_finite), real(b)
    if check_finite:
        require_finite(b)
    factor = c if lower else c.T
    return _solve_lower(factor, _solve_lower(factor, b, False), True)


@implements(linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
) -> Any:
    a, b = _square(a, check_finite), real(b)
    if check_finite:
        require_finite(b)
    if not everywhere(np.diagonal(a) != 0):
        raise linalg.LinAlgError("singular matrix")
    return _solve_lower(a if lower else a.T, b, (trans not in (0, "N")) == bool(lower))
