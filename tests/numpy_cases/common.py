"""What the cases are written with."""

import functools
import inspect

import numpy as np

SHAPES = {
    "s": (), "t": (), "u": (3,), "v": (5,), "w": (5,), "long": (40,), "m": (3, 4), "n": (3, 4),
    "a": (4, 4), "b": (4, 4), "c": (2, 3, 4), "k": (2, 4, 4), "wide": (2, 7, 7),
}  # fmt: skip
HOLES = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0.0)
MASK = np.isnan(HOLES)
ODD = np.array([np.nan, np.inf, -np.inf, 0.0, 0.0])
GRID = np.array([-1.5, -0.7, 0.1, 0.2, 1.6])


def guarded(case):
    """Marks a case that may be recorded again at another point."""
    case.guarded = True
    return case


def since(version, *cases):
    return cases if np.lib.NumpyVersion(np.__version__) >= version else ()


def each(case, *choices):
    """A case for each choice of its first parameter."""
    cases = [functools.partial(case, choice) for choice in choices]
    for one in cases:
        one.guarded = hasattr(case, "guarded")
    return cases


def parameters(case):
    return list(inspect.signature(case).parameters)


def after(write, target, *args, **kwargs):
    """A copy of `target`, once it has been written to. It is traced if anything is."""
    target = target + sum(0 * np.sum(one) for one in args if np.result_type(one, 0).kind == "f")
    write(target, *args, **kwargs)
    return target


def spd(a):
    return a @ a.mT + np.eye(a.shape[-2])


def ints(a):
    return np.floor(3 * a).astype(int)


def rank_two(m):
    return m[:, :2] @ m[:2]
