"""Copies a whole tape into another that is being written. This is how derivatives nest."""

from collections.abc import Iterator, Mapping

import numpy as np

from autodiff.tape.builder import LARGE, Builder
from autodiff.tape.format import COPY, fields, operands
from autodiff.tape.operands import (
    RULE_CONSTANTS,
    WORK,
    Operand,
    address,
    block_of,
    moved,
    offset_of,
    view_number,
    with_view,
)
from autodiff.tape.tape import Tape


def runs_of(numbers: list[int]) -> Iterator[tuple[int, int]]:
    """The start and the end of each stretch that rises by one, or that repeats one number."""
    start = 0
    for end in range(1, len(numbers)):
        pace = numbers[start + 1] - numbers[start]
        if pace not in (0, 1) or numbers[end] - numbers[end - 1] != pace:
            yield start, end
            start = end
    if numbers:
        yield start, len(numbers)


def copy_slots(builder: Builder, target: Operand, slots: np.ndarray) -> Operand:
    """Fill adjacent slots from any others. Unlike a gather, this shows which come from where."""
    sources = slots.tolist()
    for start, end in runs_of(sources):
        first, count = sources[start], end - start
        source = first if sources[end - 1] == first else builder.vector(first, count)
        builder.emit(COPY, builder.vector(moved(target, start), count), source)
    return target


def splice(
    builder: Builder, tape: Tape, x: Operand | np.ndarray, live: Mapping[int, int]
) -> list[Operand]:
    """Append `tape`, and return the address of each of its outputs.

    It starts from `x`, an operand or slots. `live` has the address of each block that it needs.
    """
    bases = np.zeros(len(tape.blocks), np.int64)
    for number, block in enumerate(tape.blocks):
        if number == RULE_CONSTANTS:
            bases[number] = address(RULE_CONSTANTS, 0)
        elif isinstance(block, np.ndarray):
            bases[number] = (builder.shared if len(block) >= LARGE else builder.constant)(block)
        elif number in live:
            bases[number] = live[number]
    bases[WORK] = start = builder.allocate(tape.size)
    if isinstance(x, np.ndarray):
        copy_slots(builder, start, x)
    elif count := tape.length(tape.inputs):
        builder.emit(COPY, builder.vector(start, count), x)

    numbers = [0]  # a view's stack comes before it in the table
    for *layer, _, stack, pace in tape.views[1:].tolist():
        numbers.append(builder.view_number(*layer, numbers[stack], pace))  # type: ignore[call-arg]
    views = np.array(numbers)
    sites = [
        builder.add_site(site) if site != tape.sites[0] else builder.site for site in tape.sites
    ]
    code = tape.code.copy()
    old = operands(tape.code)
    operands(code)[:] = with_view(bases[block_of(old)] + offset_of(old), views[view_number(old)])
    fields(code)["site"] = np.array(sites)[fields(code)["site"]]
    builder.extend(code)
    return [moved(start, offset_of(output)) for output in tape.outputs]
