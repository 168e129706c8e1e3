"""`gradient` and its family, without a config: inputs, results, nesting and errors."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from scipy import fftpack

import autodiff as ad


def cubes(x):
    return np.sum(x**3)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "x",
    [
        [1, 2],
        (1.0, 2.0),
        [True, True],
        np.float32([1, 2]),
        np.arange(6.0)[::-3],
        read_only(np.array([1.0, 2.0])),
        np.array([1.0, 2.0], ">f8"),
        np.frombuffer(b"\0" + np.array([1.0, 2.0]).tobytes(), offset=1),
        np.arange(6.0).reshape(2, 3).T,
        np.array(2.0),
        3,
        np.empty((0, 3)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_forms_of_x(x, mode):
    expected, config = 3 * np.asarray(x, float) ** 2, ad.GradientConfig(cubes, x, mode=mode)
    for gradient in (ad.gradient(cubes, x), config.gradient(x), config.gradient(x)):
        assert type(gradient) is np.ndarray and gradient.dtype == np.float64
        assert gradient.shape == np.shape(expected) and np.array_equal(gradient, expected)
    size = np.size(x)
    assert np.array_equal(ad.hessian(cubes, x).reshape(size, size), np.diag(6.0 * np.ravel(x)))


def test_a_series_is_an_array():
    pandas = pytest.importorskip("pandas")
    assert ad.gradient(cubes, pandas.Series([1, 2], index=[5, 3])).tolist() == [3, 12]


@pytest.mark.parametrize("x", [[1j], "12", ["1", "2"], None, [None], np.ma.array([1.0])], ids=repr)
def test_what_is_not_real_is_refused_by_name(x):
    with pytest.raises((TypeError, ValueError), match=r"^x must"):
        ad.gradient(cubes, x)


def test_a_ragged_list_is_refused_where_it_cannot_be_a_tree():
    with pytest.raises(ValueError, match=r"^x must be a rectangular"):
        ad.hessian(cubes, [[1.0], [1.0, 2.0]])


def test_x_is_never_modified():
    def f(x):
        x *= x
        return np.sum(x)

    x = np.array([1.0, 3.0])
    assert ad.gradient(f, x).tolist() == ad.GradientConfig(f, x).gradient(x).tolist() == [2, 6]
    assert x.tolist() == [1, 3]


def test_out_is_filled_and_may_be_x():
    x, config = np.array([1.0, 2.0]), ad.GradientConfig(cubes, np.ones(2))
    out = np.zeros(4)[::2]
    assert ad.gradient(cubes, x, out=out) is out and out.tolist() == [3, 12]
    for expected in ([3, 12], [27, 432]):
        assert config.gradient(x, out=x) is x and x.tolist() == expected


@pytest.mark.parametrize(
    "out", [np.empty(3), np.empty(2, "f4"), [0.0, 0.0], read_only(np.empty(2))]
)
def test_a_bad_out(out):
    with pytest.raises(ValueError, match="expected out"):
        ad.gradient(cubes, np.ones(2), out=out)


@pytest.mark.parametrize("f", [lambda x: x, lambda x: x[:1], lambda x: None, lambda x: "3"])
def test_f_must_give_a_scalar(f):
    for call in (ad.gradient, ad.hessian, ad.GradientConfig, ad.HessianConfig):
        with pytest.raises(ValueError, match="expected f to return"):
            call(f, np.ones(2))


def test_dicts_of_parameters():
    def f(p):
        return p["a"] * np.sum(p["inner"]["b"] ** 2)

    x = {"a": 2, "inner": {"b": [[1.0, 3.0]]}}
    config = ad.GradientConfig(f, x)
    for gradient in (ad.gradient(f, x), config.gradient(dict(reversed(x.items())))):
        assert gradient["a"] == 10 and gradient["inner"]["b"].tolist() == [[4, 12]]
    with pytest.raises(ValueError, match="keys"):
        config.gradient({"a": 2.0})
    values, gradients = config.batch({"a": [2, 1], "inner": {"b": [[[1, 3]], [[0, 1]]]}})
    assert values.tolist() == [20, 1] and gradients["inner"]["b"].tolist() == [[[4, 12]], [[0, 2]]]


def test_nan_and_infinity_are_ieee():
    value, gradient = ad.value_and_gradient(lambda x: np.sum(x**2), [np.nan, np.inf, 1.0])
    assert math.isnan(value) and np.array_equal(gradient, [np.nan, np.inf, 2], equal_nan=True)


@pytest.mark.parametrize("order", range(1, 6))
def test_nesting_to_any_depth(order):
    def differentiated(f):
        return lambda t: ad.derivative(f, t)

    f = lambda t: np.sin(t) * np.exp(t * t) / (1 + t)  # noqa: E731
    for _ in range(order):
        f = differentiated(f)
    expected = mpmath.diff(lambda t: mpmath.sin(t) * mpmath.exp(t * t) / (1 + t), 0.4, order)
    assert f(0.4) == pytest.approx(float(expected), rel=1e-11)


def test_perturbations_are_not_confused():
    assert ad.derivative(lambda s: s * ad.derivative(lambda t: s + t, 1.0), 1.0) == 1
    assert ad.derivative(lambda s: s * ad.derivative(lambda t: s, 1.0), 2.0) == 0

    def three_deep(a):
        return ad.derivative(lambda b: ad.derivative(lambda c: (a * b * c) ** 2, b), a)

    assert ad.derivative(three_deep, 2.0) == 24 * 2.0**3


def test_matrices_nest():
    def f(x):
        return np.sum(x**4) + x[0] * x[1] * x[2]

    x = np.array([1.0, 2.0, 3.0])
    third = ad.jacobian(lambda y: ad.hessian(f, y), x)
    assert third[1, 1, 1] == 48 and third[0, 1, 2] == third[2, 0, 1] == 1 and third[0, 0, 1] == 0
    tall = ad.jacobian(lambda y: ad.jacobian(lambda z: np.outer(z, z).ravel(), y), x[:2])
    assert tall[:, 0, :].tolist() == [[2, 0], [0, 1], [0, 1], [0, 0]]


def test_an_inner_derivative_on_another_thread():
    def outer(s):
        with ThreadPoolExecutor(4) as pool:
            start = threading.Barrier(4)

            def inner(k):
                start.wait(60)
                return s * ad.derivative(lambda t: k * s * t**2, 1.0)

            return sum(pool.map(inner, range(4)))

    assert ad.derivative(outer, 3.0) == 2 * 6 * 2 * 3


def test_an_inner_branch_guards_the_outer_config():
    def picky(t):
        if t > 5:
            raise KeyError
        return t**2 if t > 0 else -t

    def f(x):
        try:
            return x[0] * ad.derivative(picky, x[0])
        except KeyError:
            return 7 * x[0]

    for start in (1.0, 9.0):
        config = ad.GradientConfig(f, [start])
        assert [config.gradient([t]).item() for t in (2.0, -2.0, 6.0, 3.0)] == [8, -1, 7, 12]


def test_a_config_differentiates_through_its_traced_args():
    config = ad.GradientConfig(lambda x, w: np.sum(w * x**2), np.ones(2), args=(np.ones(2),))
    x = np.array([1.0, 3.0])
    assert ad.gradient(lambda w: np.sum(config.gradient(x, w)), [5.0, 5.0]).tolist() == [2, 6]


def test_a_traced_value_does_not_outlive_its_recording():
    kept = []
    ad.gradient(lambda x: kept.append(x[0] * 2) or x[0], [1.0])
    assert kept[0] + 1 == 3
    with pytest.raises(ad.TraceError, match="after its recording ended"):
        ad.derivative(lambda t: t * kept[0], 1.0)


def test_a_refusal_in_an_inner_function_reaches_the_outermost_caller():
    def outer(s):
        try:
            return ad.derivative(lambda t: fftpack.fft(t * np.ones(2))[0], s)
        except TypeError:
            return s

    with pytest.raises(ad.TraceError, match=r"(?s)fft.*test_functions.py, line \d+"):
        ad.derivative(outer, 1.0)
