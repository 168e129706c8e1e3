"""Gives each buffer slots for just the stages that use it, and writes the stages as regions."""

import bisect
import collections
from collections.abc import Iterator

import numpy as np

from autodiff.native.ir_values import WIDTH
from autodiff.tape.operands import ONE, WORK, address, block_of
from autodiff.tape.operations import Op
from autodiff.tape.strided import packed
from autodiff.tape.tape import Tape
from autodiff.tiling.cuts import Cut, Stage, tile_for
from autodiff.tiling.jobs import ELSEWHERE, Job, Work
from autodiff.tiling.region_writer import RegionWriter, StageRegions, padded, row_of


class _Heap:
    """Hands out the lowest slots that are free, which are the likeliest to be in cache."""

    def __init__(self) -> None:
        self.size, self._starts, self._stops = 0, [0], [1 << 62]

    def take(self, count: int) -> range:
        count = -(-count // WIDTH) * WIDTH
        k = next(k for k, start in enumerate(self._starts) if start + count <= self._stops[k])
        start = self._starts[k]
        self._starts[k] = start + count
        self.size = max(self.size, start + count)
        return range(start, start + count)

    def borrow(self, count: int) -> range:
        """Slots that are free again at the next call."""
        if count:
            self.give_back(slots := self.take(count))
        return slots if count else range(0)

    def give_back(self, slots: range) -> None:
        k = bisect.bisect_left(self._starts, slots.stop)
        self._starts.insert(k, slots.start)
        self._stops.insert(k, slots.stop)
        for left in (k, k - 1):
            if left >= 0 and self._stops[left] == self._starts[left + 1]:
                del self._stops[left], self._starts[left + 1]


def _with_lanes(work: Work, cut: Cut) -> Iterator[Job]:
    """Make each sum along the cut keep its lanes. Gives the jobs that add them up at the end."""
    for job, axis in list(cut.axes.items()):
        if not job.sums_lanes(axis):
            continue
        (out, a, b, c), buffers = job.arrays, job.buffers
        shape = np.broadcast_shapes(out.shape, a.shape, b.shape)
        lanes = packed(address(WORK, 0), (*shape[:-1], WIDTH))
        buffer, one = work.new_buffer(range(lanes.size)), work.tape.array_of(ONE)
        total = out._replace(shape=(*out.shape[:-1], 1))
        homes = [buffers[0], buffer, ELSEWHERE, ELSEWHERE]
        yield Job(job.index, job.step, [total, lanes, one, c], homes, job.is_exact)
        job.step, job.buffers = job.step._replace(op=Op.LANE_SUMS), [buffer, *buffers[1:]]
        job.arrays = [lanes, a.stretched(shape), b.stretched(shape), c]
        cut.axes[job] = axis._replace(places=(0, -1, -1, 0))


def _in_pieces(work: Work, jobs: list[Job]) -> Iterator[Stage]:
    """Jobs that run in turn, as stages that each write about a tile. No stage reuses its slots."""
    start = written = 0
    for k, job in enumerate(jobs):
        written += job.arrays[0].size
        if written > work.sizes.tile or k == len(jobs) - 1:
            yield Stage(jobs[start : k + 1])
            start, written = k + 1, 0


def _final(work: Work, stages: list[Stage]) -> Iterator[tuple[Stage, int]]:
    """The stages as they are to be written, each with the units in its tile."""
    in_turn: list[Job] = []
    for stage in stages:
        units = tile_for(work, stage.cut).units if stage.cut and stage.jobs else 0
        if stage.cut and 0 < 2 * units < stage.cut.count - 1:
            yield from ((piece, 0) for piece in _in_pieces(work, in_turn))
            in_turn = sorted(_with_lanes(work, stage.cut), key=lambda job: job.index)
            yield stage, units
        else:
            in_turn += stage.jobs
    yield from ((piece, 0) for piece in _in_pieces(work, in_turn))


def _lives(work: Work, stages: list[Stage]) -> dict[int, tuple[int, int]]:
    """The first and the last stage of each buffer."""
    written = {job.buffers[0] for stage in stages for job in stage.jobs}
    first, last = dict.fromkeys(work.kept - written, 0), {}
    for number, stage in enumerate(stages):
        for job in stage.jobs:
            for buffer in job.buffers:
                last[buffer] = number
                first.setdefault(buffer, number)
    last |= dict.fromkeys(work.kept, len(stages))
    return {buffer: (first[buffer], last[buffer]) for buffer in first if buffer != ELSEWHERE}


def laid_out(work: Work, stages: list[Stage]) -> Tape:
    tape, final = work.tape, [(Stage([]), 0), *_final(work, stages)]
    lives, writer = _lives(work, [stage for stage, _ in final]), RegionWriter(work)
    heap, inputs = _Heap(), tape.length(tape.inputs)
    if inputs and block_of(tape.inputs) == WORK:
        # x stays where it is, with whatever shares its buffer.
        writer.starts[0] = heap.take(len(work.spans[0])).start
        writer.region(1, range(0), [row_of(range(inputs, len(work.spans[0])))], [])
        del lives[0]
    born: list[dict[int, list[int]]] = [{} for _ in final]
    for buffer, (first, last) in lives.items():
        born[first].setdefault(last, []).append(buffer)
    dying: dict[int, list[range]] = collections.defaultdict(list)
    for number, (stage, units) in enumerate(final):
        regions = StageRegions(writer, stage, units, born[number].pop(number, []))
        for last, buffers in (*born[number].items(), (number, regions.carried)):
            # Those that begin and end together lie together, so that one instruction clears them.
            slots = heap.take(sum(padded(len(work.spans[buffer])) for buffer in buffers))
            regions.bring_in(buffers, slots.start)
            dying[last] += [slots] if slots else []
        regions.write(heap.borrow)
        for slots in dying.pop(number, ()):
            heap.give_back(slots)
    return writer.finish(heap.size)
