"""Records the user's callbacks as bodies. What they capture becomes their parameters."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autodiff.drivers.routines import BROKEN
from autodiff.interception.hook import hooked
from autodiff.library.numpy_functions.ranges import QuickWayOnly
from autodiff.loops.unrolling import unrolled
from autodiff.passes.splice import copy_slots, splice
from autodiff.pipeline.record import Recorded, captured
from autodiff.pipeline.recorded_step import recorded_for_reuse, require_merged
from autodiff.solvers.body import Body, joined
from autodiff.solvers.problem import Problem
from autodiff.tape.builder import Builder
from autodiff.tracing.lifting import concrete, lift, peek
from autodiff.tracing.refusal import refuse, user_frame
from autodiff.tracing.tracers import TracedArray

_USE_WHERE = "Choose with np.where, and look up with np.interp or np.searchsorted."


def numbers_from(function: Any, *args: Any, size: int) -> Any:
    """What the user's function gives, as a vector. A single number stands for all."""
    result = joined(lift(hooked(function)(*args)))
    if len(result) not in (1, size):
        raise ValueError(f"expected {function!r} to give {size} numbers, received {len(result)}")
    return np.broadcast_to(result, size)


class BodyJob(NamedTuple):
    """What one body is to compute."""

    on_head: Callable[[Any], Any]  # from the inputs that the driver chooses
    user: Any  # the user's functions and arguments, which that calls


class UserBodies:
    """The bodies of one call of a solver, recorded at the same `head`."""

    def __init__(self, solver: str, head: Any, jobs: Mapping[int, BodyJob]) -> None:
        self._subject, self._jobs = f"the callback of {solver}", jobs
        recordings = {number: self._record(job, head) for number, job in jobs.items()}
        parts = [[*captured(one.recording).values(), head[:0]][0] for one in recordings.values()]
        everything = joined(*parts)
        # They are numbered as they were met, so that calls on other values get equal bodies.
        numbers: dict[int, int] = {}
        met = everything.slots.tolist()
        places = np.array([numbers.setdefault(slot, len(numbers)) for slot in met], np.int64)
        slots = np.array(list(numbers), np.int64)
        #: The traced values that any of them captures.
        self.parameters: Any = TracedArray(everything.recording, slots)
        each = np.split(len(head) + places, np.cumsum(list(map(len, parts)))[:-1])
        self.bodies = {
            number: _as_body(recorded, len(head), len(slots), own)
            for (number, recorded), own in zip(recordings.items(), each, strict=True)
        }

    def _record(self, job: BodyJob, head: Any) -> Recorded:
        def on_head(inputs: Any) -> Any:
            inputs.recording.attach(QuickWayOnly())
            return job.on_head(inputs)

        cure = "Make it a function of its arguments and of what it captures."
        recorded = recorded_for_reuse(on_head, lambda: head, job.user, self._subject, cure)
        require_merged(recorded, self._subject, _USE_WHERE)
        return recorded

    def outcome(self, problem: Problem, x: Any, statuses: Any) -> np.ndarray:
        """The plain `statuses`, which are guarded. If the user's code has raised, so does this."""
        try:
            plain = concrete(statuses)
        except Exception as error:  # from a primitive. No guard would lead to a path that caught it
            statuses.recording.note(error)
            raise
        if plain[0] <= BROKEN:
            self._raise_again(*problem.linked.witness(peek(x)))
        return plain

    def _raise_again(self, number: int, head: np.ndarray) -> NoReturn:
        self._jobs[number].on_head(head)
        refuse(
            f"At {head}, {self._subject} decides otherwise than where it was recorded.", _USE_WHERE
        )


def _as_body(recorded: Recorded, head: int, parameters: int, captures: np.ndarray) -> Body:
    """Loops are written out, so that every branch in them can be seen."""
    tape, builder = unrolled(recorded.tape), Builder(head + parameters)
    live = {}
    if len(captures):
        place = copy_slots(builder, builder.allocate(len(captures)), captures)
        live[recorded.recording.captured_block] = place
    (start,) = splice(builder, tape, np.arange(head), live)
    output = builder.vector(start, tape.length(tape.outputs[0]))
    return Body(builder.finish(builder.vector(0, head + parameters), output, tape.nested))


class _Alarm:
    """A `Callback` that issues a warning, at the line that it was made for."""

    def __init__(self, message: str, category: type[Warning]) -> None:
        frame, self.name, self.signature = user_frame(), "warning", message
        self._warning = message, category, frame.f_code.co_filename, frame.f_lineno
        self._module = frame.f_globals.get("__name__")
        self._registry = frame.f_globals.setdefault("__warningregistry__", {})

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        warnings.warn_explicit(*self._warning, self._module, self._registry)
        return np.zeros(1)


def warn_in_each_call(statuses: Any, message: str, category: type[Warning]) -> None:
    """Warn now, and in every replay of this path. The `statuses` are what led here."""
    alarm: Any = _Alarm(message, category)
    recording, quiet = statuses.recording, joined(statuses[:0], 0.0)
    start = recording.call(alarm, quiet.slots, alarm.evaluate(peek(quiet)))
    recording.decide(np.array([start]))  # or it would be dead code
