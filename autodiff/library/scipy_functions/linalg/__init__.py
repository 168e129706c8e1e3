"""The functions of scipy.linalg. Importing this registers them.

The ``overwrite_`` arguments allow SciPy to reuse an array and do not oblige it to, so they are
accepted and nothing is overwritten.
"""

from scipy import linalg

from autodiff.library.numpy_functions.as_written import record_as_written
from autodiff.library.scipy_functions.linalg import (
    banded,
    exponential,
    factorisations,
    lu,
    solvers,
    structured,
)

record_as_written(linalg.eigvalsh, linalg.svdvals)

__all__ = ["banded", "exponential", "factorisations", "lu", "solvers", "structured"]
