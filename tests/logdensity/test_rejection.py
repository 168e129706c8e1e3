"""Numerical errors: which they are, rejecting them, and knowing them without a recording."""

import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, optimize, special, stats

import autodiff as ad
from autodiff.configs.numerical_errors import is_numerical
from autodiff.logdensity.rejection import Rejections, Tally

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GRID = np.arange(4.0)


def correlation(r):
    return np.array([[1, r], [r, 1]])


def in_errstate(a):
    with np.errstate(invalid="raise"):
        return np.sqrt(1 - a)


def in_a_loop(a):
    return sum(math.log(level - a) for level in np.linspace(3, 1, 40))


#: Each is defined from 0 to 1, and raises from 1.5 on.
PARTIAL = {
    "cholesky": lambda a: np.linalg.cholesky(correlation(a))[1, 1],
    "cho_factor": lambda a: linalg.cho_factor(correlation(a))[0][1, 1],
    "singular": lambda a: np.linalg.solve(correlation(np.minimum(a, 1)), np.ones(2))[0],
    "finite": lambda a: linalg.solve(np.eye(2), np.ones(2) * np.sqrt(1 - a))[0],
    "normal": lambda a: stats.multivariate_normal.logpdf([0, 1], cov=correlation(a)),
    "dirichlet": lambda a: stats.dirichlet.logpdf([a, 1 - a], [2, 3]),
    "concentration": lambda a: stats.dirichlet.logpdf([0.5, 0.5], [1 - a, 3]),
    "wishart": lambda a: stats.wishart.logpdf(np.eye(2), 2 - a, np.eye(2)),
    "multigammaln": lambda a: special.multigammaln(1.5 - a, 2),
    "domain": lambda a: math.sqrt(1 - a),
    "range": lambda a: math.exp(500 * a),
    "division": lambda a: 1.0 / math.fabs(np.maximum(1 - a, 0)),
    "errstate": in_errstate,
    "loop": in_a_loop,
    "interpolation": lambda a: interpolate.interp1d(GRID / 3, GRID**2)(a),
    "nested": lambda a: ad.derivative(lambda b: math.log(1 - b), a),
    "bracket": lambda a: optimize.brentq(lambda t: t - a, 0, 1),
}


class Counted:
    def __init__(self, f):
        self.f, self.calls = f, 0

    def __call__(self, x, *args):
        self.calls += 1
        return self.f(x[0], *args)


def policy(reject=True):
    return Rejections(reject, lambda x: {"twice": 2 * x})


def through(function):
    def evaluate(x):
        gradient, value = np.full(len(x), np.nan), np.empty(1)
        if function.ctypes(len(x), *(a.ctypes.data for a in (x, gradient, value)), function.data):
            raise function.error
        return value.item(), gradient

    return evaluate


ROUTES = {
    "chain": lambda density, rule: through(density._chain_function(rule)),
    "shared": lambda density, rule: through(density._shared_function(rule)),
    "python": lambda density, rule: rule.applied_to(density.logdensity_and_gradient),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


def caught(f, *args):
    try:
        f(*args)
    except Exception as error:
        return error
    raise AssertionError("it did not raise")


@pytest.mark.parametrize("f", PARTIAL.values(), ids=PARTIAL)
def test_a_failure_is_recorded_once_and_is_found_only_where_the_plain_call_fails(f):
    assert is_numerical(caught(f, 1.6))
    density, rule = ad.ADGradient(counted := Counted(f), dimension=1), policy()
    routes = [route(density, rule) for route in ROUTES.values()]
    for a in (0.5, 1.6):
        routes[0](np.array([a]))
    calls = counted.calls
    for evaluate in routes:
        for a in (1.601, 1.602):
            value, gradient = evaluate(np.array([a]))
            assert value == -np.inf and gradient.tolist() == [0]
    assert counted.calls == calls
    tally = rule.take()
    assert tally.count == 7 and "test_rejection.py, line" in tally.message and not rule.take()

    # Here the failure is all that is known, so no path that holds can hide a false one.
    guarded = ad.ADGradient(lambda x: f(x[0]) if x[1] > 0 else x[0], dimension=2)
    evaluate = through(guarded._chain_function(policy()))
    assert [evaluate(np.array(x))[0] for x in ([0.0, -1.0], [1.6, 1.0])] == [0, -np.inf]
    assert evaluate(np.array([0.3, 1.0]))[0] == pytest.approx(f(0.3))


def in_a_scan(a):
    return ad.scan(lambda state, _: (math.sqrt(state), None), 1 - a, length=1)[0]


def in_an_integrand(a):
    return integrate.quad(lambda t: t * math.sqrt(1 - a), 0, 1)[0]


def in_an_ode(a):
    return integrate.solve_ivp(lambda t, y: -y, (0, 1), [np.sqrt(1 - a)]).y[0, -1]


def in_a_root(a):
    return optimize.brentq(lambda t: t - math.sqrt(1 - a), 0, 2)


INNER = ad.ADGradient(lambda x: math.sqrt(1 - x[0]), dimension=1)


@pytest.mark.parametrize(
    "f", [in_a_scan, in_an_integrand, in_an_ode, in_a_root, lambda a: INNER.logdensity([a])]
)
def test_a_failure_in_an_inner_recording_does_not_spread(f):
    density = ad.ADGradient(lambda x: f(x[0]) if x[1] > 0 else x[0], dimension=2)
    evaluate = through(density._chain_function(policy()))
    evaluate(np.array([0.0, -1.0]))
    assert not np.isfinite(evaluate(np.array([1.6, 1.0]))[0])
    assert evaluate(np.array([0.3, 1.0]))[0] == pytest.approx(f(0.3), rel=1e-3)


@pytest.mark.parametrize("misfit", [lambda y: np.sum(y - GRID), lambda y: y[3]])
def test_an_error_that_a_failed_solver_brings_about_is_rejected(misfit):
    def solution(rate):
        return integrate.solve_ivp(lambda t, y: rate * y * y, (0, 3), [0.1], t_eval=GRID).y[0]

    density = ad.ADGradient(counted := Counted(lambda a: misfit(solution(a))), dimension=1)
    evaluate = through(density._chain_function(rule := policy()))
    assert np.isfinite(evaluate(np.ones(1))[0]) and evaluate(np.array([6.0]))[0] == -np.inf
    calls = counted.calls
    assert evaluate(np.array([6.5]))[0] == -np.inf and counted.calls == calls
    assert "after solve_ivp failed" in rule.take().message


def test_an_error_from_cython_is_not_the_users_own():
    assert is_numerical(caught(linalg.solve_toeplitz, [0, 1], [1, 1]))


def own(error):
    def f(a):
        raise error

    return f


def passed_on(a):
    try:
        math.log(-a)
    except ValueError as error:
        raise ValueError("a must be negative") from error


@numba.njit
def compiled(a):
    raise ValueError("a must be negative")


MISTAKES = [
    own(ValueError("math domain error")),
    own(np.linalg.LinAlgError("Matrix is not positive definite")),
    own(ZeroDivisionError()),
    passed_on,
    lambda a: a * np.ones(2) + np.ones(3),
    lambda a: np.linalg.cholesky(a * np.ones((2, 3))),
    lambda a: np.linalg.solve(a * np.eye(2), np.ones(3)),
    lambda a: linalg.solve(a * np.eye(2), np.ones(2), assume_a="nice"),
    lambda a: (a * np.ones(4)).reshape(3),
    lambda a: np.sum(a * np.ones(4), axis=2),
    lambda a: np.max(a * np.ones(0)),
    lambda a: np.zeros(-1),
    lambda a: np.diff(a * GRID, -1),
    lambda a: (a * GRID)[::0],
    lambda a: stats.multivariate_normal.logpdf([a, a], np.zeros(2), np.eye(3)),
    lambda a: optimize.brentq(lambda t: t - a, 0, 9, xtol=-1),
    lambda a: float("one"),
    lambda a: {}["key"],
    lambda a: GRID[7],
]


@pytest.mark.parametrize("f", MISTAKES)
def test_other_errors_are_not_rejected(f):
    plain = caught(f, 2.0)
    assert not is_numerical(plain)
    density = ad.ADGradient(lambda x: f(x[0]) if x[0] > 1 else x[0], dimension=1)
    for route in ROUTES.values():
        evaluate = route(density, rule := policy())
        evaluate(np.zeros(1))
        error = caught(evaluate, np.full(1, 2.0))
        assert isinstance(error, type(plain)) and not hasattr(error, "__notes__")
        assert not rule.take()


def test_a_compiled_raise_is_the_users_own():
    assert not is_numerical(caught(compiled, 1.0))


@each_route
def test_an_error_that_is_not_rejected_is_fresh_and_has_a_note(route):
    density = ad.ADGradient(Counted(PARTIAL["cholesky"]), dimension=1)
    for a in (0.5, 2.0):
        route(density, policy())(np.array([a]))
    with pytest.raises(np.linalg.LinAlgError) as raised:
        route(density, policy(False))(np.array([3.25]))
    (note,) = raised.value.__notes__
    assert "twice = [6.5]" in note and "reject_errors=True" in note
    assert any(entry.name == "<lambda>" for entry in raised.traceback)
    assert not hasattr(caught(through(density.c_function()), np.array([3.0])), "__notes__")


@each_route
def test_a_later_run_names_the_line_of_a_known_failure(route):
    density = ad.ADGradient(Counted(in_errstate), dimension=1)
    for rule in (policy(), policy()):
        evaluate = route(density, rule)
        for a in (0.5, 2.0, 3.0):
            evaluate(np.array([a]))
        tally = pickle.loads(pickle.dumps(Tally() + rule.take()))
        assert tally.count == 2 and tally.line.endswith("return np.sqrt(1 - a)")
        assert "2 points" in tally.message and "FloatingPointError" in tally.message
        assert isinstance(rule.error, FloatingPointError)


def test_known_failures_need_no_python_and_go_by_the_args():
    first = ad.ADGradient(Counted(lambda a, top: math.log(top - a)), dimension=1, args=(1.0,))
    functions = [one._shared_function(policy()) for one in (first, first.with_args(5.0))]
    for function in functions:
        for a in (0.5, 7.5):
            through(function)(np.array([a]))
        function._runner = None
    values = [[through(one)(np.array([a]))[0] for a in (4.5, 8.5)] for one in functions]
    assert values == [[-np.inf, -np.inf], [math.log(0.5), -np.inf]]


def test_a_primitive_that_raised_is_asked_again():
    top = [1.0]
    root = ad.primitive(vjp=lambda w, value, a: (-w / value / 2,))(lambda a: math.sqrt(top[0] - a))
    density = ad.ADGradient(lambda x: root(x[0]) if x[0] > 0 else x[0], dimension=1)
    evaluate = through(density._chain_function(policy()))
    assert [evaluate(np.array([a]))[0] for a in (-1.0, 2.0)] == [-1, -np.inf]
    top[0] = 6.0
    assert evaluate(np.array([2.0]))[0] == 2


def test_the_shards_of_a_problem_know_their_failures():
    term = Counted(lambda a, shard: math.sqrt(shard - a))
    problem = ad.ShardedLogDensity(term, [9.0, 1.0], dimension=1, strategy=ad.MirroredStrategy(2))
    evaluate = policy().applied_to(problem.logdensity_and_gradient)
    assert [evaluate(np.array([a]))[0] for a in (0.0, 2.5)] == [4, -np.inf]
    calls = term.calls
    assert {evaluate(np.array([a]))[0] for a in np.linspace(2.1, 2.9, 30)} == {-np.inf}
    assert term.calls == calls


@each_route
def test_threads_count_every_rejection_while_failures_are_pushed_out(route):
    def f(x):
        return math.log(x[0]) + math.log(x[1]) + math.log(x[2])

    with ad.limits(paths=2):
        density = ad.ADGradient(f, dimension=3)
    rule, start = policy(), threading.Barrier(3)
    evaluate = through(density._shared_function(rule)) if route is ROUTES["chain"] else None
    points = np.random.default_rng(0).normal(1, 1, size=(3, 40, 3))

    def work(rows):
        own = evaluate or route(density, rule)
        start.wait(60)
        return [own(x)[0] for x in rows]

    with ThreadPoolExecutor(3) as pool:
        values = np.array(list(pool.map(work, points)))
    is_outside = (points <= 0).any(axis=-1)
    np.testing.assert_allclose(values, np.where(is_outside, -np.inf, np.log(points).sum(axis=-1)))
    assert rule.take().count == is_outside.sum()
