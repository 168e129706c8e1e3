"""Loading a pickle beside other data warns, and nothing else does."""

import pickle
import sys
import warnings

import cloudpickle
import numpy as np
import pytest

import autodiff as ad
from autodiff.tape.tape import Tape

pytestmark = pytest.mark.filterwarnings("error::autodiff.StaleDataWarning")

# These functions are pickled by name, so a loaded one reads whatever DATA is then.
DATA = np.array([1.0, 2.0, 3.0])
X = np.full(3, 0.5)


def products(x, scale=1.0):
    return scale * x * DATA


def total(x, scale=1.0):
    return np.sum(products(x, scale))


def of_a_shard(x, shard):
    return shard * total(x)


@ad.primitive(vjp=lambda w, value, a: (w * DATA,))
def live_products(a):
    return a * DATA


def through_a_primitive(x):
    value = np.sum(live_products(x))
    return value if value < 5 else -value


class Holder:
    scale = 1.0

    def __init__(self):
        self.scale = 3.0
        self.config = ad.GradientConfig(self.f, X)

    def f(self, x):
        return total(x, self.scale)


def called(problem):
    problem.logdensity(X)
    return problem


MAKERS = {
    "gradient": lambda: ad.GradientConfig(total, X),
    "args": lambda: ad.GradientConfig(total, X, args=(np.array(1e-30),), check=False),
    "jacobian": lambda: ad.JacobianConfig(products, X),
    "hessian": lambda: ad.HessianConfig(total, X, preallocate=True),
    "primitive": lambda: ad.GradientConfig(through_a_primitive, X),
    "wrapper": lambda: called(ad.ADGradient(total, dimension=3)),
}


@pytest.fixture
def use(monkeypatch):
    return lambda data: monkeypatch.setattr(sys.modules[__name__], "DATA", np.array(data, float))


@pytest.mark.parametrize("data", [[1, 2, 3 + 1e-8], [10, 20, 30]])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_other_data_warns_once_at_the_users_line(make, data, use):
    stored = pickle.dumps(make())
    pickle.loads(stored)
    use(data)
    with pytest.warns(ad.StaleDataWarning, match=r"refresh\(\)") as caught:
        loaded = pickle.loads(stored)
    assert [one.filename for one in caught] == [__file__]
    now = make()
    name = "value" if hasattr(now, "value") else "logdensity"
    assert np.array_equal(getattr(loaded, name)(X), getattr(now, name)(X))


@pytest.mark.parametrize(
    ("before", "after", "warns"),
    [
        ([1, np.nan, np.inf], [1 + 1e-15, np.nan, np.inf], False),
        ([1, np.nan, np.inf], [1, 2, np.inf], True),
        ([1, 2, 3], [1, np.nan, 3], True),
        ([1, 2, np.inf], [1, 2, -np.inf], True),
        ([1, 2, np.inf], [1, 2, 1e300], True),
        ([1.5e20, 1.5e-20, 0], [1.5e20, 1.6e-20, 0], True),
        ([1, 2, 3], [[1, 2, 3]], True),
    ],
)
def test_each_entry_of_a_value_counts(before, after, warns, use):
    use(before)
    stored = pickle.dumps(ad.JacobianConfig(products, X))
    use(after)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pickle.loads(stored)
    assert [one.category for one in caught] == [ad.StaleDataWarning] * warns


def test_a_sum_that_cancels_may_be_added_in_another_order(use):
    data, x = np.random.default_rng(0).normal(size=200), np.ones(200)
    use(data - data.mean())
    config = ad.GradientConfig(total, x)
    stored = pickle.dumps(config)
    use(np.sort(DATA))
    assert not np.isclose(pickle.loads(stored).value(x), config.value(x), rtol=1e-3, atol=0)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_another_releases_tape_does_not_warn_or_hide_other_data(make, use, monkeypatch):
    stored = pickle.dumps(make())
    monkeypatch.setattr(Tape, "digest", lambda self: b"of a later release")
    pickle.dumps(pickle.loads(stored).refresh())
    use([4, 5, 6])
    with pytest.warns(ad.StaleDataWarning):
        pickle.loads(stored)


def test_format_1_never_warns(use):
    state = ad.GradientConfig(total, X).__reduce__()[2] | {"format": 1}
    del state["value"], state["circular"]
    use([4, 5, 6])
    loaded = object.__new__(ad.GradientConfig)
    loaded.__setstate__(state)
    assert loaded.gradient(X).tolist() == [4, 5, 6]


def test_a_wrapper_that_was_never_called_has_no_old_data(use):
    stored = pickle.dumps(ad.ADGradient(total, dimension=3))
    use([4, 5, 6])
    assert pickle.loads(stored).logdensity(X) == 7.5


def test_a_sharded_problem_warns(use):
    stored = pickle.dumps(called(ad.ShardedLogDensity(of_a_shard, [1.0, 2.0], dimension=3)))
    pickle.loads(stored)
    use([4, 5, 6])
    with pytest.warns(ad.StaleDataWarning):
        pickle.loads(stored)


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_an_object_that_holds_its_config_is_judged_once_it_is_whole(dumps, use):
    holder, config = dumps(Holder()), dumps(Holder().config)
    assert pickle.loads(dumps(pickle.loads(holder))).config.value(X) == 9
    use([4, 5, 6])
    with pytest.warns(ad.StaleDataWarning):
        pickle.loads(config)
    loaded = pickle.loads(holder)
    with pytest.warns(ad.StaleDataWarning) as caught:
        assert loaded.config.value(X) == loaded.config.value(X) == 22.5
    assert [one.filename for one in caught] == [__file__]


def test_data_that_arrives_after_loading_is_judged_at_the_first_call(use, monkeypatch):
    stored = pickle.dumps(ad.GradientConfig(total, X))
    monkeypatch.delattr(sys.modules[__name__], "DATA")
    loaded = pickle.loads(stored)
    monkeypatch.setattr(sys.modules[__name__], "DATA", np.ones(3), raising=False)
    with pytest.warns(ad.StaleDataWarning):
        assert loaded.value(X) == 1.5
