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
    sizes = st.sampled_from([1, 2, 3, 5, 8, 9, 17, 24, 37])
    return st.builds(
        Program,
        sizes,
        st.lists(step, min_size=2, max_size=10),
        st.integers(0, 9999),
        st.sampled_from(outputs),
    )


def assert_near(actual, expected, tolerance=1e-11):
    """Equal to within `tolerance` of the largest expected entry, or of one."""
    assert np.shape(actual) == np.shape(expected)
    scale = max(1.0, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
