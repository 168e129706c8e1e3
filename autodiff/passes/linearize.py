"""Differentiates a tape: appends its partials, and the linear program that tangents follow.

Forward mode runs that program on dual numbers. Reverse mode runs its transpose.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.passes.linear_writer import LinearWriter
from autodiff.rules.templates import (
    FIRST_STEP,
    MAX_OPERANDS,
    MAX_STEPS,
    NO_PARTIAL,
    PARTIALS,
    RESULT,
    SECOND_FACTORS,
    STARTS,
    STEPS,
)
from autodiff.tape.footprint import any_marked, mark, overlaps_itself, size_of
from autodiff.tape.format import (
    ACTIVE_A,
    ACTIVE_B,
    CODE,
    COLUMNS,
    ON_THE_LEFT,
    STRONG,
    VIEWS,
    copy_row,
    instruction,
    row,
    write_row,
)
from autodiff.tape.opcodes import ACTIVE, IS_OWN_TANGENT, IS_PRODUCT, is_rule
from autodiff.tape.operands import (
    TANGENT,
    WORK,
    ZERO,
    Operand,
    address,
    are_scalars,
    placed_at,
    rule_constant,
    tangent_of,
)
from autodiff.tape.operations import OPERATION_OF, Op
from autodiff.tape.tape import Tape

_ENDS = [types.int64] * 3  # the size of the work block, the inputs and the output


@helper
def _active(step: Any, views: np.ndarray, varies: np.ndarray) -> int:
    """The operands through which an instruction depends on the slots that vary."""
    active = 0
    for k, operand in enumerate((step.a, step.b, step.c)):
        if ACTIVE[step.op] >> k & 1 and any_marked(varies, WORK, views, operand):
            active |= 1 << k
    return active


@kernel(types.uint8[::1](CODE, VIEWS, *_ENDS), allocates=True)
def activity_of(
    code: np.ndarray, views: np.ndarray, size: int, inputs: Operand, output: Operand
) -> np.ndarray:
    """Each instruction's operands through which the derivative of `output` in `inputs` passes."""
    marks, activity = np.zeros(size, np.uint8), np.empty(len(code), np.uint8)
    mark(marks, WORK, views, inputs)
    for i in range(len(code)):
        activity[i] = _active(row(code, i), views, marks)
        if activity[i]:
            mark(marks, WORK, views, row(code, i).out)
    for slot in range(size):
        marks[slot] = 0
    mark(marks, WORK, views, output)
    for i in range(len(code) - 1, -1, -1):
        step = row(code, i)
        if activity[i] and not any_marked(marks, WORK, views, step.out):
            activity[i] = 0
        for k, operand in enumerate((step.a, step.b, step.c)):
            if activity[i] >> k & 1:
                mark(marks, WORK, views, operand)
    return activity


_activity = activity_of.as_helper()


@helper
def _is_left_to_python(step: Any, active: int, views: np.ndarray) -> bool:
    """Whether its tangent takes more than one instruction for each active operand."""
    if is_rule(step.op) or step.op == Op.AXPY:
        return False
    if not IS_OWN_TANGENT[step.op]:
        return True
    in_a = active & ACTIVE_A != 0 and overlaps_itself(views, step.a)
    return in_a or (active & ACTIVE_B != 0 and overlaps_itself(views, step.b))


@helper
def _has_second_factor(op: int, k: int) -> bool:
    """Whether the partial in operand `k` is an `InTurn`: a product that takes two linear steps."""
    return is_rule(op) and SECOND_FACTORS[op, k] != NO_PARTIAL


@helper
def _count_partials(op: int, active: int) -> int:
    count = 0
    if is_rule(op):
        for s in range(STARTS[op], STARTS[op + 1]):
            count += STEPS[s, 1] & active != 0
    return count


@helper
def _resolve(known: np.ndarray, reference: int) -> int:
    return rule_constant(reference) if reference < 0 else known[reference]


@helper
def _write_partials(
    step: Any,
    active: int,
    views: np.ndarray,
    known: np.ndarray,
    new: np.ndarray,
    at: int,
    size: int,
) -> int:
    """Copy the steps of a rule's partials to `new` from row `at`, and return the new work size."""
    known[0], known[1], known[2], known[RESULT] = step.a, step.b, step.c, step.out
    for s in range(STARTS[step.op], STARTS[step.op + 1]):
        op, wanted = STEPS[s, 0] + 0, STEPS[s, 1]  # each entry is widened to 64 bits
        if wanted & active:
            a, b = _resolve(known, STEPS[s, 2] + 0), _resolve(known, STEPS[s, 3] + 0)
            c = _resolve(known, STEPS[s, 4] + 0)
            # What depends on scalars alone is computed once, not once per element.
            out = address(WORK, size) if are_scalars(a, b, c) else placed_at(step.out, size)
            write_row(row(new, at), op, 0, step.site, out, a, b, c)
            known[FIRST_STEP + s - STARTS[step.op]] = out
            at, size = at + 1, size + size_of(views, out)
    return size


@helper
def _write_tangent(step: Any, k: int, known: np.ndarray, target: Any) -> None:
    """The linear instruction that carries the tangent of operand `k` to the result."""
    c = ZERO if is_rule(step.op) else step.c
    if is_rule(step.op):
        op, flags, a, b = Op.AXPY.value, 0, known[k], _resolve(known, PARTIALS[step.op, k])
    elif k == 0:
        op, flags, a, b = step.op, step.flags, step.a, step.b
    else:
        op, flags, a, b = step.op, step.flags ^ ON_THE_LEFT, step.b, step.a
    flags = flags | STRONG if IS_PRODUCT[op] else flags & ~ON_THE_LEFT
    write_row(target, op, flags, step.site, tangent_of(step.out), tangent_of(a), b, c)


@helper
def _write_second_factor(step: Any, factor: int, between: int, first: Any, second: Any) -> None:
    """Make the linear instruction `first` stop at the tangent slot `between`, and go on from it."""
    first.out = placed_at(step.out, address(TANGENT, between))
    write_row(second, Op.AXPY.value, 0, step.site, tangent_of(step.out), first.out, factor, ZERO)


@kernel(types.Tuple((CODE, CODE, *[types.int64] * 3))(CODE, VIEWS, *_ENDS), allocates=True)
def linearize_code(
    code: np.ndarray, views: np.ndarray, size: int, inputs: Operand, output: Operand
) -> tuple[np.ndarray, np.ndarray, int, int, int]:
    """The new code, what is left to Python, the linear count, and both blocks' sizes.

    The tangents of rules and of simple operations are written here, since a tape may have millions.
    What is left comes as rows of: instruction, active operands, place in the linear program.
    """
    activity = _activity(code, views, size, inputs, output)
    partials = linear = leftovers = 0
    for i in range(len(code)):
        step, active = row(code, i), activity[i] + 0
        if active:
            partials += _count_partials(step.op, active)
            if _is_left_to_python(step, active, views):
                leftovers += 1
                continue
            for k in range(MAX_OPERANDS):
                linear += (active >> k & 1) * (1 + _has_second_factor(step.op, k))

    new = np.empty((len(code) + partials + linear, COLUMNS), np.int64)
    left, known = np.empty((leftovers, 3), np.int64), np.empty(FIRST_STEP + MAX_STEPS, np.int64)
    partial_row, linear_row, left_row, tangents = len(code), len(new) - linear, 0, size
    for i in range(len(code)):
        step, active = row(code, i), activity[i] + 0  # widened to 64 bits
        copy_row(code, i, new, i)
        if active and _is_left_to_python(step, active, views):
            place = linear_row - (len(new) - linear)
            left[left_row, 0], left[left_row, 1], left[left_row, 2] = i, active, place
            left_row += 1
        elif active:
            if is_rule(step.op):
                size = _write_partials(step, active, views, known, new, partial_row, size)
                partial_row += _count_partials(step.op, active)
            for k in range(MAX_OPERANDS):
                if active >> k & 1:
                    first = row(new, linear_row)
                    _write_tangent(step, k, known, first)
                    linear_row += 1
                    if _has_second_factor(step.op, k):
                        factor = _resolve(known, SECOND_FACTORS[step.op, k])
                        _write_second_factor(step, factor, tangents, first, row(new, linear_row))
                        linear_row, tangents = linear_row + 1, tangents + size_of(views, step.out)
    return new, left, linear, size, tangents


@kernel(types.void(CODE, VIEWS, types.uint8[::1]))
def spread_dependence(code: np.ndarray, views: np.ndarray, varies: np.ndarray) -> None:
    """Mark, in `varies`, every work slot that has a derivative in those already marked."""
    for i in range(len(code)):
        if _active(row(code, i), views, varies):
            mark(varies, WORK, views, row(code, i).out)


@kernel(types.void(CODE, VIEWS, types.uint8[::1], types.uint8[::1]))
def mark_reads(code: np.ndarray, views: np.ndarray, which: np.ndarray, marks: np.ndarray) -> None:
    """Mark the work slots of some operands. `which` has their bits for each instruction."""
    for i in range(len(code)):
        step = row(code, i)
        for k, operand in enumerate((step.a, step.b, step.c)):
            if which[i] >> k & 1:
                mark(marks, WORK, views, operand)


def linearize(tape: Tape, new_writer: Callable[[Tape], LinearWriter] = LinearWriter) -> Tape:
    """The tape with its partials, and the linear program from its inputs to its last output.

    What does not lie between those two gets no step, so no sweep is spent on zeros. A tape with
    loops needs the writer of `autodiff.loops.derivatives`.
    """
    code, left, count, size, tangents = linearize_code(
        tape.code, tape.views, tape.size, tape.inputs, tape.outputs[-1]
    )
    linear = Tape(
        code, tape.views, tape.blocks, tape.sites, size, tape.inputs, tape.outputs, tape.nested,
        tangents, tangent_of(tape.inputs), tangent_of(tape.outputs[-1]), count,
    )  # fmt: skip
    return _add_structural(linear, left, new_writer(linear)) if len(left) else linear


def _add_structural(tape: Tape, left: np.ndarray, writer: LinearWriter) -> Tape:
    pieces, done = [], 0
    for index, active, place in left.tolist():
        step = instruction(tape.code, index)
        writer.begin(step)
        tangent = OPERATION_OF[step.op].tangent
        assert tangent is not None
        if tangent(writer, step, active) is not None:
            raise AssertionError(f"{tangent.__name__} must add to d(step.out), and return nothing")
        pieces += [tape.linear_code[done:place], writer.take_linear_code()]
        done = place
    return writer.finish(np.concatenate([*pieces, tape.linear_code[done:]]))
