"""Writes the machine code for all the sweeps of dual numbers, from the seeds to the result.

Where a sweep has code of its own, it is *known*: its seeds are constants, and which partials are
zero follows from the tape, so it needs no flags. Otherwise one loop serves every sweep. That has
only its scalars in registers, and leaves arrays to the interpreter, whose flags let it skip all
that does not depend on the sweep's directions.
"""

import enum
import math

import numpy as np
from llvmlite import ir

from autodiff.kernels import duals
from autodiff.kernels.program import Program
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import I64, c_call
from autodiff.specialise.arithmetic import careful_until
from autodiff.specialise.decoding import Form, Step, decode
from autodiff.specialise.dual_loops import Care, DualLoop, can_share_loop, has_loop
from autodiff.specialise.dual_terms import DualRegisters, terms_of
from autodiff.specialise.module import Part, Parts
from autodiff.specialise.partials import Partials
from autodiff.specialise.sweep_plans import MOST_UNROLLED, plan_sweeps, weighs_seeds
from autodiff.tape.format import instruction
from autodiff.tape.operations import Op

_LONGEST_UNIT, _LONGEST_LOOP = 300, 8


class _Treatment(enum.Enum):
    TERMS = enum.auto()
    LOOP = enum.auto()
    KERNEL = enum.auto()


class DualCode:
    """Its function takes the matrix in place of the end, and returns that unless it saw a NaN."""

    def __init__(self, program: Program, module: ir.Module, careful: bool) -> None:
        self._tape, self._struct, self._module = program.tape, program.struct, module
        tape, struct = program.tape, program.struct
        self._plan, self._careful = plan_sweeps(tape, struct.chunk), careful
        self._seeds = range(struct.seeds, struct.seeds + struct.seed_count)
        self._vectors = math.ceil(struct.width / WIDTH)
        steps = decode(tape, struct.value_count, struct.total_count)
        self._careful_until, self._units = careful_until(tape, steps, careful), self._group(steps)
        self._harvests = (
            self._plan.is_known
            and not struct.picks
            and struct.seed_stride == 1
            and struct.slope_count * self._vectors <= 2 * MOST_UNROLLED
        )
        if self._harvests and (not self._units or self._units[-1][0] is not _Treatment.TERMS):
            self._units.append((_Treatment.TERMS, []))
        self._find_uses()

    def _way(self, step: Step) -> tuple[_Treatment, int]:
        """How a step is written, and how long that is."""
        if step.op == Op.AXPY and step.form is Form.SCALAR:
            return _Treatment.TERMS, 1
        if not (self._plan.is_known and has_loop(step)):
            return _Treatment.KERNEL, 1
        if step.op != Op.AXPY:
            return _Treatment.LOOP, 1
        if weighs_seeds(self._tape, instruction(self._tape.code, step.index)):
            return _Treatment.TERMS, self._vectors
        size = math.prod(step.shape)
        return (
            (_Treatment.TERMS, size)
            if size * self._vectors <= MOST_UNROLLED
            else (_Treatment.LOOP, 1)
        )

    def _group(self, steps: list[Step]) -> list[tuple[_Treatment, list[Step]]]:
        units: list[tuple[_Treatment, list[Step]]] = []
        length = 0
        for step in steps:
            way, more = self._way(step)
            joins = bool(units) and units[-1][0] is way and length + more <= _LONGEST_UNIT
            if joins and way is _Treatment.LOOP:
                joins = length < _LONGEST_LOOP and can_share_loop(step, units[-1][1][0])
            if not joins:
                units.append((way, []))
                length = 0
            units[-1][1].append(step)
            length += more
        return units

    def _writes_seeds(self, step: Step) -> bool:
        if step.form is Form.SCALAR:
            return step.out.offset in self._seeds
        return bool(step.out.within(self._is_seed).any())

    def _find_uses(self) -> None:
        """The last unit that uses each slot, and whether a kernel does."""
        struct = self._struct
        self._last_use = np.zeros(struct.tangent_size, np.int32)
        self._needs_flag, self._is_seed = np.zeros((2, struct.tangent_size), bool)
        self._is_seed[self._seeds.start : self._seeds.stop] = True
        for number, (way, steps) in enumerate(self._units):
            for step in steps:
                assert not self._writes_seeds(step), "seeds are taken to be unit vectors throughout"
                for slots in (step.out, step.inputs[0]):
                    if way is _Treatment.TERMS and step.form is Form.SCALAR:
                        self._last_use[slots.offset] = number
                    else:
                        slots.within(self._last_use)[...] = number
                        slots.within(self._needs_flag)[...] = True
        slopes = slice(struct.slopes, struct.slopes + struct.slope_count)
        self._last_use[slopes] = len(self._units) - self._harvests
        self._needs_flag[slopes] = True

    def write(self) -> str:
        """Write it all, and return the name of its function."""
        struct, whole = self._struct, Part(self._module)
        if self._plan.is_known:
            for first in range(0, struct.seed_count, struct.chunk):
                whole.run(self._write_sweep(first))
        else:
            with whole.loop(struct.seed_count, struct.chunk) as (first, _):
                arguments = whole.program, whole.frame, first
                c_call(whole.builder, I64(duals.seed.address), I64, *arguments)
                whole.run(self._write_sweep(None))
                _call_harvest(whole, first)
        whole.finish()
        return whole.function.name

    def _write_sweep(self, first: int | None) -> ir.Function:
        partials, parts = Partials(self._struct, first), Parts(self._module)
        for number, (way, steps) in enumerate(self._units):
            if way is _Treatment.TERMS:
                self._write_terms(partials, parts, steps, number)
            elif way is _Treatment.LOOP:
                part = parts.part_for(8 * len(steps))
                DualLoop(self._tape, partials, part, steps, self._care(steps[0])).write()
            else:
                for step in steps:
                    partials.hand_to_kernel(step.inputs[0], step.out)
                parts.part_for(1).interpret(duals.push.address, steps[0].index, steps[-1].index + 1)
        if first is not None and not self._harvests:
            partials.hand_to_kernel(self._tape.array_of(self._tape.slopes))
            _call_harvest(parts.part_for(1), I64(first))
        if partials.needs_beginning:
            partials.write_beginning(parts.put_first())
        return parts.finish()

    def _care(self, step: Step) -> Care:
        if self._careful:
            return Care.EACH_TERM
        return Care.LEAVE_AT_NAN if step.index < self._careful_until else Care.NONE

    def _write_terms(
        self, partials: Partials, parts: Parts, steps: list[Step], number: int
    ) -> None:
        terms = [
            term
            for step in steps
            for term in terms_of(step, partials, self._seeds, step.index < self._careful_until)
        ]
        registers = DualRegisters(self._tape, partials, parts.part_for(len(terms)))
        last_writer = {term.out: term for term in terms}
        for term in terms:
            registers.add(term)
            if last_writer[term.out] is term and self._last_use[term.out] > number:
                registers.keep(term.out, self._needs_flag[term.out])
        if self._harvests and number == len(self._units) - 1:
            registers.harvest(self._struct)


def _call_harvest(part: Part, first: ir.Value) -> None:
    arguments = part.program, part.frame, first, part.end
    found = c_call(part.builder, I64(duals.harvest.address), I64, *arguments)
    part.leave_unless(part.builder.icmp_signed("==", found, I64(0)), I64(0))
