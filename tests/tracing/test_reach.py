"""The digest follows the data that a function reads, and ignores its own state."""

import functools
import types
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import pytest
from scipy import sparse, stats

from autodiff.tracing.reach import reachable_digest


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
def test_a_changed_array_changes_the_digest(route):
    data = np.array([1.0, 2.0, 3.0])
    f = route(data)
    before = reachable_digest(f)
    assert reachable_digest(route(data.copy())) == before
    data[2] = 4.0
    assert reachable_digest(f) != before


def test_pandas_values_and_labels_count():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"y": [1.0, 2.0], "group": ["a", "b"]})
    f = holding(frame)
    digests = [reachable_digest(f)]
    frame.loc[0, "y"] = 5.0
    digests.append(reachable_digest(f))
    frame.loc[0, "group"] = "c"
    digests.append(reachable_digest(f))
    frame.index = [1, 0]
    assert len({*digests, reachable_digest(f)}) == 4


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
    before = reachable_digest(model)
    model(np.arange(3.0))
    model.estimate = np.ones(3)
    assert reachable_digest(model) == before
    model.state["z"][0] = 2.0
    changed = reachable_digest(model)
    model.set_data(np.zeros(3))
    assert len({before, changed, reachable_digest(model)}) == 3


def test_cycles_end():
    loop = [np.ones(1)]
    loop.append(loop)
    assert reachable_digest(holding(loop)) == reachable_digest(holding([np.ones(1)]))


def test_installed_tools_are_not_searched(monkeypatch):
    def f(x):
        assert x == pytest.approx(x), pytest.table

    monkeypatch.setattr(pytest, "table", np.zeros(2), raising=False)
    before = reachable_digest(f)
    pytest.table[0] = 1
    assert reachable_digest(f) == before
