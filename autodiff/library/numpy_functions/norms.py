"""Norms of vectors and matrices, and condition numbers."""

import math
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.ranges import length
from autodiff.library.numpy_functions.reductions import axes_of, kept
from autodiff.library.numpy_functions.signatures import (
    Array,
    as_float,
    numpy_function,
    scalar_if_0d,
)
from autodiff.library.numpy_functions.stacks import matrices
from autodiff.tracing import linear_algebra, primitives


def _euclidean(x: Any, axes: tuple[int, ...]) -> Any:
    return length(
        lambda x: primitives.root_of_squares(primitives.total(np.square(x), axes)), x, axes
    )


def _largest(sizes: Any, axis: Any) -> Any:
    return np.max(sizes, axis) if sizes.size else np.max(sizes, axis, initial=0)


def _of_vectors(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order is None or order == 2:
        return _euclidean(x, axes)
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order == math.inf:
        return _largest(abs(x), axes)
    if order == -math.inf:
        return np.min(abs(x), axes)
    if order == 0:
        return as_float(np.count_nonzero(x, axes))

    def measure(x: Any) -> Any:
        # An even power is smooth at zero, which it would not be after abs.
        return np.sum((x if order % 2 == 0 else abs(x)) ** order, axes) ** (1 / order)

    return length(measure, x, axes, order) if order > 1 else measure(x)


def _of_matrices(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svd(x, compute_uv=False)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(abs(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    if order == "nuc":
        return np.sum(sizes, -1)
    return _largest(sizes, -1) if order > 0 else np.min(sizes, -1)


@numpy_function(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axes = as_float(x), axes_of(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return kept(_of_vectors(x, ord, axes), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return kept(_of_matrices(x, ord, axes), x, axes, keepdims)


@numpy_function(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = axes_of(x, axis)
    return kept(_of_vectors(as_float(x), ord, axes), x, axes, keepdims)


@numpy_function(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@numpy_function(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Any:
    if not matrices(x).size:
        return np.linalg.cond(np.empty(x.shape), p)
    if p in (None, 2, -2):
        s = np.linalg.svd(x, compute_uv=False)
        ratio = primitives.rule("divide", *(s[..., -1], s[..., 0])[:: 1 if p == -2 else -1])
    else:
        identity = np.eye(matrices(x, square=True).shape[-1])
        inverse = linear_algebra.LU(as_float(x)).solve(identity)
        ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    singular = np.isnan(ratio) & ~np.isnan(x).any((-2, -1))
    return scalar_if_0d(np.where(singular, np.inf, ratio))
