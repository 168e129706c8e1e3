"""Gradients through sparse and banded systems, roots and matrix functions, against plain calls."""

import itertools
import sys

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import spsolve

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up

SIDE = 100
#: The conduction matrix of a square element with four nodes.
ELEMENT = linalg.circulant([4, -1, -2, -1]) / 6


def plate():
    """The thermal compliance of a plate that is cooled along one edge, with SIDE**2 unknowns."""
    nodes = np.arange((SIDE + 1) * SIDE).reshape(SIDE + 1, SIDE)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
    corners = corners.reshape(-1, 4)
    rows, columns = np.repeat(corners, 4, axis=1).ravel(), np.tile(corners, 4).ravel()
    load = np.ones(SIDE**2)

    def compliance(density):
        entries = np.outer(1e-3 + density**3, ELEMENT).ravel()
        matrix = sparse.coo_array((entries, (rows, columns))).tocsc()
        return load @ spsolve(matrix[SIDE:, SIDE:], load)

    return compliance, np.linspace(0.4, 0.9, len(corners))


def wall():
    def temperature(conductivity):
        bands = np.zeros((3, SIDE**2))
        bands[0, 1:] = bands[2, :-1] = -conductivity[1:-1]
        bands[1] = conductivity[:-1] + conductivity[1:]
        return linalg.solve_banded((1, 1), bands, np.ones(SIDE**2)).mean()

    return temperature, np.linspace(1, 2, SIDE**2 + 1)


def binding():
    def bound(p):
        def balance(c):
            return [c[0] + c[2] - p[0], c[1] + c[2] - p[1], c[0] * c[1] - p[2] * c[2]]

        return optimize.fsolve(balance, [1.0, 1.0, 1.0])[2]

    return bound, np.array([2.0, 1.5, 0.8])


def matrix_function(function):
    return lambda a: np.trace(function(a)), 4 * np.eye(10) + np.cos(np.arange(100)).reshape(10, 10)


WORKLOADS = {
    "compliance, 10,000 unknowns": plate,
    "solve_banded, 10,000 unknowns": wall,
    "fsolve, 3 unknowns": binding,
    "sqrtm, 10 x 10": lambda: matrix_function(linalg.sqrtm),
    "logm, 10 x 10": lambda: matrix_function(linalg.logm),
}


def measure(f, x):
    """Every call is at another point than the last, so none finds its factorisation made."""
    config, points = ad.GradientConfig(f, x), (x * (1 + k % 100 / 1e4) for k in itertools.count())
    calls = {
        "plain call": lambda: f(next(points)),
        "gradient": lambda: config.gradient(next(points)),
        "without a config": lambda: ad.gradient(f, next(points)),
    }
    warm_up(config, calls["gradient"])
    return race(calls, rounds=7)


def main():
    with one_core():
        rows = {name: measure(*build()) for name, build in WORKLOADS.items()}
    print_table("milliseconds", rows, scale=1e3)
    name, row = next(iter(rows.items()))
    ratio = row["gradient"] / row["plain call"]
    return verdict("the gradient of a compliance, against the plain call", {name: ratio}, 2)


if __name__ == "__main__":
    sys.exit(not main())
