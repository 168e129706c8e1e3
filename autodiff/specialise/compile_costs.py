"""Rough nanoseconds to compile. They follow from the tape alone."""

import collections
import math

import numpy as np

from autodiff.specialise.decoding import Form, decode
from autodiff.specialise.lengths import in_registers_if_small, length_of
from autodiff.tape.format import fields, operands
from autodiff.tape.operands import MAX_BLOCKS, is_scalar, view_number
from autodiff.tape.tape import Loop, Tape

#: Code that would take longer than this is always interpreted.
LONGEST_COMPILE = 4e9
#: For anything at all, and for a scalar instruction.
FIXED, SCALAR = 1e7, 6e4
#: For a length of 1 on small arrays, for an instruction of a fused loop, and for a call.
_SMALL, _VECTOR, _CALL = 1.7e5, 1.5e6, 2e5


def cost_of_values(tape: Tape) -> float:
    """For its value instructions, with their loops."""
    code = tape.value_code
    if SCALAR * len(code) > LONGEST_COMPILE:
        return math.inf
    others = np.flatnonzero(~is_scalar(operands(code)).all(axis=1))
    kinds = np.column_stack([fields(code)["op"][others], view_number(operands(code)[others])])
    keys = list(map(tuple, kinds.tolist()))
    examples, cost = dict(zip(keys, others.tolist(), strict=True)), SCALAR * (len(code) - len(keys))
    for key, count in collections.Counter(keys).items():
        step = in_registers_if_small(tape, *decode(tape, examples[key], examples[key] + 1))
        if step.form is Form.SMALL:
            cost += count * _SMALL * (1 + length_of(step))
        else:
            cost += count * (_VECTOR if step.form is Form.LOOP else _CALL)
        if cost > LONGEST_COMPILE:
            return math.inf
    return cost + sum(cost_of_turns(loop) for index, loop in tape.loops() if index < len(code))


def cost_of_turns(loop: Loop) -> float:
    body = loop.body
    if len(body.blocks) + len(body.outputs) > MAX_BLOCKS:  # each row is written as a block
        return math.inf
    return _VECTOR * (2 + len(body.outputs)) + cost_of_values(body)
