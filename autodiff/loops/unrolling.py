"""Writes every turn of a tape's loops out, which is what defines their meaning."""

import functools

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.loops.placing import Results, loose_loops, with_loops_replaced
from autodiff.passes.splice import splice
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, INSTRUCTION_BYTES, operands
from autodiff.tape.limits import current_limits
from autodiff.tape.loop import Feed
from autodiff.tape.operands import (
    WORK,
    ZERO,
    Operand,
    block_of,
    moved,
)
from autodiff.tape.tape import Loop, Tape


def unrolled(tape: Tape) -> Tape:
    """The same results, bit for bit, from a tape without loops. It has no linear program."""
    loops = loose_loops(tape)
    writers = {k: functools.partial(_write_turns, loop=loop) for k, loop in loops.items()}
    return with_loops_replaced(tape, writers) if loops else tape


def _require_room(turns: int, body: Tape) -> None:
    needed = turns * (INSTRUCTION_BYTES * len(body.code) + 8 * body.size)
    if needed > current_limits.get().tape_bytes:
        raise TapeLimitError(
            f"This needs every turn of a loop on the tape, which takes {needed} bytes. Raise the "
            f"limit: with autodiff.limits(tape_bytes={2 * needed}): ..."
        )


def source_of(builder: Builder, feed: Feed, turns: int) -> Operand:
    """The address of a loose feed's first slot. Constants are added to the tape for it."""
    if isinstance(feed.source, np.ndarray):
        return builder.constant(feed.source[feed.start :][: feed.extent(turns)])
    return Operand(feed.start)


def _write_turns(builder: Builder, loop: Loop) -> Results:
    """Each turn has slots of its own: the states as it finds them, and then the body's."""
    body, turns, states = unrolled(loop.body), loop.turns, loop.feeds[: loop.states]
    _require_room(turns, body)
    own = {feed.block: builder.allocate(feed.size) for feed in states}
    carried = sum(feed.size for feed in states)
    live, paces = {}, np.zeros(len(body.blocks), np.int64)
    for feed in loop.feeds:
        start, pace = source_of(builder, feed, turns), feed.size * feed.moves
        if feed.block in own:
            builder.copy(own[feed.block], start, feed.size)
        elif loop.backwards:
            start, pace = moved(start, pace * (turns - 1)), -pace
        live[feed.block], paces[feed.block] = own.get(feed.block, start), pace
    paces[[WORK, *own]] = size = carried + body.size

    earlier = builder.take_code()
    outputs = splice(builder, body, ZERO, live)
    for feed, output in zip(states, outputs, strict=False):
        builder.copy(moved(own[feed.block], size), output, feed.size)
    builder.allocate((turns - 1) * size + carried)
    first_turn = builder.take_code()
    steps = np.zeros_like(first_turn)
    operands(steps)[: len(body.code)] = paces[block_of(operands(body.code))]
    operands(steps)[len(body.code) :, :2] = size
    builder.extend(earlier)
    builder.extend(first_turn + steps * np.arange(turns)[:, None, None])

    results = {k: moved(own[states[k].block], turns * size) for k in range(loop.finals)}
    last, pace = ((turns - 1) * size, -size) if loop.backwards else (0, size)
    for k in range(loop.states, len(outputs)):
        length = body.length(body.outputs[k])
        results[k] = builder.allocate(turns * length)
        rows = builder.operand(moved(outputs[k], last), turns, length, pace, 1)
        builder.emit(COPY, builder.matrix(results[k], turns, length), rows)
    return results
