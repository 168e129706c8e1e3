"""A user's subclass of a problem keeps its class and its attributes."""

import copy
import pickle

import cloudpickle
import pytest

import autodiff as ad


@pytest.mark.parametrize(
    ("base", "arguments", "options"),
    [
        (ad.TransformedLogDensity, [{"x": ad.constraints.Real(1)}], {}),
        (ad.ADGradient, [], {"dimension": 1}),
        (ad.ShardedLogDensity, [[None]], {"dimension": 1}),
    ],
)
def test_pickles_and_copies_keep_what_a_subclass_adds(base, arguments, options):
    class Model(base):
        _slope = 0.0  # A lost attribute would fall back on this without a word.

        def __init__(self, slope):
            self._slope = slope
            super().__init__(self.line, *arguments, **options)

        def line(self, x, shard=None):
            return self._slope * x[0]

    model = Model(3.0)
    assert model.logdensity([2.0]) == 6
    twins = [pickle.loads(cloudpickle.dumps(model)), copy.copy(model), copy.deepcopy(model)]
    for twin in twins + ([model.refresh()] if hasattr(model, "refresh") else []):
        assert type(twin) is Model and twin.logdensity([2.0]) == 6
    assert model.__reduce_ex__(2)[2]["attributes"] == {"_slope": 3.0}
