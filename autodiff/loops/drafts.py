"""Writes the body of a new loop."""

from collections.abc import Sequence

import numpy as np

from autodiff.tape.builder import Builder
from autodiff.tape.loop import OUTSIDE, Feed
from autodiff.tape.operands import WORK, ZERO, Operand, address, block_of, first_slot
from autodiff.tape.tape import Loop, Tape


class Draft:
    """A loose loop in the making. Its instructions are written with `body`."""

    def __init__(
        self,
        turns: int,
        *,
        backwards: bool = False,
        after: Tape | None = None,
        feeds: Sequence[Feed] = (),
    ) -> None:
        """If it comes `after` another body, that one's operands and `feeds` keep their meaning."""
        self.body = Builder.after(after) if after else Builder()
        self._turns, self._backwards, self._nested = turns, backwards, bool(after and after.nested)
        self._feeds = {address(feed.block, 0): feed for feed in feeds}

    def feed(self, source: int | np.ndarray, size: int, *, moves: bool = False) -> Operand:
        """The body's address for so many slots from an address outside, or from constants."""
        if isinstance(source, np.ndarray):
            return self.feed_like(Feed(0, source, 0, size, moves))
        return self.feed_like(Feed(0, OUTSIDE, source, size, moves))

    def feed_like(self, feed: Feed) -> Operand:
        """The same, for what a feed of another loose loop reads."""
        block = self.body.add_block(feed.size)
        self._feeds[address(block, 0)] = feed._replace(block=block)
        return address(block, 0)

    def _output(self, start: Operand, size: int) -> Operand:
        if block_of(start) != WORK:
            source, start = start, self.body.allocate(size)
            self.body.copy(start, source, size)
        return self.body.vector(start, size)

    def finish(
        self, states: Sequence[tuple[Operand, Operand]], rows: Sequence[tuple[Operand, int]] = ()
    ) -> Loop:
        """The loop, with a result for each state and then for each row.

        A state is a feed that does not move, and the address of what it holds in the next turn.
        A row is an address and a size.
        """
        feeds = [self._feeds.pop(feed) for feed, _ in states]
        ends = [(new, feed.size) for (_, new), feed in zip(states, feeds, strict=True)]
        outputs = tuple(self._output(*end) for end in (*ends, *rows))
        body = self.body.finish(self.body.vector(0, 0), ZERO, self._nested)._replace(
            outputs=outputs
        )
        feeds += self._feeds.values()
        return Loop(self._turns, body, tuple(feeds), len(states), len(states), self._backwards)


def with_states_kept(loop: Loop, states: Sequence[int]) -> tuple[Loop, dict[int, int]]:
    """A loose loop with more rows, which hold these states as each turn finds them.

    The number of each one's row comes with it.
    """
    body = loop.body
    draft = Draft(loop.turns, backwards=loop.backwards, after=body, feeds=loop.feeds)
    draft.body.extend(body.code)
    feeds = [(address(feed.block, 0), feed.size) for feed in loop.feeds[: loop.states]]
    ends = [(first_slot(output), body.length(output)) for output in body.outputs]
    carried = [(feed, new) for (feed, _), (new, _) in zip(feeds, ends, strict=False)]
    keeping = draft.finish(carried, [*ends[loop.states :], *(feeds[k] for k in states)])
    return keeping, {k: number for number, k in enumerate(states, len(ends))}
