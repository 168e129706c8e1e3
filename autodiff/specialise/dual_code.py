"""Writes the machine code for a sweep of dual numbers, with scalars' partials in registers."""

import numpy as np
from llvmlite import ir

from autodiff.kernels.duals import push
from autodiff.kernels.program import Program
from autodiff.native.ir_values import DOUBLE, Value, Writer, select
from autodiff.specialise.arithmetic import careful_until, multiply_add, scalar_from_memory
from autodiff.specialise.decoding import Form, Step, decode
from autodiff.specialise.module import Part, Parts
from autodiff.specialise.schedule import split_runs

_BYTE = ir.IntType(8)
# What is known of a slot's partials: there are none; they are in memory; only its flag can tell.
_NONE, _STORED, _FLAGGED = range(3)


class DualCode:
    def __init__(self, program: Program, module: ir.Module, careful: bool) -> None:
        self._tape, self._struct, self._parts = program.tape, program.struct, Parts(module)
        struct = program.struct
        steps = decode(program.tape, struct.value_count, struct.total_count)
        self._units, self._careful_until = (
            split_runs(steps),
            careful_until(program.tape, steps, careful),
        )
        self._state = np.full(struct.tangent_size, _NONE, np.uint8)
        self._state[struct.seeds : struct.seeds + struct.seed_count] = _FLAGGED
        self._last_use = np.zeros(struct.tangent_size, np.int32)
        self._needs_flag = np.zeros(struct.tangent_size, bool)
        for number, unit in enumerate(self._units):
            for step in unit:
                for access in (step.out, step.inputs[0]):
                    if step.form is Form.SCALAR:
                        self._last_use[access.offset] = number
                    else:
                        access.within(self._last_use)[...] = number
                        access.within(self._needs_flag)[...] = True
        slopes = slice(struct.slopes, struct.slopes + struct.slope_count)
        self._last_use[slopes], self._needs_flag[slopes] = len(self._units), True

    def write(self) -> str:
        """Write it all, and return the name of its function."""
        for number, unit in enumerate(self._units):
            if unit[0].form is Form.SCALAR:
                self._write_scalars(self._parts.part_for(len(unit)), unit, number)
                continue
            self._parts.part_for(1).interpret(push.address, unit[0].index, unit[-1].index + 1)
            for step in unit:
                step.out.within(self._state)[...] = _FLAGGED
        return self._parts.finish().name

    def _write_scalars(self, part: Part, unit: list[Step], number: int) -> None:
        writer, width = Writer(part.builder), self._struct.width
        partials = part.within_frame(self._struct.tangent_offset, DOUBLE)
        flags = part.within_frame(self._struct.flag_offset, _BYTE)
        registers: dict[int, Value] = {}

        def read(slot: int) -> Value:
            if slot not in registers:
                value = writer.constant(-0.0, width)
                if self._state[slot] != _NONE:
                    value = writer.wrap(part.load(partials, slot * width, width))
                if self._state[slot] == _FLAGGED:
                    flag = part.builder.load(part.at(flags, slot, _BYTE))
                    value = select(
                        writer.wrap(part.builder.icmp_unsigned("!=", flag, _BYTE(0))), value, 0
                    )
                registers[slot] = value
            return registers[slot]

        last_writer = {step.out.offset: step for step in unit}
        for step in unit:
            slot, (source, weight) = step.out.offset, step.inputs
            scale = scalar_from_memory(self._tape, part, writer, weight).splat(width)
            careful = step.index < self._careful_until
            registers[slot] = multiply_add(read(slot), read(source.offset), scale, careful)
            if last_writer[slot] is step and self._last_use[slot] > number:
                part.store(partials, slot * width, registers[slot])
                self._state[slot] = _STORED
                if self._needs_flag[slot]:
                    part.builder.store(_BYTE(1), part.at(flags, slot, _BYTE))
