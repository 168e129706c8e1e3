"""Instructions, decoded for the specialiser."""

import enum
import functools
from typing import NamedTuple

import numpy as np

from autodiff.native.ir_values import WIDTH
from autodiff.tape.format import ON_THE_LEFT, TRANSPOSED, fields
from autodiff.tape.opcodes import ACCUMULATES, ENTRIES, is_inline_rule
from autodiff.tape.operands import is_scalar
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided
from autodiff.tape.tape import Tape


class Form(enum.Enum):
    SCALAR = enum.auto()
    SMALL = enum.auto()  # on arrays that fit a few registers; `lengths.py` chooses those
    LOOP = enum.auto()
    CALL = enum.auto()  # of the interpreter


class Step(NamedTuple):
    index: int  # type: ignore[assignment]
    form: Form
    op: int
    flags: int
    shape: Shape  # of its loops, which its operands have too, but for lanes and what is indexed
    out: Strided
    inputs: tuple[Strided, ...]

    @property
    def accumulates(self) -> bool:
        return bool(ACCUMULATES[self.op])

    @property
    def scatters(self) -> bool:
        return self.op == Op.GATHER and bool(self.flags & TRANSPOSED)

    @property
    def gathers(self) -> bool:
        return self.op == Op.GATHER and not self.flags & TRANSPOSED

    @property
    def is_sum(self) -> bool:
        """Whether its loop adds each row up."""
        return self.op == Op.LANE_SUMS or (self.op == Op.AXPY and not self.out.strides[-1])

    @property
    def factors(self) -> tuple[Strided, Strided]:
        """Of a product of matrices, the left and the right."""
        a, b = self.inputs[:2]
        return (b, a) if self.flags & ON_THE_LEFT else (a, b)

    @property
    def is_dots(self) -> bool:
        """Whether it is a product whose kernel sums by lanes, and not in one chain."""
        if self.op != Op.MATMUL or min(self.out.shape[-2:]) > 1:
            return False
        left, right = self.factors
        return left.strides[-1] == right.strides[-2] == 1 and left.shape[-1] > WIDTH // 2


#: The opcodes that become machine code, with their arities. For others it calls the interpreter.
_ARITY = {
    opcode: entry.arity
    for opcode, entry in enumerate(ENTRIES)
    if is_inline_rule(opcode) or opcode in (Op.AXPY, Op.LANE_SUMS, Op.GATHER, Op.GUARD)
}


def _as_loops(op: int, parts: list[Strided]) -> tuple[Shape, list[Strided]]:
    """The shape of an instruction's loops, and its operands along them."""
    if op in (Op.GATHER, Op.LANE_SUMS):  # the rows of some operands have lengths of their own
        shape = max((part.shape for part in parts), key=len)[:-1] + parts[2].shape[-1:]
        parts = [part.stretched(shape[:-1] + part.shape[-1:]) for part in parts]
    else:
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        parts = [part.stretched(shape) for part in parts]
    inner = len(shape) - (2 if shape[-1] == 1 else 1)  # the interpreter takes a column as a row
    axes = [axis for axis in range(inner) if shape[axis] > 1] + [inner]
    return tuple(shape[axis] for axis in axes), [part.along(axes) for part in parts]


def decode(tape: Tape, start: int, stop: int) -> list[Step]:
    array_of = functools.cache(tape.array_of)
    steps = []
    for index, (op, flags, _, *operands) in enumerate(
        fields(tape.code)[start:stop].tolist(), start
    ):
        used = operands[: 1 + _ARITY.get(op, 3)]
        parts, form = list(map(array_of, used)), Form.CALL
        shape: Shape = ()
        if op not in _ARITY or (op == Op.GATHER and parts[2].shape[-1] == 1):
            pass
        elif all(map(is_scalar, used)):
            form = Form.SCALAR
        elif op != Op.GUARD:
            form, (shape, parts) = Form.LOOP, _as_loops(op, parts)
        steps.append(Step(index, form, op, flags, shape, parts[0], tuple(parts[1:])))
    return steps
