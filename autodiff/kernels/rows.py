"""The loop of a batch, in which workers claim rows and wait for more without the GIL.

Each worker starts on a stretch of its own, and then helps with the others' stretches. So from one
batch to the next most rows stay with one core, and so does the counter that it claims them from.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.kernels.frames import borrow, give_back
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.replay import search
from autodiff.kernels.shortcuts import new_request
from autodiff.kernels.structs import (
    DONE,
    REQUEST_FIELDS,
    SHORT,
    UNKNOWN_PATH,
    dtype_of,
    field_offset,
    request_at,
)
from autodiff.native.clock import nanoseconds
from autodiff.native.compile import c_kernel, helper, kernel
from autodiff.native.memory import (
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_store,
    call,
    integers_at,
    pause,
    struct_viewer,
)


class RowsStruct(NamedTuple):
    """What the workers share. Two requests follow: that of row 0, and its change per row.

    After them come zeroed cache lines: one for each stretch, which counts its claimed rows.
    """

    plan: int  # as it was at the start
    total: int
    stretches: int
    grain: int  # rows in a claim
    turn: int  # rows after which Python gets a chance to see Ctrl-C
    stopped: int  # these two change, atomically
    finished: int


class Worker(NamedTuple):
    """One worker's place in a batch."""

    home: int  # the stretch that it starts on
    emptied: int = 0  # stretches
    row: int = 0  # the rest of its claim
    stop: int = 0
    claimed: int = 0  # rows, which count as finished when it runs out of others
    batch: int = 0  # a helper's: the address of a RowsStruct, or one of the two states below
    dismissed: int = 0  # whether it should wait for no other batch


#: A helper that has no batch. Only a waiting one can be given another, by an atomic exchange.
WAITING, GONE = -1, -2
#: A status besides those of a replay: the turn is over, but rows remain.
PAUSED = -1
STOPPED = field_offset(RowsStruct, "stopped")
BATCH, DISMISSED = field_offset(Worker, "batch"), field_offset(Worker, "dismissed")
_FINISHED, _START = field_offset(RowsStruct, "finished"), DOUBLE * len(RowsStruct._fields)
_STEP = _START + DOUBLE * REQUEST_FIELDS
_SPACING = 128  # bytes between counters, since processors fetch cache lines in pairs
_COUNTERS = _STEP + DOUBLE * REQUEST_FIELDS + _SPACING
# Rough nanoseconds: in one claim of rows, and between two looks for Ctrl-C.
_CLAIM_COST, _TURN_COST = 1e4, 3e7
_rows_at, _worker_at = struct_viewer(dtype_of(RowsStruct)), struct_viewer(dtype_of(Worker))


def new_struct(stretches: int) -> np.ndarray:
    """Zeroed memory for `lay_out`."""
    return np.zeros(_COUNTERS + _SPACING * (stretches + 1), np.uint8)


_WORD, _ROWS = types.int64, types.float64[:, ::1]
_POINTS = types.Array(types.float64, 2, "C", readonly=True)


@kernel(_WORD(types.uint8[::1], *[_WORD] * 3, types.float64, _POINTS, *[_ROWS] * 3))
def lay_out(
    record: np.ndarray,
    plan: int,
    live: int,
    stretches: int,
    row_cost: float,
    x: np.ndarray,
    value: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> int:
    """Fill in a `new_struct` and return its address. Results that are not wanted are empty."""
    shared: Any = np.int64(record.ctypes.data)
    rows, start, step = _rows_at(shared), request_at(shared + _START), request_at(shared + _STEP)
    rows.plan, rows.total, rows.stretches = plan, len(x), stretches
    rows.grain, rows.turn = 1 + int(_CLAIM_COST / row_cost), 1 + int(_TURN_COST / row_cost)
    start.live, start.longest = live, SHORT
    start.x, step.x = x.ctypes.data, DOUBLE * x.shape[1]
    start.value, step.value = value.ctypes.data, DOUBLE * value.shape[1]
    start.first, step.first = first.ctypes.data, DOUBLE * first.shape[1]
    start.second, step.second = second.ctypes.data, DOUBLE * second.shape[1]
    return shared


@helper
def _claim(shared: int, worker: Any) -> bool:
    """Give the worker more rows, unless none is left."""
    rows = _rows_at(shared)
    while worker.emptied < rows.stretches and not atomic_load(shared + STOPPED):
        stretch = (worker.home + worker.emptied) % rows.stretches
        start = rows.total * stretch // rows.stretches
        end = rows.total * (stretch + 1) // rows.stretches
        start += atomic_add(shared + _COUNTERS + _SPACING * stretch, rows.grain)
        if start < end:
            worker.row, worker.stop = start, min(start + rows.grain, end)
            worker.claimed += worker.stop - start
            return True
        worker.emptied += 1
    return False


@helper
def _take_turn(shared: int, plan: int, worker: Any, frame: int) -> int:
    requests, request = integers_at(shared + _START), new_request()
    allowance = _rows_at(shared).turn
    while worker.row < worker.stop or _claim(shared, worker):
        if allowance <= 0:
            return PAUSED
        allowance -= worker.stop - worker.row
        for row in range(worker.row, worker.stop):
            for k in range(REQUEST_FIELDS):
                integers_at(request)[k] = requests[k] + row * requests[REQUEST_FIELDS + k]
            status = search(plan, frame, request_at(request)) if plan else UNKNOWN_PATH
            if status != DONE:
                worker.row = row
                return status
        worker.row = worker.stop
    atomic_add(shared + _FINISHED, worker.claimed)
    worker.emptied = worker.claimed = 0
    return DONE


@c_kernel(types.int64(*[types.int64] * 3))
def replay_rows(shared: int, plan: int, worker: int) -> int:
    """Do rows in a frame of this worker's own, until none is left or one needs Python."""
    if not plan:
        return _take_turn(shared, plan, _worker_at(worker), 0)
    loan = borrow(plan, 0)
    status = loan.status
    if status == DONE:
        status = _take_turn(shared, plan, _worker_at(worker), loan.frame)
    give_back(loan)
    return status


@c_kernel(types.int64(*[types.int64] * 4))
def assist(do_rows: int, worker: int, backlog: int, wait: int) -> int:
    """Help with one batch after another, until one needs Python or none comes within `wait` ns.

    `do_rows` is `replay_rows`. The word at `backlog` tells whether the pool has other work.
    """
    while True:
        shared = atomic_load(worker + BATCH)
        status = call(do_rows, shared, _rows_at(shared).plan, worker)
        if status != DONE or atomic_load(backlog):
            return status
        atomic_store(worker + BATCH, WAITING)
        deadline = nanoseconds() + wait
        while nanoseconds() < deadline:
            leaves = atomic_load(backlog) or atomic_load(worker + DISMISSED)
            if leaves or atomic_load(worker + BATCH) != WAITING:
                break
            pause()
        if atomic_replace(worker + BATCH, WAITING, GONE):
            return DONE


@c_kernel(types.int64(types.int64, types.int64))
def finishes_within(shared: int, wait: int) -> int:
    """Whether every row is done, after up to `wait` nanoseconds for the others' last claims."""
    deadline = nanoseconds() + wait
    while atomic_load(shared + _FINISHED) != _rows_at(shared).total:
        if nanoseconds() >= deadline:
            return 0
        pause()
    return 1
