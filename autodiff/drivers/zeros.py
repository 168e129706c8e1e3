"""Searches for roots. They take SciPy's steps, so as to find the same root if there are several.

The inputs are two numbers for each root, and the parameters. The results are a status for each
root, and then the roots.
"""

import math
from typing import Any, NamedTuple

from autodiff.drivers.routines import (
    FAILED,
    MAIN,
    SOLVED,
    copy,
    driver,
    evaluate,
    must_stop,
    routine_of,
    run_at,
    viewer_of,
)
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.memory import floats_at, get, put

#: Statuses. One that has FAILED has run out of iterations.
SAME_SIGNS, MET_NAN, FLAT = 1, 2, 3
#: Methods. The last three are numbered by how many derivatives their body gives after the value.
BISECTION, BRENT, SECANT, NEWTON, HALLEY = range(-2, 3)


class SearchSettings(NamedTuple):
    method: int
    size: int
    xtol: float
    rtol: float
    most_iterations: int


class _Point(NamedTuple):
    x: float
    f: float


_settings_at = viewer_of(SearchSettings)


@helper
def _point(run: Any, x: float) -> _Point:
    body = routine_of(run, MAIN)
    put(body.inputs, x)
    evaluate(body)
    return _Point(x, get(body.outputs))


@helper
def _bisect(run: Any, start: _Point, end: _Point) -> tuple[int, float]:
    settings, width, x = _settings_at(run.settings), end.x - start.x, start.x
    for _ in range(settings.most_iterations):
        width *= 0.5
        middle = _point(run, x + width)
        if middle.f != middle.f or must_stop(run, 0):
            return MET_NAN, middle.x
        if middle.f == 0 or abs(width) < settings.xtol + settings.rtol * abs(middle.x):
            return SOLVED, middle.x
        x = middle.x if (middle.f < 0) == (start.f < 0) else x
    return FAILED, x


@helper
def _interpolated_step(last: _Point, best: _Point, across: _Point) -> float:
    """By the secant, or by an inverse parabola if there are three points."""
    if last.x == across.x:
        return -best.f * (best.x - last.x) / (best.f - last.f)
    near, far = (last.f - best.f) / (last.x - best.x), (across.f - best.f) / (across.x - best.x)
    return -best.f * (across.f * far - last.f * near) / (far * near * (across.f - last.f))


@helper
def _brent(run: Any, last: _Point, best: _Point) -> tuple[int, float]:
    """The root is always between `best` and `across`."""
    settings, across, step, earlier = _settings_at(run.settings), last, 0.0, 0.0
    for _ in range(settings.most_iterations):
        if best.f != 0 and (last.f < 0) != (best.f < 0):
            across, step, earlier = last, best.x - last.x, best.x - last.x
        if abs(across.f) < abs(best.f):
            last, best, across = best, across, best
        least, half = (settings.xtol + settings.rtol * abs(best.x)) / 2, (across.x - best.x) / 2
        if best.f == 0 or abs(half) < least:
            return SOLVED, best.x
        is_promising = abs(earlier) > least and abs(best.f) < abs(last.f)
        trial = _interpolated_step(last, best, across) if is_promising else math.inf
        is_short = 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - least)
        earlier, step = (step, trial) if is_short else (half, half)
        move = step if abs(step) > least else math.copysign(least, half)
        last, best = best, _point(run, best.x + move)
        if best.f != best.f or must_stop(run, 0):
            return MET_NAN, best.x
    return FAILED, best.x


@driver
def search_bracket(address: int) -> int:
    """For one root, between its two numbers."""
    run = run_at(address)
    a, b = _point(run, floats_at(run.x)[0]), _point(run, floats_at(run.x)[1])
    if a.f != a.f or b.f != b.f:
        status, root = MET_NAN, a.x if a.f != a.f else b.x
    elif a.f == 0 or b.f == 0:
        status, root = SOLVED, a.x if a.f == 0 else b.x
    elif (a.f < 0) == (b.f < 0):
        status, root = SAME_SIGNS, math.nan
    elif _settings_at(run.settings).method == BISECTION:
        status, root = _bisect(run, a, b)
    else:
        status, root = _brent(run, a, b)
    floats_at(run.out)[0], floats_at(run.out)[1] = status, root
    return 0


@helper
def _by_secant(last: _Point, now: _Point) -> tuple[int, float]:
    if now.f == last.f:
        return FLAT, (now.x + last.x) / 2
    good, poor = (last, now) if abs(now.f) > abs(last.f) else (now, last)
    return FAILED, (good.x - good.f / poor.f * poor.x) / (1 - good.f / poor.f)


@helper
def _by_tangent(now: _Point, slope: float, curvature: float) -> tuple[int, float]:
    """Halley's correction is left out where it could turn the step round."""
    if now.f == 0 or slope == 0:
        return SOLVED if now.f == 0 else FLAT, now.x
    step = now.f / slope
    correction = step * curvature / slope / 2
    return FAILED, now.x - (step / (1 - correction) if abs(correction) < 1 else step)


@driver
def search_nearby(address: int) -> int:
    """For roots of an elementwise function, from first guesses and then second ones for a secant.

    The scratch has the last point of each.
    """
    run = run_at(address)
    settings, body = _settings_at(run.settings), routine_of(run, MAIN)
    n, is_secant, values = settings.size, settings.method == SECANT, floats_at(body.outputs)
    statuses, roots, last = floats_at(run.out), floats_at(body.inputs), floats_at(run.scratch)
    fill(run.out, n, FAILED)
    copy(run.x, body.inputs, n)
    if is_secant:
        evaluate(body)
        copy(run.x, run.scratch, n)
        copy(body.outputs, run.scratch + DOUBLE * n, n)
        copy(run.x + DOUBLE * n, body.inputs, n)
    for iteration in range(settings.most_iterations):
        evaluate(body)
        are_done = True
        for i in range(n):
            if statuses[i] != FAILED:
                continue
            now = _Point(roots[i], values[i])
            if is_secant:
                before = _Point(last[i], last[n + i])
                if not iteration and abs(now.f) < abs(before.f):
                    before, now = now, before
                status, roots[i] = _by_secant(before, now)
                last[i], last[n + i] = now
            else:
                curvature = values[2 * n + i] if settings.method == HALLEY else 0.0
                status, roots[i] = _by_tangent(now, values[n + i], curvature)
            is_close = abs(roots[i] - now.x) <= settings.xtol + settings.rtol * abs(now.x)
            statuses[i] = SOLVED if status == FAILED and is_close else status
            are_done &= statuses[i] != FAILED
        if are_done or must_stop(run, 10 * n):
            break
    copy(body.inputs, run.out + DOUBLE * n, n)
    return 0
