"""Takes adaptive steps of a differential equation, with any method, and interpolates within them.

The choice of steps is that of Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations
I", section II.4, which SciPy follows too.

A state is made of *blocks* of one length: the solution, and then its derivatives. Each block has to
meet the tolerances by itself.
"""

import math
from typing import Any, NamedTuple

from autodiff.drivers.routines import (
    MAIN,
    copy,
    evaluate,
    must_stop,
    routine_of,
    run_at,
    viewer_of,
)
from autodiff.kernels.matrix import DOUBLE, fill, write
from autodiff.native.compile import everywhere, helper
from autodiff.native.ir_values import WIDTH, Value, select
from autodiff.native.memory import call, floats_at, put
from autodiff.native.simd import fma, formula, like_last, load, load_spaced, splat, store

MOST_STAGES, HIGHEST_DEGREE = 16, 7
#: An integration fails after so many steps.
MOST_STEPS = 10_000_000
_MOST_ATTEMPTS = 10_000
_LEAST_STEP, _TINY = 1.5e-15, 1e-300  # relative to the time, and absolute
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0
#: An explicit method is held back by stability if its step times the largest rate is near this.
_STABILITY_BOUND = 2.5
_STIFF_STEPS, _CALM_STEPS = 15, 6
_HEADER, _VECTORS = 384, 7  # bytes for a `Stepper`, and its vectors besides stages and a segment


class Method(NamedTuple):
    """A Runge-Kutta method. Each row of its matrices has `MOST_STAGES` weights for the stages."""

    attempt: int  # the kernel that sets `y_new`, `error` and the stages of a `Stepper`
    is_implicit: int
    last: int  # the stage that is the rate at the end of the step
    total: int  # of stages. Any after `last` are only for interpolating.
    exponent: float  # of the error, for the size of the next step
    degree: int
    nodes: int = 0
    weights: int = 0  # a row for each stage
    errors: int = 0  # an estimate, and maybe one of a lower order that tempers it
    is_tempered: int = 0
    polynomial: int = 0  # a row for each coefficient of a `Segment`


class Segment(NamedTuple):
    """The solution within a step. Its first state follows, and then the coefficients ``c``.

    At the share ``s`` of the step it has changed by ``s * (c0 + (1 - s) * (c1 + s * (c2 + ...)))``.
    """

    t: float
    h: float
    degree: int
    size: int
    stride: int
    crossing: float  # in a history: the last time before a branch changes sides, or NaN


class Stepper(NamedTuple):
    run: int
    method: int
    stiff_method: int  # to change to if the equation proves stiff; or 0
    size: int
    block: int
    coupled: int  # the states that rates depend on. Any others are only integrated.
    depth: int  # how many blocks lead from the first to the last, each by its rate
    stride: int  # in bytes, from one vector to the next
    body: int  # the number of the routine that gives the rates
    argument: int  # where that takes the state
    along: int  # for an adjoint, the `Segment` of the solution; or else 0
    rtol: float
    max_step: float
    sign: float
    t: float
    t_new: float
    bound: float  # that no step goes beyond
    length: float  # of the next step
    error: float  # of the latest attempt, in units of the tolerance
    was_rejected: int
    # Vectors. They have room for whole SIMD vectors.
    y: int
    y_new: int
    atol: int
    scales: int  # the reciprocals of the tolerances
    zeros: int
    spare: int
    other_spare: int
    stages: int
    segment: int
    is_fitted: int  # whether `segment` is that of the latest step
    stiff_count: int
    calm_count: int
    valley_count: int  # that it has left behind
    longest: float  # of the steps since the last of them
    # For an implicit method.
    matrices: int
    jacobian_age: int  # in steps, or negative if a new one is needed
    factored_step: float
    convergence: float  # the latest rate of Newton's method


method_at, segment_at, stepper_at = map(viewer_of, (Method, Segment, Stepper))
#: Bytes in a SIMD vector.
VECTOR = DOUBLE * WIDTH
_ROW_BYTES, _SEGMENT_HEADER = DOUBLE * MOST_STAGES, VECTOR
assert DOUBLE * len(Stepper._fields) <= _HEADER
assert DOUBLE * len(Segment._fields) <= _SEGMENT_HEADER


@everywhere
def _stride(size: int) -> int:
    return VECTOR * ((size + WIDTH - 1) // WIDTH)


@everywhere
def segment_bytes(size: int, degree: int) -> int:
    return _SEGMENT_HEADER + (1 + degree) * _stride(size)


@everywhere
def stepper_bytes(size: int, order: int) -> int:
    """`order` is that of the Jacobian, or 0 if there is none."""
    vectors = (_VECTORS + MOST_STAGES) * _stride(size) + segment_bytes(size, HIGHEST_DEGREE)
    return _HEADER + vectors + _stride(6 * order * order + (3 + 2 * WIDTH) * order)


@helper
def lay_out(address: int, run: int, size: int, atol: int) -> Any:
    """A blank stepper at `address`, for the main body."""
    fill(address, stepper_bytes(size, 0) // DOUBLE, 0.0)
    s, stride = stepper_at(address), _stride(size)
    s.run, s.size, s.coupled, s.stride, s.y = run, size, size, stride, address + _HEADER
    s.y_new, s.atol, s.scales = s.y + stride, s.y + 2 * stride, s.y + 3 * stride
    s.zeros, s.spare, s.other_spare = s.y + 4 * stride, s.y + 5 * stride, s.y + 6 * stride
    s.stages = s.y + _VECTORS * stride
    s.segment, s.matrices = s.stages + MOST_STAGES * stride, address + stepper_bytes(size, 0)
    s.body, s.argument = MAIN, routine_of(run_at(run), MAIN).inputs + DOUBLE
    copy(atol, s.atol, size)
    return s


@helper
def stage(s: Any, k: int) -> int:
    return s.stages + k * s.stride


@helper
def state_at(address: int, t: float, place: int) -> Any:
    """The SIMD vector that is so many bytes into the state of a `Segment`."""
    segment, rows = segment_at(address), address + _SEGMENT_HEADER + place
    share, change, j = (t - segment.t) / segment.h, splat(0.0), segment.degree
    while j:
        change = (change + load(rows + j * segment.stride)) * splat(share if j & 1 else 1 - share)
        j -= 1
    return load(rows) + change


@helper
def interpolate(address: int, t: float, target: int) -> None:
    size = segment_at(address).size
    for i in range(0, size, WIDTH):
        write(target + DOUBLE * i, DOUBLE, size - i, state_at(address, t, DOUBLE * i))


@helper
def find_rates(s: Any, t: float, y: int, rates: int) -> None:
    body = routine_of(run_at(s.run), s.body)
    put(body.inputs, t)
    if s.along:
        interpolate(s.along, t, body.inputs + DOUBLE)
    whole, size, outputs = s.coupled & -WIDTH, s.size, body.outputs
    for i in range(0, whole, WIDTH):
        store(s.argument + DOUBLE * i, load(y + DOUBLE * i))
    for i in range(whole, whole + WIDTH - 1):
        if i == s.coupled:
            break
        floats_at(s.argument)[i] = floats_at(y)[i]
    evaluate(body)
    # The last few are read one by one, since a wider load would have to wait for their stores.
    for i in range(0, size, WIDTH):
        first = outputs + DOUBLE * i
        vector = load(first) if size - i >= WIDTH else load_spaced(first, DOUBLE, size - i)
        store(rates + DOUBLE * i, vector)


@helper
def combine(
    s: Any, target: int, size: int, base: int, factor: float, rows: int, k: int, count: int
) -> None:
    """`size` entries of `base`, plus `factor` times `count` stages, weighted by ``rows[k]``."""
    weights, stages, stride = floats_at(rows + k * _ROW_BYTES), s.stages, s.stride
    place = 0
    while place < DOUBLE * size:
        total, j = splat(0.0), 0
        while j < count:
            total, j = fma(splat(weights[j]), load(stages + j * stride + place), total), j + 1
        store(target + place, fma(splat(factor), total, load(base + place)))
        place += VECTOR


@formula(like_last)
def _scales(y: Value, y_new: Value, atol: Value, rtol: Value) -> Value:
    return 1 / (atol + rtol * select(abs(y) > abs(y_new), abs(y), abs(y_new)) + _TINY)


@helper
def find_scales(s: Any) -> None:
    for place in range(0, s.stride, VECTOR):
        store(
            s.scales + place,
            _scales(load(s.y + place), load(s.y_new + place), load(s.atol + place), splat(s.rtol)),
        )


@helper
def norm(s: Any, vector: int, tempering: int) -> float:
    """The largest root mean square of a block, in units of the tolerance. NaN counts as infinity.

    `tempering` is zeros, or the estimate of a lower order that the method DOP853 takes in.
    """
    first, second, scales = floats_at(vector), floats_at(tempering), floats_at(s.scales)
    worst, start = 0.0, 0
    while start < s.size:
        stop, fine, coarse = min(start + s.block, s.size), 0.0, 0.0
        for i in range(start, stop):
            one, other = first[i] * scales[i], second[i] * scales[i]
            fine, coarse = fine + one * one, coarse + other * other
        if fine != 0 and not fine < worst * (stop - start):  # which spares most divisions
            square = fine * fine / ((fine + 0.01 * coarse) * (stop - start))
            worst = max(worst, square) if square == square else math.inf
        start = stop
    return math.sqrt(worst)


@helper
def restart(s: Any) -> None:
    """Go on from a state that has been set from outside."""
    find_rates(s, s.t, s.y, s.stages)
    segment_at(s.segment).degree, s.jacobian_age, s.convergence = 0, -1, 1.0


@helper
def guess_length(s: Any) -> float:
    """For the first step, from the sizes of the state, its rate and the change of that."""
    y, probe = floats_at(s.y), floats_at(s.y_new)
    rates, change = floats_at(s.stages), floats_at(s.spare)
    copy(s.y, s.y_new, s.size)
    find_scales(s)
    size, speed = norm(s, s.y, s.zeros), norm(s, s.stages, s.zeros)
    first = 0.01 * size / speed if size >= 1e-5 and 1e-5 <= speed < math.inf else 1e-6
    first = min(first, abs(s.bound - s.t))
    for i in range(s.size):
        probe[i] = y[i] + s.sign * first * rates[i]
    find_rates(s, s.t + s.sign * first, s.y_new, s.spare)
    for i in range(s.size):
        change[i] -= rates[i]
    most = max(speed, norm(s, s.spare, s.zeros) / first)
    if not 1e-15 < most < math.inf:
        return min(100 * first, max(1e-6, 1e-3 * first))
    return min(100 * first, (most / 0.01) ** method_at(s.method).exponent)


@helper
def take_step(address: int) -> bool:
    """Find `t_new` and `y_new`, or fail. They take the place of `t` and `y` only in `move_on`."""
    s = stepper_at(address)
    method, least = method_at(s.method), max(_LEAST_STEP * abs(s.t), _TINY)
    s.length, s.was_rejected, s.is_fitted = max(min(s.length, s.max_step), least), 0, 0
    for _ in range(_MOST_ATTEMPTS):
        s.t_new = s.t + s.sign * s.length
        is_cut = s.sign * (s.t_new - s.bound) > 0
        s.t_new = s.bound if is_cut else s.t_new
        length = abs(s.t_new - s.t)
        if s.length < least or not length < math.inf or must_stop(run_at(s.run), 10 * s.size):
            break
        call(method.attempt, address)
        factor = min(_MOST_GROWTH, _SAFETY * s.error**method.exponent)
        if s.error < 1:
            # The same length saves an implicit method its factorisation.
            stays = factor > 1 and (
                s.was_rejected != 0 or (method.is_implicit != 0 and factor < 1.2)
            )
            s.length = max(length * (1.0 if stays else factor), s.length if is_cut else 0.0)
            return True
        s.length, s.was_rejected = length * max(_MOST_SHRINKING, factor), 1
    return False


@helper
def fit(s: Any) -> None:
    """Make `segment` that of the step that has just been taken."""
    if s.is_fitted:
        return
    method, segment, h = method_at(s.method), segment_at(s.segment), s.t_new - s.t
    for k in range(method.last + 1, method.total):
        combine(s, s.spare, s.coupled, s.y, h, method.weights, k, k)
        find_rates(s, s.t + floats_at(method.nodes)[k] * h, s.spare, stage(s, k))
    segment.t, segment.h, segment.degree = s.t, h, method.degree
    segment.size, segment.stride, s.is_fitted = s.size, s.stride, 1
    first, factor = s.segment + _SEGMENT_HEADER, 1.0 if method.is_implicit else h
    copy(s.y, first, s.size)
    for k in range(method.degree):
        target = first + (k + 1) * s.stride
        combine(s, target, s.size, s.zeros, factor, method.polynomial, k, method.total)


@helper
def _has_proved_stiff(s: Any) -> bool:
    """The last two stages are at one time, so their difference tells the largest rate."""
    method, h = method_at(s.method), s.t_new - s.t
    k, apart, turned = method.last - 1, 0.0, 0.0
    combine(s, s.spare, s.coupled, s.y, h, method.weights, k, k)
    for i in range(s.coupled):
        apart += (floats_at(s.y_new)[i] - floats_at(s.spare)[i]) ** 2
        turned += (floats_at(stage(s, k + 1))[i] - floats_at(stage(s, k))[i]) ** 2
    if h * h * turned > _STABILITY_BOUND**2 * apart:
        s.stiff_count, s.calm_count = s.stiff_count + 1, 0
    else:
        s.calm_count += 1
        s.stiff_count = 0 if s.calm_count >= _CALM_STEPS else s.stiff_count
    return s.stiff_count >= _STIFF_STEPS


@helper
def change_to_stiff_method(s: Any) -> None:
    s.method, s.stiff_method = s.stiff_method, 0
    segment_at(s.segment).degree, s.jacobian_age, s.convergence = 0, -1, 1.0


@helper
def move_on(s: Any) -> None:
    """Accept the step that has just been taken."""
    method = method_at(s.method)
    if method.is_implicit:
        fit(s)  # which predicts the next stages
    if s.stiff_method and _has_proved_stiff(s):
        change_to_stiff_method(s)
    copy(stage(s, method.last), s.stages, s.size)
    s.t, s.y, s.y_new = s.t_new, s.y_new, s.y
