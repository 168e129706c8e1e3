"""Random chains of operations on arrays that share their axes, as large models are written."""

import numpy as np
from hypothesis import strategies as st


def _spread(a, b, random):
    """`b`, summed and indexed so that it broadcasts to `a`. Axes of equal length stay together."""
    if b.shape == a.shape:
        return b
    axes = []
    for length in a.shape:
        free = [k for k, n in enumerate(b.shape) if n == length and k not in axes]
        axes.append(free[0] if free else None)
    others = tuple(k for k in range(b.ndim) if k not in axes)
    kept = [k for k in axes if k is not None]
    b = b.transpose(*kept, *others).mean(axis=tuple(range(len(kept), b.ndim))) if b.ndim else b
    return b.reshape([1 if k is None else n for k, n in zip(axes, a.shape, strict=True)])


def _along(function):
    def step(a, b, random):
        return function(a, int(random.integers(a.ndim))) if a.ndim else a

    return step


def _largest(a, axis):
    places = np.argmax(a.real, axis, keepdims=True)
    return np.take_along_axis(a, places, axis) if np.iscomplexobj(a) else a.max(axis, keepdims=True)


def _shifted(a, axis):
    a = np.moveaxis(a, axis, 0)
    return np.moveaxis(np.concatenate([a[1:] - 0.5 * a[:-1], a[:1]]), 0, axis)


def _pairs(a, b, random):
    if a.ndim != 2 or a.size * len(a) > 30_000:
        return a
    return np.tanh(a[:, None] - 0.9 * a + 0.1 * np.arange(len(a))[:, None])


def _outer(a, b, random):
    weights = random.normal(size=random.choice([3, 10, 70]))
    return np.sin(a[..., None] * weights + weights) if a.size < 1500 and a.ndim < 4 else a


def _product(a, b, random):
    if not a.ndim:
        return a
    columns = [(), (3,), (12,)][random.integers(3)]
    right = random.normal(size=(a.shape[-1], *columns)) / a.shape[-1] ** 0.5
    return a @ (right * (1 + b.reshape(-1)[0]) if random.random() < 0.5 else right)


def _gram(a, b, random):
    return a.mT @ np.cos(a) / a.shape[-2] if a.ndim > 1 and a.size * a.shape[-1] < 1e5 else a


def _solved(a, b, random):
    if a.ndim < 2 or a.shape[-1] > 12 or a.size * a.shape[-1] >= 1e5:
        return a
    matrix = np.tanh(_gram(a, b, random)) + 13 * np.eye(a.shape[-1])
    return np.linalg.solve(matrix, a.mT).mT


STEPS = {
    "add": lambda a, b, r: a + _spread(a, b, r),
    "multiply": lambda a, b, r: a * np.tanh(_spread(a, b, r)),
    "square": lambda a, b, r: np.tanh(a) ** 2,
    "exp": lambda a, b, r: np.exp(-0.5 * a * a),
    "data": lambda a, b, r: a * r.normal(size=a.shape) + r.normal(size=a.shape[-1:]),
    "normalise": lambda a, b, r: a / np.sqrt(1 + np.mean(a * a)),
    "branch": lambda a, b, r: np.cos(a) if np.sum(b).real > 0.0123 else 0.5 * a,
    "transpose": lambda a, b, r: a.transpose(r.permutation(a.ndim)),
    "flatten": lambda a, b, r: a.reshape(-1, *a.shape[2:]),
    "split": lambda a, b, r: a.reshape(-1, 2, *a.shape[1:]) if a.ndim and len(a) % 2 == 0 else a,
    "reverse": lambda a, b, r: a[::-1] * a if a.ndim else a,
    "rows": lambda a, b, r: a[r.integers(len(a), size=len(a))] if a.ndim else a,
    "stack": lambda a, b, r: np.stack([a, np.sin(a)], -1) if a.ndim < 4 and a.size < 9000 else a,
    "mean": _along(np.mean),
    "centre": _along(lambda a, axis: a - a.mean(axis, keepdims=True) / 2),
    "largest": _along(lambda a, axis: a - _largest(a, axis) / 2),
    "cumsum": _along(lambda a, axis: np.cumsum(a, axis) / a.shape[axis] ** 0.5),
    "shift": _along(_shifted),
    "pairs": _pairs,
    "outer": _outer,
    "product": _product,
    "gram": _gram,
    "solve": _solved,
}


class ArrayProgram:
    """Each step takes two earlier values. The result mixes the last two."""

    def __init__(self, shape, steps, seed):
        self.shape, self.steps, self.seed = shape, steps, seed

    def __repr__(self):
        return f"ArrayProgram({self.shape}, {self.steps}, {self.seed})"

    def point(self, number=0):
        return np.random.default_rng([self.seed, number]).normal(size=np.prod(self.shape))

    def __call__(self, x):
        random, values = np.random.default_rng(self.seed), [x.reshape(self.shape)]
        for name, first, second in self.steps:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            values.append(STEPS[name](a, b, random))
        return np.sum(np.sin(values[-1])) + np.sum(
            values[-2] * random.normal(size=values[-2].shape)
        )

    def slope_along(self, x, v):
        return self(x + 1e-30j * v).imag / 1e-30


SHAPES = [(97,), (640,), (4099,), (40, 3), (65, 9), (3, 136), (70, 72), (1400, 3), (6, 33, 4),
          (17, 4, 80), (300, 4, 4), (5, 4, 6, 36)]  # fmt: skip


def array_programs():
    step = st.tuples(st.sampled_from(sorted(STEPS)), st.sampled_from([0, 0, 1]), st.integers(0, 4))
    steps = st.lists(step, min_size=2, max_size=10)
    return st.builds(ArrayProgram, st.sampled_from(SHAPES), steps, st.integers(0, 2**32))
