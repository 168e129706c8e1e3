"""Gives a function of doubles the form of a ufunc's loop, in which the interpreter calls a rule."""

import functools
import math
from collections.abc import Callable

from numba import types

from autodiff.native.compile import Kernel, c_kernel, helper
from autodiff.native.memory import get, integers_at, put

#: The signature of a loop: the operands' addresses, that of the length, their steps, and any data.
LOOP = types.void(*[types.int64] * 4)


@helper
def place(pointers: int, steps: int, k: int, i: int) -> int:
    """The address of element `i` of a loop's operand `k`."""
    return integers_at(pointers)[k] + i * integers_at(steps)[k]


@c_kernel(LOOP)
def no_loop(pointers: int, length: int, steps: int, arity: int) -> None:
    """Gives NaN."""
    for i in range(integers_at(length)[0]):
        put(place(pointers, steps, arity, i), math.nan)


def rule_kernel(function: Callable[..., tuple[float, ...]]) -> Kernel:
    """Make the kernel of the rules that each take one result of `function`, as the data says."""
    body, arity = helper(function), function.__code__.co_argcount

    def loop(pointers: int, length: int, steps: int, output: int) -> None:
        for i in range(integers_at(length)[0]):
            a, b = get(place(pointers, steps, 0, i)), get(place(pointers, steps, 1, i))
            operands = a, b, get(place(pointers, steps, arity - 1, i))
            put(place(pointers, steps, arity, i), body(*operands[:arity])[output])

    # The disk cache knows a kernel by its name.
    functools.update_wrapper(loop, function, ("__module__", "__name__", "__qualname__"))
    del loop.__wrapped__  # type: ignore[attr-defined]
    return c_kernel(LOOP)(loop)
