"""Checks a tape before any kernel runs it, since kernels check nothing themselves.

Each instruction must be known, its operands' shapes must agree, and they must lie inside their
blocks. A slot must be blank, then assigned once or added to many times, and then only read.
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
def _is_well_formed(step: Any, views: np.ndarray, lengths: np.ndarray) -> bool:
    if not 0 <= step.op < OPCODE_COUNT:
        return False
    for operand in (step.out, step.a, step.b, step.c):
        if view_number(operand) >= len(views) or block_of(operand) >= len(lengths):
            return False
        low, high = span_of(views, operand)
        if low < 0 or high > lengths[block_of(operand)]:
            return False
    return _shapes_agree(step.op, extents_of(views, step)) != 0


@helper
def _written_span(code: np.ndarray, views: np.ndarray, block: int) -> tuple[int, int]:
    """Only slots that this code writes need a history: it may be the end of a long tape."""
    first, end = MAX_SLOTS, 0
    for i in range(len(code)):
        if block_of(row(code, i).out) == block and size_of(views, row(code, i).out):
            low, high = span_of(views, row(code, i).out)
            first, end = min(first, low), max(end, high)
    return first, max(first, end)


@kernel(types.int64(CODE, VIEWS, types.int64[::1]), allocates=True)
def first_unsound(code: np.ndarray, views: np.ndarray, lengths: np.ndarray) -> int:
    """The place of an instruction that breaks a rule, or -1. `lengths` are those of the blocks."""
    for i in range(len(code)):
        if not _is_well_formed(row(code, i), views, lengths):
            return i
    for block in (WORK, TANGENT):
        first, end = _written_span(code, views, block)
        history = np.zeros(end - first, np.uint8)
        for i in range(len(code) if len(history) else 0):
            step = row(code, i)
            for operand in (step.a, step.b, step.c):
                if block_of(operand) == block:
                    _note(history, first, views, operand, _CLOSED)
            if block_of(step.out) == block and not _may_write(history, first, views, step):
                return i
    return -1


def verify(tape: Tape) -> None:
    """Raise AssertionError unless the tape is sound. No program is made of one that is not."""
    index = first_unsound(tape.code, tape.views, np.array(tape.block_lengths()))
    if index >= 0:
        step = instruction(tape.code, index)
        try:
            text = Printer(tape.views, tape.blocks, tape.sites).instruction(step)
        except IndexError:  # its opcode, a view or a block does not exist
            text = repr(step)
        raise AssertionError(f"autodiff wrote an unsound instruction, a bug: {index}: {text}")
