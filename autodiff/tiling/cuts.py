"""How jobs are cut along an axis that they share, and into tiles of what length."""

import dataclasses
import math
from typing import NamedTuple

from autodiff.native.ir_values import WIDTH
from autodiff.tape.opcodes import IS_PRODUCT
from autodiff.tape.strided import Strided
from autodiff.tiling.jobs import ELSEWHERE, Axis, Job, Work


class Cut(NamedTuple):
    """Each job has an axis, which is divided into `count` equal *units*. A tile is several."""

    count: int  # type: ignore[assignment]
    axes: dict[Job, Axis]


@dataclasses.dataclass(eq=False)
class Stage:
    """Jobs that run together: tile by tile if they have a cut, and otherwise one after another."""

    jobs: list[Job]
    cut: Cut | None = None


def pace_of(array: Strided, place: int, count: int) -> int:
    """How many slots an operand moves on from one unit to the next."""
    return array.strides[place] * (array.shape[place] // count) if place else 0


def keeps_to_its_unit(array: Strided, place: int, count: int, origin: int) -> bool:
    """Whether, if slots from `origin` are dealt out to the units in turn, each uses only its own.

    Each is dealt as many as the pace, and the dealing goes round again for the axes further out.
    Two operands of one pace for which this holds can only meet within one unit.
    """
    pace = pace_of(array, place, count)
    if pace <= 0:
        return False
    period, lengths = pace * count, list(array.shape)
    lengths[place] //= count
    low = high = (array.offset - origin) % period
    for length, stride in zip(lengths, array.strides, strict=True):
        if stride % period:
            low, high = low + (length - 1) * min(stride, 0), high + (length - 1) * max(stride, 0)
    return low >= 0 and high < pace


def pace_through(work: Work, job: Job, k: int, axis: Axis, count: int) -> int:
    """The pace of an operand, if that divides its whole buffer among the units; or else 0."""
    array, place, span = job.arrays[k], axis.places[k], work.spans[job.buffers[k]]
    if not keeps_to_its_unit(array, place, count, span.start):
        return 0
    pace = pace_of(array, place, count)
    return 0 if len(span) % (pace * count) else pace


def divided_buffers(work: Work, cut: Cut) -> dict[int, int]:
    """The pace of each buffer that all these jobs divide in the same way."""
    paces: dict[int, int] = {}
    for job, axis in cut.axes.items():
        for k, buffer in enumerate(job.buffers):
            if buffer != ELSEWHERE:
                pace = pace_through(work, job, k, axis, cut.count)
                paces[buffer] = pace if paces.get(buffer, pace) == pace else 0
    return {buffer: pace for buffer, pace in paces.items() if pace}


class Tile(NamedTuple):
    units: int
    slots: int  # that one turn touches


def _slots_used(cut: Cut) -> tuple[int, int]:
    """Roughly, those of each unit, and those that all units share."""
    own: dict[object, int] = {}
    shared: dict[object, int] = {}
    for job, axis in cut.axes.items():
        for array, buffer, place in zip(job.arrays, job.buffers, axis.places, strict=True):
            sizes = own if pace_of(array, place, cut.count) else shared
            key = array.address if buffer == ELSEWHERE else buffer
            sizes[key] = max(sizes.get(key, 0), array.count_slots())
    return -(-sum(own.values()) // cut.count), sum(shared.values())


def tile_for(work: Work, cut: Cut) -> Tile:
    """About as many units as stay in cache, and if possible a number that leaves few over."""
    least, multiple = 1, 1
    for job, axis in cut.axes.items():
        grain, is_large = axis.length // cut.count, work.is_large(job)
        if grain == 1 and {-1, -2}.intersection(axis.places):
            least = max(least, 2)  # or a kernel could take another way through the matrix
        if IS_PRODUCT[job.step.op] and min(axis.places) >= -2:
            least = max(least, is_large * work.sizes.row // 2 // grain)
        elif -1 in axis.places and is_large:
            least = max(least, work.sizes.row // grain)
        if -1 in axis.places and (is_large or job.sums_lanes(axis)):
            multiple = math.lcm(multiple, WIDTH // math.gcd(WIDTH, grain))
    own, shared = _slots_used(cut)
    most = work.sizes.tile // max(own, 1)
    multiple = WIDTH if most >= 4 * WIDTH else multiple
    shortest = -(-max(least, most * 2 // 3) // multiple) * multiple
    lengths = range(shortest, max(most, shortest) + 1, multiple)
    units = min(reversed(lengths), key=lambda units: cut.count % units)
    return Tile(units, own * units + shared)
