"""The check that these tests share: a program behaves as its own plain run does."""

import numpy as np
import pytest

import autodiff as ad

POINTS = np.array([[0.9, 0.4, 1.6], [1.3, 0.7, 2.1], [0.6, 0.85, 1.2]])


def _finite_difference(f, x, step=1e-4):
    return [
        (8 * (f(x + h) - f(x - h)) - (f(x + 2 * h) - f(x - 2 * h))) / (12 * step)
        for h in step * np.eye(x.size)
    ]


@pytest.fixture
def agrees():
    """Compare with plain calls, directly and from a config that was recorded elsewhere."""

    def check(f, points=POINTS):
        points = np.asarray(points, float)
        config = ad.GradientConfig(f, points[0])
        for x in points:
            for value, gradient in (ad.value_and_gradient(f, x), config.value_and_gradient(x)):
                np.testing.assert_allclose(value, f(x.copy()), rtol=1e-12, atol=1e-14)
                np.testing.assert_allclose(gradient, _finite_difference(f, x), 1e-7, 1e-8)

    return check
