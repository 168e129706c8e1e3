"""Writes a tape anew, with a loop in the place of each run."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.passes.prune import drop_unused_slots
from autodiff.rolling.assembling import (
    Assembler,
    are_constants,
    constants_at,
    distances_in,
)
from autodiff.rolling.bodies import LoopWriter
from autodiff.rolling.relocation import Relocation
from autodiff.rolling.variants import Template
from autodiff.rolling.wiring import Wiring
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, DEFERRED, LAYERS, Instruction, fields, instruction, operands
from autodiff.tape.operands import ONE, ZERO, Operand, first_slot, is_scalar, view_number
from autodiff.tape.operations import Op
from autodiff.tape.strided import packed, slots_of
from autodiff.tape.tape import Tape

_FEWEST_COPIES = 4


def _series_of_copies(tape: Tape, steps: np.ndarray) -> dict[int, tuple[int, np.ndarray]]:
    """Among these instructions, the series that copy earlier slots end to end.

    That is how an array is made of the results of irregular turns. Gives, by the position of each
    series, how many instructions it has and the slots that they read.
    """
    steps = steps[fields(tape.code)["op"][steps] == COPY]
    out, a = operands(tape.code)[steps, :2].T
    (rows, columns, down, across), source = (
        tape.views[view_number(out)].T[:4],
        tape.views[view_number(a)],
    )
    is_packed = ((across == 1) | (columns == 1)) & ((down == columns) | (rows == 1))
    is_packed &= (tape.views[view_number(out), LAYERS] == 1) & (source[:, LAYERS] == 1)
    sizes, out = rows * columns, first_slot(out)
    follows = is_packed[1:] & is_packed[:-1] & (np.diff(steps) == 1) & (np.diff(out) == sizes[:-1])
    ends = np.flatnonzero(np.diff(follows, prepend=False, append=False)).reshape(-1, 2)
    found = {}
    for first, last in ends[ends[:, 1] - ends[:, 0] + 1 >= _FEWEST_COPIES].tolist():
        own = np.repeat(np.arange(first, last + 1), sizes[first : last + 1])
        i, j = np.divmod(out[first] + np.arange(len(own)) - out[own], columns[own])
        slots = first_slot(a)[own] + i * source[own, 2] + j * source[own, 3]
        if slots.max() < out[first]:
            found[steps.item(first)] = last + 1 - first, slots
    return found


class _NewTape:
    def __init__(self, tape: Tape, templates: Sequence[Template]) -> None:
        self._tape, self.builder = tape, Builder.after(tape)
        self.relocation = relocation = Relocation(tape, templates)
        bounds = [template.bases[-1] for template in templates]
        self.assembler = Assembler(self.builder, [*bounds, tape.size])
        is_flat = np.ones(len(tape.code), bool)
        for template in templates:
            is_flat[template.cuts[0] : template.cuts[-1]] = False
        code, steps = fields(tape.code), np.flatnonzero(relocation.readers.ravel()[::3] & is_flat)
        steps = steps[(code["op"][steps] == Op.GATHER) & (code["flags"][steps] == 0)]
        #: The gathers whose indices are known. They read far less than their operands span.
        self._gathers = set(steps[are_constants(tape, code["b"][steps])].tolist())
        readers = relocation.readers.copy()
        for index in self._gathers:
            relocation.want(self._gathered(instruction(tape.code, index)))
            readers[index] = False
        steps, which = np.divmod(np.flatnonzero(readers), 3)
        relocation.want_operands(operands(tape.code)[steps, 1 + which])
        for output in tape.outputs:
            relocation.want(tape.addresses(output))

    def _gathered(self, step: Instruction) -> np.ndarray:
        """The slot that each entry of the result comes from."""
        source, table = self._tape.array_of(step.a), self._tape.addresses(step.b)
        indices = constants_at(self._tape, table).view(np.int64).reshape(table.shape)
        firsts = slots_of(source._replace(shape=(*source.shape[:-1], 1)))
        return firsts + indices.clip(0, source.shape[-1] - 1) * source.strides[-1]

    def _write_gather(self, step: Instruction) -> None:
        builder, slots = self.builder, self.relocation(self._gathered(step))
        start = self.assembler.in_a_row(slots.ravel())
        builder.emit(Op.AXPY, step.out, builder.array(packed(start, slots.shape)), ONE)

    def _operand(self, operand: Operand, op: int) -> Operand:
        array = self._tape.array_of(operand)
        slots = self.relocation(array.address + distances_in(array))
        return self.assembler.operand(slots, array, op)

    def write_flat(self, start: int, stop: int) -> None:
        """Append instructions that belong to no run."""
        code, readers = self._tape.code[start:stop].copy(), self.relocation.readers[start:stop]
        read = operands(code)[:, 1:]
        scalars, arrays = readers & is_scalar(read), readers & ~is_scalar(read)
        read[scalars] = self.relocation(read[scalars])
        done, copies = 0, _series_of_copies(self._tape, start + np.flatnonzero(readers[:, 0]))
        for i in sorted({*np.flatnonzero(arrays.any(1)).tolist(), *(k - start for k in copies)}):
            if i < done:
                continue
            self.builder.extend(code[done:i])
            step, done = instruction(code, i), i + 1
            self.builder.site = step.site
            if start + i in copies:
                count, slots = copies[start + i]
                source, done = self.assembler.in_a_row(self.relocation(slots)), i + count
                self.builder.copy(step.out, source, len(slots))
            elif start + i in self._gathers:
                self._write_gather(step)
            else:
                a, b, c = (
                    self._operand(operand, step.op) if has_moved else operand
                    for operand, has_moved in zip((step.a, step.b, step.c), arrays[i], strict=True)
                )
                self.builder.emit(step.op, step.out, a, b, c, step.flags)
        self.builder.extend(code[done:])

    def write_guards(self, template: Template) -> None:
        """Append one guard for all those of a kind that a run has."""
        if Op.GUARD not in fields(template.code)["op"]:
            return
        tape, builder, code = self._tape, self.builder, fields(self._tape.code)
        start, stop = template.cuts[[0, -1]]
        guards = start + np.flatnonzero(code["op"][start:stop] == Op.GUARD)
        kinds = template.signatures.kinds[guards]
        for first in np.sort(np.unique(kinds, return_index=True)[1]):
            alike = code[guards[kinds == kinds[first]]]
            seen, expected = (
                first_slot(one[:, None]) - first_slot(one[0]) + tape.addresses(one.item(0)).ravel()
                for one in (alike["a"], alike["b"])
            )
            builder.site = alike["site"].item(0)
            a = builder.vector(self.assembler.in_a_row(self.relocation(seen)), seen.size)
            b = builder.vector(builder.constant(constants_at(tape, expected)), expected.size)
            builder.emit(Op.GUARD, ZERO, a, b, flags=DEFERRED)

    def finish(self) -> Tape:
        tape, builder = self._tape, self.builder
        outputs = []
        for output in tape.outputs:
            slots = self.relocation(tape.addresses(output))
            start = self.assembler.in_a_row(slots) if slots.size else output
            outputs.append(builder.vector(start, slots.size))
        tape = builder.revise(tape, builder.take_code())
        return drop_unused_slots(tape._replace(outputs=tuple(outputs)))


def with_loops(tape: Tape, runs: Sequence[Wiring], roll: Callable[[Tape], Tape]) -> Tape:
    """The runs are in their order. `roll` finds the loops in each body."""
    new, done = _NewTape(tape, [run.template for run in runs]), 0
    builder, relocation = new.builder, new.relocation
    for run, exports in zip(runs, relocation.exports, strict=True):
        start, stop = run.template.cuts[[0, -1]].tolist()
        new.write_flat(done, start)
        builder.site, done = instruction(tape.code, start).site, stop
        if tape.sites[builder.site].loop:
            builder.site = builder.add_site(tape.sites[builder.site]._replace(loop=None))
        if LoopWriter(new.assembler, run, exports, relocation).write(roll):
            new.write_guards(run.template)
        else:
            done = start
    new.write_flat(done, len(tape.code))
    return new.finish()
