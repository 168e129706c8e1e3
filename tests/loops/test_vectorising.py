"""Work that is taken out of a loop keeps every bit, and the derivatives."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import OPERATIONS, function_of
from loop_programs import loop_tapes, outputs_of
from random_programs import assert_near

import autodiff as ad
from autodiff.loops.derivatives import linearized
from autodiff.loops.hoisting import MOVES, Dependence, write_hoisted
from autodiff.loops.placing import loose_loops, with_loops_replaced
from autodiff.loops.vectorising import vectorised, with_invariants_hoisted
from autodiff.pipeline.debugging import tape_of
from autodiff.pipeline.derive import gradient_tape
from autodiff.rules import OPCODE
from autodiff.tape.format import fields

SERIES = np.random.default_rng(0).normal(size=21)


def at_any_price(tape):
    flows = {k: Dependence(loop) for k, loop in loose_loops(tape).items()}
    writers = {
        k: functools.partial(write_hoisted, flow=flow, hoisted=flow.within(MOVES))
        for k, flow in flows.items()
    }
    return with_loops_replaced(tape, writers)


def assert_keeps_results(change, tape, x):
    (value, slopes), expected = (
        outputs_of(gradient_tape(linearized(one, backwards=True)), x)
        for one in (change(tape), tape)
    )
    assert value.tobytes() == expected[0].tobytes()
    assert_near(slopes, expected[1])


@given(loop_tapes(), st.sampled_from([at_any_price, vectorised, with_invariants_hoisted]))
def test_any_loop(case, change):
    assert_keeps_results(change, *case)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"primitive"}))
@pytest.mark.parametrize("lengths", [(3, 1, 2), (5, 9, 7)])
def test_every_operation_for_all_turns_at_once(name, lengths):
    operation = function_of(name, ["rows"] * 2, lengths)

    def f(x):
        def step(total, shift):
            result = operation(np.tanh(x + shift))
            return total + np.sum(result), np.sin(result[:3])

        total, ys = ad.scan(step, 0.0, SERIES[:9])
        return np.append(ys, total)

    x = np.sin(np.arange(1.0, 12))
    assert_keeps_results(at_any_price, tape_of(f, x), x)


def independent(x):
    return ad.scan(lambda total, y: (total + np.log1p(np.exp(x[0] * y)), None), x[1], SERIES)[0]


def after_a_recurrence(x):
    def step(state, y):
        level, total = state
        return (x[0] * level + y * y, total + np.log(level) + np.exp(y / level)), np.sin(level)

    (level, total), ys = ad.scan(step, (x[1], 0.0), SERIES)
    return level + total + ys[3]


@pytest.mark.parametrize("f", [independent, after_a_recurrence])
def test_what_waits_for_no_turn_leaves_the_loop(f):
    tape, x = tape_of(f, np.ones(2)), np.array([0.5, 2.0])
    assert_keeps_results(vectorised, tape, x)
    for one, is_inside in ((tape, True), (vectorised(tape), False)):
        inside = [OPCODE["exp"] in fields(loop.body.code)["op"] for _, loop in one.loops()]
        assert any(inside) == is_inside


def test_a_partial_that_is_the_same_in_every_turn_is_computed_once():
    def f(x):
        return ad.scan(lambda level, y: ((level + y) / x[0], None), x[1], SERIES)[0]

    tape = gradient_tape(linearized(tape_of(f, np.ones(2)), backwards=True))
    divisions = [
        sum(np.sum(fields(loop.body.code)["op"] == OPCODE["divide"]) for _, loop in one.loops())
        for one in (tape, with_invariants_hoisted(tape))
    ]
    assert divisions == [3, 2]


sums = st.recursive(
    st.just("total"),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({0} + {2})", "({2} + {0})", "({0} - {2})", "np.where({2} > 0.2, {0}, {1})",
                "np.where({2} > 0.2, {0} + {2}, {1})", "({2} - {0})", "({0} + {1})", "({0} * {2})",
                "np.where({0} > 0, {1}, {2})",
            ]
        ),
        inner,
        inner,
        st.sampled_from(["np.exp(x[0] * y)", "np.sin(x[1] + y)", "np.log(x[0] + y)", "-0.0",
                         "other"]),
    ),
    max_leaves=5,
)  # fmt: skip


@given(sums, st.sampled_from(["other + np.cos(y * x[1])", "0.0", "total"]), st.booleans())
def test_running_sums_and_their_look_alikes(total, other, has_rows):
    def f(x):
        def step(state, y):
            names = {"total": state[0], "other": state[1], "x": x, "y": y, "np": np}
            new = eval(total, names), eval(other, names)
            return new, np.tanh(x[0] * y) * (new[0] if has_rows else 1)

        state, ys = ad.scan(step, (x[1], -0.0), SERIES)
        return np.array([*state, ys[-2]])

    x = np.array([3.0, 0.7])
    assert_keeps_results(vectorised, tape_of(f, x), x)


def test_a_sum_of_chosen_terms_needs_no_loop():
    def f(x):
        def step(total, y):
            return np.where(y > x[0], total + np.exp(y * x[1]), total - y * x[0]), None

        return ad.scan(step, x[1], SERIES)[0]

    tape, x = tape_of(f, np.ones(2)), np.array([0.1, 0.7])
    assert_keeps_results(vectorised, tape, x)
    assert not any(vectorised(tape).loops())
