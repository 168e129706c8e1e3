"""Chooses the loops of an operation on arrays, and with them how its result is stored."""

import functools
import itertools
import math
from collections.abc import Sequence

from autodiff.native.ir_values import WIDTH
from autodiff.tape.builder import Builder
from autodiff.tape.operands import Operand
from autodiff.tape.strided import Shape, Strided

#: An array of this many elements keeps its long axes apart, so that they can be cut into tiles.
LARGE_ARRAY = 4096
#: A row of this length has no more to gain from being longer.
LONG_ROW = 64
# In units of one element of a plain loop: to begin a row, and to read with a stride.
_ROW_COST, _STRIDE_COST = 24, 3

Group = list[int]  # the axes that share one loop


def _length(shape: Shape, group: Group) -> int:
    return math.prod(shape[axis] for axis in group)


def _merged(shape: Shape, axes: list[int], strides: Sequence[Shape]) -> list[Group]:
    """Neighbouring axes share a loop if all arrays allow it."""
    groups = [axes[:1]]
    for outer, inner in itertools.pairwise(axes):
        if all(each[outer] == each[inner] * shape[inner] for each in strides):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    return groups


def _for_small(shape: Shape, axes: list[int], strides: Sequence[Shape]) -> list[Group]:
    """As few loops as possible, with the two longest inside."""
    groups = min(_merged(shape, axes, strides), _merged(shape, axes[::-1], strides), key=len)
    longest = sorted(groups, key=functools.partial(_length, shape))[-2:]
    inner = [group for group in groups if group in longest]
    if _length(shape, inner[-1]) < WIDTH:  # too short to fill a vector
        inner = longest
    return [group for group in groups if group not in inner] + inner


def _for_large(shape: Shape, axes: list[int], strides: Sequence[Shape]) -> list[Group]:
    """The order of the largest array, but with the axis inside that makes the cheapest rows."""
    whole = [each for each in strides if all(each[axis] for axis in axes)]
    if whole:
        axes = sorted(axes, key=lambda axis: -abs(whole[0][axis]))

    def cost(group: Group) -> float:
        strided = sum(abs(each[group[-1]]) > 1 for each in strides)
        return _STRIDE_COST * strided + _ROW_COST / min(_length(shape, group), LONG_ROW)

    mergeable = _merged(shape, axes, strides)[-1] if whole else axes[-1:]
    joined = mergeable[-1:]
    while len(joined) < len(mergeable) and _length(shape, joined) < LONG_ROW:
        joined = mergeable[-1 - len(joined) :]
    inner = min([joined, *([axis] for axis in axes[::-1])], key=cost)
    return [[axis] for axis in axes if axis not in inner] + [inner]


class Loops:
    """The loops over a shape, of which the last two are a layer. It is immutable, and is shared."""

    def __init__(self, shape: Shape, strides: Sequence[Shape]) -> None:
        axes = [axis for axis, length in enumerate(shape) if length > 1]
        is_large = math.prod(shape) >= LARGE_ARRAY
        groups = (_for_large if is_large else _for_small)(shape, axes, strides)
        groups = [[]] * (2 - len(groups)) + groups
        self._shape, self._groups = shape, groups
        self.lengths = tuple(_length(shape, group) for group in groups)
        #: The axes of more than one element, from the outermost loop.
        self.order = tuple(axis for group in groups for axis in group)

    def suits(self, array: Strided) -> bool:
        """Whether the axes that share a loop can do so in this array too."""
        strides = [array.strides_for(self._shape)]
        return all(len(_merged(self._shape, group, strides)) == 1 for group in self._groups)

    def operand(self, builder: Builder, array: Strided) -> Operand:
        """For an array that these loops suit, as any does that is packed in their `order`."""
        if not array.shape:
            return array.address
        strides = _strides_in(self, array.strides)
        if len(strides) == 2:
            return builder.operand(array.address, *self.lengths, *strides)  # type: ignore[call-arg]
        return builder.array(Strided(array.address, self.lengths, strides))

    def strides_of(self, own: Shape) -> Shape:
        """The stride in each loop, of an array that has these along its axes."""
        each = (0,) * (len(self._shape) - len(own)) + own
        return tuple([each[group[-1]] if group else 0 for group in self._groups])


_strides_in = functools.lru_cache(maxsize=4096)(Loops.strides_of)
_shared_loops = functools.lru_cache(maxsize=1024)(Loops)


def loops_over(shape: Shape, arrays: Sequence[Strided]) -> Loops:
    """The loops for arrays that broadcast to `shape`."""
    return _shared_loops(shape, tuple([array.strides_for(shape) for array in arrays]))
