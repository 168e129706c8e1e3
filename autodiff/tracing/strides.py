"""What an array of slot numbers shows about how its values lie in memory."""

import math
from collections.abc import Iterable

import numpy as np

from autodiff.tape.operands import block_of


def is_regular(slots: np.ndarray) -> bool:
    """Whether an array that is not empty has one stride for each axis, and so is read in place."""
    in_one_block = block_of(slots.min()) == block_of(slots.max())
    while in_one_block and slots.ndim:
        steps = slots[1:] - slots[:-1]
        if steps.size and (steps != steps.item(0)).any():
            return False
        slots = slots[0]
    return bool(in_one_block)


def as_stored(slots: np.ndarray, axes: Iterable[int]) -> list[int]:
    """These axes, from the one whose neighbours lie furthest apart."""

    def spacing(axis: int) -> float:
        if slots.shape[axis] == 1 or not slots.size:
            return math.inf
        return abs(slots.item(math.prod(slots.shape[axis + 1 :])) - slots.item(0))

    return sorted(axes, key=spacing, reverse=True)
