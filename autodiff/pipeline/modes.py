"""The choice of forward or reverse mode, and of the chunk. Both depend only on the tape."""

import math

from autodiff.errors import TapeLimitError
from autodiff.kernels.program import lane_width, sweep_cost
from autodiff.tape.costs import estimate
from autodiff.tape.tape import Tape

_WIDEST_CHUNK = 32
_CACHE_BYTES = 1 << 20  # that the partials of one sweep should stay within
_CALL_COST = 700.0  # nanoseconds around the kernels, in either mode
_SEED_COST = 10.0  # and for each direction of dual numbers
_REVERSE_MARGIN = 1.1  # how much cheaper reverse mode must be, to be chosen


def chunk_for(linear: Tape, wanted: int | None, limit: int) -> int:
    """`wanted`, or equal chunks whose partials stay in cache; but never beyond `limit` bytes."""
    directions, slot_bytes = max(linear.length(linear.seeds), 1), 8 * (linear.tangent_size + 1)
    if wanted is None:
        widest = min(max(_CACHE_BYTES // slot_bytes // 4 * 4, 8), _WIDEST_CHUNK)
        wanted = min(lane_width(math.ceil(directions / math.ceil(directions / widest))), directions)
    # A tape may fill the limit by itself, and even one direction takes a half vector.
    affordable = max(limit // slot_bytes // 4 * 4, 4 if slot_bytes <= limit else 0)
    if not affordable:
        raise TapeLimitError(
            f"Dual numbers would take {4 * slot_bytes} bytes here. Use mode='reverse', or raise "
            f"the limit: with autodiff.limits(tape_bytes={4 * slot_bytes}): ..."
        )
    return wanted if min(wanted, directions) <= affordable else affordable


def prefers_reverse(linear: Tape) -> bool:
    """Whether reverse mode makes the whole call clearly cheaper, by the tape alone."""
    inputs, outputs = linear.length(linear.seeds), linear.length(linear.slopes)
    if outputs >= inputs:
        return False
    costs = estimate(linear)

    def sweeping(directions: int) -> float:
        chunk = min(max(directions, 1), _WIDEST_CHUNK)
        return sweep_cost(costs, chunk) * math.ceil(directions / chunk) + _SEED_COST * directions

    one_pass = 0.2 * costs.linear_steps + 0.06 * costs.linear_products
    shared = _CALL_COST + 0.3 * costs.values
    backwards = one_pass if outputs == 1 else sweeping(outputs)
    return (shared + backwards) * _REVERSE_MARGIN < shared + sweeping(inputs)
