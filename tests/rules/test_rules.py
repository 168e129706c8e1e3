"""Tests that are generated from the rule table, so that a new entry has them at once."""

import functools
import itertools
import math

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from rules.references import CANDIDATES, HARD, ORDINARY, exact
from scipy.special import _ufuncs

import autodiff as ad
from autodiff.library.scipy_functions.common import SCIPY_VERSION
from autodiff.rules import OPCODE, RULES
from autodiff.rules.rule import Symbol
from autodiff.rules.special import UNKNOWN
from autodiff.tracing.primitives import rule

SPECIAL_VALUES = (0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, inf, -inf, nan, 5e-324, 1e-300, 1e300, -800)
#: The rules that stand for no ufunc.
PLAIN = {
    "where": np.where,
    "times": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "times_log": lambda a, logarithm, x: np.where((a == 0) & ~np.isnan(x), 0, a * logarithm),
    "gap": lambda a, b: np.where(a == b, 0, a - b),
    "sech_squared": lambda x: np.cosh(x) ** -2,
    "detach": np.positive,
    "graft": lambda value, model: value,
}
#: NumPy's own choice between zeros of two signs depends on the processor.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}
#: Older releases of SciPy find these by a search that stops early, and the slope follows the value.
SEARCHED = {"stdtrit"} if SCIPY_VERSION < (1, 17) else set()
NUMERIC = [entry for entry in RULES if entry.name != "index"]


def plain(name, *operands):
    with np.errstate(all="ignore"):
        is_scipys = RULES[OPCODE[name]].value is None or not hasattr(np, name)
        return 1.0 * (PLAIN.get(name) or getattr(_ufuncs if is_scipys else np, name))(*operands)


def partials_of(entry):
    partials = entry.partials(*(Symbol("") for _ in range(entry.arity + 1)))
    return partials if isinstance(partials, tuple) else (partials,)


def is_flat(entry):
    return all(type(partial) is int and partial == 0 for partial in partials_of(entry))


def as_vectors(name, operands):
    return rule(name, *operands)


def as_scalars(name, operands):
    return np.stack([rule(name, *point) for point in zip(*operands, strict=True)])


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def test_names_are_unique():
    assert len(OPCODE) == len(RULES)


@each(NUMERIC)
def test_value(entry):
    numbers = (*SPECIAL_VALUES, *CANDIDATES[:4]) if entry.arity < 3 else (0, 0.5, 1, -2, inf, nan)
    if entry.value is None:  # some of SciPy's series take as many terms as their argument is large
        numbers = [number for number in numbers if not 100 < abs(number) < inf]
    operands = np.array(list(itertools.product(numbers, repeat=entry.arity))).T
    expected = plain(entry.name, *operands)
    vector, scalar = (
        ad.jvp(functools.partial(form, entry.name), operands, np.zeros(operands.shape))[0]
        for form in (as_vectors, as_scalars)
    )
    assert_allclose(vector, expected, rtol=0 if entry.value is None else 1e-15, atol=0)
    if entry.name not in EITHER_ZERO:
        assert_array_equal(np.signbit(vector[expected == 0]), np.signbit(expected[expected == 0]))
    assert_array_equal(scalar, vector)
    assert_array_equal(np.signbit(scalar[vector == 0]), np.signbit(vector[vector == 0]))


def test_an_index_is_clipped():
    numbers = np.array([-1, 0, 2, 4, 5, inf, -inf, nan])
    bits, _ = ad.jvp(lambda x: rule("index", x, 5.0), numbers, np.ones(8))
    assert_array_equal(bits.view(np.int64), [0, 0, 2, 4, 4, 4, 0, 0])


def points_of(entry):
    """Six ordinary points in the rule's domain, and its hard ones."""
    rng = np.random.default_rng(0)
    draws = [rng.permutation(CANDIDATES * 40) for _ in range(entry.arity)]
    candidates = zip(*draws, strict=True) if entry.arity > 1 else zip(CANDIDATES)
    usable = (
        point
        for point in dict.fromkeys(candidates)
        if len(set(point)) == len(point) and np.isfinite(plain(entry.name, *point))
    )
    points = ORDINARY.get(entry.name) or list(itertools.islice(usable, 6))
    assert points, "no candidate lies in the domain"
    points = points + [tuple(0.9 * np.array(point)) for point in points[: 6 - len(points)]]
    return points + HARD.get(entry.name, [])


def derivatives(function, point, free):
    """The gradient and Hessian by central differences, in enough digits to make them exact."""
    steps = [1e-9 * (abs(x) or 1) / min(max(abs(x), 1), 1000) for x in point]

    @functools.cache
    def at(digits, *moves):
        moved = list(map(mpmath.mpf, point))
        for k, sign in moves:
            moved[k] += sign * steps[k]
        return function(*moved)

    def difference(*operands):
        for digits in (40, 90, 350):
            with mpmath.workdps(digits):
                terms = [
                    math.prod(signs) * at(digits, *sorted(zip(operands, signs, strict=True)))
                    for signs in itertools.product((1, -1), repeat=len(operands))
                ]
                change = mpmath.fsum(terms)
                if abs(change) > abs(terms[0]) * mpmath.mpf(10) ** (15 - digits):
                    break
        else:
            return 0.0
        quotient = change / mpmath.fprod(2 * steps[k] for k in operands)
        is_real = abs(mpmath.im(quotient)) <= 1e-15 * abs(quotient)
        return float(mpmath.re(quotient)) if is_real else nan

    return [difference(i) for i in free], [[difference(i, j) for j in free] for i in free]


@each([entry for entry in RULES if not is_flat(entry) and entry.name != "graft"])
def test_derivatives(entry):
    free = [k for k, partial in enumerate(partials_of(entry)) if partial is not UNKNOWN]
    points = points_of(entry)
    gradients, hessians = map(
        np.array, zip(*(derivatives(exact(entry.name), p, free) for p in points), strict=True)
    )
    operands = np.array(points, float).T
    x, everywhere = operands[free], np.arange(len(points))

    def total(form, x):
        rows = iter(x)
        mixed = [next(rows) if k in free else row for k, row in enumerate(operands)]
        return np.sum(form(entry.name, mixed))

    for form, mode in itertools.product((as_vectors, as_scalars), ("forward", "reverse")):
        f, label = functools.partial(total, form), f"{form.__name__}, {mode}, at {points}"
        gradient = ad.GradientConfig(f, x, mode=mode, check=False).gradient(x)
        compare(gradient.T, gradients, label, rtol=2e-10 if entry.name in SEARCHED else 2e-12)
        hessian = ad.HessianConfig(f, x, mode=mode, check=False).hessian(x)
        compare(hessian[:, everywhere, :, everywhere], hessians, label, rtol=2e-10)


def compare(actual, expected, label, rtol):
    """Relative errors. Where the exact one is complex, anything goes."""
    real = ~np.isnan(expected)
    assert real.mean() > 0.5
    assert_allclose(actual[real], expected[real], rtol, 1e-300, err_msg=label)


@each([entry for entry in NUMERIC if is_flat(entry)])
def test_a_flat_rule_has_no_slope(entry):
    operands = np.array(points_of(entry)).T
    if entry.name != "detach":
        assert_array_equal(plain(entry.name, *operands + 1e-9), plain(entry.name, *operands))
    for form, mode in itertools.product((as_vectors, as_scalars), ("forward", "reverse")):
        config = ad.JacobianConfig(
            functools.partial(form, entry.name), operands, mode=mode, check=False
        )
        assert not config.jacobian(operands).any()


@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin", "logaddexp"])
@pytest.mark.parametrize("tie", [0.0, 3.0, math.inf, -math.inf])
def test_a_tie_shares_its_weight(name, tie):
    assert_array_equal(ad.gradient(lambda x: rule(name, x[0], x[1]), [tie, tie]), [0.5, 0.5])


@pytest.mark.parametrize("name", ["fmax", "fmin"])
def test_a_nan_is_passed_over(name):
    assert_array_equal(ad.gradient(lambda x: rule(name, x[0], x[1]), [nan, 1]), [0, 1])
    assert_array_equal(ad.gradient(lambda x: rule(name, x[0], x[1]), [1, nan]), [1, 0])
