"""Compiles a hot program to machine code that gives the same bits.

Instructions on scalars and on small arrays become straight-line code in registers, and chains of
vector instructions become single loops. A loop's body is compiled once. Larger matrix kernels and
SciPy's functions are called as the interpreter calls them.
"""

from autodiff.specialise.tiers import (
    count_long_run,
    first_budget,
    specialise_if_first,
    specialise_long_loops,
)

__all__ = ["count_long_run", "first_budget", "specialise_if_first", "specialise_long_loops"]
