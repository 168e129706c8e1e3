"""`quad` and the scalar root finders, against mpmath."""

import ctypes
import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import LowLevelCallable, integrate, optimize, stats
from solver_checks import check

import autodiff as ad
from autodiff.pipeline.debugging import tape_of


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


INTEGRALS = {
    "limits": (
        lambda x: quad(lambda t, k: math.exp(-k * t * t), x[1], x[2], args=x[0]),
        lambda k, a, b: mp.sqrt(mp.pi / k) / 2 * (mp.erf(mp.sqrt(k) * b) - mp.erf(mp.sqrt(k) * a)),
    ),
    "to infinity": (
        lambda x: quad(lambda t: t ** x[0] * np.exp(-x[1] * t), x[2], np.inf),
        lambda s, k, a: mp.gammainc(s + 1, k * a) / k ** (s + 1),
    ),
    "from infinity": (
        lambda x: quad(stats.norm(x[0], x[1]).pdf, x[2], -np.inf),
        lambda m, s, a: -mp.ncdf(a, m, s),
    ),
    "the whole line": (
        lambda x: quad(lambda t: np.exp(x[0] * t - x[1] * t * t), -np.inf, np.inf) * x[2],
        lambda a, b, c: c * mp.sqrt(mp.pi / b) * mp.exp(a * a / (4 * b)),
    ),
    "singular at zero": (
        lambda x: quad(lambda t: x[2] * t ** (x[0] - 1), 0, x[1]),
        lambda s, b, c: c * b**s / s,
    ),
    "singular at an end that moves": (
        lambda x: quad(lambda t: (x[0] + x[2] * t) * np.sqrt(x[1] - t), 0, x[1]),
        lambda a, b, c: 2 * a * b**1.5 / 3 + 4 * c * b**2.5 / 15,
    ),
    "singular at both ends": (
        lambda x: quad(lambda t: x[1] * np.cos(x[0] * t) / np.sqrt(1 - t * t), -1, 1) + x[2],
        lambda a, b, c: b * mp.pi * mp.besselj(0, a) + c,
    ),
    "a comparison alone": (
        lambda x: quad(lambda t: t < x[0] * x[1], 0, 2) * x[2],
        lambda a, b, c: a * b * c,
    ),
    "a step that moves": (
        lambda x: quad(lambda t: np.exp(x[1] * t) if t < x[0] else 0.0, 0, x[2]),
        lambda c, k, b: mp.expm1(k * c) / k,
    ),
    "a kink at a given point": (
        lambda x: quad(lambda t: x[1] * abs(t - x[0]), 0, x[2], points=[0.9, 5]),
        lambda c, k, b: k * (c * c + (b - c) ** 2) / 2,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integral(name):
    check(*INTEGRALS[name], [0.6, 1.3, 1.9], 1e-6, order=1 if "end that" in name else 2)


def test_an_integral_in_many_parameters():
    def f(x):
        return quad(lambda t: np.polyval(x, t) ** 2, 0, 1)

    x, hilbert = np.cos(np.arange(15)), 1 / (1 + np.add.outer(*[np.arange(15)[::-1]] * 2))
    assert_allclose(ad.gradient(f, x), 2 * hilbert @ x, atol=1e-10)
    assert_allclose(ad.hessian(f, x), 2 * hilbert, atol=1e-10)
    assert_allclose(ad.gradient(lambda z: ad.gradient(f, z) @ x, x), 2 * hilbert @ x, atol=1e-10)


def test_integrals_over_many_ranges_share_one_solver():
    def f(x):
        return sum(quad(lambda t: np.exp(x[0] * t), 0, end) for end in (1, 2, 3))

    assert len({solver.address for _, solver in tape_of(f, [1.0]).solvers()}) == 1
    assert_allclose(ad.gradient(f, [1.0]), [3 + np.exp(2) + 2 * np.exp(3)])


@pytest.mark.parametrize("limits", [(0, np.inf), (-np.inf, np.inf), (0, 1000)])
def test_it_meets_the_narrow_peaks_that_scipy_meets(limits):
    def f(x):
        return quad(lambda t: np.exp(-((t - x[0]) ** 2)), *limits)

    config, centres = ad.GradientConfig(f, [1.0]), np.linspace(1, 90, 60)[:, None]
    assert_allclose([config.value(x) for x in centres], [f(x) for x in centres], atol=1e-7)


def test_a_divergent_integral_warns_in_every_call_and_has_no_derivative():
    config = ad.GradientConfig(lambda x: quad(lambda t: t ** x[0], 0, 1), [1.0])
    for _ in range(2):
        with pytest.warns(integrate.IntegrationWarning):
            assert np.isnan(config.gradient([-1.0])).all()


def test_a_pole_at_a_limit_that_moves():
    value, slope = ad.value_and_gradient(
        lambda x: quad(lambda t: (x[0] - t) ** -0.5, 0, x[0]), [4.0]
    )
    assert_allclose(value, 4)
    assert_allclose(slope, 0.5)
    # Here the limit and its square are two parameters, and the slope in each alone is infinite.
    assert np.isnan(ad.derivative(lambda b: quad(lambda t: (b * b - t * t) ** -0.5, 0, b), 1.3))


def cubic(r, a, b):
    return r**3 + a * r - b


def slope(r, a, b):
    return 3 * r * r + a


def curvature(r, a, b):
    return 6 * r


def all_three(*args):
    return cubic(*args), slope(*args), curvature(*args)


SEARCHES = {
    "brentq": lambda args: optimize.brentq(cubic, 0, 2 + args[1], args),
    "bisect": lambda args: optimize.bisect(cubic, 0, 9, args, full_output=True)[1].root,
    "secant": lambda args: optimize.newton(cubic, 1, args=args),
    "newton": lambda args: optimize.newton(cubic, args[1], slope, args),
    "a rough slope": lambda args: optimize.newton(cubic, 1, lambda *_: 5.0, args, tol=1e-13),
    "halley": lambda args: optimize.newton(cubic, 1, slope, args, fprime2=curvature),
    "a bracket": lambda args: optimize.root_scalar(cubic, args, bracket=[0, 9]).root,
    "a guess": lambda args: optimize.root_scalar(cubic, args, x0=1).root,
    "two guesses": lambda args: optimize.root_scalar(cubic, args, x0=1, x1=2, xtol=1e-12).root,
    "all in one": lambda args: optimize.root_scalar(all_three, args, x0=1, fprime2=True).root,
    "an array": lambda args: optimize.newton(cubic, np.ones((2, 3)), args=args)[1, 2],
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_root(name):
    def exact(a, b):
        return mp.findroot(lambda r: cubic(r, a, b), 1)

    check(lambda x: SEARCHES[name](tuple(x)), exact, [0.7, 2.0], 1e-8)


def test_many_roots_in_many_parameters():
    def f(x):
        return np.sum(optimize.newton(lambda r: r * r - x, np.ones(20), lambda r: 2 * r))

    x = np.linspace(1, 3, 20)
    assert_allclose(ad.gradient(f, x), 0.5 * x**-0.5)
    assert_allclose(ad.hessian(f, x), np.diag(-0.25 * x**-1.5), atol=1e-12)


@pytest.mark.parametrize(
    "search",
    [
        lambda g: optimize.brentq(g, -20, 21),
        lambda g: optimize.bisect(g, -20, 21),
        lambda g: optimize.newton(g, 0.5, maxiter=500),
    ],
)
def test_of_several_roots_it_finds_scipys(search):
    def f(x):
        return search(lambda r: np.sin(x[0] * r) + 0.1 * r - x[1])

    config = ad.GradientConfig(f, [1.0, 0.2])
    for x in np.random.default_rng(0).uniform([0.8, -0.4], [1.6, 0.4], (20, 2)):
        assert_allclose(config.value(x), f(x), atol=1e-7)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: optimize.brentq(lambda r: (r > x[0]) - 0.5, 0, 3),
        lambda x: optimize.brentq(lambda r: (r > x[0]) - 0.5 + r / 9, 0, 3),
        lambda x: optimize.brentq(lambda r: r**3 - x[0], 0, 3, maxiter=2, disp=False),
        lambda x: optimize.newton(lambda r: r + r[::-1] / 9 - x[0], np.ones(2), tol=1e-9)[0],
    ],
)
def test_what_is_no_simple_root_has_no_derivative(f):
    assert np.isnan(ad.gradient(f, [2.0])).all()
    assert np.isnan(ad.hessian(f, [2.0])).all()


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: optimize.bisect(lambda r: r * r - x[0], 0, 2), ValueError, "different signs"),
        (
            lambda x: optimize.newton(lambda r: r * r - x[0], 2, lambda r: 2 * r),
            RuntimeError,
            "Failed",
        ),
        (lambda x: optimize.brentq(lambda r: r - np.sqrt(x[0]), 0, 2), ValueError, "is NaN"),
    ],
)
def test_a_failed_search_raises_as_in_scipy(f, error, words):
    config = ad.GradientConfig(f, [1.0])
    for call in (f, config.gradient):
        with np.errstate(invalid="ignore"), pytest.raises(error, match=words):
            call([-1.0])


def test_a_failure_that_is_caught_is_a_branch():
    def f(x):
        try:
            return optimize.brentq(lambda r: r * r - x[0], 0, 2)
        except ValueError:
            return -x[0]

    config = ad.GradientConfig(f, [9.0])
    assert_allclose([config.gradient([x])[0] for x in (1.0, 16.0, 0.25)], [0.5, -1, 1])


@pytest.mark.parametrize(
    ("f", "at"),
    [
        (lambda p: optimize.brentq(lambda h: np.tan(h) - p, 1, 2), 1.0),
        (lambda p: optimize.newton(lambda h: (h - 1) ** 2 - p, 2.0, lambda h: 2 * (h - 1)), 0.0),
        (lambda p: optimize.brentq(lambda h: (h - 0.3) ** 3 - p, 0, 2, maxiter=500), 0.0),
        (lambda p: optimize.newton(lambda h: h * h + p, 1.0, lambda h: 2 * h), 1e-18),
        (lambda p: optimize.brentq(lambda h: h + p - 1e-14 / h, 1e-15, 1), 0.01),
    ],
    ids=["pole", "double", "triple", "none", "unresolved"],
)
def test_what_is_no_simple_root_has_no_slope(f, at):
    assert np.isnan(ad.derivative(f, at))


def test_a_compiled_integrand_is_refused_if_a_limit_is_traced():
    compiled = LowLevelCallable(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs))
    assert np.isclose(ad.derivative(lambda x: x * integrate.quad(compiled, 0, 2)[0], 1.0), 2)
    with pytest.raises(ad.TraceError, match="compiled integrand"):
        ad.derivative(lambda x: integrate.quad(compiled, 0, x)[0], 1.0)
