"""Puts a loose loop on a tape, and takes one off it again."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from autodiff.tape.builder import Builder
from autodiff.tape.format import Instruction, instruction
from autodiff.tape.loop import FROM_A, FROM_C, OUTSIDE, Feed
from autodiff.tape.operands import (
    LITERALS,
    ZERO,
    Operand,
    block_of,
    first_slot,
    moved,
    offset_of,
)
from autodiff.tape.operations import Op
from autodiff.tape.tape import Loop, Tape

#: The address of each result of a loop, by the number of its output.
Results = dict[int, Operand]


def is_outside(feed: Feed) -> bool:
    return not feed.is_constant and feed.source == OUTSIDE


def loosened(loop: Loop, step: Instruction) -> Loop:
    """The loop of this instruction, with addresses for its feeds."""
    sources = step.a, step.b, step.c

    def loose(feed: Feed) -> Feed:
        if isinstance(feed.source, np.ndarray):
            return feed
        return feed._replace(source=OUTSIDE, start=first_slot(sources[feed.source]) + feed.start)

    return dataclasses.replace(loop, feeds=tuple(map(loose, loop.feeds)))


def results_at(loop: Loop, out: Operand) -> Results:
    return {k: moved(first_slot(out), part.start) for k, part in loop.results.items()}


def _stretches(feeds: Sequence[Feed], turns: int) -> list[range]:
    """The addresses that they read, in as few ranges as have no gap. The longest is the last."""
    found: list[range] = []
    for feed in sorted(feeds, key=lambda feed: feed.start):
        stop = feed.start + feed.extent(turns)
        if found and feed.start <= found[-1].stop:
            found[-1] = range(found[-1].start, max(stop, found[-1].stop))
        else:
            found.append(range(feed.start, stop))
    return sorted(found, key=len)


def _side_by_side(builder: Builder, stretches: Sequence[range]) -> Operand:
    size = sum(map(len, stretches))
    if len(stretches) < 2:
        return builder.vector(stretches[0].start, size) if stretches else ZERO
    place = start = builder.allocate(size)
    for one in stretches:
        builder.copy(place, one.start, len(one))
        place = moved(place, len(one))
    return builder.vector(start, size)


def _with_own_constants(builder: Builder, feed: Feed, turns: int) -> Feed:
    """A feed of the tape's constants holds them itself, and so takes up no operand."""
    if not is_outside(feed):
        return feed
    data, start = builder.blocks[block_of(feed.start)], offset_of(feed.start)
    if block_of(feed.start) == LITERALS:  # which are still growing
        data, start = (
            np.frombuffer(builder.literals, count=feed.extent(turns), offset=8 * start).copy(),
            0,
        )
    return feed._replace(source=data, start=start) if isinstance(data, np.ndarray) else feed


def fed(builder: Builder, loop: Loop, first: int = FROM_A) -> tuple[Loop, list[Operand]]:
    """A loose loop as an instruction has it, and that one's operands from number `first` on.

    The longest stretches are read in place, and the others are copied into the first operand.
    """

    feeds = [_with_own_constants(builder, feed, loop.turns) for feed in loop.feeds]
    stretches = _stretches(list(filter(is_outside, feeds)), loop.turns)
    copied = max(len(stretches) - (FROM_C - first), 0)
    groups = [stretches[:copied], *([one] for one in stretches[copied:])]
    places = []  # each stretch, with its operand and its place in that
    for source, group in enumerate(groups, first):
        starts = np.cumsum([0, *map(len, group)]).tolist()
        places += [(one, source, start) for one, start in zip(group, starts, strict=False)]

    def placed(feed: Feed) -> Feed:
        stretch, source, start = next(place for place in places if feed.start in place[0])
        return feed._replace(source=source, start=start + feed.start - stretch.start)

    feeds = [placed(feed) if is_outside(feed) else feed for feed in feeds]
    operands = [_side_by_side(builder, group) for group in groups]
    return dataclasses.replace(loop, feeds=tuple(feeds)), operands


def write_loop(builder: Builder, loop: Loop) -> Results:
    """Append a loose loop, on the builder's present line."""
    loop, operands = fed(builder, loop)
    line, out = builder.site, builder.allocate(loop.size)
    builder.site = builder.add_site(builder.sites[line]._replace(loop=loop))
    builder.emit(Op.LOOP, builder.vector(out, loop.size), *operands)
    builder.site = line
    return results_at(loop, out)


def with_loops_replaced(
    tape: Tape, writers: Mapping[int, Callable[[Builder], Mapping[int, Operand]]]
) -> Tape:
    """The tape with other code for the loops at some positions.

    Each writer appends that code, and tells where those of the loop's results are that are needed.
    """
    builder, done = Builder.after(tape), 0
    for index, write in sorted(writers.items()):
        builder.extend(tape.code[done:index])
        step, done = instruction(tape.code, index), index + 1
        loop = (site := tape.sites[step.site]).loop
        assert loop is not None
        builder.site = builder.add_site(site._replace(loop=None))
        old, parts = results_at(loop, step.out), loop.results
        for k, start in write(builder).items():
            builder.copy(old[k], start, len(parts[k]))
    builder.extend(tape.code[done:])
    return builder.revise(tape, builder.take_code())


def loose_loops(tape: Tape) -> dict[int, Loop]:
    """The loops among its value instructions, by position."""
    count = len(tape.value_code)
    return {k: loosened(loop, instruction(tape.code, k)) for k, loop in tape.loops() if k < count}
