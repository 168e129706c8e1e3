"""Calls SciPy's ufunc loops so that they leave no Python exception behind.

Under ``scipy.special.errstate``, a loop reports a pole or an underflow by setting an exception on
its thread, and goes on. A tape also evaluates derivatives and the unused side of a ``where``, so
such a report says nothing about the user's function. The NaN or infinity in the result remains.

Some private ufuncs raise OverflowError whatever the state, and leave a zero for the result. Those
are called for one element at a time, so that the zero can be replaced by NaN.
"""

import functools
import math
from typing import NamedTuple

from numba import types

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.structs import dtype_of
from autodiff.native.compile import c_kernel, kernel
from autodiff.native.memory import (
    Words,
    atomic_load,
    c_function,
    call_void,
    integers_at,
    put,
    struct_viewer,
)


class _Loop(NamedTuple):
    function: int
    data: int
    exception_offset: int  # in a thread's state
    interrupt: int  # the class KeyboardInterrupt
    failure: int  # a class such as OverflowError
    result: int  # the operand that such a failure makes NaN, or 0 for none


_loop_at = struct_viewer(dtype_of(_Loop))
_loops: list[Words] = []  # kept for as long as kernels may run
_SEARCHED_WORDS = 24  # of a thread's state, which is longer than that in every Python

_thread_state = c_function("PyGILState_GetThisThreadState", types.int64)
_take_gil = c_function("PyGILState_Ensure", types.int32)
_release_gil = c_function("PyGILState_Release")
_exception_is = c_function("PyErr_GivenExceptionMatches", types.int32)
_pending_exception = c_function("PyErr_Occurred", types.int64)
_clear_exception, _press_ctrl_c = c_function("PyErr_Clear"), c_function("PyErr_SetInterrupt")
_set_exception = c_function("PyErr_BadArgument", types.int32)


@kernel(types.int64())
def _exception_offset() -> int:
    """Where a thread's state has a word that is zero unless an exception is set, or else -1.

    Python's own test needs the GIL, which is too dear to take after every loop.
    """
    for offset in range(0, DOUBLE * _SEARCHED_WORDS, DOUBLE):
        _set_exception()
        with_one = atomic_load(_thread_state() + offset)
        _clear_exception()
        if with_one and not atomic_load(_thread_state() + offset):
            return offset
    return -1


@c_kernel(types.void(*[types.int64] * 4))
def _run_quietly(pointers: int, length: int, steps: int, address: int) -> None:
    loop = _loop_at(address)
    result = integers_at(pointers)[loop.result]  # which the loop may advance
    call_void(loop.function, pointers, length, steps, loop.data)
    state = _thread_state()  # 0 on a thread that Python does not know, which keeps no exception
    if state and atomic_load(state + loop.exception_offset):
        gil = _take_gil()
        # Showing a warning runs Python code, in which Ctrl-C may land.
        if _exception_is(_pending_exception(), loop.interrupt):
            _press_ctrl_c()
        if loop.result and _exception_is(_pending_exception(), loop.failure):
            put(result, math.nan)
        _clear_exception()
        _release_gil(gil)


@functools.cache
def _checked_offset() -> int:
    if (offset := _exception_offset()) < 0:
        raise RuntimeError("cannot read the state of a thread in this Python")
    return offset


def quiet_loop(function: int, data: int, result: int, failure: type) -> tuple[int, int]:
    """The function and the data of a ufunc loop that does what the given one does, quietly.

    Unless `result` is 0, the first element of that operand is made NaN if the loop sets `failure`.
    """
    classes = id(KeyboardInterrupt), id(failure)
    _loops.append(loop := Words(_Loop(function, data, _checked_offset(), *classes, result)))
    return _run_quietly.address, loop.address
