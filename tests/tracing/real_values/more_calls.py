"""Calls that the table in numpy_cases does not make: methods, subscripts, options and sizes."""

import functools
import math
import operator
import statistics

import numpy as np
from hypothesis import strategies as st
from numpy import linalg as la
from tracing.real_values.cases import Case, example

V, W, M, C = example(5), example(5, seed=1), example(3, 4), example(2, 3, 4)
S, PLACES = np.float64(0.7), np.array([2, 0, 1, 2])
FLAG, AXIS = st.booleans(), st.integers(-3, 2)
AXES = st.one_of(st.none(), AXIS, st.lists(st.integers(0, 2), unique=True).map(tuple))
ORDER, MODE = st.sampled_from("CF"), st.sampled_from(["full", "same", "valid"])
DTYPE = st.sampled_from(["f8", "f4", "f2", "i8", "i1", "u1", "?"])


@functools.cache
def arrays(ndim, longest):
    return st.tuples(*[st.integers(1, longest)] * ndim).map(lambda shape: example(*shape))


SQUARE = st.integers(1, 9).map(lambda n: example(n, n))


def method(name, *args, **kwargs):
    def call(array, *args, **kwargs):
        return getattr(array, name)(*args, **kwargs)

    return Case(call, *args, **kwargs).where(name=f"ndarray.{name}")


def attribute(name):
    return Case(operator.attrgetter(name), C).where(name=f"ndarray.{name}", exact=True)


def _is_packed(a, shape, strides):
    """Otherwise those strides would reach into memory that is not the array's."""
    return a.dtype.itemsize == 8 and a.flags.c_contiguous


def _is_in_range(a, dtype):
    """What a float becomes in an integer dtype that cannot hold it is left open."""
    return np.dtype(dtype).kind not in "iu" or a.dtype.kind != "f" or np.all((a >= 0) & (a < 100))


METHODS = [
    Case(np.isfortran, M),
    Case(np.require, M, "f8", st.sampled_from(["C", "F", "W"])),
    Case(np.lib.stride_tricks.as_strided, V, (3, 2), (8, 16)).where(requires=_is_packed),
    *(
        method(name, C, axis=AXES, keepdims=FLAG)
        for name in ("all", "any", "max", "min", "mean", "prod", "std", "sum", "var")
    ),
    *(method(name, C, AXIS) for name in ("argmax", "argmin", "cumprod", "cumsum", "sort")),
    *(method(name, C, ORDER) for name in ("copy", "flatten", "ravel")),
    *(method(name, M) for name in ("conj", "conjugate", "nonzero", "squeeze", "tolist", "view")),
    *(method(name, M, st.integers(-2, 2)) for name in ("diagonal", "trace", "item")),
    *map(attribute, ("T", "mT", "real", "imag", "shape", "ndim", "size")),
    method("argsort", C, AXIS, kind="stable"),
    method("astype", abs(M), DTYPE).where(requires=_is_in_range, exact=True),
    method("choose", PLACES, [M[0], 0.1, M[1]]),
    method("clip", M, -0.1, S).where(exact=True),
    method("compress", M, V[:3] > 0, 0),
    method("dot", M, M.T),
    method("fill", M, S).where(requires=lambda a, value: _is_in_range(value, a.dtype)),
    method("partition", V[:2], 0),
    method("argpartition", V[:2], 0).where(requires=lambda a, _: len(np.unique(a)) == 2),
    method("put", V, PLACES, S).where(requires=lambda a, _, v: _is_in_range(v, a.dtype)),
    method("repeat", M, 2, st.integers(-1, 1)),
    method("reshape", C, (4, -1), order=ORDER),
    method("round", M, st.integers(-2, 3)).where(exact=True),
    method("searchsorted", np.sort(V), M).where(requires=lambda a, v: np.all(a[1:] >= a[:-1])),
    method("swapaxes", C, AXIS, AXIS),
    method("take", C, PLACES, AXIS),
    method("transpose", C, st.permutations([0, 1, 2])),
]


def _assigned(a, key, value):
    a[key] = value


def _in_place(apply, a, b):
    return apply(a, b)


_OPERATORS = "add sub mul truediv floordiv mod pow".split()  # noqa: SIM905
_KEYS = [PLACES, (PLACES, PLACES), (..., PLACES), (np.int64(1), np.int64(-2)), M > 0, V[:3] > 0]
_IDIOMS = {
    "subscript": [Case(lambda a, key: a[key], M, key) for key in _KEYS],
    "assignment": [
        Case(_assigned, M, key, S).where(requires=lambda a, _, v: _is_in_range(v, a.dtype))
        for key in _KEYS
    ],
    "operator": [
        Case(getattr(operator, name), *pair)
        for name in [*_OPERATORS, "lt", "le", "eq", "ne", "ge", "gt"]
        for pair in [(V, W), (S, V[0]), (V, 0.1), (0.1, S), (V, 3), (S, V)]
    ],
    "operator in place": [Case(_in_place, getattr(operator, f"i{n}"), V, W) for n in _OPERATORS],
    "Python's float": [
        Case(lambda s, a: (float(s) * a, a <= float(s), float(s) - a[0], float(s) < a[0]), S, V)
    ],
    "picked and compared": [
        Case(lambda a, v: (a[np.argsort(v, stable=True)] <= 0.1, a[np.argmax(v)] - a[0]), V, W),
        Case(lambda a, v: (np.where(v > 0, a, 0.1) == 0.1, np.where(v > 0, a, a[0]) - a[0]), V, W),
        Case(lambda a, v: (np.select([v > 1, v > 0], [a, 0.1]), np.choose(v > 0, [1, a])), V, W),
    ],
    "making arrays": [
        Case(lambda a, b: (np.array([a, b]), np.array([a[0], 0.1]), np.array([300, b[0]])), V, W),
        Case(lambda a, s: (np.full(3, s), np.zeros_like(a), np.ones_like(a), np.asarray(a)), V, S),
        Case(lambda a, b: (np.hstack([a, 0.1]), np.append(a, 300), np.r_[a, 2, b]), V, W),
    ],
}


def _from_math(name, *args):
    def call(*args):
        return getattr(math, name)(*map(float, args))

    return Case(call, *args).where(name="math")


_UNARY = """acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs
frexp gamma isfinite isinf isnan lgamma log log10 log1p log2 modf radians sin sinh
sqrt tan tanh"""
_BINARY = "atan2 copysign fmod hypot isclose log nextafter pow remainder"
_QUANTILES = st.sampled_from(
    ["linear", "lower", "nearest", "midpoint", "averaged_inverted_cdf", "closest_observation",
     "hazen", "weibull"]
)  # fmt: skip
CASES = [
    *METHODS,
    *(case.where(name=name, exact=True) for name, cases in _IDIOMS.items() for case in cases),
    *(_from_math(name, S) for name in _UNARY.split()),
    *(_from_math(name, S, V[0]) for name in _BINARY.split()),
    *(
        Case(lambda v, f=f: f([float(entry) for entry in v]), V).where(
            name="statistics", finite=True, decades=100
        )
        for f in (statistics.mean, statistics.fmean, statistics.pstdev, statistics.variance)
    ),
    *(
        Case(f, C, axis=AXES, keepdims=FLAG)
        for f in (np.median, np.nanmedian, np.nanmax, np.nanmean, np.nanstd, np.nanprod, np.ptp)
    ),
    *(Case(f, arrays(1, 40)) for f in (np.prod, np.cumprod, np.cumsum, np.sort, np.unique)),
    *(Case(f, arrays(1, 9), arrays(1, 9), MODE) for f in (np.convolve, np.correlate)),
    *(Case(f, C, abs(V) / 2, AXIS, method=_QUANTILES) for f in (np.quantile, np.nanquantile)),
    *(Case(f, SQUARE) for f in (la.det, la.slogdet, la.inv, la.cond)),
    *(Case(f, arrays(2, 9)) for f in (la.qr, la.pinv, la.svdvals, la.matrix_rank)),
    Case(la.eigh, SQUARE, st.sampled_from("LU")),
    Case(la.svd, arrays(2, 9), FLAG),
    Case(np.interp, np.array([-2, -1, -0.5, 0, 0.5, 1, 2]), [-1, 0, 0.5, 1, 2], V),
    Case(np.lexsort, (V, np.round(W))),
    Case(np.isin, V, np.append(V[:2], W)),
    Case(np.piecewise, V, [W > 0], [np.negative, 2.0]),
    Case(np.matmul, example(9, 20), example(20, 11)),
]
CASES += [Case(np.trapz, example(6))] if hasattr(np, "trapz") else []
