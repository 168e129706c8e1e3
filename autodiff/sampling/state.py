"""The memory of one chain, as its kernels see it: a struct of scalars and a table of vectors.

All that a chain knows is here, so it can stop after any leapfrog step and go on in any process.
"""

from typing import Any

import numpy as np

from autodiff.native import memory
from autodiff.native.compile import helper

#: Running totals over all of a chain's iterations, including those that thinning drops. A chain
#: notes them at each kept draw, so that a run can be cut there and go on from there.
TALLIES = {
    "random_count": "i8",  # the numbers taken from the stream since this Chain was made
    "divergences": "i8",  # these three count from the end of the warm-up
    "saturations": "i8",
    "energy_jumps": "f8",  # the sum of the squared changes in energy from one draw to the next
}
#: What is kept of each draw besides its position: statistics under ArviZ's names, and the tallies.
STATS = np.dtype(
    [
        ("lp", "f8"),
        ("energy", "f8"),
        ("energy_error", "f8"),
        ("acceptance_rate", "f8"),
        ("step_size", "f8"),
        ("n_steps", "i8"),
        ("tree_depth", "i8"),
        *TALLIES.items(),
        ("diverging", "?"),
        ("reached_max_treedepth", "?"),
    ],
    align=True,
)

CHAIN = np.dtype(
    [
        ("n", "i8"),  # the dimension
        ("max_depth", "i8"),
        ("target_accept", "f8"),
        ("thin", "i8"),
        # Addresses, which are set afresh for each run.
        ("density", "i8"),  # 0 if Python evaluates the density
        ("density_data", "i8"),
        ("random", "i8"),  # the bit generator's C function for its next 64 bits
        ("random_state", "i8"),
        ("stop", "i8"),  # a word that another thread sets to halt the chain
        ("vectors", "i8"),
        ("directions", "i8"),  # `rank` orthonormal rows, which the metric stretches
        ("stretches", "i8"),
        ("history", "i8"),  # a position and a gradient for each warm-up draw
        ("positions", "i8"),
        ("stats", "i8"),
        # The chain.
        ("iteration", "i8"),
        ("pause", "i8"),  # the iteration at which Python takes over
        ("stored", "i8"),  # the draws written to `positions` and `stats` in this run
        ("warmup_steps", "i8"),
        *TALLIES.items(),
        ("last_energy", "f8"),
        ("evaluating", "i8"),  # 1 while a step waits for Python to evaluate the density
        ("rank", "i8"),
        ("step_size", "f8"),
        # The trajectory.
        ("steps", "i8"),
        ("depth", "i8"),
        ("depth_limit", "i8"),
        ("leaves", "i8"),  # the points so far in the doubling under way
        ("spans", "i8"),  # the height of the stack that begins at the row SPANS
        ("diverging", "i8"),
        ("saturated", "i8"),  # 1 if it ended only because it reached `depth_limit`
        ("direction", "f8"),  # 1 forwards in time, -1 backwards
        ("initial_energy", "f8"),
        ("log_unit", "f8"),  # weights are multiples of exp(log_unit), so they cannot overflow
        ("weight", "f8"),
        ("subtree_weight", "f8"),
        ("acceptance", "f8"),  # the sum of the steps' acceptance probabilities
        ("worst_error", "f8"),  # the largest rise in energy where the density was finite
        ("candidate_lp", "f8"),
        ("candidate_energy", "f8"),
        ("draw_lp", "f8"),
        ("draw_energy", "f8"),
        # The warm-up.
        ("warmup", "i8"),
        ("early_end", "i8"),
        ("metric_end", "i8"),
        ("tuned_draws", "i8"),  # the draws since dual averaging last restarted
        ("window_lp", "f8"),  # the log density at the start of the final metric's window
        ("caution", "f8"),  # the rejection rate aimed for is this times ``1 - target_accept``
        ("log_step_centre", "f8"),
        ("log_step_average", "f8"),
        ("shortfall", "f8"),  # the target less the acceptance rate, summed over `tuned_draws`
        # Where the density writes its value.
        ("lp", "f8"),
    ]
)
LP_OFFSET = CHAIN.fields["lp"][1]  # type: ignore[index]

# The rows of the table. Momenta and forces are in whitened coordinates, where the mass is one.
# Rows that are copied together are neighbours, so that one copy of 2 n or 3 n numbers moves them.
(
    MOMENTUM, FORCE, POSITION, GRADIENT,  # the end of the trajectory that moves
    FAR_MOMENTUM, FAR_FORCE, FAR_POSITION,  # the other end
    CANDIDATE, CANDIDATE_GRADIENT,  # the point chosen from the growing subtree
    DRAW, DRAW_GRADIENT,  # the point chosen from the trajectory, and so the chain's position
    SCALE,  # the metric's standard deviation along each axis
    SCRATCH, SECOND_SCRATCH, THIRD_SCRATCH,
    SPANS,  # the start of a stack of spans, which are runs of consecutive points
) = range(16)  # fmt: skip
# The rows of a span: the momenta at its two ends, and the sum of all its momenta.
FIRST, LAST, TOTAL = range(3)
SPAN_ROWS = 3

chain_at = memory.struct_viewer(CHAIN)
stats_at = memory.struct_viewer(STATS)


def row_count(max_depth: int) -> int:
    """The rows that a tree of this depth needs."""
    return SPANS + SPAN_ROWS * (max_depth + 1)


@helper
def row(chain: Any, index: int) -> Any:
    """One vector of the table."""
    return memory.floats_at(chain.vectors + 8 * chain.n * index)
