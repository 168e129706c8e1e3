"""Finds the runs of a tape: series of turns that are nearly alike.

Turns begin at an *anchor*, a kind of instruction that occurs once in each. Kinds that occur equally
often probably belong to one loop, so one of each count is tried, from the outermost loop inwards.
"""

from typing import NamedTuple

import numpy as np

from autodiff.rolling.kinds import Signatures
from autodiff.rolling.variants import Merged, merged_with

FEWEST_TURNS = 4
_MOST_ANCHORS, _MOST_VARIANTS, _LONGEST_MERGED, _LONGEST_PERIOD = 16, 64, 4096, 12
#: A merged body may cost so many times as much as the mean of its turns.
_MOST_WASTE = 3
#: A variant that comes up no more often than this ends a run, and does not slow all its turns.
_RARE = 2
#: An outer loop is preferred if it scores this share of what an inner one does.
_NEARLY = 0.9
_CHOICE_COST = 8.0  # nanoseconds, for the operands that each further variant makes differ


class _Finding(NamedTuple):
    score: float
    runs: list[np.ndarray]  # the cuts of each


class _Candidate:
    """The turns between some cuts. A variant is known by its first turn."""

    def __init__(self, signatures: Signatures, cuts: np.ndarray) -> None:
        self.signatures, self.cuts, self.twins = signatures, cuts, signatures.twins(cuts)
        self._counts = np.bincount(self.twins)

    def period(self) -> int:
        """After how many turns the variants mostly repeat, or else 1."""
        twins = self.twins
        for period in range(1, min(_LONGEST_PERIOD, len(twins) // FEWEST_TURNS) + 1):
            if np.count_nonzero(twins[period:] != twins[:-period]) <= len(twins) // 16:
                return period
        return 1

    def _kinds(self, variant: int) -> np.ndarray:
        return self.signatures.kinds[self.cuts[variant] : self.cuts[variant + 1]]

    def _atoms(self, variant: int) -> list[tuple[int, ...]]:
        return self.signatures.atoms(self.cuts[variant], self.cuts[variant + 1])

    def _chosen_variants(self) -> tuple[list[int], float]:
        """Those to merge, and the share of the body's time that a turn needs on average."""
        counts, costs, lengths = self._counts, self.signatures.costs, np.diff(self.cuts)
        streaks = np.bincount(self.twins[np.diff(self.twins, prepend=-1) != 0])
        variants = np.flatnonzero(counts)
        repeated = (counts[variants] - 1) * lengths[variants]
        chosen: list[int] = []
        body: Merged = []
        useful, turns, share = 0.0, 0, 0.0
        for variant in variants[np.argsort(-repeated, kind="stable")][:_MOST_VARIANTS].tolist():
            whole = own = costs[self._kinds(variant)].sum()
            is_rare = streaks[variant] <= _RARE
            if own == np.inf or (len(chosen) == 1 and is_rare):
                continue
            if chosen:
                if lengths[[variant, *chosen]].max() > _LONGEST_MERGED:
                    continue
                body = body or merged_with([], self._atoms(chosen[0]), chosen[0])
                longer = merged_with(body, self._atoms(variant), variant)
                whole = costs[[kind for atom, _ in longer for kind in atom]].sum()
                mean = (useful + own * counts[variant]) / (turns + counts[variant])
                if whole > _MOST_WASTE * mean or (is_rare and len(longer) > len(body)):
                    continue
                body = longer
            useful, turns = useful + own * counts[variant], turns + counts[variant]
            share = useful / turns / (whole + _CHOICE_COST * len(chosen))
            chosen.append(variant)
        return chosen, share

    def _with_last_turn(self, cuts: np.ndarray, stop: int, variants: list[int]) -> np.ndarray:
        """No anchor marks the end of a loop's last turn, so that is found by its kinds."""
        after = self.signatures.kinds[cuts[-1] : stop]
        for kinds in sorted(map(self._kinds, variants), key=len, reverse=True):
            end = cuts[-1] + len(kinds)
            if np.array_equal(after[: len(kinds)], kinds) and self.signatures.bases[end] >= 0:
                return np.append(cuts, end)
        return cuts

    def runs(self, stop: int, least: int) -> _Finding:
        """Those that weigh at least so much. None goes beyond `stop`."""
        variants, share = self._chosen_variants()
        weights = np.zeros(len(self._counts), np.int64)
        weights[variants] = [self.signatures.weights[self._kinds(one)].sum() for one in variants]
        each, body = weights[self.twins], weights.max()
        before = np.append(0, np.cumsum(each))
        bounds = np.flatnonzero(np.diff(each > 0, prepend=False, append=False)).reshape(-1, 2)
        is_long = np.diff(bounds) >= FEWEST_TURNS - 1
        common = [one for one in variants if self._counts[one] > _RARE]
        runs, score = [], float(body)
        for first, end in bounds[(is_long & (np.diff(before[bounds]) + body >= least))[:, 0]]:
            usual = first + np.flatnonzero(self._counts[self.twins[first:end]] > _RARE)
            if not len(usual):
                continue
            cuts = self.cuts[usual[0] : usual[-1] + 2]
            limit = self.cuts[end + 1] if end + 1 < len(self.cuts) else stop
            cuts = self._with_last_turn(cuts, limit, common)
            weight = (before[end] - before[first]) / (end - first) * (len(cuts) - 1)
            if len(cuts) > FEWEST_TURNS and weight >= least:
                runs.append(cuts)
                score += share * weight - body
        return _Finding(score if runs else 0.0, runs)


def _anchors(signatures: Signatures, counts: np.ndarray, fewest: int) -> list[int]:
    """From the rarest. Among very many, those in between the rare and the common are left out."""
    kinds = np.flatnonzero(signatures.begins_atom & (counts >= fewest))
    anchors = kinds[np.unique(counts[kinds], return_index=True)[1]].tolist()
    del anchors[_MOST_ANCHORS // 2 : -_MOST_ANCHORS // 2]
    return anchors


def best_runs(
    signatures: Signatures, start: int, stop: int, least: int, fewest: int
) -> tuple[list[np.ndarray], int]:
    """The cuts of each run that the best anchor gives, and how often that anchor occurs.

    A run weighs `least` or more, and an anchor occurs `fewest` times or more.
    """
    counts = signatures.counts(start, stop)
    best, count, weight = _Finding(0.0, []), 0, counts @ signatures.weights
    for anchor in _anchors(signatures, counts, fewest) if weight >= least else ():
        cuts = start + np.flatnonzero(signatures.kinds[start:stop] == anchor)
        tried = [_Candidate(signatures, signatures.moved_back(cuts, start))]
        if (period := tried[0].period()) > 1:  # the anchor occurs several times in each true turn
            tried.insert(
                0, _Candidate(signatures, signatures.moved_back(cuts[::period].copy(), start))
            )
        for turns in tried:
            if _NEARLY * (found := turns.runs(stop, least)).score > best.score:
                best, count = found, len(cuts)
        if best.score >= _NEARLY * weight:
            break
    return best.runs, count
