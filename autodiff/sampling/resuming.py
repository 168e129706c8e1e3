"""What a result keeps so that its run can go on, and the run that goes on from it.

The stored form holds only dicts, lists, numbers and arrays, under these keys:

- "options": the settings of the run but for ``draws``, with ``chains`` and ``reject_errors``.
- "seed", "init": what the run began from, to compare with what a later call passes.
- "kept": for each of the result's rows, the index of its chain.
- "chains": for each chain, what `Chain.checkpoint` gave. A chain that is not kept, since Ctrl-C
  came before its first draw, has its starting point there, and repeats its warm-up.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.sampling.chain import Chain, Draws, Settings
from autodiff.sampling.result import SamplingResult
from autodiff.sampling.running import Run
from autodiff.sampling.starts import Start, evaluated
from autodiff.sampling.state import STATS, TALLIES
from autodiff.sampling.target import Target

#: A density may round differently on another machine, but other data changes it by more than this.
_RELATIVE, _ABSOLUTE = 1e-9, 1e-5


def seed_digest(seed: np.random.SeedSequence) -> list[int]:
    """Equal for sequences that give the same streams."""
    return np.random.SeedSequence(seed.entropy, spawn_key=seed.spawn_key).pool.tolist()


def result_of(target: Target, run: Run, origin: Mapping[str, Any], least: int) -> SamplingResult:
    """Join the pieces of a run, whose `origin` has the keys "options", "seed" and "init".

    After Ctrl-C it keeps the chains that have at least `least` draws, as far as all have come.
    """
    pieces, settings = run.draws(), run.chains[0].settings
    counts = [sum(len(piece.stats) for piece in some) for some in pieces]
    kept = [i for i, count in enumerate(counts) if count >= least] or list(range(len(pieces)))
    length = min(counts[index] for index in kept)
    positions = np.empty((len(kept), length, target.dimension))
    stats = np.empty((len(kept), length), STATS)
    latest: list[Draws | None] = [None] * len(pieces)
    for place, index in enumerate(kept):
        start = 0
        for piece in pieces[index]:
            count = min(len(piece.stats), length - start)
            positions[place, start : start + count] = piece.positions[:count]
            stats[place, start : start + count] = piece.stats[:count]
            start += count
        latest[index] = Draws(positions[place], stats[place]) if length else None
    checkpoints = [chain.checkpoint(draws) for chain, draws in zip(run.chains, latest, strict=True)]
    return SamplingResult._of(
        positions=positions,
        variables=target.variables(positions),
        stats={name: stats[name].copy() for name in STATS.names or () if name not in TALLIES},
        warmup=settings.warmup,
        warmup_steps=np.array([run.chains[index]["warmup_steps"] for index in kept]),
        interrupted=length < settings.draws or len(kept) < len(pieces),
        run={**origin, "kept": kept, "chains": checkpoints},
    )


def stored_run(result: Any) -> Mapping[str, Any]:
    """The stored form of the option `resume`, checked."""
    if not isinstance(result, SamplingResult):
        raise TypeError(f"resume must be a SamplingResult, got {type(result).__name__}")
    if result._run is None:
        raise ValueError(
            "cannot resume a result that was stored without the chains' states: it comes from an "
            "earlier release, or not from autodiff.sample. Start a new run from its last draws, "
            "with init=result.positions[:, -1]."
        )
    return result._run


def resumed(target: Target, result: SamplingResult, settings: Settings) -> Run:
    """The run of `result`, with ``settings.draws`` more draws to make."""
    stored, (_, length, dimension) = stored_run(result), result.positions.shape
    names = list(target.sizes)
    if (target.dimension, names) != (dimension, list(result._variables)):
        raise ValueError(
            f"cannot resume a run over {list(result._variables)} in {dimension} dimensions with a "
            f"problem over {names} in {target.dimension}"
        )
    checkpoints = stored["chains"]
    starts = evaluated(target, [checkpoint["position"] for checkpoint in checkpoints])
    settings = dataclasses.replace(settings, draws=length + settings.draws)
    chains = []
    for start, checkpoint in zip(starts, checkpoints, strict=True):
        _require_same_density(start, checkpoint["lp"])
        chains.append(Chain.restored(settings, start, checkpoint))
    earlier: list[list[Draws]] = [[] for _ in chains]
    for place, index in enumerate(stored["kept"] if length else ()):
        stats = np.zeros(length, STATS)
        for name, values in result.stats.items():
            if name in (STATS.names or ()):
                stats[name] = values[place]
        for name in TALLIES:
            stats[name][-1] = chains[index][name]
        earlier[index].append(Draws(result.positions[place], stats))
    return Run(target, chains, earlier)


def _require_same_density(start: Start, lp: float) -> None:
    if start.flaw or not math.isclose(start.lp, lp, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE):
        raise ValueError(
            f"cannot resume: where a chain stopped, the log density was {lp}, and now this problem "
            f"gives {start.flaw or start.lp}. Its model or its data has changed: start a new run."
        )
