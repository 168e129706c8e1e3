"""Which kind of machine code a program's dual numbers get, if any, and how long it will be."""

import math
from typing import NamedTuple

import numpy as np

from autodiff.kernels.program import lane_width
from autodiff.native.ir_values import WIDTH
from autodiff.tape.format import Instruction, instructions, operands
from autodiff.tape.operands import is_scalar, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: A step on arrays is written term by term if that takes no more vectors than this.
MOST_UNROLLED = 24
#: With more partials than this, a scalar's do not stay in registers, and flags save more in an
#: array than a loop does.
WIDEST = 16
#: Terms that are worth compiling for arrays, and for wide or repeated sweeps.
_MOST_TERMS = 4000


class SweepPlan(NamedTuple):
    length: int  # in terms, each of which takes about as long to compile as a scalar instruction
    is_known: bool = False  # whether each sweep has code of its own


def weighs_seeds(tape: Tape, step: Instruction) -> bool:
    """Whether it is a weighted sum of seeds, which takes each at most once."""
    if step.op != Op.AXPY or not is_scalar(step.out):
        return False
    source, weights = tape.array_of(step.a), tape.array_of(step.b)
    start = offset_of(tape.seeds)
    is_inside = start <= source.span.start and source.span.stop <= start + tape.length(tape.seeds)
    return (
        is_inside
        and source.stretched(np.broadcast_shapes(source.shape, weights.shape)).visits_once()
    )


def plan_sweeps(tape: Tape, chunk: int) -> SweepPlan:
    """A length of 0 means that they are left to the interpreter."""
    code, seeds = tape.linear_code, tape.length(tape.seeds)
    if not (chunk and len(code) and seeds):
        return SweepPlan(0)
    is_array = ~is_scalar(operands(code)).all(axis=1)
    arrays, sweeps = int(np.count_nonzero(is_array)), math.ceil(seeds / chunk)
    scalars = (len(code) - arrays) * max(lane_width(chunk) // WIDTH, 1)
    is_narrow = lane_width(chunk) <= WIDEST
    length = scalars + arrays * MOST_UNROLLED
    if sweeps == 1 and is_narrow and length - scalars <= _MOST_TERMS:
        return SweepPlan(length, True)
    # A gradient that is scalars and sums of seeds has no arrays for flags to thin out.
    length = sweeps * (length + 1 + chunk // WIDTH)
    is_small = length <= _MOST_TERMS and tape.length(tape.slopes) == 1
    if is_small and all(weighs_seeds(tape, step) for step in instructions(code[is_array])):
        return SweepPlan(length, True)
    return SweepPlan(scalars if is_narrow else 0)
