"""How machine code that is not ours calls a scalar function: a sampler's, or the user's own.

It replays the plans that are published here, and calls back into Python if they do not serve.
"""

import ctypes
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.configs.arguments import Arguments
from autodiff.configs.binding import run_on_own_args
from autodiff.configs.plans import Plan
from autodiff.configs.runner import Call, Runner
from autodiff.kernels.matrix import DOUBLE, fill
from autodiff.kernels.replay import exchange, replay
from autodiff.kernels.shortcuts import new_request
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import DONE, LONG, UNKNOWN_PATH, dtype_of, field_offset, request_at
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import (
    Words,
    address_in_memory,
    aligned_doubles,
    atomic_add,
    atomic_load,
    c_function,
    call,
    doubles_at,
    integers_at,
    put,
    scratch,
    struct_viewer,
)
from autodiff.parallel.locks import ProcessLock
from autodiff.pipeline.derive import Kind
from autodiff.pipeline.inputs import size_of
from autodiff.tracing.refusal import refuse

_FALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 8)
#: A call counts itself as a reader of the plans, so that an old one is kept while it is in use.
#: Any counter is right. There are many, far apart, so that threads seldom write to the same one.
_COUNTER_BITS, _APART = 7, 128
_COUNTERS = range(_APART, _APART * (1 + 2**_COUNTER_BITS), _APART)
_SCRAMBLE = 0x61C8864680B583EB  # 2**64 over the golden ratio squared, for Fibonacci hashing


class _Entrance(NamedTuple):
    """What an entry point's `data` points to. The counters of readers come after it."""

    dimension: int
    replay: int
    fallback: int
    workspace: int
    live: int
    rejected: int = 0  # the address of a count of the calls that the failing plan has answered
    # The addresses of plans, or 0 where there is none yet. They change, atomically.
    value_plan: int = 0
    gradient_plan: int = 0
    failing_plan: int = 0  # of the paths that end in an error, and stand for -inf


_entrance_at = struct_viewer(dtype_of(_Entrance))
_VALUE, _GRADIENT, _FAILING = (
    field_offset(_Entrance, f"{name}_plan") for name in ("value", "gradient", "failing")
)
_take_gil = c_function("PyGILState_Ensure", types.int32)
_release_gil = c_function("PyGILState_Release")
_fetch_exception, _restore_exception = c_function("PyErr_Fetch"), c_function("PyErr_Restore")
_new_exception = scratch(3 * DOUBLE)


@helper
def _counter_for(address: int, stack: int) -> int:
    """The calls of one thread tend to have one place on the stack, and those of another not."""
    choice = ((stack >> 12) * _SCRAMBLE >> (64 - _COUNTER_BITS)) & (2**_COUNTER_BITS - 1)
    return address + _APART * (1 + choice)


@helper
def serve(n: int, x: int, gradient: int, value: int, address: int, caller: int) -> bool:
    """Write the value, and the gradient unless its address is 0. Tells whether that succeeded.

    `caller` is handed to `EntryPoint._failed`.
    """
    entrance, place = _entrance_at(address), new_request()
    request, status = request_at(place), UNKNOWN_PATH
    request.x, request.value, request.first, request.live = x, value, gradient, entrance.live
    request.direction = request.second = request.progress = 0
    request.workspace, request.longest = entrance.workspace, LONG
    counter = 0 if entrance.workspace else _counter_for(address, place)
    if counter:
        atomic_add(counter, 1)
    plan = atomic_load(address + (_GRADIENT if gradient else _VALUE))
    if plan and n == entrance.dimension:
        status = call(entrance.replay, plan, place)
    failing = atomic_load(address + _FAILING)
    if status == UNKNOWN_PATH and failing and n == entrance.dimension:
        request.value = request.first = request.workspace = 0
        plan, status = failing, call(entrance.replay, failing, place)
        if status == DONE:
            put(value, -math.inf)
            fill(gradient, n if gradient else 0, 0.0)
            atomic_add(entrance.rejected, 1)
    is_served = status == DONE
    if not is_served:
        # A prange loop may leave an exception set when it goes on, and Python cannot run with one.
        state, pending = _take_gil(), _new_exception()
        _fetch_exception(pending, pending + DOUBLE, pending + 2 * DOUBLE)
        answer = call(entrance.fallback, n, x, gradient, value, plan, status, counter, caller)
        parts, is_served = integers_at(pending), answer == 1
        _restore_exception(parts[0], parts[1], parts[2])
        _release_gil(state)
    if counter:
        atomic_add(counter, -1)
    return is_served


@c_kernel(types.int64(types.int64, types.int64))
def _has_other_readers(address: int, own: int) -> int:
    """Whether any call is counted, besides the one that has added to the counter `own`."""
    found = False
    for k in range(2**_COUNTER_BITS):
        counter = address + _APART * (1 + k)
        found |= atomic_load(counter) != (counter == own)
    return found


class EntryPoint:
    """Its `data` is the `address` for `serve`. It is thread-safe unless the runner has a workspace.

    A subclass says what becomes of an exception.
    """

    def __init__(self, runner: Runner, arguments: Arguments, rejected: int = 0) -> None:
        if arguments.is_traced:
            refuse(
                "Machine code cannot be given args that are being differentiated.",
                "Call the wrapper's own methods here.",
            )
        self._runner, self._arguments, self._lock = runner, arguments, ProcessLock()
        self._plans: dict[int, Plan] = {}  # all that a call may be using, by their addresses
        fallback = weakref.WeakMethod(self._fall_back)  # so that no cycle keeps the tapes alive
        self._callback: Any = _FALLBACK(lambda *args: fallback()(*args))  # type: ignore[misc]
        self._live = Words(map(address_in_memory, arguments.blocks))
        self.dimension = size_of(runner.store.form)
        fields = _Entrance(
            self.dimension, replay.address, ctypes.cast(self._callback, ctypes.c_void_p).value or 0,
            runner.workspace.address if runner.workspace else 0, self._live.address, rejected,
        )  # fmt: skip
        self._words = aligned_doubles(_COUNTERS.stop // DOUBLE).view(np.int64)
        self._words[:], self._words[: len(fields)] = 0, fields
        self.data: int = address_in_memory(self._words)

    def _failed(self, error: BaseException, caller: int) -> None:
        """A call has raised this, and is about to report that it did not succeed."""
        raise NotImplementedError

    def _evaluate(self, kind: Kind, x: np.ndarray) -> Any:
        """The value, and the gradient if `kind` asks for it."""
        return run_on_own_args(self._runner, Call(kind, x, self._arguments)).results

    def _failing_plan(self) -> Plan | None:
        """The paths on which the value is to be -inf."""
        return None

    def _publish(self, kind: Kind, counter: int = 0) -> None:
        """Point the kernel at the newest plans, and drop older ones if no call can use them."""
        plans = self._runner.store.plans(self._arguments.form, kind)
        newest = {
            _VALUE if kind is Kind.VALUE else _GRADIENT: plans[0] if plans else None,
            _FAILING: self._failing_plan(),
        }
        with self._lock.here():
            for place, plan in newest.items():
                if plan is not None and plan.address != self._published(place):
                    self._plans[plan.address] = plan
                    invoke(exchange, 0, self.data + place, self._published(place), plan.address)
            # This call has finished with the old plans, and later ones see the new.
            current = set(map(self._published, (_VALUE, _GRADIENT, _FAILING))) - {0}
            has_old = len(self._plans) > len(current)
            if has_old and not invoke(_has_other_readers, 0, self.data, counter):
                self._plans = {address: self._plans[address] for address in current}

    def _published(self, place: int) -> int:
        return self._words.item(place // DOUBLE)

    def _fall_back(
        self,
        n: int,
        x: int,
        gradient: int,
        value: int,
        plan: int,
        status: int,
        counter: int,
        caller: int,
    ) -> int:
        """Serve a call in Python, and return 1 for success.

        Failure is 0, because that is what the kernel gets if Ctrl-C escapes from the callback.
        """
        try:
            if n != self.dimension:
                raise ValueError(f"expected {self.dimension} coordinates, received {n}")
            if plan:
                self._runner.attend(status, self._plans[plan])
            kind = Kind.JACOBIAN if gradient else Kind.VALUE
            results = self._evaluate(kind, doubles_at(x, n))
            doubles_at(value, 1)[:] = results[0]
            if gradient:
                doubles_at(gradient, n)[:] = results[1]
            self._publish(kind, counter)
        except BaseException as error:
            doubles_at(value, 1)[0] = math.nan
            self._failed(error, caller)
            return 0
        return 1
