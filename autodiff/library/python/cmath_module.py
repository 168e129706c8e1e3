"""The `cmath` module. It raises its domain and range errors as ever, and a replay checks them."""

import cmath
from typing import Any

import numpy as np

from autodiff.tracing.complex_operators import as_python, raising_like
from autodiff.tracing.complex_values import from_parts
from autodiff.tracing.python_floats import as_float
from autodiff.tracing.registry import implements
from autodiff.tracing.traced import holds_traced


def _register(plain: Any, ufunc: np.ufunc) -> None:
    @implements(plain)
    def on_complex(z: Any, /) -> Any:
        with np.errstate(all="ignore"):
            result = ufunc(z := as_python(z))
        return bool(result) if result.dtype == bool else as_python(raising_like(plain, result, z))


for _name in ("exp", "log10", "sqrt", "isfinite", "isinf", "isnan"):
    _register(getattr(cmath, _name), getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(getattr(cmath, _name), getattr(np, _name))
    _register(getattr(cmath, "a" + _name), getattr(np, "arc" + _name))


@implements(cmath.log)
def log(z: Any, base: Any = None, /) -> Any:
    if base is not None:
        return log(z) / log(base)
    if not holds_traced([z]):
        return cmath.log(z)
    with np.errstate(all="ignore"):
        return as_python(raising_like(cmath.log, np.log(z := as_python(z)), z))


@implements(cmath.phase)
def phase(z: Any, /) -> Any:
    return as_float(np.angle(as_python(z)))


@implements(cmath.polar)
def polar(z: Any, /) -> tuple[Any, Any]:
    return abs(as_python(z)), phase(z)


@implements(cmath.rect)
def rect(r: Any, phi: Any, /) -> Any:
    r, phi = as_float(r), as_float(phi)
    with np.errstate(all="ignore"):
        result = from_parts(r * np.cos(phi), r * np.sin(phi))
    return as_python(raising_like(cmath.rect, result, r, phi))


@implements(cmath.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = as_python(a), as_python(b)
    with np.errstate(all="ignore"):
        tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
        gap = np.abs(a - b)
        return bool(np.equal(a, b) | (np.isfinite(gap) & (gap <= tolerance)))
