"""Integrates a differential equation, past the times that are asked for and up to any event.

Its inputs are the first and the last time, the valleys of an earlier run, the absolute tolerances,
those times, the first state and the parameters. Its results are a status, how many of the times
were reached, how many events were found, its own valleys, the last time and state, the state at
each of the times, and then the number, the time and the state of each event.
"""

import math
from typing import Any, NamedTuple

from autodiff.drivers.crossings import (
    HALVINGS,
    cross,
    narrow_down,
    note_sides,
    set_point,
    sides_differ,
)
from autodiff.drivers.routines import (
    EVENTS,
    FAILED,
    RESET,
    SIDES,
    SOLVED,
    copy,
    driver,
    evaluate,
    routine_of,
    run_at,
    viewer_of,
)
from autodiff.drivers.stepper import (
    MOST_STEPS,
    change_to_stiff_method,
    fit,
    guess_length,
    interpolate,
    lay_out,
    method_at,
    move_on,
    restart,
    segment_at,
    segment_bytes,
    take_step,
)
from autodiff.drivers.valleys import VALLEY_NUMBERS, note_valley, slow_down
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.memory import allocate, floats_at, put, release

#: Statuses.
AT_AN_EVENT, TOO_MANY_STEPS, TOO_MANY_EVENTS = 1, 2, 3
_GOING_ON = 4
#: The places of the first results.
STATUS, REACHED, FOUND, VALLEYS = range(4)
LAST_TIME = VALLEYS + VALLEY_NUMBERS
LAST_STATE = LAST_TIME + 1
#: The places of two of the inputs.
_KNOWN_VALLEYS, TOLERANCES = 2, 2 + VALLEY_NUMBERS
_LONGEST_HISTORY = 1 << 31  # bytes


class FlowSettings(NamedTuple):
    size: int
    block: int
    depth: int
    time_count: int
    method: int
    stiff_method: int
    rtol: float
    max_step: float
    first_step: float  # or 0
    fewest_steps: int  # or 0
    event_rules: int  # for each event function: its direction, and the occurrence that is terminal
    most_events: int
    stepper: int  # its place in the scratch, in bytes. Before it are a `History` and the watches.
    # For an adjoint.
    integrate: int = 0  # the driver of this file, which then keeps a history
    backward_stepper: int = 0


class History(NamedTuple):
    """The segment of every step, on the heap."""

    segments: int
    segment_bytes: int
    length: int
    room: int


settings_at, history_at = viewer_of(FlowSettings), viewer_of(History)
#: Where a driver's scratch has a `_Watch` for each event, and then the sides that are known.
WATCHES = DOUBLE * len(History._fields)


class _Watch(NamedTuple):
    value: float  # of the event function, after the latest step
    new_value: float
    root: float  # within the present step, or NaN
    occurrences: int


_watch_at, WATCH_BYTES = viewer_of(_Watch), DOUBLE * len(_Watch._fields)


@helper
def times_of(run: Any) -> Any:
    return floats_at(run.x + DOUBLE * (TOLERANCES + settings_at(run.settings).size))


@helper
def row_of(run: Any, k: int) -> int:
    """The address of the result for one of the times."""
    return run.out + DOUBLE * (LAST_STATE + settings_at(run.settings).size * (1 + k))


@helper
def _give(routine: Any, t: float, y: int, size: int) -> None:
    put(routine.inputs, t)
    copy(y, routine.inputs + DOUBLE, size)


@helper
def _watch(run: Any, k: int) -> Any:
    return _watch_at(run.scratch + WATCHES + k * WATCH_BYTES)


@helper
def _known_sides(run: Any) -> int:
    return run.scratch + WATCHES + routine_of(run, EVENTS).output_count * WATCH_BYTES


@helper
def _root_of_event(run: Any, s: Any, k: int) -> float:
    events, watch, before, after = routine_of(run, EVENTS), _watch(run, k), s.t, s.t_new
    if watch.value == 0:
        return before
    for _ in range(HALVINGS if watch.new_value else 0):
        middle = before + 0.5 * (after - before)
        set_point(events.inputs, s.segment, middle)
        evaluate(events)
        is_before = math.copysign(1.0, watch.value) * floats_at(events.outputs)[k] > 0
        before, after = (middle, after) if is_before else (before, middle)
    return after


@helper
def _find_roots(run: Any, s: Any) -> None:
    """As in SciPy, an event is seen only if its sign differs at the two ends of a step."""
    events, rules = routine_of(run, EVENTS), floats_at(settings_at(run.settings).event_rules)
    _give(events, s.t_new, s.y_new, s.size)
    evaluate(events)
    for k in range(events.output_count):
        _watch(run, k).new_value = floats_at(events.outputs)[k]
    for k in range(events.output_count):
        watch, direction = _watch(run, k), rules[2 * k]
        rises, falls = watch.value <= 0 <= watch.new_value, watch.value >= 0 >= watch.new_value
        watch.root = math.nan
        if (rises and direction >= 0) or (falls and direction <= 0):
            fit(s)
            watch.root = _root_of_event(run, s, k)
        watch.value = watch.new_value


@helper
def _log_events(run: Any, s: Any) -> tuple[int, float]:
    """Put down those of the present step in their order. Gives a status, and the time reached."""
    settings, out = settings_at(run.settings), floats_at(run.out)
    count = routine_of(run, EVENTS).output_count
    for _ in range(count):
        first, t = -1, s.sign * math.inf
        for k in range(count):
            if s.sign * _watch(run, k).root < s.sign * t:
                first, t = k, _watch(run, k).root
        if first < 0:
            break
        if out[FOUND] == settings.most_events:
            return TOO_MANY_EVENTS, t
        entry = row_of(run, settings.time_count) + DOUBLE * int(out[FOUND]) * (2 + s.size)
        put(entry, first)
        set_point(entry + DOUBLE, s.segment, t)
        watch = _watch(run, first)
        watch.root, watch.occurrences, out[FOUND] = math.nan, watch.occurrences + 1, out[FOUND] + 1
        if watch.occurrences >= floats_at(settings.event_rules)[2 * first + 1]:
            return AT_AN_EVENT, t
    return _GOING_ON, s.t_new


@helper
def _write_rows(run: Any, s: Any, end: float) -> None:
    """For the times up to `end`, which is within the present step."""
    times, out = times_of(run), floats_at(run.out)
    for k in range(int(out[REACHED]), settings_at(run.settings).time_count):
        if not s.sign * (times[k] - end) <= 0:
            return
        if times[k] == s.t_new:
            copy(s.y_new, row_of(run, k), s.size)
        else:
            fit(s)
            interpolate(s.segment, times[k], row_of(run, k))
        out[REACHED] = k + 1


@helper
def _remember(history: Any, s: Any, crossing: float) -> bool:
    """Keep the present step, if there is memory for it."""
    fit(s)
    segment_at(s.segment).crossing = crossing
    used = history.length * history.segment_bytes
    if history.length == history.room:
        room = max(2 * history.room, 64)
        size = room * history.segment_bytes
        larger = allocate(size) if size <= _LONGEST_HISTORY else 0
        if not larger:
            return False
        copy(history.segments, larger, used // DOUBLE)
        release(history.segments)
        history.segments, history.room = larger, room
    copy(s.segment, history.segments + used, history.segment_bytes // DOUBLE)
    history.length += 1
    return True


@helper
def _begin(address: int) -> Any:
    run = run_at(address)
    settings, x, history = settings_at(run.settings), floats_at(run.x), history_at(run.scratch)
    s = lay_out(run.scratch + settings.stepper, address, settings.size, run.x + DOUBLE * TOLERANCES)
    s.method, s.stiff_method = settings.method, settings.stiff_method
    s.block, s.depth, s.rtol = settings.block, settings.depth, settings.rtol
    s.t, s.t_new, s.bound, s.sign = x[0], x[0], x[1], -1.0 if x[1] < x[0] else 1.0
    s.max_step = settings.max_step
    if settings.fewest_steps and s.t != s.bound:
        s.max_step = min(s.max_step, abs(s.bound - s.t) / settings.fewest_steps)
    copy(run.x + DOUBLE * (TOLERANCES + s.size + settings.time_count), s.y, s.size)
    copy(s.y, s.y_new, s.size)
    history.segments = history.length = history.room = 0
    history.segment_bytes = segment_bytes(s.size, method_at(s.method).degree)
    fill(run.out + DOUBLE * REACHED, LAST_TIME - REACHED, 0.0)
    _write_rows(run, s, s.t)
    restart(s)
    s.length = settings.first_step if settings.first_step or s.t == s.bound else guess_length(s)
    events, sides = routine_of(run, EVENTS), routine_of(run, SIDES)
    if events.program:
        _give(events, s.t, s.y, s.size)
        evaluate(events)
    for k in range(events.output_count):
        _watch(run, k).value, _watch(run, k).occurrences = floats_at(events.outputs)[k], 0
    if sides.program:
        _give(sides, s.t, s.y, s.size)
        note_sides(run, _known_sides(run))
    return s


@helper
def _cut_at_crossing(run: Any, s: Any) -> tuple[bool, float]:
    """If a branch changes sides within the present step, end the step just after that.

    Tells whether one does, and the last time before it.
    """
    sides = routine_of(run, SIDES)
    if sides.program:
        _give(sides, s.t_new, s.y_new, s.size)
    if not (sides.program and sides_differ(run, _known_sides(run))):
        return False, s.t_new
    fit(s)
    before, s.t_new = narrow_down(run, _known_sides(run), s.segment, s.t, s.t_new)
    interpolate(s.segment, s.t_new, s.y_new)
    return True, before


@helper
def _go_across(run: Any, s: Any, before: float) -> None:
    if routine_of(run, RESET).program:
        copy(cross(run, s.segment, before, s.t_new), s.y_new, s.size)
    _write_rows(run, s, s.t_new)  # whose rates are those after the change too
    s.t, s.y, s.y_new = s.t_new, s.y_new, s.y
    restart(s)
    _give(routine_of(run, SIDES), s.t, s.y, s.size)
    note_sides(run, _known_sides(run))


@helper
def _advance(run: Any, s: Any) -> int:
    """Take a step and all that goes with it. Gives a status."""
    settings = settings_at(run.settings)
    slow_down(s, run.x + DOUBLE * _KNOWN_VALLEYS)
    second = int(floats_at(run.out)[REACHED]) + 1
    if settings.fewest_steps and second < settings.time_count:  # The times may be crowded here.
        s.length = min(s.length, abs(times_of(run)[second] - s.t))
    if not take_step(run.scratch + settings.stepper):
        if not s.stiff_method:
            return FAILED
        change_to_stiff_method(s)
        return _GOING_ON
    note_valley(s, run.out + DOUBLE * VALLEYS)
    status, (is_cut, end) = _GOING_ON, _cut_at_crossing(run, s)
    crossing = end if is_cut else math.nan
    if settings.integrate and not _remember(history_at(run.scratch), s, crossing):
        return TOO_MANY_STEPS
    if routine_of(run, EVENTS).program:
        _find_roots(run, s)
        status, t = _log_events(run, s)
        end = end if status == _GOING_ON else t
    _write_rows(run, s, end)
    if status != _GOING_ON:
        s.t = end
        interpolate(s.segment, end, s.y)
    elif is_cut:
        _go_across(run, s, end)
    else:
        move_on(s)
    return status


@driver
def integrate(address: int) -> int:
    run, s, status = run_at(address), _begin(address), _GOING_ON
    for _ in range(MOST_STEPS):
        status = SOLVED if s.t == s.bound else _advance(run, s)
        if status != _GOING_ON:
            break
    out = floats_at(run.out)
    out[STATUS], out[LAST_TIME] = TOO_MANY_STEPS if status == _GOING_ON else status, s.t
    copy(s.y, run.out + DOUBLE * LAST_STATE, s.size)
    return 0
