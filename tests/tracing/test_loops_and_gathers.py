"""The number of instructions does not grow with an array's axes, or with the runs it is in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.pipeline.debugging import tape_of

ROWS = np.random.default_rng(0).permutation(3000)[:300]

FUNCTIONS = {
    "five axes": lambda x: x[:5040].reshape(7, 6, 5, 4, 6)[1:, ::2, 1:, :3, 1:] * x[:5],
    "sums of alternate axes": lambda x: x[:5040].reshape(7, 6, 5, 4, 6).sum(axis=(0, 2, 4)),
    "a stack of products": lambda x: (a := x[:40_000].reshape(100, 20, 20)) @ a[::-1].mT,
    "long rows of a table": lambda x: x.reshape(3000, 100)[ROWS],
    "a sparse column and a constant": lambda x: np.append(x[::100], 1.0),
    "two arrays": lambda x: np.vstack([(a := x.reshape(-1, 300))[::2, :70], 2 * a[:, 9:79]]),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_few_instructions_give_the_right_derivative(name):
    def f(x):
        return np.sum(np.sin(FUNCTIONS[name](x)))

    x, v = np.random.default_rng(1).normal(size=(2, 300_000))
    assert len(tape_of(f, x).code) < 12
    value, gradient = ad.GradientConfig(f, x).value_and_gradient(x)
    assert_allclose([value, gradient @ v], [f(x), f(x + 1e-30j * v).imag * 1e30], 1e-9)
