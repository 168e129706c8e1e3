"""Thread-safe automatic differentiation of plain NumPy and SciPy code, in Numba kernels."""

from autodiff.errors import (
    ConcurrentUseError,
    PerformanceWarning,
    StaleConfigError,
    TapeLimitError,
    TraceError,
)
from autodiff.parallel.pool import RunHandlerPool, global_pool

__all__ = [
    "ConcurrentUseError",
    "PerformanceWarning",
    "RunHandlerPool",
    "StaleConfigError",
    "TapeLimitError",
    "TraceError",
    "global_pool",
]
