"""Eigenvalues, singular values, QR, least squares and norms, through NumPy's forms of them."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions import eigenproblems
from autodiff.library.numpy_functions.signatures import Array, UnsupportedError, numpy_function
from autodiff.library.scipy_functions.common import detached, real, require_finite
from autodiff.library.scipy_functions.linalg.shape_checks import matrix, symmetric
from autodiff.library.scipy_functions.linalg.solvers import substitute
from autodiff.tracing.complex_values import parts_of
from autodiff.tracing.lifting import recording_of, slots_in, traced


def _epsilon(*arrays: Any) -> float:
    """The precision of the LAPACK routine that SciPy chooses for these, which sets its cutoffs."""
    examples = [np.empty(0, one.dtype) for one in arrays]
    return float(np.finfo(linalg.get_lapack_funcs("gelsd", examples).dtype).eps)


@dataclass
class _ScipyVectors:
    """A callback that gives SciPy's own eigenvectors. Its inputs never have a derivative."""

    order: int
    dtype: type
    options: dict[str, Any]
    name: str = "scipy.linalg.eigh"
    signature: str = name

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        matrices = np.nan_to_num(inputs).view(self.dtype).reshape(-1, self.order, self.order)
        return linalg.eigh(*matrices, **self.options)[1].flatten().view(float)

    def apply_derivative(self, *args: Any) -> NoReturn:
        raise AssertionError("autodiff differentiated a constant: a bug")

    differentiated = apply_derivative


def scipys_vectors(matrices: list[Any], order: int, dtype: type, **options: Any) -> Any:
    """The doubles in SciPy's eigenvectors, from those in its matrices of this `dtype`.

    Each LAPACK driver has its own signs, and only running it tells them.
    """
    flat = detached(np.concatenate([one.reshape(-1) for one in matrices]))
    recording = recording_of([flat])
    assert recording is not None
    slots, call = slots_in(recording, flat), _ScipyVectors(order, dtype, options)
    numbers = call.evaluate(recording.peek(slots))
    return traced(recording, recording.call(call, slots, numbers) + np.arange(len(numbers)))


def _signed_like_scipy(vectors: Any, matrices: list[Any], **options: Any) -> Any:
    theirs = scipys_vectors(matrices, len(vectors), float, **options).reshape(vectors.shape)
    return vectors * np.copysign(1.0, detached(np.sum(vectors * theirs, axis=0)))


@numpy_function(linalg.eigh)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    matrices = [matrix(one, check_finite) for one in (a, b) if one is not None]
    options = {"lower": lower, "subset_by_index": subset_by_index, "driver": driver}
    linalg.eigh(*(np.eye(*one.shape) for one in matrices), **options)  # for SciPy's own errors
    first, last = (0, len(a) - 1) if subset_by_index is None else map(int, subset_by_index)
    reduced = symmetric(matrices[0], lower)
    if b is not None:
        # With B = L L' and y = L' v, the problem A v = w B v becomes inv(L) A inv(L') y = w y.
        factor = np.linalg.cholesky(matrices[1] if lower else matrices[1].T)
        reduced = substitute(factor, substitute(factor, reduced, False).T, False)
    if eigvals_only:
        return np.linalg.eigvalsh(reduced)[first : last + 1]
    values, vectors = (part[..., first : last + 1] for part in np.linalg.eigh(reduced))
    if b is not None:
        vectors = substitute(factor, vectors, True)
    elif driver == "evd" and lower:  # which is NumPy's, and ours
        return values, vectors
    options["subset_by_index"] = None if subset_by_index is None else (first, last)
    return values, _signed_like_scipy(vectors, matrices, **options)


def _eigensystem(a: Any) -> tuple[Any, Any]:
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise UnsupportedError("anything but one square matrix")
    require_finite(*parts_of(a))
    return eigenproblems.of_any(a)


@numpy_function(linalg.eig)
def eig(a: eigenproblems.Operand) -> Any:
    values, vectors = _eigensystem(a)
    return values, vectors().real if eigenproblems.are_real(a, values) else vectors()


@numpy_function(linalg.eigvals)
def eigvals(a: eigenproblems.Operand) -> Any:
    return _eigensystem(a)[0]


@numpy_function(linalg.svd)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    a = matrix(a, check_finite)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@numpy_function(linalg.qr)
def qr(
    a: Array,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    *,
    check_finite: bool = True,
) -> Any:
    a = matrix(a, check_finite)
    if mode == "r":
        r = np.linalg.qr(a, mode="r")
        return (np.vstack([r, np.zeros((len(a) - len(r), a.shape[1]))]),)
    if mode not in ("full", "economic"):
        raise UnsupportedError(f"mode={mode!r}")
    return tuple(np.linalg.qr(a, mode="complete" if mode == "full" else "reduced"))


@numpy_function(linalg.lstsq)
def lstsq(
    a: Array,
    b: Array,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    cond = _epsilon(a, b) if cond is None else cond
    a, b = matrix(a, check_finite), real(b)
    if b.ndim > 2:
        raise UnsupportedError(f"a right-hand side of shape {b.shape}")
    if check_finite:
        require_finite(b)
    x, residues, rank, s = np.linalg.lstsq(a, b, rcond=cond)
    if not residues.size:
        # What stands for no residues depends on SciPy's release, and on the shapes alone.
        residues = linalg.lstsq(np.zeros(a.shape), np.zeros(b.shape))[1]
    elif b.ndim == 1:
        residues = residues[0]
    return x, residues, rank.astype(int), s


@numpy_function(linalg.pinv)
def pinv(a: Array, *, rtol: float | None = None, check_finite: bool = True) -> Any:
    a, epsilon = matrix(a, check_finite), _epsilon(a)
    return np.linalg.pinv(a, max(a.shape) * epsilon if rtol is None else rtol)


@numpy_function(linalg.pinvh)
def pinvh(
    a: Array, *, rtol: float | None = None, lower: bool = True, check_finite: bool = True
) -> Any:
    """SciPy's Python goes through eigenvectors, which have no derivative where values repeat."""
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise UnsupportedError(f"shape {a.shape}")
    cutoff = len(a) * _epsilon(a) if rtol is None else rtol
    a = matrix(a, check_finite)
    return np.linalg.pinv(a if lower else a.T, cutoff, hermitian=True)


@numpy_function(linalg.norm)
def norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    if check_finite:
        require_finite(a)
    if a.ndim != 1 or not a.size or ord not in (None, 2) or axis is not None or keepdims:
        return np.linalg.norm(a, ord, axis, keepdims)
    # This case goes to BLAS in SciPy, where the squares neither overflow nor underflow.
    largest = detached(np.max(abs(a)))
    if ((largest > 0) & (largest < 1e-100)) | ((largest > 1e100) & (largest < np.inf)):
        return largest * np.linalg.norm(a / largest)
    return np.linalg.norm(a)  # whose square is smooth at zero
