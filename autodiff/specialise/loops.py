"""Writes instructions of one shape as a single loop."""

import contextlib

import numpy as np
from llvmlite import ir

from autodiff.native.ir_values import WIDTH, Value, Writer, add_lanes, select
from autodiff.native.memory import I64
from autodiff.rules import RULES
from autodiff.specialise.arithmetic import multiply_add
from autodiff.specialise.decoding import Step
from autodiff.specialise.module import Part
from autodiff.specialise.schedule import rows_of
from autodiff.specialise.slots import Slots
from autodiff.tape.opcodes import is_rule
from autodiff.tape.operands import WORK
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided


def write_fill(part: Part, rows: Strided) -> None:
    """Set rows of adjacent work slots to -0.0."""
    (count, columns), work = rows.shape, part.base(WORK, rows.pace)
    whole = columns // WIDTH * WIDTH
    with part.loop(count) if count > 1 else contextlib.nullcontext([I64(0)]) as (i, *_):
        writer = Writer(part.builder)
        start = writer.wrap(i) * rows.strides[0] + rows.offset
        if whole:
            with part.loop(whole, WIDTH) as (j, _):
                part.store(work, part.builder.add(j, start.ir), writer.constant(-0.0, WIDTH))
        if whole < columns:
            part.store(work, (start + whole).ir, writer.constant(-0.0, columns - whole))


class FusedLoop:
    """Instructions of one shape, fused: a vector goes through them all while it is in registers."""

    def __init__(
        self, slots: Slots, part: Part, steps: list[Step], turns: int, careful_until: int
    ) -> None:
        self._slots, self._part, self._steps, self._turns = slots, part, steps, turns
        self._careful_until = careful_until
        *self._outer, self._columns = steps[0].shape
        self._sums = [step for step in steps if step.is_sum]
        self._outside = Writer(part.builder)
        self._scalars: dict[Strided, Value] = {}
        self._blank: set[Strided] = set()
        self._plan()

    def _plan(self) -> None:
        """Find what is blank when the loop begins, and what has to be in memory then."""
        slots, made = self._slots, set()
        for step in self._steps:
            for k, access in enumerate(step.inputs):
                if step.gathers and k == 0:
                    slots.need_in_memory(access)
                elif access.is_one_slot:
                    scalar = slots.scalar(self._part, self._outside, access)
                    self._scalars.setdefault(access, scalar.splat(WIDTH))
                elif access not in made:
                    slots.need_in_memory(access)
            if step.accumulates and step.out not in made:
                visited = rows_of(step.out) if step.is_sum else step.out
                if not step.scatters and visited.visits_once() and slots.is_blank(step.out):
                    self._blank.add(step.out)
                else:
                    slots.need_in_memory(step.out)
            made.add(step.out)
            slots.mark_written(step.out)
        plain = {step.out for step in self._steps if not step.is_sum and not step.scatters}
        revisited = {out for out in plain if not out.visits_once()}
        self._stored = {out for out in plain if out in revisited or slots.outlives_unit(out)}

    def are_below(self, indices: Strided, count: int) -> bool:
        """Whether these are constants, and in ``range(count)`` in every turn."""
        data = self._slots.tape.blocks[indices.block]
        if not isinstance(data, np.ndarray):
            return False
        table = indices.in_all(self._turns).within(data.view(np.int64))
        return table.min() >= 0 and table.max() < count

    def write(self) -> None:
        with contextlib.ExitStack() as loops:
            self._write_row([loops.enter_context(self._part.loop(n))[0] for n in self._outer])

    def _write_row(self, i: list[ir.Value]) -> None:
        part, whole = self._part, self._columns // WIDTH * WIDTH
        lanes, blank = _Turn(self, i, I64(0), WIDTH), set(self._blank)
        sums = [
            lanes.load(step.out)
            if step.op == Op.LANE_SUMS and step.out not in blank
            else self._outside.constant(-0.0, WIDTH)
            for step in self._sums
        ]
        if whole == WIDTH:
            sums = _Turn(self, i, I64(0), WIDTH).write(sums)
        elif whole:
            with part.loop(whole, WIDTH, sums) as (j, sums):
                sums[:] = _Turn(self, i, j, WIDTH).write(sums)
        if rest := self._columns - whole:
            sums = _Turn(self, i, I64(whole), rest).write(sums)
        end, lanes = (_Turn(self, i, I64(0), width) for width in (1, WIDTH))
        for step, partial in zip(self._sums, sums, strict=True):
            if step.op == Op.LANE_SUMS:
                lanes.store(step.out, partial)
                continue
            total = add_lanes(end.adopt(partial))
            end.store(step.out, total if step.out in blank else end.load(step.out) + total)
            blank.discard(step.out)


class _Turn:
    """The body of a loop, for `width` columns from `j`, in the row whose indices are `i`."""

    def __init__(self, loop: FusedLoop, i: list[ir.Value], j: ir.Value, width: int) -> None:
        self._loop, self._part, self._width = loop, loop._part, width
        self._writer = Writer(loop._part.builder)
        self._i, self._j = list(map(self._writer.wrap, i)), self._writer.wrap(j)
        self._registers: dict[Strided, Value] = {}

    def adopt(self, value: Value, width: int = WIDTH) -> Value:
        """The first lanes of a vector from outside, as a value of this turn."""
        if value.known is not None:
            return self._writer.constant(value.known, width)
        own = self._writer.wrap(value.ir)
        return (
            own if width == WIDTH else own.lanes()[0] if width == 1 else own.shuffle(range(width))
        )

    def _base(self, access: Strided) -> ir.Value:
        return self._part.base(access.block, access.pace)

    def _row_start(self, access: Strided) -> Value:
        start = self._writer.constant(0, element=I64)
        for index, stride in zip(self._i, access.strides, strict=False):
            start = start + index * stride if stride else start
        return start

    def _offset(self, access: Strided, lane: int = 0) -> ir.Value:
        across = access.strides[-1]
        offset = self._j * across if across != 1 else self._j
        offset = offset + self._row_start(access) if any(access.strides[:-1]) else offset
        return (offset + (access.offset + lane * across)).ir

    def load(self, access: Strided) -> Value:
        part, base, wrap = self._part, self._base(access), self._writer.wrap
        if access.strides[-1] == 1:
            return wrap(part.load(base, self._offset(access), self._width))
        if access.strides[-1] == 0:
            return wrap(part.load(base, self._offset(access))).splat(self._width)
        return self._writer.pack(
            [wrap(part.load(base, self._offset(access, k))) for k in range(self._width)]
        )

    def store(self, access: Strided, value: Value) -> None:
        base = self._base(access)
        for k, piece in enumerate([value] if access.strides[-1] == 1 else value.lanes()):
            self._part.store(base, self._offset(access, k), piece)

    def _read(self, access: Strided) -> Value:
        if access not in self._registers:
            if access in self._loop._scalars:
                value = self.adopt(self._loop._scalars[access], self._width)
            else:
                blank = access in self._loop._blank
                value = self._writer.constant(-0.0, self._width) if blank else self.load(access)
            self._registers[access] = value
        return self._registers[access]

    def _places(self, indices: Strided, extent: Strided) -> list[ir.Value]:
        """The offset in `extent` that each lane's index names."""
        part, places, count = self._part, [], extent.shape[-1]
        trusted = self._loop.are_below(indices, count)
        for k in range(self._width):
            pointer = part.at(self._base(indices), self._offset(indices, k), I64)
            index = self._writer.wrap(part.builder.load(pointer))
            if not trusted:
                index = select(index < 0, 0, select(index < count, index, count - 1))
            place = index * extent.strides[-1] + extent.offset
            places.append((place + self._row_start(extent) if self._i else place).ir)
        return places

    def _write_gather(self, step: Step) -> None:
        (source, indices), part, wrap = step.inputs, self._part, self._writer.wrap
        if step.gathers:
            lanes = [wrap(part.load(self._base(source), p)) for p in self._places(indices, source)]
            terms = self._writer.pack(lanes)
            self._registers[step.out] = multiply_add(
                self._read(step.out), terms, terms.like(1), False
            )
            return
        for place, term in zip(
            self._places(indices, step.out), self._read(source).lanes(), strict=True
        ):
            base = self._base(step.out)
            part.store(base, place, wrap(part.load(base, place)) + term)

    def write(self, sums: list[Value]) -> list[Value]:
        """Write every step, and return the partial sums after this turn."""
        loop, carried, after = self._loop, iter(sums), []
        last_writer = {step.out: step for step in loop._steps}
        for step in loop._steps:
            careful = step.index < loop._careful_until
            if step.op == Op.GATHER:
                self._write_gather(step)
            elif is_rule(step.op):
                self._registers[step.out] = RULES[step.op].value(*map(self._read, step.inputs))  # type: ignore[misc]
            elif step.is_sum:
                before, (a, b) = next(carried), map(self._read, step.inputs)
                lanes = multiply_add(self.adopt(before, self._width), a, b, careful)
                if self._width < WIDTH:
                    lanes = self._writer.pack(
                        lanes.lanes() + self.adopt(before).lanes()[self._width :]
                    )
                after.append(lanes)
            else:
                a, b = map(self._read, step.inputs)
                self._registers[step.out] = multiply_add(self._read(step.out), a, b, careful)
            if step.out in loop._stored and last_writer[step.out] is step:
                self.store(step.out, self._registers[step.out])
        return after
