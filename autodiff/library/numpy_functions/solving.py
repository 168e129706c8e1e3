"""Cholesky factors, square systems and inverses."""

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autodiff.library.numpy_functions import systems
from autodiff.library.numpy_functions.signatures import Array, as_float, numpy_function
from autodiff.library.numpy_functions.stacks import matrices
from autodiff.tape.operands import ONE, ZERO


@numpy_function(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Any:
    a = matrices(a, square=True)
    if not a.size:
        return a.copy()
    lower = systems.lower_factor(a.mT if upper else a, "Matrix is not positive definite")
    return lower.mT.copy() if upper else lower


@numpy_function(np.linalg.solve)
def solve(a: Array, b: Array) -> Any:
    a, n = matrices(a, square=True), a.shape[-1]
    columns = as_float(b[:, None] if b.ndim == 1 else b)
    if columns.shape[-2:-1] != (n,):
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} are not aligned")
    if not (a.size and columns.size):
        return np.linalg.solve(np.zeros(a.shape) + np.eye(n), np.zeros(b.shape))
    result = systems.solve(a, columns)
    return result[..., 0] if b.ndim == 1 else result


@numpy_function(np.linalg.inv)
def inv(a: Array) -> Any:
    return solve(a, np.eye(matrices(a, square=True).shape[-1]))


@numpy_function(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Any:
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise LinAlgError(
            "Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return solve(a.reshape(size, size), b.reshape(-1)).reshape(shape)


@numpy_function(np.linalg.tensorinv)
def tensorinv(a: Array, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@numpy_function(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Any:
    order, n = matrices(a, square=True).shape[-1], operator.index(n)
    if n == 0:
        return a.with_slots(np.where(np.broadcast_to(np.eye(order), a.shape), ONE, ZERO))
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 1:
        return a
    even = matrix_power(a @ a, n // 2)  # by repeated squaring
    return even @ a if n % 2 else even
