"""Computes the values on a tape while it is still being written, when a decision needs them.

The kernels do the arithmetic, and not NumPy, so a guard always holds where it was recorded.
"""

from collections.abc import Mapping

import numpy as np

from autodiff.kernels.interpreter import evaluate
from autodiff.kernels.program import Program, block_addresses
from autodiff.kernels.stepping import invoke, run_on_blocks
from autodiff.kernels.structs import ProgramStruct
from autodiff.native.memory import Words, address_in_memory
from autodiff.passes.linearize import spread_dependence
from autodiff.tape.builder import Builder
from autodiff.tape.format import COLUMNS, INSTRUCTION_BYTES, fields, view_table
from autodiff.tape.opcodes import is_inline_rule
from autodiff.tape.operands import LITERALS, WORK, ZERO, block_of, offset_of
from autodiff.tape.tape import Tape

_CODE, _VIEWS = map(ProgramStruct._fields.index, ("code", "views"))
_FEW = 256


def _grown(array: np.ndarray, size: int, filler: float) -> np.ndarray:
    """`array`, or a copy that has room for `size` and more."""
    if size <= len(array):
        return array
    larger = np.full(max(size, len(array) * 3 // 2), filler, array.dtype)
    larger[: len(array)] = array
    return larger


class _ArrayCopy:
    """A NumPy copy of a growing bytearray, which could not grow if NumPy viewed it."""

    def __init__(self, source: bytearray, dtype: type) -> None:
        self._source, self._size = source, 0
        self._copy: np.ndarray = np.empty(0, dtype)

    def current(self) -> np.ndarray:
        size = len(self._source) // 8
        if size > self._size:
            self._copy = _grown(self._copy, size, 0)
            new = np.frombuffer(self._source[8 * self._size :], self._copy.dtype)
            self._copy[self._size : size], self._size = new, size
        return self._copy[:size]


class Evaluator:
    """Follows one builder. The builder's owner also guards this with its lock."""

    def __init__(self, builder: Builder, x: np.ndarray, live: Mapping[int, np.ndarray]) -> None:
        self.work = x.copy()
        self.done = 0  # instructions that have been run
        self._builder, self._live = builder, live
        self._views, self._literals = (
            _ArrayCopy(builder.views, np.int64),
            _ArrayCopy(builder.literals, float),
        )
        self._words: Words | None = None  # the struct of the last program
        self._blocks: list[np.ndarray | int] = []
        self._varies, self._examined = np.ones(len(x), np.uint8), 0

    def _code_from(self, start: int) -> np.ndarray:
        pending = self._builder.code[start * INSTRUCTION_BYTES :]
        return np.frombuffer(pending, np.int64).reshape(-1, COLUMNS)

    def catch_up(self) -> None:
        builder, pending = self._builder, self._code_from(self.done)
        self.work = _grown(self.work, builder.size, -0.0)
        self._blocks = blocks = builder.blocks.copy()
        blocks[LITERALS] = self._literals.current()
        for number, data in self._live.items():
            blocks[number] = data
        if len(pending):
            self._run(pending, view_table(self._views.current()))
            self.done += len(pending)
        blocks[WORK] = self.work

    def _run(self, code: np.ndarray, views: np.ndarray) -> None:
        builder = self._builder
        is_plain = len(code) < _FEW and all(map(is_inline_rule, fields(code)["op"].tolist()))
        if is_plain and self._words is not None:
            # A loop that branches at every turn comes here. Its code needs nothing linked anew.
            self._blocks[WORK] = self.work
            table = np.array(block_addresses(self._blocks))
            self._words[_CODE], self._words[_VIEWS] = map(address_in_memory, (code, views))
            invoke(evaluate, 0, self._words.address, address_in_memory(table), 0, len(code))
            return
        tape = Tape(code, views, tuple(self._blocks), builder.sites, builder.size, ZERO, ())
        program = Program(tape)
        program.blocks[WORK], self._words = address_in_memory(self.work), program.words
        if not run_on_blocks(program):
            raise AssertionError("autodiff recorded a guard that fails at once: a bug")

    def accept(self, start: int = 0, result: np.ndarray | None = None) -> None:
        """Count the one instruction since `catch_up` as run, with this result from slot `start`."""
        self.done += 1
        if result is not None:
            self.work = _grown(self.work, self._builder.size, -0.0)
            self.work[start : start + len(result)] = result

    def values(self, slots: np.ndarray) -> np.ndarray:
        """The numbers in these slots, in an array of their shape."""
        self.catch_up()
        if slots.size == 1:
            slot = slots.item()
            data = np.asarray(self._blocks[block_of(slot)])
            return np.array(data[offset_of(slot)], ndmin=slots.ndim)
        numbers, blocks = np.empty(slots.shape), block_of(slots)
        for block in np.flatnonzero(np.bincount(blocks.ravel())).tolist():
            inside = blocks == block
            numbers[inside] = np.asarray(self._blocks[block])[offset_of(slots[inside])]
        return numbers

    def varies(self, slots: np.ndarray) -> bool:
        """Whether any of these slots has a derivative in x."""
        code, self._varies = (
            self._code_from(self._examined),
            _grown(self._varies, self._builder.size, 0),
        )
        spread_dependence(code, view_table(self._views.current()), self._varies)
        self._examined += len(code)
        return bool(self._varies[slots[block_of(slots) == WORK]].any())
