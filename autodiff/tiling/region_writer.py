"""Writes stages as regions, once their buffers have places."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.native.ir_values import WIDTH
from autodiff.tape.builder import Builder
from autodiff.tape.format import Instruction, operands
from autodiff.tape.operands import WORK, ZERO, address, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape
from autodiff.tiling.cuts import Stage, divided_buffers, pace_of
from autodiff.tiling.jobs import ELSEWHERE, Job, Work


def padded(count: int) -> int:
    """Room for a buffer. Large ones begin at whole vectors, and in different sets of a cache."""
    return count if count < WIDTH else (-(-count // WIDTH) | 1) * WIDTH


def row_of(slots: range) -> Strided:
    return Strided(address(WORK, slots.start), (1, len(slots)), (0, 1))


class RegionWriter:
    def __init__(self, work: Work) -> None:
        self.work, self._builder = work, Builder.after(work.tape)
        #: The offset at which each buffer now begins.
        self.starts: dict[int, int] = {}

    def region(
        self,
        turns: int,
        local: range,
        cleared: Sequence[Strided],
        body: Sequence[tuple[Instruction, list[Strided]]],
    ) -> None:
        builder, cleared = self._builder, [rows for rows in cleared if rows.size]
        if not (cleared or body):
            return
        extent = builder.operand(ZERO, turns, len(cleared) + len(body), 0, 0)
        builder.site = 0
        builder.emit(Op.REPEAT, builder.array(row_of(local)) if local else ZERO, extent)
        for rows in cleared:
            builder.emit(Op.CLEAR, builder.array(rows), ZERO)
        for step, arrays in body:
            builder.site = step.site
            builder.emit(step.op, *map(builder.array, arrays), flags=step.flags)  # type: ignore[misc]

    def finish(self, size: int) -> Tape:
        tape, found = self.work.tape, self.work.found
        starts = np.array([self.starts.get(k, 0) for k in range(len(found.starts))], np.int64)
        linear, outputs = tape.linear_code.copy(), np.array(tape.outputs)
        found.move(operands(linear), starts)
        found.move(outputs, starts)
        tape = self._builder.revise(tape, np.concatenate([self._builder.take_code(), linear]))
        return tape._replace(size=size, outputs=tuple(outputs.tolist()))


class StageRegions:
    """The regions of one stage, with so many `units` in a tile. It alone uses its `own` buffers.

    With a cut there are up to three: one that clears what is added to in every turn, the whole
    tiles, and what they leave over.
    """

    def __init__(self, writer: RegionWriter, stage: Stage, units: int, own: list[int]) -> None:
        self._writer, self._spans, self._units = writer, writer.work.spans, units
        self._jobs, self._cut = stage.jobs, stage.cut
        self._paces = divided_buffers(writer.work, stage.cut) if stage.cut else {}
        #: Of its own buffers, those that need room for only one turn, and the others.
        self.local = [buffer for buffer in own if not stage.cut or buffer in self._paces]
        self.carried = [buffer for buffer in own if stage.cut and buffer not in self._paces]
        self._cleared_first: list[range] = []
        self._cleared_by_tiles: list[int] = []

    def bring_in(self, buffers: list[int], start: int) -> None:
        """Lay buffers that begin their lives here side by side from `start`."""
        first = start
        for buffer in _whole_vectors_first(buffers, self._spans):
            self._writer.starts[buffer] = start
            start += padded(len(self._spans[buffer]))
            if buffer in self._paces:
                self._cleared_first.append(range(first, self._writer.starts[buffer]))
                self._cleared_by_tiles.append(buffer)
                first = start
        self._cleared_first.append(range(first, start))

    def write(self, borrow: Callable[[int], range]) -> None:
        """`borrow` gives slots for the length of one region."""
        cleared = list(map(row_of, self._cleared_first))
        if self._cut is None:
            local = self._place_local(borrow, 1, 1)
            body = [(job.step, [self._whole(job, k) for k in range(4)]) for job in self._jobs]
            self._writer.region(1, local, cleared, body)
            return
        self._writer.region(1, range(0), cleared, [])
        count, units = self._cut.count, self._units
        turns = (count - 2) // units if count % units else count // units
        self._write_tiles(borrow, turns, 0, units)
        if rest := count - turns * units:
            self._write_tiles(borrow, 1, turns * units, rest)

    def _place_local(self, borrow: Callable[[int], range], units: int, count: int) -> range:
        buffers = _whole_vectors_first(self.local, self._spans)
        sizes = [padded(len(self._spans[buffer]) // count * units) for buffer in buffers]
        local = borrow(sum(sizes))
        starts = local.start + np.cumsum([0, *sizes])
        self._writer.starts.update(zip(buffers, starts.tolist(), strict=False))
        return local

    def _whole(self, job: Job, k: int) -> Strided:
        array, buffer = job.arrays[k], job.buffers[k]
        if buffer == ELSEWHERE:
            return array
        distance = self._writer.starts[buffer] - self._spans[buffer].start
        return array._replace(address=moved(array.address, distance))

    def _write_tiles(
        self, borrow: Callable[[int], range], turns: int, first: int, units: int
    ) -> None:
        assert self._cut is not None
        count, axes, is_local = self._cut.count, self._cut.axes, set(self.local)
        local = self._place_local(borrow, units, count)

        def piece(array: Strided, place: int, pace: int) -> Strided:
            shape = list(array.shape)
            if place:
                shape[place] = shape[place] // count * units
            start, moves = moved(array.address, first * pace), units * pace if turns > 1 else 0
            return Strided(start, tuple(shape), array.strides, moves)

        def operand(job: Job, k: int) -> Strided:
            array, place, buffer = self._whole(job, k), axes[job].places[k], job.buffers[k]
            pace = pace_of(array, place, count)
            if buffer not in is_local:
                return piece(array, place, pace)
            # In a buffer for one tile, each round of the dealing is shorter.
            period, start = pace * count, self._writer.starts[buffer]
            rounds, within = divmod(array.offset - start, period)
            strides = [step if step % period else step // count * units for step in array.strides]
            start = address(WORK, start + rounds * pace * units + within)
            return piece(Strided(start, array.shape, tuple(strides)), place, 0)

        cleared = []
        for buffer in self._cleared_by_tiles:
            pace, start = self._paces[buffer], address(WORK, self._writer.starts[buffer])
            shape = len(self._spans[buffer]) // (pace * count), pace * count
            cleared.append(piece(Strided(start, shape, (shape[1], 1)), -1, pace))
        body = [(job.step, [operand(job, k) for k in range(4)]) for job in self._jobs]
        self._writer.region(turns, local, cleared, body)


def _whole_vectors_first(buffers: list[int], spans: list[range]) -> list[int]:
    return sorted(buffers, key=lambda buffer: len(spans[buffer]) < WIDTH)
