"""Polynomials with the highest power first: `np.polyval` and its family."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.decompositions import hessenberg
from autodiff.library.numpy_functions.least_squares import epsilon_of
from autodiff.library.numpy_functions.reductions import scan
from autodiff.library.numpy_functions.signatures import (
    Array,
    UnsupportedError,
    as_array,
    as_float,
    as_tracer,
    numpy_function,
    scalar_if_0d,
)
from autodiff.tracing.lifting import dtype_of, has_derivative
from autodiff.tracing.pieces import stacked
from autodiff.tracing.primitives import laid_out_like, rule
from autodiff.tracing.registry import implements_method
from autodiff.tracing.tracers import FLOAT, Tracer
from autodiff.tracing.ufuncs import convert

#: Of a matrix whose largest entry is near one, a smaller coefficient may be rounding alone.
_NOISE = 1e-10
#: From this many coefficients, and this many terms in all, a polynomial is evaluated in blocks.
_LONG, _MANY_TERMS = 32, 4096
_TINY = 1e-290  # a smaller number is about to lose digits


def in_blocks(c: Any, x: Any) -> Any:
    """A long polynomial, from its coefficients by rising power. None if Horner's scheme is better.

    This is Paterson and Stockmeyer's scheme. One matrix product with the first k powers of x gives
    a polynomial for each block of k coefficients, and those are the coefficients of a polynomial in
    ``x ** k``. So instructions and memory grow only with the root of the degree.
    """
    if c.ndim != 1 or len(c) < _LONG or len(c) * x.size < _MANY_TERMS or x.dtype != FLOAT:
        return None
    k, flat = math.isqrt(len(c)), x.reshape(-1)
    with np.errstate(all="ignore"):
        *powers, stride = itertools.accumulate([flat] * k, operator.mul)
    powers.insert(0, np.broadcast_to(1.0, x.size))
    basis = stacked(powers).T if isinstance(x, Tracer) else np.array(powers)
    whole = len(c) // k * k
    blocks = list(as_float(c[:whole]).reshape(-1, k) @ basis)
    if whole < len(c):
        blocks.append(as_float(c[whole:]) @ basis[: len(c) - whole])
    result = functools.reduce(lambda result, block: result * stride + block, blocks[::-1])
    # A power may leave the range of a double where no step of Horner's scheme does.
    is_right, vanishes = np.isfinite(np.sum(result)), (abs(stride) < _TINY) & (flat != 0)
    if isinstance(x, Tracer) or vanishes.any():
        is_right &= ~np.any(vanishes & (abs(result) < _TINY * np.sum(abs(as_float(c)))))
    if not is_right:
        return None
    return scalar_if_0d(laid_out_like(result.reshape(x.shape), x))


@numpy_function(np.polyval)
def polyval(p: Array, x: Array) -> Any:
    """By Horner's scheme, with the highest power first."""
    if p.ndim and (result := in_blocks(p[::-1], x)) is not None:
        return result
    result = np.zeros_like(x.slots if isinstance(x, Tracer) else x, x.dtype)[()]
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements_method(np.poly1d, "__call__")
def _call_poly1d(self: np.poly1d, val: Any) -> Any:
    return polyval(self.coeffs, as_array(val))


@numpy_function(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    factors = np.repeat(x[:, None], len(x) if N is None else N, 1)
    factors[:, :1] = 1
    powers = scan(np.multiply, convert(factors, dtype_of(x, np.int64(0))).T).T.copy()
    return powers if increasing else powers[:, ::-1].copy()


def _without_leading(p: Any, is_zero: Callable[[Any], Any]) -> Any:
    while len(p) > 1 and is_zero(p[0]):
        if has_derivative(p[0]):
            raise UnsupportedError("a leading coefficient that is zero, which NumPy drops")
        p = p[1:]
    return p


@numpy_function(np.polymul)
def polymul(a1: Array, a2: Array) -> Any:
    return np.convolve(*(_without_leading(p, lambda c: c == 0) for p in np.atleast_1d(a1, a2)))


@numpy_function(np.polydiv)
def polydiv(u: Array, v: Array) -> Any:
    u, v = np.atleast_1d(u, v)
    rest, quotient = as_float(as_tracer(u, v)).copy(), []
    for _ in range(len(u) - len(v) + 1):
        quotient.append(rest[0] / v[0])
        rest[: len(v)] -= quotient[-1] * v
        rest = rest[1:] if len(rest) > 1 else np.zeros(1)
    rest = _without_leading(rest, lambda c: abs(c) <= 1e-8)
    return np.stack(quotient) if quotient else np.zeros(1), rest


@numpy_function(np.polyder)
def polyder(p: Array, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@numpy_function(np.polyint)
def polyint(p: Array, m: int = 1, k: Array = None) -> Any:
    constants = np.zeros(1) if k is None else np.atleast_1d(k)
    if m < 0 or 1 != len(constants) < m:
        raise ValueError("the order must not be negative, and k must have one entry or that many")
    for order in range(int(m)):
        p = np.append(p / np.arange(len(p), 0, -1), constants[order % len(constants)])
    return p


def _by_la_budde(a: Any) -> Any:
    """From the polynomials of the leading blocks of a Hessenberg form."""
    h, blocks = hessenberg(a), [np.ones(1)]
    for k in range(len(a)):
        result, chain = np.convolve(np.stack([1.0, -h[k, k]]), blocks[k]), 1.0
        for i in reversed(range(k)):
            chain = chain * h[i + 1, i]
            result[k - i + 1 :] -= h[i, k] * chain * blocks[i]
        blocks.append(result)
    return blocks[-1]


def _by_berkowitz(a: Any) -> Any:
    """With products and sums alone."""
    result = np.ones(1)
    for k in range(len(a)):
        column, terms = a[:k, k], [1.0, -a[k, k]]
        for _ in range(k):
            terms.append(-(a[k, :k] @ column))
            column = a[:k, :k] @ column
        result = np.convolve(np.stack(terms), result)[: k + 2]
    return result


def _characteristic(a: Any) -> Any:
    """One method keeps the digits where the rank is nearly low, and the other is always smooth."""
    return rule("graft", _by_la_budde(rule("detach", a)), _by_berkowitz(a))


@numpy_function(np.poly)
def poly(seq_of_zeros: Array) -> Any:
    a = as_float(np.atleast_1d(seq_of_zeros))
    if a.ndim == 1:
        factors: list[Any] = [1.0, *(np.stack([1.0, -root]) for root in a)]
        return functools.reduce(np.convolve, factors)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    result = _characteristic(a)
    if np.all(np.isfinite(result)):
        return result
    # Terms have overflowed, and may have hidden a coefficient's sign or even a finite value.
    exponent = np.frexp(np.max(abs(a)))[1]
    small = _characteristic(np.ldexp(a, -exponent))
    if np.any(~np.isfinite(result) & (abs(small) < _NOISE)):
        raise UnsupportedError("a matrix whose terms overflow and then cancel")
    return np.where(np.isfinite(result), result, np.ldexp(small, exponent * np.arange(len(a) + 1)))


@numpy_function(np.polyfit)
def polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Array = None,
    cov: Any = False,
) -> Any:
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError("expected a vector x that is not empty, and a y of one or two axes as long")
    if w is not None and w.shape != x.shape:
        raise TypeError("expected w and y to have the same length")
    rcond = len(x) * epsilon_of(x) if rcond is None else rcond
    design, y = np.vander(as_float(x), int(deg) + 1), as_float(y)
    if w is not None:
        design, y = design * w[:, None], (y.T * w).T
    scale = np.linalg.norm(design, axis=0)
    design = design / scale
    solution, residuals, rank, s = np.linalg.lstsq(design, y, float(rcond))
    coefficients = (solution.T / scale).T
    if full:
        return coefficients, residuals, rank, s, rcond
    if not cov:
        return coefficients
    unscaled = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= deg + 1:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    factor = 1.0 if cov == "unscaled" else residuals / (len(x) - int(deg) - 1)
    return coefficients, (unscaled if y.ndim == 1 else unscaled[..., None]) * factor
