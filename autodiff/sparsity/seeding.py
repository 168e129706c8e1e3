"""Writes the tapes whose sweeps are those of colours, or which have no sweep but their weights."""

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.loops.derivatives import linearized
from autodiff.passes.few_partials import carry_few_partials
from autodiff.passes.linear_writer import LinearWriter
from autodiff.passes.transpose import transpose
from autodiff.sparsity.colouring import NO_COLOUR
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, operands
from autodiff.tape.operands import TANGENT, ZERO, address, block_of, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided, packed
from autodiff.tape.tape import Tape


def _values_of(linear: Tape) -> Tape:
    nothing = {"linear_count": 0, "tangent_size": 0, "seeds": ZERO, "slopes": ZERO}
    return linear._replace(code=linear.value_code, **nothing)  # type: ignore[arg-type]


def _with_weights(tape: Tape, arrays: Sequence[Strided]) -> Tape:
    """A tape with one more output, for `Picks`: these arrays end to end, and then a zero."""
    builder, arrays = Builder.after(tape), [*arrays, tape.array_of(ZERO)]
    size = sum(array.size for array in arrays)
    place = start = builder.allocate(size)
    for array in arrays:
        builder.emit(COPY, builder.array(packed(place, array.shape)), builder.array(array))
        place = moved(place, array.size)
    outputs = (*tape.outputs, builder.vector(start, size))
    code = np.concatenate([tape.value_code, builder.take_code(), tape.linear_code])
    return builder.revise(tape, code)._replace(outputs=outputs)


def weights_alone(linear: Tape, arrays: Sequence[Strided], tidy: Callable[[Tape], Tape]) -> Tape:
    """Its linear program is empty, and has one seed, so that a replay picks the entries once."""
    tape, slot = tidy(_with_weights(_values_of(linear), arrays)), address(TANGENT, 0)
    return tape._replace(tangent_size=1, seeds=slot, slopes=slot)


def _after(first: Tape, second: Tape) -> Tape:
    """`second`, which came of the values of `first`, with its tangents after those of `first`."""
    distance, code = first.tangent_size, second.code.copy()
    everything = operands(code)
    everything[block_of(everything) == TANGENT] += distance
    return second._replace(
        code=code,
        tangent_size=distance + second.tangent_size,
        seeds=moved(second.seeds, distance),
        slopes=moved(second.slopes, distance),
    )


def seeded(tape: Tape, columns: np.ndarray | None, rows: np.ndarray | None, lanes: int) -> Tape:
    """A linearised tape whose seeds are colours: of its inputs, of its last output, or of both.

    Its slopes are the tangents of that output, and then the cotangents of the inputs. The two
    programs have slots of their own, so one lane serves a colour of each.
    """
    parts: list[tuple[Tape, np.ndarray]] = []
    if columns is not None:
        parts.append((carry_few_partials(linearized(tape, lanes=lanes)), columns))
    if rows is not None:
        values = _values_of(parts[0][0]) if parts else tape
        back = carry_few_partials(transpose(linearized(values, backwards=True, lanes=lanes)))
        parts.append((_after(parts[0][0], back) if parts else back, rows))

    w, code = LinearWriter(parts[-1][0]), []
    count = 1 + max(int(colours.max()) for _, colours in parts)
    palette = w.new_tangent(1, count + 1)  # the last stays zero, for what has no colour
    for linear, colours in parts:
        indices = np.where(colours == NO_COLOUR, count, colours)
        w.emit(Op.GATHER, linear.seeds, palette, w.constant(indices.view(float)[None]))
        code += [w.take_linear_code(), linear.linear_code]
    slopes = parts[0][0].slopes
    if len(parts) > 1:
        sizes = [linear.length(linear.slopes) for linear, _ in parts]
        slopes = w.new_tangent(1, sum(sizes))
        for (linear, _), start, size in zip(parts, (0, sizes[0]), sizes, strict=True):
            w.add(w.part(slopes, start, 1, size), linear.slopes)
    seeds = w.part(palette, 0, 1, count)
    whole = w.finish(np.concatenate([*code, w.take_linear_code()]))
    return _with_weights(whole._replace(seeds=seeds, slopes=slopes), [])
