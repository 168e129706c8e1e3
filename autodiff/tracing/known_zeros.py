"""Which slots hold zero at every x, and so whether a matrix is triangular by construction."""

import functools
from typing import Any

import numpy as np

from autodiff.tape.operands import LITERALS, WORK, block_of, offset_of
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import Tracer


class _WrittenZeros:
    """Marks the work slots that an instruction always fills with zero."""

    def __init__(self) -> None:
        self.marks = np.zeros(0, bool)


def note_zeros(array: Tracer, mask: np.ndarray) -> None:
    """Remember that a stack of computed matrices is always zero where `mask` is true."""
    with array.recording as builder:
        known = array.recording.attach(_WrittenZeros())
        if len(known.marks) < builder.size:
            known.marks, old = np.zeros(2 * builder.size, bool), known.marks
            known.marks[: len(old)] = old
        known.marks[array.slots[..., mask]] = True


def are_written_zeros(recording: Recording, slots: np.ndarray) -> bool:
    """Whether `note_zeros` has been told of them all."""
    known = recording.attached(_WrittenZeros)
    return known is not None and bool((slots < len(known.marks)).all() and known.marks[slots].all())


def _are_zeros(recording: Recording, slots: np.ndarray) -> bool:
    blocks = block_of(slots)
    with recording as builder:
        for block in np.unique(blocks).tolist():
            offsets, data = offset_of(slots[blocks == block]), builder.blocks[block]
            if block == WORK:
                zeros = are_written_zeros(recording, offsets)
            elif block == LITERALS:
                zeros = not np.frombuffer(builder.literals)[offsets].any()
            else:  # live data has only a length here
                zeros = isinstance(data, np.ndarray) and not data[offsets].any()
            if not zeros:
                return False
    return True


def constant_zeros(array: Any) -> np.ndarray:
    """Which entries of a plain or traced array are the constant zero."""
    if not isinstance(array, Tracer):
        return np.asarray(array == 0)
    slots, zeros = array.slots.ravel(), np.zeros(array.size, bool)
    blocks = block_of(slots)
    with array.recording as builder:
        for block in np.flatnonzero(np.bincount(blocks)).tolist():
            data = (
                np.array(builder.literals).view(float)
                if block == LITERALS
                else builder.blocks[block]
            )
            if isinstance(data, np.ndarray):  # work and live data have only a length here
                zeros[blocks == block] = data[offset_of(slots[blocks == block])] == 0
    return zeros.reshape(array.shape)


@functools.lru_cache(maxsize=16)
def above_diagonal(order: int) -> np.ndarray:
    return ~np.tri(order, dtype=bool)


def is_lower_triangular(a: Any) -> bool:
    """Whether square matrices, plain or traced, are zero above the diagonal whatever x is."""
    above = above_diagonal(a.shape[-1])
    if not isinstance(a, Tracer):
        return not a[..., above].any()
    corner = a.slots.item(a.shape[-1] - 1)
    is_computed = len(above) > 1 and block_of(corner) == WORK
    known = a.recording.attached(_WrittenZeros)
    if is_computed and not (known and corner < len(known.marks) and known.marks[corner]):
        return False  # which settles it for most matrices, at little cost
    return _are_zeros(a.recording, a.slots[..., above])
