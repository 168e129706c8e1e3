"""The pass that computes each thing once: common subexpressions, copies, and constants.

It only turns instructions into copies and reads through them. So it changes no bit of any result,
and leaves the copies for `drop_dead_code`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import layer_start, layers_of, mark, size_of, span_of, view_of
from autodiff.tape.format import (
    CODE,
    COLUMNS,
    COPY,
    STACK,
    VIEWS,
    fields,
    row,
    write_row,
)
from autodiff.tape.opcodes import IS_LOOP, IS_OPAQUE, is_rule
from autodiff.tape.operands import (
    MAX_BLOCKS,
    ONE,
    WORK,
    ZERO,
    Operand,
    address,
    block_of,
    first_slot,
    offset_of,
    placed_at,
    view_number,
)
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

_LARGEST_FOLDED = 1 << 16  # beyond this, a stored result would be a second copy of the data
_UNKNOWN, _UNEVEN = -1, 1 << 62
_INTEGERS = types.int64[::1]
_COPIED = 3  # in place of a slot's count of writes


class _Copies(NamedTuple):
    """Finds the instruction that made a slot a copy. It needs a byte for each slot, and no more."""

    code: np.ndarray
    views: np.ndarray
    writes: np.ndarray
    by_address: np.ndarray  # the instructions, in the order of their results


@helper
def _copier(copies: _Copies, slot: int) -> Any:
    """No other result begins among those of a copy, so it is one of the two nearest."""
    low, high = 0, len(copies.by_address) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if first_slot(row(copies.code, copies.by_address[middle]).out) <= slot:
            low = middle
        else:
            high = middle - 1
    step = row(copies.code, copies.by_address[low])
    first, end = span_of(copies.views, step.out)
    is_it = step.op == COPY and first <= slot < end and copies.writes[first] == _COPIED
    return step if is_it else row(copies.code, copies.by_address[low + 1])


@helper
def _scale(views: np.ndarray, step: Any) -> int:
    """How far apart the originals of two adjacent slots of a copy are, if that is constant."""
    out, a, scale = view_number(step.out), view_number(step.a), _UNEVEN
    while out:
        for axis in range(2):
            mine, theirs = views[out, 2 + axis], views[a, 2 + axis]
            if mine and scale == _UNEVEN:
                scale = theirs // mine
            if mine and theirs != scale * mine:
                return _UNEVEN
        out, a = views[out, STACK], views[a, STACK]
    return 0 if scale == _UNEVEN else scale


@helper
def _read_through(copies: _Copies, operand: Operand, may_shrink: bool) -> int:
    """If these slots are copies, and their originals have the same layout, the originals.

    If it `may_shrink` and the copy is a broadcast, the result is what was broadcast.
    """
    views = copies.views
    if block_of(operand) != WORK or copies.writes[offset_of(operand)] != _COPIED:
        return operand
    step = _copier(copies, offset_of(operand))
    if may_shrink and step.out == operand:
        return first_slot(step.a) if _scale(views, step) == 0 else step.a
    rows, columns, down, across = view_of(views, operand)
    first, alike, same, low, high, scale = _UNKNOWN, True, may_shrink, 0, 0, 0
    for layer in range(layers_of(views, operand)):
        start = layer_start(views, operand, layer)
        for i in range(rows):
            for j in range(columns):
                slot = start + i * down + j * across
                if not low <= slot < high:
                    if copies.writes[slot] != _COPIED:
                        return operand
                    step = _copier(copies, slot)
                    (low, high), scale = span_of(views, step.out), _scale(views, step)
                source = first_slot(step.a) + scale * (slot - offset_of(step.out))
                first = source if first == _UNKNOWN else first
                alike &= source == first + slot - offset_of(operand)
                same &= source == first
                if scale == _UNEVEN or not (alike or same):
                    return operand
    return first if same else placed_at(operand, first)


@helper
def _read_operands_through(copies: _Copies, step: Any) -> None:
    views, elementwise, axpy = copies.views, is_rule(step.op), step.op == Op.AXPY
    # An operand of AXPY may become smaller if another one still tells how many terms there are.
    spare = axpy and (_covers(views, step.out, step.a) or _covers(views, step.b, step.a))
    step.a = _read_through(copies, step.a, elementwise or spare)
    spare = axpy and (_covers(views, step.out, step.b) or _covers(views, step.a, step.b))
    step.b = _read_through(copies, step.b, elementwise or spare)
    step.c = _read_through(copies, step.c, elementwise)


@helper
def _is_sole_writer(writes: np.ndarray, views: np.ndarray, step: Any) -> bool:
    """Whether it alone fills a gapless range of work slots, whatever its site."""
    if block_of(step.out) != WORK or IS_OPAQUE[step.op] or IS_LOOP[step.op]:
        return False
    low, high = span_of(views, step.out)
    alone = high - low == size_of(views, step.out)
    for slot in range(low, high if alone else low):
        alone &= writes[np.uint64(slot)] == 1
    return alone


@helper
def _covers(views: np.ndarray, out: Operand, operand: Operand) -> bool:
    rows, columns, _, _ = view_of(views, out)
    fits = views[view_number(operand), 0] <= rows and views[view_number(operand), 1] <= columns
    return fits and layers_of(views, operand) <= layers_of(views, out)


@helper
def _twin_of(code: np.ndarray, index: int, table: np.ndarray) -> int:
    """The first instruction that computes the same, maybe this one. `table` is a hash set."""
    step = row(code, index)
    key = np.uint64(step.op + 31 * (step.a + 1_000_003 * (step.b + 1_000_033 * step.c)))
    place = np.int64((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33))
    while True:
        place &= len(table) - 1
        if table[place] == _UNKNOWN:
            table[place] = index
        other = row(code, table[place])
        if (
            (other.op, other.flags, view_number(other.out))
            == (step.op, step.flags, view_number(step.out))
            and (other.a, other.b, other.c) == (step.a, step.b, step.c)
        ):  # fmt: skip
            return table[place]
        place += 1


@helper
def _original_of(code: np.ndarray, index: int, views: np.ndarray, table: np.ndarray) -> int:
    """An operand that already holds what an instruction computes, if there is one."""
    step = row(code, index)
    if step.op == COPY:
        return step.a
    if step.op == Op.AXPY and (step.a == ONE or step.b == ONE):
        other = step.b if step.a == ONE else step.a
        if _covers(views, step.out, other):
            return other
    twin = _twin_of(code, index, table)
    return _UNKNOWN if twin == index else row(code, twin).out


@kernel(
    types.UniTuple(types.int64, 2)(
        CODE, VIEWS, types.int64, _INTEGERS, types.boolean[::1], *[types.int64] * 2, _INTEGERS, CODE
    ),
    allocates=True,
)
def _share(
    code: np.ndarray,
    views: np.ndarray,
    size: int,
    by_address: np.ndarray,
    constant: np.ndarray,
    folded: int,
    largest: int,
    table: np.ndarray,
    setup: np.ndarray,
) -> tuple[int, int]:
    """Rewrite `code`, moving what is constant to `setup`, which writes from the address `folded`.

    Returns how many instructions and slots that is.
    """
    writes = np.zeros(size, np.uint8)
    copies = _Copies(code, views, writes, by_address)
    for i in range(len(code)):
        mark(writes, WORK, views, row(code, i).out)
    moved = slots = 0
    for i in range(len(code)):
        step = row(code, i)
        _read_operands_through(copies, step)
        if not _is_sole_writer(writes, views, step):
            continue
        original = _original_of(code, i, views, table)
        a, b, c, length = (
            block_of(step.a),
            block_of(step.b),
            block_of(step.c),
            size_of(views, step.out),
        )
        foldable = constant[a] and constant[b] and constant[c] and length <= largest
        if original == _UNKNOWN and foldable and moved < len(setup):
            original = placed_at(
                step.out, folded + slots + offset_of(step.out) - span_of(views, step.out)[0]
            )
            write_row(
                row(setup, moved), step.op, step.flags, step.site, original, step.a, step.b, step.c
            )
            moved, slots = moved + 1, slots + length
        if original != _UNKNOWN:
            write_row(step, COPY, 0, step.site, step.out, original, ZERO, ZERO)
            low, high = span_of(views, step.out)
            for slot in range(low, high):
                writes[np.uint64(slot)] = _COPIED
    return moved, slots


def share_work(tape: Tape, run: Callable[[Tape], None], largest: int = _LARGEST_FOLDED) -> Tape:
    """The tape with repeated and constant work turned into copies.

    `run` evaluates a tape. A constant of more than `largest` numbers is left to each call.
    """
    code, setup = tape.code.copy(), np.empty((len(tape.code), COLUMNS), np.int64)
    if len(tape.blocks) == MAX_BLOCKS:
        setup = setup[:0]
    constant = np.array([isinstance(block, np.ndarray) for block in tape.blocks] + [True])
    table = np.full(2 << len(code).bit_length(), _UNKNOWN)
    folded = address(len(tape.blocks), 0)
    by_address = np.argsort(first_slot(fields(code)["out"]), kind="stable")
    moved, slots = _share(
        code, tape.views, tape.size, by_address, constant, folded, largest, table, setup
    )
    if not moved:
        return tape._replace(code=code)
    blocks = (*tape.blocks, np.full(slots, -0.0))
    run(Tape(setup[:moved], tape.views, blocks, tape.sites, 0, ZERO, ()))
    return tape._replace(code=code, blocks=blocks)
