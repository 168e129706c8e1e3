"""Banded systems, by cyclic reduction: work in proportion to the order, in few instructions.

The band is cut into blocks, so that each row of blocks reaches only its two neighbours. Solving for
every second row leaves a system of the same form and of half the size.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.interception.hook import hooked
from autodiff.library.numpy_functions.signatures import Array, UnsupportedError, numpy_function
from autodiff.library.scipy_functions.common import (
    SCIPY_VERSION,
    detached,
    everywhere,
    real,
    require_finite,
)

#: Up to this order, or with a band that is nearly as wide, a system is solved as a full one.
_SMALL = 32
#: A system that needs its rows exchanged is solved as a full one too, up to this order.
_LARGEST_FULL = 200
#: The backward error in each row at which the reduction counts as stable.
_STABLE = 1e-13

Solver = Callable[[Any, Any], Any]


def _entries(band: Any, above: int, rows: np.ndarray, columns: np.ndarray) -> Any:
    """Those of the matrix, which goes on as an identity beyond its ends."""
    n, diagonals = band.shape[1], above + rows - columns
    is_stored = (diagonals >= 0) & (diagonals < len(band))
    is_stored &= (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < n)
    places = np.where(is_stored, diagonals * n + columns, band.size + (rows == columns))
    return np.append(band, [0.0, 1.0])[places]


def _product(a: Any, b: Any) -> Any:
    return a * b if a.shape[-1] == 1 else a @ b


def _general(a: Any, b: Any) -> Any:
    return b / a if a.shape[-1] == 1 else np.linalg.solve(a, b)


def _positive(a: Any, b: Any) -> Any:
    """A symmetric matrix is positive definite just if every block that is eliminated is."""
    np.linalg.cholesky(a)
    return _general(a, b)


def _reduced(left: Any, middle: Any, right: Any, b: Any, solve: Solver) -> Any:
    """Solve ``left[i] @ x[i - 1] + middle[i] @ x[i] + right[i] @ x[i + 1] == b[i]``."""
    count, size = middle.shape[:2]
    if count == 1:
        return solve(middle, b)
    # Each even unknown is `own`, less `before` and `after` times its odd neighbours.
    solved = solve(middle[::2], np.concatenate([left[::2], right[::2], b[::2]], -1))
    if not count % 2:
        solved = np.pad(solved, [(0, 1), (0, 0), (0, 0)])
    before, after, own = np.split(solved, [size, 2 * size], -1)
    left, right = left[1::2], right[1::2]
    odd = _reduced(
        -_product(left, before[:-1]),
        middle[1::2] - _product(left, after[:-1]) - _product(right, before[1:]),
        -_product(right, after[1:]),
        b[1::2] - _product(left, own[:-1]) - _product(right, own[1:]),
        solve,
    )
    around = np.pad(odd, [(1, 1), (0, 0), (0, 0)])
    even = own - _product(before, around[:-1]) - _product(after, around[1:])
    return np.stack([even, around[1:]], 1).reshape(-1, *b.shape[1:])[:count]


def _is_stable(blocks: list[Any]) -> bool:
    """Whether the reduction solves a typical system well. No row is exchanged between blocks."""
    blocks = list(map(detached, blocks))
    b = np.random.default_rng(0).uniform(1, 2, (*blocks[0].shape[:2], 1))
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        x = np.pad(_reduced(blocks[0], blocks[1], blocks[2], b, _general), [(1, 1), (0, 0), (0, 0)])
        pairs = list(zip(blocks, (x[:-2], x[1:-1], x[2:]), strict=True))
        residual = sum(_product(block, part) for block, part in pairs) - b
        scale = sum(_product(abs(block), abs(part)) for block, part in pairs) + b
        return everywhere(abs(residual) / scale <= _STABLE)
    return False


def _with_pivoting(band: Any, above: int, b: Any) -> Any:
    """By SuperLU, which runs in Python at each replay."""
    from scipy.sparse import dia_array
    from scipy.sparse.linalg import splu

    matrix = hooked(dia_array)((band, above - np.arange(len(band))), shape=(len(b), len(b)))
    try:
        factors = hooked(splu)(matrix.tocsc())
    except RuntimeError:
        raise np.linalg.LinAlgError("singular matrix") from None
    return hooked(factors.solve)(b)


def _solution(band: Any, above: int, b: Any, *, is_positive: bool) -> Any:
    n, size = band.shape[1], max(above, len(band) - 1 - above, 1)
    columns = b.reshape(n, -1)
    if n > max(_SMALL, 4 * size):
        rows = np.arange(n + -n % size).reshape(-1, size, 1)
        left, middle, right = (_entries(band, above, rows, rows.mT + k * size) for k in (-1, 0, 1))
        if is_positive or _is_stable([left, middle, right]):
            columns = np.pad(columns, [(0, -n % size), (0, 0)]).reshape(len(rows), size, -1)
            x = _reduced(left, middle, right, columns, _positive if is_positive else _general)
            return x.reshape(rows.size, -1)[:n].reshape(b.shape)
        if n > _LARGEST_FULL:
            return _with_pivoting(band, above, b.reshape(n, -1)).reshape(b.shape)
    a = _entries(band, above, np.arange(n)[:, None], np.arange(n))
    return (_positive if is_positive else _general)(a, columns).reshape(b.shape)


def _checked(band: Any, b: Any, check_finite: bool) -> tuple[Any, Any]:
    is_stack = b.ndim > 2 and SCIPY_VERSION >= (1, 16)  # before that, those are more columns
    if band.ndim != 2 or is_stack or not (b.ndim and band.size and b.size):
        raise UnsupportedError(f"shapes {band.shape} and {b.shape}")
    if band.shape[1] != len(b):
        raise ValueError("shapes of ab and b are not compatible.")
    if check_finite:
        require_finite(band, b)
    return real(band), real(b)


@numpy_function(linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), (ab, b) = l_and_u, _checked(ab, b, check_finite)
    if len(ab) != below + above + 1 or min(below, above) < 0:
        raise ValueError(f"{below} and {above} diagonals beside the main one do not make {len(ab)}")
    return _solution(ab, above, b, is_positive=False)


@numpy_function(linalg.solveh_banded)
def solveh_banded(
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = _checked(ab, b, check_finite)
    reach = len(ab) - 1
    rows, columns = np.arange(-reach, reach + 1)[:, None] + np.arange(len(b)), np.arange(len(b))
    far, near = np.maximum(rows, columns), np.minimum(rows, columns)
    band = _entries(ab, 0, far, near) if lower else _entries(ab, reach, near, far)
    return _solution(band, reach, b, is_positive=True)
