"""Tells which instructions are alike, and where a tape can be cut into turns.

A *cut* lies before an instruction if all the slots that were used until then come before all that
are written from then on. An *atom* is the code from one cut to the next, with the slots between.
Two instructions are of one *kind* if they differ only in where their atoms lie and where they read.
"""

import collections
import itertools

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.costs import cost_of_each
from autodiff.tape.footprint import size_of, span_of
from autodiff.tape.format import CODE, VIEWS, operands, row
from autodiff.tape.opcodes import IS_OPAQUE
from autodiff.tape.operands import WORK, block_of, is_scalar, moved, view_number, with_view
from autodiff.tape.tape import Tape

#: An instruction on arrays weighs on the passes and the compiler as so many on scalars do.
ARRAY_WEIGHT = 8
#: The kind of an instruction that no loop may hold.
_BARRIER = 0
_MOST_KINDS, _WORDS = 1 << 16, 6
_INTEGERS, _KINDS = types.int64[::1], types.int32[::1]


@helper
def _find_cuts(code: np.ndarray, views: np.ndarray, bases: np.ndarray) -> None:
    for i in range(len(code) - 1, -1, -1):
        out, bases[i] = row(code, i).out, bases[i + 1]
        if block_of(out) == WORK and size_of(views, out):
            bases[i] = min(bases[i], span_of(views, out)[0])
    reach = 0
    for i in range(len(code)):
        if reach > bases[i]:
            bases[i] = -1
        step = row(code, i)
        for operand in (step.out, step.a, step.b, step.c):
            if block_of(operand) == WORK:
                reach = max(reach, span_of(views, operand)[1])


@helper
def _mixed(key: int, word: int) -> int:
    key = (key + word) * 0x2545F4914F6CDD1D
    return key ^ (key >> 29)


@kernel(types.int64(CODE, VIEWS, _INTEGERS, _INTEGERS, _KINDS, _KINDS, types.int64[:, ::1]))
def _sort_into_kinds(
    code: np.ndarray,
    views: np.ndarray,
    sites: np.ndarray,
    bases: np.ndarray,
    kinds: np.ndarray,
    table: np.ndarray,
    known: np.ndarray,
) -> int:
    """Fill `bases` and `kinds`, and count the kinds. `table` is a hash set.

    Each row of `known` gets the words that define a kind, and then its first instruction.
    """
    _find_cuts(code, views, bases)
    count, base = 1, 0
    for i in range(len(code)):
        step, size = row(code, i), -1
        if bases[i] >= 0:
            base, end = bases[i], i + 1
            while bases[end] < 0:
                end += 1
            size = bases[end] - base
        words = (
            step.op + (step.flags << 16) + (sites[step.site] << 32),
            moved(step.out, -base if block_of(step.out) == WORK else 0),
            with_view(view_number(step.a), view_number(step.b)),
            view_number(step.c),
            size,
        )
        place = 0
        for word in words:
            place = _mixed(place, word)
        kinds[i] = _BARRIER
        while not IS_OPAQUE[step.op]:
            place &= len(table) - 1
            if not table[place]:
                if count == len(known):
                    break
                for k in range(len(words)):
                    known[count, k] = words[k]
                known[count, len(words)], table[place], count = i, count, count + 1
            is_it = True
            for k in range(len(words)):
                is_it &= known[table[place], k] == words[k]
            if is_it:
                kinds[i] = table[place]
                break
            place += 1
    return count


@kernel(types.void(_KINDS, _INTEGERS, _KINDS, _INTEGERS))
def _find_twins(kinds: np.ndarray, cuts: np.ndarray, table: np.ndarray, twins: np.ndarray) -> None:
    for turn in range(len(twins)):
        start, length, place = cuts[turn], cuts[turn + 1] - cuts[turn], 0
        for i in range(length):
            place = _mixed(place, kinds[start + i])
        while True:
            place &= len(table) - 1
            if not table[place]:
                table[place] = turn + 1
            twins[turn] = other = table[place] - 1
            is_it = cuts[other + 1] - cuts[other] == length
            for i in range(length if is_it else 0):
                is_it &= kinds[start + i] == kinds[cuts[other] + i]
            if is_it:
                break
            place += 1


@kernel(types.int64(_KINDS, _INTEGERS, types.int64))
def _count_alike_before(kinds: np.ndarray, places: np.ndarray, most: int) -> int:
    for place in places:
        count = 0
        while count < most and kinds[place - count - 1] == kinds[places[0] - count - 1]:
            count += 1
        most = count
    return most


def _site_numbers(tape: Tape) -> np.ndarray:
    """One number for all the sites that have the same line, and run the same loop if any."""
    lines = collections.Counter(site[:2] for site in tape.sites if site.loop)
    keys = [
        (site[:2], site.loop and (lines[site[:2]] == 1 or site.loop.digest()))
        for site in tape.sites
    ]
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _hash_table(entries: int) -> np.ndarray:
    return np.zeros(2 << entries.bit_length(), np.int32)


class Signatures:
    """The cuts and the kinds of a tape."""

    def __init__(self, tape: Tape) -> None:
        self.tape, count = tape, len(tape.code)
        #: By position, and for the end: the first slot of the atom that begins there, or else -1.
        self.bases = np.empty(count + 1, np.int64)
        self.bases[-1] = tape.size
        self.kinds = np.empty(count, np.int32)
        known = np.zeros((min(count + 1, _MOST_KINDS), _WORDS), np.int64)
        tables = self.bases, self.kinds, _hash_table(len(known)), known
        firsts = known[: _sort_into_kinds(tape.code, tape.views, _site_numbers(tape), *tables), -1]
        examples = tape.code[firsts]
        # These three are by kind. A cost is the time to run it, and a weight that to compile it.
        self.begins_atom = self.bases[firsts] >= 0
        self.weights = np.where(is_scalar(operands(examples)).all(1), 1, ARRAY_WEIGHT)
        self.costs = cost_of_each(tape._replace(code=examples))
        self.begins_atom[_BARRIER], self.costs[_BARRIER] = False, np.inf

    def weight(self, start: int, stop: int) -> int:
        return int(self.counts(start, stop) @ self.weights)

    def counts(self, start: int, stop: int) -> np.ndarray:
        """How often each kind occurs."""
        return np.bincount(self.kinds[start:stop], minlength=len(self.weights))

    def twins(self, cuts: np.ndarray) -> np.ndarray:
        """For each turn from one cut to the next, the first turn that has the same kinds."""
        twins = np.empty(len(cuts) - 1, np.int64)
        _find_twins(self.kinds, cuts, _hash_table(len(twins)), twins)
        return twins

    def moved_back(self, cuts: np.ndarray, start: int) -> np.ndarray:
        """The cuts, moved towards `start` over as many atoms as are alike before all of them."""
        most = min(cuts[0] - start, np.diff(cuts).min() - 1)
        alike = _count_alike_before(self.kinds, cuts, most)
        return cuts - (alike - np.argmax(self.bases[cuts[0] - alike : cuts[0] + 1] >= 0))

    def atoms(self, start: int, stop: int) -> list[tuple[int, ...]]:
        """The kinds of each atom between two cuts."""
        cuts = np.flatnonzero(self.bases[start : stop + 1] >= 0).tolist()
        kinds = self.kinds[start:stop].tolist()
        return [tuple(kinds[first:end]) for first, end in itertools.pairwise(cuts)]
