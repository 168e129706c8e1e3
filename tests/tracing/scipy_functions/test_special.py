"""scipy.special, as users call it. The rules themselves are tested in tests/rules."""

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from tracing.scipy_functions.oracle import (
    check,
    check_raises,
    check_refused,
    check_values,
    registered,
)

import autodiff as ad
from autodiff.library.scipy_functions.common import SCIPY_VERSION

X = np.array([0.31, 0.52, 0.67, 0.23, 0.44, 0.78])
WEIGHTS = np.array([[1.0, 0.0, 2.0], [0.5, 3.0, 1.0]])
#: The leading arguments that have no derivative.
FIXED = {
    **dict.fromkeys(("bdtr", "bdtrc", "bdtri", "nbdtr", "nbdtrc", "nbdtri"), (2, 5)),
    **dict.fromkeys(("pdtr", "pdtrc", "pdtri", "expn", "kn", "yn"), (2,)),
    **{name: (4,) for name in special.__all__ if name.startswith("eval_")},
    "hyp0f1": (1.5,), "hyp1f1": (0.5, 1.5), "hyperu": (0.5, 1.25), "hyp2f1": (0.5, 0.75, 2.5),
}  # fmt: skip
FUNCTIONS = {
    "wofz": lambda x: [special.wofz(x).real, special.wofz(x).imag],
    "logsumexp": lambda x: [
        *(special.logsumexp(x[:n]) for n in range(1, 7)),
        special.logsumexp(x[0]),
        special.logsumexp([x[0], 2.0, x[1]]),
        special.logsumexp(x.reshape(2, 3), axis=0),
        special.logsumexp(x.reshape(2, 3), -1, keepdims=True),
        special.logsumexp(np.outer(x, x).reshape(2, 3, 6), axis=(2, 0)),
        special.logsumexp(np.outer(x, x), keepdims=True),
        special.logsumexp(x.reshape(2, 3), axis=1, b=WEIGHTS),
        special.logsumexp(WEIGHTS, axis=0, b=x[:3]),
        *special.logsumexp(x[:3], b=x[3:] - 1, return_sign=True),
        special.logsumexp(x[:0]) == -inf,
    ],
    "softmax": lambda x: [special.softmax(x), special.softmax(x.reshape(2, 3), axis=0)],
    "log_softmax": lambda x: [special.log_softmax(x), special.log_softmax(x.reshape(2, 3), -1)],
    "softplus": lambda x: special.softplus(5 * x - 2),
    "polygamma": lambda x: [special.polygamma(1, x[0] + 1), special.polygamma(np.arange(6), x + 2)],
    "zeta": lambda x: [special.zeta(2.5, x + 1), special.zeta(x + 2, x[0]), special.zeta(x + 2)],
    "zetac": lambda x: special.zetac(x - 2),
    "lambertw": lambda x: [special.lambertw(x).real, np.real(special.lambertw(-x / 4, -1))],
    "chndtr": lambda x: [special.chndtr(x, df, x[::-1]) for df in (2.5, x[0] + 2)],
    "ncfdtr": lambda x: special.ncfdtr(x[0] + 2, x[1] + 3, x[::-1], 4 * x),
    "nctdtr": lambda x: special.nctdtr(3.5, x[::-1], x),
    "chndtrix": lambda x: special.chndtrix(x, 2.5, x[::-1]),
    "ellipj": lambda x: special.ellipj(3 * x, x[::-1]),
    "fdtri": lambda x: special.fdtri(x + 3, x[::-1] + 4, x),
    "stdtrit": lambda x: special.stdtrit(x[::-1] + 3, x),
    **{
        name: lambda x, name=name: [
            getattr(special, name)(np.arange(6) // 2, x + 2, derivative) for derivative in (0, 1)
        ]
        for name in ("spherical_jn", "spherical_yn", "spherical_in", "spherical_kn")
    },
    "multigammaln": lambda x: [special.multigammaln(x + 2, 3), special.multigammaln(x[0], 1)],
    "factorial": lambda x: [special.factorial(4 * x), special.factorial(-x[0])],
    "comb": lambda x: [special.comb(x + 4, 2), special.comb(5, x), special.comb(x[0], 2)],
    "ndtri_exp": lambda x: special.ndtri_exp(-x),
}
WITH_SHAPES = {
    "betainc", "betaincc", "betaincinv", "betainccinv", "gammainc", "gammaincc", "gammaincinv",
    "gammainccinv", "stdtr", "iv", "ive", "kv", "kve", "jv", "jn", "jve", "yv", "yve", "chdtri",
    "gdtrix",
}  # fmt: skip


def _is_ufunc(name):
    return hasattr(special._ufuncs, name) or name == "digamma"


@pytest.mark.parametrize("name", sorted(registered(special) - {"sinc"}))
def test_function(name):
    if name == "ncfdtr" and SCIPY_VERSION < (1, 15):
        pytest.skip("SciPy's own values are too rough for differences")
    if name in FUNCTIONS:
        return check(FUNCTIONS[name], X)
    assert _is_ufunc(name), f"{name} needs a case"
    function, fixed = getattr(special, name), FIXED.get(name, ())
    count = getattr(special._ufuncs, name, special._ufuncs.psi).nin - len(fixed)
    if name in WITH_SHAPES:
        return check(lambda x: function(*[x[::-1] + 2, x + 1.2][: count - 1], x), X)
    return check(lambda x: function(*fixed, *[x, x[::-1] + 0.2, x + 0.1][:count]), X)


@pytest.mark.parametrize("name", FIXED)
def test_an_unknown_partial_is_refused(name):
    function, rest = getattr(special, name), [0.5] * (getattr(special._ufuncs, name).nin - 1)
    check_refused(lambda x: function(x[0], *rest), X, "no derivative rule for its first argument")


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: special.hyp1f1(2, x[0], 0.5), "hyp1f1 .* second argument"),
        (lambda x: special.hyp2f1(1, 2, x[0], 0.5), "hyp2f1 .* third argument"),
        (lambda x: special.chndtrix(0.5, x[0], 1), "chndtrix .* second argument"),
        (lambda x: special.chndtr(1, x[0], 1e5), "so far from the central one"),
        (lambda x: special.nctdtr(x[0], 1, 0.5), "nctdtr .* first argument"),
        (lambda x: special.spherical_jn(x[0], 2.0), "spherical_jn .* order"),
        (lambda x: special.eval_jacobi(2.5, x[0], 1, 0.5), "fractional degree .* parameters"),
        (lambda x: special.eval_laguerre(-1, x), "degree -1"),
        (lambda x: special.eval_legendre(10**6, x), "degree 1000000"),
        (lambda x: special.polygamma(x[0], 2.0), "polygamma .* order"),
        (lambda x: special.comb(x[0], 2, repetition=True), "comb"),
        (lambda x: special.struve(1, x), "struve has no derivative rule"),
        (lambda x: special.lambertw(-x).real, "lambertw .* only where it is real"),
        (lambda x: special.lambertw(x, -1).real, "lambertw .* only where it is real"),
        (lambda x: special.lambertw(x, 1).real, "lambertw .* only where it is real"),
        (lambda x: special.gammaln(x, where=X > 0.5), "where="),
        (lambda x: special.gammaln(x, dtype=np.float32), "dtype="),
    ],
)
def test_refusal(f, words):
    check_refused(f, X, words)


def test_an_order_may_be_live_data():
    config = ad.GradientConfig(lambda x, a: special.gammainc(a, x), 1.0, args=(2.0,))
    assert_allclose(config.gradient(1.5, 3.0), 1.5**2 * np.exp(-1.5) / 2)


def test_out_and_where():
    def f(x):
        out = x * 2
        special.erf(x, out=out, where=X > 0.5)
        return out + special.expit(x, np.empty_like(x))

    # A plain call is no oracle here: with a mask, some releases of SciPy write out of bounds.
    slopes = np.where(X > 0.5, np.exp(-(X**2)) * 2 / np.sqrt(np.pi), 2) + 0.25 / np.cosh(X / 2) ** 2
    assert_allclose(ad.jacobian(f, X), np.diag(slopes), 1e-14)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_zero_times_a_logarithm(name):
    function, seconds = getattr(special, name), np.array([0, -1, -2, nan, inf, 1, 0.5])
    points = [np.append(first, seconds) for first in (0, 2, -1, inf, nan)]
    check_values(lambda x: function(x[0], x[1:]), np.ones(8), *points)
    check_values(lambda x: function([[0], [2]], x), np.ones(7), seconds)


def test_xlogy_is_smooth_where_its_weight_is_zero():
    hessian = ad.hessian(lambda x: special.xlogy(x[0], x[1]), [0.0, 0.25])
    assert_array_equal(hessian, [[0, 4], [4, 0]])


@pytest.mark.parametrize("size", [2, 3, 4, 9])
def test_logsumexp_at_extremes(size):
    ends = [(-inf, -inf), (-inf, 1), (inf, 1), (inf, inf), (nan, 1), (1e4, 1e4), (-1e4, -2e4)]
    points = [[first] + [rest] * (size - 1) for first, rest in ends]
    check_values(lambda x: special.logsumexp(x), np.ones(size), *points)
    gradient = ad.gradient(special.logsumexp, [800.0] + [-inf] * (size - 1))
    assert_array_equal(gradient, np.eye(size)[0])
    tied = ad.hessian(special.logsumexp, np.full(size, 5.0))
    assert_allclose(tied, np.eye(size) / size - 1 / size**2, 1e-14)


@pytest.mark.parametrize("size", [2, 9])
def test_a_row_of_impossible_terms_does_not_poison_the_gradient(size):
    mask = np.array([[0.0], [-inf]])

    def f(x):
        return special.logsumexp(special.logsumexp(x + mask, axis=1))

    x = np.arange(size) / 2
    for mode in ("forward", "reverse"):
        assert_allclose(ad.GradientConfig(f, x, mode=mode).gradient(x), special.softmax(x), 1e-13)


def test_a_zero_weight_silences_a_term_and_has_a_slope():
    check_values(lambda x: special.logsumexp(x, b=[0, 1]), [0, 1], [inf, 1], [nan, 1], [900, 1])
    assert_allclose(ad.gradient(lambda b: special.logsumexp([1, 0], b=b), [0, 1]), [np.e, 1])


def test_softmax_at_extremes():
    points = [1e4, 0, -1e4], [-inf, 0, 1], [nan, 0, 1]
    check_values(lambda x: [special.softmax(x), special.log_softmax(x)], np.ones(3), *points)


def test_multigammaln_raises_outside_its_domain():
    check_raises(ValueError, lambda x: special.multigammaln(x, 3), 2.0, 0.9)


def test_logsumexp_keeps_the_digits_of_a_small_result():
    value, _ = ad.value_and_gradient(special.logsumexp, [0.0, -50.0])
    assert_allclose(value, float(mpmath.log1p(mpmath.exp(-50))), 1e-15)
