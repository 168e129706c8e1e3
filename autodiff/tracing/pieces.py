"""Copies an array whose slots are irregular into adjacent slots, one regular piece at a time.

Unlike a gather, such copies are vectorised, need no table, and fuse with the loops around them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.tracing.layout import copy_array, is_regular, locate_slots
from autodiff.tracing.lifting import recording_of, slots_in
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import TracedArray

Piece = tuple[slice, ...]

_MOST_PIECES = 32


def _cuts(slots: np.ndarray, axis: int) -> list[int]:
    """The places along an axis where the step from one layer to the next is unlike those beside."""
    layers = np.moveaxis(slots, axis, 0).reshape(slots.shape[axis], -1)
    steps = layers[1:] - layers[:-1]
    repeats, continues = (steps[1:] == steps[:-1]).all(1), np.zeros(len(steps), bool)
    continues[1:] |= repeats
    continues[:-1] |= repeats
    return (np.flatnonzero(~continues) + 1).tolist()


def regular_pieces(slots: np.ndarray) -> list[Piece] | None:
    """A few regular boxes that make up the array, or None if none were found."""
    found, pending = [], [tuple(slice(0, length) for length in slots.shape)]
    while pending:
        piece = pending.pop()
        if is_regular(part := slots[piece]):
            found.append(piece)
            continue
        choices = [(axis, cuts) for axis in range(part.ndim) if (cuts := _cuts(part, axis))]
        if not choices:
            return None
        axis, cuts = min(choices, key=lambda choice: len(choice[1]))
        if len(found) + len(pending) + len(cuts) >= _MOST_PIECES:
            return None
        start, stop = piece[axis].start, piece[axis].stop
        bounds = [start, *(start + cut for cut in cuts), stop]
        pending += [
            (*piece[:axis], part, *piece[axis + 1 :]) for part in map(slice, bounds, bounds[1:])
        ]
    return found


def copied(recording: Recording, slots: np.ndarray, pieces: Iterable[Any]) -> np.ndarray:
    """New slots, row by row, with the numbers of these. The subscripts `pieces` cover them once."""
    with recording as builder:
        start = recording.reserve(slots.size)
        new = np.arange(start, start + slots.size).reshape(slots.shape)
        for piece in pieces:
            copy_array(builder, *(locate_slots(builder, each[piece]) for each in (new, slots)))
    return new


def stacked(arrays: Sequence[Any]) -> Any:
    """``np.stack(arrays, -1)`` for long arrays of doubles that broadcast. Each stays in one run."""
    recording = recording_of(arrays)
    assert recording is not None, "at least one array must be traced"
    slots = np.stack(np.broadcast_arrays(*(slots_in(recording, array) for array in arrays)))
    slots = copied(recording, slots, range(len(arrays)))
    return TracedArray(recording, np.moveaxis(slots, 0, -1).copy())
