"""Data in a wrapper's `args`, and `with_args`."""

import copy
import gc
import pathlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest

import autodiff as ad
from autodiff.logdensity.stale_data import warn_if_stale

pytestmark = pytest.mark.filterwarnings("error::autodiff.StaleDataWarning")
X = np.array([1.0])


class Squares:
    dimension = 1

    def __init__(self):
        self.calls, self.scale = 0, np.ones(1)

    def logdensity(self, x, y):
        self.calls += 1
        return -self.scale[0] * np.sum((y - x[0]) ** 2) / 2


def through_c(function, x):
    gradient, value = np.empty(len(x)), np.empty(1)
    pointers = (array.ctypes.data for array in (x, gradient, value))
    assert function.ctypes(len(x), *pointers, function.data) == 0, function.error
    return value.item(), gradient


def assert_uses(density, y):
    value, slope = -np.sum((y - 1) ** 2) / 2, np.sum(y - 1)
    for _ in range(2):  # the long way, and then the shortcut
        assert density.logdensity(X) == value
        for found in (
            density.logdensity_and_gradient(X),
            density.logdensity_gradient_and_hessian(X),
            through_c(density.c_function(), X),
            through_c(density._chain_function(), X),
        ):
            assert (found[0], found[1].item()) == (value, slope)


@pytest.mark.parametrize("size", [3, 50_000])
@pytest.mark.parametrize("preallocate", [False, True])
def test_each_wrapper_has_its_own_data_on_one_recording(size, preallocate):
    problem, ys = Squares(), [np.arange(size) % 7 + shift for shift in (0.0, 5.0, 9.0)]
    first = ad.ADGradient(problem, args=(ys[0],), preallocate=preallocate)
    assert_uses(first, ys[0])
    calls, second = problem.calls, first.with_args(ys[1])
    third = second.with_args(ys[2])
    for density, y in zip((first, second, third), ys, strict=True):
        for one in (density, copy.copy(density), copy.deepcopy(density)):
            assert_uses(one, y)
            assert one.thread_safe is not preallocate
    assert problem.calls == calls
    for twin in (second.refresh(), pickle.loads(cloudpickle.dumps(second))):
        assert_uses(twin, ys[1])
        assert_uses(twin.with_args(ys[2]), ys[2])


def test_known_paths_need_no_python_with_other_args():
    density = ad.ADGradient(Squares(), args=(np.zeros(2),))
    density.logdensity_and_gradient(X)
    other = density.with_args(np.full(2, 4.0))
    other.logdensity_and_gradient(X)
    function = other.c_function()
    function._runner = other._runner = None
    assert other.logdensity_and_gradient(X)[0] == -9
    del other, density
    gc.collect()
    assert through_c(function, X)[0] == -9


@pytest.mark.parametrize("by_c", [False, True])
def test_the_first_args_may_be_examples_that_are_never_used(by_c):
    def f(x, covariance):
        return -x[0] * np.linalg.cholesky(covariance)[0, 0]

    example = ad.ADGradient(f, dimension=1, args=(np.zeros((2, 2)),))
    with pytest.raises(np.linalg.LinAlgError):
        example.with_args(-np.eye(2)).logdensity(X)
    real = example.with_args(4 * np.eye(2))
    assert (through_c(real.c_function(), X)[0] if by_c else real.logdensity(X)) == -2
    with pytest.raises(np.linalg.LinAlgError):
        example.logdensity(X)
    assert pickle.loads(cloudpickle.dumps(example)).with_args(9 * np.eye(2)).logdensity(X) == -3


def test_threads_that_begin_together_keep_their_own_data():
    example, start = ad.ADGradient(Squares(), args=(np.zeros(2),)), threading.Barrier(4)

    def work(shift):
        density = example.with_args(np.full(2, shift)) if shift else example
        start.wait(60)
        assert_uses(density, np.full(2, shift))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [0.0, 2.0, 3.0, 4.0]))


def test_args_that_change_in_place_are_frozen_and_reported():
    y, z = np.zeros(2), np.full(2, np.nan)
    first = ad.ADGradient(Squares(), args=(y,))
    second = first.with_args(z)
    warn_if_stale(second)
    for density, data in ((first, y), (second, z)):
        data[:] = 3
        with pytest.warns(ad.StaleDataWarning, match="with_args"):
            warn_if_stale(density)
        warn_if_stale(fresh := density.refresh())
        assert_uses(fresh, data)
    assert_uses(first, np.zeros(2))


def test_captured_data_is_still_watched():
    density = ad.ADGradient(problem := Squares(), args=(np.zeros(2),))
    density.logdensity(X)
    problem.scale[0] = 2
    other = density.with_args(np.full(2, 3.0))
    with pytest.warns(ad.StaleDataWarning, match="captures"):
        warn_if_stale(other)
    assert (other.logdensity(X), other.refresh().logdensity(X)) == (-4, -8)


def test_a_new_function_among_the_args_is_watched_too():
    density = ad.ADGradient(lambda x, link: link(x[0]), dimension=1, args=(np.exp,))
    density.logdensity(X)
    weights = np.array([2.0])
    other = density.with_args(lambda a: weights[0] * a)
    assert other.logdensity(X) == 2
    weights[0] = 3
    with pytest.warns(ad.StaleDataWarning):
        warn_if_stale(other)
    assert other.refresh().logdensity(X) == 3


def test_args_that_select_a_path_or_steer_a_branch():
    def f(x, data, fold):
        y = np.delete(data["y"], fold)
        return x[0] * np.sum(y) if y[0] > 0 else -x[0]

    density = ad.ADGradient(f, dimension=1, args=({"y": np.array([1.0, 2.0, 4.0])}, 0))
    cases = [([1, 2, 4], 0, 6), ([1, 2, 4], 2, 3), ([-1.0, 2, 4], 2, -1), ([1.0, 2, 8], 1, 9)]
    for y, fold, expected in cases:
        other = density.with_args({"y": np.array(y)}, fold)
        assert through_c(other.c_function(), X)[0] == other.logdensity(X) == expected


def test_args_of_another_shape_or_number_are_refused():
    density = ad.ADGradient(Squares(), args=(np.zeros(2),))
    for args in [(np.zeros(3),), (), (np.zeros(2), 1.0)]:
        with pytest.raises(ValueError, match="expected args"):
            density.with_args(*args)
    with pytest.raises(ValueError, match="tuple"):
        ad.ADGradient(Squares(), args=np.zeros(2))


@pytest.mark.parametrize("is_recorded", [False, True])
def test_an_outer_derivative_goes_through_the_args(is_recorded):
    density = ad.ADGradient(Squares(), args=(np.zeros(2),))
    if is_recorded:
        density.logdensity(X)
    slope = ad.gradient(lambda y: density.with_args(y).logdensity(X), np.array([3.0, 5.0]))
    assert slope.tolist() == [-2, -4]
    assert_uses(density, np.zeros(2))
    with pytest.raises(ad.TraceError, match="Machine code"):
        ad.gradient(lambda y: density.with_args(y).c_function(), np.ones(2))


@pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")
def test_a_transformed_density_gets_args_first_and_chains_see_them():
    def logp(y, weight, rate):
        return weight * np.sum(np.log(rate) - rate * y)

    def draws(problem):
        return ad.sample(problem, draws=20, warmup=20, chains=2, seed=1)["rate"]

    layout, y = {"rate": ad.constraints.Positive()}, np.array([2.0, 3.0])
    model = ad.TransformedLogDensity(logp, layout)
    assert model.logdensity([0.0], y, 2.0) == -10
    density = ad.ADGradient(model, args=(np.ones(2), 1.0))
    others = draws(density)
    assert np.array_equal(
        mine := draws(density.with_args(y, 2.0)), draws(ad.ADGradient(model, args=(y, 2.0)))
    )
    assert not np.array_equal(mine, others)


def test_a_stored_wrapper_has_its_own_args():
    stored = pathlib.Path(__file__).with_name("with_args_format_3.pickle").read_bytes()
    assert [one.logdensity([1.0, 1.0]) for one in pickle.loads(stored)] == [3, 30]
