"""Finds the lines where, at one point, a convention stands in for a derivative."""

from collections.abc import Iterable

import numpy as np

from autodiff.kernels.inspection import KeptRun
from autodiff.passes.kinks import Kinks
from autodiff.passes.linearize import linearize
from autodiff.passes.prune import drop_dead_code
from autodiff.passes.transpose import transpose
from autodiff.pipeline.derive import along_direction
from autodiff.rules import OPCODE
from autodiff.tape.format import Instruction, instructions
from autodiff.tape.opcodes import ACTIVE
from autodiff.tape.operations import Op
from autodiff.tape.tape import Site, Tape

#: How far x is moved, relative to its size: beyond rounding, and yet hardly at all.
_NUDGE = 1e-12
#: These have no derivative although they do not jump.
_CONTINUOUS = (OPCODE["detach"], Op.LU, Op.GUARD, Op.SCIPY_VALUE)


def _sites(tape: Tape, steps: Iterable[Instruction]) -> list[Site]:
    return list(dict.fromkeys(tape.sites[step.site]._replace(callback=None) for step in steps))


def sites_at_kinks(tape: Tape, x: np.ndarray, live: list[np.ndarray]) -> list[Site]:
    """Where a comparison, a rounding, an order or a kink changes as soon as x does."""
    tape = Kinks(tape).counted()
    nudge = _NUDGE * np.random.default_rng(0).uniform(1, 2, len(x)) * np.where(x, abs(x), 1)
    here, *nearby = (KeptRun(tape, x + sign * nudge, live) for sign in (0, 1, -1))
    flat = set(np.flatnonzero(ACTIVE == 0).tolist()).difference(_CONTINUOUS)

    def jumps(step: Instruction) -> bool:
        result = here.matrix(step.out)
        return any(not np.array_equal(result, run.matrix(step.out), True) for run in nearby)

    return _sites(
        tape, (step for step in instructions(tape.code) if step.op in flat and jumps(step))
    )


def sites_of_lost_slopes(tape: Tape, x: np.ndarray, live: list[np.ndarray]) -> list[Site]:
    """Where a reverse sweep multiplies zero by infinity or NaN, and takes that for zero."""
    linear = drop_dead_code(transpose(linearize(tape)))
    weights = np.random.default_rng(0).uniform(1, 2, linear.length(linear.seeds))
    run = KeptRun(along_direction(linear), x, live, weights)

    def loses(step: Instruction) -> bool:
        a, b = run.matrix(step.a), run.matrix(step.b)
        return bool((((a == 0) & ~np.isfinite(b)) | ((b == 0) & ~np.isfinite(a))).any())

    sweep = instructions(run.tape.code[len(linear.value_code) :])
    return _sites(run.tape, (step for step in sweep if step.op == Op.AXPY and loses(step)))
