"""The mode that "auto" takes, where one is clearly cheaper or the two are level."""

import numpy as np
import pytest

import autodiff as ad

DESIGN = np.random.default_rng(0).normal(size=(300, 24))
TIMES = np.linspace(0, 9, 40)


def regression(x):
    return np.sum(np.logaddexp(0, DESIGN @ x)) + np.sum(x**2)


def recurrence(x):
    state = x[0]
    for k in range(30):
        state = np.sin(state * x[k % len(x)]) + k * x[1]
    return state


def determinant(x):
    covariance = np.exp(x[0] - x[1] * (TIMES[:, None] - TIMES) ** 2) + x[2] * np.eye(40)
    return np.sum(np.log(np.diag(np.linalg.cholesky(covariance))))


@pytest.mark.parametrize(
    ("f", "size", "mode"),
    [
        (lambda x: -np.sum(x**2) / 2, 10, "forward"),
        (lambda x: np.sum((DESIGN[:, 0] - x[0] * np.exp(x[1] * DESIGN[:, 1])) ** 2), 2, "forward"),
        (regression, 24, "forward"),
        (recurrence, 4, "forward"),
        (lambda x: np.sum(x**2), 2000, "reverse"),
        (lambda x: np.sum(np.tanh(DESIGN.T @ np.tanh(DESIGN @ x))), 24, "reverse"),
        (lambda x: np.sum(np.cumsum(DESIGN[:, :12] * x, axis=0) ** 2), 12, "reverse"),
        (determinant, 3, "reverse"),
    ],
)
def test_gradients(f, size, mode):
    assert ad.GradientConfig(f, np.ones(size)).mode == mode


def test_jacobians():
    assert ad.JacobianConfig(lambda x: np.tanh(DESIGN @ x), np.ones(24)).mode == "forward"
    assert ad.JacobianConfig(lambda x: np.tanh(x @ DESIGN[:, :3]), np.ones(300)).mode == "reverse"
