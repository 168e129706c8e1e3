"""What the functions of `np.linalg` share: their checks, and their loop over a stack."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autodiff.library.numpy_functions.signatures import as_float, scalar_if_0d


def matrices(a: Any, *, square: bool = False) -> Any:
    """`a` in doubles, once it is known to be a matrix or a stack of them."""
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return as_float(a)


def for_each(function: Callable[..., tuple[Any, ...]], *stacks: Any) -> tuple[Any, ...]:
    """The results of `function` for each matrix, stacked. The stacks are not empty."""
    batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    if not batch:
        return function(*stacks)
    stacks = tuple(np.broadcast_to(stack, batch + stack.shape[-2:]) for stack in stacks)
    results = [function(*(stack[at] for stack in stacks)) for at in np.ndindex(batch)]
    return tuple(
        scalar_if_0d(np.stack(parts).reshape(batch + np.shape(parts[0])))
        for parts in zip(*results, strict=True)
    )


def raise_if(failed: Any, message: str) -> None:
    """Raise a LinAlgError if any matrix has failed, with one guard for the whole stack."""
    if np.any(failed) if getattr(failed, "ndim", 0) else failed:
        raise LinAlgError(message)
