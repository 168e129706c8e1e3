"""The discrete Fourier transform, by the loop of NumPy's own gufunc."""

import math

from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel
from autodiff.native.compile import helper
from autodiff.native.memory import (
    allocate,
    call_void,
    floats_at,
    get,
    integers_at,
    put,
    release,
    scratch,
)
from autodiff.tape.format import TRANSPOSED

_COMPLEX = 2 * DOUBLE
# A call of the loop takes three addresses, three lengths, five steps and a factor.
_LENGTHS, _STEPS, _FACTOR = 3 * DOUBLE, 6 * DOUBLE, 11 * DOUBLE
_new_call = scratch(_FACTOR + DOUBLE)


@helper
def _run(loop: int, first: int, count: int, apart: int, length: int, step: int) -> bool:
    """Transform `count` lines in place. Tells whether there was memory enough."""
    call = _new_call()
    words = (first, call + _FACTOR, first, count, length, length, apart, 0, apart, step, step)
    for k, word in enumerate(words):
        integers_at(call)[k] = word
    put(call + _FACTOR, 1.0)
    call_void(integers_at(loop)[0], call, call + _LENGTHS, call + _STEPS, integers_at(loop)[1])
    return get(call + _FACTOR) == 1.0


@helper
def _along(loop: int, data: int, size: int, length: float, stride: float) -> bool:
    """Transform one axis of `size` complex numbers. Tells whether that could be done."""
    if not (length >= 1 and stride >= 1 and length * stride <= size):
        return False
    n, inner = int(length), int(stride)
    outer, step, is_done = size // (n * inner), _COMPLEX * inner, True
    if outer >= inner:  # Each call makes a plan, so there are as few as can be.
        for j in range(inner):
            is_done &= _run(loop, data + _COMPLEX * j, outer, n * step, n, step)
    else:
        for i in range(outer):
            is_done &= _run(loop, data + i * n * step, inner, _COMPLEX, n, step)
    return is_done


@operation_kernel
def fourier(loops: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    size, data = a.columns, allocate(_COMPLEX * a.columns)
    numbers, is_done = floats_at(data), data != 0
    for j in range(size if is_done else 0):
        numbers[2 * j] = get(at(a, 0, j))
        numbers[2 * j + 1] = get(at(a, 1, j)) if a.rows == 2 else 0.0
    loop = loops + 2 * DOUBLE if flags & TRANSPOSED else loops
    for k in range(b.columns):
        is_done = is_done and _along(loop, data, size, get(at(b, 0, k)), get(at(b, 1, k)))
    scale = get(c.address)
    for i in range(out.rows):
        for j in range(size):
            term = scale * numbers[2 * j + i] if is_done else math.nan
            put(at(out, i, j), get(at(out, i, j)) + term)
    release(data)
