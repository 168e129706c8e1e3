"""Buffers: the stretches of a block that can be moved, since no operand reaches out of one."""

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.tape.footprint import size_of, span_of
from autodiff.tape.format import VIEWS
from autodiff.tape.operands import block_of, moved, offset_of

_INTEGERS = types.int64[::1]
_AT_ONCE = 1 << 16  # operands, so that a long tape needs no large temporary arrays


@kernel(types.int64(_INTEGERS, VIEWS, types.int64, _INTEGERS, _INTEGERS))
def _fill_spans(
    operands: np.ndarray, views: np.ndarray, block: int, lows: np.ndarray, highs: np.ndarray
) -> int:
    count = 0
    for operand in operands:
        if block_of(operand) == block and size_of(views, operand):
            lows[count], highs[count] = span_of(views, operand)
            count += 1
    return count


class Buffers:
    """Those that a flat array of operands has in one block, in the order of their slots."""

    def __init__(
        self, operands: np.ndarray, views: np.ndarray, block: int, *, joined: bool = False
    ) -> None:
        """If they are `joined`, those with no gap between them count as one."""
        spans = np.empty((2, len(operands)), np.int64)
        lows, highs = spans[:, : _fill_spans(operands, views, block, *spans)]
        lows.sort()
        highs.sort()
        # Where as many spans have ended as have begun, a buffer ends.
        is_edge = np.ones(len(lows) + 1, bool)
        is_edge[1:-1] = (np.less if joined else np.less_equal)(highs[:-1], lows[1:])
        self._block = block
        self.starts = lows[is_edge[:-1]]
        self.sizes = highs[is_edge[1:]] - self.starts

    def numbers(self, operands: np.ndarray) -> np.ndarray:
        """The buffer that each operand is in, or -1 for one in another block."""
        found = np.searchsorted(self.starts, offset_of(operands), "right") - 1
        return np.where(block_of(operands) == self._block, found, -1)

    def move(self, operands: np.ndarray, starts: np.ndarray) -> None:
        """Change operands in place, for buffers that now begin at these offsets."""
        distances = np.append(starts - self.starts, 0)
        for k in range(0, len(operands), _AT_ONCE):
            some = operands[k : k + _AT_ONCE]
            some[...] = moved(some, distances[self.numbers(some)])
