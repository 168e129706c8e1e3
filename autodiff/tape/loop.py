"""What a loop reads. `autodiff.tape.tape.Loop` has the rest, since it holds a tape itself."""

from typing import NamedTuple

import numpy as np

#: The sources of feeds: an operand of the LOOP instruction, or else, for a loop that has no
#: instruction yet and is *loose*, the tape around it. Then a feed's start is an address.
FROM_A, FROM_B, FROM_C, OUTSIDE = range(4)


class Feed(NamedTuple):
    """What one live block of a loop's body holds: adjacent slots of a source."""

    block: int
    #: One of those above, or a vector of constants.
    source: int | np.ndarray
    start: int
    size: int
    #: Whether each turn has slots of its own, which follow those of the turn before.
    moves: bool = False

    @property
    def is_constant(self) -> bool:
        return isinstance(self.source, np.ndarray)

    def extent(self, turns: int) -> int:
        """How many slots it takes in all."""
        return self.size * (turns if self.moves else 1)
