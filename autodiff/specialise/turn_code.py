"""Writes the machine code that takes a loop's body through a stretch of turns.

It is called as a part is, with the first turn and the end in place of instructions, and it leaves
the frame as `autodiff.kernels.turns` would.
"""

import contextlib
from collections.abc import Callable, Iterator

from llvmlite import ir

from autodiff.kernels.linked_loop import LinkedLoop
from autodiff.kernels.structs import LOOP_RESULT
from autodiff.native.ir_values import DOUBLE, Value, Writer, select, shaped
from autodiff.native.memory import I64, c_call
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.lengths import in_registers_if_small
from autodiff.specialise.module import Part
from autodiff.specialise.registers import Registers
from autodiff.specialise.slots import Slots
from autodiff.tape.format import COPY
from autodiff.tape.operands import WORK, address, block_of, first_slot, offset_of
from autodiff.tape.strided import packed
from autodiff.tape.tape import Loop


def _row_blocks(loop: Loop) -> dict[int, int]:
    """A block beyond the body's own for each row, by the number of its output."""
    return {k: len(loop.body.blocks) + k for k in range(loop.states, len(loop.body.outputs))}


def row_copies(loop: Loop) -> Iterator[Step]:
    """Steps for the end of the body, which put its rows into the loop's result."""
    body = loop.body
    for k, block in _row_blocks(loop).items():
        shape = (body.length(body.outputs[k]),)
        row, place = packed(first_slot(body.outputs[k]), shape), packed(address(block, 0), shape)
        step = Step(len(body.code), Form.LOOP, COPY, 0, shape, place, (row,))
        yield in_registers_if_small(body, step)


class _Stint:
    """The function for a stretch of turns, and where its blocks are in each."""

    def __init__(self, module: ir.Module, linked: LinkedLoop) -> None:
        self.part, self._linked = Part(module), linked
        self._writer = Writer(self.part.builder)
        self._first, self._stop = map(self._writer.wrap, (self.part.start, self.part.end))
        #: For each block that moves, where it is in the first turn, and its pace.
        self._moving = {f.block: (self._word(f.block), f.pace) for f in linked.feeds if f.pace}
        for k, block in _row_blocks(linked.loop).items():
            row = linked.outputs[k]
            start = self._word(LOOP_RESULT) + row.start + self._first * row.pace
            self._moving[block] = start, row.pace

    def _word(self, block: int) -> Value:
        return self._writer.wrap(self.part.builder.load(self.part.word(block)))

    def set_word(self, block: int, word: Value) -> None:
        self.part.builder.store(word.ir, self.part.word(block))

    def _after(self, done: Value) -> dict[int, Value]:
        return {block: done * pace + start for block, (start, pace) in self._moving.items()}

    def work_of(self, turn: Value) -> Value:
        """The address of the work block that a turn has."""
        first, second = self._linked.body.struct.work_offset, self._linked.struct.second_work
        return select((turn & 1) == 0, turn.like(first), second) + turn.writer.wrap(self.part.frame)

    def point_states_to(self, work: Value) -> None:
        """And copy those that the next turn would otherwise overwrite."""
        states = self._linked.outputs[: self._linked.loop.states]
        for feed, state in zip(self._linked.feeds, states, strict=False):
            place = work + state.offset
            if state.copy:
                source, place = place, work.writer.wrap(self.part.frame) + state.copy
                c_call(self.part.builder, "memcpy", I64, place.ir, source.ir, I64(8 * state.size))
            self.set_word(feed.block, place)

    @contextlib.contextmanager
    def each(self) -> Iterator[tuple[Value, dict[int, Value]]]:
        """The body is given the turn, and the address of each block that moves."""
        count = self._stop - self._first
        with self.part.loop(count.ir) as (counter, _):
            done = Writer(self.part.builder).wrap(counter)
            yield done + self._first, self._after(done)
        for block, word in self._after(count).items():
            self.set_word(block, word)

    def finish(self) -> ir.Function:
        self.part.finish()
        return self.part.function


def turns_in_memory(module: ir.Module, linked: LinkedLoop, body: ir.Function) -> ir.Function:
    """Each turn calls the function of the body, which finds its blocks in the frame."""
    turns = _Stint(module, linked)
    with turns.each() as (turn, moving):
        for block, word in {WORK: (work := turns.work_of(turn)), **moving}.items():
            turns.set_word(block, word)
        turns.part.builder.call(body, turns.part.function.args)
        turns.point_states_to(work)
    return turns.finish()


class _TurnRegisters(Registers):
    """Within a loop. A state is carried in whatever groups the body reads it in."""

    def __init__(
        self, slots: Slots, part: Part, loop: Loop, before: ir.Block, moving: dict[int, Value]
    ) -> None:
        super().__init__(slots, part)
        builder, states = part.builder, loop.feeds[: loop.states]
        self._bases = {k: builder.inttoptr(at.ir, DOUBLE.as_pointer()) for k, at in moving.items()}
        self._following = {f.block: first_slot(loop.body.outputs[k]) for k, f in enumerate(states)}
        self._before, self._head = before, ir.IRBuilder(builder.block)
        self._open: list[tuple[ir.PhiInstr, range]] = []
        builder.branch(rest := builder.append_basic_block())
        builder.position_at_end(rest)

    def base(self, block: int) -> ir.Value:
        return self._bases[block] if block in self._bases else super().base(block)

    def load(self, address: int, count: int) -> ir.Value:
        block, offset = block_of(address), offset_of(address)
        if block in self._bases:
            return super().load(address, count)
        first = self.part.load_at_entry(block, offset, count)
        if block not in self._following:
            return first
        self._head.position_at_start(self._head.block)
        state, start = self._head.phi(shaped(DOUBLE, count)), self._following[block] + offset
        state.add_incoming(first, self._before)
        self._open.append((state, range(start, start + count)))
        return state

    def close(self) -> None:
        """At the end of the body, hand the states to the next turn."""
        while self._open:
            state, addresses = self._open.pop()
            state.add_incoming(self.read(addresses).ir, self.part.builder.block)


def turns_in_registers(
    module: ir.Module, linked: LinkedLoop, slots: Slots, write_body: Callable[[Registers], None]
) -> ir.Function:
    """For a body of straight-line code. Its states are stored only after the last turn."""
    turns, loop = _Stint(module, linked), linked.loop
    part, before = turns.part, turns.part.builder.block
    states = [loop.body.addresses(one).ravel().tolist() for one in loop.body.outputs[: loop.states]]
    with turns.each() as (turn, moving):
        write_body(registers := _TurnRegisters(slots, part, loop, before, moving))
        groups = [state[cut] for state in states for cut in registers.cuts([state])]
        ends = [(group[0], registers.read(group)) for group in groups]
        registers.close()
    turns.point_states_to(work := turns.work_of(turn))
    for start, value in ends:
        part.store(part.builder.inttoptr(work.ir, DOUBLE.as_pointer()), offset_of(start), value)
    return turns.finish()
