"""Turns a linear program round for reverse mode, and makes ordinary code of it."""

import numpy as np
from numba import types

from autodiff.native.compile import everywhere, kernel
from autodiff.tape.format import (
    CODE,
    COLUMNS,
    COPY,
    TRANSPOSED,
    copy_row,
    row,
    write_row,
)
from autodiff.tape.opcodes import FLIPS_B, TRANSPOSES_BY_FLAG
from autodiff.tape.operands import WORK, ZERO, Operand, address, flip, offset_of, placed_at
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape


@kernel(CODE(CODE, types.int64), allocates=True)
def transpose_code(code: np.ndarray, start: int) -> np.ndarray:
    """The code with its linear program, which begins at `start`, reversed and transposed."""
    new = np.empty((len(code), COLUMNS), np.int64)
    for i in range(start):
        copy_row(code, i, new, i)
    for i in range(start, len(code)):
        copy_row(code, len(code) - 1 - (i - start), new, i)
        step = row(new, i)
        step.out, step.a = step.a, step.out
        if FLIPS_B[step.op]:
            step.b = flip(step.b)
        elif TRANSPOSES_BY_FLAG[step.op]:
            step.flags ^= TRANSPOSED
    return new


@everywhere
def embedded(tangent: int, size: int) -> Operand:
    """Where a tangent is, once the tangent block has been put after `size` work slots."""
    return placed_at(tangent, address(WORK, size + offset_of(tangent)))


@kernel(CODE(CODE, types.int64, types.int64, types.int64, types.int64), allocates=True)
def embed_code(code: np.ndarray, start: int, size: int, seeds: int, direction: int) -> np.ndarray:
    """The code with its linear program made ordinary, after a copy of `direction` to its seeds."""
    new = np.empty((len(code) + 1, COLUMNS), np.int64)
    for i in range(len(code)):
        copy_row(code, i, new, i + (i >= start))
    write_row(row(new, start), COPY, 0, 0, embedded(seeds, size), direction, ZERO, ZERO)
    for i in range(start + 1, len(new)):
        step = row(new, i)
        step.out, step.a = embedded(step.out, size), embedded(step.a, size)
        if step.op == Op.LOOP_LINEAR:
            step.op, step.flags = Op.LOOP.value, 0
    return new


def transpose(tape: Tape) -> Tape:
    """The same tape, whose linear program carries cotangents from its output to its inputs."""
    code = transpose_code(tape.code, len(tape.code) - tape.linear_count)
    return tape._replace(code=code, seeds=tape.slopes, slopes=tape.seeds)


def apply_linear(tape: Tape, direction: Operand, *, transposed: bool = False) -> Tape:
    """A tape with one more output: its linear program, or the transpose, times `direction`."""
    start = len(tape.code) - tape.linear_count
    seeds, slopes = (tape.slopes, tape.seeds) if transposed else (tape.seeds, tape.slopes)
    code = transpose_code(tape.code, start) if transposed else tape.code
    code = (
        embed_code(code, start, tape.size, seeds, direction)
        if tape.length(seeds)
        else tape.value_code
    )
    size, outputs = tape.size + tape.tangent_size, (*tape.outputs, embedded(slopes, tape.size))
    return Tape(code, tape.views, tape.blocks, tape.sites, size, tape.inputs, outputs, tape.nested)
