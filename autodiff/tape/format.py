"""How instructions and their operands are encoded.

Memory is doubles in numbered *blocks*. An *operand* is one integer that packs a view, a block and
an offset. A *view* is a row of the tape's table: rows, columns, and the stride of each. View 0 is
a scalar, so a scalar operand is also the *address* of a *slot*. Views ``2k`` and ``2k + 1`` are
each other's transpose.

An instruction is ``out = op(a, b, c)`` for a rule, whose operands broadcast as in NumPy, or
``out += op(a; b, c)`` for a linear operation. Work slots start at -0.0, which adds to anything
without changing it. **A slot is never written again once it has been read.** So every tape can be
differentiated, a derivative's own tape included.
"""

import enum
import struct
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from autodiff.native.compile import helper
from autodiff.native.memory import operation, record_viewer
from autodiff.rules import OPCODE
from autodiff.rules.templates import CONSTANTS

BLOCK_SHIFT, VIEW_SHIFT = 32, 44
MAX_SLOTS, MAX_BLOCKS, MAX_VIEWS = 1 << BLOCK_SHIFT, 1 << (VIEW_SHIFT - BLOCK_SHIFT), 1 << 19
OFFSET_MASK, ADDRESS_MASK = MAX_SLOTS - 1, (1 << VIEW_SHIFT) - 1

# The blocks that every tape has. Live arguments follow them, and then large constants.
WORK = 0  # x comes first, and then whatever is computed
TANGENT = 1  # the partials of work slots, while they are a linear program of their own
RULE_CONSTANTS = 2
LITERALS = 3  # the recording's small constants
DIRECTION = 4  # the vector of a product with a derivative
FIXED_BLOCKS = 5

#: A rule's opcode is its place in `autodiff.rules.RULES`. The others follow.
COPY, INDEX = OPCODE["positive"], OPCODE["index"]
FIRST_STRUCTURAL = 1000


class Op(enum.IntEnum):
    """The operations that are not elementwise rules."""

    # Linear in `a`, and added to `out`.
    AXPY = FIRST_STRUCTURAL  # a * b, all three broadcast; where `out` is, this is a sum
    MATMUL = enum.auto()  # a @ b
    GATHER = enum.auto()  # a[b], where b holds the bits of integers
    CUMSUM = enum.auto()  # along each row
    SOLVE_LOWER = (
        enum.auto()
    )  # inv(b) @ a; `a` and `out` are contiguous, and nothing else writes out
    SOLVE = enum.auto()  # the same for a general b, whose LU is c
    CHOLESKY_TANGENT = enum.auto()  # of the factor b, for the change a; nothing else writes out
    CALL_LINEAR = enum.auto()  # the site's linear map in Python, at the point b
    # Assigned to `out`.
    GUARD = enum.auto()  # stops the replay unless a has the bits of b
    CALL = enum.auto()  # the site's function in Python
    CHOLESKY = enum.auto()  # the factor, and then whether it failed
    LU = enum.auto()  # the factors by columns, the row swaps, and then whether it is singular
    LOGDET = enum.auto()  # log |det a|, from its LU in c
    EIGH = enum.auto()  # eigenvalues, eigenvectors by columns, and then whether it failed
    SVD = enum.auto()  # for a tall a: s, U and V.T by columns, and then whether it failed
    ARGSORT = enum.auto()  # of each row, stable, with NaN last


LAST_LINEAR = Op.CALL_LINEAR.value
LARGEST_CHOLESKY_TANGENT = 80  # since its scratch space is on the stack

# An instruction's flags.
TRANSPOSED = 1  # the transpose of the linear operation: a scatter, a sum from the right, ...
STRONG = 2  # zero times anything is zero, as it always is in AXPY
ON_THE_LEFT = 4  # MATMUL is b @ a

# The operands of an instruction that have a tangent, as bits.
ACTIVE_A, ACTIVE_B = 1, 2
#: Added to a work operand, this gives the operand of its tangent.
TO_TANGENT = TANGENT << BLOCK_SHIFT


class Instruction(NamedTuple):
    op: int
    flags: int
    site: int
    out: int
    a: int
    b: int
    c: int


#: In Python, code is an array of this many integers a row. `fields` names them.
COLUMNS = 5
_FORMATS = "hhiqqqq"
INSTRUCTION = np.dtype(list(zip(Instruction._fields, _FORMATS, strict=True)), align=True)
pack_instruction = struct.Struct("=" + _FORMATS).pack
pack_view = struct.Struct("=4q").pack
instruction_at = record_viewer(INSTRUCTION)
INSTRUCTION_BYTES = INSTRUCTION.itemsize

CODE = VIEWS = types.int64[:, ::1]

#: The address just past the rules' constants, which their references count back from.
CONSTANTS_END = (RULE_CONSTANTS << BLOCK_SHIFT) + len(CONSTANTS)
ZERO, ONE = CONSTANTS_END - 1, CONSTANTS_END - 2


def fields(code: np.ndarray) -> np.ndarray:
    """The same memory as records with named fields."""
    return code.reshape(-1).view(INSTRUCTION)


def operands(code: np.ndarray) -> np.ndarray:
    """The same memory as rows of ``out, a, b, c``."""
    return code[:, 1:]


def address(block: int, offset: int = 0) -> int:
    return (block << BLOCK_SHIFT) + offset


@helper
def row(code: np.ndarray, index: int) -> Any:
    """One instruction, to read or to write."""
    return instruction_at(np.int64(code.ctypes.data) + index * INSTRUCTION_BYTES)


@operation(types.int64, types.int64)
def block_of(builder: ir.IRBuilder, operand: ir.Value) -> ir.Value:
    bits = builder.lshr(operand, operand.type(BLOCK_SHIFT))
    return builder.and_(bits, operand.type(MAX_BLOCKS - 1))


def flip(operand: int) -> int:
    """The transpose of an operand."""
    return operand ^ (1 << VIEW_SHIFT) if operand >> VIEW_SHIFT else operand


def block_number(operand: Any) -> Any:
    """`block_of` for Python, and for arrays of operands."""
    return (operand >> BLOCK_SHIFT) & (MAX_BLOCKS - 1)


@helper
def write(target: Any, op: int, flags: int, site: int, out: int, a: int, b: int, c: int) -> None:
    target.op, target.flags, target.site = op, flags, site
    target.out, target.a, target.b, target.c = out, a, b, c


@helper
def copy_row(source: np.ndarray, i: int, target: np.ndarray, j: int) -> None:
    for column in range(COLUMNS):
        target[j, column] = source[i, column]
