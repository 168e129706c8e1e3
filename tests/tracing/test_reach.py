"""A snapshot follows the data that a function reads, and ignores its own state."""

import functools
import types
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import autodiff as ad
from autodiff.interception.snapshots import Snapshot


def baseline(f):
    return Snapshot(f).baseline


def has_changed(f, before):
    return bool(Snapshot(f).changes_since(before))


@dataclass(slots=True)
class Slotted:
    y: np.ndarray

    @property
    def total(self):
        return self.y.sum()

    def __call__(self, x):
        return x * self.total


class Row(NamedTuple):
    y: np.ndarray


def through_globals(data):
    module = types.ModuleType("model")
    module.data = data
    exec(
        "def helper():\n return [data[i] for i in (0,)]\ndef f(x):\n return helper()", vars(module)
    )
    return module.f


def holding(value):
    return lambda x: value.y


def updating_a_copy(data):
    def f(x):
        r = data
        r = r.copy()
        r[0] -= x

    return f


ROUTES = [
    holding,
    through_globals,
    updating_a_copy,
    Slotted,
    lambda data: Slotted(data).__call__,
    lambda data: lambda x, y=data: y,
    lambda data: lambda x, *, y=data: y,
    lambda data: functools.partial(np.dot, data),
    lambda data: data.dot,
    lambda data: holding({"a": [(1, data)]}),
    lambda data: holding(Row(data)),
    lambda data: holding(types.SimpleNamespace(y=data)),
    lambda data: holding(data[::-2]),
    lambda data: holding(stats.norm(data)),
    lambda data: holding(sparse.csr_array((data, [0, 1, 2], [0, 3]), copy=False)),
    lambda data: numba.njit(holding(data)),
    lambda data: np.errstate(all="ignore")(holding(data)),
]


@pytest.mark.parametrize("route", ROUTES)
def test_a_changed_array_is_noticed(route):
    data = np.array([1.0, 2.0, 3.0])
    f = route(data)
    before = baseline(f)
    assert not has_changed(route(data.copy()), before)
    data[2] = 4.0
    assert has_changed(f, before)


def test_pandas_values_and_labels_count():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"y": [1.0, 2.0], "group": ["a", "b"]})
    f = holding(frame)
    for label, value in (("y", 5.0), ("group", "c")):
        before = baseline(f)
        assert not has_changed(f, before)
        frame.loc[0, label] = value
        assert has_changed(f, before)
    before = baseline(f)
    frame.index = [1, 0]
    assert has_changed(f, before)


class Stateful:
    def __init__(self):
        self.y = np.ones(3)
        self.calls = np.zeros(1)
        self.scratch, self.aliased, self.output = np.zeros((3, 3))
        self.state = {"log": [], "z": np.ones(2)}
        self.last = None

    def set_data(self, y):
        self.y = y

    def __call__(self, x, seen=[]):  # noqa: B006
        self.calls[0] += 1
        self.scratch[1:] = x[1:]
        alias = self.aliased
        alias += x
        np.exp(x, out=self.output)
        self.state["log"].append(x)
        seen.append(x)
        self.last = x
        return self.y @ x + self.state["z"].sum()


def test_the_functions_own_state_does_not_count():
    model = Stateful()
    before = baseline(model)
    model(np.arange(3.0))
    model.estimate = np.ones(3)
    assert not has_changed(model, before)
    model.state["z"][0] = 2.0
    assert has_changed(model, before)
    before = baseline(model)
    model.set_data(np.zeros(3))
    assert has_changed(model, before)


def test_cycles_end():
    loop = [np.ones(1)]
    loop.append(loop)
    before = baseline(holding(loop))
    assert not has_changed(holding(loop), before)
    loop[0][0] = 2
    assert has_changed(holding(loop), before)


def test_installed_tools_are_not_searched(monkeypatch):
    def f(x):
        assert x == pytest.approx(x), pytest.table

    monkeypatch.setattr(pytest, "table", np.zeros(2), raising=False)
    before = baseline(f)
    pytest.table[0] = 1
    assert not has_changed(f, before)


#: Statements that store to the function's own state.
STORES = [
    "self.log.append(x * 1)", "self.last = x * 1", "self.counts[0] += 1", "self.counts += 1",
    "c = self.counts; c[:] = len(self.log)", "np.add(self.counts, 1, out=self.counts)",
    "np.add(self.counts, 1, self.counts)", "np.add.at(self.counts, [0], 1)",
    "np.copyto(self.counts, 7)", "bump(self.counts)", "bump(array=self.counts[1:])",
    "self.parts['log'].append(x * 1)", "self.parts.setdefault('new', []).append(x * 1)",
    "self.parts.update(last=x * 1)", "setattr(self, 'last', x * 1)", "vars(self)['last'] = x * 1",
    "for row in self.grid: row += 1", "for i in range(2): row = self.grid[i]; row[0] += 1",
    "[each.note(x) for each in self.children]", "list(map(lambda c: c.note(x), self.children))",
    "for k, each in enumerate(self.children): each.last = x * k", "self.child.note(x)",
    "note = self.log.append; note(x * 1)", "Child(self.log).note(x)", "self.wrapped(x)",
    "with self.child: pass", "super().note(x)", "(self.log if x[1] else []).append(x * 1)",
    "LOG.append(x * 1)", "global LAST; LAST = x * 1; LAST", "self.log += [x * 1]",
]  # fmt: skip
#: Statements that store only to something new, with the name or the numbers of the data.
DECOYS = [
    "r = self.y[self.rows]; r -= 1", "r = self.y; r = r.copy(); r[0] = 1", "t = self.y[0]; t += 1",
    "r = types.SimpleNamespace(); r.y = x", "r = Child([]); r.y = x",
    "r = copy.copy(self); r.y = x",
    "r = {}; r['y'] = x", "r = dict(self.parts); r['y'] = x", "bump(self.y * 1)",
    "r = self.y[self.y > 0]; r *= 2", "y = []; y.append(x)", "self.child.y = 1.0",
    "r = self.y[[0, 1]]; r.fill(0)", "r = self.parts.copy(); r.pop('y')",
]  # fmt: skip
MODEL = """
import copy, functools, types
import numpy as np
LOG, LAST = [], None

def bump(array):
    array[0] += 1

def decorated(method):
    @functools.wraps(method)
    def call(*args, **kwargs):
        return method(*args, **kwargs)
    return call

class Child:
    def __init__(self, log):
        self.log, self.last, self.entered = log, None, np.zeros(1)
    def note(self, x):
        self.log.append(x * 1)
    def __enter__(self):
        self.entered += 1
    def __exit__(self, *error):
        pass

class Model(Child):
    def __init__(self):
        super().__init__([])
        self.y, self.rows = np.array([1.0, 2.0]), np.array([1, 0])
        self.counts, self.grid = np.zeros(2), np.zeros((2, 2))
        self.parts = dict(log=[], y=np.ones(2))
        self.children = [Child([]), Child([])]
    @property
    def child(self):
        return self.children[0]
    @decorated
    def wrapped(self, x):
        self.last = x * 1
    def __call__(self, x):
        if x[0] > 0:
            return x @ x
        if x[0] > -5:
            {}
            return x[0]
        return x @ (self.y + self.parts["y"]) * (2 if x[1] > 0 else 3)
"""


def check_state_and_data(statements):
    exec(MODEL.replace("{}", "\n            ".join(statements)), namespace := {"__name__": "model"})
    model = namespace["Model"]()
    config = ad.GradientConfig(model, [1.0, 1.0], check=False)
    model(np.array([-1.0, 1.0]))
    assert config.gradient([-9.0, 1.0]).tolist() == [4, 6]
    for data in (model.y, model.parts["y"]):
        data[1] += 1
        with pytest.raises(ad.StaleConfigError):
            config.gradient([-9.0, -1.0])
        data[1] -= 1


@pytest.mark.parametrize("statement", STORES + DECOYS)
def test_a_store_on_another_path_is_state_and_hides_no_data(statement):
    check_state_and_data([statement])


@given(st.lists(st.sampled_from(STORES + DECOYS), min_size=2, max_size=6, unique=True))
def test_stores_in_any_combination(statements):
    check_state_and_data(statements)


def test_a_store_that_cannot_be_foreseen_is_learnt_from_a_run():
    state = {"log": []}

    def f(x):
        eval("log.append(np.ones(1))", {"np": np}, state)
        return abs(x[0]) if x[0] > 0 else -x[0]

    config = ad.GradientConfig(f, [1.0])
    f([1.0])
    assert config.gradient([-1.0]) == -1


def test_no_code_of_an_object_runs_in_the_search():
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    class Gone:
        pass

    held = [Touchy(), weakref.proxy(Gone()), weakref.proxy(alive := Gone())]
    alive.y = np.ones(2)
    f = holding(held)
    before = baseline(f)
    alive.y[0] = 2
    assert has_changed(f, before)


def test_a_large_object_of_another_package_is_not_searched_to_its_end():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes = figure.subplots()

    def f(x):
        axes.plot(x)
        figure.savefig("trace.png")

    before = baseline(f)
    assert len(before) < 5000
    axes.plot([1.0, 2.0])
    figure.draw_without_rendering()
    assert not has_changed(f, before)


@pytest.mark.parametrize("position", [0, 2500, 4999])
def test_a_long_table_is_passed_over_but_not_an_array_in_it(position):
    rows = [{"a": i, "b": [0.5, "text"]} for i in range(5000)]

    def f(x):
        return x * len(rows)

    before = baseline(f)
    assert len(before) < 20
    rows[position]["b"].append(data := np.zeros(2))
    assert has_changed(f, before)
    before = baseline(f)
    assert not has_changed(f, before)
    data += 1
    assert has_changed(f, before)


def test_a_buffer_in_a_long_table_is_given_back():
    rows = [{"a": i} for i in range(5000)]

    def f(x):
        rows[2500]["buffer"] = np.zeros(2)
        rows[2500]["buffer"][0] = x[0]
        return rows[2500]["buffer"].sum()

    assert ad.gradient(f, [3.0]) == 1
    assert type(rows[2500]["buffer"]) is np.ndarray and rows[2500]["buffer"].tolist() == [3, 0]
