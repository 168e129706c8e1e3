"""Holds LAPACK to one thread during a call from a kernel, since its bits depend on their number.

OpenBLAS has one count for the whole process. So kernels and `autodiff.parallel.blas` enter their
holds in one record, and the count is put back when neither has any left.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import types

from autodiff.kernels.structs import dtype_of
from autodiff.native.compile import helper, kernel
from autodiff.native.memory import (
    address_in_memory,
    atomic_replace,
    atomic_store,
    call_int,
    call_void,
    pause,
    struct_viewer,
)
from autodiff.parallel.blas import Switch, share_lapack_count


class _Holds(NamedTuple):
    lock: int = 0  # 1 while a thread reads or changes the other fields
    kernels: int = 0  # how many are inside a call of LAPACK
    python: int = 0  # whether Python holds the count too
    original: int = 0  # the count to put back, or 0
    get_threads: int = 0  # C functions, or 0 if this LAPACK has no count that kernels can set
    set_threads: int = 0


_holds_at = struct_viewer(dtype_of(_Holds))
_record = np.array(_Holds(), np.int64)
_ADDRESS, _UNCHANGED = address_in_memory(_record), -1


@helper
def _change(address: int, kernels: int, python: int) -> None:
    holds = _holds_at(address)
    while not atomic_replace(address, 0, 1):
        pause()
    holds.kernels += kernels
    if python != _UNCHANGED:
        holds.python = python
    threads = call_int(holds.get_threads)
    if holds.kernels or holds.python:
        if threads != 1:
            holds.original = threads
            call_void(holds.set_threads, np.int32(1))
    elif holds.original:
        if threads == 1:  # Any other count was set by somebody else meanwhile, and stays.
            call_void(holds.set_threads, np.int32(holds.original))
        holds.original = 0
    atomic_store(address, 0)


@helper
def add_holds(address: int, count: int) -> None:
    """Begin a kernel's hold with a `count` of 1, and end it with -1. With 0, do nothing."""
    if count and _holds_at(address).set_threads:
        _change(address, count, _UNCHANGED)


@kernel(types.void(types.int64, types.int64))
def _hold_for_python(address: int, held: int) -> None:
    _change(address, 0, held)


def _make_switch(get_threads: int, set_threads: int) -> Switch:
    _record[-2:] = get_threads, set_threads
    return functools.partial(_hold_for_python.compiled, _ADDRESS)


def holds_address() -> int:
    """The argument for `add_holds`. SciPy's LAPACK must have been loaded."""
    _hold_for_python.compiled  # noqa: B018 (it must not be compiled under the limit's lock)
    share_lapack_count(_make_switch, _forget_other_threads)
    return _ADDRESS


def _forget_other_threads() -> None:
    """The kernels that were running stayed in the parent of a fork, and so did the lock's owner."""
    _record[:2] = 0
