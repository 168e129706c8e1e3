"""Traced values stored into plain arrays: seen through every alias, or refused."""

import functools
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import pytest
from scipy import linalg

import autodiff as ad

DATA = np.array([1.0, -2.0, 0.5])
DATA_BEFORE = DATA.copy()
PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


def score(array):
    return np.sum(np.sin(array).ravel() * np.arange(1, array.size + 1))


def fill(out, x):
    out[0] = x[0] * x[1]


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True, slots=True)
class State:
    values: np.ndarray

    def update(self, x):
        self.values[1:] *= x[:2]


@numba.njit
def compiled_total(array):
    return array.sum()


@program
def through_a_helper(x):
    out = np.ones(3)
    fill(out, x)
    return score(out)


@program
def through_a_decorated_helper(x):
    out = np.ones(3)
    passing_on(fill)(out, x)
    return score(out)


@program
def through_a_constructor(x):
    class Filled:
        def __init__(self, out):
            self.out = out
            fill(out, x)

    return score(Filled(np.ones(3)).out)


@program
def through_views(x):
    grid = np.arange(12.0).reshape(3, 4)
    row, flipped = grid[1], grid.T[::-1]
    row[1:] = x
    flipped[0] += x
    grid[0][2] = x[0]
    return score(grid) + score(row) + score(flipped)


@program
def through_a_cell(x):
    out = np.zeros(3)

    def put(i, value):
        out[i] = value

    put(1, x[0] ** 2)
    return score(out)


@program
def through_containers(x):
    pair = Pair(np.zeros(2), DATA * 2)
    terms = {"rows": [pair.first, DATA - 1], "pair": pair}
    terms["rows"][0][1] = x[0]
    terms["rows"][1] -= x
    terms["pair"].second[2] = x[1]
    return score(pair.first) + score(pair.second) + score(terms["rows"][1])


@program
def through_attributes(x):
    state, space = State(DATA.copy()), types.SimpleNamespace(r=DATA.copy())
    state.update(x)
    space.r -= x
    return score(state.values) + score(space.r)


@program
def through_a_generator(x):
    def steps():
        state = np.ones(2)
        for _ in range(3):
            yield state

    total, running = 0, steps()
    for state in running:
        state *= x[:2]
        total += score(state)
    return total


@program
def while_iterating(x):
    grid, other, third, line = np.ones((2, 3)), np.ones((2, 3)), np.ones((2, 3)), np.ones(3)
    for row in grid:
        row *= x
    for i, row in enumerate(other):
        row[i] = x[i]
    for row, weight in zip(third, x, strict=False):
        row += weight
    for i, value in enumerate(line):
        line[(i + 1) % 3] = value * x[i]
    return score(grid) + score(other) + score(third) + score(line)


@program
def looping_over_arrays(x):
    a, b = np.ones(3), np.ones(3)
    for array in (a, b, a[1:]):
        array[0] *= x[1]
    weights, named = [DATA * 2, DATA * 3], {"u": np.ones(3), "v": np.ones(3)}
    for weight, step in zip(weights, [x, x * x], strict=True):
        weight -= step
    for name, array in named.items():
        array *= x + ord(name) / 100
    others = [np.ones(3), np.ones(3)]
    for i, array in enumerate(others):
        array[i] = x[i]
    return score(np.array([a, b, *weights, *named.values(), *others]))


@program
def through_spread_arguments(x):
    class Filler:
        def fill(self, out, x):
            fill(out, x)

    a, b, c, rest = np.ones(3), np.ones(3), np.ones(3), (x,)
    fill(a, *rest)
    Filler().fill(b[1:], *rest)
    score(c[::2], *())
    c[1] = x[2]
    return score(a) + score(b) + score(c)


@program
def in_a_comprehension(x):
    out = np.zeros(3)
    [fill(out[i:], x) for i in range(2)]
    return score(out)


@program
def on_a_copy_of_the_data(x):
    residual = alias = DATA.copy()
    residual -= x
    residual *= x[0]
    return score(alias)


@program
def augmented_subscripts(x):
    a, b, c, d = np.ones(3), np.ones((2, 3)), np.eye(3), np.ones(3)
    a[1:] += x[:2]
    b[:, 1] *= x[2]
    c.flat[::4] += x
    d[[0, 0, 2]] -= x
    return score(a) + score(b) + score(c) + score(d)


@program
def by_functions(x):
    a, b, c, d = np.zeros(3), np.zeros(3), np.ones(3), np.ones(3)
    np.exp(x, out=a)
    np.multiply(x, x, b)
    np.add(c, x, out=c)
    d.fill(x[0])
    return score(a) + score(b) + score(c) + score(d)


@program
def by_library_functions(x):
    a, b = np.zeros(2), np.ones((3, 3))
    np.add.at(a, [0, 1, 0], x)
    np.fill_diagonal(b, x)
    return score(a) + score(b)


@program
def by_traced_keys(x):
    weights, counts = np.ones(3), np.zeros(3, int)
    weights[x > 0.8] = 2.0
    counts[(x[0] > 1).astype(int)] += 1
    return score(weights * x + counts) + DATA[(x > 1).astype(int)] @ x + DATA[x > 0.8].sum()


@program
def every_maker(x):
    made = [np.empty(3), np.full(3, 2.0), np.identity(3)[1], np.array([1.0, 2, 3]), DATA[[2, 0, 1]]]
    made += [like(a) for like in (np.zeros_like, np.ones_like, np.empty_like) for a in (x, DATA)]
    made += [np.full_like(DATA, x[0]), np.full((3,), x[1]), np.zeros((3, 2), order="F")[:, 1]]
    for array in made:
        array[:2], array[2] = x[1:], x[0]
    return score(np.array(made))


@program
def integers_truncate(x):
    out = np.zeros_like([1, 2, 3])
    out[:] = 3.3 * x
    return score(out * x)


@program
def real_until_written(x):
    matrix = np.eye(3)
    matrix[0, 1] = 2
    constant = linalg.expm(matrix).sum() + compiled_total(matrix) + len(memoryview(matrix))
    matrix[1, 1] = x[0]
    return constant * score(matrix)


@program
def an_array_of_objects(x):
    out = np.empty(2, object)
    out[0], out[1] = x[0], 2.0
    return score(out.astype(float)) + np.sum(np.exp(np.array(out, dtype=float)))


@pytest.mark.parametrize("f", PROGRAMS)
def test_program(f, agrees):
    agrees(f)
    assert np.array_equal(DATA, DATA_BEFORE)


def into_the_data(x):
    DATA[0] = x[0]


def into_an_alias(x):
    r = DATA
    r -= x


def into_a_view(x):
    r = np.asarray(DATA)[1:]
    r *= x[0]


def into_out(x):
    np.exp(x, out=DATA)


def behind_a_memoryview(x):
    out = np.zeros(3)
    window = memoryview(out)
    out[0] = x[0]
    return window[0]


def behind_a_bound_method(x):
    out = np.zeros(3)
    total = out.sum
    out[0] = x[0]
    return total()


def behind_a_pending_operand(x):
    out = np.zeros(3)
    return np.sum(out + (fill(out, x) or 1))


@pytest.mark.parametrize(
    "f",
    [
        into_the_data,
        into_an_alias,
        into_a_view,
        into_out,
        behind_a_memoryview,
        behind_a_bound_method,
        behind_a_pending_operand,
    ],
)
def test_a_write_that_something_else_would_see_is_refused(f):
    with pytest.raises(ad.TraceError, match=r"(?s)plain array.*test_writes.py"):
        ad.gradient(f, np.ones(3))
    assert np.array_equal(DATA, DATA_BEFORE)


@pytest.mark.parametrize("make", [lambda x: np.zeros(3), lambda x: np.zeros_like(x)])
def test_a_buffer_that_outlives_the_recording_is_an_ordinary_array(make, agrees):
    class Model:
        buffer = None

        def __call__(self, x):
            if self.buffer is None:
                self.buffer = make(x)
                self.tail = self.buffer[1:]
            self.buffer[:] = x**2
            return score(self.tail)

    model = Model()
    ad.gradient(model, [1.0, 2.0, 3.0])
    assert type(model.buffer) is np.ndarray
    assert model.buffer.tolist() == [1, 4, 9]
    assert np.shares_memory(model.buffer, model.tail)
    agrees(model)
    agrees(Model())


def test_second_order():
    hessian = ad.hessian(through_views, np.ones(3))
    nested = ad.jacobian(lambda x: ad.gradient(through_views, x), np.ones(3))
    steps = 1e-5 * np.eye(3)
    slopes = [ad.gradient(through_views, 1 + h) - ad.gradient(through_views, 1 - h) for h in steps]
    np.testing.assert_allclose([hessian, nested], [np.array(slopes) / 2e-5] * 2, atol=1e-6)


def test_threads_fill_arrays_of_their_own_at_once():
    barrier = threading.Barrier(4, timeout=60)

    def f(x):
        out = np.ones(3)
        barrier.wait()
        fill(out, x)
        barrier.wait()
        return out.sum()

    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(lambda k: ad.gradient(f, [k, 2.0 * k]).tolist(), range(4)))
    assert gradients == [[2 * k, k] for k in range(4)]


def test_the_allocator_is_put_back():
    ad.gradient(through_a_helper, np.ones(3))
    later = np.zeros(3)
    with pytest.raises(ad.TraceError):
        ad.gradient(lambda x: fill(later, x), np.ones(3))
