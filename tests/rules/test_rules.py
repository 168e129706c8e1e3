"""Tests that are generated from the rule table, so that a new entry has them at once."""

import functools
import itertools
import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from rules.references import CANDIDATES, FRAGILE, HARD, ORDINARY, derivatives, exact
from scipy.special import _ufuncs

import autodiff as ad
from autodiff.library.scipy_functions.common import SCIPY_VERSION
from autodiff.rules import OPCODE, RULES
from autodiff.rules.formulas import UNKNOWN
from autodiff.rules.holomorphic import COMPLEX_LOOP, PARTS
from autodiff.rules.rule import Symbol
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
    "unless_spent": lambda x: np.where(abs(x) < 2.0**-1062, 0, x),
    "graft": lambda value, model: value,
    "with_slope": lambda value, x, slope: value,
}
#: NumPy's own choice between zeros of two signs depends on the processor.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}
#: Older releases of SciPy find these by a search that stops early, and the slope follows the value.
SEARCHED = {"stdtrit", "chndtrix"} if SCIPY_VERSION < (1, 17) else set()
#: The rules of our own kernels are the derivatives of others, and are tested as such.
NUMERIC = [
    entry
    for entry in RULES
    if entry.name != "index"
    and not (entry.source and entry.source.is_ours)
    and (hasattr(_ufuncs, entry.name) or not entry.is_scipys_ufunc)
]


def from_source(source, operands):
    """The real part of the chosen result. What is to be an integer, and cannot, gives NaN."""
    if source.types == COMPLEX_LOOP:
        library, _, name = source.function.rpartition(".")
        z = np.stack(operands, -1, dtype=float).view(complex)[..., 0]
        return getattr(getattr(np if library else _ufuncs, name)(z), PARTS[source.output])
    kinds = source.types.partition("->")[0] or "d" * len(operands)
    pairs = list(zip(map(np.asarray, operands), kinds, strict=True))
    ufunc = getattr(_ufuncs, source.function)
    results = ufunc(*(np.where(abs(x) < inf, x, 0).astype(k) if k == "l" else x for x, k in pairs))
    result = np.real(results[source.output] if ufunc.nout > 1 else results)
    return np.where(np.all([abs(x) < inf for x, k in pairs if k == "l"], 0), result, nan)


def plain(name, *operands):
    with np.errstate(all="ignore"):
        if source := RULES[OPCODE[name]].source:
            return from_source(source, operands)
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
@pytest.mark.filterwarnings("ignore:floating point number truncated")
def test_value(entry):
    numbers = (*SPECIAL_VALUES, *CANDIDATES[:4]) if entry.arity < 3 else (0, 0.5, 1, -2, inf, nan)
    if entry.value is None:  # some of SciPy's series take as many terms as their argument is large
        numbers = [number for number in numbers if not 100 < abs(number) < inf]
    if entry.name in FRAGILE:
        numbers = (nan, *CANDIDATES[:4])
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
    points = list(ORDINARY.get(entry.name) or itertools.islice(usable, 6))
    assert points, "no candidate lies in the domain"
    points = points + [tuple(0.9 * np.array(point)) for point in points[: 6 - len(points)]]
    return points + HARD.get(entry.name, [])


@each([one for one in NUMERIC if not is_flat(one) and one.name not in ("graft", "with_slope")])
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


def test_a_given_slope_is_differentiated_in_its_turn():
    def f(x):
        return rule("with_slope", rule("with_slope", 7.0, x[0], x[1] ** 2), x[1], 2 * x[0] * x[1])

    value, gradient = ad.value_and_gradient(f, [2.0, 3.0])
    assert (value, *gradient) == (7, 9, 12)
    assert_array_equal(ad.hessian(f, [2.0, 3.0]), [[0, 6], [6, 4]])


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
