"""``np.einsum``, as a sequence of matrix products."""

import functools
import itertools
import math
import string
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autodiff.library.numpy_functions.products import reshaped, reshapes_in_place
from autodiff.library.numpy_functions.shapes import moved
from autodiff.library.numpy_functions.signatures import (
    Given,
    UnsupportedError,
    as_array,
    as_float,
    in_dtype,
    numpy_function,
    scalar_if_0d,
)
from autodiff.tracing.lifting import dtype_of
from autodiff.tracing.strides import as_stored
from autodiff.tracing.tracers import FLOAT, Tracer

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    """An array with a different letter for each axis."""

    array: Any
    letters: str

    def grouped(self, *groups: list[str]) -> tuple[Any, list[int]]:
        """The array with its axes in this order, and its shape with one axis for each group."""
        axes = [
            [self.letters.index(one) for one in group if one in self.letters] for group in groups
        ]
        shape = [math.prod(self.array.shape[axis] for axis in group) for group in axes]
        return self.array.transpose([axis for group in axes for axis in group]), shape

    def along(self, letters: Iterable[str]) -> Any:
        """The array with an axis for each of these, which has length one if it lacks the letter."""
        array, shape = self.grouped(*([letter] for letter in letters))
        return array.reshape(shape)

    def as_stored(self) -> list[str]:
        """Its letters in the order of memory, in which neighbours are most likely to merge."""
        if not isinstance(self.array, Tracer):
            return list(self.letters)
        return [self.letters[axis] for axis in as_stored(self.array.slots, range(self.array.ndim))]

    def summed_to(self, wanted: set[str]) -> "_Term":
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in wanted)
        letters = "".join(letter for letter in self.letters if letter in wanted)
        return _Term(np.sum(self.array, axes), letters) if axes else self


def _spelled(operands: tuple[Any, ...]) -> tuple[str, list[Any]]:
    """The subscripts as text, and the arrays."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), list(map(as_array, operands[1:]))

    def text(labels: Any) -> str:
        if any(label is not ... and not 0 <= label < len(_LETTERS) for label in labels):
            raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    output = "->" + text(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, list(map(as_array, operands[:-1:2]))


@functools.lru_cache(maxsize=256)
def _explicit(subscripts: str, *ndims: int) -> tuple[tuple[str, ...], str]:
    """The letters of each input and of the output, with none left to an ellipsis."""
    np.einsum(subscripts, *(np.zeros((1,) * ndim) for ndim in ndims))  # NumPy's own errors
    left, arrow, output = subscripts.partition("->")
    inputs = left.split(",")
    counts = [n - len(one.replace("...", "")) for n, one in zip(ndims, inputs, strict=True)]
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(counts)]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    inputs = [
        one.replace("...", spare[len(spare) - n :]) for one, n in zip(inputs, counts, strict=True)
    ]
    return tuple(inputs), output.replace("...", spare)


def _term(array: Any, letters: str, lengths: dict[str, int]) -> _Term:
    """With diagonals taken, and without the axes that only broadcast."""
    distinct = "".join(dict.fromkeys(letters))
    if distinct != letters:
        array = moved(lambda a: np.einsum(f"{letters}->{distinct}", a), array)
    full = [one for one, n in zip(distinct, array.shape, strict=True) if n == lengths[one]]
    return _Term(as_float(array).reshape([lengths[one] for one in full]), "".join(full))


def _contract(a: _Term, b: _Term, wanted: set[str], lengths: dict[str, int]) -> _Term:
    a, b = a.summed_to(wanted | set(b.letters)), b.summed_to(wanted | set(a.letters))
    # The larger one chooses the order of the axes that they share, unless it is a constant, which
    # is rearranged once and for all.
    leader = max(a, b, key=lambda term: (isinstance(term.array, Tracer), term.array.size))
    shared = [one for one in leader.as_stored() if one in a.letters and one in b.letters]
    batch, inner = [s for s in shared if s in wanted], [s for s in shared if s not in wanted]
    rows, columns = ([one for one in term.as_stored() if one not in shared] for term in (a, b))
    stack, letters = [[one] for one in batch], "".join(batch + rows + columns)
    sides = a.grouped(*stack, rows, inner), b.grouped(*stack, inner, columns)
    # With a vector on one side, the terms are no more than the entries that a copy would move.
    if inner and (
        (rows and columns) or all(reshapes_in_place(one, *shape) for one, shape in sides)
    ):
        left, right = (reshaped(array, *shape) for array, shape in sides)
        return _Term((left @ right).reshape([lengths[one] for one in letters]), letters)
    every = letters + "".join(inner)
    return _Term(a.along(every) * b.along(every), every).summed_to(wanted)


def _contract_all(terms: list[_Term], output: str, lengths: dict[str, int]) -> Any:
    def wanted(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(term.letters for k, term in enumerate(terms) if k not in pair))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        letters = set(terms[pair[0]].letters + terms[pair[1]].letters)
        size = math.prod(lengths[one] for one in letters & wanted(pair))
        growth = size - sum(terms[k].array.size for k in pair)
        return growth, math.prod(lengths[one] for one in letters)

    while len(terms) > 1:
        pairs = list(itertools.combinations(range(len(terms)), 2))
        i, j = min(pairs, key=cost) if len(pairs) > 1 else pairs[0]
        terms[i] = _contract(terms[i], terms[j], wanted((i, j)), lengths)
        del terms[j]
    return terms[0].summed_to(set(output)).along(output)


@numpy_function(np.einsum)
def einsum(*operands: Given, optimize: Any = False, dtype: Any = None) -> Any:
    """`optimize` only chooses an order, and a good one is always chosen."""
    subscripts, arrays = _spelled(operands)
    inputs, output = _explicit(subscripts, *(a.ndim for a in arrays))
    natural = dtype_of(*arrays)
    if dtype is not None and np.dtype(dtype) not in (FLOAT, natural):
        raise UnsupportedError(f"dtype={np.dtype(dtype)}")
    dtype = natural if dtype is None else np.dtype(dtype)
    if len(arrays) == 1 and set(inputs[0]) == set(output):
        return moved(lambda a: np.einsum(subscripts, a), arrays[0])  # a view, whatever the dtype
    lengths: dict[str, int] = {}
    for array, letters in zip(arrays, inputs, strict=True):
        for letter, length in zip(letters, array.shape, strict=True):
            if lengths.get(letter, 1) == 1:
                lengths[letter] = length
            elif length not in (1, lengths[letter]):
                raise ValueError(f"operands could not be broadcast together along {letter!r}")

    def contracted(*arrays: Any) -> Any:
        terms = [_term(*pair, lengths) for pair in zip(arrays, inputs, strict=True)]
        return scalar_if_0d(_contract_all(terms, output, lengths))

    return in_dtype(contracted, dtype, *arrays)
