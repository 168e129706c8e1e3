"""A log density as a C function, for samplers that run their own native threads."""

import ctypes
import math
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.configs.path_store import PathStore
from autodiff.configs.plans import Plan
from autodiff.configs.runner import Call, Runner
from autodiff.configs.workspace import Workspace
from autodiff.kernels.replay import exchange, replay
from autodiff.kernels.shortcuts import new_request
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import DONE, LONG, UNKNOWN_PATH, dtype_of, field_offset, request_at
from autodiff.native.compile import c_kernel
from autodiff.native.memory import (
    address_in_memory,
    atomic_add,
    atomic_load,
    call,
    doubles_at,
    struct_viewer,
)
from autodiff.pipeline.derive import Kind
from autodiff.pipeline.inputs import size_of

_LOGP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, *[ctypes.c_void_p] * 4)
_FALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)


class _Data(NamedTuple):
    """What `data` points to. The last two fields change, atomically."""

    dimension: int
    replay: int
    fallback: int
    workspace: int
    plan: int  # the address of the plan to replay, or 0 before anything is recorded
    readers: int  # threads that may be using a plan, so that an old one must be kept


_data_at = struct_viewer(dtype_of(_Data))
_PLAN, _READERS = field_offset(_Data, "plan"), field_offset(_Data, "readers")


@c_kernel(types.int32(*[types.int64] * 5))
def _logp(n: int, x: int, gradient: int, value: int, address: int) -> int:
    """Replay the published plan, and call back into Python if that does not give the result."""
    data, place = _data_at(address), new_request()
    request, status = request_at(place), UNKNOWN_PATH
    request.x, request.value, request.first = x, value, gradient
    request.live = request.direction = request.second = request.progress = 0
    request.workspace, request.longest = data.workspace, LONG
    shared = not data.workspace
    if shared:
        atomic_add(address + _READERS, 1)
    plan = atomic_load(address + _PLAN)
    if plan and n == data.dimension:
        status = call(data.replay, plan, place)
    failed = status != DONE and call(data.fallback, n, x, gradient, value, plan, status) != 1
    if shared:
        atomic_add(address + _READERS, -1)
    return failed


class CFunction:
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

    def __init__(self, store: PathStore, *, preallocate: bool) -> None:
        self.error: BaseException | None = None
        self._runner = Runner(store, Workspace() if preallocate else None)
        self._lock = threading.Lock()
        self._plans: list[Plan] = []  # the published one is last
        fallback = weakref.WeakMethod(self._fall_back)  # so that no cycle keeps the tapes alive
        self._callback: Any = _FALLBACK(lambda *args: fallback()(*args))  # type: ignore[misc]
        self._dimension, workspace = size_of(store.form), self._runner.workspace
        entry = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        fields = _Data(
            self._dimension, replay.address, entry, workspace.address if workspace else 0, 0, 0
        )
        self._words = np.array(fields)
        self.address: int = _logp.address
        self.data: int = address_in_memory(self._words)
        self._publish()

    @property
    def ctypes(self) -> Any:
        function: Any = _LOGP(self.address)
        function.owner = self
        return function

    def _publish(self) -> None:
        """Point the C function at the newest plan, and drop older ones if no call can use them."""
        store = self._runner.store
        for plan in store.plans(store.arguments.form, Kind.JACOBIAN):
            with self._lock:
                current = self._plans[-1] if self._plans else None
                if plan is not current:
                    self._plans.append(plan)
                    invoke(
                        exchange,
                        0,
                        self.data + _PLAN,
                        current.address if current else 0,
                        plan.address,
                    )
                # Exchanging a count for itself tests it atomically. A single reader is this very
                # call, which has finished with the old plans, and later calls see the new one.
                if any(invoke(exchange, 0, self.data + _READERS, count, count) for count in (0, 1)):
                    del self._plans[:-1]

    def _fall_back(self, n: int, x: int, gradient: int, value: int, plan: int, status: int) -> int:
        """Serve a call in Python, and return 1 for success.

        Failure is 0, because that is what the caller gets if Ctrl-C escapes from the callback.
        """
        try:
            if n != self._dimension:
                raise ValueError(f"expected {self._dimension} coordinates, received {n}")
            with self._lock:
                used = [known for known in self._plans if known.address == plan]
            for known in used:
                self._runner.attend(status, known)
            arguments = self._runner.store.arguments
            results, _ = self._runner.run(Call(Kind.JACOBIAN, doubles_at(x, n), arguments))
            doubles_at(value, 1)[:], doubles_at(gradient, n)[:] = results
            self._publish()
        except BaseException as error:
            doubles_at(value, 1)[0] = math.nan
            with self._lock:
                self.error = error if self.error is None else self.error
            return 0
        return 1

    def __reduce__(self) -> Any:
        raise TypeError("A C function cannot be pickled. Pickle its wrapper, and ask that again.")
