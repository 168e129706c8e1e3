"""Drives a replay from Python, which gets control back between its steps.

That is when the user's primitives run, and when Python can see Ctrl-C. The steps themselves, and
the search for the path that holds, are those of `autodiff.kernels.replay`.
"""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.program import STEP_COST, Program, ProgramTable
from autodiff.kernels.replay import replay
from autodiff.kernels.structs import (
    AT_A_CALL,
    AT_A_KINK,
    CALLS_PYTHON,
    DONE,
    UNKNOWN_PATH,
    Progress,
    ReplayRequest,
    WorkspaceStruct,
)
from autodiff.kernels.turns import run_turns
from autodiff.native.compile import Kernel
from autodiff.native.memory import Words, address_in_memory, aligned_doubles, doubles_at
from autodiff.parallel.waiting import Result
from autodiff.tape.format import TRANSPOSED, Instruction, instruction
from autodiff.tape.operands import TANGENT, Operand, block_of, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: Nanoseconds of work from which it pays to release the GIL.
RELEASE_COST = 8000.0
_PROGRAM, _STEP, _SWEEP, _SWEEP_STOP = map(
    Progress._fields.index, ("program", "step", "sweep", "sweep_stop")
)


@functools.cache
def _callable(kernel: Kernel, arguments: int, release: bool) -> Callable[..., int]:
    prototype = ctypes.CFUNCTYPE if release else ctypes.PYFUNCTYPE
    return prototype(ctypes.c_int64, *[ctypes.c_int64] * arguments)(kernel.address)


def invoke(kernel: Kernel, cost: float, *args: int) -> int:
    """Call a `c_kernel`, without the GIL if `cost` is worth it."""
    return _callable(kernel, len(args), cost > RELEASE_COST)(*args)


def new_frame(size: int) -> np.ndarray:
    """A frame of `size` bytes."""
    return aligned_doubles(size // DOUBLE)


def with_new_frame(size: int, work: Callable[[np.ndarray], Result]) -> Result:
    """Return ``work(frame)``, for a frame of `size` bytes."""
    return work(new_frame(size))


def _doubles(program: Program, frame: np.ndarray, operand: Operand) -> np.ndarray:
    start = frame.view(np.int64).item(block_of(operand)) + DOUBLE * offset_of(operand)
    return doubles_at(start, program.tape.length(operand))


def _derivative(program: Program, index: int, point: np.ndarray, rows: Any) -> np.ndarray:
    """The linear instruction at `index`, on each row."""
    if product := program.solvers.get(index):
        nothing = np.zeros(product.counts[1])
        return np.array(
            [product.evaluate(np.append(point, row)) if row.any() else nothing for row in rows]
        )
    step = instruction(program.tape.code, index)
    callback = program.tape.sites[step.site].callback
    assert callback is not None
    return callback.apply_derivative(point.copy(), np.array(rows), bool(step.flags & TRANSPOSED))


def _call_on_duals(program: Program, frame: np.ndarray, step: Instruction, index: int) -> None:
    struct = program.struct
    partials = frame[struct.tangent_offset // DOUBLE : struct.flag_offset // DOUBLE]
    partials, flags = partials.reshape(-1, struct.width), frame.view(np.bool_)[struct.flag_offset :]
    source, target = (
        slice(start := offset_of(operand), start + program.tape.length(operand))
        for operand in (step.a, step.out)
    )
    if flags[source].any():
        rows = np.where(flags[source], partials[source].T, 0.0)
        change = _derivative(program, index, _doubles(program, frame, step.b), rows)
        partials[target] = np.where(flags[target], partials[target].T, 0.0).T + change.T
        flags[target] = True


def _run_in_stints(program: Program, frame: np.ndarray, step: Instruction) -> None:
    loop, struct, start = program.loops[step.site], program.struct, address_in_memory(frame)

    def place(operand: Operand) -> int:
        if block_of(operand) == TANGENT:
            return start + struct.tangent_offset + DOUBLE * struct.width * offset_of(operand)
        return frame.view(np.int64).item(block_of(operand)) + DOUBLE * offset_of(operand)

    places = start + struct.loop_offset, *map(place, (step.out, step.a, step.b, step.c))
    turns, stint = loop.struct.turns, loop.struct.stint
    for first in range(0, turns, stint):
        stop = min(first + stint, turns)
        invoke(run_turns, STEP_COST, loop.address, loop.machine, *places, first, stop)


def run_in_python(program: Program, frame: np.ndarray, index: int) -> None:
    """Run an instruction that is left to Python: a primitive, its rule, a long loop or solver."""
    step = instruction(program.tape.code, index)
    if step.site in program.loops:
        return _run_in_stints(program, frame, step)
    if block_of(step.out) == TANGENT:
        return _call_on_duals(program, frame, step, index)
    out, a, b = (_doubles(program, frame, one) for one in (step.out, step.a, step.b))
    if step.op in (Op.CALL, Op.DRIVE):
        function = program.solvers.get(index) or program.tape.sites[step.site].callback
        assert function is not None
        out[:] = function.evaluate(a.copy())
    else:
        out += _derivative(program, index, b, [a])[0]


def _resume(table: ProgramTable, frame: np.ndarray, request: Words, progress: Words) -> int:
    """Go on until the replay is DONE, is AT_A_KINK, or finds only an UNKNOWN_PATH."""
    while True:
        status = invoke(replay, table.cost, table.address, request.address)
        if status in (DONE, AT_A_KINK, UNKNOWN_PATH):
            return status
        if status == AT_A_CALL:
            run_in_python(table.programs[progress[_PROGRAM]], frame, progress[_STEP])
            progress[_STEP] += 1


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else address_in_memory(array)


def run_in_steps(
    table: ProgramTable | Program,
    frame: np.ndarray,
    known: np.ndarray,
    results: Sequence[np.ndarray | None],
    live: Sequence[np.ndarray] = (),
    direction: np.ndarray | None = None,
    start: int = 0,
    firsts: Iterable[int] | None = None,
    lend: Callable[[int, Callable[[np.ndarray], Any]], Any] = with_new_frame,
) -> int | None:
    """One whole replay into the flat `results`. Returns the place of the program that held, if any.

    `known` is the start of the work block: x, and all that the code before `start` computes.
    With `firsts`, it runs only the sweeps that begin at those directions.
    `lend` provides the second frame that a detour needs.
    """
    table = ProgramTable([table]) if isinstance(table, Program) else table
    known, blocks = np.ascontiguousarray(known), Words(map(address_in_memory, live))
    workspace = Words(WorkspaceStruct(0, address_in_memory(frame), frame.nbytes))
    progress = Words(Progress(known=len(known), start=start))
    value, first, second = map(_address, (*results, None, None, None)[:3])
    request = Words(
        ReplayRequest(
            address_in_memory(known), blocks.address if live else 0, _address(direction),
            value, first, second, workspace.address, CALLS_PYTHON, progress.address,
        )
    )  # fmt: skip
    if firsts is not None:
        progress[_SWEEP_STOP] = 0
    status = _resume(table, frame, request, progress)
    if status == UNKNOWN_PATH:
        return None
    program = table.programs[progress[_PROGRAM]]
    if status == AT_A_KINK:
        detour, x = program.detour, known[: program.struct.input_count]
        last = [None, None, *results[2:]]
        lend(
            detour.struct.frame_bytes,
            lambda other: run_in_steps(detour, other, x, last, live, direction, firsts=firsts),
        )
    else:
        for first in firsts or ():
            progress[_SWEEP], progress[_SWEEP_STOP] = first, first + 1
            _resume(table, frame, request, progress)
    return progress[_PROGRAM]


def run_on_blocks(program: Program) -> bool:
    """Run a program that has no inputs and no results, on the memory that its `blocks` point to.

    Tells whether its guards held.
    """
    # A frame begins with the blocks' addresses. A replay that has begun needs only its loops' part.
    table, frame = ProgramTable([program]), new_frame(program.struct.work_offset)
    frame.view(np.int64)[: len(program.blocks)] = program.blocks
    workspace = Words(WorkspaceStruct(0, address_in_memory(frame), program.struct.frame_bytes))
    progress = Words(Progress(program=0, step=0))
    request = Words(
        ReplayRequest(0, 0, 0, 0, 0, 0, workspace.address, CALLS_PYTHON, progress.address)
    )
    return _resume(table, frame, request, progress) == DONE


def run_constant_code(tape: Tape) -> None:
    """Evaluate a tape that has no inputs, and writes to a block of its own."""
    run_on_blocks(Program(tape))
