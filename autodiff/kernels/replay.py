"""A whole call in machine code: find the path that holds at x, run it, and hand over results."""

from typing import Any

from numba import types

from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.structs import (
    BUSY,
    DONE,
    FRAME_TOO_SMALL,
    HOT,
    NO_MEMORY,
    STATUSES,
    TAKE_STEPS,
    UNKNOWN_PATH,
    PlanRecord,
    ProgramRecord,
    field_offset,
    library_at,
    plan_at,
    program_at,
    request_at,
    workspace_at,
)
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import (
    aligned,
    allocate,
    atomic_load,
    atomic_replace,
    atomic_store,
    call,
    get,
    integers_at,
    ints_at,
    put,
    release,
)
from autodiff.tape.operands import DIRECTION, FIXED_BLOCKS, WORK

_BUDGET, _MACHINE, _MACHINE_PUSH = (
    field_offset(ProgramRecord, name) for name in ("budget", "machine", "machine_push")
)
_LATEST, _PLAN_BYTES = field_offset(PlanRecord, "latest"), DOUBLE * len(PlanRecord._fields)
_SUCCESS, _SAW_NAN = -1, -2  # how one run ends, unless it ends at a guard


@helper
def _hand_over(work: int, start: int, count: int, result: int, zero: float) -> bool:
    """Copy slots to a result, plus `zero`, and tell whether any is NaN."""
    found = False
    for i in range(count if result else 0):
        number = get(work + DOUBLE * (start + i))
        put(result + DOUBLE * i, number + zero)
        found |= number != number
    return found


@helper
def _run(address: int, frame: int, request: Any, specialised: bool) -> int:
    program, table = program_at(address), integers_at(frame)
    library, work = library_at(program.library), frame + program.work_offset
    for block in range(program.block_count):
        table[block] = integers_at(program.blocks)[block]
    for k in range(program.live_count if request.live else 0):
        table[FIXED_BLOCKS + k] = integers_at(request.live)[k]
    table[WORK], table[DIRECTION] = work, request.direction
    _hand_over(request.x, 0, program.input_count, work, -0.0)
    evaluate = atomic_load(address + _MACHINE) if specialised else 0
    if not evaluate:
        evaluate = library.evaluate
        fill(work + DOUBLE * program.input_count, program.size - program.input_count, -0.0)
    reached = call(evaluate, address, frame, 0, program.value_count)
    if reached < program.value_count:
        return reached

    _hand_over(work, program.value_at, program.value_size, request.value, -0.0)
    nan = _hand_over(work, program.product_at, program.product_size, request.first, 0.0)
    nan |= _hand_over(
        work, program.second_product_at, program.second_product_size, request.second, 0.0
    )
    if program.chunk:
        push = (atomic_load(address + _MACHINE_PUSH) if specialised else 0) or library.push
        matrix = request.first if program.order == 1 else request.second
        for first in range(0, program.seed_count, program.chunk):
            call(library.seed, address, frame, first)
            call(push, address, frame, program.value_count, program.total_count)
            nan |= call(library.harvest, address, frame, first, matrix) != 0
    return _SAW_NAN if nan else _SUCCESS


@helper
def search(plan_address: int, frame: int, request: Any) -> int:
    """Run the path that holds, in this frame, and return a status."""
    plan = plan_at(plan_address)
    programs = integers_at(plan_address + _PLAN_BYTES)
    shared = integers_at(plan_address + _PLAN_BYTES + DOUBLE * plan.length)
    latest = atomic_load(plan_address + _LATEST)
    index, walking, agreed = latest, False, 0
    while index < plan.length:
        address = programs[index]
        if program_at(address).patience > request.patience:
            return TAKE_STEPS + STATUSES * index
        # Specialised code may skip the test for zero times infinity, so a NaN is not its last word.
        specialised = atomic_load(address + _MACHINE) != 0
        outcome = _run(address, frame, request, True) if specialised else _SAW_NAN
        if outcome == _SAW_NAN:
            budget = atomic_load(address + _BUDGET)
            if budget == 1:
                return HOT + STATUSES * index
            if budget:
                atomic_replace(address + _BUDGET, budget, budget - 1)
            outcome = _run(address, frame, request, False)
        if outcome < 0:
            if index != latest:
                atomic_store(plan_address + _LATEST, index)
            return DONE
        if outcome == program_at(address).detour_guard:
            return TAKE_STEPS + STATUSES * index
        if index == latest != 0 and not walking:
            index, walking = 0, True
            continue
        # The next to try agrees with this path up to the guard that failed, and differs there.
        agreed, walking = ints_at(program_at(address).guards_before)[outcome], True
        index += 1
        while index < plan.length and shared[index] > agreed:
            index += 1
        if index < plan.length and shared[index] < agreed:
            break
    return UNKNOWN_PATH


@c_kernel(types.int64(types.int64, types.int64))
def replay(plan_address: int, request_address: int) -> int:
    """Serve a `Request` from a plan, and return a status."""
    request, size = request_at(request_address), plan_at(plan_address).frame_bytes
    if not request.workspace:
        memory = allocate(size)
        status = search(plan_address, aligned(memory), request) if memory else NO_MEMORY
        release(memory)
        return status
    if not atomic_replace(request.workspace, 0, 1):
        return BUSY
    workspace = workspace_at(request.workspace)
    enough = workspace.frame_bytes >= size
    status = search(plan_address, workspace.frame, request) if enough else FRAME_TOO_SMALL
    atomic_store(request.workspace, 0)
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
