"""Einsums, long polynomials, cross products and distances, at sizes that take their own routes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import polynomial
from numpy.testing import assert_array_equal
from numpy_oracle import assert_near, slope
from scipy.spatial.distance import pdist

import autodiff as ad
from autodiff.pipeline.debugging import tape_of
from autodiff.tape.format import fields
from autodiff.tape.operations import Op

EINSUMS = [
    "bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "ijkl,jl->ik", "nij,nj->ni", "bi,ijk,bk->bj",
    "abcd,cdef->abef", "acbd,cedf->abef", "ij,njk->nik", "ab,cd->acbd", "ijk,kji->j",
]  # fmt: skip


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def check(f, x):
    """Both modes against a complex step."""
    v = random(*x.shape, seed=1)
    value, change = ad.jvp(f, x, v)
    assert_near(value, f(x), 1e-11)
    assert_near(change, f(x + 1e-30j * v).imag / 1e-30, 1e-11)
    w = random(*np.shape(value), seed=2)
    assert_near(np.sum(ad.vjp(f, x, w)[1] * v), np.sum(w * change), 1e-9)


def einsum_of_one_vector(subscripts, lengths, seed=0):
    """Each operand is stored with its axes in some order of its own."""
    inputs, rng = subscripts.partition("->")[0].split(","), np.random.default_rng(seed)
    shapes = [np.array([lengths[letter] for letter in one], int) for one in inputs]
    orders = [rng.permutation(len(one)) if seed else np.arange(len(one)) for one in inputs]

    def f(x):
        arrays = [
            x[k : k + shape.prod()].reshape(shape[order]).transpose(np.argsort(order))
            for k, (shape, order) in enumerate(zip(shapes, orders, strict=True))
        ]
        return np.einsum(subscripts, *arrays)

    return f, random(max(shape.prod() for shape in shapes) + len(shapes))


@given(st.data(), st.integers(0, 99))
def test_any_einsum_in_any_layout(data, seed):
    words = st.lists(st.sampled_from("abcde"), max_size=4, unique=True).map("".join)
    inputs = data.draw(st.lists(words, min_size=2, max_size=3))
    output = "".join(letter for letter in data.draw(words) if letter in "".join(inputs))
    lengths = {letter: data.draw(st.sampled_from([1, 2, 7, 9])) for letter in "abcde"}
    check(*einsum_of_one_vector(",".join(inputs) + "->" + output, lengths, seed))


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("subscripts", EINSUMS)
def test_an_einsum_takes_few_instructions_and_no_gather(subscripts, seed):
    f, x = einsum_of_one_vector(subscripts, dict.fromkeys(subscripts, 9), seed)
    check(f, x)
    tape = tape_of(lambda x: np.sum(f(x)), x)
    assert len(tape.code) <= 8
    assert Op.GATHER not in fields(tape.code)["op"]
    assert tape.size < 5 * 9**4


@pytest.mark.parametrize("evaluate", [np.polyval, lambda c, x: polynomial.polyval(x, c)])
@pytest.mark.parametrize(("terms", "shape"), [(36, (200,)), (101, (7, 9)), (5000, ())])
def test_long_polynomials(evaluate, terms, shape):
    c, x = random(terms), np.asarray(np.sin(random(*shape)))
    x.flat[1:2] = 0
    check(lambda c: evaluate(c, x), c)
    check(lambda x: evaluate(c, x), x)
    check(lambda t: evaluate(c * t[0], x * t[1]), np.ones(2))
    assert len(tape_of(lambda t: evaluate(c * t[0], x * t[1]), np.ones(2)).code) < 8 * terms**0.5


def test_a_long_polynomial_whose_powers_overflow():
    c, x = np.append(np.zeros(98), [2.0, 1.0]), np.linspace(0, 1e100, 50)
    value, change = ad.jvp(lambda x: np.polyval(c, x), x, np.ones(50))
    assert_array_equal(value, 2 * x + 1)
    assert_array_equal(change, 2)


@pytest.mark.parametrize("axis", [0, -1])
def test_cross_products_of_many_vectors(axis):
    def f(x):
        return np.sin(np.cross(x[0], x[1], axisc=axis)) + np.cross(x[0], [1, 2, 3], axisc=axis)

    check(f, x := random(2, 70, 3))
    assert Op.GATHER not in fields(tape_of(lambda x: np.sum(f(x)), x).code)["op"]


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"])
@pytest.mark.parametrize("shape", [(16, 3), (17, 2), (70, 6)])
def test_distances_between_many_points(metric, shape):
    x, v = random(2, *shape)
    value, change = ad.jvp(lambda x: pdist(x, metric), x, v)
    assert_near(value, pdist(x, metric), 1e-12)
    assert_near(change, slope(lambda x: pdist(x, metric), x, v, 1e-7), 1e-6)
    assert_near(
        np.sum(ad.gradient(lambda x: value @ pdist(x, metric), x) * v), value @ change, 1e-9
    )


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("evaluate", [np.polyval, lambda c, x: polynomial.polyval(x, c)])
def test_a_polynomial_has_the_memory_order_of_its_points(evaluate, count):
    c, x = random(count), random(30, 20) / 4
    check(lambda x: evaluate(c, x.T).ravel("K"), x)
    check(lambda c: evaluate(c, x.T).ravel("K"), c)


def test_a_long_polynomial_keeps_a_term_whose_power_alone_would_underflow():
    coefficients, points = np.eye(64)[-8] * 1e250, np.linspace(1, 2, 100)
    config = ad.JacobianConfig(lambda x: np.polyval(coefficients, x), points)
    np.testing.assert_allclose(config.value(1e-50 * points), 1e-100 * points**7, 1e-13)
    config = ad.JacobianConfig(lambda c: np.polyval(c, 1e-50 * points), np.ones(64))
    np.testing.assert_allclose(config.value(coefficients), 1e-100 * points**7, 1e-13)
