"""Finds all the runs of a tape that can become loops, trying again where one cannot."""

import contextlib
from collections.abc import Iterator

import numpy as np

from autodiff.rolling.kinds import Signatures
from autodiff.rolling.reads import UnfitRunError
from autodiff.rolling.repeats import FEWEST_TURNS, best_runs
from autodiff.rolling.variants import Template
from autodiff.rolling.wiring import Wiring

#: Each split of a run means another look at the rest of it. So few may come to nothing.
_MOST_SPLITS, _IDLE_SPLITS = 32, 3
#: Turns are grouped to save choices and gathers if that makes a body of at most so many of them,
#: and of at most so many instructions.
_LARGEST_GROUP, _LONGEST_GROUP = 6, 128


def _period(wiring: Wiring) -> int:
    """After how many turns it reads the same places again, apart from data; or else 1."""
    template = wiring.template
    most = min(_LARGEST_GROUP, _LONGEST_GROUP // len(template.code), template.turns // 16)
    if most < 2 or len(template.examples) > 1:
        return 1
    patterns = [starts for starts in wiring.moving.values() if starts[-1] < template.bases[0]]
    patterns += [choice.turns for choices in wiring.choices.values() for choice in choices]
    for period in range(1, most + 1):
        if all(np.array_equal(one[most + period :], one[most:-period]) for one in patterns):
            return period
    return 1


def _in_groups(template: Template, size: int) -> Wiring | None:
    """The run with so many of its turns in each turn, if they can share a body."""
    if 1 < size < template.turns // FEWEST_TURNS and len(template.examples) == 1:
        with contextlib.suppress(UnfitRunError):
            return Wiring(Template(template.signatures, template.cuts[::size].copy()))
    return None


def _wired(signatures: Signatures, cuts: np.ndarray, least: int) -> list[Wiring]:
    """The run, or those parts of it in which no turn reads what a far earlier one wrote."""
    found: list[Wiring] = []
    left, splits = [cuts], 0
    while left:
        cuts = left.pop()
        if len(cuts) <= FEWEST_TURNS or (splits and signatures.weight(*cuts[[0, -1]]) < least):
            continue
        template = Template(signatures, cuts)
        try:
            wiring = Wiring(template)
            found.append(_in_groups(template, _period(wiring)) or wiring)
        except UnfitRunError as unfit:
            if grouped := _in_groups(template, unfit.lag):
                found.append(grouped)
            elif unfit.turn and splits < min(_IDLE_SPLITS + len(found), _MOST_SPLITS):
                left, splits = [*left, cuts[unfit.turn :], cuts[: unfit.turn + 1]], splits + 1
    return found


def _gaps(start: int, stop: int, runs: list[np.ndarray]) -> Iterator[tuple[int, int]]:
    ends = [start, *sorted(int(end) for cuts in runs for end in cuts[[0, -1]]), stop]
    return zip(ends[::2], ends[1::2], strict=True)


def wired_runs(signatures: Signatures, least: int) -> list[Wiring]:
    """Those that weigh at least so much, in their order."""
    found, left = [], [(0, len(signatures.kinds), FEWEST_TURNS)]
    while left:
        start, stop, fewest = left.pop()
        runs, count = best_runs(signatures, start, stop, least, fewest)
        left += [(*gap, fewest) for gap in _gaps(start, stop, runs) if runs]
        for cuts in runs:
            found += (wired := _wired(signatures, cuts, least))
            # What could not be wired may still have inner loops that can.
            done = [wiring.template.cuts for wiring in wired]
            left += [(*gap, count + 1) for gap in _gaps(cuts.item(0), cuts.item(-1), done)]
    return sorted(found, key=lambda wiring: wiring.template.cuts[0])
