"""Configs: options, paths, live arguments, frozen data and `explain`."""

import collections
import dataclasses
import gc
import itertools
import weakref

import numpy as np
import pytest
from scipy import fftpack

import autodiff as ad
from autodiff.tracing.refusal import current_recording


class Counted:
    def __init__(self, f):
        self.f, self.calls = f, 0

    def __call__(self, *args):
        self.calls += 1
        return self.f(*args)


def cubes(x):
    return np.sum(x**3)


def signs(x):
    return sum(value**2 if bool(value > 0) else 3 * value for value in x)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "fast"},
        {"chunk": 0},
        {"chunk": 2.0},
        {"chunk": True},
        {"chunk": 2, "mode": "reverse"},
        {"args": np.ones(2)},
    ],
    ids=repr,
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        ad.GradientConfig(cubes, np.ones(3), **options)


def test_the_mode_and_the_chunk_come_from_the_tape():
    def describe(kind, f, size, **options):
        config = kind(f, np.ones(size), **options)
        return config.mode, config.chunk

    assert describe(ad.GradientConfig, cubes, 2) == ("forward", 2)
    assert describe(ad.GradientConfig, cubes, 500) == ("reverse", None)
    assert describe(ad.GradientConfig, cubes, 500, chunk=7) == ("forward", 7)
    assert describe(ad.JacobianConfig, np.cumsum, 500)[0] == "forward"
    assert describe(ad.JacobianConfig, lambda x: np.cumsum(x)[-3:], 500)[0] == "reverse"


def test_a_config_must_be_of_its_function():
    class Model:
        def f(self, x):
            return cubes(x)

    model = Model()
    config = ad.GradientConfig(model.f, [1.0])
    assert ad.gradient(model.f, [2.0], config) == 12
    for call in (
        lambda: ad.gradient(Model().f, [2.0], config),
        lambda: ad.hessian(model.f, [2.0], config),
    ):
        with pytest.raises(ValueError, match="expected"):
            call()


@pytest.mark.parametrize("shape", [(2,), (4,), (3, 1), ()])
def test_a_wrong_shape_is_refused_also_once_calls_are_quick(shape):
    config, second = ad.GradientConfig(cubes, np.ones(3)), ad.HessianConfig(cubes, np.ones(3))
    calls = (
        config.gradient,
        config.value,
        lambda v: second.hvp(np.ones(3), v),
        lambda x: second.hvp(x, x),
    )
    for call in calls:
        call(np.ones(3))
        with pytest.raises(ValueError, match=r"shape \(3,\), received"):
            call(np.ones(shape))


@pytest.mark.parametrize("preallocate", [False, True])
def test_each_path_is_recorded_once_and_found_from_any_other(preallocate):
    f = Counted(signs)
    config = ad.GradientConfig(f, np.ones(4), preallocate=preallocate)
    corners = np.array(list(itertools.product([2.0, -1.0], repeat=4)))
    for x in corners:
        config.gradient(x)
    calls = f.calls
    for x in np.array(list(itertools.product(corners, repeat=2))).reshape(-1, 4):
        assert np.array_equal(config.gradient(x), np.where(x > 0, 2 * x, 3))
    assert f.calls == calls


def test_a_loop_and_an_index_that_depend_on_x():
    def f(x):
        y = x[0]
        while y < 10:
            y = 2 * y
        return y * x[int(x[1])]

    config = ad.GradientConfig(f, [1.0, 0.5, 3.0])
    assert config.gradient([3.0, 2.5, 7.0]).tolist() == [28, 0, 12]
    assert config.gradient([11.0, 0.1, 7.0]).tolist() == [22, 0, 0]
    with pytest.raises(IndexError):
        config.gradient([11.0, 3.5, 7.0])


def test_a_decision_on_a_knifes_edge_holds_where_it_was_recorded():
    def f(x):
        weights = np.exp(x) / np.sum(np.exp(x))
        return x[0] if weights.sum() > 1 else 2 * x[0]

    for x in np.random.default_rng(0).normal(size=(25, 13)):
        value, gradient = ad.GradientConfig(f, x).value_and_gradient(x)
        assert value == gradient[0] * x[0]


def test_the_shape_of_a_jacobian_may_depend_on_the_path():
    config = ad.JacobianConfig(lambda x: x[x > 0] ** 2, np.ones(3))
    assert config.jacobian([1.0, -1.0, 2.0]).tolist() == [[2, 0, 0], [0, 0, 4]]
    assert config.batch([[1, -1, -1], [-1, 2, -1]])[1].tolist() == [[[2, 0, 0]], [[0, 4, 0]]]
    assert config.jacobian([-1, -1, 3], out=np.empty((1, 3))).tolist() == [[0, 0, 6]]
    assert config.jacobian(-np.ones(3)).shape == (0, 3)
    assert config.jacobian(np.ones(3)).shape == (3, 3)


def test_the_store_is_bounded_and_warns_once():
    with ad.limits(paths=4):
        config = ad.GradientConfig(signs, np.ones(6))
    with pytest.warns(ad.PerformanceWarning, match=r"(?s)line \d+: return sum.*np.where") as seen:
        for x in np.random.default_rng(0).normal(size=(60, 6)):
            assert np.array_equal(config.gradient(x), np.where(x > 0, 2 * x, 3))
    assert len(seen) == 1 and "paths: 4 of at most 4" in config.explain()


def test_an_exception_from_f_leaves_the_config_usable():
    mine = KeyError("mine")

    def f(x):
        if x[0] < 0:
            raise mine
        return cubes(x)

    config = ad.GradientConfig(f, [1.0], preallocate=True)
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            config.gradient([-1.0])
        assert caught.value is mine and config.gradient([2.0]) == 12


Pair = collections.namedtuple("Pair", "scale rows")


def test_live_arguments_in_containers():
    f = Counted(
        lambda x, pair, more: pair.scale * np.sum(more["w"][0] * x[pair.rows]) + more["c"] * x[0]
    )
    weights = np.ones(2)
    config = ad.GradientConfig(
        f, np.ones(3), args=(Pair(1.0, np.array([0, 1])), {"w": [weights], "c": 0.0})
    )
    weights[:], calls = 9, f.calls
    assert config.gradient(np.ones(3)).tolist() == [1, 1, 0]
    new = Pair(2.0, np.array([2, -1])), {"w": [np.array([3.0, 4])], "c": 5.0}
    assert config.gradient(np.ones(3), *new).tolist() == [5, 0, 14]
    assert f.calls == calls


def test_a_large_argument_is_read_in_any_layout():
    data = np.random.default_rng(0).normal(size=(900, 7))
    config = ad.GradientConfig(lambda x, a: np.sum(a @ x), np.ones(7), args=(np.zeros((900, 7)),))
    for given in (data, np.asfortranarray(data), data[::-1]):
        np.testing.assert_allclose(config.gradient(np.ones(7), given), data.sum(axis=0))


@dataclasses.dataclass(frozen=True)
class Settings:
    power: int


def test_each_immutable_value_has_its_own_path():
    f = Counted(lambda x, how, s: np.sum(x**s.power) * (-1 if how == "negative" else how))
    config = ad.GradientConfig(f, [3.0], args=(1, Settings(2)))
    cases = [
        ((1, Settings(2)), 6),
        (("negative", Settings(2)), -6),
        ((2, Settings(3)), 54),
        ((0.5, Settings(1)), 0.5),
    ]
    assert [config.gradient([3.0], *args) for args, _ in cases] == [slope for _, slope in cases]
    calls = f.calls
    assert [config.gradient([3.0], *args) for args, _ in cases] == [slope for _, slope in cases]
    assert f.calls == calls


@pytest.mark.parametrize("leaf", [{1}, Counted(cubes), np.array([1j]), bytearray(1)], ids=type)
def test_a_mutable_leaf_is_refused(leaf):
    with pytest.raises(TypeError, match=r"args\[0\]\['a'\]"):
        ad.GradientConfig(lambda x, options: x[0], [1.0], args=({"a": leaf},))


@pytest.mark.parametrize(
    "args", [(np.ones(3), 1.0), (np.ones(2),), (1.0, 1.0), (2, 1.0), ([1.0, 1.0], 1.0)], ids=repr
)
def test_arguments_of_another_shape(args):
    config = ad.GradientConfig(
        lambda x, a, b: np.sum(a * x) * b, np.ones(2), args=(np.ones(2), 1.0)
    )
    with pytest.raises(ValueError, match="expected args"):
        config.gradient(np.ones(2), *args)


def test_an_operation_without_a_rule_on_arguments_is_guarded():
    config = ad.GradientConfig(
        lambda x, a: x[0] * fftpack.fft(a)[0].real, [1.0], args=(np.ones(2),)
    )
    assert config.gradient([1.0], np.array([2.0, 5.0])) == 7 and config.gradient([1.0]) == 2


def test_captured_data_is_frozen_until_refresh():
    weights, unseen = np.array([1.0, 2.0]), np.array([5.0, 6.0])

    def f(x):
        return np.sum(weights * x) if x[0] > 0 else np.sum(unseen * x)

    config = ad.GradientConfig(f, np.ones(2), preallocate=True)
    unseen *= 10
    with pytest.raises(ad.StaleConfigError, match="refresh"):
        config.gradient(-np.ones(2))
    weights *= 10
    fresh = config.refresh()
    assert config.gradient(np.ones(2)).tolist() == [1, 2] and not fresh.thread_safe
    assert fresh.gradient(np.ones(2)).tolist() == [10, 20]
    assert fresh.gradient(-np.ones(2)).tolist() == [50, 60]


def test_a_design_matrix_is_held_once():
    data = np.random.default_rng(0).normal(size=(500, 20))

    def f(x):
        return np.sum(data.T @ np.tanh(data @ x)) if x[0] > 0 else np.sum(data @ x)

    config = ad.GradientConfig(f, np.ones(20))
    config.copy().gradient(-np.ones(20))
    tapes = [program.tape for path in config._store.paths for program in path.programs.values()]
    copies = {id(block) for tape in tapes for block in tape.blocks if np.size(block) >= data.size}
    assert len(tapes) == 2 and len(copies) == 1
    assert config._first_program().struct.frame_bytes < data.nbytes


def test_hidden_state_is_refused_unless_unchecked():
    turns = itertools.count()

    def f(x):
        return x[0] * next(turns)

    with pytest.raises(ad.TraceError, match="hidden state"):
        ad.GradientConfig(f, [1.0])
    assert ad.GradientConfig(f, [1.0], check=False).gradient([1.0]) == 2


def test_a_plain_call_must_agree():
    with pytest.raises(ad.TraceError, match="a plain call gives"):
        ad.GradientConfig(lambda x: x[0] * (2 if current_recording.get() else 3), [1.0])


def test_rounding_in_a_cancelling_sum_is_not_a_disagreement():
    x = np.random.default_rng(0).normal(size=999) * 1e8
    gradient = ad.GradientConfig(lambda x: np.sum(x - np.mean(x)), x).gradient(x)
    np.testing.assert_allclose(gradient, 0, atol=1e-12)


def test_explain():
    def f(x):
        harmless = np.where(x > 0, np.log(x), 0.0)
        root = np.sqrt(x[0] + 1)
        if x[1] > 5:
            return root
        return root * x[1] + np.sum(harmless)

    config = ad.GradientConfig(f, np.ones(6), mode="reverse", preallocate=True)
    text = config.explain()
    for part in (
        "mode: reverse",
        "chunk:",
        "instructions",
        "bytes",
        "paths: 1",
        "if x[1] > 5:",
        "not thread-safe",
    ):
        assert part in text
    rest = [1, 1, 1, 1, -1]
    assert "are finite" in config.explain([-0.5, *rest])
    for first, what in [(-2.0, "the value first"), (-1.0, "the derivative first")]:
        assert what in (text := config.explain([first, *rest])) and text.endswith(
            "root = np.sqrt(x[0] + 1)"
        )
    assert "x itself holds nan" in config.explain([np.nan, *rest])


def test_explain_sees_slopes_that_would_cancel():
    config = ad.HessianConfig(lambda x: (x[0] - x[1]) ** 1.5, [2.0, 1.0])
    assert "second derivative first stops" in config.explain([1.0, 1.0])


def test_a_dropped_config_needs_no_collector():
    gc.collect()
    gc.disable()
    try:
        config = ad.GradientConfig(signs, np.ones(2))
        config.gradient(-np.ones(2))
        store = weakref.ref(config._store)
        del config
        assert store() is None
    finally:
        gc.enable()


def test_the_quick_calls_take_any_array_that_the_first_call_would():
    config = ad.HessianConfig(lambda x: np.sum(x**3), np.ones(3))
    gradients = ad.GradientConfig(lambda x: np.sum(x**3), np.ones(3))
    x = np.array([1.0, 2, 3])
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    for point in (x, x, np.repeat(x, 2)[::2], x[::-1].copy()[::-1], unaligned, x.astype(">f8")):
        assert gradients.value(point) == 36
        assert gradients.gradient(point).tolist() == [3, 12, 27]
        assert config.hvp(x, point).tolist() == config.hvp(point, x).tolist() == [6, 24, 54]
    for wrong in (np.ones((3, 1)), np.ones((1,) * 9 + (3,)), np.array(1.0), np.ones(4)):
        for call in (gradients.value, gradients.gradient, lambda v: config.hvp(x, v)):
            with pytest.raises(ValueError, match="expected"):
                call(wrong)
