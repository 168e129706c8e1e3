"""What a kernel tunes after each warm-up draw: the step size, and the diagonal of the metric.

The warm-up has three parts. In the early one the chain is still finding the bulk of the
distribution, so the metric is fitted to a short window of the latest draws. In the second the
window grows, to the latter half of all draws. The last part tunes only the step size.
"""

import math
from typing import Any

from autodiff.native.compile import helper
from autodiff.native.memory import floats_at
from autodiff.sampling.state import DRAW, SCALE, SCRATCH, SECOND_SCRATCH, THIRD_SCRATCH, row
from autodiff.sampling.vectors import copy, uniform

# The shares of the warm-up after which its first and second parts end.
EARLY_SHARE = 0.3
METRIC_SHARE = 0.8
EARLY_WINDOW = 15
#: Long trajectories are wasted on a metric that is about to change.
EARLY_DEPTH = 7

# Dual averaging (Hoffman and Gelman 2014, arXiv:1111.4246, section 3.2).
_DELAY = 10  # their t0
_FORGETTING = 0.75  # their kappa
_SEARCHING_SHRINKAGE = 0.1  # their gamma, while the metric still changes
_SETTLING_SHRINKAGE = 0.2  # their gamma, in the last part
# In whitened coordinates leapfrog is unstable beyond this, and would only visit absurd points.
_MAX_LOG_STEP = math.log(2.0)
_MIN_LOG_STEP = -200.0
# A larger energy error shows a region too curved for the usual step, where the chain would later
# stick. Each such draw multiplies `caution` by a factor, down to a floor, so that the chain aims
# for fewer rejections. A step to a density of -inf does not count: no step size would avoid it.
_LARGE_ENERGY_ERROR = 150.0
_CAUTION_FACTOR = 0.82
_CAUTION_FLOOR = 0.2
# For `vary_step_size`: a bound on the share of draws with short steps, and their relative size.
_MOST_SHORT_STEPS = 0.3
_SHORT_STEP = 1 / 3


@helper
def _tune_step_size(chain: Any) -> None:
    if chain.tuned_draws == 0:
        chain.log_step_centre, chain.shortfall = math.log(chain.step_size), 0.0
    chain.tuned_draws += 1
    count = float(chain.tuned_draws)
    shrinkage = _SETTLING_SHRINKAGE if chain.iteration > chain.metric_end else _SEARCHING_SHRINKAGE
    gain = math.sqrt(count) / (shrinkage * (count + _DELAY))
    settled = chain.iteration > chain.early_end and count > _DELAY
    if settled and chain.worst_error > _LARGE_ENERGY_ERROR:
        chain.caution = max(_CAUTION_FACTOR * chain.caution, _CAUTION_FLOOR)
    target = 1 - chain.caution * (1 - chain.target_accept)
    chain.shortfall += target - chain.acceptance / chain.steps
    log_step = chain.log_step_centre - gain * chain.shortfall
    if not _MIN_LOG_STEP <= log_step <= _MAX_LOG_STEP:
        log_step = _MAX_LOG_STEP if log_step > 0 else _MIN_LOG_STEP
        chain.shortfall = (chain.log_step_centre - log_step) / gain
    chain.log_step_average += count**-_FORGETTING * (log_step - chain.log_step_average)
    chain.step_size = math.exp(log_step)


@helper
def _squared_deviations(chain: Any, start: int, column: int, squares: Any) -> None:
    """Summed squared deviations of the history's positions (column 0) or gradients (column 1)."""
    n = chain.n
    mean = row(chain, THIRD_SCRATCH)
    for i in range(n):
        mean[i] = squares[i] = 0.0
    for draw in range(start, chain.iteration):
        values = floats_at(chain.history + 8 * n * (2 * draw + column))
        share = 1 / (draw - start + 1)
        for i in range(n):
            deviation = values[i] - mean[i]
            mean[i] += share * deviation
            squares[i] += deviation * (values[i] - mean[i])


@helper
def _fit_scale(chain: Any) -> None:
    """Set the variances to sqrt(Var x / Var gradient), which is exact for independent normals."""
    if chain.iteration <= chain.early_end:
        start, slack = chain.iteration - EARLY_WINDOW, 30.0
    else:
        start, slack = max(chain.iteration // 2, chain.early_end - EARLY_WINDOW), 4.0
    start = max(start, 0)
    positions, gradients, scale = row(chain, SCRATCH), row(chain, SECOND_SCRATCH), row(chain, SCALE)
    _squared_deviations(chain, start, 0, positions)
    _squared_deviations(chain, start, 1, gradients)
    widest = 0.0
    for i in range(chain.n):
        widest = max(widest, positions[i] / scale[i] ** 2)
    for i in range(chain.n):
        variance = math.sqrt(positions[i] / gradients[i])
        # For a smooth density this estimate is at most Var x. For one that is nearly flat between
        # walls of -inf it is far too large, so it is capped at `slack` times Var x. But Var x is
        # also small if the steps were merely tiny. So on an axis whose gradient varies, the cap
        # is below the present variance only if another axis has moved much further for its scale.
        ceiling = slack * positions[i] / (chain.iteration - start)
        if gradients[i] > 0:
            ceiling = max(ceiling, min(scale[i] ** 2, slack * positions[i] / widest))
        if variance > ceiling:
            variance = ceiling
        if 0 < variance < math.inf:
            scale[i] = math.sqrt(variance)


@helper
def adapt(chain: Any) -> None:
    """Learn from the draw that has just been counted in `iteration`."""
    done = chain.iteration
    _tune_step_size(chain)
    if done <= chain.metric_end:
        latest = floats_at(chain.history + 16 * chain.n * (done - 1))
        copy(row(chain, DRAW), latest, 2 * chain.n)
        interval = 1 if done < 2 * EARLY_WINDOW else 3 if done <= chain.early_end else 25
        if chain.rank == 0 and done > 2 and (chain.metric_end - done) % interval == 0:
            _fit_scale(chain)
    if done == chain.metric_end // 2:
        chain.window_lp = chain.draw_lp
    if done == chain.early_end:
        chain.depth_limit, chain.tuned_draws = chain.max_depth, 0
    if done == chain.metric_end or done == chain.warmup:
        chain.step_size, chain.tuned_draws = math.exp(chain.log_step_average), 0


@helper
def vary_step_size(chain: Any) -> None:
    """After the warm-up, shorten the steps of some draws, if it met large energy errors.

    Short steps let the chain leave a region of high curvature. The choice is random and ignores
    where the chain is, so the draws keep their distribution.
    """
    if chain.caution < 1:
        short = uniform(chain) < _MOST_SHORT_STEPS * (1 - chain.caution) ** 2
        chain.step_size = math.exp(chain.log_step_average) * (_SHORT_STEP if short else 1.0)
