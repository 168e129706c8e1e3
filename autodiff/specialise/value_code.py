"""Writes the machine code for a program's value instructions."""

import collections

from llvmlite import ir

from autodiff.kernels.interpreter import evaluate
from autodiff.native.ir_values import DOUBLE, WIDTH, Value, Writer
from autodiff.native.memory import I64
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION
from autodiff.specialise.arithmetic import careful_until, multiply_add
from autodiff.specialise.decoding import Form, Step, decode
from autodiff.specialise.loops import Loop
from autodiff.specialise.module import Part, Parts
from autodiff.specialise.schedule import schedule
from autodiff.specialise.slots import Slots
from autodiff.tape.arrays import Strided
from autodiff.tape.operands import WORK
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

_MOST_INLINED = 8  # scalar uses of a long rule; more share one copy of it


class ValueCode:
    def __init__(self, tape: Tape, module: ir.Module, careful: bool) -> None:
        count = len(tape.code) - tape.linear_count
        steps, later = decode(tape, 0, count), decode(tape, count, len(tape.code))
        self._parts = Parts(module)
        self._units = schedule(steps, tape.size)
        self._slots = Slots(tape, self._units, later)
        self._careful_until = careful_until(tape, steps + later, careful)
        self._scalar_uses = collections.Counter(
            step.op for step in steps if step.form is Form.SCALAR
        )
        self._shared_rules: dict[int, ir.Function] = {}

    def write(self) -> str:
        """Write it all, and return the name of its function."""
        for number, unit in enumerate(self._units):
            self._slots.unit = number
            part = self._parts.part_for(len(unit) * (4 if unit[0].form is Form.LOOP else 1))
            if unit[0].form is Form.LOOP:
                Loop(self._slots, part, unit, self._careful_until).write()
            elif unit[0].form is Form.SCALAR:
                self._write_scalars(part, unit)
            else:
                self._write_calls(part, unit)
        for access in self._slots.kept:
            self._slots.need_in_memory(access)
        return self._parts.finish(self._write_fills)

    def _write_fills(self, part: Part) -> None:
        writer, work = Writer(part.builder), part.base(WORK)
        for slots in self._slots.ranges_to_fill():
            whole = len(slots) // WIDTH * WIDTH
            if whole:
                with part.loop(whole, WIDTH) as (j, _):
                    part.store(
                        work, part.builder.add(j, I64(slots.start)), writer.constant(-0.0, WIDTH)
                    )
            if rest := len(slots) - whole:
                part.store(work, slots.start + whole, writer.constant(-0.0, rest))

    def _write_calls(self, part: Part, unit: list[Step]) -> None:
        for step in unit:
            for access in (*step.inputs, *[step.out] * step.accumulates):
                self._slots.need_in_memory(access)
            if step.out.block == WORK:
                self._slots.mark_written(step.out)
            part.interpret(evaluate.address, step.index, step.index + 1)

    def _scalar_rule(self, writer: Writer, opcode: int, operands: list[Value]) -> Value:
        rule = RULES[opcode]
        assert rule.value is not None
        if rule.cost <= DIVISION or self._scalar_uses[opcode] <= _MOST_INLINED:
            return rule.value(*operands)
        if opcode not in self._shared_rules:
            signature = ir.FunctionType(DOUBLE, [DOUBLE] * rule.arity)
            function = ir.Function(self._parts.module, signature, f"rule_{rule.name}")
            function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
            builder.ret(rule.value(*map(Writer(builder).wrap, function.args)).ir)
            self._shared_rules[opcode] = function
        return writer.wrap(
            writer.builder.call(self._shared_rules[opcode], [one.ir for one in operands])
        )

    def _write_scalars(self, part: Part, unit: list[Step]) -> None:
        writer, last_writer = Writer(part.builder), {step.out: step for step in unit}
        registers: dict[Strided, Value] = {}

        def read(access: Strided) -> Value:
            if access not in registers:
                registers[access] = self._slots.scalar(part, writer, access)
            return registers[access]

        for step in unit:
            operands = [read(access) for access in step.inputs]
            if step.op == Op.GUARD:
                seen, expected = operands
                same = seen.bits() == expected.bits()
                if expected.known is None:
                    same |= (seen != seen) & (expected != expected)
                part.leave_unless(same.ir, I64(step.index))
                continue
            if step.op == Op.AXPY:
                result = multiply_add(
                    read(step.out), operands[0], operands[1], step.index < self._careful_until
                )
            else:
                result = self._scalar_rule(writer, step.op, operands)
            registers[step.out] = result
            if last_writer[step.out] is step:
                self._slots.mark_written(step.out)
                if self._slots.outlives_unit(step.out):
                    part.store(part.base(WORK), step.out.offset, result)
