"""Everyday Python on traced values: conversions, type tests, text, caches and refusals."""

import copy
import fractions
import functools
import logging
import math
import numbers
import pickle
import statistics
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import exp as renamed

import numba
import numpy as np
import pytest
from scipy import integrate, optimize, special

import autodiff as ad

DATA = np.array([1.0, -2.0, 0.5])


@dataclass
class Vector:
    a: float
    b: float

    def __add__(self, other):
        return Vector(self.a + other.a, math.exp(self.b) + other.b)

    def __rmul__(self, factor):
        return Vector(float(factor) * self.a, math.sin(factor) * self.b)

    def __abs__(self):
        return math.hypot(self.a, self.b)


@numba.njit
def jitted(x):
    out = np.empty(len(x))
    for i in numba.prange(len(x)):
        out[i] = math.log(x[i]) * max(x[0], 1.0)
    return out.sum()


@numba.vectorize
def jitted_each(a, b):
    return math.exp(a) if a > b else a * b


@functools.singledispatch
def by_class(value):
    return 0.0


by_class.register(np.ndarray, lambda value: value.sum())
by_class.register(float, lambda value: math.exp(value))


def matching(value):
    match value:
        case int():
            return 0.0
        case float(number):
            return number**2
        case np.ndarray(shape=(3,)):
            return value.sum()


def threaded(x):
    with ThreadPoolExecutor(1) as pool:
        return sum(list(pool.map(lambda v: math.exp(v), x)))


def failing_factorisation(x):
    try:
        return np.linalg.cholesky(np.array([[1, x[0]], [x[0], 1]]))[1, 1]
    except np.linalg.LinAlgError:
        return x[1] ** 2


PROGRAMS = [
    lambda x: renamed(x[0]) * float(x[1]) + x[2].item() + x.item(0) + np.float64(x[1]),
    lambda x: sum(x) + sum(v**2 for v in x) + sum([x, x * x], 1.0)[1] + abs(-x[0]),
    lambda x: max(x) + min(x[0], 1.0) + max(x, key=lambda v: math.sin(3 * v)) + sorted(x)[1],
    lambda x: max([], default=x[0]) + max((x[0], 1), (x[1], 2))[0] + max(x[:1], x[1:2])[0],
    lambda x: np.array([[x[0], 1], (2.0, x[1])]).sum(0) @ np.asarray([x[2], 3], dtype=float),
    lambda x: np.array(x, ndmin=2)[0, 1] * np.asarray(x[0]) + np.array([x, DATA]).T[1, 0],
    lambda x: np.sum([x[0], x[1]]) + np.mean(np.exp([x[0], 1.0])) + np.dot([x[0], 1, 2], DATA),
    lambda x: np.sum(np.exp(DATA * [x[0], x[1], 1])) + np.sum(np.sin([x[0], 1, 2] - DATA)),
    lambda x: np.fromiter((v * v for v in x), float).sum() + DATA.dot(x),
    lambda x: np.sum(np.exp(np.array(deque(x)))) + np.sum(list(map(math.exp, x))),
    lambda x: x[int(x[0])] * [1, 2, 3][round(x[2])] + sum([x[0]] * np.sum(x > 0.8)),
    lambda x: sum(x[i] for i in range(math.ceil(x[0]))) + divmod(x[2], 0.5)[1],
    lambda x: abs(x[0] * Vector(x[1], x[2]) + Vector(1.0, x[0])),
    lambda x: functools.reduce(lambda a, b: a * math.cos(b), x),
    lambda x: copy.deepcopy({"x": x})["x"][0] * copy.copy(x)[1] + sum(x.flat),
    lambda x: by_class(x) + by_class(x[0]) + matching(x) + matching(x[1]),
    lambda x: jitted_each(x, 0.8).sum() + jitted_each(x[0], x[1]),
    lambda x: np.vectorize(lambda v, w: math.erf(v * w) if v > 1 else w)(x, w=x[0]).sum(),
    lambda x: np.vectorize(lambda v: math.exp(v * x[0]))(DATA).sum(),
    lambda x: x[0] if np.any(x == None) else x[1],  # noqa: E711
    lambda x: special.comb(5, np.sum(x > 1)) * x[0],
    lambda x: sum(i * v * v for (i,), v in np.ndenumerate(x)) + np.ndarray.dot(DATA, x),
    lambda x: np.apply_along_axis(lambda row: math.exp(row @ x), 1, np.eye(3)).sum(),
    lambda x: statistics.fmean(x) * statistics.mean(v for v in x) + statistics.stdev(x),
    lambda x: fractions.Fraction(1, 3) * x[0] + len(np.array2string(x[:0])),
    jitted,
    threaded,
    failing_factorisation,
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_program(f, agrees):
    agrees(f)


def test_asarray_aliases_and_array_copies(agrees):
    def f(x):
        y = 2 * x
        np.asarray(y)[0] = x[1] ** 2
        np.array(y)[1] = 0
        return y @ y

    agrees(f)


def test_type_tests_answer_as_for_plain_values():
    classes = (np.ndarray, float, int, np.floating, np.generic, numbers.Real, Iterable, list, bool)

    def describe(x):
        return [
            (
                [isinstance(value, cls) for cls in classes],
                isinstance(value, float | list),
                [hasattr(value, name) for name in ("__len__", "__iter__", "shape", "slots")],
                (type(value), value.__class__, np.isscalar(value), np.iterable(value)),
                (np.ndim(value), getattr(value, "shape", None), callable(value)),
            )
            for value in (x, x[0], float(x[0]), x[0] > 0, np.array(x[0]), [x[0]], np.sum(x > 0))
        ]

    seen = []
    ad.gradient(lambda x: seen.append(describe(x)) or 0.0, np.ones(3))
    assert seen == [describe(np.ones(3))]


def test_text_shows_the_numbers_and_leaves_no_guard(capsys, caplog):
    def f(x):
        print(x, x[0], [x[1]], f"{x[0]:.2f} {x!r} {math.exp(x[1])!r:.5}", round(x[0], 1))
        print("%.3f and %s" % (x[0], x), "{:>8}".format(x[1]), str(x[0]))  # noqa: UP031, UP032
        logging.warning("at %.2f", x[0])
        return x @ x

    x = np.array([1.234, 0.5])
    f(x)
    plain = capsys.readouterr().out
    ad.gradient(f, x)
    assert capsys.readouterr().out == plain
    assert caplog.messages == ["at 1.23"] * 2
    config = ad.GradientConfig(f, x)
    capsys.readouterr()
    assert config.gradient(2 * x).tolist() == list(4 * x)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        lambda k: f"k{k}",
        lambda k: "k" + str(k),
        lambda k: "k%s" % k,  # noqa: UP031
        lambda k: "k%.0f" % k,  # noqa: UP031
    ],
)
def test_the_text_of_an_integer_or_an_argument_is_a_decision(name, agrees):
    table = {"k0": 2.0, "k1": 3.0, "k2": 5.0, "k0.0": 2.0, "k1.0": 3.0}
    agrees(lambda x: table[name(np.argmax(x))] * x[0], np.eye(3))
    config = ad.GradientConfig(lambda x, k: table[name(k)] * x[0], [1.0], args=(0.0,))
    assert [config.gradient([1.0], k)[0] for k in (0.0, 1.0)] == [2, 3]


@pytest.mark.parametrize(
    "key_of",
    [
        lambda x: tuple(np.round(x, 9)),
        lambda x: round(float(x[1]), 6),
        lambda x: np.round(x, 9).tobytes(),
        lambda x: f"{x[0]:.6f},{x[1]:.6f}",
        lambda x: f"at {x}",
        lambda x: "%.3e %g" % tuple(x),  # noqa: UP031
    ],
)
def test_a_cache_under_a_rounded_point_is_refused_when_it_hits(key_of):
    cache, x = {}, np.array([1 / 3, -200 / 7])

    def f(x):
        key = key_of(x)
        if key not in cache:
            cache[key] = x @ x
        return cache[key]

    f(x)
    with pytest.raises(ad.TraceError, match="earlier call"):
        ad.gradient(f, x)
    np.testing.assert_allclose(ad.gradient(f, x + 1), 2 * (x + 1))


def halved(v):
    return v / 2 if v > 1 else 0


@pytest.mark.parametrize(
    "each",
    [
        np.vectorize(halved),
        np.vectorize(halved, otypes=[float]),
        np.vectorize(halved, otypes=[int]),
        lambda x: np.vectorize(lambda v: (v, halved(v)))(x)[1],
        lambda x: np.apply_along_axis(lambda row: halved(row[0]), 1, x[:, None]),
    ],
)
def test_a_loop_in_numpy_has_the_dtype_of_its_first_result(each, agrees):
    agrees(lambda x: each(x) @ x, [[0.5, 2.5, 4.5], [2.5, 0.5, 4.5]])


class Checked:
    def __get__(self, owner, cls):
        return math.sin(owner.hidden)

    def __set__(self, owner, value):
        owner.hidden = value if isinstance(value, float) else 0.0


class Default:
    def __get__(self, owner, cls):
        return math.cos(owner.hidden)


class Registered(type):
    def __call__(cls, value):
        return super().__call__(2 * value)


class Described(metaclass=Registered):
    checked, default, shadowed = Checked(), Default(), Default()

    def __init__(self, value):
        self.checked, self.shadowed = value, math.exp(value)


class Strict:
    def __setattr__(self, name, value):
        super().__setattr__(name, value if np.isscalar(value) else 0.0)


def test_descriptors_metaclasses_and_setattr_are_hooked(agrees):
    def f(x):
        first, second = Described(x[0]), Strict()
        second.value = x[1]
        return first.checked * second.value + first.default + first.shadowed

    agrees(f)


class Column:
    def __array__(self, dtype=None, copy=None):
        return DATA


def test_deques_and_array_likes_are_operands(agrees):
    def f(x):
        window = deque([1.0, *x], 3)
        return np.mean(window) * np.sum(x * window + x * Column() + np.array(window) ** 2)

    agrees(f)


class Memo:
    def __init__(self, same, keep=np.copy):
        self.same, self.keep, self.last = same, keep, None

    def __call__(self, x):
        if self.last is None or not self.same(x, self.last):
            self.last, self.value = self.keep(x), np.sum(x**3)
        return self.value


@pytest.mark.parametrize(
    ("same", "keep"),
    [
        (np.array_equal, np.array),
        (lambda a, b: np.allclose(a, b, 0, 1e-14), np.array),
        (lambda a, b: (a == b).all(), lambda x: x.copy()),
        (lambda a, b: not np.any(b != a), lambda x: x),
        (lambda a, b: tuple(a) == b, tuple),
        (lambda a, b: a.tolist() == b, lambda x: x.tolist()),
    ],
)
def test_a_cache_of_the_last_point_misses(same, keep, agrees):
    f, x = Memo(same, keep), np.array([1.0, 2.0, 3.0])
    for _ in range(2):
        assert f(x) == 36
        assert ad.gradient(f, x).tolist() == [3, 12, 27]
    agrees(f)


def test_a_cache_on_a_derived_value_is_refused_when_it_hits():
    memo = Memo(np.array_equal)
    memo(np.array([2.0]))
    with pytest.raises(ad.TraceError, match="earlier call"):
        ad.gradient(lambda x: memo(2 * x), [1.0])


def test_a_cache_with_a_tolerance_is_refused_when_it_hits():
    memo = Memo(lambda a, b: np.abs(a - b).max() < 1e-12)
    memo(np.array([2.0, 1.0]))
    with pytest.raises(ad.TraceError, match="earlier call"):
        ad.gradient(memo, [2.0, 1.0])


def test_equality_with_data_is_an_ordinary_test():
    assert ad.gradient(lambda x: x[0] if np.all(x == DATA) else x[1], DATA).tolist() == [1, 0, 0]


def test_lru_cache_is_bypassed(agrees):
    cached = functools.lru_cache(lambda a, b: math.exp(a) * b)
    agrees(lambda x: cached(x[0], x[1]) + cached(1.0, 2.0))


@pytest.mark.parametrize(
    ("f", "operation"),
    [
        (lambda x: special.mathieu_a(2, x[0]), "scipy.special.mathieu_a"),
        (lambda x: np.median([x[0], 1j]), "numpy.median"),
        (lambda x: np.random.default_rng(0).beta(x[0], 2), "beta"),
        (lambda x: optimize.ridder(lambda t, a: t - a, 0, 9, args=(x[0],)), "optimize.ridder"),
        (lambda x: integrate.quad_vec(lambda t: t * x[0], 0, 1)[0], "integrate.quad_vec"),
        (lambda x: statistics.NormalDist(x[0]).cdf(1), "plain float"),
        (lambda x: math.ulp(x[0]), "plain float"),
        (lambda x: float(x[0] * 1j), "complex"),
        (lambda x: x.astype(np.float32), "float32"),
        (lambda x: np.exp(x, where=x > 0), "where="),
        (lambda x: {}.get(tuple(x)), "hashed"),
        (lambda x: {}.get(x.tobytes()), "bytes"),
        (lambda x: {}.get(str(x)), "hashed"),
        (lambda x: float(f"{x[0]:.3f}"), "text"),
        (lambda x: pickle.dumps(x), "pickled"),
        (lambda x: x.ctypes, "ctypes"),
        (lambda x: x[0].hex(), "hex"),
        (lambda x: np.ascontiguousarray(x, like=DATA), "ascontiguousarray"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(f, operation):
    def swallowing(x):
        try:
            return f(x)
        except Exception:
            return 0.0

    with pytest.raises(ad.TraceError, match=operation) as refusal:
        ad.gradient(swallowing, [1.0, 2.0])
    assert f"test_idioms.py, line {f.__code__.co_firstlineno}" in str(refusal.value)
