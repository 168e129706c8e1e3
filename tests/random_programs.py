"""Random NumPy programs, and their derivatives by complex steps through NumPy itself."""

import numpy as np
from hypothesis import strategies as st


def _vector(a):
    return a.reshape(-1)


def _fitted(a, shape, random):
    """Elements of `a` in an array that broadcasts to `shape`."""
    shape = tuple(1 if random.random() < 0.25 else n for n in shape)[random.integers(2) :]
    size, flat = int(np.prod(shape)), _vector(a)
    if size <= len(flat) and random.random() < 0.8:
        start = random.integers(len(flat) - size + 1)
        return flat[start : start + size].reshape(shape)
    return flat[random.integers(len(flat), size=shape)]


def _sliced(a, b, random):
    if not a.ndim:
        return a
    steps = random.choice([1, 1, 1, 2, -1], a.ndim)
    starts = [
        random.integers(min(n, 3)) if step > 0 else None
        for n, step in zip(a.shape, steps, strict=True)
    ]
    return a[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]


def _assigned(a, b, random):
    result = _vector(a) * 1.0
    places = random.random(len(result)) < 0.4
    result[places] = _fitted(b, (int(places.sum()),), random) if places.any() else 0.5
    return result


def _recurrence(a, b, random):
    state, terms = _vector(b)[0], _vector(a)
    history = []
    for k in range(random.integers(2, 14)):
        state = 0.5 * np.tanh(state) * terms[k % len(terms)] + np.log(1 + state * state)
        history.append(state)
    return np.stack(history)


def _square(a, random):
    n = random.integers(1, 11)
    return _fitted(a, (1, n, n), random) + random.normal(size=(n, n)), n


def _solved(a, b, random):
    matrix, n = _square(a, random)
    matrix = matrix.reshape(n, n)
    right = np.ones((n, random.integers(1, 4))) * _fitted(b, (1, n, 1), random).reshape(-1, 1)
    return np.linalg.solve(matrix @ matrix.T / n + np.eye(n), right)


def _product(a, b, random):
    left = a.reshape(-1, a.shape[-1]) if a.ndim else a.reshape(1, 1)
    shape = left.shape[1], random.integers(1, 12)
    right = random.normal(size=shape)
    right = right * _fitted(b, shape, random) if random.random() < 0.5 else right
    return (left @ right if random.random() < 0.5 else right.T @ left.T) / shape[0]


def _windows(flat, shape, random):
    """Overlapping runs of a vector, as a view of this shape."""
    length = sum(shape) - len(shape) + 1
    if length > len(flat):
        flat = np.tanh(np.resize(flat, length) + random.normal(size=length))
    for count in shape[:0:-1]:
        flat = np.lib.stride_tricks.sliding_window_view(flat, count, axis=0)
    return flat[: shape[0]].transpose(0, *range(len(shape) - 1, 0, -1))


def _distinct(flat, shape, random):
    return np.sin(np.resize(flat, shape) + random.normal(size=shape))


def _repeated_along(axis):
    def make(flat, shape, random):
        core = list(shape)
        core[axis] = 1
        return np.repeat(_distinct(flat, tuple(core), random), shape[axis], axis)

    return make


#: Ways to make an array of a shape from a vector. They differ in how its entries share slots.
LAYOUTS = {
    "rows": _distinct,
    "columns": lambda flat, shape, r: _distinct(flat, shape[::-1], r).T,
    "reversed": lambda flat, shape, r: np.flip(_distinct(flat, shape, r)),
    "strided": lambda flat, shape, r: _distinct(flat, (*shape, 2), r)[..., 1],
    "one number": lambda flat, shape, r: np.broadcast_to(flat[-1], shape),
    "filled": lambda flat, shape, r: np.repeat(flat[0], np.prod(shape)).reshape(shape),
    "equal rows": _repeated_along(0),
    "equal columns": _repeated_along(-1),
    "windows": _windows,
    "reversed windows": lambda flat, shape, r: _windows(flat, shape, r)[::-1],
    "scattered": lambda flat, shape, r: flat[r.integers(len(flat), size=shape)],
}


def _laid_out(a, shape, random):
    return LAYOUTS[random.choice(sorted(LAYOUTS))](_vector(a), tuple(map(int, shape)), random)


#: Lengths on both sides of every size at which a product or a sum changes its method.
_LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 25, 32, 33]
_LONG_LENGTHS = [127, 128, 129, 256, 257]


def _any_product(a, b, random):
    lengths = random.choice(_LENGTHS, 3)
    long = random.random(3) < (0.9 if random.random() < 0.06 else 0.05)
    m, k, n = np.where(long, random.choice(_LONG_LENGTHS, 3), lengths)
    left = _laid_out(a, (k,) if m == 1 else (m, k), random)
    right = _laid_out(b, (k,) if n == 1 else (k, n), random)
    if (constant := random.integers(4)) < 2:
        plain = random.normal(size=(left, right)[constant].shape)
        left, right = (left, plain) if constant else (plain, right)
    product = np.tanh(left @ right / k / 4)
    return product if product.size < 300 else product.mean(axis=random.integers(product.ndim))


def _broadcast_in_four_axes(a, b, random):
    shape = random.choice([1, 2, 3, 5, 9], 4, p=[0.1, 0.35, 0.3, 0.15, 0.1])
    left, right = (
        _laid_out(one, np.where(random.random(4) < 0.3, 1, shape), random) for one in (a, b)
    )
    whole = np.sin(left * right + left).transpose(random.permutation(4))
    return whole.mean(axis=tuple(random.choice(4, random.integers(1, 4), replace=False)))


def _well_posed(a, random):
    """A symmetric matrix whose eigenvalues are positive and far apart."""
    n = random.choice([1, 2, 3, 4, 5, 9])
    root = _laid_out(np.tanh(a), (n, n), random)
    return root @ root.T / n**2 / 2 + np.diag(np.arange(1.0, n + 1))


def _analytic(function):
    """A function of real matrices, made to carry a complex step. The slope is a difference."""

    def extended(matrix):
        if not np.iscomplexobj(matrix):
            return function(matrix)
        real, size = matrix.real, np.abs(matrix.imag).max() or 1.0
        h = 2e-3 * matrix.imag / size
        steps = [function(real + k * h) - function(real - k * h) for k in (1, 2, 3)]
        return function(real) + 1j * size * (45 * steps[0] - 9 * steps[1] + steps[2]) / (60 * 2e-3)

    return extended


def _spectrum(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return np.log(values) + vectors**2


def _singular(matrix):
    u, s, vh = np.linalg.svd(np.concatenate([matrix, matrix[:1]]), full_matrices=False)
    return (u * np.log(s)) @ vh


_FACTORISATIONS = {
    "cholesky": np.linalg.cholesky,
    "eigh": _spectrum,
    "svd": _singular,
    "qr": lambda matrix: np.linalg.qr(matrix)[1] ** 2 / 9,
    "slogdet": lambda matrix: np.linalg.slogdet(matrix)[1],
}


def _factorised(function):
    return lambda a, b, random: _analytic(function)(_well_posed(a, random))


def _solved_in_a_layout(a, b, random):
    matrix = _well_posed(a, random)
    return np.linalg.solve(matrix, _laid_out(b, (len(matrix), random.choice(_LENGTHS)), random))


def _is_positive(a):
    return (a.real if np.iscomplexobj(a) else a) > 0.0123


STEPS = {
    "add": lambda a, b, r: a + _fitted(b, a.shape, r),
    "subtract": lambda a, b, r: _fitted(b, a.shape, r) - a,
    "multiply": lambda a, b, r: a * np.tanh(_fitted(b, a.shape, r)),
    "divide": lambda a, b, r: a / (2 + _fitted(b, a.shape, r) ** 2),
    "scale": lambda a, b, r: a * r.normal(size=a.shape) + r.normal(),
    "exp": lambda a, b, r: np.exp(-(a**2)),
    "sin": lambda a, b, r: np.sin(a),
    "sqrt": lambda a, b, r: np.sqrt(1 + a * a),
    "twice": lambda a, b, r: np.sin(a) * np.sin(a) + np.exp(np.zeros_like(a) + 0.1),
    "where": lambda a, b, r: np.where(_is_positive(a), np.log1p(a * a), _fitted(b, a.shape, r)),
    "branch": lambda a, b, r: np.cos(a) if _is_positive(_vector(b)[0]) else 0.5 * a,
    "slice": _sliced,
    "transpose": lambda a, b, r: a.T,
    "differences": lambda a, b, r: _vector(a)[1:] - _vector(a)[:-1] * 0.5 if a.size > 1 else a,
    "gather": lambda a, b, r: _vector(a)[r.integers(a.size, size=r.integers(1, 40))],
    "assign": _assigned,
    "join": lambda a, b, r: np.concatenate([_vector(a)[:30], [1.5], _vector(b)[:30]]),
    "outer": lambda a, b, r: np.tanh(a[..., None] * _vector(b)[:11]) if a.size < 40 else a,
    "broadcast": lambda a, b, r: np.broadcast_to(a, (3, *a.shape)) if a.size < 40 else a,
    "sum": lambda a, b, r: np.sum(a, axis=r.integers(a.ndim)) / 4 if a.ndim else a,
    "mean": lambda a, b, r: np.sum(a) / a.size,
    "cumsum": lambda a, b, r: np.cumsum(a, axis=r.integers(a.ndim)) / 4 if a.ndim else a,
    "recurrence": _recurrence,
    "product": _product,
    "solve": _solved,
    "layout": lambda a, b, r: _laid_out(a, r.choice(_LENGTHS[:9], r.integers(1, 3)), r),
    "any product": _any_product,
    "four axes": _broadcast_in_four_axes,
    "solve in a layout": _solved_in_a_layout,
    "inverse": lambda a, b, r: np.linalg.inv(_well_posed(a, r)),
    "power": lambda a, b, r: (1.5 + np.sin(a)) ** np.tanh(_fitted(b, a.shape, r)),
    **{name: _factorised(function) for name, function in _FACTORISATIONS.items()},
}


class Program:
    """Each step takes two earlier values. The result mixes the last few."""

    def __init__(self, size, steps, seed, outputs=()):
        self.size, self.steps, self.seed, self.outputs = size, steps, seed, outputs

    def __repr__(self):
        return f"Program({self.size}, {self.steps}, {self.seed}, {self.outputs})"

    def point(self, number=0):
        return np.random.default_rng([self.seed, number]).normal(size=self.size)

    def __call__(self, x):
        random, values = np.random.default_rng(self.seed), [x]
        for name, first, second in self.steps:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            values.append(STEPS[name](a, b, random))
        parts = [_vector(value) for value in values[-3:]]
        return sum(
            random.normal(size=(*self.outputs, len(part))) @ part
            if self.outputs
            else np.sum(random.normal(size=len(part)) * part)
            for part in parts
        )

    def jacobian(self, x):
        return np.stack([self(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))], axis=-1)

    def hessian_times(self, x, v, step=1e-5):
        return (self.jacobian(x + step * v) - self.jacobian(x - step * v)) / (2 * step)


def programs(outputs=((),)):
    step = st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 2), st.integers(0, 6))
    sizes = st.sampled_from([1, 2, 3, 5, 8, 9, 17, 24, 37, 70])
    return st.builds(
        Program,
        sizes,
        st.lists(step, min_size=2, max_size=20),
        st.integers(0, 2**32),
        st.sampled_from(outputs),
    )


def assert_near(actual, expected, tolerance=1e-10):
    """Equal to within `tolerance` of the largest expected entry, or of one."""
    assert np.shape(actual) == np.shape(expected)
    scale = max(1.0, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
