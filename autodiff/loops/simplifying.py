"""All the passes that leave every bit of every result as it is, on a tape and in its loops."""

import dataclasses
import functools
from collections.abc import Collection

import numpy as np

from autodiff.kernels.stepping import run_constant_code
from autodiff.loops.placing import Results, loose_loops, with_loops_replaced, write_loop
from autodiff.passes.linearize import mark_reads
from autodiff.passes.prune import drop_dead_code, drop_unused_slots
from autodiff.passes.share import share_work
from autodiff.tape.builder import Builder
from autodiff.tape.format import ACTIVE_A, ACTIVE_B, ACTIVE_C, COPY, fields, operands
from autodiff.tape.operands import WORK, block_of, offset_of, placed_at, view_number
from autodiff.tape.tape import Loop, Tape


def simplify(tape: Tape) -> Tape:
    shared = share_work(_without_waste(tape), run_constant_code)
    return drop_unused_slots(drop_dead_code(shared))


def _without_waste(tape: Tape) -> Tape:
    """The tape without dead code, and with loops that compute only the results that are read."""
    tape = drop_dead_code(tape)
    while loops := loose_loops(tape):
        read = slots_read(tape, np.full(len(tape.code), ACTIVE_A | ACTIVE_B | ACTIVE_C, np.uint8))
        writers = {}
        for index, loop in loops.items():
            if len(wanted := results_among(tape, index, loop, read)) < len(loop.results):
                writers[index] = functools.partial(write_narrowed, loop=loop, wanted=wanted)
        if not writers:
            break
        tape = drop_dead_code(with_loops_replaced(tape, writers))
    return tape


def slots_read(tape: Tape, which: np.ndarray) -> np.ndarray:
    """Marks for the outputs, and for the operands whose bits `which` has for each instruction."""
    marks = np.zeros(tape.size, np.uint8)
    mark_reads(tape.code, tape.views, which, marks)
    for output in tape.outputs:
        marks[offset_of(output) :][: tape.length(output)] = 1
    return marks


def results_among(tape: Tape, index: int, loop: Loop, marks: np.ndarray) -> list[int]:
    """The outputs of the loop at this position whose results have a marked slot."""
    own = marks[offset_of(fields(tape.code)["out"].item(index)) :]
    return [k for k, part in loop.results.items() if own[part.start : part.stop].any()]


def _without_last_copies(body: Tape) -> Tape:
    """A body whose outputs are not copies of other work slots, but those slots."""
    builder = Builder.after(body)
    builder.extend(body.code)
    for output in body.outputs:
        builder.emit(COPY, placed_at(output, builder.allocate(body.length(output))), output)
    probed = builder.revise(body, builder.take_code())
    for _ in range(2):  # Outputs are often pieces of a copy of several pieces.
        probed = share_work(probed, run_constant_code)
    sources = fields(probed.code)["a"][len(body.code) :].tolist()
    outputs = [
        new if block_of(new) == WORK and view_number(new) == view_number(old) else old
        for new, old in zip(sources, body.outputs, strict=True)
    ]
    return probed._replace(outputs=tuple(outputs))


def narrowed(loop: Loop, wanted: Collection[int]) -> tuple[Loop, list[int]]:
    """A loop that gives these results alone, and the old number of each of its outputs."""
    finals, rows = ([k for k in wanted if (k < loop.states) == is_it] for is_it in (True, False))
    states, whole = finals, _without_last_copies(loop.body)
    while True:
        body = simplify(whole._replace(outputs=tuple(whole.outputs[k] for k in (*states, *rows))))
        read = set(np.unique(block_of(operands(body.code))).tolist())
        more = [k for k in range(loop.states) if k not in states and loop.feeds[k].block in read]
        if not more:
            break
        states = states + more
    feeds = [loop.feeds[k] for k in states]
    feeds += [feed for feed in loop.feeds[loop.states :] if feed.block in read]
    unused = {feed.block for feed in loop.feeds} - {feed.block for feed in feeds}
    blocks = tuple(0 if k in unused else block for k, block in enumerate(body.blocks))
    body = body._replace(blocks=blocks)
    changes = {"feeds": tuple(feeds), "states": len(states), "finals": len(finals)}
    return dataclasses.replace(loop, body=body, **changes), [*states, *rows]  # type: ignore[arg-type]


def write_narrowed(builder: Builder, loop: Loop, wanted: Collection[int]) -> Results:
    """Append a loose loop, simplified, for these of its results."""
    if not wanted:
        return {}
    loop, numbers = narrowed(loop, wanted)
    return {numbers[k]: start for k, start in write_loop(builder, loop).items()}
