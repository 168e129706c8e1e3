"""The arithmetic of sparse matrices. Patterns are worked out once, and only entries are recorded.

A pattern is structural: an entry that happens to be zero stays in it, with its derivative.
"""

from typing import Any, NamedTuple

import numpy as np

from autodiff.tracing import primitives
from autodiff.tracing.tracers import Tracer


def _taken(vector: Any, places: np.ndarray) -> Any:
    if isinstance(vector, Tracer) and places.size:
        return primitives.gather(vector, places)
    return vector[places]


def _sums(terms: Any, places: np.ndarray, size: int) -> Any:
    if not terms.size:
        return np.zeros(size)
    if isinstance(terms, Tracer):
        return primitives.scatter_add(terms.reshape(-1), places, size)
    return np.bincount(places.ravel(), terms.ravel(), size)


class Triplets(NamedTuple):
    """Entries in any order, which add up where they share a place. They are traced or plain."""

    rows: np.ndarray
    columns: np.ndarray
    entries: Any
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Any, entries: Any) -> "Triplets":
        """On the pattern of one of SciPy's matrices in COO format. A vector counts as one row."""
        rows, columns = (each.astype(np.int64) for each in (matrix.row, matrix.col))
        m, n = (1, *matrix.shape)[-2:]
        return cls(rows, columns, entries, (m, n))

    @property
    def T(self) -> "Triplets":
        return Triplets(self.columns, self.rows, self.entries, (self.shape[1], self.shape[0]))

    @property
    def places(self) -> np.ndarray:
        """Where each entry is in the flat, full matrix."""
        return self.rows * self.shape[1] + self.columns

    def with_entries(self, entries: Any) -> "Triplets":
        return self._replace(entries=entries)

    def only(self, chosen: np.ndarray) -> "Triplets":
        return Triplets(self.rows[chosen], self.columns[chosen], self.entries[chosen], self.shape)

    def is_sorted(self) -> bool:
        """Whether it is in the order of its rows and then its columns, with no place twice."""
        return bool((np.diff(self.places) > 0).all())

    def summed(self) -> "Triplets":
        """The same matrix, such that it `is_sorted`. That may be this very object."""
        if self.is_sorted():
            return self
        places, first, groups = np.unique(self.places, return_index=True, return_inverse=True)
        if len(places) == len(groups):
            return self.only(first)
        entries = _sums(self.entries, groups, len(places))
        return Triplets(self.rows[first], self.columns[first], entries, self.shape)

    def row_starts(self) -> np.ndarray:
        """The ``indptr`` of a sorted matrix."""
        return np.searchsorted(self.rows, np.arange(self.shape[0] + 1))

    def dense(self) -> Any:
        matrix, (m, n) = self.summed(), self.shape
        numbers = np.zeros(m * n, np.int64)
        numbers[matrix.places] = 1 + np.arange(len(matrix.rows))
        return np.concatenate([np.zeros(1), matrix.entries])[numbers].reshape(m, n)

    def row_sums(self) -> Any:
        return _sums(self.entries, self.rows, self.shape[0])

    def diagonal(self, offset: int) -> Any:
        (m, n), on_it = self.shape, self.only(self.columns - self.rows == offset)
        length = max(min(m + min(offset, 0), n - max(offset, 0)), 0)
        return _sums(on_it.entries, np.minimum(on_it.rows, on_it.columns), length)

    def plus(self, other: "Triplets") -> "Triplets":
        rows, columns, entries = (np.concatenate([self[k], other[k]]) for k in range(3))
        return Triplets(rows, columns, entries, self.shape).summed()

    def times_columns(self, x: Any) -> Any:
        """``self @ x``, for a full matrix."""
        width, across = x.shape[1], np.arange(x.shape[1])
        terms = _taken(x.reshape(-1), (self.columns[:, None] * width + across).ravel())
        terms = terms * (self.entries if width == 1 else np.repeat(self.entries, width))
        sums = _sums(terms, self.rows[:, None] * width + across, self.shape[0] * width)
        return sums.reshape(self.shape[0], width)

    def times(self, other: "Triplets") -> "Triplets":
        """``self @ other``. Each entry in column k meets each of the other's in row k."""
        left, right = self.summed(), other.summed()
        starts = right.row_starts()
        counts = np.diff(starts)[left.columns]
        mine = np.repeat(np.arange(len(counts)), counts)
        theirs = np.arange(len(mine)) + (starts[left.columns] + counts - np.cumsum(counts))[mine]
        entries = _taken(left.entries, mine) * _taken(right.entries, theirs)
        shape = left.shape[0], right.shape[1]
        return Triplets(left.rows[mine], right.columns[theirs], entries, shape).summed()

    def elementwise(self, other: "Triplets") -> "Triplets":
        left, right = self.summed(), other.summed()
        _, mine, theirs = np.intersect1d(left.places, right.places, True, True)
        common = left.only(mine)
        return common.with_entries(common.entries * right.entries[theirs])

    def kronecker(self, other: "Triplets") -> "Triplets":
        m, n = other.shape
        return Triplets(
            (self.rows[:, None] * m + other.rows).ravel(),
            (self.columns[:, None] * n + other.columns).ravel(),
            (self.entries[:, None] * other.entries).reshape(-1),
            (self.shape[0] * m, self.shape[1] * n),
        )
