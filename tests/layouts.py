"""A function for each structural operation, whose operands can be laid out in any way."""

import numpy as np
import scipy.linalg
from random_programs import LAYOUTS
from scipy import optimize, special

import autodiff as ad
from autodiff.tape.operations import Op
from autodiff.tracing import linear_algebra, primitives


@ad.primitive(vjp=lambda w, result, a: (w * np.cos(a),))
def sine(a):
    return np.sin(a)


def kepler(a):
    return optimize.newton(
        lambda r: r - np.sin(r) / 4 - a, np.zeros(a.shape), lambda r: 1 - np.cos(r) / 4
    )


def indices(count, limit):
    return np.random.default_rng(0).integers(limit, size=count)


def ramp(*shape):
    return np.cos(np.arange(np.prod(shape)) ** 2).reshape(shape)


def dominant(a):
    """A matrix with distinct, positive eigenvalues."""
    return a / len(a) / 4 + np.diag(np.arange(1.0, len(a) + 1))


def spectrum(op, *parts):
    """Weighted sums of the eigenvalues, and of the sizes of the entries of the unit vectors."""
    values, (real, imag), *_ = linear_algebra.eigensystem(op, *parts)
    sizes = real**2 + imag**2
    return values[0] + 2 * values[1] + ramp(len(real)) @ (sizes / sizes.sum(0))


def transform(parts, **options):
    return primitives.fourier(np.stack(parts), (0, 1), 0.5, **options)


#: For each operation, the shapes of its operands in terms of three lengths, and the operation.
OPERATIONS = {
    "elementwise": ("mn mn", lambda a, b: np.sin(a) * b / (2 + a * a)),
    "special": ("mn", special.erf),
    "SciPy's value": ("mn mn", lambda a, b: special.chdtr(3 + a, 2 + b)),
    "hyp2f1": ("mn", lambda a: special.hyp2f1(0.5, 2 + ramp(a.shape[1]), 2.5, a / 2)),
    "sum": ("mn", np.sum),
    "sum of rows": ("mn", lambda a: a.sum(0)),
    "sum of columns": ("mn", lambda a: a.sum(1)),
    "cumsum": ("n", np.cumsum),
    "cumsum of rows": ("mn", lambda a: np.cumsum(a, 0)),
    "cumsum of columns": ("mn", lambda a: np.cumsum(a, 1)),
    "gather": ("n", lambda a: primitives.gather(a, indices(11, len(a)))),
    "scatter": ("n", lambda a: primitives.scatter_add(a, indices(len(a), 6), 6)),
    "product": ("mk kn", np.matmul),
    "matrix times vector": ("mk k", np.matmul),
    "vector times matrix": ("k kn", np.matmul),
    "constant times matrix": ("kn", lambda a: ramp(3, len(a)) @ a),
    "constant times vector": ("k", lambda a: ramp(9, len(a)) @ a),
    "vector times constant": ("k", lambda a: a @ ramp(len(a), 9)),
    "gram": ("mk", lambda a: a @ a.T),
    "solve": ("nn nk", lambda a, b: np.linalg.solve(dominant(a), b)),
    "triangular solve": ("nn nk", lambda a, b: scipy.linalg.solve_triangular(dominant(a), b)),
    "cholesky": ("nn", lambda a: np.linalg.cholesky(dominant(a))),
    "slogdet": ("nn", lambda a: np.linalg.slogdet(dominant(a))[1]),
    "largest eigenvalue": ("nn", lambda a: linear_algebra.eigh(a + a.T + 9)[0][-1]),
    "largest singular value": ("mn", lambda a: np.linalg.svd(a, compute_uv=False)[0]),
    "eig": ("nn", lambda a: spectrum(Op.EIG, dominant(a)).sum()),
    "complex eig": ("nn nn", lambda a, b: spectrum(Op.COMPLEX_EIG, dominant(a), b / 50).sum()),
    "complex eigh": (
        "nn nn",
        lambda a, b: spectrum(Op.COMPLEX_EIGH, dominant(a + a.T), (b - b.T) / 50),
    ),
    "fourier": ("mn mn", lambda *parts: transform(parts, backward=False)),
    "fourier from real": ("mn", lambda *parts: transform(parts, backward=True)),
    "fourier to real": ("mn mn", lambda *parts: transform(parts, backward=True, count=1)),
    "sort": ("mn", lambda a: np.sort(a + ramp(*a.shape))),
    "row maxima": ("mn", lambda a: primitives.row_extremes("maximum", a + ramp(*a.shape))),
    "row minima": ("mn", lambda a: primitives.row_extremes("minimum", a.T, by_columns=True)),
    "row fmax": ("mn", lambda a: primitives.row_extremes("fmax", a)),
    "row fmin": ("mn", lambda a: primitives.row_extremes("fmin", a + ramp(*a.shape))),
    "argmax": ("mn", lambda a: a[:, 0] * np.argmax(a + ramp(*a.shape), 1)),
    "argmin": ("mn", lambda a: a[0] * np.argmin(a + ramp(*a.shape), 0)),
    "primitive": ("mn", sine),
    "solver": ("mn", kepler),
}


def function_of(name, layouts, lengths):
    """From a vector to the flat result of that operation."""
    signature, operation = OPERATIONS[name]
    shapes = [tuple(lengths["mkn".index(axis)] for axis in one) for one in signature.split()]

    def f(x):
        random = np.random.default_rng(0)
        pairs = zip(layouts, shapes, strict=False)
        return np.ravel(operation(*(LAYOUTS[layout](x, shape, random) for layout, shape in pairs)))

    return f
