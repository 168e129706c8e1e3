"""Which slots have a derivative in which inputs, followed entry by entry through copies.

Linearising takes a whole result to vary if any part of an operand does. That is too coarse for a
solver, which pays for each input that varies.
"""

from collections.abc import Sequence

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import any_marked, layers_of, mark, view_of
from autodiff.tape.format import CODE, COPY, VIEWS, row
from autodiff.tape.opcodes import ACTIVE
from autodiff.tape.operands import WORK, Operand, block_of, offset_of, view_number
from autodiff.tape.tape import Tape


@helper
def _is_work_row(views: np.ndarray, operand: Operand) -> bool:
    rows, _, _, across = view_of(views, operand)
    return block_of(operand) == WORK and rows * layers_of(views, operand) == 1 and across == 1


@kernel(types.void(CODE, VIEWS, types.uint8[::1]))
def _spread_by_entry(code: np.ndarray, views: np.ndarray, marks: np.ndarray) -> None:
    for i in range(len(code)):
        step = row(code, i)
        are_alike = view_number(step.a) == view_number(step.out)
        if step.op == COPY and are_alike and _is_work_row(views, step.a):
            for j in range(view_of(views, step.a)[1]):
                marks[offset_of(step.out) + j] = marks[offset_of(step.a) + j]
            continue
        for k, operand in enumerate((step.a, step.b, step.c)):
            if ACTIVE[step.op] >> k & 1 and any_marked(marks, WORK, views, operand):
                mark(marks, WORK, views, step.out)


class Varying:
    """The slots of a tape that may have a derivative in some of its inputs."""

    def __init__(self, tape: Tape, inputs: Sequence[int]) -> None:
        self._marks = np.zeros(tape.size, np.uint8)
        self._marks[list(inputs)] = 1
        _spread_by_entry(tape.value_code, tape.views, self._marks)

    def among(self, slots: np.ndarray) -> np.ndarray:
        is_work = block_of(slots) == WORK
        return is_work & (self._marks[np.where(is_work, slots, 0)] != 0)
