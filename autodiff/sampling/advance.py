"""The sampler's one kernel, which takes a chain forward by a number of leapfrog steps."""

from typing import Any

from numba import types

from autodiff.native import memory
from autodiff.native.compile import c_kernel, helper
from autodiff.sampling.state import (
    DRAW,
    GRADIENT,
    LP_OFFSET,
    POSITION,
    STATS,
    chain_at,
    row,
    stats_at,
)
from autodiff.sampling.trajectory import begin_step, begin_trajectory, finish_step
from autodiff.sampling.vectors import copy
from autodiff.sampling.warmup import adapt, vary_step_size

# Why the kernel returned.
PAUSED = 0  # the budget is spent, `stop` is set, or the iteration `pause` is reached
NEEDS_DENSITY = 1  # Python must fill in `lp` and GRADIENT for POSITION
DENSITY_FAILED = 2

_STATS_BYTES = STATS.itemsize


@helper
def _tally(chain: Any) -> None:
    chain.divergences += chain.diverging
    chain.saturations += chain.saturated
    if chain.iteration > chain.warmup + 1:
        chain.energy_jumps += (chain.draw_energy - chain.last_energy) ** 2
    chain.last_energy = chain.draw_energy


@helper
def _store(chain: Any) -> None:
    position = memory.floats_at(chain.positions + 8 * chain.n * chain.stored)
    copy(row(chain, DRAW), position, chain.n)
    stats = stats_at(chain.stats + _STATS_BYTES * chain.stored)
    stats.lp = chain.draw_lp
    stats.energy = chain.draw_energy
    stats.energy_error = chain.draw_energy - chain.initial_energy
    stats.acceptance_rate = chain.acceptance / chain.steps
    stats.step_size = chain.step_size
    stats.n_steps = chain.steps
    stats.tree_depth = chain.depth
    stats.diverging = chain.diverging != 0
    stats.reached_max_treedepth = chain.saturated != 0
    stats.random_count = chain.random_count
    stats.divergences = chain.divergences
    stats.saturations = chain.saturations
    stats.energy_jumps = chain.energy_jumps
    chain.stored += 1


@c_kernel(types.int64(types.int64, types.int64))
def advance(address: int, budget: int) -> int:
    """Begin at most `budget` leapfrog steps of the chain at `address`, and say why it returned.

    After NEEDS_DENSITY, the next call first finishes the step that was waiting. The draws have the
    same bits however a run is cut into calls.
    """
    chain = chain_at(address)
    while True:
        if not chain.evaluating:
            if budget == 0 or chain.iteration == chain.pause or memory.atomic_load(chain.stop):
                return PAUSED
            budget -= 1
            if chain.steps == 0:
                if chain.iteration > chain.warmup:
                    vary_step_size(chain)
                begin_trajectory(chain)
            begin_step(chain)
            if chain.density == 0:
                chain.evaluating = 1
                return NEEDS_DENSITY
            x, gradient, lp = row(chain, POSITION), row(chain, GRADIENT), address + LP_OFFSET
            if memory.call_int(chain.density, chain.n, x, gradient, lp, chain.density_data):
                return DENSITY_FAILED
        chain.evaluating = 0
        if finish_step(chain):
            chain.iteration += 1
            if chain.iteration <= chain.warmup:
                chain.warmup_steps += chain.steps
                adapt(chain)
            else:
                _tally(chain)
                if (chain.iteration - chain.warmup) % chain.thin == 0:
                    _store(chain)
            chain.steps = 0
