"""A solver made ready for the kernels, and the runs of it that are left to Python."""

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autodiff.drivers.entry import BUDGET, ENDLESS, SolverStruct, attend, enter
from autodiff.drivers.routines import MOST_BODIES, OUT_OF_MEMORY, Control, in_memory
from autodiff.kernels.linked_loop import whole_lines
from autodiff.kernels.linking import NEEDS_PYTHON
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.program import Program
from autodiff.kernels.replay import exchange, publish
from autodiff.kernels.stepping import invoke, run_in_python
from autodiff.kernels.structs import ProgramStruct, field_offset
from autodiff.native.compile import Kernel
from autodiff.native.memory import Words, address_in_memory, doubles_at
from autodiff.solvers.body import Body
from autodiff.specialise import first_budget, specialise_if_first

_RUNS = field_offset(ProgramStruct, "budget")
_CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_CALL_COST = 20  # nanoseconds, besides a body's instructions


class Setup(NamedTuple):
    """What a driver needs. Every body takes `head` inputs, the parameters, and maybe some more."""

    driver: Kernel
    bodies: Mapping[int, Body | None]  # by job
    head: int
    parameters: range  # among the solver's inputs
    settings: Any = None  # the driver's own struct
    scratch_bytes: int = 0
    kept: object = None  # what the settings point to


class _PythonCalls:
    """Runs the primitives in the bodies of one run, and keeps the error of any that raises."""

    def __init__(self, programs: Mapping[int, Program]) -> None:
        self.errors: list[BaseException] = []
        errors = self.errors

        def call(address: int, frame: int, index: int) -> int:
            program = programs[address]
            try:
                run_in_python(
                    program, doubles_at(frame, program.struct.frame_bytes // DOUBLE), index
                )
            except BaseException as error:
                errors.append(error)
                return 0
            return 1

        self._function = _CALLBACK(call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0


class LinkedSolver:
    """Shared. Two words of its struct change atomically, and one of them guards `_was_compiled`."""

    def __init__(self, setup: Setup, input_count: int, output_count: int) -> None:
        self._setup, self._output_count = setup, output_count
        self._programs = programs = {
            job: Program(body.tape, is_body=True) for job, body in setup.bodies.items() if body
        }
        self.needs, self._bodies, work = 0, Words([0] * 2 * MOST_BODIES), 0
        for job, program in programs.items():
            cost, runs = int(program.cost) + _CALL_COST, first_budget(program)
            program.prepare_for_plans(runs)
            self._bodies[2 * job : 2 * job + 2] = Words([program.address, cost])
            self.needs, work = self.needs | program.needs, work + runs * cost
        self._inner: list[LinkedSolver] = [
            solver.linked  # type: ignore[attr-defined]
            for program in programs.values()
            for solver in program.solvers.values()
        ]
        #: Its own programs and those of the solvers inside them.
        self._by_address = {program.address: program for program in programs.values()}
        for inner in self._inner:
            self._by_address |= inner._by_address
        self._first_budget, self._was_compiled = work or ENDLESS, False
        self._settings = in_memory(setup.settings) if setup.settings else np.empty(0)
        scratch = whole_lines(setup.scratch_bytes)
        frames = sum(program.struct.frame_bytes for program in programs.values())
        self._words = Words(
            SolverStruct(
                enter.address, setup.driver.address, address_in_memory(self._settings),
                input_count, output_count, self._bodies.address, MOST_BODIES,
                setup.parameters.start, len(setup.parameters), setup.head,
                scratch, scratch + frames, budget=self._first_budget, is_long=0,
            )
        )  # fmt: skip
        self.address = self._words.address

    def _specialise(self, budget: int) -> None:
        """Compile its bodies and those inside them, unless `budget` is out of date.

        Whoever takes the budget away does that, and other threads go on. If the first code meets so
        many NaNs that a second budget runs out, the second code is careful.
        """
        if budget > ENDLESS // 2 or not invoke(exchange, 0, self.address + BUDGET, budget, ENDLESS):
            return
        for program in self._programs.values():
            if runs := ProgramStruct._make(program.words).budget:
                invoke(exchange, 0, program.address + _RUNS, runs, 1)
                specialise_if_first(program)
        for inner in self._inner:
            if inner._was_compiled <= self._was_compiled:
                inner._specialise(inner._budget)
        if not self._was_compiled:
            self._was_compiled = True
            invoke(publish, 0, self.address + BUDGET, self._first_budget)

    @property
    def _budget(self) -> int:
        return SolverStruct._make(self._words).budget

    def run(self, inputs: np.ndarray, witness: np.ndarray | None = None) -> np.ndarray:
        """The results. If a guard fails, `witness` gets the job and the inputs of that body."""
        inputs, out = np.ascontiguousarray(inputs, float), np.empty(self._output_count)
        calls = _PythonCalls(self._by_address) if self.needs & NEEDS_PYTHON else None
        record, python = (
            0 if witness is None else address_in_memory(witness),
            calls and calls.address,
        )
        while True:
            if (budget := self._budget) <= 0:
                self._specialise(budget)
            control = Words(Control(python=python or 0, witness=record))
            places = self.address, control.address, *map(address_in_memory, (inputs, out))
            stopped = invoke(attend, 0, *places)  # which releases the GIL by itself
            if calls and calls.errors:
                raise calls.errors.pop()
            if stopped == OUT_OF_MEMORY:
                raise MemoryError("could not allocate the work buffers of a solver")
            if not stopped:
                return out

    def witness(self, inputs: np.ndarray) -> tuple[int, np.ndarray]:
        """For a run in which a guard fails: the job of that body, and the head of its inputs."""
        longest = max(program.struct.input_count for program in self._programs.values())
        self.run(inputs, found := np.zeros(1 + longest))
        return int(found[0]), found[1 : 1 + self._setup.head]
