"""When a program is worth compiling, and the switch to its machine code."""

import logging
import math

import numpy as np
from llvmlite import ir

from autodiff.kernels.program import Program
from autodiff.kernels.replay import exchange, publish
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import LONG, SHORT, ProgramStruct, field_offset
from autodiff.native.internals import away_from_ctrl_c
from autodiff.specialise.dual_code import DualCode
from autodiff.specialise.module import MachineCode
from autodiff.specialise.sweep_plans import plan_sweeps
from autodiff.specialise.value_code import write_values
from autodiff.tape.format import operands
from autodiff.tape.operands import is_scalar
from autodiff.tape.regions import regions_of

# Rough nanoseconds to compile: anything at all, a scalar instruction, and one on vectors.
_FIXED, _SCALAR, _VECTOR = 1e7, 4e4, 1e6
#: A tape that would take longer than this to compile is always interpreted.
LONGEST_COMPILE = 6e9
#: The share of the time to compile that a program is first interpreted for. It is small, since a
#: config that has been called that often is usually called far more.
_INTERPRETED_SHARE = 0.15
_BUDGET = field_offset(ProgramStruct, "budget")


def _count_scalars(code: np.ndarray) -> int:
    return int(np.count_nonzero(is_scalar(operands(code)).all(axis=1)))


def _scalar_duals(program: Program) -> int:
    """How many scalar instructions the code for its sweeps is worth."""
    is_short = program.struct.duration == SHORT
    return plan_sweeps(program.tape, program.struct.chunk).length if is_short else 0


def first_budget(program: Program) -> int:
    """How many runs to interpret before compiling, or 0 if it is never to be compiled."""
    code = program.tape.value_code
    scalars = _count_scalars(code)
    duals = _scalar_duals(program)
    cost = _FIXED + _SCALAR * (scalars + duals) + _VECTOR * (len(code) - scalars)
    duration = program.struct.duration
    can_pause = duration == LONG and any(regions_of(program.tape))
    if cost > LONGEST_COMPILE or not (duration == SHORT or can_pause):
        return 0
    return 2 + math.ceil(_INTERPRETED_SHARE * cost / (program.cost + 100))


def count_long_run(program: Program) -> None:
    """What the replay does for other programs, for one that Python has taken through its steps."""
    budget = ProgramStruct._make(program.words).budget if program.struct.duration == LONG else 0
    if budget > 1:
        invoke(exchange, 0, program.address + _BUDGET, budget, budget - 1)
    if budget in (1, 2):
        specialise_if_first(program)


def specialise_if_first(program: Program) -> None:
    """Of all the threads that find a program hot, one compiles it. If that fails, nobody does."""

    def attempt() -> None:
        if invoke(exchange, 0, program.address + _BUDGET, 1, 0):
            try:
                specialise(program)
            except Exception:  # The interpreter gives the same bits, so only speed is lost.
                message = "a program could not be compiled, and stays interpreted"
                logging.getLogger("autodiff").warning(message, exc_info=True)

    away_from_ctrl_c(attempt)


def specialise(program: Program) -> None:
    """Compile a hot program. Other threads go on interpreting it until the code is there.

    The first code leaves out the test for zero times infinity, and a run that meets a NaN is
    repeated in the interpreter. If that makes the program hot again, the second code has the test.
    A LONG program is never repeated, so it has the test from the start.
    """
    careful, module = program.is_specialised or program.struct.duration == LONG, ir.Module()
    names = {"machine": write_values(program.tape, module, careful)}
    if _scalar_duals(program):
        names = {"machine_push": DualCode(program, module, careful).write(), **names}
    program.keep(code := MachineCode(module))
    words = {field: code.address(name) for field, name in names.items()}
    if not careful:
        words["budget"] = first_budget(program)
    for field, word in words.items():
        invoke(publish, 0, program.address + field_offset(ProgramStruct, field), word)
