"""`ADGradient`, its C function, `capabilities` and `stresstest`."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad


class Problem:
    def __init__(self):
        self.scales, self.calls = np.array([1.0, 2.0]), 0

    def dimension(self):
        return 2

    def logdensity(self, x):
        self.calls += 1
        if x[0] > 9:
            raise KeyError(int(x[0]))
        return -np.sum(self.scales * x**2) / 2 if x[0] > 0 else -np.inf


def call(function, x, n=None):
    x, gradient, value = np.array(x, float), np.empty(len(x)), np.empty(1)
    pointers = (array.ctypes.data for array in (x, gradient, value))
    return function.ctypes(n or len(x), *pointers, function.data), value.item(), gradient.tolist()


def test_it_records_at_the_first_call_and_all_methods_see_that_data():
    wrapped = ad.ADGradient(problem := Problem(), preallocate=True)
    early = wrapped.copy()
    assert problem.calls == 0 and wrapped.dimension == 2 and "not thread-safe" in repr(wrapped)
    assert wrapped.logdensity([1.0, 1.0]) == -1.5
    problem.scales *= 10
    value, gradient, hessian = early.logdensity_gradient_and_hessian([1.0, 1.0])
    assert (value, gradient.tolist(), hessian.tolist()) == (-1.5, [-1, -2], [[-1, 0], [0, -2]])
    assert call(wrapped.c_function(), [1, 1]) == (0, -1.5, [-1, -2])
    assert wrapped.refresh().logdensity([1.0, 1.0]) == -15


def test_it_may_begin_outside_the_support_or_with_an_exception():
    wrapped = ad.ADGradient(Problem())
    with pytest.raises(KeyError):
        wrapped.logdensity([10.0, 0.0])
    assert wrapped.logdensity_and_gradient([-1.0, 0.0])[0] == -np.inf
    assert wrapped.logdensity_and_gradient([1.0, 1.0])[1].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("problem", "dimension", "error"),
    [
        (np.sum, None, ValueError),
        (np.sum, -1, ValueError),
        (Problem(), 3, ValueError),
        (3, 3, TypeError),
    ],
)
def test_what_is_not_a_problem(problem, dimension, error):
    with pytest.raises(error, match="expected"):
        ad.ADGradient(problem, dimension=dimension)


def test_capabilities():
    assert [ad.capabilities(one) for one in (np.sum, Problem(), ad.ADGradient(Problem()))] == [
        None,
        0,
        2,
    ]


def test_stresstest_finds_exceptions_and_nan_but_not_minus_infinity():
    failures = ad.stresstest(Problem(), points=300, seed=0)
    assert failures and all(x[0] > 9 for x in failures)
    hidden = ad.ADGradient(lambda x: np.sum(np.where(x > 0, 0.0, np.sqrt(-x - 1))), dimension=1)
    failures = ad.stresstest(hidden, points=100, seed=0)
    assert failures and all(-1 < x[0] <= 0 for x in failures)


def test_the_c_function_keeps_the_first_exception_and_goes_on():
    function = ad.ADGradient(Problem()).c_function()
    gc.collect()
    assert [call(function, [first, 0])[0] for first in (10, 11, -1, 1)] == [1, 1, 0, 0]
    assert function.error.args == (10,)
    wrong = ad.ADGradient(Problem()).c_function()
    assert call(wrong, [1, 1, 1])[0] == 1 and isinstance(wrong.error, ValueError)


def test_the_c_function_on_many_threads_that_find_and_evict_paths():
    def f(x):
        return sum(value**2 if bool(value > 0) else 3 * value for value in x)

    with ad.limits(paths=12):
        function = ad.ADGradient(f, dimension=4, preallocate=True).c_function()
    start = threading.Barrier(4)

    def work(seed):
        points = np.random.default_rng(seed).normal(size=(150, 4))
        start.wait(60)
        return np.array_equal(
            [call(function, x)[2] for x in points], np.where(points > 0, 2 * points, 3)
        )

    with pytest.warns(ad.PerformanceWarning), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert function.error is None and len(function._plans) < 150


def test_known_paths_need_no_python():
    function = ad.ADGradient(Problem()).c_function()
    call(function, [1, 1]), call(function, [-1, 1])
    function._runner = None  # any return to Python would now fail
    assert call(function, [2, 1]) == (0, -3, [-2, -2]) and call(function, [-2, 1])[:2] == (
        0,
        -np.inf,
    )
