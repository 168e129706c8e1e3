"""A comparison with x is true to the plain call, and a cache never answers with a constant."""

import contextlib
import functools
import itertools
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autodiff as ad

POINT, ELSEWHERE = np.array([1.0, 2.0]), np.array([3.0, 2.5])
TESTS = [
    "np.array_equal(x, {0})", "np.allclose({0}, x)", "(x == {0}).all()", "not np.any({0} != x)",
    "x[0] == {0}[0] and x[1] == {0}[1]", "list(x) == list({0})", "np.array_equal(x[:2], {0}[:2])",
]  # fmt: skip
PLACES = ["self.last", "self.box['last']", "self.row[0]", "self.inner.last", "LAST"]
MODEL = """
class Model:
    def __init__(self, start):
        global LAST
        self.last, self.box, self.row = start.copy(), dict(last=start.copy()), [start.copy()]
        self.inner, LAST = types.SimpleNamespace(last=start.copy()), start.copy()
        self.never, self.log = False, []

    def __call__(self, x):
        global LAST
        {}
"""
#: What a function may do beside a comparison with data, which does not make that a cache.
BESIDE = [
    "pass", "other = types.SimpleNamespace(); other.last = x", "other = dict(); other['last'] = x",
    "copy = {0}[[0, 1]]; copy -= x", "if self.never: {0} = x", "self.log.append(x * 1)",
    "{0} = {0}", "self.other = x.copy()",
]  # fmt: skip


def model_of(lines, start):
    namespace = {"np": np, "types": types, "__name__": "model"}
    exec(MODEL.format("\n        ".join(lines)), namespace)
    return namespace["Model"](start)


steps = st.lists(
    st.tuples(st.sampled_from(["plain", "once", "config"]), st.sampled_from([0, 1])), max_size=5
)


def check(f, steps, value, gradient):
    config = None
    for how, where in steps:
        x = [POINT, ELSEWHERE][where].copy()
        if how == "plain":
            assert f(x) == value(x)
            continue
        if how == "config":
            config = config or ad.GradientConfig(f, x)
        found = ad.value_and_gradient(f, x, config if how == "config" else None)
        assert (found[0], found[1].tolist()) == (value(x), gradient(x).tolist())


@given(st.sampled_from(TESTS), st.sampled_from(PLACES), steps)
def test_a_cache_misses_in_any_order_of_calls(test, place, steps):
    lines = [
        f"if not ({test.format(place)}):",
        f"    {place}, self.value = x.copy(), np.sum(x**3)",
        "return self.value",
    ]
    check(model_of(lines, np.zeros(2)), steps, lambda x: np.sum(x**3), lambda x: 3 * x**2)


@given(st.sampled_from(TESTS), st.sampled_from(PLACES), st.sampled_from(BESIDE), steps)
def test_a_comparison_with_data_is_true(test, place, beside, steps):
    lines = [f"weight = 5 if {test.format(place)} else 1", beside.format(place)]
    f = model_of([*lines, "return weight * (x @ x)"], POINT)

    def weight(x):
        return 5 if x[0] == POINT[0] else 1

    check(f, steps, lambda x: weight(x) * (x @ x), lambda x: 2 * weight(x) * x)


def test_data_that_a_stored_attribute_starts_as_is_still_data():
    state = types.SimpleNamespace(best=POINT)

    def f(x):
        mask = x != POINT
        state.best = x
        return np.sum(mask * x)

    assert ad.gradient(f, [1.0, 5.0]).tolist() == [0, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(["plain", "once", "config"])))
def test_a_list_of_all_points_is_a_cache(order):
    seen = []

    def f(x):
        for point, value in seen:
            if np.array_equal(point, x):
                return value
        seen.append((x.copy(), np.sum(x**3)))
        return seen[-1][1]

    calls = [(how, where) for how in order for where in (0, 1)]
    check(f, calls, lambda x: np.sum(x**3), lambda x: 3 * x**2)


def test_a_point_that_is_replaced_before_it_is_compared():
    state = types.SimpleNamespace(last=None)

    def f(x):
        former, state.last = state.last, x.copy()
        if former is None or not np.array_equal(x, former):
            state.value = x @ x
        return state.value

    f(POINT)
    assert ad.gradient(f, POINT).tolist() == [2, 4]


def test_a_cache_that_is_not_overwritten_at_a_miss_is_refused():
    best = types.SimpleNamespace(x=None, value=np.inf)

    def f(x):
        if best.x is not None and np.array_equal(x, best.x):
            return best.value
        value = x @ x
        if value < best.value:
            best.x, best.value = x.copy(), value
        return value

    f(POINT)
    with pytest.raises(ad.TraceError, match="earlier call"):
        ad.gradient(f, POINT)


def test_a_step_from_the_last_point_is_no_cache():
    state = types.SimpleNamespace(last=POINT.copy())

    def f(x):
        state.step, state.last = x - state.last, x.copy()
        return x @ x

    assert ad.gradient(f, POINT).tolist() == [2, 4]


@pytest.mark.parametrize("made_inside", [False, True])
def test_a_cache_that_writes_its_point_in_place(made_inside):
    state = types.SimpleNamespace(last=None if made_inside else np.zeros(2))

    def f(x):
        if state.last is None:
            state.last = np.zeros(2)
        if not np.array_equal(x, state.last):
            state.last[:] = x
            state.value = x @ x
        return state.value

    if made_inside:
        assert [ad.gradient(f, POINT).tolist() for _ in range(3)] == [[2, 4]] * 3
    else:
        f(POINT)
        with pytest.raises(ad.TraceError, match="plain array"):
            ad.gradient(f, POINT)


def test_a_cache_that_is_reached_through_a_library():
    caches = [{}]

    def f(x):
        cache = functools.reduce(max, caches)
        if "x" not in cache or not np.array_equal(x, cache["x"]):
            cache["x"], cache["value"] = x.copy(), x @ x
        return cache["value"]

    f(POINT)
    assert ad.gradient(f, POINT).tolist() == [2, 4]


@pytest.mark.parametrize(
    "loop",
    [
        "while not np.array_equal(x, self.last): pass",
        "while t != self.stop: t = t + 1.0",
        "while t != self.last[1]: t = t + 1.0",
    ],
)
@pytest.mark.parametrize("use", [ad.gradient, lambda f, x: ad.GradientConfig(f, x).gradient(x)])
def test_a_wrong_guess_does_not_keep_a_loop_going(loop, use, monkeypatch):
    monkeypatch.setattr("autodiff.interception.caches._MOST_REPEATS", 100)
    lines = ["t = x[0]", loop, "if self.never: self.last, self.stop = x, t", "return t * x[1]"]
    model = model_of(lines, POINT)
    model.stop = 3.0
    expected = [POINT[1], model(POINT) / POINT[1]]
    try:
        assert use(model, POINT).tolist() == expected
    except ad.TraceError as error:
        assert "kept from an earlier call" in str(error)


@pytest.mark.parametrize(
    "test",
    [
        *TESTS,
        "all(np.isclose(a, b) for a, b in zip(x, {0}))",
        "np.max(abs(x - {0})) < 1e-12",
        "np.linalg.norm(np.asarray({0}) - x) < 1e-12",
    ],
)
@pytest.mark.parametrize(
    "store",
    [
        "self.last[:] = x", "np.copyto(self.last, x)", "self.last = x.tolist()",
        "self.last = tuple(x)", "vars(self).update(last=x.tolist())",
    ],
)  # fmt: skip
def test_a_point_kept_in_place_or_as_a_list_gives_no_constant(test, store):
    lines = [f"if not ({test.format('self.last')}):", f"    {store}; self.value = np.sum(x**3)"]
    f = model_of([*lines, "return self.value + x[0]"], np.zeros(2))
    f(POINT.copy())
    with contextlib.suppress(ad.TraceError):
        assert ad.gradient(f, POINT).tolist() == [4, 12]
