"""Checks a tape before any kernel runs it, since kernels check nothing themselves.

Each instruction must be known, its operands' shapes must agree, and they must lie inside their
blocks. Only the linear program may touch tangents.
A slot must be blank, then assigned once or added to many times, and then only read.
"""

from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import (
    layer_start,
    layers_in,
    layers_of,
    lines_of,
    overlaps_itself,
    size_of,
    span_of,
)
from autodiff.tape.format import CODE, STACK, VIEWS, instruction, row
from autodiff.tape.opcodes import (
    IN_PLACE,
    IN_PYTHON,
    IS_LINEAR,
    OPCODE_COUNT,
    extents_of,
    formula_switch,
)
from autodiff.tape.operands import (
    MAX_SLOTS,
    TANGENT,
    WORK,
    Operand,
    block_of,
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
def _note(history: np.ndarray, start: int, views: np.ndarray, operand: Operand, event: int) -> int:
    """Add `event` to the slots of one layer, and return all that had happened to them before.

    The layer begins at `start` in `history`, and may reach beyond either end of it.
    """
    rows, columns, down, across = lines_of(views, operand)
    before = np.uint8(0)
    for i in range(rows):
        first = start + i * down
        if across == 1:  # with unsigned indices and no test inside, this loop is vectorised
            for slot in range(max(first, 0), min(first + columns, len(history))):
                before = np.uint8(before | history[np.uint64(slot)])
                history[np.uint64(slot)] |= np.uint8(event)
            continue
        for j in range(columns):
            if 0 <= first + j * across < len(history):
                before = np.uint8(before | history[first + j * across])
                history[first + j * across] |= np.uint8(event)
    return int(before)


@helper
def _is_in_turn(history: np.ndarray, first: int, block: int, views: np.ndarray, step: Any) -> bool:
    """Add an instruction to the `history` of `block`, which begins at the slot `first`."""
    for operand in (step.a, step.b, step.c):
        for layer in range(layers_of(views, operand) if block_of(operand) == block else 0):
            _note(history, layer_start(views, operand, layer) - first, views, operand, _CLOSED)
    if block_of(step.out) != block:
        return True
    if step.op != Op.AXPY and overlaps_itself(views, step.out):
        return False
    event = _CLOSED if IN_PLACE[step.op] else _WRITTEN
    forbidden = _CLOSED if IS_LINEAR[step.op] and not IN_PLACE[step.op] else _CLOSED | _WRITTEN
    for layer in range(layers_in(views, step)):
        start = layer_start(views, step.out, layer) - first
        if _note(history, start, views, step.out, event) & forbidden:
            return False
    return True


@helper
def _stacks_agree(views: np.ndarray, step: Any) -> bool:
    model = 0
    for operand in (step.out, step.a, step.b, step.c):
        mine, theirs = views[view_number(operand), STACK], model
        if mine and model:
            while mine and theirs and views[mine, 1] == views[theirs, 1]:
                mine, theirs = views[mine, STACK], views[theirs, STACK]
            if mine or theirs:
                return False
        elif mine:
            model = mine
    return not (model and IN_PYTHON[step.op])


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
    agree = _shapes_agree(step.op, extents_of(views, step)) and _stacks_agree(views, step)
    return _SOUND if agree else _SHAPES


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
            if not _is_in_turn(history, first, block, views, row(code, i)):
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
