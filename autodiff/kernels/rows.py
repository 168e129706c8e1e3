"""The loop of a batch. Workers claim rows from one counter, without coming back to Python."""

from typing import NamedTuple

from numba import types

from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.records import (
    DONE,
    NO_MEMORY,
    REQUEST_FIELDS,
    UNKNOWN_PATH,
    WorkspaceRecord,
    dtype_of,
    offset_of,
    plan_at,
    request_at,
    workspace_at,
)
from autodiff.kernels.shortcuts import new_request
from autodiff.native.compile import c_kernel, helper
from autodiff.native.memory import (
    ALIGNMENT,
    allocate,
    atomic_add,
    atomic_load,
    call,
    integers_at,
    record_viewer,
    release,
    scratch,
)


class RowsRecord(NamedTuple):
    """What the workers share. Two `Request`s follow: that of row 0, and its change per row."""

    replay: int
    total: int
    workers: int
    grain: int  # the fewest rows in a claim
    turn: int  # rows after which Python gets a chance to see Ctrl-C
    next_row: int  # these two change, atomically
    finished: int


class Claim(NamedTuple):
    """One worker's rows. Those from `start` to `row` are done."""

    start: int = 0
    row: int = 0
    stop: int = 0


#: A status besides those of a replay: the turn is over, but rows remain.
PAUSED = -1
NEXT_ROW = offset_of(RowsRecord, "next_row")
_FINISHED, _REQUESTS = offset_of(RowsRecord, "finished"), DOUBLE * len(RowsRecord._fields)
_rows_at, _claim_at = record_viewer(dtype_of(RowsRecord)), record_viewer(dtype_of(Claim))
_new_workspace = scratch(DOUBLE * len(WorkspaceRecord._fields))
_SPINS = 100_000  # for about as long as waking from sleep would take


@helper
def _take_turn(shared: int, plan: int, mine: int, workspace: int) -> int:
    rows, claim, request = _rows_at(shared), _claim_at(mine), new_request()
    requests = integers_at(shared + _REQUESTS)
    allowance = rows.turn
    while allowance > 0:
        while claim.row < claim.stop:
            for k in range(REQUEST_FIELDS):
                integers_at(request)[k] = requests[k] + claim.row * requests[REQUEST_FIELDS + k]
            request_at(request).workspace = workspace
            status = call(rows.replay, plan, request) if plan else UNKNOWN_PATH
            if status != DONE:
                return status
            claim.row += 1
        atomic_add(shared + _FINISHED, claim.stop - claim.start)
        allowance -= claim.stop - claim.start
        # Each claim moves cache lines between cores, so they are large at first and then shrink.
        share = (rows.total - atomic_load(shared + NEXT_ROW)) // (2 * rows.workers)
        size = max(min(share, rows.turn), rows.grain)
        claim.start = claim.row = min(atomic_add(shared + NEXT_ROW, size), rows.total)
        claim.stop = min(claim.start + size, rows.total)
        if claim.start == claim.stop:
            return DONE
    return PAUSED


@c_kernel(types.int64(*[types.int64] * 3))
def replay_rows(shared: int, plan: int, mine: int) -> int:
    """Do rows in a workspace of this worker's own, until none is left or one needs Python."""
    size, place = plan_at(plan).frame_bytes if plan else ALIGNMENT, _new_workspace()
    workspace, memory = workspace_at(place), allocate(size)
    workspace.owner, workspace.frame_bytes = 0, size
    workspace.frame = (memory + ALIGNMENT - 1) & -ALIGNMENT
    status = _take_turn(shared, plan, mine, place) if memory else NO_MEMORY
    release(memory)
    return status


@c_kernel(types.int64(types.int64))
def finishes_soon(shared: int) -> int:
    """Whether every row is done, after a moment's wait for the other workers' last claims."""
    for _ in range(_SPINS):
        if atomic_load(shared + _FINISHED) == _rows_at(shared).total:
            return 1
    return 0
