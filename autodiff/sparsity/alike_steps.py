"""Linear steps that differ only in where their operands begin, and the slots that they connect."""

from collections.abc import Iterator

import numpy as np

from autodiff.tape.format import TRANSPOSED, fields, instruction, operands
from autodiff.tape.operands import block_of, offset_of, view_number
from autodiff.tape.operations import Op
from autodiff.tape.strided import slots_of
from autodiff.tape.tape import Tape

#: The operands of a step.
OUT, A, B = range(3)


class AlikeSteps:
    """Its arrays have an axis for the steps, then those of their stack, and then two more."""

    def __init__(self, tape: Tape, code: np.ndarray) -> None:
        first = instruction(code, 0)
        self.op, self.flags, self.block = first.op, first.flags, block_of(first.b)
        self._data, self._starts = tape.blocks[self.block], offset_of(operands(code))
        arrays = [tape.array_of(operand) for operand in (first.out, first.a, first.b)]
        depth = max(len(array.shape) for array in arrays)
        self._arrays = [
            array.stretched((1,) * (depth - len(array.shape)) + array.shape) for array in arrays
        ]

    def _slots(self, k: int, starts: np.ndarray, columns: int | None = None) -> np.ndarray:
        array = self._arrays[k]
        shape = (*array.shape[:-1], columns or array.shape[-1])
        return np.add.outer(starts, slots_of(array._replace(address=0, shape=shape)))  # type: ignore[arg-type]

    def slots(self, k: int) -> np.ndarray:
        """The offsets of an operand, in every step."""
        return self._slots(k, self._starts[:, k])

    def distinct(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The same without repeats, and which of them each step has."""
        starts, which = np.unique(self._starts[:, k], return_inverse=True)
        return self._slots(k, starts), which

    def pairs(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Targets and sources that broadcast, if the steps go entry by entry in a fixed way."""
        if self.op == Op.AXPY:
            return self.slots(OUT), self.slots(A)
        if self.op != Op.GATHER or not isinstance(self._data, np.ndarray):
            return None
        indexed = OUT if self.flags & TRANSPOSED else A
        _, shape, strides, _ = self._arrays[indexed]
        indices = self._data.view(np.int64)[self.slots(B)].clip(0, shape[-1] - 1)
        chosen = self._slots(indexed, self._starts[:, indexed], 1) + strides[-1] * indices
        return (chosen, self.slots(A)) if indexed == OUT else (self.slots(OUT), chosen)


def alike_steps(tape: Tape) -> Iterator[AlikeSteps]:
    """All the steps of its linear program, which may be millions, in few groups and in no order."""
    code = tape.linear_code
    named = fields(code)
    views = view_number(operands(code)[:, :3]).T
    keys = np.array([named["op"], named["flags"], block_of(named["b"]), *views], np.int32)
    order = np.lexsort(keys)
    for group in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
        if len(group):
            yield AlikeSteps(tape, code[group])
