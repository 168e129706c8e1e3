"""Pulses, jumps, kinks and singularities, where a careless derivative would look plausible."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from solver_checks import TIGHT, check, partial

import autodiff as ad


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def last(rate, span, start, method="RK45", **options):
    return integrate.solve_ivp(rate, span, start, method, **(TIGHT | options)).y[:, -1]


@pytest.mark.parametrize("count", [1, 20], ids=["forwards", "adjoint"])
@pytest.mark.parametrize("method", ["RK45", "DOP853"])
def test_a_derivative_meets_each_pulse_in_the_state_that_the_value_meets(method, count):
    def f(x, centre):
        def rate(t, y):
            return [np.mean(x * x) * np.exp(-((y[1] - centre) ** 2)), 1]

        return last(rate, (0, 100), [0, 0], method)[0]

    x, met = np.ones(count), 0
    config = ad.GradientConfig(lambda z: f(z[1:], z[0]), [2.0, *x], check=False)
    for centre in np.arange(8.3, 93, 3):
        value, gradient = config.value_and_gradient([centre, *x])
        if value > 1:
            met += 1
            assert_allclose(gradient, [0, *(2 * np.sqrt(np.pi) / count * x)], atol=1e-7)
    assert met >= 5  # As in SciPy, it is luck whether the value meets one.


def test_an_input_is_met_where_the_times_are_crowded():
    def dose(p):
        def rate(y, t):
            return p[0] * np.exp(-(((t - p[1]) / 0.05) ** 2))

        return integrate.odeint(rate, 0.0, [*np.linspace(0, 3, 61), 3000])[-1, 0]

    config = ad.GradientConfig(dose, [1.0, 0.3], check=False)
    for centre in np.linspace(0.3, 2.7, 20):
        value, gradient = config.value_and_gradient([2.0, centre])
        assert_allclose([value, *gradient], 0.05 * np.sqrt(np.pi) * np.array([2, 1, 0]), 0, 1e-5)


SINGULAR = {
    **{
        f"gamma {a}": (
            lambda x: quad(lambda t: t ** (x[0] - 1) * np.exp(-t), 0, np.inf),
            mp.gamma,
            [a],
        )
        for a in (0.3, 0.5, 0.65)
    },
    "beta": (
        lambda x: quad(lambda t: t ** (x[0] - 1) * (1 - t) ** (x[1] - 1), 0, 1),
        mp.beta,
        [0.3, 0.7],
    ),
    "at a limit that moves": (
        lambda x: quad(lambda t: t / np.sqrt(x[0] - t), 0, x[0]),
        lambda b: 4 * b**1.5 / 3,
        [1.3],
    ),
    "where math would raise": (
        lambda x: quad(lambda t: math.pow(t - 1.3, -x[0]), 1.3, 2.3),
        lambda a: 1 / (1 - a),
        [0.6],
    ),
    "with a jump beside it": (
        lambda x: quad(lambda t: (1 + (t < x[0])) * (1 - t) ** (x[1] - 1), 0, 1, limit=500),
        lambda c, a: (2 - (1 - c) ** a) / a,
        [0.9, 0.4],
    ),
}


@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_end(name):
    check(*SINGULAR[name])


@pytest.mark.parametrize("width", [1e-3, 1e-5, 1e-7])
def test_extrapolation_does_not_pass_over_what_is_near_the_end(width):
    def f(x):
        return quad(lambda t: (1 - t) ** (x[0] - 1) * (1 + np.exp((t - 1) / width)), 0, 1)

    exact = partial(lambda a: 1 / a + mp.gamma(a) * mp.mpf(width) ** a, [0.4], 0)
    slope = ad.gradient(f, [0.4])[0]
    assert np.isclose(slope, exact, 1e-7) or (width < 1e-3 and np.isnan(slope))


@pytest.mark.parametrize("power", [1.0, 1.2, 1.5])
def test_a_divergent_integral_is_not_extrapolated(power):
    with pytest.warns(integrate.IntegrationWarning):
        assert np.isnan(ad.derivative(lambda a: quad(lambda t: (1 - t) ** -a, 0, 1), power))


@pytest.mark.parametrize("is_beyond", [np.greater, np.greater_equal])
def test_a_jump_where_two_ranges_meet_counts_once(is_beyond):
    def in_two(x):
        return sum(quad(lambda t: is_beyond(t, x) * t, *ends) for ends in [(0.2, 0.9), (0.9, 2)])

    def with_a_point(x):
        return quad(lambda t: is_beyond(t, x) * t, 0.2, 2, points=[0.9])

    def tail(x):
        return quad(lambda t: is_beyond(t, x) * np.exp(-t * t), -np.inf, np.inf)

    assert_allclose([ad.derivative(f, 0.9) for f in (in_two, with_a_point)], -0.9)
    assert_allclose(ad.derivative(tail, 0.0), -1)


def test_kinks_and_jumps_on_the_whole_line():
    def distance(x):
        return quad(lambda t: abs(t - x[0]) * np.exp(-t * t), -np.inf, np.inf)

    def window(x):
        return quad(lambda t: (x[0] < t < x[1]) * np.exp(-t * t), -np.inf, np.inf)

    assert_allclose(ad.hessian(distance, [0.0]), [[2]])
    assert_allclose(ad.gradient(window, [-1.0, 1.0]), np.array([-1, 1]) / np.e)


def test_jumps_that_cancel_have_no_plausible_slope():
    def f(x):
        return last(lambda t, y: [1.0 * (t < x[0]) + (t >= x[1])], (0, 2), [0.0])[0]

    assert_allclose(ad.gradient(f, [0.7, 1.2]), [1, -1])
    assert np.isnan(ad.gradient(f, [0.7, 0.7])).all()
    assert_allclose(ad.derivative(lambda x: f([x, x]), 0.7), 0, atol=1e-9)


def test_jumps_that_a_division_makes():
    def friction(x):
        return last(lambda t, v: 1 + x[1] * v / abs(v), (0, 2), [-x[0]])[0]

    def angle(x):
        return quad(lambda t: np.arctan(1 / (t - x)), 0, 1)

    check(friction, lambda v, c: (1 + c) * (2 - v / (1 - c)), [0.4, 0.5], 1e-6, order=1)
    assert_allclose(ad.derivative(angle, 0.6), -np.arctan(1 / 0.6) - np.arctan(1 / 0.4))


@pytest.mark.parametrize("square", [lambda y: abs(y) ** 2, lambda y: np.hypot(y, 2 * y) ** 2])
@pytest.mark.parametrize(
    "solved",
    [
        lambda x, square: last(lambda t, y: [-y[0], square(y[0])], (0, 1), [x[0], 0])[1],
        lambda x, square: quad(lambda t: square(x[0] * t), 0, 1),
        lambda x, square: optimize.newton(lambda r: r + square(r) - x[0], 0.0, lambda r: 1.0),
    ],
    ids=["ode", "quad", "root"],
)
def test_resting_on_a_kink_gives_no_false_curvature(solved, square):
    assert np.isfinite(ad.gradient(solved, [0.0], args=(square,))).all()
    at, beside = (ad.hessian(solved, [x], args=(square,))[0, 0] for x in (0.0, 1e-3))
    assert abs(beside) > 0.5
    assert np.isnan(at) or np.isclose(at, beside, 0.02)


def test_a_kink_that_is_left_at_once_or_never_spoils_nothing():
    def chain(x):
        def rate(t, y):
            a, b, c, idle = np.maximum(y, 0)
            return [-x[0] * a, x[0] * (a - b), x[0] * (b - c), -idle]

        return last(rate, (0, 2), [x[1], 0, 0, 0])[2]

    check(chain, lambda k, a: a * 2 * k * k * mp.exp(-2 * k), [0.8, 1.5])


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_an_adjoint_follows_jumps_that_move(method):
    def f(x):
        doses, ends, level = x[:10], x[10:-1], x[-1]

        def rate(t, y):
            return [np.sum(doses * (t < ends)) - y[0], -y[1] if y[1] > level else -2 * y[1]]

        path = integrate.solve_ivp(rate, (0, 3), [0, 2 * level**2], method, [1.5, 3], **TIGHT)
        return path.y[0, 1] + path.y[1].sum()

    def exact(*x):
        doses, ends, level = x[:10], x[10:-1], x[-1]
        amount = sum(d * mp.expm1(end) * mp.exp(-3) for d, end in zip(doses, ends, strict=True))
        return amount + sum(level * mp.exp(2 * (mp.log(2 * level) - t)) for t in (1.5, 3))

    x = np.array([*np.linspace(1, 2, 10), *np.linspace(0.2, 2.9, 10), 0.9])
    config = ad.GradientConfig(f, 1.01 * x, mode="reverse")
    assert_allclose(config.gradient(x), [partial(exact, x, i) for i in range(21)], atol=1e-7)
    (program,) = config._store.paths[0].programs.values()
    assert [solver.name for solver in program.solvers.values()] == ["flow", "pullback"]
    if method == "RK45":
        along = [partial(exact, x, i, 20) + partial(exact, x, i, 12) for i in range(21)]
        assert_allclose(ad.hvp(f, x, np.eye(21)[[12, 20]].sum(0)), along, atol=1e-6)


def test_an_adjoint_is_nan_where_jumps_would_part():
    def f(x):
        return last(lambda t, y: [1.0 * np.all(t < x)], (0, 2), [0.0])[0]

    assert np.isnan(ad.gradient(f, np.ones(20))).all()
    assert_allclose(ad.gradient(f, np.linspace(1, 1.9, 20)), np.eye(20)[0], atol=1e-9)


def test_norms_and_products_of_a_state_with_zeros():
    def falling(x):
        return last(lambda t, v: [0, x[0]] - x[1] * np.linalg.norm(v) * v, (0, 1), [0, 0])[1]

    def mass_action(x):
        return last(lambda t, y: [x[0], 1, 0, np.prod(y[:3])], (0, 1), [0, 0, x[1], 0])[3]

    check(falling, lambda g, k: mp.sqrt(g / k) * mp.tanh(mp.sqrt(g * k)), [9.8, 0.3])
    check(mass_action, lambda a, c: a * c / 3, [1.2, 0.7])
