"""Making a sparse matrix from traced entries, from diagonals, or from other matrices."""

import functools
import inspect
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.library.scipy_functions.common import any_has_derivative, real
from autodiff.library.scipy_functions.sparse.traced_sparse import (
    TracedSparse,
    as_sparse,
    in_class_of,
    is_sparse,
    pattern_data,
    rearranged,
    unsupported,
)
from autodiff.library.scipy_functions.sparse.triplets import Triplets
from autodiff.tracing.dtypes import NARROW
from autodiff.tracing.lifting import map_leaves, without_a_rule
from autodiff.tracing.registry import Function, implements
from autodiff.tracing.tracers import Tracer


def _refuse_if_narrow(value: Any) -> None:
    if isinstance(value, Tracer) and value.dtype in NARROW:
        unsupported(f"entries of {value.dtype}")


def _register(original: Any, implementation: Function) -> None:
    """Where nothing has a derivative the matrix is SciPy's own, with which anything can be done."""

    @implements(original)
    @functools.wraps(implementation)
    def construct(*args: Any, **kwargs: Any) -> Any:
        if not any_has_derivative([*args, *kwargs.values()]):
            return without_a_rule(original, args, kwargs)
        map_leaves(_refuse_if_narrow, [*args, *kwargs.values()])
        return implementation(original, *args, **kwargs)


def _moving(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that only moves the entries of its first argument."""
    first, *rest = args or [kwargs.pop(next(iter(inspect.signature(original).parameters)))]
    rest, options = pattern_data(rest), {name: pattern_data(kwargs[name]) for name in kwargs}
    return rearranged(lambda numbers: original(numbers, *rest, **options), first)


def _from_indices(kind: Any, data: Any, indices: list[Any], shape: Any) -> TracedSparse:
    """From ``(data, (rows, columns))`` or ``(data, indices, indptr)``, which SciPy checks."""
    numbers, is_compressed = np.arange(data.size, dtype=float).reshape(data.shape), len(indices) > 1
    model = (kind if is_compressed else sparse.coo_array)((numbers, *indices), shape=shape)
    if is_compressed:
        model.check_format()
    if model.ndim > 2:
        unsupported("more than two axes")
    triplets = Triplets.of(model.tocoo(), data if model.nnz == data.size else data[: model.nnz])
    if is_compressed:
        matrix = TracedSparse(kind, model.shape, triplets, is_literal=model.has_canonical_format)
        matrix.is_shared = True
        return matrix
    family = sparse.coo_matrix if issubclass(kind, sparse.spmatrix) else sparse.coo_array
    return TracedSparse(family, model.shape, triplets, is_literal=True).asformat(kind._format)


def _construct(
    kind: Any, /, arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False
) -> Any:
    shape = pattern_data(shape)
    if dtype is not None and np.dtype(dtype) != np.dtype(float):
        unsupported(f"dtype={np.dtype(dtype)}")
    if is_sparse(arg1):
        if shape not in (None, arg1.shape):
            unsupported("another shape=")
        source = as_sparse(arg1).asformat(kind._format, copy)
        if source is arg1 or source.is_shared:
            return source.sharing(kind, source.shape, source.triplets)
        return TracedSparse(kind, source.shape, source.triplets, is_literal=source.is_literal)
    if not isinstance(arg1, tuple):
        return rearranged(lambda numbers: kind(numbers, shape=shape), real(arg1))
    data, indices = real(arg1[0]), pattern_data([*arg1[1:]])
    if kind._format in ("coo", "csr", "csc"):
        return _from_indices(kind, data.copy() if copy else data, indices, shape)
    return rearranged(lambda numbers: kind((numbers, *indices), shape=shape), data)


def _kron(original: Any, /, A: Any, B: Any, format: str | None = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    model = original(a.model(), b.model()).asformat(format)
    return in_class_of(model, a.matrix().kronecker(b.matrix()))


def _kronsum(original: Any, /, A: Any, B: Any, format: str | None = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    model = original(a.model(), b.model()).asformat(format)
    inner, outer = (as_sparse(sparse.eye_array(each.shape[0])).matrix() for each in (a, b))
    return in_class_of(model, outer.kronecker(a.matrix()).plus(b.matrix().kronecker(inner)))


for _format in ("bsr", "coo", "csc", "csr", "dia", "lil"):
    for _family in ("array", "matrix"):
        _register(getattr(sparse, f"{_format}_{_family}"), _construct)
for _function in (
    sparse.block_array, sparse.block_diag, sparse.bmat, sparse.diags, sparse.diags_array,
    sparse.hstack, sparse.spdiags, sparse.tril, sparse.triu, sparse.vstack,
):  # fmt: skip
    _register(_function, _moving)
_register(sparse.kron, _kron)
_register(sparse.kronsum, _kronsum)
