"""The search for a root, which has no derivative, and the root that has been found, which has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.drivers.routines import MAIN, call_once
from autodiff.drivers.zeros import SECANT, SearchSettings, search_bracket, search_nearby
from autodiff.kernels.matrix import DOUBLE
from autodiff.solvers.body import (
    Body,
    Direction,
    detached,
    joined,
    shifted,
    split,
    times,
    undefined_where,
    written,
)
from autodiff.solvers.linked_solver import Setup
from autodiff.solvers.problem import Problem
from autodiff.solvers.switches import NUDGE, kink_counter

#: The share by which the slope may change along Newton's step. At a double root it changes by half.
_MOST_CHANGE = 0.1


@dataclasses.dataclass(frozen=True)
class RootSearch(Problem):
    """`autodiff.drivers.zeros` lists its inputs, which must be detached, and its results."""

    body: Body
    settings: SearchSettings

    @property
    def counts(self) -> tuple[int, int]:
        return self.body.input_count + self.settings.size, 2 * self.settings.size

    def setup(self) -> Setup:
        n, driver = (
            self.settings.size,
            search_bracket if self.settings.method < SECANT else search_nearby,
        )
        parameters = range(2 * n, self.counts[0])
        return Setup(driver, {MAIN: self.body}, n, parameters, self.settings, 2 * n * DOUBLE)


@dataclasses.dataclass(frozen=True)
class Root(Problem):
    """Gives roots z of an elementwise ``r(z, p)`` their derivative, ``-r_p / r_z``.

    Its inputs are the roots, the *slack* of each, and the parameters. A derivative is NaN if one
    more step of Newton's method would be longer than the slack, as it is where r only jumps past
    zero; if the slope changes along that step, as at a pole or a double root; and if r is not
    elementwise. A second derivative is NaN too if the root is exactly at a kink of r.
    """

    residual: Body

    def of(self, roots: Any, slack: Any, parameters: Any) -> Any:
        return self(detached(roots, slack), parameters)

    @property
    def _size(self) -> int:
        return self.residual.output_count

    @property
    def counts(self) -> tuple[int, int]:
        return self.residual.input_count + self._size, self._size

    def setup(self) -> Setup:
        first = written(lambda roots: roots, self._size)
        return Setup(call_once, {MAIN: first}, 0, range(self._size))

    @property
    def prefers_jacobian(self) -> bool:
        return super().prefers_jacobian or self._size == 1

    def slopes(self, x: Any, out: Any) -> Any:
        return (
            self.pull(x, out, joined(1.0))[:, None] if self._size == 1 else super().slopes(x, out)
        )

    def _linearised(self, x: Any, roots: Any) -> tuple[Any, Any, Any]:
        """The inputs of the residual, ``-1 / r_z``, and NaN or zero for whether that is to fail."""
        n, residual = self._size, self.residual
        _, slack, parameters = split(x, n, n)
        inputs = joined(roots, parameters)
        slopes = residual.push(inputs, Direction.of(np.ones(n)))
        steps = residual(inputs) / slopes
        is_sound = (slopes != 0) & (abs(steps) <= slack)
        further = joined(roots - np.where(is_sound, steps, 0.0), parameters)
        change = residual.push(detached(further), Direction.of(np.ones(n))) - slopes
        is_sound = is_sound & (abs(change) <= _MOST_CHANGE * abs(slopes))
        if n > 1:
            weights = np.random.default_rng(0).uniform(1, 2, n)
            mixed = residual.push(inputs, Direction.of(weights))
            is_sound = is_sound & (abs(mixed - weights * slopes) <= 1e-9 * abs(mixed))
        failures = undefined_where(~is_sound, parameters)
        if kinks := kink_counter(residual):
            here = detached(inputs)
            nudges = NUDGE * np.random.default_rng(0).uniform(1, 2, len(here))
            leaves = kinks(here + nudges * np.where(here, abs(here), 1)) < kinks(here)
            zeros = parameters - here[n:]  # which have derivatives
            failures = failures + np.sum(times(np.where(leaves, np.nan, 0.0), zeros))
        return inputs, -1 / slopes, failures

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        inputs, factors, failures = self._linearised(x, out)
        return [
            times(self.residual.push(inputs, direction.shifted(-self._size)), factors)
            + times(failures, np.sum(direction.values))
            for direction in directions
        ]

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        inputs, factors, failures = self._linearised(x, out)
        columns = shifted(self.columns, -self._size)
        slopes = self.residual.pull(inputs, columns, times(weights, factors))
        return slopes + np.sum(times(failures, weights))
