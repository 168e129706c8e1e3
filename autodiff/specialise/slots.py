"""Tracks work slots as code is written, to keep in memory only what has to be there."""

import numpy as np

from autodiff.native.ir_values import Value, Writer
from autodiff.specialise.arithmetic import scalar_from_memory
from autodiff.specialise.decoding import Step
from autodiff.specialise.module import Part
from autodiff.tape.arrays import Strided
from autodiff.tape.operands import WORK
from autodiff.tape.tape import Tape

_FILL_GAP = 32


class Slots:
    """What is known of each work slot, as the units are written in turn."""

    def __init__(self, tape: Tape, units: list[list[Step]], later: list[Step]) -> None:
        self.tape = tape
        self._written, self._needs_fill = np.zeros((2, tape.size), bool)
        self._written[: tape.length(tape.inputs)] = True
        self._last_use = np.zeros(tape.size, np.int32)
        self.kept = [tape.array_of(output) for output in tape.outputs if tape.length(output)]
        self.kept += [access for step in later for access in step.inputs if access.block == WORK]
        uses = [[one for step in unit for one in (step.out, *step.inputs)] for unit in units]
        for number, accesses in enumerate([*uses, self.kept]):
            for access in accesses:
                if access.block == WORK and access.is_one_slot:
                    self._last_use[access.offset] = number
                elif access.block == WORK:
                    access.within(self._last_use)[...] = number
        self.unit = 0

    def outlives_unit(self, access: Strided) -> bool:
        if access.is_one_slot:
            return self._last_use.item(access.offset) > self.unit
        return bool(access.within(self._last_use).max() > self.unit)

    def is_blank(self, access: Strided) -> bool:
        """Whether nothing has been written to any of them, so that they are -0.0."""
        if access.block != WORK:
            return False
        if access.is_one_slot:
            return not self._written.item(access.offset)
        return not access.within(self._written).any()

    def scalar(self, part: Part, writer: Writer, access: Strided) -> Value:
        """A scalar that is not in a register."""
        if self.is_blank(access):
            return writer.constant(-0.0)
        return scalar_from_memory(self.tape, part, writer, access)

    def mark_written(self, access: Strided) -> None:
        if access.is_one_slot:
            self._written[access.offset] = True
        else:
            access.within(self._written)[...] = True

    def need_in_memory(self, access: Strided) -> None:
        """Have those that are still blank set to -0.0 before everything else."""
        if access.block == WORK:
            access.within(self._needs_fill)[~access.within(self._written)] = True
            self.mark_written(access)

    def ranges_to_fill(self) -> list[range]:
        slots = np.flatnonzero(self._needs_fill)
        runs = np.split(slots, np.flatnonzero(np.diff(slots) > _FILL_GAP) + 1) if len(slots) else []
        return [range(run[0].item(), run[-1].item() + 1) for run in runs]
