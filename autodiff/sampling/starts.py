"""Where chains begin."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.parallel.blas import with_one_blas_thread
from autodiff.pipeline.inputs import real_array
from autodiff.sampling.streams import seed_sequence, stream
from autodiff.sampling.target import Target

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
    sequence = seed_sequence(seed)
    return [stream(sequence, chain) for chain in range(chains)]


def find_starts(target: Target, init: Any, streams: Sequence[np.random.Generator]) -> list[Start]:
    """A point with a finite density and gradient for each stream, or ValueError."""
    given = given_points(target, init, len(streams))

    def choose_points() -> list[np.ndarray]:
        pairs = zip(given, streams, strict=True)
        return [_search(target, x, random) if np.isnan(x).any() else x for x, random in pairs]

    starts = evaluated(target, with_one_blas_thread(choose_points))
    for chain, start in enumerate(starts):
        if start.flaw:
            raise ValueError(
                f"init gives {start.flaw} for chain {chain}, at {start.position}"
                + target.source_of_trouble(start.position)
            )
    return starts


def evaluated(target: Target, points: Sequence[np.ndarray]) -> list[Start]:
    """The density at each point, with the bits that a chain would get there.

    No error is rejected, since there is no other point to try.
    """
    evaluate = target.python_density() if target.rejections.reject else target.trial_density()
    with_one_blas_thread(lambda: evaluate(points[0]))
    # The first evaluation may have loaded a BLAS, which only a new call holds to one thread.
    return with_one_blas_thread(lambda: [Start(x, *evaluate(x)) for x in points])


def given_points(target: Target, init: Any, chains: int) -> np.ndarray:
    """The option `init` as a row for each chain, with NaN where it leaves a coordinate open."""
    n = target.dimension
    if init is None:
        return np.full((chains, n), np.nan)

    def vector(point: Any) -> np.ndarray:
        if isinstance(point, Mapping):
            if target.model is not None or list(point) != ["x"]:
                return _named_point(target, point)
            point = point["x"]  # as in what `optimize` gives for a problem without names
        if not np.isfinite(numbers := real_array(point, "init")).all():
            raise ValueError(f"init must be finite, got {numbers}")
        return numbers

    rows = list(map(vector, init)) if isinstance(init, list | tuple) else vector(init)
    points = real_array(rows, "init")
    if np.atleast_1d(points).shape not in ((n,), (chains, n)):
        raise ValueError(f"expected init of shape ({n},) or ({chains}, {n}), got {points.shape}")
    return np.array(np.broadcast_to(points, (chains, n)))


def _named_point(target: Target, values: Mapping[str, Any]) -> np.ndarray:
    if target.model is None:
        raise TypeError("init can give parameters by name only for a TransformedLogDensity")
    parameters = target.model.parameters
    if unknown := [name for name in values if name not in parameters]:
        raise ValueError(f"init names {unknown}, but the parameters are {list(parameters)}")
    parts = {name: np.full(constraint.size, np.nan) for name, constraint in parameters.items()}
    for name, value in values.items():
        try:
            parts[name] = parameters[name]._unconstrain_rows(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    batches = {name: part.shape[:-1] for name, part in parts.items() if part.ndim > 1}
    if len(set(batches.values())) > 1:
        raise ValueError(f"expected init's values to have the same leading axes, got {batches}")
    batch = next(iter(batches.values()), ())
    wide = [np.broadcast_to(part, (*batch, part.shape[-1])) for part in parts.values()]
    return np.concatenate(wide, axis=-1)


def _search(target: Target, given: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`given`, with random numbers in place of its NaNs."""
    evaluate = target.trial_density()
    flaws: collections.Counter[str] = collections.Counter()
    examples: dict[str, np.ndarray] = {}
    for low, high in _RANGES:
        for _ in range(_ROUNDS):
            points = random.uniform(low, high, (_CANDIDATES, given.size))
            starts = [Start(x, *evaluate(x)) for x in np.where(np.isnan(given), points, given)]
            for start in sorted(starts, key=lambda s: -s.lp if math.isfinite(s.lp) else math.inf):
                if (flaw := start.flaw) is None:
                    return start.position
                flaws[flaw] += 1
                examples.setdefault(flaw, start.position)
    if (error := target.rejections.error) is not None:
        error.add_note(
            f"None of {flaws.total()} random starting points had a finite log density, and "
            f"{target.rejections.take().count} raised an error such as this. Look for a mistake "
            "in the model or the data, or pass init=."
        )
        raise error
    outcomes = ", ".join(f"{count} gave {flaw}" for flaw, count in flaws.most_common())
    ((commonest, _),) = flaws.most_common(1)
    advice = "pass init=, or declare the support with autodiff.TransformedLogDensity"
    if list(flaws) == [Start(given, math.nan, given).flaw]:
        advice = f"look for a NaN in the data, such as a missing value. Otherwise {advice}"
    raise ValueError(
        f"found no finite starting point. Tried {_ROUNDS * _CANDIDATES} random points with all "
        f"{'' if np.isnan(given).all() else 'open '}coordinates in each of "
        f"{', '.join(map(str, _RANGES))}: {outcomes}. To mend this, {advice}."
        + target.source_of_trouble(examples[commonest])
    )
