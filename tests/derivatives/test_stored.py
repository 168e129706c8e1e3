"""Pickles. The files beside this one were written by a release, and are never written again."""

import pathlib
import pickle
import re

import cloudpickle
import numpy as np
import pytest

import autodiff as ad
from autodiff.configs import pickles
from autodiff.tape.tape import Tape

HERE = pathlib.Path(__file__).parent


class Model:
    dimension = 2

    def __init__(self):
        self.weights = np.array([1.0, 2.0])

    def logdensity(self, x):
        return -np.sum(self.weights * x**2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("later_tapes", [False, True])
@pytest.mark.parametrize("number", range(1, pickles.FORMAT + 1))
def test_each_format_opens_whole(number, later_tapes, monkeypatch):
    if later_tapes:
        monkeypatch.setattr(Tape, "digest", lambda self: b"of a later release")
    gradient, jacobian, hessian, wrapped, unused = pickle.loads(
        (HERE / f"format_{number}.pickle").read_bytes()
    )
    assert (gradient.mode, gradient.chunk, gradient.thread_safe) == ("forward", 2, False)
    assert gradient.gradient(np.zeros(3)).tolist() == [1, 2, 3]
    assert gradient.gradient(np.zeros(3), np.full(3, 7.0)).tolist() == [7, 7, 7]
    assert "of at most 9" in gradient.explain()
    assert jacobian.mode == "reverse" and jacobian.jacobian([1.0, 1.0]).tolist() == [[1, 0], [1, 1]]
    assert hessian.hessian([2.0, 3.0]).tolist() == [[0, 1], [1, 0]]
    for one in (wrapped, unused):
        assert one.parent is np.prod and one.logdensity_and_gradient([2.0, 3.0])[1].tolist() == [
            3,
            2,
        ]
    assert not wrapped.thread_safe and unused.thread_safe


def test_the_values_in_format_2_are_compared():
    value_of_the_jacobian = np.array([1.0, 3.0]).tobytes()
    data = (HERE / "format_2.pickle").read_bytes()
    assert data.count(value_of_the_jacobian) == 1
    with pytest.warns(ad.StaleDataWarning, match="cumsum"):
        pickle.loads(data.replace(value_of_the_jacobian, np.array([1.0, 4.0]).tobytes()))


def test_references_of_format_1_open_whole():
    """Users' pickles name our functions, classes and methods too, and hold their primitives."""
    *found, with_primitive = pickle.loads((HERE / "references_1.pickle").read_bytes())
    gradient, config_class, error, value, both, hvp, logdensity, order_1 = found
    assert (gradient, config_class, error) == (ad.gradient, ad.HessianConfig, ad.TraceError)
    x = np.array([2.0, 3.0])
    assert value(x) == logdensity(x) == 6 and hvp(x, [1.0, 0.0]).tolist() == [0, 1]
    assert both(x)[1].tolist() == order_1(x)[1].tolist() == [3, 2]
    assert np.array_equal(with_primitive.jacobian(x), np.diag(np.exp(x)))


def test_a_pickle_holds_no_tape():
    assert len(pickle.dumps(ad.GradientConfig(np.linalg.norm, np.ones(1000)))) < 8 * 1000 + 1000


def test_a_pickle_names_nothing_private():
    @ad.primitive(vjp=lambda w, value, a: (w * grow(a),))
    def grow(a):
        return np.exp(a)

    modules = (ad, ad.constraints, ad.interop)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    config = ad.GradientConfig(lambda x: np.sum(grow(x)), [1.0])
    data = cloudpickle.dumps([config, *filter(callable, public)])
    assert set(re.findall(rb"autodiff[.a-z_]*", data)) == {m.__name__.encode() for m in modules}
    assert pickle.loads(data)[0].gradient([2.0]) == np.exp(2.0)


def test_a_subclass_keeps_its_attributes():
    class Labelled(ad.GradientConfig):
        label = "default"

    config = Labelled(np.prod, [1.0, 2.0])
    config.label = "mine"
    config.value(np.ones(2))
    loaded = pickle.loads(cloudpickle.dumps(config))
    assert loaded.label == "mine" and loaded.gradient([2.0, 3.0]).tolist() == [3, 2]


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "FORMAT", pickles.FORMAT + 1)
        data = pickle.dumps(ad.GradientConfig(np.sum, [1.0]))
    with pytest.raises(ValueError, match="Upgrade"):
        pickle.loads(data)


def test_a_closure_keeps_its_bits():
    weights, x = np.random.default_rng(0).normal(size=(2, 30))
    config = ad.GradientConfig(lambda x: np.sum(np.exp(weights * x)), np.ones(30))
    assert np.array_equal(pickle.loads(cloudpickle.dumps(config)).gradient(x), config.gradient(x))


def test_changed_data_is_not_pickled_as_if_it_were_frozen():
    model = Model()
    wrapped = ad.ADGradient(model)
    wrapped.logdensity(np.ones(2))
    model.weights[0] = 5
    with pytest.raises(ad.StaleConfigError):
        cloudpickle.dumps(wrapped)


@pytest.mark.parametrize("first", ["model", "config"])
def test_an_object_that_holds_its_own_config(first):
    model = Model()
    model.config = ad.GradientConfig(model.logdensity, np.ones(2))
    loaded = pickle.loads(cloudpickle.dumps(model if first == "model" else model.config))
    config = loaded.config if first == "model" else loaded
    assert config.batch([[1.0, 1.0]])[1].tolist() == [[-2, -4]]
    assert config.gradient(np.ones(2)).tolist() == [-2, -4]


def test_an_object_that_is_still_empty_is_not_recorded_on_its_defaults():
    class Scaled:
        scale = 1.0

        def f(self, x):
            return self.scale * x[0]

    model = Scaled()
    model.scale = 3.0
    model.config = ad.GradientConfig(model.f, [1.0])
    assert pickle.loads(cloudpickle.dumps(model)).config.gradient([1.0]) == 3


def test_the_error_state_goes_along():
    with np.errstate(all="raise"):
        config = ad.GradientConfig(lambda x: np.log(x[0]), [1.0])
    for one in (config, config.refresh(), pickle.loads(cloudpickle.dumps(config))):
        with pytest.raises(FloatingPointError):
            one.gradient([-1.0])
