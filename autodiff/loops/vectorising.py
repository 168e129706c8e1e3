"""Chooses what to take out of each loop, so that independent turns fill the SIMD lanes."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from autodiff.loops.drafts import with_states_kept
from autodiff.loops.hoisting import MOVES, Dependence, state_bit, write_hoisted
from autodiff.loops.placing import Results, loose_loops, with_loops_replaced, write_loop
from autodiff.loops.running_sums import write_with_sums_after
from autodiff.loops.simplifying import narrowed, simplify, write_narrowed
from autodiff.native.ir_values import WIDTH
from autodiff.rules import OPCODE
from autodiff.rules.table import LIBRARY
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY
from autodiff.tape.loop import OUTSIDE
from autodiff.tape.opcodes import ENTRIES
from autodiff.tape.operands import ZERO
from autodiff.tape.operations import Op
from autodiff.tape.tape import Loop, Tape

# Rough nanoseconds in a turn: to pass a slot from one loop to another, and to call a kernel.
_HANDING_OVER, _KERNEL_CALL = 0.4, 20.0
_MOST_SLOTS = 1 << 23  # for all the turns of a body together
_SUMMING = {COPY, Op.AXPY, *(OPCODE[name] for name in ("add", "subtract", "where", "multiply"))}


def with_invariants_hoisted(tape: Tape) -> Tape:
    """The tape with what is the same in every turn of a loop done once."""
    return _rewritten(tape, _write_invariants)


def vectorised(tape: Tape) -> Tape:
    """The same, and with what does not wait for an earlier turn done for all turns at once."""
    return _rewritten(_rewritten(tape, _write_invariants), _write_vectorised)


def _rewritten(tape: Tape, write: Callable[[Builder, Loop], Results]) -> Tape:
    if not (loops := loose_loops(tape)):
        return tape
    writers = {
        index: functools.partial(_write_with_body, write, loop, _rewritten(loop.body, write))
        for index, loop in loops.items()
    }
    return simplify(with_loops_replaced(tape, writers))


def _write_with_body(
    write: Callable[[Builder, Loop], Results], loop: Loop, body: Tape, builder: Builder
) -> Results:
    return write(builder, dataclasses.replace(loop, body=body))


def _write_invariants(builder: Builder, loop: Loop) -> Results:
    hoisted = (flow := Dependence(loop)).within(0)
    if all(flow.steps[k].op == COPY for k in hoisted):
        return write_loop(builder, loop)
    return write_hoisted(builder, flow, hoisted)


def _saving(flow: Dependence, numbers: Iterable[int]) -> float:
    """Nanoseconds in each turn, if these instructions are done for all turns at once."""
    total = 0.0
    for step in map(flow.steps.__getitem__, numbers):
        size, cost = flow.arrays(step)[0].size, ENTRIES[step.op].cost
        if not flow.goes_by_entries(step):
            total -= _HANDING_OVER if step.op == Op.AXPY else _KERNEL_CALL
        elif step.op != COPY and cost < LIBRARY:
            total += (3 * cost - 0.6) * max(1 - size / WIDTH, 0)
    return total


def _gain(flow: Dependence) -> float:
    crossing = flow.crossing(hoisted := flow.within(MOVES))
    slots = sum(flow.buffers.sizes.item(buffer) for buffer in crossing if flow.depends[buffer])
    return _saving(flow, hoisted) - _HANDING_OVER * slots


def _recurrences(flow: Dependence) -> list[int]:
    """The states that are more than running sums, and those that they depend on."""
    loop, mixed = flow.loop, 0
    for step, homes in zip(flow.steps, flow.homes, strict=True):
        mixed |= 0 if step.op in _SUMMING else flow.depends[homes[0]]
    states = [k for k in range(loop.states) if mixed & state_bit(k)]
    for k in states:  # which grows on the way
        needs = flow.depends[flow.output_homes[k]]
        states += [j for j in range(loop.states) if needs & state_bit(j) and j not in states]
    return states


def _given(loop: Loop, starts: Results) -> Loop:
    """The loop without some states, whose values it reads turn by turn from these addresses."""
    others = [k for k in range(len(loop.feeds)) if k not in starts]
    feeds = [loop.feeds[k] for k in others]
    feeds += [loop.feeds[k]._replace(source=OUTSIDE, start=starts[k], moves=True) for k in starts]
    outputs = tuple(one for k, one in enumerate(loop.body.outputs) if k not in starts)
    return dataclasses.replace(
        loop,
        body=simplify(loop.body._replace(outputs=outputs)),
        feeds=tuple(feeds),
        states=loop.states - len(starts),
        finals=sum(k not in starts for k in range(loop.finals)),
    )


def _write_independent(builder: Builder, loop: Loop) -> Results:
    return write_hoisted(builder, flow := Dependence(loop), flow.within(MOVES))


def _write_vectorised(builder: Builder, loop: Loop) -> Results:
    """What only follows from a recurrence is independent too, once that has run by itself."""
    if loop.turns < WIDTH or loop.turns * loop.body.size > _MOST_SLOTS:
        return write_loop(builder, loop)
    flow = Dependence(loop)
    states = _recurrences(flow)
    others = [k for k in range(len(loop.body.outputs)) if k not in states]
    if states and others:
        first, rest = (
            narrowed(loop, states)[0],
            Dependence(_given(loop, dict.fromkeys(states, ZERO))),
        )
        # The recurrence sets the pace, and hides as much other work as it has itself.
        alone = Dependence(first)
        price = _saving(alone, range(len(alone.steps))) + _HANDING_OVER * sum(
            loop.feeds[k].size for k in states
        )
        if _gain(rest) > 2 * max(price, 0) + max(_gain(flow), 0):
            keeping, numbers = with_states_kept(loop, states)
            finals = [k for k in states if k < loop.finals]
            made = write_narrowed(builder, keeping, [*finals, *numbers.values()])
            given = _given(loop, {k: made[numbers[k]] for k in states})
            later = write_with_sums_after(builder, given, _write_independent)
            return {k: made[k] for k in finals} | {others[k]: start for k, start in later.items()}
    if _gain(flow) <= 0:
        return write_loop(builder, loop)
    if states:  # beside which a running sum costs nothing
        return _write_independent(builder, loop)
    return write_with_sums_after(builder, loop, _write_independent)
