"""Calls the loops of SciPy that are not plainly from doubles to one double.

Some take integers or complex numbers, some have several results, and some have more operands than
a rule can. Each is called for one element at a time, on cells that hold the converted operands.
"""

import math
from typing import Any

from autodiff.kernels.matrix import DOUBLE, Matrix, at, operation_kernel
from autodiff.kernels.special.rule_loops import LOOP, place
from autodiff.kernels.structs import MOST_OPERANDS, Borrowed, dtype_of
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import call_void, get, integers_at, put, scratch, struct_viewer

_borrowed_at = struct_viewer(dtype_of(Borrowed))
_BORROWED_BYTES = DOUBLE * len(Borrowed._fields)
_CELL = 2 * DOUBLE  # which holds a complex number
# The cells are followed by their addresses, their steps, and the length.
_POINTERS = _CELL * MOST_OPERANDS
_STEPS = _POINTERS + DOUBLE * MOST_OPERANDS
_LENGTH = _STEPS + DOUBLE * MOST_OPERANDS
_new_cells = scratch(_LENGTH + DOUBLE)
_LARGEST_INTEGER = 2.0**31 - 1  # SciPy narrows many to a C int
_HIGHEST_ORDER = 64


@helper
def _evaluate(loop: Any, cells: int) -> float:
    """The result, for the doubles in the first cells. An integer's is truncated."""
    for k in range(MOST_OPERANDS):
        cell = cells + _CELL * k
        integers_at(cells + _POINTERS)[k], integers_at(cells + _STEPS)[k] = cell, _CELL
        put(cell + DOUBLE, 0.0)
        if loop.integers >> k & 1:
            if not abs(get(cell)) <= _LARGEST_INTEGER:
                return math.nan
            integers_at(cell)[0] = int(get(cell))
    integers_at(cells + _LENGTH)[0] = 1
    call_void(loop.function, cells + _POINTERS, cells + _LENGTH, cells + _STEPS, loop.data)
    return get(cells + _CELL * (loop.inputs + loop.output))


@c_kernel(LOOP)
def for_rule(pointers: int, length: int, steps: int, address: int) -> None:
    """The loop on doubles of a rule, whose `Borrowed` is at `address`."""
    loop, cells = _borrowed_at(address), _new_cells()
    for i in range(integers_at(length)[0]):
        for k in range(loop.inputs):
            put(cells + _CELL * k, get(place(pointers, steps, k, i)))
        put(place(pointers, steps, loop.inputs, i), _evaluate(loop, cells))


@c_kernel(LOOP)
def for_complex_rule(pointers: int, length: int, steps: int, address: int) -> None:
    """The same for a rule that takes both parts of a complex number, and gives one of another."""
    loop, cells = _borrowed_at(address), _new_cells()
    integers_at(cells + _LENGTH)[0] = 1
    for i in range(integers_at(length)[0]):
        for k in range(2):
            put(cells + DOUBLE * k, get(place(pointers, steps, k, i)))
            integers_at(cells + _POINTERS)[k] = cells + _CELL * k
            integers_at(cells + _STEPS)[k] = _CELL
        call_void(loop.function, cells + _POINTERS, cells + _LENGTH, cells + _STEPS, loop.data)
        put(place(pointers, steps, 2, i), get(cells + _CELL + DOUBLE * loop.output))


@helper
def _listed(table: int, number: float) -> Any:
    """An entry of `foreign.every_loop`, whose first word is its length."""
    index = int(number) if 0 <= number < integers_at(table)[0] else 0
    return _borrowed_at(table + DOUBLE + _BORROWED_BYTES * index)


@operation_kernel
def scipy_value(table: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    loop, cells = _listed(table, get(b.address)), _new_cells()
    for j in range(out.columns):
        for k in range(min(a.rows, loop.inputs)):
            put(cells + _CELL * k, get(at(a, k, j)))
        put(at(out, 0, j), _evaluate(loop, cells) if a.rows == loop.inputs else math.nan)


@operation_kernel
def hyp2f1(table: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    """Each derivative is a multiple of the function with its parameters raised by one."""
    loop, cells = _listed(table, 0.0), _new_cells()
    order = int(get(c.address)) if 0 <= get(c.address) <= _HIGHEST_ORDER else -1
    for j in range(out.columns):
        first, second, lower = get(at(b, 0, j)), get(at(b, 1, j)), get(at(b, 2, j))
        multiple = 1.0 if order >= 0 else math.nan
        for k in range(order):
            # A series that ends does so before its lower parameter can reach a pole.
            upper = (first + k) * (second + k)
            multiple = multiple * upper / (lower + k) if multiple and upper else 0.0
        if order and first == lower and lower <= 0 and lower % 1 == 0:
            multiple = math.nan  # SciPy's value is sometimes that series, and sometimes a power
        for k, number in enumerate((first + order, second + order, lower + order)):
            put(cells + _CELL * k, number)
        put(cells + 3 * _CELL, get(at(a, 0, j)))
        put(at(out, 0, j), multiple * _evaluate(loop, cells) if multiple else 0.0)
