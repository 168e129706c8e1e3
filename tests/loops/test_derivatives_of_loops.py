"""Every derivative of a loop is that of its turns written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_programs import loop_tapes
from random_programs import assert_near

from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.loops.simplifying import simplify
from autodiff.loops.unrolling import unrolled
from autodiff.pipeline.derive import Kind, Options, as_it_is, derive, result_sizes

fewer = settings(max_examples=settings().max_examples // 3)
options = st.sampled_from(
    [Options(), Options("reverse"), Options("forward"), Options("forward", 2)]
)
tidiness = st.sampled_from([simplify, as_it_is])


def results_of(tape, kind, x, options, tidy):
    program = Program(derive(tape, kind, options, 1 << 30, tidy))
    outputs = tape.length(tape.outputs[0])
    results = [np.empty(size) for size in result_sizes(kind, outputs, len(x))]
    direction = np.cos(np.arange(outputs if kind is Kind.VJP else len(x)))
    frame = new_frame(program.struct.frame_bytes)
    frame[:] = 12345.678
    assert run_in_steps(program, frame, x, results, direction=direction) is not None
    return results


def assert_as_unrolled(tape, x, kind, options, tidy):
    found = results_of(tape, kind, x, options, tidy)
    expected = results_of(unrolled(tape), kind, x, Options("reverse"), as_it_is)
    assert found[0].tobytes() == expected[0].tobytes()
    for mine, theirs in zip(found[1:], expected[1:], strict=True):
        assert_near(mine, theirs)


@pytest.mark.parametrize("kind", [Kind.JACOBIAN, Kind.JVP, Kind.VJP])
@fewer
@given(loop_tapes(), options, tidiness)
def test_first_derivatives(kind, case, options, tidy):
    assert_as_unrolled(*case, kind, options, tidy)


@pytest.mark.parametrize("kind", [Kind.HESSIAN, Kind.HVP])
@fewer
@given(loop_tapes(outputs=[1]), options, tidiness, st.sampled_from([1, 1, 0]))
def test_second_derivatives_also_at_kinks(kind, case, options, tidy, scale):
    tape, x = case
    assert_as_unrolled(tape, scale * x, kind, options, tidy)
