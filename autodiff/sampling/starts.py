"""Where chains begin, and their random streams."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.parallel.blas import with_one_blas_thread
from autodiff.pipeline.inputs import real_array
from autodiff.sampling.target import Evaluate, Target

#: The ranges in which coordinates are drawn, each in turn until one gives a finite density.
_RANGES = ((-2, 2), (0, 1), (-0.1, 0.1), (-20, 20), (0, 200))
_ROUNDS = 10
#: A chain starts at the best of this many random points. That is few enough to leave the chains
#: spread out, and enough to avoid most places where the density is absurdly steep.
_CANDIDATES = 10


class Start(NamedTuple):
    """A position, with the density and its gradient there."""

    position: np.ndarray
    lp: float
    gradient: np.ndarray

    @property
    def flaw(self) -> str | None:
        """Why no chain can begin here, or None if one can."""
        if not math.isfinite(self.lp):
            return f"a log density of {self.lp}"
        return None if np.isfinite(self.gradient).all() else "a gradient that is not finite"


def random_streams(seed: Any, chains: int) -> list[np.random.Generator]:
    """Independent streams. That of a chain does not depend on how many others there are."""
    if isinstance(seed, np.random.Generator):
        seed = seed.integers(2**63, size=2)
    if not isinstance(seed, np.random.SeedSequence):
        try:
            seed = np.random.SeedSequence(seed)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"seed must be a non-negative integer, a SeedSequence or a Generator, got {seed!r}"
            ) from None
    # `spawn` would change the caller's sequence, which then would not give the same draws again.
    children = (
        np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, chain))
        for chain in range(chains)
    )
    return [np.random.Generator(np.random.PCG64(child)) for child in children]


def find_starts(target: Target, init: Any, streams: Sequence[np.random.Generator]) -> list[Start]:
    """A point with a finite density and gradient for each stream, or ValueError."""
    evaluate = target.python_density()

    def choose_points() -> list[np.ndarray]:
        if init is None:
            return [_search(evaluate, target.dimension, random) for random in streams]
        given = list(_given_points(target, init, len(streams)))
        evaluate(given[0])
        return given

    points = with_one_blas_thread(choose_points)
    # The first evaluation may have loaded a BLAS, which only a new call holds to one thread.
    starts = with_one_blas_thread(lambda: [Start(x, *evaluate(x)) for x in points])
    for chain, start in enumerate(starts):
        if start.flaw:
            raise ValueError(f"init gives {start.flaw} for chain {chain}, at {start.position}")
    return starts


def _given_points(target: Target, init: Any, chains: int) -> np.ndarray:
    def vector(point: Any) -> Any:
        if not isinstance(point, Mapping):
            return point
        if target.model is None:
            raise TypeError("init can give parameters by name only for a TransformedLogDensity")
        return target.model.unconstrain(point)

    rows = list(map(vector, init)) if isinstance(init, list | tuple) else vector(init)
    points = real_array(rows, "init")
    n = target.dimension
    if np.atleast_1d(points).shape not in ((n,), (chains, n)):
        raise ValueError(f"expected init of shape ({n},) or ({chains}, {n}), got {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError(f"init must be finite, got {points}")
    return np.broadcast_to(points, (chains, n))


def _search(evaluate: Evaluate, n: int, random: np.random.Generator) -> np.ndarray:
    flaws: collections.Counter[str] = collections.Counter()
    for low, high in _RANGES:
        for _ in range(_ROUNDS):
            points = random.uniform(low, high, (_CANDIDATES, n))
            starts = [Start(x, *evaluate(x)) for x in points]
            for start in sorted(starts, key=lambda s: -s.lp if math.isfinite(s.lp) else math.inf):
                if (flaw := start.flaw) is None:
                    return start.position
                flaws[flaw] += 1
    outcomes = ", ".join(f"{count} gave {flaw}" for flaw, count in flaws.most_common())
    raise ValueError(
        f"found no finite starting point. Tried {_ROUNDS * _CANDIDATES} random points with all "
        f"coordinates in each of {', '.join(map(str, _RANGES))}: {outcomes}. Pass init=, or "
        "declare the support with autodiff.TransformedLogDensity."
    )
