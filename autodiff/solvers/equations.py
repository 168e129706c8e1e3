"""A differential equation, and the larger one that also has the derivatives of its solution.

Along a direction v of the parameters, the change S of the solution of ``y' = f(t, y, p)`` obeys
``S' = f_y S + f_p v``. That is not all where f jumps. If the time of the jump is later by `delay`,
the solution follows the old rate for that much longer, so S jumps by ``(f_old - f_new) delay``.
The larger equation is of the same kind as the first, and so can be differentiated again.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.solvers.body import (
    CACHED,
    Body,
    Columns,
    Direction,
    detached,
    joined,
    shifted,
    split,
    times,
    written,
)
from autodiff.solvers.switches import (
    NUDGE,
    Switches,
    has_switches,
    kink_counter,
    size_of_jump,
    switches_of,
)

#: A jump that is in doubt makes no NaN if the doubt is within these: relative, and absolute.
_NEGLIGIBLE, _TINY = 1e-9, 1e-12
#: A level has jumped if it moves so many times as far as its speed and rounding explain.
_LEAP = 1e6


@dataclasses.dataclass(frozen=True)
class Equation:
    """Its bodies take the time, the state and the parameters."""

    rate: Body
    #: The length of the user's own state, and how often that has been differentiated.
    block: int
    depth: int = 0
    #: If the state can jump, it does so where these outputs change.
    sides: Body | None = None
    #: The state after a jump. It takes a point just before, and then a time and a state just after.
    reset: Body | None = None

    @property
    def size(self) -> int:
        return self.rate.output_count

    @property
    def parameter_count(self) -> int:
        return self.rate.input_count - 1 - self.size

    def inputs_for(self, parameters: Columns) -> Columns:
        """The inputs of its bodies that vary if these parameters do."""
        return (*range(1, 1 + self.size), *shifted(parameters, 1 + self.size))

    def jumps_with(self, parameters: Columns) -> bool:
        """Whether a derivative in these parameters may jump."""
        if self.reset or (self.depth and kink_counter(self.rate)):
            return True
        return has_switches(self.rate, self.inputs_for(parameters))

    def for_adjoint(self, parameters: Columns) -> tuple["Equation", Body | None]:
        """Itself with the sides at which its adjoint jumps, and what that gains there.

        The body takes the inputs of a `reset`, and then the adjoint. It gives the gains of the
        adjoint, and of the slopes in these parameters.
        """
        if not self.jumps_with(parameters):
            return self, None
        columns, n = self.inputs_for(parameters), self.size
        switches = switches_of(self.rate, (0, *columns))

        def gains(before: Any, later: Any, adjoint: Any) -> Any:
            return _Crossing(self, switches, before, later).gains(columns, adjoint)

        body = written(gains, self.rate.input_count, 1 + n, n)
        return dataclasses.replace(self, sides=switches.sides), body

    def with_delay(self) -> "Equation":
        """With one more parameter, which is added to the time."""
        n, count = self.size, self.parameter_count

        def delayed(body: Body, *more: int) -> Body:
            def call(t: Any, y: Any, parameters: Any, delay: Any, *later: Any) -> Any:
                return body(t + delay, y, parameters, *(later and (later[0] + delay, later[1])))

            return written(call, 1, n, count, 1, *more, is_sweep=True)

        sides, reset = self.sides and delayed(self.sides), self.reset and delayed(self.reset, 1, n)
        return dataclasses.replace(self, rate=delayed(self.rate), sides=sides, reset=reset)

    def with_changes(self, directions: Sequence[Direction]) -> "Equation":
        """With a change of the state after it for each direction of the parameters.

        The values of the directions come after the parameters.
        """
        return _with_changes(self, tuple(direction.columns for direction in directions))


@functools.lru_cache(CACHED)
def _with_changes(old: Equation, patterns: tuple[Columns, ...]) -> Equation:
    n, sizes = old.size, list(map(len, patterns))
    shape = 1, n * (1 + len(patterns)), old.parameter_count + sum(sizes)

    def taken_apart(t: Any, states: Any, parameters: Any) -> tuple[Any, list[Direction]]:
        """The old equation's inputs, and how they change along each direction."""
        (y, *changes), (p, *values) = (
            states.reshape(-1, n),
            split(parameters, old.parameter_count, *sizes),
        )
        return joined(t, y, p), [
            Direction(old.inputs_for(pattern), joined(change, value))
            for pattern, change, value in zip(patterns, changes, values, strict=False)
        ]

    def rate(*inputs: Any) -> Any:
        x, directions = taken_apart(*inputs)
        value, changes = old.rate(x), [old.rate.push(x, direction) for direction in directions]
        if kinks := old.depth and kink_counter(old.rate):
            changes[0] = changes[0] + _nan_if_resting_on(kinks, x, value, directions)
        return joined(value, *changes)

    new = Equation(written(rate, *shape, is_sweep=True), old.block, old.depth + 1)
    moving = tuple(sorted({column for pattern in patterns for column in pattern}))
    if not (old.reset or has_switches(old.rate, old.inputs_for(moving))):
        return new
    switches = switches_of(old.rate, (0, *old.inputs_for(moving)))

    def sides(*inputs: Any) -> Any:
        return switches.sides(taken_apart(*inputs)[0])

    def reset(t: Any, states: Any, parameters: Any, later: Any, later_states: Any) -> Any:
        before, directions = taken_apart(t, states, parameters)
        crossing = _Crossing(old, switches, before, joined(later, later_states[:n]))
        return joined(crossing.state, *map(crossing.change_after, directions))

    return dataclasses.replace(
        new, sides=written(sides, *shape), reset=written(reset, *shape, *shape[:2])
    )


def _nan_if_resting_on(kinks: Body, x: Any, rate: Any, directions: Sequence[Direction]) -> Any:
    """Zero, unless the solution stays on a kink that one of the directions would take it off.

    The slope there is a convention, and a second derivative that built on it would give
    ``abs(y) ** 2`` no curvature.
    """
    onward = Direction.of(1.0, rate).dense(0, len(x))
    later = detached(x + NUDGE * (1 + abs(x[0])) * onward)
    count = kinks(later)
    counts = [kinks(later + NUDGE * detached(one.dense(0, len(x)))) for one in directions]
    return np.where((kinks(detached(x)) > 0) & np.any(joined(*counts) < count), np.nan, 0.0)


class _Crossing:
    """One jump, between the inputs `before` and the time and the state `later`."""

    def __init__(self, equation: Equation, switches: Switches, before: Any, later: Any) -> None:
        self._equation, self._levels, self._before = equation, switches.levels, before
        self._both, parameters = joined(before, later), before[len(later) :]
        self.state = equation.reset(self._both) if equation.reset else later[1:]
        after = joined(later[0], self.state, parameters)
        self._old_rate, self._new_rate = equation.rate(before), equation.rate(after)
        arriving = self._levels.push(before, Direction.of(1.0, self._old_rate))
        leaving = self._levels.push(after, Direction.of(1.0, self._new_rate))
        self._speeds = np.where(arriving == 0, leaving, arriving)
        beyond = joined(later, parameters)
        has_turned = switches.sides(before) != switches.sides(beyond)
        has_turned = has_turned & (self._speeds != 0)
        # In ``t % period < 1``, the comparison turns only because the remainder has jumped.
        leaps = abs((self._levels(beyond) - self._levels(before)) / self._speeds)
        least = np.min(np.where(has_turned, leaps, np.inf)) + abs(later[0] - before[0])
        self._are_crossed = has_turned & ~(leaps > _LEAP * least)
        self._is_sliding = np.any(self._are_crossed & (arriving * leaving < 0))
        self._count = np.maximum(np.sum(1.0 * self._are_crossed), 1)

    def _jump_when_parted(self, direction: Direction, delay: Any, spread: Any) -> Any:
        """That of the rate while only some of the switches have turned. Their jumps may cancel."""
        x, size = detached(self._before), len(self._before)
        onward = Direction.of(1.0, self._old_rate).dense(0, size)
        apart = direction.dense(0, size) + times(onward, delay)
        step = detached(times(apart, np.where(spread > 0, (1 + abs(x[0])) / spread, 0.0)))
        old = detached(self._old_rate)
        return size_of_jump(lambda h: self._equation.rate(x + h * step) - old, old)

    def gains(self, columns: Columns, adjoint: Any) -> Any:
        """The transpose of what `change_after` adds, and NaN if that is for a typical direction."""
        weight = np.sum(times(adjoint, self._new_rate - self._old_rate)) / self._count
        weights = np.where(self._are_crossed, times(weight, 1 / self._speeds), 0.0)
        typical = Direction(columns, joined(np.random.default_rng(0).uniform(1, 2, len(columns))))
        failure = np.where(np.isnan(self.change_after(typical)), np.nan, 0.0)
        return self._levels.pull(self._before, columns, weights) + np.sum(failure)

    def change_after(self, direction: Direction) -> Any:
        """The change of the state, given that of the inputs before.

        It is NaN if the new rate leads straight back, or if switches cross together that the
        direction would part.
        """
        change, crossed = direction.values[: self._equation.size], self._are_crossed
        lifts = self._levels.push(self._before, direction)
        delays = np.where(crossed, times(lifts, -1 / self._speeds), 0.0)
        delay = np.sum(delays) / self._count
        moved = change + times(self._old_rate, delay)
        if reset := self._equation.reset:
            head = 1 + len(change)
            parameters = direction.within(head, len(self._before) - head).shifted(head)
            on_both_sides = Direction.of(delay, moved) + Direction.of(
                delay, moved, start=len(self._before)
            )
            moved = reset.push(self._both, on_both_sides + parameters)
        new = moved - times(self._new_rate, delay)
        spread = np.sum(np.where(crossed, abs(delays - delay), 0.0))
        doubt = spread + np.where(self._is_sliding, abs(delay), 0.0)
        jump = abs(self._new_rate - self._old_rate)
        if len(crossed) > 1:
            jump = jump + self._jump_when_parted(direction, delay, spread)
        stake = times(jump, doubt)
        return new * np.where(stake > _NEGLIGIBLE * (abs(new) + abs(change)) + _TINY, np.nan, 1.0)
