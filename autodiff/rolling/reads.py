"""Tells which slots the operands of a body read, over all the turns at once.

An operand is read as one *part*, an interval of slots, or else as a part for each of its slots. In
each turn, a part has a *key*. That is its address if it lies outside the run. Otherwise it is
negative, and tells the body's slot and its age, which is 0 if the turn itself wrote it.
"""

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.rolling.assembling import core_of, distances_in
from autodiff.rolling.variants import Template
from autodiff.tape.format import CODE, fields, operands
from autodiff.tape.operands import Operand, first_slot, view_number, with_view
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided

#: In place of a key: the turn does not read the part; and it has no one key for all turns.
_ABSENT, VARIES = -1, -2
_INSIDE = -(1 << 62)  # the key of the body's first slot
_MOST_KEYS = 1 << 22
_LARGE_STATE, _WIDEST_GAP = 256, 16
_MOVES, _DRIFTS = 1, 2
_INTEGERS = types.int64[::1]


class UnfitRunError(Exception):
    """The turns cannot share a body. Perhaps those before `turn` can, or groups of `lag` turns."""

    def __init__(self, turn: int = 0, lag: int = 0) -> None:
        self.turn, self.lag = turn, lag


@kernel(types.void(CODE, _INTEGERS, _INTEGERS, _INTEGERS, _INTEGERS, types.uint8[:, :, ::1]))
def _note_changes(
    code: np.ndarray,
    cuts: np.ndarray,
    bases: np.ndarray,
    variants: np.ndarray,
    examples: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Note by variant if an operand ever moves, and if it ever does so within its turn's slots."""
    for turn in range(len(variants)):
        variant = variants[turn]
        first, distance = cuts[examples[variant]], bases[turn] - bases[examples[variant]]
        for i in range(cuts[turn + 1] - cuts[turn]):
            for k in range(3):
                gap = code[cuts[turn] + i, 2 + k] - code[first + i, 2 + k]
                changes[variant, i, k] |= _MOVES * (gap != 0) + _DRIFTS * (gap != distance)


def key_of(template: Template, age: np.ndarray | int, slot: np.ndarray | int) -> np.ndarray:
    return np.add(_INSIDE + age * template.size, slot)


def age_and_slot(template: Template, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(keys - _INSIDE, max(template.size, 1))


def one_key(keys: np.ndarray) -> np.ndarray:
    """For each row, the key that it has wherever it has one, or else VARIES."""
    is_absent = keys == _ABSENT
    first = keys[np.arange(len(keys)), is_absent.argmin(1)]
    return np.where(((keys == first[:, None]) | is_absent).all(1), first, VARIES)


class Reads:
    """The operands that a template reads: three for each instruction but the guards."""

    def __init__(self, template: Template) -> None:
        self.template, self._tape = template, template.signatures.tape
        #: By read: its place among the `a`, `b` and `c` of all the template's instructions.
        self.places = np.flatnonzero(np.repeat(fields(template.code)["op"] != Op.GUARD, 3))
        views = view_number(operands(template.code)[:, 1:].ravel()[self.places])
        views, self.view_of = np.unique(views, return_inverse=True)
        #: By `view_of` a read: its array, if that began at slot 0.
        self.arrays: list[Strided] = [
            self._tape.array_of(with_view(Operand(0), view)) for view in views.tolist()
        ]
        facts = [(one.span.start, len(one.span), core_of(one).size) for one in self.arrays]
        self.lows, self._spans, sizes = np.array(facts, int).reshape(-1, 3)[self.view_of].T
        self._is_sparse = self._spans > 2 * sizes
        #: Whether a state is better off with its gaps than with a part for each of its slots.
        self._is_large = (sizes >= _LARGE_STATE) & (self._spans <= _WIDEST_GAP * sizes)
        #: By read: its first part, and whether it has one for each slot.
        self.parts, self.is_split = (
            np.zeros(len(self.places), int),
            np.zeros(len(self.places), bool),
        )

    def _starts(self, some: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """The lowest address of some reads, in each of some turns."""
        template, (steps, which) = self.template, np.divmod(self.places[some], 3)
        places = template.places.T[steps][:, template.variants[turns]]
        read = operands(self._tape.code)[template.cuts[turns] + places, 1 + which[:, None]]
        return np.where(places < 0, _ABSENT, first_slot(read) + self.lows[some, None])

    def _keys(
        self, starts: np.ndarray, lengths: np.ndarray, turns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Their keys; and for each row, whether it always lies in one section or outside."""
        template, keys, is_whole = self.template, starts.copy(), np.ones(len(starts), bool)
        ends = starts + (lengths[:, None] - 1)
        inside = template.holds(ends) & (starts != _ABSENT)
        rows = np.flatnonzero(inside.any(1))
        for some in np.array_split(rows, max(min(len(rows), len(rows) * len(turns) >> 16), 1)):
            low, high = template.bases[0], template.bases[-1] - 1
            first = template.origin(starts[some].clip(low, high))
            found = key_of(template, template.age(first, turns), first.slot)
            keys[some] = np.where(inside[some], found, starts[some])
            if lengths[some].max(initial=1) > 1:
                last = template.origin(ends[some].clip(low, high))
                fits = (first.turn == last.turn) & (first.section == last.section)
                is_whole[some] = (fits & (starts[some] >= low) | ~inside[some]).all(1)
        return keys, is_whole

    def _is_local(self, keys: np.ndarray) -> np.ndarray:
        return keys < _INSIDE + self.template.size

    def are_steady(self) -> np.ndarray:
        """Which reads always have the same slots of their own turn, or the same ones outside."""
        template, (steps, which) = self.template, np.divmod(self.places, 3)
        changes = np.zeros((*template.places.shape, 3), np.uint8)
        turns = template.cuts, template.bases, template.variants, template.examples
        _note_changes(self._tape.code, *turns, changes)
        variants = np.arange(len(template.examples))
        changes = changes[variants, template.places.T[steps], which[:, None]]
        starts = self._starts(np.arange(len(steps)), template.examples)
        keys, is_whole = self._keys(starts, self._spans, template.examples)
        is_fixed = (keys >= 0) & (changes & _MOVES == 0)
        is_own = self._is_local(keys) & (changes & _DRIFTS == 0)
        is_steady = (is_fixed | is_own | (keys == _ABSENT)).all(1)
        return is_steady & is_whole & (one_key(keys) != VARIES)

    def split(
        self, some: np.ndarray, turns: np.ndarray, first: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Number the parts of some from `first`. Gives their keys in these turns, and lengths."""
        starts, spans = self._starts(some, turns), self._spans[some]
        keys, is_whole = self._keys(starts, spans, turns)
        is_own = (self._is_local(keys) | (keys == _ABSENT)).all(1)
        keeps_gaps = is_own | (self._is_large[some] & (keys < VARIES).any(1))
        self.is_split[some] = is_split = ~is_whole | (self._is_sparse[some] & ~keeps_gaps)
        views = self.view_of[some[is_split]].tolist()
        counts = np.array([core_of(self.arrays[view]).size for view in views], int)
        if counts.sum() * len(turns) > _MOST_KEYS:
            raise UnfitRunError
        whole = np.count_nonzero(~is_split)
        self.parts[some[~is_split]] = first + np.arange(whole)
        self.parts[some[is_split]] = first + whole + np.cumsum(counts) - counts
        if not views:
            return keys, spans
        within = [distances_in(self.arrays[view]) - self.arrays[view].span.start for view in views]
        slots, ones = np.repeat(starts[is_split], counts, 0), np.ones(counts.sum(), int)
        slots = np.where(slots == _ABSENT, _ABSENT, slots + np.concatenate(within)[:, None])
        keys = np.vstack([keys[~is_split], self._keys(slots, ones, turns)[0]])
        return keys, np.append(spans[~is_split], ones)
