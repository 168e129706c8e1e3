"""The Python of NumPy and SciPy is recorded where there is no rule: right, or refused."""

import functools
import math
import operator
import threading
import types

import library_sweep
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, optimize, sparse, stats
from scipy.sparse import linalg as sparse_linalg
from scipy.spatial import distance
from tracing.scipy_functions.oracle import check, check_raises, check_refused

import autodiff as ad
from autodiff.interception.hook.libraries.iteration import open_ended_lines

X = np.array([0.7, 1.3, 0.4, 2.1])
DATA = np.array([0.9, 1.4, 2.2, 2.9, 3.3])


def in_scipy(function):
    """`function`, as if SciPy had it."""
    code = function.__code__.replace(co_filename=stats.__file__)
    names = globals() | {"__name__": "scipy.stats._made_up"}
    return types.FunctionType(code, names, None, function.__defaults__)


@pytest.mark.parametrize(
    "f",
    [
        stats.skew,
        stats.gmean,
        lambda x: stats.describe(x)[2:],
        lambda x: stats.ttest_ind(x, DATA).statistic,
        lambda x: stats.entropy(x, DATA[:4]),
        lambda x: stats.maxwell(x[2], x[1]).logpdf(DATA),
        lambda x: stats.maxwell.logpdf(pd.Series(DATA), scale=x[1]),
        lambda x: stats.genextreme.logcdf(DATA, x[2] / 4, x[0], x[1]),
        lambda x: stats.yulesimon.logpmf([1, 2, 5], x[1]),
        lambda x: stats.yeojohnson(DATA - 2, x[0]),
        lambda x: linalg.pinvh(np.outer(x, x) + np.diag(x)),
        lambda x: stats.gaussian_kde(DATA).pdf(x),
        lambda x: stats.gaussian_kde(DATA * x[0], x[1], weights=DATA + x[2])(DATA),
        lambda x: stats.gaussian_kde([DATA, DATA ** x[0]], 3.0).logpdf(x.reshape(2, 2) + 1),
        lambda x: x.__array__(float) * x,
        lambda x: np.poly1d([x[0], x[1] - x[1], x[2]])(DATA),
        lambda x: stats.levene(x[:3], DATA * x[3]).statistic,
        lambda x: linalg.pinvh(x[0] * np.eye(2)),
        lambda x: x * isinstance(np.broadcast(x, 1.0), np.broadcast),
        lambda x: linalg.companion(x),
        lambda x: linalg.pinv(np.outer(x, x) + np.diag(x), atol=1.0),
        lambda x: interpolate.interp1d(DATA[:4], x, bounds_error=False, fill_value=3)([0, 1]),
        lambda x: distance.euclidean(x, DATA[:4], w=x),
        lambda x: integrate.fixed_quad(lambda t: np.exp(-x[1] * t * t), 0, 1)[0],
        lambda x: integrate.fixed_quad(lambda t: math.sqrt(x[1]) * t**3, 0, x[0])[0],
        lambda x: (np.polynomial.Chebyshev(x) ** 2 - x[0]).deriv()(DATA / 4),
        lambda x: (np.polynomial.Polynomial(DATA) * x[0]).integ().coef,
        lambda x: np.polynomial.polynomial.polymul(x, x),
        lambda x: np.polyadd(x.reshape(2, 2), x[:2]),
        lambda x: optimize.rosen_der(x / 2),
    ],
)
def test_library_code_has_its_own_values_and_their_derivatives(f):
    check(f, X, step=2e-3)


@pytest.mark.parametrize(
    "prefix",
    ["distributions.burr", "scipy.stats.m", "scipy.linalg.s", "scipy.signal.lp", "numpy.ma.m"],
)
def test_a_sample_of_the_sweep(prefix):
    found = [
        (name, *verdict)
        for name, calls in library_sweep.subjects().items()
        if name.startswith(prefix) and not name.startswith(("scipy.stats.mstats", "scipy.stats.mu"))
        for verdict in library_sweep.verdicts(calls)
        if verdict
    ]
    assert [one for one in found if one[2] in (library_sweep.WRONG, library_sweep.ERROR)] == []
    assert library_sweep.RIGHT in [one[2] for one in found]


def test_the_sweep_sees_a_wrong_slope():
    stale = ad.primitive(jvp=lambda dx, y, x: dx[0] * np.sin(x))(np.sin)
    assert library_sweep.judged(stale, X)[0] == library_sweep.WRONG


def test_a_refusal_names_the_line_and_the_innermost_function():
    with pytest.raises(ad.TraceError) as caught:
        ad.gradient(lambda x: linalg.fractional_matrix_power(x.reshape(2, 2), 0.3).sum(), X)
    called, line, innermost, _ = str(caught.value).splitlines()
    assert (
        called.startswith("scipy.linalg.fractional_matrix_power has no derivative rule")
        and __file__ in line
    )
    assert innermost.startswith("  in scipy.linalg.schur: ") and "gees" in innermost


@in_scipy
def _rejects_tracers(x):
    return {np.ndarray: x}[object.__getattribute__(x, "__class__")]


@in_scipy
def _swallows_an_error(x):
    try:
        return memoryview(x).itemsize * x
    except TypeError:
        return x


@in_scipy
def _wants_a_buffer(x):
    return memoryview(x).itemsize * x


@pytest.mark.parametrize("function", [_rejects_tracers, _swallows_an_error, _wants_a_buffer])
def test_an_error_that_only_tracers_meet_is_a_refusal(function):
    check_refused(lambda x: function(x), X, f"in scipy.stats.{function.__name__}")


def test_an_error_that_plain_numbers_meet_too_is_the_librarys_own():
    check_raises(ValueError, lambda x: linalg.pinvh(np.diag(x)), X, X * np.inf)


@in_scipy
def _newton(a):
    root = 1.0
    while abs(root * root - a) > 1e-3:
        root = (root + a / root) / 2
    return root


@in_scipy
def _counted(a):
    root = 1.0
    for _ in range(50):
        is_close = np.allclose(root * root, a)
        if is_close:
            break
        root = (root + a / root) / 2
    return root


@in_scipy
def _searches(a):
    for bound in (3, 2, 1):
        if a > bound:
            return a * bound
    for step in range(3):
        if a < 0:
            raise ValueError
        a = a * a if a > step / 4 else a
    return a


@pytest.mark.parametrize("at", [1.0, 2.0], ids=["at its answer", "elsewhere"])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: _newton(a),
        lambda a: _counted(a),
        lambda a: optimize.toms748(lambda t: t * t - a, 0, 9),
        lambda a: optimize.fixed_point(lambda t: (t + a / t) / 2, 1.0),
        lambda a: optimize.approx_fprime([1.0], lambda t: a * t[0] ** 2),
        lambda a: integrate.quad_vec(lambda t: math.exp(a * t), 0, 1)[0],
        lambda a: optimize.ridder(lambda t: np.sign(t - a), 0, 3),
        lambda a: integrate.quad_vec(lambda t: t if t < a else 0.0, 0, 3)[0],
        lambda a: optimize.minimize(lambda t: t @ t + (t[0] < a), [3.0], method="Powell").x,
        lambda a: stats.boxcox(DATA + a)[1],
        lambda a: stats.gamma.fit(DATA + a),
        lambda a: sparse_linalg.cg(np.eye(2) * a, np.ones(2))[0],
        lambda a: sparse_linalg.cg(
            sparse_linalg.LinearOperator((2, 2), lambda v: a * v, dtype=float), np.ones(2)
        )[0],
    ],
)
def test_iterating_to_an_answer_is_refused(f, at):
    check_refused(f, at, "derivative")


def test_other_loops_may_decide():
    assert not open_ended_lines(_searches.__code__)
    for at in (0.6, 2.5):
        check(_searches, at)


def test_a_callback_may_decide_the_same_on_x_in_each_call():
    slope = ad.derivative(lambda x: x * optimize.ridder(lambda t: t - int(x), 0, 9), 2.5)
    assert_allclose(slope, 2)


def test_an_event_that_can_see_x_keeps_its_attributes():
    def f(x):
        def half(t, y):
            return y[0] - int(x) / 2

        half.terminal = True
        return x * integrate.solve_ivp(lambda t, y: [1.0], (0, 9), [0.0], events=half).t[-1]

    assert_allclose(ad.derivative(f, 1.5), 0.5)


def test_a_solver_may_still_run_on_what_has_no_derivative():
    def f(x, target):
        return x * optimize.brentq(lambda t: t * t - target - int(x), 0, 9)

    config = ad.GradientConfig(f, 1.5, args=(3.0,))
    assert_allclose([config.gradient(1.5, 3.0), config.gradient(1.5, 8.0)], [2, 3])


@in_scipy
def _spares_itself_a_sum(shift, terms, low=0.0, high=1.0):
    if low == high:
        return 0.0
    total = terms.sum() if terms.any() else 0.0
    return (high - low) * (total + shift if shift else total)


@in_scipy
def _is_euclidean(p):
    return 5.0 if p in (None, 2) else (3**p + 4**p) ** (1 / p)


@in_scipy
def _is_diagonal(a):
    return np.diag(np.diag(a) ** 2) if np.array_equal(a, np.diag(np.diag(a))) else a @ a


@pytest.mark.parametrize(
    ("f", "special"),
    [
        (lambda c: stats.genextreme.logpdf(DATA, c), 0.0),
        (lambda c: stats.genpareto.logpdf(DATA, c), 0.0),
        (lambda c: stats.kappa4.logpdf(DATA / 2, c, 0.1), 0.0),
        (lambda c: stats.pearson3.logpdf(DATA, c), 0.0),
        (lambda c: stats.yeojohnson(DATA, c), 0.0),
        (lambda c: stats.yeojohnson(-DATA, c), 2.0),
        (lambda c: np.poly1d([c, 1.0])(DATA), 0.0),
        (lambda c: stats.pearson3.logpdf(DATA, c), 1e-5),
        (lambda c: stats.yeojohnson(DATA, c), 2e-15),
        (lambda c: stats.genlogistic.logpdf([0.0, 1.0], 3.0, loc=c), 0.0),
        (lambda c: stats.dweibull.cdf(0.0, 1.0, loc=c), 0.0),
        (lambda c: stats.yeojohnson_llf(0.5, np.array([0.0, 1.0, 3.0]) + c), 0.0),
        (lambda c: _is_euclidean(c), 2.0),
        (lambda c: _is_diagonal(np.array([[1.0, c], [0.0, 2.0]])), 0.0),
        (lambda c: np.polynomial.polynomial.polymul([1.0, c], DATA).sum(), 0.0),
        (lambda c: _spares_itself_a_sum(c, DATA), 0.0),
        (lambda c: _spares_itself_a_sum(1.0, c * DATA), 0.0),
        (lambda c: _spares_itself_a_sum(1.0, DATA, c, 2 - c), 1.0),
    ],
)
def test_a_special_case_is_refused_also_in_a_replay(f, special):
    """Each is smooth there, with a slope that its formula for that value does not have."""
    config = ad.JacobianConfig(f, special + 0.1)
    assert np.abs(config.jacobian(special + 0.01)).max() > 0.01
    check_refused(f, special, "special case")
    with pytest.raises(ad.TraceError, match="special case"):
        config.jacobian(special)


def test_a_special_case_of_a_constant_is_the_librarys_business():
    check(lambda x: stats.genextreme.logpdf(DATA[:2], [0.0, x[2] / 4], x[0], x[1]), X)
    config = ad.GradientConfig(lambda x, c: stats.genpareto.logpdf(x, c), 1.0, args=(0.5,))
    assert_allclose(config.gradient(1.0, 0.0), -1)


def test_a_check_of_an_error_that_is_exactly_zero_passes():
    check(lambda x: stats.obrientransform(x), X)


def test_live_data_stays_live_inside_a_library():
    def f(x, y):
        return np.sum(stats.maxwell.logpdf(y, scale=x)) + np.trapezoid(y) * (not sparse.issparse(y))

    config = ad.GradientConfig(f, 1.0, args=(DATA,))
    assert_allclose(config.value(2.0, DATA + 1), f(2.0, DATA + 1))
    assert "paths: 1" in config.explain()


def test_library_code_in_an_arm():
    def f(x):
        total = 0.0
        for y in DATA:
            if y > x[1]:
                total += stats.maxwell.logpdf(y - x[1], scale=x[0]) + linalg.toeplitz(x * y)[1, 0]
        return total

    config = ad.GradientConfig(f, X)
    for at in (X, X[::-1], X + 1):
        assert_allclose(config.value(at), f(at))


def test_an_arm_that_is_not_taken_draws_nothing():
    def f(x):
        np.random.seed(0)
        total = 0.0
        for y in DATA:
            if y < x[0]:
                total += stats.norm.rvs()
        return total + x[0] * stats.norm.rvs()

    config = ad.GradientConfig(f, [0.0])
    assert [config.value([at]) for at in (0.5, 2.5)] == [f([0.5]), f([2.5])]


def test_another_thread_meets_plain_scipy_meanwhile():
    inside, done, seen = threading.Event(), threading.Event(), []

    def plain():
        inside.wait()
        seen.append(stats.skew(DATA))
        done.set()

    def integrand(t):
        inside.set()
        done.wait()
        return t

    (thread := threading.Thread(target=plain)).start()
    slope = ad.derivative(lambda x: integrate.fixed_quad(integrand, 0, x)[0], 2.0)
    thread.join()
    assert_allclose([slope, *seen], [2, stats.skew(DATA)])


QUESTIONS = [
    sparse.issparse, sparse.isspmatrix, np.ma.isMaskedArray, np.ma.is_masked, np.isscalar,
    np.iterable, np.shape, np.size, np.iscomplexobj, np.result_type,
    lambda a: np.common_type(a * 1),
    lambda a: np.can_cast(np.asarray(a), np.float32),
    lambda a: np.isfortran(np.asarray(a).T),
    lambda a: np.require(a, None, "F").strides,
    lambda a: np.asarray(a).__array_namespace__(),
    lambda a: operator.attrgetter("shape", "size", "ndim", "numiter")(np.broadcast(a, [[1], [2]])),
]  # fmt: skip


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize(
    "make", [np.copy, np.sum, np.argsort, lambda x: x.reshape(2, 2), lambda x: x > 1]
)
def test_a_question_has_the_plain_answer_and_is_no_decision(question, make):
    answers = []

    def f(x):
        answers.append(question(make(x)))
        return x[0]

    config = ad.GradientConfig(f, X)
    config.gradient(X[::-1])
    assert answers == [question(make(X))] * len(answers) and "paths: 1" in config.explain()


def test_iterating_over_a_broadcast():
    check(lambda x: [a * b * c for a, b, c in np.broadcast(x[:2, None], x, DATA[:4])], X)


def test_a_strided_view_aliases_and_stays_inside_its_array():
    def f(x):
        x = x * 1
        view = np.lib.stride_tricks.as_strided(x[1:], (2, 2), (8, -8))
        view[0, 0] = view[1, 0] ** 2
        return view, x

    check(f, X)
    check_refused(lambda x: np.lib.stride_tricks.as_strided(x * 1, (5,), (8,)), X, "beyond")


def halve(value):
    return float(value) / 2


def _executes(x):
    names = {"x": x, "halve": halve, "np": np}
    exec("out = np.zeros(2)\nfor i in range(2):\n    out[i] = halve(x[i]) ** 2", names)
    return names["out"]


def _writes_under_a_mask_of_no_dimensions(x):
    total = 0.0
    for shift in (0.0, 1.0):
        angle = same = np.where(x[0] > shift, x[1], -x[1])
        angle[np.asarray(angle < 0)] += x[2]
        angle[angle > 1] = x[3] ** 2
        total = total + same * x[0]
    return total


@pytest.mark.parametrize(
    "f",
    [
        lambda x: eval(" halve(x[0] * x[1])"),
        lambda x: eval(compile("math.exp(a)", "formula", "eval"), {"math": math}, {"a": x[0]}),
        lambda x: eval("[halve(each) ** 2 for each in x]"),
        _executes,
        _writes_under_a_mask_of_no_dimensions,
        lambda x: operator.getitem(DATA[:4], x > 1) * x[0],
        lambda x: operator.getitem(pd.Series(DATA).loc, slice(np.argmax(x))).sum() * x[0],
        lambda x: functools.reduce(operator.mul, [DATA[:2], [x[0], x[1]]]),
    ],
)
def test_code_that_is_run_by_other_means(f):
    check(f, X)


def test_the_array_that_np_where_gives_for_scalars_is_updated_in_place():
    def f(x):
        total = 0.0
        for bound in (1.0, 2.0, 3.0):
            a = b = np.where(x[0] > 0, x[0], 2 * x[0])
            if x[1] > bound:
                b += 1
            total = total + a * b
        return total

    value, gradient = ad.GradientConfig(f, [1.3, 0.6]).value_and_gradient([1.3, 5.0])
    assert_allclose([value, *gradient], [3 * 2.3**2, 6 * 2.3, 0])


def test_interp_refuses_knots_that_are_out_of_order_around_its_point():
    def f(x):
        return np.interp(x, [0.0, 1.0, 3.0, 2.0, 4.0], DATA)

    check(f, 0.5)
    check_refused(f, 2.5, "does not increase")
