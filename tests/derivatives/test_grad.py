"""`grad` and `value_and_grad`, with and without replay."""

import contextlib
import copy
import inspect
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.derivatives import records

both_ways = pytest.mark.parametrize("replay", [False, True])


class Line(NamedTuple):
    slope: float
    offset: float


@dataclass
class Layer:
    weights: np.ndarray
    bias: float | None = None
    name: str = "dense"


def counted(f):
    def wrapper(*args, **keywords):
        wrapper.calls += 1
        return f(*args, **keywords)

    wrapper.calls = 0
    return wrapper


def cubic(a, b=1.0, *, c=1.0):
    return c * a**3 * math.exp(b)


@both_ways
def test_argnums_choose_arguments_and_their_order(replay):
    assert ad.grad(cubic, replay=replay)(2.0, c=2, b=0.0) == 24
    assert ad.grad(cubic, -1, replay=replay)(2.0, 0.0) == 8
    assert ad.value_and_grad(cubic, [1, 0], replay=replay)(2, 0) == (8, (8, 12))
    assert ad.grad(cubic, (0,), replay=replay)(2.0, 0.0) == (12,)


@both_ways
def test_a_gradient_has_the_form_of_its_argument(replay):
    def loss(p):
        layer = p["layers"][0]
        assert (layer.name, layer.bias, type(p["list"])) == ("dense", None, list)
        return p["line"].slope * np.sum(layer.weights**2) + p["list"][1] * p["no axes"]

    weights = np.arange(6).reshape(2, 3).T
    point = {"line": Line(2.0, 3), "layers": (Layer(weights),), "list": [1.0, 5.0]}
    slopes = ad.grad(loss, replay=replay)(point | {"no axes": np.array(7.0)})
    (layer,) = slopes.pop("layers")
    assert slopes == {"line": Line(55, 0), "list": [0, 7], "no axes": 5}
    assert (type(slopes["line"].offset), type(slopes["no axes"])) == (float, np.ndarray)
    assert (layer.weights.tolist(), layer.name) == ((4 * weights).tolist(), "dense")


@both_ways
def test_auxiliary_results_are_plain_and_keep_their_types(replay):
    def f(x):
        aux = {"root": np.sqrt(x), "top": np.argmax(x), "over": x > 1, "sum": x.sum(), "n": len(x)}
        return x @ x, (aux, "text", None)

    slope = ad.grad(f, has_aux=True, replay=replay)
    slope(np.array([9.0, 1.0]))
    gradient, (aux, *rest) = slope(np.array([0.0, 4.0]))
    assert (gradient.tolist(), rest) == ([0, 8], ["text", None])
    assert (aux["top"], aux["sum"], aux["n"]) == (1, 4, 2)
    assert isinstance(aux["top"], np.integer) and isinstance(aux["sum"], float)
    assert aux["root"].tolist() == [0, 2] and type(aux["root"]) is np.ndarray
    assert aux["over"].tolist() == [False, True] and aux["over"].dtype == bool


@both_ways
def test_the_rule_of_an_auxiliary_result_is_not_used(replay):
    @ad.primitive(vjp=lambda w, value, a: (np.nan * w,))
    def score(a):
        return 2 * a

    assert ad.grad(lambda x: (x**2, score(x)), has_aux=True, replay=replay)(3.0) == (6, 6)


@both_ways
def test_the_form_of_auxiliary_results_may_depend_on_the_point(replay):
    f = counted(lambda x: (x @ x, ("left" if x[0] < 0 else "right", x[x > 0])))
    slope, points = ad.grad(f, has_aux=True, replay=replay), [[1, 2], [-1, 2], [1, -2], [-1, -2]]
    for scale in (1.0, 2.0, 3.0):
        calls = f.calls
        for x in scale * np.array(points):
            gradient, (side, positive) = slope(x)
            assert (side, gradient.tolist()) == ("left" if x[0] < 0 else "right", list(2 * x))
            assert positive.tolist() == x[x > 0].tolist()
    assert f.calls - calls == (0 if replay else 4)


@pytest.mark.parametrize("outer", [False, True])
@both_ways
def test_they_nest_through_points_arguments_and_auxiliary_results(replay, outer):
    inner = ad.value_and_grad(lambda a, b: (a**3 * b**2, a * b), has_aux=True, replay=replay)
    inner(1.0, 1.0)

    def f(a, b):
        (value, aux), slope = inner(a, b)
        return value + 10 * aux + 100 * slope + 1000 * inner(1.0, b)[0][1]

    def expected(a, b):
        da = 3 * a**2 * b**2 + 10 * b + 600 * a * b**2
        return da, 2 * a**3 * b + 10 * a + 600 * a**2 * b + 1000

    slope = ad.grad(f, (0, 1), replay=outer)
    assert [slope(2.0, 3.0), slope(-1.0, 5.0)] == [expected(2, 3), expected(-1, 5)]
    third = ad.grad(ad.grad(ad.grad(np.sin, replay=replay), replay=outer))
    assert third(0.5) == pytest.approx(-np.cos(0.5))


def test_an_inner_function_may_capture_what_an_outer_one_traces():
    def f(a):
        slope, aux = ad.grad(lambda b: (a * b**2, [a, a * b]), has_aux=True)(3.0)
        return slope + 10 * aux[0] + 100 * aux[1] + ad.grad(lambda b: a)(1.0)

    assert ad.grad(f)(2.0) == 316
    with pytest.raises(ad.TraceError, match="captures"):
        ad.grad(lambda a: ad.grad(lambda b: a * b, replay=True)(1.0))(2.0)


def test_without_replay_f_runs_once_a_call_on_todays_data():
    data, token = np.ones(2), object()
    f = counted(lambda x, anything: (x @ data, anything))
    slope = ad.grad(f, has_aux=True)
    slope(np.zeros(2), token)
    data[0] = 5
    gradient, aux = slope(np.zeros(2), token)
    assert (gradient.tolist(), aux, f.calls) == ([5, 1], token, 2)


def test_with_replay_arguments_are_live_and_captured_data_is_frozen():
    data = np.ones(2)
    f = counted(lambda x, layer, *, power, scale: scale * (x @ (layer.weights * data)) ** power)
    slope, x = ad.grad(f, replay=True), np.ones(2)
    assert slope(x, Layer(np.ones(2)), power=2, scale=1.0).tolist() == [4, 4]
    assert slope(x, Layer(np.ones(2)), power=3, scale=1.0).tolist() == [12, 12]
    calls, data[:] = f.calls, 0
    assert slope(x, Layer(np.array([1.0, 2.0])), power=2, scale=10.0).tolist() == [60, 120]
    assert f.calls == calls
    with pytest.raises(ad.StaleConfigError):
        pickle.dumps(slope)


def test_repeated_calls_on_arrays_tell_all_their_arguments_apart():
    def f(x, y=2.0, how=None):
        return np.sum(x * np.asarray(y)) * (-1 if how else 1)

    slope, matrix = ad.value_and_grad(f, replay=True), np.arange(4.0).reshape(2, 2)
    calls = [
        (matrix,), (matrix.T, matrix), (matrix, matrix.T), (matrix, 3), (matrix, 4), (matrix, 0.5),
        (matrix, [1.0, 2.0]), (matrix, 1.0, None), (matrix, 1.0, "minus"), (matrix.ravel(),),
        (matrix.astype(int),), (np.array(2.0),), (2.0,),
    ]  # fmt: skip
    for args in 2 * calls:
        (value, gradient), expected = slope(*args), ad.grad(f)(*args)
        assert value == f(*args) and type(gradient) is type(expected)
        assert np.array_equal(gradient, expected)


def test_the_store_forgets_its_oldest_recording(monkeypatch):
    monkeypatch.setattr(records, "MOST_RECORDS", 2)
    f = counted(np.sum)
    slope, recorded = ad.grad(f, replay=True), []
    for size in (1, 2, 3, 2, 3, 1):
        calls = f.calls
        assert slope(np.zeros(size)).tolist() == [1] * size
        recorded.append(f.calls > calls)
    assert recorded == [True, True, True, False, False, True]


def test_a_call_that_fails_leaves_nothing_behind():
    slope = ad.grad(lambda x, y: x * math.sqrt(y), replay=True)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        slope(1.0, -1.0)
    assert slope(1.0, 4.0) == 2


def test_threads_that_arrive_together_record_each_shape_once():
    alone, shared = counted(lambda x: x @ x), counted(lambda x: x @ x)
    ad.grad(alone, replay=True)(np.ones(1))
    slope, barrier = ad.grad(shared, replay=True), threading.Barrier(6)

    def work(k):
        barrier.wait()
        return slope(np.full(1 + k % 2, float(k))).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [[2 * k] * (1 + k % 2) for k in range(6)]
    assert shared.calls == 2 * alone.calls


@both_ways
def test_a_cache_of_the_point_does_not_hide_its_derivative(replay):
    class Model:
        last = None

        def loss(self, x):
            if not np.array_equal(x, self.last):
                self.last, self.value = x.copy(), np.sum(x**3)
            return self.value

    model, x = Model(), np.array([1.0, 2.0])
    model.loss(x)
    assert ad.grad(model.loss, replay=replay)(x).tolist() == [3, 12]
    if not replay:
        model.loss(x)
        assert ad.grad(Model.loss, 1)(model, x).tolist() == [3, 12]


@both_ways
def test_auxiliary_results_are_those_of_the_run_that_counts(replay):
    """The error that is caught makes `f` run again, on plain numbers."""

    def f(x):
        with contextlib.suppress(TypeError):
            return float(x), None
        return x @ x, 2 * x

    gradient, aux = ad.grad(f, has_aux=True, replay=replay)(np.ones(2))
    assert gradient.tolist() == aux.tolist() == [2, 2]


@both_ways
def test_it_passes_for_a_function_and_pickles_by_public_names(replay):
    class Model:
        slope = ad.grad(lambda self, t: t**2, 1)

    both = ad.value_and_grad(ad.grad(cubic, replay=replay), (0, 1), replay=replay)
    expected, stored = both(2.0, 0.0), pickle.dumps(both)
    assert pickle.loads(stored)(2.0, 0.0) == expected == (12, (12, 12))
    assert b"autodiff." not in stored and copy.deepcopy(both) is both
    assert inspect.signature(both) == inspect.signature(cubic)
    assert repr(both) == "<value_and_grad of <grad of cubic>>"
    assert Model().slope(3.0) == 6


@both_ways
@pytest.mark.parametrize(
    ("f", "options", "args", "error", "message"),
    [
        (cubic, {"argnums": 1}, (1.0,), TypeError, "positional"),
        (cubic, {"argnums": 0.5}, (1.0,), TypeError, "integer"),
        (cubic, {"argnums": (1, -1)}, (1.0, 1.0), ValueError, "twice"),
        (cubic, {"has_aux": True}, (1.0,), TypeError, "pair"),
        (cubic, {"argnums": 1}, (1.0, {"a": [print]}), TypeError, r"args\[1\]\['a'\]\[0\]"),
        (cubic, {}, (1j,), TypeError, "real"),
        (cubic, {}, (np.ones(2),), ValueError, "scalar"),
        (lambda x: (x, {}), {}, (1.0,), ValueError, "has_aux"),
        (lambda x: (x, 1), {"has_aux": True}, (np.ones(2),), ValueError, "scalar"),
        (3, {}, (), TypeError, "callable"),
    ],
)
def test_mistakes_are_named(f, options, args, error, message, replay):
    with pytest.raises(error, match=message):
        ad.grad(f, replay=replay, **options)(*args)


def test_a_replay_refuses_what_it_cannot_renew():
    with pytest.raises(TypeError, match=r"args\['c'\] holds a set"):
        ad.grad(cubic, replay=True)(1.0, c={1})
    with pytest.raises(TypeError, match=r"aux\[0\] is a set"):
        ad.grad(lambda x: (x, [{1}]), has_aux=True, replay=True)(1.0)
    with pytest.raises(ad.TraceError, match="text"):
        ad.grad(lambda x: (x, f"{x}"), has_aux=True, replay=True)(1.0)
    with pytest.raises(ad.TraceError, match="text"):
        ad.grad(lambda x: (x, f"loss {x:.2f}"), has_aux=True, replay=True)(1.0)


@both_ways
def test_they_agree_with_the_other_derivatives_on_a_loop_and_a_solver(replay):
    from scipy import optimize

    def f(x, target):
        total = 0.0
        for entry in x:
            total += entry**2 if entry > 0 else -entry
        return optimize.brentq(lambda r: r**3 + total * r - target, 0, 9), total

    x = np.linspace(-1, 1, 8)
    gradient, total = ad.grad(f, has_aux=True, replay=replay)(x, 2.0)
    root = f(x, 2.0)[0]
    assert_allclose(gradient, -root / (3 * root**2 + total) * np.where(x > 0, 2 * x, -1))


@both_ways
def test_complex_auxiliary_results(replay):
    def f(x):
        wave = np.exp(1j * x)
        return np.sum(wave.real), {"wave": wave, "first": wave[0, 0], "fixed": 2j, "x": x}

    slope = ad.grad(f, has_aux=True, replay=replay)
    for x in np.arange(12.0).reshape(2, 2, 3):
        slopes, aux = slope(x)
        assert_allclose(slopes, -np.sin(x), atol=1e-15)
        for name, expected in f(x)[1].items():
            assert_allclose(aux[name], expected, strict=True)
    assert_allclose(ad.grad(lambda x: slope(x)[1]["wave"].imag.sum())(x), np.cos(x))


def test_an_unflatten_or_a_derivative_may_be_an_argument_of_a_replay():
    def loss(vector, unflatten, inner):
        return inner(unflatten(vector)["a"], 0.0)

    slope, inner = ad.grad(loss, replay=True), ad.grad(cubic)
    for tree in ({"a": 1.0, "b": 2.0}, {"a": 3.0, "b": 2.0}, {"b": 2.0, "a": 3.0}):
        vector, unflatten = ad.flatten(tree)
        assert unflatten(slope(vector, unflatten, inner)) == {"a": 6 * tree["a"], "b": 0}
    assert ad.flatten(tree)[1] == unflatten
