"""Each pass keeps a tape's results, and does the job that it is for."""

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
from autodiff.passes.transpose import transpose
from autodiff.pipeline.debugging import tape_of
from autodiff.pipeline.derive import gradient_tape, simplify
from autodiff.tape.costs import estimate

EXACT_PASSES = {
    "drop_dead_code": drop_dead_code,
    "drop_unused_slots": drop_unused_slots,
    "share_work": lambda tape: share_work(tape, run_constant_code),
}
PAD, CANARY = 64, 12345.0


def results_of(tape, x):
    """The value and the gradient, from a frame whose surroundings must stay untouched."""
    program = Program(Derived(tape, Sweeps(7) if tape.tangent_size else None))
    memory = new_frame(program.struct.frame_bytes + 16 * PAD)
    memory[:] = CANARY
    results = [np.empty(1), np.empty(len(x))]
    assert run_in_steps(program, memory[PAD:-PAD], x, results) == 0
    assert (memory[:PAD] == CANARY).all() and (memory[-PAD:] == CANARY).all()
    return np.concatenate(results)


def listing(tape):
    """The printed tape, without the lines of this file."""
    return [line.partition("#")[0].strip() for line in str(tape).splitlines()]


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

    assert listing(simplify(tape_of(f, np.ones(9)))) == [
        "input w0[9]",
        "w9[9] = exp(w0[9])",
        "w18[9] = multiply(w9[9], w9[9])",
        "w27[9] = multiply(w18[9], data6:9[9])",
        "w36 += w27[9] * 1",
        "w37 = w36",
        "output w37",
    ]


def test_a_guard_is_never_dead():
    tape = simplify(tape_of(lambda x: x[0] if x[1] > 0 else 0.0, np.ones(2)))
    assert listing(tape)[1:3] == ["w2 = greater(w1, 0)", "guard w2 == 1"]


def test_a_repeated_operand_is_copied_before_a_product_so_that_it_can_be_transposed():
    linear = linearize(tape_of(lambda x: np.ones((2, 3)) @ np.repeat(x, 3), np.ones(1)))
    assert listing(transpose(linear))[-5:] == [
        "seed t3[2]",
        "t1[2] += t3[2] * 1",
        "t5[3x1] += c0[3x2 by 1,3] @ t1[2x1]",
        "t0[3x1 by 0,0] += t5[3x1] * 1",
        "slope t0",
    ]


def test_a_printed_tape_names_each_line_once():
    def f(x):
        y = np.sin(x) + x
        return np.cumsum(y)

    comments = [line.partition("# ")[2] for line in str(tape_of(f, np.ones(5))).splitlines()]
    first = f.__code__.co_firstlineno
    assert [comment for comment in comments if comment] == [
        f"test_passes.py:{first + 1} y = np.sin(x) + x",
        f"test_passes.py:{first + 2} return np.cumsum(y)",
    ]


def test_data_rows_do_not_reach_the_dual_numbers():
    data, rows = np.ones((5000, 6)), np.arange(5000) % 6
    linear = linearize(tape_of(lambda x: np.sum(np.exp(data @ x + x[rows] * x[0])), np.zeros(6)))
    costs = estimate(drop_dead_code(carry_few_partials(linear)))
    assert (
        costs.linear_products == 0
        and costs.linear_steps < 50 < 5000 < estimate(linear).linear_steps
    )
