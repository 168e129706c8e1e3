"""A log density as a C function, for samplers that run their own native threads."""

import ctypes
import functools
from typing import Any

import numpy as np
from numba import types

from autodiff.configs.arguments import Arguments
from autodiff.configs.entry_point import EntryPoint, serve
from autodiff.configs.plans import Plan
from autodiff.configs.runner import Runner
from autodiff.logdensity.rejection import Rejections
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

    def __init__(self, runner: Runner, arguments: Arguments, policy: Rejections | None) -> None:
        super().__init__(runner, arguments, policy.address if policy else 0)
        self._policy = policy
        self.error: BaseException | None = None
        self.address: int = _logp.address
        self._publish(Kind.JACOBIAN)

    @property
    def ctypes(self) -> Any:
        function: Any = _LOGP(self.address)
        function.owner = self
        return function

    def _evaluate(self, kind: Kind, x: np.ndarray) -> Any:
        density = functools.partial(super()._evaluate, kind)
        return self._policy.evaluate(density, x) if self._policy else density(x)

    def _failing_plan(self) -> Plan | None:
        # The first rejection is left to Python, which notes its line.
        if self._policy is None or self._policy.error is None:
            return None
        return self._runner.store.failures.plan(self._arguments.form)

    def _failed(self, error: BaseException, caller: int) -> None:
        with self._lock.here():
            self.error = error if self.error is None else self.error

    def __reduce__(self) -> Any:
        raise TypeError("A C function cannot be pickled. Pickle its wrapper, and ask that again.")
