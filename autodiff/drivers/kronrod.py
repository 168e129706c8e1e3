"""Integrates a vector over the unit interval, by halving the piece that has the largest error.

The Gauss-Kronrod rules and their estimate of the error are QUADPACK's, so as to meet the narrow
peaks that SciPy meets. In place of its extrapolation, an integral that fails is tried again in a
variable that flattens both ends.

The inputs are the absolute tolerances and the parameters. The results are a status, the error of
the first integral, and the integrals.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from autodiff.drivers.crossings import cross, narrow_down, note_sides, sides_differ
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
from autodiff.kernels.matrix import DOUBLE
from autodiff.native.compile import everywhere, helper
from autodiff.native.memory import floats_at, get, put

#: The places of the results after the status.
ERROR, INTEGRALS = 1, 2
_MOST_POINTS = 21
_MOST_CROSSINGS = 1000  # between two nodes
_MARGIN = 1e-13  # that a search for crossings keeps from the ends, which may be singular


@functools.cache
def kronrod_rule(n: int) -> np.ndarray:
    """A row for each node on the unit interval: itself, its weight, and that among Gauss's `n`.

    The other nodes are the roots of the polynomial of degree ``n + 1`` which, times Legendre's of
    degree `n`, is orthogonal to all lower degrees.
    """
    points, weights = legendre.leggauss(2 * n)
    table = legendre.legvander(points, n + 1)
    products = table[:, :-1].T @ (table * (weights * table[:, n])[:, None])
    series = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1)
    roots = np.sort(legendre.legroots(series).real)
    roots -= legendre.legval(roots, series) / legendre.legval(roots, legendre.legder(series))
    nodes, gauss = np.empty(2 * n + 1), np.zeros(2 * n + 1)
    nodes[::2], (nodes[1::2], gauss[1::2]) = roots, legendre.leggauss(n)
    nodes = (nodes - nodes[::-1]) / 2
    kronrod = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, np.eye(2 * n + 1)[0])
    return np.column_stack([(1 + nodes) / 2, kronrod, gauss / 2])


class QuadratureSettings(NamedTuple):
    size: int
    rtol: float
    most_pieces: int
    rule: int
    points: int


class _Node(NamedTuple):
    place: float
    kronrod: float
    gauss: float


class _Piece(NamedTuple):
    """For each entry, three numbers follow: its integral, the error, and that of its magnitude."""

    low: float
    high: float
    following: int  # the number of the piece that begins at `high`, or 0


_settings_at, _piece_at, _node_at = map(viewer_of, (QuadratureSettings, _Piece, _Node))
_NODE_BYTES = DOUBLE * len(_Node._fields)
_HEADER = len(_Piece._fields)


@everywhere
def quadrature_bytes(size: int, pieces: int) -> int:
    """Of the scratch: the values at the nodes, and so many pieces. Any known sides come next."""
    return DOUBLE * (_MOST_POINTS * size + pieces * (_HEADER + 3 * size))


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
def _add_up(run: Any, count: int) -> int:
    """Write the results. Gives the piece to halve, or -1 if none is needed or can help."""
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
        allowed = max(floats_at(run.x)[i], settings.rtol * abs(total), 100 * EPSILON * magnitude)
        if error > worst * allowed:
            worst, chosen = error / allowed, largest
    out[0] = SOLVED if is_finite and chosen < 0 else FAILED
    return chosen if is_finite else -1


@helper
def _subdivide(run: Any, is_flattened: bool) -> None:
    settings, whole = _settings_at(run.settings), _piece(run, 0)
    whole.low, whole.high, whole.following = 0.0, 1.0, 0
    is_rough = _apply_rule(run, 0, is_flattened)
    for count in range(1, settings.most_pieces + 1):
        k = _add_up(run, count)
        k = 0 if count == 1 and is_rough else k
        if k < 0 or count == settings.most_pieces or must_stop(run, 3 * count * settings.size):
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
def _add_all_jumps(run: Any, is_flattened: bool) -> bool:
    """Go from node to node, in their order."""
    settings, k, start = _settings_at(run.settings), 0, _MARGIN
    known = run.scratch + quadrature_bytes(settings.size, settings.most_pieces)
    put(routine_of(run, SIDES).inputs, start)
    note_sides(run, known)
    for _ in range(settings.most_pieces):
        for j in range(settings.points):
            end = max(start, _placed(_node(run, j), _piece(run, k), is_flattened)[0])
            if not _add_jumps(run, known, start, end):
                return False
            start = end
        k = _piece(run, k).following
        if not k:
            break
    return _add_jumps(run, known, start, max(start, 1 - _MARGIN))


@driver
def integrate_unit_interval(address: int) -> int:
    run = run_at(address)
    for attempt in range(2):
        _subdivide(run, attempt == 1)
        if get(run.out) == SOLVED:
            if routine_of(run, SIDES).program and not _add_all_jumps(run, attempt == 1):
                put(run.out, FAILED)
            break
    return 0
