"""Checks a function against real SciPy: its value, and finite differences of its plain calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.tracing.registry import entry_of

_OFFSETS = np.arange(-3, 4)
_SLOPE = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
_CURVATURE = np.array([2, -27, 270, -490, 270, -27, 2]) / 180


def registered(module):
    """The names in `module` that have an implementation."""
    functions = {name: getattr(module, name) for name in module.__all__ if name in vars(module)}
    return {name for name, function in functions.items() if entry_of(function) is not None}


def flat(result):
    parts = result if isinstance(result, (tuple, list)) else [result]
    return np.concatenate([np.ravel(part) * 1.0 for part in parts])


def traced_value(f, x):
    """What `f` gives while it is recorded, flat. Its shapes must be those of the plain call."""
    shapes = []

    def run(x):
        result = f(x)
        parts = result if isinstance(result, (tuple, list)) else [result]
        shapes.append([np.shape(part) for part in parts])
        return flat(result)

    x = np.asarray(x, float)
    value, _ = ad.jvp(run, x, np.ones(x.shape))
    with np.errstate(all="ignore"):
        run(x.copy())
    assert shapes[0] == shapes[1]
    return value


def check_values(f, recorded_at, *points, rtol=1e-11, atol=1e-13):
    """The value at each of `points`, recorded there and replayed from elsewhere."""
    config = ad.JacobianConfig(lambda x: flat(f(x)), np.asarray(recorded_at, float), check=False)
    for x in points:
        x = np.asarray(x, float)
        with np.errstate(all="ignore"):
            expected = flat(f(x.copy()))
        assert_allclose(traced_value(f, x), expected, rtol, atol, err_msg=f"at {x}")
        assert_allclose(config.value(x), expected, rtol, atol, err_msg=f"replayed at {x}")


def check(f, x, *, step=4e-3):
    """The value and two derivatives of `f` near `x`, in both modes, on a replay."""
    rng, first = np.random.default_rng(0), np.asarray(x, float)
    x = first * (1 + 0.01 * rng.uniform(-1, 1, first.shape))
    check_values(f, first, x)

    def vector(x):
        return flat(f(x))

    directions = rng.uniform(-1, 1, (2, *x.shape))
    lines = [np.array([vector(x + step * k * v) for k in _OFFSETS]) for v in directions]
    weights, scale = rng.uniform(0.5, 1.5, lines[0].shape[1]), 1 + np.abs(lines[0]).max()
    for mode in ("forward", "reverse"):
        jacobian = ad.JacobianConfig(vector, first, mode=mode, check=False).jacobian(x)
        config = ad.HessianConfig(lambda x: weights @ vector(x), first, mode=mode, check=False)
        hessian = config.hessian(x).reshape(x.size, x.size)
        assert_allclose(hessian, hessian.T, 1e-9, 1e-10 * scale)
        for v, line in zip(directions.reshape(2, -1), lines, strict=True):
            slope, curvature = _SLOPE @ line / step, _CURVATURE @ line @ weights / step**2
            assert_allclose(jacobian.reshape(-1, x.size) @ v, slope, 1e-8, 1e-9 * scale)
            assert_allclose(v @ hessian @ v, curvature, 1e-6, 1e-7 * scale)


def check_raises(error, f, good, bad):
    """`f` raises at `bad` plainly, recorded there and on a replay, which then goes on working."""
    config, bad = ad.JacobianConfig(lambda x: flat(f(x)), good), np.asarray(bad, float)
    for call in (f, lambda x: ad.jacobian(lambda x: flat(f(x)), x), config.value):
        with pytest.raises(error) as caught:
            call(bad)
        assert caught.type is error
    assert_allclose(config.value(good), flat(f(np.asarray(good, float))), 1e-11, 1e-13)


def check_refused(f, x, words):
    """The refusal has these words, and the line of the test."""
    with pytest.raises(ad.TraceError, match=words) as caught:
        ad.jacobian(lambda x: flat(f(x)), x)
    assert f.__code__.co_filename in str(caught.value)
