"""Makes a tape's loops show the largest number that any of their turns computes."""

import dataclasses
import functools

import numpy as np

from autodiff.loops.placing import Results, loose_loops, with_loops_replaced, write_loop
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.loop import Feed
from autodiff.tape.operands import ZERO, address
from autodiff.tape.operations import Op
from autodiff.tape.tape import Loop, Tape


def with_largest_numbers(tape: Tape) -> Tape:
    """The same results. For each loop, one more work slot has the largest finite magnitude in it.

    That takes no memory for each turn, as unrolling would.
    """
    writers = {k: functools.partial(_write, loop=loop) for k, loop in loose_loops(tape).items()}
    return with_loops_replaced(tape, writers) if writers else tape


def _write(outer: Builder, loop: Loop) -> Results:
    """The loop with one more state, which comes first."""
    body = with_largest_numbers(loop.body)
    builder = Builder.after(body)
    builder.extend(body.code)
    work, block = builder.vector(0, body.size), builder.add_block(1)
    sizes, are_finite, finite = (builder.new_array((1, body.size)) for _ in range(3))
    in_turn, so_far = builder.allocate(1), builder.allocate(1)
    builder.emit(OPCODE["absolute"], sizes, work)
    builder.emit(OPCODE["isfinite"], are_finite, work)
    builder.emit(OPCODE["where"], finite, are_finite, sizes, ZERO)
    builder.emit(Op.ROW_MAXIMUM, in_turn, finite)
    builder.emit(OPCODE["maximum"], so_far, in_turn, address(block, 0))
    body = builder.revise(body, builder.take_code())._replace(outputs=(so_far, *body.outputs))
    feeds = (Feed(block, np.zeros(1), 0, 1), *loop.feeds)
    watched = dataclasses.replace(
        loop, body=body, feeds=feeds, states=loop.states + 1, finals=loop.finals + 1
    )
    return {k - 1: start for k, start in write_loop(outer, watched).items() if k}
