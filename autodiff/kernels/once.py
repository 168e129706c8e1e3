"""A gradient from a fresh tape in one kernel call, since Python's share of a small one is most.

It chains the very passes that `derivatives.programs` does, and leaves anything unusual to that.
"""

import numpy as np
from numba import types

from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.program import STEP_COST, block_addresses, library_for
from autodiff.kernels.structs import ProgramRecord, library_at, program_at
from autodiff.native.compile import kernel
from autodiff.native.memory import call, scratch
from autodiff.passes import linearize, transpose
from autodiff.tape import costs
from autodiff.tape.format import CODE, OFFSET_MASK, TO_TANGENT, VIEWS
from autodiff.tape.operands import ONE, WORK
from autodiff.tape.tape import Tape

_linearize, _survey = linearize.linearize_code.as_helper(), costs.survey_code.as_helper()
_transpose, _embed = transpose.transpose_code.as_helper(), transpose.embed_code.as_helper()
_new_program = scratch(DOUBLE * len(ProgramRecord._fields))
_WORD, _KNOWN = types.int64, types.Array(types.float64, 1, "C", readonly=True)
_DONE, _UNUSUAL = 0, -1


@kernel(
    _WORD(
        CODE,
        VIEWS,
        types.int64[:, ::1],
        *[_WORD] * 5,
        _KNOWN,
        types.float64[::1],
        types.float64[::1],
    ),
    nogil=True,
    allocates=True,
)
def _gradient(
    code: np.ndarray,
    views: np.ndarray,
    blocks: np.ndarray,
    inputs: int,
    output: int,
    library: int,
    provided: int,
    start: int,
    known: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
) -> int:
    """`blocks` has a row of addresses and one of lengths. Returns a status, or what it needs."""
    table, lengths = blocks[0], blocks[1]
    linear, left, count, size, tangents = _linearize(code, views, lengths[WORK], inputs)
    if len(left):
        return _UNUSUAL
    split = len(linear) - count
    whole = _embed(_transpose(linear, split), split, size - TO_TANGENT, output + TO_TANGENT, ONE)
    recorded, lengths[WORK] = lengths[WORK], size + tangents
    broken, needs, cost, _, _, _ = _survey(whole, views, lengths)
    lengths[WORK] = recorded
    if broken >= 0 or cost > STEP_COST or needs & costs.PYTHON:
        return _UNUSUAL
    if needs & ~provided:
        return needs
    work, place = np.empty(size + tangents), _new_program()
    table[WORK], program = work.ctypes.data, program_at(place)
    fill(table[WORK], len(work), -0.0)
    for i in range(len(known)):
        work[i] = known[i]
    program.library, program.code, program.views = library, whole.ctypes.data, views.ctypes.data
    reached = call(library_at(library).evaluate, place, table.ctypes.data, start, len(whole))
    value[0] = work[output & OFFSET_MASK]
    for i in range(len(gradient)):
        gradient[i] = work[size + i] + 0.0
    return _DONE if reached == len(whole) else _UNUSUAL


def gradient_at_once(tape: Tape, known: np.ndarray, start: int, inputs: int) -> list | None:
    """The flat value and gradient, or None. `known` and `start` are as for `run_in_steps`."""
    blocks = np.array([block_addresses(tape.blocks), costs.block_lengths(tape)])
    results, needs = [np.empty(1), np.empty(inputs)], 0
    while True:
        ends, library = (tape.inputs, tape.outputs[0]), library_for(needs)[1]
        needs = _gradient(
            tape.code, tape.views, blocks, *ends, library, needs, start, known, *results
        )
        if needs <= _DONE:
            return results if needs == _DONE else None
