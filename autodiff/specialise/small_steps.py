"""Writes instructions on scalars and on small arrays as straight-line code."""

import collections
import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from autodiff.native.ir_values import DOUBLE, WIDTH, Value, Writer, add_lanes
from autodiff.native.memory import I64
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION
from autodiff.specialise import small_factors, small_products
from autodiff.specialise.arithmetic import multiply_add
from autodiff.specialise.bundles import Bundles
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.registers import Registers
from autodiff.specialise.small_products import in_vectors, padded
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided, slots_of
from autodiff.tape.tape import Tape

_MOST_INLINED = 8  # scalar uses of a long rule; more share one copy of it

_MATRIX_CODE: dict[int, Callable[..., None]] = {
    Op.MATMUL: small_products.matmul,
    Op.SOLVE: small_products.solve,
    Op.SOLVE_LOWER: small_products.solve_lower,
    Op.LU: small_factors.lu,
    Op.LOGDET: small_factors.logdet,
    Op.CHOLESKY: small_factors.cholesky,
    Op.CHOLESKY_TANGENT: small_factors.cholesky_tangent,
}


def rows_in(array: Strided) -> list[list[int]]:
    """The addresses in each of its rows."""
    if array.size == 1:
        return [[array.address]]
    return slots_of(array).reshape(-1, array.shape[-1]).tolist()


class SmallCode:
    """For the instructions of one tape that have the form SCALAR or SMALL."""

    def __init__(self, tape: Tape, module: ir.Module, steps: Sequence[Step]) -> None:
        self._tape, self._module = tape, module
        self._scalar_uses = collections.Counter(s.op for s in steps if s.form is Form.SCALAR)
        self._shared_rules: dict[int, ir.Function] = {}

    def write(self, registers: Registers, unit: Sequence[Step], careful_until: int) -> None:
        """Write these steps, and store those of their results that are needed afterwards."""
        last_writer = {slot: step for step in unit for row in rows_in(step.out) for slot in row}
        finished = collections.defaultdict(list)
        for slot, step in last_writer.items():
            finished[id(step)].append(slot)
        bundles = Bundles(unit)
        for step in bundles.order:
            careful = step.index < careful_until
            if step in bundles:
                registers.write([step.out.address], bundles.result(step, registers))
            elif step.form is Form.SCALAR:
                self._write_scalar(registers, step, careful)
            elif step.op in _MATRIX_CODE:
                _write_layers(registers, step, careful)
            elif step.op == Op.GATHER:
                self._write_gather(registers, step)
            else:
                for out, *inputs in zip(*map(rows_in, (step.out, *step.inputs)), strict=True):
                    (_write_sum if step.is_sum else _write_row)(
                        registers, step, careful, out, inputs
                    )
            registers.store_if_needed(finished[id(step)])

    def _write_scalar(self, registers: Registers, step: Step, careful: bool) -> None:
        operands, out = [registers.read([one.address]) for one in step.inputs], [step.out.address]
        if step.op == Op.GUARD:
            seen, expected = operands
            same = seen.bits() == expected.bits()
            if expected.known is None:
                same |= (seen != seen) & (expected != expected)
            registers.part.leave_unless(same.ir, I64(step.index))
        elif step.op == Op.AXPY:
            registers.write(
                out, multiply_add(registers.read(out), operands[0], operands[1], careful)
            )
        else:
            registers.write(out, self._scalar_rule(registers.writer, step.op, operands))

    def _scalar_rule(self, writer: Writer, opcode: int, operands: list[Value]) -> Value:
        rule = RULES[opcode]
        assert rule.value is not None
        if rule.cost <= DIVISION or self._scalar_uses[opcode] <= _MOST_INLINED:
            return rule.value(*operands)
        if opcode not in self._shared_rules:
            signature = ir.FunctionType(DOUBLE, [DOUBLE] * rule.arity)
            function = ir.Function(self._module, signature, self._module.get_unique_name("rule"))
            function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
            builder.ret(rule.value(*map(Writer(builder).wrap, function.args)).ir)
            self._shared_rules[opcode] = function
        return writer.wrap(
            writer.builder.call(self._shared_rules[opcode], [one.ir for one in operands])
        )

    def _write_gather(self, registers: Registers, step: Step) -> None:
        """Its indices are constants, so it only chooses among lanes."""
        source, table = step.inputs
        data = np.asarray(self._tape.blocks[table.block]).view(np.int64)
        indices = data[slots_of(table).reshape(-1, table.shape[-1]) - table.address + table.offset]
        for out, a, row in zip(rows_in(step.out), rows_in(source), indices, strict=True):
            chosen = np.take(out if step.scatters else a, row, mode="clip").tolist()
            out, a, width = (chosen, a, 1) if step.scatters else (out, chosen, WIDTH)
            for target, terms in zip(in_vectors(out, width), in_vectors(a, width), strict=True):
                small_products.add_to(registers, target, registers.read(terms))


def _write_layers(registers: Registers, step: Step, careful: bool) -> None:
    arrays = [slots_of(one) for one in (step.out, *step.inputs)]
    write = small_products.dots if step.is_dots else _MATRIX_CODE[step.op]
    for layer in np.ndindex(max((one.shape[:-2] for one in arrays), key=len)):
        matrices = [one[layer] if one.ndim > 2 else one for one in arrays]
        write(registers, step.flags, careful, *matrices)


def _write_row(
    registers: Registers, step: Step, careful: bool, out: list[int], inputs: list[list[int]]
) -> None:
    for cut in registers.cuts([out] * step.accumulates + inputs):
        target, operands = out[cut], [registers.read(row[cut]) for row in inputs]
        if step.op == Op.AXPY:
            result = multiply_add(registers.read(target), operands[0], operands[1], careful)
        else:
            result = RULES[step.op].value(*operands)  # type: ignore[misc]
        registers.write(target, result)


def _write_sum(
    registers: Registers, step: Step, careful: bool, out: list[int], inputs: list[list[int]]
) -> None:
    """Through the interpreter's partial sums, but for those that would stay -0.0."""
    width = min(WIDTH, 2 ** math.ceil(math.log2(len(out))))
    sums = registers.writer.constant(-0.0, min(len(out), WIDTH))
    for a, b in zip(*(map(registers.read, in_vectors(row)) for row in inputs), strict=True):
        if a.width == sums.width:
            sums = multiply_add(sums, a, b, careful)
        else:
            b = padded(registers, b, WIDTH, 1.0) if b.known is None else sums.like(b.known)
            more = multiply_add(sums, padded(registers, a, WIDTH, 1.0), b, careful)
            sums = more.shuffle([k if k < a.width else WIDTH + k for k in range(WIDTH)], sums)
    total = add_lanes(padded(registers, sums, width, -0.0)) if width > 1 else sums
    small_products.add_to(registers, out[:1], total)
