"""The curves and tables of scipy.interpolate. Importing this registers them.

The objects are SciPy's own, and may hold traced arrays. Only what SciPy has compiled has a rule
here. Its Python, such as that of `CubicSpline` and `PchipInterpolator`, is recorded.
"""

from autodiff.library.scipy_functions.interpolate import curves, fitting, surfaces

__all__ = ["curves", "fitting", "surfaces"]
