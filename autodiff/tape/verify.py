"""Checks the order of a tape's writes, on which its derivative and every pass rely.

A slot is blank, then assigned once or added to any number of times, and then only read.
"""

from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import overlaps_itself, size_of, span_of, view_of
from autodiff.tape.format import CODE, FIRST_STRUCTURAL, OFFSET_MASK, VIEWS, row
from autodiff.tape.operands import block_of
from autodiff.tape.operations import LAST_LINEAR, Op

# What has happened to a slot, as bits. Nothing may write to one that is closed.
_WRITTEN, _CLOSED = 1, 2


@helper
def _note(history: np.ndarray, first: int, views: np.ndarray, operand: int, event: int) -> int:
    """Add `event` to the operand's slots, and return all that had happened to them before.

    `history` begins at the slot `first`, and the operand may reach beyond either end of it.
    """
    rows, columns, down, across = view_of(views, operand)
    if abs(down) == 1:
        rows, columns, down, across = columns, rows, across, down
    before, count = np.uint8(0), columns if across else min(columns, 1)
    for i in range(rows if down else min(rows, 1)):
        start = (operand & OFFSET_MASK) - first + i * down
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
    if step.op == Op.SOLVE_LOWER or step.op == Op.SOLVE:
        return _note(history, first, views, step.out, _CLOSED) == 0
    if FIRST_STRUCTURAL <= step.op <= LAST_LINEAR:
        return _note(history, first, views, step.out, _WRITTEN) & _CLOSED == 0
    return _note(history, first, views, step.out, _WRITTEN) == 0


@kernel(types.int64(CODE, VIEWS, types.int64), allocates=True)
def _first_bad_write(code: np.ndarray, views: np.ndarray, block: int) -> int:
    """The first instruction that writes to `block` out of turn or twice to one slot; or -1."""
    # Only slots that this code writes matter, and it may be the short end of a long tape.
    first, end = OFFSET_MASK, 0
    for i in range(len(code)):
        if block_of(row(code, i).out) == block and size_of(views, row(code, i).out):
            low, high = span_of(views, row(code, i).out)
            first, end = min(first, low), max(end, high)
    history = np.zeros(max(end - first, 0), np.uint8)
    for i in range(len(code) if len(history) else 0):
        step = row(code, i)
        for operand in (step.a, step.b, step.c):
            if block_of(operand) == block:
                _note(history, first, views, operand, _CLOSED)
        if block_of(step.out) == block and not _may_write(history, first, views, step):
            return i
    return -1


first_bad_write = _first_bad_write.as_helper()
