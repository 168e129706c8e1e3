"""The memory of one chain, as its kernels see it: a record of scalars and a table of vectors.

All that a chain knows is here, so it can stop after any leapfrog step and go on in any process.
"""

from typing import Any

import numpy as np

from autodiff.native import memory
from autodiff.native.compile import helper

#: What is kept of each draw besides its position, under ArviZ's names.
STATS = np.dtype(
    [
        ("lp", "f8"),
        ("energy", "f8"),
        ("energy_error", "f8"),
        ("acceptance_rate", "f8"),
        ("step_size", "f8"),
        ("n_steps", "i8"),
        ("tree_depth", "i8"),
        ("diverging", "?"),
        ("reached_max_treedepth", "?"),
    ],
    align=True,
)

CHAIN = np.dtype(
    [
        ("n", "i8"),
        ("max_depth", "i8"),
        ("target_accept", "f8"),
        # Addresses, which are set afresh for each run.
        ("density", "i8"),  # 0 if Python evaluates the density
        ("density_data", "i8"),
        ("random", "i8"),
        ("random_state", "i8"),
        ("stop", "i8"),
        ("vectors", "i8"),
        ("directions", "i8"),  # `rank` orthonormal rows, which the metric stretches
        ("stretches", "i8"),
        ("history", "i8"),  # a position and a gradient for each warm-up draw
        ("positions", "i8"),
        ("stats", "i8"),
        # The chain.
        ("iteration", "i8"),
        ("pause", "i8"),  # the iteration at which Python takes over
        ("stored", "i8"),
        ("warmup_steps", "i8"),
        ("divergences", "i8"),
        ("evaluating", "i8"),
        ("rank", "i8"),
        ("step_size", "f8"),
        # The trajectory.
        ("steps", "i8"),
        ("depth", "i8"),
        ("depth_limit", "i8"),
        ("leaves", "i8"),
        ("spans", "i8"),
        ("diverging", "i8"),
        ("saturated", "i8"),
        ("direction", "f8"),
        ("initial_energy", "f8"),
        ("log_unit", "f8"),  # weights are multiples of exp(log_unit), so they cannot overflow
        ("weight", "f8"),
        ("subtree_weight", "f8"),
        ("acceptance", "f8"),
        ("worst_error", "f8"),  # the largest rise in energy where the density was finite
        ("candidate_lp", "f8"),
        ("candidate_energy", "f8"),
        ("draw_lp", "f8"),
        ("draw_energy", "f8"),
        # The warm-up.
        ("warmup", "i8"),
        ("early_end", "i8"),
        ("metric_end", "i8"),
        ("tuned_draws", "i8"),
        ("window_lp", "f8"),  # at the start of the window that the final metric is fitted to
        ("caution", "f8"),  # the share of the rejections allowed by `target_accept` to aim for
        ("log_step_centre", "f8"),
        ("log_step_average", "f8"),
        ("shortfall", "f8"),
        # Where the density writes its value.
        ("lp", "f8"),
    ]
)
LP_OFFSET = CHAIN.fields["lp"][1]  # type: ignore[index]

# The rows of the table. Momenta and forces are in whitened coordinates, where the mass is one.
# Rows that are copied together are neighbours.
(
    MOMENTUM, FORCE, POSITION, GRADIENT,  # the end of the trajectory that moves
    FAR_MOMENTUM, FAR_FORCE, FAR_POSITION,  # the other end
    CANDIDATE, CANDIDATE_GRADIENT,  # the point chosen from the growing subtree
    DRAW, DRAW_GRADIENT,  # the point chosen from the trajectory, and so the chain's position
    SCALE,
    SCRATCH, SECOND_SCRATCH, THIRD_SCRATCH,
    SPANS,  # a stack, with FIRST, LAST and TOTAL for each run of consecutive points
) = range(16)  # fmt: skip
FIRST, LAST, TOTAL = range(3)
SPAN_ROWS = 3

chain_at = memory.record_viewer(CHAIN)
stats_at = memory.record_viewer(STATS)


def row_count(max_depth: int) -> int:
    """The rows that a tree of this depth needs."""
    return SPANS + SPAN_ROWS * (max_depth + 1)


@helper
def row(chain: Any, index: int) -> Any:
    """One vector of the table."""
    return memory.floats_at(chain.vectors + 8 * chain.n * index)
