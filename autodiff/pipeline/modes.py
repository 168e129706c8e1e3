"""The choice of forward or reverse mode, and of the chunk. Both depend only on the tape."""

import math

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.kernels.linking import NEEDS_SITES, needs_of
from autodiff.kernels.program import lane_width, sweep_cost
from autodiff.loops.simplifying import simplify
from autodiff.passes.few_partials import carry_few_partials
from autodiff.passes.transpose import apply_linear
from autodiff.specialise.sweep_plans import plan_sweeps, weighs_seeds
from autodiff.tape.costs import Costs, estimate
from autodiff.tape.format import fields, instructions, operands
from autodiff.tape.opcodes import IS_PRODUCT
from autodiff.tape.operands import ONE, is_scalar
from autodiff.tape.tape import Tape

_WIDEST_CHUNK = 32
_CACHE_BYTES = 1 << 20  # that the partials of one sweep should stay within
_CALL_COST = 700.0  # nanoseconds around the kernels, in either mode
_SEED_COST = 10.0  # and for each direction of dual numbers
_KERNEL_COST = 150.0  # to call a matrix kernel on them, where reverse mode may need no call
_REVERSE_MARGIN = 1.1  # how much cheaper reverse mode must be, to be chosen
_SAVED_WHEN_HOT = 0.88  # by machine code, of the time for elementwise operations and sums
#: Machine code takes about this share of the interpreter's time, with its waiting for results.
_WHOLE_SHARE = 0.2
#: With more inputs, the sweeps of the interpreted calls that come first would be far too slow.
_MOST_INPUTS = 4 * _WIDEST_CHUNK
#: The instructions and the slots up to which a trial of both modes does not delay the first result.
_LONGEST_TRIAL, _LARGEST_TRIAL = 10_000, 200_000


def _default_chunk(linear: Tape) -> int:
    """Equal chunks whose partials stay in cache."""
    directions, slot_bytes = max(linear.length(linear.seeds), 1), 8 * (linear.tangent_size + 1)
    widest = min(max(_CACHE_BYTES // slot_bytes // 4 * 4, 8), _WIDEST_CHUNK)
    return min(lane_width(math.ceil(directions / math.ceil(directions / widest))), directions)


def chunk_for(linear: Tape, wanted: int | None, limit: int) -> int:
    """`wanted`, or equal chunks whose partials stay in cache; but never beyond `limit` bytes."""
    directions, slot_bytes = max(linear.length(linear.seeds), 1), 8 * (linear.tangent_size + 1)
    wanted = wanted or _default_chunk(linear)
    # A tape may fill the limit by itself, and even one direction takes a half vector.
    affordable = max(limit // slot_bytes // 4 * 4, 4 if slot_bytes <= limit else 0)
    if not affordable:
        raise TapeLimitError(
            f"Dual numbers would take {4 * slot_bytes} bytes here. Use mode='reverse', or raise "
            f"the limit: with autodiff.limits(tape_bytes={4 * slot_bytes}): ..."
        )
    return wanted if min(wanted, directions) <= affordable else affordable


def _hot(costs: Costs) -> float:
    """Nanoseconds for the value instructions in machine code."""
    return costs.values - _SAVED_WHEN_HOT * costs.fusable


def _compiled_sweeps(thin: Tape) -> float | None:
    """Nanoseconds for all the sweeps, if each will have machine code of its own."""
    inputs, costs = thin.length(thin.seeds), estimate(thin)
    chunk = _default_chunk(thin)
    if not plan_sweeps(thin, chunk).is_known:
        return None
    # Seeds are unit vectors, so a weighted sum of them is one addition in all.
    arrays = thin.linear_code[~is_scalar(operands(thin.linear_code)).all(axis=1)]
    sums = [step for step in instructions(arrays) if weighs_seeds(thin, step)]
    terms = costs.linear_steps - sum(thin.length(step.a) - 1 for step in sums)
    width = lane_width(chunk)
    each = terms * (0.15 + 0.05 * width) + costs.linear_products * 0.03 * width
    each += _KERNEL_COST * np.count_nonzero(IS_PRODUCT[fields(arrays)["op"]])
    return math.ceil(inputs / chunk) * each


def _forward_is_level(linear: Tape) -> bool:
    """Whether a gradient in machine code costs about the same in both modes.

    The passes remove most of what either mode seems to cost, so they are run to find out.
    """
    is_small = len(linear.code) <= _LONGEST_TRIAL and linear.size <= _LARGEST_TRIAL
    if not is_small or linear.length(linear.seeds) > _MOST_INPUTS:
        return False
    if needs_of(linear.code, linear.views) & NEEDS_SITES:
        return False
    thin = simplify(carry_few_partials(linear))
    if (sweeps := _compiled_sweeps(thin)) is None:
        return False
    reverse = estimate(simplify(apply_linear(linear, ONE, transposed=True)))
    excess = _hot(estimate(thin)) + sweeps - _hot(reverse)
    return excess <= (_REVERSE_MARGIN - 1) * (_CALL_COST + _WHOLE_SHARE * reverse.values)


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
    forwards = sweeping(inputs) + _KERNEL_COST * (outputs == 1 and costs.linear_products > 0)
    if (shared + backwards) * _REVERSE_MARGIN >= shared + forwards:
        return False  # even the interpreter's dual numbers are level
    return outputs != 1 or not _forward_is_level(linear)
