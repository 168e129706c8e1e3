"""Elementwise functions that are formulas in the rules, and comparisons of whole arrays."""

import math
from typing import Any

import numpy as np

from autodiff.library.numpy_functions.signatures import (
    Array,
    ArrayOrNumber,
    UnsupportedError,
    as_float,
    as_tracer,
    numpy_function,
    register,
)
from autodiff.tracing.lifting import LongDoubles, dtype_of
from autodiff.tracing.primitives import rule, zeros
from autodiff.tracing.refusal import refuse
from autodiff.tracing.tracers import FLOAT, INTEGER
from autodiff.tracing.ufuncs import cast, convert, relabel, store


@numpy_function(np.clip)
def clip(
    a: Array,
    a_min: ArrayOrNumber = None,
    a_max: ArrayOrNumber = None,
    *,
    min: ArrayOrNumber = None,
    max: ArrayOrNumber = None,
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Passing min or max is forbidden when a_min and a_max are provided.")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype is not FLOAT:  # all three are promoted together
        dtype = dtype_of(a, *(bound for bound in (low, high) if bound is not None))
        a = as_float(a) if dtype == FLOAT else cast(a, dtype)
    above = a.copy() if low is None else np.maximum(a, low)
    return above if high is None else np.minimum(above, high)


def _scaled(factor: float, x: Array, /) -> Any:
    return rule("multiply", x, factor)


register(np.deg2rad, _scaled, math.pi / 180)
register(np.radians, _scaled, math.pi / 180)
register(np.rad2deg, _scaled, 180 / math.pi)
register(np.degrees, _scaled, 180 / math.pi)


@numpy_function(np.divmod)
def divmod_(a: ArrayOrNumber, b: ArrayOrNumber, /) -> Any:
    return a // b, a % b


@numpy_function(np.modf)
def modf(x: Array, /) -> Any:
    whole = rule("trunc", x)
    fraction = np.where(np.isinf(x), 0.0, rule("subtract", x, whole))
    return fraction[()], whole


@numpy_function(np.ldexp)
def ldexp(x: Array, exponent: Array, /) -> Any:
    if exponent.dtype.kind == "f":
        raise TypeError("ufunc 'ldexp' needs an integer exponent")
    # A power of two is out of range sooner than the product is.
    exponent = np.clip(as_float(exponent), -2100, 2100)
    third = np.trunc(exponent / 3)
    return x * np.exp2(exponent - 2 * third) * np.exp2(third) * np.exp2(third)


@numpy_function(np.frexp)
def frexp(x: Array, /) -> Any:
    ordinary = np.isfinite(x) & (x != 0)
    guess = convert(np.floor(np.log2(np.where(ordinary, abs(x), 0.5))) + 1, INTEGER)
    size = abs(ldexp(x, -guess))  # the logarithm may have been rounded across a power of two
    exponent: Any = np.where(ordinary, guess + (size >= 1) - (size < 0.5), 0)[()]
    return ldexp(x, -exponent), relabel(exponent, np.dtype(np.intc))


@numpy_function(np.spacing)
def spacing(x: Array, /) -> Any:
    if x.recording.attached(LongDoubles):
        refuse(
            "numpy.spacing needs to know the dtype, and long doubles were taken as doubles.",
            "Convert the data with .astype(float) first.",
            x,
        )
    x = rule("detach", x)
    return rule("subtract", rule("nextafter", x, np.where(x < 0, -np.inf, np.inf)), x)


@numpy_function(np.round, np.around)
def round_(a: Array, decimals: int = 0) -> Any:
    if a.dtype.kind == "b":
        raise UnsupportedError("booleans")
    if decimals == 0 or (a.dtype.kind != "f" and decimals > 0):
        return np.rint(a) if a.dtype.kind == "f" else a.copy()
    scale = 10.0 ** abs(decimals)
    return convert(
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale, a.dtype
    )


@numpy_function(np.fix)
def fix(x: Array) -> Any:
    return np.trunc(x)


@numpy_function(np.real)
def real(val: Array) -> Any:
    return val


@numpy_function(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Any:
    return a


@numpy_function(np.imag)
def imag(val: Array) -> Any:
    return zeros(val.recording, val.shape, val.dtype)


@numpy_function(np.angle)
def angle(z: Array, deg: bool = False) -> Any:
    radians = rule("arctan2", 0.0, rule("detach", z))
    return np.degrees(radians) if deg else radians


#: The series of ``sin(t) / t`` in ``t**2``, from its last term.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)][::-1]


@numpy_function(np.sinc)
def sinc(x: Array) -> Any:
    t = math.pi * x
    near = abs(t) < 1  # where the derivatives of the quotient lose their digits
    far, square = np.where(near, 1.0, t), np.square(np.where(near, t, 0.0))
    return np.where(near, np.polyval(_SINC_SERIES, square), np.sin(far) / far)[()]


@numpy_function(np.i0)
def i0(x: Array) -> Any:
    from scipy import special

    return special.i0(x)


@numpy_function(np.nan_to_num)
def nan_to_num(
    x: Array,
    copy: bool = True,
    nan: ArrayOrNumber = 0.0,
    posinf: ArrayOrNumber = None,
    neginf: ArrayOrNumber = None,
) -> Any:
    if x.dtype.kind != "f":
        return x.copy() if copy else x
    largest = np.finfo(x.dtype).max
    result: Any = np.where(np.isnan(x), nan, x)
    result = np.where(x == np.inf, largest if posinf is None else posinf, result)
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    result = cast(result, x.dtype)
    return result[()] if copy or not x.ndim else store(np.nan_to_num, x, result)


@numpy_function(np.isposinf)
def isposinf(x: Array) -> Any:
    return x == np.inf


@numpy_function(np.isneginf)
def isneginf(x: Array) -> Any:
    return x == -np.inf


@numpy_function(np.isclose)
def isclose(
    a: Array,
    b: Array,
    rtol: ArrayOrNumber = 1e-5,
    atol: ArrayOrNumber = 1e-8,
    equal_nan: bool = False,
) -> Any:
    a, b = as_tracer(a, b, rtol, atol), as_float(b)
    close = ((abs(rule("subtract", a, b)) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@numpy_function(np.allclose)
def allclose(
    a: Array,
    b: Array,
    rtol: ArrayOrNumber = 1e-5,
    atol: ArrayOrNumber = 1e-8,
    equal_nan: bool = False,
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@numpy_function(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None or a1.shape != a2.shape:
        return False
    return bool(np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2))


@numpy_function(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> bool:
    try:
        np.broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return False
    return bool(np.all(a1 == a2))
