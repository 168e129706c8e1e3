"""What a driver is given: its inputs, its results, and its bodies, ready to be called."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.program import STEP_COST
from autodiff.kernels.structs import library_at, program_at
from autodiff.native.compile import c_kernel, helper
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import c_function, call, floats_at, put, struct_viewer
from autodiff.native.simd import any_nan, load
from autodiff.tape.format import INSTRUCTION_BYTES, instruction_at
from autodiff.tape.operations import Op

EPSILON = float(np.finfo(float).eps)
#: The first result of a driver is a status. From `BROKEN` down, it tells which guard of which body
#: has failed. Positive ones are each driver's own.
SOLVED, FAILED, BROKEN = 0, -1, -2
#: The bodies by their jobs. Every driver has the first, and `autodiff.solvers` describes them all.
MAIN, LINEAR, EVENTS, SIDES, RESET, BACKWARD, BACKWARD_RESET, MOST_BODIES = range(8)
#: Why a run was given up.
FOR_PYTHON, OUT_OF_MEMORY = 1, 2

#: Makes a driver of a function of the address of a `DriverRun`.
driver = c_kernel(types.int64(types.int64))
release_gil = c_function("PyEval_SaveThread", types.int64)
take_gil = c_function("PyEval_RestoreThread")
_check_signals = c_function("PyErr_CheckSignals", types.int32)


def _dtype(struct: Any) -> np.dtype:
    kinds = {int: np.int64, float: np.float64}
    return np.dtype([(name, kinds[kind]) for name, kind in struct.__annotations__.items()], True)


def viewer_of(struct: Any) -> Any:
    """An intrinsic that sees an address as this named tuple of integers and doubles."""
    return struct_viewer(_dtype(struct))


def bytes_of(struct: Any) -> int:
    return DOUBLE * len(struct._fields)


def in_memory(struct: Any) -> np.ndarray:
    """Such a named tuple, as kernels read it."""
    return np.array([tuple(struct)], _dtype(type(struct))).view(np.int64)


class Control(NamedTuple):
    """Shared by a run and all those inside it. Work is counted in nanoseconds of interpreting."""

    spent: int = 0
    pause: int = 0  # at so much work, the run looks for Ctrl-C, or without Python is given up
    interpreted: int = 0  # the part of the work that machine code would have saved
    limit: int = 0  # at so much of that, the run is given up
    thread: int = 0  # Python's state for this thread, if Python waits for the run
    python: int = 0  # then a C function that runs a call of a primitive, and tells if it could
    stopped: int = 0  # FOR_PYTHON, OUT_OF_MEMORY or 0
    witness: int = 0  # where to put the number and the inputs of a body whose guard fails; or 0


class DriverRun(NamedTuple):
    control: int
    settings: int
    x: int
    out: int  # which is NaN until the driver writes to it
    scratch: int
    routines: int
    broken: int  # the status, once a guard has failed
    witness: int  # the control's, in the outermost run


class Routine(NamedTuple):
    """A body in a frame of its own. The solver's parameters are among its inputs already."""

    program: int  # or 0, if there is no such body
    machine: int  # or 0
    frame: int
    end: int
    inputs: int
    input_count: int
    outputs: int
    output_count: int
    cost: int
    run: int
    number: int


control_at, run_at, routine_at = map(viewer_of, (Control, DriverRun, Routine))
ROUTINE_BYTES = bytes_of(Routine)
_BETWEEN_PAUSES = int(STEP_COST)


@helper
def copy(source: int, target: int, count: int) -> None:
    numbers, copies = floats_at(source), floats_at(target)
    for i in range(count):
        copies[i] = numbers[i]


@helper
def routine_of(run: Any, number: int) -> Any:
    return routine_at(run.routines + number * ROUTINE_BYTES)


@helper
def _note_broken(run: Any, routine: Any, guard: int) -> None:
    if not run.broken:
        run.broken = BROKEN - (guard * MOST_BODIES + routine.number)
        if run.witness:
            put(run.witness, routine.number)
            copy(routine.inputs, run.witness + DOUBLE, routine.input_count)


@helper
def _interpret(routine: Any) -> None:
    run, program = run_at(routine.run), program_at(routine.program)
    control, interpreter, index = control_at(run.control), library_at(program.library).evaluate, 0
    fill(routine.inputs + DOUBLE * routine.input_count, program.size - routine.input_count, -0.0)
    control.interpreted += routine.cost
    while not control.stopped:
        index = call(interpreter, routine.program, routine.frame, index, routine.end)
        if index == routine.end:
            return
        if (
            control.stopped
            or instruction_at(program.code + index * INSTRUCTION_BYTES).op == Op.GUARD
        ):
            _note_broken(run, routine, index)
            break
        if not (control.thread and call(control.python, routine.program, routine.frame, index)):
            control.stopped = FOR_PYTHON
        index += 1
    fill(routine.outputs, routine.output_count, math.nan)


@helper
def evaluate(routine: Any) -> None:
    """Compute its outputs. Machine code may take zero times infinity for NaN, so a NaN needs the
    interpreter, as in any replay.
    """
    control_at(run_at(routine.run).control).spent += routine.cost
    machine, end, i = routine.machine, routine.end, 0
    is_done = machine != 0 and call(machine, routine.program, routine.frame, 0, end) == end
    outputs, count = floats_at(routine.outputs), routine.output_count
    while is_done and i + 2 * WIDTH <= count:  # A wide load of the last would wait for its stores.
        is_done, i = not any_nan(load(routine.outputs + DOUBLE * i)), i + WIDTH
    while is_done and i < count:
        is_done, i = outputs[i] == outputs[i], i + 1
    if not is_done:
        _interpret(routine)


@helper
def must_stop(run: Any, work: int) -> bool:
    """Count some work of the driver's own. Every loop that may be long asks this in each turn."""
    control = control_at(run.control)
    control.spent += work
    is_due = control.spent > control.pause
    if control.interpreted > control.limit or (is_due and not control.thread):
        control.stopped = FOR_PYTHON
    elif is_due and not control.stopped:
        take_gil(control.thread)
        control.stopped = FOR_PYTHON if _check_signals() else 0
        control.thread, control.pause = release_gil(), control.spent + _BETWEEN_PAUSES
    return control.stopped != 0 or run.broken != 0


@driver
def call_once(address: int) -> int:
    """The results are those of the body."""
    run = run_at(address)
    body = routine_of(run, MAIN)
    evaluate(body)
    copy(body.outputs, run.out, body.output_count)
    return 0
