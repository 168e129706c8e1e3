"""The Faddeeva function of a real number, and the Voigt profile."""

import math
from typing import Any

import numpy as np

from autodiff.library.scipy_functions.special_forms import register, register_model
from autodiff.tracing.complex_values import from_parts
from autodiff.tracing.primitives import rule

#: The terms ``(2 k - 1)!!`` of the asymptotic series, from the last.
_SERIES = [float(math.prod(range(1, 2 * k, 2))) for k in range(14)][::-1]


def _voigt(x: Any, sigma: Any, gamma: Any) -> Any:
    """It is the real part of the Faddeeva function, whose slope in a small `sigma` would cancel.

    So far from the centre, it is a Lorentzian times a series in ``sigma**2``, unless `gamma` is
    so small that the Gaussian's tail counts.
    """
    is_far = (x * x + gamma * gamma > 200 * sigma * sigma) & (abs(gamma) > 1e-20 * abs(x))
    is_far = is_far | (sigma == 0)
    inverse = np.reciprocal(from_parts(np.where(is_far, x, 1.0), gamma))
    far = -(inverse * np.polyval(_SERIES, np.square(inverse * sigma))).imag / math.pi
    width = np.where(is_far, 1.0, sigma) * math.sqrt(2)
    near = np.real(_faddeeva(x / width, gamma / width)) / (width * math.sqrt(math.pi))
    return np.where(is_far, far, near)


def _faddeeva(x: Any, y: Any = 0.0) -> Any:
    return from_parts(rule("wofz_real", x, y), rule("wofz_imag", x, y))


register("wofz", _faddeeva)
register_model("voigt_profile", _voigt)
