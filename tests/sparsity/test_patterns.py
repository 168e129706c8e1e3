"""Patterns are as tight as the structure allows, and never follow from the numbers of a run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from sparse_checks import assert_equal_to_dense, full_hessian, full_jacobian, point, sparsity_line

import autodiff as ad
from autodiff.passes.linearize import linearize
from autodiff.rules import OPCODE
from autodiff.sparsity.colouring import colours_of, symmetric_colours_of
from autodiff.sparsity.dependences import dependences
from autodiff.sparsity.index_sets import SetSearch
from autodiff.sparsity.patterns import Pattern
from autodiff.tape.builder import Builder

BAND = sum(np.diag(np.full(24 - abs(k), 1.0 + k / 2), k) for k in (-1, 0, 1))
FIRST, SECOND = np.random.default_rng(0).integers(24, size=(2, 30))


def over_grid_points(u):
    rates = np.zeros(len(u))
    for i in range(len(u)):
        left = u[i - 1] if i else 0.5
        right = u[i + 1] if i < len(u) - 1 else np.exp(u[i])
        rates[i] = np.sin(left * right) - 2 * u[i] ** 2
    return rates


def delayed(x):
    """A state that is carried, but forgotten after two turns."""
    return ad.scan(lambda last, now: ((last[1], now), np.sin(last[0] * now)), (x[0], x[1]), x[2:])[
        1
    ]


def heat_steps(u):
    def step(u, _):
        return u + 0.1 * np.tanh(np.roll(u, 1) - u), None

    return ad.scan(step, u, length=5)[0]


def along_edges(x):
    flow, net = np.tanh(x[FIRST] * x[SECOND]), np.zeros(len(x))
    np.add.at(net, FIRST, flow)
    return np.sin(net)


def small_systems(x):
    return np.linalg.solve(x.reshape(6, 2, 2) + 5 * np.eye(2), np.ones((6, 2, 1))).ravel()


FUNCTIONS = {
    "a full matrix of constants": lambda x: np.sin(BAND @ x),
    "the same on the right": lambda x: np.sin(x.reshape(1, -1) @ BAND),
    "a full matrix that is assembled": lambda x: (np.diag(x) + np.diag(x[1:] ** 2, 1)) @ x,
    "a sparse matrix": lambda x: sparse.csr_array(BAND) @ np.sin(x),
    "a mask": lambda x: np.where(np.arange(24) % 3 == 0, np.sin(x), x[::-1] ** 2),
    "a weight of zero": lambda x: np.sin(x) + (np.arange(24) % 2) * x[::-1],
    "running sums": lambda x: np.cumsum(x.reshape(4, 6) ** 2, axis=1),
    "sums of rows": lambda x: np.sin(x.reshape(4, 6).sum(axis=1)),
    "stacks of products": lambda x: (a := x.reshape(6, 2, 2)) @ a.mT,
    "stacks of systems": small_systems,
    "a convolution": lambda x: np.convolve(x**2, [1.0, 2.0, 3.0], "same"),
    "gathers and scatters": along_edges,
    "a loop over grid points": over_grid_points,
    "a scan over the entries": delayed,
    "a scan over time": heat_steps,
    "a step function": lambda x: x * np.sign(x[::-1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_pattern_has_just_the_entries_that_can_be_other_than_zero(name):
    f, x = FUNCTIONS[name], point(24)
    config, dense = ad.JacobianConfig(f, np.zeros(24), sparse=True), full_jacobian(f, x)
    assert_equal_to_dense(config.jacobian(x), dense)
    assert np.array_equal(config.sparsity.toarray(), dense.reshape(-1, 24) != 0)


@pytest.mark.parametrize("f", [over_grid_points, delayed, heat_steps])
def test_long_loops_keep_their_sparsity_at_both_orders(f):
    x, v = point(1500), point(1500, 1)
    config = ad.JacobianConfig(f, x, sparse=True)
    assert config.sparsity.nnz <= 6 * 1500
    np.testing.assert_allclose(config.jacobian(x) @ v, ad.jvp(f, x, v)[1], atol=1e-12)

    def total(x):
        return np.sum(f(x) ** 2)

    hessian = ad.HessianConfig(total, x, sparse=True).hessian(x)
    assert hessian.nnz <= 11 * 1500
    np.testing.assert_allclose(hessian @ v, ad.hvp(total, x, v), atol=1e-11)


def test_a_loop_that_is_too_long_to_write_out_counts_as_full():
    def f(x):
        return np.append(ad.scan(lambda u, _: (np.sin(u), None), x[:3], length=5000)[0], x[3:])

    x = point(5)
    assert ad.jacobian(f, x, sparse=True).nnz == 5
    with ad.limits(tape_bytes=100_000):
        matrix = ad.jacobian(f, x, sparse=True)
    assert matrix.nnz == 9 + 2
    assert_equal_to_dense(matrix, ad.jacobian(f, x))


def test_live_data_that_is_zero_keeps_its_entries():
    config = ad.JacobianConfig(lambda x, a: a @ x, np.ones(4), args=(np.eye(4),), sparse=True)
    assert config.sparsity.nnz == 16
    assert_equal_to_dense(config.jacobian(np.ones(4), a := point((4, 4))), a)


def test_live_indices_may_point_anywhere():
    config = ad.JacobianConfig(lambda x, k: x[k] ** 2, point(5), args=(np.arange(3),), sparse=True)
    x, k = point(5), np.array([4, 4, 0])
    assert config.sparsity.nnz == 15
    assert_equal_to_dense(config.jacobian(x, k), np.diag(2 * x)[k])


def test_a_mask_counts_at_any_size():
    mask = np.arange(70_000) % 2 == 0
    matrix = ad.jacobian(lambda x: np.where(mask, x, x[::-1]), np.ones(70_000), sparse=True)
    assert matrix.nnz == 70_000 and (matrix.data == 1).all()


@pytest.mark.parametrize(
    "row",
    [
        lambda x: np.cumsum(x)[-1],
        lambda x: np.var(x),
        lambda x: ad.scan(lambda h, a: (np.sin(h) * np.cos(h) + a, None), 0.0, x)[0],
    ],
)
def test_sets_that_grow_on_the_way_take_no_quadratic_time(row):
    x = point(30_000)
    with ad.limits(tape_bytes=80 << 20):
        matrix = ad.jacobian(lambda x: np.append(row(x), np.sin(x)), x, sparse=True)
    assert matrix.nnz == 60_000
    np.testing.assert_allclose(matrix[[0]].toarray()[0], ad.gradient(row, x), atol=1e-13)


def test_sets_that_are_large_both_ways_need_little_memory():
    def f(u):
        return ad.scan(lambda u, _: (0.5 * np.sin(u + np.roll(u, 1)), None), u, length=150)[0]

    with ad.limits(tape_bytes=16 << 20):
        assert ad.JacobianConfig(f, point(700), sparse=True).sparsity.nnz == 700 * 151


@given(st.integers(1, 140), st.integers(1, 140), st.floats(0.5, 3), st.integers(0, 2**32))
def test_lists_and_bits_find_what_leads_where(inputs, outputs, degree, seed):
    count = inputs + 150 + outputs
    edges = np.tril(np.random.default_rng(seed).random((count, count)) < 3 * degree / count, -1)
    edges[:inputs] = edges[:, -outputs:] = False
    graph, origins, ends = sparse.csr_array(edges), np.arange(inputs), np.arange(count)[-outputs:]
    expected = np.isfinite(shortest_path(graph, indices=ends)[:, origins])
    search = SetSearch(graph, origins, ends, most := int(expected.sum()))
    for found in (search.by_bits(), search.by_lists(10**6, 10**6)[1]):
        assert found.nnz == most and np.array_equal(found.toarray(), expected)
    if most:
        search = SetSearch(graph, origins, ends, most - 1)
        assert search.by_bits() is None and search.by_lists(10**6, 10**6) == (True, None)


def test_a_slope_that_another_is_made_from_keeps_its_entries_both_ways():
    builder = Builder(2)
    first, second = builder.allocate(1), builder.allocate(1)
    builder.emit(OPCODE["sin"], first, 0)
    builder.emit(OPCODE["multiply"], second, first, 1)
    graph, seeds, slopes = dependences(
        linearize(builder.finish(*(builder.vector(k, 2) for k in (0, 2))))
    )
    for way, ends, expected in (
        (graph, (seeds, slopes), np.tri(2)),
        (graph.tocsc(), (slopes, seeds), np.tri(2).T),
    ):
        assert np.array_equal(SetSearch(way, *ends, 9).by_lists(99, 99)[1].toarray(), expected)


def test_a_pattern_that_is_far_too_full_is_refused():
    with pytest.raises(ad.TapeLimitError, match="not sparse enough"):
        ad.jacobian(np.sort, point(100_000), sparse=True)


def arrow(x):
    """The running sum keeps the entries from being plain weights."""
    scaled = np.sin(np.cumsum(np.stack([x, x[0] * x], axis=1), axis=1))[:, 1]
    return np.append(np.sum(scaled**2), scaled)


@pytest.mark.parametrize(("mode", "colours"), [("auto", 2), ("forward", 40), ("reverse", 41)])
def test_an_arrow_needs_both_directions(mode, colours):
    config, x = ad.JacobianConfig(arrow, point(40), mode=mode, sparse=True), point(40, 1)
    assert sparsity_line(config) == f"119 entries from {colours} colours"
    assert_equal_to_dense(config.jacobian(x), full_jacobian(arrow, x))


def test_a_loop_is_differentiated_in_both_directions_at_once():
    def f(x):
        total, each = ad.scan(lambda s, a: (np.sin(s + a), np.sin(a * x[0]) * x[1]), 0.0, x)
        return np.append(total, each)

    config, x = ad.JacobianConfig(f, point(40), sparse=True), point(40, 1)
    assert sparsity_line(config).endswith(" 3 colours")
    assert_equal_to_dense(config.jacobian(x), full_jacobian(f, x))


def test_a_symmetric_arrow_needs_two_colours():
    def f(x):
        return arrow(x)[0]

    config, x = ad.HessianConfig(f, point(40), sparse=True), point(40, 1)
    assert sparsity_line(config) == "118 entries from 2 colours"
    assert_equal_to_dense(config.hessian(x), full_hessian(f, x))


@given(st.integers(1, 150), st.integers(1, 150), st.floats(0, 1), st.integers(0, 2**32))
def test_colours_show_every_entry_of_any_matrix(m, n, density, seed):
    random = np.random.default_rng(seed)
    full = (random.random((m, 1)) < 0.02) | (random.random(n) < 0.02)
    matrix = (full | (random.random((m, n)) < density**4)) * random.integers(1, 1000, (m, n))
    square = matrix[:n, :m] + matrix[:n, :m].T
    for a, symmetric in ((matrix, False), (square, True)):
        pattern = Pattern(sparse.csc_array(a != 0))
        colours = symmetric_colours_of(pattern) if symmetric else colours_of(pattern, "auto")
        (i, j), palette = pattern.places(), np.arange(max(*colours.counts, 1))
        by_column = (a @ (colours.columns[:, None] == palette))[i, colours.columns[j]]
        by_row = (a.T @ (colours.rows[:, None] == palette))[j, colours.rows[i]]
        assert np.array_equal(np.where(colours.is_by_row, by_row, by_column), a[i, j])
