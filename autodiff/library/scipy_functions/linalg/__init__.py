"""The functions of scipy.linalg. Importing this registers them.

The ``overwrite_`` arguments allow SciPy to reuse an array and do not oblige it to, so they are
accepted and nothing is overwritten.
"""

from autodiff.library.scipy_functions.linalg import (
    banded,
    exponential,
    factorisations,
    lu,
    solvers,
    structured,
)

__all__ = ["banded", "exponential", "factorisations", "lu", "solvers", "structured"]
