"""Linear algebra on stacks, entry by entry and by the kernels, and on triangular matrices."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal
from numpy_oracle import assert_near, curvature, slope

import autodiff as ad
from autodiff.pipeline.debugging import tape_of
from autodiff.tape.format import fields
from autodiff.tape.operations import Op

LONG = 40


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def healthy(a):
    """Well conditioned, with its large entries in other rows for each matrix, so that it pivots."""
    n = a.shape[-1]
    rows = np.argsort(random(*a.shape[:-1]), -1)
    return 0.3 * np.tanh(a) + n * np.eye(n)[rows] * np.sign(random(*a.shape, seed=1))


def positive(a):
    return a @ a.mT + np.eye(a.shape[-1])


def triangle(a):
    return np.tril(0.3 * np.tanh(a) + np.diag(2 * (-1.0) ** np.arange(a.shape[-1])))


def diagonal(a):
    return np.triu(triangle(a))


FUNCTIONS = {
    "cholesky": lambda a, b: la.cholesky(positive(a)),
    "upper cholesky": lambda a, b: la.cholesky(positive(a), upper=True),
    "solve": lambda a, b: la.solve(healthy(a), b),
    "solve a vector": lambda a, b: la.solve(healthy(a), b.reshape(-1)[: a.shape[-1]]),
    "solve with one matrix": lambda a, b: la.solve(healthy(a[(0,) * (a.ndim - 2)]), b),
    "solve with constants": lambda a, b: la.solve(healthy(random(*a.shape)), b),
    "solve with a factor": lambda a, b: la.solve(la.cholesky(positive(a)), b),
    "solve with its transpose": lambda a, b: la.solve(la.cholesky(positive(a)).mT, b),
    "solve with a diagonal": lambda a, b: la.solve(diagonal(a), b),
    "solve a shuffled stack": lambda a, b: la.solve(healthy(a)[np.argsort(random(len(a)))], b),
    "inv": lambda a, b: la.inv(healthy(a)),
    "inv of a triangle": lambda a, b: la.inv(triangle(a).mT),
    "det": lambda a, b: la.det(healthy(a) / a.shape[-1]),
    "det of a triangle": lambda a, b: la.det(triangle(a) / 2),
    "slogdet": lambda a, b: np.stack(la.slogdet(healthy(a))),
    "slogdet of a triangle": lambda a, b: np.stack(la.slogdet(triangle(a).mT)),
    "eigvalsh": lambda a, b: la.eigvalsh(np.tanh(a) + np.diag(9.0 * np.arange(a.shape[-1]))),
    "svdvals": lambda a, b: la.svdvals(np.tanh(a) + np.diag(9.0 * np.arange(a.shape[-1]))),
    "matmul": lambda a, b: a @ b,
}
if tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 16):
    FUNCTIONS |= {
        "solve_triangular": lambda a, b: scipy.linalg.solve_triangular(positive(a), b),
        "cho_solve": lambda a, b: scipy.linalg.cho_solve(
            (scipy.linalg.cho_factor(positive(a))[0], False), b
        ),
    }


def flattened(name, batch, n, columns):
    """A function of one vector, and that vector's length."""
    cut = int(np.prod(batch)) * n * n

    def f(x):
        a, b = x[:cut].reshape(*batch, n, n), x[cut:].reshape(*batch, n, columns)
        return np.ravel(FUNCTIONS[name](a, b))

    return f, cut // n * (n + columns)


def check(name, batch, n, columns):
    f, size = flattened(name, batch, n, columns)
    x, u, v = random(3, size)
    value, change = ad.jvp(f, x, v)
    assert_near(value, f(x), 1e-11)
    assert_near(change, slope(f, x, v), 1e-6)
    weights = random(len(value)) / len(value)

    def total(x):
        return weights @ np.sin(f(x))

    config = ad.GradientConfig(total, u, mode="reverse", check=False)
    assert_near(config.gradient(x) @ v, weights * np.cos(value) @ change, 1e-10)
    assert_near(ad.hvp(total, x, v) @ u, curvature(total, x, u, v), 1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("batch", "n"), [((LONG,), 4), ((3,), 4), ((LONG,), 11), ((), 5)])
def test_values_and_derivatives(name, batch, n):
    check(name, batch, n, 2)


@given(
    st.sampled_from(sorted(FUNCTIONS)),
    st.sampled_from([(1,), (2, 3), (LONG,), (5, 1, 8)]),
    st.integers(1, 7),
    st.sampled_from([1, 3, 20]),
)
def test_any_shapes(name, batch, n, columns):
    check(name, batch, n, columns)


@pytest.mark.parametrize("n", [3, 9])
@pytest.mark.parametrize("shapes", [((LONG, 1), (3,)), ((2, 1), (LONG,)), ((LONG,), ())])
def test_stacks_broadcast(shapes, n):
    a, b = healthy(random(*shapes[0], n, n)), random(*shapes[1], n, 2)
    for f in (lambda t: la.solve(t * a, b), lambda t: la.solve(a, b / t)):
        value, change = ad.jvp(f, 1.0, 1.0)
        assert_near(value, la.solve(a, b), 1e-12)
        assert_near(change, -value, 1e-12)


def opcodes(f, x):
    return fields(tape_of(f, x).code)["op"].tolist()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n", [4, 11])
def test_a_longer_stack_takes_no_more_instructions(name, n):
    if n > 8 and "shuffled" in name:
        pytest.skip("a shuffle of long runs of slots takes a copy for each run")

    def length(count):
        def f(x):
            return np.sum(FUNCTIONS[name](x[..., :n], x[..., n:]))

        return len(opcodes(f, random(count, n, n + 1)))

    assert length(400) <= length(100) + 20  # a gather may take a few copies


@pytest.mark.parametrize("function", [la.inv, la.det, lambda a: la.slogdet(a)[1]])
@pytest.mark.parametrize(
    "build",
    [
        triangle,
        diagonal,
        lambda a: np.diag(a[0]),
        lambda a: la.cholesky(positive(a)),
        lambda a: la.cholesky(positive(np.stack([a, a.T]))).mT[1],
    ],
)
def test_a_triangle_needs_no_factors(build, function):
    assert Op.LU not in opcodes(lambda a: function(build(a)), random(6, 6))


def test_zeros_in_live_data_are_not_taken_for_a_triangle():
    def f(x, a):
        return la.solve(a, x)

    config = ad.JacobianConfig(f, np.ones(5), args=(np.eye(5),))
    assert_near(config.jacobian(np.ones(5), a := healthy(random(5, 5))), la.inv(a), 1e-12)


@pytest.mark.parametrize("count", [3, LONG])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (la.cholesky, "not positive definite"),
        (la.inv, "Singular"),
        (lambda a: la.inv(np.tril(a)), "Singular"),
        (lambda a: la.solve(np.triu(np.tril(a)), np.zeros(4)), "Singular"),
    ],
)
def test_one_bad_matrix_raises(function, message, count):
    a = positive(random(count, 4, 4))
    config = ad.GradientConfig(lambda a: np.sum(function(a)), a)
    for k in range(4):
        bad = a.copy()
        bad[1, k] = bad[1, :, k] = 0
        with pytest.raises(la.LinAlgError, match=message):
            config.gradient(bad)


def cofactors(a):
    n = a.shape[-1]
    minors = [
        [(-1) ** (i + j) * la.det(np.delete(np.delete(a, i, -2), j, -1)) for j in range(n)]
        for i in range(n)
    ]
    return np.moveaxis(np.array(minors), (0, 1), (-2, -1))


@pytest.mark.parametrize("count", [6, LONG])
@pytest.mark.parametrize("part", [lambda a: a, np.tril])
def test_det_is_exact_at_the_singular_matrices_of_a_stack(count, part):
    a, v = random(2, count, 4, 4)
    config = ad.GradientConfig(lambda a: np.sum(la.det(part(a))), a)
    for rank in range(4):
        a[rank + 1] = np.round(2 * random(4, rank)) @ np.round(2 * random(rank, 4, seed=1))
    a[0, :, 1] = 0
    for point in (a, a[::-1]):
        assert_near(config.gradient(point), part(cofactors(part(point))), 1e-9)
    second = slope(lambda a: part(cofactors(part(a))), a, v)
    assert_near(ad.hvp(lambda a: np.sum(la.det(part(a))), a, v), second, 1e-6)


@pytest.mark.parametrize("special", [0.0, np.nan, np.inf, 1e300, 1e-300])
@pytest.mark.parametrize(
    "function",
    [la.det, lambda a: np.multiply(*la.slogdet(a)), lambda a: la.solve(a + np.eye(4), np.ones(4))],
)
def test_entries_and_kernels_agree_at_special_values(function, special):
    a = healthy(random(LONG, 4, 4))
    for k in range(16):
        a[k].flat[k] = special
    for k in range(4):
        a[16 + k, :, k] = special
    one_by_one = [ad.jvp(function, one, one)[0] for one in a]
    assert_allclose(ad.jvp(function, a, a)[0], one_by_one, 1e-9, 1e-12)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_scales(scale):
    a = positive(random(LONG, 4, 4))
    gradient = ad.gradient(lambda a: np.sum(la.slogdet(a)[1]), scale * a)
    assert_near(gradient * scale, la.inv(a).mT, 1e-10)
    value, change = ad.jvp(la.inv, scale * a, scale * a)
    assert_near(value * scale, la.inv(a), 1e-10)
    assert_near(change * scale, -la.inv(a), 1e-10)


@pytest.mark.parametrize("batch", [(), (LONG,)])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3], [3, 2, 1, 0]])
def test_det_of_a_triangle_whose_products_leave_the_range(order, batch):
    a = np.diag(np.array([1e-170, 1e-150, 1e150, 1e170])[order]) + np.zeros((*batch, 4, 4))
    assert_near(ad.jvp(lambda a: la.det(np.tril(a)), a, a)[0], np.ones(batch), 1e-12)


@pytest.mark.parametrize("batch", [(), (LONG,)])
@pytest.mark.parametrize("function", [la.det, lambda a: la.slogdet(a)[1]])
def test_a_nan_beside_the_diagonal_is_not_overlooked(function, batch):
    a = np.eye(4) + np.zeros((*batch, 4, 4))
    a[..., 0, 3] = np.nan
    assert_array_equal(ad.jvp(lambda a: function(np.triu(a)), a, a)[0], np.nan)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("singular", [[[0.0]], [[1.0, 2.0], [2.0, 4.0]], np.zeros((3, 3))])
def test_a_singular_matrix_in_a_stack_has_no_finite_slope_of_its_logarithm(singular, mode):
    n = len(singular)
    a = np.random.default_rng(0).normal(size=(20, n, n))
    config = ad.GradientConfig(lambda a: np.linalg.slogdet(a)[1].sum(), a, mode=mode)
    expected = np.linalg.inv(a[1:]).mT
    a[0] = singular
    gradient = config.gradient(a)
    assert not np.isfinite(gradient[0]).all()
    np.testing.assert_allclose(gradient[1:], expected, 1e-9)


def test_check_finite_tells_a_sum_that_overflows_from_an_entry_that_is_not_finite():
    from scipy.linalg import solve_triangular

    config = ad.GradientConfig(lambda a: solve_triangular(a, np.full(3, 1e308))[0], np.eye(3))
    assert config.value(1e308 * np.eye(3)) == pytest.approx(1)
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match="infs or NaNs"):
            config.value(np.eye(3) + np.diag([bad], -2))
