"""Loops over a chain's vectors, and its random numbers."""

import math
from typing import Any

from numba import types

from autodiff.native import memory
from autodiff.native.compile import helper


@memory.operation(types.float64, types.float64, types.float64)
def accumulate(builder: Any, total: Any, term: Any) -> Any:
    """Add, in whatever order lets a loop use vector registers. The order is fixed by compiling."""
    return builder.fadd(total, term, flags=("reassoc",))


@helper
def copy(source: Any, target: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@helper
def swap(left: Any, right: Any, count: int) -> None:
    for i in range(count):
        left[i], right[i] = right[i], left[i]


@helper
def dot(left: Any, right: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total = accumulate(total, left[i] * right[i])
    return total


@helper
def uniform(chain: Any) -> float:
    """What ``Generator.random()`` would give next."""
    chain.random_count += 1
    bits = memory.call(chain.random, chain.random_state)
    return ((bits >> 11) & (2**53 - 1)) * 2.0**-53


@helper
def fill_normal(chain: Any, target: Any) -> None:
    """Standard normal numbers, by Marsaglia's polar method."""
    filled = 0
    while filled < chain.n:
        u, v = 2 * uniform(chain) - 1, 2 * uniform(chain) - 1
        radius = u * u + v * v
        if 0 < radius < 1:
            factor = math.sqrt(-2 * math.log(radius) / radius)
            target[filled] = u * factor
            if filled + 1 < chain.n:
                target[filled + 1] = v * factor
            filled += 2
