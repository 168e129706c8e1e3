"""The low-rank metric, against the covariance of a normal."""

import numpy as np
import pytest

from autodiff.sampling import low_rank


def history_of(covariance, count, seed=0):
    """Points that are nothing like draws, with their exact gradients."""
    x = np.random.default_rng(seed).uniform(1, 2, (count, len(covariance)))
    return np.stack([x, -x @ np.linalg.inv(covariance)], axis=1)


def whitened_variances(metric, covariance):
    scale, directions, stretches = metric
    factor = scale[:, None] * (np.eye(scale.size) + directions.T * (stretches - 1) @ directions)
    return np.linalg.eigvalsh(np.linalg.solve(factor, np.linalg.solve(factor, covariance).T))


def test_a_few_points_whiten_a_normal_up_to_the_cutoff():
    root = np.random.default_rng(1).normal(size=(6, 6)) * np.logspace(-1, 1, 6)
    metric = low_rank.fit(history_of(root @ root.T, 12), cost_aware=False)
    np.testing.assert_allclose(
        metric.directions @ metric.directions.T, np.eye(metric.stretches.size), atol=1e-12
    )
    assert np.linalg.cond(root @ root.T) > 1e4
    assert np.abs(np.log(whitened_variances(metric, root @ root.T))).max() < np.log(2.05)


@pytest.mark.parametrize(("n", "count"), [(5, 40), (60, 10), (200, 150)])
def test_independent_normals_need_only_their_scales(n, count):
    scale = np.logspace(-3, 3, n)
    history = history_of(np.eye(n), count) * [scale, 1 / scale]
    metric = low_rank.fit(history, cost_aware=False)
    np.testing.assert_allclose(metric.scale, scale)
    assert metric.stretches.size == 0


def test_thrift_keeps_the_direction_that_matters_and_drops_the_many_that_barely_do():
    random = np.random.default_rng(2)
    rotation = np.linalg.qr(random.normal(size=(80, 80))).Q
    root = rotation * np.sqrt([100, *np.geomspace(1 / 2.5, 2.5, 79)])
    x = random.normal(size=(400, 80)) @ root.T
    history = np.stack([x, -x @ np.linalg.inv(root @ root.T)], axis=1)
    cheap, full = (low_rank.fit(history, cost_aware=aware) for aware in (True, False))
    assert 1 <= cheap.stretches.size < full.stretches.size / 2
    assert whitened_variances(cheap, root @ root.T).max() < 4


@pytest.mark.parametrize("value", [0.0, np.inf, 1e200])
def test_a_useless_window_gives_no_metric(value):
    history = history_of(np.eye(3), 10)
    history[0::2, 1, 0], history[1::2, 1, 0] = value, -value
    assert low_rank.fit(history, cost_aware=True) is None
