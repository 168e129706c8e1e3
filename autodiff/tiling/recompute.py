"""Computes a value again in each stage that needs it, where that beats storing and loading it."""

import collections
import dataclasses
import math

from autodiff.tape.opcodes import ENTRIES, is_inline_rule
from autodiff.tape.operations import MOVE, Op
from autodiff.tiling.cuts import Cut, Stage, pace_through
from autodiff.tiling.jobs import ELSEWHERE, Axis, Job, Work

# Rough nanoseconds: to load a slot that is not in cache, to store one, and for a fused step.
_LOAD, _STORE, _IN_REGISTERS = 0.35, 0.7, 0.04
_COMPILED_SHARE = 0.7  # of what a rule costs in the interpreter
_TILES_IN_LAST_CACHE = 64  # a larger array is in main memory, which takes twice as long
_LONGEST_CHAIN = 8


def _cost(job: Job) -> float:
    entry, fuses = ENTRIES[job.step.op], is_inline_rule(job.step.op) or job.step.op == Op.AXPY
    each = _COMPILED_SHARE * (entry.cost - MOVE) + _IN_REGISTERS if fuses else entry.cost
    return each * max(math.prod(axis.length for axis in job.all_axes), job.arrays[0].size)


class _Recomputer:
    """For one stage that has a cut. `makers` has the job that alone writes each of some buffers."""

    def __init__(self, work: Work, cut: Cut, makers: dict[int, Job]) -> None:
        self._work, self._cut, self._makers = work, cut, makers
        self._own = set(cut.axes)
        self._at_hand = {_name(job, k) for job in cut.axes for k in range(4)}
        self._copies: dict[tuple[int, int], int] = {}
        self._prices: dict[tuple[Job, Axis], float] = {}

    def _source(self, job: Job, k: int, axis: Axis) -> tuple[Job, Axis] | None:
        """The job of an earlier stage that could make an operand unit by unit, and its axis."""
        maker, count = self._makers.get(job.buffers[k]), self._cut.count
        if maker is None or maker in self._own:
            return None
        pace = pace_through(self._work, job, k, axis, count)
        for own in maker.axes if pace else ():
            if own.length % count == 0 and pace_through(self._work, maker, 0, own, count) == pace:
                return maker, own
        return None

    def _price(self, job: Job, axis: Axis, chain: int) -> float:
        """Of running a job here, with fetching its operands in the cheaper way."""
        if (job, axis) not in self._prices:
            price = _cost(job)
            for k in (1, 2, 3):
                if _name(job, k) not in self._at_hand:
                    source = self._source(job, k, axis) if chain < _LONGEST_CHAIN else None
                    again = self._price(*source, chain + 1) if source else math.inf
                    price += min(again, self._price_to_fetch(job, k))
            self._prices[job, axis] = price
        return self._prices[job, axis]

    def _price_to_fetch(self, job: Job, k: int) -> float:
        size, buffer, sizes = job.arrays[k].count_slots(), job.buffers[k], self._work.sizes
        distance = (size >= sizes.array) + (size > _TILES_IN_LAST_CACHE * sizes.tile)
        is_there_anyway = buffer == ELSEWHERE or buffer in self._work.kept
        return distance * size * (_LOAD + _STORE * (not is_there_anyway))

    def run(self) -> None:
        pending = list(self._cut.axes.items())
        while pending:
            job, axis = pending.pop()
            for k in (1, 2, 3):
                source = self._source(job, k, axis)
                if source is None:
                    continue
                key = job.buffers[k], pace_through(self._work, job, k, axis, self._cut.count)
                if key not in self._copies and self._price(*source, 0) < self._price_to_fetch(
                    job, k
                ):
                    maker, own = source
                    self._copies[key] = new = self._work.new_buffer(self._work.spans[key[0]])
                    twin = dataclasses.replace(maker, buffers=[new, *maker.buffers[1:]])
                    self._cut.axes[twin] = own
                    self._at_hand.update(_name(twin, j) for j in (1, 2, 3))
                    pending.append((twin, own))
                job.buffers[k] = self._copies.get(key, job.buffers[k])


def _name(job: Job, k: int) -> object:
    """Equal for operands that come into cache together."""
    return job.arrays[k] if job.buffers[k] == ELSEWHERE else job.buffers[k]


def _drop_unwanted(stage: Stage, wanted: set[int]) -> set[int]:
    """Keep the jobs that lead to a `wanted` buffer. Returns the buffers that they read."""
    read: set[int] = set()
    kept = []
    for job in reversed(stage.jobs):
        if job.buffers[0] in wanted or job.buffers[0] in read:
            read.update(job.buffers[1:])
            kept.append(job)
        elif stage.cut:
            del stage.cut.axes[job]
    stage.jobs = kept[::-1]
    return read


def recompute_cheap_values(work: Work, stages: list[Stage]) -> None:
    """From the last stage to the first, so that a job that nothing needs any more can go."""
    writers = collections.Counter(job.buffers[0] for job in work.jobs)
    makers = {
        buffer: job
        for job in work.jobs
        if writers[buffer := job.buffers[0]] == 1 and buffer not in {ELSEWHERE, *work.kept}
    }
    wanted = {ELSEWHERE, *work.kept}
    for stage in reversed(stages):
        if stage.cut:
            _drop_unwanted(stage, wanted)
            _Recomputer(work, stage.cut, makers).run()
            stage.jobs = sorted(stage.cut.axes, key=lambda job: job.index)
        wanted |= _drop_unwanted(stage, wanted)
