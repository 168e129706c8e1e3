"""Finds the loops in a recorded tape.

`search` has `repeats` find runs of turns that are nearly alike, `variants` merge each run into one
body, and `wiring` work out what that body reads. `relocation` tells what later code reads of it,
and `rewriting` and `bodies` write the new tape. Each body is then searched in the same way.
"""

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.rolling.kinds import ARRAY_WEIGHT, Signatures
from autodiff.rolling.repeats import FEWEST_TURNS
from autodiff.rolling.rewriting import with_loops
from autodiff.rolling.search import wired_runs
from autodiff.tape.buffers import Buffers
from autodiff.tape.format import operands
from autodiff.tape.operands import WORK, is_scalar
from autodiff.tape.tape import Tape

#: A run of fewer scalar instructions compiles quickly as it is.
_SHORTEST_RUN = 1000
#: With its derivative, a tape of so many compiles in about a second. As a loop it takes a tenth of
#: that, and then runs about a fifth slower.
_LONGEST_FLAT = 4000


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


def is_worth_rolling(tape: Tape) -> bool:
    """A short tape of scalars is quicker as it is, since it computes nothing twice."""
    if len(tape.code) >= _LONGEST_FLAT:
        return True
    on_arrays = int(np.count_nonzero(~is_scalar(operands(tape.code)).all(axis=1)))
    return on_arrays * ARRAY_WEIGHT >= _SHORTEST_RUN


def rolled(tape: Tape, least: int = _SHORTEST_RUN) -> Tape:
    """The tape with a loop for each run that weighs as much as `least` scalar instructions.

    At any point, its values have the same bits, and its guards hold if the flat ones do.
    """

    def roll_body(body: Tape) -> Tape:
        return body if _is_short(body, least) else rolled(_in_order_of_use(body), least)

    if _is_short(tape, least):
        return tape
    runs = wired_runs(Signatures(tape), least)
    try:
        return with_loops(tape, runs, roll_body) if runs else tape
    except TapeLimitError:  # it has no room for more blocks, views or slots
        return tape
