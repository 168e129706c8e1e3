"""Linearises a tape that may have loops.

The derivative of a loop is another loop, which runs one way and has a fixed number of lanes. So
unlike any other step it has to be told how the linear program will be used.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from autodiff.kernels.program import lane_width
from autodiff.loops.activity import Passage, passages
from autodiff.loops.drafts import with_states_kept
from autodiff.loops.placing import (
    Results,
    fed,
    with_loops_replaced,
    write_loop,
)
from autodiff.loops.simplifying import narrowed, write_narrowed
from autodiff.loops.sweep_loops import Sources, backward_loop, forward_loop
from autodiff.native.ir_values import WIDTH
from autodiff.passes.linear_writer import LinearWriter
from autodiff.passes.linearize import linearize
from autodiff.tape.builder import Builder
from autodiff.tape.format import Instruction
from autodiff.tape.loop import FROM_A, FROM_B, OUTSIDE
from autodiff.tape.operands import Operand
from autodiff.tape.operands import tangent_of as d
from autodiff.tape.operations import Op
from autodiff.tape.tape import Loop, Tape

#: The place of each part of a vector, by the number of its feed or output.
Parts = dict[int, range]
#: Writes the linear steps of one loop.
Steps = Callable[[LinearWriter], None]


def linearized(tape: Tape, *, backwards: bool = False, lanes: int = 1) -> Tape:
    """`linearize`, for a program that will be transposed if it is to run `backwards`.

    It is for dual numbers with so many `lanes`, or with one lane for ordinary code. Every slot of
    `tape` keeps its place and its value.
    """
    steps: dict[Loop | None, Steps] = {}

    def write_values(passage: Passage, builder: Builder) -> Results:
        tangent = _Tangent(passage, lanes)
        write = tangent.backwards if backwards else tangent.forwards
        results, linear_steps = write(builder)
        steps[builder.sites[-1].loop] = linear_steps
        return results

    if writers := {k: functools.partial(write_values, one) for k, one in passages(tape).items()}:
        tape = with_loops_replaced(tape, writers)
    return linearize(tape, functools.partial(_LoopWriter, steps))


class _LoopWriter(LinearWriter):
    def __init__(self, steps: dict[Loop | None, Steps], tape: Tape) -> None:
        super().__init__(tape)
        self._steps = steps

    def differentiate_loop(self, step: Instruction) -> None:
        if write := self._steps.get(self.values.sites[step.site].loop):
            write(self)


def _end_to_end(sizes: dict[int, int]) -> Parts:
    ends = list(itertools.accumulate(sizes.values(), initial=0))
    return dict(zip(sizes, map(range, ends, ends[1:]), strict=True))


def _size(parts: Parts) -> int:
    return sum(map(len, parts.values()))


class _Tangent:
    """The derivative of one loop.

    `forwards` and `backwards` write the loop itself anew, with whatever more its derivative needs.
    They give its results, and what will write the linear steps.
    """

    def __init__(self, passage: Passage, lanes: int) -> None:
        self._turn, entries, exits = passage
        self._loop = loop = self._turn.loop
        self._lanes = lanes
        self._entries = _end_to_end({k: loop.feeds[k].extent(loop.turns) for k in entries})
        self._exits = _end_to_end({k: len(loop.results[k]) for k in exits})

    def forwards(self, builder: Builder) -> tuple[Results, Steps]:
        if _size(self._entries) <= (max(self._lanes, WIDTH) if self._lanes > 1 else 1):
            return self._with_jacobian(builder)
        linear = linearized(self._turn.tape, lanes=self._lanes)
        sweep, numbers = forward_loop(self._turn, linear, self._lanes, self._from_a(self._entries))
        sweep, exits = self._narrowed(sweep, numbers, self._exits)
        results = write_loop(builder, self._loop)
        return results, functools.partial(self._through, sweep, self._entries, exits, results)

    def _with_jacobian(self, builder: Builder) -> tuple[Results, Steps]:
        """With few numbers coming in, the loop carries its partials in those beside its values."""
        count, loop = _size(self._entries), self._loop
        lanes = lane_width(count) if count > 1 else 1
        seeds = np.eye(count, lanes).ravel()
        sources = {k: (seeds, lanes * part.start) for k, part in self._entries.items()}
        linear = linearized(self._turn.tape, lanes=lanes)
        both, numbers = forward_loop(self._turn, linear, lanes, sources)
        values = {k: k if k < loop.states else k + both.states - loop.states for k in loop.results}
        made = write_narrowed(builder, both, [*values.values(), *(numbers[k] for k in self._exits)])
        results = {k: made[number] for k, number in values.items()}

        def steps(w: LinearWriter) -> None:
            entering = self._entering(w, self._entries)
            for k, part in self._exits.items():
                jacobian = w.values.operand(made[numbers[k]], count, len(part), 1, lanes)
                w.right(entering, jacobian, d(w.values.vector(results[k], len(part))))

        return results, steps

    def backwards(self, builder: Builder) -> tuple[Results, Steps]:
        loop, linear = self._loop, linearized(self._turn.tape, backwards=True, lanes=self._lanes)
        sweep, numbers = backward_loop(self._turn, linear, self._lanes, self._from_a(self._exits))
        sweep, entries = self._narrowed(sweep, numbers, self._entries)
        read = {feed.block for feed in sweep.feeds}
        keeping, rows = with_states_kept(
            loop, [k for k in range(loop.states) if loop.feeds[k].block in read]
        )
        made = write_narrowed(builder, keeping, [*loop.results, *rows.values()])
        kept = {
            loop.feeds[k].block: loop.feeds[k]._replace(source=OUTSIDE, start=made[row], moves=True)
            for k, row in rows.items()
        }
        feeds = tuple(kept.get(feed.block, feed) for feed in sweep.feeds)
        sweep, results = dataclasses.replace(sweep, feeds=feeds), {k: made[k] for k in loop.results}
        return results, functools.partial(self._through, sweep, entries, self._exits, results)

    def _from_a(self, parts: Parts) -> Sources:
        return {k: (FROM_A, self._lanes * part.start) for k, part in parts.items()}

    def _narrowed(self, sweep: Loop, numbers: dict[int, int], wanted: Parts) -> tuple[Loop, Parts]:
        """The sweep with these parts as its only results, and where each of them now is."""
        sweep, outputs = narrowed(sweep, [numbers[k] for k in wanted])
        original = {number: k for k, number in numbers.items()}
        order = [original[outputs[number]] for number in sweep.results]
        return sweep, _end_to_end({k: len(wanted[k]) for k in order})

    def _entering(self, w: LinearWriter, entries: Parts) -> Operand:
        whole = w.new_tangent(1, _size(entries))
        for k, part in entries.items():
            feed = w.values.vector(self._loop.feeds[k].start, len(part))
            w.add(w.part(whole, part.start, 1, len(part)), d(feed))
        return whole

    def _through(
        self, sweep: Loop, entries: Parts, exits: Parts, results: Results, w: LinearWriter
    ) -> None:
        entering, leaving = self._entering(w, entries), w.new_tangent(1, _size(exits))
        sweep, values = fed(w.values, sweep, FROM_B)
        line = w.values.site
        w.values.site = w.values.add_site(w.values.sites[line]._replace(loop=sweep))
        w.emit(Op.LOOP_LINEAR, leaving, entering, *values)
        w.values.site = line
        for k, part in exits.items():
            result = w.values.vector(results[k], len(part))
            w.add(d(result), w.part(leaving, part.start, 1, len(part)))
