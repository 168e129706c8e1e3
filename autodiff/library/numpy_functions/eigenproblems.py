"""Eigenvalues and eigenvectors that may be complex, and the roots of polynomials."""

from typing import Annotated, Any

import numpy as np

from autodiff.library.numpy_functions.signatures import UnsupportedError, as_float, numpy_function
from autodiff.library.numpy_functions.stacks import matrices, raise_if
from autodiff.tape.operations import Op
from autodiff.tracing import linear_algebra, repeated_values
from autodiff.tracing.complex_values import COMPLEX, from_parts, lift_any
from autodiff.tracing.dtypes import is_narrow
from autodiff.tracing.lifting import has_derivative
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import refuse

_EigResult = type(np.linalg.eig(np.empty((0, 0))))
#: Whether NumPy gives real arrays for a real matrix whose eigenvalues are all real.
_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"
#: Two values repeat if rounding the matrix by this share could close the gap between them.
_ROUNDING = 1e-13
#: A vector's phase follows its entry that LAPACK keeps real only if that is larger than this.
_FAINT = 1e-4


def _wide(value: Any) -> Any:
    if is_narrow(value := lift_any(value)):
        raise UnsupportedError(f"dtype {value.dtype}")
    return value


#: A traced value, which may be complex.
Operand = Annotated[Any, _wide]


def _with_fixed_phase(vectors: Any, entries: Any) -> Any:
    """Each column is turned so that its one of the `entries`, which is real, stays real."""
    is_clear = abs(entries.real) > _FAINT
    slope = np.where(is_clear, entries.imag / np.where(is_clear, entries.real, 1.0), 0.0)
    cosine = 1 / np.sqrt(1 + slope * slope)
    return vectors * from_parts(cosine, -slope * cosine)


def of_hermitian(a: Any, *, upper: bool) -> tuple[Any, Any]:
    """The eigenvalues and eigenvectors of complex Hermitian matrices."""
    (values, _), parts, _, failed = linear_algebra.eigensystem(
        Op.COMPLEX_EIGH, a.real, a.imag, upper=upper
    )
    raise_if(failed, "Eigenvalues did not converge")
    repeated_values.watch(np.concatenate([a.real, a.imag], -1), values, *parts)
    vectors = from_parts(*parts)
    return values, _with_fixed_phase(
        vectors, vectors[..., -1:, :] if upper else vectors[..., :1, :]
    )


def _size(parts: list[Any]) -> Any:
    """Roughly the absolute values, from one part or both."""
    return sum(map(abs, parts[1:]), abs(parts[0]))


def _are_repeated(parts: list[Any], values: Any, vectors: Any, inverse: Any) -> Any:
    """Which values lie so near to another that rounding may be all that parts them.

    How far rounding moves a value is bounded by its entry on the diagonal of ``|inv(V)| |A| |V|``.
    That grows without limit as a matrix nears one that lacks a full set of eigenvectors.
    """
    matrix, right, left = (_size(one) for one in (parts, vectors, inverse))
    reach = _ROUNDING * np.sum(left * (matrix @ right).mT, -1)
    reach = reach + 0.1 * _ROUNDING * np.max(_size(values), -1, keepdims=True)
    gaps = _size([part[..., None] - part[..., None, :] for part in values])
    # A value's own reach says nothing of its distance from those that it does not repeat.
    are_apart = gaps > np.fmin(reach[..., None], reach[..., None, :])
    return ~np.all(are_apart | np.eye(reach.shape[-1], dtype=bool), -1)


def _scale_into_range(parts: list[Any]) -> Any:
    """A power of two for each matrix, which is one unless its size is extreme.

    LAPACK would scale such a matrix itself, but some releases fail to scale the values back.
    """
    largest = np.max(_size(parts), (-2, -1))[..., None]
    is_tiny = (largest > 0) & (largest < 1e-100)
    return np.where(largest > 1e100, 2.0**-640, np.where(is_tiny, 2.0**640, 1.0))


def of_any(a: Any) -> tuple[Any, Any]:
    """The complex eigenvalues of matrices that are not empty, and a function for the vectors."""
    parts = [a.real, a.imag] if a.dtype == COMPLEX else [matrices(a)]
    op = Op.COMPLEX_EIG if a.dtype == COMPLEX else Op.EIG
    with np.errstate(all="ignore"):
        scale = _scale_into_range(parts)
        parts = [part * scale[..., None] for part in parts]
    values, right, left, failed = linear_algebra.eigensystem(op, *parts)
    raise_if(failed, "Array must not contain infs or NaNs, and its eigenvalues must converge")
    with np.errstate(all="ignore"):
        repeats = _are_repeated(parts, values, right, left)
    repeated_values.watch_general(np.concatenate(parts, -1), repeats, values, right)
    if a.dtype != COMPLEX:  # A real value stays real, where rounding would give it a slope.
        values[1] = rule("where", values[1], values[1], 0.0)

    def vectors() -> Any:
        # LAPACK gives each a length of one, and makes one of its largest entries real.
        sizes = np.where(right[1] == 0, abs(right[0]), 0.0)
        is_chosen = np.arange(a.shape[-1])[:, None] == np.argmax(sizes, -2, keepdims=True)
        whole = from_parts(*right)
        turned = _with_fixed_phase(whole, np.sum(np.where(is_chosen, whole, 0), -2, keepdims=True))
        return turned * (1 / np.linalg.norm(whole, axis=-2, keepdims=True))

    return from_parts(*(part / scale for part in values)), vectors


def are_real(a: Any, values: Any) -> bool:
    """Whether a matrix and all its eigenvalues are. This is guarded."""
    return a.dtype != COMPLEX and not np.any(values.imag)


@numpy_function(np.linalg.eig)
def eig(a: Operand) -> Any:
    if not matrices(a.real, square=True).size:
        return np.linalg.eig(np.zeros(a.shape, a.dtype))
    values, vectors = of_any(a)
    if _MAY_BE_REAL and are_real(a, values):
        return _EigResult(values.real, vectors().real)
    return _EigResult(values, vectors())


@numpy_function(np.linalg.eigvals)
def eigvals(a: Operand) -> Any:
    if not matrices(a.real, square=True).size:
        return np.linalg.eigvals(np.zeros(a.shape, a.dtype))
    values, _ = of_any(a)
    return values.real if _MAY_BE_REAL and are_real(a, values) else values


def _without_zeros(coefficients: Any, end: int) -> Any:
    """NumPy drops the zeros at an end, and with them the roots that they would move."""
    while len(coefficients) and (last := coefficients[end]) == 0:
        if has_derivative(last):
            refuse(
                "numpy.roots cannot be differentiated where the first or last coefficient is zero.",
                "Move off that point, or take the eigenvalues of the companion matrix.",
                last,
            )
        coefficients = coefficients[:-1] if end else coefficients[1:]
    return coefficients


@numpy_function(np.roots)
def roots(p: Operand) -> Any:
    if p.ndim > 1:
        raise ValueError("Input must be a rank-1 array.")
    p = _without_zeros((p if p.dtype == COMPLEX else as_float(p)).reshape(-1), 0)
    kept = _without_zeros(p, -1)
    zeros, degree = np.zeros(len(p) - len(kept)), len(kept) - 1
    if degree < 1:
        return zeros
    companion = np.concatenate([(-kept[1:] / kept[0])[None], np.eye(degree - 1, degree)])
    values = eigvals(companion)
    return np.concatenate([values.real if are_real(p, values) else values, zeros])
