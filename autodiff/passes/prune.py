"""Passes that drop what no result needs: dead instructions, and then unused slots."""

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.tape.buffers import Buffers
from autodiff.tape.footprint import any_marked, mark
from autodiff.tape.format import CODE, VIEWS, operands, row
from autodiff.tape.operands import TANGENT, WORK, block_of
from autodiff.tape.tape import Tape

_OPERANDS = types.int64[::1]


@kernel(types.boolean[::1](CODE, VIEWS, types.int64, types.int64, _OPERANDS), allocates=True)
def _needed(
    code: np.ndarray, views: np.ndarray, block: int, size: int, roots: np.ndarray
) -> np.ndarray:
    """Which instructions lead to `roots`, or write outside `block`, as a guard is deemed to."""
    wanted, keep = np.zeros(size, np.uint8), np.empty(len(code), np.bool_)
    for root in roots:
        mark(wanted, block, views, root)
    for i in range(len(code) - 1, -1, -1):
        step = row(code, i)
        keep[i] = block_of(step.out) != block or any_marked(wanted, block, views, step.out)
        if keep[i]:
            for operand in (step.a, step.b, step.c):
                mark(wanted, block, views, operand)
    return keep


def leads_to_value(tape: Tape) -> np.ndarray:
    """For each value instruction, whether the function's value or a guard depends on it."""
    return _needed(tape.value_code, tape.views, WORK, tape.size, np.array(tape.outputs[:1]))


def drop_dead_code(tape: Tape) -> Tape:
    """The tape without the instructions that no output and no guard depends on."""
    if tape.linear_count:
        keep = _needed(tape.code, tape.views, TANGENT, tape.tangent_size, np.array([tape.slopes]))
        dropped = len(keep) - np.count_nonzero(keep)
        tape = tape._replace(code=tape.code[keep], linear_count=tape.linear_count - int(dropped))
    keep = _needed(tape.code, tape.views, WORK, tape.size, np.array(tape.outputs))
    return tape._replace(code=tape.code[keep])


def _close_gaps(everything: np.ndarray, views: np.ndarray, block: int) -> int:
    """Renumber, in place, the slots of `block` that these operands span. Returns their count."""
    buffers = Buffers(everything, views, block, joined=True)
    buffers.move(everything, np.cumsum(buffers.sizes) - buffers.sizes)
    return int(buffers.sizes.sum())


def drop_unused_slots(tape: Tape) -> Tape:
    """The tape with its work and tangent blocks closed up."""
    ends = [tape.inputs, tape.seeds, tape.slopes, *tape.outputs]
    everything = np.concatenate([ends, operands(tape.code).ravel()])
    size = _close_gaps(everything, tape.views, WORK)
    tangent_size = _close_gaps(everything, tape.views, TANGENT) if tape.tangent_size else 0
    code = tape.code.copy()
    operands(code)[:] = everything[len(ends) :].reshape(operands(code).shape)
    _, seeds, slopes, *outputs = everything[: len(ends)].tolist()
    return tape._replace(
        code=code,
        size=size,
        tangent_size=tangent_size,
        seeds=seeds,
        slopes=slopes,
        outputs=tuple(outputs),
    )
