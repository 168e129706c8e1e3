"""Sparse matrices through all that a config does, and full matrices that use their patterns."""

import pathlib
import pickle
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from random_programs import assert_near
from scipy.sparse.linalg import spsolve
from sparse_checks import assert_equal_to_dense, full_hessian, full_jacobian, point, sparsity_line

import autodiff as ad
from autodiff.pipeline import derive
from autodiff.specialise.tiers import specialise

MODES = ["auto", "forward", "reverse"]


def chain(x):
    return np.sin(x[1:] * x[:-1])


def energy(x):
    return np.sum(chain(x) ** 2)


def forked(x):
    if x[0] > 1.2:
        return x[::-1] ** 2
    return np.cumsum(x) if x[0] < 0.8 else np.sin(x) if x[1] > 1 else np.cos(x)


def same(a, b):
    parts = ("data", "indices", "indptr")
    return all(getattr(a, name).tobytes() == getattr(b, name).tobytes() for name in parts)


@pytest.mark.parametrize("preallocate", [False, True])
def test_each_path_has_its_own_pattern(preallocate):
    xs = point((30, 5))
    config = ad.JacobianConfig(forked, xs[0], sparse=True, preallocate=preallocate)
    first = config.sparsity
    for x in [*xs, *xs]:
        assert_equal_to_dense(matrix := config.jacobian(x), dense := ad.jacobian(forked, x))
        assert matrix.nnz == np.count_nonzero(dense)
    assert "paths: 4 " in config.explain() and same(config.sparsity, first)
    assert first.dtype == bool


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_gives_a_list_whatever_the_patterns(threads):
    config, xs = ad.JacobianConfig(forked, np.ones(5), sparse=True), point((30, 5))
    for _ in ("with paths to record", "with all known"):
        values, matrices = config.batch(xs, threads=threads)
        assert type(matrices) is list and np.array_equal(values, list(map(config.value, xs)))
        assert all(same(matrix, config.jacobian(x)) for matrix, x in zip(matrices, xs, strict=True))
    assert config.batch(xs[:0])[1] == []


def test_a_batch_of_hessians_with_args_of_a_new_form():
    def f(x, power):
        return np.sum(chain(x) ** power)

    config, xs = ad.HessianConfig(f, point(6), args=(2,), sparse=True), point((3, 6))
    for value, gradient, hessian, x in zip(*config.batch(xs, 3), xs, strict=True):
        assert_near(value, f(x, 3))
        assert_near(gradient, ad.gradient(f, x, args=(3,)))
        assert_equal_to_dense(hessian, full_hessian(f, x, 3))


class Pickling(Executor):
    """Three workers that, like processes, share no object with the caller."""

    _max_workers = 3

    def submit(self, *task):
        function, *args = pickle.loads(pickle.dumps(task))
        (future := Future()).set_result(function(*args))
        return future


def test_workers_share_out_colours_and_rows():
    config, xs = ad.JacobianConfig(np.cumsum, np.ones(30), chunk=4, sparse=True), point((3, 30))
    alone = config.jacobian(xs[0])
    assert_equal_to_dense(alone, np.tri(30))
    assert same(config.jacobian(xs[0], threads=3), alone)
    with Pickling() as pool:
        assert same(config.jacobian(xs[0], executor=pool), alone)
        assert [same(one, alone) for one in config.batch(xs, executor=pool)[1]] == [True] * 3


def test_threads_that_meet_new_paths_together_get_the_same_bits():
    config, xs = ad.JacobianConfig(forked, np.ones(5), sparse=True), point((12, 5))
    barrier = threading.Barrier(4)

    def work(_):
        barrier.wait()
        return list(map(config.jacobian, xs))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(4)):
            assert all(map(same, found, map(config.jacobian, xs)))


def test_a_result_is_the_callers_own():
    config, x = ad.JacobianConfig(chain, point(5), sparse=True), point(5)
    expected = config.jacobian(x).copy()
    for spoilt in (config.jacobian(x), config.sparsity, config.batch([x])[1][0]):
        spoilt.data[:] = spoilt.indices[:] = spoilt.indptr[:] = 0
    assert same(config.jacobian(x), expected) and config.sparsity.sum() == 8


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("threads", [1, 2])
def test_second_derivatives_at_kinks(mode, threads):
    def f(x):
        return np.sum(abs(np.diff(x)) ** 2) + np.sum(np.maximum(x, 0) * x) + np.max(x[:6]) ** 2

    config = ad.HessianConfig(f, point(40), mode=mode, sparse=True)
    for x in (np.zeros(40), np.repeat(point(20), 2), point(40, 1)):
        hessian = config.hessian(x, threads=threads)
        assert_equal_to_dense(hessian, full_hessian(f, x))
        assert np.array_equal(hessian.indices, config.sparsity.indices)


@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_slope_spoils_no_other_entry_in_either_tier(mode):
    def f(x):
        return np.sqrt(x[1:]) + np.log(x[:-1])

    config, x = ad.JacobianConfig(f, np.ones(9), mode=mode, sparse=True), np.ones(9)
    x[[2, 6]] = 0, -1
    expected = ad.jacobian(f, x)
    assert np.isinf(expected).sum() == 2 and np.isnan(expected).any()
    for _ in range(3):
        np.testing.assert_array_equal(config.jacobian(x).toarray(), expected)
        specialise(config._first_program())


@pytest.mark.parametrize(
    ("f", "x", "shape"),
    [
        (lambda x: x.T * x[0, 0], np.ones((2, 3)), (6, 6)),
        (np.sum, np.ones(3), (1, 3)),
        (lambda t: [t, 1.0], 2.0, (2, 1)),
        (lambda x: x[:0], np.ones(3), (0, 3)),
        (lambda x: np.ones(2), np.ones(0), (2, 0)),
        (np.floor, np.ones(2), (2, 2)),
        (lambda x: x, np.ones(2), (2, 2)),
    ],
)
@pytest.mark.parametrize("mode", MODES)
def test_any_shapes_are_flattened(f, x, shape, mode):
    matrix = ad.JacobianConfig(f, x, mode=mode, sparse=True).jacobian(x)
    assert matrix.shape == shape
    assert_equal_to_dense(matrix, ad.jacobian(f, x))


def test_a_linear_function_has_an_empty_hessian():
    assert ad.hessian(np.sum, np.ones(3), sparse=True).nnz == 0


def test_what_is_refused():
    config, x = ad.JacobianConfig(chain, np.ones(3), sparse=True), np.ones(3)
    assert same(ad.jacobian(chain, x, config), ad.jacobian(chain, x, config, sparse=True))
    for call in (
        lambda: config.jacobian(x, out=np.empty((2, 3))),
        lambda: ad.jacobian(chain, x, sparse=True, out=np.empty((2, 3))),
        lambda: ad.hessian(energy, x, sparse=True, out=np.empty((3, 3))),
        lambda: ad.jacobian(chain, x, config, sparse=False),
        lambda: ad.hessian(energy, x, ad.HessianConfig(energy, x), sparse=True),
    ):
        with pytest.raises(ValueError, match="sparse="):
            call()
    with pytest.raises(ValueError, match="scalar"):
        ad.hessian(chain, x, sparse=True)


def test_copies_and_pickles_stay_sparse():
    config, x = ad.HessianConfig(energy, point(5), sparse=True, preallocate=True), point(5, 1)
    for twin in (config.copy(), config.refresh(), pickle.loads(pickle.dumps(config))):
        assert same(twin.hessian(x), config.hessian(x))


def test_a_refresh_finds_the_pattern_of_todays_data():
    matrix = np.eye(3)
    config = ad.JacobianConfig(lambda x: matrix @ x, np.ones(3), sparse=True)
    matrix[0] = 1
    assert (config.sparsity.nnz, config.refresh().sparsity.nnz) == (3, 5)


@pytest.mark.filterwarnings("error")
def test_stored_sparse_configs_open():
    stored = pathlib.Path(__file__).with_name("sparse_format_3.pickle")
    jacobian, hessian = pickle.loads(stored.read_bytes())
    assert_equal_to_dense(jacobian.jacobian([1.0, 1.0]), np.tri(2))
    assert_equal_to_dense(hessian.hessian([2.0, 3.0]), 1 - np.eye(2))


def with_full_row(x):
    return np.append(chain(x) * x[0], energy(x))


@pytest.mark.parametrize("f", [chain, with_full_row, np.floor])
def test_a_sparse_jacobian_nests(f):
    x, v = point(12), point(12, 1)
    config = ad.JacobianConfig(f, x, sparse=True)
    expected = ad.gradient(lambda y: np.sum((ad.jacobian(f, y) @ v) ** 2), x)
    for inner in (config.jacobian, lambda y: ad.jacobian(f, y, sparse=True)):

        def outer(y, inner=inner):
            return np.sum((inner(y) @ v) ** 2)

        assert_near(ad.gradient(outer, x), expected)
        assert_near(ad.GradientConfig(outer, 2 * x).gradient(x), expected)


def test_a_sparse_newton_step_is_differentiated():
    def step(x, sparse):
        def f(y):
            return energy(y * x[0]) + np.sum(y**4)

        hessian, solve = ad.hessian(f, x, sparse=sparse), spsolve if sparse else np.linalg.solve
        return np.sum(solve(hessian, x))

    x = point(7)
    assert_near(ad.gradient(step, x, args=(True,)), ad.gradient(step, x, args=(False,)))


def smoothed(x):
    return np.sin(np.cumsum(x.reshape(-1, 2), axis=1)).ravel()


@pytest.mark.parametrize(("f", "way"), [(chain, "no sweep"), (smoothed, "2 colours")])
def test_a_large_full_matrix_comes_from_its_pattern(f, way):
    config, x = ad.JacobianConfig(f, np.zeros(300)), point(300)
    assert sparsity_line(config) == f"a full matrix from {way}"
    dense = full_jacobian(f, x)
    assert_near(config.jacobian(x, out=np.full(dense.shape, np.nan)), dense)
    assert np.array_equal(config.jacobian(x, threads=2), config.batch([x, x])[1][1])
    assert_equal_to_dense(config.sparsity * 1.0, 1.0 * (dense != 0))

    def total(x):
        return np.sum(abs(f(x)) ** 2)

    config, x[:4] = ad.HessianConfig(total, x), 0
    assert sparsity_line(config).startswith("a full matrix")
    assert_near(config.hessian(x), full_hessian(total, x))


@pytest.mark.parametrize("f", [chain, smoothed])
def test_so_does_a_very_large_one_without_a_config(f, monkeypatch):
    def total(x):
        return np.sum(abs(f(x)) ** 2)

    x = np.maximum(point(100) - 0.8, 0)
    expected = full_jacobian(f, x), full_hessian(total, x)
    monkeypatch.setattr(derive, "_ONE_CALL", 1e4)
    monkeypatch.delattr(derive, "_jacobian")
    assert_near(ad.jacobian(f, x), expected[0])
    assert_near(ad.hessian(total, x), expected[1])


@pytest.mark.parametrize(("f", "size"), [(chain, 60), (np.cumsum, 300)])
def test_a_small_or_a_well_filled_matrix_takes_plain_sweeps(f, size):
    assert sparsity_line(ad.JacobianConfig(f, np.ones(size))) is None


def test_a_full_hessian_keeps_to_a_rule_that_makes_it_unsymmetric():
    @ad.primitive(vjp=lambda w, value, a, b: (w * b, 2 * w * a))
    def product(a, b):
        return a * b

    expected = 2 * np.eye(300)
    expected[0, 1], expected[1, 0] = 1, 2
    config = ad.HessianConfig(lambda x: product(x[0], x[1]) + x @ x, np.zeros(300))
    assert_near(config.hessian(point(300)), expected)
