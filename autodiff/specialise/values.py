"""Writes the machine code for a program's value instructions."""

import collections
import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from autodiff.kernels.values import evaluate
from autodiff.native.memory import I64
from autodiff.native.values import DOUBLE, WIDTH, Value, Writer, add_lanes, add_product, fma, select
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION
from autodiff.specialise.module import Chain, Part
from autodiff.specialise.schedule import schedule, visits_once
from autodiff.specialise.steps import Access, Form, Step, decode
from autodiff.tape.format import FIRST_STRUCTURAL, OFFSET_MASK, STRONG, WORK, Op
from autodiff.tape.tape import Tape

_MOST_INLINED = 8  # scalar uses of a long rule; more share one copy of it
_FILL_GAP = 32


def multiply_add(total: Value, a: Value, b: Value, careful: bool) -> Value:
    """``total + a * b``. Unless it is `careful`, zero times infinity may give NaN."""
    if a.known is not None:
        a, b = b, a
    if careful and not (b.known and math.isfinite(b.known)):
        return add_product(total, a, b)
    empty = total.known == 0 and math.copysign(1, total.known) < 0
    if b.known == 1:
        return a if empty else total + a
    if b.known == -1:
        return -a if empty else total - a
    return a * b if empty else fma(a, b, total)


def scalar_from_memory(tape: Tape, part: Part, writer: Writer, access: Access) -> Value:
    data = tape.blocks[access.block]
    if isinstance(data, np.ndarray) and not math.isnan(number := data.item(access.offset)):
        return writer.constant(number)
    return writer.wrap(part.load(part.base(access.block), access.offset))


def careful_until(tape: Tape, steps: Sequence[Step], careful: bool) -> int:
    """The instruction before which a NaN might be lost on its way to a result, and so go unseen."""
    if careful or tape.nested:
        return len(tape.code)
    return max((step.index for step in steps if step.flags & STRONG), default=0)


class Slots:
    """What is known of each work slot, as the units are written in turn."""

    def __init__(self, tape: Tape, units: list[list[Step]], later: list[Step]) -> None:
        self._written, self._needs_fill = np.zeros((2, tape.size), bool)
        self._written[: tape.length(tape.inputs)] = True
        self._last_use = np.zeros(tape.size, np.int32)
        self.kept = [Access(WORK, o & OFFSET_MASK, 1, tape.length(o), 0, 1) for o in tape.outputs]
        self.kept += [access for step in later for access in step.inputs if access.block == WORK]
        uses = [[one for step in unit for one in (step.out, *step.inputs)] for unit in units]
        for number, accesses in enumerate([*uses, self.kept]):
            for access in accesses:
                if access.block == WORK and access.is_scalar:
                    self._last_use[access.offset] = number
                elif access.block == WORK:
                    access.within(self._last_use)[...] = number
        self.unit = 0

    def outlives_unit(self, access: Access) -> bool:
        if access.is_scalar:
            return self._last_use.item(access.offset) > self.unit
        return bool(access.within(self._last_use).max() > self.unit)

    def is_blank(self, access: Access) -> bool:
        """Whether nothing has been written to any of them, so that they are -0.0."""
        if access.block != WORK:
            return False
        if access.is_scalar:
            return not self._written.item(access.offset)
        return not access.within(self._written).any()

    def mark_written(self, access: Access) -> None:
        if access.is_scalar:
            self._written[access.offset] = True
        else:
            access.within(self._written)[...] = True

    def need_in_memory(self, access: Access) -> None:
        """Have those that are still blank set to -0.0 before everything else."""
        if access.block == WORK:
            access.within(self._needs_fill)[~access.within(self._written)] = True
            self.mark_written(access)

    def ranges_to_fill(self) -> list[range]:
        slots = np.flatnonzero(self._needs_fill)
        runs = np.split(slots, np.flatnonzero(np.diff(slots) > _FILL_GAP) + 1) if len(slots) else []
        return [range(run[0].item(), run[-1].item() + 1) for run in runs]


class ValueCode:
    def __init__(self, tape: Tape, module: ir.Module, careful: bool) -> None:
        count = len(tape.code) - tape.linear_count
        steps, later = decode(tape, 0, count), decode(tape, count, len(tape.code))
        self.tape, self._chain = tape, Chain(module)
        self._units = schedule(steps, tape.size)
        self.slots = Slots(tape, self._units, later)
        self.careful_until = careful_until(tape, steps + later, careful)
        self._scalar_uses = collections.Counter(
            step.op for step in steps if step.form is Form.SCALAR
        )
        self._shared_rules: dict[int, ir.Function] = {}

    def write(self) -> str:
        """Write it all, and return the name of its function."""
        for self.slots.unit, unit in enumerate(self._units):
            part = self._chain.part_for(len(unit) * (4 if unit[0].form is Form.LOOP else 1))
            if unit[0].form is Form.LOOP:
                _Loop(self, part, unit).write()
            elif unit[0].form is Form.SCALAR:
                self._write_scalars(part, unit)
            else:
                self._write_calls(part, unit)
        for access in self.slots.kept:
            self.slots.need_in_memory(access)
        return self._chain.finish(self._write_fills)

    def _write_fills(self, part: Part) -> None:
        writer, work = Writer(part.builder), part.base(WORK)
        for slots in self.slots.ranges_to_fill():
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
                self.slots.need_in_memory(access)
            if step.out.block == WORK:
                self.slots.mark_written(step.out)
            part.interpret(evaluate.address, step.index, step.index + 1)

    def scalar(self, part: Part, writer: Writer, access: Access) -> Value:
        """A scalar that is not in a register."""
        if self.slots.is_blank(access):
            return writer.constant(-0.0)
        return scalar_from_memory(self.tape, part, writer, access)

    def _scalar_rule(self, writer: Writer, opcode: int, operands: list[Value]) -> Value:
        rule = RULES[opcode]
        assert rule.value is not None
        if rule.cost <= DIVISION or self._scalar_uses[opcode] <= _MOST_INLINED:
            return rule.value(*operands)
        if opcode not in self._shared_rules:
            signature = ir.FunctionType(DOUBLE, [DOUBLE] * rule.arity)
            function = ir.Function(self._chain.module, signature, f"rule_{rule.name}")
            function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
            builder.ret(rule.value(*map(Writer(builder).wrap, function.args)).ir)
            self._shared_rules[opcode] = function
        return writer.wrap(
            writer.builder.call(self._shared_rules[opcode], [one.ir for one in operands])
        )

    def _write_scalars(self, part: Part, unit: list[Step]) -> None:
        writer, last_writer = Writer(part.builder), {step.out: step for step in unit}
        registers: dict[Access, Value] = {}

        def read(access: Access) -> Value:
            if access not in registers:
                registers[access] = self.scalar(part, writer, access)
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
                result = multiply_add(read(step.out), *operands, step.index < self.careful_until)
            else:
                result = self._scalar_rule(writer, step.op, operands)
            registers[step.out] = result
            if last_writer[step.out] is step:
                self.slots.mark_written(step.out)
                if self.slots.outlives_unit(step.out):
                    part.store(part.base(WORK), step.out.offset, result)


class _Loop:
    """Instructions of one shape, fused: a vector goes through them all while it is in registers."""

    def __init__(self, code: ValueCode, part: Part, steps: list[Step]) -> None:
        self._code, self._part, self._steps = code, part, steps
        self._rows, self._columns = steps[0].shape
        self._sums = [step for step in steps if step.is_sum]
        self._outside = Writer(part.builder)
        self._scalars: dict[Access, Value] = {}
        self._blank: set[Access] = set()
        self._plan()

    def _plan(self) -> None:
        """Find what is blank when the loop begins, and what has to be in memory then."""
        slots, made = self._code.slots, set()
        for step in self._steps:
            for k, access in enumerate(step.inputs):
                if step.gathers and k == 0:
                    slots.need_in_memory(access)
                elif access.is_scalar:
                    scalar = self._code.scalar(self._part, self._outside, access)
                    self._scalars.setdefault(access, scalar.splat(WIDTH))
                elif access not in made:
                    slots.need_in_memory(access)
            if step.accumulates and step.out not in made:
                columns = 1 if step.is_sum else self._columns
                if (
                    not step.scatters
                    and visits_once(step.out, self._rows, columns)
                    and slots.is_blank(step.out)
                ):
                    self._blank.add(step.out)
                else:
                    slots.need_in_memory(step.out)
            made.add(step.out)
            slots.mark_written(step.out)
        plain = {step.out for step in self._steps if not step.is_sum and not step.scatters}
        revisited = {out for out in plain if not visits_once(out, self._rows, self._columns)}
        self._stored = {out for out in plain if out in revisited or slots.outlives_unit(out)}

    def write(self) -> None:
        if self._rows == 1:
            return self._write_row(I64(0))
        with self._part.loop(self._rows) as (i, _):
            self._write_row(i)

    def _write_row(self, i: ir.Value) -> None:
        part, whole = self._part, self._columns // WIDTH * WIDTH
        sums = [self._outside.constant(-0.0, WIDTH) for _ in self._sums]
        if whole == WIDTH:
            sums = _Turn(self, i, I64(0), WIDTH).write(sums)
        elif whole:
            with part.loop(whole, WIDTH, sums) as (j, sums):
                sums[:] = _Turn(self, i, j, WIDTH).write(sums)
        if rest := self._columns - whole:
            sums = _Turn(self, i, I64(whole), rest).write(sums)
        end, blank = _Turn(self, i, I64(0), 1), set(self._blank)
        for step, lanes in zip(self._sums, sums, strict=True):
            total = add_lanes(end.adopt(lanes))
            end.store(step.out, total if step.out in blank else end.load(step.out) + total)
            blank.discard(step.out)


class _Turn:
    """The body of a loop, for `width` columns from `j` in row `i`."""

    def __init__(self, loop: _Loop, i: ir.Value, j: ir.Value, width: int) -> None:
        self._loop, self._part, self._width = loop, loop._part, width
        self._writer = Writer(loop._part.builder)
        self._i, self._j = self._writer.wrap(i), self._writer.wrap(j)
        self._registers: dict[Access, Value] = {}

    def adopt(self, value: Value, width: int = WIDTH) -> Value:
        """The first lanes of a vector from outside, as a value of this turn."""
        if value.known is not None:
            return self._writer.constant(value.known, width)
        own = self._writer.wrap(value.ir)
        return (
            own if width == WIDTH else own.lanes()[0] if width == 1 else own.shuffle(range(width))
        )

    def _offset(self, access: Access, lane: int = 0) -> ir.Value:
        offset = self._j * access.across if access.across != 1 else self._j
        offset = offset + self._i * access.down if access.down else offset
        return (offset + (access.offset + lane * access.across)).ir

    def load(self, access: Access) -> Value:
        part, base, wrap = self._part, self._part.base(access.block), self._writer.wrap
        if access.across == 1:
            return wrap(part.load(base, self._offset(access), self._width))
        if access.across == 0:
            return wrap(part.load(base, self._offset(access))).splat(self._width)
        return self._writer.pack(
            [wrap(part.load(base, self._offset(access, k))) for k in range(self._width)]
        )

    def store(self, access: Access, value: Value) -> None:
        base = self._part.base(WORK)
        for k, piece in enumerate([value] if access.across == 1 else value.lanes()):
            self._part.store(base, self._offset(access, k), piece)

    def _read(self, access: Access) -> Value:
        if access not in self._registers:
            if access in self._loop._scalars:
                value = self.adopt(self._loop._scalars[access], self._width)
            else:
                blank = access in self._loop._blank
                value = self._writer.constant(-0.0, self._width) if blank else self.load(access)
            self._registers[access] = value
        return self._registers[access]

    def _places(self, indices: Access, extent: Access) -> list[ir.Value]:
        """The offset in `extent` that each lane's index names."""
        data, part, places = self._loop._code.tape.blocks[indices.block], self._part, []
        table = indices.within(data.view(np.int64)) if isinstance(data, np.ndarray) else None
        trusted = table is not None and table.min() >= 0 and table.max() < extent.columns
        for k in range(self._width):
            pointer = part.at(part.base(indices.block), self._offset(indices, k), I64)
            index = self._writer.wrap(part.builder.load(pointer))
            if not trusted:
                index = select(
                    index < 0, 0, select(index < extent.columns, index, extent.columns - 1)
                )
            places.append((index * extent.across + extent.offset).ir)
        return places

    def _write_gather(self, step: Step) -> None:
        (source, indices), part, wrap = step.inputs, self._part, self._writer.wrap
        if step.gathers:
            lanes = [
                wrap(part.load(part.base(source.block), p)) for p in self._places(indices, source)
            ]
            terms = self._writer.pack(lanes)
            self._registers[step.out] = multiply_add(
                self._read(step.out), terms, terms.like(1), False
            )
            return
        for place, term in zip(
            self._places(indices, step.out), self._read(source).lanes(), strict=True
        ):
            part.store(part.base(WORK), place, wrap(part.load(part.base(WORK), place)) + term)

    def write(self, sums: list[Value]) -> list[Value]:
        """Write every step, and return the partial sums after this turn."""
        loop, carried, after = self._loop, iter(sums), []
        last_writer = {step.out: step for step in loop._steps}
        for step in loop._steps:
            careful = step.index < loop._code.careful_until
            if step.op == Op.GATHER:
                self._write_gather(step)
            elif step.op < FIRST_STRUCTURAL:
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
