"""Sets of slots that are kept as intervals, and dealt out to a few feeds, states or rows."""

import numpy as np

#: Up to so many intervals are each a bundle of their own. Among more, only the long ones are.
_FEW, _LONG = 16, 32


def spread(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All the numbers of some intervals, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class Intervals:
    """The union of some. Those that overlap become one, as do those that touch if `joined`."""

    def __init__(self, starts: np.ndarray, lengths: np.ndarray, *, joined: bool = False) -> None:
        lows, highs = np.sort(starts), np.sort(starts + lengths)
        is_edge = np.ones(len(lows) + 1, bool)
        is_edge[1:-1] = (np.less if joined else np.less_equal)(highs[:-1], lows[1:])
        self.starts = lows[is_edge[:-1]]
        self.sizes = highs[is_edge[1:]] - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def numbers(self, members: np.ndarray) -> np.ndarray:
        """The interval that each is in."""
        return np.searchsorted(self.starts, members, "right") - 1

    def has(self, candidates: np.ndarray) -> np.ndarray:
        return self.numbers(candidates) == np.searchsorted(
            self.starts + self.sizes, candidates, "right"
        )

    def members(self, bundle: np.ndarray) -> np.ndarray:
        return spread(self.starts[bundle], self.sizes[bundle])

    def offsets(self, bundle: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Where each of these intervals begins when they are laid end to end."""
        return np.cumsum(self.sizes[bundle]) - self.sizes[bundle]

    def translated(self, members: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Where these are, if each interval begins at its entry of `places`."""
        return members + (places - self.starts)[self.numbers(members)]

    def bundles(self, labels: np.ndarray) -> list[np.ndarray]:
        """The numbers of the intervals, in a few groups. Only those with one label go together."""
        alone = np.argsort(-self.sizes, kind="stable")[:_FEW]
        if len(self) > _FEW:
            alone = alone[self.sizes[alone] >= _LONG]
        rest = np.delete(np.arange(len(self)), alone)
        together = [rest[labels[rest] == label] for label in np.unique(labels[rest])]
        return [*np.sort(alone)[:, None], *together]
