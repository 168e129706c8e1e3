"""Turns a linear program round for reverse mode, and makes ordinary code of it."""

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.tape.format import (
    CODE,
    COLUMNS,
    COPY,
    TO_TANGENT,
    TRANSPOSED,
    VIEW_SHIFT,
    copy_row,
    row,
    write,
)
from autodiff.tape.operands import ZERO
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape


@kernel(CODE(CODE, types.int64), allocates=True)
def transpose_code(code: np.ndarray, start: int) -> np.ndarray:
    new = np.empty((len(code), COLUMNS), np.int64)
    for i in range(start):
        copy_row(code, i, new, i)
    for i in range(start, len(code)):
        copy_row(code, len(code) - 1 - (i - start), new, i)
        step = row(new, i)
        step.out, step.a = step.a, step.out
        if step.op == Op.MATMUL:
            step.b ^= 1 << VIEW_SHIFT if step.b >> VIEW_SHIFT else 0
        elif step.op != Op.AXPY:
            step.flags ^= TRANSPOSED
    return new


@kernel(CODE(CODE, types.int64, types.int64, types.int64, types.int64), allocates=True)
def embed_code(code: np.ndarray, start: int, shift: int, seeds: int, direction: int) -> np.ndarray:
    new = np.empty((len(code) + 1, COLUMNS), np.int64)
    for i in range(len(code)):
        copy_row(code, i, new, i + (i >= start))
    write(row(new, start), COPY, 0, 0, seeds + shift, direction, ZERO, ZERO)
    for i in range(start + 1, len(new)):
        row(new, i).out += shift
        row(new, i).a += shift
    return new


def transpose(tape: Tape) -> Tape:
    """The same tape, whose linear program carries cotangents from its output to its inputs."""
    code = transpose_code(tape.code, len(tape.code) - tape.linear_count)
    return tape._replace(code=code, seeds=tape.slopes, slopes=tape.seeds)


def apply_linear(tape: Tape, direction: int, *, transposed: bool = False) -> Tape:
    """A tape with one more output: its linear program, or the transpose, times `direction`."""
    shift, start = tape.size - TO_TANGENT, len(tape.code) - tape.linear_count
    seeds, slopes = (tape.slopes, tape.seeds) if transposed else (tape.seeds, tape.slopes)
    code = transpose_code(tape.code, start) if transposed else tape.code
    code = (
        embed_code(code, start, shift, seeds, direction) if tape.length(seeds) else tape.value_code
    )
    size, outputs = tape.size + tape.tangent_size, (*tape.outputs, slopes + shift)
    return Tape(code, tape.views, tape.blocks, tape.sites, size, tape.inputs, outputs, tape.nested)
