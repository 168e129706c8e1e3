"""Serves one call from a store's paths, and deals with whatever a kernel hands back to Python."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autodiff.configs.arguments import Arguments
from autodiff.configs.path_store import PathStore
from autodiff.configs.plans import Path, Plan, finished
from autodiff.configs.workspace import Workspace, busy
from autodiff.errors import TraceError
from autodiff.kernels import shortcuts, structs
from autodiff.kernels.linking import NEEDS_LOOPS, NEEDS_PYTHON
from autodiff.kernels.replay import replay
from autodiff.kernels.stepping import run_in_steps
from autodiff.pipeline.derive import Kind, result_sizes
from autodiff.pipeline.inputs import Shape
from autodiff.pipeline.nesting import nested_results
from autodiff.sparsity.patterns import Pattern
from autodiff.specialise import count_long_run, specialise_if_first, specialise_long_loops
from autodiff.tape.operands import FIXED_BLOCKS
from autodiff.tracing.lifting import concrete, peek
from autodiff.tracing.refusal import refuse
from autodiff.tracing.tracers import Tracer

Found = TypeVar("Found")
_UNUSED = np.empty(0)


class Call(NamedTuple):
    """What is asked. Arrays are flat."""

    kind: Kind
    x: Any
    arguments: Arguments
    direction: Any = None
    #: Of the weights of a VJP. A path whose value has another shape must not be run on them.
    shape: Shape | None = None

    def fits(self, shape: Shape) -> bool:
        return self.shape is None or self.shape == shape

    def require_fit(self, shape: Shape) -> None:
        if not self.fits(shape):
            raise ValueError(f"expected w of shape {shape}, received shape {self.shape}")


class Answer(NamedTuple):
    results: Sequence[Any]  # flat, but for a sparse matrix
    shape: Shape  # of the function's value


def new_results(
    kind: Kind, shape: Shape, inputs: int, pattern: Pattern | None = None
) -> list[np.ndarray]:
    sizes = result_sizes(kind, math.prod(shape), inputs, pattern.size if pattern else 0)
    return list(map(np.empty, sizes))


class Runner:
    """It is thread-safe unless it has a workspace, which only one call can use at a time."""

    def __init__(self, store: PathStore, workspace: Workspace | None) -> None:
        self.store, self.workspace = store, workspace

    def copy(self) -> "Runner":
        return Runner(self.store, self.workspace and Workspace(self.workspace.frame_bytes))

    def arguments(self, args: tuple[Any, ...]) -> Arguments:
        return Arguments(args, self.store.arguments) if args else self.store.arguments

    def run(self, call: Call) -> Answer:
        kind, x, arguments, direction, shape = call
        if isinstance(x, Tracer) or isinstance(direction, Tracer) or arguments.is_traced:
            return self._run_traced(call)
        # Most calls need no more than a kernel, which guards the workspace by itself.
        plans = self.store.plans(arguments.form, kind)
        if plans and (shape is None or shape == plans[0].shape):
            place = self.workspace.address if self.workspace else 0
            status, results = self._replay(plan := plans[0], call, place)
            if status == structs.DONE:
                return Answer(finished(plan.pattern, results), plan.shape)
            if status == structs.BUSY:
                raise busy()
            self.attend(status, plan)
        if self.workspace:
            return self.workspace.holding(functools.partial(self._run_in_full, call))
        return self._run_in_full(call)

    def _run_in_full(self, call: Call) -> Answer:
        call = call._replace(x=call.x.copy())
        return self._search(call, lambda plan: self._try(plan, call))

    def _replay(self, plan: Plan, call: Call, workspace: int) -> tuple[int, list[np.ndarray]]:
        """The status, and the results if that is DONE."""
        _, x, arguments, direction, _ = call
        live = arguments.addresses(self.store.arguments)
        results = list(map(np.empty, plan.result_sizes))
        status = shortcuts.ANY_CALL[plan.releases_gil].compiled(
            replay.address, plan.address, workspace, live.address if live else 0,
            x, _UNUSED if direction is None else direction, *(*results, _UNUSED, _UNUSED)[:3],
        )  # fmt: skip
        return status, results

    def attend(self, status: int, plan: Plan) -> None:
        """Do what a kernel cannot: compile a hot program, grow a spare frame, or raise."""
        index, status = divmod(status, structs.STATUSES)
        if status == structs.HOT:
            specialise_if_first(plan.programs[index])
        elif status == structs.FRAME_TOO_SMALL and not self.workspace:
            self.store.spares.grow(plan.frame_bytes)
        elif status == structs.NO_MEMORY:
            raise MemoryError(f"could not allocate {plan.frame_bytes} bytes of work buffers")

    def _search(self, call: Call, attempt: Callable[[Plan], Found | None]) -> Found:
        """What `attempt` makes of the path that holds, which is recorded if need be."""
        store = self.store
        if not store.paths:
            store.begin(call.x)
        while True:
            seen, raised = store.paths, None
            for plan in store.plans(call.arguments.form, call.kind):
                try:
                    if found := call.fits(plan.shape) and attempt(plan):
                        return found
                except Exception as error:
                    if not plan.needs & NEEDS_PYTHON:
                        raise
                    raised = error  # A primitive raised. Only a recording tells if f catches it.
            if path := store.add_path(call.x, call.arguments, seen):
                break
        if raised and not path.primitive_raised:
            raise raised
        call.require_fit(path.shape)
        program = store.program(path, call.kind)
        if found := attempt(Plan([path], call.kind, path, store.spares)):
            return found
        if program.needs & NEEDS_PYTHON:
            raise TraceError("A primitive gave two results for one input, and f branches on it.")
        raise AssertionError("autodiff recorded a path that fails its own guards: a bug")

    def _try(self, plan: Plan, call: Call) -> Answer | None:
        if self.workspace:
            self.workspace.reserve(plan.frame_bytes)
        place = self.workspace.held_address if self.workspace else 0
        while True:
            status, results = self._replay(plan, call, place)
            if status == structs.TAKE_STEPS:
                found = self.step_through(plan, call, results)
                status = structs.DONE if found else structs.UNKNOWN_PATH
            if status == structs.DONE:
                return Answer(finished(plan.pattern, results), plan.shape)
            if status == structs.UNKNOWN_PATH:
                return None
            self.attend(status, plan)

    def step_through(self, plan: Plan, call: Call, results: Sequence[Any]) -> Path | None:
        """Run the path that holds from Python, and return it."""
        live, lend = call.arguments.blocks, self.store.spares.lend
        if plan.needs & NEEDS_LOOPS:
            for program in plan.programs:
                specialise_long_loops(program)

        def run(frame: np.ndarray) -> int | None:
            return run_in_steps(plan, frame, call.x, results, live, call.direction, lend=lend)

        index = run(self.workspace.frame) if self.workspace else lend(plan.frame_bytes, run)
        if index is None:
            return None
        count_long_run(plan.programs[index])
        return plan.paths[index]

    def path_at(self, x: np.ndarray, arguments: Arguments) -> Path:
        """The path that holds at `x`, which is recorded if need be. It uses no workspace."""
        safe, call = Runner(self.store, None), Call(Kind.VALUE, x, arguments)
        return self._search(call, lambda plan: safe.step_through(plan, call, [None]))

    def _run_traced(self, call: Call) -> Answer:
        try:
            path = self.path_at(peek(call.x), Arguments(call.arguments.plain(copy=False)))
        except Exception:
            # The outer function may catch this, and then holds for this very point alone.
            concrete(call.x)
            call.arguments.guard()
            raise
        call.require_fit(path.shape)
        if path.trusts_args and call.arguments.have_derivatives:
            refuse(
                "This config cannot be differentiated in its args, which it takes for constants.",
                "Differentiate its function here, without the config.",
            )
        live = dict(enumerate(call.arguments.blocks, start=FIXED_BLOCKS))
        return Answer(
            nested_results(path.tape, call.kind, call.x, live, call.direction), path.shape
        )
