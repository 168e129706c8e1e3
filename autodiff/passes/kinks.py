"""Second derivatives where a part of the function has a kink.

``abs(x) ** 2`` is smooth, but the slope of 0 that ``abs`` has at 0 by convention would give it no
curvature there. So at a kink, higher derivatives come from the smooth pieces that meet in it: the
mean of those on two opposite sides. If the whole function is smooth, both have its derivatives.

All kinks must agree on what a side is, or ``maximum(x, 0) + maximum(-x, 0)`` would not be ``|x|``.
So the function is also run at two points nearby, and each kink takes the piece that it is on there.

At a cusp, such as a norm of zero, no smooth piece reaches the point. There the higher derivatives
are made NaN, in the inputs that move it.
"""

import math
from collections.abc import Iterator

import numpy as np

from autodiff.passes.linearize import activity_of
from autodiff.rules import OPCODE, RULES
from autodiff.rules.rule import Symbol, op
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, Instruction, fields, instruction, operands
from autodiff.tape.operands import ONE, WORK, ZERO, Operand, block_of, moved
from autodiff.tape.operations import ROW_EXTREMES, ROW_MAXIMA, Op
from autodiff.tape.strided import packed
from autodiff.tape.tape import Tape

_KINKED = [opcode for opcode, rule in enumerate(RULES) if rule.corner or rule.cusp]
_KINKED += ROW_EXTREMES
#: The relative distance to the points nearby. Its square must not be lost in rounding, so that
#: even the kink in ``abs(1 - cos(x))`` is seen to move.
_DISTANCE = 1e-5


class _Formulas:
    """Writes formulas in the rules, on operands that broadcast to the shape of `like`."""

    def __init__(self, builder: Builder, like: Operand) -> None:
        self._builder, self._shape = builder, builder.array_of(like).shape
        self._written: dict[Symbol, Operand] = {}

    def symbol(self, operand: Operand) -> Symbol:
        self._written[symbol := Symbol("")] = operand
        return symbol

    def write(self, formula: Symbol | float) -> Operand:
        """The operand that holds its result."""
        builder = self._builder
        if not isinstance(formula, Symbol):
            return builder.number(formula)
        if formula not in self._written:
            inputs = [self.write(operand) for operand in formula.operands]
            out = builder.new_array(self._shape)
            builder.emit(OPCODE[formula.name], out, *inputs)
            self._written[formula] = out
        return self._written[formula]

    def arguments(self, step: Instruction) -> list[Symbol]:
        """What a rule's formulas take: its operands, and then its result."""
        inputs = (step.a, step.b, step.c)[: RULES[step.op].arity]
        return [self.symbol(operand) for operand in (*inputs, step.out)]


def _is_met(step: Instruction, arguments: list[Symbol]) -> Symbol:
    test = RULES[step.op].corner or RULES[step.op].cusp
    assert test is not None
    return test(*arguments)


def _write_ties(builder: Builder, step: Instruction) -> Operand:
    """For the extremes of rows: a column that tells in which of them several entries tie."""
    entries, rows = _Formulas(builder, step.a), _Formulas(builder, step.out)
    chosen = entries.write(op.equal(entries.symbol(step.a), entries.symbol(step.out)))
    builder.emit(Op.AXPY, count := builder.new_array(builder.array_of(step.out).shape), chosen, ONE)
    return rows.write(rows.symbol(count) > 1)


def _shifted(code: np.ndarray, distance: int) -> np.ndarray:
    """The same code, on work slots that lie further on."""
    code = code.copy()
    everything = operands(code)
    everything[:] = np.where(block_of(everything) == WORK, moved(everything, distance), everything)
    return code


class Kinks:
    """The instructions of a function's tape that have a kink, and that its derivative goes through.

    It is false if there are none.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._code = code = tape.code[fields(tape.code)["op"] != Op.GUARD]
        kinked = np.isin(fields(code)["op"], _KINKED)
        if kinked.any():
            kinked &= activity_of(code, tape.views, tape.size, tape.inputs, tape.outputs[0]) != 0
        self._indices: list[int] = np.flatnonzero(kinked).tolist()

    def __bool__(self) -> bool:
        return bool(self._indices)

    def _tests(self, builder: Builder) -> Iterator[Operand]:
        """Write, for each of them, which of its entries are at the kink."""
        for index in self._indices:
            step = instruction(self._code, index)
            builder.site, formulas = step.site, _Formulas(builder, step.out)
            if step.op in ROW_EXTREMES:
                yield _write_ties(builder, step)
                continue
            met = _is_met(step, formulas.arguments(step))
            # An entry that is compared with itself, as in maximum(a, a.T), makes no corner.
            distinct = self._tape.addresses(step.a) != self._tape.addresses(step.b)
            if RULES[step.op].corner and not distinct.all():
                mask = packed(builder.constant(1.0 * distinct.ravel()), distinct.shape)
                met = met * formulas.symbol(builder.array(mask))
            yield formulas.write(met)

    def _count(self, builder: Builder) -> Operand:
        count = builder.allocate(1)
        builder.emit(COPY, count, ZERO)
        for met in self._tests(builder):
            builder.emit(Op.AXPY, count, met, ONE)
        return count

    def counted(self) -> Tape:
        """A tape without guards, whose output is the number of kinks that x is at."""
        builder = Builder.after(self._tape)
        builder.extend(self._code)
        count = self._count(builder)
        return builder.revise(self._tape, builder.take_code())._replace(outputs=(count,))

    def guarded(self, longer: Tape) -> Tape:
        """`longer`, which begins with the function's tape, and a guard that fails at a kink."""
        builder = Builder.after(longer)
        builder.extend(longer.code)
        builder.emit(Op.GUARD, ZERO, self._count(builder), ZERO)
        return builder.revise(longer, builder.take_code())

    def both_sides(self) -> Tape:
        """A tape without guards, that has the same value and the mean derivatives of two sides."""
        builder = Builder.after(self._tape)
        builder.extend(self._code)
        formulas = _Formulas(builder, output := self._tape.outputs[0])
        above, below = (formulas.symbol(moved(output, self._one_side(builder, s))) for s in (1, -1))
        mean = formulas.write(op.graft(formulas.symbol(output), 0.5 * above + 0.5 * below))
        return builder.revise(self._tape, builder.take_code())._replace(outputs=(mean,))

    def _run_nearby(self, builder: Builder, sign: int) -> int:
        """Write the function at a point nearby. Returns the distance to that copy's slots."""
        inputs, count = self._tape.inputs, self._tape.length(self._tape.inputs)
        # Unequal weights keep the steps from cancelling in a difference of two inputs.
        weights = sign * _DISTANCE * np.random.default_rng(0).uniform(1, 2, count)
        formulas = _Formulas(builder, inputs)
        x, step = map(formulas.symbol, (inputs, builder.vector(builder.constant(weights), count)))
        point = formulas.write(x + step * op.detach(op.where(x, abs(x), 1)))
        distance = builder.allocate(self._tape.size)
        builder.emit(COPY, moved(inputs, distance), point)
        builder.extend(_shifted(self._code, distance))
        return distance

    def _one_side(self, builder: Builder, sign: int) -> int:
        """Write the function with its kinks smoothed. Returns the distance to that copy's slots."""
        nearby = _shifted(self._code, self._run_nearby(builder, sign))
        distance = builder.allocate(self._tape.size)
        builder.emit(COPY, moved(self._tape.inputs, distance), self._tape.inputs)
        code, done = _shifted(self._code, distance), 0
        for index in self._indices:
            builder.extend(code[done:index])
            steps = [instruction(one, index) for one in (code, self._code, nearby)]
            (_write_untied if steps[0].op in ROW_EXTREMES else _write_smoothed)(builder, *steps)
            done = index + 1
        builder.extend(code[done:])
        return distance


def _write_smoothed(
    builder: Builder, step: Instruction, original: Instruction, nearby: Instruction
) -> None:
    """Write `step` with the value of `original`, and the derivatives of the side of `nearby`."""
    builder.site, formulas, name = step.site, _Formulas(builder, step.out), RULES[step.op].name
    (*inputs, _), here, there = map(formulas.arguments, (step, original, nearby))
    met = _is_met(step, here)
    if RULES[step.op].corner:
        # A straight piece has one slope, so the rule is differentiated at the operands nearby.
        met = met * op.isfinite(there[-1])
        pairs = zip(inputs, there, strict=False)
        model = Symbol(name, tuple(op.graft(op.where(met, far, one), one) for one, far in pairs))
    else:
        leaves = met * op.not_equal(there[-1], here[-1])
        model = Symbol(name, tuple(inputs)) + op.times(op.where(leaves, math.nan, 0), there[-1])
    builder.emit(OPCODE["graft"], step.out, original.out, formulas.write(model))


def _write_untied(
    builder: Builder, step: Instruction, original: Instruction, nearby: Instruction
) -> None:
    """The same for the extremes of rows. Of entries that tie, the winner nearby counts."""
    builder.site, formulas = step.site, _Formulas(builder, step.a)
    entries, here, there = (formulas.symbol(one.a) for one in (step, original, nearby))
    is_chosen = op.equal(here, formulas.symbol(original.out))
    rivals = op.where(is_chosen, there, -math.inf if step.op in ROW_MAXIMA else math.inf)
    met = formulas.symbol(_write_ties(builder, original)) * op.isfinite(formulas.symbol(nearby.out))
    ranked = formulas.write(op.graft(op.where(met, rivals, entries), entries))
    model = builder.new_array(builder.array_of(step.out).shape)
    builder.emit(step.op, model, ranked, flags=step.flags)
    builder.emit(OPCODE["graft"], step.out, original.out, model)
