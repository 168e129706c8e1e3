"""Trees as the points of `gradient` and `GradientConfig`, and `flatten`."""

import collections
import pathlib
import pickle
import types
from dataclasses import dataclass

import numpy as np
import pytest

import autodiff as ad

Pair = collections.namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Net:
    layers: list
    pair: Pair
    name: str = "net"
    mask: None = None


def net(value=1.0, *rows):
    layers = [(np.full((*rows, n, 2), value), np.full((*rows, n), value)) for n in (3, 1)]
    number = np.full(rows, value) if rows else value
    return Net(layers, Pair(number, number))


def loss(p):
    return sum(np.sum(w**2) + np.sum(b**3) for w, b in p.layers) + p.pair.left * p.pair.right**2


def numbers(tree):
    return ad.flatten(tree)[0].tolist()


AT_TWO = [4] * 6 + [12] * 3 + [4] * 2 + [12] + [4, 8]


def test_every_way_to_a_gradient_takes_a_tree():
    config = pickle.loads(stored := pickle.dumps(ad.GradientConfig(loss, net())))
    assert b"pipeline" not in stored and b"autodiff.trees" not in stored
    for slopes in (ad.gradient(loss, net(2.0)), config.gradient(net(2.0))):
        assert numbers(slopes) == AT_TWO and slopes.name == "net"
        assert type(slopes.layers[0]) is tuple and type(slopes.pair.left) is float
    assert config.value(net(2.0)) == loss(net(2.0))
    values, slopes = config.batch(net(2.0, 5))
    assert values.shape == slopes.pair.left.shape == (5,)
    assert slopes.layers[1][0].tolist() == [[[4, 4]]] * 5
    out = Net(net().layers, Pair(np.empty(()), np.empty(())))
    assert config.gradient(net(2.0), out=out) is out and numbers(out) == AT_TWO


def test_a_tree_may_hold_the_tracers_of_an_outer_derivative():
    config, unflatten = ad.GradientConfig(loss, net()), ad.flatten(net())[1]
    expected = ad.hessian(lambda v: loss(unflatten(v)), np.arange(14.0))
    assert expected[12:, 12:].tolist() == [[0, 26], [26, 24]]
    for slope in (config.gradient, lambda p: ad.gradient(loss, p)):
        found = ad.jacobian(lambda v, slope=slope: ad.flatten(slope(unflatten(v)))[0], range(14))
        assert np.array_equal(found, expected)
    assert ad.grad(lambda t: ad.gradient(lambda p: p[0] ** 2, [t, "text"])[0])(1.0) == 2


def test_what_can_be_an_array_stays_one():
    assert type(ad.gradient(np.sum, Pair(1.0, 2.0))) is np.ndarray
    assert ad.gradient(np.sum, [np.ones(2), np.ones(2)]).shape == (2, 2)
    point = types.MappingProxyType({"a": collections.OrderedDict(b=Pair(1, 2)), "c": 3.0})
    slopes = ad.gradient(lambda p: p["a"]["b"] @ p["a"]["b"] * p["c"], point)
    assert type(slopes) is type(slopes["a"]) is dict and type(slopes["c"]) is np.ndarray
    assert slopes["a"]["b"].tolist() == [6, 12]
    ragged = ad.gradient(lambda p: p[0] @ p[0] + p[1] @ p[1], [[1.0, 2.0], [3.0]])
    assert [part.tolist() for part in ragged] == [[2, 4], [6]]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        (Net(net().layers[:1], Pair(1, 1)), r"x.layers to be a list with 2 entries, received 1"),
        (Net(net().layers[::-1], Pair(1, 1)), r"x.layers\[0\]\[0\] of shape \(3, 2\)"),
        (Net(net().layers, Pair(1, 1), "other"), r"x.name to be 'net'"),
        (Net(net().layers, Pair(1, 1), mask=np.ones(2)), r"x.mask to be None"),
        (np.ones(14), r"x to be a Net"),
    ],
)
def test_a_config_names_where_a_tree_differs(point, message):
    with pytest.raises(ValueError, match=message):
        ad.GradientConfig(loss, net()).gradient(point)


def test_check_gradient_names_the_entry_of_a_tree():
    with pytest.raises(AssertionError, match=r"x.layers\[1\]\[0\]\[0, 1\]"):
        ad.check_gradient(lambda p: loss(p) + ad.stop_gradient(p.layers[1][0])[0, 1], net())


def test_flatten_and_its_inverse_make_copies():
    tree = {"b": np.arange(4).reshape(2, 2).T, "a": [5.0, np.array(6.0), "text"]}
    vector, unflatten = ad.flatten(tree)
    assert vector.tolist() == [0, 2, 1, 3, 5, 6]
    again = pickle.loads(pickle.dumps(unflatten))(vector)
    vector[:] = 0
    assert again["b"].tolist() == [[0, 2], [1, 3]] and again["a"] == [5, 6, "text"]
    assert list(map(type, again["a"])) == [float, np.ndarray, str]
    assert not np.shares_memory(ad.flatten(vector)[0], vector)
    assert ad.flatten(None)[1]([]) is None
    with pytest.raises(ValueError, match=r"vector of shape \(6,\)"):
        unflatten(np.ones(7))


def test_stored_trees_open():
    """A config of a dict from before there were trees, one of a tree, and an `unflatten`."""
    here = pathlib.Path(__file__).parent
    of_a_dict = pickle.loads((here / "dict_point_2.pickle").read_bytes())
    slopes = of_a_dict.gradient({"b": {"c": [1.0, 2.0]}, "a": 3.0})
    assert slopes["a"].shape == () and (slopes["a"], slopes["b"]["c"].tolist()) == (1, [0, 0])
    of_a_tree, unflatten = pickle.loads((here / "tree_point_2.pickle").read_bytes())
    number, (array, text) = of_a_tree.gradient(unflatten([1.0, 2.0, 3.0]))
    assert (number, type(number), array.tolist(), text) == (1, float, [0, 0], "text")
