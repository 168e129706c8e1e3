"""Values of splines and of tables in several variables. `interpn` is recorded on top."""

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import _fitpack2, _rgi

from autodiff.library.numpy_functions.as_written import recorded
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    UnsupportedError,
    numpy_function,
    setting,
)
from autodiff.library.scipy_functions.bases import (
    Basis,
    b_splines,
    clamped,
    combined,
    for_entries,
    hats,
)
from autodiff.library.scipy_functions.common import either, everywhere, real
from autodiff.library.scipy_functions.interpolate.holders import field, holder_method
from autodiff.tracing.lifting import dtype_of, lift
from autodiff.tracing.registry import implements
from autodiff.tracing.ufuncs import cast


def _surface_at(tck: Any, x: Any, y: Any, dx: int, dy: int) -> Any:
    """At points that broadcast. FITPACK moves a point that is outside to the nearest edge."""
    tx, ty, c = map(real, tck[:3])
    kx, ky = setting("tck", tuple(tck[3:]))
    if not (0 <= dx < kx and 0 <= dy < ky):
        raise ValueError(f"0 <= dx = {dx} < kx = {kx} and 0 <= dy = {dy} < ky = {ky} must hold")
    bases = [
        b_splines(t, k, clamped(points, t[k], t[-k - 1]), nu)
        for t, k, points, nu in ((tx, kx, x, dx), (ty, ky, y, dy))
    ]
    return combined(c.reshape(len(tx) - kx - 1, len(ty) - ky - 1), bases)


def _on_grid(tck: Any, x: Any, y: Any, dx: int, dy: int) -> Any:
    for name, points in (("x", x), ("y", y)):
        if points.size > 1 and not everywhere(np.diff(points.reshape(-1)) >= 0):
            raise ValueError(f"{name} must be strictly increasing when `grid` is True")
    return _surface_at(tck, x.reshape(-1, 1), y.reshape(1, -1), dx, dy)


def _surface_called(
    surface: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True
) -> Any:
    tck, x, y = (*surface.tck[:3], *surface.degrees), real(x), real(y)
    if grid:
        if max(x.ndim, y.ndim) > 1:
            raise UnsupportedError("grid=True and points that are not vectors")
        return _on_grid(tck, x, y, dx, dy)
    x, y = np.broadcast_arrays(x, y)
    return _surface_at(tck, x.reshape(-1), y.reshape(-1), dx, dy).reshape(x.shape)


for _class in (interpolate.BivariateSpline, _fitpack2._DerivedBivariateSpline):
    holder_method(_class, "__call__", operands=2)(_surface_called)


@holder_method(interpolate.BivariateSpline, "ev", operands=2)
def _surface_at_points(surface: Any, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
    """Without a rule, points in `args` would be guarded."""
    return _surface_called(surface, xi, yi, dx, dy, grid=False)


@numpy_function(interpolate.bisplev)
def bisplev(x: Array, y: Array, tck: Given, dx: int = 0, dy: int = 0) -> Any:
    if max(x.ndim, y.ndim) > 1:
        raise ValueError("First two entries should be rank-1 arrays.")
    z = _on_grid(tck, real(x), real(y), dx, dy)
    return z if x.size > 1 else z[0] if y.size > 1 else z[0, 0]


@holder_method(interpolate.NdBSpline, "__call__", operands=1)
def _tensor_spline_at(spline: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    knots, c, degrees, xi = field(spline, "t"), field(spline, "c"), field(spline, "k"), real(xi)
    orders = np.zeros(len(knots), int) if nu is None else np.asarray(nu, int)
    if orders.shape != (len(knots),) or (orders < 0).any() or xi.shape[-1:] != orders.shape:
        raise ValueError(f"{len(knots)} variables do not fit points of shape {xi.shape} and {nu=}")
    axes = list(zip(knots, degrees, xi.reshape(-1, len(knots)).T, orders, strict=True))
    result = combined(c, [b_splines(*axis) for axis in axes])
    if spline.extrapolate if extrapolate is None else extrapolate:
        undefined = either(*(np.isnan(x) for _, _, x, _ in axes))
    else:
        undefined = either(*(~((x >= t[k]) & (x <= t[-k - 1])) for t, k, x, _ in axes))
    result = np.where(for_entries(undefined, result.ndim - 1), np.nan, result)
    return result.reshape(xi.shape[:-1] + result.shape[1:])


@implements(_rgi._ndim_coords_from_arrays)
def _coordinates(points: Any, ndim: int | None = None) -> Any:
    """One array, whose last axis runs over the variables. A tuple has an array for each."""
    if isinstance(points, tuple) and len(points) == 1:
        points = points[0]
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*map(real, points)), -1)
    points = real(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


def _weights(nodes: Any, x: Any, method: str) -> Basis:
    if len(nodes) == 1:
        return Basis(np.zeros(len(x), int), [1.0])
    cell, (_, share) = linear = hats(nodes, x)
    return linear if method == "linear" else Basis(cell + (share > 0.5), [1.0])


@holder_method(interpolate.RegularGridInterpolator, "__call__", operands=1)
def _table_at(table: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
    grid, values = field(table, "grid"), lift(field(table, "values"))
    chosen = table.method if method is None else method
    if chosen not in ("linear", "nearest") or nu is not None:  # SciPy's Python evaluates splines
        return recorded(interpolate.RegularGridInterpolator.__call__, table, xi, method, nu=nu)
    xi = _coordinates(xi, len(grid))
    if xi.shape[-1] != len(grid):
        raise ValueError(f"The points have {xi.shape[-1]} coordinates, and the grid {len(grid)}")
    axes = list(zip(grid, xi.reshape(-1, len(grid)).T, strict=True))
    for axis, (nodes, x) in enumerate(axes if table.bounds_error else []):
        if not everywhere((nodes[0] <= x) & (x <= nodes[-1])):
            raise ValueError(f"One of the requested xi is out of bounds in dimension {axis}")
    result = combined(values, [_weights(nodes, x, chosen) for nodes, x in axes])
    if not table.bounds_error:
        if table.fill_value is not None:
            is_outside = either(*((x < nodes[0]) | (x > nodes[-1]) for nodes, x in axes))
            fill = real(table.fill_value)
            result = np.where(for_entries(is_outside, result.ndim - 1), fill, result)
        undefined = either(*(np.isnan(x) for _, x in axes))
        result = np.where(for_entries(undefined, result.ndim - 1), np.nan, result)
    result = result.reshape(xi.shape[:-1] + values.shape[len(grid) :])
    return cast(result, dtype_of(values)) if chosen == "nearest" else result
