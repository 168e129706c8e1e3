"""The iterative tree against a plain recursive one, on the same random numbers."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from autodiff.sampling import state
from autodiff.sampling.chain import Chain, Settings
from autodiff.sampling.starts import Start


@dataclass
class Point:
    x: np.ndarray
    p: np.ndarray
    lp: float
    gradient: np.ndarray


class RecursiveNuts:
    """NUTS as in the papers: lists of points, a dense inverse mass, and weights as logarithms."""

    def __init__(self, density, factor, step_size, max_depth, random):
        self.density, self.factor, self.inverse_mass = density, factor, factor @ factor.T
        self.step_size, self.max_depth, self.random = step_size, max_depth, random

    def normals(self, n):
        found = []
        while len(found) < n:
            pair = 2 * self.random.random(2) - 1
            if (radius := pair @ pair) < 1:
                found += list(pair * math.sqrt(-2 * math.log(radius) / radius))
        return np.array(found[:n])

    def energy(self, point):
        return point.p @ self.inverse_mass @ point.p / 2 - point.lp

    def leapfrog(self, point, step):
        p = point.p + step / 2 * point.gradient
        x = point.x + step * self.inverse_mass @ p
        lp, gradient = self.density(x)
        return Point(x, p + step / 2 * gradient, lp, gradient)

    def turns(self, left, right):
        return any(
            end.p @ self.inverse_mass @ sum(point.p for point in run) <= 0
            for run in (left + right, left + right[:1], left[-1:] + right)
            for end in (run[0], run[-1])
        )

    def subtree(self, edge, step, depth):
        """The next 2**depth points, or None after a U-turn or a divergence."""
        if depth:
            left = self.subtree(edge, step, depth - 1)
            right = left and self.subtree(left[-1], step, depth - 1)
            return left + right if right and not self.turns(left, right) else None
        point = self.leapfrog(edge, step)
        gain = self.initial_energy - self.energy(point)
        self.diverging = not -1000 <= gain < math.inf
        self.acceptances.append(0 if self.diverging else math.exp(min(gain, 0)))
        if self.diverging:
            return None
        self.log_new = np.logaddexp(self.log_new, gain)
        if self.random.random() < math.exp(gain - self.log_new):
            self.candidate = point
        return [point]

    def draw(self, x):
        chosen = Point(x, np.linalg.solve(self.factor.T, self.normals(x.size)), *self.density(x))
        self.initial_energy, self.acceptances = self.energy(chosen), []
        path, step, log_old, depth, saturated = [chosen], self.step_size, 0.0, 0, False
        while not saturated:
            if self.random.random() < 0.5:
                path, step = path[::-1], -step
            self.log_new = -math.inf
            new = self.subtree(path[-1], step, depth)
            if new is None:
                break
            if self.random.random() < math.exp(min(self.log_new - log_old, 0)):
                chosen = self.candidate
            depth += 1
            if self.turns(path, new):
                break
            path, log_old = path + new, np.logaddexp(log_old, self.log_new)
            saturated = depth == self.max_depth
        return chosen.x, {
            "lp": chosen.lp,
            "energy": self.energy(chosen),
            "energy_error": self.energy(chosen) - self.initial_energy,
            "acceptance_rate": np.mean(self.acceptances),
            "step_size": self.step_size,
            "n_steps": len(self.acceptances),
            "tree_depth": depth,
            "diverging": self.diverging,
            "reached_max_treedepth": saturated,
        }


def normal(x):
    precision = np.linspace(0.3, 2, x.size)
    return -precision @ x**2 / 2, -precision * x


def walled(value):
    return lambda x: normal(x) if x[0] < 1.5 else (value, np.zeros_like(x))


CASES = {
    "one dimension": (normal, 1, 0, 0.3, 10, 1.0, None),
    "long vectors": (normal, 37, 0, 0.2, 10, 1.0, None),
    "low rank": (normal, 6, 2, 0.15, 10, 1.0, None),
    "shallow": (normal, 3, 0, 0.2, 3, 1.0, "reached_max_treedepth"),
    "unstable": (normal, 3, 0, 1.75, 10, 1.0, None),
    "far away": (normal, 4, 0, 0.4, 10, 3000.0, None),
    "minus infinity": (walled(-math.inf), 2, 0, 0.3, 10, 1.0, "diverging"),
    "plus infinity": (walled(math.inf), 2, 0, 0.3, 10, 1.0, "diverging"),
    "not a number": (walled(math.nan), 2, 0, 0.3, 10, 1.0, "diverging"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("deadline", [math.inf, 0], ids=["at once", "step by step"])
def test_draws_and_statistics_equal_those_of_the_recursive_tree(case, deadline):
    density, n, rank, step_size, max_depth, distance, expected_flag = CASES[case]
    random = np.random.default_rng(0)
    scale, stretches = random.uniform(0.7, 1.3, n), np.array([2.0, 0.4])[:rank]
    directions = np.linalg.qr(random.normal(size=(n, n))).Q[:rank].copy()
    x = np.full(n, distance)

    settings = Settings(60, 0, 0.8, max_depth, "diagonal")
    chain = Chain(settings, Start(x, *density(x)), np.random.PCG64(1))
    chain._vectors[state.SCALE], chain._directions, chain._stretches = scale, directions, stretches
    chain._set(rank=rank, step_size=step_size)
    while chain.remaining:
        chain.run(density, deadline, np.zeros(1, np.int64))
    positions, stats = map(np.concatenate, zip(*chain.take_draws(), strict=True))

    factor = scale[:, None] * (np.eye(n) + directions.T * (stretches - 1) @ directions)
    oracle = RecursiveNuts(density, factor, step_size, max_depth, np.random.default_rng(1))
    assert len(positions) == 60
    for position, found in zip(positions, stats, strict=True):
        x, expected = oracle.draw(x)
        np.testing.assert_allclose(position, x, rtol=1e-8, atol=1e-9)
        own = {name: found[name] for name in found.dtype.names if name not in state.TALLIES}
        assert own == pytest.approx(expected, rel=1e-7, abs=1e-8)
    assert np.array_equal(stats["divergences"], stats["diverging"].cumsum())
    assert np.array_equal(stats["saturations"], stats["reached_max_treedepth"].cumsum())
    np.testing.assert_allclose(stats["energy_jumps"][1:], (np.diff(stats["energy"]) ** 2).cumsum())
    assert np.random.PCG64(1).advance(int(stats["random_count"][-1])).state == chain._random.state
    assert expected_flag is None or 0 < stats[expected_flag].mean() < 1
