"""Carries sets of indices through a graph without cycles, from its origins to its ends.

Small sets are lists. One is stored only for a node that is read more than once. The others are
walked through, so a long sum takes linear time, and nodes with equal sets mostly share one list.
Large sets are bits, which take the same time whatever they hold, and little memory.
"""

from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel

_INTEGERS, _INDICES, _COUNT = types.int64[::1], types.int32[::1], types.int64
#: In place of a node's set: it has none of its own, or that is empty.
_WALKED, _EMPTY = -1, -2
#: How a search ends.
_FOUND, _TOO_LONG, _TOO_MANY = range(3)
#: The origins that are followed at once, as the bits of an integer.
WORD = 64


@kernel(types.Tuple((_INTEGERS, types.uint8[::1]))(*[_INTEGERS] * 3), allocates=True)
def _in_order(starts: np.ndarray, sources: np.ndarray, ends: np.ndarray) -> tuple:
    """The nodes that lead to the ends, each after its sources; and by node, how often it is read.

    That is counted up to two, which is also what an end gets.
    """
    count = len(starts) - 1
    readers, following = np.zeros(count, np.uint8), starts.copy()
    stack, order = np.empty(count, np.int64), np.empty(count, np.int64)
    done = 0
    for end in ends:
        stack[0], depth = end, 0 if readers[end] else 1
        readers[end] = 2
        while depth:
            node = stack[depth - 1]
            if following[node] == starts[node + 1]:
                order[done], done, depth = node, done + 1, depth - 1
                continue
            source = sources[following[node]]
            following[node] += 1
            if not readers[source]:
                stack[depth], depth = source, depth + 1
            readers[source] = 2 if readers[source] else 1
    return order[:done], readers


@helper
def _sets_under(
    node: int,
    starts: np.ndarray,
    sources: np.ndarray,
    sets: np.ndarray,
    seen: np.ndarray,
    stack: np.ndarray,
    parts: np.ndarray,
) -> int:
    """Put in `parts` the distinct sets that make up a node's, and tell how many they are."""
    stack[0], depth, count = node, 1, 0
    while depth:
        inner, depth = stack[depth - 1], depth - 1
        for edge in range(starts[inner], starts[inner + 1]):
            part = sets[sources[edge]]
            if part == _WALKED:
                stack[depth], depth = sources[edge], depth + 1
            elif part != _EMPTY and seen[part] != node:
                seen[part], parts[count], count = node, part, count + 1
    return count


@kernel(_COUNT(*[_INTEGERS] * 5, _INDICES, types.boolean[::1], *[_COUNT] * 3), allocates=True)
def _unite(
    starts: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    sets: np.ndarray,
    bounds: np.ndarray,
    members: np.ndarray,
    is_end: np.ndarray,
    origins: int,
    effort: int,
    most: int,
) -> int:
    """Fill in `sets`. Set k is ``members[bounds[k] : bounds[k + 1]]``, and the first are given."""
    stack, parts = np.empty(len(sets), np.int64), np.empty(len(bounds), np.int64)
    seen, taken, made = np.full(len(bounds), -1), np.full(origins, -1), origins
    for node in order:
        if sets[node] == _WALKED:
            count = _sets_under(node, starts, sources, sets, seen, stack, parts)
            largest, top = parts[0] if count else _EMPTY, bounds[made]
            for part in parts[: count if count > 1 else 0]:
                size = bounds[part + 1] - bounds[part]
                effort -= size
                if effort < 0 or top + size > len(members):
                    return _TOO_LONG
                largest = part if size > bounds[largest + 1] - bounds[largest] else largest
                for member in members[bounds[part] : bounds[part + 1]]:
                    if taken[member] != node:
                        taken[member], members[top], top = node, member, top + 1
            if count > 1 and top - bounds[made] > bounds[largest + 1] - bounds[largest]:
                largest, bounds[made + 1], made = made, top, made + 1
            sets[node] = largest
        if is_end[node] and sets[node] != _EMPTY:
            most -= bounds[sets[node] + 1] - bounds[sets[node]]
            if most < 0:
                return _TOO_MANY
    return _FOUND


@kernel(types.void(*[_INTEGERS] * 4))
def _spread_bits(
    starts: np.ndarray, sources: np.ndarray, order: np.ndarray, words: np.ndarray
) -> None:
    for node in order:
        word = words[node]
        for edge in range(starts[node], starts[node + 1]):
            word |= words[sources[edge]]
        words[node] = word


class SetSearch:
    """For each of the `ends`, which of the `origins` lead to it. `graph` has a row of sources.

    What it finds is a boolean sparse array with a row for each end, or None if that would have
    more than `most` entries.
    """

    def __init__(self, graph: Any, origins: np.ndarray, ends: np.ndarray, most: int) -> None:
        self._graph = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
        self._origins, self._ends, self._nodes, self._most = origins, ends, graph.shape[0], most
        self._order, self._readers = _in_order(*self._graph, ends)

    def _matrix(self, rows: np.ndarray, columns: np.ndarray) -> Any:
        from scipy import sparse

        shape = len(self._ends), len(self._origins)
        return sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)

    def by_lists(self, effort: int, room: int) -> tuple[bool, Any]:
        """Whether it is enough to read `effort` indices and store `room`; and what it finds."""
        count, sets = len(self._origins), np.full(self._nodes, _WALKED)
        shared = self._order[self._readers[self._order] > 1]
        bounds = np.empty(count + len(shared) + 1, np.int64)
        members, is_end = np.empty(count + min(effort, room), np.int32), np.zeros(self._nodes, bool)
        sets[self._origins] = members[:count] = np.arange(count)
        bounds[: count + 1], is_end[self._ends] = np.arange(count + 1), True
        limits = count, effort, self._most
        status = _unite(*self._graph, shared, sets, bounds, members, is_end, *limits)
        if status != _FOUND:
            return status == _TOO_MANY, None
        own = sets[self._ends]
        firsts = bounds[own.clip(0)]
        sizes = np.where(own == _EMPTY, 0, bounds[own.clip(0) + 1] - firsts)
        rows = np.repeat(np.arange(len(own)), sizes)
        places = (firsts + sizes - sizes.cumsum())[rows] + np.arange(len(rows))
        return True, self._matrix(rows, members[places])

    def by_bits(self) -> Any:
        """It goes through the whole graph once for each `WORD` of origins."""
        rows, columns, count = [], [], 0
        for first in range(0, len(self._origins), WORD):
            words, some = np.zeros(self._nodes, np.int64), self._origins[first : first + WORD]
            words[some] = 1 << np.arange(len(some))
            _spread_bits(*self._graph, self._order, words)
            reached = np.flatnonzero(found := words[self._ends])
            i, bits = np.nonzero(found[reached, None] >> np.arange(WORD) & 1)
            if (count := count + len(bits)) > self._most:
                return None
            rows.append(reached[i])
            columns.append(first + bits)
        return self._matrix(np.concatenate(rows), np.concatenate(columns))
