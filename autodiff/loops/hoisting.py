"""Moves the work that does not wait for an earlier turn out of a loop, to before it.

What is the same in every turn is done once. What differs is done for all turns at once, with one
more axis. Every value keeps its bits.
"""

import functools
import math
from collections.abc import Collection

import numpy as np

from autodiff.loops.drafts import Draft
from autodiff.loops.placing import Results
from autodiff.loops.simplifying import write_narrowed
from autodiff.native.ir_values import WIDTH
from autodiff.tape.buffers import Buffers
from autodiff.tape.builder import LARGE, Builder
from autodiff.tape.format import COPY, Instruction, instructions, operands
from autodiff.tape.opcodes import is_rule
from autodiff.tape.operands import RULE_CONSTANTS, WORK, Operand, address, first_slot, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Loop

#: What a buffer can depend on, as bits: a feed that moves, a loop inside, and then each state.
MOVES, _INNER_LOOP, _FIRST_STATE = 1, 2, 4
#: An array of fewer entries leaves vectors idle, so the turns become its innermost axis.
NARROW = 2 * WIDTH


def state_bit(k: int) -> int:
    return _FIRST_STATE << k


class Dependence:
    """What each instruction and each output of a loose loop depends on, buffer by buffer."""

    def __init__(self, loop: Loop) -> None:
        self.loop, body = loop, loop.body
        self.steps = list(instructions(body.code))
        self.buffers = Buffers(np.append(operands(body.code), body.outputs), body.views, WORK)
        #: The buffer of each operand of each instruction, or -1; and that of each output.
        self.homes: list[list[int]] = self.buffers.numbers(operands(body.code)).tolist()
        self.output_homes: list[int] = self.buffers.numbers(np.array(body.outputs)).tolist()
        fed = {
            feed.block: state_bit(k) if k < loop.states else MOVES * feed.moves
            for k, feed in enumerate(loop.feeds)
        }
        self.depends = depends = [0] * (len(self.buffers.starts) + 1)
        for step, (out, *_) in zip(self.steps, self.homes, strict=True):
            depends[out] |= _INNER_LOOP * (step.op == Op.LOOP)
            for array in self.arrays(step)[1:]:
                depends[out] |= fed.get(array.block, 0)
        before = None
        while before != depends:  # A buffer may be read between the writes of two of its parts.
            before = depends.copy()
            for out, a, b, c in self.homes:
                depends[out] |= depends[a] | depends[b] | depends[c]

    @functools.cached_property
    def _array_of(self) -> "functools._lru_cache_wrapper[Strided]":
        return functools.cache(self.loop.body.array_of)

    def arrays(self, step: Instruction) -> list[Strided]:
        return list(map(self._array_of, (step.out, step.a, step.b, step.c)))

    def within(self, allowed: int) -> list[int]:
        """The instructions that depend on nothing but these bits."""
        return [k for k, homes in enumerate(self.homes) if not self.depends[homes[0]] & ~allowed]

    def crossing(self, hoisted: Collection[int]) -> set[int]:
        """The buffers that these instructions write, and that the others or a state need."""
        hoisted = set(hoisted)
        read = {one for k, homes in enumerate(self.homes) if k not in hoisted for one in homes}
        read.update(self.output_homes[: self.loop.states])
        return read & {self.homes[k][0] for k in hoisted}

    def goes_by_entries(self, step: Instruction) -> bool:
        """Whether each entry of its result comes from one entry of each operand."""
        if step.op != Op.AXPY:
            return bool(is_rule(step.op))
        out, a, b, _ = self.arrays(step)
        count = math.prod(np.broadcast_shapes(out.shape, a.shape, b.shape))
        return out.visits_once() and out.size == count


class _Hoister:
    def __init__(self, builder: Builder, flow: Dependence, hoisted: list[int]) -> None:
        self._builder, self._flow, self._hoisted = builder, flow, hoisted
        self._loop, self._crossing = flow.loop, flow.crossing(hoisted)
        self._feeds = {feed.block: feed for feed in flow.loop.feeds}
        self._base = functools.cache(self._place_block)
        # A kernel's route, and so its bits, may go by the strides within a turn.
        by_turns = self._crossing.union(
            *(flow.homes[k] for k in hoisted if not flow.goes_by_entries(flow.steps[k]))
        )
        #: For each buffer that is hoisted: its address, and the strides of its slots and its turns.
        self._places: dict[int, tuple[Operand, int, int]] = {}
        for buffer in sorted({flow.homes[k][0] for k in hoisted}):
            size, turns = flow.buffers.sizes.item(buffer), flow.loop.turns
            if not flow.depends[buffer]:
                self._places[buffer] = builder.allocate(size), 1, 0
            else:
                scale, pace = (1, size) if size >= NARROW or buffer in by_turns else (turns, 1)
                self._places[buffer] = builder.allocate(size * turns), scale, pace

    def _place_block(self, block: int) -> Operand:
        feed = self._feeds.get(block)
        data, start = (feed.source, feed.start) if feed else (self._loop.body.blocks[block], 0)
        if block == RULE_CONSTANTS or not isinstance(data, np.ndarray):
            return Operand(start) if feed else address(block, 0)
        return moved(
            (self._builder.shared if len(data) >= LARGE else self._builder.constant)(data), start
        )

    def _outside(self, array: Strided, buffer: int) -> tuple[Strided, int]:
        """An operand in the first turn, and how far it moves with each."""
        if buffer in self._places:
            start, scale, pace = self._places[buffer]
            offset = scale * (array.offset - self._flow.buffers.starts.item(buffer))
            strides = tuple(scale * stride for stride in array.strides)
            return Strided(moved(start, offset), array.shape, strides), pace
        if array.block == WORK:  # which nothing writes to
            return Strided(self._builder.number(-0.0), array.shape, (0,) * len(array.shape)), 0
        feed = self._feeds.get(array.block)
        pace = feed.size if feed and feed.moves else 0
        return array._replace(address=moved(self._base(array.block), array.offset)), pace

    def _for_all_turns(self, step: Instruction, parts: list[tuple[Strided, int]]) -> list[Strided]:
        turns, by_entries = self._loop.turns, self._flow.goes_by_entries(step)
        shape = np.broadcast_shapes(
            *(one.shape if by_entries else one.shape[:-2] for one, _ in parts)
        )
        axes = [axis for axis, length in enumerate(shape) if length > 1] or [0]
        arrays = []
        for array, pace in parts:
            if not pace and (array.size == 1 if by_entries else len(array.shape) == 2):
                arrays.append(array)
                continue
            array = (
                array.stretched(shape).along(axes)
                if by_entries
                else array.stretched(shape + array.shape[-2:])
            )
            array = (
                array._replace(pace=pace).in_all(turns)
                if pace
                else array.stretched((turns, *array.shape))
            )
            is_narrow = by_entries and math.prod(shape) < NARROW
            arrays.append(array.along([*range(1, len(array.shape)), 0]) if is_narrow else array)
        return arrays

    def write(self) -> Results:
        builder, flow, line = self._builder, self._flow, self._builder.site
        site_of = functools.cache(lambda site: builder.add_site(self._loop.body.sites[site]))
        for k in self._hoisted:
            step, homes = flow.steps[k], flow.homes[k]
            parts = list(map(self._outside, flow.arrays(step), homes))
            moves = flow.depends[homes[0]]
            arrays = self._for_all_turns(step, parts) if moves else [one for one, _ in parts]
            builder.site = site_of(step.site)
            out, *inputs = map(builder.array, arrays)
            if is_rule(step.op) and step.op != COPY and len(arrays[0].span) > arrays[0].size:
                # A rule's partials are laid out like its result, which must then have no gaps.
                builder.emit(step.op, whole := builder.new_array(arrays[0].shape), *inputs)
                builder.emit(COPY, out, whole)
            else:
                builder.emit(step.op, out, *inputs, flags=step.flags)  # type: ignore[misc]
        builder.site = line
        rows = range(self._loop.states, len(flow.output_homes))
        ready = {k: self._write_rows(k) for k in rows if flow.output_homes[k] in self._places}
        return ready | self._write_rest([k for k in self._loop.results if k not in ready])

    def _write_rows(self, k: int) -> Operand:
        builder, body, turns = self._builder, self._loop.body, self._loop.turns
        first, pace = self._outside(body.array_of(body.outputs[k]), self._flow.output_homes[k])
        rows = builder.operand(first.address, turns, first.size, pace, first.strides[-1])
        start = builder.allocate(turns * first.size)
        builder.emit(COPY, builder.matrix(start, turns, first.size), rows)
        return start

    def _write_rest(self, wanted: list[int]) -> Results:
        loop, body, buffers = self._loop, self._loop.body, self._flow.buffers
        draft = Draft(loop.turns, backwards=loop.backwards, after=body, feeds=loop.feeds)
        shifts = np.zeros(len(buffers.starts) + 1, np.int64)
        for buffer in sorted(self._crossing):
            start, _, pace = self._places[buffer]
            feed = draft.feed(start, buffers.sizes.item(buffer), moves=pace > 0)
            shifts[buffer] = feed - buffers.starts[buffer]
        code = np.delete(body.code, self._hoisted, axis=0)
        operands(code)[:] += shifts[buffers.numbers(operands(code))]
        draft.body.extend(code)
        starts = (first_slot(np.array(body.outputs)) + shifts[self._flow.output_homes]).tolist()
        states = [
            (address(feed.block, 0), starts[k]) for k, feed in enumerate(loop.feeds[: loop.states])
        ]
        rows = list(zip(starts, map(body.length, body.outputs), strict=True))[loop.states :]
        return write_narrowed(self._builder, draft.finish(states, rows), wanted)


def write_hoisted(builder: Builder, flow: Dependence, hoisted: list[int]) -> Results:
    """Append a loose loop, with these instructions of its body before it.

    They are all that depend on nothing, or all that depend on nothing but `MOVES`.
    """
    return _Hoister(builder, flow, hoisted).write()
