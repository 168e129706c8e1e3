"""The curves and tables of scipy.interpolate. Importing this registers them.

The objects are SciPy's own, and may hold traced arrays. Only what SciPy has compiled has a rule
here. Its Python is recorded on top.
"""

from scipy import interpolate

from autodiff.library.numpy_functions.as_written import record_as_written
from autodiff.library.scipy_functions.interpolate import curves, fitting, surfaces

record_as_written(
    interpolate.Akima1DInterpolator, interpolate.BSpline, interpolate.CubicHermiteSpline,
    interpolate.CubicSpline, interpolate.interp1d, interpolate.interpn,
    interpolate.PchipInterpolator, interpolate.RegularGridInterpolator,
)  # fmt: skip

__all__ = ["curves", "fitting", "surfaces"]
