"""Fills in a matrix with few entries, by picking each from the place where a replay leaves it.

An entry is either a partial of one *colour*, which is a direction that stands for many columns, or
a sum of *weights*, which are ordinary values. `autodiff.sparsity` works out which.
"""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.structs import dtype_of
from autodiff.native.compile import helper
from autodiff.native.memory import (
    address_in_memory,
    bytes_at,
    floats_at,
    integers_at,
    ints_at,
    struct_viewer,
)
from autodiff.tape.operands import offset_of
from autodiff.tape.tape import Tape

#: A place in the result, and the weight, or the slope and the colour, that is added to it.
PICK = np.dtype([("place", np.int64), ("source", np.uint32), ("colour", np.uint32)], align=True)
NO_PICKS = np.empty(0, PICK)
_PICK_BYTES, _pick_at = PICK.itemsize, struct_viewer(PICK)


class Picks(NamedTuple):
    """How a flat result is put together. The weights are the last output of the tape."""

    size: int
    #: What the caller needs to make a matrix of the result, or None if it is the full matrix.
    pattern: Hashable
    #: For each of the result's first places, the number of a weight. The other places begin at 0.
    leading: np.ndarray = np.empty(0, np.uint32)
    weights: np.ndarray = NO_PICKS
    partials: np.ndarray = NO_PICKS


class PicksStruct(NamedTuple):
    size: int
    weights_at: int  # among the work slots
    leading: int
    leading_count: int
    weights: int
    weight_count: int
    partials: int  # in the order of their sweeps
    starts: int  # for each sweep its first among those, and then their number


_picks_at = struct_viewer(dtype_of(PicksStruct))


def linked_picks(picks: Picks, tape: Tape, chunk: int) -> list[np.ndarray]:
    """A `PicksStruct`, and then the memory that it points to. Kernels check nothing themselves."""
    size, _, leading, weights, partials = picks
    colours, weight_count = tape.length(tape.seeds), tape.length(tape.outputs[-1])
    bounds = [
        (leading, weight_count), (weights["source"], weight_count), (weights["place"], size),
        (partials["source"], tape.length(tape.slopes)), (partials["colour"], colours),
        (partials["place"], size),
    ]  # fmt: skip
    if len(leading) > size or any(len(a) and (a.min() < 0 or a.max() >= end) for a, end in bounds):
        raise AssertionError("autodiff picks an entry from outside its tape, which is a bug.")
    sweeps = partials["colour"] // chunk
    partials = partials[np.argsort(sweeps, kind="stable")] if colours > chunk else partials
    starts = np.append(0, np.bincount(sweeps, minlength=math.ceil(colours / chunk)).cumsum())
    struct = PicksStruct(
        size, offset_of(tape.outputs[-1]), address_in_memory(leading), len(leading),
        address_in_memory(weights), len(weights), *map(address_in_memory, (partials, starts)),
    )  # fmt: skip
    return [np.array(struct), leading, weights, partials, starts]


@helper
def _pick_weights(picks: Any, work: int, result: int) -> bool:
    weights, entries = floats_at(work + DOUBLE * picks.weights_at), floats_at(result)
    leading, count, found = ints_at(picks.leading), picks.leading_count, False
    for k in range(count):
        number = weights[np.uint32(leading[k])]
        entries[k] = number + 0.0  # never -0.0
        found |= number != number
    fill(result + DOUBLE * count, picks.size - count, 0.0)
    for k in range(picks.weight_count):
        pick = _pick_at(picks.weights + _PICK_BYTES * k)
        number = entries[pick.place] + weights[pick.source]
        entries[pick.place] = number
        found |= number != number
    return found


@helper
def pick_entries(program: Any, frame: int, first: int, result: int) -> bool:
    """Store what the sweep from the colour `first` gives, and tell whether any of it is NaN.

    The first sweep also sets every other place of the result.
    """
    picks, width, entries = _picks_at(program.picks), program.width, floats_at(result)
    found = first == 0 and _pick_weights(picks, frame + program.work_offset, result)
    flags = bytes_at(frame + program.flag_offset + program.slopes)
    partials = floats_at(frame + program.tangent_offset + DOUBLE * (width * program.slopes - first))
    starts, table = integers_at(picks.starts + DOUBLE * (first // program.chunk)), picks.partials
    for k in range(starts[0], starts[1]):
        pick = _pick_at(table + _PICK_BYTES * k)
        if flags[pick.source]:
            number = partials[width * np.int64(pick.source) + np.int64(pick.colour)]
            entries[pick.place] = number + 0.0
            found |= number != number
    return found
