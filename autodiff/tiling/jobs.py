"""Instructions as tiling sees them: the buffers that they use, and the axes that can be cut."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from autodiff.tape.buffers import Buffers
from autodiff.tape.format import (
    LARGE_ORDER,
    ON_THE_LEFT,
    TRANSPOSED,
    Instruction,
    instructions,
    operands,
)
from autodiff.tape.opcodes import ENTRIES, IN_PLACE, IS_LINEAR, TRANSPOSES_BY_FLAG, is_rule
from autodiff.tape.operands import POINT, WORK, address, offset_of, placed_at
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape

#: In place of the number of a buffer, for an operand outside the work block.
ELSEWHERE = -1


class Sizes(NamedTuple):
    """In slots. They are the same on every machine, since the order of some sums follows them."""

    tile: int = 1 << 15  # all that one turn touches, which is to stay in a level 2 cache
    array: int = 1 << 13  # an instruction with an operand this large is worth cutting
    row: int = 64  # the shortest piece to cut from its rows, and twice that of a product's side


class Axis(NamedTuple):
    length: int
    #: For each operand, which of its own axes this is, counted from the end; or 0 if it has none.
    places: tuple[int, ...]
    is_summed: bool  # whether all of its entries go to one entry of the result


@dataclasses.dataclass(eq=False)
class Job:
    index: int  # of its instruction
    step: Instruction
    arrays: list[Strided]  # out, a, b and c
    buffers: list[int]  # that they are in
    is_exact: bool  # whether its result has to keep every bit

    @property
    def size(self) -> int:
        return max(array.size for array in self.arrays)

    @property
    def adds(self) -> bool:
        return bool(IS_LINEAR[self.step.op] and not IN_PLACE[self.step.op])

    def sums_lanes(self, axis: Axis) -> bool:
        """Whether it adds up rows, which this axis runs along."""
        return self.step.op == Op.AXPY and axis.is_summed and min(axis.places) == -1

    @functools.cached_property
    def all_axes(self) -> list[Axis]:
        """Those of its loops, from the outermost."""
        places: dict[object, list[int]] = {}
        depth = max(len(array.shape) for array in self.arrays)
        for k, (array, letters) in enumerate(zip(self.arrays, self._letters(), strict=True)):
            for place, name in zip(range(-depth, 0), [*range(depth - 2), *letters], strict=True):
                own = places.setdefault(name, [0] * 4)
                if -place <= len(array.shape) and array.shape[place] > 1:
                    own[k] = place
        out = self.arrays[0]
        return [
            Axis(
                max(array.shape[at] for array, at in zip(self.arrays, own, strict=True) if at),
                tuple(own),
                not (own[0] and out.strides[own[0]]),
            )
            for name, own in places.items()
            if name != "-" and any(own)
        ]

    @functools.cached_property
    def axes(self) -> list[Axis]:
        """Those along which it may be cut."""
        axes, entry = self.all_axes, ENTRIES[self.step.op]
        sides = [axis.length for axis in axes if min(axis.places) >= -2]
        if entry.is_product and len(sides) == 3 and min(sides) >= LARGE_ORDER:
            axes = axes[:-3]  # BLAS has tiles of its own
        return [axis for axis in axes if not self.is_exact or self._keeps_order(axis)]

    def _letters(self) -> list[str]:
        step = self.step
        out, a, b, c = [*ENTRIES[step.op].axes.split(), *["--"] * 4][:4]
        if step.flags & TRANSPOSED and TRANSPOSES_BY_FLAG[step.op]:
            out, a = a, out
        if step.flags & ON_THE_LEFT and step.op == Op.MATMUL:
            a, b = b, a
        return [out, a, b, c]

    def _keeps_order(self, axis: Axis) -> bool:
        """Whether each slot gets the same terms in the same order, if this axis is cut."""
        out = self.arrays[0]
        if not out.along([k for k, stride in enumerate(out.strides) if stride]).visits_once():
            return False
        if not axis.is_summed or self.sums_lanes(axis):
            return True
        is_depth = self.step.op == Op.MATMUL and min(axis.places) >= -2
        return not is_depth and axis is next(one for one in self.all_axes if one.is_summed)


def _arrays(tape: Tape, step: Instruction) -> list[Strided]:
    arrays = [tape.array_of(operand) for operand in (step.out, step.a, step.b, step.c)]
    if (is_rule(step.op) or step.op == Op.AXPY) and all(one.shape[-1] == 1 for one in arrays):
        # The kernels take a column as a row.
        return [one.along([*range(len(one.shape) - 2), -1, -2]) for one in arrays]
    return arrays


def _reading_x_in_place(tape: Tape) -> Tape:
    """The tape with x in a block of its own, which saves copying it.

    Not if an operand reaches beyond x, nor for dual numbers, which write results while they read.
    """
    count, code = tape.length(tape.inputs), tape.code.copy()
    every = np.append(operands(code), [tape.inputs, *tape.outputs])
    found = Buffers(every, tape.views, WORK)
    in_x = found.numbers(every) == 0
    if tape.tangent_size or not count or found.sizes[0] > count or in_x[-len(tape.outputs) :].any():
        return tape
    every[in_x] = placed_at(every[in_x], address(POINT, offset_of(every[in_x])))
    operands(code)[:] = every[: 4 * len(code)].reshape(-1, 4)
    blocks = (*tape.blocks[:POINT], count, *tape.blocks[POINT + 1 :])
    return tape._replace(code=code, blocks=blocks, inputs=every.item(4 * len(code)))


class Work:
    """The jobs of a tape, and its buffers. Added buffers may have the addresses of others."""

    def __init__(self, tape: Tape, sizes: Sizes, keeps_bits: np.ndarray) -> None:
        self.tape, self.sizes = (tape := _reading_x_in_place(tape)), sizes
        ends = np.array([tape.inputs, *tape.outputs])
        every = np.concatenate([ends, operands(tape.code).ravel()])
        self.found = found = Buffers(every, tape.views, WORK)
        self.spans = list(map(range, found.starts.tolist(), (found.starts + found.sizes).tolist()))
        numbers = found.numbers(operands(tape.value_code)).tolist()
        self.jobs = [
            Job(index, step, _arrays(tape, step), numbers[index], is_exact)
            for index, (step, is_exact) in enumerate(
                zip(instructions(tape.value_code), keeps_bits.tolist(), strict=True)
            )
        ]
        later = np.concatenate([ends, operands(tape.linear_code).ravel()])
        #: The buffers that are read after the value code, and that of x if it is among them.
        self.kept = set(found.numbers(later).tolist()) - {ELSEWHERE}

    def new_buffer(self, span: range) -> int:
        self.spans.append(span)
        return len(self.spans) - 1

    def is_large(self, job: Job) -> bool:
        return job.size >= self.sizes.array and math.prod(axis.length for axis in job.axes) > 1
