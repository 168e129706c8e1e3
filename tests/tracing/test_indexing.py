"""Subscripts with traced indices and masks, and arithmetic on traced integers, against NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from numpy_oracle import assert_near, point, slope

import autodiff as ad
from autodiff.pipeline.debugging import tape_of
from autodiff.tape.format import fields
from autodiff.tape.operations import Op

SHAPE = (3, 4, 2)
#: Each makes a part of a key from an array of numbers and the lengths of the axes that remain.
PARTS = {
    "all": lambda z, shape: slice(None),
    "back": lambda z, shape: slice(None, None, -2),
    "new": lambda z, shape: None,
    "int": lambda z, shape: -1,
    "list": lambda z, shape: [1, 1],
    "scalar": lambda z, shape: np.argmax(z[: shape[0]]) - 1,
    "vector": lambda z, shape: np.argsort(z)[:2] % (2 * shape[0]) - shape[0],
    "column": lambda z, shape: (np.argsort(z)[:5] % shape[0])[:, None],
    "too far": lambda z, shape: np.argsort(z)[:2] % (shape[0] + 1),
    "mask": lambda z, shape: z[: shape[0]] > 0,
    "wide mask": lambda z, shape: z[: np.prod(shape[:2])].reshape(shape[:2]) > 0,
    "truth": lambda z, shape: z[0] > 0,
    "until": lambda z, shape: slice(np.argmax(z[:3])),
}


def key_of(names, dots, z):
    parts, axis = [], 0
    for name in names:
        if axis < len(SHAPE):
            parts.append(PARTS[name](z, SHAPE[axis:]))
            axis += {"new": 0, "truth": 0, "wide mask": 2}.get(name, 1)
    return (*parts, ...) if dots else tuple(parts)


def read(a, key):
    return a[key]


def read_plain(a, key):
    return a[0, 0, 0] * np.arange(24.0).reshape(SHAPE)[key]


def write_scalar(a, key):
    a[key] = a[0, 0, 0] ** 2
    return a


def write_array(a, key):
    a[key] = np.sin(a[key]) + np.arange(a[key].size).reshape(a[key].shape)
    return a


def write_through_view(a, key):
    view = a[::-1]
    view[key] *= a[1, 1, 1]
    return a


def add_at(a, key):
    np.add.at(a, key, a[key] ** 2)
    return a


@settings(max_examples=250)
@given(
    st.lists(st.sampled_from(list(PARTS)), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([read, read_plain, write_scalar, write_array, write_through_view, add_at]),
    st.sampled_from(["forward", "reverse"]),
)
def test_any_key(names, dots, action, mode):
    def f(x):
        return action(x.reshape(SHAPE).copy(), key_of(names, dots, x))

    config, v = None, point(24, 9)
    for x in (point(24, seed) for seed in range(3)):
        try:
            expected = f(x)
        except IndexError:
            with pytest.raises(IndexError):
                config.value(x) if config else ad.jacobian(f, x)
            continue
        config = config or ad.JacobianConfig(f, x, mode=mode, check=False)
        assert_near(config.value(x), expected, 1e-13)
        assert_near(config.jacobian(x) @ v, slope(f, x, v), 1e-7)


def test_new_rows_of_a_minibatch_need_no_new_structing():
    data = point(60, 0).reshape(20, 3)

    def f(x, rows):
        effects = np.tile(x[0], 20)
        effects[rows] += data[rows] @ x
        return effects[::2] @ effects[1::2] + np.sum(x[..., rows % 3])

    x = point(3, 1)
    config = ad.GradientConfig(f, x, args=(np.arange(5),))
    for rows in np.random.default_rng(0).integers(-20, 20, (9, 5)):
        expected = [slope(lambda x, rows=rows: f(x, rows), x, v) for v in np.eye(3)]
        assert_near(config.gradient(x, rows), expected, 1e-7)
    assert "paths: 1 " in config.explain()


@pytest.mark.parametrize(
    ("table", "number"),
    [
        (np.array(["10", "200"]), len),
        (np.array([1 + 2j, 3 + 4j]), lambda z: z.imag),
        (np.array([2**60 + 1, 2**60 + 2]), lambda n: n % 8),
    ],
)
def test_a_table_that_doubles_cannot_hold(table, number):
    config = ad.GradientConfig(lambda x: x[0] * number(table[np.argmax(x)]), [1.0, 0.0])
    assert config.gradient([1.0, 2.0])[0] == number(table[1])


INTEGER_UFUNCS = [
    np.add,
    np.subtract,
    np.multiply,
    np.floor_divide,
    np.remainder,
    np.fmod,
    np.divide,
    np.maximum,
    np.power,
    np.bitwise_and,
    np.bitwise_xor,
    np.left_shift,
    np.gcd,
    np.less,
    np.negative,
    np.absolute,
    np.square,
    np.sign,
    np.invert,
    np.floor,
    np.reciprocal,
    np.dot,
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("function", INTEGER_UFUNCS, ids=lambda function: function.__name__)
def test_integers_wrap_and_promote_as_in_numpy(function, dtype):
    def f(x, *operands):
        result = function(*operands[: getattr(function, "nin", 2)])
        size = 8 if result.dtype.kind == "f" else result.dtype.itemsize  # floats are doubles
        exact = np.signbit(result * 1.0) + result % 101 if result.dtype.kind == "i" else result
        return x * np.append(exact * 1.0, [size, ord(result.dtype.kind)])

    small = np.array([[0, 1, 2, 3, 5], [1, 1, 2, 2, 1]]).astype(dtype)
    try:
        f(1.0, *small)
    except TypeError:
        with pytest.raises(TypeError):
            ad.derivative(f, 1.0, args=tuple(small))
        return
    config = ad.JacobianConfig(f, 1.0, args=tuple(small), check=False)
    for rows in (
        [[-7, 0, 7, -3, 9], [2, 3, 3, 1, 3]],
        [[-128, 127, 100, 2**40 + 1, 1], [3, 9, 0, 2**21 + 1, 0]],
    ):
        operands = np.array(rows).astype(dtype)
        assert_array_equal(config.value(1.0, *operands), f(1.0, *operands))


VIEWS = [
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[1:],
    lambda a: a[:, None],
    lambda a: np.moveaxis(a, 0, -1),
    lambda a: np.broadcast_to(a, (2, *a.shape)),
    lambda a: a[[0, -1, 0]] if len(a) else a,
    lambda a: np.lib.stride_tricks.sliding_window_view(a, (a.shape[-1] + 1) // 2, -1),
    lambda a: np.tril(a),
    lambda a: np.asfortranarray(a),
]
OPERATIONS = [
    lambda a, b: a * b,
    lambda a, b: np.sin(a) + b[..., :1],
    lambda a, b: np.sum(a * b, 0),
    lambda a, b: np.sum(a, (0, -1)),
    lambda a, b: np.cumsum(a, 1),
    lambda a, b: np.prod(a, -2),
    lambda a, b: a @ b.mT,
    lambda a, b: b.mT @ a,
    lambda a, b: a[(0,) * (a.ndim - 2)] @ a[(0,) * (a.ndim - 1)],
    lambda a, b: a[(0,) * (a.ndim - 2)][:, 0] @ b[(0,) * (a.ndim - 2)],
    lambda a, b: np.sort(a, 0),
]


@settings(max_examples=150)
@given(
    st.lists(st.integers(2, 11), min_size=2, max_size=3),
    st.lists(st.sampled_from(VIEWS), max_size=3),
    st.sampled_from(OPERATIONS),
)
def test_operands_in_any_layout(shape, views, operation):
    def f(x):
        a, b = x.reshape(shape), np.cos(np.arange(x.size)).reshape(shape)
        for view in views:
            a, b = view(a), view(b)
        return operation(a, b) if a.size else a

    x, v = point(np.prod(shape), 0), point(np.prod(shape), 1)
    value, change = ad.jvp(f, x, v)
    assert_near(value, f(x), 1e-12)
    assert_near(change, slope(f, x, v), 1e-6)
    assert_near(ad.vjp(f, x, value)[1] @ v, np.vdot(value, change), 1e-9)


def test_at_of_a_ufunc_without_a_rule_writes_to_the_traced_array():
    def f(x):
        counts = (3 * x).astype(int)
        np.bitwise_or.at(counts, [0], 4)
        return x @ counts

    assert ad.gradient(f, np.ones(2)).tolist() == [7, 3]


def smooth(u, steps):
    """A stencil with copied edges, which also writes and reads through views made beforehand."""
    u = 1.0 * u
    inside = (slice(1, -1),) * u.ndim
    inner, edge = u[inside], u[0:1]
    for step in range(steps):
        change = sum(
            u[(*inside[:axis], side, *inside[axis + 1 :])]
            for axis in range(u.ndim)
            for side in (slice(2, None), slice(-2))
        )
        u[inside] = np.sin(inner + 0.1 * change)
        edge[...] = u[1:2]
        u[..., -1] = 0.5 * step
    return u


@pytest.mark.parametrize("shape", [(500,), (30, 40), (12, 13, 14)])
def test_assigning_to_slices_keeps_views_and_derivatives(shape):
    x, v = np.random.default_rng(0).normal(size=(2, *shape))
    value, change = ad.jvp(lambda u: smooth(u, 4), x, v)
    assert_near(value, smooth(x, 4), 1e-13)
    assert_near(change, smooth(x + 1e-30j * v, 4).imag / 1e-30, 1e-12)


def test_assigning_to_slices_does_not_fragment_the_array():
    def cost(n, steps):
        code = tape_of(lambda u: smooth(u, steps), np.ones((n, n))).code
        return np.array([len(code), np.sum(fields(code)["op"] == Op.GATHER)])

    assert_array_equal(cost(200, 3) - cost(200, 2), cost(50, 3) - cost(50, 2))
    assert cost(50, 3)[1] == cost(50, 2)[1]


def test_filling_an_array_row_by_row_takes_linear_space():
    def fill(x, rows):
        history = np.zeros((rows, len(x))) + x
        for t in range(1, rows):
            history[t] = np.sin(history[:t][-1] + history[t:][0])
        return history[-1]

    small, large = (tape_of(lambda x, n=n: fill(x, n), np.ones(50)).size for n in (100, 400))
    assert large < 5 * small


def test_an_assignment_by_another_thread_survives_the_repair_of_fragments():
    def f(x):
        u = 1.0 * x

        def work(rows):
            for _ in range(60):
                u[rows, 1:-1] = u[rows][:, 1:-1] + 1

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, [slice(0, 150), slice(150, None)]))
        return u

    x = np.zeros((200, 200))
    assert_array_equal(ad.jvp(f, x, x)[0], f(x))


def test_the_square_of_a_norm_stays_smooth_in_an_array_that_is_made_regular():
    def f(x):
        lengths = np.zeros(200) * x[0, 0]
        lengths[1:] = np.linalg.norm(x, axis=1)
        return 0 * lengths[:-1][0] + np.sum(lengths[1:] ** 2)

    x = np.ones((199, 2))
    x[5] = 0
    np.testing.assert_allclose(ad.hessian(f, x).reshape(398, 398), 2 * np.eye(398))


WRITES = {
    "entry": lambda a, value: a.__setitem__(1, value),
    "slice": lambda a, value: a.__setitem__(slice(2), value),
    "list": lambda a, value: a.__setitem__(slice(2), [value, value]),
    "array": lambda a, value: a.__setitem__(slice(2), value * np.ones(2, int)),
    "indices": lambda a, value: a.__setitem__([0, 2], value),
    "traced index": lambda a, value: a.__setitem__(np.argmax(a), value),
    "mask": lambda a, value: a.__setitem__(a > 1, value),
    "flat": lambda a, value: a.flat.__setitem__(1, value),
    "fill": lambda a, value: a.fill(value),
}
#: These refuse the integer that NaN becomes, which is beyond what a double holds exactly.
FUNCTIONS = {
    "put": lambda a, value: np.put(a, [0, 2], value),
    "put a list": lambda a, value: np.put(a, [0, 2], [1, value]),
    "put_along_axis": lambda a, value: np.put_along_axis(a, np.array([2]), value, 0),
    "putmask": lambda a, value: np.putmask(a, a > 1, [value]),
    "place": lambda a, value: np.place(a, a > 1, [value]),
    "fill_diagonal": lambda a, value: np.fill_diagonal(a[None], value),
    "copyto": lambda a, value: np.copyto(a, value, "unsafe", a > 1),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "number",
    [lambda z: z, lambda z: z.item(), lambda z: z.astype(int), lambda z: 300 if z > 200 else 7],
)
@pytest.mark.parametrize("write", WRITES | FUNCTIONS)
def test_a_write_out_of_range_wraps_or_raises_as_in_numpy(write, number, dtype):
    def f(x):
        a = x[1:].astype(dtype)
        try:
            (WRITES | FUNCTIONS)[write](a, number(x[0]))
        except (OverflowError, ValueError):
            return -x[1:]
        return a * x[1:]

    config = ad.JacobianConfig(f, np.array([5.5, 1, 3, 2]))
    for first in (100.5, 300.0, -3.0, *[np.nan] * (write in WRITES)):
        x = np.array([first, 1, 3, 2])
        assert_array_equal(config.value(x), f(x))


def test_an_array_is_not_filled_with_a_sequence():
    with pytest.raises(ValueError, match="with a sequence"):
        ad.gradient(lambda x: x.copy().fill(x), np.ones(3))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("columns", "is_even"),
    [(np.s_[:, :, 1], True), (np.s_[:, ::-2, ::2], True), (np.s_[:, [0, 1, 3], 0], False)],
)
def test_many_rows_are_picked_with_one_index_for_each(columns, is_even, mode):
    x, which = point(60, 0).reshape(5, 4, 3), np.random.default_rng(0).integers(1, 5, 5000)

    def f(x):
        return np.sum(x[which][columns] ** 3)

    counts = np.bincount(np.arange(60).reshape(x.shape)[which][columns].ravel(), minlength=60)
    counts = counts.reshape(x.shape)
    assert_near(ad.GradientConfig(f, x, mode=mode).gradient(x), 3 * counts * x**2, 1e-12)
    assert_near(ad.hvp(f, x, x), 6 * counts * x**2, 1e-12)
    data = [block for block in tape_of(f, x).blocks if isinstance(block, np.ndarray)]
    assert (max(map(len, data)) == len(which)) == is_even
