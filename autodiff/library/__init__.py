"""NumPy, SciPy, pandas and Python's own functions, written in terms of `autodiff.tracing`.

Importing this registers them.
"""

from autodiff.library import numpy_functions, python, scipy_functions
from autodiff.tracing.registry import register_late

register_late("pandas", "autodiff.library.pandas_objects")

__all__ = ["numpy_functions", "python", "scipy_functions"]
