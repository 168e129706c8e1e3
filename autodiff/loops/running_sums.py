"""Takes running sums out of a loop, which then only has to give their terms.

The terms are still added one after another, so a sum keeps its bits. Its derivative is that of an
ordinary sum, which waits for nothing.
"""

import itertools
from collections.abc import Callable

from autodiff.loops.drafts import Draft
from autodiff.loops.hoisting import Dependence, state_bit
from autodiff.loops.placing import Results
from autodiff.loops.simplifying import narrowed
from autodiff.loops.unrolling import source_of
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, operands
from autodiff.tape.operands import ONE, Operand, address, first_slot, is_scalar, moved
from autodiff.tape.operations import Op
from autodiff.tape.tape import Loop

_ADD, _SUBTRACT, _WHERE = (OPCODE[name] for name in ("add", "subtract", "where"))
_MOST_TERMS = 16


class _NoSumError(Exception):
    """The state is more than a running sum."""


class _Terms:
    """Finds what one turn adds to a scalar state, and writes those terms with `body`."""

    def __init__(self, flow: Dependence, k: int, body: Builder) -> None:
        self._body, self._nothing = body, body.number(-0.0)  # which changes no sum
        self._found: dict[Operand, list[Operand]] = {address(flow.loop.feeds[k].block, 0): []}
        is_scalars = is_scalar(operands(flow.loop.body.code)).all(axis=1)
        for step, homes, is_simple in zip(flow.steps, flow.homes, is_scalars, strict=True):
            if flow.depends[homes[0]] & state_bit(k):
                if not is_simple or flow.buffers.sizes[homes[0]] > 1 or step.out in self._found:
                    raise _NoSumError
                self._found[step.out] = self._after(step.op, step.a, step.b, step.c)
        outputs = flow.loop.body.outputs
        if [one in self._found for one in outputs] != [j == k for j in range(len(outputs))]:
            raise _NoSumError
        self.terms = self._found[outputs[k]]

    def _compute(self, op: int, *inputs: Operand) -> Operand:
        self._body.emit(op, out := self._body.allocate(1), *inputs)
        return out

    def _after(self, op: int, a: Operand, b: Operand, c: Operand) -> list[Operand]:
        first, second, third = map(self._found.get, (a, b, c))
        if op == COPY and first is not None:
            return first
        if op == _WHERE and first is None and second is not None and third is not None:
            pairs = itertools.zip_longest(second, third, fillvalue=self._nothing)
            return [yes if yes == no else self._compute(_WHERE, a, yes, no) for yes, no in pairs]
        if op == _ADD and first is None:
            first, second, b = second, first, a
        if (
            op not in (_ADD, _SUBTRACT)
            or first is None
            or second is not None
            or len(first) == _MOST_TERMS
        ):
            raise _NoSumError
        return [*first, b if op == _ADD else self._compute(OPCODE["negative"], b)]


def _write_sum(builder: Builder, first: Operand, terms: Operand, count: int) -> Operand:
    builder.copy(start := builder.allocate(1 + count), first, 1)
    builder.copy(moved(start, 1), terms, count)
    builder.emit(
        Op.CUMSUM, sums := builder.new_array((1, 1 + count)), builder.vector(start, 1 + count)
    )
    builder.emit(Op.AXPY, model := builder.allocate(1), builder.vector(terms, count), ONE)
    builder.emit(Op.AXPY, model, first, ONE)
    builder.emit(
        OPCODE["graft"], total := builder.allocate(1), moved(first_slot(sums), count), model
    )
    return total


def write_with_sums_after(
    builder: Builder, loop: Loop, write: Callable[[Builder, Loop], Results]
) -> Results:
    """Append a loose loop. `write` does that for one that has terms in place of running sums."""
    flow, body = Dependence(loop), loop.body
    draft = Draft(loop.turns, backwards=loop.backwards, after=body, feeds=loop.feeds)
    draft.body.extend(body.code)
    ends = [(first_slot(output), body.length(output)) for output in body.outputs]
    numbers: dict[int, int] = {}  # of the row that has the terms of each
    for k in range(0 if loop.backwards else loop.finals):
        try:
            terms = _Terms(flow, k, draft.body).terms
        except _NoSumError:
            continue
        if terms:
            numbers[k] = len(ends)
            ends.append((start := draft.body.allocate(len(terms)), len(terms)))
            for place, term in enumerate(terms):
                draft.body.copy(moved(start, place), term, 1)
    states = [(address(loop.feeds[k].block, 0), ends[k][0]) for k in range(loop.states)]
    wanted = [numbers.get(k, k) for k in loop.results]
    rest, outputs = narrowed(draft.finish(states, ends[loop.states :]), wanted)
    made = {outputs[k]: start for k, start in write(builder, rest).items()}
    for k, row in numbers.items():
        first = source_of(builder, loop.feeds[k], 1)
        made[k] = _write_sum(builder, first, made[row], loop.turns * ends[row][1])
    return {k: made[k] for k in loop.results}
