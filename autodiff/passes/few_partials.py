"""The pass that lets arrays carry only the partials that they can depend on.

An element of ``a * x[1:] + b`` depends on three things, however many inputs there are. So the
tangent of such an array is kept as a few terms, each an array of weights times a tangent further
up. The weights are ordinary values, computed once and not in each sweep. Full dual numbers are made
only where the terms grow too many, or an operation mixes them.
"""

import math
from typing import NamedTuple

import numpy as np

from autodiff.passes.linear_writer import LinearWriter
from autodiff.tape.format import (
    ON_THE_LEFT,
    TRANSPOSED,
    Instruction,
    instructions,
    operands,
)
from autodiff.tape.operands import ONE, ZERO, Operand, first_slot, flip, is_scalar, moved, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided
from autodiff.tape.tape import Tape

_MOST_TERMS = 12
_LONGEST_PROGRAM = 200_000  # this pass is Python, and a longer one is mostly scalars anyway

Terms = dict[Operand, Operand]  # the operand of the weights, by the operand of the tangent


class _Held(NamedTuple):
    """A tangent array that has not been written yet."""

    operand: Operand
    terms: Terms
    #: Or else the gather, or the product with a matrix, that gives it.
    step: Instruction | None = None


class _Thinner:
    def __init__(self, tape: Tape) -> None:
        self._writer = LinearWriter(tape)
        self._values = self._writer.values
        self._held: dict[int, _Held] = {}  # by its first slot
        self._holder = np.full(tape.tangent_size, -1)  # that first slot, for each slot
        self._written = np.zeros(tape.tangent_size, bool)
        self._written[self._span(tape.seeds)] = True

    def _span(self, operand: Operand) -> slice:
        span = self._values.array_of(operand).span
        return slice(span.start, span.stop)

    def _shape(self, operand: Operand) -> Shape:
        return self._values.array_of(operand).shape

    def _held_under(self, operand: Operand) -> list[_Held]:
        if (own := self._held.get(offset_of(operand))) and own.operand == operand:
            return [own]
        holders = self._holder[self._span(operand)]
        changes = holders[1:][holders[1:] != holders[:-1]].tolist() if len(holders) > 1 else []
        return [self._held[first] for first in holders[:1].tolist() + changes if first >= 0]

    def _hold(self, operand: Operand, step: Instruction | None = None) -> _Held | None:
        """Hold back a gapless array of which nothing has been written."""
        span, array = self._span(operand), self._values.array_of(operand)
        gapless = span.stop - span.start == array.size > 1 and span.start == array.offset
        gapless = gapless and array.visits_once()
        if not gapless or self._written[span].any() or self._held_under(operand):
            return None
        self._holder[span] = span.start
        return self._held.setdefault(span.start, _Held(operand, {}, step))

    def write_out(self, operand: Operand) -> None:
        """Make real dual numbers of whatever is held under `operand`."""
        for held in self._held_under(operand):
            span = self._span(held.operand)
            del self._held[span.start]
            self._holder[span] = -1
            if held.step:
                self._emit(held.step)
            for source, weights in held.terms.items():
                self._emit(
                    Instruction(Op.AXPY, 0, self._values.site, held.operand, source, weights, ZERO)
                )

    def _emit(self, step: Instruction) -> None:
        self.write_out(step.a)
        self.write_out(step.out)
        self._written[self._span(step.out)] = True
        self._writer.emit(step.op, step.out, step.a, step.b, step.c, step.flags)

    def _terms_of(self, operand: Operand) -> Terms:
        """The terms of a held array, or of a slice of a held vector; else the operand itself."""
        under = self._held_under(operand)
        if len(under) == 1 and under[0].step is None:
            whole, terms, _ = under[0]
            if operand == whole:
                return terms
            inside, outside = self._span(operand), self._span(whole)
            is_vector = self._shape(whole)[:-1] == (1,)
            if is_vector and outside.start <= inside.start and inside.stop <= outside.stop:
                start = offset_of(operand) - outside.start
                sliced = [
                    [self._sliced(part, start, operand) for part in term] for term in terms.items()
                ]
                if len({source for source, _ in sliced}) == len(sliced):
                    return dict(sliced)  # type: ignore[arg-type]
        if not (
            len(under) == 1
            and under[0].step
            and operand in (under[0].operand, flip(under[0].operand))
        ):
            self.write_out(operand)
        return {operand: ONE}

    def _sliced(self, vector: Operand, start: int, like: Operand) -> Operand:
        """The part of a vector, or of a broadcast scalar, that the view of `like` takes."""
        _, shape, strides, _ = self._values.array_of(like)
        stride = self._values.view_of(vector)[3]
        first = first_slot(moved(vector, start * stride))
        if not stride:
            return first
        return self._values.array(Strided(first, shape, tuple(stride * one for one in strides)))

    def _product(self, a: Operand, b: Operand) -> Operand:
        if ONE in (a, b):
            return b if a == ONE else a
        self._values.emit(Op.AXPY, out := self._writer.new_broadcast(a, b), a, b)
        return out

    def _stretched(self, operand: Operand, shape: tuple[int, ...]) -> Operand:
        """The operand broadcast to `shape`. A sum takes its number of terms from its operands."""
        return self._values.array(self._values.array_of(operand).stretched(shape))

    def _add_term(self, held: _Held, source: Operand, weights: Operand) -> None:
        known = held.terms.get(source)
        held.terms[source] = (
            weights if known is None else self._writer.compute("add", known, weights)
        )

    def _once_each(
        self, source: Operand, weights: Operand, shape: Shape
    ) -> tuple[Operand, Operand]:
        """For a sum: `source` without its repeats, and their weights added up."""
        repeated = self._values.array_of(source).stretched(shape)
        own = tuple(n if stride else 1 for n, stride in zip(shape, repeated.strides, strict=True))
        self._values.emit(Op.AXPY, total := self._values.new_array(own), weights, ONE)
        return self._values.array(repeated._replace(shape=own)), total

    def _add_up(
        self, step: Instruction, source: Operand, weights: Operand, shape: tuple[int, ...]
    ) -> None:
        """``out += sum(weights * source)``, for a scalar `out`."""
        out, weights = first_slot(step.out), self._stretched(weights, shape)
        held = self._held.get(offset_of(source))
        if is_scalar(source):
            self._values.emit(Op.AXPY, total := self._writer.new_value(1, 1), weights, ONE)
            weights = total
        elif (
            held
            and held.step
            and shape == self._shape(source)
            and source in (held.operand, flip(held.operand))
        ):
            # The partials of a gather or a product are its indices or its rows: weigh those.
            inner, weights = held.step, weights if source == held.operand else flip(weights)
            source, total = inner.a, self._writer.new_value(*self._writer.shape(inner.a))
            if inner.op == Op.GATHER:
                self._values.emit(Op.GATHER, total, weights, inner.b, flags=TRANSPOSED)
            else:
                self._values.emit(Op.MATMUL, total, weights, flip(inner.b), flags=inner.flags)
            weights = total
        elif self._values.array_of(source).count_slots() < math.prod(shape):
            source, weights = self._once_each(source, weights, shape)
        self._emit(step._replace(out=out, a=source, b=weights))

    def _axpy(self, step: Instruction) -> None:
        shape = np.broadcast_shapes(*map(self._shape, (step.out, step.a, step.b)))
        terms = {s: self._product(w, step.b) for s, w in self._terms_of(step.a).items()}
        own = self._held.get(offset_of(step.out))
        held = own if own and own.operand == step.out and own.step is None else None
        if shape == self._shape(step.out) and (held := held or self._hold(step.out)):
            for source, weights in terms.items():
                self._add_term(held, source, weights)
            if len(held.terms) > _MOST_TERMS:
                self.write_out(step.out)
            return
        for source, weights in terms.items():
            if self._values.array_of(step.out).is_one_slot and shape != (1, 1):
                self._add_up(step, source, weights, shape)
            else:
                self._emit(step._replace(a=source, b=self._stretched(weights, shape)))

    def _gather(self, step: Instruction) -> None:
        terms, count = self._terms_of(step.a), self._writer.shape(step.out)[1]
        held = self._hold(step.out)
        if held is None:
            return self._emit(step)
        for source, weights in terms.items():
            if not is_scalar(weights):
                self._values.emit(
                    Op.GATHER, picked := self._writer.new_value(1, count), weights, step.b
                )
                weights = picked
            if not is_scalar(source):
                self.write_out(source)
                inner = step._replace(out=self._writer.new_tangent(1, count), a=source)
                if self._span(inner.out).stop > len(self._holder):
                    more = 0, len(self._holder) + count
                    self._holder = np.pad(self._holder, more, constant_values=-1)
                    self._written = np.pad(self._written, more)
                self._hold(source := inner.out, inner)
            self._add_term(held, source, weights)
        return None

    def take(self, step: Instruction) -> None:
        self._values.site = step.site
        scalars = is_scalar(step.out) and is_scalar(step.a)
        if scalars and self._holder[offset_of(step.out)] == self._holder[offset_of(step.a)] == -1:
            self._written[offset_of(step.out)] = True
            self._writer.emit(step.op, step.out, step.a, step.b, step.c, step.flags)
        elif step.op == Op.AXPY:
            self._axpy(step)
        elif self._values.stack_of(step):
            self._emit(step)
        elif step.op == Op.GATHER and not step.flags & TRANSPOSED:
            self._gather(step)
        else:
            self.write_out(step.a)
            of_a_vector = self._writer.shape(step.a)[1 if step.flags & ON_THE_LEFT else 0] == 1
            if not (step.op == Op.MATMUL and of_a_vector and self._hold(step.out, step)):
                self._emit(step)

    def finish(self, slopes: Operand) -> Tape:
        self.write_out(slopes)
        return self._writer.finish(self._writer.take_linear_code())


def carry_few_partials(tape: Tape) -> Tape:
    """A linearised tape with the same derivative, and less for dual numbers to do."""
    has_arrays = not is_scalar(operands(tape.linear_code)).all()
    if not has_arrays or tape.linear_count > _LONGEST_PROGRAM or not tape.length(tape.slopes):
        return tape
    thinner = _Thinner(tape)
    for step in instructions(tape.linear_code):
        thinner.take(step)
    return thinner.finish(tape.slopes)
