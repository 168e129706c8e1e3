"""Knows in which lane of which register a slot is, as straight-line code is written."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir

from autodiff.native.ir_values import DOUBLE, WIDTH, Value, Writer
from autodiff.specialise.module import Part
from autodiff.specialise.slots import Slots
from autodiff.tape.operands import block_of, offset_of

#: Where a number is: the number of a register and a lane of it, or `_MEMORY` and an address.
_Place = tuple[int, int]
_MEMORY = -1


class Registers:
    """Slots are read and written in any groups. Only what a read needs is loaded or shuffled."""

    def __init__(self, slots: Slots, part: Part) -> None:
        self.slots, self.part, self.writer = slots, part, Writer(part.builder)
        self._unstored: dict[int, Sequence[int]] = {}  # the group that each was last written in
        self._registers: list[Value] = []
        self._places: dict[int, _Place] = {}  # by address
        self._groups: dict[tuple[_Place, ...], Value] = {}
        self._origins: dict[int, tuple[_Place, ...]] = {}  # by the identity of a value

    def read(self, addresses: Sequence[int]) -> Value:
        """A vector of these slots, or a scalar."""
        return self._group(tuple(map(self._place, addresses)))

    def write(self, addresses: Sequence[int], value: Value) -> None:
        """A value that was read keeps its places, so a copy costs nothing."""
        self._places.update(zip(addresses, self._places_of(value), strict=True))
        self._unstored.update(dict.fromkeys(addresses, addresses))

    def store_if_needed(self, addresses: Sequence[int]) -> None:
        """Store those that later code will look for in memory, with the rest of their groups."""
        for address in addresses:
            if address in self._unstored and self.slots.outlives_unit_at(address):
                self._store(group := self._unstored[address])
                self.slots.mark_stored(group)
                for other in group:
                    self._unstored.pop(other, None)

    def _store(self, addresses: Sequence[int]) -> None:
        base, first = self.base(block_of(addresses[0])), addresses[0]
        if list(addresses) == list(range(first, first + len(addresses))):
            self.part.store(base, offset_of(first), self.read(addresses))
            return
        for address in addresses:
            self.part.store(base, offset_of(address), self.read([address]))

    def count_pieces(self, addresses: Sequence[int]) -> int:
        """Of how many registers and loads a vector of these slots would have to be made."""
        places = tuple(map(self._place, addresses))
        return 1 if places in self._groups or len(set(places)) == 1 else len(self._pieces(places))

    def cuts(self, rows: Sequence[Sequence[int]]) -> Iterator[slice]:
        """The vectors in which to take some rows of one length, as far as can be those they are in.

        A row may be a whole matrix, whose rows have a register each.
        """
        start, count = 0, len(rows[0])
        while start < count:
            widths = [self._width_at(row[start]) for row in rows]
            width = next((width for width in widths if width > 2), WIDTH)
            yield slice(start, start := start + width)

    def _width_at(self, address: int) -> int:
        """The lanes of the register that begins with this slot, if there is one; or else 1."""
        number, lane = self._place(address)
        return 1 if number == _MEMORY or lane else self._registers[number].width

    def base(self, block: int) -> ir.Value:
        return self.part.base(block)

    def load(self, address: int, count: int) -> ir.Value:
        """Adjacent slots from memory."""
        return self.part.load(self.base(block_of(address)), offset_of(address), count)

    def _place(self, address: int) -> _Place:
        if address not in self._places:
            data = self.slots.tape.blocks[block_of(address)]
            number = data.item(offset_of(address)) if isinstance(data, np.ndarray) else math.nan
            if self.slots.is_blank_at(address):
                number = -0.0
            # A NaN may be the bits of an integer, which a constant of LLVM's need not keep.
            self._places[address] = (
                (_MEMORY, address)
                if math.isnan(number)
                else self._places_of(self.writer.constant(number))[0]
            )
        return self._places[address]

    def _places_of(self, value: Value) -> tuple[_Place, ...]:
        if value.known is not None and value.width > 1:
            return self._places_of(self.writer.constant(value.known)) * value.width
        if id(value) not in self._origins:
            places = tuple([(len(self._registers), lane) for lane in range(value.width)])
            self._registers.append(value)
            self._groups[places], self._origins[id(value)] = value, places
        return self._origins[id(value)]

    def _group(self, places: tuple[_Place, ...]) -> Value:
        if places not in self._groups:
            value = self._groups[places] = self._assemble(places)
            self._origins.setdefault(id(value), places)
        return self._groups[places]

    def _pieces(self, places: tuple[_Place, ...]) -> list[list[int]]:
        """Positions that have one source: a register, adjacent memory, or constants."""
        pieces: dict[object, list[int]] = {}
        key: object = None
        for k, (number, lane) in enumerate(places):
            if number != _MEMORY:
                key = "constants" if self._registers[number].known is not None else number
            elif not k or places[k - 1] != (_MEMORY, lane - 1):
                key = _MEMORY, k
            pieces.setdefault(key, []).append(k)
        return list(pieces.values())

    def _assemble(self, places: tuple[_Place, ...]) -> Value:
        builder, width, (number, lane) = self.part.builder, len(places), places[0]
        if width > 1 and len(set(places)) == 1:
            return self._group(places[:1]).splat(width)
        if number == _MEMORY and len(self._pieces(places)) == 1:
            return self.writer.wrap(self.load(lane, width))
        if width == 1:
            return self.writer.wrap(builder.lane(self._registers[number].ir, lane))
        vector = None
        for positions in self._pieces(places):
            source, lanes = self._source(tuple([places[k] for k in positions]))
            vector = builder.merge(vector, width, source, dict(zip(positions, lanes, strict=True)))
        return self.writer.wrap(vector)

    def _source(self, places: tuple[_Place, ...]) -> tuple[ir.Value, Sequence[int]]:
        """What holds one of the `_pieces`, and its lanes there."""
        if places[0][0] == _MEMORY:
            return self._group(places).ir, range(len(places))
        registers = [self._registers[number] for number, _ in places]
        if registers[0].known is None:
            return registers[0].ir, [lane for _, lane in places]
        numbers = [register.ir for register in registers]
        return ir.Constant(ir.VectorType(DOUBLE, len(numbers)), numbers), range(len(places))
