"""Values and integrals of piecewise polynomials and of splines in one variable."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from autodiff.interception.hook import hooked
from autodiff.library.numpy_functions.as_written import recorded
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    numpy_function,
    setting,
)
from autodiff.library.scipy_functions.bases import (
    b_splines,
    clamped,
    combined,
    for_entries,
    hats,
    picked,
    piece_of,
)
from autodiff.library.scipy_functions.common import everywhere, real
from autodiff.library.scipy_functions.interpolate.holders import field, holder_method
from autodiff.library.scipy_functions.windows import is_finite
from autodiff.tracing.python_floats import as_float
from autodiff.tracing.tracers import FLOAT

#: Whether `splev` with ``ext=3`` holds a derivative at its value at the end, or extrapolates it.
_CLAMPS_DERIVATIVES = interpolate.splev(2.0, ([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 0, 0], 2), 1, 3) == 2
_EXTENSIONS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


def _called(
    curve: Any, x: Any, extrapolate: Any, ends: tuple[Any, Any], at: Callable[[Any], Any]
) -> Any:
    """What a PPoly and a BSpline do before and after they find the values `at` some points."""
    extrapolate = curve.extrapolate if extrapolate is None else extrapolate
    x, (start, stop) = real(x), ends
    flat = x.reshape(-1)
    if extrapolate == "periodic":
        flat = start + np.remainder(flat - start, stop - start)
    result = at(flat)
    if extrapolate:
        defined = ~np.isnan(flat)
    else:
        defined = (flat >= np.minimum(start, stop)) & (flat <= np.maximum(start, stop))
    result = np.where(for_entries(defined, result.ndim - 1), result, np.nan)
    result = result.reshape(x.shape + result.shape[1:])
    return np.moveaxis(result, range(x.ndim), range(curve.axis, curve.axis + x.ndim))


def _horner(coefficients: Any, offsets: Any) -> Any:
    result, *rest = coefficients
    for one in rest:
        result = result * for_entries(offsets, one.ndim - offsets.ndim) + one
    return result


def _times_each(factors: list[float], c: Any) -> Any:
    return c * for_entries(np.array(factors), c.ndim - 1)


def _primitives(c: Any) -> Any:
    """The coefficients of the integral of each piece, from its own breakpoint."""
    powers = [1 / power for power in range(len(c), 0, -1)]
    return np.concatenate([_times_each(powers, c), np.zeros((1, *c.shape[1:]))])


@holder_method(interpolate.PPoly, "__call__", operands=1)
def _polynomial_at(curve: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    c, knots = real(field(curve, "c")), field(curve, "x")
    if nu >= len(c):
        c = np.zeros((1, *c.shape[1:]))
    elif nu:
        c = _times_each([math.perm(power, nu) for power in range(len(c) - 1, nu - 1, -1)], c[:-nu])

    def at(x: Any) -> Any:
        rising = (knots, x) if knots[0] <= knots[-1] else (-knots, -x)
        piece = piece_of(*rising, 0, len(knots) - 2)
        return _horner([picked(row, piece) for row in c], x - picked(knots, piece))

    return _called(curve, x, extrapolate, (knots[0], knots[-1]), at)


@holder_method(interpolate.PPoly, "antiderivative", operands=0)
def _antiderivative(curve: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return hooked(curve.derivative)(-nu)
    c, knots = real(field(curve, "c")), field(curve, "x")
    for _ in range(nu):
        c = _primitives(c)
        starts = np.cumsum(_horner(c[:, :-1], np.diff(knots[:-1])), 0)
        c = np.concatenate([c[:-1], np.concatenate([c[-1, :1], starts])[None]])
    extrapolate = curve.extrapolate != "periodic" and curve.extrapolate
    return hooked(curve.construct_fast)(c, knots, extrapolate, curve.axis)


def _periodic_integral(a: Any, b: Any, ends: tuple[Any, Any], between: Callable[..., Any]) -> Any:
    start, stop = ends
    (before, a), (after, b) = (np.divmod(one - start, stop - start) for one in (a, b))
    return (after - before) * between(start, stop) + between(start + a, start + b)


@holder_method(interpolate.PPoly, "integrate", operands=2)
def _polynomial_integral(curve: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    c, knots = _primitives(real(field(curve, "c"))), field(curve, "x")
    if not knots[0] <= knots[-1]:
        raise UnsupportedError("falling breakpoints")
    extrapolate = curve.extrapolate if extrapolate is None else extrapolate
    a, b, numbers = real(a).reshape(()), real(b).reshape(()), np.arange(len(knots) - 1)

    def up_to(x: Any) -> Any:
        """The part of each piece's integral that lies before `x`."""
        piece = piece_of(knots, x, 0, numbers[-1])
        reach = np.where(numbers == piece, x - knots[:-1], (numbers < piece) * np.diff(knots))
        return _horner(c, reach)

    def between(a: Any, b: Any) -> Any:
        return np.sum(up_to(b) - up_to(a), 0)

    if extrapolate == "periodic":
        return _periodic_integral(a, b, (knots[0], knots[-1]), between)[...]
    is_outside = (np.minimum(a, b) < knots[0]) | (np.maximum(a, b) > knots[-1])
    return np.where(is_outside & (not extrapolate), np.nan, between(a, b))[...]


def spline_at(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    """At a vector of points. Beyond the ends, the nearest piece goes on."""
    return combined(c, [b_splines(t, k, x, nu)])


@holder_method(interpolate.BSpline, "__call__", operands=1)
def _spline_called(curve: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not 0 <= nu <= curve.k:
        raise UnsupportedError(f"nu={nu}")
    t, c, k = field(curve, "t"), field(curve, "c"), curve.k
    return _called(curve, x, extrapolate, (t[k], t[-k - 1]), lambda x: spline_at(t, c, k, x, nu))


def _integral(t: Any, c: Any, k: int, a: Any, b: Any, extrapolate: Any) -> Any:
    """From the antiderivative, whose coefficients are the running sums of the B-splines' areas."""
    ends, areas = (t[k], t[-k - 1]), (t[k + 1 :] - t[: -k - 1]) / (k + 1)
    sums = np.cumsum(real(c)[: len(areas)] * for_entries(areas, c.ndim - 1), 0)
    knots = np.concatenate([t[:1], t, t[-1:]])
    sums = np.concatenate([np.zeros((1, *c.shape[1:])), sums])

    def between(a: Any, b: Any) -> Any:
        return np.diff(spline_at(knots, sums, k + 1, np.stack([a, b])), axis=0)[0]

    a, b = real(a).reshape(()), real(b).reshape(())
    if extrapolate == "periodic":
        return _periodic_integral(a, b, ends, between)
    return between(a, b) if extrapolate else between(clamped(a, *ends), clamped(b, *ends))


@holder_method(interpolate.BSpline, "integrate", operands=2)
def _spline_integral(curve: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = curve.extrapolate if extrapolate is None else extrapolate
    t, c, k = field(curve, "t"), field(curve, "c"), curve.k
    if not extrapolate and c.ndim > 1 and (np.maximum(a, b) < t[k] or np.minimum(a, b) > t[-k - 1]):
        raise UnsupportedError("limits that are both beyond one end")
    return _integral(t, c, k, a, b, extrapolate)[...]


def _unpacked(tck: Any) -> tuple[Any, Any, int]:
    """Knots, coefficients with one column for each coordinate of a curve in space, and degree."""
    t, c, k = real(tck[0]), real(tck[1]).T, setting("k", tck[2])
    if t.ndim != 1 or c.ndim not in (1, 2) or not k < len(t) - k - 1 <= len(c):
        raise UnsupportedError(f"knots of shape {t.shape} and coefficients of shape {c.T.shape}")
    return t, c, k


@numpy_function(interpolate.splev)
def splev(x: Array, tck: Given, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if field(tck, "c").ndim > 1 or ext != 0:
            raise ValueError("splev takes a BSpline only if its values are scalars, and ext is 0")
        return _spline_called(tck, x, der, True)
    t, c, k = _unpacked(tck)
    if not (0 <= der <= k and ext in range(4) and x.size):
        raise ValueError(f"splev needs points, 0 <= der={der} <= k={k}, and ext={ext} from 0 to 3")
    flat, start, stop = real(x).reshape(-1), t[k], t[-k - 1]
    is_outside = (flat < start) | (flat > stop)
    if ext == 2 and not everywhere(~is_outside):
        raise ValueError("Found x value not in the domain")
    if ext == 3 and (not der or _CLAMPS_DERIVATIVES):
        flat = clamped(flat, start, stop)
    result = spline_at(t, c, k, flat, der).T
    if ext == 1:
        result = np.where(is_outside, 0.0, result)
    return result.reshape(x.shape) if c.ndim == 1 else [row.reshape(x.shape) for row in result]


@numpy_function(interpolate.splint)
def splint(a: Array, b: Array, tck: Given) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if field(tck, "c").ndim > 1:
            raise ValueError("splint takes a BSpline only if its values are scalars")
        return _spline_integral(tck, a, b, False)
    t, c, k = _unpacked(tck)
    result = _integral(t, c, k, a, b, False)
    return as_float(result) if c.ndim == 1 else list(map(as_float, result))


def _tck_of(curve: Any) -> tuple[Any, Any, int]:
    knots, coefficients = curve.get_knots(), curve.get_coeffs()
    k = len(coefficients) - len(knots) + 1
    return np.pad(knots, k, "edge"), coefficients, k


@holder_method(interpolate.UnivariateSpline, "__call__", operands=1)
def _fitted_at(curve: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    if not (x := real(x)).size:
        return np.zeros(0)
    return splev(x, _tck_of(curve), nu, curve.ext if ext is None else _EXTENSIONS.get(ext, ext))


@holder_method(interpolate.UnivariateSpline, "integral", operands=2)
def _fitted_integral(curve: Any, a: Any, b: Any) -> Any:
    return splint(a, b, _tck_of(curve))


@holder_method(interpolate.interp1d, "__call__", operands=1)
def _interp1d_at(curve: Any, x: Any) -> Any:
    """SciPy's Python would do, but it fills the ends under a mask, whose count is guarded."""
    options, nodes, values = vars(curve), curve.x, field(curve, "y")
    is_usual = options["_kind"] in ("linear", "spline") and nodes.dtype == values.dtype == FLOAT
    if not (is_usual and len(nodes) > 1 and is_finite(values) and everywhere(np.diff(nodes) > 0)):
        return recorded(interpolate.interp1d.__call__, curve, x)
    x, axis = real(x), curve.axis % values.ndim
    flat = x.reshape(-1)
    if options["_kind"] == "linear":
        result = combined(options["_y"], [hats(nodes, flat)])
    else:
        result = _spline_called(options["_spline"], flat, extrapolate=True)
    if not options["_extrapolate"]:
        below, above = flat[:, None] < nodes[0], flat[:, None] > nodes[-1]
        if curve.bounds_error and not everywhere(~(below | above)):
            raise ValueError("A value in x_new is outside the interpolation range.")
        result = np.where(below, options["_fill_value_below"], result)
        result = np.where(above, options["_fill_value_above"], result)
    result = result.reshape(x.shape + values.shape[:axis] + values.shape[axis + 1 :])
    return np.moveaxis(result, range(x.ndim), range(axis, axis + x.ndim))
