"""One attempt at a step of Radau IIA, the implicit method of order 5.

It is that of Hairer and Wanner, "Solving Ordinary Differential Equations II", section IV.8. The
increments Z of three stages solve ``inv(A) Z / h = f(y + Z)``. In the eigenvectors of ``inv(A)``,
Newton's method needs one system of the Jacobian's order, and one for a complex pair.

The derivatives of a solution have the Jacobian of the solution itself, so one factorisation serves
every block. How a block depends on those before it is left out, and costs an iteration.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autodiff.drivers.routines import (
    EPSILON,
    LINEAR,
    copy,
    driver,
    evaluate,
    must_stop,
    routine_of,
    run_at,
)
from autodiff.drivers.stepper import (
    VECTOR,
    find_rates,
    find_scales,
    interpolate,
    norm,
    segment_at,
    stage,
    state_at,
    stepper_at,
)
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.ir_values import WIDTH, Value, select
from autodiff.native.memory import floats_at, get, integers_at, put
from autodiff.native.simd import fma, formula, like_last, load, load_spaced, splat, store

_ROOT = math.sqrt(6)
NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
# Collocation integrates each power of the time up to the second exactly.
_POWERS = np.vander(NODES, 3, increasing=True)
_INVERSE = _POWERS @ np.linalg.inv(_POWERS * NODES[:, None] / [1, 2, 3])
_FIRST_SLOPE = np.linalg.inv(_POWERS * NODES[:, None])[0].copy()
_VALUES, _VECTORS = np.linalg.eig(_INVERSE)
_, _REAL, _PAIR = np.argsort(_VALUES.imag)
_GAMMA, _ALPHA, _BETA = map(float, (_VALUES[_REAL].real, _VALUES[_PAIR].real, _VALUES[_PAIR].imag))
_BASIS = np.column_stack(
    [_VECTORS[:, _REAL].real, _VECTORS[:, _PAIR].real, _VECTORS[:, _PAIR].imag]
)
_OF_RATES = np.linalg.inv(_BASIS)
_OF_INCREMENTS = _OF_RATES @ _INVERSE

#: Places among a stepper's stages: three increments, the last slope, and twice three more vectors.
INCREMENTS, LAST, _RATES, _RESIDUALS = 1, 4, 5, 8
_MOST_ITERATIONS = 7
_LEFT_OVER = 0.03  # the share of the tolerance that Newton's method may leave
_BEST_GUESS = 1e-3  # the least rate of convergence that is assumed before it is seen
_SLOW = 1e-2  # a rate of convergence that is worth a new Jacobian
_ALWAYS_FRESH = 8  # the order up to which a Jacobian costs less than an iteration that it saves


class _Matrices(NamedTuple):
    jacobian: int
    real: int  # factors, and then the order of their rows
    pair: int  # the same, with real and imaginary parts in turn, which keeps a band narrow
    lanes: int  # right sides, with a lane for each block


@helper
def _matrices(s: Any) -> _Matrices:
    n = s.block
    real = s.matrices + DOUBLE * n * n
    pair = real + DOUBLE * n * (n + 1)
    return _Matrices(s.matrices, real, pair, pair + DOUBLE * 2 * n * (2 * n + 1))


@helper
def _factorise(s: Any, address: int, n: int) -> None:
    """LU by rows, with the reciprocals of the pivots. Rows that need no change are skipped."""
    a, order = floats_at(address), integers_at(address + DOUBLE * n * n)
    for k in range(n):
        order[k] = k
    for k in range(n):
        best, work = k, 0
        for i in range(k + 1, n):
            best = i if abs(a[i * n + k]) > abs(a[best * n + k]) else best
        for j in range(n if best != k else 0):
            a[k * n + j], a[best * n + j] = a[best * n + j], a[k * n + j]
        order[k], order[best], a[k * n + k] = order[best], order[k], 1 / a[k * n + k]
        for i in range(k + 1, n):
            if a[i * n + k] != 0:
                a[i * n + k] = factor = a[i * n + k] * a[k * n + k]
                row, pivot = address + DOUBLE * (i * n + k + 1), address + DOUBLE * (k * n + k + 1)
                for j in range(n - k - 1):
                    floats_at(row)[j] -= factor * floats_at(pivot)[j]
                work += n - k
        if must_stop(run_at(s.run), work):
            return


@helper
def _substitute(factors: int, n: int, lanes: int) -> None:
    for i in range(1, n):
        total, row, j = load(lanes + VECTOR * i), floats_at(factors + DOUBLE * i * n), 0
        while j < i:
            total, j = fma(splat(-row[j]), load(lanes + VECTOR * j), total), j + 1
        store(lanes + VECTOR * i, total)
    for i in range(n - 1, -1, -1):
        total, row, j = load(lanes + VECTOR * i), floats_at(factors + DOUBLE * i * n), n - 1
        while j > i:
            total, j = fma(splat(-row[j]), load(lanes + VECTOR * j), total), j - 1
        store(lanes + VECTOR * i, total * splat(row[i]))


@helper
def _solve(s: Any, factors: int, vector: int, is_pair: int) -> None:
    """In place, for every block of a vector; or for a pair, of that one and the next."""
    lanes, n, step, stride = _matrices(s).lanes, s.block << is_pair, DOUBLE * s.block, s.stride
    order, left = integers_at(factors + DOUBLE * n * n), s.coupled // s.block
    while left > 0:
        for i in range(n):
            source = vector + (order[i] & is_pair) * stride + DOUBLE * (order[i] >> is_pair)
            store(lanes + VECTOR * i, load_spaced(source, step, left))
        _substitute(factors, n, lanes)
        for i in range(n):
            target, k = vector + (i & is_pair) * stride + DOUBLE * (i >> is_pair), 0
            while k < min(left, WIDTH):
                put(target + k * step, get(lanes + VECTOR * i + DOUBLE * k))
                k += 1
        vector, left = vector + WIDTH * step, left - WIDTH


@helper
def _find_jacobian(s: Any) -> None:
    """A column at a time. An adjoint has minus the transpose. It only steers the iteration, so an
    entry that is not finite is left out.
    """
    linear, n, jacobian = routine_of(run_at(s.run), LINEAR), s.block, floats_at(s.matrices)
    direction = linear.inputs + DOUBLE * (linear.input_count - n)
    put(linear.inputs, s.t)
    if s.along:
        interpolate(s.along, s.t, linear.inputs + DOUBLE)
    else:
        copy(s.y, linear.inputs + DOUBLE, s.size)
    for j in range(n):
        fill(direction, n, 0.0)
        put(direction + DOUBLE * j, 1.0)
        evaluate(linear)
        for i in range(n):
            slope = floats_at(linear.outputs)[i]
            slope = slope if abs(slope) < math.inf else 0.0
            jacobian[j * n + i if s.along else i * n + j] = -slope if s.along else slope
    s.jacobian_age, s.factored_step = 0, 0.0


@helper
def _factorise_both(s: Any, h: float) -> None:
    n, places = s.block, _matrices(s)
    jacobian, real, pair = (
        floats_at(places.jacobian),
        floats_at(places.real),
        floats_at(places.pair),
    )
    for i in range(n):
        for j in range(n):
            upper, unit = 2 * i * 2 * n + 2 * j, 1 / h if i == j else 0.0
            real[i * n + j] = _GAMMA * unit - jacobian[i * n + j]
            pair[upper] = pair[upper + 2 * n + 1] = _ALPHA * unit - jacobian[i * n + j]
            pair[upper + 1], pair[upper + 2 * n] = _BETA * unit, -_BETA * unit
    _factorise(s, places.real, n)
    _factorise(s, places.pair, 2 * n)
    s.factored_step = h


@helper
def _solve_real(s: Any, h: float, vector: int) -> None:
    _solve(s, _matrices(s).real, vector, 0)
    for i in range(s.coupled, s.size):
        floats_at(vector)[i] *= h / _GAMMA


@helper
def _solve_pair(s: Any, h: float, first: int) -> None:
    _solve(s, _matrices(s).pair, first, 1)
    u, v, factor = floats_at(first), floats_at(first + s.stride), h / (_ALPHA**2 + _BETA**2)
    for i in range(s.coupled, s.size):
        u[i], v[i] = (
            factor * (_ALPHA * u[i] - _BETA * v[i]),
            factor * (_BETA * u[i] + _ALPHA * v[i]),
        )


@helper
def _mix(weights: np.ndarray, first: int, stride: int) -> Any:
    """A weighted sum of SIMD vectors from three stages."""
    total = fma(splat(weights[1]), load(first + stride), splat(weights[0]) * load(first))
    return fma(splat(weights[2]), load(first + 2 * stride), total)


@formula(like_last)
def _largest(a: Value, b: Value) -> Value:
    return select(abs(a) > abs(b), abs(a), abs(b))


@helper
def _add_state(s: Any, change: int) -> None:
    for place in range(0, s.stride, VECTOR):
        store(s.y_new + place, load(s.y + place) + load(change + place))


@helper
def _improve(s: Any, h: float) -> float:
    """One iteration of Newton's method. Gives the size of its correction."""
    increments, rates, solved = stage(s, INCREMENTS), stage(s, _RATES), stage(s, _RESIDUALS)
    stride = s.stride
    for k in range(3):
        _add_state(s, increments + k * stride)
        find_rates(s, s.t_new if k == 2 else s.t + NODES[k] * h, s.y_new, rates + k * stride)
    for place in range(0, stride, VECTOR):
        for k in range(3):
            implied = _mix(_OF_INCREMENTS[k], increments + place, stride)
            actual = _mix(_OF_RATES[k], rates + place, stride)
            store(solved + k * stride + place, fma(splat(-1 / h), implied, actual))
    _solve_real(s, h, solved)
    _solve_pair(s, h, solved + stride)
    for place in range(0, stride, VECTOR):
        largest = splat(0.0)
        for k in range(3):
            correction, target = _mix(_BASIS[k], solved + place, stride), increments + k * stride
            store(target + place, load(target + place) + correction)
            largest = _largest(largest, correction)
        store(s.spare + place, largest)
    _add_state(s, increments + 2 * stride)
    find_scales(s)
    return norm(s, s.spare, s.zeros)


@helper
def _converge(s: Any, h: float) -> float:
    """Find the increments, from those that the last step predicts. Gives the rate of convergence,
    or infinity.
    """
    for k in range(3):
        for place in range(0, s.stride, VECTOR):
            state = load(s.y + place)
            is_known = segment_at(s.segment).degree != 0
            guess = state_at(s.segment, s.t + NODES[k] * h, place) if is_known else state
            store(stage(s, INCREMENTS + k) + place, guess - state)
    tolerance, before = max(10 * EPSILON / s.rtol, _LEFT_OVER), 0.0
    for k in range(_MOST_ITERATIONS + s.depth):
        size = _improve(s, h)
        if size == 0:
            return 0.0
        if size == math.inf or must_stop(run_at(s.run), 5 * s.block * s.size):
            break
        # The first iteration goes by the rate of earlier steps, which is trusted less each time.
        rate = size / before if k else max(s.convergence**0.8, _BEST_GUESS)
        s.convergence, before = min(rate, 1.0), size
        if rate < 1 and rate * size < (1 - rate) * tolerance:
            return rate if k else 0.0
        if k and size < tolerance and not s.jacobian_age:  # what is left is rounding
            return 0.0
        if rate >= 1 and k > s.depth:
            break
    return math.inf


@helper
def _estimate_error(s: Any, h: float) -> float:
    """From how the slope of this step's polynomial differs from that of the last, where they meet.

    Hairer and Wanner damp this in the stiff parts, whose error at the end of a step is far smaller.
    But within the step it is not, and that is where rows, events and adjoints read the solution.
    """
    for place in range(0, s.stride, VECTOR):
        increments = stage(s, INCREMENTS) + place
        kink = splat(h) * load(s.stages + place) - _mix(_FIRST_SLOPE, increments, s.stride)
        store(s.spare + place, splat(1 / _GAMMA) * kink)
        store(stage(s, LAST) + place, splat(1 / h) * _mix(_INVERSE[2], increments, s.stride))
    return norm(s, s.spare, s.zeros)


@driver
def attempt_radau(address: int) -> int:
    s = stepper_at(address)
    h, rate = s.t_new - s.t, math.inf
    for again in range(2):
        if again or s.jacobian_age < 0:
            _find_jacobian(s)
        if not abs(h - s.factored_step) < 1e-6 * abs(h):
            _factorise_both(s, h)
        rate = _converge(s, h)
        if rate < math.inf or not s.jacobian_age:
            break
    s.error = _estimate_error(s, h) if rate < math.inf else math.inf
    if s.error < 1:
        s.jacobian_age = -1 if rate > _SLOW or s.block <= _ALWAYS_FRESH else s.jacobian_age + 1
    return 0
