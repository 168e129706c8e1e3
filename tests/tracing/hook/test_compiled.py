"""Code that a tracer cannot enter gives the plain call's numbers, or a TraceError."""

import array
import contextlib
import decimal
import fractions
import json
import random

import numba
import numpy as np
import pytest

import autodiff as ad

X = np.array([0.7, 1.3, 2.1, 0.4])
BYTES, WORDS = np.array([200, 100], np.uint8), np.array([2**30, 7], np.int32)


@numba.njit
def seed():
    np.random.seed(3)
    random.seed(4)


@numba.njit
def noise(x):
    return x[0] * np.random.normal() + x[1] * random.random() + x[2] * np.random.randint(0, 99)


@numba.njit
def congruential(x):
    state, total = 12345, 0.0
    for value in x:
        state *= 6364136223846793005
        state = state + 1442695040888963407
        total += value * (state >> 40)
    return total


@numba.njit
def narrow(x):
    mixed = np.uint64(2**63 + 5) * np.uint64(3) >> np.uint64(60)
    return x[0] * (BYTES[0] + BYTES[1]) + x[1] * (WORDS[0] * 8) + x[2] * np.int32(2**31 + 9) * mixed


@pytest.mark.parametrize("compiled", [noise, congruential, narrow])
def test_numbas_generators_and_integers(compiled):
    def f(x):
        seed()
        return compiled(x)

    state = np.random.get_state()[1].copy()
    np.testing.assert_allclose(ad.gradient(f, X), [f(unit) for unit in np.eye(4)], 1e-12)
    assert (np.random.get_state()[1] == state).all()


def test_a_negative_power_of_an_integer_that_numba_takes_for_a_float():
    @numba.njit
    def f(x):
        total = 0.0
        for y in range(3):
            k = 0 if y > x[0] else 2.5
            total += (k + 2) ** -1 * x[1]
        return total

    config = ad.GradientConfig(f, [5.0, 1.0])
    assert config.gradient([5.0, 1.0])[1] == pytest.approx(3 / 4.5)
    assert config.gradient([-5.0, 1.0])[1] == 1.5  # the merged `k` is a float, as it is to Numba
    with pytest.raises(ad.TraceError, match="integers"):
        ad.gradient(f, [-5.0, 1.0])


def test_a_declared_integer_that_wraps_is_refused():
    @numba.njit(locals={"count": numba.int8})
    def f(x):
        count = 100
        count += 100
        return x[0] * count

    with pytest.raises(ad.TraceError, match="integers"):
        ad.gradient(f, X)


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda a: np.random.default_rng(0).shuffle(a),
        lambda a: np.random.default_rng(0).shuffle(a, axis=1),
        lambda a: np.random.default_rng(0).shuffle(a[::2].T),
        lambda a: np.random.RandomState(0).shuffle(a),
        lambda a: random.Random(0).shuffle(a),
        lambda a: random.Random(0).shuffle(a[0]),
        lambda a: np.random.default_rng(0).permuted(a, axis=0, out=a),
        lambda a: np.random.default_rng(0).permuted(a.T, out=np.zeros((3, 4))),
        lambda a: np.random.default_rng(0).permuted(a.T),
        lambda a: np.random.default_rng(0).permutation(a, axis=1),
        lambda a: np.random.default_rng(0).choice(a, 3),
        lambda a: np.random.RandomState(0).permutation(a),
    ],
)
def test_shuffles(rearrange):
    def f(x):
        rows = x.reshape(4, 3) * 1
        result = rearrange(rows)
        return rows if result is None else result

    x = np.arange(12.0)
    value, tangent = ad.jvp(f, x, x**2)
    assert (value == f(x)).all() and (tangent == f(x**2)).all()


@numba.experimental.jitclass([("scale", numba.float64)])
class Scaler:
    def __init__(self):
        self.scale = 2.0

    def times(self, value):
        return self.scale * value


def in_typed_list(x):
    values = numba.typed.List([1.0])
    values[0] = x[0]
    return values[0]


def in_xarray(x):
    return float(pytest.importorskip("xarray").DataArray(x).rolling(dim_0=2).mean().sum())


@pytest.mark.parametrize("swallow", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        lambda x: array.array("d", x)[0],
        lambda x: Scaler().times(x[0]),
        lambda x: float(decimal.Decimal(x[0])),
        lambda x: float(decimal.Decimal(str(x[0]))),
        lambda x: float(fractions.Fraction(x[0])),
        lambda x: json.loads(json.dumps({"a": x[0]}))["a"],
        lambda x: memoryview(x)[0],
        in_typed_list,
        in_xarray,
    ],
)
def test_an_error_that_only_a_tracer_meets_is_a_refusal(step, swallow):
    def f(x):
        with contextlib.suppress(*[Exception] * swallow):
            return step(x)
        return 1e10

    with pytest.raises(ad.TraceError, match=r"line \d+"):
        ad.gradient(f, X)


def test_an_error_that_numbers_meet_too_is_the_functions_own():
    def f(x):
        try:
            return x[0] + None
        except TypeError:
            return x[1] * 2

    assert ad.GradientConfig(f, X).gradient(X).tolist() == [0, 2, 0, 0]
    with pytest.raises(ValueError, match="invalid literal"):
        ad.gradient(lambda x: x[0] * int("one"), X)


def test_an_error_that_changes_nothing_is_passed_over():
    def f(x):
        with contextlib.suppress(TypeError):
            json.dumps(x[0])
        return x @ x

    assert (ad.GradientConfig(f, X).gradient(X) == 2 * X).all()


TENTHS = np.array([0.1, 0.2], np.float32)
truncating = numba.njit("f8(f8, i8)")(lambda a, k: a * k)
whole = numba.njit("i8(f8)")(lambda a: a * 2)
either = numba.njit(["f8(f8, i8)", "f8(f8, f4)"])(lambda a, k: a * k)


def running_total(x):
    total, count = 0.0, x[0] > 0
    total += TENTHS[0]
    count += x[1] > 0
    return x[0] * (total <= 0.1) + x[1] * count


@pytest.mark.parametrize(
    "f",
    [
        numba.njit(lambda x: x[0] * ((x[0] > 0) + (x[1] > 0)) + x[1] * ((x[0] > 0) - (x[1] > 0))),
        numba.njit(lambda x: x[0] * ~(float(x[1]) > 0)),
        numba.njit(lambda x: x[0] * (TENTHS[0] <= 0.1) + x[1] * np.sum(TENTHS > 0.1)),
        numba.njit(lambda x: x[0] * np.sum(np.greater(TENTHS, 0.1))),
        numba.njit(running_total),
        lambda x: truncating(x[0], 2.7) + truncating(k=x[1], a=x[0]),
        lambda x: x[1] * whole(x[0]),
        lambda x: either(x[0], np.float32(2.5)) + either(x[1], 3),
    ],
)
def test_numbas_types_hold_at_every_point(f):
    config = ad.GradientConfig(f, [-1.0, 2.0])
    for x in np.array([[-1.0, 2.0], [0.7, 1.6], [1.3, -2.6]]):
        assert config.value(x) == pytest.approx(f(x), 1e-12)


def test_a_sum_of_boolean_arrays_is_refused_where_it_is_in_doubt():
    f = numba.njit(lambda x: np.sum(x * ((x > 0) + (x > 1))))
    config = ad.GradientConfig(f, [0.5, -1.0])
    assert config.gradient([-1.0, 0.5]).tolist() == [0, 1]
    with pytest.raises(ad.TraceError, match="booleans"):
        config.gradient([2.0, 0.5])


def test_an_ordinary_helper_is_not_compiled():
    helper = numba.njit(lambda x: x[0] * ((x[0] > 0) + (x[1] > 0)) * TENTHS[0])
    ad.gradient(helper, X)
    assert not helper.signatures
