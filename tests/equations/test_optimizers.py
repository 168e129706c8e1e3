"""SciPy's `fsolve`, `root`, `minimize` and `least_squares`, against closed forms."""

import math
import pickle
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import spsolve
from tracing.scipy_functions.oracle import check_raises, check_refused

import autodiff as ad

P, NEAR = np.array([2.0, 0.7]), np.array([2.3, 0.6])
START = np.array([1.2, 0.6])


def closed_form(p):
    return np.array([np.cbrt(p[0]), p[1] / np.cbrt(p[0])])


def residual(y, p):
    return np.array([y[0] ** 3 - p[0], y[0] * y[1] - p[1]])


def slopes(y, p):
    return np.array([[3 * y[0] ** 2, 0], [y[1], y[0]]])


def energy(y, p):
    return np.sum(residual(y, p) ** 2) + p[0] * p[1]


def force(y, p):
    return 2 * residual(y, p) @ slopes(y, p)


def stiffness(y, p):
    return ad.hessian(energy, y, args=(p,))


def agrees(f, exact, tolerance=1e-11):
    """The value is the plain call's, and two derivatives are those of `exact`, on a replay."""
    weights = np.arange(1.0, 1 + np.size(exact(P))).reshape(np.shape(exact(P)))
    assert_allclose(ad.jacobian(f, P), ad.jacobian(exact, P), tolerance, tolerance)
    for mode in ("forward", "reverse"):
        config = ad.JacobianConfig(f, P, mode=mode)
        assert_allclose(config.value(NEAR), f(NEAR), 1e-6)
        assert_allclose(config.jacobian(NEAR), ad.jacobian(exact, NEAR), tolerance, tolerance)
    found = ad.HessianConfig(lambda p: np.sum(weights * f(p)), P).hessian(NEAR)
    expected = ad.hessian(lambda p: np.sum(weights * exact(p)), NEAR)
    assert_allclose(found, expected, tolerance, tolerance)


def filled(y, p):
    out = np.zeros(2)
    out[0], out[1] = math.pow(y[0], 3) - p.cube, y[0] * y[1] - p.product
    return out


SOLVERS = {
    "closure": lambda p: optimize.fsolve(lambda y: residual(y, p), START),
    "args": lambda p: optimize.fsolve(residual, [1, 1], p, slopes),
    "object": lambda p: optimize.fsolve(
        filled, START, args=(types.SimpleNamespace(cube=p[0], product=p[1]),)
    ),
    "traced start": lambda p: optimize.fsolve(residual, p / 1.5, args=(p,), full_output=True)[0],
    "root": lambda p: optimize.root(residual, START, args=(p,)).x,
    "lm": lambda p: optimize.root(
        lambda y: (residual(y, p), slopes(y, p)), START, jac=True, method="lm"
    )["x"],
    "broyden": lambda p: optimize.root(
        lambda y: residual(y[0], p)[None], START[None], method="broyden1", tol=1e-10
    ).x[0],
    "BFGS": lambda p: optimize.minimize(energy, START, args=(p,)).x,
    "simplex": lambda p: optimize.minimize(energy, START, (p,), "Nelder-Mead").x,
    "pair": lambda p: (
        optimize.minimize(
            lambda y: ad.value_and_gradient(energy, y, args=(p,)),
            START,
            jac=True,
            method="L-BFGS-B",
        ).x
    ),
    "hess": lambda p: optimize.minimize(energy, START, (p,), "trust-exact", force, stiffness).x,
    "hessp": lambda p: (
        optimize.minimize(
            energy, START, (p,), "Newton-CG", force, hessp=lambda y, v, p: stiffness(y, p) @ v
        ).x
    ),
    "squares": lambda p: optimize.least_squares(residual, START, kwargs={"p": p}).x,
    "squares lm": lambda p: (
        optimize.least_squares(residual, START, slopes, method="lm", args=[p]).x
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_the_derivatives_are_exact_however_roughly_the_solver_stops(name):
    agrees(SOLVERS[name], closed_form)


@pytest.mark.parametrize("method", ["Powell", "CG", "TNC", "SLSQP", "COBYLA", "trust-constr"])
def test_other_methods(method):
    def f(p):
        return optimize.minimize(lambda y: np.sum(np.exp(y) - p * y), START, method=method).x

    assert_allclose(ad.JacobianConfig(f, P).jacobian(NEAR), np.diag(1 / NEAR), 1e-12)


def test_the_minimum_itself():
    agrees(lambda p: optimize.minimize(energy, START, (p,), tol=1e-7).fun, np.prod, 1e-6)


TIMES, DATA = np.linspace(0, 1, 6), np.array([0.3, 0.1, 0.9, 0.6, 1.8, 1.1])


def test_a_fit_that_leaves_a_misfit():
    """Its derivative needs the curvature of the model, which Gauss and Newton leave out."""

    def fit(p):
        result = optimize.least_squares(
            lambda y: np.exp(y * p[1]) * TIMES - DATA ** p[0], 0.5, ftol=None, xtol=1e-15, gtol=None
        )
        return np.concatenate([result.x, [result.cost], result.fun, result.jac[:, 0]])

    def exact(p):
        slope = TIMES @ DATA ** p[0] / (TIMES @ TIMES)
        misfit = slope * TIMES - DATA ** p[0]
        return np.concatenate(
            [[np.log(slope) / p[1], misfit @ misfit / 2], misfit, p[1] * slope * TIMES]
        )

    agrees(fit, exact, 1e-6)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_losses(loss):
    def fit(p):
        result = optimize.least_squares(
            lambda y: y * TIMES + p[1] - DATA ** p[0], 0.5, lambda y: np.c_[TIMES], loss=loss,
            f_scale=0.8, ftol=None, xtol=1e-15, gtol=None,
        )  # fmt: skip
        return np.append(result.x, result.cost)

    differences = [(fit(P + step) - fit(P - step)) / 2e-3 for step in 1e-3 * np.eye(2)]
    value, _ = ad.jvp(fit, P, P)
    assert_allclose(value, fit(P), 1e-7)
    assert_allclose(ad.jacobian(fit, P).T, differences, 1e-4, 1e-4)


def test_a_replay_calls_no_function_of_the_users_and_has_one_path():
    calls = []

    def kinked(y, p, target):
        calls.append(None)
        return p * y - target if y[0] > 0 else 3 * p * y - target

    def f(p, target):
        return optimize.fsolve(kinked, 1.0, (p, target))[0]

    config, count = ad.GradientConfig(f, 1.0, args=(1.0,)), len(calls)
    assert_allclose([config.gradient(2.0, 4.0), config.gradient(2.0, -6.0)], [-1, 1 / 2])
    assert len(calls) == count and "paths: 1" in config.explain()


def test_branches_that_cannot_be_merged_are_recorded_as_they_are_met():
    calls = []

    def pieces(y, p):
        calls.append(None)
        k = int(y[0])
        return (k + 1) * (y - k) + k * (k + 1) / 2 - p  # continuous, with a slope of k + 1

    config = ad.GradientConfig(lambda p: optimize.fsolve(pieces, p / 9 + 0.1, (p,))[0], 0.5)
    points, expected = [0.5, 2.0, 7.0, 4.0], [1, 1 / 2, 1 / 4, 1 / 3]
    assert_allclose([config.gradient(p) for p in points], expected)
    count = len(calls)
    assert_allclose([config.gradient(p) for p in points], expected)
    assert len(calls) == count


def test_a_callback_that_raises_does_so_as_in_the_plain_call():
    def strict(y, p):
        if y[0] > 5:
            raise ArithmeticError
        return y - p

    def careful(p):
        try:
            return optimize.fsolve(lambda y: strict(y, p), 1.0)[0]
        except ArithmeticError:
            return 3 * p

    check_raises(ArithmeticError, lambda p: optimize.fsolve(strict, 1.0, (p,)), 2.0, 7.0)
    config = ad.GradientConfig(careful, 7.0)
    assert_allclose([config.gradient(p) for p in (7.0, 2.0, 8.0, 3.0)], [3, 1, 3, 1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda p: optimize.fsolve(lambda y: y * y + p[0], 1.0),
        lambda p: optimize.fsolve(lambda y: y * y + p[0] - 2, 1.0),
        lambda p: optimize.fsolve(residual, [9, 9], (p,), maxfev=4),
        lambda p: optimize.root(lambda y: y * y + p[0], 1.0, method="lm").x,
        lambda p: optimize.minimize(energy, [3, 3], (p,), options={"maxiter": 2}).x,
        lambda p: optimize.minimize(lambda y: 1e-9 * (y[0] - p[0]) ** 2, 0.0).x,
        lambda p: optimize.minimize(lambda y: np.cos(p[0] * y[0]), 0.0).x,
        lambda p: optimize.minimize(lambda y: (y[0] + y[1] - p[0]) ** 2, [0, 0]).x,
        lambda p: optimize.minimize(lambda y: abs(y - p[0]) + y**2 / 9, 0, method="Powell").x,
        lambda p: optimize.least_squares(residual, [9, 9], args=(p,), max_nfev=2).x,
        lambda p: optimize.minimize(optimize.rosen, p, options={"maxiter": 2}).x,
    ],
    ids=[
        "no root", "double root", "too few calls", "a minimum for a root", "too few steps",
        "too flat", "a maximum", "a valley", "a kink", "too few fits", "only the start varies",
    ],
)  # fmt: skip
def test_without_a_simple_root_or_a_strict_minimum_the_derivative_is_nan(f):
    assert np.isnan(ad.jacobian(f, P)[:, 0]).all()


def test_a_failure_shows_as_in_the_plain_call():
    def by_root(p):
        result = optimize.root(lambda y: y * y - p, 1.0)
        return result.x[0] if result.success else len(result.message) * p

    def by_fsolve(p):
        y, details, status, _ = optimize.fsolve(lambda y: y * y - p, 1.0, full_output=True)
        return y[0] + details["fvec"][0] if status == 1 else status * p

    for f in (by_root, by_fsolve):
        config = ad.GradientConfig(f, 2.0)
        assert_allclose(config.value_and_gradient(-1.0), [f(-1.0), -f(-1.0)])
        assert_allclose(config.gradient(4.0), 0.25)
    config = ad.GradientConfig(lambda p: optimize.fsolve(lambda y: y * y - p, 1.0)[0], 2.0)
    with pytest.warns(RuntimeWarning, match="progress"):
        assert np.isnan(config.gradient(-1.0))


def minimum(p, **options):
    return optimize.minimize(lambda y: energy(y, p), START, **options)


def fit(p, **options):
    return optimize.least_squares(residual, START, args=(p,), **options)


def drifting(p):
    weight = 1.0

    def f(y):
        nonlocal weight
        weight = weight * 0.5
        return y * weight - p

    return optimize.fsolve(f, START)


def keeps_a_flag(p):
    kept = {}

    def f(y):
        kept["is_large"] = 1 if y[0] > 1.21 else 0
        return y**3 - p

    return optimize.fsolve(f, START) * kept["is_large"]


def keeps_a_value(p):
    kept = {}

    def f(y):
        kept["square"] = y * y
        return kept["square"] - p

    return optimize.fsolve(f, START) + kept["square"]


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda p: minimum(p, bounds=[(0, 1)] * 2).x, "bounds="),
        (lambda p: minimum(p, constraints={"type": "eq", "fun": np.sum}).x, "constraints="),
        (lambda p: minimum(p, callback=print).x, "callback="),
        (lambda p: minimum(p, tol=p[0] / 1e6).x, "a traced tol="),
        (lambda p: minimum(p, method="trust-constr", hess=optimize.SR1()).x, "SR1 for hess="),
        (lambda p: fit(p, bounds=(0, np.inf)).x, "bounds="),
        (lambda p: fit(p, jac="cs").x, "jac='cs'"),
        (lambda p: fit(p, loss=np.log1p).x, "loss="),
        (lambda p: fit(p, loss="huber").jac, "The jac of"),
        (lambda p: minimum(p).nit, "The nit of scipy.optimize.minimize"),
        (lambda p: minimum(p).get("hess_inv"), "The hess_inv of"),
        (lambda p: optimize.fsolve(residual, START, (p,), full_output=1)[1]["nfev"], "The nfev"),
        (lambda p: optimize.root(lambda y: y - p, 1.0, method="lm").x, "more equations"),
        (lambda p: optimize.fsolve(lambda y: y - p + np.random.rand(), START), "random"),
        (lambda p: optimize.fsolve(lambda y: y**9 - p + 0 * int(1e9 * y[0]), 9 * START), "ways"),
        (keeps_a_flag, "changes kept"),
        (drifting, "changes weight"),
        (keeps_a_value, "after its recording ended"),
    ],
)
def test_refusal(f, words):
    check_refused(f, P, words)


def test_a_call_that_has_no_derivative_is_scipys_own():
    def f(x, p):
        result = optimize.minimize(lambda y: energy(y, p) + int(x), START, bounds=[(0, 1)] * 2)
        assert type(result) is optimize.OptimizeResult
        return x * result.x[1] + result.nit

    config = ad.GradientConfig(f, 1.5, args=(P,))
    assert_allclose([config.gradient(1.5, P), config.gradient(1.5, NEAR)], [0.7, 0.6], 1e-5)
    assert not ad.jacobian(lambda x: optimize.fsolve(residual, x, (P,)), START).any()


@ad.implicit(lambda r, a: r**3 - a)
def cube_root(a):
    return np.cbrt(a)


def test_solvers_inside_each_other():
    def root_in_minimum(p):
        def misfit(y):
            return (optimize.fsolve(lambda r: r**3 - y, 1.0, xtol=1e-13)[0] - p[0] * p[1]) ** 2

        return optimize.minimize(misfit, 2.5, jac=lambda y: ad.gradient(misfit, y), tol=1e-9).x[0]

    def systems_in_root(p):
        def f(y):
            a = sparse.diags_array([y * p[1], [1.0]], offsets=[0, 1]).tocsc()
            return spsolve(a, np.diag(linalg.sqrtm(np.diag(p**2)))) - cube_root(p)

        return optimize.fsolve(f, [1.0, 1.0], xtol=1e-13)

    def exact(p):
        return np.array([(p[0] - np.cbrt(p[1])) / p[1], 1]) / np.cbrt(p)

    agrees(root_in_minimum, lambda p: (p[0] * p[1]) ** 3, 1e-9)
    agrees(systems_in_root, exact, 1e-9)


def test_in_loops_and_in_arms_that_are_not_taken():
    def implicit_euler(p, y, _=None):
        return optimize.fsolve(lambda new: new - y + p[1] * new, y)[0]

    def looped(p):
        y = p[0]
        for k in range(3):
            if p[0] > 10 * k:
                y = implicit_euler(p, y)
            if p[0] < 0:
                y = y + linalg.sqrtm(-p[0] * np.eye(2))[0, 0]
        return y

    def scanned(p):
        return ad.scan(lambda y, _: (implicit_euler(p, y), None), p[0], length=3)[0]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MINPACK finds no progress at an exact root
        agrees(looped, lambda p: p[0] / (1 + p[1]))
        agrees(scanned, lambda p: p[0] / (1 + p[1]) ** 3)


def test_a_field_that_is_read_late_is_that_of_its_own_call():
    def f(p):
        results = [optimize.minimize(lambda y: (y[0] - 1) ** 2 + k * p[0], 0.0) for k in (1, 5)]  # noqa: B023
        return results[0].fun

    assert_allclose(ad.gradient(f, P), [1, 0], atol=1e-7)


def total(p):
    return np.sum(SOLVERS["BFGS"](p) + SOLVERS["closure"](p))


def test_a_pickled_config_records_the_same_tape():
    config = ad.GradientConfig(total, P)
    copy = pickle.loads(pickle.dumps(config))
    assert copy._store.digest() == config._store.digest()
    assert_allclose(copy.gradient(NEAR), 2 * ad.jacobian(closed_form, NEAR).sum(0))


def test_a_loop_over_a_result_sees_every_field():
    def fit(p):
        return optimize.minimize(lambda y: (y[0] - p[0]) ** 2 + p[0] ** 3, [0.0])

    def total(p, names):
        result = fit(p)
        assert list(result) == list(fit([1.0])) == list(result.keys())
        assert len(result) == len(result.values())
        return sum(np.sum(value) for name, value in result.items() if name in names)

    assert_allclose(ad.gradient(lambda p: total(p, ("x", "fun")), [2.0]), [13])
    with pytest.raises(ad.TraceError, match=r"nit of .* depends on the steps"):
        ad.gradient(lambda p: total(p, ("x", "nit")), [2.0])
