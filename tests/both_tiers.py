"""Runs a program as a config would, before and after it is compiled."""

import numpy as np

from autodiff.kernels.program import Program, ProgramTable
from autodiff.kernels.replay import replay
from autodiff.kernels.stepping import invoke, new_frame
from autodiff.kernels.structs import DONE, SHORT, ReplayRequest, WorkspaceStruct
from autodiff.native.memory import Words, address_in_memory
from autodiff.specialise import tiers

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, 1e308, -745.0, 0.3, 2.5, -7.25]


def bits(results):
    """As bytes, but with one NaN for all."""
    return [np.where(np.isnan(one), np.nan, one).tobytes() for one in results]


def replayed(program, x, sizes):
    """The results of one call, in a frame that is full of rubbish."""
    frame, results = new_frame(program.struct.frame_bytes), [np.empty(size) for size in sizes]
    frame[:] = 12345.678
    table, direction = ProgramTable([program]), np.cos(np.arange(100.0))
    workspace = Words(WorkspaceStruct(0, address_in_memory(frame), frame.nbytes))
    places = [*map(address_in_memory, (direction, *results)), 0, 0][:4]
    request = Words(ReplayRequest(address_in_memory(x), 0, *places, workspace.address, SHORT, 0))
    status = invoke(replay, 1e9, table.address, request.address)
    return results if status == DONE else [np.array(float(status))]


def assert_same_in_machine_code(derived, points, sizes):
    program = Program(derived)
    expected = [bits(replayed(program, x, sizes)) for x in points]
    for _ in ("without the test for zero times infinity", "with it"):
        tiers.specialise(program)
        program.words[program.struct._fields.index("budget")] = 0
        assert program.is_specialised
        assert [bits(replayed(program, x, sizes)) for x in points] == expected


def with_edges(random, x, count):
    """Copies of `x` with more and more zeros, infinities and the like."""
    shares = np.linspace(0, 1, count)[:, None] ** 3
    shape = count, len(x)
    return np.where(random.random(shape) < shares, random.choice(EDGES, shape), x)
