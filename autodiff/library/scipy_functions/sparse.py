"""A constant sparse matrix times a traced vector or matrix."""

import functools
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from autodiff.library.questions import answer_as_plain
from autodiff.library.scipy_functions.common import real
from autodiff.tracing import primitives
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements_method


def _product(matrix: Any, x: Any) -> Any:
    x = real(x)
    if not x.ndim:
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if x.ndim > 2 or matrix.ndim > 2:
        _refuse("product with a stack", matrix, x)
    if matrix.shape[-1] != len(x):
        raise ValueError(f"matmul: dimension mismatch between {matrix.shape} and {x.shape}")
    entries, shape = matrix.tocoo(), matrix.shape[:-1] + x.shape[1:]
    if not entries.nnz or not x.size:
        return primitives.zeros(x.recording, shape)
    columns = x.reshape(len(x), -1)
    width = columns.shape[1]

    def places(rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64)[:, None] * width + np.arange(width)

    terms = primitives.gather(columns.reshape(-1), places(entries.col).reshape(-1))
    terms = terms * np.repeat(real(entries.data), width)
    result = primitives.scatter_add(terms, places(entries.row), int(np.prod(shape)))
    return result.reshape(shape)[()]


def _from_the_left(matrix: Any, x: Any) -> Any:
    return _product(matrix.T, real(x).T).T


def _refuse(operation: str, matrix: Any, *others: Any, **options: Any) -> NoReturn:
    refuse(
        f"The {operation} of a {type(matrix).__name__} and a traced value has no derivative rule.",
        "Multiply the sparse matrix by the vector first, as in rho * (W @ x), or use W.toarray().",
        *others,
    )


def _unless_scalar(product: Any, matrix: Any, x: Any) -> Any:
    """``dot``, and the ``*`` of the older classes, scale the matrix if they get a scalar."""
    return product(matrix, x) if np.ndim(x) else _refuse("elementwise product", matrix, x)


answer_as_plain(sparse.issparse, sparse.isspmatrix)

_ELEMENTWISE = {"add": "sum", "sub": "difference", "truediv": "quotient", "pow": "power"}
for _class in (sparse.sparray, sparse.spmatrix):
    implements_method(_class, "__matmul__")(_product)
    implements_method(_class, "__rmatmul__")(_from_the_left)
    implements_method(_class, "dot")(functools.partial(_unless_scalar, _product))
    for _name, _operation in _ELEMENTWISE.items():
        _names = f"__{_name}__", f"__r{_name}__", f"__i{_name}__"
        implements_method(_class, *_names)(functools.partial(_refuse, _operation))
implements_method(sparse.spmatrix, "__mul__")(functools.partial(_unless_scalar, _product))
implements_method(sparse.spmatrix, "__rmul__")(functools.partial(_unless_scalar, _from_the_left))
implements_method(sparse.sparray, "__mul__", "__rmul__")(
    functools.partial(_refuse, "elementwise product")
)
