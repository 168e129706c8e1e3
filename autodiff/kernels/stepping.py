"""Replays a program from Python, a stretch at a time.

Between stretches it runs the user's primitives, and Python can see Ctrl-C. A tape that is used
only once goes this way too, since it needs nothing built for it.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.kernels import duals, interpreter
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.program import STEP_COST, Program
from autodiff.native.compile import Kernel
from autodiff.native.memory import address_in_memory, aligned_doubles, doubles_at
from autodiff.tape.costs import costs
from autodiff.tape.format import OFFSET_MASK, TRANSPOSED, Instruction, fields
from autodiff.tape.operands import DIRECTION, FIXED_BLOCKS, WORK, block_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Callback, Tape

#: Nanoseconds of work from which it pays to release the GIL.
RELEASE_COST = 8000.0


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


def _stretches(program: Program, start: int, stop: int, scale: float = 1.0) -> list[int]:
    """Where to pause, from `start` to `stop`."""
    if program.cost <= STEP_COST:
        return [start, stop]
    spent = np.cumsum(costs(program.tape)[start:stop]) * scale // STEP_COST
    return [start, *(start + 1 + np.flatnonzero(np.diff(spent))).tolist(), stop]


def _step_at(program: Program, index: int) -> tuple[Instruction, Any]:
    step = Instruction(*fields(program.tape.code)[index].item())
    return step, program.tape.sites[step.site].callback


def _doubles(program: Program, table: np.ndarray, operand: int) -> np.ndarray:
    start = table.item(block_of(operand)) + DOUBLE * (operand & OFFSET_MASK)
    return doubles_at(start, program.tape.length(operand))


def _derivative(callback: Callback, step: Instruction, point: np.ndarray, rows: Any) -> np.ndarray:
    return callback.apply_derivative(point.copy(), np.array(rows), bool(step.flags & TRANSPOSED))


def run_values(program: Program, table: np.ndarray, start: int = 0) -> int | None:
    """Run the value instructions on the blocks in `table`. Returns a guard that failed, if any."""
    frame, pauses = address_in_memory(table), _stretches(program, start, program.record.value_count)
    for index, stop in itertools.pairwise(pauses):
        while stop > (
            index := invoke(interpreter.evaluate, program.cost, program.address, frame, index, stop)
        ):
            step, callback = _step_at(program, index)
            if step.op == Op.GUARD:
                return index
            out, a, b = (_doubles(program, table, one) for one in (step.out, step.a, step.b))
            if step.op == Op.CALL:
                out[:] = callback.evaluate(a.copy())
            else:
                out += _derivative(callback, step, b, [a])[0]
            index += 1
    return None


def run_constant_code(tape: Tape) -> None:
    """Evaluate a tape that has no inputs, and writes to a block of its own."""
    program = Program(tape)
    run_values(program, program.blocks)


def _call_on_duals(program: Program, frame: np.ndarray, index: int) -> None:
    record, (step, callback) = program.record, _step_at(program, index)
    partials = frame[record.tangent_offset // DOUBLE : record.flag_offset // DOUBLE]
    partials, flags = partials.reshape(-1, record.width), frame.view(np.bool_)[record.flag_offset :]
    source, target = (
        slice(start := operand & OFFSET_MASK, start + program.tape.length(operand))
        for operand in (step.a, step.out)
    )
    if flags[source].any():
        rows = np.where(flags[source], partials[source].T, 0.0)
        change = _derivative(callback, step, _doubles(program, frame.view(np.int64), step.b), rows)
        partials[target] = np.where(flags[target], partials[target].T, 0.0).T + change.T
        flags[target] = True


def _run_sweeps(
    program: Program, frame: np.ndarray, matrix: np.ndarray, firsts: Iterable[int]
) -> None:
    """Fill in `matrix` for the chunks that begin at `firsts`. The values are already in `frame`."""
    record, cost, place = program.record, program.cost, (program.address, address_in_memory(frame))
    pauses = _stretches(program, record.value_count, record.total_count, record.width)
    result = address_in_memory(matrix)
    for first in firsts:
        invoke(duals.seed, 0, *place, first)
        for index, stop in itertools.pairwise(pauses):
            while (index := invoke(duals.push, cost, *place, index, stop)) < stop:
                _call_on_duals(program, frame, index)
                index += 1
        invoke(duals.harvest, 0, *place, first, result)


def run_in_steps(
    program: Program,
    frame: np.ndarray,
    known: np.ndarray,
    results: Sequence[np.ndarray | None],
    live: Sequence[np.ndarray] = (),
    direction: np.ndarray | None = None,
    start: int = 0,
    firsts: Iterable[int] | None = None,
) -> int | None:
    """One whole replay into the flat `results`. Returns a guard that failed, if any.

    `known` is the start of the work block: x, and all that the code before `start` computes.
    With `firsts`, it runs only the sweeps that begin at those directions.
    """
    record = program.record
    table = frame[: record.block_count].view(np.int64)
    work = frame[record.work_offset // DOUBLE : record.tangent_offset // DOUBLE]
    table[:] = program.blocks
    table[WORK] = address_in_memory(frame) + record.work_offset
    if direction is not None:
        table[DIRECTION] = address_in_memory(direction)
    for k, block in enumerate(live):
        table[FIXED_BLOCKS + k] = address_in_memory(block)
    work.fill(-0.0)
    work[: len(known)] = known
    failed = run_values(program, table, start)
    if failed is not None and failed != record.detour_guard:
        return failed
    for order, (output, result) in enumerate(zip(program.tape.outputs, results, strict=False)):
        if result is not None:
            start = output & OFFSET_MASK
            # Adding -0.0 changes nothing, and adding 0.0 keeps a derivative from being -0.0.
            np.add(work[start : start + len(result)], 0.0 if order else -0.0, result)
    if failed is not None:
        detour, x = program.detour, known[: record.input_count]
        frame, last = new_frame(detour.record.frame_bytes), [None, None, *results[2:]]
        return run_in_steps(detour, frame, x, last, live, direction, firsts=firsts)
    if record.chunk and (matrix := results[record.order]) is not None:
        every = range(0, record.seed_count, record.chunk)
        _run_sweeps(program, frame, matrix, every if firsts is None else firsts)
    return None
