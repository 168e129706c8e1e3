"""Kinks inside loops. They are counted by a loop, and only at one are the turns written out."""

from collections.abc import Iterator

import numpy as np

from autodiff.loops.activity import OneTurn, passages
from autodiff.loops.simplifying import write_narrowed
from autodiff.loops.unrolling import unrolled
from autodiff.passes.kinks import Kinks
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.operands import Operand
from autodiff.tape.tape import Tape


class KinksAnywhere(Kinks):
    """`Kinks`, for a tape that may have loops."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        turns = (passage.turn for passage in passages(tape).values())
        self._inner = [(turn, kinks) for turn in turns if (kinks := KinksAnywhere(turn.tape))]

    def __bool__(self) -> bool:
        return super().__bool__() or bool(self._inner)

    def _tests(self, builder: Builder) -> Iterator[Operand]:
        yield from super()._tests(builder)
        for turn, kinks in self._inner:
            yield _write_count(builder, turn, kinks.counted())

    def both_sides(self) -> Tape:
        return Kinks(unrolled(self._tape)).both_sides()


def _write_count(builder: Builder, turn: OneTurn, counted: Tape) -> Operand:
    draft, number = turn.draft(counted, backwards=turn.loop.backwards), turn.loop.states
    total, new = draft.feed(np.zeros(1), 1), draft.body.allocate(1)
    draft.body.emit(OPCODE["add"], new, total, counted.outputs[0])
    return write_narrowed(builder, draft.finish([*turn.states(), (total, new)]), [number])[number]
