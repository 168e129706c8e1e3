"""Writes short steps of dual numbers term by term, with the partials in registers."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autodiff.kernels.structs import ProgramStruct
from autodiff.native.ir_values import DOUBLE, Value, Writer
from autodiff.specialise.arithmetic import scalar_from_memory
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.module import Part
from autodiff.specialise.partials import Lanes, Partials, add_scaled, leave_at_nan
from autodiff.tape.operands import address
from autodiff.tape.strided import Strided, slots_of
from autodiff.tape.tape import Tape


class Term(NamedTuple):
    """``out += source * weight``, or `count` such terms of adjacent seeds and adjacent weights."""

    out: int
    source: int
    weight: Strided
    careful: bool
    count: int = 1  # type: ignore[assignment]


def terms_of(step: Step, partials: Partials, seeds: range, careful: bool) -> Iterator[Term]:
    """In the interpreter's order, without those of seeds that belong to other sweeps."""
    source, weights = step.inputs
    if step.form is Form.SCALAR:
        yield Term(step.out.offset, source.offset, weights, careful)
        return
    table = np.stack(
        [slots_of(one).ravel() - address(one.block, 0) for one in (step.out, source, weights)], 1
    )
    units, sources = partials.units, table[:, 1]
    is_unit = (sources >= units.start) & (sources < units.stop)
    live = is_unit | (sources < seeds.start) | (sources >= seeds.stop)
    table, is_unit = table[live], is_unit[live]
    follows = np.zeros(len(table), bool)
    follows[1:] = (np.diff(table, axis=0) == (0, 1, 1)).all(axis=1) & is_unit[1:] & is_unit[:-1]
    for start, stop in itertools.pairwise([*np.flatnonzero(~follows).tolist(), len(table)]):
        out, slot, weight = table[start].tolist()
        first = Strided(address(weights.block, weight), (1, 1), (0, 0))
        yield Term(out, slot, first, careful, stop - start)


class DualRegisters:
    """Straight-line code, and the partials that it has in registers."""

    def __init__(self, tape: Tape, partials: Partials, part: Part) -> None:
        self._tape, self._partials, self._part = tape, partials, part
        self._writer = Writer(part.builder)
        self._registers: dict[int, Lanes] = {}
        self._weights: dict[Strided, Value] = {}

    def _read(self, slot: int) -> Lanes:
        if slot not in self._registers:
            self._registers[slot] = self._partials.read(self._part, self._writer, slot)
        return self._registers[slot]

    def _weight(self, slot: Strided) -> Value:
        if slot not in self._weights:
            self._weights[slot] = scalar_from_memory(self._tape, self._part, self._writer, slot)
        return self._weights[slot]

    def _with_weights(self, total: Lanes, term: Term) -> Lanes:
        """Unit vectors times weights are those weights, each in the lane of its seed."""
        first, base = term.source - self._partials.units.start, self._part.base(term.weight.block)
        sums = []
        for lanes, before in zip(self._partials.vectors, total, strict=True):
            own = range(max(lanes.start, first), min(lanes.stop, first + term.count))
            if not own:
                sums.append(before)
                continue
            place = term.weight.offset + own.start - first
            weights = self._writer.wrap(self._part.load(base, place, len(own)))
            if len(own) == 1:
                weights = weights.splat(2)
            places = [k - own.start if k in own else weights.width for k in lanes]
            weights = weights.shuffle(places, weights.like(0))
            sums.append(weights if before is None else before + weights)
        return tuple(sums)

    def add(self, term: Term) -> None:
        total = self._read(term.out)
        if term.count > 1:
            self._registers[term.out] = self._with_weights(total, term)
        elif any(vector is not None for vector in self._read(term.source)):
            weight = self._weight(term.weight)
            total = add_scaled(total, self._read(term.source), weight, term.careful)
            self._registers[term.out] = total

    def keep(self, slot: int, flagged: bool) -> None:
        self._partials.keep(self._part, self._writer, slot, self._read(slot), flagged)

    def harvest(self, struct: ProgramStruct) -> None:
        """Store the slopes in rows of the matrix, and leave if one is NaN."""
        part, units, results = self._part, self._partials.units, []
        matrix = part.builder.inttoptr(part.end, DOUBLE.as_pointer())
        for row in range(struct.slope_count):
            start = row * struct.slope_stride + units.start - struct.seeds
            slopes = self._read(struct.slopes + row)
            for lanes, vector in zip(self._partials.vectors, slopes, strict=True):
                if (count := min(lanes.stop, len(units)) - lanes.start) <= 0:
                    continue
                result = self._writer.constant(0.0, count)
                if vector is not None:
                    results.append(result := _first_lanes(vector + 0.0, count))  # never -0.0
                part.store(matrix, start + lanes.start, result)
        leave_at_nan(part, results)


def _first_lanes(vector: Value, count: int) -> Value:
    if count == 1:
        return vector.lanes()[0]
    return vector if count == vector.width else vector.shuffle(range(count))
