"""The form of a tree of floats and arrays: its nesting, and where each leaf lies in a vector."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from autodiff.trees import TREES, Structure

Shape = tuple[int, ...]


class LeafForm(NamedTuple):
    """What the structure of a `TreeForm` notes of each leaf."""

    shape: Shape
    is_array: bool  # or else a number

    def __str__(self) -> str:
        return str(self.shape)


class TreeForm:
    """It never changes, so threads may share it."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.leaves: list[LeafForm] = list(structure.labels())
        ends = [0, *itertools.accumulate(math.prod(leaf.shape) for leaf in self.leaves)]
        self.spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.size = ends[-1]

    def parts(self, tree: Any, name: str) -> Iterator[tuple[Any, Shape, str]]:
        """For each leaf: what `tree` has in its place, the shape that it should have, and its path.

        Raises ValueError if the nesting differs. Any mapping stands for a dict, in any order.
        """
        for leaf, (value, path) in zip(self.leaves, self.structure.cut(tree, name), strict=True):
            yield value, leaf.shape, path

    def stored(self) -> list[Any]:
        """The same in plain objects: a list of one tree, with an empty array for each array."""
        stubs = (np.empty((0, *leaf.shape)) if leaf.is_array else 0.0 for leaf in self.leaves)
        return [self.structure.rebuild(stubs)]

    @classmethod
    def loaded(cls, stored: list[Any] | Mapping[Any, Any]) -> "TreeForm":
        """From what `stored` gave, or from the nested dict of shapes that older pickles hold."""

        def stubs(part: Any) -> Any:
            if isinstance(part, Mapping):
                return {key: stubs(inner) for key, inner in part.items()}
            return np.empty((0, *part))

        def label(stub: Any, _: object) -> LeafForm:
            return LeafForm(np.shape(stub)[1:], isinstance(stub, np.ndarray))

        tree = stored[0] if isinstance(stored, list) else stubs(stored)
        return cls(TREES.take_apart(tree, "x", label)[1])
