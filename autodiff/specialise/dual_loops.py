"""Writes steps on arrays of dual numbers as loops over their slots, with all lanes side by side."""

import contextlib
import enum
from collections.abc import Sequence

from llvmlite import ir

from autodiff.native.ir_values import Value, Writer, select
from autodiff.native.memory import I64
from autodiff.specialise.arithmetic import scalar_from_memory
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.module import Part
from autodiff.specialise.partials import Lanes, Partials, add_scaled, leave_at_nan
from autodiff.tape.format import TRANSPOSED
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape


class Care(enum.Enum):
    """What a loop does about zero times infinity."""

    NONE = enum.auto()  # the false NaN is sure to reach a result
    LEAVE_AT_NAN = enum.auto()  # which costs far less than the test
    EACH_TERM = enum.auto()


def has_loop(step: Step) -> bool:
    if step.op == Op.CUMSUM:
        return step.out.shape == step.inputs[0].shape
    return step.form is Form.LOOP


def can_share_loop(step: Step, other: Step) -> bool:
    """Whether each slot gets one term from either, so that its terms keep their order."""
    return step.op == other.op == Op.AXPY and step.out == other.out and step.out.visits_once()


def _offset(writer: Writer, array: Strided, indices: Sequence[ir.Value]) -> Value:
    offset = writer.constant(array.offset, element=I64)
    for index, stride in zip(indices, array.strides, strict=False):
        offset = offset + writer.wrap(index) * stride if stride else offset
    return offset


class DualLoop:
    """Steps with one result, in a known sweep. A slot gets its terms in the interpreter's order."""

    def __init__(
        self, tape: Tape, partials: Partials, part: Part, steps: list[Step], care: Care
    ) -> None:
        self._partials, self._part, self._steps, self._care = partials, part, steps, care
        self._out, first = steps[0].out, steps[0]
        # What is the same in every turn is read before the loop.
        self._sources: dict[Strided, Lanes] = {}
        self._weights: dict[Strided, Value] = {}
        writer = Writer(part.builder)
        for source, weights, *_ in (step.inputs for step in steps):
            if source.is_one_slot:
                self._sources[source] = partials.read(part, writer, source.offset)
            else:
                partials.need_in_memory(source)
            if first.op == Op.AXPY and weights.is_one_slot:
                self._weights[weights] = scalar_from_memory(tape, part, writer, weights)
        *outer, _ = range(len(self._out.shape))
        visited = self._out.along(outer) if first.is_sum else self._out
        is_regular = visited.visits_once() and not first.scatters
        self._is_blank = is_regular and partials.are_none(self._out)
        if not self._is_blank:
            partials.need_in_memory(self._out)
        partials.mark_stored(self._out)

    def write(self) -> None:
        part, first = self._part, self._steps[0]
        *outer, columns = first.shape or first.out.shape
        with contextlib.ExitStack() as loops:
            i = [loops.enter_context(part.loop(count))[0] for count in outer]
            if first.is_sum:
                self._write_sum(i, columns)
            elif first.op == Op.CUMSUM:
                self._write_running_sum(i, columns)
            elif first.op == Op.GATHER:
                self._write_gather(i, loops.enter_context(part.loop(columns))[0])
            else:
                i.append(loops.enter_context(part.loop(columns))[0])
                self._store(i, self._add_terms(i, self._before(i)))

    def _write_sum(self, i: list[ir.Value], columns: int) -> None:
        with self._part.loop(columns, 1, self._dense(self._before(i))) as (j, total):
            total[:] = self._dense(self._add_terms([*i, j], tuple(total)))
        self._store(i, tuple(total))

    def _write_running_sum(self, i: list[ir.Value], columns: int) -> None:
        step, builder = self._steps[0], self._part.builder
        with self._part.loop(columns, 1, self._dense(self._partials.none)) as (j, total):
            at = [*i, builder.sub(I64(columns - 1), j) if step.flags & TRANSPOSED else j]
            term = self._source(Writer(builder), step.inputs[0], at)
            total[:] = self._dense(self._sum(tuple(total), term))
            self._store(at, self._sum(self._before(at), tuple(total)))

    def _write_gather(self, i: list[ir.Value], j: ir.Value) -> None:
        part, step, writer = self._part, self._steps[0], Writer(self._part.builder)
        source, indices = step.inputs
        place = part.at(part.base(indices.block), _offset(writer, indices, [*i, j]).ir, I64)
        index = writer.wrap(part.builder.load(place))
        count = (source if step.gathers else step.out).shape[-1]
        picked = [*i, select(index < 0, 0, select(index < count, index, count - 1)).ir]
        at, origin = ([*i, j], picked) if step.gathers else (picked, [*i, j])
        self._store(at, self._sum(self._before(at), self._source(writer, source, origin)))

    def _sum(self, total: Lanes, term: Lanes) -> Lanes:
        return add_scaled(total, term, Writer(self._part.builder).constant(1.0), False)

    def _dense(self, partials: Lanes) -> list[Value]:
        writer = Writer(self._part.builder)
        return [
            writer.constant(0.0, len(lanes)) if vector is None else vector
            for lanes, vector in zip(self._partials.vectors, partials, strict=True)
        ]

    def _before(self, i: list[ir.Value]) -> Lanes:
        if self._is_blank:
            return self._partials.none
        writer = Writer(self._part.builder)
        return self._partials.load(self._part, writer, _offset(writer, self._out, i))

    def _store(self, i: list[ir.Value], total: Lanes) -> None:
        writer = Writer(self._part.builder)
        self._partials.store(self._part, writer, _offset(writer, self._out, i), total)
        if self._care is Care.LEAVE_AT_NAN and self._steps[0].op == Op.AXPY:
            leave_at_nan(self._part, [vector for vector in total if vector is not None])

    def _source(self, writer: Writer, source: Strided, i: list[ir.Value]) -> Lanes:
        if source in self._sources:
            return tuple(
                one if one is None else _adopt(writer, one) for one in self._sources[source]
            )
        return self._partials.load(self._part, writer, _offset(writer, source, i))

    def _add_terms(self, i: list[ir.Value], total: Lanes) -> Lanes:
        part, writer = self._part, Writer(self._part.builder)
        for source, weights in (step.inputs for step in self._steps):
            if weights in self._weights:
                weight = _adopt(writer, self._weights[weights])
            else:
                place = _offset(writer, weights, i).ir
                weight = writer.wrap(part.load(part.base(weights.block), place))
            term = self._source(writer, source, i)
            total = add_scaled(total, term, weight, self._care is Care.EACH_TERM)
        return total


def _adopt(writer: Writer, value: Value) -> Value:
    """With a turn's own writer, since nothing that it writes may be used after the loop."""
    return (
        writer.wrap(value.ir) if value.known is None else writer.constant(value.known, value.width)
    )
