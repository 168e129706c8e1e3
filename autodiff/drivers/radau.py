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
    find_rates,
    find_scales,
    interpolate,
    norm,
    segment_at,
    stage,
    stepper_at,
)
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.native.compile import helper
from autodiff.native.memory import floats_at, integers_at, put

_ROOT = math.sqrt(6)
NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_ERROR_WEIGHTS = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3
# Collocation integrates each power of the time up to the second exactly.
_POWERS = np.vander(NODES, 3, increasing=True)
_INVERSE = _POWERS @ np.linalg.inv(_POWERS * NODES[:, None] / [1, 2, 3])
_VALUES, _VECTORS = np.linalg.eig(_INVERSE)
_, _REAL, _PAIR = np.argsort(_VALUES.imag)
_GAMMA, _ALPHA, _BETA = map(float, (_VALUES[_REAL].real, _VALUES[_PAIR].real, _VALUES[_PAIR].imag))
_BASIS = np.column_stack(
    [_VECTORS[:, _REAL].real, _VECTORS[:, _PAIR].real, _VECTORS[:, _PAIR].imag]
)
_OF_RATES = np.linalg.inv(_BASIS)
_OF_INCREMENTS = _OF_RATES @ _INVERSE

#: Where vectors are among a stepper's stages: three increments, the new rate, and three more.
INCREMENTS, LAST, _CORRECTIONS = 1, 4, 5
_MOST_ITERATIONS = 7
_SLOW = 1e-2  # a rate of convergence that is worth a new Jacobian
_ALWAYS_FRESH = 8  # the order up to which a Jacobian costs less than an iteration that it saves


class _Matrices(NamedTuple):
    jacobian: int
    real: int  # factors, and then their row swaps
    pair: int  # the same, with real and imaginary parts in turn, which keeps a band narrow
    vector: int


@helper
def _matrices(s: Any) -> _Matrices:
    n = s.block
    real = s.matrices + DOUBLE * n * n
    pair = real + DOUBLE * n * (n + 1)
    return _Matrices(s.matrices, real, pair, pair + DOUBLE * 2 * n * (2 * n + 1))


@helper
def _factorise(s: Any, address: int, n: int) -> None:
    """LU by rows, with the reciprocals of the pivots. Rows that need no change are skipped."""
    a, swaps = floats_at(address), integers_at(address + DOUBLE * n * n)
    for k in range(n):
        swaps[k] = k
    for k in range(n):
        best, work = k, 0
        for i in range(k + 1, n):
            best = i if abs(a[i * n + k]) > abs(a[best * n + k]) else best
        for j in range(n if best != k else 0):
            a[k * n + j], a[best * n + j] = a[best * n + j], a[k * n + j]
        swaps[k], a[k * n + k] = best, 1 / a[k * n + k]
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
def _substitute(address: int, n: int, vector: int) -> None:
    a, swaps, x = floats_at(address), integers_at(address + DOUBLE * n * n), floats_at(vector)
    for i in range(n):
        total, x[swaps[i]] = x[swaps[i]], x[i]
        for j in range(i):
            total -= a[i * n + j] * x[j]
        x[i] = total
    for i in range(n - 1, -1, -1):
        total = x[i]
        for j in range(i + 1, n):
            total -= a[i * n + j] * x[j]
        x[i] = total * a[i * n + i]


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
    for start in range(0, s.coupled, s.block):
        _substitute(_matrices(s).real, s.block, vector + DOUBLE * start)
    for i in range(s.coupled, s.size):
        floats_at(vector)[i] *= h / _GAMMA


@helper
def _solve_pair(s: Any, h: float, first: int, second: int) -> None:
    places, u, v = _matrices(s), floats_at(first), floats_at(second)
    both, factor = floats_at(places.vector), h / (_ALPHA**2 + _BETA**2)
    for start in range(0, s.coupled, s.block):
        for i in range(s.block):
            both[2 * i], both[2 * i + 1] = u[start + i], v[start + i]
        _substitute(places.pair, 2 * s.block, places.vector)
        for i in range(s.block):
            u[start + i], v[start + i] = both[2 * i], both[2 * i + 1]
    for i in range(s.coupled, s.size):
        u[i], v[i] = (
            factor * (_ALPHA * u[i] - _BETA * v[i]),
            factor * (_BETA * u[i] + _ALPHA * v[i]),
        )


@helper
def _entries(s: Any, first: int, i: int) -> tuple[float, float, float]:
    """Entry `i` of three vectors among the stages."""
    rows, stride = floats_at(stage(s, first)), s.stride // DOUBLE
    return rows[i], rows[stride + i], rows[2 * stride + i]


@helper
def _dot(weights: np.ndarray, three: tuple[float, float, float]) -> float:
    return weights[0] * three[0] + weights[1] * three[1] + weights[2] * three[2]


@helper
def _improve(s: Any, h: float) -> float:
    """One iteration of Newton's method. Gives the size of its correction."""
    y, y_new, reciprocal = floats_at(s.y), floats_at(s.y_new), 1 / h
    for k in range(3):
        for i in range(s.coupled):
            y_new[i] = y[i] + floats_at(stage(s, INCREMENTS + k))[i]
        t = s.t_new if k == 2 else s.t + NODES[k] * h
        find_rates(s, t, s.y_new, stage(s, _CORRECTIONS + k))
    for i in range(s.size):
        rates, increments = _entries(s, _CORRECTIONS, i), _entries(s, INCREMENTS, i)
        for k in range(3):
            residual = _dot(_OF_RATES[k], rates) - _dot(_OF_INCREMENTS[k], increments) * reciprocal
            floats_at(stage(s, _CORRECTIONS + k))[i] = residual
    _solve_real(s, h, stage(s, _CORRECTIONS))
    _solve_pair(s, h, stage(s, _CORRECTIONS + 1), stage(s, _CORRECTIONS + 2))
    for i in range(s.size):
        solved, largest = _entries(s, _CORRECTIONS, i), 0.0
        for k in range(3):
            correction = _dot(_BASIS[k], solved)
            floats_at(stage(s, INCREMENTS + k))[i] += correction
            largest = largest if abs(correction) < largest else abs(correction)
        floats_at(s.spare)[i] = largest
        y_new[i] = y[i] + floats_at(stage(s, INCREMENTS + 2))[i]
    find_scales(s)
    return norm(s, s.spare, s.zeros)


@helper
def _converge(s: Any, h: float) -> float:
    """Find the increments, from those that the last step predicts. Gives the rate of convergence,
    or infinity.
    """
    for k in range(3):
        increments = stage(s, INCREMENTS + k)
        if segment_at(s.segment).degree:
            interpolate(s.segment, s.t + NODES[k] * h, increments)
        else:
            copy(s.y, increments, s.size)
        for i in range(s.size):
            floats_at(increments)[i] -= floats_at(s.y)[i]
    tolerance, before = max(10 * EPSILON / s.rtol, min(0.03, math.sqrt(s.rtol))), 0.0
    for k in range(_MOST_ITERATIONS + s.depth):
        size = _improve(s, h)
        if size == 0:
            return 0.0
        if size == math.inf or must_stop(run_at(s.run), 5 * s.block * s.size):
            break
        rate, before = size / before, size
        if rate < 1 and rate * size < (1 - rate) * tolerance:
            return rate
        if k and size < tolerance and not s.jacobian_age:  # what is left is rounding
            return 0.0
        if rate >= 1 and k > s.depth:
            break
    return math.inf


@helper
def _estimate_error(s: Any, h: float, rates: int) -> float:
    for i in range(s.size):
        difference = _dot(_ERROR_WEIGHTS, _entries(s, INCREMENTS, i)) / h
        floats_at(s.spare)[i] = floats_at(rates)[i] + difference
    _solve_real(s, h, s.spare)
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
    s.error = _estimate_error(s, h, s.stages) if rate < math.inf else math.inf
    if s.was_rejected and 1 <= s.error < math.inf:  # This damps the stiffest parts once more.
        for i in range(s.coupled):
            floats_at(s.spare)[i] += floats_at(s.y)[i]
        find_rates(s, s.t, s.spare, s.other_spare)
        s.error = _estimate_error(s, h, s.other_spare)
    if s.error < 1:
        find_rates(s, s.t_new, s.y_new, stage(s, LAST))
        s.jacobian_age = -1 if rate > _SLOW or s.block <= _ALWAYS_FRESH else s.jacobian_age + 1
    return 0
