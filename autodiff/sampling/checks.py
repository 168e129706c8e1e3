"""Signs that draws should not be trusted, in plain words."""

from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from autodiff.parallel.executors import gather, submit
from autodiff.sampling import diagnostics
from autodiff.sampling.result import SamplingResult
from autodiff.sampling.summary import by_quantity, labels

_MAX_R_HAT = 1.01
#: Bounds a task, and so the wait after Ctrl-C.
_TASK_FLOATS = 2**20


class SamplingWarning(UserWarning):
    """The draws may not represent the distribution, or there are fewer than were asked for."""

    __module__ = "autodiff"


def trajectory_problems(result: SamplingResult, max_depth: int) -> Iterator[str]:
    """Messages about divergences and saturated trees."""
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
