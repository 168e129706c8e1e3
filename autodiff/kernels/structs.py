"""The records that Python fills in and kernels read. Every field is a 64-bit integer."""

from typing import Any, NamedTuple

import numpy as np

from autodiff.native.memory import record_viewer


def dtype_of(record: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in record._fields], align=True)


def field_offset(record: Any, name: str) -> int:
    """The place of a field, in bytes."""
    return 8 * record._fields.index(name)


class Library(NamedTuple):
    """The addresses of the kernels and foreign functions that a tape needs; 0 for the others."""

    evaluate: int
    seed: int
    push: int
    harvest: int
    multiply: int
    solve: int
    cholesky_tangent: int
    cholesky: int
    lu: int
    spectrum: int
    argsort: int
    special: int  # by opcode, the loop and the data of SciPy's ufunc
    lapack: int


class ProgramRecord(NamedTuple):
    """A tape as kernels see it. Only the last three fields ever change, and atomically."""

    library: int
    code: int
    views: int
    value_count: int  # instructions before the linear program
    total_count: int
    # A frame holds the address of each block, the work block, the partials, and a byte for each
    # slot that tells whether it has any partials yet.
    blocks: int
    block_count: int
    live_count: int
    size: int
    work_offset: int
    tangent_offset: int
    flag_offset: int
    frame_bytes: int
    # Where the inputs and the results are among the work slots.
    input_count: int = 0
    value_at: int = 0
    value_size: int = 0
    product_at: int = 0  # a gradient, or another product with a derivative
    product_size: int = 0
    second_product_at: int = 0
    second_product_size: int = 0
    # The dual-number sweeps.
    chunk: int = 0  # directions in one sweep
    width: int = 0  # doubles that each slot has for them
    tangent_size: int = 0
    seeds: int = 0
    seed_count: int = 0
    seed_stride: int = 0  # in the resulting matrix
    slopes: int = 0
    slope_count: int = 0
    slope_stride: int = 0
    order: int = 0  # which result that matrix is
    patience: int = 0  # what a caller must have, to run this in one piece
    detour_guard: int = -1  # the instruction whose failure means a detour, and not another path
    guards_before: int = 0  # the address of a 32-bit count for each instruction
    budget: int = 0  # interpreted runs to go; hot at 1, until Python takes it to 0, which is never
    machine: int = 0  # specialised code for the value instructions, or 0
    machine_push: int = 0  # and for the linear program


class PlanRecord(NamedTuple):
    """The programs for all known paths. Two lists of `length` integers follow this record.

    The first has their addresses, in the order of a walk through the tree of decisions. The second
    tells how many decisions each shares with the one before.
    """

    length: int
    frame_bytes: int
    latest: int  # the program that last succeeded; a hint, which changes atomically


class WorkspaceRecord(NamedTuple):
    owner: int  # 0 while it is free
    frame: int
    frame_bytes: int


class Request(NamedTuple):
    """The addresses for one replay."""

    x: int
    live: int  # a list of the live blocks' addresses, or 0 for those of the recording
    direction: int
    value: int
    first: int  # derivative
    second: int
    workspace: int  # or 0, for a frame on the heap
    patience: int


REQUEST_FIELDS = len(Request._fields)

# Levels of patience. A caller without enough takes the program in steps, from Python.
QUICK, LONG, CALLS_PYTHON = 0, 1, 2

# How a replay ends. The last two are added to a multiple of STATUSES, which tells the program.
DONE, UNKNOWN_PATH, BUSY, NO_MEMORY, FRAME_TOO_SMALL, HOT, TAKE_STEPS = range(7)
STATUSES = 8

library_at = record_viewer(dtype_of(Library))
program_at = record_viewer(dtype_of(ProgramRecord))
plan_at = record_viewer(dtype_of(PlanRecord))
workspace_at = record_viewer(dtype_of(WorkspaceRecord))
request_at = record_viewer(dtype_of(Request))
