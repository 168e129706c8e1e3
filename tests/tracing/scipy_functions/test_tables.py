"""scipy.interpolate, through traced values and on traced grids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate
from scipy.sparse.linalg import spsolve
from tracing.scipy_functions.oracle import (
    check,
    check_raises,
    check_refused,
    check_values,
    registered,
)

import autodiff as ad

X = np.array([[0.3, 1.2, -0.7], [1.9, 0.4, 0.8], [-1.1, 2.3, 0.15], [0.6, -0.9, 1.6]])
TIMES, ACROSS = np.array([0.0, 0.5, 1.1, 1.5]), np.array([-1.0, 0.2, 1.0])
KNOTS = np.linspace(-1, 2, 12) + 0.03 * np.cos(np.arange(12))
TCK = interpolate.splrep(KNOTS, np.sin(2 * KNOTS))
TABLE = np.sin(np.outer(KNOTS, KNOTS[:7]))
SURFACE = interpolate.RectBivariateSpline(KNOTS, KNOTS[:7], TABLE)


def _grid(values, method="linear", **options):
    options = {"bounds_error": False, "fill_value": None} | options
    return interpolate.RegularGridInterpolator((TIMES, ACROSS[::-1]), values, method, **options)


def _square(values, method, **options):
    return interpolate.RegularGridInterpolator((TIMES, TIMES), values, method, **options)


def _all_of(curve, x):
    return [
        curve(x[1], 1),
        curve.derivative()(0.7),
        curve.antiderivative(2)(x[0]),
        curve.integrate(x[1, 0], x[0, 0], True),
        curve.integrate(x[2, 0], x[2, 1], "periodic"),
    ]


CASES = {
    "make_interp_spline": lambda x: [
        interpolate.make_interp_spline(TIMES, x[:, 0], 2)(X, 1),
        *_all_of(interpolate.make_interp_spline(TIMES + x[:, 0] / 30, x.T, axis=1), x),
        interpolate.make_interp_spline(TIMES, x[:, 1], bc_type=([(1, x[0, 0])], "natural"))(0.7),
        interpolate.make_interp_spline(KNOTS, np.append(x.flat[:11], x[0, 0]), bc_type="periodic")(
            X
        ),
    ],
    "splrep": lambda x: [
        interpolate.splev(x[0], interpolate.splrep(KNOTS, x.ravel(), k=4)),
        interpolate.splev(x[1], interpolate.splrep(KNOTS, x.ravel(), KNOTS + 2, t=[0.1, 0.9])),
    ],
    "splev": lambda x: [
        *(interpolate.splev(x, TCK, der, ext) for der in (0, 2) for ext in (0, 1, 3)),
        *interpolate.splev(0.5, (TCK[0], [x.ravel(), x.ravel() ** 2], 3), 1),
        interpolate.splev(x[0], interpolate.BSpline(*TCK)),
    ],
    "splint": lambda x: interpolate.splint(x[2, 1], x[0, 0], (TCK[0], np.resize(x, 16), 3)),
    "UnivariateSpline": lambda x: interpolate.UnivariateSpline(KNOTS, x.ravel(), s=0)(
        x, 1, "zeros"
    ),
    "InterpolatedUnivariateSpline": lambda x: [
        (curve := interpolate.InterpolatedUnivariateSpline(KNOTS, x.ravel(), ext=3))(x[2]),
        curve.derivative()(x[2]),
        curve.integral(0, x[0, 1]),
    ],
    "LSQUnivariateSpline": lambda x: interpolate.LSQUnivariateSpline(KNOTS, x.ravel(), [0.5])(x[0]),
    "RectBivariateSpline": lambda x: [
        (surface := interpolate.RectBivariateSpline(TIMES, ACROSS, x, ky=2))(x[0, :2], x[3, 1:]),
        surface.ev(x[:, :1], x[0], dx=1),
        SURFACE(x[0, 0], x[0, 2], dy=2),
        SURFACE.partial_derivative(1, 0)(x[0], x[1], grid=False),
    ],
    "bisplev": lambda x: [
        interpolate.bisplev(a, b, (*SURFACE.tck, 3, 3), 1)
        for a, b in ((x[0, 0], x[0, 2]), (x[0, 0], x[3, 1:]), (x[0, :2], 0.1))
    ],
    "BSpline": lambda x: _all_of(interpolate.BSpline(np.arange(7) - 2.5 + x[0, 0] / 9, x, 2), x),
    "CubicSpline": lambda x: [
        *_all_of(interpolate.CubicSpline(TIMES + x[:, 0] / 30, x), x),
        interpolate.CubicSpline(TIMES, x[:, 1], bc_type=((1, x[0, 0]), "natural"))(x[1]),
        interpolate.CubicSpline(TIMES, x[[0, 1, 2, 0]], bc_type="periodic")(x[1]),
    ],
    "CubicHermiteSpline": lambda x: interpolate.CubicHermiteSpline(TIMES, x[:, 0], x[:, 1])(x[0]),
    "PchipInterpolator": lambda x: interpolate.PchipInterpolator(KNOTS, np.cumsum(x))(x),
    "Akima1DInterpolator": lambda x: interpolate.Akima1DInterpolator(KNOTS, x.ravel())(x[0]),
    "interp1d": lambda x: [
        interpolate.interp1d(TIMES[::-1], x[:, 0])([0.2, 1.5]),
        interpolate.interp1d(TIMES, x[:, 0], "cubic", fill_value="extrapolate")(x[1]),
        interpolate.interp1d(TIMES, x.T, bounds_error=False, fill_value=(3, x[0, 0]))(x[3]),
        interpolate.interp1d(TIMES, x[:, 0], "nearest")(x[0, :2]),
    ],
    "RegularGridInterpolator": lambda x: [
        _grid(x)(x[:, :2]),
        _grid(x, "nearest")((x[:, :1], x[0])),
        _grid(np.stack([x, x**2], -1), fill_value=x[0, 0])(x[:, 1:]),
        _grid(x, "slinear")(x[:, :2], nu=(1, 0)),
        _square(x @ x.T, "cubic", solver=spsolve)(x[1, 1:]),
        *(_square(x @ x.T, method)(x[1, 1:]) for method in ("cubic_legacy", "pchip")),
    ],
    "interpn": lambda x: [
        interpolate.interpn((TIMES, ACROSS + x[0] / 30), x, (x[1, 1:], 0.5)),
        interpolate.interpn((KNOTS, KNOTS[:7]), TABLE, x[:, ::2], "cubic", False, 0),
        interpolate.interpn((KNOTS, KNOTS[:7]), TABLE * x[0, 0], x[:, ::2], "splinef2d", False, 0),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_function(name):
    check(CASES[name], X, step=5e-4)


def test_every_function_has_a_case():
    assert registered(interpolate) == set(CASES)


@pytest.mark.parametrize("make", [interpolate.CubicSpline, interpolate.make_interp_spline])
def test_a_long_curve_is_linear_in_its_values(make):
    knots, points = np.linspace(0, 1, 300) ** 2, np.linspace(0, 1, 7)
    jacobian = ad.jacobian(lambda y: make(knots, y, bc_type="natural")(points), np.zeros(300))
    assert_allclose(jacobian, make(knots, np.eye(300), bc_type="natural")(points), atol=1e-12)


CONSTANT = {
    "splev": lambda x: interpolate.splev(x, TCK, ext=1),
    "surface": lambda x: SURFACE.ev(x[0], x[1]),
    "linear": _grid(np.stack([X, X], -1), fill_value=0.5),
    "nearest": _grid(X, "nearest"),
    "cubic": interpolate.RegularGridInterpolator((KNOTS, KNOTS[:7]), TABLE, "cubic", False, 0),
    "interp1d": interpolate.interp1d(TIMES, X.T, bounds_error=False, fill_value=0),
}


@pytest.mark.parametrize("f", CONSTANT.values(), ids=CONSTANT)
def test_one_recording_serves_every_cell_and_the_outside(f):
    first, others = np.array([[0.3, 0.1], [0.6, -0.5]]), ([[1.1, 0.2], [0, 1]], [[-4, 0], [1.4, 9]])
    check_values(f, first, *others)
    config = ad.JacobianConfig(f, first)
    for point in others:
        config.jacobian(point)
    assert "paths: 1 " in config.explain()


def test_values_and_points_in_args_need_one_recording():
    def f(x, values):
        curve = interpolate.CubicSpline(TIMES, values[:, 0])
        return x * (curve(0.7) + sum(np.sum(g(values[:2, :2])) for g in CONSTANT.values()))

    config = ad.GradientConfig(f, 1.0, args=(X,))
    assert config.gradient(1.0, X[::-1]) == pytest.approx(f(1.0, X[::-1]))
    assert "paths: 1 " in config.explain()


def test_tables_in_the_arms_of_a_branch():
    curve, table = interpolate.interp1d(KNOTS, KNOTS**2), _grid(X)

    def f(x):
        return sum(2 * curve(one) if one > 0.5 else table([one, one])[0] for one in x)

    config = ad.GradientConfig(f, X[0])
    assert config.value(X[1]) == pytest.approx(f(X[1]))
    assert "paths: 1 " in config.explain()


def test_a_point_on_the_edge_has_the_slope_from_inside():
    corner = np.array([KNOTS[0], KNOTS[6]])
    slopes = [SURFACE.ev(*corner, dx=1), SURFACE.ev(*corner, dy=1)]
    assert_allclose(ad.gradient(lambda x: SURFACE.ev(*x), corner), slopes)


def test_what_is_not_a_number():
    holed = np.where(X > 2, np.nan, X)
    check_values(_grid(holed), [0.1, 0.1], [np.nan, 0.1], [1.2, 0.1], [0.5, 0.2])


def test_scipys_errors():
    check_raises(ValueError, _grid(X, bounds_error=True), [0.3, 0.3], [0.3, 1.1])
    check_raises(ValueError, lambda x: interpolate.splev(x, TCK, ext=2), [0.3], [2.1])
    check_raises(ValueError, lambda x: SURFACE(x, 0.0), [0.1, 0.3], [0.3, 0.1])


def test_a_complex_curve_at_points_that_have_no_derivative():
    curve = interpolate.CubicSpline(TIMES, TIMES * 1j)
    config = ad.GradientConfig(lambda x, t: x * curve(t).imag, 1.0, args=(0.3,))
    assert config.gradient(1.0, 0.7) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda y: interpolate.splrep(KNOTS, y, s=1)[1], "smoothing"),
        (lambda y: interpolate.splrep(KNOTS, y, per=1)[1], "per="),
        (lambda y: interpolate.splrep(y, KNOTS)[1], "a traced x="),
        (lambda y: interpolate.UnivariateSpline(KNOTS, y)(0), "s=None"),
        (lambda y: interpolate.RectBivariateSpline(y, y, np.outer(y, y))(0, 0), "a traced x="),
        (lambda y: interpolate.RectBivariateSpline(KNOTS, KNOTS, np.outer(y, y), s=1), "s=1"),
        (lambda y: interpolate.RegularGridInterpolator([KNOTS], y, "cubic")([0]), "spsolve"),
        (lambda y: interpolate.CubicSpline(KNOTS, KNOTS)(0.3, y[0]), "a traced nu="),
        (lambda y: interpolate.CubicSpline(KNOTS, KNOTS * 1j)(y), "complex"),
    ],
)
def test_refusal(f, words):
    check_refused(f, KNOTS, words)
