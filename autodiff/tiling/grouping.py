"""Puts jobs into stages, so that as many as possible work on a tile while it is in cache.

Each job runs as early as it can. At an even time, jobs run one after another. At an odd time, there
are groups that are independent of each other, and each is cut into tiles. A job joins the groups
that it waits for, if it has an axis along which each unit needs only the same unit of theirs.
It also joins a group that reads or adds to the same large operand, which is then loaded once.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from autodiff.tape.opcodes import IS_OPAQUE
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tiling.cuts import Cut, Stage, keeps_to_its_unit, pace_of, tile_for
from autodiff.tiling.jobs import ELSEWHERE, Axis, Job, Work

_FEWEST_UNITS = 4
_FAR = 4  # the factor by which one size is far larger than another


@dataclasses.dataclass(eq=False)
class _Group:
    time: int
    jobs: list[Job]
    cuts: list[Cut]  # the ways that are still open
    size: int  # of its largest job


@dataclasses.dataclass
class _Latest:
    """The last time at which a buffer is written, and the jobs that do it if they are in groups."""

    time: int = 0
    jobs: list[Job] = dataclasses.field(default_factory=list)

    def note(self, job: Job, time: int) -> None:
        if time > self.time:
            self.time, self.jobs = time, []
        if time == self.time and time % 2:
            self.jobs.append(job)


class _Way(NamedTuple):
    """How a job can be cut together with some groups."""

    axis: Axis
    count: int  # type: ignore[assignment]
    cuts: list[Cut]  # one of each group


class _Meeting(NamedTuple):
    """Operand `k` of a job has slots in common with operand `j` of one that is in a group."""

    k: int
    other: Job
    j: int


def _is_in_step(job: Job, axis: Axis, meeting: _Meeting, cut: Cut, count: int) -> bool:
    """Whether each unit of the one operand meets only the same unit of the other."""
    k, other, j = meeting
    mine, place = job.arrays[k], axis.places[k]
    theirs, their_place = other.arrays[j], cut.axes[other].places[j]
    if mine.span.stop <= theirs.span.start or theirs.span.stop <= mine.span.start:
        return True
    origin = theirs.span.start
    return (
        pace_of(mine, place, count) == pace_of(theirs, their_place, count)
        and keeps_to_its_unit(mine, place, count, origin)
        and keeps_to_its_unit(theirs, their_place, count, origin)
    )


class _Grouper:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._writes: dict[int, _Latest] = collections.defaultdict(_Latest)
        #: Without the terms that may be added in any order.
        self._ordered_writes: dict[int, _Latest] = collections.defaultdict(_Latest)
        self._group_of: dict[Job, _Group] = {}
        self._in_turn: dict[int, list[Job]] = collections.defaultdict(list)
        self._users: dict[tuple[int, Strided], tuple[Job, int]] = {}  # by the time and operand
        self._last_effect = 0

    def _awaited(self, job: Job) -> Iterator[tuple[int, _Latest]]:
        """Each operand for which it has to wait. No write waits for a read, as none follows one."""
        for k, buffer in enumerate(job.buffers):
            if buffer != ELSEWHERE and (k or job.adds):
                yield k, (self._writes if k or job.is_exact else self._ordered_writes)[buffer]

    def place(self, job: Job) -> None:
        awaited = list(self._awaited(job))
        time = max((latest.time for _, latest in awaited), default=0)
        if job.step.op == Op.GUARD or IS_OPAQUE[job.step.op]:
            # These keep their order. And results that were ready at a guard are so still.
            time = max(time, self._last_effect, *(self._writes[b].time for b in self._work.kept))
            time = self._last_effect = time + time % 2
        needs = [
            _Meeting(k, writer, 0)
            for k, latest in awaited
            if latest.time == time
            for writer in latest.jobs
        ]
        for group in dict.fromkeys(self._group_of.get(need.other) for need in needs):
            if group and _FAR * group.size <= job.size and group.size <= self._work.sizes.tile:
                self._dissolve(group)
        needs = [need for need in needs if need.other in self._group_of]
        time -= time % 2 and not needs
        if not (needs and self._join(job, needs)):
            time += time % 2
            time += self._work.is_large(job)
            if time % 2:
                self._begin_group(job, time)
            else:
                self._in_turn[time].append(job)
        for k in range(4) if time % 2 else ():
            self._users.setdefault((time, job.arrays[k]), (job, k))
        self._writes[job.buffers[0]].note(job, time)
        if job.is_exact or not job.adds:
            self._ordered_writes[job.buffers[0]].note(job, time)

    def _dissolve(self, group: _Group) -> None:
        """Run its jobs in turn, so that it does not narrow the choice of cuts for a larger one."""
        self._in_turn[group.time - 1] += sorted(group.jobs, key=lambda job: job.index)
        for job in group.jobs:
            del self._group_of[job]

    def _begin_group(self, job: Job, time: int) -> None:
        for k in (1, 2, 3, 0):
            user = self._users.get((time, array := job.arrays[k]))
            is_streamed = array.count_slots() > self._work.sizes.tile
            is_shared = user and is_streamed and user[0] in self._group_of
            if is_shared and self._join(job, [_Meeting(k, *user)]):  # type: ignore[misc]
                return
        cuts = [Cut(axis.length, {job: axis}) for axis in job.axes]
        self._group_of[job] = _Group(time, [job], cuts, job.size)

    def _join(self, job: Job, meetings: list[_Meeting]) -> bool:
        """Make one group of a job and those that it meets, if that can be."""
        by_group = collections.defaultdict(list)
        for meeting in meetings:
            by_group[self._group_of[meeting.other]].append(meeting)
        groups = sorted(by_group, key=lambda group: -len(group.jobs))
        ways = []
        for axis in job.axes:
            count, chosen = axis.length, []
            for group in groups if self._work.is_large(job) or not axis.is_summed else ():
                for cut in group.cuts:
                    common = math.gcd(count, cut.count)
                    if common == min(count, cut.count) >= _FEWEST_UNITS and all(
                        _is_in_step(job, axis, meeting, cut, common) for meeting in by_group[group]
                    ):
                        count = common  # what holds for units holds for larger ones
                        chosen.append(cut)
                        break
            if len(chosen) == len(groups):
                ways.append(_Way(axis, count, chosen))
        if not ways or self._would_spoil(groups[0], ways):
            return False
        self._merge(job, groups, ways)
        return True

    def _would_spoil(self, group: _Group, ways: list[_Way]) -> bool:
        """Whether the only cuts that would be left have far larger tiles than its best."""
        left = [Cut(count, first.axes) for _, count, (first, *_) in ways]
        if all(
            any(cut.axes is c.axes and cut.count == c.count for c in left) for cut in group.cuts
        ):
            return False
        before, after = (min(map(self._footprint, cuts)) for cuts in (group.cuts, left))
        return after > _FAR * before

    def _footprint(self, cut: Cut) -> int:
        """The slots of one turn, with all counted alike that stay in cache."""
        return max(tile_for(self._work, cut).slots, 2 * self._work.sizes.tile)

    def _merge(self, job: Job, groups: list[_Group], ways: list[_Way]) -> None:
        largest, uses = groups[0], collections.Counter(id(chosen[0]) for _, _, chosen in ways)
        largest.cuts, largest.size = [], max(job.size, *(group.size for group in groups))
        for axis, count, (first, *others) in ways:
            axes = first.axes if uses[id(first)] == 1 else first.axes.copy()
            for cut in others:
                axes.update(cut.axes)
            axes[job] = axis
            largest.cuts.append(Cut(count, axes))
        for one in (*(one for group in groups[1:] for one in group.jobs), job):
            self._group_of[one] = largest
            largest.jobs.append(one)

    def stages(self) -> list[Stage]:
        timed = [(time, Stage(jobs)) for time, jobs in self._in_turn.items()]
        for group in dict.fromkeys(self._group_of.values()):
            jobs = sorted(group.jobs, key=lambda job: job.index)
            # Of cuts that are equally good, the first is along the outermost axis.
            timed.append((group.time, Stage(jobs, min(group.cuts, key=self._footprint))))
        return [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]


def stages_of(work: Work) -> list[Stage]:
    grouper = _Grouper(work)
    for job in work.jobs:
        grouper.place(job)
    return grouper.stages()
