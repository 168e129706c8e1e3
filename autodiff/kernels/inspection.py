"""A run of a tape whose every number can be looked at afterwards."""

import numpy as np

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.tape.operands import DIRECTION, FIXED_BLOCKS, WORK, Operand, block_of, offset_of
from autodiff.tape.tape import Tape


class KeptRun:
    """Runs `tape` at `x`, with the arrays of its `live` blocks and the `direction` of a product."""

    def __init__(
        self, tape: Tape, x: np.ndarray, live: list[np.ndarray], direction: np.ndarray | None = None
    ) -> None:
        program = Program(tape, live)
        frame = new_frame(program.struct.frame_bytes)
        run_in_steps(program, frame, x, [], direction=direction)
        self.tape, self._blocks = tape, list(tape.blocks)
        self._blocks[FIXED_BLOCKS : FIXED_BLOCKS + len(live)] = live
        self._blocks[DIRECTION] = 0 if direction is None else direction
        self._blocks[WORK] = frame[program.struct.work_offset // DOUBLE :]

    def numbers(self, addresses: np.ndarray) -> np.ndarray:
        """The numbers at some addresses, which are all in one block."""
        return np.asarray(self._blocks[block_of(addresses.item(0))])[offset_of(addresses)]

    def matrix(self, operand: Operand) -> np.ndarray:
        """The numbers of an operand."""
        return self.numbers(self.tape.addresses(operand))
