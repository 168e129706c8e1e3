"""Adds to a linearised tape: coefficients to its value code, and steps to its linear program."""

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.footprint import view_overlaps_itself
from autodiff.tape.format import (
    ADDRESS_MASK,
    COLUMNS,
    ON_THE_LEFT,
    STRONG,
    TO_TANGENT,
    pack_instruction,
)
from autodiff.tape.operands import ONE, ZERO
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape


class LinearWriter:
    """Operands are matrices here, and each method that computes gives the operand of its result."""

    def __init__(self, tape: Tape) -> None:
        self.values = Builder.after(tape)
        self._tape = tape
        self._tangent_size = tape.tangent_size
        self._linear = bytearray()

    def shape(self, operand: int) -> tuple[int, int]:
        return self.values.view_of(operand)[:2]

    def part(self, whole: int, offset: int, rows: int, columns: int) -> int:
        """The matrix that is stored row by row from `offset` in a contiguous operand."""
        return self.values.matrix(whole + offset, rows, columns)

    def diagonal(self, square: int) -> int:
        n, _, row_stride, column_stride = self.values.view_of(square)
        return (square & ADDRESS_MASK) + self.values.view(1, n, 0, row_stride + column_stride)

    def constant(self, matrix: np.ndarray) -> int:
        return self.values.matrix(self.values.constant(matrix.ravel()), *matrix.shape)

    def new_value(self, rows: int, columns: int) -> int:
        return self.values.matrix(self.values.allocate(rows * columns), rows, columns)

    def compute(self, rule: str, *operands: int) -> int:
        """An elementwise rule on values."""
        out = self.new_value(*map(max, zip(*map(self.shape, operands), strict=True)))
        self.values.emit(OPCODE[rule], out, *operands)
        return out

    def new_tangent(self, rows: int, columns: int) -> int:
        start, self._tangent_size = self._tangent_size, self._tangent_size + rows * columns
        return self.values.matrix(start + TO_TANGENT, rows, columns)

    def emit(self, op: int, out: int, a: int, b: int = ZERO, c: int = ZERO, flags: int = 0) -> None:
        """Transposing makes `a` the output, and only a sum can write twice to one slot."""
        if op != Op.AXPY and view_overlaps_itself(*self.values.view_of(a)):
            a = self.scaled(a)
        self._linear += pack_instruction(op, flags, self.values.site, out, a, b, c)

    def add(self, out: int, tangent: int, weight: int = ONE) -> int:
        """``out += weight * tangent``"""
        self.emit(Op.AXPY, out, tangent, weight)
        return out

    def scaled(self, tangent: int, weight: int = ONE) -> int:
        return self.add(self.new_tangent(*self.shape(tangent)), tangent, weight)

    def left(self, matrix: int, tangent: int, out: int | None = None) -> int:
        """``out += matrix @ tangent``"""
        if out is None:
            out = self.new_tangent(self.shape(matrix)[0], self.shape(tangent)[1])
        self.emit(Op.MATMUL, out, tangent, matrix, flags=STRONG | ON_THE_LEFT)
        return out

    def right(self, tangent: int, matrix: int, out: int | None = None) -> int:
        """``out += tangent @ matrix``"""
        if out is None:
            out = self.new_tangent(self.shape(tangent)[0], self.shape(matrix)[1])
        self.emit(Op.MATMUL, out, tangent, matrix, flags=STRONG)
        return out

    def take_linear_code(self) -> np.ndarray:
        """The linear instructions written since this was last called."""
        code, self._linear = self._linear, bytearray()
        return np.frombuffer(code, np.int64).reshape(-1, COLUMNS)

    def finish(self, linear_code: np.ndarray) -> Tape:
        """The tape with the new coefficients, and with this as its whole linear program."""
        code = np.concatenate([self._tape.value_code, self.values.take_code(), linear_code])
        tape = self.values.revise(self._tape, code)
        return tape._replace(tangent_size=self._tangent_size, linear_count=len(linear_code))
