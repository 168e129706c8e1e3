"""Tracks the partials of each tangent slot as a sweep is written, and moves them to registers."""

import functools
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from autodiff.kernels.matrix import DOUBLE as BYTES_IN_DOUBLE
from autodiff.kernels.structs import ProgramStruct
from autodiff.native.ir_values import DOUBLE, I32, WIDTH, Value, Writer, select
from autodiff.native.memory import BYTES, I64, c_call
from autodiff.specialise.arithmetic import multiply_add
from autodiff.specialise.light_builder import LightBuilder
from autodiff.specialise.module import Part
from autodiff.tape.strided import Strided

#: A slot's partials, a vector of lanes at a time. One that is sure to be all zeros is None.
Lanes = tuple[Value | None, ...]

_BYTE = ir.IntType(8)
# What is known of a slot's partials: there are none; they are a unit vector; they are in memory;
# only its flag can tell.
_NONE, _UNIT, _STORED, _FLAGGED = range(4)
_FILL_GAP, _MOST_FILLS = 16, 16


def _spread(number: Value, width: int) -> Value:
    """What `Value.splat` gives, in a fifth of the time to write it."""
    if number.known is not None:
        return number.splat(width)
    builder = number.writer.builder
    assert isinstance(builder, LightBuilder)

    def write() -> ir.Value:
        first = builder.merge(None, width, number.ir, {0: 0})
        return builder.merge(None, width, first, dict.fromkeys(range(width), 0))

    return number.writer.once(("splat", id(number.ir), width), write)


def add_scaled(total: Lanes, source: Lanes, weight: Value, careful: bool) -> Lanes:
    """``total + source * weight``. The signs of its zeros are arbitrary: none reaches a result."""

    def add(before: Value | None, term: Value | None) -> Value | None:
        if term is None or weight.known == 0:
            return before
        start = term.like(-0.0) if before is None else before
        return multiply_add(start, term, _spread(weight, term.width), careful)

    return tuple(map(add, total, source))


def leave_at_nan(part: Part, numbers: Sequence[Value]) -> None:
    """End the sweeps if there is one among these. The call is then made again, interpreted."""
    builder, clean = part.builder, []
    for one in numbers:
        is_nan = builder.fcmp_unordered("uno", one.ir, one.ir)
        found = builder.bitcast(is_nan, ir.IntType(one.width))
        clean.append(builder.icmp_unsigned("==", found, found.type(0)))
    if clean:
        part.leave_unless(functools.reduce(builder.and_, clean), I64(0))


class Partials:
    """The tangent slots in the sweep for the directions from `first`, or in any sweep if None.

    In a known sweep, flags are never read. All are set, if a kernel is called.
    """

    def __init__(self, struct: ProgramStruct, first: int | None) -> None:
        self._struct, self.first = struct, first
        self._state = np.full(struct.tangent_size, _NONE, np.uint8)
        self._needs_fill = np.zeros(struct.tangent_size, bool)
        self._needs_flags, self._stored_units = False, False
        #: The lanes of each vector.
        self.vectors = [
            range(k, min(k + WIDTH, struct.width)) for k in range(0, struct.width, WIDTH)
        ]
        self.none: Lanes = (None,) * len(self.vectors)
        seeds = range(struct.seeds, struct.seeds + struct.seed_count)
        #: The slots whose partials are unit vectors, in the order of their lanes.
        self.units = range(0) if first is None else seeds[first : first + struct.chunk]
        self._state[seeds.start : seeds.stop] = _FLAGGED if first is None else _NONE
        self._state[self.units.start : self.units.stop] = _UNIT

    def are_none(self, slots: Strided) -> bool:
        return not slots.within(self._state).any()

    def mark_stored(self, slots: Strided) -> None:
        slots.within(self._state)[...] = _STORED

    def need_in_memory(self, slots: Strided) -> None:
        """In a known sweep: have zeros and unit vectors stored before everything else."""
        state = slots.within(self._state)
        slots.within(self._needs_fill)[...] |= state == _NONE
        self._stored_units |= bool((state == _UNIT).any())
        state[...] = _STORED

    def hand_to_kernel(self, source: Strided, out: Strided | None = None) -> None:
        if self.first is not None:
            self._needs_flags = True
            self.need_in_memory(source)
            self.need_in_memory(out or source)
        elif out:
            out.within(self._state)[...] = _FLAGGED

    def _base(self, part: Part) -> ir.Value:
        return part.within_frame(self._struct.tangent_offset, DOUBLE)

    def _flag(self, part: Part, slot: int) -> ir.Value:
        return part.at(part.within_frame(self._struct.flag_offset, _BYTE), slot, _BYTE)

    def _place(self, slot: int | Value, lanes: range) -> int | ir.Value:
        place = slot * self._struct.width + lanes.start
        return place if isinstance(place, int) else place.ir

    def load(self, part: Part, writer: Writer, slot: int | Value) -> Lanes:
        """Of a slot that is in memory."""
        return tuple(
            writer.wrap(part.load(self._base(part), self._place(slot, lanes), len(lanes)))
            for lanes in self.vectors
        )

    def store(self, part: Part, writer: Writer, slot: int | Value, partials: Lanes) -> None:
        for lanes, vector in zip(self.vectors, partials, strict=True):
            stored = writer.constant(0.0, len(lanes)) if vector is None else vector
            part.store(self._base(part), self._place(slot, lanes), stored)

    def _unit(self, writer: Writer, slot: int) -> Lanes:
        def vector(lanes: range) -> Value:
            kind = ir.VectorType(DOUBLE, len(lanes))
            numbers = [DOUBLE(float(k == lane)) for k in lanes]
            return writer.once(("unit", lane), lambda: ir.Constant(kind, numbers))

        lane = slot - self.units.start
        return tuple(vector(lanes) if lane in lanes else None for lanes in self.vectors)

    def read(self, part: Part, writer: Writer, slot: int) -> Lanes:
        """Of any slot that is not in registers."""
        state = self._state.item(slot)
        if state == _NONE:
            return self.none
        if slot in self.units:
            return self._unit(writer, slot)
        partials = self.load(part, writer, slot)
        if state == _STORED:
            return partials
        flag = part.builder.load(self._flag(part, slot))
        is_set = writer.wrap(part.builder.icmp_unsigned("!=", flag, _BYTE(0)))
        return tuple(select(is_set, vector, 0) for vector in partials if vector is not None)

    def keep(self, part: Part, writer: Writer, slot: int, partials: Lanes, flagged: bool) -> None:
        """Store them for later code, which is a kernel if they have to be `flagged`."""
        if all(vector is None for vector in partials):
            return
        self.store(part, writer, slot, partials)
        self._state[slot] = _STORED
        if flagged and self.first is None:
            part.builder.store(_BYTE(1), self._flag(part, slot))

    @property
    def needs_beginning(self) -> bool:
        return self._needs_flags or self._stored_units or bool(self._needs_fill.any())

    def write_beginning(self, part: Part) -> None:
        """Once all else is written: what has to be in memory first."""
        struct, writer = self._struct, Writer(part.builder)

        def set_bytes(start: int, byte: int, count: int) -> None:
            place = part.builder.inttoptr(part.builder.add(part.frame, I64(start)), BYTES)
            c_call(part.builder, "memset", BYTES, place, I32(byte), I64(count))

        size, needed = BYTES_IN_DOUBLE * struct.width, np.flatnonzero(self._needs_fill)
        apart = np.flatnonzero(np.diff(needed) > _FILL_GAP)
        widest = np.sort(apart[np.argsort(np.diff(needed)[apart])[-_MOST_FILLS:]])
        for run in np.split(needed, widest + 1) if len(needed) else ():
            start, stop = run.item(0), run.item(-1) + 1
            set_bytes(struct.tangent_offset + size * start, 0, size * (stop - start))
        for slot in self.units if self._stored_units else ():
            self.store(part, writer, slot, self._unit(writer, slot))
        if self._needs_flags:
            set_bytes(struct.flag_offset, 1, struct.tangent_size)
