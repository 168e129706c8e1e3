"""Functions of flat vectors that are recorded once, and then run or differentiated as tapes."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.configs.runner import new_results
from autodiff.kernels.program import Program, ProgramTable
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.parallel.locks import ProcessLock
from autodiff.pipeline.derive import Kind, Options, derive, simplify
from autodiff.pipeline.nesting import nested_results
from autodiff.pipeline.record import record
from autodiff.tape.constants import ConstantStore
from autodiff.tape.limits import current_limits
from autodiff.tape.operands import FIXED_BLOCKS
from autodiff.tape.tape import Tape
from autodiff.tracing.lifting import peek
from autodiff.tracing.recording import Recording
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import TracedArray

MOST_ROUTES = 32


class Route:
    """The tape for one way through a function's branches. It reads a `part` of the data."""

    def __init__(self, tape: Tape, part: slice = slice(None)) -> None:
        self.tape, self.part = simplify(tape), part
        self._limit = current_limits.get().tape_bytes
        self._programs: dict[Kind, ProgramTable] = {}

    def _program(self, kind: Kind) -> ProgramTable:
        """Threads that race here make equal programs, and all use the first."""
        return self._programs.get(kind) or self._programs.setdefault(
            kind, ProgramTable([Program(derive(self.tape, kind, Options(), self._limit, simplify))])
        )

    def run(self, kind: Kind, x: np.ndarray, data: np.ndarray, direction: Any) -> list | None:
        """The flat results for `kind`, unless a guard fails."""
        program, live = self._program(kind), [np.ascontiguousarray(data[self.part])]
        results = new_results(kind, (self.tape.length(self.tape.outputs[0]),), len(x))
        frame = new_frame(program.frame_bytes)
        direction = None if direction is None else np.ascontiguousarray(direction)
        holds = run_in_steps(program, frame, x, results, live, direction) is not None
        return results if holds else None


class Replayed:
    """A thread-safe function of `x`, in which it can be differentiated, and of some `data`."""

    def find(
        self, kind: Kind, x: np.ndarray, data: np.ndarray, direction: Any
    ) -> tuple[Route, Any]:
        """The route that holds for these plain vectors, and its results."""
        raise NotImplementedError

    def result(self, kind: Kind, x: Any, data: Any, direction: Any = None) -> Any:
        """The flat value, Jacobian or product. It is traced if any of the vectors is."""
        if not holds_traced((x, data, direction)):
            return self.find(kind, x, data, direction)[1][-1]
        route, _ = self.find(Kind.VALUE, peek(x), peek(data), None)
        return nested_results(route.tape, kind, x, {FIXED_BLOCKS: data[route.part]}, direction)[-1]

    def product(self, x: Any, data: Any, row: Any, transposed: bool) -> Any:
        """The Jacobian in `x`, or its transpose, times `row`."""
        return self.result(Kind.VJP if transposed else Kind.JVP, x, data, row)


class PureFunction(Replayed):
    """A function that captures no traced value, and so can be recorded whenever it is needed."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function, self._limits, self._lock = function, current_limits.get(), ProcessLock()
        self._routes: tuple[Route, ...] = ()

    def _record(self, x: np.ndarray, data: np.ndarray) -> Route:
        def arguments(recording: Recording) -> Any:
            start = recording.add_live_block(data)
            return contextlib.nullcontext([TracedArray(recording, start + np.arange(len(data)))])

        current_limits.set(self._limits)
        recorded = record(self._function, x, x.shape, arguments, ConstantStore(), lambda: [data])
        return Route(recorded.tape)

    def find(
        self, kind: Kind, x: np.ndarray, data: np.ndarray, direction: Any
    ) -> tuple[Route, Any]:
        for route in self._routes:
            if results := route.run(kind, x, data, direction):
                return route, results
        # An empty context keeps this apart from any recording that the caller is making.
        route = contextvars.Context().run(self._record, x.copy(), data.copy())
        with self._lock.here():
            self._routes = (route, *self._routes)[:MOST_ROUTES]
        results = route.run(kind, x, data, direction)
        assert results, "autodiff recorded a guard that fails at once: a bug"
        return route, results
