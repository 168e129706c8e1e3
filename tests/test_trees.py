"""Trees come apart into leaves and a structure, and go together again."""

import collections
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pytest

import autodiff as ad
from autodiff.trees import TREES, Constant


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: float
    activation: str = "tanh"
    doubled: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "doubled", 2 * self.weight)


@dataclasses.dataclass
class Scale:
    sigma: float
    unset: float = dataclasses.field(init=False)

    @functools.cached_property
    def variance(self):
        return self.sigma**2


def example(a=1.0):
    return {"layers": [Layer(a)], "pair": Pair((3.0,), None), "empty": []}


def test_a_tree_is_rebuilt_around_other_leaves():
    leaves, structure = TREES.take_apart(example(), "state")
    assert leaves == [1.0, 2.0, 3.0]
    assert structure.rebuild(leaves) == example()
    rebuilt = structure.rebuild("abc")
    assert dataclasses.astuple(rebuilt["layers"][0]) == ("a", "tanh", "b")
    assert rebuilt["pair"].left == ("c",)
    assert structure.paths("s") == [
        "s['layers'][0].weight", "s['layers'][0].doubled", "s['pair'].left[0]",
    ]  # fmt: skip
    assert str(structure) == (
        "{'layers': [Layer(weight=*, activation='tanh', doubled=*)], "
        "'pair': Pair(left=(*,), right=None), 'empty': []}"
    )


def test_structures_differ_by_all_but_their_leaves():
    trees = [1.0, None, "a", "b", [1.0], (1.0,), (1.0, 1.0), Pair(1.0, 1.0), {0: 1.0}, {1: 1.0}]
    trees += [collections.OrderedDict({0: 1.0}), example()]
    structures = {TREES.take_apart(tree, "x")[1] for tree in trees}
    assert len(structures) == len(trees)
    assert TREES.take_apart(example(np.ones(3)), "x")[1] in structures


def test_a_label_notes_a_leaf_or_keeps_it_or_refuses_it():
    def label(value, place):
        if isinstance(value, set):
            raise TypeError(f"{place} is a set")
        return Constant(value, value) if isinstance(value, int) else np.shape(value)

    leaves, structure = TREES.take_apart([np.ones(2), 7], "x", label)
    assert (len(leaves), str(structure), structure.rebuild([0.5])) == (1, "[*(2,), 7]", [0.5, 7])
    with pytest.raises(TypeError, match=r"^x\[1\]\.right\['a'\] is a set"):
        TREES.take_apart([[1.0], Pair([], {"a": set()})], "x", label)


def test_a_subclass_of_dict_keeps_its_type_and_factory():
    _, structure = TREES.take_apart(collections.defaultdict(list, a=1.0), "x")
    first, second = structure.rebuild([2.0]), structure.rebuild([3.0])
    assert (first["a"], first["b"], second) == (2.0, [], {"a": 3.0})


def test_nothing_stale_is_carried_into_a_new_dataclass():
    scale = Scale(2.0)
    assert scale.variance == 4.0
    assert TREES.take_apart(scale, "x")[1].rebuild([3.0]).variance == 9.0
    scale.precision = 0.25
    with pytest.raises(TypeError, match=r"x\[0\]\.precision is not a field"):
        TREES.take_apart([scale], "x")


def test_leaves_come_in_the_expected_order():
    _, structure = TREES.take_apart({"a": 0.0, "b": [0.0, "s"]}, "x", lambda *_: "noted")
    assert TREES.leaves_like(structure, {"b": [2.0, "s"], "a": 1.0}, "x") == [1.0, 2.0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": (1.0, None)}, "x['a'] of the form [*, None], received (*, None)"),
        ({"a": [1.0]}, "x['a'] of the form [*, None], received [*]"),
        ({"a": [None, None]}, "x['a'][0] of the form *, received None"),
        ({"a": [[1.0], None]}, "x['a'][0] of the form *, received [*]"),
        ({"a": [1.0, 1.0]}, "x['a'][1] of the form None, received *"),
        ({"b": 1.0}, "x of the form {'a': [*, None]}, received {'b': *}"),
    ],
)
def test_another_structure_is_named_where_it_differs(other, message):
    _, structure = TREES.take_apart({"a": [1.0, None]}, "x")
    with pytest.raises(ValueError, match="expected") as caught:
        TREES.leaves_like(structure, other, "x")
    assert str(caught.value) == f"expected {message}"


def test_a_cycle_is_refused_but_a_part_may_occur_twice():
    part = [1.0]
    assert TREES.take_apart([part, part], "x")[0] == [1.0, 1.0]
    part.append({"back": part})
    with pytest.raises(ValueError, match=r"args\[0\]\[1\]\['back'\] is a list that contains"):
        ad.GradientConfig(lambda x, data: x[0], [1.0], args=(part,))
    with pytest.raises(ValueError, match="contains itself"):
        ad.MirroredStrategy(2).run(lambda: part)


def test_replicas_get_a_dataclass_whole():
    strategy, layer = ad.MirroredStrategy(2), Layer(1.0)
    assert all(part is layer for part in strategy.unwrap(strategy.run(lambda a: a, layer)))


@pytest.mark.parametrize(
    "other",
    [
        {"a": 5.0, "b": [np.full(2, 7.0), 1]},
        {"b": [np.ones(2), 1], "a": 5.0},
        {"a": 2.0, "b": [np.ones(2), 3]},
        {"a": 2.0, "b": [np.ones(2), True]},
        {"a": 2.0, "b": (np.ones(2), 1)},
        {"a": 2, "b": [np.ones(2), 1.5]},
    ],
)
def test_nested_args_that_look_like_the_recorded_ones(other):
    def f(x, data):
        array, count = data["b"]
        kinds = isinstance(data["b"], list) + 2 * isinstance(count, bool)
        return x[0] * (data["a"] + 10 * array[0] + 100 * count + 1000 * kinds)

    config = ad.GradientConfig(f, [1.0], args=({"a": 2.0, "b": [np.ones(2), 1]},))
    assert config.gradient([1.0], other) == f([1.0], other)
