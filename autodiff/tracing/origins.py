"""The classes that a merged scalar may have, and how to find the one that it has."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.tracing.tracers import TRUTH, TracedScalar

Classes = frozenset[type]
Operation = Callable[[Any, Any], Any]

TRUTHS: Classes = frozenset({bool, np.bool_})
FLOATS: Classes = frozenset({float, np.float64})
PYTHONS: Classes = frozenset({bool, int, float})
ALONE = {cls: frozenset({cls}) for cls in (*TRUTHS, *FLOATS, int, np.int64)}


class Unsettled:
    """The base of a merged scalar, for the code that comes before its arithmetic."""

    __slots__ = ()
    dtype: np.dtype

    @property
    def classes(self) -> Classes:
        """Those that it may have."""
        raise NotImplementedError

    def settled(self) -> Any:
        raise NotImplementedError


def settled(value: Any) -> Any:
    """`value` as it would be if no branch had been merged. This is guarded."""
    return value.settled() if issubclass(type(value), Unsettled) else value


class Chosen(NamedTuple):
    """The class that a condition picks. A value that is kept must not keep the recording."""

    recording: weakref.ref[Any]
    slot: int
    first: Any
    second: Any


class Computed(NamedTuple):
    """The class of an operation's result."""

    operation: Operation
    first: Any
    second: Any


@functools.cache
def _class_of(operation: Operation, first: type, second: type) -> type | None:
    try:
        found = type(operation(first(1), second(1)))
    except TypeError:
        return None
    return found if found in ALONE else None


@functools.cache
def classes_of(operation: Operation, first: Classes, second: Classes) -> Classes | None:
    found: Any = frozenset(_class_of(operation, a, b) for a in first for b in second)
    return None if None in found else found


def class_from(origin: Any, read: Callable[[TracedScalar], Any]) -> type:
    """Follow `origin` back to classes. It is as deep as a loop is long, so this cannot recurse."""
    known: dict[int, Any] = {id(cls): cls for cls in ALONE}
    picked: dict[int, Any] = {}
    pending = [origin]
    while pending:
        node = pending[-1]
        if id(node) in known:
            pending.pop()
            continue
        if type(node) is Chosen and id(node) not in picked:
            holds = read(TracedScalar(node.recording(), node.slot, TRUTH))  # type: ignore[arg-type]
            picked[id(node)] = node.first if holds else node.second
        parts = [picked[id(node)]] if type(node) is Chosen else [node.first, node.second]
        if missing := [part for part in parts if id(part) not in known]:
            pending += missing
        else:
            classes = [known[id(part)] for part in parts]
            known[id(node)] = _class_of(node.operation, *classes) if classes[1:] else classes[0]
    return known[id(origin)]
