"""The last pass: it keeps a large tape's intermediate values in cache, and reuses its memory.

Instructions that share an axis are run together on one tile of it after another (`grouping`,
`cuts`). Cheap values are computed again where they are needed (`recompute`), and what passes
between stages shares memory with what is dead by then (`reuse`).

The function's value and its guards keep every bit. The terms of a derivative's sums may be added in
another order, which is written on the tape, and so is the same in both tiers.
"""

from autodiff.tape.tape import Tape
from autodiff.tiling.grouping import stages_of
from autodiff.tiling.jobs import Sizes, Work
from autodiff.tiling.recompute import recompute_cheap_values
from autodiff.tiling.reuse import laid_out

_IN_CACHE = Sizes()
_LEAST_AVERAGE = 512  # slots for an instruction. Below that, tiling takes longer than it saves


def tiled(tape: Tape, sizes: Sizes = _IN_CACHE) -> Tape:
    """The tape in regions. It can be run, but no longer be differentiated or spliced."""
    work = Work(tape, sizes)
    stages = stages_of(work)
    recompute_cheap_values(work, stages)
    return laid_out(work, stages)


def tiled_if_large(tape: Tape) -> Tape:
    """`tiled`, unless all of its data stays in cache as it is."""
    slots = sum(tape.block_lengths()) - tape.tangent_size
    is_large = slots > max(2 * _IN_CACHE.tile, _LEAST_AVERAGE * len(tape.value_code))
    return tiled(tape) if is_large else tape
