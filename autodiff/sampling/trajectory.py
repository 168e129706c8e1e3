"""One transition of multinomial NUTS (Betancourt 2017, arXiv:1701.02434), a step at a time.

After `begin_trajectory`, the caller repeats three things until the last says that DRAW is final:
`begin_step`, an evaluation of the density at POSITION, and `finish_step`.

The tree is built without recursion, on a stack of spans, which are runs of consecutive points. The
lowest is the trajectory so far, and above it are the complete subtrees of the doubling under way.
Each new point is pushed as a span of one. Then the top two subtrees are merged for as long as they
are equally long, just as the digits of a binary counter carry, and each merge checks for a U-turn.

The dynamics run in whitened coordinates z, with ``x = scale * stretch(z)``.
"""

import math
from typing import Any

from autodiff.native.compile import helper
from autodiff.native.memory import floats_at
from autodiff.sampling.state import (
    CANDIDATE,
    DRAW,
    FAR_MOMENTUM,
    FIRST,
    FORCE,
    GRADIENT,
    LAST,
    MOMENTUM,
    POSITION,
    SCALE,
    SCRATCH,
    SPAN_ROWS,
    SPANS,
    TOTAL,
    row,
)
from autodiff.sampling.vectors import accumulate, copy, dot, fill_normal, swap, uniform

#: A point whose energy has risen by more than this ends the trajectory as a divergence.
MAX_ENERGY_ERROR = 1000.0
_MAX_LOG_WEIGHT = 300.0


@helper
def _span(chain: Any, level: int) -> tuple[Any, Any, Any]:
    base = SPANS + SPAN_ROWS * level
    return row(chain, base + FIRST), row(chain, base + LAST), row(chain, base + TOTAL)


@helper
def _stretch(chain: Any, source: Any, target: Any) -> None:
    """Apply the symmetric, low-rank factor of the metric."""
    n = chain.n
    copy(source, target, n)
    for k in range(chain.rank):
        direction = floats_at(chain.directions + 8 * n * k)
        amount = (floats_at(chain.stretches)[k] - 1) * dot(direction, source, n)
        for i in range(n):
            target[i] += amount * direction[i]


@helper
def _whiten_gradient(chain: Any) -> None:
    scale, gradient, force = row(chain, SCALE), row(chain, GRADIENT), row(chain, FORCE)
    scaled = row(chain, SCRATCH) if chain.rank else force
    for i in range(chain.n):
        scaled[i] = scale[i] * gradient[i]
    if chain.rank:
        _stretch(chain, scaled, force)


@helper
def _kick(chain: Any) -> None:
    """Take half a leapfrog step in the momentum."""
    momentum, force = row(chain, MOMENTUM), row(chain, FORCE)
    half_step = 0.5 * chain.direction * chain.step_size
    for i in range(chain.n):
        momentum[i] += half_step * force[i]


@helper
def _push(chain: Any) -> float:
    """Make a span of the moving end alone, and give its kinetic energy."""
    momentum = row(chain, MOMENTUM)
    first, last, total = _span(chain, chain.spans)
    chain.spans += 1
    squares = 0.0
    for i in range(chain.n):
        first[i] = last[i] = total[i] = p = momentum[i]
        squares = accumulate(squares, p * p)
    return 0.5 * squares


@helper
def _merge(chain: Any) -> bool:
    """Join the top two spans, and tell whether the result makes a U-turn.

    Besides the whole, each half is checked together with the nearest point of the other, which
    catches orbits that close between the two.
    """
    chain.spans -= 1
    start, before_seam, old_total = _span(chain, chain.spans - 1)
    after_seam, end, new_total = _span(chain, chain.spans)
    whole_start = whole_end = old_start = old_end = new_start = new_end = 0.0
    for i in range(chain.n):
        whole = old_total[i] + new_total[i]
        old, new = old_total[i] + after_seam[i], before_seam[i] + new_total[i]
        whole_start = accumulate(whole_start, whole * start[i])
        whole_end = accumulate(whole_end, whole * end[i])
        old_start = accumulate(old_start, old * start[i])
        old_end = accumulate(old_end, old * after_seam[i])
        new_start = accumulate(new_start, new * before_seam[i])
        new_end = accumulate(new_end, new * end[i])
        before_seam[i], old_total[i] = end[i], whole
    return not (
        whole_start > 0
        and whole_end > 0
        and old_start > 0
        and old_end > 0
        and new_start > 0
        and new_end > 0
    )


@helper
def begin_trajectory(chain: Any) -> None:
    """Start a trajectory at DRAW, with a fresh momentum."""
    copy(row(chain, DRAW), row(chain, POSITION), 2 * chain.n)
    _whiten_gradient(chain)
    fill_normal(chain, row(chain, MOMENTUM))
    copy(row(chain, MOMENTUM), row(chain, FAR_MOMENTUM), 3 * chain.n)
    chain.depth = chain.leaves = chain.spans = chain.diverging = chain.saturated = 0
    chain.log_unit = chain.acceptance = chain.subtree_weight = chain.worst_error = 0.0
    chain.direction = chain.weight = 1.0
    chain.initial_energy = chain.draw_energy = _push(chain) - chain.draw_lp


@helper
def begin_step(chain: Any) -> None:
    """Take a leapfrog step as far as the new POSITION."""
    # Each doubling picks its direction at random. To reverse, the two ends change places.
    if chain.leaves == 0 and uniform(chain) < 0.5:
        chain.direction = -chain.direction
        swap(row(chain, MOMENTUM), row(chain, FAR_MOMENTUM), 3 * chain.n)
        swap(row(chain, SPANS + FIRST), row(chain, SPANS + LAST), chain.n)
    _kick(chain)
    velocity = row(chain, MOMENTUM)
    if chain.rank:
        _stretch(chain, velocity, row(chain, SCRATCH))
        velocity = row(chain, SCRATCH)
    position, scale = row(chain, POSITION), row(chain, SCALE)
    step = chain.direction * chain.step_size
    for i in range(chain.n):
        position[i] += step * scale[i] * velocity[i]


@helper
def _sample_candidate(chain: Any, energy: float) -> None:
    """Make the new point the subtree's candidate, with the probability of its share of weight."""
    gain = chain.initial_energy - energy
    if gain > chain.log_unit + _MAX_LOG_WEIGHT:
        shrink = math.exp(chain.log_unit - gain)
        chain.weight *= shrink
        chain.subtree_weight *= shrink
        chain.log_unit = gain
    weight = math.exp(gain - chain.log_unit)
    chain.acceptance += 1.0 if gain > 0 else math.exp(gain)
    chain.subtree_weight += weight
    if uniform(chain) * chain.subtree_weight < weight:
        copy(row(chain, POSITION), row(chain, CANDIDATE), 2 * chain.n)
        chain.candidate_lp, chain.candidate_energy = chain.lp, energy


@helper
def finish_step(chain: Any) -> bool:
    """Finish the step with `lp` and GRADIENT, and tell whether the trajectory is complete."""
    _whiten_gradient(chain)
    _kick(chain)
    energy = _push(chain) - chain.lp
    chain.steps += 1
    error = energy - chain.initial_energy
    if error > chain.worst_error and chain.lp > -math.inf:
        chain.worst_error = error
    if not -math.inf < error <= MAX_ENERGY_ERROR:
        chain.diverging = 1
        return True
    _sample_candidate(chain, energy)

    chain.leaves += 1
    carry = chain.leaves
    while carry & 1 == 0:
        if _merge(chain):
            return True
        carry >>= 1
    if chain.leaves < 1 << chain.depth:
        return False

    # Favouring the new subtree moves the draw further from where it began.
    if uniform(chain) * chain.weight < chain.subtree_weight:
        copy(row(chain, CANDIDATE), row(chain, DRAW), 2 * chain.n)
        chain.draw_lp, chain.draw_energy = chain.candidate_lp, chain.candidate_energy
    chain.weight += chain.subtree_weight
    chain.subtree_weight, chain.leaves = 0.0, 0
    chain.depth += 1
    if _merge(chain):
        return True
    chain.saturated = chain.depth == chain.depth_limit
    return chain.saturated != 0
