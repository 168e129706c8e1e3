"""The math module and Python's floats give Python's values, and raise Python's errors."""

import itertools
import math
import operator

import numpy as np
import pytest

import autodiff as ad

UNARY = """acos asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor
    gamma isfinite isinf isnan lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh trunc"""
OPERATORS = "add sub mul truediv floordiv mod lt le eq ne"
FUNCTIONS = [
    *((getattr(math, name), 1) for name in UNARY.split()),
    *((getattr(math, name), 2) for name in ("atan2", "copysign", "fmod", "log", "pow", "isclose")),
    *((getattr(operator, name), 2) for name in OPERATORS.split()),
    (math.hypot, 2),
    (math.remainder, 2),
    (lambda a: math.acosh(a + 1), 1),
    (lambda a: math.modf(a)[0], 1),
    (lambda a: math.frexp(a)[0], 1),
    (lambda a: math.ldexp(a, 3), 1),
    (lambda a: a**2 + a**-1, 1),
    (lambda a, b: abs(a) ** b, 2),
    (lambda a, b: max(a, b) + 2 * min(b, 0.5, a), 2),
    (lambda a, b: (a > 0) + (b > 0), 2),
    (lambda a: int(a) + round(a), 1),
    (lambda a: round(a, 2), 1),
]
SPECIAL = [0.0, 1.0, -1.0, 2.675, -2.5, 800.0, 1e200, math.inf, -math.inf, math.nan]


def outcome(function, *args):
    try:
        return float(function(*args))
    except (ValueError, ArithmeticError) as error:
        return type(error)


@pytest.mark.parametrize(("function", "arity"), FUNCTIONS)
def test_derivative(function, arity, agrees):
    agrees(lambda x: function(*x.tolist()[:arity]) * x[1], [[0.312, 0.7], [0.823, 0.6]])


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(("function", "arity"), FUNCTIONS)
def test_a_replay_raises_where_python_does(function, arity):
    codes = {ValueError: -101.0, OverflowError: -102.0, ZeroDivisionError: -103.0}

    def f(x):
        result = outcome(function, *x.tolist())
        return codes[result] if isinstance(result, type) else result

    with ad.limits(paths=1000):
        config = ad.GradientConfig(f, np.full(arity, 0.5))
        points = np.array(list(itertools.product(SPECIAL, repeat=arity)))
        actual = [config.value(x) for x in points]
    expected = [f(x) for x in points]
    wrong = ~np.isclose(actual, expected, rtol=1e-12, atol=0, equal_nan=True)
    assert not wrong.any(), (points[wrong], np.array(actual)[wrong], np.array(expected)[wrong])


def test_sums_and_distances(agrees):
    agrees(lambda x: math.fsum(v * v for v in x) + math.prod(x) + math.dist(x, (0, 1, 2)))
    assert ad.value_and_gradient(lambda x: math.fsum([1e20, x[0], -1e20]), [3.0]) == (3, [1])


def test_numpys_scalars_do_not_raise():
    assert ad.value_and_gradient(lambda x: np.float64(1) / float(x[0]), [0.0])[0] == math.inf


def test_a_complex_power_is_refused():
    with pytest.raises(ad.TraceError, match="complex"):
        ad.gradient(lambda x: abs(float(x[0]) ** 0.5), [-1.0])


def test_max_and_min_leave_no_guard():
    runs = []

    def f(x):
        runs.append(1)
        return max(x[0], x[1], 0.0) + min(v * v for v in x)

    config = ad.GradientConfig(f, [1.0, 2.0])
    before = len(runs)
    assert config.gradient([3.0, -2.0]).tolist() == [1, -4]
    assert len(runs) == before


@pytest.mark.parametrize(
    ("kind", "function", "bad"),
    [
        ("divide", lambda x: 1 / x[0], 0.0),
        ("divide", lambda x: np.log(x).sum(), 0.0),
        ("invalid", lambda x: np.sqrt(x).sum(), -1.0),
        ("over", lambda x: np.exp(x[0]), 800.0),
        ("over", lambda x: x[0] * x[0], 1e200),
        ("under", lambda x: np.exp(x).sum(), -800.0),
    ],
)
def test_errstate(kind, function, bad):
    def guarded(settings):
        def f(x):
            try:
                with np.errstate(**settings):
                    return function(x)
            except FloatingPointError:
                return -7.0

        return ad.GradientConfig(f, np.ones(6))

    x = np.full(6, bad)
    assert guarded({kind: "raise"}).value(x) == -7
    assert guarded({"all": "raise", kind: "ignore"}).value(x) != -7
    assert np.isnan(guarded({"all": "raise"}).value(np.full(6, np.nan)))


def test_a_config_keeps_the_error_state_that_it_was_built_in():
    config = ad.GradientConfig(lambda x: np.log(x[0]) if x[1] > 0 else x[0], [1.0, 1.0])
    with np.errstate(all="raise"):
        assert config.gradient([1.0, -1.0]).tolist() == [1, 0]
