"""Settles the merged scalars in a call of a library, unless their class cannot show in its result.

A library function sees such a scalar as a float64, an int64 or one of NumPy's truths. That is wrong
for an integer that the other arm makes a float, and for a number of Python's beside a narrow dtype,
to which it would give way.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.tracing.lifting import lift, map_leaves
from autodiff.tracing.origins import FLOATS, Unsettled, settled
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH
from autodiff.tracing.ufuncs import holds_everywhere

_NESTS = (list, tuple, deque)
#: An argument of any other class has no merged scalar in it.
MAY_BE_UNSETTLED = (Unsettled, *_NESTS)
_WIDE = (FLOAT, INTEGER, TRUTH)
#: By id, the functions that first bring some arguments to one dtype, and which those are.
_PROMOTING = {
    id(np.append): slice(2), id(np.clip): slice(3), id(np.dot): slice(2), id(np.outer): slice(2),
    id(np.where): slice(1, 3),
}  # fmt: skip
#: By id, those that take a dtype by position, and where.
_DTYPE_AT = {id(np.array): 1, id(np.asarray): 1, id(np.full): 2}
_OF_DOUBLES = {id(each) for each in (np.float64, np.interp, np.mean, np.ndim, np.shape, np.size)}
#: The forms of some ufuncs that take scalars and give a merged one. `either` fills this.
ON_SCALARS: dict[np.ufunc, Callable[..., Any]] = {}


def _leaves(nest: Any) -> Iterator[Any]:
    for part in nest:
        if isinstance(part, _NESTS):
            yield from _leaves(part)
        else:
            yield part


def _is_double(leaf: Any) -> bool:
    """Whether it is a float, whichever arms were taken."""
    if isinstance(leaf, Unsettled):
        return leaf.classes <= FLOATS
    return type(leaf) is float or getattr(leaf, "dtype", None) is FLOAT


def _may_be_whole(leaf: Any) -> bool:
    return isinstance(leaf, Unsettled) and leaf.dtype is FLOAT and not leaf.classes <= FLOATS


def _is_narrow(leaf: Any) -> bool:
    """Whether it has, or is, a dtype to which a number of Python's may give way."""
    if isinstance(leaf, np.dtype) or (type(leaf) is type and issubclass(leaf, np.generic)):
        return np.dtype(leaf) not in _WIDE
    if hasattr(leaf, "columns"):
        return any(dtype not in _WIDE for dtype in leaf.dtypes)
    return getattr(leaf, "dtype", FLOAT) not in _WIDE


def with_sure_dtype(nest: Any) -> Any:
    """A scalar or nested lists, from which an array gets the dtype that NumPy would give it.

    Whole numbers make an array of integers, unless there is a float among them. This is guarded.
    """
    leaves = list(_leaves([nest]))
    doubtful = list(filter(_may_be_whole, leaves))
    if not doubtful or any(map(_is_double, leaves)):
        return nest
    # One fraction is proof of a float, and spares a guard for each branch.
    numbers = lift(doubtful)
    if holds_everywhere(rule("equal", numbers, rule("floor", numbers)), usual=False):
        return map_leaves(settled, nest)
    return nest


def _takes_doubles(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it gives the same for an integer as for the equal float, among wide operands."""
    if type(function) is np.ufunc:
        if function is np.ldexp:
            return False
        # The first loop that an int64 fits is the one that NumPy takes.
        loops = (loop for loop in function.types if set(loop[: function.nin]) <= set("lqd"))
        is_alike = next(loops, "l")[-1] in "d?"
        return is_alike or any(map(_is_double, _leaves(args[: function.nin])))
    place = _DTYPE_AT.get(id(function), len(args))
    dtype = args[place] if place < len(args) else kwargs.get("dtype")
    return (
        dtype is float
        or dtype is np.float64
        or id(function) in _OF_DOUBLES
        or type(getattr(function, "__self__", None)).__module__.startswith("scipy.stats")
        or any(map(_is_double, _leaves(args[_PROMOTING.get(id(function), slice(0))])))
    )


def stays_unsettled(function: Any, args: Sequence[Any]) -> bool:
    """Whether `ON_SCALARS` has this call, which then needs no guard."""
    if type(function) is not np.ufunc or function not in ON_SCALARS or len(args) != function.nin:
        return False
    are_scalars = all(type(one) is int or isinstance(one, Unsettled) for one in args)
    return are_scalars and any(map(_may_be_whole, args))


def with_sure_classes(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]] | None:
    """The arguments to go on with, or None if they may stay as they are. This is guarded."""
    leaves = list(_leaves((*args, *kwargs.values())))
    if not any(isinstance(leaf, Unsettled) for leaf in leaves):
        return None
    if any(map(_is_narrow, leaves)):
        return map_leaves(settled, args), {key: map_leaves(settled, kwargs[key]) for key in kwargs}
    if not any(map(_may_be_whole, leaves)) or _takes_doubles(function, args, kwargs):
        return None
    return tuple(map(with_sure_dtype, args)), {key: with_sure_dtype(kwargs[key]) for key in kwargs}
