"""The functions of scipy.linalg. Importing this registers them.

The ``overwrite_`` arguments allow SciPy to reuse an array and do not oblige it to, so they are
accepted and nothing is overwritten.
"""

from autodiff.library.scipy_functions.linalg import (
    exponential,
    factorisations,
    lu,
    solvers,
    structured,
)

__all__ = ["exponential", "factorisations", "lu", "solvers", "structured"]
