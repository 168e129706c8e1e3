"""Makes NaN of the derivatives that `eigh`, `eig` and `svd` cannot give where their values repeat.

The formulas divide by the gaps between values, but that alone is not loud: a gap of rounding error
gives finite noise, and a zero tangent silences an infinity, as in ``V * log(w) @ V.T`` at the
identity. So a path with repeated values also computes what its outputs depend on, and subtracts
from each a zero whose derivatives are NaN from the first order that cannot be trusted.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autodiff.passes.linearize import spread_dependence
from autodiff.rules import OPCODE
from autodiff.rules.templates import NO_PARTIAL, PARTIALS
from autodiff.tape.builder import Builder
from autodiff.tape.format import COLUMNS, ON_THE_LEFT, Instruction, fields, view_table
from autodiff.tape.opcodes import IN_PLACE, is_rule
from autodiff.tape.operands import ONE, WORK, ZERO, Operand, block_of, moved, offset_of
from autodiff.tape.operations import ROW_EXTREMES, Op
from autodiff.tracing.layout import vector_operand
from autodiff.tracing.primitives import rule, total
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import TRUTH, TracedArray

#: Neighbours repeat if their gap is within these shares of the largest value, or of their own size.
_OF_LARGEST, _OF_OWN = 1e-12, 1e-9
#: A slot's doubt is the lowest order at which it has no derivative. A sum keeps the worse of two.
_NO_DOUBT, _SECOND_ORDER, _FIRST_ORDER = 0.0, math.inf, math.nan


class _Source(NamedTuple):
    """A factorisation with repeated values."""

    doubts: list[tuple[Any, Any]]  # each of its results, with the doubt of each entry
    change: Any  # zero, with a derivative in every entry of the matrices concerned
    alarm: Any  # NaN. It is made on the user's line, which `explain` then names


def watch(matrices: Any, values: Any, *vectors: Any, tall: Any = None) -> None:
    """Look for repeats among sorted `values`, which belong to the columns of each of `vectors`.

    The columns of `tall` do not span their space, so for them a zero is a repeat too.
    """
    sizes = rule("absolute", values)
    noise = rule("multiply", rule("maximum", sizes[..., :1], sizes[..., -1:]), _OF_LARGEST)
    gaps = rule("absolute", rule("subtract", values[..., 1:], values[..., :-1]))
    least = rule("maximum", noise, rule("multiply", sizes[..., 1:], _OF_OWN))
    close = rule("less_equal", gaps, least, dtype=TRUTH)
    vanishes = False if tall is None else rule("less_equal", sizes, noise, dtype=TRUTH)
    if not (np.any(close) if tall is None else np.any(close) | np.any(vanishes)):
        return
    end = np.zeros((*values.shape[:-1], 1), bool)
    repeats = np.concatenate([close, end], -1) | np.concatenate([end, close], -1)
    concerned = np.any(repeats | vanishes, -1, keepdims=True)
    # The second derivative of any vector, like the third of any value, needs the first of them all.
    others = rule("where", concerned, _SECOND_ORDER, _NO_DOUBT)
    doubts = [(values, rule("where", repeats | vanishes, _SECOND_ORDER, _NO_DOUBT))]
    for columns in vectors:
        undefined = repeats | vanishes if columns is tall else repeats
        doubts.append((columns, rule("where", undefined, _FIRST_ORDER, others)[..., None, :]))
    _note(matrices, concerned, doubts)


def watch_general(matrices: Any, repeats: Any, values: list[Any], vectors: list[Any]) -> None:
    """The same for matrices that need not be symmetric, given which of their values repeat.

    Such values have not even a first derivative. They also leave the inverse of the vectors
    undefined, which every other derivative needs, but for the first of the other values.
    """
    if not np.any(repeats):
        return
    concerned = np.any(repeats, -1, keepdims=True)
    of_values = rule(
        "where", repeats, _FIRST_ORDER, rule("where", concerned, _SECOND_ORDER, _NO_DOUBT)
    )
    of_vectors = rule("where", concerned, _FIRST_ORDER, _NO_DOUBT)[..., None]
    doubts = [(part, of_values) for part in values] + [(part, of_vectors) for part in vectors]
    _note(matrices, concerned, doubts)


def _note(matrices: Any, concerned: Any, doubts: list[tuple[Any, Any]]) -> None:
    weights = np.random.default_rng(0).uniform(1, 2, matrices.shape)  # so that nothing cancels
    offsets = rule("multiply", rule("subtract", matrices, rule("detach", matrices)), weights)
    change = total(rule("where", concerned[..., None], offsets, 0.0), range(offsets.ndim))
    source = _Source(doubts, change, rule("add", rule("detach", change), math.nan))
    recording = change.recording
    with recording:
        recording.attach(_Epilogue(recording)).sources.append(source)


def with_epilogue(recording: Recording, slots: np.ndarray) -> np.ndarray:
    """The slots that the tape is to give, for those of the function's value."""
    epilogue = recording.detach(_Epilogue)
    return epilogue(slots.ravel()).reshape(slots.shape) if epilogue and slots.size else slots


class _Epilogue:
    """Takes the slots of a recording's outputs to those that stand for them."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.sources: list[_Source] = []

    def __call__(self, slots: np.ndarray) -> np.ndarray:
        outputs, doubts = (TracedArray(self.recording, one) for one in (slots, self._doubts(slots)))
        change, alarm = self.sources[0].change, self.sources[0].alarm
        for source in self.sources[1:]:
            change = rule("add", change, source.change)
        # A polynomial in `change`, by Horner's rule. In `times`, zero times NaN is zero.
        zero = rule("times", change, alarm)
        for doubted in (doubts, rule("isnan", doubts)):
            zero = rule("times", change, rule("add", zero, rule("where", doubted, alarm, 0.0)))
        return rule("subtract", outputs, zero).slots

    def _doubts(self, slots: np.ndarray) -> np.ndarray:
        """The slots that hold the doubts of these. Each work slot's is a fixed distance on."""
        with self.recording as builder:
            code = np.frombuffer(builder.code.copy(), np.int64).reshape(-1, COLUMNS)
            shift = self.recording.reserve(builder.size)
            reached = np.zeros(shift, np.uint8)
            for result, doubt in (pair for source in self.sources for pair in source.doubts):
                reached[result.slots] = 1
                # In the order of their addresses, a factorisation's results need no gather.
                order = np.argsort(result.slots, axis=None)
                places = result.slots.ravel()[order] + shift
                numbers = np.broadcast_to(doubt.slots, result.shape).ravel()[order]
                breaks = np.flatnonzero(np.diff(places) != 1) + 1
                for run in zip(np.split(places, breaks), np.split(numbers, breaks), strict=True):
                    out, seeds = (vector_operand(builder, one) for one in run)
                    builder.emit(Op.AXPY, out, seeds, ONE)
            views = view_table(builder.views.copy())
            spread_dependence(code, views, reached)
            steps = fields(code)[fields(code)["op"] != Op.GUARD]
            for step in steps[reached[offset_of(steps["out"])] != 0].tolist():
                _pass_doubt(builder, Instruction(*step), shift)
        return np.where(block_of(slots) == WORK, slots + shift, ZERO)


def _pass_doubt(builder: Builder, step: Instruction, shift: int) -> None:
    """Add, to the doubt of each entry that `step` writes, those that it has a slope in."""
    out = moved(step.out, shift)
    a, b, c = (
        moved(one, shift) if block_of(one) == WORK else ZERO for one in (step.a, step.b, step.c)
    )

    def add(doubt: Operand, rows: int | None = None, columns: int = 1) -> None:
        """With a shape, the doubt is first summed down to it."""
        if doubt == ZERO:
            return
        if rows is not None:
            summed = builder.new_array((*stack, rows, columns))
            builder.emit(Op.AXPY, summed, doubt, ONE)
            doubt = summed
        builder.emit(Op.AXPY, out, doubt, ONE)

    rows, columns = builder.view_of(out)[:2]
    stack = builder.stack_of(step)
    if step.op == OPCODE["where"]:
        builder.emit(step.op, out, step.a, b, c)
    elif step.op in (OPCODE["maximum"], OPCODE["minimum"]):
        for operand, doubt in ((step.a, a), (step.b, b)):
            chosen = builder.new_array((*stack, rows, columns))
            builder.emit(OPCODE["equal"], chosen, operand, step.out)
            builder.emit(Op.AXPY, out, doubt, chosen)
    elif step.op in ROW_EXTREMES:
        chosen = builder.new_array(builder.array_of(step.a).shape)
        builder.emit(OPCODE["equal"], chosen, step.a, step.out)
        builder.emit(Op.AXPY, out, a, chosen)
    elif is_rule(step.op):
        for doubt, partial in zip((a, b, c), PARTIALS[step.op], strict=True):
            add(ZERO if partial == NO_PARTIAL else doubt)
    elif step.op == Op.AXPY:
        add(a)
        add(b)
    elif step.op in (Op.GATHER, Op.CUMSUM):
        if a != ZERO:
            builder.emit(step.op, out, a, step.b, flags=step.flags)
    elif step.op == Op.MATMUL:
        left, right = (b, a) if step.flags & ON_THE_LEFT else (a, b)
        add(left, rows, 1)
        add(right, 1, columns)
    else:
        add(a, 1, columns if IN_PLACE[step.op] else 1)
        add(b, 1, 1)
        add(c if step.op == Op.LOOP else ZERO, 1, 1)
