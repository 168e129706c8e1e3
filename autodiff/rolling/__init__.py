"""Finds the loops in a recorded tape.

`repeats` finds runs of turns that are nearly alike, and `variants` merges each run into one body.
`wiring` works out what that body reads, `relocation` what is read of it, and `rewriting` and
`bodies` write the new tape. Each body is then searched in the same way.
"""

from collections.abc import Iterator

import numpy as np

from autodiff.rolling.repeats import FEWEST_TURNS, runs_in
from autodiff.rolling.rewriting import with_loops
from autodiff.rolling.signatures import ARRAY_WEIGHT, Signatures
from autodiff.rolling.variants import Template
from autodiff.rolling.wiring import UnfitRunError, Wiring
from autodiff.tape.buffers import Buffers
from autodiff.tape.format import operands
from autodiff.tape.operands import WORK
from autodiff.tape.tape import Tape

#: A run of fewer scalar instructions compiles quickly as it is.
_SHORTEST_RUN = 1000
_MOST_ATTEMPTS = 8  # for one run


def _wired(signatures: Signatures, cuts: np.ndarray, least: int) -> Iterator[Wiring]:
    """The run, or those parts of it in which no turn reads what a far earlier one wrote."""
    left = [cuts]
    for attempt in range(_MOST_ATTEMPTS):
        if not left:
            return
        cuts = left.pop()
        if len(cuts) <= FEWEST_TURNS or (attempt and signatures.weight(*cuts[[0, -1]]) < least):
            continue
        template = Template(signatures, cuts)
        try:
            yield Wiring(template)
        except UnfitRunError as unfit:
            if 0 < FEWEST_TURNS * unfit.lag < len(cuts) and len(template.examples) == 1:
                left.append(cuts[:: unfit.lag].copy())
            elif unfit.turn:
                left += [cuts[unfit.turn :], cuts[: unfit.turn + 1]]


def _in_order_of_use(body: Tape) -> Tape:
    """The same, with slots numbered as a recording would, so that it can be cut."""
    everything = np.append(operands(body.code), body.outputs)
    buffers = Buffers(everything, body.views, WORK)
    numbers, firsts = np.unique(buffers.numbers(everything), return_index=True)
    order = np.argsort(firsts[numbers >= 0])
    starts = np.empty_like(buffers.starts)
    starts[order] = np.cumsum(buffers.sizes[order]) - buffers.sizes[order]
    buffers.move(everything, starts)
    code, (used, outputs) = body.code.copy(), np.split(everything, [-len(body.outputs)])
    operands(code)[:] = used.reshape(-1, 4)
    return body._replace(code=code, outputs=tuple(outputs.tolist()), size=int(buffers.sizes.sum()))


def _is_short(tape: Tape, least: int) -> bool:
    return len(tape.code) < max(least // ARRAY_WEIGHT, FEWEST_TURNS)


def rolled(tape: Tape, least: int = _SHORTEST_RUN) -> Tape:
    """The tape with a loop for each run that weighs as much as `least` scalar instructions.

    At any point, its values have the same bits, and its guards hold if the flat ones do.
    """

    def roll_body(body: Tape) -> Tape:
        return body if _is_short(body, least) else rolled(_in_order_of_use(body), least)

    if _is_short(tape, least):
        return tape
    signatures = Signatures(tape)
    runs = [run for cuts in runs_in(signatures, least) for run in _wired(signatures, cuts, least)]
    runs.sort(key=lambda run: run.template.cuts[0])
    return with_loops(tape, runs, roll_body) if runs else tape
