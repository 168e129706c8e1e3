"""Nests: tuples, named tuples, lists and dicts, to any depth. Everything else is a leaf."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any


def leaves(nest: Any) -> Iterator[Any]:
    """Every leaf, depth first."""
    if _keys(nest) is None:
        yield nest
    else:
        # A list of the children, since a queued update may be changing the nest.
        for child in list(nest.values() if isinstance(nest, dict) else nest):
            yield from leaves(child)


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    """A new nest of the same form, with ``change(leaf)`` for each leaf."""
    if (keys := _keys(nest)) is None:
        return change(nest)
    return _like(nest, [map_leaves(change, nest[key]) for key in keys])


def replace(kind: type | tuple[type, ...], change: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with each leaf of that kind changed. A part that has none stays the same object."""
    if (keys := _keys(nest)) is None:
        return change(nest) if isinstance(nest, kind) else nest
    children = [replace(kind, change, nest[key]) for key in keys]
    untouched = all(child is nest[key] for child, key in zip(children, keys, strict=True))
    return nest if untouched else _like(nest, children)


def zip_nests(join: Callable[[Sequence[Any]], Any], nests: Sequence[Any]) -> Any:
    """Merge `nests` into one, with ``join(parts)`` of their corresponding leaves at each leaf.

    Containers that are empty, or that differ in type or keys, are joined whole, as leaves are.
    """
    first, keys = nests[0], _keys(nests[0])
    if not keys or not all(type(nest) is type(first) and _keys(nest) == keys for nest in nests):
        return join(nests)
    return _like(first, [zip_nests(join, [nest[key] for nest in nests]) for key in keys])


def _keys(nest: Any) -> Any:
    if isinstance(nest, dict):
        return nest.keys()
    if type(nest) in (list, tuple) or (isinstance(nest, tuple) and hasattr(nest, "_make")):
        return range(len(nest))
    return None


def _like(nest: Any, children: list[Any]) -> Any:
    if isinstance(nest, dict):
        rebuilt: dict[Hashable, Any] = copy.copy(nest)
        for key, child in zip(nest, children, strict=True):
            rebuilt[key] = child
        return rebuilt
    return nest._make(children) if hasattr(nest, "_make") else type(nest)(children)
