"""Branches in loops, one form at a time: what is merged, and that the rest acts as it did."""

import collections
import math
import warnings
from typing import NamedTuple

import numba
import numpy as np
import pytest
from branch_checks import (
    POINTS,
    START,
    Y,
    assert_as_plain,
    outcome,
    quiet,
    residuals,
    summed,
    tally,
)
from scipy import special, stats

import autodiff as ad
from autodiff.pipeline.debugging import tape_of


class State(NamedTuple):
    level: float
    count: int


class Loss:
    scale = 0.5

    def __init__(self):
        self.edge = 0.3

    @property
    def width(self):
        return 2 * self.edge

    def tail(self, r, *, power=2):
        return self.scale * abs(r) ** power

    def __call__(self, r):
        return self.tail(r, power=3) if r > self.edge else self.width * self.tail(r)


@numba.njit
def hinge(r, edge=0.2):
    return (r - edge) ** 2 if r > edge else 0.0


def piecewise(r):
    if r < -1:
        value = -r
    elif -1 <= r < 0:
        value = r * r
    elif r >= 0 and r < 0.5:
        value = 0
    elif r == 7 or not r > 1:
        value = math.exp(r)
    else:
        value = special.expit(r) + stats.norm.logpdf(r, 0, 2)
    return value


def on_python_floats(r):
    z = math.tanh(r)
    is_small = abs(z) < 0.5
    return 1 / z if not is_small else z * z


def factorised(r):
    if r > 0:
        return np.sum(np.linalg.cholesky(np.array([[r, 0.0], [0.0, 1.0]])))
    return np.linalg.solve(np.array([[r, 0.0], [1.0, 2.0]]), Y[:2])[0] * r**2


def under_errstate(r):
    with np.errstate(all="raise"):
        return np.log(r) if r > 0 else np.sqrt(-r)


def with_a_loop_in_an_arm(r):
    total = 0.0
    if r > 0:
        for k, y in enumerate(Y):
            if r > y:
                continue
            total += k * r * y
    return total


def with_arms_that_are_never_taken(r):
    if r > 0:
        if r > 1000:
            print("far")
        if r > 2000:
            raise ValueError("too far")
        return r * r
    return -r


def with_new_lists(r):
    a, b = [r, 1.0] if r > 0 else [2.0, r * r]
    return a * b


def with_a_new_array(r):
    if r > 0:
        v = np.zeros(2)
        v[0] = r
    else:
        v = np.ones(2) * r
    v += 1
    return v @ v


def running_maximum(x):
    best, where = -math.inf, 0
    for k, r in enumerate(residuals(x)):
        if r > best:
            best, where = r, k
    return best * Y[where]


def records(x):
    state = State(0.0, 0)
    for r in residuals(x):
        state = State(state.level + r, state.count + 1) if r > 0 else State(state[0] / 2, 0)
    return state.level / (1 + state.count)


def rows_and_views(x):
    table = Y[:, None] * np.ones(3)
    column = table[:, 1]
    for k, r in enumerate(residuals(x)):
        if r > 0:
            table[k] *= r
            table[k, 0] = column[k] ** 2
        elif r < -0.5:
            column[k - 1] = 3.0
    return np.sum(table * [1, 2, 3])


def counts(x):
    bins, named, flags = [0, 0], {"high": 0.0}, np.zeros(len(Y), bool)
    for k, r in enumerate(residuals(x)):
        if r > 0:
            bins[1] += 1
            named["high"] += r
            flags[k] = True
        else:
            bins[0] += 1
    return (bins[0] - 2 * bins[1]) * named["high"] + np.sum(flags * Y)


def while_with_continue(x):
    k, total = 0, 0
    while k < len(Y) and total is not None:
        k += 1
        if (r := residuals(x)[k - 1]) < 0:
            continue
        total += r * r
    return total


def dosed(x):
    state = np.zeros(2)
    for r in residuals(x):
        if r > 0:
            state = state + np.array([r, 0])
        state += 0.1 * state[::-1]
    return state @ state


TERMS = [
    piecewise, on_python_floats, factorised, under_errstate, with_a_loop_in_an_arm, with_new_lists,
    with_arms_that_are_never_taken, with_a_new_array, lambda r: Loss()(r), lambda r: hinge(r),
    lambda r: hinge(r, 0.5) if r > 0 else hinge(Y[0]), lambda r: (r > 0 and r < 1) * r,
    lambda r: np.maximum(r, 0) or 2.0, lambda r: math.exp(r if r < 1 else 1.0),
]  # fmt: skip
MERGED = [
    *map(summed, TERMS),
    running_maximum,
    records,
    rows_and_views,
    counts,
    while_with_continue,
    dosed,
]


@pytest.mark.parametrize("f", MERGED)
def test_one_tape_serves_every_point(f):
    assert assert_as_plain(f) == 1
    assert len({tape_of(f, x).digest() for x in POINTS}) == 1


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_nothing_of_an_arm_that_is_not_taken_reaches_a_derivative(mode):
    def term(r):
        if r > 0:
            return np.sqrt(r) * np.log(r) + math.log(r) ** 2
        return np.sqrt(-r) ** 3 if r < -0.01 else r / (r > 5) + np.exp(1e6 * r * r)

    f = summed(term)
    gradient, hessian = (
        ad.GradientConfig(f, START, mode=mode),
        ad.HessianConfig(f, START, mode=mode),
    )
    for x in POINTS:
        np.testing.assert_allclose(gradient.gradient(x), ad.gradient(f, x), 1e-12, equal_nan=False)
        np.testing.assert_allclose(hessian.hessian(x), ad.hessian(f, x), 1e-10, equal_nan=False)


def truncated(total):
    array = np.array([total, 0])
    array[1] = 2.5
    return array.sum()


def caught(total, count):
    try:
        return total / count
    except ZeroDivisionError:
        return -1.0


USES = [
    lambda total, count, found: total / count,
    lambda total, count, found: 1.0 / total,
    lambda total, count, found: np.float64(1) / count,
    lambda total, count, found: math.exp(total) / count,
    lambda total, count, found: caught(total, count),
    lambda total, count, found: 7 // count + 7 % count + count**2 + 2**count + (-count) ** -1,
    lambda total, count, found: 1 / max(count, 0),
    lambda total, count, found: [0.5, 1.5, 2.5][count] + len([0] * count) + sum(range(count)),
    lambda total, count, found: Y[total],
    lambda total, count, found: Y[:count].sum() + (count << 2) + (count & 1) + count.bit_length(),
    lambda total, count, found: isinstance(total, int) + 2 * isinstance(total, np.floating),
    lambda total, count, found: (type(count) is int) + 2 * (type(found) is bool),
    lambda total, count, found: (type(total > 0) is bool) + 2 * (type(-total / 2) is float),
    lambda total, count, found: (found is True) + found + found,
    lambda total, count, found: {"0False": 5.0}.get(f"{count}{found!r}", 1.0) + len(repr(count)),
    lambda total, count, found: {0: 5.0, 3: 6.0}.get(count, 1.0),
    lambda total, count, found: (count + 1) * 3**40 % 1000 + (count * 2**30 * 2**30 + 1) % 10,
    lambda total, count, found: math.copysign(1, -count) + math.copysign(2, count * -1),
    lambda total, count, found: truncated(total),
    lambda total, count, found: math.factorial(count) + round(count) + round(total),
]


@quiet
@pytest.mark.parametrize("use", USES)
def test_a_merged_scalar_acts_as_the_class_that_it_would_have(use):
    def f(x):
        return x[0] * use(*tally(x))

    for start in (START, POINTS[-2]):
        if not isinstance(outcome(f, start), type):
            assert_as_plain(f, start)


def written_through_the_choice(x):
    a, b = x * 1, x * 2
    for r in residuals(x):
        chosen = a if r > 0 else b
        chosen[0] += r
    return a @ a + b.sum()


def written_behind_the_choice(x):
    a, b, total = x * 1, x * 2, 0.0
    for r in residuals(x):
        chosen = a[:] if r > 0 else b
        a += 1
        total += chosen[0]
    return total


def plain_behind_the_choice(x):
    a, b, total = np.ones(2), np.zeros(2), 0.0
    for r in residuals(x):
        chosen = a if r > 0 else b
        a += 1
        total += chosen[0] * r
    return total


def chosen_lists(x):
    high, low = [], []
    for r in residuals(x):
        (high if r > 0 else low).append(r)
    return sum(high) - 2 * sum(low)


def sentinel(x):
    values = [r if r > 0 else math.nan for r in residuals(x)]
    return x[0] + sum(value for value in values if value is not math.nan)


def keys_in_another_order(x):
    total = 0.0
    for r in residuals(x):
        table = {}
        if r > 0:
            table["a"], table["b"] = r, 1.0
        else:
            table["b"], table["a"] = 1.0, r
        total += next(iter(table.values()))
    return total


def defaults_that_appear(x):
    table = collections.defaultdict(float)
    for k, r in enumerate(residuals(x)):
        _ = table[k] if r > 0 else 0.0
    return len(table) * x[0]


def packed(x):
    kept, count = np.zeros(len(Y)), 0
    for r in residuals(x):
        if r > 0:
            kept[count] = r
            count += 1
    return kept @ Y


def halved(r):
    return halved(r / 2) if abs(r) > 0.5 else r


def iterated(r):
    if r > 0:
        while r > 0.3:
            r = r / 2
    return r


def endless_where_it_is_not_taken(r):
    if r > 1000:
        while True:
            pass
    return r


def shown_to_itself(r):
    if r > 0:
        z = r
    return locals().get("z", 1.0)


@numba.njit
def hashed(x):
    code = 1
    for y in Y:
        if y > x[0]:
            code = code * 1000003 + 7
    return x[1] * (code & 1023)


GUARDED = [
    written_through_the_choice, written_behind_the_choice, plain_behind_the_choice, chosen_lists,
    sentinel, keys_in_another_order, defaults_that_appear, packed, hashed,
    *map(summed, (halved, iterated, endless_where_it_is_not_taken, shown_to_itself)),
]  # fmt: skip


@quiet
@pytest.mark.parametrize("f", GUARDED)
def test_what_cannot_be_merged_stays_right(f):
    assert_as_plain(f)


@pytest.mark.parametrize(
    "term", [one for one in TERMS if one is not with_arms_that_are_never_taken]
)
def test_the_step_of_a_scan_is_merged_even_without_a_config(term):
    def scanned(x):
        def step(total, y):
            r = y * x[1] - x[0]
            return total + term(r) * (math.log(x[0]) if x[0] > 0 else 2), None

        return ad.scan(step, 0.0, Y)[0]

    def looped(x):
        return summed(term)(x) * (math.log(x[0]) if x[0] > 0 else 2)

    config = ad.GradientConfig(scanned, START)
    for x in POINTS:
        for gradient in (config.gradient(x), ad.gradient(scanned, x)):
            np.testing.assert_allclose(gradient, ad.gradient(looped, x), 1e-10, 1e-12)


@pytest.mark.parametrize("make", [lambda x: x * 1, lambda x: np.zeros(2), lambda x: [0.0]])
def test_an_arm_in_a_step_may_not_write_to_what_is_around_the_scan(make):
    def f(x):
        around = make(x)

        def step(total, y):
            if y - total > 100:
                around[0] = x[1]
            return total + x[0] * y, None

        return ad.scan(step, 0.0, Y)[0] + around[0]

    with pytest.raises(ad.TraceError, match="cannot be merged"):
        ad.gradient(f, START)


def test_a_merged_branch_on_a_knifes_edge_is_not_taken_for_hidden_state():
    points = np.random.default_rng(0).normal(size=(20, 50))
    sums = [ad.value_and_gradient(lambda x: np.sum(np.exp(x)), x)[0] for x in points]
    x, ours = next(
        pair for pair in zip(points, sums, strict=True) if pair[1] != np.exp(pair[0]).sum()
    )
    edge = max(ours, np.exp(x).sum())

    def f(x):
        return sum(x[0] if np.sum(np.exp(x)) < edge else 5.0 for _ in range(1))

    assert ad.GradientConfig(f, x).value(x - 1) == x[0] - 1


def test_outside_a_loop_an_if_stays_a_path():
    assert assert_as_plain(lambda x: x[1] if x[0] > 0 else x[0] ** 2) == 2


def test_an_arm_that_is_not_taken_leaves_nothing_outside():
    calls, worst, table, scratch, generator = (
        0,
        [0.0],
        {"n": 0},
        np.zeros(2),
        np.random.default_rng(0),
    )
    stream = iter(range(5))

    def bump():
        nonlocal calls
        calls += 1

    def f(x):
        for r in residuals(x):
            _ = bump() if r > 100 else None
            _ = generator.normal() if r > 100 else 0.0
            _ = sum(stream) if r > 100 else 0.0
            _ = np.log(scratch[0]) if r > 100 else 0.0
            _ = np.dot(np.eye(2), Y[:2], scratch)[0] if r > 100 else 0.0
            _ = np.nan_to_num(x, copy=False, nan=1.0)[0] if r > 100 else 0.0
            if r > 100:
                worst[0] = r
            if r > 100:
                table["n"] += 1
            if r > 100:
                scratch[0] = 1.0
        return x @ x

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        ad.GradientConfig(f, START).gradient(POINTS[0])
    assert [*map(type, (calls, worst[0], table["n"]))] == [int, float, int]
    assert (calls, worst, table, scratch.tolist(), seen) == (0, [0.0], {"n": 0}, [0, 0], [])
    assert next(stream) == 0 and generator.normal() == np.random.default_rng(0).normal()


def test_a_count_that_the_function_keeps_is_a_plain_number():
    statistics = {"positive": 0}

    def f(x):
        total, count, _ = tally(x)
        statistics["positive"] += count
        return total

    assert_as_plain(f)
    assert type(statistics["positive"]) is int


def test_the_warning_comes_early_and_says_why():
    data, seen = np.linspace(-1, 1, 400), []

    def f(x):
        for r in data - x[0]:
            if r > 0:
                seen.append(1)
        return x @ x

    config = ad.GradientConfig(f, START)
    message = r"(?s)if r > 0:\nIt could not be merged: an arm changes a list.* outlives the call"
    with pytest.warns(ad.PerformanceWarning, match=message) as caught_warnings:
        for shift in np.linspace(-0.9, 0.9, 40):
            config.gradient([shift, 1.0])
    assert len(caught_warnings) == 1
