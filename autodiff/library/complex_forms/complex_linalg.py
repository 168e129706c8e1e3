"""`np.linalg` on complex matrices.

Most of it works on the real matrix of twice the order that acts on pairs as the complex one acts on
numbers. Sums, products and inverses of those are again such matrices.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.library.complex_forms.admission import (
    AnyArray,
    admit_registered,
    call_on_parts,
    complex_function,
    refuse_call,
)
from autodiff.library.numpy_functions import eigenproblems
from autodiff.library.numpy_functions.signatures import UnsupportedError
from autodiff.library.numpy_functions.stacks import matrices
from autodiff.tracing.complex_values import COMPLEX, from_parts, part_of_each
from autodiff.tracing.primitives import root_of_squares
from autodiff.tracing.ufuncs import holds_everywhere

_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))
_EighResult = type(np.linalg.eigh(np.empty((0, 0))))


def as_pairs(a: Any) -> Any:
    """A real matrix in which each row of `a` is two: its real part, and its imaginary part."""
    parts = np.stack([part_of_each(a, 0), part_of_each(a, 1)], -2)
    return parts.reshape(*a.shape[:-2], 2 * a.shape[-2], a.shape[-1])


def from_pairs(a: Any) -> Any:
    return from_parts(a[..., ::2, :], a[..., 1::2, :])


def doubled(a: Any) -> Any:
    """The real matrix in which each entry ``x + iy`` is the block ``[[x, -y], [y, x]]``."""
    real, imag = part_of_each(a, 0), part_of_each(a, 1)
    blocks = np.stack([np.stack([real, -imag], -1), np.stack([imag, real], -1)], -3)
    return blocks.reshape(*a.shape[:-2], 2 * a.shape[-2], 2 * a.shape[-1])


def through_doubled(function: Callable[..., Any], a: Any, *settings: Any) -> Any:
    return from_pairs(call_on_parts(function, doubled(a), *settings)[..., ::2])


def hermitian(a: Any, lower: bool) -> Any:
    """The matrix that LAPACK takes one triangle of `a` for."""
    strict = np.tri(a.shape[-1], k=-1, dtype=bool)
    strict = strict if lower else strict.T
    real, imag = a.real, np.where(strict, a.imag, 0.0)
    return from_parts(np.where(strict.T, real.mT, real), imag - imag.mT)


@complex_function(np.linalg.solve)
def solve(a: AnyArray, b: AnyArray) -> Any:
    matrices(a.real, square=True)
    columns = b[:, None] if b.ndim == 1 else b
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} are not aligned")
    if a.dtype == COMPLEX:
        result = from_pairs(np.linalg.solve(doubled(a), as_pairs(columns)))
    else:
        both = np.linalg.solve(a, np.concatenate([columns.real, columns.imag], -1))
        result = from_parts(*np.split(both, 2, -1))
    return result[..., 0] if b.ndim == 1 else result


@complex_function(np.linalg.inv)
def inv(a: AnyArray) -> Any:
    return solve(a, np.eye(matrices(a.real, square=True).shape[-1]))


@complex_function(np.linalg.pinv)
def pinv(a: AnyArray, rcond: Any = None) -> Any:
    matrices(a.real)
    return through_doubled(np.linalg.pinv, a, rcond)


@complex_function(np.linalg.lstsq)
def lstsq(a: AnyArray, b: AnyArray, rcond: Any = None) -> tuple[Any, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b) or not (a.size and b.size):
        np.linalg.lstsq(np.zeros(a.shape), np.zeros(b.shape))  # NumPy's own error
        raise UnsupportedError("an empty array")
    rcond = np.finfo(float).eps * max(a.shape) if rcond is None else rcond
    columns = as_pairs(b[:, None] if b.ndim == 1 else b)
    x, residuals, rank, values = np.linalg.lstsq(doubled(a), columns, rcond)
    return from_pairs(x)[:, 0] if b.ndim == 1 else from_pairs(x), residuals, rank // 2, values[::2]


@complex_function(np.linalg.cholesky)
def cholesky(a: AnyArray, /, *, upper: bool = False) -> Any:
    matrices(a.real, square=True)
    lower = through_doubled(np.linalg.cholesky, hermitian(a, not upper))
    return lower.mT.conj() if upper else lower


def _largest_first(a: Any) -> tuple[Any, Any]:
    """`a` with the row of its largest entry swapped to the top, and whether that was another."""
    place = np.argmax(np.max(abs(a.real) + abs(a.imag), -1), -1, keepdims=True)
    is_chosen = (np.arange(a.shape[-2]) == place)[..., None]
    top = np.sum(np.where(is_chosen, a, 0.0), -2, keepdims=True)
    rest = np.where(is_chosen[..., 1:, :], a[..., :1, :], a[..., 1:, :])
    return np.concatenate([top, rest], -2), place[..., 0] != 0


def _factors_of_determinant(a: Any) -> list[Any]:
    """By elimination with complete pivoting, down to order two.

    The small pivots of a nearly singular matrix come last, and no multiplier exceeds about one. So
    the derivatives stay accurate there, as those from an inverse would not.
    """
    factors = []
    while a.shape[-1] > 2:
        a, rows_differ = _largest_first(a)
        a, columns_differ = _largest_first(a.mT)
        pivot = a[..., 0, 0]
        if not holds_everywhere(pivot != 0):
            refuse_call(
                np.linalg.det, " at a matrix whose rank is three or more below its order", a
            )
        factors.append(np.where(rows_differ ^ columns_differ, -pivot, pivot))
        a = a[..., 1:, 1:] - a[..., 1:, :1] / a[..., :1, :1] * a[..., :1, 1:]
    if a.shape[-1] == 1:
        return [+a[..., 0, 0]]
    return [*factors, a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]]


@complex_function(np.linalg.det)
def det(a: AnyArray) -> Any:
    if not matrices(a.real, square=True).size:
        return np.linalg.det(np.empty(a.shape, complex))
    return np.prod(np.stack(_factors_of_determinant(a)), 0)


@complex_function(np.linalg.slogdet)
def slogdet(a: AnyArray) -> Any:
    if not matrices(a.real, square=True).size:
        return np.linalg.slogdet(np.empty(a.shape, complex))
    # The determinant of the last two rows is a product, which has to stay in range.
    largest = np.max(abs(a.real) + abs(a.imag), (-2, -1), keepdims=True)
    exponent = np.where((largest > 0) & np.isfinite(largest), np.rint(np.log2(largest)), 0.0)
    factors = np.stack(_factors_of_determinant(a * np.exp2(-exponent)))
    taken_out = exponent[..., 0, 0] * (a.shape[-1] * np.log(2))
    return _SlogdetResult(np.prod(np.sign(factors), 0), np.sum(np.log(abs(factors)), 0) + taken_out)


@complex_function(np.linalg.eigh)
def eigh(a: AnyArray, UPLO: Any = "L") -> Any:
    if not matrices(a.real, square=True).size or UPLO.upper() not in ("L", "U"):
        return np.linalg.eigh(np.zeros(a.shape, complex), UPLO)
    upper = UPLO.upper() == "U"
    return _EighResult(*eigenproblems.of_hermitian(hermitian(a, not upper), upper=upper))


@complex_function(np.linalg.eigvalsh)
def eigvalsh(a: AnyArray, UPLO: Any = "L") -> Any:
    return eigh(a, UPLO)[0]


@complex_function(np.linalg.svdvals)
def svdvals(x: AnyArray, /) -> Any:
    """They are the largest eigenvalues of ``[[0, x], [x.H, 0]]``."""
    *stack, rows, columns = matrices(x.real).shape
    lower = np.pad(x, [(0, 0)] * len(stack) + [(columns, 0), (0, rows)])
    return abs(eigvalsh(lower)[..., ::-1][..., : min(rows, columns)])


@complex_function(np.linalg.svd)
def svd(a: AnyArray, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    if compute_uv:
        refuse_call(np.linalg.svd, ", unless compute_uv=False", a)
    return svdvals(a)


@complex_function(np.linalg.norm)
def norm(x: AnyArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    np.linalg.norm(np.ones((1,) * x.ndim), ord, axis)  # NumPy's own errors
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if ord in (None, "fro", "f") or (ord == 2 and len(axes) == 1):
        return root_of_squares(np.sum(x.real * x.real + x.imag * x.imag, axes, keepdims=keepdims))
    if len(axes) == 1 or ord not in (2, -2, "nuc"):
        return np.linalg.norm(abs(x), ord, axis, keepdims)
    if not x.size:
        raise UnsupportedError("an empty matrix")
    values = svdvals(np.moveaxis(x, axes, (-2, -1)))
    result = np.sum(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1][()]
    return np.expand_dims(result, axes) if keepdims else result


@complex_function(np.linalg.matrix_norm)
def matrix_norm(x: AnyArray, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@complex_function(np.linalg.vector_norm)
def vector_norm(x: AnyArray, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord == 2:
        return root_of_squares(np.sum(x.real * x.real + x.imag * x.imag, axis, keepdims=keepdims))
    return np.linalg.vector_norm(abs(x), axis=axis, keepdims=keepdims, ord=ord)


admit_registered(np.linalg.eig, np.linalg.eigvals, np.roots)
