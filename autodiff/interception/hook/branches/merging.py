"""Whether a recording merges its branches, and what has come of that so far."""

import collections
import functools
from types import CellType, CodeType, FrameType
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import EntryFrame
from autodiff.interception.adoption.places import owner_of
from autodiff.interception.hook.branches.aliases import Aliases
from autodiff.interception.hook.branches.flow import Branch, loop_offsets
from autodiff.interception.hook.branches.leftovers import Leftovers
from autodiff.interception.reach import Reach
from autodiff.tracing.arms import current_arm
from autodiff.tracing.refusal import current_recording
from autodiff.tracing.tables import Line

_FAILURES_ALLOWED = 4  # at one branch, beyond the times that it was merged


class Merging:
    """Attach one to a recording of `f`, and its branches in loops are merged.

    With `always`, those outside loops are too. With an `obstacle`, none is, for that reason.
    """

    def __init__(self, f: Any, *, always: bool = False, obstacle: str = "") -> None:
        self.always, self.obstacle = always, obstacle
        #: The function and its args. Whatever they lead to outlives the call.
        self.roots = [f]
        #: Whether the run may differ from one without merging, and so have errors of its own.
        self.has_merged = False
        #: By file and line, why a branch left a guard.
        self.unmerged: dict[Line, str] = {}
        #: Whether it has made a plain array a traced one, which the function might not have.
        self.has_adopted = False
        self.aliases, self.leftovers = Aliases(), Leftovers()
        self._failures = collections.Counter[Branch]()
        self._loops: dict[int, tuple[CodeType, list[range]]] = {}

    def applies(self, frame: FrameType | None) -> bool:
        """Whether `frame`, or one that waits for it, is in a loop."""
        entry = current_recording.get().attached(EntryFrame)
        while not self.always and frame is not None and id(frame) != entry:
            code, offset = frame.f_code, frame.f_lasti
            if id(code) not in self._loops:
                self._loops[id(code)] = code, _loop_offsets(code)
            for loop in self._loops[id(code)][1]:
                if offset in loop:
                    return True
            frame = frame.f_back
        return self.always

    def is_worth_trying(self, branch: Branch) -> bool:
        return self._failures[branch] < _FAILURES_ALLOWED

    def count(self, branch: Branch, *, has_failed: bool) -> None:
        self._failures[branch] += 1 if has_failed else -1

    def stop_trying(self, branch: Branch) -> None:
        self._failures[branch] = _FAILURES_ALLOWED

    def conclude(self) -> None:
        """Let go of the function's objects, once it has returned."""
        vars(self).pop("outside", None)

    @functools.cached_property
    def outside(self) -> dict[int, Any]:
        """By id, the containers and arrays that are known to outlive the call."""
        reach = Reach(self.roots[0], self.roots[1:])
        holders = [group.holder for groups in reach.groups.values() for group in groups.values()]
        found = (*reach.objects.values(), *holders)
        kinds = (list, dict, CellType, np.ndarray)
        held = (owner_of(each) if type(each) is np.ndarray else each for each in found)
        return {id(each): each for each in held if type(each) in kinds}


def present_merging() -> Merging | None:
    """That of the recording which this thread or task is making, if it has one."""
    recording = current_recording.get()
    return None if recording is None else recording.attached(Merging)


def has_merged() -> bool:
    return (merging := present_merging()) is not None and merging.has_merged


def would_merge(frame: FrameType) -> bool:
    """Whether a branch in `frame` is a candidate. If so, a value may stay traced on its account."""
    merging = present_merging()
    if merging is None or merging.obstacle:
        return False
    applies = current_arm.get() is not None or merging.applies(frame)
    merging.has_merged |= applies
    return applies


_loop_offsets = functools.lru_cache(maxsize=1024)(loop_offsets)
