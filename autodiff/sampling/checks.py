"""Signs that draws should not be trusted, in plain words."""

from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from autodiff.parallel.executors import gather, submit
from autodiff.sampling import diagnostics
from autodiff.sampling.result import SamplingResult
from autodiff.sampling.summary import by_quantity, labels

_MAX_R_HAT = 1.01
#: A sound chain may stay where it is for a few draws, but not for so many.
_STUCK_DRAWS = 20
#: About how many draws one task of R-hat gets. Ctrl-C waits for running tasks, so they are short.
_TASK_FLOATS = 2**20


class SamplingWarning(UserWarning):
    """The draws may not represent the distribution, or there are fewer than were asked for."""


def trajectory_problems(result: SamplingResult, max_depth: int) -> Iterator[str]:
    """Messages about divergences, saturated trees and chains that stand still."""
    total = result.stats["diverging"].size
    if count := result.stats["diverging"].sum():
        yield (
            f"{count} of {total} draws ended in a divergence, so the results may be biased. Raise "
            "target_accept, or reparameterise. A step to where the log density is -inf or NaN "
            "counts too: declare such bounds with autodiff.TransformedLogDensity."
        )
    if count := result.stats["reached_max_treedepth"].sum():
        yield (
            f"{count} of {total} draws reached the maximum tree depth of {max_depth}, so the "
            "chains move slowly. Raise max_depth or warmup, or reparameterise."
        )
    # R-hat misses chains that never move if they all began at one point, or if there is only one.
    if result.positions.shape[1] >= _STUCK_DRAWS:
        still = result.positions[:, 0] == result.positions[:, -1]
        if chains := np.flatnonzero(still.any(axis=1)).tolist():
            yield (
                f"Chains {chains} never moved in {still.any(axis=0).sum()} of {still.shape[1]} "
                "coordinates, so their draws say nothing of the distribution. Raise warmup, or "
                "rescale the parameters."
            )


def mixing_problems(result: SamplingResult, executor: Executor, workers: int) -> Iterator[str]:
    """A message if the chains disagree. The executor must share this process's memory."""
    variables = dict(result)
    draws = by_quantity(variables)
    tasks = min(len(draws), max(workers, draws.size // _TASK_FLOATS))
    parts, found = np.array_split(draws, tasks), []
    for start in range(0, tasks, workers):
        some = parts[start : start + workers]
        found += gather(submit(executor, diagnostics.r_hat, part) for part in some)
    r_hat = np.concatenate(found)
    if count := np.count_nonzero(r_hat > _MAX_R_HAT):
        worst = int(np.nanargmax(r_hat))
        yield (
            f"R-hat is above {_MAX_R_HAT} for {count} of {r_hat.size} quantities, and is "
            f"{r_hat[worst]:.3f} for {labels(variables)[worst]}, so the chains have not mixed. "
            "Raise warmup and draws, or reparameterise."
        )
