"""Products, spreads, tests and the order of complex arrays."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.library.complex_forms.admission import AnyArray, admit, complex_function, refuse_call
from autodiff.library.numpy_functions import polynomials, shapes
from autodiff.library.numpy_functions.signatures import Given, UnsupportedError
from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.primitives import root_of_squares
from autodiff.tracing.ufuncs import holds_everywhere


def _in_rows(a: Any, axis: Any, keepdims: bool) -> Any:
    """`a` with the axes to reduce as one, the last."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    shape = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    last = np.moveaxis(
        np.asarray(a) if isinstance(a, np.generic) else a, axes, range(-len(axes), 0)
    )
    return last.reshape(*shape, math.prod(a.shape[k] for k in axes))


@complex_function(np.prod)
def prod(a: AnyArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    factors = _in_rows(a, axis, keepdims).astype(complex)
    if not factors.shape[-1]:
        return np.ones(factors.shape[:-1], complex)[()]
    while (count := factors.shape[-1]) > 1:
        products = factors[..., : count - 1 : 2] * factors[..., 1::2]
        factors = np.concatenate([products, factors[..., count - count % 2 :]], -1)
    return factors[..., 0][()]


@complex_function(np.cumprod)
def cumprod(a: AnyArray, axis: Any = None) -> Any:
    """Each step doubles the number of factors that every product has."""
    result = a.flatten() if axis is None or not a.ndim else a.copy()
    products, reach = np.moveaxis(result, axis or 0, 0), 1
    while reach < len(products):
        products[reach:] = products[reach:] * products[:-reach]
        reach *= 2
    return result


@complex_function(np.multiply.reduce)
def product_of_rows(array: AnyArray, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return prod(array, axis, keepdims=keepdims)


@complex_function(np.poly)
def poly(seq_of_zeros: AnyArray) -> Any:
    """It is real if the roots are in conjugate pairs. This is guarded."""
    zeros = seq_of_zeros.reshape(-1) if seq_of_zeros.ndim < 2 else np.linalg.eigvals(seq_of_zeros)
    if zeros.ndim > 1 or not zeros.size:
        raise UnsupportedError("no roots, or a stack of matrices")
    coefficients: Any = np.ones(1, complex)
    for zero in zeros:
        coefficients = np.append(coefficients, 0) - zero * np.append(0, coefficients)
    are_paired = np.all(np.sort(zeros) == np.sort(zeros.conj()))
    return coefficients.real.copy() if are_paired else coefficients


@complex_function(np.var)
def var(a: AnyArray, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    real, imag = (np.var(part, axis, ddof=ddof, keepdims=keepdims) for part in (a.real, a.imag))
    return real + imag


@complex_function(np.std)
def std(a: AnyArray, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return root_of_squares(var(a, axis, ddof=ddof, keepdims=keepdims))


def _of_truths(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    return function(lift_any(a) != 0, *args, **kwargs)


for _function in (np.all, np.any, np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero):
    admit(_function, functools.partial(_of_truths, _function))


@complex_function(np.array_equal)
def array_equal(a1: AnyArray, a2: AnyArray) -> bool:
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


@complex_function(np.argsort)
def argsort(a: AnyArray, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """By the real parts, and then by the imaginary parts."""
    if axis is None or not a.ndim:
        a, axis = a.flatten(), -1
    if not holds_everywhere(~np.isnan(a)):
        refuse_call(np.argsort, " that are NaN", a)
    return np.lexsort((a.imag, a.real), axis)


@complex_function(np.sort)
def sort(a: AnyArray, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (a.flatten(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return np.take_along_axis(a, argsort(a, axis), axis)


@complex_function(np.sort_complex)
def sort_complex(a: AnyArray) -> Any:
    return sort(a)


def _place_of_largest(rows: Any) -> Any:
    """The first, or the first NaN."""
    is_nan = np.isnan(rows)
    is_tied = rows.real == np.max(rows.real, -1, keepdims=True)
    heights = np.where(is_tied, rows.imag, -np.inf)
    is_best = is_tied & (heights == np.max(heights, -1, keepdims=True))
    return np.argmax(np.where(np.any(is_nan, -1, keepdims=True), is_nan, is_best), -1)


def _admit_extreme(negates: bool, finds_place: Any, *finds_value: Any) -> None:
    @complex_function(finds_place)
    def place(a: AnyArray, axis: Any = None, *, keepdims: bool = False) -> Any:
        rows = _in_rows(a, axis, keepdims)
        return _place_of_largest(-rows if negates else rows)

    @complex_function(*finds_value)
    def value(a: AnyArray, axis: Any = None, *, keepdims: bool = False) -> Any:
        rows = _in_rows(a, axis, keepdims)
        places = np.expand_dims(_place_of_largest(-rows if negates else rows), -1)
        return np.take_along_axis(rows, places, -1)[..., 0][()]


_admit_extreme(False, np.argmax, np.max, np.amax)
_admit_extreme(True, np.argmin, np.min, np.amin)


@complex_function(np.polymul)
def polymul(a1: AnyArray, a2: AnyArray) -> Any:
    return polynomials.polymul(a1, a2)


@complex_function(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: AnyArray, *args: Given, **kwargs: Any) -> Any:
    return shapes.apply_along_axis(func1d, axis, arr, *args, **kwargs)


@complex_function(np.vander)
def vander(x: AnyArray, N: Given = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])
