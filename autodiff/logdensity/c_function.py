"""A log density as a C function, for samplers that run their own native threads."""

import ctypes
from typing import Any

from numba import types

from autodiff.configs.arguments import Arguments
from autodiff.configs.entry_point import EntryPoint, serve
from autodiff.configs.runner import Runner
from autodiff.native.compile import c_kernel
from autodiff.pipeline.derive import Kind

_LOGP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, *[ctypes.c_void_p] * 4)


@c_kernel(types.int32(*[types.int64] * 5))
def _logp(n: int, x: int, gradient: int, value: int, address: int) -> int:
    return not serve(n, x, gradient, value, address, 0)


class CFunction(EntryPoint):
    """See `ADGradient.c_function`.

    Attributes
    ----------
    address, data : int
        The function, and its last argument.
    ctypes : callable
        The function, as ctypes calls it.
    error : BaseException or None
        The first exception that the density raised.
    """

    def __init__(self, runner: Runner, arguments: Arguments) -> None:
        super().__init__(runner, arguments)
        self.error: BaseException | None = None
        self.address: int = _logp.address
        self._publish(Kind.JACOBIAN)

    @property
    def ctypes(self) -> Any:
        function: Any = _LOGP(self.address)
        function.owner = self
        return function

    def _failed(self, error: BaseException, caller: int) -> None:
        with self._lock.here():
            self.error = error if self.error is None else self.error

    def __reduce__(self) -> Any:
        raise TypeError("A C function cannot be pickled. Pickle its wrapper, and ask that again.")
