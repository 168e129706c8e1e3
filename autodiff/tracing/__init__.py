"""From Python and NumPy to a tape."""

# The tracers come first, since they and their operations import each other.
from autodiff.tracing import tracers  # isort: skip
from autodiff.tracing import habits, numpy_functions, scipy_functions

__all__ = ["habits", "numpy_functions", "scipy_functions", "tracers"]
