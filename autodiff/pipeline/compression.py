"""The program for a Jacobian or a Hessian whose pattern is known, which computes only that."""

import functools
from collections.abc import Callable

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.kernels.picks import PICK, Picks
from autodiff.kernels.program import Derived, Sweeps, lane_width
from autodiff.loops.derivatives import linearized
from autodiff.passes.few_partials import carry_few_partials
from autodiff.pipeline.modes import chunk_for
from autodiff.sparsity.colouring import Colours, colours_of, symmetric_colours_of
from autodiff.sparsity.patterns import Pattern, pattern_of
from autodiff.sparsity.plain_sums import WeightSums, weight_sums
from autodiff.sparsity.seeding import seeded, weights_alone
from autodiff.specialise.sweep_plans import WIDEST
from autodiff.tape.costs import estimate
from autodiff.tape.tape import Tape

_ENTRY_BYTES = 32  # that count towards the limit: an entry's pick, its index and its result
#: Nanoseconds to find and colour a pattern: at the least, and for each that the tape takes to run.
_SEARCH_COST, _SEARCH_FACTOR = 3e6, 200
_STEP_COST = 4.0  # nanoseconds for a step of the search, with its attempts that fail
_PLACE_COST = 2.0  # nanoseconds that plain sweeps take, at least, for each place of a full matrix
#: A full matrix is compressed if it has this many places for each entry, and lines for each colour.
_PLACES_PER_ENTRY, _LINES_PER_COLOUR = 8, 3


def _table(places: np.ndarray, sources: np.ndarray, colours: np.ndarray | int = 0) -> np.ndarray:
    picks = np.empty(len(places), PICK)
    picks["place"], picks["source"], picks["colour"] = places, sources, colours
    return picks


class Compression:
    """A pattern and its colours. They serve every tape that has the same derivative."""

    def __init__(self, pattern: Pattern, mode: str, *, symmetric: bool, sparse: bool) -> None:
        """Unless it is `sparse`, the result is the full matrix."""
        self.pattern, self._mode, self._symmetric, self._sparse = pattern, mode, symmetric, sparse

    @functools.cached_property
    def colours(self) -> Colours:
        if self._symmetric:
            return symmetric_colours_of(self.pattern)
        return colours_of(self.pattern, self._mode)

    def seeds(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The colours of the forward sweeps and of the reverse ones, or None if it needs none."""
        (columns, rows, _), (forward, reverse) = self.colours, self.colours.counts
        if self._symmetric:
            forward, reverse = (0, reverse) if self._mode == "reverse" else (forward, 0)
        return columns if forward else None, rows if reverse else None

    def sources(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the colour that give each entry. Forward slopes come first."""
        (i, j), (columns, rows, is_by_row) = self.pattern.places(), self.colours
        first = 0 if self._symmetric or is_by_row.all() else self.pattern.shape[0]
        return np.where(is_by_row, first + j, i), np.where(is_by_row, rows[i], columns[j])

    def _places(self) -> np.ndarray:
        """Of each entry in the flat result."""
        if self._sparse:
            return np.arange(self.pattern.size)
        return np.ravel_multi_index(self.pattern.places(), self.pattern.shape)

    def _picks(self, **tables: np.ndarray) -> Picks:
        if self._sparse:
            return Picks(self.pattern.size, self.pattern, **tables)
        return Picks(self.pattern.shape[0] * self.pattern.shape[1], None, **tables)

    def _picks_of_weights(self, sums: WeightSums) -> Picks:
        rows, columns, weights, arrays = sums
        if self._symmetric:  # the lower triangle stands for both
            lower, below = rows >= columns, rows > columns
            rows, columns, weights = (
                np.append(own[lower], mirrored[below])
                for own, mirrored in ((rows, columns), (columns, rows), (weights, weights))
            )
        (i, j), height = self.pattern.places(), self.pattern.shape[0]
        keys, wanted = np.append(j * height + i, -1), columns * height + rows
        entries = np.searchsorted(keys[:-1], wanted)
        is_stored = keys[entries] == wanted  # the others are sure to be zero
        entries, weights = entries[is_stored], weights[is_stored]
        if not self._sparse:
            return self._picks(weights=_table(self._places()[entries], weights))
        firsts = np.full(self.pattern.size, len(entries))
        np.minimum.at(firsts, entries, np.arange(len(entries)))
        is_later = firsts[entries] != np.arange(len(entries))
        zero = sum(array.size for array in arrays)
        leading = np.append(weights, zero)[firsts].astype(np.uint32)
        return self._picks(leading=leading, weights=_table(entries[is_later], weights[is_later]))

    def _without_sweeps(self, tape: Tape, tidy: Callable[[Tape], Tape]) -> Derived | None:
        if not self.pattern.size:
            return Derived(weights_alone(tape, [], tidy), Sweeps(1, picks=self._picks()))
        if self._mode != "auto":
            return None
        linear = carry_few_partials(linearized(tape))
        if not (sums := weight_sums(linear)):
            return None
        picks = self._picks_of_weights(sums)
        return Derived(weights_alone(linear, sums.arrays, tidy), Sweeps(1, picks=picks))

    def derived(
        self, tape: Tape, wanted: int | None, limit: int, tidy: Callable[[Tape], Tape]
    ) -> Derived:
        """What to run for the derivative of the last output. `wanted` is the user's chunk."""
        if derived := self._without_sweeps(tape, tidy):
            return derived
        columns, rows = self.seeds()
        linear, count = tidy(seeded(tape, columns, rows, 1)), max(self.colours.counts)
        # Only a single sweep gets machine code for its arrays.
        chunk = chunk_for(linear, wanted or (count if count <= WIDEST else None), limit)
        if any(tape.loops()):
            linear = tidy(seeded(tape, columns, rows, lane_width(min(chunk, count))))
        picks = self._picks(partials=_table(self._places(), *self.sources()))
        return Derived(linear, Sweeps(chunk, transposed=columns is None, picks=picks))


def sparse_compression(tape: Tape, mode: str, limit: int, *, symmetric: bool) -> Compression:
    """For a sparse matrix."""
    pattern = pattern_of(tape, limit, most := limit // _ENTRY_BYTES, symmetric=symmetric)
    if pattern is None:
        raise TapeLimitError(
            f"This derivative is not sparse enough: its pattern needs room for more than {most} "
            "entries. A sort, a solver, a primitive or indices that are computed make all their "
            "results depend on all their inputs, and so does a loop that is too long to write out. "
            "Reading x[mask] and np.piecewise compute indices, but np.where does not. "
            "Use sparse=False, or raise the limit: "
            f"with autodiff.limits(tape_bytes={4 * limit}): ..."
        )
    return Compression(pattern, mode, symmetric=symmetric, sparse=True)


def dense_compression(
    tape: Tape, limit: int, calls: float, *, symmetric: bool
) -> Compression | None:
    """For a full matrix, if that is quicker. The search may take as long as so many `calls`."""
    if symmetric and tape.calls():  # A primitive's rule need not be a true derivative.
        return None
    shape = tape.length(tape.outputs[-1]), tape.length(tape.inputs)
    places = shape[0] * shape[1]
    spare = calls * _PLACE_COST * places - _SEARCH_COST
    if min(shape) <= 2 * WIDEST or spare < 0 or spare < _SEARCH_FACTOR * estimate(tape).values:
        return None
    most = min(places // _PLACES_PER_ENTRY, limit // _ENTRY_BYTES)
    if not (pattern := pattern_of(tape, limit, most, spare / _STEP_COST, symmetric=symmetric)):
        return None
    compression = Compression(pattern, "auto", symmetric=symmetric, sparse=False)
    return (
        compression if _LINES_PER_COLOUR * max(compression.colours.counts) <= min(shape) else None
    )
