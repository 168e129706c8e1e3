"""Maxima, minima and their places, along any axes of any layout, against NumPy."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autodiff as ad
from autodiff.pipeline.debugging import tape_of

LAYOUTS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1][..., ::2],
    lambda a: 1.0 * np.moveaxis(a, 0, -1),
    lambda a: np.concatenate([a, 1.0 * a], -1),
]
NUMBERS = [-2.0, -1.0, -0.0, 0.0, 5e-324, 1.0, np.inf, -np.inf, np.nan]


@st.composite
def reductions(draw):
    """An array with ties and special values, a view of it, and some axes."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 9, 17]), min_size=1, max_size=4))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    pool = draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3))
    is_special = random.random(shape) < draw(st.sampled_from([0, 0.1, 1]))
    a = np.where(is_special, random.choice(pool, shape), random.normal(size=shape))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    return a, draw(st.sampled_from(LAYOUTS)), tuple(axes)


def value_of(f, a):
    return ad.jvp(f, a, np.ones(a.shape))[0]


@given(reductions(), st.sampled_from([np.max, np.min, np.nanmax, np.nanmin]))
def test_values_and_weights(case, function):
    a, view, axes = case
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = function(view(a), axes, keepdims=True)
    assert_array_equal(value_of(lambda a: function(view(a), axes, keepdims=True), a), expected)

    def shifted(shifts):
        return np.sum(function(view(a) + shifts, axes))

    weights = ad.gradient(shifted, np.zeros(view(a).shape))
    is_number = ~np.isnan(expected)
    assert_allclose(weights.sum(axes, keepdims=True)[is_number], 1)
    assert not weights[(view(a) != expected) & is_number].any()
    if function in (np.max, np.min):
        assert np.isnan(weights.sum(axes, keepdims=True)[~is_number]).all()


@given(reductions(), st.sampled_from([np.argmax, np.argmin]), st.booleans())
def test_places(case, function, flat):
    a, view, (axis, *_) = case
    axis = None if flat else axis
    assert_array_equal(
        value_of(lambda a: 1.0 * function(view(a), axis), a), function(view(a), axis)
    )


@pytest.mark.parametrize("function", [np.max, np.min, np.argmax, np.argmin])
@pytest.mark.parametrize("axis", [0, 1])
def test_more_rows_than_a_band(function, axis):
    a = np.random.default_rng(0).integers(-99, 99, (1029, 531)) / 2
    assert_array_equal(value_of(lambda a: 1.0 * function(a, axis), a), function(a, axis))


@pytest.mark.parametrize("function", [np.max, np.min])
def test_the_bits_do_not_depend_on_the_layout(function):
    a = np.random.default_rng(0).choice(
        [0.0, -0.0, np.nan, -np.nan], (40, 11), p=[0.48] * 2 + [0.02] * 2
    )
    along = value_of(lambda a: function(a, 1), a)
    across = value_of(lambda a: function(a, 0), a.T[::-1].copy())
    assert along.tobytes() == across.tobytes()


@pytest.mark.parametrize("function", [np.max, np.nanmin, np.argmax, special.logsumexp])
def test_the_length_does_not_matter_to_the_tape(function):
    def length(n):
        return len(tape_of(lambda a: 1.0 * function(a, 1), np.ones((n, n, n))).code)

    assert length(16) == length(64)


def test_tied_entries_have_equal_shares():
    x = np.arange(20) % 5
    assert_array_equal(ad.gradient(np.max, x), (x == 4) / 4)


@pytest.mark.parametrize("function", [np.max, np.min, np.nanmax, np.nanmin])
@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((27,), 0), ((9, 60), 0), ((3, 6, 50), 1)])
def test_a_shift_by_a_tied_extreme_leaves_the_curvature(function, shape, axis):
    def shifted(a):
        shift = function(a, axis, keepdims=True)
        return np.sum(shift + np.log(np.sum(np.exp(a - shift), axis, keepdims=True)))

    random = np.random.default_rng(0)
    a, v = 1.0 * random.integers(0, 2, shape), random.normal(size=shape)
    p = special.softmax(a, axis)
    assert_allclose(ad.hvp(shifted, a, v), p * (v - np.sum(p * v, axis, keepdims=True)), 0, 1e-13)


def test_an_entry_that_is_nearly_tied_has_no_part_in_the_curvature():
    x = np.array([1, 1, *[1 - 1e-9] * 20])
    assert not ad.hessian(lambda x: np.max(x) ** 2, x)[2:].any()


@pytest.mark.parametrize("function", [np.max, np.argmax])
def test_explain_names_a_tie(function):
    config = ad.GradientConfig(lambda x: x[0] * function(x), np.arange(20.0))
    assert "A convention stood in" not in config.explain(np.arange(20.0))
    assert "A convention stood in" in config.explain(np.minimum(np.arange(20.0), 18))


def test_only_the_chosen_entry_passes_on_a_repeated_eigenvalue():
    a = np.diag([1.0, *range(1, 18)])
    assert np.isfinite(ad.hvp(lambda a: np.max(np.linalg.eigvalsh(a)), a, a + 1)).all()
    assert np.isnan(ad.hvp(lambda a: np.min(np.linalg.eigvalsh(a)), a, a + 1)).any()
