"""What an array of slot numbers shows about how its values lie in memory."""

import math
from collections.abc import Iterable

import numpy as np


def as_stored(slots: np.ndarray, axes: Iterable[int]) -> list[int]:
    """These axes, from the one whose neighbours lie furthest apart."""

    def spacing(axis: int) -> float:
        if slots.shape[axis] == 1 or not slots.size:
            return math.inf
        return abs(slots.item(math.prod(slots.shape[axis + 1 :])) - slots.item(0))

    return sorted(axes, key=spacing, reverse=True)
