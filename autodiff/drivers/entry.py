"""The two ways into a driver: from an instruction, and from Python.

An instruction gives a run up, and leaves it to Python, if Ctrl-C would have to wait for it or if
its bodies are worth compiling. A run has memory of its own and changes nothing else until it is
over, so it can always begin again.
"""

import math
from typing import Any, NamedTuple

from numba import types

from autodiff.drivers.routines import (
    OUT_OF_MEMORY,
    ROUTINE_BYTES,
    Control,
    DriverRun,
    bytes_of,
    control_at,
    copy,
    release_gil,
    routine_of,
    run_at,
    take_gil,
    viewer_of,
)
from autodiff.kernels.matrix import DOUBLE, address_of, fill, view_at
from autodiff.kernels.program import STEP_COST
from autodiff.kernels.structs import ProgramStruct, field_offset, program_at
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import (
    ALIGNMENT,
    aligned,
    allocate,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    floats_at,
    integers_at,
    put,
    release,
    scratch,
)
from autodiff.tape.format import INSTRUCTION_BYTES, instruction_at
from autodiff.tape.operands import DIRECTION, WORK, view_number
from autodiff.tape.operations import Op

#: The work after which an instruction leaves a run to Python.
LONGEST_UNATTENDED = int(STEP_COST)
#: The budget of a solver that has nothing left to compile.
ENDLESS = 1 << 62


class SolverStruct(NamedTuple):
    """Only the last two fields ever change, and atomically."""

    enter: int
    driver: int
    settings: int
    input_count: int
    output_count: int
    bodies: int  # for each job, the address of a `ProgramStruct` or 0, and the cost of a call
    body_count: int
    parameters: int  # the first of the inputs that every body is given
    parameter_count: int
    head: int  # how many inputs of a body come before those
    scratch_bytes: int
    all_bytes: int  # of the scratch and the frames
    budget: int  # the work that is left to the interpreter before its bodies are worth compiling
    is_long: int  # whether its latest run was, so that the next is not begun in vain


_solver_at = viewer_of(SolverStruct)
BUDGET, _IS_LONG = (field_offset(SolverStruct, name) for name in ("budget", "is_long"))
_MACHINE = field_offset(ProgramStruct, "machine")
#: A body has no direction. The word for that block has the address of the `Control`.
_CONTROL = DIRECTION
_RUN_BYTES, _new_control = bytes_of(DriverRun), scratch(bytes_of(Control))


@helper
def _lay_out(solver: Any, run_address: int, frame: int) -> None:
    """Give each body a frame, with the parameters in it."""
    run = run_at(run_address)
    for k in range(solver.body_count):
        routine, address = routine_of(run, k), integers_at(solver.bodies)[2 * k]
        routine.program = routine.output_count = 0
        if not address:
            continue
        program, routine.machine = program_at(address), atomic_load(address + _MACHINE)
        blocks, work = integers_at(frame), frame + program.work_offset
        for block in range(program.block_count):
            blocks[block] = integers_at(program.blocks)[block]
        blocks[WORK], blocks[_CONTROL] = work, run.control
        routine.program, routine.frame, routine.end = address, frame, program.value_count
        routine.inputs, routine.input_count = work, program.input_count
        routine.outputs, routine.output_count = work + DOUBLE * program.value_at, program.value_size
        routine.cost = integers_at(solver.bodies)[2 * k + 1]
        routine.run, routine.number = run_address, k
        fill(work, solver.head, 0.0)
        copy(
            run.x + DOUBLE * solver.parameters, work + DOUBLE * solver.head, solver.parameter_count
        )
        frame += program.frame_bytes


@helper
def _solve(
    solver: Any, control: int, witness: int, point: int, vector: int, length: int, out: int
) -> None:
    """The inputs are a `point` and then any `vector`. With one, the results are added to `out`."""
    numbers = solver.input_count + solver.output_count
    front = _RUN_BYTES + solver.body_count * ROUTINE_BYTES + DOUBLE * numbers
    memory = allocate(front + ALIGNMENT + solver.all_bytes)
    if not memory:
        control_at(control).stopped = OUT_OF_MEMORY
        return
    run, known = run_at(memory), solver.input_count - length
    run.control, run.settings, run.broken, run.witness = control, solver.settings, 0, witness
    run.routines, run.scratch = memory + _RUN_BYTES, aligned(memory + front)
    run.x = run.routines + solver.body_count * ROUTINE_BYTES
    run.out = run.x + DOUBLE * solver.input_count
    copy(point, run.x, known)
    copy(vector, run.x + DOUBLE * known, length)
    fill(run.out, solver.output_count, math.nan)
    _lay_out(solver, memory, run.scratch + solver.scratch_bytes)
    call(solver.driver, memory)
    if run.broken:
        fill(run.out, solver.output_count, math.nan)
        put(run.out, run.broken)
    results, target = floats_at(run.out), floats_at(out)
    for i in range(0 if control_at(control).stopped else solver.output_count):
        target[i] = target[i] + results[i] if length else results[i]
    release(memory)


@helper
def _account(address: int, control: Any) -> None:
    """A word is written only if it has to change, so that threads can share its cache line."""
    if control.interpreted and atomic_load(address + BUDGET) < ENDLESS // 2:
        atomic_add(address + BUDGET, -control.interpreted)
    is_long = 1 if control.spent > LONGEST_UNATTENDED else 0
    if atomic_load(address + _IS_LONG) != is_long:
        atomic_store(address + _IS_LONG, is_long)


@c_kernel(types.int64(*[types.int64] * 4))
def enter(address: int, program_address: int, frame: int, index: int) -> int:
    """Run the instruction at `index`, unless it is left to Python. Tells whether it was run."""
    program = program_at(program_address)
    step = instruction_at(program.code + index * INSTRUCTION_BYTES)
    place = integers_at(frame)[_CONTROL] if program.is_body else _new_control()
    control = control_at(place)
    if not program.is_body:
        budget = atomic_load(address + BUDGET)
        if budget <= 0 or atomic_load(address + _IS_LONG):
            return 0
        control.spent = control.interpreted = control.thread = control.stopped = 0
        control.pause, control.limit = LONGEST_UNATTENDED, budget
    is_linear, a = step.op == Op.DRIVE_LINEAR, address_of(frame, step.a)
    point = address_of(frame, step.b) if is_linear else a
    length = view_at(program.views, view_number(step.a))[1] if is_linear else 0
    _solve(_solver_at(address), place, 0, point, a, length, address_of(frame, step.out))
    if not program.is_body:
        _account(address, control)
    return 0 if control.stopped else 1


@c_kernel(types.int64(*[types.int64] * 4))
def attend(address: int, place: int, inputs: int, out: int) -> int:
    """For a caller that holds the GIL, and has a `Control` at `place`. A signal's error is left
    set, for that caller to raise.
    """
    control = control_at(place)
    control.limit = atomic_load(address + BUDGET)
    control.pause, control.thread = LONGEST_UNATTENDED, release_gil()
    _solve(_solver_at(address), place, control.witness, inputs, inputs, 0, out)
    take_gil(control.thread)
    _account(address, control)
    return control.stopped
