"""Integrates a solution's adjoint backwards, which gives the slopes in all parameters at once.

After those of `autodiff.drivers.integration`, its inputs are the absolute tolerances of the
adjoint, and a weight for each entry of each row. After that one's results, it has the slopes of the
weighted sum in the first state and in the parameters.

It chooses steps of its own, but ends one wherever the solution did. So it interpolates within one
segment at a time, and steps over no pulse that the solution has met. Where the rate jumps at a time
that the inputs move, the adjoint jumps too.
"""

import math
from typing import Any

from autodiff.drivers.crossings import set_point
from autodiff.drivers.integration import TOLERANCES, history_at, row_of, settings_at, times_of
from autodiff.drivers.routines import (
    BACKWARD,
    BACKWARD_RESET,
    SOLVED,
    copy,
    driver,
    evaluate,
    routine_of,
    run_at,
)
from autodiff.drivers.stepper import (
    MOST_STEPS,
    lay_out,
    move_on,
    restart,
    segment_at,
    stepper_at,
    take_step,
)
from autodiff.kernels.matrix import DOUBLE
from autodiff.native.compile import helper
from autodiff.native.memory import call, floats_at, get, release


@helper
def _cross_back(run: Any, s: Any) -> bool:
    """Jump if the segment that it has just come to ends at a crossing. Tells whether it does.

    The body takes the point before, and after the parameters the point beyond and the adjoint.
    """
    reset, segment, n = routine_of(run, BACKWARD_RESET), segment_at(s.along), s.coupled
    if not reset.program or math.isnan(segment.crossing):
        return False
    adjoint = reset.inputs + DOUBLE * (reset.input_count - n)
    set_point(reset.inputs, s.along, segment.crossing)
    set_point(adjoint - DOUBLE * (1 + n), s.along, s.t)
    copy(s.y, adjoint, n)
    evaluate(reset)
    for i in range(s.size):
        floats_at(s.y)[i] += floats_at(reset.outputs)[i]
    segment.crossing = math.nan
    return True


@helper
def _go_back(address: int) -> None:
    run = run_at(address)
    settings, body, history = settings_at(run.settings), routine_of(run, BACKWARD), run.scratch
    forward, place = stepper_at(run.scratch + settings.stepper), settings.backward_stepper
    n, k, times = settings.size, settings.time_count - 1, times_of(run)
    parameter_count = body.input_count - 1 - 2 * n
    atol = run.x + DOUBLE * (TOLERANCES + 2 * n + settings.time_count + parameter_count)
    weights = floats_at(atol + DOUBLE * body.output_count)

    s = lay_out(run.scratch + place, address, body.output_count, atol)
    s.body, s.argument, s.coupled = BACKWARD, body.inputs + DOUBLE * (body.input_count - n), n
    s.method, s.stiff_method, s.block = forward.method, forward.stiff_method, forward.block
    s.depth, s.rtol, s.max_step = forward.depth + 1, forward.rtol, forward.max_step
    s.t, s.sign, s.length = forward.t, -forward.sign, forward.length
    segments, size = history_at(history).segments, history_at(history).segment_bytes
    left = history_at(history).length
    for _ in range(2 * MOST_STEPS + settings.time_count):
        has_jumped = False
        while k >= 0 and s.sign * (times[k] - s.t) <= 0:
            for i in range(n):
                floats_at(s.y)[i] += weights[k * n + i]
            k, has_jumped = k - 1, True
        if left and s.t == segment_at(segments + (left - 1) * size).t:
            left -= 1
        if not left:
            copy(s.y, row_of(run, settings.time_count), s.size)
            return
        s.along = segments + (left - 1) * size
        s.bound = segment_at(s.along).t
        if k >= 0 and s.sign * (times[k] - s.bound) < 0:
            s.bound = times[k]
        if _cross_back(run, s) or has_jumped:
            restart(s)
        if not take_step(run.scratch + place):
            return
        move_on(s)


@driver
def integrate_adjoint(address: int) -> int:
    run = run_at(address)
    call(settings_at(run.settings).integrate, address)
    if get(run.out) == SOLVED:
        _go_back(address)
    release(history_at(run.scratch).segments)
    return 0
