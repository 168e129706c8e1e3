"""When a program is worth compiling, and the switch to its machine code."""

import logging
import math
from typing import NamedTuple

from llvmlite import ir

from autodiff.kernels.linked_loop import LinkedLoop
from autodiff.kernels.program import Program
from autodiff.kernels.replay import exchange, publish
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import LONG, SHORT, LoopStruct, ProgramStruct, field_offset
from autodiff.native.internals import away_from_ctrl_c
from autodiff.parallel.interrupts import in_background
from autodiff.specialise.compile_costs import (
    FIXED,
    LONGEST_COMPILE,
    SCALAR,
    cost_of_turns,
    cost_of_values,
)
from autodiff.specialise.dual_code import DualCode
from autodiff.specialise.module import MachineCode
from autodiff.specialise.sweep_plans import plan_sweeps
from autodiff.specialise.value_code import ValueCode, linked_loops
from autodiff.tape.regions import regions_of

#: No caller waits for a compile that would take longer than this. It goes on in the background.
_LONGEST_WAIT = 4e8
#: The share of the time to compile that a program is first interpreted for. It is small, since a
#: config that has been called that often is usually called far more.
_INTERPRETED_SHARE = 0.15
_CAREFUL = 2  # how many times as long careful code may take to compile
_LONG_RUN = 1e8  # nanoseconds of interpreting that are worth saving in a single call
_BUDGET, _MACHINE, _MACHINE_PUSH = (
    field_offset(ProgramStruct, name) for name in ("budget", "machine", "machine_push")
)
_LOOP_MACHINE, _HASTY_MACHINE = (
    field_offset(LoopStruct, name) for name in ("machine", "hasty_machine")
)


def _length_of_duals(program: Program) -> int:
    """How many scalar instructions the code for its sweeps is worth, or 0 if it gets none."""
    is_short = program.struct.duration == SHORT
    return plan_sweeps(program.tape, program.struct.chunk).length if is_short else 0


class _Job(NamedTuple):
    """What there is to compile of a program."""

    cost: float
    is_whole: bool
    loops: dict[int, LinkedLoop]  # by position, those that the interpreter or Python starts


def _job(program: Program) -> _Job:
    """Where Python steps in, machine code has to begin and end, which it can only at a region."""
    tape, duration, loops = program.tape, program.struct.duration, linked_loops(program)
    linear = {k: one for k, one in loops.items() if k >= len(tape.value_code)}
    if duration == SHORT or (duration == LONG and any(regions_of(tape))):
        cost = FIXED + SCALAR * _length_of_duals(program) + cost_of_values(tape)
        cost += sum(cost_of_turns(one.loop) for one in linear.values())
        if cost <= LONGEST_COMPILE:
            return _Job(cost, True, linear if duration == SHORT else loops)
    return _job_for_loops(loops, LONGEST_COMPILE)


def _job_for_loops(loops: dict[int, LinkedLoop], limit: float) -> _Job:
    """As many as can be compiled within the limit, from the one that runs longest."""
    cost, chosen = FIXED, {}
    for index, linked in sorted(loops.items(), key=lambda item: -item[1].cost):
        if (more := cost + cost_of_turns(linked.loop)) <= limit:
            cost, chosen[index] = more, linked
    return _Job(cost, False, chosen)


def first_budget(program: Program) -> int:
    """How many runs to interpret before compiling, or 0 if it is never to be compiled."""
    cost, is_whole, loops = _job(program)
    if not (is_whole or loops):
        return 0
    saved = program.cost if is_whole else sum(one.cost for one in loops.values())
    return 2 + math.ceil(_INTERPRETED_SHARE * cost / (saved + 100))


def count_long_run(program: Program) -> None:
    """What the replay does for other programs, for one that Python has taken through its steps."""
    budget = ProgramStruct._make(program.words).budget if program.struct.duration != SHORT else 0
    if budget > 1:
        invoke(exchange, 0, program.address + _BUDGET, budget, budget - 1)
    if budget in (1, 2):
        specialise_if_first(program)


def specialise_long_loops(program: Program) -> None:
    """Before a run, compile the loops that would take longer to interpret even once."""
    loops = {
        index: one
        for index, one in (linked_loops(program) if program.cost > _LONG_RUN else {}).items()
        if not one.machine and one.cost > max(_LONG_RUN, _CAREFUL * cost_of_turns(one.loop))
    }
    if loops and (job := _job_for_loops(loops, LONGEST_COMPILE)).loops:
        away_from_ctrl_c(lambda: _attempt(program, job))


def _attempt(program: Program, job: _Job) -> None:
    try:
        _compile(program, job)
    except Exception:  # The interpreter gives the same bits, so only speed is lost.
        message = "a program could not be compiled, and stays interpreted"
        logging.getLogger("autodiff").warning(message, exc_info=True)


def specialise_if_first(program: Program) -> None:
    """Of all the threads that find a program hot, one compiles it. If that fails, nobody does."""

    def claim() -> None:
        if not invoke(exchange, 0, program.address + _BUDGET, 1, 0):
            return
        job = _job(program)
        if job.cost * (_CAREFUL if _is_careful(program, job) else 1) > _LONGEST_WAIT:
            in_background(lambda: _attempt(program, job))
        else:
            _attempt(program, job)

    away_from_ctrl_c(claim)


def _is_careful(program: Program, job: _Job) -> bool:
    """The first code leaves out the test for zero times infinity, and a run that meets a NaN is
    repeated in the interpreter. If that makes the program hot again, the second code has the test.
    A LONG program is never repeated, and nor is a loop alone, so they have it from the start.
    """
    has_code = bool(ProgramStruct._make(program.words).machine)
    return has_code or program.struct.duration != SHORT or not job.is_whole


def specialise(program: Program) -> None:
    """Compile a hot program. Other threads go on interpreting it until the code is there."""
    _compile(program, _job(program))


def _compile(program: Program, job: _Job) -> None:
    careful, module = _is_careful(program, job), ir.Module()
    values = ValueCode(program, module) if job.is_whole else None
    careful_until = values.careful_until if values and not careful else math.inf
    names: dict[int, str] = {}  # by the word that is to have the address, in the order to fill them
    for index, linked in job.loops.items():
        if not linked.machine:
            is_careful = index < careful_until
            word = linked.address + (_LOOP_MACHINE if is_careful else _HASTY_MACHINE)
            names[word] = ValueCode(linked.body, module).write_turns(linked, is_careful).name
    if values:
        if _length_of_duals(program):
            names[program.address + _MACHINE_PUSH] = DualCode(program, module, careful).write()
        names[program.address + _MACHINE] = values.write_program(careful).name
    if not names:
        return
    program.keep(code := MachineCode(module))
    words = {word: code.address(name) for word, name in names.items()}
    if not careful:
        words[program.address + _BUDGET] = first_budget(program)
    for word, content in words.items():
        invoke(publish, 0, word, content)
