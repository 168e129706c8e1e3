"""Which entries of a derivative may be other than zero, at any point of a path."""

import contextlib
import copy
import functools
import hashlib
import math
from typing import Any

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.kernels.stepping import run_constant_code
from autodiff.loops.derivatives import linearized
from autodiff.loops.unrolling import unrolled
from autodiff.passes.prune import drop_dead_code, drop_unused_slots
from autodiff.passes.share import share_work
from autodiff.sparsity.dependences import dependences
from autodiff.sparsity.index_sets import WORD, SetSearch
from autodiff.tape.limits import limits
from autodiff.tape.operands import MAX_SLOTS
from autodiff.tape.tape import Tape

#: The analysis of a loop takes several times the bytes of its turns, once they are written out.
_GROWTH = 4
_FIRST_EFFORT, _MORE_EFFORT = 8, 4  # for each edge; and the factor from one attempt to the next


class Pattern:
    """The places of a matrix's entries, by columns and then by rows. It is immutable."""

    def __init__(self, matrix: Any) -> None:
        """`matrix` is a boolean ``csc_array``, which it takes over."""
        matrix.sum_duplicates()
        if max(matrix.nnz, *matrix.shape) <= np.iinfo(np.int32).max:  # which SuperLU needs
            matrix.indices = matrix.indices.astype(np.int32, copy=False)
            matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
        self._matrix, self.shape, self.size = matrix, matrix.shape, matrix.nnz

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry."""
        columns = np.repeat(np.arange(self.shape[1]), np.diff(self._matrix.indptr))
        return self._matrix.indices.astype(np.int64), columns

    def matrix(self, entries: np.ndarray) -> Any:
        """A new ``csc_array``. Its constructor's checks would take longer than a small replay."""
        matrix = copy.copy(self._matrix)
        matrix.data = entries
        matrix.indices, matrix.indptr = matrix.indices.copy(), matrix.indptr.copy()
        return matrix

    @functools.cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.shape).encode())
        digest.update(self._matrix.indptr.data)
        digest.update(self._matrix.indices.data)
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Pattern) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash((self.shape, self.size))


def _linear_program(tape: Tape, limit: int) -> Tape:
    """With its loops written out, and all that is constant computed, such as masks and indices.

    A loop that is too long for that stays one step, whose results depend on all that it reads.
    """
    with contextlib.suppress(TapeLimitError), limits(tape_bytes=max(limit // _GROWTH, 1)):
        tape = unrolled(tape)
    linear = drop_dead_code(linearized(tape))
    return drop_unused_slots(share_work(linear, run_constant_code, MAX_SLOTS))


def _search(linear: Tape, limit: int, most: int, patience: float) -> Any:
    """Lists may grow long one way and stay short the other, so both ways are tried by turns.

    Once they would take longer than bits, those are used.
    """
    graph, seeds, slopes = dependences(linear)

    @functools.cache
    def search(backwards: bool) -> SetSearch:
        if backwards:
            return SetSearch(graph.tocsc(), slopes, seeds, most)
        return SetSearch(graph, seeds, slopes, most)

    def by_columns(found: Any, backwards: bool) -> Any:
        return None if found is None else (found.T if backwards else found).tocsc()

    effort = _FIRST_EFFORT * graph.nnz
    effort_of_bits = math.ceil(min(len(seeds), len(slopes)) / WORD) * graph.nnz
    while effort < min(effort_of_bits, patience):
        for backwards in (False, True):
            is_over, found = search(backwards).by_lists(effort, limit // 4)
            if is_over:
                return by_columns(found, backwards)
        effort *= _MORE_EFFORT
    backwards = len(slopes) < len(seeds)
    return by_columns(search(backwards).by_bits(), backwards) if effort_of_bits < patience else None


def pattern_of(
    tape: Tape, limit: int, most: int, patience: float = math.inf, *, symmetric: bool
) -> Pattern | None:
    """For the last output of a tape, unless that has more than about `most` entries.

    The search takes about `limit` bytes at most, and gives up after `patience` of its steps.
    """
    from scipy import sparse

    shape = tape.length(tape.outputs[-1]), tape.length(tape.inputs)
    if not all(shape):
        return Pattern(sparse.csc_array(shape, dtype=bool))
    if (matrix := _search(_linear_program(tape, limit), limit, most, patience)) is None:
        return None
    return Pattern(matrix + matrix.T if symmetric else matrix)
