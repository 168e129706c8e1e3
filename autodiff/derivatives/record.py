"""Runs the user's function on tracers, once, and nests the outcome in any outer recording."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.inputs import Form, Shape, unflatten
from autodiff.errors import TapeLimitError, TraceError
from autodiff.tape.constants import ConstantStore
from autodiff.tape.splice import splice
from autodiff.tape.tape import Tape
from autodiff.tracing.adoption.allocation import MARKING, use_allocator
from autodiff.tracing.adoption.arrays import release
from autodiff.tracing.hook import hooked
from autodiff.tracing.layout import adjacent
from autodiff.tracing.primitives import rule
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import current_recording
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.values import lift, peek, recording_of, slots_in


class Recorded(NamedTuple):
    tape: Tape
    shape: Shape  # of the function's value
    recording: Recording


def _result_slots(recording: Recording, result: Any) -> np.ndarray:
    if not holds_traced([result]):
        array = np.asarray(result)
        if array.dtype.kind not in "biuf" and not holds_traced(array.flat):
            raise ValueError(f"expected f to return real numbers, received {type(result).__name__}")
    return slots_in(recording, lift(result))


def record(
    f: Callable[..., Any],
    x: Any,
    form: Form,
    arguments: Callable[[Recording], AbstractContextManager[Sequence[Any]]],
    store: ConstantStore | None = None,
) -> Recorded:
    """Record `f` at the flat `x`, with what `arguments` makes for the recording after it."""
    recording, outer = Recording(peek(x), store), current_recording.get()
    recording.function, recording.entry_frame = f, id(sys._getframe())
    token, allocator = current_recording.set(recording), use_allocator(MARKING)
    try:
        point = unflatten(TracedArray(recording, np.arange(len(x))), form)
        try:
            with arguments(recording) as args:
                slots = _result_slots(recording, hooked(f)(point, *args)).copy()
        finally:
            if recording.buffers and outer is None:
                release(recording, [f])
        if recording.error is not None:
            raise recording.error
    except BaseException as error:
        tape, refusal = recording.finish(np.empty(0, np.int64)), recording.error
        if not isinstance(error, Exception):
            raise
        failure = refusal or error
        if isinstance(failure, (TraceError, TapeLimitError)):
            if outer is not None:
                outer.note(failure)
        elif store is None and is_nested(x, recording):
            # The outer function may catch this, so it must be guarded by what led here.
            inline(tape, x, captured(recording))
        if failure is error:
            raise
        raise failure from None
    finally:
        current_recording.reset(token)
        use_allocator(allocator)
    return Recorded(recording.finish(slots), slots.shape, recording)


def is_nested(x: Any, recording: Recording) -> bool:
    return bool(recording.captures) or isinstance(x, Tracer)


def captured(recording: Recording) -> dict[int, Any]:
    """The block of outer values that a recording read, by its number."""
    if not recording.captures:
        return {}
    parts: list[Any] = [TracedArray(outer, slots) for outer, slots in recording.captures]
    return {recording.captured_block: np.concatenate(parts)}


def inline(tape: Tape, x: Any, live: Mapping[int, Any]) -> list[Any]:
    """The flat outputs of `tape`, as tracers of the recording that `x` or a live block is in."""
    outer = recording_of([x, *live.values()])
    assert outer is not None
    with outer as builder:
        starts = [
            adjacent(builder, slots_in(outer, value)) if len(value) else 0
            for value in (x, *live.values())
        ]
        outer.nested = True
        addresses = dict(zip(live, starts[1:], strict=True))
        places = splice(builder, tape, builder.vector(starts[0], len(x)), addresses)
    value, *derivatives = (
        TracedArray(outer, np.arange(start, start + tape.length(output)))
        for start, output in zip(places, tape.outputs, strict=True)
    )
    return [value, *(rule("add", derivative, 0.0) for derivative in derivatives)]
