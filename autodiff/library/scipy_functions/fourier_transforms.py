"""`scipy.fft`: NumPy's transforms under SciPy's signatures, and the cosine and sine transforms."""

from typing import Any

import numpy as np
from scipy import fft

from autodiff.library.numpy_functions import fft_module
from autodiff.library.numpy_functions.eigenproblems import Operand
from autodiff.library.numpy_functions.signatures import register
from autodiff.tracing.complex_values import COMPLEX, from_parts, parts_of

#: A transform sums ``2 x[j] cos(pi (j + a) (k + b) / m)`` or the same with sines. For each type,
#: these are ``2 a``, ``2 b``, and how much m exceeds the length.
_COSINE = {1: (0, 0, -1), 2: (1, 0, 0), 3: (0, 1, 0), 4: (1, 1, 0)}
_SINE = {1: (2, 2, 1), 2: (1, 2, 0), 3: (2, 1, 0), 4: (1, 1, 0)}
_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _symmetric(kind: int, x: Any, spectrum: Any, axes: tuple[int, ...]) -> Any:
    """SciPy computes half of a real array's spectrum, and fills the rest with the conjugates.

    So mirrored entries tie exactly in `argmax`, and the real ones lie below a branch cut.
    """
    if kind != fft_module.COMPLEX_TO_COMPLEX or x.dtype == COMPLEX:
        return spectrum
    places = np.arange(spectrum.size).reshape(spectrum.shape)
    mirrors = np.roll(np.flip(places, axes), 1, axes)
    length = spectrum.shape[axes[-1]]
    steps = fft_module.along(axes[-1], x.ndim, np.arange(length))
    is_computed = np.where(2 * steps % length, 2 * steps < length, places < mirrors)
    sources = np.where(is_computed, places, mirrors)
    real, imag = (part.ravel()[sources] for part in spectrum.parts())
    imag = np.where(places == mirrors, 0.0, imag)
    return from_parts(real, imag * np.where(is_computed, 1.0, -1.0))


def _one(
    kind: int,
    backward: bool,
    x: Operand,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    result = fft_module.along_one(kind, backward, x, n, axis, norm)
    return _symmetric(kind, x, result, (axis % x.ndim,))


def _two(
    kind: int,
    backward: bool,
    x: Operand,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return _many(kind, backward, x, s, axes, norm)


def _many(
    kind: int,
    backward: bool,
    x: Operand,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    wanted = fft_module.lengths_along(x, s, axes)
    return _symmetric(kind, x, fft_module.transform(kind, backward, x, wanted, norm), (*wanted,))


def _sums(
    is_sine: bool, inverse: bool, x: Any, type: int, axis: int, norm: Any, orthogonalize: Any
) -> Any:
    """Along one axis of a real array, as part of a Fourier transform of length ``2 m``."""
    a, b, excess = (_SINE if is_sine else _COSINE)[_INVERSE_TYPE[type] if inverse else type]
    places = np.arange(length := x.shape[axis])
    if not (m := length + excess):
        fft.dct(np.zeros(1), 1)  # SciPy's own error
    # A point on which the signal is mirrored counts once, where each of the others counts twice.
    in_once, out_once = ((2 * places + shift) % (2 * m) == 0 for shift in (a, b))
    share = np.sqrt(0.5) if (norm == "ortho" if orthogonalize is None else orthogonalize) else 1.0
    before = np.where(in_once, 1 / share, 2.0)
    before = before * np.exp(-0.5j * np.pi * b / m * places) if b else before
    after = np.where(out_once, share, 1.0) * fft_module.scale_for(norm, 2 * m, inverse)
    after = after * np.exp(-0.25j * np.pi * a / m * (2 * places + b)) * (1j if is_sine else 1)
    before, after = (fft_module.along(axis, x.ndim, weights) for weights in (before, after))
    spectrum = fft_module.along_one(fft_module.COMPLEX_TO_COMPLEX, False, x * before, 2 * m, axis)
    return (fft_module.resized(spectrum, {axis: length}) * after).real.copy()


def _sums_along_many(
    is_sine: bool,
    inverse: bool,
    x: Operand,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    if type not in _COSINE:
        raise ValueError("invalid DCT or DST type")
    wanted = fft_module.lengths_along(x, s, axes)
    lengths = {axis: x.shape[axis] if n is None else n for axis, n in wanted.items()}

    def of_real(part: Any) -> Any:
        part = fft_module.resized(part, lengths)
        for axis in lengths:
            part = _sums(is_sine, inverse, part, type, axis, norm, orthogonalize)
        return part

    real, imag = parts_of(x)
    with np.errstate(all="ignore"):
        return from_parts(of_real(real), of_real(imag)) if x.dtype == COMPLEX else of_real(real)


def _sums_along_one(
    is_sine: bool,
    inverse: bool,
    x: Operand,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    s = None if n is None else [0 if n == -1 else n]  # which means nothing here
    return _sums_along_many(is_sine, inverse, x, type, s, [axis], norm, orthogonalize=orthogonalize)


#: For each function, its implementation and the first arguments of that.
TRANSFORMS: dict[Any, tuple[Any, ...]] = {
    getattr(fft, name + suffix): (implementation, *kind)
    for name, kind in fft_module.KINDS.items()
    for suffix, implementation in (("", _one), ("2", _two), ("n", _many))
} | {
    getattr(fft, name + suffix): (implementation, "s" in name, name.startswith("i"))
    for name in ("dct", "idct", "dst", "idst")
    for suffix, implementation in (("", _sums_along_one), ("n", _sums_along_many))
}
for _function, _form in TRANSFORMS.items():
    register(_function, *_form)
