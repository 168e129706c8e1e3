"""Finds where a body's branches change sides, since the derivative of a solution jumps there.

A `segment` gives the state at each time. It is 0 for an integrand, which has no state.
"""

from typing import Any

from autodiff.drivers.routines import RESET, SIDES, copy, evaluate, routine_of
from autodiff.drivers.stepper import interpolate
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.memory import floats_at, put

#: Enough to bring any interval down to rounding.
HALVINGS = 64


@helper
def set_point(inputs: int, segment: int, t: float) -> None:
    put(inputs, t)
    if segment:
        interpolate(segment, t, inputs + DOUBLE)


@helper
def note_sides(run: Any, known: int) -> None:
    """Keep the sides at the point that their body has been given."""
    sides = routine_of(run, SIDES)
    evaluate(sides)
    copy(sides.outputs, known, sides.output_count)


@helper
def sides_differ(run: Any, known: int) -> bool:
    """Whether any is not as `known`, at the point that their body has been given."""
    sides = routine_of(run, SIDES)
    evaluate(sides)
    for i in range(sides.output_count):
        now, before = floats_at(sides.outputs)[i], floats_at(known)[i]
        if now != before and (now == now or before == before):
            return True
    return False


@helper
def narrow_down(run: Any, known: int, segment: int, before: float, after: float) -> tuple:
    """Two adjacent times between these, at which the sides differ."""
    for _ in range(HALVINGS):
        middle = before + 0.5 * (after - before)
        if middle in (before, after):
            break
        set_point(routine_of(run, SIDES).inputs, segment, middle)
        before, after = (before, middle) if sides_differ(run, known) else (middle, after)
    return before, after


@helper
def cross(run: Any, segment: int, before: float, after: float) -> int:
    """The address of the state beyond such a change. Without a segment, that is from zero."""
    reset = routine_of(run, RESET)
    second = reset.inputs + DOUBLE * (reset.input_count - 1 - reset.output_count)
    fill(second + DOUBLE, reset.output_count, 0.0)
    set_point(reset.inputs, segment, before)
    set_point(second, segment, after)
    evaluate(reset)
    return reset.outputs
