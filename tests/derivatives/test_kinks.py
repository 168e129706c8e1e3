"""Smooth functions whose parts have a kink, or a slope beyond the range of a double."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.specialise.tiers import specialise


def relu(z):
    return np.maximum(z, 0)


#: Each is smooth at 0. With it come its slope by the conventions, and its true curvature.
SMOOTH = {
    "square of abs": (lambda z: np.abs(z) ** 2, 0, 2),
    "abs times abs": (lambda z: abs(z) * abs(-3 * z), 0, 6),
    "softplus": (lambda z: relu(z) + np.log1p(np.exp(-np.abs(z))), 0.5, 0.25),
    "shifted": (lambda z: relu(z) + np.log(np.exp(-relu(z)) + np.exp(z - relu(z))), 0.5, 0.25),
    "log cosh": (lambda z: np.fabs(z) + np.log1p(np.exp(-2 * np.fabs(z))), 0, 1),
    "two halves": (lambda z: relu(z) ** 2 + np.minimum(0, z) ** 2, 0, 2),
    "sum of halves": (lambda z: (np.fmax(0, z) + relu(-z)) ** 2, 0, 2),
    "difference of halves": (lambda z: np.exp(relu(z) + np.fmin(z, 0)), 1, 1),
    "larger of two": (lambda z: np.cos(np.maximum(z, -z)), 0, -1),
    "matern": (lambda z: (1 + abs(z)) * np.exp(-abs(z)), 0, -1),
    "abs of a square": (lambda z: abs(-(z**2)), 0, 2),
    "clipped square": (lambda z: np.clip(1 - np.cos(z), 0, 1), 0, 1),
    "nested": (lambda z: abs(abs(z) - 2 * relu(abs(z))) ** 2, 0, 2),
    "copysign": (lambda z: np.copysign(z, 1.0) ** 2, 0, 2),
}  # fmt: skip


def every_hessian(f, x):
    """By each route there is."""
    x, eye = np.array(x, float), np.eye(len(x))
    yield ad.hessian(f, x)
    yield np.array([ad.hvp(f, x, v) for v in eye])
    for options in ({"mode": "forward"}, {"mode": "reverse"}, {"chunk": 1}):
        config = ad.HessianConfig(f, x + 0.3, **options)
        yield config.hessian(x)
    yield config.hessian(x, threads=2)
    yield config.batch([x + 0.3, x])[2][1]
    yield np.array([config.hvp(x, v) for v in eye])
    yield ad.jacobian(lambda y: ad.gradient(f, y), x)
    yield ad.JacobianConfig(ad.GradientConfig(f, x + 0.3).gradient, x + 0.3).jacobian(x)
    yield np.array([ad.gradient(lambda y, v=v: ad.jvp(f, y, v)[1], x) for v in eye])
    yield ad.jvp(lambda y: ad.hessian(f, y), x, eye[0])[0]


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_of_kinked_parts_has_its_curvature(name):
    function, slope, curvature = SMOOTH[name]
    design = np.array([[1.0, 2], [3, -1], [0, 0], [1, 1], [-1, 1], [2, 2]])

    def f(x):
        return np.sum(function(design @ x))

    for hessian in every_hessian(f, [0, 0]):
        assert_allclose(hessian, curvature * design.T @ design, 1e-13)
    assert_allclose(ad.gradient(f, [0, 0]), slope * design.sum(0))
    assert ad.derivative(lambda s: ad.derivative(function, s), 0.0) == pytest.approx(curvature)


@given(st.lists(st.sampled_from(sorted(SMOOTH)), min_size=1, max_size=3), st.integers(0, 2**32))
def test_compositions_agree_with_their_neighbourhood(names, seed):
    random = np.random.default_rng(seed)
    layers, x = random.integers(-2, 3, (len(names), 3, 3)) / 2, random.integers(-1, 2, 3) / 2

    def f(y):
        y = y - x
        for name, layer in zip(names, layers, strict=True):
            function = SMOOTH[name][0]
            y = function(layer @ y) - function(0.0) + y[::-1]
        return np.sum(np.sin(y + 1))

    # A step that nearly cancels in a layer stays on the kink, so the median of three is taken.
    nearby = [ad.hessian(f, x + step) for step in 1e-6 * random.normal(size=(3, 3))]
    assert_allclose(ad.hessian(f, x), np.median(nearby, axis=0), 1e-3, 1e-3)


def test_a_kink_that_moves_at_second_order_is_seen_along_any_small_whole_direction():
    for weights in itertools.product([-1, -0.5, 0, 0.5, 1], repeat=3):
        hessian = ad.hessian(lambda x, w=weights: np.clip(1 - np.cos(x @ w), 0, 1), np.zeros(3))
        assert_allclose(hessian, np.outer(weights, weights))


def test_pythons_own_functions_count_too():
    def f(x):
        return max(x[0], 0) + math.log1p(math.exp(-math.fabs(x[0]))) + min(x[1], -x[1]) ** 2

    for hessian in every_hessian(f, [0, 0]):
        assert_allclose(hessian, np.diag([0.25, 2]))


def test_the_fourth_derivative_of_log_cosh():
    function = SMOOTH["log cosh"][0]
    for _ in range(4):
        function = lambda t, inner=function: ad.derivative(inner, t)  # noqa: E731
    assert function(0.0) == pytest.approx(-2)


def test_a_true_kink_keeps_the_convention_of_its_slope():
    def f(x):
        return x[1] * abs(x[0]) + x[2] * relu(x[0])

    for hessian in every_hessian(f, [0, 2, 3]):
        assert_array_equal(hessian, [[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]])


def test_the_gradient_beside_a_hessian_is_the_usual_one():
    def f(x):
        return np.maximum(np.maximum(x[0], x[1]), x[2]) ** 2

    x, usual = np.ones(3), [0.5, 0.5, 1]
    assert_array_equal(ad.gradient(f, x), usual)
    assert_array_equal(ad.ADGradient(f, dimension=3).logdensity_gradient_and_hessian(x)[1], usual)
    assert_array_equal(ad.jvp(lambda y: ad.gradient(f, y), x, x)[0], usual)


def test_kinks_are_found_in_live_data_and_after_compiling():
    config = ad.HessianConfig(lambda x, y: np.sum(abs(x - y) ** 2), np.zeros(9), args=(np.ones(9),))
    specialise(config._first_program())
    assert_array_equal(config.hessian(np.ones(9)), 2 * np.eye(9))
    assert_array_equal(config.hessian(np.zeros(9), np.zeros(9)), 2 * np.eye(9))


def test_the_largest_of_distinct_numbers_takes_no_detour():
    config = ad.HessianConfig(lambda x: np.max(x) ** 2, np.arange(11.0))
    assert config.hessian(np.arange(11.0))[10, 10] == 2
    assert "detour" not in vars(config._first_program())


@pytest.mark.parametrize(
    "length",
    [
        np.linalg.norm,
        np.std,
        lambda x: np.hypot(*x),
        lambda x: np.sqrt(x @ x),
        lambda x: np.sum(x**4) ** 0.25,
        lambda x: np.arccos(np.cos(x[0]) * np.cos(x[1])),
    ],
)
def test_curvature_through_a_length_of_zero_is_nan_where_it_matters(length):
    for hessian in every_hessian(lambda x: np.cos(length(x[:2])) + x[2] ** 2, [0, 0, 1]):
        assert np.isnan(hessian[:2, :2]).all()
        assert_array_equal(hessian[2], [0, 0, 2])


def test_a_length_that_stays_zero_does_no_harm():
    def f(x):
        return np.sum(np.exp(-np.sqrt((x[:, None] - x) ** 2)))

    assert_allclose(ad.hessian(f, [0, 1]), 2 / math.e * np.array([[1, -1], [-1, 1]]))


@pytest.mark.parametrize("z", [-700, -400, 400, 700])
@pytest.mark.parametrize(
    "function",
    [
        lambda z, m: m.log(1 + m.exp(z)),
        lambda z, m: m.log10(1 + m.exp(z)) + m.log1p(m.exp(-z)),
        lambda z, m: m.log(1 / (1 + m.exp(z))),
        lambda z, m: m.log((1 + m.exp(z)) ** -1),
        lambda z, m: m.log((1 + m.exp(z)) ** -0.9),
        lambda z, m: m.log(m.sqrt(1 + m.exp(z))),
        lambda z, m: m.log(m.exp(z) / (1 + m.exp(z))),
        lambda z, m: z * m.exp(z / 1.01) / (2 + m.exp(z / 1.01)),
    ],
)
def test_slopes_that_leave_the_range_of_a_double_on_the_way(function, z):
    with mpmath.workdps(60):
        slope, curvature = (float(mpmath.diff(lambda t: function(t, mpmath), z, n)) for n in (1, 2))

    def f(x):
        return np.sum(function(x, np))

    for size in (1, 9):
        x = np.full(size, float(z))
        for mode in ("forward", "reverse"):
            assert_allclose(ad.GradientConfig(f, x, mode=mode).gradient(x), slope, 1e-10, 1e-12)
            hessian = ad.HessianConfig(f, x, mode=mode).hessian(x)
            assert_allclose(np.diag(hessian), curvature, 1e-10, 1e-12)


def conventions(x):
    size = np.abs(x[0])
    larger = np.maximum(x[1], 1)
    whole = np.floor(x[2])
    root = np.sqrt(x[3])
    first = np.sort(x[4:6])[0]
    length = np.linalg.norm(x[6:8])
    chosen = x[8] if x[8] > 0 else 0.0
    return size + larger + whole * x[0] + root * root + first + length + chosen + np.max(x[9:])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({}, None),
        ({0: 0}, "size = "),
        ({1: 1}, "larger = "),
        ({2: 3}, "whole = "),
        ({3: 0}, "root = "),
        ({4: 7, 5: 7}, "first = "),
        ({6: 0, 7: 0}, "length = "),
        ({8: 0}, "chosen = "),
    ],
)
def test_explain_names_each_line_where_a_convention_stood_in(change, named):
    x = np.arange(16) + 0.5
    config = ad.GradientConfig(conventions, x)
    x[list(change)] = list(change.values())
    _, _, report = config.explain(x).partition("A convention stood in")
    lines = {line for line in report.splitlines() if line.startswith("  ")}
    assert [named in line for line in lines] == ([True] if named else [])


def test_a_cusp_is_one_though_both_operands_are_the_same_entry():
    def f(x):
        return np.hypot(x[0], x[0]) ** 2

    assert np.isnan(ad.hessian(f, [0.0])).all()
    np.testing.assert_allclose(ad.hessian(f, [0.5]), [[4]])
