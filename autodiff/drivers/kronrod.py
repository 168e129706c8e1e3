"""Integrates a vector over the unit interval, by halving the piece that has the largest error.

The Gauss-Kronrod rules and their estimate of the error are QUADPACK's, so as to meet the narrow
peaks that SciPy meets. An integral that fails is tried again in a variable that flattens both ends,
and then by extrapolation towards them.

The inputs are the absolute tolerances and the parameters. The results are a status, the error of
the first integral, and the integrals.
"""

import math
from typing import Any, NamedTuple

from autodiff.drivers.crossings import cross, narrow_down, note_sides, sides_differ
from autodiff.drivers.extrapolation import SERIES_BYTES, add_term, begin_series, series_at
from autodiff.drivers.routines import (
    EPSILON,
    FAILED,
    MAIN,
    SIDES,
    SOLVED,
    driver,
    evaluate,
    must_stop,
    routine_of,
    run_at,
    viewer_of,
)
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import everywhere, helper
from autodiff.native.memory import floats_at, get, put

#: The places of the results after the status.
ERROR, INTEGRALS = 1, 2
_MOST_POINTS = 21
_MOST_CROSSINGS = 1000  # between two nodes
#: A *shell* is the outer half of what is left towards an end. Rounding may spoil the deep ones.
_FEWEST_SHELLS, _MOST_SHELLS, _PIECES_OF_A_SHELL = 12, 36, 200
_AT_A_LIMIT = 1e-9


class QuadratureSettings(NamedTuple):
    size: int
    rtol: float
    most_pieces: int
    rule: int
    points: int
    margin: float  # that the search for crossings keeps from zero


class _Node(NamedTuple):
    place: float
    kronrod: float
    gauss: float


class _Piece(NamedTuple):
    """For each entry, three numbers follow: its integral, the error, and that of its magnitude."""

    low: float
    high: float
    following: int  # the number of the piece that begins at `high`, or 0


class _Task(NamedTuple):
    """A part of the interval, and how to integrate over it."""

    low: float
    high: float
    is_flattened: bool
    most_pieces: int
    rtol: float
    share: float  # of the absolute tolerances


_settings_at, _piece_at, _node_at = map(viewer_of, (QuadratureSettings, _Piece, _Node))
_NODE_BYTES = DOUBLE * len(_Node._fields)
_HEADER = len(_Piece._fields)


@everywhere
def quadrature_bytes(size: int, pieces: int) -> int:
    """Of the scratch: the values at the nodes, two series for each entry, and so many pieces.

    Any known sides come next.
    """
    of_entries = (DOUBLE * _MOST_POINTS + 2 * SERIES_BYTES) * size
    return of_entries + DOUBLE * pieces * (_HEADER + 3 * size)


@helper
def _series(run: Any, end: int, i: int) -> int:
    size = _settings_at(run.settings).size
    return run.scratch + DOUBLE * _MOST_POINTS * size + SERIES_BYTES * (end * size + i)


@helper
def _piece(run: Any, k: int) -> Any:
    return _piece_at(run.scratch + quadrature_bytes(_settings_at(run.settings).size, k))


@helper
def _sums(run: Any, k: int, i: int) -> Any:
    start = run.scratch + quadrature_bytes(_settings_at(run.settings).size, k)
    return floats_at(start + DOUBLE * (_HEADER + 3 * i))


@helper
def _node(run: Any, j: int) -> Any:
    return _node_at(_settings_at(run.settings).rule + j * _NODE_BYTES)


@helper
def _placed(node: Any, piece: Any, is_flattened: bool) -> tuple[float, float]:
    """Its place, and its weight besides that of the rule."""
    width = piece.high - piece.low
    u = piece.low + width * node.place
    return (u * u * (3 - 2 * u), 6 * u * (1 - u) * width) if is_flattened else (u, width)


@helper
def _apply_rule(run: Any, k: int, is_flattened: bool) -> bool:
    """Tells whether the two rules are so far apart that an estimate of the error means nothing."""
    points, is_rough = _settings_at(run.settings).points, False
    body, size, values = routine_of(run, MAIN), _settings_at(run.settings).size, run.scratch
    for j in range(points):
        place, weight = _placed(_node(run, j), _piece(run, k), is_flattened)
        put(body.inputs, place)
        evaluate(body)
        for i in range(size):
            floats_at(values)[i * points + j] = weight * floats_at(body.outputs)[i]
    for i in range(size):
        row = floats_at(values + DOUBLE * i * points)
        fine = coarse = magnitude = variation = 0.0
        for j in range(points):
            fine, coarse = (
                fine + _node(run, j).kronrod * row[j],
                coarse + _node(run, j).gauss * row[j],
            )
            magnitude += _node(run, j).kronrod * abs(row[j])
        for j in range(points):
            variation += _node(run, j).kronrod * abs(row[j] - fine)
        error, sums = abs(fine - coarse), _sums(run, k, i)
        if variation and error:
            share = min(1.0, 200 * error / variation)
            error, is_rough = variation * share * math.sqrt(share), is_rough or share == 1
        sums[0], sums[1], sums[2] = fine, max(error, 50 * EPSILON * magnitude), magnitude
    return is_rough


@helper
def _add_up(run: Any, task: _Task, count: int) -> int:
    """Write the results, and the error of each at the start of the scratch.

    Gives the piece to halve, or -1 if none is needed or can help.
    """
    settings, out = _settings_at(run.settings), floats_at(run.out)
    worst, chosen, is_finite = 1.0, -1, True
    for i in range(settings.size):
        total, error, magnitude, largest = 0.0, 0.0, 0.0, 0
        for k in range(count):
            sums = _sums(run, k, i)
            total, error, magnitude = total + sums[0], error + sums[1], magnitude + sums[2]
            largest = k if sums[1] > _sums(run, largest, i)[1] else largest
        out[INTEGRALS + i], out[ERROR] = total, out[ERROR] if i else error
        is_finite &= magnitude < math.inf
        floats_at(run.scratch)[i] = error
        atol = task.share * floats_at(run.x)[i]
        allowed = max(atol, task.rtol * abs(total), 100 * EPSILON * magnitude)
        if error > worst * allowed:
            worst, chosen = error / allowed, largest
    out[0] = SOLVED if is_finite and chosen < 0 else FAILED
    return chosen if is_finite else -1


@helper
def _subdivide(run: Any, task: _Task) -> None:
    size, whole, is_flattened = _settings_at(run.settings).size, _piece(run, 0), task.is_flattened
    whole.low, whole.high, whole.following = task.low, task.high, 0
    is_rough = _apply_rule(run, 0, is_flattened)
    for count in range(1, task.most_pieces + 1):
        k = _add_up(run, task, count)
        k = 0 if count == 1 and is_rough else k
        if k < 0 or count == task.most_pieces or must_stop(run, 3 * count * size):
            return
        left, right = _piece(run, k), _piece(run, count)
        middle = 0.5 * (left.low + left.high)
        # Nodes must stay apart, and clear of the ends.
        narrowest = 1e-5 if is_flattened and left.high == 1 else 1000 * EPSILON * middle + 1e-140
        if left.high - left.low < narrowest:
            return
        right.low, right.high, right.following = middle, left.high, left.following
        left.high, left.following = middle, count
        _apply_rule(run, k, is_flattened)
        _apply_rule(run, count, is_flattened)


@helper
def _add_jumps(run: Any, known: int, start: float, end: float) -> bool:
    """Add those of the branches that change sides between two places. Tells if that was all."""
    sides, out = routine_of(run, SIDES), floats_at(run.out)
    for _ in range(_MOST_CROSSINGS):
        put(sides.inputs, end)
        if not sides_differ(run, known):
            return True
        before, start = narrow_down(run, known, 0, start, end)
        jumps = floats_at(cross(run, 0, before, start))
        for i in range(_settings_at(run.settings).size):
            out[INTEGRALS + i] += jumps[i]
        put(sides.inputs, start)
        note_sides(run, known)
        if must_stop(run, 0):
            break
    return False


@helper
def _sides_at(run: Any, place: float) -> int:
    """The address at which they are now known."""
    settings = _settings_at(run.settings)
    known = run.scratch + quadrature_bytes(settings.size, settings.most_pieces)
    put(routine_of(run, SIDES).inputs, place)
    note_sides(run, known)
    return known


@helper
def _add_all_jumps(run: Any, task: _Task) -> bool:
    """Go from node to node. The ends count, so a jump where two ranges meet is in one of them."""
    settings, k = _settings_at(run.settings), 0
    start = max(task.low, settings.margin)
    known = _sides_at(run, start)
    for _ in range(settings.most_pieces):
        for j in range(settings.points):
            end = max(start, _placed(_node(run, j), _piece(run, k), task.is_flattened)[0])
            if not _add_jumps(run, known, start, end):
                return False
            start = end
        k = _piece(run, k).following
        if not k:
            break
    return _add_jumps(run, known, start, task.high)


@helper
def _integrate(run: Any, task: _Task) -> bool:
    _subdivide(run, task)
    if get(run.out) == SOLVED and routine_of(run, SIDES).program and not _add_all_jumps(run, task):
        put(run.out, FAILED)
    return get(run.out) == SOLVED


@helper
def _add_shells(run: Any, end: int) -> bool:
    """Make the series for the half at this end, 0 or 1. Tells whether their limits can hold."""
    settings, out, rest = _settings_at(run.settings), floats_at(run.out), 0.5
    for i in range(settings.size):
        begin_series(_series(run, end, i))
    for count in range(_MOST_SHELLS):
        width = rest / 2
        low = 1 - rest if end else width
        rtol = max(settings.rtol / 8, 100 * EPSILON / width)  # since the nodes are rounded
        task = _Task(low, low + width, False, _PIECES_OF_A_SHELL, rtol, 1 / 64)
        if not _integrate(run, task):
            if count < _FEWEST_SHELLS:
                return False
            break
        for i in range(settings.size):
            error, negligible = floats_at(run.scratch)[i], task.share * floats_at(run.x)[i]
            add_term(_series(run, end, i), out[INTEGRALS + i], error, negligible)
        rest = width
    fill(run.out + DOUBLE * INTEGRALS, settings.size, 0.0)
    holds, low = True, 1 - rest if end else min(settings.margin, rest)
    if routine_of(run, SIDES).program:
        holds = _add_jumps(run, _sides_at(run, low), low, 1.0 if end else rest)
    for i in range(settings.size):
        series = series_at(_series(run, end, i))
        series.limit, holds = series.limit + out[INTEGRALS + i], holds and not series.is_growing
    return holds


@helper
def _extrapolate(run: Any) -> bool:
    """Tells whether it has written the results, which may still have failed the tolerances."""
    settings, out = _settings_at(run.settings), floats_at(run.out)
    if not (_add_shells(run, 0) and _add_shells(run, 1)):
        return False
    out[0] = SOLVED
    for i in range(settings.size):
        left, right = series_at(_series(run, 0, i)), series_at(_series(run, 1, i))
        out[INTEGRALS + i], error = left.limit + right.limit, left.error + right.error
        out[ERROR] = out[ERROR] if i else error
        if not error <= max(floats_at(run.x)[i], settings.rtol * abs(out[INTEGRALS + i])):
            out[0] = FAILED
    return True


@driver
def integrate_unit_interval(address: int) -> int:
    run = run_at(address)
    settings, out = _settings_at(run.settings), floats_at(run.out)
    for attempt in range(2):
        if _integrate(run, _Task(0.0, 1.0, attempt == 1, settings.most_pieces, settings.rtol, 1.0)):
            return 0
        if run.broken:
            break
    # Halving can round a node to the limit itself, where code such as math.log raises.
    broken, place = run.broken, get(routine_of(run, MAIN).inputs)
    if broken and _AT_A_LIMIT < place < 1 - _AT_A_LIMIT:
        return 0
    error, value, run.broken = out[ERROR], out[INTEGRALS], 0
    if not _extrapolate(run):
        fill(run.out, INTEGRALS + settings.size, math.nan)
        out[0], out[ERROR], out[INTEGRALS] = FAILED, error, value
    if out[0] != SOLVED and not run.broken:
        run.broken = broken
    return 0
