"""Writes the machine code for a program's value instructions."""

import collections
from collections.abc import Sequence

from llvmlite import ir

from autodiff.kernels.interpreter import evaluate
from autodiff.native.ir_values import DOUBLE, Value, Writer
from autodiff.native.memory import I64
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION
from autodiff.specialise.arithmetic import careful_until, multiply_add
from autodiff.specialise.bundles import Bundles
from autodiff.specialise.decoding import Form, Step, decode
from autodiff.specialise.loops import FusedLoop, write_fill
from autodiff.specialise.module import Part, Parts
from autodiff.specialise.schedule import schedule
from autodiff.specialise.slots import Slots
from autodiff.tape.costs import cost_of_each
from autodiff.tape.operands import WORK
from autodiff.tape.operations import Op
from autodiff.tape.regions import Region, regions_of
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape

_MOST_INLINED = 8  # scalar uses of a long rule; more share one copy of it
_NEGLIGIBLE = 0.003  # a region with less than this share of the cost is left to the interpreter


def write_values(tape: Tape, module: ir.Module, careful: bool) -> str:
    """Write all the value instructions, and return the name of their function.

    For a tape of regions, it can begin and end at any of them.
    """
    count, inputs = len(tape.value_code), tape.length(tape.inputs)
    steps = decode(tape, 0, len(tape.code))
    code = _ValueCode(tape, module, careful_until(tape, steps, careful), steps[:count])
    if not (regions := list(regions_of(tape))):
        kept = [tape.array_of(output) for output in tape.outputs if tape.length(output)]
        kept += [one for step in steps[count:] for one in step.inputs if one.block == WORK]
        return code.write(Region(1, range(count), range(inputs, tape.size)), kept).name
    whole, costs = Parts(module), cost_of_each(tape)[:count]
    least = _NEGLIGIBLE * costs.sum() / len(regions)
    for region in regions:
        start, stop = region.body.start - 1, region.body.stop
        with (part := whole.part_for(1)).if_asked_for(start):
            if costs[start:stop].sum() < least:
                part.interpret(evaluate.address, start, stop)
            else:
                part.run(code.write(region))
    return whole.finish().name


class _ValueCode:
    def __init__(
        self, tape: Tape, module: ir.Module, careful_until: int, steps: list[Step]
    ) -> None:
        self._tape, self._module, self._steps = tape, module, steps
        self._careful_until = careful_until
        self._scalar_uses = collections.Counter(
            step.op for step in steps if step.form is Form.SCALAR
        )
        self._shared_rules: dict[int, ir.Function] = {}

    def write(self, region: Region, kept: Sequence[Strided] = ()) -> ir.Function:
        """A function for all its turns. The local slots that are `kept` are read afterwards."""
        steps, parts = self._steps[region.body.start : region.body.stop], Parts(self._module)
        cleared = [step.out for step in steps if step.op == Op.CLEAR]
        units = schedule(steps[len(cleared) :], self._tape.size, region.turns)
        self._slots = Slots(self._tape, units, region.local, cleared, kept)
        for number, unit in enumerate(units):
            self._slots.unit = number
            part = parts.part_for(len(unit) * (4 if unit[0].form is Form.LOOP else 1))
            if unit[0].form is Form.LOOP:
                FusedLoop(self._slots, part, unit, region.turns, self._careful_until).write()
            elif unit[0].form is Form.SCALAR:
                self._write_scalars(part, unit)
            else:
                self._write_calls(part, unit)
        if fills := list(self._slots.to_fill()):
            part = parts.put_first()
            for rows in fills:
                write_fill(part, rows)
        return parts.finish(region.turns)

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
            function = ir.Function(self._module, signature, f"rule_{rule.name}")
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

        bundles = Bundles(unit)
        for step in bundles.order:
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
            elif step in bundles:
                result = bundles.result(step, writer, read)
            else:
                result = self._scalar_rule(writer, step.op, operands)
            registers[step.out] = result
            if last_writer[step.out] is step:
                self._slots.mark_written(step.out)
                if self._slots.outlives_unit(step.out):
                    part.store(part.base(WORK), step.out.offset, result)
