"""The operators of sparse matrices. Either operand may be ours or SciPy's, and one may be full."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.library.scipy_functions.common import is_constant, real
from autodiff.library.scipy_functions.sparse.traced_sparse import (
    TracedSparse,
    as_sparse,
    in_class_of,
    is_sparse,
    pattern_data,
    unsupported,
)
from autodiff.tracing.tracers import Tracer, extends

Operator = Callable[[Any, Any], Any]


def _operand(value: Any) -> Any:
    return as_sparse(value) if is_sparse(value) else real(value)


def _model(operation: Operator, *operands: Any) -> Any:
    """What SciPy gives for empty matrices and arrays of ones, or the error that it raises."""
    return operation(*(a.model() if is_sparse(a) else np.ones(a.shape) for a in operands))


def _is_older_class(matrix: TracedSparse) -> bool:
    """Whether its ``*`` and ``**`` are those of matrices."""
    return issubclass(matrix.kind, sparse.spmatrix)


def _scaled(matrix: TracedSparse, factor: Any) -> TracedSparse:
    return matrix.with_entries(matrix.triplets.entries * factor)


def _sum(operation: Operator, left: Any, right: Any) -> Any:
    a, b = _operand(left), _operand(right)
    if is_sparse(a) and is_sparse(b):
        model, b = _model(operation, a, b), b if operation is operator.add else _scaled(b, -1.0)
        return in_class_of(model, a.matrix().plus(b.matrix()))
    if not (b if is_sparse(a) else a).ndim:
        if not is_constant(b if is_sparse(a) else a, 0.0):
            unsupported("the sum with a number")
        return a.copy() if is_sparse(a) else _scaled(b, operation(0.0, 1.0))
    model = _model(operation, a, b)
    if sparse.issparse(model):
        unsupported("the sum with a full array in this format")
    return in_class_of(model, operation(*(x.toarray() if is_sparse(x) else x for x in (a, b))))


def add(left: Any, right: Any) -> Any:
    return _sum(operator.add, left, right)


def subtract(left: Any, right: Any) -> Any:
    return _sum(operator.sub, left, right)


def matmul(left: Any, right: Any) -> Any:
    a, b = _operand(left), _operand(right)
    if not (a.ndim and b.ndim):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if a.ndim > 2 or b.ndim > 2:
        unsupported("the product with a stack")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"matmul: dimension mismatch between {a.shape} and {b.shape}")
    if is_sparse(a) and is_sparse(b):
        product = a.matrix().times(b.matrix())
        return in_class_of(_model(operator.matmul, a, b), product)
    if is_sparse(a):
        full = a.triplets.times_columns(b if b.ndim == 2 else b[:, None])
    else:
        transposed = b.triplets.T if b.ndim == 2 else b.triplets
        full = transposed.times_columns(a.T if a.ndim == 2 else a[:, None]).T
    return full.reshape(a.shape[:-1] + b.shape[1:])[()]


def multiply(left: Any, right: Any) -> Any:
    """Entry by entry. `left` is sparse."""
    a, b = as_sparse(left), _operand(right)
    if not b.ndim:
        return _scaled(a, b)
    model = _model(lambda a, b: a.multiply(b), a, b)
    if (
        not sparse.issparse(model)
        or model.shape != a.shape
        or (is_sparse(b) and b.shape != a.shape)
    ):
        unsupported(f"the elementwise product of shapes {a.shape} and {b.shape}")
    if is_sparse(b):
        return in_class_of(model, a.matrix().elementwise(b.matrix()))
    rows, columns, entries, shape = a.triplets
    factors = np.broadcast_to(b, shape)[rows, columns]
    return in_class_of(model, a.triplets.with_entries(entries * factors))


def star(left: Any, right: Any) -> Any:
    """``left * right``, whose meaning the first sparse operand decides."""
    a, b = _operand(left), _operand(right)
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    return matmul(a, b) if _is_older_class(matrix) and other.ndim else multiply(matrix, other)


def dot(left: Any, right: Any) -> Any:
    return matmul(left, other) if (other := _operand(right)).ndim else multiply(left, other)


def divide(left: Any, right: Any) -> Any:
    if is_sparse(right):
        unsupported("division by a sparse matrix")
    return multiply(left, 1 / real(right))


def power(left: Any, right: Any) -> Any:
    """Entry by entry. A power that is not positive would show which zeros are stored."""
    exponent = None if is_sparse(left) and is_sparse(right) else real(right)
    if not is_sparse(left) or exponent is None or exponent.ndim or isinstance(exponent, Tracer):
        unsupported("a power that is not a constant number")
    if not exponent > 0:
        unsupported(f"the power {exponent}")
    (matrix := as_sparse(left)).sum_duplicates()
    return matrix.with_entries(matrix.triplets.entries ** float(exponent))


def double_star(left: Any, right: Any) -> Any:
    """``left ** right``"""
    if is_sparse(right):
        unsupported("being an exponent")
    if not _is_older_class(matrix := as_sparse(left)):
        return power(matrix, right)
    if not isinstance(count := pattern_data(right), (int, np.integer)) or count < 1:
        unsupported(f"the power {count}")
    return matrix.copy() if count == 1 else matmul(double_star(matrix, count - 1), matrix)


def _reflected(operation: Operator) -> Operator:
    return lambda right, left: operation(left, right)


#: By the name of the method.
METHODS: dict[str, Operator] = {"dot": dot, "multiply": multiply, "power": power}
for _name, _operation in {
    "add": add, "sub": subtract, "mul": star, "matmul": matmul, "truediv": divide,
    "pow": double_star,
}.items():  # fmt: skip
    METHODS |= {f"__{_name}__": _operation, f"__r{_name}__": _reflected(_operation)}
for _name, _method in METHODS.items():
    setattr(TracedSparse, _name, _method)


@extends(TracedSparse)
class _OtherOperators:
    def __neg__(self: Any) -> TracedSparse:
        return _scaled(self, -1.0)

    def __abs__(self: Any) -> TracedSparse:
        self.sum_duplicates()
        return self.with_entries(abs(self.triplets.entries))

    def __imul__(self: Any, other: Any) -> Any:
        if (factor := _operand(other)).ndim:
            return NotImplemented
        if isinstance(entries := self.triplets.entries, Tracer):
            entries *= factor
        elif self.is_shared:
            unsupported("scaling in place while it shares its entries")
        else:
            self.triplets = self.triplets.with_entries(entries * factor)
        return self

    def __itruediv__(self: Any, other: Any) -> Any:
        return NotImplemented if is_sparse(other) else self.__imul__(1 / real(other))

    def _add_in_place(self: Any, other: Any, operation: Operator = add) -> Any:
        """Only the formats that are made for assignment do this in place."""
        if self.format != "lil":
            return NotImplemented
        self.triplets = as_sparse(operation(self, other)).triplets
        return self

    __iadd__ = _add_in_place

    def __isub__(self: Any, other: Any) -> Any:
        return self._add_in_place(other, subtract)
