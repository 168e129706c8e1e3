"""Each constraint's support, inverse and log-Jacobian."""

import pickle

import numpy as np
import pytest

import autodiff as ad
from autodiff.constraints import (
    CholeskyCorrelation,
    Covariance,
    Interval,
    Ordered,
    Positive,
    Real,
    Simplex,
    ZeroSum,
)


def is_cholesky_correlation(factor):
    return np.allclose(np.linalg.cholesky(factor @ factor.T), factor) and np.allclose(
        np.diag(factor @ factor.T), 1
    )


SUPPORTS = {
    Real(): np.isfinite,
    Real((2, 3)): np.isfinite,
    Positive(): lambda v: v > 0,
    Positive(3): lambda v: v > 0,
    Interval(-1, 3): lambda v: -1 < v < 3,
    Interval([0, 1], 2, (3, 2)): lambda v: (v > [0, 1]) & (v < 2),
    Interval(2, np.inf, 2): lambda v: v > 2,
    Interval(-np.inf, [1, -1]): lambda v: v < [1, -1],
    Interval(-np.inf, np.inf): np.isfinite,
    Ordered(1): np.isfinite,
    Ordered(4): lambda v: np.diff(v) > 0,
    Simplex(2): lambda v: (v > 0) & np.isclose(v.sum(), 1),
    Simplex(6): lambda v: (v > 0) & np.isclose(v.sum(), 1),
    Simplex(3, (2, 2)): lambda v: (v > 0).all() and np.allclose(v.sum(axis=-1), 1),
    Ordered(3, low=-2): lambda v: np.diff(v, prepend=-2) > 0,
    ZeroSum(2): lambda v: abs(v.sum()) < 1e-14,
    ZeroSum(5): lambda v: abs(v.sum()) < 1e-14,
    Covariance(1): lambda v: v > 0,
    Covariance(3): lambda v: (v == v.T) & (np.linalg.eigvalsh(v) > 0),
    CholeskyCorrelation(2): is_cholesky_correlation,
    CholeskyCorrelation(5): is_cholesky_correlation,
}
each_constraint = pytest.mark.parametrize("constraint", SUPPORTS, ids=repr)


def points(constraint, *batch):
    return np.random.default_rng(0).normal(0, 1.2, (*batch, constraint.size))


def free_entries(constraint, value):
    if isinstance(constraint, (Simplex, ZeroSum)):
        return np.ravel(value[..., :-1])
    if isinstance(constraint, Covariance):
        return value[np.tril_indices(constraint.shape[0])]
    if isinstance(constraint, CholeskyCorrelation):
        return value[np.tril_indices(constraint.shape[0], -1)]
    return np.reshape(value, -1)


@each_constraint
def test_values_are_in_the_support_and_map_back(constraint):
    for x in points(constraint, 5):
        value = constraint.constrain(x)
        assert np.shape(value) == constraint.shape
        assert np.all(SUPPORTS[constraint](value))
        np.testing.assert_allclose(constraint.unconstrain(value), x, atol=1e-11)


@each_constraint
def test_the_log_jacobian_is_that_of_the_determinant(constraint):
    for x in points(constraint, 3):
        jacobian = ad.jacobian(lambda x: free_entries(constraint, constraint.constrain(x)), x)
        expected = np.linalg.slogdet(jacobian).logabsdet
        assert constraint.log_jacobian(x) == pytest.approx(expected, abs=1e-10)


@each_constraint
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_record_made_at_zero_holds_everywhere(constraint, mode):
    calls = []

    def logp(value):
        calls.append(None)
        return np.sum(np.sin(value))

    model = ad.TransformedLogDensity(logp, {"value": constraint})
    wrapped = ad.ADGradient(model, mode=mode)
    xs = [np.zeros(constraint.size), *points(constraint, 3)]
    wrapped.logdensity_and_gradient(xs[0])
    calls.clear()
    results = [wrapped.logdensity_and_gradient(x) for x in xs]
    assert not calls
    for x, (value, gradient) in zip(xs, results, strict=True):
        steps = 1e-6 * np.eye(x.size)
        slopes = [(model.logdensity(x + h) - model.logdensity(x - h)) / 2e-6 for h in steps]
        assert value == pytest.approx(model.logdensity(x))
        np.testing.assert_allclose(gradient, slopes, atol=1e-6)


@each_constraint
def test_leading_axes_are_a_batch(constraint):
    xs = points(constraint, 2, 3)
    values, log_jacobians = constraint.constrain(xs), constraint.log_jacobian(xs)
    for index in np.ndindex(2, 3):
        np.testing.assert_allclose(values[index], constraint.constrain(xs[index]))
        assert log_jacobians[index] == pytest.approx(constraint.log_jacobian(xs[index]))
    np.testing.assert_allclose(constraint.unconstrain(values), xs, atol=1e-11)
    assert not np.shares_memory(values, xs)


@pytest.mark.parametrize("constraint", [Interval(0.1, 0.3), Simplex(4), CholeskyCorrelation(3)])
@pytest.mark.parametrize("far", [-800.0, 800.0])
def test_bounded_supports_stay_finite_far_out(constraint, far):
    x = np.full(constraint.size, far)
    assert np.abs(constraint.constrain(x)).max() <= 1
    assert -1e5 < constraint.log_jacobian(x) < -700


def test_an_interval_keeps_its_digits_at_both_ends():
    assert Interval(-1, 0).constrain([100.0]) == pytest.approx(-np.exp(-100), rel=1e-12, abs=0)
    assert Interval(0, 1).constrain([-100.0]) == pytest.approx(np.exp(-100), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("constraint", "only"),
    [
        (Simplex(1), [1]),
        (CholeskyCorrelation(1), [[1]]),
        (Real(0), []),
        (ZeroSum(1), [0]),
        (Simplex(1, 2), [[1], [1]]),
    ],
)
def test_supports_of_one_point(constraint, only):
    model = ad.TransformedLogDensity(lambda a, b: np.sum(a) * b, {"a": constraint, "b": Real()})
    assert model.constrain([2.0])["a"].tolist() == only
    assert model.unconstrain({"a": only, "b": 2}).tolist() == [2]
    assert ad.gradient(model.logdensity, [2.0]).tolist() == [np.sum(only)]


@pytest.mark.parametrize(
    ("constraint", "value"),
    [
        (Real(), np.nan),
        (Real(2), [1, 2, 3]),
        (Real(2), 1),
        (Positive(), 0),
        (Interval(0, 1), 1),
        (Interval(0, 1), 2),
        (Ordered(2), [1, 1]),
        (Ordered(2, low=0), [0, 1]),
        (ZeroSum(2), [1, -0.9]),
        (Covariance(2), [[1, 2], [2, 1]]),
        (Covariance(2), [[1e-12, 0], [5e-13, 1e-12]]),
        (Covariance(2), [[1, np.nan], [0, 1]]),
        (Simplex(2, 2), [[0.5, 0.5], [0.5, 0.6]]),
        (Simplex(2), [0.5, 0.6]),
        (Simplex(2), [1.5, -0.5]),
        (CholeskyCorrelation(2), [[1, 0], [0.6, -0.8]]),
        (CholeskyCorrelation(2), [[1, 0.5], [0.5, 1]]),
    ],
)
def test_values_outside_the_support_are_refused(constraint, value):
    with pytest.raises(ValueError, match=r"expected|not strictly inside"):
        constraint.unconstrain(value)


@pytest.mark.parametrize(
    ("kind", "arguments", "error"),
    [
        (Real, (-1,), ValueError),
        (Real, (2.5,), TypeError),
        (Simplex, (0,), ValueError),
        (Simplex, (2, -1), ValueError),
        (ZeroSum, (0,), ValueError),
        (Covariance, (1.5,), TypeError),
        (Ordered, (2, np.nan), ValueError),
        (Ordered, (2, [0, 1]), ValueError),
        (Interval, (1, 1), ValueError),
        (Interval, (np.nan, 1), ValueError),
        (Interval, (0, None), TypeError),
        (Interval, (-1e308, 1e308), ValueError),
        (Interval, ([0, 0], 1, 3), ValueError),
        (Interval, (0, [1, np.inf]), ValueError),
    ],
)
def test_bad_arguments_are_refused(kind, arguments, error):
    with pytest.raises(error, match=r"must|do not fit"):
        kind(*arguments)


@each_constraint
def test_pickles_name_only_the_public_module(constraint):
    stored = pickle.dumps(constraint)
    assert b"logdensity" not in stored
    x = points(constraint)
    assert np.array_equal(pickle.loads(stored).constrain(x), constraint.constrain(x))


def test_a_zero_sum_keeps_lengths_and_angles():
    jacobian = ad.jacobian(ZeroSum(6).constrain, np.zeros(5))
    np.testing.assert_allclose(jacobian.T @ jacobian, np.eye(5), atol=1e-15)


def test_constraints_are_equal_if_their_supports_are():
    assert Ordered(2, -np.inf) == Ordered(2) != Ordered(2, 0) != Ordered(2, 1)
    assert Simplex(3, ()) == Simplex(3) != Simplex(3, 1)
