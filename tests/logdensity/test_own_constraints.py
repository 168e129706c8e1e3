"""Constraints that users write, on the public base class."""

import math
import pickle

import numpy as np
import pytest

import autodiff as ad
from autodiff.constraints import Constraint, Real


class Triangle(Constraint):
    """Pairs with 0 < b < a, in code for one vector that only the call hook can follow."""

    shape, size = (2,), 2

    def __init__(self, scale=1.0):
        self.scale = np.array([scale])

    def constrain(self, x):
        a = self.scale[0] * math.exp(x[0])
        x[1] = a / (1 + math.exp(-x[1]))
        return np.array([a, x[1]])

    def unconstrain(self, value):
        return [np.log(value[0] / self.scale[0]), np.log(value[1] / (value[0] - value[1]))]


class TriangleWithFormula(Triangle):
    def log_jacobian(self, x):
        return 2 * (math.log(self.scale[0]) + x[0]) - x[1] - 2 * math.log1p(math.exp(-x[1]))


def logp(shift, pair):
    return -(shift**2) - pair[0] + np.log(pair[1])


def model_with(constraint):
    return ad.TransformedLogDensity(logp, {"shift": Real(), "pair": constraint})


@pytest.mark.parametrize("kind", [Triangle, TriangleWithFormula])
def test_the_density_has_the_log_jacobian(kind):
    model = pickle.loads(pickle.dumps(model_with(kind(2.0))))
    x = np.array([0.5, 0.3, -0.4])
    a, share = 2 * math.exp(0.3), 1 / (1 + math.exp(0.4))
    expected = -0.25 - a + math.log(a**3 * share**2 * (1 - share))
    value, gradient = ad.GradientConfig(model.logdensity, np.zeros(3)).value_and_gradient(x)
    assert [value, model.logdensity(x)] == pytest.approx([expected] * 2)
    np.testing.assert_allclose(gradient, [-1, 3 - a, 2 - 3 * share])
    assert x.tolist() == [0.5, 0.3, -0.4]


def test_methods_for_one_vector_serve_a_batch():
    model, xs = model_with(Triangle()), np.random.default_rng(0).normal(size=(2, 2, 3))
    values = model.constrain(xs)
    np.testing.assert_allclose(values["pair"][..., 0], np.exp(xs[..., 1]))
    np.testing.assert_allclose(model.unconstrain(values), xs)
    with pytest.raises(ValueError, match=r"pair: .* not strictly inside"):
        model.unconstrain({"shift": 0, "pair": [1, 2]})


def test_a_change_to_its_data_is_noticed():
    constraint = TriangleWithFormula()
    config = ad.GradientConfig(model_with(constraint).logdensity, np.zeros(3))
    constraint.scale[0] = 3
    with pytest.raises(ad.StaleConfigError):
        pickle.dumps(config)


def test_what_is_missing_or_misshapen_is_named():
    class Circle(Constraint):
        shape, size = (2,), 1

        def constrain(self, x):
            return np.array([np.cos(x[0]), np.sin(x[0])])

    with pytest.raises(NotImplementedError, match="log_jacobian"):
        model_with(Circle()).logdensity([0.0, 1.0])
    with pytest.raises(NotImplementedError, match="unconstrain"):
        model_with(Circle()).unconstrain({"shift": 0, "pair": [1, 0]})
    Circle.shape = (3,)
    with pytest.raises(ValueError, match=r"Circle.constrain to return shape \(3,\)"):
        model_with(Circle()).logdensity([0.0, 1.0])
