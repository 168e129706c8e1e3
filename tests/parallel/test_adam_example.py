"""The data-parallel Adam example against a plain serial Adam."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel_adam.py"


@pytest.mark.parametrize("replicas", [1, 3])
def test_takes_the_same_steps_as_serial_adam(replicas):
    rng = np.random.default_rng(5)
    features, labels = rng.standard_normal((200, 3)), rng.integers(0, 2, 200).astype(float)
    train = runpy.run_path(str(EXAMPLE))["train"]
    fitted, _ = train(features, labels, replicas=replicas, steps=25, rows_per_replica=16, seed=0)

    rng, (weights, mean, square) = np.random.default_rng(0), np.zeros((3, 3))
    for step in range(1, 26):
        rows = rng.integers(200, size=(replicas, 16)).ravel()
        chance = 1 / (1 + np.exp(-features[rows] @ weights))
        gradient = (chance - labels[rows]) @ features[rows] / rows.size
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weights -= 0.05 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(fitted, weights, rtol=1e-9)
