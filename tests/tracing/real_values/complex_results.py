"""Calls on real operands whose results may be complex, or come by way of complex numbers."""

import numpy as np
from hypothesis import strategies as st
from numpy_cases.complex_cases import split
from scipy import fft, linalg, signal, special
from tracing.real_values.cases import Case, example

BLOCK, SQUARE = example(3, 4, 5), st.integers(1, 6).map(lambda n: example(n, n))
AXIS, NORM = st.integers(-3, 2), st.sampled_from([None, "backward", "ortho", "forward"])
LENGTH = st.sampled_from([None, 1, 2, 3, 7, 0])
SHAPE = st.sampled_from([None, (2, 7), (-1, 3)])
AXES = st.sampled_from([(0, 1), (2, 0), (-1, -2)])
TYPE, MODE = st.integers(1, 4), st.sampled_from(["full", "same", "valid"])


def joined(result, *args, **kwargs):
    """One array for both parts, since the error of either is relative to the larger."""
    return np.stack(split(result)) if np.iscomplexobj(result) else result


def as_projections(result, a):
    """Rounding may choose the phase of an eigenvector."""
    values, vectors = result
    return joined(values), joined(vectors[:, None] * vectors.conj())


def has_sure_eigenvalues(a):
    """Otherwise rounding decides their order, or whether they are real."""
    a = np.asarray(a, float)
    values = np.linalg.eigvals(a)
    gaps = abs(values - values[:, None]) + np.diag(np.full(len(a), np.inf))
    return gaps.min() > 1e-4 * abs(a).max()


def transforms(module):
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        yield Case(getattr(module, name), BLOCK, LENGTH, AXIS, NORM)
        for many in (getattr(module, name + suffix, None) for suffix in "2n"):
            yield from [Case(many, BLOCK, SHAPE, AXES, NORM)] if many else []


def trigonometric_transforms():
    for name in ("dct", "idct", "dst", "idst"):
        options = {"norm": NORM, "orthogonalize": st.sampled_from([None, False, True])}
        yield Case(getattr(fft, name), BLOCK, TYPE, LENGTH, AXIS, **options)
        yield Case(getattr(fft, name + "n"), BLOCK, TYPE, SHAPE, AXES, **options)


_NORMWISE = {"normwise": True, "finite": True, "decades": 100, "canonical": joined}
_EIGEN = _NORMWISE | {"requires": has_sure_eigenvalues}
CASES = [
    *(
        case.where(**_NORMWISE)
        for case in (*transforms(np.fft), *transforms(fft), *trigonometric_transforms())
    ),
    *(Case(shift, BLOCK, st.none() | AXIS) for shift in (np.fft.fftshift, np.fft.ifftshift)),
    *(Case(module.eigvals, SQUARE).where(**_EIGEN) for module in (np.linalg, linalg)),
    *(
        Case(module.eig, SQUARE).where(**_EIGEN | {"canonical": as_projections})
        for module in (np.linalg, linalg)
    ),
    Case(np.roots, example(5)).where(**_NORMWISE | {"decades": 3}),
    Case(special.wofz, example(6)).where(canonical=joined),
    Case(special.voigt_profile, example(6), abs(example(6)), abs(example(2, 1))),
    *(
        Case(f, example(900), example(800, seed=1), MODE).where(
            name="long convolution", **_NORMWISE
        )
        for f in (signal.fftconvolve, signal.oaconvolve)
    ),
]
