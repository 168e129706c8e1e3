"""Holds a function that calls a solver to an exact form of it, in mpmath."""

import mpmath as mp
import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def partial(exact, x, *indices):
    with mp.workdps(30):
        orders = [indices.count(i) for i in range(len(x))]
        return float(mp.diff(exact, [mp.mpf(float(v)) for v in x], orders, h=mp.mpf(10) ** -9))


def check(f, exact, x, tolerance=1e-7, *, order=2):
    """`f` takes a vector and `exact` scalars. Configs are recorded beside `x`, and not at it."""
    x = np.array(x, float)
    beside, places = x * (1 + 0.01 * np.cos(np.arange(len(x)))), range(len(x))
    slopes, close = [partial(exact, x, i) for i in places], {"rtol": tolerance, "atol": tolerance}
    for mode in ("forward", "reverse"):
        value, gradient = ad.GradientConfig(f, beside, mode=mode).value_and_gradient(x)
        assert_allclose(value, partial(exact, x), **close)
        assert_allclose(gradient, slopes, **close)
    if order > 1:
        curvature = np.array([[partial(exact, x, i, j) for j in places] for i in places])
        assert_allclose(ad.hessian(f, x), curvature, **close)
        assert_allclose(ad.hvp(f, x, beside), curvature @ beside, **close)
