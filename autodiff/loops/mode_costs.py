"""Whether forward or reverse mode is cheaper for a tape whose time goes into its loops."""

import numpy as np

from autodiff.native.ir_values import WIDTH
from autodiff.tape.format import LAYERS, operands
from autodiff.tape.operands import view_number
from autodiff.tape.tape import Tape

_LINEAR_STEPS = 1.5  # for each instruction, on average


def _vector_steps(tape: Tape, lanes: int) -> float:
    """How many SIMD operations its instructions are, if each of their slots has so many lanes."""
    sizes = tape.views[:, 0] * tape.views[:, 1] * tape.views[:, LAYERS]
    steps = np.ceil(sizes[view_number(operands(tape.code))].max(axis=1) * lanes / WIDTH)
    for index, loop in tape.loops():
        steps[index] = loop.turns * _vector_steps(loop.body, lanes)
    return steps.sum()


def loops_prefer_reverse(tape: Tape) -> bool:
    """Partials of scalars fill vectors that are otherwise idle. Reverse mode runs a loop twice."""
    inputs, outputs = tape.length(tape.inputs), tape.length(tape.outputs[-1])
    forward, reverse = (_LINEAR_STEPS * _vector_steps(tape, lanes) for lanes in (inputs, outputs))
    return outputs < inputs and _vector_steps(tape, 1) + reverse < forward
