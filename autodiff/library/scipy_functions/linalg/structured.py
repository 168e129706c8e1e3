"""Matrices that are built by arranging their arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.library.numpy_functions.signatures import Array, UnsupportedError, numpy_function
from autodiff.tape.operands import ZERO
from autodiff.tracing.lifting import rearrange


def _arranged(function: Callable[..., Any], *arrays: Any) -> Any:
    """SciPy's `function` on the slots, shifted so that the zeros which it adds are ours."""

    def on_slots(*slots: np.ndarray) -> np.ndarray:
        return function(*(one - ZERO for one in slots)).astype(np.int64) + ZERO

    return rearrange(on_slots, *(array for array in arrays if array is not None))


@numpy_function(linalg.block_diag)
def block_diag(*arrs: Array) -> Any:
    return _arranged(linalg.block_diag, *arrs)


@numpy_function(linalg.toeplitz)
def toeplitz(c: Array, r: Array = None) -> Any:
    return _arranged(linalg.toeplitz, c, r)


@numpy_function(linalg.hankel)
def hankel(c: Array, r: Array = None) -> Any:
    return _arranged(linalg.hankel, c, r)


@numpy_function(linalg.circulant)
def circulant(c: Array) -> Any:
    return _arranged(linalg.circulant, c)


@numpy_function(linalg.khatri_rao)
def khatri_rao(a: Array, b: Array) -> Any:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise UnsupportedError(f"shapes {a.shape} and {b.shape}")
    return (a[:, None] * b).reshape(len(a) * len(b), a.shape[1])
