"""The graph of a linear program: from which tangent slots each one gets a term.

Where every result of an operation depends on all of some operand, they meet in a *hub*, which is
one more node. So the graph is no larger than the program's operands.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autodiff.sparsity.alike_steps import OUT, A, AlikeSteps, B, alike_steps
from autodiff.sparsity.certain_zeros import CertainZeros
from autodiff.tape.format import ON_THE_LEFT, TRANSPOSED
from autodiff.tape.operands import offset_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: A matrix counts as full if more than this share of it is not zero, and that takes many edges.
_NEARLY_FULL, _MANY_EDGES = 0.6, 1 << 20
_COLUMN, _ROW, _LAYER = (-2,), (-1,), (-2, -1)


class _Edges:
    def __init__(self, linear: Tape) -> None:
        self.nodes, self._zeros = linear.tangent_size, CertainZeros(linear)
        self.targets: list[np.ndarray] = []
        self.sources: list[np.ndarray] = []

    def new_nodes(self, shape: tuple[int, ...]) -> np.ndarray:
        first, self.nodes = self.nodes, self.nodes + math.prod(shape)
        return np.arange(first, self.nodes).reshape(shape)

    def join(self, targets: np.ndarray, sources: np.ndarray, where: Any = True) -> None:
        *ends, wanted = np.broadcast_arrays(targets, sources, where)
        is_whole = np.all(where)
        for found, end in zip((self.targets, self.sources), ends, strict=True):
            found.append(end.ravel() if is_whole else end[wanted])

    def _nonzero_weights(self, steps: AlikeSteps) -> np.ndarray:
        slots, which = steps.distinct(B)
        return self._zeros.are_not_among(steps.block, slots)[which]

    def _through_hubs(self, steps: AlikeSteps, axes: tuple[int, ...]) -> None:
        """Each result depends on all of `a` along these axes."""
        sources, which = steps.distinct(A)
        shape = tuple(1 if k in axes else sources.shape[k] for k in range(-sources.ndim, 0))
        self.join(hubs := self.new_nodes(shape), sources)
        self.join(steps.slots(OUT), hubs[which])

    def _running_sums(self, steps: AlikeSteps) -> None:
        order = slice(None, None, -1 if steps.flags & TRANSPOSED else 1)
        out, a = (steps.slots(k)[..., order] for k in (OUT, A))
        self.join(sums := self.new_nodes(a.shape), a)
        self.join(sums[..., 1:], sums[..., :-1])
        self.join(out, sums)

    def _products(self, steps: AlikeSteps) -> None:
        on_the_left, nonzero = steps.flags & ON_THE_LEFT, self._nonzero_weights(steps)
        out, count = steps.slots(OUT), np.count_nonzero(nonzero)
        is_many = count * out.shape[-1 if on_the_left else -2] > _MANY_EDGES
        if count == nonzero.size or (is_many and count > _NEARLY_FULL * nonzero.size):
            return self._through_hubs(steps, _COLUMN if on_the_left else _ROW)
        arrays = [out, steps.slots(A), nonzero]
        layers = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
        arrays = [np.broadcast_to(array, layers + array.shape[-2:]) for array in arrays]
        out, a, nonzero = (array if on_the_left else array.mT for array in arrays)  # out = b @ a
        *layer, i, k = nonzero.nonzero()
        return self.join(out[(*layer, i)], a[(*layer, k)])

    def add(self, steps: AlikeSteps) -> None:
        """Of any other operation nothing is assumed, but that its layers stay apart."""
        if pairs := steps.pairs():
            self.join(*pairs, steps.op != Op.AXPY or self._nonzero_weights(steps))
        elif steps.op == Op.CUMSUM:
            self._running_sums(steps)
        elif steps.op == Op.MATMUL:
            self._products(steps)
        else:
            self._through_hubs(steps, _COLUMN if steps.op in (Op.SOLVE, Op.SOLVE_LOWER) else _LAYER)


class Dependences(NamedTuple):
    #: A square ``csr_array``, whose row for each node has its sources.
    graph: Any
    #: Nodes of their own: nothing leads to a seed, and nothing comes from a slope.
    seeds: np.ndarray
    slopes: np.ndarray


def dependences(linear: Tape) -> Dependences:
    from scipy import sparse

    edges = _Edges(linear)
    for steps in alike_steps(linear):
        edges.add(steps)
    first, last = (
        offset_of(linear.addresses(end)).ravel() for end in (linear.seeds, linear.slopes)
    )
    edges.join(first, seeds := edges.new_nodes(first.shape))
    edges.join(slopes := edges.new_nodes(last.shape), last)
    ends = np.concatenate(edges.targets), np.concatenate(edges.sources)
    graph = sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(edges.nodes,) * 2)
    return Dependences(graph, seeds, slopes)
