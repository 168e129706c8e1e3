"""Each pass keeps a tape's results, and does the job that it is for."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from random_programs import assert_near, programs

from autodiff.kernels.program import Derived, Program, Sweeps
from autodiff.kernels.stepping import new_frame, run_constant_code, run_in_steps
from autodiff.passes.few_partials import carry_few_partials
from autodiff.passes.linearize import linearize
from autodiff.passes.prune import drop_dead_code, drop_unused_slots
from autodiff.passes.share import share_work
from autodiff.pipeline.derive import gradient_tape, simplify
from autodiff.pipeline.record import record
from autodiff.rules import OPCODE
from autodiff.tape.costs import estimate
from autodiff.tape.format import fields
from autodiff.tape.operands import first_slot, view_number
from autodiff.tape.operations import Op

EXACT_PASSES = {
    "drop_dead_code": drop_dead_code,
    "drop_unused_slots": drop_unused_slots,
    "share_work": lambda tape: share_work(tape, run_constant_code),
}
PAD, CANARY = 64, 12345.0


def tape_of(f, x):
    return record(f, x, x.shape, lambda recording: contextlib.nullcontext(())).tape


def results_of(tape, x):
    """The value and the gradient, from a frame whose surroundings must stay untouched."""
    program = Program(Derived(tape, Sweeps(7) if tape.tangent_size else None))
    memory = new_frame(program.struct.frame_bytes + 16 * PAD)
    memory[:] = CANARY
    results = [np.empty(1), np.empty(len(x))]
    assert run_in_steps(program, memory[PAD:-PAD], x, results) == 0
    assert (memory[:PAD] == CANARY).all() and (memory[-PAD:] == CANARY).all()
    return np.concatenate(results)


def count(tape, op):
    return np.count_nonzero(fields(tape.code)["op"] == op)


@pytest.mark.parametrize("name", EXACT_PASSES)
@settings(max_examples=settings().max_examples // 2)
@given(f=programs())
def test_a_pass_keeps_every_bit(name, f):
    x = f.point()
    linear = linearize(tape_of(f, x))
    for tape in (linear, gradient_tape(linear)):
        before = tape.code.copy()
        assert results_of(EXACT_PASSES[name](tape), x).tobytes() == results_of(tape, x).tobytes()
        assert np.array_equal(tape.code, before)


@given(programs())
def test_carrying_few_partials_keeps_the_derivative(f):
    x = f.point()
    linear = linearize(tape_of(f, x))
    assert_near(results_of(carry_few_partials(linear), x), results_of(linear, x))


def test_repeats_constants_and_dead_code_are_dropped():
    def f(x):
        np.cos(x)
        constant = np.zeros_like(x) + x[:0].sum()
        return np.sum(np.exp(x) * np.exp(x) * np.sin(constant))

    tape = tape_of(f, np.ones(9))
    simpler = simplify(tape)
    assert [count(tape, OPCODE[name]) for name in ("exp", "cos", "sin")] == [2, 1, 1]
    assert [count(simpler, OPCODE[name]) for name in ("exp", "cos", "sin")] == [1, 0, 0]
    assert simpler.size < tape.size


def test_a_guard_is_never_dead():
    assert count(simplify(tape_of(lambda x: x[0] if x[1] > 0 else 0.0, np.ones(2))), Op.GUARD) == 1


def test_data_rows_do_not_reach_the_dual_numbers():
    data, rows = np.ones((5000, 6)), np.arange(5000) % 6
    linear = linearize(tape_of(lambda x: np.sum(np.exp(data @ x + x[rows] * x[0])), np.zeros(6)))
    costs = estimate(drop_dead_code(carry_few_partials(linear)))
    assert (
        costs.linear_products == 0
        and costs.linear_steps < 50 < 5000 < estimate(linear).linear_steps
    )


@pytest.mark.parametrize("field", ["out", "a", "b"])
def test_an_operand_beyond_its_block_never_reaches_a_kernel(field):
    tape = tape_of(lambda x: np.sum(x * np.arange(9.0)), np.ones(9))
    fields(tape.code)[field][0] += 1000
    with pytest.raises(AssertionError, match="unsound"):
        Program(tape)


def rewritten(change):
    """A tape of a product and a sine, after `change` has been at its instructions and views."""
    tape = tape_of(lambda x: np.sum(np.sin(np.ones((9, 9)) @ x)), np.ones(9))
    tape = tape._replace(code=tape.code.copy(), views=tape.views.copy())
    change(fields(tape.code), tape.views)
    return tape


def repeat_the_products_output(code, views):
    views[view_number(code["out"][0]), 2:] = 0


def write_what_was_read(code, views):
    code["out"][2] = first_slot(code["out"][0])


def assign_twice(code, views):
    code[2] = code[1]


@pytest.mark.parametrize("change", [repeat_the_products_output, write_what_was_read, assign_twice])
def test_a_write_out_of_turn_never_reaches_a_kernel(change):
    Program(rewritten(lambda code, views: None))
    with pytest.raises(AssertionError, match="unsound"):
        Program(rewritten(change))
