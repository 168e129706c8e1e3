"""A recording is not repeated where it must come out the same, and no less is refused for that."""

import collections
import dataclasses
import functools
import itertools
import math
import os
import random
import time
import types
import weakref

import numba
import numpy as np
import pytest
from hypothesis import given
from loop_programs import loop_tapes, outputs_of
from scipy import special, stats

import autodiff as ad
from autodiff.configs import path_store
from autodiff.configs.fingerprints import fingerprint
from autodiff.configs.first_recording import _replay, same_tapes
from autodiff.configs.magnitudes import with_largest_numbers
from autodiff.configs.staleness import _with_constants
from autodiff.loops.unrolling import unrolled

DATA = np.random.default_rng(0).normal(size=600)
X = np.array([0.5, 0.3])


@pytest.fixture
def recordings(monkeypatch):
    """A list with a weak reference to the code of each tape, as it was recorded."""
    made, record = [], path_store.record

    def counted(*args, **options):
        recorded = record(*args, **options)
        made.append(weakref.ref(recorded.tape.code))
        return recorded

    monkeypatch.setattr(path_store, "record", counted)
    return made


def long(x):
    total = 0.0
    for value in DATA:
        total += (value - x[0]) ** 2 * x[1]
    return total


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float
    bounds: Pair


class Base:
    offset = 1.0

    def prior(self, x):
        return self.offset * stats.norm.logpdf(x[0])


class Model(Base):
    __slots__ = ("unused",)

    def __init__(self):
        self.unused = np.random.default_rng()
        self.settings, self.table = Settings(2.0, Pair(0, 1)), {"rows": [np.ones(2), (1, 2)]}

    @property
    def weight(self):
        return self.settings.scale * self.settings.bounds.high + sum(self.table["rows"][0])

    def __call__(self, x):
        return self.weight * long(x) + super().prior(x) + special.logsumexp(x) + math.sin(x[0])


@numba.njit
def jitted(x):
    total = 0.0
    for i in range(len(DATA)):
        total += np.exp(x[0] * DATA[i]) * x[1]
    return total


def named(a, b):
    return long([a, b])


TRANSFORMED = ad.TransformedLogDensity(
    named, {"a": ad.constraints.Real(), "b": ad.constraints.Positive()}
)


@pytest.mark.parametrize(
    "f", [long, Model(), Model().__call__, functools.partial(long), jitted, TRANSFORMED.logdensity]
)
def test_a_long_tape_is_recorded_once(f, recordings):
    config = ad.GradientConfig(f, X)
    assert len(recordings) == 1
    np.testing.assert_allclose(config.value(2 * X), f(2 * X), rtol=1e-12)


def test_a_short_tape_is_recorded_twice(recordings):
    ad.GradientConfig(lambda x: x @ x, X)
    assert len(recordings) == 2


def test_a_tape_is_rolled_once_and_then_let_go(recordings, monkeypatch):
    rolls, calls = [], []

    def rolled(tape):
        rolls.append(len(tape.code))
        return tape._replace(code=tape.code.copy())

    monkeypatch.setattr(path_store, "rolled", rolled)
    monkeypatch.setattr(path_store, "is_worth_rolling", lambda tape: True)
    config = ad.GradientConfig(lambda x: calls.append(1) or long(x), X)
    assert len(rolls) == 1 and [code() for code in recordings] == [None, None] and config


def changing_numbers():
    """Functions that give another number at their second call, each by a route of its own."""
    generator, count, draws = np.random.default_rng(0), itertools.count(), iter(DATA)
    log, array, space, cell = [], np.zeros(3), types.SimpleNamespace(n=0), 0
    module, wrapped = types.ModuleType("settings"), np.frompyfunc(lambda _: random.random(), 1, 1)
    module.draw, view, members = generator.normal, np.zeros(4)[:2], set()

    def in_a_cell():
        nonlocal cell
        cell += 1
        return cell

    def in_an_array():
        array[1] += 1
        return array[1]

    def behind_a_view():
        view.base[3] += 1
        return view.base[3]

    def in_a_namespace():
        space.n += 1
        return space.n

    def in_a_default(seen=[]):  # noqa: B006
        seen.append(1)
        return len(seen)

    def on_itself():
        on_itself.calls += 1
        return on_itself.calls

    def imported():
        from secrets import randbits

        return randbits(50)

    class Counter:
        calls = 0

        def __neg__(self):
            Counter.calls += 1
            return Counter.calls

    class Drawn:
        def __init__(self):
            self.value = generator.normal()

        @classmethod
        def again(cls):
            return cls().value

    on_itself.calls, counter, drawn, name = 0, Counter(), Drawn(), "rand" + "om"
    return [
        lambda: generator.normal(), lambda: np.random.rand(), lambda: random.random(),
        lambda: np.random.default_rng().normal(), lambda: stats.norm.rvs(), lambda: next(count),
        lambda: time.perf_counter_ns(), lambda: int(os.urandom(6).hex(), 16),
        lambda: next(draws), lambda: log.append(1) or len(log), lambda: module.draw(),
        lambda: members.add(len(members)) or len(members), lambda: wrapped(1), lambda: -counter,
        lambda: getattr(np, name).rand(), lambda: drawn.again(), lambda: Drawn().value,
        lambda: type(drawn)().value, lambda: drawn.__class__().value, generator.normal,
        numba.njit(lambda: np.random.rand()),
        in_a_cell, in_an_array, behind_a_view, in_a_namespace, in_a_default, on_itself, imported,
    ]  # fmt: skip


@pytest.mark.parametrize("number", range(len(changing_numbers())))
def test_state_that_no_value_shows_is_refused(number):
    changing = changing_numbers()[number]
    with pytest.raises(ad.TraceError, match="Two recordings"):
        ad.GradientConfig(lambda x: long(x) + 1e-200 * changing() * (x[0] - 0.5), X)


def test_a_first_call_that_is_unlike_the_rest_is_refused():
    state = {"is_first": True}

    def f(x):
        weight, state["is_first"] = 1e-30 * state["is_first"], False
        return long(x) + weight * x[0]

    with pytest.raises(ad.TraceError, match="Two recordings"):
        ad.GradientConfig(f, X)


def test_state_in_a_function_among_the_args_is_refused():
    with pytest.raises(ad.TraceError, match="Two recordings"):
        ad.GradientConfig(lambda x, g: long(x) + 1e-99 * g() * x[0], X, args=(random.random,))


def test_a_file_is_read_again(tmp_path):
    path = str(tmp_path / "scale.npy")
    np.save(path, 2.0)
    config = ad.GradientConfig(lambda x: np.load(path) * (x[0] if x[0] > 0 else x[1]), X)
    np.save(path, 3.0)
    with pytest.raises(ad.StaleConfigError):
        config.gradient(-X)


def test_a_new_path_is_recorded_once(recordings):
    config = ad.GradientConfig(lambda x: DATA[0] * abs(x[1]) if x[0] > 0 else x[0] * x[1], X)
    recordings.clear()
    assert config.gradient(-X).tolist() == [-0.3, -0.5] and len(recordings) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "offset", 2.0),
        lambda model: setattr(model, "settings", Settings(2.0, Pair(0, 1 + 1e-15))),
        lambda model: model.table["rows"][0].fill(3),
        lambda model: model.table.update(rows=[np.ones(3)]),
        lambda model: setattr(model, "__class__", type("Other", (Model,), {"weight": 1.0})),
    ],
)
def test_any_change_is_found_at_a_new_path(change):
    model = Model()
    config = ad.GradientConfig(lambda x: model(x) if x[0] > 0 else x[1], X)
    assert config._store._fingerprint is not None
    change(model)
    with pytest.raises(ad.StaleConfigError):
        config.gradient(-X)


def test_a_number_that_the_first_path_computes_with_in_vain_is_found():
    scale = 2.0

    def f(x):
        scaled = scale * long(x)
        return x[1] if x[0] > 0 else scaled

    config = ad.GradientConfig(f, X)
    scale = 3.0
    with pytest.raises(ad.StaleConfigError):
        config.gradient(-X)


def test_a_fingerprint_tells_apart_what_only_looks_alike():
    shared = [1.0]
    values = [
        0.0, -0.0, 0, False, "0", [0.0], (0.0,), {0.0: 0}, [shared, shared], [[1.0], [1.0]],
        np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), np.float32(0), np.sin, np.cos, range(2),
        np.eye(2)[::-1], np.eye(2), lambda: 1, lambda: 2,
    ]  # fmt: skip
    prints = [fingerprint(long, [value]) for value in values]
    assert prints == [fingerprint(long, [value]) for value in values]
    assert len({each.digest for each in prints}) == len(values)


def test_a_fingerprint_holds_no_data():
    data = np.ones(3)
    kept, reference = fingerprint(long, [data]), weakref.ref(data)
    del data
    assert kept is not None and reference() is None


def innermost_changed(tape):
    """The tape with other constants in its loops alone."""
    unchanged = {id(block): block for block in tape.blocks}
    return _with_constants(tape, lambda data: data * (1 + 1e-9), unchanged)


@given(loop_tapes())
def test_tapes_differ_if_only_their_loops_do(case):
    tape, x = case
    assert same_tapes(tape, _with_constants(tape, np.copy, {}))
    other = innermost_changed(tape)
    if not np.array_equal(outputs_of(tape, x), outputs_of(other, x), equal_nan=True):
        assert not same_tapes(tape, other)


@given(loop_tapes())
def test_changing_constants_reaches_those_of_loops(case):
    def change(data):
        return np.where((data == np.rint(data)) | (abs(data) < 1e-300), data, 1.01 * data)

    tape, x = case
    expected = outputs_of(_with_constants(unrolled(tape), change, {}), x)
    np.testing.assert_array_equal(outputs_of(_with_constants(tape, change, {}), x), expected)


def constant_states(tape):
    """The sizes of the constants that loops begin with, which unrolling copies to work slots."""
    for _, loop in tape.loops():
        yield from constant_states(loop.body)
        for feed in loop.feeds[: loop.states]:
            if feed.is_constant:
                yield from abs(feed.source[feed.start :][: feed.size])


@given(loop_tapes())
def test_the_largest_number_of_a_loop_is_that_of_its_turns(case):
    tape, x = case
    store = types.SimpleNamespace(arguments=types.SimpleNamespace(blocks=()))
    (value, work), (same, every) = (
        _replay(store, one, x) for one in (with_largest_numbers(tape), unrolled(tape))
    )
    np.testing.assert_array_equal(value, same)
    largest, expected = (abs(one).max(where=np.isfinite(one), initial=0) for one in (work, every))
    assert largest <= expected <= max([largest, *constant_states(tape)])


def test_a_tape_that_would_take_seconds_to_compile_is_rolled_in_both_modes():
    def f(x):
        level = x[0]
        for _ in range(2500):
            level = np.sin(level * x[1])
        return level

    x = np.array([0.3, 1.1])
    forward, reverse = (ad.GradientConfig(f, x, mode=mode) for mode in ("forward", "reverse"))
    assert all(any(one._store.paths[0].tape.loops()) for one in (forward, reverse))
    np.testing.assert_allclose(forward.gradient(x), reverse.gradient(x), 1e-12)
