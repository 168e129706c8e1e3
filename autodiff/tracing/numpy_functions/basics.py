"""Shapes, joining, sums, products and the first factorisations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.tape.format import ZERO
from autodiff.tracing import primitives
from autodiff.tracing.registry import implements
from autodiff.tracing.tracers import FLOAT, INTEGER
from autodiff.tracing.values import dtype_of, lift, rearrange, recording_of


def _moves_elements(function: Callable[..., Any]) -> None:
    @implements(function)
    def on_slots(array: Any, *args: Any, **kwargs: Any) -> Any:
        return rearrange(lambda slots: function(slots, *args, **kwargs), array)


for _function in (
    np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims,
    np.broadcast_to, np.diagonal, np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack,
    np.split, np.tile, np.repeat, np.flip,
):  # fmt: skip
    _moves_elements(_function)

implements(np.shape)(lambda a: lift(a).shape)
implements(np.ndim)(lambda a: lift(a).ndim)
implements(np.size)(lambda a, axis=None: np.size(lift(a).slots, axis))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    v = lift(v)
    if v.ndim != 1:
        return v.with_slots(np.diag(v.slots, k))
    return v.with_slots(np.diag(v.slots - ZERO, k) + ZERO)


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Any:
    condition, x, y = lift(condition), lift(x), lift(y)
    return primitives.rule("where", condition, x, y, dtype=dtype_of(x, y))


@implements(np.sum)
def sum_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = lift(a)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    result = primitives.total(a, axes, FLOAT if a.dtype is FLOAT else INTEGER)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


@implements(np.mean)
def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = lift(a)
    result = sum_(a, axis, keepdims=keepdims)
    return result / (a.size // max(result.size, 1))


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None) -> Any:
    a = lift(a).reshape(-1) if axis is None else np.moveaxis(lift(a), axis, -1)
    result = primitives.cumulative_sum(a.reshape(math.prod(a.shape[:-1]), -1)).reshape(a.shape)
    return np.moveaxis(result, -1, axis or 0)


@implements(np.dot, np.matmul)
def dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    np.matmul(np.empty(a.shape[-1:]), np.empty(b.shape[:1]))
    product = primitives.matrix_product(
        a if a.ndim == 2 else a[None], b if b.ndim == 2 else b[:, None]
    )
    return product[slice(None) if a.ndim == 2 else 0, slice(None) if b.ndim == 2 else 0]


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return lift(a).reshape(-1, 1) * lift(b).reshape(1, -1)


@implements(np.linalg.cholesky)
def cholesky(a: Any) -> Any:
    lower, failed = primitives.cholesky(lift(a))
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return lower


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    columns = b.reshape(len(b), -1)
    if side := primitives.cholesky_side(a):
        upper = side == "upper"
        return primitives.solve_lower(a.T if upper else a, columns, transposed=upper).reshape(
            b.shape
        )
    recording = recording_of((a, b))
    assert recording is not None
    factors = primitives.LU(primitives.as_traced(recording, a))
    if factors.singular:
        raise np.linalg.LinAlgError("Singular matrix")
    return factors.solve(columns).reshape(b.shape)
