"""Checks a tape before any kernel runs it, since kernels check nothing themselves.

Each instruction must be known, its operands' shapes must agree, and they must lie inside their
blocks. Only the linear program may touch tangents.
A slot must be blank, then assigned once or added to many times, and then only read.
"""

from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import overlaps_itself, size_of, span_of, view_of
from autodiff.tape.format import CODE, VIEWS, instruction, row
from autodiff.tape.opcodes import IN_PLACE, IS_LINEAR, OPCODE_COUNT, extents_of, formula_switch
from autodiff.tape.operands import (
    MAX_SLOTS,
    TANGENT,
    WORK,
    Operand,
    block_of,
    offset_of,
    view_number,
)
from autodiff.tape.operations import Op
from autodiff.tape.printing import Printer
from autodiff.tape.tape import Tape

# What has happened to a slot, as bits. Nothing may write to one that is closed.
_WRITTEN, _CLOSED = 1, 2
_SOUND, _UNKNOWN, _OUTSIDE, _SHAPES, _MIXED, _OUT_OF_TURN = range(6)
_FAULTS = {
    _UNKNOWN: "its operation, a view or a block does not exist",
    _OUTSIDE: "an operand lies outside its block",
    _SHAPES: "its operands do not have the `shapes` of its entry, or one of them is empty",
    _MIXED: "a linear step must add a tangent `a`, times values, to a tangent",
    _OUT_OF_TURN: "it writes twice to one slot, or to a slot that has been read",
}
_shapes_agree = formula_switch(lambda entry: entry.shapes)


@helper
def _note(history: np.ndarray, first: int, views: np.ndarray, operand: Operand, event: int) -> int:
    """Add `event` to the operand's slots, and return all that had happened to them before.

    `history` begins at the slot `first`, and the operand may reach beyond either end of it.
    """
    rows, columns, down, across = view_of(views, operand)
    if abs(down) == 1:
        rows, columns, down, across = columns, rows, across, down
    before, count = np.uint8(0), columns if across else min(columns, 1)
    for i in range(rows if down else min(rows, 1)):
        start = offset_of(operand) - first + i * down
        if across == 1:  # with unsigned indices and no test inside, this loop is vectorised
            for slot in range(max(start, 0), min(start + count, len(history))):
                before = np.uint8(before | history[np.uint64(slot)])
                history[np.uint64(slot)] |= np.uint8(event)
            continue
        for j in range(count):
            if 0 <= start + j * across < len(history):
                before = np.uint8(before | history[start + j * across])
                history[start + j * across] |= np.uint8(event)
    return int(before)


@helper
def _may_write(history: np.ndarray, first: int, views: np.ndarray, step: Any) -> bool:
    if step.op != Op.AXPY and overlaps_itself(views, step.out):
        return False
    if IN_PLACE[step.op]:
        return _note(history, first, views, step.out, _CLOSED) == 0
    if IS_LINEAR[step.op]:
        return _note(history, first, views, step.out, _WRITTEN) & _CLOSED == 0
    return _note(history, first, views, step.out, _WRITTEN) == 0


@helper
def _fault(step: Any, views: np.ndarray, lengths: np.ndarray, is_linear: bool) -> int:
    """What is wrong with one instruction, which `is_linear` if it is in the linear program."""
    if not 0 <= step.op < OPCODE_COUNT:
        return _UNKNOWN
    for k, operand in enumerate((step.out, step.a, step.b, step.c)):
        if view_number(operand) >= len(views) or block_of(operand) >= len(lengths):
            return _UNKNOWN
        if (block_of(operand) == TANGENT) != (is_linear and k < 2):
            return _MIXED
        low, high = span_of(views, operand)
        if low < 0 or high > lengths[block_of(operand)]:
            return _OUTSIDE
    if is_linear and not IS_LINEAR[step.op]:
        return _MIXED
    return _SOUND if _shapes_agree(step.op, extents_of(views, step)) else _SHAPES


@helper
def _written_span(code: np.ndarray, views: np.ndarray, block: int) -> tuple[int, int]:
    """Only slots that this code writes need a history: it may be the end of a long tape."""
    first, end = MAX_SLOTS, 0
    for i in range(len(code)):
        if block_of(row(code, i).out) == block and size_of(views, row(code, i).out):
            low, high = span_of(views, row(code, i).out)
            first, end = min(first, low), max(end, high)
    return first, max(first, end)


@kernel(types.UniTuple(types.int64, 2)(CODE, VIEWS, types.int64[::1], types.int64), allocates=True)
def first_fault(
    code: np.ndarray, views: np.ndarray, lengths: np.ndarray, linear_count: int
) -> tuple[int, int]:
    """A fault, which is 0 if there is none, and its instruction. `lengths` are the blocks'."""
    for i in range(len(code)):
        fault = _fault(row(code, i), views, lengths, i >= len(code) - linear_count)
        if fault:
            return fault, i
    for block in (WORK, TANGENT):
        first, end = _written_span(code, views, block)
        history = np.zeros(end - first, np.uint8)
        for i in range(len(code) if len(history) else 0):
            step = row(code, i)
            for operand in (step.a, step.b, step.c):
                if block_of(operand) == block:
                    _note(history, first, views, operand, _CLOSED)
            if block_of(step.out) == block and not _may_write(history, first, views, step):
                return _OUT_OF_TURN, i
    return _SOUND, 0


def verify(tape: Tape) -> None:
    """Raise AssertionError unless the tape is sound. No program is made of one that is not."""
    lengths = np.array(tape.block_lengths())
    fault, index = first_fault(tape.code, tape.views, lengths, tape.linear_count)
    if fault:
        step, printer = instruction(tape.code, index), Printer(tape.views, tape.blocks, tape.sites)
        text = repr(step) if fault == _UNKNOWN else printer.instruction(step)
        raise AssertionError(
            f"autodiff wrote an unsound tape, which is a bug. In instruction {index}, "
            f"{_FAULTS[fault]}:\n  {text}"
        )
