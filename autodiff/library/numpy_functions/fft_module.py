"""`numpy.fft`. Every transform is one instruction, with some padding and weights around it."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.library.numpy_functions.as_written import record_as_written
from autodiff.library.numpy_functions.eigenproblems import Operand
from autodiff.library.numpy_functions.signatures import UnsupportedError, as_tracer, register
from autodiff.tracing import primitives
from autodiff.tracing.complex_values import COMPLEX, from_parts, parts_of

#: What a transform takes and gives. Half a spectrum is that of a real signal.
COMPLEX_TO_COMPLEX, REAL_TO_HALF, HALF_TO_REAL = range(3)
#: For the name of each transform along one axis: its kind, and whether it is a backward one.
KINDS = {
    "fft": (COMPLEX_TO_COMPLEX, False), "ifft": (COMPLEX_TO_COMPLEX, True),
    "rfft": (REAL_TO_HALF, False), "irfft": (HALF_TO_REAL, True),
    "hfft": (HALF_TO_REAL, False), "ihfft": (REAL_TO_HALF, True),
}  # fmt: skip


def scale_for(norm: Any, size: int, backward: bool) -> float:
    if norm == "ortho":
        return 1 / math.sqrt(size)
    if norm not in (None, "backward", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return 1 / size if backward != (norm == "forward") else 1.0


def lengths_along(x: Any, s: Any, axes: Any) -> dict[int, int | None]:
    """The length that is asked for along each axis to transform, if one is."""
    s = s if s is None else [operator.index(n) for n in np.atleast_1d(s)]
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = [normalize_axis_index(axis, x.ndim) for axis in np.atleast_1d(axes).tolist()]
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if len(set(axes)) < max(len(axes), 1) or not x.size:
        raise UnsupportedError("no axes, repeated axes or an empty array")
    if s is None:
        return dict.fromkeys(axes)
    return {axis: x.shape[axis] if n == -1 else n for axis, n in zip(axes, s, strict=True)}


def resized(x: Any, lengths: dict[int, int]) -> Any:
    """`x` cut, or padded with zeros, to these lengths along some axes."""
    if (shortest := min(lengths.values())) < 1:
        raise ValueError(f"Invalid number of FFT data points ({shortest}) specified.")
    if all(x.shape[axis] == n for axis, n in lengths.items()):
        return x
    x = x[tuple(slice(lengths.get(axis)) for axis in range(x.ndim))]
    return np.pad(x, [(0, lengths.get(axis, n) - n) for axis, n in enumerate(x.shape)])


def along(axis: int, ndim: int, vector: np.ndarray) -> np.ndarray:
    return vector.reshape(-1, *[1] * (ndim - axis - 1))


def _is_own_mirror(length: int) -> np.ndarray:
    """Which frequencies are their own negatives."""
    return 2 * np.arange(length) % length == 0


def transform(kind: int, backward: bool, x: Any, wanted: dict[int, Any], norm: Any) -> Any:
    """Along the axes of `wanted`. The last of those is the one that a real transform halves."""
    last = [*wanted][-1]
    lengths = {axis: x.shape[axis] if n is None else n for axis, n in wanted.items()}
    if kind == HALF_TO_REAL and wanted[last] is None:
        lengths[last] = 2 * (x.shape[last] - 1)
    if kind == HALF_TO_REAL and wanted[last] == 0:  # which is an error in NumPy, but not in SciPy
        raise UnsupportedError("a length of zero")
    if kind == REAL_TO_HALF and x.dtype == COMPLEX:
        raise TypeError("A real transform needs a real array.")
    parts, half = parts_of(x)[: 1 + (x.dtype == COMPLEX)], lengths[last] // 2 + 1
    if kind == HALF_TO_REAL:  # Each frequency stands for its mirror too, whose term is conjugate.
        count = min(half, x.shape[last])
        weights = along(
            last, x.ndim, np.where(_is_own_mirror(max(lengths[last], 1)), 1, 2.0)[:count]
        )
        parts = tuple(resized(part, {last: count}) * weights for part in parts)
    stacked: Any = np.stack([as_tracer(resized(part, lengths), *parts) for part in parts])
    scale = scale_for(norm, math.prod(lengths.values()), backward)
    count = 1 if kind == HALF_TO_REAL else 2
    result = primitives.fourier(stacked, [*lengths][::-1], scale, backward=backward, count=count)
    if kind == HALF_TO_REAL:
        return result[0]
    if kind == COMPLEX_TO_COMPLEX:
        return from_parts(*result)
    real, imag = result[(slice(None),) * (1 + last) + (slice(half),)]
    # These are real by symmetry. Rounding would leave them on either side of a branch cut.
    mirrors = [
        along(axis, x.ndim, _is_own_mirror(n)[: real.shape[axis]]) for axis, n in lengths.items()
    ]
    return from_parts(real, np.where(functools.reduce(np.logical_and, mirrors), 0.0, imag))


def along_one(
    kind: int, backward: bool, a: Operand, n: Any = None, axis: int = -1, norm: Any = None
) -> Any:
    wanted = dict.fromkeys(lengths_along(a, None, [axis]), n if n is None else operator.index(n))
    return transform(kind, backward, a, wanted, norm)


def along_two(
    kind: int, backward: bool, a: Operand, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Any:
    return along_many(kind, backward, a, s, axes, norm)


def along_many(
    kind: int, backward: bool, a: Operand, s: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    return transform(kind, backward, a, lengths_along(a, s, axes), norm)


def ihfft(a: Operand, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    """NumPy's is a conjugate, so its real entries lie below a branch cut. SciPy's do not."""
    opposite = {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)
    return along_one(REAL_TO_HALF, False, a, n, axis, opposite).conj()


register(np.fft.ihfft, ihfft)
TRANSFORMS: list[Any] = [np.fft.ihfft]
for _name, _kind in KINDS.items():
    for _suffix, _implementation in (("", along_one), ("2", along_two), ("n", along_many)):
        if (_function := getattr(np.fft, _name + _suffix, None)) and _function not in TRANSFORMS:
            register(_function, _implementation, *_kind)
            TRANSFORMS.append(_function)
record_as_written(np.fft.fftshift, np.fft.ifftshift)
