"""Colours the columns and rows of a pattern, so that few directions give all of its entries.

Columns that meet in no row can share a colour: the product with their sum shows each of them. One
full row spoils that. So the *heavy* rows, those with the most entries, may be left out, and come
from coloured rows in reverse mode. Or columns and rows change roles. In a symmetric matrix a heavy
row is also a column, and needs no reverse mode.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.sparsity.patterns import Pattern

NO_COLOUR = -1
_INTEGERS = types.int64[::1]
_AT_ONCE = 62  # colours, which are the bits of one integer for each row
_FEWEST_LANES = 4  # fewer colours than this make a sweep no quicker
_MOST_TRIALS = 3


class Colours(NamedTuple):
    columns: np.ndarray
    rows: np.ndarray
    #: For each entry, whether it is found with the colour of its row, and not that of its column.
    is_by_row: np.ndarray

    @property
    def counts(self) -> tuple[int, int]:
        return _count(self.columns), _count(self.rows)


def _count(colours: np.ndarray) -> int:
    return 1 + int(colours.max(initial=NO_COLOUR))


@kernel(types.void(_INTEGERS, _INTEGERS, _INTEGERS, _INTEGERS, _INTEGERS))
def _first_fit(
    starts: np.ndarray, rows: np.ndarray, waiting: np.ndarray, used: np.ndarray, colours: np.ndarray
) -> None:
    """Give each `waiting` column the first colour that none of its rows has met yet."""
    first, count, full = 0, len(waiting), (1 << _AT_ONCE) - 1
    while count:
        for i in range(len(used)):
            used[i] = 0
        left = 0
        for column in waiting[:count]:
            own, taken, bit = rows[starts[column] : starts[column + 1]], 0, 0
            for i in own:
                taken |= used[i]
                if taken == full:
                    break
            if taken == full:
                waiting[left], left = column, left + 1
                continue
            while taken >> bit & 1:
                bit += 1
            colours[column] = first + bit
            for i in own:
                used[i] |= 1 << bit
        first, count = first + _AT_ONCE, left


class _Entries(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, int]

    @property
    def T(self) -> "_Entries":
        return _Entries(self.columns, self.rows, self.shape[::-1])

    def only(self, which: np.ndarray) -> "_Entries":
        return _Entries(self.rows[which], self.columns[which], self.shape)

    def row_lengths(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=self.shape[0])

    def fewest_colours(self) -> int:
        """No colouring of the columns has fewer."""
        return int(self.row_lengths().max(initial=0))

    def column_colours(self) -> np.ndarray:
        lengths, colours = self.T.row_lengths(), np.full(self.shape[1], NO_COLOUR)
        rows, used = (
            self.rows[np.argsort(self.columns, kind="stable")],
            np.empty(self.shape[0], int),
        )
        _first_fit(np.append(0, lengths.cumsum()), rows, np.flatnonzero(lengths), used, colours)
        return colours

    def heavy_rows(self) -> Iterator[np.ndarray]:
        """Choices of them, from none on. The lengths at which they part are a factor of 2 apart."""
        classes = np.frexp(self.row_lengths())[1]
        for lighter in np.unique(classes[classes > 0])[::-1]:
            yield classes > lighter


def _cost(*counts: int) -> int:
    return sum(max(count, _FEWEST_LANES) for count in counts if count)


def _colours_for(entries: _Entries, is_by_row: np.ndarray) -> Colours:
    columns, rows = entries.only(~is_by_row), entries.only(is_by_row).T
    return Colours(columns.column_colours(), rows.column_colours(), is_by_row)


def colours_of(pattern: Pattern, mode: str) -> Colours:
    """Only of columns in forward mode, only of rows in reverse mode, and else as is cheapest."""
    entries = _Entries(*pattern.places(), pattern.shape)
    if mode != "auto" or not pattern.size:
        return _colours_for(entries, np.full(pattern.size, mode == "reverse"))

    def least_cost(is_by_row: np.ndarray) -> int:
        columns, rows = entries.only(~is_by_row), entries.only(is_by_row).T
        return _cost(columns.fewest_colours(), rows.fewest_colours())

    splits = [heavy[entries.rows] for heavy in entries.heavy_rows()]
    splits += [~heavy[entries.columns] for heavy in entries.T.heavy_rows()]
    costs = list(map(least_cost, splits))
    first, *others = np.argsort(costs, kind="stable")[:_MOST_TRIALS]
    best = _colours_for(entries, splits[first])
    for k in others:
        if costs[k] < _cost(*best.counts):
            best = min(best, _colours_for(entries, splits[k]), key=lambda one: _cost(*one.counts))
    return best


def symmetric_colours_of(pattern: Pattern) -> Colours:
    """Columns and rows have the same. An entry and its mirror image are found in the same place."""
    entries = _Entries(*pattern.places(), pattern.shape)
    rows, columns, _ = entries

    def parts(heavy: np.ndarray) -> tuple[_Entries, _Entries]:
        return entries.only(heavy[columns]), entries.only(~heavy[columns] & ~heavy[rows])

    heavy = min(
        entries.heavy_rows(),
        key=lambda heavy: sum(part.fewest_colours() for part in parts(heavy)),
        default=np.zeros(pattern.shape[0], bool),
    )
    of_heavy, of_light = (part.column_colours() for part in parts(heavy))
    colours = np.where(of_light == NO_COLOUR, of_heavy, _count(of_heavy) + of_light)
    is_by_row = np.where(heavy[rows] == heavy[columns], rows < columns, heavy[rows])
    return Colours(colours, colours, is_by_row)
