"""Sparse derivatives equal full ones: on random programs and loops, and for every operation."""

import numpy as np
import pytest
from both_tiers import assert_same_in_machine_code, with_edges
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import OPERATIONS, function_of
from loop_programs import loop_tapes
from random_programs import STEPS, assert_near, programs
from rolling_programs import generated_loops
from sparse_checks import assert_equal_to_dense, full_hessian, full_jacobian

import autodiff as ad
from autodiff.configs.plans import pattern_in
from autodiff.configs.runner import new_results
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.loops.simplifying import simplify
from autodiff.pipeline.debugging import tape_of
from autodiff.pipeline.derive import Kind, Options, derive
from autodiff.rolling import rolled

options = st.sampled_from([{}, {}, {}, {"mode": "forward"}, {"mode": "reverse"}, {"chunk": 3}])
some = settings(max_examples=settings().max_examples // 2)
few = settings(max_examples=settings().max_examples // 6)


def unmixed(program, arrow=False):
    """The last values of a random program. With `arrow`, beside a full row and a full column."""

    def f(x):
        random, values = np.random.default_rng(program.seed), [x]
        for name, first, second in program.steps[:8]:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            values.append(STEPS[name](a, b, random))
        parts = [np.ravel(value)[:200] for value in values[-3:]]
        if arrow:
            parts = [np.sum(np.sin(x), keepdims=True), *(np.sin(part * x[0]) for part in parts)]
        return np.concatenate(parts)

    return f


@some
@given(programs(), st.booleans(), options)
def test_jacobians(program, arrow, options):
    f, x = unmixed(program, arrow), program.point(1)
    config = ad.JacobianConfig(f, np.zeros(len(x)), sparse=True, check=False, **options)
    assert_equal_to_dense(config.jacobian(x), dense := full_jacobian(f, x))
    assert_equal_to_dense(ad.jacobian(f, x, sparse=True), dense)


@some
@given(programs(), st.booleans(), options)
def test_hessians(program, arrow, options):
    def f(x):
        return np.sum(np.sin(unmixed(program, arrow)(x)[1:]))

    config, x = ad.HessianConfig(f, program.point(), sparse=True, **options), program.point(1)
    assert_equal_to_dense(hessian := config.hessian(x), full_hessian(f, x), 1e-8)
    assert (hessian != hessian.T).nnz == 0


@few
@given(programs(), st.booleans(), st.sampled_from(["auto", "forward", "reverse"]))
def test_both_tiers_give_the_same_bits(program, arrow, mode):
    tape = simplify(tape_of(unmixed(program, arrow), x := program.point()))
    derived = derive(tape, Kind.SPARSE_JACOBIAN, Options(mode), 1 << 30, simplify)
    sizes = [tape.length(tape.outputs[0]), derived.sweeps.picks.size]
    assert_same_in_machine_code(derived, with_edges(np.random.default_rng(0), x, 6), sizes)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_beside_entries_that_share_its_colours(name):
    operation = function_of(name, ["rows", "columns"], (2, 3, 3))

    def f(x):
        return np.concatenate([operation(x[:23]), operation(x[23:46]), np.sin(np.cumsum(x[46:]))])

    x = np.random.default_rng(1).uniform(-1, 1, 49)
    dense = full_jacobian(f, x)
    for mode in ("forward", "reverse"):
        matrix = ad.JacobianConfig(f, x, mode=mode, sparse=True, check=False).jacobian(x)
        assert_equal_to_dense(matrix, dense)
        assert matrix[: (len(dense) - 3) // 2, 23:].nnz == 0

    def total(x):
        return np.sum(np.sin(f(x)))

    assert_equal_to_dense(ad.hessian(total, x, sparse=True), ad.hessian(total, x))


def matrix_of(tape, x, kind, mode):
    program = Program(derive(tape, kind, Options(mode), 1 << 30, simplify))
    shape, pattern = (tape.length(tape.outputs[0]),), pattern_in(program)
    results = new_results(kind, shape, len(x), pattern)
    assert run_in_steps(program, new_frame(program.struct.frame_bytes), x, results) == 0
    return pattern.matrix(results[-1]).toarray().ravel() if pattern else results[-1]


@few
@given(loop_tapes(), st.sampled_from(["auto", "forward", "reverse"]))
def test_nested_loops(case, mode):
    assert_near(matrix_of(*case, Kind.SPARSE_JACOBIAN, mode), matrix_of(*case, Kind.JACOBIAN, mode))


@few
@given(generated_loops, st.booleans())
def test_rolled_loops(case, second):
    flat = tape_of(case.f, case.x)
    kinds = (Kind.SPARSE_HESSIAN, Kind.HESSIAN) if second else (Kind.SPARSE_JACOBIAN, Kind.JACOBIAN)
    found = matrix_of(rolled(flat, 20), case.x, kinds[0], "auto")
    assert_near(found, matrix_of(flat, case.x, kinds[1], "forward"), 1e-8)
