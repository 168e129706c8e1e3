"""The loops that carry tangents through a loop, and cotangents back through it.

Both compute each turn's values again. The first needs nothing stored for that, and the second only
the states that it reads.
"""

from collections.abc import Callable, Mapping

import numpy as np

from autodiff.loops.activity import OneTurn
from autodiff.loops.lanes import Lanes
from autodiff.passes.transpose import transpose
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.loop import Feed
from autodiff.tape.operands import Operand
from autodiff.tape.tape import Loop, Tape

#: The source and the start of each feed of tangents, by the number that it belongs to.
Sources = Mapping[int, tuple[int | np.ndarray, int]]
#: A loose loop, and the number of its output for each number of the original.
Sweep = tuple[Loop, dict[int, int]]
#: Only what shrinks by less than half in each turn gets stuck, and that takes so many to underflow.
_TURNS_TO_DIE_AWAY = 1000


def _feeder(
    feed_like: Callable[[Feed], Operand], sources: Sources, lanes: int
) -> Callable[[int, int, bool], Operand]:
    def feed(k: int, size: int, moves: bool) -> Operand:
        source, start = sources[k] if k in sources else (np.zeros(size * lanes), 0)
        return feed_like(Feed(0, source, start, size * lanes, moves))

    return feed


def _passed_on(body: Builder, loop: Loop, derivative: Operand, size: int) -> Operand:
    """A derivative for the next turn. One that dies away has to reach zero, or it would be slow."""
    if loop.turns < _TURNS_TO_DIE_AWAY:
        return derivative
    new = body.allocate(size)
    body.emit(OPCODE["unless_spent"], body.vector(new, size), body.vector(derivative, size))
    return new


def forward_loop(turn: OneTurn, linear: Tape, lanes: int, sources: Sources) -> Sweep:
    """From the tangents of feeds to those of outputs. `linear` is the turn's tape, linearised.

    Its states begin with the original's, and so do its rows.
    """
    loop, draft = turn.loop, turn.draft(linear, backwards=turn.loop.backwards)
    tangents, feed = Lanes(draft.body, linear, lanes), _feeder(draft.feed_like, sources, lanes)
    states, rows, feeds = turn.states(), turn.ends[loop.states :], {}
    for k, start in turn.inputs.items():
        size = loop.feeds[k].size
        feeds[k] = feed(k, size, loop.feeds[k].moves)
        draft.body.copy(tangents.of(start), feeds[k], size * lanes)
    tangents.write()
    for k, own in feeds.items():
        if k < loop.states:
            end, size = turn.ends[k]
            states.append((own, _passed_on(draft.body, loop, tangents.of(end), size * lanes)))
    carried = [k for k in turn.values if k < loop.states]
    numbers = {k: loop.states + place for place, k in enumerate(carried)}
    for k in turn.values.keys() - numbers.keys():
        numbers[k] = len(states) + len(rows)
        rows.append((tangents.of(turn.ends[k][0]), turn.ends[k][1] * lanes))
    return draft.finish(states, rows), numbers


def backward_loop(turn: OneTurn, linear: Tape, lanes: int, sources: Sources) -> Sweep:
    """From the cotangents of outputs to those of feeds.

    The original's states are now feeds that move, and have yet to be given their places.
    """
    loop, draft = turn.loop, turn.draft(linear, backwards=not turn.loop.backwards)
    body, feed = draft.body, _feeder(draft.feed_like, sources, lanes)
    cotangents, carried = Lanes(body, transpose(linear), lanes), {}
    for k, start in turn.values.items():
        size = turn.ends[k][1]
        carried[k] = feed(k, size, k >= loop.states)
        body.copy(cotangents.of(start), carried[k], size * lanes)
    cotangents.write()
    states, rows = {}, {}
    for k, start in turn.inputs.items():
        made, size = cotangents.of(start), loop.feeds[k].size * lanes
        if k < loop.states:
            states[k] = carried[k], _passed_on(body, loop, made, size)
        elif loop.feeds[k].moves:
            rows[k] = made, size
        else:
            states[k] = total, new = draft.feed(np.zeros(size), size), body.allocate(size)
            body.emit(OPCODE["add"], *(body.vector(one, size) for one in (new, total, made)))
    numbers = {k: place for place, k in enumerate((*states, *rows))}
    return draft.finish([*states.values()], [*rows.values()]), numbers
