"""Makes ordinary code of a linear program, for several directions at once."""

import numpy as np

from autodiff.tape.builder import Builder
from autodiff.tape.format import ON_THE_LEFT, Instruction, instructions
from autodiff.tape.opcodes import IN_PLACE
from autodiff.tape.operands import Operand, first_slot, moved, offset_of, placed_at
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape


class Lanes:
    """New work slots for the tangents of `linear`. Each has `count` of them, side by side."""

    def __init__(self, builder: Builder, linear: Tape, count: int) -> None:
        self._builder, self._linear, self._count = builder, linear, count
        self._first = builder.allocate(count * linear.tangent_size)

    def of(self, slot: Operand) -> Operand:
        """The first lane of a tangent, which may be named by the work slot that it belongs to."""
        return moved(self._first, self._count * offset_of(slot))

    def write(self) -> None:
        """Append the linear program. Its own loops were made for so many lanes."""
        builder = self._builder
        for step in instructions(self._linear.linear_code):
            builder.site, tangents = step.site, (step.out, step.a)
            if step.op == Op.LOOP_LINEAR:
                sizes = [self._count * self._linear.length(one) for one in tangents]
                out, a = map(builder.vector, map(self.of, tangents), sizes)
                builder.emit(Op.LOOP, out, a, step.b, step.c)
            elif self._count == 1:
                out, a = (placed_at(one, self.of(one)) for one in tangents)
                builder.emit(step.op, out, a, step.b, step.c, step.flags)
            elif step.op == Op.MATMUL and not builder.stack_of(step):
                factors = map(builder.array, self._from_the_left(step))
                builder.emit(step.op, *factors, flags=step.flags | ON_THE_LEFT)  # type: ignore[misc]
            else:
                widened = self._as_columns if IN_PLACE[step.op] else self._stacked
                arrays = (self._innermost if step.op == Op.AXPY else widened)(step)
                builder.emit(step.op, *map(builder.array, arrays), flags=step.flags)  # type: ignore[misc]

    def _first_lanes(self, step: Instruction) -> list[Strided]:
        out, a, b, c = map(self._builder.array_of, (step.out, step.a, step.b, step.c))
        spread = [
            Strided(self.of(one.address), one.shape, tuple(self._count * s for s in one.strides))
            for one in (out, a)
        ]
        return [*spread, b, c]

    def _innermost(self, step: Instruction) -> list[Strided]:
        """The operands of a step that goes entry by entry, with the lanes as their rows."""
        arrays = self._first_lanes(step)[:3]
        shape = np.broadcast_shapes(*(one.shape for one in arrays))
        axes = [axis for axis, length in enumerate(shape) if length > 1] or [0]
        arrays = [one.stretched(shape).along(axes) for one in arrays]
        ends = zip(arrays, (self._count, self._count, 1), (1, 1, 0), strict=True)
        out, a, b = (Strided(one.address, (*one.shape, n), (*one.strides, s)) for one, n, s in ends)
        return [out, a, self._builder.array_of(first_slot(b.address)) if b.is_one_slot else b]

    def _as_columns(self, step: Instruction) -> list[Strided]:
        """The operands of a solve, whose right sides are contiguous and independent."""
        *tangents, b, c = self._first_lanes(step)
        wide = [
            Strided(start, (*shape[:-1], shape[-1] * self._count), (*strides[:-1], 1))
            for start, shape, strides, _ in tangents
        ]
        return [*wide, b, c]

    def _from_the_left(self, step: Instruction) -> list[Strided]:
        """The operands of ``b @ a``, with a layer for each column and a column for each lane."""
        out, a, b, _ = self._first_lanes(step)
        if not step.flags & ON_THE_LEFT:
            out, a, b = (one.along((1, 0)) for one in (out, a, b))
        axes = (1, 0) if out.shape[1] > 1 else (0,)
        tangents = (one.along(axes) for one in (out, a))
        return [
            *(Strided(t.address, (*t.shape, self._count), (*t.strides, 1)) for t in tangents),
            b,
        ]

    def _stacked(self, step: Instruction) -> list[Strided]:
        """The operands of any other step, with a layer for each lane."""
        stack, arrays = (self._count, *self._builder.stack_of(step)), []
        for k, one in enumerate(self._first_lanes(step)):
            wide = one.stretched(stack + one.shape[-2:])
            if k < 2:
                arrays.append(wide._replace(strides=(1, *wide.strides[1:])))
            else:
                arrays.append(wide if len(one.shape) > 2 else one)
        return arrays
