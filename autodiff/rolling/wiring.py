"""Works out where each operand of a body comes from, over all the turns at once.

An operand is read as one *part*, an interval of slots, or else as a part for each of its slots. In
each turn, a part has a *key*. That is its address if it lies outside the run. Otherwise it is
negative, and tells the body's slot and its age, which is 0 if the turn itself wrote it.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.rolling.assembling import core_of, distances_in
from autodiff.rolling.intervals import Intervals, spread
from autodiff.rolling.variants import Template
from autodiff.tape.format import CODE, fields, operands
from autodiff.tape.operands import Operand, first_slot, view_number, with_view
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided

#: In place of a key: the turn does not read it; and it moves on outside the run, or is a choice.
_ABSENT, VARIES = -1, -2
_INSIDE = -(1 << 62)  # the key of the body's first slot
#: Each turn moves a value on by one state until it is this old.
_OLDEST = 32
_MOST_SECTIONS, _MOST_CHOICES, _MOST_KEYS = 64, 256, 1 << 22
#: Tables may repeat so many slots, and so many more for each slot that the run has.
_FREE_REPEATS, _REPEATS = 1 << 20, 8
_LARGE_STATE, _WIDEST_GAP = 256, 16
_MOVES, _DRIFTS = 1, 2
_INTEGERS = types.int64[::1]


class UnfitRunError(Exception):
    """The turns cannot share a body. Perhaps those before `turn` can, or groups of `lag` turns."""

    def __init__(self, turn: int = 0, lag: int = 0) -> None:
        self.turn, self.lag = turn, lag


class Choice(NamedTuple):
    """The part to read in some turns."""

    part: int
    turns: np.ndarray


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


def key_of(template: Template, age: np.ndarray | int, slot: np.ndarray) -> np.ndarray:
    return _INSIDE + age * template.size + slot


def age_and_slot(template: Template, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(keys - _INSIDE, max(template.size, 1))


def _one_key(keys: np.ndarray) -> np.ndarray:
    """For each row, the key that it has wherever it has one, or else VARIES."""
    is_absent = keys == _ABSENT
    first = keys[np.arange(len(keys)), is_absent.argmin(1)]
    return np.where(((keys == first[:, None]) | is_absent).all(1), first, VARIES)


class Wiring:
    """The sources of the `reads` of a template, which are three for each instruction."""

    def __init__(self, template: Template) -> None:
        if len(template.heads) > _MOST_SECTIONS:
            raise UnfitRunError
        self.template, self._tape = template, template.signatures.tape
        self.reads = np.flatnonzero(np.repeat(fields(template.code)["op"] != Op.GUARD, 3))
        views = view_number(operands(template.code)[:, 1:].ravel()[self.reads])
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
        self.parts, self.is_split = np.zeros(len(self.reads), int), np.zeros(len(self.reads), bool)
        #: By part.
        self.keys, self.lengths = np.zeros(0, int), np.zeros(0, int)
        #: For each part that moves on outside the run, its address in every turn.
        self.moving: dict[int, np.ndarray] = {}
        #: For each part that has several sources, those. The first serves in any other turn.
        self.choices: dict[int, list[Choice]] = {}
        #: What states begin with: rows of a key, a length and an address.
        self.beginnings = np.zeros((0, 3), int)

        is_steady = self._are_steady()
        keys, lengths = self._split(np.flatnonzero(is_steady), template.examples)
        self._add_parts(_one_key(keys), lengths)
        keys, lengths = self._split(np.flatnonzero(~is_steady), np.arange(template.turns))
        self._check_ages(keys)
        self._begin_states(keys, lengths)
        first = self._add_parts(single := _one_key(keys), lengths)
        is_mixed = (keys < VARIES).any(1)
        moving = np.flatnonzero((single == VARIES) & ~is_mixed)
        self._add_moving(first + moving, keys[moving])
        for k in np.flatnonzero((single == VARIES) & is_mixed).tolist():
            self._add_choices(first + k, keys[k])
        self._check_tables()

    def _starts(self, some: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """The lowest address of some reads, in each of some turns."""
        template, (steps, which) = self.template, np.divmod(self.reads[some], 3)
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

    def _are_steady(self) -> np.ndarray:
        """Which reads always have the same slots of their own turn, or the same ones outside."""
        template, (steps, which) = self.template, np.divmod(self.reads, 3)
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
        return is_steady & is_whole & (_one_key(keys) != VARIES)

    def _split(self, some: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Number the parts of some reads, and give their keys in these turns and their lengths."""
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
        self.parts[some[~is_split]] = len(self.keys) + np.arange(whole)
        self.parts[some[is_split]] = len(self.keys) + whole + np.cumsum(counts) - counts
        if not views:
            return keys, spans
        within = [distances_in(self.arrays[view]) - self.arrays[view].span.start for view in views]
        slots, ones = np.repeat(starts[is_split], counts, 0), np.ones(counts.sum(), int)
        slots = np.where(slots == _ABSENT, _ABSENT, slots + np.concatenate(within)[:, None])
        keys = np.vstack([keys[~is_split], self._keys(slots, ones, turns)[0]])
        return keys, np.append(spans[~is_split], ones)

    def _add_parts(self, keys: np.ndarray, lengths: np.ndarray) -> int:
        first = len(self.keys)
        self.keys, self.lengths = np.append(self.keys, keys), np.append(self.lengths, lengths)
        return first

    def _check_ages(self, keys: np.ndarray) -> None:
        is_old = (keys < VARIES) & (keys >= _INSIDE + (_OLDEST + 1) * self.template.size)
        if is_old.any():
            ages, turns = age_and_slot(self.template, keys[is_old])[0], np.nonzero(is_old)[1]
            is_usual = 2 * np.count_nonzero(is_old.any(0)) > self.template.turns
            lag = int(np.median(ages)) if is_usual and np.ptp(ages) <= _OLDEST else 0
            raise UnfitRunError(int(min(turns.min(), (turns - ages).max() + 1)), lag)

    def _begin_states(self, keys: np.ndarray, lengths: np.ndarray) -> None:
        """Let the first turns read states too, which begin with what those read outside."""
        template = self.template
        oldest = keys.max(1, where=keys < VARIES, initial=_INSIDE)
        ages, slots = age_and_slot(template, oldest)
        rows, turns = np.nonzero((keys >= 0) & (ages > 0)[:, None])
        ages = ages[rows] - template.runs_before[template.section_of(slots[rows]), turns]
        rows, turns, ages = rows[ages > 0], turns[ages > 0], ages[ages > 0]
        if not len(rows):
            return
        starts, sizes, sources = (
            key_of(template, ages, slots[rows]),
            lengths[rows],
            keys[rows, turns],
        )
        states = Intervals(starts, sizes)
        places = spread(states.translated(starts, states.offsets()), sizes)
        held, wanted = np.empty(states.sizes.sum(), int), spread(sources, sizes)
        held[places] = wanted
        agrees = np.logical_and.reduceat(held[places] == wanted, np.cumsum(sizes) - sizes)
        keys[rows[agrees], turns[agrees]] = oldest[rows[agrees]]
        self.beginnings = np.column_stack([starts, sizes, sources])[agrees]

    def _add_moving(self, parts: np.ndarray, keys: np.ndarray) -> None:
        """A turn that has no use for one gets what an earlier turn does, or else the first."""
        if (keys < 0).any():
            turns = np.where(keys >= 0, np.arange(keys.shape[1]), (keys >= 0).argmax(1)[:, None])
            keys = np.take_along_axis(keys, np.maximum.accumulate(turns, 1), 1)
        self.moving.update(zip(parts.tolist(), keys, strict=True))

    def _add_choices(self, part: int, keys: np.ndarray) -> None:
        sources = np.unique(keys[keys < VARIES])
        masks = [keys == key for key in sources[:_MOST_CHOICES]]
        if (outside := keys >= 0).any():
            sources = np.append(sources, _one_key(keys[outside][None]))
            masks.append(outside)
        count = len(sources) + sum(map(len, self.choices.values()))
        if count > min(_MOST_CHOICES, 16 + 4 * len(self.template.code)):
            raise UnfitRunError
        first = self._add_parts(sources, np.full(len(sources), self.lengths[part]))
        if sources[-1] == VARIES:
            self._add_moving(np.array([len(self.keys) - 1]), keys[None])
        choices = [Choice(first + k, mask) for k, mask in enumerate(masks)]
        self.choices[part] = sorted(choices, key=lambda choice: -np.count_nonzero(choice.turns))

    def _check_tables(self) -> None:
        """A large array that many turns read, but not all, would be copied for each of them."""
        template, repeats = self.template, 0
        for part, starts in self.moving.items():
            if self.lengths[part] > _REPEATS:
                repeats += self.lengths[part] * (len(starts) - len(np.unique(starts)))
        if repeats > _FREE_REPEATS + _REPEATS * (template.bases[-1] - template.bases[0]):
            raise UnfitRunError
