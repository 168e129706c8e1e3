"""Merges turns that differ into one body, and maps their slots to its own.

Turns with the same kinds of instructions are of one *variant*. The body has the atoms of every
variant in their order, and runs them all in each turn. A *section* of it is a series of atoms that
the same variants have.
"""

import difflib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.rolling.kinds import Signatures
from autodiff.tape.format import fields
from autodiff.tape.operands import MAX_SLOTS, WORK, block_of, moved

Atom = tuple[int, ...]
#: The atoms of a body, each with the variants that have it.
Merged = list[tuple[Atom, tuple[int, ...]]]

_MOST_COMPARED = 1 << 16  # pairs of atoms


def _count_alike(first: Sequence[Atom], second: Sequence[Atom]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _matches(old: list[Atom], new: list[Atom]) -> list[tuple[int, int, int]]:
    """Where the two have series of atoms in common, and how long those are."""
    head = _count_alike(old, new)
    tail = _count_alike(old[head:][::-1], new[head:][::-1])
    mine, theirs = old[head : len(old) - tail], new[head : len(new) - tail]
    found = []
    if 0 < len(mine) * len(theirs) <= _MOST_COMPARED:
        blocks = difflib.SequenceMatcher(None, mine, theirs, autojunk=False).get_matching_blocks()
        found = [(head + i, head + j, count) for i, j, count in blocks]
    return [(0, 0, head), *found, (len(old) - tail, len(new) - tail, tail)]


def merged_with(body: Merged, atoms: list[Atom], variant: int) -> Merged:
    merged: Merged = []
    old = new = 0
    for i, j, count in _matches([atom for atom, _ in body], atoms):
        merged += body[old:i] + [(atom, (variant,)) for atom in atoms[new:j]]
        merged += [(atom, (*owners, variant)) for atom, owners in body[i : i + count]]
        old, new = i + count, j + count
    return merged


def _sections(signatures: Signatures, examples: list[range]) -> list[tuple[tuple[int, ...], int]]:
    """The variants and the number of instructions of each."""
    if len(examples) == 1:
        return [((0,), len(examples[0]))]
    body: Merged = []
    for variant, turn in enumerate(examples):
        body = merged_with(body, signatures.atoms(turn.start, turn.stop), variant)
    groups = itertools.groupby(body, lambda entry: entry[1])
    return [(owners, sum(len(atom) for atom, _ in group)) for owners, group in groups]


class Origin(NamedTuple):
    """Where some slots of a run were written."""

    turn: np.ndarray
    section: np.ndarray
    slot: np.ndarray  # of the body


class Template:
    """The body for the turns between these cuts. Its instructions do not yet know what to read."""

    def __init__(self, signatures: Signatures, cuts: np.ndarray) -> None:
        self.signatures, self.cuts, self.turns = signatures, cuts, len(cuts) - 1
        #: The first slot of each turn, and the end of the last.
        self.bases = signatures.bases[cuts]
        twins = signatures.twins(cuts)
        counts = np.bincount(twins)
        firsts = np.flatnonzero(counts)
        #: A turn of each variant, from the commonest.
        self.examples = firsts[np.argsort(-counts[firsts], kind="stable")]
        counts[self.examples] = np.arange(len(firsts))
        #: By turn.
        self.variants = counts[twins]
        self._lay_out(_sections(signatures, [range(*cuts[t : t + 2]) for t in self.examples]))
        #: For each section and turn, whether the turn has it, and how many before that one do.
        self.present = (self.places[:, self.heads] >= 0).T[:, self.variants]
        self.runs_before = np.zeros((len(self.heads), len(cuts)), np.int32)
        np.cumsum(self.present, 1, out=self.runs_before[:, 1:])

    def _lay_out(self, sections: list[tuple[tuple[int, ...], int]]) -> None:
        bases, lengths = self.signatures.bases, [length for _, length in sections]
        #: The first instruction of each section.
        self.heads = np.cumsum([0, *lengths[:-1]])
        #: For each variant and each instruction of the body, its place in a turn, or else -1.
        self.places = np.full((len(self.examples), sum(lengths)), -1)
        self.size, done = 0, [0] * len(self.examples)
        codes, edges, marks, section_starts = [], [], [], []
        for section, (owners, length) in enumerate(sections):
            for variant in owners:
                turn, place = self.examples[variant], done[variant]
                self.places[variant, self.heads[section] :][:length] = place + np.arange(length)
                first, done[variant] = self.cuts[turn] + place, place + length
                offset = bases[first] - self.bases[turn]
                marks.append((variant * MAX_SLOTS + offset, section, self.size - offset))
            code, own = self.signatures.tape.code[first:][:length].copy(), bases[first:][:length]
            out = fields(code)["out"]
            out[:] = moved(out, (self.size - own[0]) * (block_of(out) == WORK))
            codes.append(code)
            edges.append(own[own >= 0] + (self.size - own[0]))
            section_starts.append(self.size)
            self.size += int(bases[first + length] - own[0])
        self.code = np.concatenate(codes)
        #: The first slot of each atom, and of each section.
        self.edges, self._section_starts = np.concatenate(edges), np.array(section_starts)
        self._marks, self._sections, self._shifts = np.array(sorted(marks)).T

    def holds(self, addresses: np.ndarray) -> np.ndarray:
        return (addresses >= self.bases[0]) & (addresses < self.bases[-1])

    def origin(self, addresses: np.ndarray) -> Origin:
        """For slots that it holds."""
        turn = np.searchsorted(self.bases, addresses, "right") - 1
        offset = addresses - self.bases[turn]
        if len(self.heads) == 1:
            return Origin(turn, np.zeros(turn.shape, np.int8), offset)
        k = np.searchsorted(self._marks, self.variants[turn] * MAX_SLOTS + offset, "right") - 1
        return Origin(turn, self._sections[k], offset + self._shifts[k])

    def age(self, origin: Origin, turn: np.ndarray | int) -> np.ndarray:
        """As seen from a turn: 0 for its own slots, 1 for the latest before those, and so on."""
        before = self.runs_before
        return (before[origin.section, turn] - before[origin.section, origin.turn]).astype(np.int64)

    def section_of(self, slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._section_starts, slots, "right") - 1
