"""A *problem* is what a DRIVE instruction solves: a driver, its bodies and its settings.

Its derivatives are NumPy code that calls bodies and other problems. That code is recorded, and
so can be differentiated in turn, which gives every order and any nesting.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from autodiff.drivers.routines import MAIN, call_once
from autodiff.passes.splice import copy_slots
from autodiff.solvers.body import (
    CACHED,
    Body,
    Columns,
    Direction,
    columns_within,
    joined,
    split,
    times,
    written,
)
from autodiff.solvers.linked_solver import LinkedSolver, Setup
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape
from autodiff.tracing.tracers import TracedArray

#: Up to so many inputs that vary, all their slopes together cost about what one adjoint does.
FEW = 12


@dataclasses.dataclass(frozen=True)
class Problem:
    """A `Solver`, which describes most methods. Equal ones share their derivatives and their code.

    A subclass has `counts` and `setup`, and `push` and `pull` unless its inputs are detached.
    """

    #: The inputs in which it is being differentiated.
    columns: Columns = dataclasses.field(default=(), kw_only=True)

    @property
    def counts(self) -> tuple[int, int]:
        raise NotImplementedError

    def setup(self) -> Setup:
        raise NotImplementedError

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        """How the results `out` change along each direction of the inputs `x`."""
        raise NotImplementedError

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        """The slopes in `columns` of a weighted sum of the results."""
        raise NotImplementedError

    @property
    def prefers_jacobian(self) -> bool:
        return len(self.columns) <= FEW

    def slopes(self, x: Any, out: Any) -> Any:
        """A row for each of `columns`."""
        units = [Direction((column,), joined(1.0)) for column in self.columns]
        return np.stack(self.push(x, out, units))

    def pull_by_slopes(self, x: Any, out: Any, weights: Any) -> Any:
        return np.sum(times(self.slopes(x, out), weights), axis=1)

    def __call__(self, *parts: Any) -> Any:
        """Write the instruction, and give its results."""
        x, (input_count, output_count) = joined(*parts), self.counts
        with x.recording as builder:
            x.recording.nested = True  # since a solver would hide a false NaN
            inputs = builder.vector(copy_slots(builder, builder.allocate(len(x)), x.slots), len(x))
            line, start = builder.site, x.recording.reserve(output_count)
            builder.site = builder.add_site(builder.sites[line]._replace(solver=self))
            builder.emit(Op.DRIVE, builder.vector(start, output_count), inputs)
            builder.site = line
        assert len(x) == input_count
        return TracedArray(x.recording, np.arange(start, start + output_count))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(repr(self).encode()).digest()

    @property
    def linked(self) -> LinkedSolver:
        """Threads that race here get the same one, which lives for as long as this does."""
        kept = vars(self)
        return kept.get("_linked") or kept.setdefault("_linked", _linked(self.varying_in(())))

    @property
    def address(self) -> int:
        return self.linked.address

    @property
    def needs(self) -> int:
        return self.linked.needs

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        return self.linked.run(inputs)

    def varying_in(self, columns: Columns) -> Self:
        return dataclasses.replace(self, columns=columns)

    def jacobian(self) -> Tape | None:
        return _jacobian(self).tape if self.prefers_jacobian else None

    def product(self, transposed: bool) -> "Problem":
        return _product(self, transposed)


@functools.lru_cache(CACHED)
def _linked(problem: Problem) -> LinkedSolver:
    return LinkedSolver(problem.setup(), *problem.counts)


@functools.lru_cache(CACHED)
def _jacobian(problem: Problem) -> Body:
    return written(problem.slopes, *problem.counts)


@functools.lru_cache(CACHED)
def _product(problem: Problem, transposed: bool) -> Problem:
    def push(x: Any, out: Any, change: Any) -> Any:
        return problem.push(x, out, [Direction(problem.columns, change)])[0]

    if transposed:
        return Pullback(written(problem.pull, *problem.counts, problem.counts[1]), problem)
    return Formula(written(push, *problem.counts, len(problem.columns)))


@functools.lru_cache(CACHED)
def _change_of(problem: Problem) -> Body:
    """From the inputs alone, and a change of `columns`, to the change of the results."""

    def push(x: Any, change: Any) -> Any:
        return problem.push(x, problem(x), [Direction(problem.columns, change)])[0]

    return written(push, problem.counts[0], len(problem.columns))


@dataclasses.dataclass(frozen=True)
class Formula(Problem):
    """One call of a body."""

    body: Body

    @property
    def counts(self) -> tuple[int, int]:
        return self.body.input_count, self.body.output_count

    @property
    def prefers_jacobian(self) -> bool:
        return False

    def setup(self) -> Setup:
        return Setup(call_once, {MAIN: self.body}, 0, range(self.body.input_count))

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        return [self.body.push(x, direction) for direction in directions]

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        return self.body.pull(x, self.columns, weights)


@dataclasses.dataclass(frozen=True)
class Pullback(Formula):
    """From the inputs x of a problem F, its results and weights w, to the slopes of ``w . F(x)``.

    The body may run an adjoint, and is never differentiated. Second derivatives are symmetric, so
    the slopes change along v by the slopes of ``w . F'(x) v``, which is a problem run forwards.
    """

    of: Problem

    def _curvature(self, x: Any, weights: Any, along: Direction, columns: Columns) -> Any:
        if not along.columns:
            return np.zeros(len(columns))
        change = _change_of(self.of.varying_in(along.columns))
        return change.pull(joined(x, along.values), columns, weights)

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        (n, m), changes = self.of.counts, []
        inputs, results, weights = split(x, n, m)
        for direction in directions:
            change = self._curvature(inputs, weights, direction.within(0, n), self.of.columns)
            if columns_within(direction.columns, n + m, m):
                change = change + self.of.product(True)(inputs, results, direction.dense(n + m, m))
            changes.append(change)
        return changes

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        (n, m), along = self.of.counts, Direction(self.of.columns, weights)
        inputs, _, own_weights = split(x, n, m)
        in_inputs = self._curvature(inputs, own_weights, along, columns_within(self.columns, 0, n))
        in_results = np.zeros(len(columns_within(self.columns, n, m)))
        in_weights = _change_of(self.of)(inputs, weights)
        return joined(
            in_inputs, in_results, in_weights[list(columns_within(self.columns, n + m, m))]
        )
