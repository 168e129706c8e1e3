"""Custom rules, and `check_gradient`."""

import pickle

import numpy as np
import pytest
from scipy import fftpack, optimize

import autodiff as ad


def solve_cubic(a, b):
    """The root of ``r**3 + b r = a``, which insists on plain arrays."""
    assert type(a) is np.ndarray
    return np.array(
        [optimize.brentq(lambda r, v=v: r**3 + b * r - v, -9, 9, xtol=1e-15) for v in a]
    )


def vjp(w, root, a, b):
    scaled = w / (3 * root**2 + b)
    return scaled, -np.sum(scaled * root)


def jvp(tangents, root, a, b):
    return (tangents[0] - tangents[1] * root) / (3 * root**2 + b)


def cardano(a, b):
    spread = np.sqrt(a**2 / 4 + b**3 / 27)
    return np.cbrt(a / 2 + spread) + np.cbrt(a / 2 - spread)


def model(root):
    return lambda x: np.sum(np.sin(root(x[:3] * x[0], np.exp(x[3]))) * np.arange(1, 4))


X = np.array([1.5, -2.0, 0.7, 0.2])
RULES = {"vjp": {"vjp": vjp}, "jvp": {"jvp": jvp}, "both": {"vjp": vjp, "jvp": jvp}}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("rules", RULES)
def test_either_rule_serves_every_mode_and_order(rules, mode):
    f, exact = model(ad.primitive(**RULES[rules])(solve_cubic)), model(cardano)
    config, second = (
        ad.GradientConfig(f, np.ones(4), mode=mode),
        ad.HessianConfig(f, np.ones(4), mode=mode),
    )
    np.testing.assert_allclose(config.gradient(X), ad.gradient(exact, X), 1e-10)
    np.testing.assert_allclose(config.batch([X, X], threads=2)[1][1], ad.gradient(exact, X), 1e-10)
    np.testing.assert_allclose(second.hessian(X), ad.hessian(exact, X), 1e-9, 1e-12)
    np.testing.assert_allclose(second.hvp(X, X), ad.hvp(exact, X, X), 1e-9)


def test_a_third_derivative():
    def third(f):
        return ad.derivative(lambda t: ad.hvp(f, X * t, X), 1.0)

    f = model(ad.primitive(vjp=vjp)(solve_cubic))
    np.testing.assert_allclose(third(f), third(model(cardano)), 1e-8)


def test_a_rule_that_cannot_be_recorded_has_no_higher_order():
    @ad.primitive(vjp=lambda w, value, a: (fftpack.ifft(fftpack.fft(2 * a * w)).real,))
    def squared(a):
        return a * a

    assert ad.gradient(lambda x: np.sum(squared(x)), [1.0, 2.0]).tolist() == [2, 4]
    with pytest.raises(ad.TraceError, match=r"(?s)higher derivative of .*squared.*fft"):
        ad.hessian(lambda x: np.sum(squared(x)), [1.0, 2.0])


def test_its_data_is_live_and_it_runs_once_without_a_config():
    scale, calls = np.array([2.0]), []

    @ad.primitive(vjp=lambda w, value, a: (w * scale[0],))
    def scaled(a):
        calls.append(a)
        return a * scale[0]

    def f(x):
        return scaled(x[0]) if x[0] > 0 else -scaled(x[0])

    assert ad.gradient(f, [1.0]) == 2 and len(calls) == 1
    config = ad.GradientConfig(f, [1.0])
    scale[0] = 5
    assert config.value_and_gradient([1.0]) == (5, 5) and config.gradient([-1.0]) == -5


def test_plain_inputs_and_keywords_reach_the_rule():
    @ad.primitive(
        vjp=lambda w, value, name, a, rows, *, power: (
            None,
            np.bincount(rows, w * power * a[rows] ** (power - 1), len(a)),
            None,
        )
    )
    def picked(name, a, rows, *, power):
        assert name == "label" and rows.dtype.kind == "i"
        return a[rows] ** power

    config = ad.GradientConfig(
        lambda x, rows: np.sum(picked("label", x, rows, power=3)),
        np.ones(3),
        args=(np.array([0, 1]),),
    )
    assert config.gradient([1.0, 2.0, 3.0], np.array([2, 2])).tolist() == [0, 0, 54]


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        (lambda w, v, a: w, ValueError),
        (lambda w, v, a: (w[:1],), ValueError),
        (lambda w, v, a: (None,), ad.TraceError),
    ],
)
def test_a_malformed_rule(rule, error):
    with pytest.raises(error, match="vjp"):
        ad.gradient(lambda x: np.sum(ad.primitive(vjp=rule)(np.negative)(x)), [1.0, 2.0])


def test_a_derivative_cannot_slip_in_by_a_closure_or_a_keyword():
    marked = ad.primitive(jvp=lambda t, value, a, **options: t[0])
    for f in (
        lambda x: marked(lambda a: a * x[1])(x[0]),
        lambda x: marked(lambda a, k: a * k)(x[0], k=x[1]),
    ):
        with pytest.raises(ad.TraceError):
            ad.gradient(f, [1.0, 2.0])


@ad.primitive(vjp=lambda w, value, a: (w * value,))
def exponential(a):
    return np.exp(a)


def test_a_primitive_pickles_by_name():
    assert pickle.loads(pickle.dumps(exponential)) is exponential


@pytest.mark.parametrize("x", [[1e-4, 3.0], [250.0, 0.0], [0.5, -4000.0]])
def test_check_gradient_accepts_what_is_right(x):
    assert (
        ad.check_gradient(
            lambda x, c: c * np.log(x[0]) + np.sin(x[1]) * exponential(x[0] / 99), x, args=(2.0,)
        )
        is None
    )


def test_check_gradient_names_the_worst_entry():
    errors = np.array([[1, 1.00001], [1.0001, 1]])
    slightly_off = ad.primitive(vjp=lambda w, value, a: (w * value * errors,))(np.exp)
    with pytest.raises(AssertionError, match=r"2 of 4 entries.*x\['a'\]\[1, 0\]"):
        ad.check_gradient(lambda p: np.sum(slightly_off(p["a"])), {"a": np.ones((2, 2))})
    ad.check_gradient(lambda x: np.sum(slightly_off(x)), np.ones((2, 2)), rtol=1e-3)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.exp(-(((x[0] - 2000) / 0.5) ** 2)), 2000.3),
        (lambda x: np.sin(x[0]), 1e6),
        (lambda x: np.maximum(x[0] - 1, 0), 1.00001),
        (lambda x: x[0] ** 2 - 1 + 1e5 - 1e5, 1.0),
    ],
)
def test_check_gradient_steps_over_no_narrow_feature(f, x):
    ad.check_gradient(f, [x])
    flat = ad.primitive(vjp=lambda w, value, a: (0 * a,))(f)
    with pytest.raises(AssertionError):
        ad.check_gradient(flat, [x])


def test_a_rule_may_reuse_its_buffer():
    buffer = np.empty(2)
    doubled = ad.primitive(jvp=lambda t, v, a: np.multiply(t[0], 2, out=buffer))(lambda a: 2 * a)
    assert ad.jacobian(doubled, [1.0, 2.0]).tolist() == [[2, 0], [0, 2]]


@pytest.mark.parametrize("start", [1.0, -1.0])
def test_its_exception_is_a_branch_if_f_catches_it(start):
    @ad.primitive(vjp=lambda w, value, a: (w,))
    def solver(a):
        if a < 0:
            raise RuntimeError("no solution")
        return a

    def f(x):
        try:
            return solver(x[0])
        except RuntimeError:
            return -np.inf

    config = ad.GradientConfig(f, [start])
    assert [config.value([t]) for t in (3.0, -2.0, 4.0, -2.0)] == [3, -np.inf, 4, -np.inf]
    with pytest.raises(RuntimeError, match="no solution"):
        ad.GradientConfig(lambda x: solver(x[0]), [1.0]).gradient([-1.0])


def test_an_exception_that_does_not_recur_still_reaches_the_caller():
    trouble = []

    @ad.primitive(vjp=lambda w, value, a: (w,))
    def flaky(a):
        if trouble:
            raise trouble.pop()
        return a

    config = ad.GradientConfig(lambda x: flaky(x[0]), [1.0])
    trouble.append(KeyError("once"))
    with pytest.raises(KeyError, match="once"):
        config.gradient([1.0])
    assert config.gradient([1.0]) == 1 and len(config._store.paths) == 1


def test_its_plain_inputs_are_frozen_like_other_data():
    scaled = ad.primitive(vjp=lambda w, value, a, o: (w * o["k"][0], None))(
        lambda a, o: a * o["k"][0]
    )

    def changing(x):
        options = {"k": np.array([2.0])}
        first = scaled(x[0], options)
        options["k"][0] = 5
        return first + scaled(x[0], options)

    assert ad.gradient(changing, [1.0]) == 7
    options = {"k": [2.0]}
    config = ad.GradientConfig(lambda x: scaled(x[0], options) * (1 if x[0] > 0 else -1), [1.0])
    options["k"][0] = 10.0
    assert config.gradient([1.0]) == 2
    with pytest.raises(ad.StaleConfigError):
        config.gradient([-1.0])


def test_live_data_reaches_calls_on_constants_and_may_change_the_path():
    scale = [1.0]
    scaled = ad.primitive(vjp=lambda w, value, a: (w * scale[0],))(lambda a: a * scale[0])
    config = ad.GradientConfig(lambda x: x[0] * scaled(2.0) if scaled(x[0]) > 0 else x[0], [1.0])
    scale[0] = 3.0
    assert config.gradient([1.0]) == 6
    scale[0] = -3.0
    assert config.gradient([1.0]) == 1
