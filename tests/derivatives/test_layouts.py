"""Every operation, on operands in every layout: the two modes are transposes of each other."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from random_programs import LAYOUTS, assert_near
from scipy import special

import autodiff as ad
from autodiff.specialise.tiers import specialise
from autodiff.tracing import primitives


@ad.primitive(vjp=lambda w, result, a: (w * np.cos(a),))
def sine(a):
    return np.sin(a)


def indices(count, limit):
    return np.random.default_rng(0).integers(limit, size=count)


def ramp(*shape):
    return np.cos(np.arange(np.prod(shape)) ** 2).reshape(shape)


def dominant(a):
    """A matrix with distinct, positive eigenvalues."""
    return a / len(a) / 4 + np.diag(np.arange(1.0, len(a) + 1))


#: For each operation, the shapes of its operands in terms of three lengths, and the operation.
OPERATIONS = {
    "elementwise": ("mn mn", lambda a, b: np.sin(a) * b / (2 + a * a)),
    "special": ("mn", special.erf),
    "sum": ("mn", np.sum),
    "sum of rows": ("mn", lambda a: a.sum(0)),
    "sum of columns": ("mn", lambda a: a.sum(1)),
    "cumsum": ("n", np.cumsum),
    "cumsum of rows": ("mn", lambda a: np.cumsum(a, 0)),
    "cumsum of columns": ("mn", lambda a: np.cumsum(a, 1)),
    "gather": ("n", lambda a: primitives.gather(a, indices(11, len(a)))),
    "scatter": ("n", lambda a: primitives.scatter_add(a, indices(len(a), 6), 6)),
    "product": ("mk kn", np.matmul),
    "matrix times vector": ("mk k", np.matmul),
    "vector times matrix": ("k kn", np.matmul),
    "constant times matrix": ("kn", lambda a: ramp(3, len(a)) @ a),
    "constant times vector": ("k", lambda a: ramp(9, len(a)) @ a),
    "vector times constant": ("k", lambda a: a @ ramp(len(a), 9)),
    "gram": ("mk", lambda a: a @ a.T),
    "solve": ("nn nk", lambda a, b: np.linalg.solve(dominant(a), b)),
    "triangular solve": ("nn nk", lambda a, b: scipy.linalg.solve_triangular(dominant(a), b)),
    "cholesky": ("nn", lambda a: np.linalg.cholesky(dominant(a))),
    "slogdet": ("nn", lambda a: np.linalg.slogdet(dominant(a))[1]),
    "largest eigenvalue": ("nn", lambda a: primitives.eigh(a + a.T + 9)[0][-1]),
    "largest singular value": ("mn", lambda a: np.linalg.svd(a, compute_uv=False)[0]),
    "primitive": ("mn", sine),
}


def check(name, layouts, lengths, compiled=False):
    signature, operation = OPERATIONS[name]
    shapes = [tuple(lengths["mkn".index(axis)] for axis in one) for one in signature.split()]

    def f(x):
        random = np.random.default_rng(0)
        pairs = zip(layouts, shapes, strict=False)
        return np.ravel(operation(*(LAYOUTS[layout](x, shape, random) for layout, shape in pairs)))

    x, v = np.random.default_rng(1).uniform(-1, 1, (2, 23))
    value, product = ad.jvp(f, x, v)
    w = np.random.default_rng(2).normal(size=len(value))
    above, below = (ad.jvp(f, x + step * v, v)[0] for step in (1e-6, -1e-6))
    assert_near(product, (above - below) / 2e-6, 1e-6)
    assert_near(ad.vjp(f, x, w)[1] @ v, w @ product)
    assert_near(ad.gradient(lambda x: w @ f(x), x) @ v, w @ product)
    rows = np.stack([w, np.ones(len(w))])
    for mode in ("forward", "reverse"):
        config = ad.GradientConfig(lambda x: w @ f(x), x, mode=mode, check=False)
        assert_near(config.gradient(x) @ v, w @ product)
        if compiled and name != "primitive":
            specialise(config._first_program())
            assert_near(config.gradient(x) @ v, w @ product)
        config = ad.JacobianConfig(lambda x: rows @ f(x), x, mode=mode, check=False)
        assert_near(config.jacobian(x) @ v, rows @ product)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_in_every_layout(name):
    count = len(OPERATIONS[name][0].split())
    for layout, place in itertools.product(LAYOUTS, range(count)):
        check(name, [layout if k == place else "rows" for k in range(count)], (5, 9, 7))


@given(
    st.sampled_from(sorted(OPERATIONS)),
    st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 2),
    st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, 8, 9, 17, 33])] * 3),
)
def test_any_layouts_at_any_size_in_both_tiers(name, layouts, lengths):
    check(name, layouts, lengths, compiled=True)


@pytest.mark.parametrize("layout", ["one number", "equal columns", "windows"])
@pytest.mark.parametrize("lengths", [(128, 129, 130), (3, 257, 9)])
def test_products_that_go_to_blas_or_in_parts(layout, lengths):
    check("product", [layout, layout], lengths)


def test_a_matrix_times_one_repeated_number():
    matrix = np.arange(6.0).reshape(2, 3)
    assert ad.gradient(lambda x: np.sum(matrix @ np.full(3, x[0])), [1.0, 1.0]).tolist() == [15, 0]
