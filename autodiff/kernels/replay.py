"""A whole call in machine code: find the path that holds at x, run it, and hand over results.

Every call comes here. A caller that has a `Progress` can be paused, and goes on by calling again.
"""

from typing import Any

from numba import types

from autodiff.kernels.frames import Loan, borrow, give_back
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.structs import (
    AT_A_CALL,
    AT_A_KINK,
    AT_A_PAUSE,
    DONE,
    HOT,
    LONG,
    NOT_BEGUN,
    STATUSES,
    TAKE_STEPS,
    UNKNOWN_PATH,
    ProgramStruct,
    Progress,
    TableStruct,
    field_offset,
    library_at,
    program_at,
    progress_at,
    request_at,
    table_at,
)
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import (
    atomic_load,
    atomic_replace,
    atomic_store,
    call,
    floats_at,
    integers_at,
    ints_at,
    scratch,
)
from autodiff.tape.format import INSTRUCTION_BYTES, instruction_at
from autodiff.tape.operands import DIRECTION, FIXED_BLOCKS, MAX_SLOTS, POINT, WORK
from autodiff.tape.operations import Op

_BUDGET, _MACHINE, _MACHINE_PUSH = (
    field_offset(ProgramStruct, name) for name in ("budget", "machine", "machine_push")
)
_LATEST, _TABLE_BYTES = field_offset(TableStruct, "latest"), DOUBLE * len(TableStruct._fields)
_SAW_NAN, _GUARD_FAILED = -1, -2  # how one run can end, besides with a status
_new_progress = scratch(DOUBLE * len(Progress._fields))
#: A frame of up to so many bytes is on the stack, unless the caller has a workspace.
_SMALL_FRAME = 8 << 10
_new_small_frame = scratch(_SMALL_FRAME)


@helper
def _hand_over(work: int, start: int, count: int, result: int, zero: float) -> bool:
    """Copy slots to a result, plus `zero`, and tell whether any is NaN."""
    # LLVM vectorises a loop that indexes pointers, but not one that computes each address.
    source, target, found = floats_at(work + DOUBLE * start), floats_at(result), False
    for i in range(count if result else 0):
        number = source[i]
        target[i] = number + zero
        found |= number != number
    return found


@helper
def _begin(program: Any, frame: int, request: Any, progress: Any, specialised: bool) -> None:
    """Lay out the frame: the address of each block, and then x in a blank work block."""
    blocks, work = integers_at(frame), frame + program.work_offset
    for block in range(program.block_count):
        blocks[block] = integers_at(program.blocks)[block]
    for k in range(program.live_count if request.live else 0):
        blocks[FIXED_BLOCKS + k] = integers_at(request.live)[k]
    blocks[WORK], blocks[DIRECTION], blocks[POINT] = work, request.direction, request.x
    known = 0 if program.reads_point else max(progress.known, program.input_count)
    _hand_over(request.x, 0, known, work, -0.0)
    if not specialised:  # Machine code blanks only the slots that need it, by itself.
        fill(work + DOUBLE * known, program.size - known, -0.0)
    progress.step, progress.sweep = progress.start, 0


@helper
def _advance(kernel: int, address: int, frame: int, progress: Any, end: int, pauses: int) -> int:
    """Run instructions up to `end` and return DONE, or stop sooner and say why."""
    stop = end
    if pauses:
        k = 0
        while integers_at(pauses)[k] <= min(progress.step, end - 1):
            k += 1
        stop = min(integers_at(pauses)[k], end)
    progress.step = call(kernel, address, frame, progress.step, stop)
    if progress.step == stop:
        return DONE if stop == end else AT_A_PAUSE
    step = instruction_at(program_at(address).code + progress.step * INSTRUCTION_BYTES)
    return _GUARD_FAILED if step.op == Op.GUARD else AT_A_CALL


@helper
def _run(address: int, frame: int, request: Any, progress: Any, specialised: bool) -> int:
    """Run one program, from where `progress` says."""
    program = program_at(address)
    library, work = library_at(program.library), frame + program.work_offset
    pauses, status = program.pauses if request.progress else 0, DONE
    if progress.step == NOT_BEGUN:
        _begin(program, frame, request, progress, specialised)
    if progress.step < program.value_count or specialised:
        # A LONG program has only careful machine code, which can take over at any pause.
        machine = atomic_load(address + _MACHINE) if specialised or program.duration == LONG else 0
        evaluate = machine or library.evaluate
        status = _advance(evaluate, address, frame, progress, program.value_count, pauses)
        if status == _GUARD_FAILED and progress.step == program.detour_guard:
            status = AT_A_KINK  # the value and the gradient are ready all the same
        elif status != DONE:
            return status

    _hand_over(work, program.value_at, program.value_size, request.value, -0.0)
    nan = _hand_over(work, program.product_at, program.product_size, request.first, 0.0)
    nan |= _hand_over(
        work, program.second_product_at, program.second_product_size, request.second, 0.0
    )
    matrix = request.first if program.order == 1 else request.second
    directions = min(program.seed_count, progress.sweep_stop) if matrix else 0
    sweeps = atomic_load(address + _MACHINE_PUSH) if specialised and directions else 0
    if sweeps and status == DONE:
        return _SAW_NAN if nan or call(sweeps, address, frame, 0, matrix) != matrix else DONE
    while status == DONE and progress.sweep < directions:
        if progress.step == program.value_count:
            call(library.seed, address, frame, progress.sweep)
        status = _advance(library.push, address, frame, progress, program.total_count, pauses)
        if status == DONE:
            nan |= call(library.harvest, address, frame, progress.sweep, matrix) != 0
            progress.step, progress.sweep = program.value_count, progress.sweep + program.chunk
            status = AT_A_PAUSE if pauses else DONE
    return _SAW_NAN if nan and specialised and status == DONE else status


@helper
def _run_in_either_tier(address: int, frame: int, request: Any, progress: Any) -> int:
    """Run one program whole, and count the run towards compiling it if it was interpreted."""
    if atomic_load(address + _MACHINE):
        # Machine code may skip the test for zero times infinity, so a NaN needs the interpreter.
        status = _run(address, frame, request, progress, True)
        if status != _SAW_NAN:
            return status
        progress.step = NOT_BEGUN
    budget = atomic_load(address + _BUDGET)
    if budget == 1:
        return HOT + STATUSES * progress.program
    if budget:
        atomic_replace(address + _BUDGET, budget, budget - 1)
    return _run(address, frame, request, progress, False)


@helper
def _next_program(table_address: int, progress: Any) -> int:
    """Which program to try after a guard has failed; or the table's length, if none can hold."""
    length, index = table_at(table_address).length, progress.program
    if length == 1:
        return length
    if index and not progress.is_walking:
        return 0
    # The next to try agrees with this path up to the guard that failed, and differs there.
    programs = integers_at(table_address + _TABLE_BYTES)
    shared = integers_at(table_address + _TABLE_BYTES + DOUBLE * length)
    agreed = ints_at(program_at(programs[index]).guards_before)[progress.step]
    index += 1
    while index < length and shared[index] > agreed:
        index += 1
    return index if index < length and shared[index] == agreed else length


@helper
def search(table_address: int, frame: int, request: Any) -> int:
    """Run the path that holds, in this frame, and return a status.

    The program that held last time is tried first. After that the table is gone through in order.
    """
    progress = progress_at(request.progress or _new_progress())
    if not request.progress:
        progress.is_walking = progress.known = progress.start = 0
        progress.step, progress.sweep_stop = NOT_BEGUN, MAX_SLOTS
    latest = atomic_load(table_address + _LATEST)
    if progress.step == NOT_BEGUN:
        progress.program = latest
    while progress.program < table_at(table_address).length:
        address = integers_at(table_address + _TABLE_BYTES)[progress.program]
        if program_at(address).duration > request.longest:
            return TAKE_STEPS
        if request.progress:
            status = _run(address, frame, request, progress, False)
        else:
            status = _run_in_either_tier(address, frame, request, progress)
        if status == DONE and progress.program != latest:
            atomic_store(table_address + _LATEST, progress.program)
        if status != _GUARD_FAILED:
            needs_python = status in (AT_A_KINK, AT_A_CALL)
            return TAKE_STEPS if needs_python and not request.progress else status
        progress.program = _next_program(table_address, progress)
        progress.is_walking, progress.step = 1, NOT_BEGUN
    return UNKNOWN_PATH


@c_kernel(types.int64(types.int64, types.int64))
def replay(table_address: int, request_address: int) -> int:
    """Serve a `ReplayRequest` from a table of programs, and return a status."""
    request = request_at(request_address)
    if request.workspace or table_at(table_address).frame_bytes > _SMALL_FRAME:
        loan = borrow(table_address, request.workspace)
    else:
        loan = Loan(DONE, _new_small_frame(), 0, 0)
    status = search(table_address, loan.frame, request) if loan.status == DONE else loan.status
    give_back(loan)
    return status


@c_kernel(types.int64(*[types.int64] * 3))
def exchange(address: int, old: int, new: int) -> int:
    """Atomically replace `old` by `new`, for Python. Tells whether `old` was there."""
    return atomic_replace(address, old, new)


@c_kernel(types.int64(types.int64, types.int64))
def publish(address: int, word: int) -> int:
    """An atomic store, for Python."""
    atomic_store(address, word)
    return 0
