"""`scipy.linalg` on complex matrices."""

import functools
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.complex_forms import complex_linalg
from autodiff.library.complex_forms.admission import (
    AnyArray,
    admit,
    admit_registered,
    call_on_parts,
    complex_function,
    refuse_call,
)
from autodiff.library.complex_forms.linear_maps import admit_with, by_parts
from autodiff.library.numpy_functions.signatures import UnsupportedError
from autodiff.library.scipy_functions.common import require_finite
from autodiff.library.scipy_functions.linalg.factorisations import scipys_vectors
from autodiff.tracing.complex_values import part_of_each

#: The root of a singular matrix has only half its digits.
_MISMATCH = 1e-6


def _square(a: Any, check_finite: bool = False) -> Any:
    """SciPy's releases differ in what they make of anything but one square matrix."""
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise UnsupportedError("anything but one square matrix")
    if check_finite:
        require_finite(a.real, a.imag)
    return a


@complex_function(linalg.expm)
def expm(A: AnyArray) -> Any:
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise UnsupportedError("anything but square matrices")
    return complex_linalg.through_doubled(linalg.expm, A)


def _off_the_cut(function: Any, a: Any) -> Any:
    """With a negative eigenvalue, the doubled matrix may have a real root that doubles nothing."""
    real = call_on_parts(function, complex_linalg.doubled(_square(a)))
    result = complex_linalg.from_pairs(real[:, ::2])
    if np.max(abs(complex_linalg.doubled(result) - real)) > _MISMATCH * np.max(abs(real)):
        refuse_call(function, " at a matrix with a negative eigenvalue", a)
    return result


@complex_function(linalg.sqrtm)
def sqrtm(A: AnyArray) -> Any:
    return _off_the_cut(linalg.sqrtm, A)


@complex_function(linalg.logm)
def logm(A: AnyArray) -> Any:
    return _off_the_cut(linalg.logm, A)


@complex_function(linalg.solve)
def solve(a: AnyArray, b: AnyArray, *, check_finite: bool = True) -> Any:
    if b.ndim not in (1, 2):
        raise UnsupportedError("a stack of right-hand sides")
    if check_finite:
        require_finite(b.real, b.imag)
    return complex_linalg.solve(_square(a, check_finite), b)


@complex_function(linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: AnyArray, b: AnyArray, *, check_finite: bool = True) -> Any:
    """The doubled matrix is banded too. Each column becomes two, which start a row apart."""
    if ab.ndim != 2 or b.ndim not in (1, 2) or not b.size:
        raise UnsupportedError("a stack or an empty array")
    real, imag = part_of_each(ab, 0), part_of_each(ab, 1)
    first, second = (
        np.stack(pair, 1).reshape(2 * len(ab), -1) for pair in ((real, imag), (-imag, real))
    )
    bands = np.stack([np.pad(first, ((1, 0), (0, 0))), np.pad(second, ((0, 1), (0, 0)))], -1)
    x = call_on_parts(
        linalg.solve_banded,
        tuple(2 * width + 1 for width in l_and_u),
        bands.reshape(len(bands), -1),
        complex_linalg.as_pairs(b.reshape(len(b), -1)),
        check_finite=check_finite,
    )
    return complex_linalg.from_pairs(x).reshape(b.shape)


@complex_function(linalg.toeplitz)
def toeplitz(c: AnyArray, r: AnyArray = None) -> Any:
    real = functools.partial(call_on_parts, linalg.toeplitz)
    return by_parts(real, c, c.conj() if r is None else r)


@complex_function(linalg.inv)
def inv(a: AnyArray, *, check_finite: bool = True) -> Any:
    return complex_linalg.inv(_square(a, check_finite))


@complex_function(linalg.det)
def det(a: AnyArray, *, check_finite: bool = True) -> Any:
    return complex_linalg.det(_square(a, check_finite))


@complex_function(linalg.norm)
def norm(a: AnyArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    require_finite(a.real, a.imag)
    return complex_linalg.norm(a, ord, axis, keepdims)


@complex_function(linalg.svdvals)
def svdvals(a: AnyArray) -> Any:
    require_finite(a.real, a.imag)
    return complex_linalg.svdvals(a)


@complex_function(linalg.eigvalsh)
def eigvalsh(
    a: AnyArray, *, lower: bool = True, check_finite: bool = True, subset_by_index: Any = None
) -> Any:
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index}
    return eigh(a, eigvals_only=True, **options)


@complex_function(linalg.eigh)
def eigh(
    a: AnyArray,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    options = {"lower": lower, "subset_by_index": subset_by_index, "driver": driver}
    linalg.eigh(np.eye(len(_square(a, check_finite))), **options)  # for SciPy's own errors
    first, last = (0, len(a) - 1) if subset_by_index is None else map(int, subset_by_index)
    whole = complex_linalg.eigh(a, "L" if lower else "U")
    values, vectors = (part[..., first : last + 1] for part in whole)
    if eigvals_only:
        return values
    if driver == "evd":  # which is NumPy's, and ours
        return values, vectors
    options["subset_by_index"] = None if subset_by_index is None else (first, last)
    theirs = scipys_vectors([a.copy().view(float)], len(a), complex, **options)
    overlap = np.sum(vectors.conj() * theirs.view(complex).reshape(vectors.shape), 0)
    return values, vectors * np.where(overlap.real < 0, -1.0, 1.0)


admit(
    linalg.block_diag,
    lambda *arrs: by_parts(functools.partial(call_on_parts, linalg.block_diag), *arrs),
)
admit_with(by_parts, {linalg.circulant: "C", linalg.hankel: "C R"})
admit_registered(linalg.eig, linalg.eigvals)
