"""The curves of scipy.interpolate in one variable, at traced points or through traced values."""

import functools
from typing import Any

import numpy as np
from scipy import interpolate

from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    numpy_function,
    setting,
)
from autodiff.library.scipy_functions.common import everywhere, on_constants, real
from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.indexing import select
from autodiff.tracing.lifting import without_a_rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import implements_method
from autodiff.tracing.traced import holds_traced

#: A curve through traced values is a sum of one curve for each, which takes their count squared.
_MOST_VALUES = 2000


def _piece(knots: np.ndarray, x: Any, first: int, last: int) -> Any:
    """The number of the interval that holds each point, or of the nearest one."""
    return np.clip(np.searchsorted(knots, x, side="right") - 1, first, last)


def _rows(table: np.ndarray, indices: Any) -> Any:
    """``table[indices]``, as a matrix."""
    return select(table.reshape(len(table), -1), indices)


def _piecewise_polynomial(curve: Any, x: Any, nu: int) -> Any:
    curve = curve.derivative(nu) if nu else curve
    sign = 1.0 if curve.x[0] < curve.x[-1] else -1.0
    piece = _piece(sign * curve.x, sign * x, 0, len(curve.x) - 2)
    offset = x[:, None] - _rows(curve.x, piece)
    result = _rows(curve.c[0], piece)
    for coefficients in curve.c[1:]:
        result = result * offset + _rows(coefficients, piece)
    return result


def _spline(curve: Any, x: Any, nu: int) -> Any:
    """The sum over the B-splines that reach each point, by the recurrence of Cox and de Boor."""
    t, k = curve.t, curve.k
    start = _piece(t, x, k, len(t) - k - 2) - k
    basis: list[Any] = [1.0]
    # The distances to the knots from `start` on, of which the k-th begins the point's interval.
    offsets = {j: x[:, None] - _rows(t, start + j) for j in range(1, 2 * k + 1)}
    for degree in range(1, k + 1):
        widths = t[degree:] - t[:-degree]
        # Beyond a repeated knot, the nearest interval is empty, and SciPy gives zero there.
        reciprocals = np.divide(1.0, widths, out=np.zeros(len(widths)), where=widths > 0)
        lower, basis = basis, [0.0]
        for j, one in enumerate(lower, start=k + 1 - degree):
            share = one * _rows(reciprocals, start + j)
            if degree > k - nu:
                falling = rising = degree * share
            else:
                falling, rising = share * offsets[j + degree], share * offsets[j]
            basis[-1:] = basis[-1] - falling, rising
    terms = (one * _rows(curve.c, start + j) for j, one in enumerate(basis))
    return functools.reduce(np.add, terms)


def _evaluate(curve: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    """Call a PPoly or a BSpline."""
    is_spline = isinstance(curve, interpolate.BSpline)
    is_usual = not holds_traced([nu, extrapolate]) and curve.c.dtype.kind != "c" and nu >= 0
    if not is_usual or (is_spline and nu > curve.k):
        return without_a_rule(curve, (x, nu, extrapolate), {})
    extrapolate = curve.extrapolate if extrapolate is None else extrapolate
    ends = curve.t[[curve.k, -curve.k - 1]] if is_spline else curve.x[[0, -1]]
    x, trailing = real(x), curve.c.shape[1 if is_spline else 2 :]
    flat = x.reshape(-1)
    if extrapolate == "periodic":
        flat = ends[0] + np.remainder(flat - ends[0], ends[1] - ends[0])
    result = (_spline if is_spline else _piecewise_polynomial)(curve, flat, nu)
    defined = ~np.isnan(flat) if extrapolate else (flat >= ends.min()) & (flat <= ends.max())
    result = np.where(defined[:, None], result, np.nan).reshape(x.shape + trailing)
    return np.moveaxis(result, range(x.ndim), range(curve.axis, curve.axis + x.ndim))


for _class in (interpolate.PPoly, interpolate.BSpline):
    implements_method(_class, "__call__")(_evaluate)


@implements_method(interpolate.UnivariateSpline, "__call__")
def _call_fitted(curve: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    if ext is not None or curve.ext:
        return on_constants("UnivariateSpline with ext=", curve, x, nu, ext)
    knots, coefficients = curve.get_knots(), curve.get_coeffs()
    k = len(coefficients) - len(knots) + 1
    return _evaluate(interpolate.BSpline(np.pad(knots, k, "edge"), coefficients, k), x, nu)


@implements_method(interpolate.interp1d, "__call__")
def _call_interp1d(curve: Any, x: Any) -> Any:
    x, options = real(x), vars(curve)
    is_sound = np.isfinite(curve.y).all() and (np.diff(curve.x) > 0).all()
    if options["_kind"] not in ("linear", "spline") or not is_sound or curve.y.dtype.kind == "c":
        return on_constants("This kind of scipy.interpolate.interp1d", curve, x)
    spline = options.get("_spline") or interpolate.make_interp_spline(curve.x, options["_y"], 1)
    flat = x.reshape(-1)
    result = _evaluate(spline, flat, extrapolate=True)
    if not options["_extrapolate"]:
        below, above = flat[:, None] < curve.x[0], flat[:, None] > curve.x[-1]
        if curve.bounds_error and not everywhere(~(below | above)):
            raise ValueError("A value in x_new is outside the interpolation range.")
        result = np.where(below, options["_fill_value_below"], result)
        result = np.where(above, options["_fill_value_above"], result)
    axis = curve.axis % curve.y.ndim
    result = result.reshape(x.shape + curve.y.shape[:axis] + curve.y.shape[axis + 1 :])
    return np.moveaxis(result, range(x.ndim), range(axis, axis + x.ndim))


class _Combination:
    """Stands for a curve through traced values: the sum of `basis` curves, with those weights."""

    def __init__(self, basis: Any, weights: Any) -> None:
        self._basis, self._weights = basis, weights

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([args, *kwargs.values()]):
            return dispatch(self._basis, args, kwargs) @ self._weights
        return self._basis(*args, **kwargs) @ self._weights

    def derivative(self, nu: int = 1) -> "_Combination":
        return _Combination(self._basis.derivative(setting("nu", nu)), self._weights)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._basis, name):
            raise AttributeError(name)
        title = f"{type(self._basis).__name__}.{name}"
        refuse(f"{title} has no derivative rule in the curve's values.", GIVE_A_RULE, self._weights)


def _combination(make: Any, values: Any) -> _Combination:
    """The curve ``make(values)``, where that is linear in the values."""
    if values.ndim != 1 or len(values) > _MOST_VALUES:
        raise UnsupportedError(f"values of shape {values.shape}")
    if not everywhere(np.isfinite(values)):
        raise UnsupportedError("values that are not finite")
    return _Combination(make(np.eye(len(values))), real(values).copy())


def _homogeneous(bc_type: Any) -> Any:
    """A boundary condition, once it is known to add nothing to the curve."""
    if bc_type not in (None, "not-a-knot", "natural", "clamped"):
        raise UnsupportedError(f"bc_type={bc_type!r}")
    return bc_type


@numpy_function(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Array, *, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> _Combination:
    options = {"bc_type": _homogeneous(bc_type), "extrapolate": extrapolate}
    return _combination(functools.partial(interpolate.CubicSpline, x, **options), y)


@numpy_function(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any, y: Array, k: int = 3, t: Any = None, bc_type: Any = None
) -> _Combination:
    options = {"k": k, "t": t, "bc_type": _homogeneous(bc_type)}
    return _combination(functools.partial(interpolate.make_interp_spline, x, **options), y)


@numpy_function(interpolate.BSpline)
def b_spline(t: Any, c: Array, k: int, extrapolate: Any = True) -> _Combination:
    return _combination(lambda basis: interpolate.BSpline(t, basis, k, extrapolate), c)


@numpy_function(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Array,
    kind: Any = "linear",
    *,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> _Combination:
    if np.ndim(fill_value) or not (fill_value in ("extrapolate", 0) or np.isnan(fill_value)):
        raise UnsupportedError(f"fill_value={fill_value!r}")
    options = bounds_error, fill_value, assume_sorted
    return _combination(lambda basis: interpolate.interp1d(x, basis, kind, 0, True, *options), y)
