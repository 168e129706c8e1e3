"""Arrays as sets. Only the sizes of the results are guarded."""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions.selection import subscript
from autodiff.library.numpy_functions.signatures import Array, numpy_function, register
from autodiff.library.numpy_functions.sorting import argsort, from_rows
from autodiff.tracing import primitives


@numpy_function(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    flat = ar.reshape(-1)
    order = argsort(flat)
    ordered = from_rows(flat, order)
    differs = ordered[1:] != ordered[:-1]
    if equal_nan:
        differs &= ~np.isnan(ordered[:-1])
    is_first = np.concatenate([np.ones(min(flat.size, 1), bool), differs])
    starts = np.flatnonzero(is_first)
    results = [subscript(ordered, starts)]
    if return_index:
        results.append(subscript(order, starts))
    if return_inverse:
        results.append(from_rows(np.cumsum(is_first) - 1, argsort(order)).reshape(ar.shape))
    if return_counts:
        results.append(np.diff(starts, append=flat.size))
    return tuple(results) if len(results) > 1 else results[0]


@numpy_function(np.isin)
def isin(
    element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> Any:
    candidates = np.sort(test_elements, axis=None)
    if not candidates.size:
        return np.full(element.shape, invert)
    found = primitives.gather(candidates, np.searchsorted(candidates, element)) == element
    return ~found if invert else found


def _unique_parts(function: Any, x: Array, /) -> Any:
    kind = type(function([0]))
    parts = unique(x, True, True, True, equal_nan=False)
    named = dict(zip(("values", "indices", "inverse_indices", "counts"), parts, strict=True))
    return parts[0] if kind is np.ndarray else kind(*map(named.get, kind._fields))


for _function in (np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all):
    register(_function, _unique_parts, _function)


@numpy_function(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Any:
    """Each entry is in both, and the two share its weight as any tie does."""
    first, second = np.unique(ar1), np.unique(ar2)
    return np.maximum(
        subscript(first, np.isin(first, second)), subscript(second, np.isin(second, first))
    )


@numpy_function(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Any:
    distinct = ar1.reshape(-1) if assume_unique else np.unique(ar1)
    return subscript(distinct, np.isin(distinct, ar2, invert=True))
