"""The coefficients that the steppers read, against the conditions that define them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from autodiff.drivers import radau
from autodiff.drivers.tableaux import tableau_of


def trees(order):
    """The rooted trees with so many nodes, each as the sorted tuple of its subtrees."""
    if order == 1:
        return {()}
    return {
        tuple(sorted([*trunk, branch]))
        for size in range(1, order)
        for branch in trees(size)
        for trunk in trees(order - size)
    }


def stage_weights(tree, matrix):
    """Butcher's weights of a tree at each stage, its nodes and its density."""
    weights, nodes, density = np.ones(len(matrix)), 1, 1
    for branch in tree:
        inner, more, factor = stage_weights(branch, matrix)
        weights, nodes, density = weights * (matrix @ inner), nodes + more, density * factor
    return weights, nodes, density * nodes


@pytest.mark.parametrize(
    ("name", "order", "of_errors", "within"),
    [("RK23", 3, [2], 3), ("RK45", 5, [4], 4), ("DOP853", 8, [5, 3], 7)],
)
def test_the_order_conditions(name, order, of_errors, within):
    arrays = tableau_of(name)._arrays
    count, end = len(arrays["weights"]), getattr(integrate, name).n_stages
    matrix, errors, polynomial = (
        arrays[key][:, :count] for key in ("weights", "errors", "polynomial")
    )
    assert_allclose(matrix.sum(1), arrays["nodes"][0, :count], atol=1e-13)
    share, interpolating = 0.37, 0
    for k, row in reversed(list(enumerate(polynomial))):
        interpolating = (interpolating + row) * (1 - share if k % 2 else share)
    for size in range(1, order + 1):
        for tree in trees(size):
            weights, _, density = stage_weights(tree, matrix)
            assert abs(matrix[end] @ weights - 1 / density) < 1e-12
            assert size > within or abs(interpolating @ weights - share**size / density) < 1e-12
            for row, exact_to in zip(errors, of_errors, strict=True):
                assert size > exact_to or abs(row @ weights) < 1e-12


def test_radau_has_the_nodes_of_order_5_and_a_polynomial_through_them():
    assert_allclose(radau.NODES, [(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
    rows = tableau_of("Radau")._arrays["polynomial"][:, radau.INCREMENTS :][:, :3]
    share = radau.NODES[:, None]
    assert_allclose(
        share * (rows[0] + (1 - share) * (rows[1] + share * rows[2])), np.eye(3), atol=1e-13
    )
    powers = np.arange(1, 4)
    assert_allclose(radau._INVERSE @ share**powers, powers * share ** (powers - 1))
