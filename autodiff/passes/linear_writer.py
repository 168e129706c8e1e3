"""Adds to a linearised tape: coefficients to its value code, and steps to its linear program."""

import functools
import math

import numpy as np

from autodiff.passes.splice import runs_of, splice
from autodiff.passes.varying import Varying
from autodiff.rules import OPCODE, RULES
from autodiff.tape.builder import Builder
from autodiff.tape.footprint import view_overlaps_itself
from autodiff.tape.format import COLUMNS, COPY, ON_THE_LEFT, STRONG, Instruction, pack_instruction
from autodiff.tape.opcodes import IS_LINEAR, IS_PRODUCT, opcode_named
from autodiff.tape.operands import ONE, TANGENT, ZERO, Operand, address, block_of, moved, tangent_of
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided, packed
from autodiff.tape.tape import Tape


class LinearWriter:
    """A `TangentWriter`, which describes the methods. `values` is the builder of the value code."""

    def __init__(self, tape: Tape) -> None:
        self.values = Builder.after(tape)
        self._tape = tape
        self._tangent_size = tape.tangent_size
        self._linear = bytearray()
        self._stack: Shape = ()

    def begin(self, step: Instruction) -> None:
        """What follows is the tangent of `step`, so new values and tangents have its stack."""
        self.values.site, self._stack = step.site, self.values.stack_of(step)

    def shape(self, operand: Operand) -> tuple[int, int]:
        return self.values.view_of(operand)[:2]  # type: ignore[return-value]

    def _in_each_layer(self, whole: Operand, offset: int, shape: Shape, strides: Shape) -> Operand:
        start, stack, steps, _ = self.values.array_of(whole)
        part = Strided(moved(start, offset), stack[:-2] + shape, steps[:-2] + strides)
        return self.values.array(part)

    def part(self, whole: Operand, offset: int, rows: int, columns: int) -> Operand:
        return self._in_each_layer(whole, offset, (rows, columns), (columns, 1))

    def diagonal(self, square: Operand) -> Operand:
        n, _, down, across = self.values.view_of(square)
        return self._in_each_layer(square, 0, (1, n), (0, down + across))

    def constant(self, matrix: np.ndarray) -> Operand:
        return self.values.matrix(self.values.constant(matrix.ravel()), *matrix.shape)

    def new_value(self, rows: int, columns: int) -> Operand:
        return self.values.new_array((*self._stack, rows, columns))

    def new_broadcast(self, *values: Operand) -> Operand:
        """A new value of the shape that these broadcast to."""
        shapes = [self.values.array_of(value).shape for value in values]
        return self.values.new_array(np.broadcast_shapes(*shapes))

    def compute(self, rule: str, *values: Operand) -> Operand:
        if rule not in OPCODE or RULES[OPCODE[rule]].arity != len(values):
            raise AssertionError(f"rules/table.py has no rule {rule!r} of {len(values)} operands")
        self.values.emit(OPCODE[rule], out := self.new_broadcast(*values), *values)
        return out

    def evaluate(
        self, name: str, shape: tuple[int, int], *values: Operand, flags: int = 0
    ) -> Operand:
        a, b, c = (*values, ZERO, ZERO)[:3]
        self.values.emit(opcode_named(name), out := self.new_value(*shape), a, b, c, flags)
        return out

    def joined(self, *rows: Operand) -> Operand:
        sizes = [self.shape(part)[1] for part in rows]
        whole = self.new_value(1, sum(sizes))
        for k, part in enumerate(rows):
            self.values.emit(COPY, self.part(whole, sum(sizes[:k]), 1, sizes[k]), part)
        return whole

    def new_tangent(self, rows: int, columns: int) -> Operand:
        shape, start = (*self._stack, rows, columns), address(TANGENT, self._tangent_size)
        self._tangent_size += math.prod(shape)
        return self.values.array(packed(start, shape))

    def emit(
        self,
        op: int,
        out: Operand,
        a: Operand,
        b: Operand = ZERO,
        c: Operand = ZERO,
        flags: int = 0,
    ) -> None:
        """Append a linear step."""
        # The verifier would be too late for this, since transposing mixes the two blocks.
        tangents = [block_of(operand) == TANGENT for operand in (out, a, b, c)]
        if not IS_LINEAR[op] or tangents != [True, True, False, False]:
            raise AssertionError(
                "a linear step adds a tangent, times values, to a tangent, "
                "as w.add(d(out), d(a), weight) does"
            )
        # Transposing makes `a` the output, and only AXPY can write twice to one slot.
        if op != Op.AXPY and view_overlaps_itself(*self.values.view_of(a)):
            a = self.scaled(a)
        self._linear += pack_instruction(op, flags, self.values.site, out, a, b, c)

    def add(self, out: Operand, tangent: Operand, weight: Operand = ONE) -> Operand:
        self.emit(Op.AXPY, out, tangent, weight)
        return out

    def scaled(self, tangent: Operand, weight: Operand = ONE) -> Operand:
        return self.add(self.new_tangent(*self.shape(tangent)), tangent, weight)

    def left(self, matrix: Operand, tangent: Operand, out: Operand | None = None) -> Operand:
        if out is None:
            out = self.new_tangent(self.shape(matrix)[0], self.shape(tangent)[1])
        self.emit(Op.MATMUL, out, tangent, matrix, flags=STRONG | ON_THE_LEFT)
        return out

    def right(self, tangent: Operand, matrix: Operand, out: Operand | None = None) -> Operand:
        if out is None:
            out = self.new_tangent(self.shape(tangent)[0], self.shape(matrix)[1])
        self.emit(Op.MATMUL, out, tangent, matrix, flags=STRONG)
        return out

    def apply(
        self,
        name: str,
        out: Operand,
        tangent: Operand,
        b: Operand = ZERO,
        c: Operand = ZERO,
        flags: int = 0,
    ) -> None:
        self.emit(opcode_named(name), out, tangent, b, c, flags)

    def repeat(self, step: Instruction, tangent: Operand, b: Operand, flags: int) -> None:
        flags = flags | STRONG if IS_PRODUCT[step.op] else flags
        self.emit(step.op, tangent_of(step.out), tangent, b, step.c, flags)

    def differentiate_callback(self, transposed: bool, size: int) -> None:
        site = self.values.sites[self.values.site]
        assert site.callback is not None
        callback = site.callback.differentiated(transposed, size)
        self.values.site = self.values.add_site(site._replace(callback=callback))

    def differentiate_loop(self, step: Instruction) -> None:
        raise AssertionError("a tape with loops is linearised by autodiff.loops.derivatives")

    @functools.cached_property
    def _varying(self) -> Varying:
        return Varying(self._tape, range(self._tape.length(self._tape.inputs)))

    def differentiate_solver(
        self, out: Operand, *inputs: Operand, transposed: bool | None = None
    ) -> None:
        values, site = self.values, self.values.sites[self.values.site]
        slots = np.concatenate([self._tape.addresses(one).ravel() for one in inputs])
        columns = np.flatnonzero(self._varying.among(slots))
        if not len(columns):
            return
        assert site.solver is not None
        solver = site.solver if transposed is None else site.solver.product(transposed)
        solver = solver.varying_in(tuple(columns.tolist()))
        change, sources = self.new_tangent(1, len(columns)), slots[columns].tolist()
        for start, end in runs_of(sources):
            source = values.vector(sources[start], sources[end - 1] - sources[start] + 1)
            self.add(self.part(change, start, 1, end - start), tangent_of(source))
        point = self.joined(*inputs, out)
        if (jacobian := solver.jacobian()) is not None:
            (slopes,) = splice(values, jacobian, point, {})
            matrix = values.matrix(slopes, len(columns), self.shape(out)[1])
            self.right(change, matrix, tangent_of(out))
        else:
            values.site = values.add_site(site._replace(solver=solver))
            self.apply("drive_linear", tangent_of(out), change, point)

    def take_linear_code(self) -> np.ndarray:
        """The linear instructions written since this was last called."""
        code, self._linear = self._linear, bytearray()
        return np.frombuffer(code, np.int64).reshape(-1, COLUMNS)

    def finish(self, linear_code: np.ndarray) -> Tape:
        """The tape with the new coefficients, and with this as its whole linear program."""
        code = np.concatenate([self._tape.value_code, self.values.take_code(), linear_code])
        tape = self.values.revise(self._tape, code)
        return tape._replace(tangent_size=self._tangent_size, linear_count=len(linear_code))
