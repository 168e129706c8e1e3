"""Runs a loop: its body, which is a program of its own, once for each turn.

A loop has a frame within its caller's. That holds the body's frame and a second work block. Turns
use the two in alternation, so a state is read where the turn before wrote it. Where a second block
would be large, the states are copied out of the first instead. All that a loop remembers is in that
frame, so its turns can be run a few at a time.
"""

from typing import Any

from numba import types

from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.structs import (
    LOOP_RESULT,
    FeedStruct,
    OutputStruct,
    feed_at,
    library_at,
    loop_at,
    output_at,
    program_at,
)
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import call, floats_at, integers_at
from autodiff.tape.operands import WORK

_FEED_BYTES, _OUTPUT_BYTES = (DOUBLE * len(one._fields) for one in (FeedStruct, OutputStruct))


@helper
def _copy(source: int, target: int, count: int) -> None:
    numbers, copies = floats_at(source), floats_at(target)
    for i in range(count):
        copies[i] = numbers[i]


@helper
def _begin(loop: Any, frame: int, sources: tuple) -> None:
    body, blocks = program_at(loop.body), integers_at(frame)
    for block in range(body.block_count):
        blocks[block] = integers_at(body.blocks)[block]
    for k in range(loop.feed_count):
        feed = feed_at(loop.feeds + k * _FEED_BYTES)
        blocks[feed.block] = sources[feed.source] + feed.start


@helper
def _turn(loop: Any, frame: int, out: int, turn: int) -> None:
    body, blocks = program_at(loop.body), integers_at(frame)
    blocks[WORK] = work = frame + (loop.second_work if turn & 1 else body.work_offset)
    fill(work, loop.blank_count, -0.0)
    call(library_at(body.library).evaluate, loop.body, frame, 0, body.value_count)
    for k in range(loop.state_count, loop.output_count):
        row = output_at(loop.outputs + k * _OUTPUT_BYTES)
        _copy(work + row.offset, out + row.start + turn * row.pace, row.size)
    for k in range(loop.feed_count):
        feed = feed_at(loop.feeds + k * _FEED_BYTES)
        if k < loop.state_count:
            state = output_at(loop.outputs + k * _OUTPUT_BYTES)
            if state.copy:
                _copy(work + state.offset, frame + state.copy, state.size)
            blocks[feed.block] = frame + state.copy if state.copy else work + state.offset
        else:
            blocks[feed.block] += feed.pace


@c_kernel(types.int64(*[types.int64] * 9))
def run_turns(
    address: int, machine: int, frame: int, out: int, a: int, b: int, c: int, first: int, stop: int
) -> int:
    """Run the turns from `first` of the `LoopStruct` at `address`, counted as they are run.

    They are interpreted if `machine` is 0. The two tiers leave the frame alike, so either can go on
    where the other stopped.
    """
    loop = loop_at(address)
    if first == 0:
        _begin(loop, frame, (a, b, c, 0))
    if machine:
        integers_at(frame)[LOOP_RESULT] = out
        call(machine, loop.body, frame, first, stop)
    else:
        for turn in range(first, stop):
            _turn(loop, frame, out, turn)
    for k in range(loop.final_count if stop == loop.turns else 0):
        state = integers_at(frame)[feed_at(loop.feeds + k * _FEED_BYTES).block]
        final = output_at(loop.outputs + k * _OUTPUT_BYTES)
        _copy(state, out + final.start, final.size)
    return 0
