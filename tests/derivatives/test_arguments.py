"""A config's `args` where they meet Python's own numbers, each other, and outer derivatives."""

import dataclasses

import numpy as np
import pytest
from scipy import special

import autodiff as ad

X = np.array([1.0, 2.0])


def test_a_python_float_acts_as_one():
    config = ad.GradientConfig(lambda x, a: x[0] * ((a > 1) + (a > 2)) / a, X, args=(0.5,))
    assert config.gradient(X, 4.0)[0] == 0.5
    with pytest.raises(ZeroDivisionError):
        ad.GradientConfig(lambda x, a: x[0] * (1 / a), X, args=(1.0,)).gradient(X, 0.0)


def test_values_that_only_compare_equal_have_paths_of_their_own():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        scale: float = dataclasses.field(compare=False)

    config = ad.GradientConfig(
        lambda x, s: x[0] * np.copysign(3, s.scale), X, args=(Settings(0.0),)
    )
    assert config.gradient(X, Settings(-0.0))[0] == -3 and config.gradient(X)[0] == 3


def test_a_write_to_one_of_several_arrays_is_refused():
    def f(x, a, b):
        a *= 2
        return np.sum(x * b)

    shared = np.ones(2)
    with pytest.raises(ad.TraceError, match="writes to an array in args"):
        ad.GradientConfig(f, X, args=(shared, shared))
    assert shared.tolist() == [1, 1]


def test_a_traced_integer_selects_a_path_and_guards_the_outer_one():
    inner = ad.GradientConfig(lambda x, k, a: a * x[k] ** 2, X, args=(0, 1.0))
    outer = ad.GradientConfig(lambda x: inner.value(x, np.argmax(x), 10.0), X)
    assert outer.gradient(X).tolist() == [0, 40] and outer.gradient(X[::-1]).tolist() == [40, 0]


def test_no_derivative_in_args_is_dropped():
    def built_inside(a):
        return ad.GradientConfig(lambda x, a: a * x[0], X, args=(a,)).value(X)

    guarded = ad.GradientConfig(lambda x, a: x[0] * special.mathieu_a(2, a), X, args=(2.0,))
    for f in (built_inside, lambda a: guarded.value(X, a)):
        with pytest.raises(ad.TraceError, match="args"):
            ad.derivative(f, 3.0)


def test_a_function_in_args_has_frozen_data_too():
    unseen = np.ones(2)
    config = ad.GradientConfig(
        lambda x, g: x[0] if x[0] > 0 else g(x), X, args=(lambda x: unseen @ x,)
    )
    unseen *= 2
    with pytest.raises(ad.StaleConfigError):
        config.gradient(-X)


def halves(x, a, n):
    return np.sum(x[0] * (a // 2) * n) + x[1] * np.sum(~a if a.dtype == bool else a * a)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("recorded", [float, np.int64, bool])
def test_args_that_resemble_the_recorded_ones(size, recorded):
    config, base = (
        ad.GradientConfig(halves, X, args=(np.ones(size, recorded), 1.0)),
        np.arange(size) % 7,
    )
    arrays = [base.astype(kind) for kind in (float, np.float32, ">f8", np.int64, np.int8, bool)]
    for a in [*arrays, np.repeat(base + 0.5, 2)[::2], np.broadcast_to(3.0, size)]:
        for n in (2.5, np.float64(-1), 3, True, np.int64(3), np.True_, np.array(0.5)):
            expected = halves([1.0, 0.0], a, n), halves([0.0, 1.0], a, n)
            assert config.gradient(X, a, n).tolist() == list(expected)


@pytest.mark.parametrize("huge", [2**53, -(2**53), -(2**63)])
def test_integers_that_doubles_cannot_hold_are_refused_at_any_call(huge):
    config = ad.GradientConfig(lambda x, n: np.sum(x * n), X, args=(np.array([1, 2]),))
    with pytest.raises(ValueError, match="below 2\\*\\*53"):
        config.gradient(X, np.array([1, huge]))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(
    "function",
    [
        np.log, np.mean, np.std, np.cumsum, np.linalg.norm, np.argmax, np.median, np.cov,
        special.logsumexp, lambda y: y.mean(), lambda y: special.gammaln(y + 1), lambda y: y @ y,
        lambda y: y**1.5,
    ],
)  # fmt: skip
def test_a_narrow_batch_stays_live(function, dtype):
    runs = []

    def f(x, y):
        runs.append(None)
        return x[0] * np.sum(function(y))

    first, *others = np.random.default_rng(0).uniform(1, 50, (4, 6)).astype(dtype)
    config = ad.GradientConfig(f, X, args=(first,))
    runs.clear()
    for y in others:
        assert config.gradient(X, y)[0] == pytest.approx(np.sum(function(y)), 1e-6)
    assert not runs


@pytest.mark.parametrize(
    "function",
    [np.spacing, lambda y: np.nextafter(y, 9), lambda y: y.round(1), lambda y: np.round(y, 1)],
)
def test_steps_in_a_narrow_batch_are_numpys(function):
    config = ad.JacobianConfig(lambda x, y: x * function(y), X, args=(np.ones(2, np.float32),))
    y = np.array([0.35, 0.45], np.float32)
    assert (config.value(X, y) == X * function(y)).all()


@pytest.mark.parametrize("ufunc", [special.erf, special.struve, special.dawsn, special.cbrt])
def test_a_write_by_at_is_never_lost(ufunc):
    def f(x, y):
        z = y * 2
        ufunc.at(z, [0], *[1.0] * (ufunc.nin - 1))
        return x @ z

    try:
        config = ad.GradientConfig(f, X, args=(X,), check=False)
    except ad.TraceError as error:
        assert ".at" in str(error)
    else:
        assert config.value(X, X) == pytest.approx(f(X, X))
