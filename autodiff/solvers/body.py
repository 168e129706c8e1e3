"""A *body* is a recorded function of one vector. New ones are written as NumPy code on others."""

import contextvars
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autodiff.loops.simplifying import simplify
from autodiff.passes.splice import copy_slots, splice
from autodiff.pipeline.derive import Kind, product_tape
from autodiff.tape.builder import Builder
from autodiff.tape.operands import DIRECTION, address
from autodiff.tape.tape import Tape
from autodiff.tracing.lifting import lift, recording_of, slots_in
from autodiff.tracing.primitives import rule
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import current_recording
from autodiff.tracing.tracers import TracedArray

#: Places in a vector.
Columns = tuple[int, ...]
#: How many results each cache of this package keeps.
CACHED = 128


def joined(*parts: Any) -> Any:
    """Numbers and arrays, flat and end to end, as a traced vector even if they are plain."""
    lifted = list(map(lift, parts))
    recording = recording_of(lifted) or current_recording.get()
    slots = [slots_in(recording, part).ravel() for part in lifted]
    return TracedArray(recording, np.concatenate(slots))


def split(vector: Any, *sizes: int) -> list[Any]:
    """Parts of these sizes, and then the rest."""
    ends = [0, *itertools.accumulate(sizes), len(vector)]
    return [vector[start:end] for start, end in itertools.pairwise(ends)]


def detached(*parts: Any) -> Any:
    """`joined`, with no derivative."""
    return rule("detach", joined(*parts))


def times(a: Any, b: Any) -> Any:
    """``a * b``, where zero times anything is zero."""
    return rule("times", a, b)


def undefined_where(condition: Any, x: Any) -> Any:
    """Zero, or where the condition holds NaN, and so are its derivatives of any order in `x`."""
    return times(np.where(condition, np.nan, 0.0), 2 + np.sin(np.sum(x)))


def columns_within(columns: Iterable[int], start: int, size: int) -> Columns:
    """Those in a part of the vector, counted from the start of that part."""
    return tuple(column - start for column in columns if start <= column < start + size)


def shifted(columns: Iterable[int], distance: int) -> Columns:
    return tuple(column + distance for column in columns)


@dataclasses.dataclass(frozen=True)
class Direction:
    """A change of a vector that is zero but in some places. No work is spent on the others."""

    columns: Columns
    values: Any

    @classmethod
    def of(cls, *parts: Any, start: int = 0) -> "Direction":
        """The change of adjacent places."""
        values = joined(*parts)
        return cls(tuple(range(start, start + len(values))), values)

    def __add__(self, other: "Direction") -> "Direction":
        """For one that has other places."""
        return Direction(self.columns + other.columns, joined(self.values, other.values))

    def shifted(self, distance: int) -> "Direction":
        return Direction(shifted(self.columns, distance), self.values)

    def within(self, start: int, size: int) -> "Direction":
        inside = [k for k, column in enumerate(self.columns) if start <= column < start + size]
        return Direction(columns_within(self.columns, start, size), self.values[inside])

    def dense(self, start: int, size: int) -> Any:
        part, places = self.within(start, size), np.full(size, -1)
        places[list(part.columns)] = range(len(part.columns))
        return joined(part.values, 0.0)[places]

    def reach(self, x: Any) -> Any:
        """Its size beside `x`, which scales the absolute tolerance of a derivative along it."""
        sizes = np.maximum(abs(detached(x[list(self.columns)])), 1)
        largest = np.max(abs(detached(self.values)) / sizes)
        return np.where(largest > 0, largest, 1.0)


class Body:
    """Immutable. Two are equal if they compute the same in the same way."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape = simplify(tape)
        self.input_count, self.output_count = tape.length(tape.inputs), tape.length(tape.outputs[0])
        self._digest = tape.digest() + bytes([tape.nested])
        # A digest knows a primitive only by its name, which another may have too.
        calls = [id(site.callback) for site in tape.sites if site.callback]
        self._identity = self._digest, calls, [solver for _, solver in tape.solvers()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Body({self._digest.hex()})"

    @property
    def unguarded(self) -> Tape:
        """The solver of the value has checked the guards, so derivatives go without them."""
        return self.tape._replace(code=np.delete(self.tape.code, self.tape.guards(), 0))

    def __call__(self, *parts: Any) -> Any:
        return _inlined(self.unguarded, joined(*parts), {})

    def push(self, x: Any, direction: Direction) -> Any:
        """How the outputs change along a direction."""
        if not direction.columns:
            return joined(np.zeros(self.output_count))
        return self._product(Kind.JVP, x, direction.columns, direction.values)

    def pull(self, x: Any, columns: Columns, weights: Any) -> Any:
        """The slopes in some inputs of a weighted sum of the outputs."""
        return self._product(Kind.VJP, x, columns, weights) if columns else x[:0]

    def _product(self, kind: Kind, x: Any, columns: Columns, vector: Any) -> Any:
        tape, block = _product_of(self, kind, columns)
        return _inlined(tape, x[list(columns)], {block: x, DIRECTION: joined(vector)})


@functools.lru_cache(CACHED)
def _product_of(body: Body, kind: Kind, columns: Columns) -> tuple[Tape, int]:
    """A tape whose x is only these inputs, and the block in which it reads the others."""
    builder = Builder(len(columns))
    block = builder.add_block(body.input_count)
    slots = address(block, 0) + np.arange(body.input_count)
    slots[list(columns)] = range(len(columns))
    (start,) = splice(builder, body.unguarded, slots, {})
    ends = builder.vector(0, len(columns)), builder.vector(start, body.output_count)
    return product_tape(builder.finish(*ends, body.tape.nested), kind), block


def _inlined(tape: Tape, x: Any, live: Mapping[int, Any]) -> Any:
    """The last output of `tape`, written into the recording that all these vectors are in."""
    with x.recording as builder:
        x.recording.nested |= tape.nested
        places = {
            block: copy_slots(builder, builder.allocate(len(vector)), vector.slots)
            for block, vector in live.items()
        }
        start = splice(builder, tape, x.slots, places)[-1]
    return TracedArray(x.recording, np.arange(start, start + tape.length(tape.outputs[-1])))


def written(function: Callable[..., Any], *sizes: int, is_sweep: bool = False) -> Body:
    """A function of ours that makes no decision, on vectors of these sizes.

    It `is_sweep` if it only hands on the derivatives that it takes, and so hides no NaN in them.
    """

    def run() -> Tape:
        current_recording.set(recording := Recording(np.zeros(sum(sizes))))
        recording.nested = not is_sweep
        parts = split(TracedArray(recording, np.arange(sum(sizes))), *sizes)[:-1]
        with np.errstate(all="ignore"):
            tape = recording.finish(joined(function(*parts)).slots)
        assert not len(tape.guards()), f"{function} has made a decision"
        return tape

    return Body(contextvars.Context().run(run))
