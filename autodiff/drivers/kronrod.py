"""Integrates a vector over the unit interval, by halving the piece that has the largest error.

The rule and its estimate of the error are QUADPACK's: Gauss-Kronrod with 21 points. In place of its
extrapolation, an integral that fails is tried again in a variable that flattens both ends.

The inputs are the absolute tolerances and the parameters. The results are a status, the error of
the first integral, and the integrals.
"""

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
_MOST_CROSSINGS = 1000  # between two nodes
_MARGIN = 1e-13  # that a search for crossings keeps from the ends, which may be singular


def _kronrod_rule(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes on the unit interval, their weights, and those of Gauss's `n` among them.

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
    return (1 + nodes) / 2, kronrod, gauss / 2


_NODES, _KRONROD, _GAUSS = _kronrod_rule(10)
_POINTS = len(_NODES)


class QuadratureSettings(NamedTuple):
    size: int
    rtol: float
    most_pieces: int


class _Piece(NamedTuple):
    """For each entry, three numbers follow: its integral, the error, and that of its magnitude."""

    low: float
    high: float
    following: int  # the number of the piece that begins at `high`, or 0


_settings_at, _piece_at = viewer_of(QuadratureSettings), viewer_of(_Piece)
_HEADER = len(_Piece._fields)


@everywhere
def quadrature_bytes(size: int, pieces: int) -> int:
    """Of the scratch: the values at the nodes, and so many pieces. Any known sides come next."""
    return DOUBLE * (_POINTS * size + pieces * (_HEADER + 3 * size))


@helper
def _piece(run: Any, k: int) -> Any:
    return _piece_at(run.scratch + quadrature_bytes(_settings_at(run.settings).size, k))


@helper
def _sums(run: Any, k: int, i: int) -> Any:
    start = run.scratch + quadrature_bytes(_settings_at(run.settings).size, k)
    return floats_at(start + DOUBLE * (_HEADER + 3 * i))


@helper
def _node(piece: Any, j: int, is_flattened: bool) -> tuple[float, float]:
    """Its place, and its weight besides that of the rule."""
    width = piece.high - piece.low
    u = piece.low + width * _NODES[j]
    return (u * u * (3 - 2 * u), 6 * u * (1 - u) * width) if is_flattened else (u, width)


@helper
def _apply_rule(run: Any, k: int, is_flattened: bool) -> None:
    body, size, values = routine_of(run, MAIN), _settings_at(run.settings).size, run.scratch
    for j in range(_POINTS):
        place, weight = _node(_piece(run, k), j, is_flattened)
        put(body.inputs, place)
        evaluate(body)
        for i in range(size):
            floats_at(values)[i * _POINTS + j] = weight * floats_at(body.outputs)[i]
    for i in range(size):
        row = floats_at(values + DOUBLE * i * _POINTS)
        fine = coarse = magnitude = variation = 0.0
        for j in range(_POINTS):
            fine, coarse = fine + _KRONROD[j] * row[j], coarse + _GAUSS[j] * row[j]
            magnitude += _KRONROD[j] * abs(row[j])
        for j in range(_POINTS):
            variation += _KRONROD[j] * abs(row[j] - fine)
        error, sums = abs(fine - coarse), _sums(run, k, i)
        if variation and error:
            share = min(1.0, 200 * error / variation)
            error = variation * share * math.sqrt(share)
        sums[0], sums[1], sums[2] = fine, max(error, 50 * EPSILON * magnitude), magnitude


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
    _apply_rule(run, 0, is_flattened)
    for count in range(1, settings.most_pieces + 1):
        k = _add_up(run, count)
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
        for j in range(_POINTS):
            end = max(start, _node(_piece(run, k), j, is_flattened)[0])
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
