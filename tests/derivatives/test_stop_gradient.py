"""`stop_gradient`, at every order and in every kind of recording."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autodiff as ad


def cubes(x):
    return np.sum(x**2 * ad.stop_gradient(x))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("size", [2, 300])
def test_it_holds_at_every_order_and_its_numbers_are_live(mode, size):
    x = np.linspace(1, 2, size)
    assert_allclose(ad.GradientConfig(cubes, -x, mode=mode).gradient(x), 2 * x**2)
    assert_allclose(ad.HessianConfig(cubes, -x, mode=mode).hessian(x), np.diag(2 * x))


@pytest.mark.parametrize("replay", [False, True])
def test_it_holds_for_all_derivatives_of_a_nest(replay):
    f, values = cubes, []
    for _ in range(3):
        f = ad.grad(f, replay=replay)
        values.append(f(3.0))
    assert values == [18, 6, 0]
    assert ad.grad(lambda a: ad.grad(lambda b: b * a * ad.stop_gradient(a))(1.0))(3.0) == 3
    assert ad.grad(lambda a: ad.grad(lambda b: b * a * ad.stop_gradient(a * b))(1.0))(3.0) == 3


def test_it_holds_beside_a_kink():
    assert ad.hessian(lambda x: np.sum(abs(x - 1) * ad.stop_gradient(x)), [1.0]) == 0


@pytest.mark.parametrize("kind", ["for", "scan"])
def test_it_cuts_a_loop_at_each_turn(kind):
    inputs = np.linspace(-1, 1, 400)

    def step(w, state, u):
        new = np.tanh(w[0] * ad.stop_gradient(state) + w[1] * u)
        return new, new

    def f(w):
        if kind == "scan":
            return np.sum(ad.scan(lambda state, u: step(w, state, u), 0.0, inputs)[1])
        state = total = 0.0
        for u in inputs:
            state = step(w, state, u)[0]
            total += state
        return total

    w, states = np.array([0.5, 0.8]), [0.0]
    for u in inputs:
        states.append(step(w, states[-1], u)[0])
    columns, after = np.array([states[:-1], inputs]), np.array(states[1:])
    assert_allclose(ad.GradientConfig(f, -w).gradient(w), columns @ (1 - after**2))
    curvature = -2 * after * (1 - after**2)
    assert_allclose(ad.HessianConfig(f, -w).hessian(w), columns * curvature @ columns.T)


def test_it_may_stand_in_a_branch_of_a_scan():
    def step(total, x):
        return total + (x * ad.stop_gradient(x) if x > 0 else x), None

    config = ad.GradientConfig(lambda x: ad.scan(step, 0.0, x)[0], np.ones(3))
    assert config.gradient([-2.0, 3.0, 4.0]).tolist() == [1, 3, 4]


def test_it_takes_trees_and_keeps_their_types():
    def f(x):
        tree = {"a": [x, float(x[0])], "b": (np.argmax(x), x > 1, x[0, ...]), "c": ("text", None)}
        stopped = ad.stop_gradient(tree)
        (array, number), (top, over, no_axes) = stopped["a"], stopped["b"]
        assert stopped["c"] == ("text", None) and type(number) is float
        assert over.dtype == bool and isinstance(no_axes, np.ndarray)
        array += 1  # a copy, with or without a recording
        return x @ array + x[top] * number * no_axes

    assert ad.GradientConfig(f, [5.0, 1.0]).gradient([2.0, 3.0]).tolist() == [3, 8]


def test_what_is_stopped_needs_no_rule():
    slope = ad.grad(lambda x: x * special.struve(1, ad.stop_gradient(x)), replay=True)
    assert [slope(1.0), slope(2.0)] == special.struve(1, [1.0, 2.0]).tolist()


def test_an_object_that_may_hide_traced_values_is_refused():
    with pytest.raises(TypeError, match="SimpleNamespace"):
        ad.grad(lambda x: ad.stop_gradient(types.SimpleNamespace(x=x)).x)(1.0)
