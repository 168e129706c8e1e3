"""SuperLU's factors, copied into arrays that any thread may use and free.

SciPy's own object belongs to the thread that made it. Freed by another, it leaks its memory. And if
its thread ends first, SciPy leaves a stray TypeError, which can fail the exit of the process.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import kernel

_INDICES, _DOUBLES = types.int32[::1], types.float64[::1]


@kernel(
    types.void(_INDICES, _INDICES, _DOUBLES, types.float64[:, ::1], types.boolean, types.boolean),
    nogil=True,
)
def _substitute(
    starts: np.ndarray,
    rows: np.ndarray,
    entries: np.ndarray,
    sides: np.ndarray,
    is_lower: bool,
    transposed: bool,
) -> None:
    """Solve in place for each row of `sides`, with a triangular matrix stored by columns."""
    order = len(starts) - 1
    for side in range(len(sides)):
        x = sides[side]
        for turn in range(order):
            j = turn if is_lower != transposed else order - 1 - turn
            pivot, rest = 0.0, x[j]
            for k in range(starts[j], starts[j + 1]):
                if rows[k] == j:
                    pivot = entries[k]
                elif transposed:
                    rest -= entries[k] * x[rows[k]]
            x[j] = found = rest / pivot
            if not transposed:
                for k in range(starts[j], starts[j + 1]):
                    if rows[k] != j:
                        x[rows[k]] -= entries[k] * found


def _by_columns(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, rows = (np.asarray(each, np.int32) for each in (matrix.indptr, matrix.indices))
    return starts, rows, np.asarray(matrix.data, float)


class SparseFactors(NamedTuple):
    """``L @ U`` has entry (i, j) of the matrix in row ``rows[i]`` and column ``columns[j]``."""

    lower: tuple[np.ndarray, np.ndarray, np.ndarray]
    upper: tuple[np.ndarray, np.ndarray, np.ndarray]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, lu: Any) -> "SparseFactors":
        return cls(_by_columns(lu.L), _by_columns(lu.U), lu.perm_r.copy(), lu.perm_c.copy())

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        """For a flat matrix of right-hand sides."""
        before, after = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        sides = np.empty((len(b) // len(before), len(before)))
        sides[:, before] = b.reshape(len(before), -1).T
        for is_lower in (not transposed, transposed):
            _substitute(*(self.lower if is_lower else self.upper), sides, is_lower, transposed)
        return sides.T[after].ravel()
