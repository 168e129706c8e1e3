"""The methods of NumPy's ufuncs: reduce, accumulate, reduceat, outer and at."""

import itertools
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.reductions import accumulate, reduce
from autodiff.library.numpy_functions.selection import subscript
from autodiff.library.numpy_functions.signatures import (
    Array,
    Given,
    as_dtype,
    as_tracer,
    register,
)
from autodiff.tracing import primitives
from autodiff.tracing.lifting import concrete
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.ufuncs import RULE_OF, convert, writable


def _outer(ufunc: np.ufunc, a: Array, b: Array, /) -> Any:
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _reduceat(ufunc: np.ufunc, array: Array, indices: Any, axis: int = 0) -> Any:
    lines = array.swapaxes(axis, 0)
    empty = ufunc.reduceat(np.ones(lines.shape, array.dtype), indices)  # NumPy's own errors
    starts = np.asarray(indices).tolist()
    if not empty.size:
        return empty.swapaxes(axis, 0)
    runs = [(i, max(j, i + 1)) for i, j in itertools.pairwise([*starts, len(lines)])]
    if ufunc is np.add:
        members = np.concatenate([np.arange(*run) for run in runs])
        groups = np.repeat(np.arange(len(runs)), [j - i for i, j in runs])
        places = np.arange(empty.size).reshape(empty.shape)[groups]
        sums = primitives.scatter_add(lines[members].reshape(-1), places, empty.size)
        result = as_dtype(sums, empty.dtype).reshape(empty.shape)
    else:
        parts = [reduce(ufunc, lines[i:j]) if j > i + 1 else lines[i] for i, j in runs]
        result = convert(np.stack(parts), empty.dtype)
    return result.swapaxes(axis, 0).copy()


def _turns(places: np.ndarray) -> np.ndarray:
    """For each entry, how often its value has occurred before."""
    order = np.argsort(places, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return turns


def _at(ufunc: np.ufunc, a: Given, indices: Given, b: Array = None, /) -> None:
    key = indices if isinstance(indices, tuple) else (indices,)
    a = writable(ufunc.at, a, b, *key)
    if (b is None) != (ufunc.nin == 1):
        raise ValueError("a second operand is needed exactly if the ufunc takes two")
    places = subscript(np.arange(a.size).reshape(a.shape), *key)
    operands = [] if b is None else [np.broadcast_to(b, places.shape).reshape(-1)]
    places, flat = places.reshape(-1), a.flatten()
    if ufunc in (np.add, np.subtract) and a.dtype.kind == "f":
        touched: Any = slice(None)
        if not isinstance(places, Tracer):
            touched, places = np.unique(places, return_inverse=True)
        sums: Any = primitives.scatter_add(as_tracer(operands[0], a), places, len(flat[touched]))
        flat[touched] = ufunc(flat[touched], sums)
    else:
        places = concrete(places)
        turns = _turns(places)
        for turn in range(turns.max(initial=-1) + 1):
            now = turns == turn
            flat[places[now]] = ufunc(flat[places[now]], *(each[now] for each in operands))
    a[...] = flat.reshape(a.shape)


# Even a ufunc without a rule needs its ``at``, since NumPy's own would write to a copy.
for _ufunc in {one for one in vars(np).values() if type(one) is np.ufunc}:
    if _ufunc.nout == 1 and _ufunc.signature is None:
        register(_ufunc.at, _at, _ufunc)

for _ufunc in RULE_OF:
    if _ufunc.nin == 2:
        register(_ufunc.outer, _outer, _ufunc)
    if "dd->d" in _ufunc.types or _ufunc.__name__ in ("logical_and", "logical_or", "logical_xor"):
        register(_ufunc.reduce, reduce, _ufunc)
        register(_ufunc.accumulate, accumulate, _ufunc)
        register(_ufunc.reduceat, _reduceat, _ufunc)
