"""Instructions, decoded for the specialiser."""

import enum
from typing import NamedTuple

import numpy as np

from autodiff.tape.format import TRANSPOSED, fields
from autodiff.tape.opcodes import ENTRIES, IS_LINEAR, is_inline_rule
from autodiff.tape.operands import block_of, is_scalar, offset_of, view_number
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape


class Access(NamedTuple):
    """The slots of an operand. Strides are zero along an axis of length one."""

    block: int
    offset: int
    rows: int = 1
    columns: int = 1
    down: int = 0
    across: int = 0

    @property
    def is_scalar(self) -> bool:
        return not (self.down or self.across)

    @property
    def span(self) -> range:
        down, across = (self.rows - 1) * self.down, (self.columns - 1) * self.across
        low = self.offset + min(down, 0) + min(across, 0)
        return range(low, low + abs(down) + abs(across) + 1)

    def transposed(self) -> "Access":
        return Access(self.block, self.offset, self.columns, self.rows, self.across, self.down)

    def within(self, by_slot: np.ndarray) -> np.ndarray:
        """The view of an array with an entry for each slot."""
        size = by_slot.itemsize
        shape = self.rows if self.down else 1, self.columns if self.across else 1
        strides = self.down * size, self.across * size
        return np.ndarray(shape, by_slot.dtype, by_slot, self.offset * size, strides)


class Form(enum.Enum):
    SCALAR = enum.auto()
    LOOP = enum.auto()
    CALL = enum.auto()  # of the interpreter


class Step(NamedTuple):
    index: int  # type: ignore[assignment]
    form: Form
    op: int
    flags: int
    shape: tuple[int, int]  # of its loop
    out: Access
    inputs: tuple[Access, ...]

    @property
    def accumulates(self) -> bool:
        return bool(IS_LINEAR[self.op])

    @property
    def scatters(self) -> bool:
        return self.op == Op.GATHER and bool(self.flags & TRANSPOSED)

    @property
    def gathers(self) -> bool:
        return self.op == Op.GATHER and not self.flags & TRANSPOSED

    @property
    def is_sum(self) -> bool:
        """Whether its loop adds each row up."""
        return self.op == Op.AXPY and not self.out.across


#: The opcodes that become machine code, with their arities. For others it calls the interpreter.
_ARITY = {
    opcode: entry.arity
    for opcode, entry in enumerate(ENTRIES)
    if is_inline_rule(opcode) or opcode in (Op.AXPY, Op.GATHER, Op.GUARD)
}


def decode(tape: Tape, start: int, stop: int) -> list[Step]:
    views, steps = tape.views.tolist(), []
    known: dict[int, Access] = {}

    def access(operand: int) -> Access:
        if operand not in known:
            place = block_of(operand), offset_of(operand)
            known[operand] = Access(*place, *views[view_number(operand)])
        return known[operand]

    for index, (op, flags, _, *operands) in enumerate(
        fields(tape.code)[start:stop].tolist(), start
    ):
        used = operands[: 1 + _ARITY.get(op, 3)]
        parts, form, shape = [access(operand) for operand in used], Form.CALL, (1, 1)
        if op not in _ARITY:
            pass
        elif all(map(is_scalar, used)):
            form = Form.CALL if op == Op.GATHER else Form.SCALAR
        elif op == Op.GATHER:
            shape = 1, parts[2].columns
            form = Form.LOOP if shape[1] > 1 else Form.CALL
        elif op != Op.GUARD:
            form, shape = Form.LOOP, (max(p.rows for p in parts), max(p.columns for p in parts))
            if shape[1] == 1:  # as the interpreter does
                parts, shape = [part.transposed() for part in parts], (1, shape[0])
        steps.append(Step(index, form, op, flags, shape, parts[0], tuple(parts[1:])))
    return steps
