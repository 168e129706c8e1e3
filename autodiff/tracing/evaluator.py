"""Computes the values on a tape while it is still being written, when a decision needs them.

The kernels do the arithmetic, and not NumPy, so a guard always holds where it was recorded.
"""

from collections.abc import Mapping

import numpy as np

from autodiff.kernels.interpreter import evaluate
from autodiff.kernels.linking import NEEDS_SITES, needs_of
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
from autodiff.tape.verify import verify

_CODE, _VIEWS = map(ProgramStruct._fields.index, ("code", "views"))
#: Code with fewer instructions and slots than these is over too soon to need a pause for Ctrl-C.
_FEW, _FEW_SLOTS = 256, 1 << 16


def _grown(array: np.ndarray, size: int, filler: float) -> np.ndarray:
    """`array`, or a copy that has room for `size` and more."""
    if size <= len(array):
        return array
    larger = np.full(max(size, len(array) * 3 // 2), filler, array.dtype)
    larger[: len(array)] = array
    return larger


def _extended(copy: np.ndarray, source: bytearray, known: int) -> np.ndarray:
    """`copy`, which has the first `known` bytes of `source`, or a larger one: with them all."""
    copy = _grown(copy, len(source) // 8, 0)
    copy[known // 8 : len(source) // 8] = np.frombuffer(source[known:], copy.dtype)
    return copy


class Evaluator:
    """Follows one builder. The builder's owner also guards this with its lock."""

    def __init__(self, builder: Builder, x: np.ndarray, live: Mapping[int, np.ndarray]) -> None:
        self.work = x.copy()
        self.done = 0  # instructions that have been run
        self._builder, self._live, self._size = builder, live, len(x)
        # These are copies, since a bytearray could not grow if NumPy viewed it.
        self._views, self._literals = np.empty(0, np.int64), np.empty(0)
        self._view_bytes = self._literal_bytes = 0
        self._table = view_table(self._views)
        self._blocks: list[np.ndarray | int] = []
        self._addresses = Words(())
        self._words: dict[int, Words] = {}  # the struct of an earlier program, by what it needs
        self._varies, self._examined = np.ones(len(x), np.uint8), 0

    def _code_from(self, start: int) -> np.ndarray:
        pending = self._builder.code[start * INSTRUCTION_BYTES :]
        return np.ndarray((len(pending) // INSTRUCTION_BYTES, COLUMNS), np.int64, pending)

    def _view_table(self) -> np.ndarray:
        views = self._builder.views
        if len(views) > self._view_bytes:
            self._views = _extended(self._views, views, self._view_bytes)
            self._view_bytes = len(views)
            self._table = view_table(self._views[: len(views) // 8])
        return self._table

    def _follow_blocks(self) -> None:
        """Bring the blocks and their addresses up to date. Mostly, none has moved."""
        builder, blocks = self._builder, self._blocks
        if len(blocks) < len(builder.blocks):
            self._addresses.extend(block_addresses(new := builder.blocks[len(blocks) :]))
            blocks += new
        if len(builder.literals) > self._literal_bytes:
            self._literals = _extended(self._literals, builder.literals, self._literal_bytes)
            self._literal_bytes = len(builder.literals)
        self.work = _grown(self.work, builder.size, -0.0)
        for number, data in ((WORK, self.work), (LITERALS, self._literals), *self._live.items()):
            if blocks[number] is not data:
                blocks[number], self._addresses[number] = data, address_in_memory(data)

    def catch_up(self) -> None:
        self._follow_blocks()
        if len(pending := self._code_from(self.done)):
            self._run(pending, self._view_table())
            self.done, self._size = self.done + len(pending), self._builder.size

    def _run(self, code: np.ndarray, views: np.ndarray) -> None:
        needs = needs_of(code, views)
        is_brief = len(code) < _FEW and self._builder.size - self._size < _FEW_SLOTS
        if is_brief and (words := self._words.get(needs)):
            # A loop that branches at every turn comes here. Its code needs nothing linked anew.
            if needs or not all(map(is_inline_rule, fields(code)["op"].tolist())):
                verify(self._tape(code, views))
            words[_CODE], words[_VIEWS] = address_in_memory(code), address_in_memory(views)
            end = invoke(evaluate, 0, words.address, self._addresses.address, 0, len(code))
            holds = end == len(code)
        else:
            program = Program(self._tape(code, views))
            holds = run_on_blocks(program)
            if not needs & NEEDS_SITES:
                self._words[needs] = program.words
        if not holds:
            raise AssertionError("autodiff recorded a guard that fails at once: a bug")

    def _tape(self, code: np.ndarray, views: np.ndarray) -> Tape:
        builder, blocks = self._builder, self._blocks.copy()
        blocks[LITERALS] = self._literals[: self._literal_bytes // 8]
        return Tape(code, views, tuple(blocks), builder.sites, builder.size, ZERO, ())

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

    def varying(self, slots: np.ndarray) -> np.ndarray:
        """Whether each of these slots has a derivative in x."""
        code, self._varies = (
            self._code_from(self._examined),
            _grown(self._varies, self._builder.size, 0),
        )
        spread_dependence(code, self._view_table(), self._varies)
        self._examined += len(code)
        is_work = block_of(slots) == WORK
        return is_work & (self._varies[np.where(is_work, slots, 0)] != 0)
