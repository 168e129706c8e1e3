"""The solution of a differential equation at given times, and its derivatives."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.drivers.adjoint import integrate_adjoint
from autodiff.drivers.integration import (
    LAST_STATE,
    LAST_TIME,
    TOLERANCES,
    VALLEYS,
    WATCH_BYTES,
    WATCHES,
    FlowSettings,
    integrate,
)
from autodiff.drivers.routines import BACKWARD, BACKWARD_RESET, EVENTS, LINEAR, MAIN, RESET, SIDES
from autodiff.drivers.stepper import stepper_bytes
from autodiff.drivers.tableaux import tableau_of
from autodiff.drivers.valleys import VALLEY_NUMBERS
from autodiff.kernels.linked_loop import whole_lines
from autodiff.kernels.matrix import DOUBLE
from autodiff.native.memory import address_in_memory
from autodiff.solvers.body import (
    Body,
    Columns,
    Direction,
    columns_within,
    detached,
    joined,
    split,
    times,
    written,
)
from autodiff.solvers.equations import Equation
from autodiff.solvers.linked_solver import Setup
from autodiff.solvers.problem import Problem
from autodiff.solvers.switches import (
    has_switches,
    is_smooth_and_autonomous,
    switches_of,
    uses_the_time,
)

#: The method that each of SciPy's begins with, and any that it changes to for a stiff equation.
METHODS = {
    "RK23": ("RK23",), "RK45": ("RK45",), "DOP853": ("DOP853",),
    "Radau": ("Radau",), "BDF": ("Radau",), "LSODA": ("RK45", "Radau"),
}  # fmt: skip
#: An adjoint is in other units than the state. Its absolute tolerance keeps within these shares of
#: the relative one, times its largest weight.
_ADJOINT_SHARES = 1e-9, 1e-3
_FINE = 1e-7
_FEWEST_STEPS = 200


class Stepping(NamedTuple):
    method: str
    rtol: float
    max_step: float = math.inf
    first_step: float = 0.0
    #: Whether a step ends wherever a branch on the time changes sides.
    is_watchful: bool = False

    def for_derivatives(self, equation: Equation) -> "Stepping":
        """They take other steps than the value did, and must not step over a pulse that it met.

        Where there can be none, a small tolerance is met sooner by a higher order.
        """
        is_fine = self.method in ("RK23", "RK45") and self.rtol <= _FINE
        method = "DOP853" if is_fine and is_smooth_and_autonomous(equation.rate) else self.method
        return self._replace(method=method, is_watchful=True)


class Events(NamedTuple):
    body: Body
    #: For each function, its direction and the occurrence that ends the integration.
    rules: tuple[tuple[float, float], ...]
    most: int


class _Inputs(NamedTuple):
    start: Any
    end: Any
    valleys: Any
    atol: Any
    times: Any
    state: Any
    parameters: Any


@dataclasses.dataclass(frozen=True)
class Flow(Problem):
    """`autodiff.drivers.integration` lists its inputs and results. Only the rows have derivatives.

    The end, the valleys and the tolerances must be detached, and with events every input.
    """

    equation: Equation
    stepping: Stepping
    time_count: int
    events: Events | None = None

    @property
    def _sizes(self) -> _Inputs:
        n = self.equation.size
        return _Inputs(1, 1, VALLEY_NUMBERS, n, self.time_count, n, self.equation.parameter_count)

    def _place(self, part: str) -> tuple[int, int]:
        """The start and the size of a part of the inputs."""
        k = _Inputs._fields.index(part)
        return sum(self._sizes[:k]), self._sizes[k]

    def _taken_apart(self, x: Any) -> _Inputs:
        return _Inputs(*split(x, *self._sizes[:-1]))

    @property
    def counts(self) -> tuple[int, int]:
        n, logged = self.equation.size, self.events.most if self.events else 0
        return sum(self._sizes), LAST_STATE + n * (1 + self.time_count) + logged * (2 + n)

    def rows(self, out: Any) -> Any:
        """The state at each of the times."""
        n = self.equation.size
        return out[LAST_STATE + n :][: self.time_count * n].reshape(self.time_count, n)

    def log(self, out: Any) -> Any:
        """A row for each event: its number, its time and its state."""
        n = self.equation.size
        return out[LAST_STATE + n * (1 + self.time_count) :].reshape(-1, 2 + n)

    @staticmethod
    def valleys(out: Any) -> Any:
        """Where it took short steps. Another run of the equation has to slow down there."""
        return detached(out[VALLEYS:LAST_TIME])

    def at(
        self, start: Any, valleys: Any, atol: Any, when: Any, state: Any, parameters: Any
    ) -> Any:
        """The rows for these times, from an integration that ends at the last of them."""
        flow = Flow(self.equation, self.stepping, len(when))
        return flow.rows(flow(start, detached(when[-1], valleys, atol), when, state, parameters))

    def setup(self) -> Setup:
        equation, events, stepping = self.equation, self.events, self.stepping
        tableaux = list(map(tableau_of, METHODS[stepping.method]))
        first, stiff = (*(tableau.address for tableau in tableaux), 0)[:2]
        rules = np.array(events.rules if events else (), float)
        sides = equation.sides
        # Only an explicit method takes SciPy's steps, and so meets the pulses that SciPy meets.
        if (stepping.is_watchful or self.order) and has_switches(equation.rate, (0,)):
            sides = sides or switches_of(equation.rate, (0,)).sides
        known = DOUBLE * sides.output_count if sides else 0
        stepper = whole_lines(WATCHES + WATCH_BYTES * len(rules) + known)
        settings = FlowSettings(
            equation.size, equation.block, equation.depth, self.time_count, first, stiff,
            stepping.rtol, stepping.max_step, stepping.first_step, self._fewest_steps,
            address_in_memory(rules), events.most if events else 0, stepper,
        )  # fmt: skip
        bodies = {
            MAIN: equation.rate,
            LINEAR: self._linear() if self.order else None,
            EVENTS: events.body if events else None,
            SIDES: sides,
            RESET: equation.reset,
        }
        start, count = self._place("parameters")
        scratch = stepper + stepper_bytes(equation.size, self.order)
        parameters, kept = range(start, start + count), (tableaux, rules)
        return Setup(integrate, bodies, 1 + equation.size, parameters, settings, scratch, kept)

    @property
    def _fewest_steps(self) -> int:
        """While a state rests, steps grow without limit, and may pass over a smooth input.

        So a run that does not take SciPy's own steps is held to a grid, if the rate uses the time.
        """
        takes_other_steps = self.stepping.is_watchful or self.order
        if not (takes_other_steps and uses_the_time(self.equation.rate)):
            return 0
        return max(_FEWEST_STEPS, self.time_count)

    @property
    def order(self) -> int:
        """Of the Jacobian that its method may need, or 0."""
        return self.equation.block if "Radau" in METHODS[self.stepping.method] else 0

    def _linear(self) -> Body:
        """The Jacobian of the first block, times a vector that follows the other inputs."""
        rate, n = self.equation.rate, self.order

        def product(x: Any, vector: Any) -> Any:
            return rate.push(x, Direction.of(vector, start=1))[:n]

        return written(product, rate.input_count, n, is_sweep=True)

    def _within(self, part: str) -> Columns:
        return columns_within(self.columns, *self._place(part))

    def _are_times(self, columns: Columns) -> bool:
        return len(columns_within(columns, *self._place("times"))) == len(columns)

    @property
    def _has_adjoint(self) -> bool:
        """The jumps of a state that holds derivatives are followed only forwards."""
        return not (self.equation.depth and self.equation.jumps_with(self._within("parameters")))

    @property
    def prefers_jacobian(self) -> bool:
        return super().prefers_jacobian or not (self._are_times(self.columns) or self._has_adjoint)

    def _rates(self, x: Any, out: Any, rows: Iterable[int]) -> dict[int, Any]:
        """How these rows change with their times.

        A stiff rate magnifies the error of the state. So the rates are integrated, as the change
        that comes of moving the whole solution in time. If that fails, they are only evaluated.
        """
        given, rate = self._taken_apart(x), self.equation.rate
        rates = {k: rate(given.times[k], self.rows(out)[k], given.parameters) for k in rows}
        if not (rates and self.order):
            return rates
        later = Flow(self.equation.with_delay(), self.stepping, self.time_count)
        first = rate(given.start, given.state, given.parameters)
        shift = Direction.of(first, start=self._place("state")[0]) + Direction.of(1.0, start=len(x))
        better = later._changes_at_fixed_times(joined(x, 0.0), out, [shift], [1.0])[:, 0]
        return {k: np.where(np.isnan(better[k]), rates[k], better[k]) for k in rates}

    def _first_change(self, given: _Inputs, direction: Direction) -> Any:
        """A later start is as good as a first state that lies further back."""
        change = direction.dense(*self._place("state"))
        if 0 not in direction.columns:
            return change
        rate = self.equation.rate(given.start, given.state, given.parameters)
        return change - times(rate, direction.dense(0, 1))

    def _changes_at_fixed_times(
        self, x: Any, out: Any, directions: Sequence[Direction], scales: Iterable[Any]
    ) -> Any:
        """By time, direction and entry. The `scales` are those of the absolute tolerances."""
        given, shape = self._taken_apart(x), (self.time_count, len(directions), self.equation.size)
        if all(self._are_times(direction.columns) for direction in directions):
            return joined(np.zeros(shape)).reshape(shape)
        moves = [direction.within(*self._place("parameters")) for direction in directions]
        equation = self.equation.with_changes(moves)
        larger = Flow(equation, self.stepping.for_derivatives(equation), self.time_count)
        rows = larger.at(
            given.start,
            self.valleys(out),
            joined(given.atol, *(given.atol * scale for scale in scales)),
            given.times,
            joined(given.state, *(self._first_change(given, one) for one in directions)),
            joined(given.parameters, *(move.values for move in moves)),
        )
        return rows[:, self.equation.size :].reshape(shape)

    def push(self, x: Any, out: Any, directions: Sequence[Direction]) -> list[Any]:
        scales = (direction.reach(x) for direction in directions)
        changes = self._changes_at_fixed_times(x, out, directions, scales)
        delays = [direction.within(*self._place("times")) for direction in directions]
        rates, results = self._rates(x, out, {k for one in delays for k in one.columns}), []
        for j, own in enumerate(delays):
            rows = list(changes[:, j])
            for k, delay in zip(own.columns, own.values, strict=True):
                rows[k] = rows[k] + times(rates[k], delay)
            results.append(joined(np.zeros(LAST_STATE + self.equation.size), *rows))
        return results

    def _adjoint(self, x: Any, out: Any, weights: Any) -> Any:
        """The slopes in the first state, and in the parameters that vary."""
        given, equation, moving = self._taken_apart(x), self.equation, self._within("parameters")
        rate, inputs = equation.rate, equation.inputs_for(moving)
        backward = written(
            lambda x, w: -rate.pull(x, inputs, w), rate.input_count, equation.size, is_sweep=True
        )
        least, largest = np.min(given.atol), np.max(abs(weights))
        low, high = (self.stepping.rtol * share for share in _ADJOINT_SHARES)
        sizes = np.maximum(abs(given.parameters[list(moving)]), 1)
        atol = largest * joined(np.clip(least, low, high) * np.ones(equation.size), least / sizes)
        equation, reset = equation.for_adjoint(moving)
        forward = Flow(equation, self.stepping._replace(is_watchful=True), self.time_count)
        head = given.start, given.times[-1], self.valleys(out)
        results = Adjoint(forward, backward, reset)(*head, x[TOLERANCES:], atol, weights)
        return results[self.counts[1] :]

    def pull(self, x: Any, out: Any, weights: Any) -> Any:
        given, rows = self._taken_apart(x), self.rows(weights)
        rates = self._rates(x, out, self._within("times"))
        in_times = [np.sum(times(rate, rows[k])) for k, rate in rates.items()]
        if self._are_times(self.columns):
            return joined(*in_times)
        if not self._has_adjoint:
            return self.pull_by_slopes(x, out, weights)
        in_state, in_parameters = split(self._adjoint(x, out, rows), self.equation.size)
        rate = self.equation.rate(given.start, given.state, given.parameters)
        in_start = [-np.sum(times(rate, in_state))] if 0 in self.columns else []
        return joined(*in_start, *in_times, in_state[list(self._within("state"))], in_parameters)


@dataclasses.dataclass(frozen=True)
class Adjoint(Problem):
    """`autodiff.drivers.adjoint` lists its inputs and results. It is never differentiated."""

    flow: Flow
    #: The rates of the adjoint and of the slopes. It takes the adjoint after the other inputs.
    backward: Body
    #: What they gain at a crossing, if anything.
    reset: Body | None

    @property
    def counts(self) -> tuple[int, int]:
        (inputs, outputs), size = self.flow.counts, self.backward.output_count
        return inputs + size + self.flow.time_count * self.flow.equation.size, outputs + size

    def setup(self) -> Setup:
        forward = self.flow.setup()
        place = whole_lines(forward.scratch_bytes)
        return forward._replace(
            driver=integrate_adjoint,
            bodies={**forward.bodies, BACKWARD: self.backward, BACKWARD_RESET: self.reset},
            settings=forward.settings._replace(integrate=integrate.address, backward_stepper=place),
            scratch_bytes=place + stepper_bytes(self.backward.output_count, self.flow.order),
        )
