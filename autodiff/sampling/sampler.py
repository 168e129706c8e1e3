"""`sample`: from a log density to checked draws."""

import numbers
import warnings
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np

from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.executors import InlineExecutor, shares_memory, with_executor, worker_count
from autodiff.parallel.options import positive_integer
from autodiff.sampling import checks
from autodiff.sampling.advance import advance
from autodiff.sampling.chain import Chain, Settings
from autodiff.sampling.progress import progress_bars
from autodiff.sampling.result import SamplingResult
from autodiff.sampling.running import Run
from autodiff.sampling.starts import find_starts, random_streams
from autodiff.sampling.state import STATS
from autodiff.sampling.target import Target

_DEFAULT_WARMUP = 500
_DEEPEST = 30
_ADAPTATIONS = ("auto", "diagonal", "low_rank")


def sample(
    problem: Any,
    *,
    dimension: int | None = None,
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | np.random.SeedSequence | np.random.Generator | None = None,
    init: Any = None,
    target_accept: float = 0.8,
    max_depth: int = 10,
    adaptation: Literal["auto", "diagonal", "low_rank"] = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> SamplingResult:
    """Draw from a log density with the No-U-Turn sampler.

    The chains run in parallel without the GIL. Any number of threads may call this at once.
    Ctrl-C returns the draws made so far, with a warning.

    Parameters
    ----------
    problem : callable or log-density problem
        A NumPy function of one vector, or an object with ``dimension`` and ``logdensity(x)``, such
        as a `TransformedLogDensity`. It is recorded, so the data that it captures is frozen. An
        object with its own ``logdensity_and_gradient(x)`` is called as it is, by one chain at a
        time unless its ``thread_safe`` is true, or is false and it has ``copy()``.
    dimension : int, optional
        The length of the vector, for a plain function.
    draws : int
        The draws to keep from each chain.
    warmup : int, optional
        The iterations of each chain that tune it and are discarded. The default is 500.
    chains : int
        The number of independent chains.
    seed : int, SeedSequence or Generator, optional
        A seed gives the same bits for any `threads` and any `executor`.
    init : array_like, dict or sequence of these, optional
        One unconstrained starting point, or one for each chain. A dict gives the constrained
        parameters of a `TransformedLogDensity`. By default each chain starts at random.
    target_accept : float
        The mean acceptance rate that the step size is tuned for. More means smaller steps. A
        chain aims higher if its warm-up meets very large energy errors.
    max_depth : int
        A draw takes at most ``2**max_depth - 1`` leapfrog steps.
    adaptation : {"auto", "diagonal", "low_rank"}
        The form of the mass matrix. ``"low_rank"`` also undoes correlations, and ``"auto"`` undoes
        those that are worth the cost.
    threads : int, optional
        The most chains to run at once. With 1, they run on the calling thread.
    executor : concurrent.futures.Executor, optional
        Where to run the chains, instead of the global pool.
    progress : bool, optional
        Whether to show a bar for each chain. By default, only on a terminal or in a notebook.

    Returns
    -------
    SamplingResult

    Warns
    -----
    SamplingWarning
        For divergences, saturated trees, an R-hat above 1.01, a chain that never moved, one that
        was run again because its random start led to a negligible mode, and an interruption.
    StaleDataWarning
        If `problem` is a wrapper whose captured data has changed since it was recorded.

    Examples
    --------
    >>> import numpy as np
    >>> import autodiff as ad
    >>> result = ad.sample(lambda x: -0.5 * np.sum((x - 3) ** 2), dimension=2, seed=1)
    >>> result["x"].mean(axis=(0, 1)).round()
    array([3., 3.])
    """
    settings = _settings(draws, warmup, target_accept, max_depth, adaptation)
    streams = random_streams(seed, positive_integer("chains", chains))
    workers = worker_count(threads, executor)
    target = Target.for_a_run(problem, dimension)
    local = shares_memory(executor)
    pairs = zip(find_starts(target, init, streams), streams, strict=True)
    run = Run(target, [Chain(settings, start, random.bit_generator) for start, random in pairs])
    if local:
        # Compile on this thread. If a worker did it, Ctrl-C would have to wait for that worker.
        advance.compiled  # noqa: B018

    def finish_chains(pool: Executor) -> None:
        with progress_bars(run.chains, progress) as show:
            if local:
                run.finish_locally(pool, workers, show)
            else:
                run.finish_remotely(pool, threads, show)

    result: SamplingResult | None = None
    messages: list[str] = []

    def sample_and_check(pool: Executor) -> None:
        nonlocal result
        finish_chains(pool)
        if init is None and (outliers := run.restart_outliers()):
            messages.append(
                f"From their random starts, chains {outliers} were tuned in a region whose mass "
                "seems negligible, so they were run again from where the best chain ended. "
                "Pass init= to choose where chains begin; they are then never moved."
            )
            finish_chains(pool)
        result = _result(target, run)
        helpers = (pool, workers) if local else (InlineExecutor(), 1)
        messages.extend(checks.mixing_problems(result, *helpers))

    try:
        # BLAS rounds differently on more threads, so it is held to one even for a single chain.
        with_one_blas_thread(lambda: with_executor(threads, executor, sample_and_check))
    except KeyboardInterrupt:
        result = result or _result(target, run)
        kept, length, _ = result.positions.shape
        messages.append(
            f"Sampling was interrupted. The result has {length} of {settings.draws} draws from "
            f"{kept} of {chains} chains, and their R-hat has not been checked: see summary()."
        )
    assert result is not None
    for message in (*messages, *checks.trajectory_problems(result, settings.max_depth)):
        warnings.warn(message, checks.SamplingWarning, stacklevel=2)
    return result


def warmup_length(warmup: int | None) -> int:
    """The option `warmup`, checked and with its default."""
    if warmup is None:
        return _DEFAULT_WARMUP
    if isinstance(warmup, bool) or not isinstance(warmup, numbers.Integral) or warmup < 0:
        raise ValueError(f"warmup must be a non-negative integer, got {warmup!r}")
    return int(warmup)


def _settings(
    draws: int, warmup: int | None, target_accept: float, max_depth: int, adaptation: str
) -> Settings:
    if not (isinstance(target_accept, numbers.Real) and 0 < target_accept < 1):
        raise ValueError(f"target_accept must be between 0 and 1, got {target_accept!r}")
    if positive_integer("max_depth", max_depth) > _DEEPEST:
        raise ValueError(f"max_depth must be at most {_DEEPEST}, got {max_depth}")
    if adaptation not in _ADAPTATIONS:
        raise ValueError(f"adaptation must be one of {_ADAPTATIONS}, got {adaptation!r}")
    draws = positive_integer("draws", draws)
    return Settings(draws, warmup_length(warmup), float(target_accept), int(max_depth), adaptation)


def _result(target: Target, run: Run) -> SamplingResult:
    """Join the pieces. After Ctrl-C, keep the chains that have draws, as far as all have come."""
    pieces = run.draws()
    kept = [index for index, some in enumerate(pieces) if some] or list(range(len(pieces)))
    length = min(sum(len(piece.stats) for piece in pieces[index]) for index in kept)
    positions = np.empty((len(kept), length, target.dimension))
    stats = np.empty((len(kept), length), STATS)
    for place, index in enumerate(kept):
        start = 0
        for piece in pieces[index]:
            count = min(len(piece.stats), length - start)
            positions[place, start : start + count] = piece.positions[:count]
            stats[place, start : start + count] = piece.stats[:count]
            start += count
    settings = run.chains[0].settings
    return SamplingResult._of(
        positions=positions,
        variables=target.variables(positions),
        stats={name: stats[name].copy() for name in STATS.names or ()},
        warmup=settings.warmup,
        warmup_steps=np.array([run.chains[index]["warmup_steps"] for index in kept]),
        interrupted=length < settings.draws or len(kept) < len(pieces),
    )
