"""The shapes that scipy.linalg accepts, which differ between its releases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions.signatures import UnsupportedError
from autodiff.library.scipy_functions.common import real, require_finite


def _takes_stacks() -> bool:
    try:
        return linalg.solve(np.ones((2, 1, 1)), np.ones(1)).shape == (2, 1)
    except ValueError:
        return False


_TAKES_STACKS = _takes_stacks()


def _stand_in(a: Any) -> np.ndarray:
    """A harmless array of the same shape."""
    return np.zeros(a.shape) + (np.eye(*a.shape[-2:]) if a.ndim > 1 else 1)


def checked(original: Callable[..., Any], check_finite: bool, a: Any, *sides: Any) -> list[Any]:
    """A square matrix or a stack, and any right-hand sides, in doubles.

    With any unusual shape, `original` is tried on stand-ins, so that it raises its own error.
    """
    a, *others = arrays = [real(a), *map(real, sides)]
    is_square = a.ndim == 2 and a.shape[0] == a.shape[1] > 0
    if not (
        is_square and all(b.size and b.ndim < 3 and b.shape[:1] == a.shape[:1] for b in others)
    ):
        original(*map(_stand_in, arrays))
        is_stack = _TAKES_STACKS and a.ndim > 1 and a.shape[-1] == a.shape[-2]
        rows = [b.shape[-2:][:1] for b in others]
        if not is_stack or not all(one.size for one in arrays) or set(rows) - {a.shape[-1:]}:
            raise UnsupportedError("shapes " + " and ".join(str(one.shape) for one in arrays))
    if check_finite:
        require_finite(*arrays)
    return arrays


def matrix(a: Any, check_finite: bool) -> Any:
    """One matrix of any shape that is not empty, in doubles."""
    a = real(a)
    if a.ndim != 2 or not a.size:
        raise UnsupportedError(f"shape {a.shape}")
    if check_finite:
        require_finite(a)
    return a


def symmetric(a: Any, lower: bool) -> Any:
    """The symmetric matrix that one triangle of `a` stands for."""
    rows, columns = np.indices(a.shape[-2:])
    far, near = np.maximum(rows, columns), np.minimum(rows, columns)
    return a[..., far, near] if lower else a[..., near, far]
