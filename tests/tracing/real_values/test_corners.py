"""Corners of library functions that the generated test reaches only now and then."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from tracing.real_values.cases import Case, example
from tracing.real_values.harness import check, quietly
from tracing.real_values.operands import Operand

import autodiff as ad


@pytest.mark.parametrize("role", ["traced", "captured"])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_the_ends_of_ediff1d_take_the_dtype_of_the_array(dtype, role):
    case = Case(np.ediff1d, np.array([1, -5, 5], dtype), np.array([300, 2**40 + 7]), 1)
    array, end = case.operands()
    assert check(case, [Operand(array, role), Operand(end)])


@pytest.mark.parametrize(("dtype", "low"), [("f4", -0.1), ("f2", -0.1), ("i1", -300)])
def test_plain_data_is_clipped_in_the_dtype_of_a_traced_bound(dtype, low):
    data = np.array([-1, 0, 2], dtype)
    config = ad.JacobianConfig(lambda x: data.clip(low, x[0]), [0.7], check=False)
    assert config.value([0.7]).tolist() == [max(low, -1), 0, 0.7]


@pytest.mark.parametrize(
    "method",
    ["linear", "midpoint", "averaged_inverted_cdf", "interpolated_inverted_cdf", "hazen",
     "weibull", "median_unbiased", "normal_unbiased"],
)  # fmt: skip
@pytest.mark.parametrize("ends", [(0, np.inf), (-np.inf, 9)])
@pytest.mark.parametrize("middle", [[], [2], [2, 3, 5]])
def test_a_quantile_beside_an_infinity(middle, ends, method):
    a, q = np.array([*ends, *middle], float), np.arange(41) / 40
    with quietly():
        expected = np.quantile(a, q, method=method)
        config = ad.JacobianConfig(lambda a: np.quantile(a, q, method=method), a, check=False)
    found, finite = config.value(a), np.isfinite(expected)
    assert_array_equal(np.isfinite(found), finite)
    assert_allclose(found[finite], expected[finite], 1e-14, 1e-15)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("grid", [[0, 1, 2, 3, 4], [2, 4.5, 7, 10.5, 11.5], [9, 8, 6, 5, 1]])
def test_differences_around_a_value_that_is_not_finite(grid, odd, order):
    y, grid = np.array([1, -1.5, odd, 2, 4]), np.array(grid, float)
    with quietly():
        expected = np.gradient(y, grid, edge_order=order)
        config = ad.JacobianConfig(lambda y: np.gradient(y, grid, edge_order=order), y, check=False)
    assert_allclose(config.value(y), expected, 1e-14)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_central_difference_passes_over_a_missing_value(mode):
    y = np.array([1, np.nan, 4])
    config = ad.GradientConfig(lambda y: np.gradient(y, np.arange(3.0))[1], y, mode=mode)
    assert config.gradient(y).tolist() == [-0.5, 0, 0.5]


@pytest.mark.parametrize(
    "options",
    [{"mode": mode} for mode in ("linear_ramp", "mean", "median", "maximum", "minimum")]
    + [{"constant_values": 0.5}, {"mode": "linear_ramp", "end_values": 0.5}],
    ids=str,
)
def test_booleans_are_padded_without_rounding(options):
    truths = np.array([[0, 1, 1, 0], [1, 1, 0, 1], [0, 0, 0, 1]], bool)
    assert check(Case(np.pad, truths, ((1, 5), (2, 0)), **options), [Operand(truths)])


#: Its singular values are 1 and 2**-30, so in single precision its rank is one.
NEARLY_SINGULAR = np.float32([[1, 0], [0, 2.0**-30], [0, 0]])


@pytest.mark.parametrize("role", ["traced", "stored", "argument"])
@pytest.mark.parametrize(
    "case",
    [
        Case(np.linalg.pinv, NEARLY_SINGULAR),
        Case(np.linalg.pinv, NEARLY_SINGULAR, rtol=None),
        Case(np.linalg.lstsq, NEARLY_SINGULAR, np.ones(3, np.float32)),
        Case(linalg.pinv, NEARLY_SINGULAR),
        Case(linalg.lstsq, NEARLY_SINGULAR, np.ones(3, np.float32)),
        Case(linalg.lstsq, NEARLY_SINGULAR, np.ones(3)),
        Case(np.polyfit, np.float32([-2, 1, 2, 1, 2]), example(5), 1, full=True),
        Case(np.polyfit, np.float32(1 + np.arange(4) % 2 * 2.0**-23), example(4), 1, full=True),
    ],
    ids=repr,
)
def test_default_cutoffs_follow_the_dtype(case, role):
    first, *others = case.operands()
    assert check(case.where(normwise=True), [Operand(first, role), *map(Operand, others)])


def test_the_rank_of_traced_values_in_single_precision():
    def f(x):
        stored = np.zeros((3, 2), np.float32)
        stored[...] = x
        return np.linalg.matrix_rank(stored) * x[0, 0]

    assert ad.gradient(f, NEARLY_SINGULAR.astype(float))[0, 0] == 1


def test_a_fit_at_one_point_to_data_whose_mean_is_zero():
    x, y = np.ones(5), np.array([1.0, -1, 1, 0, -1])
    config = ad.JacobianConfig(lambda x: np.polyfit(x, y, 1), x, check=False)
    assert_allclose(config.value(x), 0, atol=1e-16)
    case = Case(np.polyfit, x, y, 1, full=True).where(normwise=True)
    assert check(case, [Operand(x), Operand(y, "argument", "reversed")])


def test_least_squares_of_rank_one_keeps_a_small_term():
    """The solution is a.b / a.a for the first column a, since the other is below the cutoff."""
    a, b = np.array([[0, 1e100], [0, 0], [1e100, 0], [1e200, 0]]), np.array([1, -2, -3, 0]) * 1e200
    config = ad.JacobianConfig(lambda a: np.linalg.lstsq(a, b)[0], a, check=False)
    assert_allclose(config.value(a), [-3e-100, 0], 1e-13)
    assert check(Case(np.linalg.lstsq, a, b).where(normwise=True), [Operand(a), Operand(b)])


def test_a_residual_that_overflows_by_rounding_alone_is_refused():
    a = np.array([[1, -0.5, 1], [1.5, 1.5, -1.5], [1, -0.5, 1], [0.5, 0.5, 0.5]])
    b = np.array([-1.68351790e100, -3.77139878e199, -1.02340691, -0.913219691])
    with quietly():
        try:
            found = ad.value_and_gradient(lambda b: np.linalg.lstsq(a, b)[1][0], b)[0]
        except ad.TraceError as error:
            assert "rounding overflows" in str(error)
        else:
            assert np.isfinite(found)
        # The first and third rows are equal, so this one does overflow.
        b[0] = 1e199
        assert ad.value_and_gradient(lambda b: np.linalg.lstsq(a, b)[1][0], b)[0] == np.inf


@pytest.mark.skipif(np.finfo(np.longdouble).nmant == 52, reason="long doubles are doubles here")
def test_the_spacing_of_long_doubles_is_refused():
    data = np.longdouble([1, 2])
    with pytest.raises(ad.TraceError, match="long doubles"):
        ad.gradient(lambda x: x @ np.spacing(x * data), np.ones(2))


def test_long_doubles_in_args_arrive_as_doubles():
    data = np.longdouble([1, 2])
    config = ad.GradientConfig(lambda x, a: x @ np.spacing(a), np.ones(2), args=(data,))
    assert config.gradient(np.ones(2), data).tolist() == [2.0**-52, 2.0**-51]


def test_a_cholesky_factor_of_a_matrix_that_is_definite_by_a_few_roundings():
    small = [[19, -7, -11, 18], [-7, 8, -1, -9], [-11, -1, 26, -10], [18, -9, -10, 27]]
    a = 2.0**52 + np.array([small, small])
    factor = ad.JacobianConfig(np.linalg.cholesky, a, check=False).value(a)
    assert_allclose(factor @ factor.mT, a, 2.0**-51)
    assert check(Case(np.linalg.cholesky, a).where(normwise=True), [Operand(a.astype(int))])


@pytest.mark.parametrize("n", [1e-10, 0.5, 40.0])
def test_no_failures_in_a_negative_binomial(n):
    """The logarithm of the probability is n log p."""
    hessian = ad.hessian(lambda x: stats.nbinom.logpmf(0, *x), np.array([n, 0.25]))
    assert_allclose(hessian, [[0, 4], [4, -16 * n]], 1e-14)
