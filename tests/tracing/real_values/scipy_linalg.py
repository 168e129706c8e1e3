"""Calls of scipy.linalg."""

import numpy as np
from hypothesis import strategies as st
from scipy import linalg
from tracing.real_values.cases import IS_OLD_SCIPY, Case, example

either, one_of = st.booleans(), st.sampled_from
SQUARE = example(4, 4) + 2 * np.eye(4)
POSITIVE = SQUARE @ SQUARE.T
METRIC = np.eye(4) + np.full((4, 4), 0.25)
squares = one_of([SQUARE, SQUARE[:2, :2], SQUARE[:1, :1], np.triu(SQUARE), np.tril(SQUARE)])
matrices = one_of([example(5, 3), example(3, 5), SQUARE, example(1, 3), example(2, 7)])
sides = one_of([example(4), example(4, 2)])
subsets = one_of([None, (0, 1), (3, 3)])
STRUCTURES = ["gen", "sym", "pos"]
STRUCTURES += [] if IS_OLD_SCIPY else ["diagonal", "tridiagonal", "upper triangular"]


def cho_solve(c, lower, b):
    return linalg.cho_solve((c, lower), b)


def lu_solve(packed, b, trans):
    return linalg.lu_solve((packed, [2, 1, 3, 3]), b, trans)


def triangular_expm(a, lower):
    """With decaying modes, every entry of the result has all its digits."""
    rates = abs(np.tril(a, -1) if lower else np.triu(a, 1)) - np.diag(abs(np.diag(a)))
    return linalg.expm(rates)


def is_well_conditioned(a, *args, **kwargs):
    """Otherwise rounding decides a rank, a pivot or the vectors of a null space."""
    a = np.asarray(a, float)
    return np.isfinite(a).all() and a.any() and np.linalg.cond(a / abs(a).max()) < 1e8


def has_distinct_singular_values(a, *args, **kwargs):
    if not is_well_conditioned(a):
        return False
    values = linalg.svdvals(np.asarray(a, float))
    return np.all(-np.diff(values) > 1e-6 * values[0])


def has_distinct_eigenvalues(a, b=None, *, lower, **kwargs):
    try:
        values = linalg.eigvalsh(np.asarray(a, float), b, lower=lower)
    except ValueError:
        return True
    return np.all(np.diff(values) > 1e-6 * abs(values).max())


def is_not_long(a, *args):
    """SciPy's expm has no routine for long doubles, which are taken for doubles here."""
    return a.dtype != np.longdouble


FACTORISATIONS = [
    Case(linalg.cholesky, POSITIVE, lower=either),
    Case(linalg.cho_factor, POSITIVE, lower=either),
    Case(cho_solve, SQUARE, either, sides),
    Case(linalg.solve_triangular, SQUARE, sides, one_of([0, 1, "T"]), either, either),
    Case(linalg.solve, POSITIVE, sides, either, assume_a=one_of(STRUCTURES), transposed=either)
    .where(decades=3),
    Case(linalg.inv, squares),
    Case(linalg.det, squares).where(decades=60),
    Case(linalg.lu_factor, squares).where(requires=is_well_conditioned),
    Case(lu_solve, SQUARE, sides, one_of([0, 1])),
    Case(linalg.eigh, SQUARE, lower=either, driver=one_of([None, "ev", "evd", "evr", "evx"])).where(
        requires=has_distinct_eigenvalues),
    Case(linalg.eigh, SQUARE, one_of([None, METRIC]), lower=either, subset_by_index=subsets).where(
        requires=has_distinct_eigenvalues, decades=100),
    Case(linalg.eigvalsh, SQUARE, one_of([None, METRIC]), lower=either).where(decades=100),
    Case(linalg.svd, matrices, either).where(requires=has_distinct_singular_values),
    Case(linalg.svdvals, matrices),
    Case(linalg.qr, matrices, mode=one_of(["full", "economic", "r"])).where(
        requires=is_well_conditioned),
    Case(linalg.lstsq, one_of([example(4, 2), example(4, 6), SQUARE]), sides).where(
        requires=is_well_conditioned),
    Case(linalg.pinv, matrices, rtol=one_of([None, 0.3])),
    Case(linalg.pinvh, squares, rtol=one_of([None, 0.3]), lower=one_of([True, False])),
    Case(linalg.norm, matrices, one_of([None, "fro", "nuc", 1, 2, -2, np.inf])),
    Case(linalg.expm, squares).where(finite=True, decades=2, rtol=1e-11, requires=is_not_long),
]  # fmt: skip

CASES = [
    *(case.where(normwise=True) for case in FACTORISATIONS),
    Case(triangular_expm, example(2, 2), either).where(
        finite=True, decades=30, rtol=1e-11, requires=is_not_long
    ),
    Case(linalg.norm, example(5), one_of([None, 0, 1, 2, 3, -np.inf]), check_finite=either),
    Case(linalg.norm, example(3, 4), axis=one_of([0, -1]), keepdims=either),
    Case(linalg.block_diag, example(2, 3), example(2), example()).where(exact=True),
    Case(linalg.toeplitz, example(3), one_of([None, example(4, seed=1)])).where(exact=True),
    Case(linalg.hankel, example(3), one_of([None, example(4, seed=1)])).where(exact=True),
    Case(linalg.circulant, example(4)).where(exact=True),
    Case(linalg.khatri_rao, example(2, 3), example(4, 3)).where(exact=True),
]
