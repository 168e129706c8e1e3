"""How instructions are encoded.

An instruction is ``out = op(a, b, c)`` for a rule, whose operands broadcast as in NumPy, and for
most structural operations. One that is linear in `a` adds to its result: ``out += op(a, b, c)``.
Work slots start at -0.0, which adds to anything without changing it.

An operand may be a *stack* of matrices, which are its *layers*. The instruction then runs on each
layer in turn. All its stacks have one shape, and a plain matrix stands for every layer.

**A slot is never written again once it has been read.** So every tape can be differentiated, a
derivative's own tape included. Only the last pass, which tiles a tape, gives a slot a second life.
It writes *regions*, as `autodiff.tape.regions` describes.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import helper
from autodiff.native.memory import struct_viewer
from autodiff.rules import OPCODE
from autodiff.tape.operands import Operand

COPY, INDEX = OPCODE["positive"], OPCODE["index"]

#: From this order on, matrices go to BLAS and LAPACK.
LARGE_ORDER = 128

# An instruction's flags.
TRANSPOSED = 1  # the transpose of the linear operation: a scatter, a sum from the right, ...
STRONG = 2  # "strong zeros": zero times infinity or NaN is zero, as it always is in AXPY
ON_THE_LEFT = 4  # MATMUL is b @ a
DEFERRED = 8  # a GUARD for many turns of a loop, and so out of the order in which `f` branched

# The operands of an instruction that have a tangent, as bits.
ACTIVE_A, ACTIVE_B, ACTIVE_C = 1, 2, 4


class Instruction(NamedTuple):
    op: int
    flags: int
    site: int  # its place in the tape's table of the user's lines
    out: Operand
    a: Operand
    b: Operand
    c: Operand


#: In Python, code is an array of this many integers a row. `fields` names them.
COLUMNS = 5
_FORMATS = "hhiqqqq"
INSTRUCTION = np.dtype(list(zip(Instruction._fields, _FORMATS, strict=True)), align=True)
pack_instruction = struct.Struct("=" + _FORMATS).pack
instruction_at = struct_viewer(INSTRUCTION)
INSTRUCTION_BYTES = INSTRUCTION.itemsize

#: A view is a row of: rows, columns, the stride of each, and then these. Its `STACK` is 0, or the
#: number of a view of one row, whose columns are the innermost axis of the stack. That view may
#: have a stack in turn. `LAYERS` is the product of those axes, and `PACE` is `Strided.pace`.
LAYERS, STACK, PACE = 4, 5, 6
VIEW_COLUMNS = 7
VIEW = struct.Struct(f"={VIEW_COLUMNS}q")

CODE = VIEWS = types.int64[:, ::1]


def fields(code: np.ndarray) -> np.ndarray:
    """The same memory as a structured array with named fields."""
    return code.reshape(-1).view(INSTRUCTION)


def view_table(packed: Any) -> np.ndarray:
    """The views that are packed in a buffer."""
    return np.frombuffer(packed, np.int64).reshape(-1, VIEW_COLUMNS)


def instruction(code: np.ndarray, index: int) -> Instruction:
    return Instruction(*fields(code)[index].item())


def instructions(code: np.ndarray) -> Iterator[Instruction]:
    return map(Instruction._make, fields(code).tolist())


def operands(code: np.ndarray) -> np.ndarray:
    """The same memory as rows of ``out, a, b, c``."""
    return code[:, 1:]


@helper
def row(code: np.ndarray, index: int) -> Any:
    """One instruction, to read or to write."""
    return instruction_at(np.int64(code.ctypes.data) + index * INSTRUCTION_BYTES)


@helper
def write_row(
    target: Any, op: int, flags: int, site: int, out: int, a: int, b: int, c: int
) -> None:
    target.op, target.flags, target.site = op, flags, site
    target.out, target.a, target.b, target.c = out, a, b, c


@helper
def copy_row(source: np.ndarray, i: int, target: np.ndarray, j: int) -> None:
    for column in range(COLUMNS):
        target[j, column] = source[i, column]
