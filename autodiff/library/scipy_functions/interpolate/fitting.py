"""Splines through traced values, where the knots do not depend on those values.

SciPy fits zeros first, which checks the arguments and gives the knots. The coefficients then solve
a linear system, with a row for each value.
"""

import functools
from typing import Any

import numpy as np
from scipy import interpolate, linalg
from scipy.sparse.linalg import spsolve

from autodiff.interception.hook import hooked
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    numpy_function,
    setting,
)
from autodiff.library.scipy_functions.bases import b_splines
from autodiff.library.scipy_functions.common import everywhere, real, require_finite
from autodiff.library.scipy_functions.interpolate.holders import field, holder_method
from autodiff.tracing.lifting import map_leaves, shown
from autodiff.tracing.tracers import Tracer

#: The system is first written out as a full matrix, of at most this order.
_MOST_VALUES = 2000
#: Up to this order, a product with the inverse is quicker than a banded solve.
_MOST_INVERTED = 256
#: The orders and values of the derivatives that each name asks for at one end.
_CONDITIONS = {"natural": [(2, 0.0)], "clamped": [(1, 0.0)], "not-a-knot": [], None: []}


def _rows(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """For each point, the derivative of order `nu` of every B-spline."""
    count = len(t) - k - 1
    if count > _MOST_VALUES:
        raise UnsupportedError(f"more than {_MOST_VALUES} values along one axis")
    first, values = b_splines(t, k, x, nu)
    places = np.arange(count) - first[:, None]
    return sum(np.where(places == j, np.reshape(one, (-1, 1)), 0.0) for j, one in enumerate(values))


def _solution(matrix: Any, columns: Any) -> Any:
    """A tall matrix, which is plain, gives the least squares."""
    if matrix.shape[0] != matrix.shape[1]:
        return np.linalg.pinv(matrix) @ columns
    if isinstance(matrix, Tracer):
        return np.linalg.solve(matrix, columns)
    if len(matrix) <= _MOST_INVERTED:
        return np.linalg.inv(matrix) @ columns
    (below, above), (rows, places) = linalg.bandwidth(matrix), np.nonzero(matrix)
    band = np.zeros((below + above + 1, len(matrix)))
    band[above + rows - places, places] = matrix[rows, places]
    return hooked(linalg.solve_banded)((below, above), band, columns, check_finite=False)


def _solved(matrix: Any, y: Any, axis: int = 0) -> Any:
    """The coefficients along one axis."""
    y = np.moveaxis(real(y), axis, 0)
    c = _solution(matrix, y.reshape(len(y), -1))
    return np.moveaxis(c.reshape(len(c), *y.shape[1:]), 0, axis)


def _through_grid(knots: Any, degrees: Any, grid: Any, values: Any) -> Any:
    for axis, (t, k, x) in enumerate(zip(knots, degrees, grid, strict=True)):
        values = _solved(_rows(t, k, real(x).reshape(-1)), values, axis)
    return values


def _conditions(bc_type: Any) -> list[Any]:
    """For each end, the orders and values of the derivatives that are given there."""
    if bc_type == "periodic":
        raise UnsupportedError("bc_type='periodic'")
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    return [_CONDITIONS[end] if end is None or isinstance(end, str) else end for end in ends]


@numpy_function(interpolate.make_interp_spline)
def make_interp_spline(
    x: Array,
    y: Array,
    k: int = 3,
    t: Any = None,
    bc_type: Given = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    x, y = real(x), real(y)
    if check_finite:
        require_finite(x, y)
    fit = functools.partial(interpolate.make_interp_spline, y=np.zeros(y.shape), k=k, t=t)
    options = {"bc_type": map_leaves(shown, bc_type), "axis": axis, "check_finite": check_finite}
    if isinstance(x, Tracer):
        if t is not None or x.ndim != 1 or not everywhere(np.diff(x) > 0):
            raise UnsupportedError("a traced x= that does not rise, or that comes with t=")
        model = fit(np.arange(len(x)), **options)  # each knot is a point, or midway between two
        knots = (x[np.floor(model.t).astype(int)] + x[np.ceil(model.t).astype(int)]) / 2
    else:
        knots = (model := fit(x, **options)).t
    y, (left, right) = np.moveaxis(y, axis, 0), _conditions(bc_type)
    if k > 1 or t is not None or left or right:
        rows, sides = [_rows(knots, k, x)], [y]
        for place, end, conditions in ((0, x[:1], left), (len(left) + 1, x[-1:], right)):
            for order, value in conditions:  # at their own end, so that the matrix is banded
                rows.insert(place, _rows(knots, k, end, setting("bc_type", order)))
                sides.insert(place, np.broadcast_to(real(value), y[:1].shape))
        y = _solved(np.concatenate(rows), np.concatenate(sides))
    return hooked(interpolate.BSpline.construct_fast)(knots, y.copy(), k, axis=model.axis)


def _fitted(x: Any, y: Any, w: Any, t: np.ndarray, k: int) -> tuple[Any, Any, int]:
    """As FITPACK has it, with as many coefficients as knots."""
    weights = np.ones(len(y)) if w is None else real(w)
    c = _solved(_rows(t, k, real(x)) * weights[:, None], y * weights)
    return t, np.pad(c, (0, k + 1)), k


@numpy_function(interpolate.splrep)
def splrep(
    x: Any,
    y: Array,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
) -> Any:
    if t is None and (task or (w is not None if s is None else s)):
        raise UnsupportedError("smoothing, which places the knots by the values")
    knots = interpolate.splrep(x, np.zeros(y.shape), w, xb, xe, k, task, s, t)[0]
    return _fitted(x, y, w, knots, k)


def _as_object(model: Any, x: Any, y: Any, w: Any, k: int) -> Any:
    tck = _fitted(x, y, w, np.pad(model.get_knots(), k, "edge"), k)
    return type(model)._from_tck(tck, model.ext)


@numpy_function(interpolate.InterpolatedUnivariateSpline)
def interpolated_spline(
    x: Any, y: Array, w: Any = None, bbox: Any = (None, None), k: int = 3, ext: Any = 0
) -> Any:
    model = interpolate.InterpolatedUnivariateSpline(x, np.zeros(y.shape), w, bbox, k, ext)
    return _as_object(model, x, y, w, k)


@numpy_function(interpolate.LSQUnivariateSpline)
def least_squares_spline(
    x: Any, y: Array, t: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, ext: Any = 0
) -> Any:
    model = interpolate.LSQUnivariateSpline(x, np.zeros(y.shape), t, w, bbox, k, ext)
    return _as_object(model, x, y, w, k)


@numpy_function(interpolate.UnivariateSpline)
def univariate_spline(
    x: Any,
    y: Array,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
) -> Any:
    if s != 0:
        raise UnsupportedError(f"s={s}, which places the knots by the values")
    return interpolated_spline(x, y, w, bbox, k, ext)


@numpy_function(interpolate.RectBivariateSpline)
def rect_bivariate_spline(
    x: Any, y: Any, z: Array, bbox: Any = (None,) * 4, kx: int = 3, ky: int = 3, s: Any = 0
) -> Any:
    if s != 0:
        raise UnsupportedError(f"s={s}, which places the knots by the values")
    surface = interpolate.RectBivariateSpline(x, y, np.zeros(z.shape), bbox, kx, ky, s)
    knots = surface.get_knots()
    surface.tck = (*knots, _through_grid(knots, (kx, ky), (x, y), z).reshape(-1))
    return surface


@holder_method(interpolate.RegularGridInterpolator, "_construct_spline", operands=0)
def _grid_spline(table: Any, method: str, solver: Any = None, **solver_args: Any) -> Any:
    if method != "slinear" and solver is not spsolve:
        raise UnsupportedError(
            "SciPy's iterative solver, whose spline is off by about 1e-5. "
            f"Pass solver=scipy.sparse.linalg.spsolve, or method='{method}_legacy'"
        )
    grid, values = setting("points", field(table, "grid")), field(table, "values")
    options = {"method": method, "solver": solver, "solver_args": solver_args}
    model = interpolate.RegularGridInterpolator(grid, np.zeros(values.shape), **options)._spline
    c = _through_grid(model.t, model.k, grid, values)
    return hooked(interpolate.NdBSpline)(model.t, c, model.k, extrapolate=model.extrapolate)
