"""The methods of SciPy's own sparse matrices, where they are given a traced value."""

import functools
from typing import Any, NoReturn

from scipy import sparse

from autodiff.library.scipy_functions.common import any_has_derivative
from autodiff.library.scipy_functions.sparse.sparse_arithmetic import METHODS
from autodiff.library.scipy_functions.sparse.traced_sparse import pattern_data
from autodiff.tracing.complex_values import holds_complex, parts_of
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements_method
from autodiff.tracing.traced import TracedObject, holds_traced


def _refuse_to_change(matrix: Any, *operands: Any) -> NoReturn:
    refuse(
        f"A traced value cannot be written into a constant {type(matrix).__name__}.",
        "Make a new one, as in A = A * s, or assemble a coo_array((entries, (rows, columns))).",
    )


def _assign(matrix: Any, key: Any, value: Any) -> None:
    if any_has_derivative(value):
        _refuse_to_change(matrix)
    matrix[pattern_data(key)] = pattern_data(value)


def _augmented(name: str, matrix: Any, other: Any) -> Any:
    """``+=`` and ``-=`` make a new matrix, except in the formats that are made for assignment."""
    return (_refuse_to_change if matrix.format in ("lil", "dok") else METHODS[name])(matrix, other)


def _scaling(name: str, matrix: Any, other: Any) -> Any:
    """``*=`` and ``/=`` with a number change the matrix itself."""
    return (METHODS[name] if getattr(other, "ndim", 1) else _refuse_to_change)(matrix, other)


def _product(name: str, matrix: Any, other: Any) -> Any:
    """A product with a dense array, in which either may be complex."""
    if isinstance(other, TracedObject) or not holds_complex([matrix.dtype, other]):
        return METHODS[name](matrix, other)
    factors = (matrix.real, matrix.imag) if matrix.dtype.kind == "c" else (matrix,)
    terms = [
        1j ** (j + k) * _with_any(name, factor.astype(float), part)
        for j, factor in enumerate(factors)
        for k, part in enumerate(parts_of(other)[: 1 + holds_complex([other])])
    ]
    return sum(terms[1:], terms[0])


def _with_any(name: str, matrix: Any, other: Any) -> Any:
    return METHODS[name](matrix, other) if holds_traced([other]) else getattr(matrix, name)(other)


_PRODUCTS = {
    name: functools.partial(_product, name) for name in ("dot", "__matmul__", "__rmatmul__")
}
for _class in (sparse.sparray, sparse.spmatrix):
    for _name, _method in (METHODS | _PRODUCTS).items():
        implements_method(_class, _name)(_method)
    implements_method(_class, "__setitem__")(_assign)
    for _name, _in_place in (
        ("add", _augmented), ("sub", _augmented), ("mul", _scaling), ("truediv", _scaling),
    ):  # fmt: skip
        implements_method(_class, f"__i{_name}__")(functools.partial(_in_place, f"__{_name}__"))
