"""Products of vectors, matrices and stacks of them."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.library.numpy_functions.signatures import (
    Array,
    Arrays,
    if_present,
    in_dtype,
    numpy_function,
    scalar_if_0d,
)
from autodiff.tracing import primitives
from autodiff.tracing.layout import is_regular
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.loop_order import LONG_ROW
from autodiff.tracing.pieces import stacked
from autodiff.tracing.primitives import SMALL, rule
from autodiff.tracing.tracers import FLOAT, Tracer

#: In a stack, products of up to this many terms are cheaper side by side than one by one.
_TINY = 216


def reshapes_in_place(a: Any, *shape: int) -> bool:
    """Whether `a` can be read in this shape as cheaply as in its own. A constant always can."""
    if not isinstance(a, Tracer) or a.size <= SMALL:
        return True
    wanted = a.slots.reshape(shape)
    is_alike = [n for n in wanted.shape if n > 1] == [n for n in a.shape if n > 1]
    return is_alike or is_regular(wanted) or not is_regular(a.slots)


def reshaped(a: Any, *shape: int) -> Any:
    """``a.reshape(shape)``, after one strided copy if it would otherwise have to be gathered."""
    if not reshapes_in_place(a, *shape):
        a = a.with_slots(primitives.contiguous(a).slots)
    return a.reshape(shape)


def _stacks(a: Any, b: Any) -> Any:
    """``a @ b`` in doubles, for matrices or stacks of them whose inner lengths agree."""
    if a.ndim == b.ndim == 2:
        return primitives.matrix_product(a, b)
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count, shape = math.prod(batch), (*batch, rows, columns)
    # Where one matrix serves the whole stack, the stack's rows or columns make one tall matrix.
    if math.prod(b.shape[:-2]) == 1 and reshapes_in_place(a, count * rows, depth):
        tall = a.reshape(count * rows, depth)
        return primitives.matrix_product(tall, b.reshape(depth, columns)).reshape(shape)
    if math.prod(a.shape[:-2]) == 1 and reshapes_in_place(b.mT, count * columns, depth):
        return _stacks(b.mT, a.mT).mT.copy()
    if not count or rows * depth * columns <= _TINY or rows == columns == 1 or depth == 1:
        terms = rule("multiply", a[..., None], b[..., None, :, :])
        return primitives.total(terms, (terms.ndim - 2,))
    return primitives.matrix_product(a, b)


@numpy_function(np.matmul, np.linalg.matmul)
def matmul(a: Array, b: Array, /) -> Any:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned for a matrix product")
    if a.dtype is FLOAT or b.dtype is FLOAT:
        return _in_doubles(a, b)
    return in_dtype(_in_doubles, dtype_of(a, b), a, b)


def _in_doubles(a: Any, b: Any) -> Any:
    if a.ndim == b.ndim == 1:
        result = primitives.total(rule("multiply", a, b), (0,))
    elif a.ndim + b.ndim == 3 and min(*a.shape, *b.shape) > 1 and max(a.size, b.size) > SMALL:
        matrix, vector = (a, b) if a.ndim == 2 else (b, a)
        result = primitives.matrix_vector_product(matrix, vector, on_the_left=a.ndim == 1)
    elif b.ndim == 1:
        result = _stacks(a, b[:, None])
        result = result.with_slots(result.slots[..., 0])
    elif a.ndim == 1:
        result = _stacks(a[None], b)
        result = result.with_slots(result.slots[..., 0, :])
    else:
        result = _stacks(a, b)
    return result


@numpy_function(np.dot)
def dot(a: Array, b: Array) -> Any:
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@numpy_function(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Any:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    lengths = [a.shape[axis] for axis in left]
    if lengths != [b.shape[axis] for axis in right]:
        raise ValueError("shape-mismatch for sum")
    a = a.transpose(*(axis for axis in range(a.ndim) if axis not in left), *left)
    b = b.transpose(*right, *(axis for axis in range(b.ndim) if axis not in right))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(left) :], math.prod(lengths)
    product = matmul(reshaped(a, math.prod(rows), depth), reshaped(b, depth, math.prod(columns)))
    return product.reshape(rows + columns)


@numpy_function(np.inner)
def inner(a: Array, b: Array, /) -> Any:
    return scalar_if_0d(tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@numpy_function(np.vdot)
def vdot(a: Array, b: Array, /) -> Any:
    return matmul(a.reshape(-1), b.reshape(-1))


@numpy_function(np.vecdot, np.linalg.vecdot)
def vecdot(a: Array, b: Array, /, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    return scalar_if_0d(matmul(a[..., None, :], b[..., None])[..., 0, 0])


@numpy_function(*if_present("matvec"))
def matvec(a: Array, b: Array, /) -> Any:
    return matmul(np.swapaxes(a, -2, -2), np.expand_dims(np.swapaxes(b, -1, -1), -1))[..., 0]


@numpy_function(*if_present("vecmat"))
def vecmat(a: Array, b: Array, /) -> Any:
    return matvec(np.matrix_transpose(b), a)


@numpy_function(np.outer)
def outer(a: Array, b: Array) -> Any:
    return a.reshape(-1, 1) * b.reshape(1, -1)


@numpy_function(np.kron)
def kron(a: Array, b: Array) -> Any:
    ndim = max(a.ndim, b.ndim)
    left, right = (1,) * (ndim - a.ndim) + a.shape, (1,) * (ndim - b.ndim) + b.shape
    a = a.reshape([each for length in left for each in (length, 1)])
    b = b.reshape([each for length in right for each in (1, length)])
    return scalar_if_0d((a * b).reshape(list(map(operator.mul, left, right))))


@numpy_function(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    np.cross(np.zeros(len(a)), np.zeros(len(b)))  # NumPy's own verdict on these lengths
    (a0, a1, a2), (b0, b1, b2) = (*a, 0)[:3], (*b, 0)[:3]
    if len(a) == len(b) == 2:
        return a0 * b1 - a1 * b0
    parts: Any = [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
    if parts[0].size < LONG_ROW or dtype_of(*parts) != FLOAT:
        return np.stack(parts, axisc)
    return np.moveaxis(stacked(parts), -1, axisc)


@numpy_function(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1)


@numpy_function(np.linalg.multi_dot)
def multi_dot(arrays: Arrays) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return np.dot(*arrays)
    first, *middle, last = arrays
    if {first.ndim, last.ndim} - {1, 2} or any(a.ndim != 2 for a in middle):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    sizes = [len(first) if first.ndim == 2 else 1, *map(len, arrays[1:]), math.prod(last.shape[1:])]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The cost of the product of ``arrays[i:j]``, and where to split it."""
        costs = (
            (cheapest(i, k)[0] + cheapest(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k)
            for k in range(i + 1, j)
        )
        return min(costs, default=(0, i))

    def product(i: int, j: int) -> Any:
        k = cheapest(i, j)[1]
        return arrays[i] if k == i else product(i, k) @ product(k, j)

    return product(0, len(arrays))
