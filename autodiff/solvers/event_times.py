"""The time of an event is a root of its function along the solution, and has that derivative."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.solvers.body import Body, Direction, detached, joined, times, written
from autodiff.solvers.flows import Flow
from autodiff.solvers.roots import Root
from autodiff.solvers.switches import has_switches, size_of_jump


def _jumps(function: Callable[[Any], Any], x: Any, step: Any) -> Any:
    def across(h: float) -> Any:
        return function(x + h * step) - function(x - h * step)

    return np.any(size_of_jump(across, function(x)) > 0)


def _roughness(rate: Body, events: Body, number: int, x: Any, first: Any) -> tuple[Any, Any]:
    """Whether the rate jumps at the very event at the inputs `x`, and whether its slope does.

    The runs that give a derivative could then end on different sides. The time and the state at
    the start, `first`, tell what is near.
    """
    head, unit = len(first), np.eye(events.output_count)[number]
    normal = np.sign(events.pull(x, tuple(range(head)), unit))
    step = normal * (abs(x[:head]) + abs(first) + 1e-3)
    whole = joined(step, np.zeros(len(x) - head))
    return _jumps(rate, x, whole), _jumps(lambda z: rate.push(z, Direction.of(step)), x, whole)


def event_times(
    flow: Flow,
    numbers: Sequence[int],
    found: Any,
    start: Any,
    valleys: Any,
    atol: Any,
    state: Any,
    parameters: Any,
) -> Any:
    """`found` has the time and the state of each event, and `numbers` its function."""
    assert flow.events is not None
    events, rate = flow.events.body, flow.equation.rate
    inputs = joined(start, valleys, state, parameters)

    def residual(when: Any, start: Any, valleys: Any, state: Any, parameters: Any) -> Any:
        rows = flow.at(start, valleys, atol, when, state, parameters)
        return [events(when[k], rows[k], parameters)[number] for k, number in enumerate(numbers)]

    root = Root(written(residual, len(numbers), 1, len(valleys), len(state), len(parameters)))
    unlimited = np.full(len(numbers), np.inf)
    slope = written(lambda x: rate.push(x, Direction.of(x[: 1 + len(state)])), rate.input_count)
    if not any(has_switches(body, tuple(range(1 + len(state)))) for body in (rate, slope)):
        return root.of(found[:, 0], unlimited, inputs)
    first = detached(start, state)
    rough = [
        _roughness(rate, events, number, detached(point, parameters), first)
        for number, point in zip(numbers, found, strict=True)
    ]
    jumps, kinks = (joined(*each) for each in zip(*rough, strict=True))
    when = root.of(found[:, 0], np.where(jumps, -1.0, unlimited), inputs)
    change = when - detached(when)  # whose square has only higher derivatives
    return when + times(np.where(kinks, np.nan, 0.0), change * change)
