"""An integral over the unit interval, and its derivatives, which are integrals too."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.drivers.kronrod import (
    INTEGRALS,
    QuadratureSettings,
    integrate_unit_interval,
    quadrature_bytes,
)
from autodiff.drivers.kronrod_rules import kronrod_rule
from autodiff.drivers.routines import MAIN, RESET, SIDES
from autodiff.kernels.matrix import DOUBLE
from autodiff.native.memory import address_in_memory
from autodiff.solvers.body import (
    Columns,
    Direction,
    columns_within,
    detached,
    joined,
    shifted,
    split,
    written,
)
from autodiff.solvers.equations import Equation
from autodiff.solvers.linked_solver import Setup
from autodiff.solvers.problem import Problem


@dataclasses.dataclass(frozen=True)
class Integral(Problem):
    """`autodiff.drivers.kronrod` lists its inputs and results. The tolerances must be detached.

    The integrand is the rate of an equation that makes no use of its state. A derivative is always
    integrated beside the integrand, so that it misses no peak that the value has met.
    """

    equation: Equation
    rtol: float
    most_pieces: int
    #: Whether zero stands for an infinite limit.
    is_infinite: bool

    @property
    def counts(self) -> tuple[int, int]:
        return self.equation.size + self.equation.parameter_count, INTEGRALS + self.equation.size

    def setup(self) -> Setup:
        equation, n = self.equation, self.equation.size
        sides = equation.sides.output_count if equation.sides else 0
        order, margin = (7, 1e-13) if self.is_infinite else (10, 0.0)
        rule = kronrod_rule(order)
        nodes = address_in_memory(rule), len(rule)
        return Setup(
            integrate_unit_interval,
            {MAIN: equation.rate, SIDES: equation.sides, RESET: equation.reset},
            1 + n,
            range(n, self.counts[0]),
            QuadratureSettings(n, self.rtol, self.most_pieces, *nodes, margin),
            quadrature_bytes(n, self.most_pieces) + DOUBLE * sides,
            rule,
        )

    @property
    def _moving(self) -> Columns:
        return columns_within(self.columns, self.equation.size, self.equation.parameter_count)

    @property
    def prefers_jacobian(self) -> bool:
        jumps = self.equation.jumps_with(self._moving)
        return super().prefers_jacobian or self.equation.size == 1 or jumps

    def slopes(self, x: Any, out: Any) -> Any:
        if self.equation.size > 1 or self.equation.jumps_with(self._moving):
            return super().slopes(x, out)
        slopes = self.pull(x, out, joined(np.zeros(INTEGRALS), 1.0))
        return np.column_stack([np.zeros((len(slopes), INTEGRALS)), slopes])

    def _further(self, larger: Equation, x: Any, atol: Any, parameters: Any) -> Any:
        """The integrals that a larger equation adds, with their tolerances and parameters."""
        n, problem = self.equation.size, dataclasses.replace(self, equation=larger, columns=())
        out = problem(detached(x[:n], atol), x[n:], parameters)
        return out[INTEGRALS + n :] * np.where(out[0] != 0, np.nan, 1.0)

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        n = self.equation.size
        moves = [direction.within(n, len(x) - n) for direction in directions]
        atol = joined(*(x[:n] * direction.reach(x) for direction in directions))
        values = joined(*(move.values for move in moves))
        changes = self._further(self.equation.with_changes(moves), x, atol, values)
        return [joined(np.zeros(INTEGRALS), change) for change in changes.reshape(-1, n)]

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        equation, n, moving = self.equation, self.equation.size, self._moving
        if equation.jumps_with(moving):
            return self.pull_by_slopes(x, out, weights)

        def rate(t: Any, state: Any, parameters: Any, weights: Any) -> Any:
            inputs = joined(t, state[:n], parameters)
            slopes = equation.rate.pull(inputs, shifted(moving, 1 + n), weights)
            return joined(equation.rate(inputs), slopes)

        body = written(rate, 1, n + len(moving), len(x) - n, n, is_sweep=True)
        larger = Equation(body, equation.block, equation.depth + 1)
        (atol, parameters), weights = split(detached(x), n), weights[INTEGRALS:]
        sizes = np.maximum(abs(parameters[list(moving)]), 1)
        return self._further(larger, x, np.max(atol * abs(detached(weights))) / sizes, weights)
