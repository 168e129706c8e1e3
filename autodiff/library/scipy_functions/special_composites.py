"""The functions of scipy.special that are not ufuncs."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special
from scipy.special import _ufuncs as sc

from autodiff.library.numpy_functions.reductions import by_halves, merged_first
from autodiff.library.scipy_functions.common import (
    choose,
    detached,
    everywhere,
    on_constants,
    real,
    require_constant,
)
from autodiff.tracing import primitives, ufuncs
from autodiff.tracing.lifting import dtype_of, has_derivative, lift
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements
from autodiff.tracing.tracers import Tracer

#: Up to this many terms, ``logaddexp`` takes fewer instructions than shifting by the maximum.
_FEW = 4


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _peak(a: Any, axes: tuple[int, ...]) -> Any:
    """The maximum with its axes kept, as a shift that cancels out of the result."""
    if not a.size:
        return np.max(np.empty(a.shape), axes, keepdims=True)  # or NumPy's own error
    return detached(np.max(a, axes, keepdims=True))


def _finite_or_zero(value: Any) -> Any:
    return np.where(np.isfinite(value), value, 0.0)


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, b = real(a), None if b is None else real(b)
    shape = (a.shape if b is None else np.broadcast_shapes(a.shape, b.shape)) or (1,)
    if not math.prod(shape):
        return special.logsumexp(np.empty(shape), axis, None, keepdims, return_sign)
    a, axes = a if a.shape == shape else np.broadcast_to(a, shape), _axes(axis, len(shape))
    if b is None and not return_sign and math.prod(shape[axis] for axis in axes) <= _FEW:
        result = by_halves(np.logaddexp, merged_first(a, axes))
        return np.expand_dims(result, axes) if keepdims else result

    with np.errstate(all="ignore"):
        shift = _finite_or_zero(_peak(a if b is None else choose(b == 0, -np.inf, a), axes))
        shifted = a - shift
        terms = np.exp(shifted)
    if b is not None:
        # A weight of zero silences any term, and yet has a derivative.
        terms = primitives.rule("times_log", b, terms, 0.0)
    total = np.sum(terms, axes, keepdims=keepdims)
    # Beside the greatest term, the total has rounded away digits of the lesser ones. A result near
    # zero consists of those, so they are summed apart. Nothing of this is differentiated.
    lesser = np.sum(primitives.rule("where", shifted, terms, 0.0), axes, keepdims=keepdims)
    if b is None:
        lost = np.where(total < 2, lesser - (total - 1), 0.0)  # otherwise the greatest may be tied
    else:
        greatest = np.sum(primitives.rule("where", shifted, 0.0, terms), axes, keepdims=keepdims)
        lost = (lesser - (total - greatest)) / total
        lost = np.where(abs(lost) < 1e-8, lost, 0.0)  # otherwise the terms have cancelled
    result = np.log(abs(total) if return_sign else total) + detached(lost)
    result = result + shift.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


def _wraps_below_peak(x: Any, axis: Any) -> bool:
    """SciPy subtracts the maximum in the dtype of `x`, which may be one of integers."""
    x = lift(x)
    if not isinstance(x, Tracer) or x.dtype.kind not in "iu":
        return False
    return not ufuncs.fits(real(x) - _peak(real(x), _axes(axis, x.ndim)), x.dtype)


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    if _wraps_below_peak(x, axis):
        return on_constants("scipy.special.softmax", special.softmax, x, axis)
    x = real(x)
    axes = _axes(axis, x.ndim)
    terms = np.exp(x - _peak(x, axes))
    return terms * (1 / np.sum(terms, axes, keepdims=True))  # one division for each sum


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    if _wraps_below_peak(x, axis):
        return on_constants("scipy.special.log_softmax", special.log_softmax, x, axis)
    x = real(x)
    axes = _axes(axis, x.ndim)
    shifted = x - _finite_or_zero(_peak(x, axes))
    return shifted - np.log(np.sum(np.exp(shifted), axes, keepdims=True))


if hasattr(special, "softplus"):  # since SciPy 1.15

    @implements(special.softplus)
    def softplus(x: Any, **options: Any) -> Any:
        return ufuncs.call(np.logaddexp, 0.0, x, **options)


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    n, x = real(n), real(x)
    require_constant("scipy.special.polygamma", "order", n)
    higher = (-1.0) ** (n + 1) * sc.gamma(n + 1) * sc._zeta(n + 1, x)
    return np.where(n == 0, sc.psi(x), higher)


@implements(special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    """SciPy's result is complex. Ours is real, and so has the same real and imaginary parts."""
    if not any(has_derivative(lift(one)) for one in (z, k, tol)):
        return on_constants("scipy.special.lambertw", special.lambertw, z, k, tol)
    x, branch, tolerance = real(z), np.trunc(real(k)), real(tol)
    require_constant("scipy.special.lambertw", "branch", real(k))
    require_constant("scipy.special.lambertw", "tolerance", tolerance)
    is_real = ~(x <= -1 / math.e) & ((branch == 0) | (branch == -1) & ~(x >= 0))
    if not everywhere(is_real):
        refuse(
            "scipy.special.lambertw can be differentiated only where it is real.",
            "That is branch 0 above -1/e, and branch -1 between -1/e and 0.",
            x,
        )
    return primitives.rule("lambertw", x, branch, tolerance)


@implements(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    require_constant("scipy.special.multigammaln", "dimension", real(d))
    a = real(a)
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError("d should be a positive integer (dimension)")
    d = int(d)
    if not everywhere(~(a <= 0.5 * (d - 1))):
        raise ValueError(f"condition a > 0.5 * (d-1) ({0.5 * (d - 1)}) not met")
    terms = sc.gammaln(a[..., None] - np.arange(d) / 2)
    return np.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)


@implements(special.factorial)
def factorial(n: Any, exact: bool = False, **options: Any) -> Any:
    if exact or options:
        return on_constants("scipy.special.factorial", special.factorial, n, exact, **options)
    special.factorial(np.zeros(1, dtype_of(lift(n))))  # SciPy takes only some dtypes
    n = real(n)
    return np.where(n < 0, 0.0, sc.gamma(n + 1))[()]


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact or repetition:
        options = {"exact": exact, "repetition": repetition}
        return on_constants("scipy.special.comb", special.comb, N, k, **options)
    N, k = real(N), real(k)
    return np.where((k <= N) & (N >= 0) & (k >= 0), sc.binom(N, k), 0.0)[()]
