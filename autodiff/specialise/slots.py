"""Tracks work slots as code is written, to keep in memory only what has to be there."""

from collections.abc import Iterator, Sequence

import numpy as np

from autodiff.native.ir_values import Value, Writer
from autodiff.specialise.arithmetic import scalar_from_memory
from autodiff.specialise.decoding import Step
from autodiff.specialise.module import Part
from autodiff.tape.operands import WORK, address, block_of, moved, offset_of
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape

#: The state of a slot, or else 0. One that needs a fill was blank when memory had to hold it.
_NEEDS_FILL, _BLANK = 1, 2
_FILL_GAP = 32
_COLUMNS_AT_ONCE = 2**20  # a long loop has tens of millions, and each copy would add to its peak


def _runs_to_fill(states: np.ndarray) -> np.ndarray:
    """The start and the stop of each run of columns with a slot to fill. Runs may touch."""
    runs = [np.empty((0, 2), np.intp)]
    for start in range(0, states.shape[1], _COLUMNS_AT_ONCE):
        needed = states[:, start : start + _COLUMNS_AT_ONCE] == _NEEDS_FILL
        columns = np.pad(needed.any(axis=0), 1)
        runs.append(start + np.flatnonzero(columns[1:] != columns[:-1]).reshape(-1, 2))
    return np.concatenate(runs)


class Slots:
    """What is known of each work slot, as the units of one region are written in turn.

    The `local` slots and the `cleared` ones begin blank. Any other is in memory, and must stay so.
    Of the local ones, only those that are `kept` matter afterwards.
    """

    def __init__(
        self,
        tape: Tape,
        units: list[list[Step]],
        local: range,
        cleared: Sequence[Strided],
        kept: Sequence[Strided],
    ) -> None:
        self.tape, self.unit = tape, 0
        self._local, self._kept = local, [*cleared, *kept]
        self._fresh = [Strided(address(WORK, local.start), (1, len(local)), (0, 1)), *cleared]
        self._states = np.zeros(tape.size, np.uint8)
        for array in self._fresh:
            array.within(self._states)[...] = _BLANK
        self._last_use = np.zeros(tape.size, np.min_scalar_type(len(units)))
        uses = [[one for step in unit for one in (step.out, *step.inputs)] for unit in units]
        for number, accesses in enumerate([*uses, kept]):
            for access in accesses:
                if access.block != WORK or not self._meets_local(access):
                    pass
                elif access.is_one_slot:
                    self._last_use[access.offset] = number
                else:
                    access.within(self._last_use)[...] = number

    def _meets_local(self, access: Strided) -> bool:
        if access.offset in self._local:
            return True
        return access.span.start < self._local.stop and self._local.start < access.span.stop

    def outlives_unit(self, access: Strided) -> bool:
        if access.block != WORK or access.offset not in self._local:
            return True
        if access.is_one_slot:
            return self._last_use.item(access.offset) > self.unit
        return bool(access.within(self._last_use).max() > self.unit)

    def outlives_unit_at(self, slot: int) -> bool:
        offset = offset_of(slot)
        is_local = block_of(slot) == WORK and offset in self._local
        return not is_local or self._last_use.item(offset) > self.unit

    def is_blank_at(self, slot: int) -> bool:
        return block_of(slot) == WORK and self._states.item(offset_of(slot)) == _BLANK

    def is_blank(self, access: Strided) -> bool:
        """Whether nothing has been written to any of them, so that they are -0.0."""
        if access.block != WORK:
            return False
        if access.is_one_slot:
            return self._states.item(access.offset) == _BLANK
        return bool(access.within(self._states).min(initial=_BLANK) == _BLANK)

    def scalar(self, part: Part, writer: Writer, access: Strided) -> Value:
        """A scalar that is not in a register."""
        if self.is_blank(access):
            return writer.constant(-0.0)
        return scalar_from_memory(self.tape, part, writer, access)

    def mark_stored(self, slots: Sequence[int]) -> None:
        for slot in slots:
            if block_of(slot) == WORK:
                self._states[offset_of(slot)] &= _NEEDS_FILL

    def mark_written(self, access: Strided) -> None:
        if access.block != WORK:
            return
        if access.is_one_slot:
            self._states[access.offset] &= _NEEDS_FILL
        else:
            access.within(self._states)[...] &= _NEEDS_FILL

    def need_in_memory(self, access: Strided) -> None:
        """Have those that are still blank set to -0.0 before everything else."""
        if access.block == WORK:
            states = access.within(self._states)
            np.minimum(states, _NEEDS_FILL, out=states)

    def to_fill(self) -> Iterator[Strided]:
        """Once all is written: rows of adjacent slots that have to be set to -0.0 first."""
        for access in self._kept:
            self.need_in_memory(access)
        for array in self._fresh:
            edges = _runs_to_fill(array.within(self._states))
            apart = np.flatnonzero(edges[1:, 0] - edges[:-1, 1] > _FILL_GAP)
            for run in np.split(edges, apart + 1) if len(edges) else ():
                start, shape = run.item(0), (array.shape[0], run.item(-1) - run.item(0))
                yield array._replace(address=moved(array.address, start), shape=shape)
