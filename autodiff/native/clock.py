"""Python's monotonic clock, for kernels that wait. Reading it needs no GIL."""

import sys

from numba import types

from autodiff.native.compile import helper
from autodiff.native.memory import c_function, integers_at, scratch

if sys.version_info >= (3, 13):
    _read, _cell = c_function("PyTime_MonotonicRaw", types.int32), scratch(8)

    @helper
    def nanoseconds() -> int:
        cell = _cell()
        _read(cell)
        return integers_at(cell)[0]

else:
    _read = c_function("_PyTime_GetMonotonicClock", types.int64)

    @helper
    def nanoseconds() -> int:
        return _read()
