"""Thread-safe automatic differentiation of plain NumPy and SciPy code, in Numba kernels."""

from autodiff.errors import (
    ConcurrentUseError,
    PerformanceWarning,
    StaleConfigError,
    TapeLimitError,
    TraceError,
)

__all__ = [
    "ConcurrentUseError",
    "PerformanceWarning",
    "StaleConfigError",
    "TapeLimitError",
    "TraceError",
]
