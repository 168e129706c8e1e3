"""`ad.implicit`: a solver of the user's has the derivatives of its equation, or NaN."""

import pickle

import cloudpickle
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tracing.scipy_functions.oracle import check, check_raises, check_refused

import autodiff as ad

MODES = ("forward", "reverse")


@ad.implicit(lambda w, a: w * np.exp(w) - a)
def lambert(a, turns=70):
    assert type(a) in (float, np.float64)
    low, high = -1.0, 9.0
    for _ in range(turns):
        middle = (low + high) / 2
        low, high = (low, middle) if middle * np.exp(middle) > a else (middle, high)
    return low


def nth_derivative(f, order):
    return f if not order else lambda t: ad.derivative(nth_derivative(f, order - 1), t)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("at", [0.0, 1.7])
def test_every_order_of_a_bisection(order, at):
    expected = float(mp.diff(mp.lambertw, at, order))
    assert_allclose(nth_derivative(lambert, order)(at), expected, 1e-12)


def test_the_value_is_the_solvers_and_the_derivative_is_the_roots():
    w = special.lambertw(2.0).real
    value, slope = ad.value_and_gradient(lambda a: lambert(a, turns=24), 2.0)
    assert value == lambert(2.0, turns=24) != pytest.approx(w, 1e-9)
    assert_allclose(slope, w / (2 * (1 + w)), 1e-14)


def test_a_matrix_of_unknowns_and_inputs_of_several_kinds():
    @ad.implicit(lambda x, a, scale, count, name: a @ x - scale[0] * count * np.eye(2) - scale[1])
    def solve(a, scale, count, name):
        return np.linalg.solve(a, scale[0] * count * np.eye(2) + scale[1])

    check(lambda x: solve(x[:4].reshape(2, 2), [x[4], 2.0], 3, "text"), [3, 1, -1, 2, 0.5])


def test_data_in_args_is_live():
    config = ad.GradientConfig(lambda x, a: lambert(x * a), 1.0, args=(1.0,))
    assert_allclose(config.gradient(2.0, np.e / 2), 1 / 4)
    assert "paths: 1" in config.explain()


def test_a_residual_may_capture_what_the_solver_is_not_given():
    def f(a):
        return ad.implicit(lambda r: r**3 - a)(lambda: 2.0)()

    assert_allclose(ad.derivative(f, 8.0), 1 / 12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("residual", "answer", "at"),
    [
        (lambda r, a: r - a, 1.001, 1.0),
        (lambda r, a: 1e-20 * (r**3 - a), 1.1, 1.0),
        (lambda r, a: r * r + a, 0.0, 1.0),
        (lambda r, a: r * r - a, 0.0, 0.0),
        (lambda r, a: r * r - a, 1e-12, 0.0),
        (lambda r, a: (r - 1) ** 3 - a, 1 + 1e-9, 0.0),
        (lambda r, a: r - a, np.nan, 1.0),
        (lambda r, a: r - 2, 1.0, 1.0),
        (lambda r, a: np.sign(r - a), 1.0, 1.0),
        (lambda r, a: np.array([0.1, 0.7]) * (r[0] / 3 + r[1] - a), [3.0, 0.0], 1.0),
    ],
)
def test_no_root_or_a_singular_one_gives_nan(residual, answer, at, mode):
    solver = ad.implicit(residual)(lambda a: answer)
    assert np.isnan(ad.JacobianConfig(solver, at, mode=mode).jacobian(at)).all()
    assert np.isnan(ad.hessian(lambda a: np.sum(solver(a)), at))


def test_a_replay_is_checked_too_and_other_derivatives_stay_clean():
    config = ad.JacobianConfig(lambda x: np.array([lambert(x[0]), x[1] ** 2]), [1.0, 1.0])
    assert_allclose(config.jacobian([1e9, 3.0]), [[np.nan, 0], [0, 6]])
    assert_allclose(config.jacobian([np.e, 3.0]), [[1 / (2 * np.e), 0], [0, 6]])


def test_equations_and_unknowns_of_very_different_scales():
    scales = np.array([1e-12, 1e9])
    solver = ad.implicit(lambda r, a: (r / scales) ** 2 * [1e20, 1e-9] - a * [1e20, 1e-9])(
        lambda a: np.sqrt(a) * scales
    )
    assert_allclose(ad.jacobian(solver, [4.0, 16.0]), np.diag(scales / [4, 8]), 1e-14)


def test_the_solvers_errors_are_its_own():
    @ad.implicit(lambda r, a: r * r - a)
    def root(a):
        if a < 0:
            raise ArithmeticError
        return np.sqrt(a)

    check_raises(ArithmeticError, root, 1.0, -1.0)


def test_bad_uses():
    with pytest.raises(ValueError, match="expected a function"):
        ad.implicit(3)
    with pytest.raises(ValueError, match=r"shape \(\), received shape \(2,\)"):
        ad.derivative(ad.implicit(lambda r, a: [r - a, r])(lambda a: a), 1.0)
    check_refused(lambda a: lambert(1.0, turns=a), 9.0, "keyword turns=")
    check_refused(lambda a: ad.implicit(lambda r: r - a)(lambda: a)(), 1.0, "hidden")
    check_refused(lambda a: ad.implicit(lambda r, p: r - p["a"])(len)({"a": a}), 1.0, "hidden")
    check_refused(lambda a: ad.implicit(np.subtract)(np.copy)(a * np.ones(5001)), 1.0, "unknowns")


def test_pickles():
    assert pickle.loads(pickle.dumps(lambert)) is lambert
    local = ad.implicit(lambda r, a: r * r - a)(lambda a: np.sqrt(a))
    stored = cloudpickle.dumps(ad.GradientConfig(local, 1.0))
    assert b"own_solvers" not in stored
    assert_allclose(pickle.loads(stored).gradient(4.0), 0.25)


def test_as_a_method():
    class Model:
        power = 3

        @ad.implicit(lambda r, self, a: r**self.power - a)
        def root(self, a):
            return a ** (1 / self.power)

    assert_allclose(ad.derivative(Model().root, 8.0), 1 / 12)
