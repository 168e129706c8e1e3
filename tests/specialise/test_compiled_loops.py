"""Loops in machine code have the interpreter's bits, however they are started."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from both_tiers import assert_same_in_machine_code, bits, with_edges
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_programs import loop_tapes

import autodiff as ad
from autodiff import tiling
from autodiff.kernels import program as programs
from autodiff.kernels.linked_loop import LinkedLoop
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.kernels.structs import LONG, ProgramStruct
from autodiff.loops.simplifying import simplify
from autodiff.pipeline.derive import Kind, Options, as_it_is, derive, result_sizes
from autodiff.specialise import tiers
from autodiff.tape.regions import regions_of

fewer = settings(max_examples=settings().max_examples // 4)
options = st.sampled_from([Options("reverse"), Options("forward"), Options("forward", 2)])
MODES = ["reverse", "forward"]
SERIES = np.random.default_rng(0).normal(size=(40, 3))


def check(tape, x, kind, options, tidy):
    sizes = result_sizes(kind, tape.length(tape.outputs[0]), len(x))
    points = with_edges(np.random.default_rng(0), x, 6)
    assert_same_in_machine_code(derive(tape, kind, options, 1 << 30, tidy), points, sizes)


@fewer
@given(loop_tapes())
def test_values_of_random_loops(case):
    check(*case, Kind.VALUE, Options(), as_it_is)


@fewer
@given(loop_tapes(), options, st.sampled_from([simplify, simplify, as_it_is]))
def test_their_jacobians(case, options, tidy):
    check(*case, Kind.JACOBIAN, options, tidy)


@settings(max_examples=settings().max_examples // 10)
@given(loop_tapes(outputs=[1]), options, st.sampled_from([Kind.HVP, Kind.HESSIAN]))
def test_their_second_derivatives(case, options, kind):
    check(*case, kind, options, simplify)


def smoothing(x):
    """Its states are scalars, of which two change places and one only passes through."""

    def step(state, value):
        level, before, fixed = state
        new = np.tanh(x[0] * before + value[0]) + fixed * level
        return (new, level, fixed), new * value[1]

    last, rows = ad.scan(step, (x[1], x[2], 0.1 * np.sum(x)), SERIES)
    return last[1] + np.sum(rows**2)


def filtering(x):
    motion, sensor = 0.5 * np.eye(3) + 0.1 * x[:9].reshape(3, 3), SERIES[:2]

    def step(state, reading):
        mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + np.eye(3)
        spread = sensor @ covariance @ sensor.T + np.exp(x[9]) * np.eye(2)
        surprise, gain = reading[:2] - sensor @ mean, np.linalg.solve(spread, sensor @ covariance)
        cost = (
            np.sum(np.linalg.cholesky(spread)) + np.linalg.slogdet(spread)[1] + surprise @ surprise
        )
        return (mean + surprise @ gain, covariance - gain.T @ sensor @ covariance), cost

    return np.sum(ad.scan(step, (np.zeros(3), np.eye(3)), SERIES)[1])


def unused_arm(x):
    """Zero meets a NaN in the turns whose root is not taken."""

    def step(state, value):
        moved = np.resize(x, (3, 3)) @ state * 0.1 + value + np.sum(x) * 0.01
        return np.where(moved > 0, np.sqrt(moved), 0.5 * moved), None

    return np.sum(ad.scan(step, x[:3], SERIES)[0])


def large_state(x):
    def step(u, value):
        return np.sin(u[::-1]) * x[0] + value[0] * u / (2 + u * u), np.sum(u)

    last, sums = ad.scan(step, np.linspace(0, 1, 12_001) * np.sum(x), SERIES[:4])
    return np.sum(last**2) + np.sum(sums)


def picked(x):
    """Each turn has an index of its own, and calls a kernel."""

    def step(state, turn):
        return np.cumsum(np.sin(state + x[turn[0]] * x[turn[1:]])), None

    return np.sum(ad.scan(step, x[:2], (abs(SERIES) * 7).astype(int) % 10)[0])


FUNCTIONS = [smoothing, filtering, unused_arm, large_state, picked]
POINT = np.random.default_rng(1).uniform(-0.5, 0.5, 10)


def test_large_states_that_change_places_are_copied_out_of_one_work_block():
    def f(x):
        def step(state, value):
            u, v = state
            return (np.sin(v[::-1]) * x[0] + value[0] * u / (2 + u * u), u), None

        u, v = ad.scan(step, (np.linspace(0, 1, 5001) * x[1], np.ones(5001)), SERIES[:5])[0]
        return u + 2 * v

    config = ad.JacobianConfig(f, POINT, check=False)
    np.testing.assert_allclose(config.value(POINT), f(POINT), 1e-13, 1e-13)
    program = config._store.program(config._store.paths[0], Kind.VALUE)
    assert all(state.copy for one in program.loops.values() for state in one.outputs)
    assert_same_in_machine_code(program.tape, [POINT], [5001])


@pytest.mark.parametrize("mode", MODES)
def test_tiled_bodies(mode, monkeypatch):
    monkeypatch.setattr(tiling, "_LARGE_BODY", 0)
    program = ad.GradientConfig(large_state, POINT, mode=mode, check=False)._first_program()
    assert any(any(regions_of(one.body.tape)) for one in program.loops.values())
    points = with_edges(np.random.default_rng(0), POINT, 3)
    assert_same_in_machine_code(programs.Derived(program.tape, program.sweeps), points, [1, 10])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("f", FUNCTIONS)
def test_kinds_of_bodies(f, mode):
    config = ad.GradientConfig(f, POINT, mode=mode, check=False)
    program = config._first_program()
    assert program.loops
    points = with_edges(np.random.default_rng(0), POINT, 8)
    assert_same_in_machine_code(programs.Derived(program.tape, program.sweeps), points, [1, 10])


@pytest.mark.parametrize("mode", MODES)
def test_a_false_nan_is_never_a_result_and_leads_to_careful_code(mode):
    config = ad.GradientConfig(unused_arm, POINT, mode=mode, check=False)
    program, expected = config._first_program(), config.gradient(POINT)
    assert np.isfinite(expected).all()
    points = np.tile(POINT, (2 * tiers.first_budget(program) + 2, 1))
    assert (config.batch(points, threads=1)[1] == expected).all()
    assert sum(isinstance(one, tiers.MachineCode) for one in program._kept) == 2


def test_a_false_nan_is_not_lost_in_a_kernel_after_the_loop():
    """It would send the product through another order of sums, though it meets a zero there."""
    weights = np.random.default_rng(0).normal(size=(30, 40)) * (np.arange(40) > 0)

    def f(x):
        def step(total, value):
            return total + np.where(value > 0, np.sqrt(value), value) * np.cos(total), None

        return ad.scan(step, 0.0, x @ weights - (np.arange(40) == 0))[0]

    x = np.linalg.lstsq(weights.T, np.linspace(1, 2, 40) + 9 * abs(SERIES[:, 0]), rcond=None)[0]
    weights[:, x @ weights < 0] *= -1
    program = ad.GradientConfig(f, x, mode="reverse", check=False)._first_program()
    assert_same_in_machine_code(program.tape, [x], [1, 30])


def in_steps(program):
    results = [np.empty(1), np.empty(10)]
    run_in_steps(program, new_frame(program.struct.frame_bytes), POINT, results)
    return bits(results)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("f", FUNCTIONS)
def test_either_tier_goes_on_from_any_stint_of_the_other(f, mode, monkeypatch):
    short = ad.GradientConfig(f, POINT, mode=mode, check=False)._first_program()
    monkeypatch.setattr(programs, "STEP_COST", min(one.cost for one in short.loops.values()) / 5)
    long = programs.Program(programs.Derived(short.tape, short.sweeps))
    assert long.struct.duration == LONG and all(one.struct.stint for one in long.loops.values())
    tiers.specialise(long)
    assert all(one.machine for one in long.loops.values())
    if f is large_state and mode == "reverse":  # the regions between its loops are compiled too
        assert ProgramStruct._make(long.words).machine
    assert in_steps(long) == in_steps(short)

    random, real = np.random.default_rng(0), LinkedLoop.machine
    either = property(lambda loop: real.fget(loop) * int(random.integers(2)))
    monkeypatch.setattr(LinkedLoop, "machine", either)
    assert [in_steps(long) for _ in range(4)] == [in_steps(short)] * 4


def test_a_very_long_loop_is_compiled_for_its_first_run(monkeypatch):
    def f(x):
        return ad.scan(lambda s, _: (s * x[0] + x[1], None), x[1], np.zeros(4_000_000))[0]

    real, made = tiers.MachineCode, []
    monkeypatch.setattr(tiers, "MachineCode", lambda module: made.append(module) or real(module))
    np.testing.assert_allclose(ad.gradient(f, [0.5, 1.0]), [4, 2])
    assert len(made) == 1
    config = ad.GradientConfig(f, [0.5, 1.0], check=False)
    np.testing.assert_allclose(config.gradient([0.75, 1.0]), [16, 4])
    assert all(one.machine for one in config._first_program().loops.values())


def test_loops_are_compiled_beside_a_primitive():
    sine = ad.primitive(vjp=lambda w, result, a: (w * np.cos(a),))(lambda a: np.sin(a))
    config = ad.GradientConfig(lambda x: smoothing(sine(x)), POINT, mode="reverse", check=False)
    program, expected = config._first_program(), config.gradient(POINT)
    program.prepare_for_plans(budget=3)
    assert all(np.array_equal(config.gradient(POINT), expected) for _ in range(4))
    assert all(one.machine for one in program.loops.values())


@pytest.mark.parametrize("mode", MODES)
def test_threads_call_while_it_is_compiled_in_the_background(mode, monkeypatch):
    monkeypatch.setattr(tiers, "_LONGEST_WAIT", 0)
    real, go_on = tiers.MachineCode, threading.Event()
    monkeypatch.setattr(tiers, "MachineCode", lambda module: go_on.wait(60) and real(module))
    config = ad.GradientConfig(filtering, POINT, mode=mode, check=False)
    points = POINT * np.linspace(0.5, 1, 4)[:, None]
    program, expected = config._first_program(), list(map(config.gradient, points))
    program.prepare_for_plans(budget=2)
    assert np.array_equal(list(map(config.gradient, points)), expected)
    assert not program.is_specialised  # and yet those calls have returned

    def work(k):
        go_on.set()
        later, deadline = 200, time.monotonic() + 60
        while later and time.monotonic() < deadline:
            assert np.array_equal(config.gradient(points[k]), expected[k])
            later -= program.is_specialised
            time.sleep(0 if program.is_specialised else 0.01)
        return later

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0] * 4
