"""Orders value instructions so that as many as possible share one loop.

Each goes to the earliest stage that its operands allow. A stage is scalar code and calls, and then
one loop. Additions to a slot keep their order, which is why the bits stay the same.
"""

import bisect
import collections
import dataclasses
import itertools
import math
import operator

import numpy as np

from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.lengths import length_of
from autodiff.tape.operands import WORK
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided

#: Instructions that are compiled together. LLVM's time grows faster than a block's length.
LONGEST_UNIT = 300
#: In a longer loop, the processor cannot overlap one turn's chain of steps with the next turn's.
_LONGEST_LOOP = 24


@dataclasses.dataclass
class _Stage:
    before: list[Step] = dataclasses.field(default_factory=list)
    loop: list[Step] = dataclasses.field(default_factory=list)


def _overlap(a: Strided, b: Strided, turns: int) -> bool:
    if a.block != b.block:
        return False
    first, second = a.in_all(turns).span, b.in_all(turns).span
    return first.start < second.stop and second.start < first.stop


def rows_of(array: Strided) -> Strided:
    """The first entry of each of its rows."""
    return array.along(range(len(array.shape) - 1))


def _can_join(step: Step, loop: list[Step], turns: int) -> bool:
    """Whether every slot that it takes from this loop is complete in the same turn."""
    for other in loop:
        plain = not other.scatters and not other.is_sum and other.out.visits_once()
        for k, access in enumerate(step.inputs):
            from_memory = step.op == Op.GATHER and (step.gathers or k == 1)
            is_at_hand = plain and not from_memory and access == other.out
            if not is_at_hand and _overlap(access, other.out, turns):
                return False
        if _overlap(step.out, other.out, turns):
            both_sums = step.is_sum and other.is_sum and rows_of(step.out).visits_once()
            if step.scatters or step.out != other.out or not (plain or both_sums):
                return False
    return True


def schedule(
    steps: list[Step], size: int, turns: int, longest: int = LONGEST_UNIT
) -> list[list[Step]]:
    """Units in the order to run them: straight-line code, calls, or the body of a loop."""
    # When each slot is complete: 2 s before the loop of stage s, and 2 s + 1 within it.
    ready = np.zeros(size, np.min_scalar_type(2 * len(steps)))
    stages: dict[int, _Stage] = collections.defaultdict(_Stage)
    by_shape: dict[Shape, list[int]] = collections.defaultdict(list)
    loops = last_guard = 0
    for step in steps:
        time = 0
        for access in (step.out, *step.inputs):
            if access.block == WORK:
                if access.is_one_slot and not access.pace:
                    time = max(time, ready.item(access.offset))
                else:
                    time = max(time, int(access.in_all(turns).within(ready).max()))
        if step.form is Form.LOOP:
            alike = by_shape[step.shape]
            for number in itertools.islice(alike, bisect.bisect_left(alike, time // 2), None):
                loop = stages[number].loop
                fits = len(loop) < _LONGEST_LOOP
                if fits and (time <= 2 * number or _can_join(step, loop, turns)):
                    break
            else:
                number, loops = loops, loops + 1
                alike.append(number)
            stages[number].loop.append(step)
            time = 2 * number + 1
        else:
            time += time % 2
            if step.op == Op.GUARD:  # the first to fail must be the first on the tape
                time = last_guard = max(time, last_guard)
            stages[time // 2].before.append(step)
        if step.out.block == WORK and step.out.is_one_slot and not step.out.pace:
            ready[step.out.offset] = time
        elif step.out.block == WORK:
            step.out.in_all(turns).within(ready)[...] = time
    units: list[list[Step]] = []
    for number in sorted(stages):
        units += _cut(stages[number].before, longest)
        units += [stages[number].loop] if stages[number].loop else []
    return units


def is_straight(step: Step) -> bool:
    """Whether it becomes straight-line code."""
    return step.form is Form.SCALAR or step.form is Form.SMALL


def _cut(steps: list[Step], longest: int) -> list[list[Step]]:
    """Runs of straight-line code and runs of calls, each cut evenly into units."""
    units: list[list[Step]] = []
    for straight, group in itertools.groupby(steps, is_straight):
        run = list(group)
        ends = list(itertools.accumulate(length_of(step) if straight else 1 for step in run))
        share = (ends[-1] + 1) / math.ceil(ends[-1] / longest)
        numbered = zip([end // share for end in ends], run, strict=True)
        for _, pairs in itertools.groupby(numbered, operator.itemgetter(0)):
            units.append([step for _, step in pairs])
    return units


def split_runs(steps: list[Step]) -> list[list[Step]]:
    """Runs of scalar instructions and runs of others, none longer than `LONGEST_UNIT`."""
    runs = [list(run) for _, run in itertools.groupby(steps, lambda step: step.form is Form.SCALAR)]
    return [run[k : k + LONGEST_UNIT] for run in runs for k in range(0, len(run), LONGEST_UNIT)]
