"""Works out how a body gets each part that it reads: from a feed, a state, or one of several."""

from typing import NamedTuple

import numpy as np

from autodiff.rolling.intervals import Intervals, spread
from autodiff.rolling.reads import VARIES, Reads, UnfitRunError, age_and_slot, key_of, one_key
from autodiff.rolling.variants import Template

#: Each turn moves a value on by one state until it is this old.
_OLDEST = 32
#: A key with this age or more is in a variable, whose number is the difference.
FIRST_VARIABLE = _OLDEST + 1
_MOST_SECTIONS, _MOST_CHOICES = 64, 256
#: Tables may repeat so many slots, and so many more for each slot that the run has.
_FREE_REPEATS, _REPEATS = 1 << 20, 8


class Variable(NamedTuple):
    """A state that several sections assign to. Its keys have the slots of the first of them."""

    sections: tuple[int, ...]
    #: How far the slots of each are from those of the first.
    distances: tuple[int, ...]


class Choice(NamedTuple):
    """The part to read in some turns."""

    part: int
    turns: np.ndarray


class Wiring:
    """The sources of all that a template reads. It raises UnfitRunError if they are too many."""

    def __init__(self, template: Template) -> None:
        if len(template.heads) > _MOST_SECTIONS:
            raise UnfitRunError
        self.template, self.reads = template, Reads(template)
        #: By part.
        self.keys, self.lengths = np.zeros(0, int), np.zeros(0, int)
        #: For each part that moves on outside the run, its address in every turn.
        self.moving: dict[int, np.ndarray] = {}
        #: For each part that has several sources, those. A later one overrides an earlier.
        self.choices: dict[int, list[Choice]] = {}
        self.variables: list[Variable] = []
        #: What states begin with: rows of a key, a length and an address.
        self.beginnings = np.zeros((0, 3), int)

        is_steady = self.reads.are_steady()
        keys, lengths = self.reads.split(np.flatnonzero(is_steady), template.examples, 0)
        self._add_parts(one_key(keys), lengths)
        turns = np.arange(template.turns)
        keys, lengths = self.reads.split(np.flatnonzero(~is_steady), turns, len(lengths))
        self._check_ages(keys)
        if len(template.heads) > 1:
            self._find_variables(keys)
        self._begin_states(keys, lengths)
        first = self._add_parts(single := one_key(keys), lengths)
        is_mixed = (keys < VARIES).any(1)
        moving = np.flatnonzero((single == VARIES) & ~is_mixed)
        self._add_moving(first + moving, keys[moving])
        for k in np.flatnonzero((single == VARIES) & is_mixed).tolist():
            self._add_choices(first + k, keys[k])
        self._check_tables()

    def _add_parts(self, keys: np.ndarray, lengths: np.ndarray) -> int:
        first = len(self.keys)
        self.keys, self.lengths = np.append(self.keys, keys), np.append(self.lengths, lengths)
        return first

    def _check_ages(self, keys: np.ndarray) -> None:
        is_old = (keys < VARIES) & (keys >= key_of(self.template, _OLDEST + 1, 0))
        if is_old.any():
            ages, turns = age_and_slot(self.template, keys[is_old])[0], np.nonzero(is_old)[1]
            is_usual = 2 * np.count_nonzero(is_old.any(0)) > self.template.turns
            lag = int(np.median(ages)) if is_usual and np.ptp(ages) <= 2 * ages.min() else 0
            raise UnfitRunError(int(min(turns.min(), (turns - ages).max() + 1)), lag)

    def _find_variables(self, keys: np.ndarray) -> None:
        """A part that always has what the last of some sections wrote needs only one state."""
        template = self.template
        low, high = key_of(template, np.array([1, 2]), 0)
        is_latest = (keys >= low) & (keys < high)
        differs = keys.min(1, where=is_latest, initial=high) < keys.max(
            1, where=is_latest, initial=low
        )
        for row in np.flatnonzero(differs)[:_MOST_CHOICES].tolist():
            turns = np.flatnonzero(is_latest[row])
            slots = np.unique(keys[row, turns]) - low
            sections = template.section_of(slots)
            writes = np.where(template.present[sections], slots[:, None], -1).max(0)
            writers = np.maximum.accumulate(np.where(writes < 0, 0, np.arange(template.turns)))
            if np.array_equal(writes[writers[turns - 1]], keys[row, turns] - low):
                variable = Variable(tuple(sections.tolist()), tuple((slots - slots[0]).tolist()))
                if variable not in self.variables:
                    self.variables.append(variable)
                age = FIRST_VARIABLE + self.variables.index(variable)
                keys[row, turns] = key_of(template, age, slots[0])

    def _begin_states(self, keys: np.ndarray, lengths: np.ndarray) -> None:
        """Let the first turns read states too, which begin with what those read outside."""
        template = self.template
        oldest = keys.max(1, where=keys < VARIES, initial=int(key_of(template, 0, 0)))
        ages, slots = age_and_slot(template, oldest)
        rows, turns = np.nonzero((keys >= 0) & (ages > 0)[:, None])
        ages = ages[rows]
        shifts = template.runs_before[template.section_of(slots[rows]), turns]
        for age, (sections, _) in enumerate(self.variables, FIRST_VARIABLE):
            is_set = template.runs_before[list(sections)][:, turns[ages == age]].any(0)
            shifts[ages == age] = age * is_set
        ages = ages - shifts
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
        """The newest source wins, where it can in all turns of its section. So choices recur."""
        template, sources = self.template, np.unique(keys[keys < VARIES])
        count = len(sources) + sum(map(len, self.choices.values()))
        if count > min(_MOST_CHOICES, 16 + 4 * len(template.code)):
            raise UnfitRunError
        choices, length = [], self.lengths[part : part + 1]
        is_open = (keys < VARIES) | (keys >= 0)
        ages, slots = age_and_slot(template, sources)
        for k in np.lexsort((-slots, ages)).tolist():
            turns, usual = keys == sources[k], template.present[template.section_of(slots[k])]
            if not ages[k] and np.array_equal(usual & is_open, turns):
                turns = usual
            choices.append(Choice(self._add_parts(sources[k : k + 1], length), turns))
            is_open &= ~turns
        if is_open.any():
            choices.append(Choice(self._add_parts(one_key(keys[None, is_open]), length), is_open))
            if self.keys[-1] == VARIES:
                self._add_moving(np.array([choices[-1].part]), keys[None])
        self.choices[part] = choices[::-1]

    def _check_tables(self) -> None:
        """A large array that many turns read, but not all, would be copied for each of them."""
        template, repeats = self.template, 0
        for part, starts in self.moving.items():
            if self.lengths[part] > _REPEATS:
                repeats += self.lengths[part] * (len(starts) - len(np.unique(starts)))
        if repeats > _FREE_REPEATS + _REPEATS * (template.bases[-1] - template.bases[0]):
            raise UnfitRunError
