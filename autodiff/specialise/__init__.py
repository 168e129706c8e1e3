"""Compiles a hot program to machine code that gives the same bits.

Scalar instructions become straight-line code in registers, and chains of vector instructions become
single loops. Matrix kernels and SciPy's functions are called as the interpreter calls them.
"""

from autodiff.specialise.tiers import count_long_run, first_budget, specialise_if_first

__all__ = ["count_long_run", "first_budget", "specialise_if_first"]
