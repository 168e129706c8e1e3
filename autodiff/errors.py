"""The exceptions and warnings that the package raises."""


class TraceError(TypeError):
    """A function did something that cannot be differentiated, or cannot be replayed.

    The message names the operation, the line that asked for it, and a way out.
    """


class ConcurrentUseError(RuntimeError):
    """Two calls met in one preallocated config. Give each thread its own ``copy()``."""


class StaleConfigError(RuntimeError):
    """Data that a function captured has changed since it was recorded. Use ``refresh()``."""


class TapeLimitError(RuntimeError):
    """A recording or its buffers outgrew the limit that `autodiff.limits` sets."""


class StaleDataWarning(UserWarning):
    """Captured data is not what it was when a wrapper was recorded, or when a pickle was made."""


class PerformanceWarning(UserWarning):
    """The results are right, but they cost much more than they need to."""
