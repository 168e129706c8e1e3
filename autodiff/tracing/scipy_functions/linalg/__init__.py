"""The functions of scipy.linalg. Importing this registers them.

The ``overwrite_`` arguments allow SciPy to reuse an array and do not oblige it to, so they are
accepted and nothing is overwritten.
"""

from autodiff.tracing.scipy_functions.linalg import (
    decompositions,
    exponential,
    lu,
    solvers,
    structured,
)

__all__ = ["decompositions", "exponential", "lu", "solvers", "structured"]
