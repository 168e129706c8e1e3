"""Which feeds and results of a loop a derivative passes through."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.loops.drafts import Draft
from autodiff.loops.placing import is_outside, loose_loops
from autodiff.loops.simplifying import results_among, slots_read
from autodiff.passes.linearize import activity_of, spread_dependence
from autodiff.tape.builder import Builder
from autodiff.tape.format import operands
from autodiff.tape.operands import WORK, Operand, address, block_of, first_slot, moved
from autodiff.tape.tape import Loop, Tape


class OneTurn:
    """A loop's body as an ordinary function, from some of its feeds to some of its outputs."""

    def __init__(self, loop: Loop, feeds: Sequence[int], outputs: Sequence[int]) -> None:
        self.loop, body = loop, loop.body
        #: The address of each of those feeds in x, and of each of those outputs in the value.
        self.inputs: dict[int, Operand] = {}
        self.values: dict[int, Operand] = {}
        builder, shifts, count = Builder.after(body), np.zeros(len(body.blocks), np.int64), 0
        for k in feeds:
            self.inputs[k], block = address(WORK, count), loop.feeds[k].block
            shifts[block], count = self.inputs[k] - address(block, 0), count + loop.feeds[k].size
        shifts[WORK], code = count, body.code.copy()
        operands(code)[:] += shifts[block_of(operands(code))]
        builder.extend(code)
        builder.allocate(count)
        #: The address and the size of each of the body's outputs.
        self.ends = [(moved(first_slot(one), count), body.length(one)) for one in body.outputs]
        value = builder.size
        for k in outputs:
            start, size = self.ends[k]
            self.values[k] = builder.allocate(size)
            builder.copy(self.values[k], start, size)
        ends = builder.vector(0, count), builder.vector(value, builder.size - value)
        self.tape = builder.finish(*ends, body.nested)

    def feeds_among(self, marks: np.ndarray) -> set[int]:
        feeds = self.loop.feeds
        return {k for k, start in self.inputs.items() if marks[start:][: feeds[k].size].any()}

    def draft(self, longer: Tape, *, backwards: bool) -> Draft:
        """A loop on the same feeds. It runs the values of `longer`, which came of `tape`."""
        draft = Draft(self.loop.turns, backwards=backwards, after=longer, feeds=self.loop.feeds)
        for k, start in self.inputs.items():
            draft.body.copy(start, self.feed(k), self.loop.feeds[k].size)
        draft.body.extend(longer.value_code)
        return draft

    def feed(self, k: int) -> Operand:
        return address(self.loop.feeds[k].block, 0)

    def states(self) -> list[tuple[Operand, Operand]]:
        """The loop's own, as `Draft.finish` takes them."""
        return [(self.feed(k), self.ends[k][0]) for k in range(self.loop.states)]


class Passage(NamedTuple):
    """The way of a derivative through a loose loop. A state has one number, as feed and output."""

    turn: OneTurn  # between all the feeds and outputs that have a tangent in some turn
    entries: list[int]  # the feeds by which it comes in from outside
    exits: list[int]  # and the outputs by whose results it leaves


def _varying(loop: Loop, entries: set[int]) -> tuple[set[int], set[int]]:
    """The feeds and the outputs that depend on these feeds, in some turn."""
    turn = OneTurn(loop, sorted(entries.union(range(loop.states))), [])
    marks, feeds, new = np.zeros(turn.tape.size, np.uint8), set(), entries
    while new:
        for k in new:
            marks[turn.inputs[k] :][: loop.feeds[k].size] = 1
        spread_dependence(turn.tape.code, turn.tape.views, marks)
        outputs = {k for k, (start, size) in enumerate(turn.ends) if marks[start:][:size].any()}
        feeds |= new
        new = {k for k in outputs if k < loop.states} - feeds
    return feeds, outputs


def _active_reads(tape: Tape) -> np.ndarray:
    """Marks for the slots whose derivatives lead to the last output."""
    activity = activity_of(tape.code, tape.views, tape.size, tape.inputs, tape.outputs[-1])
    return slots_read(tape._replace(outputs=tape.outputs[-1:]), activity)


def _passage(loop: Loop, entries: set[int], wanted: set[int]) -> Passage | None:
    feeds, outputs = _varying(loop, entries)
    exits = new = outputs & wanted
    outputs, useful = set(), set[int]()
    while new:
        outputs |= new
        turn = OneTurn(loop, sorted(feeds), sorted(outputs))
        useful = turn.feeds_among(_active_reads(turn.tape))
        new = {k for k in useful if k < loop.states} - outputs
    if not entries & useful:
        return None
    states = {k for k in outputs if k < loop.states}
    turn = OneTurn(loop, sorted(useful | states), sorted(outputs))
    return Passage(turn, sorted(entries & useful), sorted(exits))


def passages(tape: Tape) -> dict[int, Passage]:
    """By position, for the loops that lie between the tape's inputs and its last output."""
    if not (loops := loose_loops(tape)):
        return {}
    varies, read, found = np.zeros(tape.size, np.uint8), _active_reads(tape), {}
    varies[: tape.length(tape.inputs)] = 1
    spread_dependence(tape.code, tape.views, varies)
    for index, loop in loops.items():
        entries = {
            k
            for k, feed in enumerate(loop.feeds)
            if is_outside(feed) and block_of(feed.start) == WORK
            if varies[feed.start :][: feed.extent(loop.turns)].any()
        }
        wanted = set(results_among(tape, index, loop, read))
        if entries and (passage := _passage(loop, entries, wanted)):
            found[index] = passage
    return found
