"""Records a function once, and writes it into an outer recording as the body of a loop."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.interception.carried_state import CarriedState
from autodiff.loops.drafts import Draft
from autodiff.loops.simplifying import write_narrowed
from autodiff.pipeline.record import Recorded, record
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.format import Instruction, fields, instructions, operands
from autodiff.tape.operands import ONE, ZERO, Operand, address, block_of, first_slot, moved
from autodiff.tape.operations import Op
from autodiff.tape.strided import Shape, packed
from autodiff.tracing.complex_values import COMPLEX, from_parts, parts_of
from autodiff.tracing.dtypes import require_exact
from autodiff.tracing.layout import adjacent
from autodiff.tracing.lifting import peek, slots_in, traced
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import describe, refuse
from autodiff.tracing.tracers import FLOAT, TracedArray, TracedScalar, Tracer
from autodiff.tracing.unlisted import array_at

_RAISES, _SUBJECT = "an arm raises", "a scan's step"
#: From the leaves of a state and of an input, to those of the next state and of an output.
LeafStep = Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]]


def _as_real(leaves: Sequence[Any]) -> list[Any]:
    """A complex leaf gets one more axis, the last, for its two parts."""
    return [np.stack(parts_of(leaf), -1) if leaf.dtype == COMPLEX else leaf for leaf in leaves]


def _restored(leaves: Sequence[Any], dtypes: Sequence[np.dtype]) -> list[Any]:
    """The inverse of `_as_real`, for leaves that had these dtypes."""
    return [
        from_parts(leaf[..., 0], leaf[..., 1]) if dtype == COMPLEX else leaf
        for leaf, dtype in zip(leaves, dtypes, strict=True)
    ]


def _end_to_end(leaves: Sequence[Any]) -> Any:
    return np.concatenate([np.empty(0), *(leaf.astype(FLOAT).reshape(-1) for leaf in leaves)])


def _shaped_like(flat: TracedArray, leaves: Sequence[Any]) -> list[Any]:
    parts = np.split(flat.slots, np.cumsum([leaf.size for leaf in leaves], dtype=int))
    return [
        traced(flat.recording, slots.reshape(leaf.shape).copy(), leaf.dtype)
        for slots, leaf in zip(parts, leaves, strict=False)
    ]


class RecordedStep:
    """`step`, recorded at a state and an input. Its guards become conditions on every turn."""

    def __init__(
        self, outer: Recording, step: LeafStep, state: list[Any], x: list[Any], inner: Any
    ) -> None:
        """`inner` is the user's function, which `step` calls."""
        self._outer, self._count = outer, len(state)
        #: The shape and the dtype of each leaf of the new state, and then of the output, as reals.
        self._forms: list[tuple[Shape, np.dtype]] = []
        self._dtypes: list[np.dtype] = []
        dtypes, leaves = [leaf.dtype for leaf in (*state, *x)], _as_real([*state, *x])

        def on_a_vector(flat: TracedArray) -> Any:
            given = _restored(_shaped_like(flat, leaves), dtypes)
            new, y = step(given[: len(state)], given[len(state) :])
            self._dtypes, results = [leaf.dtype for leaf in (*new, *y)], _as_real([*new, *y])
            self._forms = [(leaf.shape, leaf.dtype) for leaf in results]
            return _end_to_end(results)

        self._recorded = recorded_for_reuse(
            on_a_vector,
            lambda: _end_to_end(leaves),
            inner,
            _SUBJECT,
            "Keep what changes in the state or in xs.",
        )
        self._tape = tape = self._recorded.tape
        self.keeps_dtypes = self._dtypes[: len(state)] == dtypes[: len(state)]
        self.calls_python = bool(tape.calls()) or any(tape.solvers())
        if not self.calls_python:
            require_merged(
                self._recorded, _SUBJECT, "Choose with np.where, or write a plain for loop."
            )

    def write(
        self, state: list[Any], xs: list[Any], turns: int
    ) -> tuple[int, list[Any], list[Any]]:
        """Run so many turns. Gives how many come before any whose guards fail, and the results."""
        outer, draft = self._outer, Draft(turns, after=self._tape)
        body, place, states = draft.body, Operand(0), []
        new = first_slot(self._tape.outputs[0])
        for k, leaf in enumerate(_as_real([*state, *xs])):
            is_state = k < len(state)
            if size := leaf.size // (1 if is_state else turns):
                feed = draft.feed(_address_in(outer, leaf), size, moves=not is_state)
                body.copy(place, feed, size)
                states += [(feed, moved(new, place))] * is_state
                place = moved(place, size)
        code = self._with_captures_fed(draft)
        is_guard = fields(code)["op"] == Op.GUARD
        body.extend(code[~is_guard])
        sizes = [math.prod(shape) for shape, _ in self._forms]
        rows = [(moved(new, sum(sizes[:k])), size) for k, size in enumerate(sizes) if size]
        carried = len(states)
        if is_guard.any():
            states += _count_of_usual_turns(draft, list(instructions(code[is_guard])))

        with outer as builder:
            outer.nested |= self._tape.nested
            body.sites[0] = builder.sites[builder.site]
            loop = draft.finish(states, rows[carried:])
            made = write_narrowed(builder, loop, list(loop.results)) if loop.results else {}
        starts = iter(
            [start for k, start in sorted(made.items()) if not carried <= k < len(states)]
        )
        results = [
            _tracer_at(outer, starts, shape if k < self._count else (turns, *shape), dtype)
            for k, (shape, dtype) in enumerate(self._forms)
        ]
        results = _restored(results, self._dtypes)
        usual = int(outer.decide(np.array(made[carried]))) if is_guard.any() else turns
        return usual, results[: self._count], results[self._count :]

    def _with_captures_fed(self, draft: Draft) -> np.ndarray:
        """The step's code. It has one block for all that it captures, and each gets a feed."""
        inner, body, code = self._recorded.recording, draft.body, self._tape.code.copy()
        if inner.captures:
            block, first = inner.captured_block, body.size
            for recording, slots in inner.captures:
                source = _address_in(self._outer, TracedArray(recording, slots))
                if slots.size:
                    body.copy(body.allocate(slots.size), draft.feed(source, slots.size), slots.size)
            operands(code)[block_of(operands(code)) == block] += first - address(block, 0)
            body.blocks[block] = 0
        return code


def recorded_for_reuse(
    f: Callable[[Any], Any], point: Callable[[], Any], inner: Any, subject: str, cure: str
) -> Recorded:
    """`f` with its branches merged, unless it differs from call to call.

    It only wraps the user's `inner`, which a refusal calls `subject`.
    """

    def once() -> Recorded:
        x = point()
        return record(f, x, x.shape, lambda _: contextlib.nullcontext(()), step=inner)

    # The first call may fill a cache, so it is the second that has to change nothing.
    first, before, again = once(), CarriedState(inner), once()
    if name := before.changed_in(CarriedState(inner)):
        opening = subject[0].upper() + subject[1:]
        refuse(f"{opening} changes {name}, though it is called only a few times.", cure)
    if first.tape.digest() != again.tape.digest() or _captured(first) != _captured(again):
        refuse(f"Two recordings of {subject} differ, so it is random or has hidden state.", cure)
    return first


def require_merged(recorded: Recorded, subject: str, cure: str) -> None:
    """Only a branch that raises may stay a guard. Any other could work at one point alone."""
    tape = recorded.tape
    for number in fields(tape.code)["site"][tape.guards()].tolist():
        why = recorded.unmerged.get((site := tape.sites[number])[:2], _RAISES)
        if not why.startswith(_RAISES):
            refuse(
                f"A branch in {subject} cannot be merged, since {why}:\n  {describe(site)}", cure
            )


def _captured(recorded: Recorded) -> list[bytes]:
    return [peek(TracedArray(*capture)).tobytes() for capture in recorded.recording.captures]


def _address_in(recording: Recording, leaf: Any) -> Operand:
    """Where the entries of an array lie side by side."""
    if not leaf.size:
        return ZERO
    if isinstance(leaf, Tracer):
        slots = slots_in(recording, leaf)
        with recording as builder:
            return adjacent(builder, slots)
    require_exact(leaf)
    with recording as builder:
        return builder.constant(np.ascontiguousarray(leaf, FLOAT).reshape(-1))


def _tracer_at(recording: Recording, starts: Any, shape: Shape, dtype: np.dtype) -> Any:
    if not shape:
        return TracedScalar(recording, next(starts), dtype)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    return array_at(recording, packed(next(starts), shape), dtype)


def _compute(builder: Builder, name: str, *inputs: Operand) -> Operand:
    out = builder.new_array(builder.array_of(inputs[0]).shape)
    builder.emit(OPCODE[name], out, *inputs)
    return out


def _count_of_usual_turns(draft: Draft, guards: list[Instruction]) -> list[tuple[Operand, Operand]]:
    """Two more states: that count, and whether every guard has held so far."""
    body, count, held = draft.body, draft.feed(np.zeros(1), 1), draft.feed(np.ones(1), 1)
    failures = body.allocate(1)
    for guard in guards:
        sides = guard.a, guard.b
        signs = [_compute(body, "signbit", one) for one in sides]  # a guard tells 0.0 from -0.0
        for pair in (sides, signs):
            body.emit(Op.AXPY, failures, _compute(body, "not_equal", *pair), ONE)
    holds = _compute(body, "where", failures, ZERO, held)
    return [(count, _compute(body, "add", count, holds)), (held, holds)]
