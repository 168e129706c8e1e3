"""Makes an operand again from slots that have moved apart."""

from collections.abc import Sequence

import numpy as np

from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY
from autodiff.tape.opcodes import is_rule
from autodiff.tape.operands import MAX_SLOTS, Operand, block_of, moved, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, Strided, packed, slots_of
from autodiff.tape.tape import Tape
from autodiff.tracing.layout import adjacent, copy_array, is_regular, locate_slots, vector_operand


def core_of(array: Strided) -> Strided:
    """An array that has each slot of this one once. If rows overlap, that is its whole span."""
    shape = tuple(n if stride else 1 for n, stride in zip(array.shape, array.strides, strict=True))
    core, span = array._replace(shape=shape), array.span
    if core.visits_once():
        return core
    return packed(moved(array.address, span.start - array.offset), (1, len(span)))


def distances_in(array: Strided) -> np.ndarray:
    """How far each slot of its core is from its first."""
    return slots_of(core_of(array)).ravel() - array.address


def new_like(builder: Builder, array: Strided) -> Strided:
    """New slots with the same strides."""
    span = array.span
    return array._replace(address=moved(builder.allocate(len(span)), array.offset - span.start))


def _narrowest(core: Strided) -> Shape:
    """The least strides with the same order and signs, and with gaps where these have gaps.

    Kernels choose their loops by those, so the order of a product's sums stays as it is.
    """
    strides, old, new = [0] * len(core.shape), 1, 1
    for axis in sorted(range(len(strides)), key=lambda axis: abs(core.strides[axis])):
        if stride := core.strides[axis]:
            new += abs(stride) != old
            strides[axis] = new if stride > 0 else -new
            old, new = abs(stride) * core.shape[axis], new * core.shape[axis]
    return tuple(strides)


class Assembler:
    """Writes with a builder whose work slots are in *zones*, each of which ends at a bound.

    An operand must stay within one zone. What lies between two may not be written yet, or may be
    the slots of a run, which are to be dropped. New slots are in the last zone.
    """

    def __init__(self, builder: Builder, bounds: Sequence[int]) -> None:
        self.builder, self._bounds = builder, np.array([*bounds, MAX_SLOTS])

    def _in_one_zone(self, slots: np.ndarray) -> np.ndarray:
        builder, last = self.builder, len(self._bounds) - 1
        zones = np.searchsorted(self._bounds, slots, "right")
        used = np.flatnonzero(np.bincount(zones.ravel())[: last + 1])
        if len(used) > 1:
            slots = slots.copy()
            for zone in used[used < last]:
                distinct, which = np.unique(slots[zones == zone], return_inverse=True)
                source, start = vector_operand(builder, distinct), builder.allocate(len(distinct))
                builder.emit(COPY, builder.vector(start, len(distinct)), source)
                slots[zones == zone] = start + which
        return slots

    def in_a_row(self, slots: np.ndarray) -> Operand:
        """The address from which these slots lie side by side, row by row."""
        builder, slots = self.builder, self._in_one_zone(np.array(slots, order="C", ndmin=2))
        if not is_regular(slots):
            return adjacent(builder, slots)
        source = locate_slots(builder, slots)
        if source == packed(source.address, slots.shape):
            return source.address
        copy_array(builder, copy := packed(builder.allocate(slots.size), slots.shape), source)
        return copy.address

    def operand(self, slots: np.ndarray, model: Strided, op: int) -> Operand:
        """What `op` can read in place of `model`, the slots of whose core are now these."""
        builder, core = self.builder, core_of(model)
        if core.strides != model.strides:
            start = moved(self.in_a_row(slots), model.address - core.address)
            return builder.array(model._replace(address=start))
        found = locate_slots(builder, self._in_one_zone(slots).reshape(core.shape))
        if not (is_rule(op) or op in (Op.AXPY, Op.GATHER, Op.GUARD)):
            strides = _narrowest(core)
            if not found.visits_once() or _narrowest(found) != strides:
                source, found = found, new_like(builder, core._replace(strides=strides))
                copy_array(builder, found, source)
        return builder.array(found._replace(shape=model.shape))


def are_constants(tape: Tape, addresses: np.ndarray) -> np.ndarray:
    return np.array([isinstance(block, np.ndarray) for block in tape.blocks])[block_of(addresses)]


def constants_at(tape: Tape, addresses: np.ndarray) -> np.ndarray:
    """Their numbers, as a vector."""
    addresses = addresses.ravel()
    blocks, numbers = block_of(addresses), np.empty(len(addresses))
    if blocks.min() == blocks.max():
        return np.asarray(tape.blocks[blocks[0]])[offset_of(addresses)]
    order = np.argsort(blocks, kind="stable")
    for some in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        numbers[some] = np.asarray(tape.blocks[blocks[some[0]]])[offset_of(addresses[some])]
    return numbers
