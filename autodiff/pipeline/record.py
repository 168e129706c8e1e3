"""Records the user's function, judges the run, and nests it in any outer recording."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import autodiff.library  # noqa: F401 (importing it registers the functions)
from autodiff.errors import TapeLimitError, TraceError
from autodiff.interception.foreign_errors import Suspect, Suspects, described, plain_errors
from autodiff.interception.hook import hooked
from autodiff.interception.hook.branches.merging import Merging
from autodiff.passes.splice import splice
from autodiff.pipeline.contexts import isolated
from autodiff.pipeline.failed_solvers import blame_solver, solver_failures
from autodiff.pipeline.inputs import Form, Shape, unflatten
from autodiff.pipeline.runs import Function, MakeArguments, TracedRun
from autodiff.tape.constants import ConstantStore
from autodiff.tape.operands import Operand
from autodiff.tape.tape import Tape
from autodiff.tracing.layout import adjacent
from autodiff.tracing.lifting import peek, recording_of, slots_in
from autodiff.tracing.primitives import rule
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import refuse
from autodiff.tracing.tracers import TracedArray, Tracer

_MOST_RUNS = 4
#: Relative tolerances. A cache that tests with `np.allclose` may give that of a point nearby.
_ROUNDING, _CACHE_TOLERANCE = 1e-9, 1e-4


class Recorded(NamedTuple):
    tape: Tape
    shape: Shape  # of the function's value
    recording: Recording
    primitive_raised: bool
    #: By file and line, why a branch in a loop could not be merged.
    unmerged: Mapping[tuple[str, int], str]


def _agree(first: Any, second: Any, tolerance: float) -> bool:
    if first is None or second is None or np.shape(first) != np.shape(second):
        return False
    return np.allclose(first, second, tolerance, 0, equal_nan=True)


def _trusted(guessing: TracedRun, truthful: TracedRun) -> TracedRun:
    """Choose between a run in which each cache was made to miss, and one told the truth."""
    if not (truthful.caches.has_told_truth and truthful.recording.decisions) or truthful.error:
        return truthful
    if guessing.error is None and not _agree(guessing.value, truthful.value, _CACHE_TOLERANCE):
        return truthful  # a cache would have left the value as it was
    try:
        return guessing if truthful.caches.is_list_of_points() else truthful
    except TraceError as doubt:
        truthful.error = guessing.error if isinstance(guessing.error, TraceError) else doubt
        return truthful


def _plain_run(f: Function, point: Any, args: Sequence[Any]) -> tuple[Any, list[Suspect]]:
    """The value on plain numbers, or None if it raises; and the errors that it meets."""
    met: list[Suspect] = []
    try:
        value = isolated(lambda: plain_errors.set(met), lambda: hooked(f)(point, *args))
        return np.asarray(value, float), met
    except (TraceError, TapeLimitError):
        raise
    except Exception as error:
        return None, [*met, *filter(None, [described(error)])]


def _refusal_for_suspects(run: TracedRun, value: Any, met: list[Suspect]) -> TraceError | None:
    """The refusal for an error that only tracers meet, if it made a difference to `run`."""
    own = [each for each in run.suspects if not any(map(each.is_like, met))]
    own = [each for each in own if each.inside or not any(map(each.is_from, own))]
    if not own:
        return None
    if run.error is not None:
        last = described(run.error)
        if value is not None or last is None or not met:
            return own[-1].refusal()
        is_as_plain = any(map(last.is_like, met)) or (own == [last] and last.is_reworded(met[-1]))
        return None if is_as_plain else own[-1].refusal()
    # Plain numbers may fail on that line too, with another error. The two runs then agree only by
    # chance, and a replay at another point would be wrong.
    is_chance = run.recording.is_for_replay and any(a.site == b.site for a in own for b in met)
    return own[0].refusal() if is_chance or not _agree(run.value, value, _ROUNDING) else None


def _settled_run(
    f: Function,
    x: Any,
    form: Form,
    arguments: MakeArguments,
    store: ConstantStore | None,
    merging: Callable[[], Merging],
) -> TracedRun:
    """A run in which no guess about a cache is left open."""
    runs: list[TracedRun] = []
    while not runs or runs[-1].caches.must_repeat:
        if len(runs) == _MOST_RUNS:
            refuse(
                f"{f!r} keeps comparing x with values that it stores, and is not a cache of x.",
                "Pass those values in args.",
            )
        run = TracedRun(f, x, store, runs[-1] if runs else None, merging())
        run.make(form, arguments)
        runs.append(run)
    return _trusted(runs[0], run) if len(runs) > 1 else run


def _doubt_about_merging(run: TracedRun) -> str:
    """Why the run has to be repeated without merging, if so. Only that tells what an error is."""
    if not run.merging.has_merged or isinstance(run.error, TapeLimitError):
        return ""
    if run.error is None and not run.suspects:
        # What it adds that number to would be on the tape, and would differ in the next run.
        return "the function keeps a number that a branch chose" if run.keeps_merged else ""
    problem = str(run.error) if run.error else next(iter(run.suspects)).text
    return "with merged branches the function fails: " + " ".join(problem.split("\n")[:2]).rstrip(
        "."
    )


def record(
    f: Function,
    x: Any,
    form: Form,
    arguments: MakeArguments,
    store: ConstantStore | None = None,
    plain_arguments: Callable[[], Sequence[Any]] = tuple,
    *,
    step: Function | None = None,
    on_failure: Callable[[Recorded, Exception], None] | None = None,
) -> Recorded:
    """Record `f` at the flat `x`, with what `arguments` makes for the recording after it.

    It runs once, unless a guess about a cache or the cause of an error has to be settled. If
    `f` only wraps the user's `step` of a loop, every branch is merged, even without a `store`.
    If `f` raises, `on_failure` is first shown the tape up to there, which has no value.
    """
    merging = functools.partial(Merging, f if step is None else step, always=step is not None)
    failed = [] if (outer_failed := solver_failures.get()) is None else outer_failed
    settled_run = functools.partial(
        isolated, lambda: solver_failures.set(failed), _settled_run, f, x, form, arguments, store
    )
    run = settled_run(merging)
    if obstacle := _doubt_about_merging(run):
        run.error = None  # which holds the frames of that run
        run = settled_run(lambda: merging(obstacle=obstacle))
    failure = run.error
    if run.suspects and not isinstance(failure, (TraceError, TapeLimitError)):
        if run.outer is None:
            point = unflatten(np.array(peek(x)), form, scalars=True)
            failure = (
                _refusal_for_suspects(run, *_plain_run(f, point, plain_arguments())) or failure
            )
        elif (outer_suspects := run.outer.attached(Suspects)) is not None:
            # Only the outermost function can be run on plain numbers, so that run settles these.
            outer_suspects.update(run.suspects)
    unmerged = run.merging.unmerged
    recorded = Recorded(run.tape, run.slots.shape, run.recording, run.primitive_raised, unmerged)
    if failure is None:
        run.outcome.is_complete = True
        return recorded
    blame_solver(failure, failed)
    if isinstance(failure, (TraceError, TapeLimitError)):
        if run.outer is not None:
            run.outer.note(failure)
    elif store is None and is_nested(x, run.recording):
        # The outer function may catch this, so it must be guarded by what led here.
        inline(run.tape, x, captured(run.recording))
    elif on_failure is not None and not run.recording.captures:
        on_failure(recorded, failure)
    try:
        raise failure
    finally:
        run.error = failure = None  # or they would be in a cycle with this frame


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
            adjacent(builder, slots_in(outer, value)) if len(value) else Operand(0)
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
