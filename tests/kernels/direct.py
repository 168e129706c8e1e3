"""Calls an operation's kernel directly, so that any strides can be chosen."""

import ctypes

import numpy as np

LAYOUTS = ["rows", "columns", "spaced", "backwards"]
MARGIN = 12345.0


def stored(matrix, layout, padding=0):
    """A copy in that layout, in memory that is otherwise full of `MARGIN`."""
    if layout == "columns":
        return stored(matrix.T, "rows", padding).T
    step = {"rows": 1, "spaced": 2, "backwards": -1}[layout]
    rows, columns = matrix.shape
    memory = np.full((abs(step) * rows + 2, abs(step) * columns + 1 + padding), MARGIN)
    view = memory[1:-1][::step, ::step][:, :columns]
    view[...] = matrix
    return view


def run(kernel, out, a, b, layouts, flags=0, padding=0, lapack=0):
    """What `out` becomes, on copies of the operands. Nothing around it may be written."""
    out, a, b = map(stored, (out, a, b), layouts, [padding] * 3)
    words = [np.array([one.ctypes.data, *one.shape, *one.strides]) for one in (out, a, b, b)]
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(kernel.address)
    function(lapack, flags, *(one.ctypes.data for one in words))
    assert np.sum(out.base != MARGIN) == out.size
    return out
