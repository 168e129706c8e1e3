"""NumPy's ufuncs on complex numbers.

As in NumPy, a real operand first gets an imaginary part of +0.0, and no term with that zero is left
out. So every zero has NumPy's sign, which decides the side of a branch cut.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.library.complex_forms.admission import AnyArray, admit, complex_function
from autodiff.library.numpy_functions import elementwise
from autodiff.tracing.complex_values import from_parts, parts_of
from autodiff.tracing.known_roots import note_roots
from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import Tracer

#: The real and the imaginary part.
Parts = tuple[Any, Any]
#: NumPy finds a whole power below this by multiplying.
_MOST_FACTORS = 100


def admit_formula(ufunc: Any, formula: Callable[..., Any]) -> None:
    """`formula` takes the `Parts` of each operand. It gives those of the result, or a real one."""

    def form(*inputs: Any) -> Any:
        if len(inputs) != ufunc.nin:
            return ufunc(*[0j] * len(inputs))  # NumPy's own error
        result = formula(*map(parts_of, inputs))
        return from_parts(*result) if type(result) is tuple else result

    admit(ufunc, form)


def holomorphic(name: str, z: Parts, library: Any = np) -> Parts:
    """The function that has a pair of rules of this name."""
    if not any(isinstance(part, Tracer) for part in z):
        return parts_of(getattr(library, name)(from_parts(*z)))
    return rule(f"{name}_real", *z), rule(f"{name}_imag", *z)


def _where(condition: Any, yes: Any, no: Any) -> Any:
    if any(isinstance(one, Tracer) for one in (condition, yes, no)):
        return rule("where", condition, yes, no)
    return np.where(condition, yes, no)[()]


def _either(condition: Any, yes: Parts, no: Parts) -> Parts:
    """A constant condition may give one side as it is, unbroadcast."""
    if not isinstance(condition, Tracer) and not condition.ndim:
        return yes if condition else no
    return _where(condition, yes[0], no[0]), _where(condition, yes[1], no[1])


def times_i(z: Parts) -> Parts:
    return -z[1], z[0]


def over_i(z: Parts) -> Parts:
    return z[1], -z[0]


def _scaled(z: Parts, factor: Any) -> Parts:
    return z[0] * factor, z[1] * factor


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which overflows only if the quotient does."""
    (a, b), (c, d) = z, w
    is_wide = abs(c) >= abs(d)
    larger, smaller = _either(is_wide, (c, d), (d, c))
    is_zero = larger == 0
    ratio = smaller / _where(is_zero, 1.0, larger)
    scale = 1 / (larger + smaller * ratio)
    first, second = _either(is_wide, (a, b), (b, a))
    product = first * ratio
    imag = _where(is_wide, second - product, product - second)
    return (first + second * ratio) * scale, imag * scale


def _reciprocal(z: Parts) -> Parts:
    c, d = z
    is_wide = abs(c) >= abs(d)
    larger, smaller = _either(is_wide, (c, d), (d, c))
    ratio = smaller / larger
    size = larger + smaller * ratio
    return _where(is_wide, 1.0, ratio) / size, -_where(is_wide, ratio, 1.0) / size


def absolute(z: Parts) -> Any:
    """Its square is known to be the sum of squares, which is quicker, and smooth at zero."""
    if not all(isinstance(part, Tracer) for part in z):
        return np.hypot(*z)
    squares = z[0] * z[0] + z[1] * z[1]
    with squares.recording:
        size = rule("hypot", *z)
        note_roots(size.recording, size.slots, squares.slots)
    return size


def exp(z: Parts) -> Parts:
    return _scaled((np.cos(z[1]), np.sin(z[1])), np.exp(z[0]))


def _expm1(z: Parts) -> Parts:
    x, y = z
    return np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y)


def _sinh(z: Parts) -> Parts:
    return np.sinh(z[0]) * np.cos(z[1]), np.cosh(z[0]) * np.sin(z[1])


def _cosh(z: Parts) -> Parts:
    return np.cosh(z[0]) * np.cos(z[1]), np.sinh(z[0]) * np.sin(z[1])


def _arccosh(z: Parts) -> Parts:
    return _scaled(times_i(holomorphic("arccos", z)), np.copysign(1.0, z[1]))


def _whole_power(z: Parts, exponents: Any) -> Parts:
    """By repeated squaring, for plain exponents."""
    counts, one = np.abs(exponents).astype(int), (np.float64(1), np.float64(0))
    result, square = one, z
    for bit in range(int(counts.max(initial=0)).bit_length()):
        square = multiply(square, square) if bit else z
        if (is_used := (counts >> bit & 1) == 1).any():
            result = _either(is_used, square if result is one else multiply(result, square), result)
    if (exponents < 0).any():
        result = _either(exponents < 0, _divide(one, result), result)
    shape = np.broadcast_shapes(np.shape(z[0]), np.shape(z[1]), np.shape(exponents))
    return result if np.shape(result[0]) == shape else _either(np.ones(shape, bool), result, one)


def _power(z: Parts, w: Parts) -> Parts:
    if not any(isinstance(part, Tracer) for part in w) and not w[1].any():
        if np.all((w[0] == np.rint(w[0])) & (abs(w[0]) < _MOST_FACTORS)):
            return _whole_power(z, w[0])
        if not w[0].ndim and w[0] == 0.5:
            return holomorphic("sqrt", z)
    result, is_zero = exp(multiply(w, holomorphic("log", z))), ~_is_nonzero(z)
    if not isinstance(is_zero, Tracer) and not is_zero.any():
        return result
    # At a base of zero the formula fails, and the slope in the base is NaN.
    rest = _where(w[0] > 0, 0.0, _where(_is_nonzero(w), np.nan, 0.0))
    result = _either(is_zero, (_where(_is_nonzero(w), rest, 1.0), rest), result)
    if not isinstance(is_zero, Tracer):
        return result
    moved, slope = z[0] + math.pi * z[1], _where(is_zero, np.nan, 0.0)
    return rule("with_slope", result[0], moved, slope), rule("with_slope", result[1], moved, slope)


def _sign(z: Parts) -> Parts:
    size = np.hypot(*z)
    size = _where(size == 0, np.nan, size)  # so that there is no slope at the jump
    return _either(_is_nonzero(z), (z[0] / size, z[1] / size), (np.float64(0), np.float64(0)))


def _is_nonzero(z: Parts) -> Any:
    return (z[0] != 0) | (z[1] != 0)


def _is_nan(z: Parts) -> Any:
    return np.isnan(z[0]) | np.isnan(z[1])


def _in_order(strictly: np.ufunc, on_a_tie: np.ufunc, z: Parts, w: Parts) -> Any:
    """NumPy orders by the real parts, and then by the imaginary parts."""
    are_numbers = ~(np.isnan(z[1]) | np.isnan(w[1]))
    return (strictly(z[0], w[0]) & are_numbers) | ((z[0] == w[0]) & on_a_tie(z[1], w[1]))


def _of_truths(ufunc: np.ufunc, *operands: Parts) -> Any:
    return ufunc(*map(_is_nonzero, operands))


_FORMULAS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda z: z,
    np.negative: lambda z: (-z[0], -z[1]),
    np.conjugate: lambda z: (z[0], -z[1]),
    np.add: lambda z, w: (z[0] + w[0], z[1] + w[1]),
    np.subtract: lambda z, w: (z[0] - w[0], z[1] - w[1]),
    np.multiply: multiply,
    np.square: lambda z: multiply(z, z),
    np.divide: _divide,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _power,
    np.absolute: absolute,
    np.sign: _sign,
    np.rint: lambda z: (np.rint(z[0]), np.rint(z[1])),
    np.exp: exp,
    np.exp2: lambda z: exp(_scaled(z, math.log(2))),
    np.expm1: _expm1,
    np.log2: lambda z: _scaled(holomorphic("log", z), 1 / math.log(2)),
    np.log10: lambda z: _scaled(holomorphic("log", z), 1 / math.log(10)),
    np.log1p: lambda z: holomorphic("log", (1 + z[0], z[1])),
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.sin: lambda z: over_i(_sinh(times_i(z))),
    np.cos: lambda z: _cosh(times_i(z)),
    np.tan: lambda z: over_i(holomorphic("tanh", times_i(z))),
    np.arcsin: lambda z: over_i(holomorphic("arcsinh", times_i(z))),
    np.arctan: lambda z: over_i(holomorphic("arctanh", times_i(z))),
    np.arccosh: _arccosh,
    np.isnan: _is_nan,
    np.isinf: lambda z: np.isinf(z[0]) | np.isinf(z[1]),
    np.isfinite: lambda z: np.isfinite(z[0]) & np.isfinite(z[1]),
    np.equal: lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    np.not_equal: lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    np.less: functools.partial(_in_order, np.less, np.less),
    np.less_equal: functools.partial(_in_order, np.less, np.less_equal),
    np.greater: functools.partial(_in_order, np.greater, np.greater),
    np.greater_equal: functools.partial(_in_order, np.greater, np.greater_equal),
}
for _name in ("sqrt", "log", "tanh", "arccos", "arcsinh", "arctanh"):
    _FORMULAS[getattr(np, _name)] = functools.partial(holomorphic, _name)
for _logical in (np.logical_not, np.logical_and, np.logical_or, np.logical_xor):
    _FORMULAS[_logical] = functools.partial(_of_truths, _logical)
for _ufunc, _formula in _FORMULAS.items():
    admit_formula(_ufunc, _formula)


@complex_function(np.real)
def real(val: AnyArray) -> Any:
    return val.real


@complex_function(np.imag)
def imag(val: AnyArray) -> Any:
    return val.imag


@complex_function(np.angle)
def angle(z: AnyArray, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return radians * (180 / math.pi) if deg else radians


@complex_function(np.sinc)
def sinc(x: AnyArray) -> Any:
    return elementwise.sinc(x)


@complex_function(np.iscomplex)
def iscomplex(x: AnyArray) -> Any:
    return x.imag != 0


@complex_function(np.isreal)
def isreal(x: AnyArray) -> Any:
    return x.imag == 0


@complex_function(np.real_if_close)
def real_if_close(a: AnyArray, tol: float = 100) -> Any:
    tolerance = tol * np.finfo(float).eps if tol > 1 else tol
    return a.real if np.all(abs(a.imag) < tolerance) else a


@complex_function(np.isclose)
def isclose(
    a: AnyArray, b: AnyArray, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    are_close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return are_close | (np.isnan(a) & np.isnan(b)) if equal_nan else are_close


@complex_function(np.allclose)
def allclose(
    a: AnyArray, b: AnyArray, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))
