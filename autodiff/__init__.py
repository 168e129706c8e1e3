"""Thread-safe automatic differentiation of plain NumPy and SciPy code, in Numba kernels."""

from autodiff.errors import (
    ConcurrentUseError,
    PerformanceWarning,
    StaleConfigError,
    TapeLimitError,
    TraceError,
)
from autodiff.parallel.pool import RunHandlerPool, global_pool
from autodiff.parallel.strategy import MirroredStrategy
from autodiff.parallel.values import Mirrored, PerReplica

__all__ = [
    "ConcurrentUseError",
    "Mirrored",
    "MirroredStrategy",
    "PerReplica",
    "PerformanceWarning",
    "RunHandlerPool",
    "StaleConfigError",
    "TapeLimitError",
    "TraceError",
    "global_pool",
]
