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
