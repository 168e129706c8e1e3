"""Which slots of a tape are zero at every point. It goes by constants, and never by a run."""

from typing import Any

import numpy as np
from numba import types

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.program import block_addresses
from autodiff.native.compile import helper, kernel
from autodiff.native.memory import integers_at
from autodiff.rules import OPCODE
from autodiff.tape.footprint import layer_start, layers_in, view_of
from autodiff.tape.format import CODE, COPY, TRANSPOSED, VIEWS, row
from autodiff.tape.operands import TANGENT, WORK, Operand, block_of, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: What a slot may hold, as bits.
_OTHER, _ZERO = 1, 2
_ANYTHING = _OTHER | _ZERO
_NEGATIVE, _ADD, _SUBTRACT, _TIMES, _WHERE = (
    OPCODE[name] for name in ("negative", "add", "subtract", "times", "where")
)
_FOLLOWED = (COPY, _NEGATIVE, _ADD, _SUBTRACT, _TIMES, _WHERE, Op.AXPY.value)


@helper
def _result(op: int, before: int, a: int, b: int, c: int) -> int:
    """A plain product is not among these, since zero times infinity is NaN there."""
    if op in (COPY, _NEGATIVE):
        return a
    if op in (_ADD, _SUBTRACT):
        return _ZERO | a | b
    if op == _WHERE:
        return (b if a & _OTHER else 0) | (c if a & _ZERO else 0)
    return before | (a & b)


@helper
def _layer(bases: np.ndarray, views: np.ndarray, operand: Operand, layer: int) -> tuple:
    _, _, down, across = view_of(views, operand)
    return bases[block_of(operand)] + layer_start(views, operand, layer), down, across


@helper
def _at(layer: tuple, i: int, j: int) -> int:
    return layer[0] + i * layer[1] + j * layer[2]


@helper
def _follow(step: Any, views: np.ndarray, bases: np.ndarray, marks: np.ndarray, k: int) -> None:
    out, a = _layer(bases, views, step.out, k), _layer(bases, views, step.a, k)
    b, c = _layer(bases, views, step.b, k), _layer(bases, views, step.c, k)
    op, (rows, columns, _, _) = step.op + 0, view_of(views, step.out)
    is_followed = op in _FOLLOWED
    if op == Op.AXPY:
        for operand in (step.a, step.b):
            height, width, _, _ = view_of(views, operand)
            rows, columns = max(rows, height), max(columns, width)
    for i in range(rows):
        for j in range(columns):
            place, mark = _at(out, i, j), _ANYTHING
            if is_followed:
                first, second = marks[_at(a, i, j)] + 0, marks[_at(b, i, j)] + 0
                mark = _result(op, marks[place] + 0, first, second, marks[_at(c, i, j)] + 0)
            marks[place] = mark


@helper
def _gather(
    step: Any, views: np.ndarray, bases: np.ndarray, marks: np.ndarray, k: int, data: int
) -> None:
    """With constant indices, whose block is at the address `data`."""
    out, a = _layer(bases, views, step.out, k), _layer(bases, views, step.a, k)
    _, count, _, across = view_of(views, step.b)
    indices, scatters = (
        integers_at(data + DOUBLE * layer_start(views, step.b, k)),
        step.flags & TRANSPOSED,
    )
    last = view_of(views, step.out if scatters else step.a)[1] - 1
    for j in range(count):
        index = min(max(indices[j * across], 0), last)
        marks[_at(out, 0, index if scatters else j)] |= marks[_at(a, 0, j if scatters else index)]


@kernel(types.void(CODE, VIEWS, types.int64[::1], types.int8[::1], types.int64[::1]))
def _spread_marks(
    code: np.ndarray, views: np.ndarray, bases: np.ndarray, marks: np.ndarray, data: np.ndarray
) -> None:
    for index in range(len(code)):
        step = row(code, index)
        for layer in range(layers_in(views, step) if block_of(step.out) == WORK else 0):
            if step.op == Op.GATHER and data[block_of(step.b)]:
                _gather(step, views, bases, marks, layer, data[block_of(step.b)])
            else:
                _follow(step, views, bases, marks, layer)


class CertainZeros:
    """Those among a tape's constants, and the work slots that only copy, add or weigh them."""

    def __init__(self, tape: Tape) -> None:
        lengths = tape.block_lengths()
        lengths[TANGENT] = 0
        self._bases = bases = np.cumsum([0, *lengths])
        self._marks = marks = np.full(bases[-1], _ANYTHING, np.int8)
        marks[tape.length(tape.inputs) : tape.size] = _ZERO
        for start, block in zip(bases, tape.blocks, strict=False):
            if isinstance(block, np.ndarray):
                marks[start : start + len(block)] = np.where(block, np.int8(_OTHER), np.int8(_ZERO))
        _spread_marks(
            tape.value_code, tape.views, bases, marks, np.array(block_addresses(tape.blocks))
        )

    def are_not_among(self, block: int, addresses: np.ndarray) -> np.ndarray:
        """For slots of one block, whether each may hold another number than zero."""
        return self._marks[self._bases[block] :][offset_of(addresses)] != _ZERO
