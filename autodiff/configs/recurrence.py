"""Warns, once, when a config spends its time on recording new paths."""

import collections
import time
import warnings
from typing import Any, NamedTuple

from autodiff.configs.plans import Path
from autodiff.errors import PerformanceWarning
from autodiff.tracing.refusal import describe

_MOST_RECORDINGS = 64
#: Recordings dominate if the latest few took this share of the time since the first of them began.
#: Each new path is also differentiated and linked, which takes about as long again.
_LATEST, _SHARE = 3, 1 / 4
#: They may just be the few paths that the function has, unless there have been so many and they
#: have taken so many seconds of CPU time.
_ENOUGH = ((3, 1.0), (8, 0.05))


class Moment(NamedTuple):
    wall: float
    cpu: float

    @classmethod
    def now(cls) -> "Moment":
        return cls(time.perf_counter(), time.thread_time())


class Recurrence:
    """The new paths of one store, under whose lock it is used."""

    def __init__(self, f: Any, most_paths: int) -> None:
        self._f, self._most = f, min(_MOST_RECORDINGS, 2 * most_paths)
        self._latest = collections.deque[tuple[Moment, Moment]](maxlen=_LATEST)
        self._count, self._has_warned = 0, False

    def note(self, path: Path, others: tuple[Path, ...], start: Moment) -> None:
        """`path` has been added to `others`, by a recording that began at `start`."""
        self._count += 1
        self._latest.append((start, Moment.now()))
        if not self._has_warned and (self._count >= self._most or self._dominates()):
            self._has_warned = True
            cause = _cause(path, others)
            message = f"{self._f!r} has been recorded {self._count} times, because {cause}"
            warnings.warn(message, PerformanceWarning, stacklevel=2)

    def _dominates(self) -> bool:
        latest = self._latest
        busy = sum(end.wall - start.wall for start, end in latest)
        # The cheapest stands for all, since one may have had to compile a kernel.
        cost = self._count * min(end.cpu - start.cpu for start, end in latest)
        is_enough = any(self._count >= count and cost >= seconds for count, seconds in _ENOUGH)
        return is_enough and busy >= _SHARE * (latest[-1][1].wall - latest[0][0].wall)


def _cause(path: Path, others: tuple[Path, ...]) -> str:
    rivals = [path.agreement(other) for other in others if other.arguments == path.arguments]
    sites = path.branch_sites()
    if not rivals or max(rivals) >= len(sites):
        return (
            "its args keep taking new values.\nPass numbers as floats or in arrays, which are live."
        )
    site = sites[max(rivals)]
    why = path.unmerged.get((site.filename, site.line), "it is not a branch in a loop")
    return (
        f"this line keeps deciding anew:\n  {describe(site)}\nIt could not be merged: {why}.\n"
        "Choose with np.where, np.maximum or np.clip, which need no new recording."
    )
