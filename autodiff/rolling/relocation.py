"""What later code reads of the slots of runs, and where it finds that once they are loops."""

from collections.abc import Iterator, Sequence

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.rolling.assembling import distances_in
from autodiff.rolling.intervals import Intervals
from autodiff.rolling.reads import key_of
from autodiff.rolling.variants import Template
from autodiff.tape.footprint import span_of
from autodiff.tape.format import CODE, VIEWS, row
from autodiff.tape.operands import WORK, ZERO, block_of, first_slot, is_scalar, view_number
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: What only so many of the last turns are read for is kept in states, and anything else in rows.
_LAST_TURNS = 3
_AT_ONCE = 1 << 18  # slots


class Exports:
    """The slots of one run that are read after it."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self._marks = np.zeros((_LAST_TURNS + 1, template.size), bool)  # by age, and then slot
        self._has_moved = False

    def want(self, addresses: np.ndarray) -> None:
        origin = self.template.origin(addresses)
        ages = self.template.age(origin, self.template.turns)
        self._marks[np.minimum(ages - 1, _LAST_TURNS), origin.slot] = True

    def _intervals(self, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their starts and lengths. None reaches from one atom into the next."""
        is_edge = np.diff(marks, prepend=False, append=False)
        is_edge[self.template.edges] = True
        edges = np.flatnonzero(is_edge)
        is_marked = marks[edges[:-1]]
        return edges[:-1][is_marked], np.diff(edges)[is_marked]

    def rows(self) -> Intervals:
        """The body's slots that are needed from every turn."""
        return Intervals(*self._intervals(self._marks[-1]))

    def finals(self) -> Intervals:
        """The keys of the other values that are needed, as seen from after the last turn."""
        found = [self._intervals(marks & ~self._marks[-1]) for marks in self._marks[:-1]]
        keys = [key_of(self.template, age, slots) for age, (slots, _) in enumerate(found, 1)]
        return Intervals(np.concatenate(keys), np.concatenate([sizes for _, sizes in found]))

    def settle(self, finals: np.ndarray, rows: np.ndarray, paces: np.ndarray) -> None:
        """Take the address of each of those intervals, and how far apart the turns of a row are."""
        self._has_moved = True
        self._finals, self._rows = (self.finals(), finals), (self.rows(), rows, paces)

    def addresses(self, old: np.ndarray) -> np.ndarray:
        """Slots that nobody wanted lie in the gaps of an operand, so any slot will do for them."""
        if not self._has_moved:
            return old
        template, (finals, places), (rows, starts, paces) = self.template, self._finals, self._rows
        origin, new = template.origin(old), np.full(len(old), ZERO)
        in_row = self._marks[-1, origin.slot]
        slots = origin.slot[in_row]
        new[in_row] = (
            rows.translated(slots, starts) + origin.turn[in_row] * paces[rows.numbers(slots)]
        )
        if len(slots) < len(old):
            keys = key_of(template, template.age(origin, template.turns), origin.slot)
            is_final = finals.has(keys)
            new[is_final] = finals.translated(keys[is_final], places)
        return new


@kernel(types.void(CODE, VIEWS, types.int64[:, ::1], types.boolean[:, ::1]))
def _mark_readers(code: np.ndarray, views: np.ndarray, runs: np.ndarray, marks: np.ndarray) -> None:
    """Each row of `runs` has the first instruction, the first slot, and the end of each."""
    begun = 0
    for i in range(runs[0, 0], len(code)):
        begun += begun < len(runs) and i == runs[begun, 0]
        step = row(code, i)
        done = begun - (i < runs[begun - 1, 2] and step.op != Op.GUARD)
        for k, operand in enumerate((step.a, step.b, step.c)):
            if done and block_of(operand) == WORK:
                low, high = span_of(views, operand)
                first, last = 0, done  # the first run that ends after `low` is among these
                while first < last:
                    middle = (first + last) // 2
                    if runs[middle, 3] <= low:
                        first = middle + 1
                    else:
                        last = middle
                marks[i, k] = first < done and runs[first, 1] < high


class Relocation:
    """For all the runs of a tape, in their order."""

    def __init__(self, tape: Tape, templates: Sequence[Template]) -> None:
        self._tape, self.exports = tape, list(map(Exports, templates))
        runs = np.array([[t.cuts[0], t.bases[0], t.cuts[-1], t.bases[-1]] for t in templates])
        self._bounds = runs[:, 1::2].ravel()
        #: Which of `a`, `b` and `c` may read a run from outside it, as its own guards will.
        self.readers = np.zeros((len(tape.code), 3), bool)
        _mark_readers(tape.code, tape.views, runs, self.readers)

    def _by_run(self, addresses: np.ndarray) -> Iterator[tuple[Exports, np.ndarray]]:
        """The places in a vector of those that each run holds."""
        sides = np.searchsorted(self._bounds, addresses, "right")
        inside = np.flatnonzero(sides & 1)
        inside = inside[np.argsort(sides[inside], kind="stable")]
        for some in np.split(inside, np.flatnonzero(np.diff(sides[inside])) + 1):
            if len(some):
                yield self.exports[sides[some[0]] // 2], some

    def want(self, addresses: np.ndarray) -> None:
        addresses = addresses.ravel()
        for k in range(0, len(addresses), _AT_ONCE):
            for exports, some in self._by_run(addresses[k : k + _AT_ONCE]):
                exports.want(addresses[k + some])

    def want_operands(self, read: np.ndarray) -> None:
        self.want(read[is_scalar(read)])
        arrays = np.unique(read[~is_scalar(read)])
        for alike in np.split(arrays, np.flatnonzero(np.diff(view_number(arrays))) + 1):
            if len(alike):
                distances = distances_in(self._tape.array_of(alike.item(0)))
                count = _AT_ONCE // len(distances) + 1
                for k in range(0, len(alike), count):
                    self.want(first_slot(alike[k : k + count, None]) + distances)

    def __call__(self, addresses: np.ndarray) -> np.ndarray:
        """Where these slots are now. The runs that hold any of them have been written."""
        new = addresses.flatten()
        for k in range(0, len(new), _AT_ONCE):
            for exports, some in self._by_run(new[k : k + _AT_ONCE]):
                new[k + some] = exports.addresses(new[k + some])
        return new.reshape(addresses.shape)
