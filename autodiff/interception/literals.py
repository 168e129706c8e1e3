"""Recognises tables of numbers and text, which a search for arrays can pass over in bulk."""

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np

LEAVES = frozenset({bool, bytes, float, int, str, type(None), np.float64, np.int64})
_LITERALS = LEAVES | {dict, list, tuple}
_BATCH, _DEEPEST, _WIDEST = 256, 4, 1 << 16


def _are_literals(values: list[Any]) -> bool:
    """Whether `values` are just numbers and text, or shallow built-in containers of those."""
    for _ in range(_DEEPEST):
        if len(values) > _WIDEST or not _LITERALS.issuperset(map(type, values)):
            return False
        if not (values := gc.get_referents(*values)):
            return True
    return False


def without_literals(entries: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
    """The items of `entries`, less each long run of them that holds only numbers and text."""
    if len(entries) < _BATCH:
        return entries.items()
    keys, values = list(entries), list(entries.values())
    batches = (slice(start, start + _BATCH) for start in range(0, len(keys), _BATCH))
    return [
        item
        for batch in batches
        if not _are_literals(values[batch])
        for item in zip(keys[batch], values[batch], strict=True)
    ]
