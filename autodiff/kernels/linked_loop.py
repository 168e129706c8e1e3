"""A loop made ready for the kernels."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.structs import FeedStruct, LoopStruct, OutputStruct, ProgramStruct
from autodiff.native.memory import ALIGNMENT, Words, address_in_memory
from autodiff.tape.costs import cost_of_loop
from autodiff.tape.loop import FROM_C, Feed
from autodiff.tape.operands import offset_of
from autodiff.tape.regions import regions_of
from autodiff.tape.tape import Loop, Solver, Tape

#: Slots of states. From so many on, a second work block costs more memory than a copy costs time.
_LARGE_STATES = 4096


def whole_lines(size: int) -> int:
    """So many bytes, rounded up to whole cache lines."""
    return -(-size // ALIGNMENT) * ALIGNMENT


class Linked(Protocol):
    """A `Program`, as far as a loop needs to know its body's."""

    tape: Tape
    needs: int
    struct: ProgramStruct
    address: int
    loops: dict[int, "LinkedLoop"]


class LinkedLoop:
    """Immutable and shared, apart from the addresses of machine code in its struct."""

    def __init__(self, loop: Loop, body: Linked, stint_cost: float) -> None:
        """It runs in stints of about `stint_cost` nanoseconds, if there would be more than two."""
        self.loop, self.body, self.cost = loop, body, cost_of_loop(loop)
        first, sizes = body.struct.frame_bytes, [feed.size for feed in loop.feeds[: loop.states]]
        ends = list(itertools.accumulate([whole_lines(DOUBLE * n) for n in sizes], initial=first))
        copies = _LARGE_STATES < sum(sizes) <= loop.body.size // 2
        self.frame_bytes = ends[-1] if copies else first + whole_lines(DOUBLE * loop.body.size)
        self.feeds = list(map(self._feed, loop.feeds))
        self.outputs = list(self._output_structs(dict(enumerate(ends[:-1])) if copies else {}))
        self._tables = [Words(itertools.chain(*each)) for each in (self.feeds, self.outputs)]
        is_long = self.cost > 2 * stint_cost
        self.struct = LoopStruct(
            body.address, loop.turns, self._tables[0].address, len(self.feeds),
            self._tables[1].address, len(self.outputs), loop.states, loop.finals,
            second_work=body.struct.work_offset if copies else first,
            blank_count=0 if any(regions_of(loop.body)) else loop.body.size,
            stint=math.ceil(loop.turns * stint_cost / self.cost) if is_long else 0,
        )  # fmt: skip
        self._words = Words(self.struct)
        self.address = self._words.address

    @property
    def machine(self) -> int:
        """The address of its careful machine code, or 0 while it has none."""
        return LoopStruct._make(self._words).machine

    def _start_and_pace(self, start: int, pace: int) -> tuple[int, int]:
        if self.loop.backwards:
            start, pace = start + (self.loop.turns - 1) * pace, -pace
        return DOUBLE * start, DOUBLE * pace

    def _feed(self, feed: Feed) -> FeedStruct:
        start, pace = self._start_and_pace(feed.start, feed.size * feed.moves)
        if isinstance(feed.source, int):
            return FeedStruct(feed.block, feed.source, start, pace)
        return FeedStruct(feed.block, FROM_C + 1, address_in_memory(feed.source) + start, pace)

    def _output_structs(self, copies: Mapping[int, int]) -> Iterator[OutputStruct]:
        body, results = self.loop.body, self.loop.results
        for k, output in enumerate(body.outputs):
            size, start = body.length(output), results[k].start if k in results else 0
            place = self._start_and_pace(start, size * (k >= self.loop.states))
            yield OutputStruct(DOUBLE * offset_of(output), size, *place, copies.get(k, 0))


def table_of(linked: Mapping[int, LinkedLoop | Solver]) -> np.ndarray:
    """The address of each one's struct, by its number."""
    table = np.zeros(max(linked) + 1, np.int64)
    table[list(linked)] = [one.address for one in linked.values()]
    return table
