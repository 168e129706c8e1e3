"""Regions: code that is run for a number of *turns*, on operands that move with each.

A region is a REPEAT instruction and the *body* that follows it. The operand `a` of the REPEAT has a
row for each turn, and a column for each instruction of the body. Its `out` is the region's *local*
slots, which are blank as each turn begins and hold nothing once it is over. Any other slot begins a
new life with a CLEAR, and those stand first in a body.

Regions do not nest. Only one of a single turn may hold a guard or call Python. If a tape has any
region, they hold all of its value code, and no slot but those of x is used before it is cleared.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autodiff.native.compile import helper
from autodiff.tape.footprint import view_of
from autodiff.tape.format import fields, instruction
from autodiff.tape.operands import WORK, block_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape


class Region(NamedTuple):
    turns: int
    body: range  # of instructions
    local: range  # of work slots


def regions_of(tape: Tape) -> Iterator[Region]:
    for index in np.flatnonzero(fields(tape.code)["op"] == Op.REPEAT).tolist():
        step = instruction(tape.code, index)
        turns, length = tape.array_of(step.a).shape
        local = tape.array_of(step.out).span if block_of(step.out) == WORK else range(0)
        yield Region(turns, range(index + 1, index + 1 + length), local)


@helper
def follow_regions(views: np.ndarray, step: Any, index: int, turns: int, end: int) -> tuple:
    """How often an instruction runs, and where its region ends, from those of the one before."""
    if step.op == Op.REPEAT:
        turns, length, _, _ = view_of(views, step.a)
        return turns, index + 1 + length
    return turns if index < end else 1, end
