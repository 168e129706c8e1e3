"""The spherical Bessel functions, and the scaled Airy functions."""

import functools
import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import everywhere, real, require_constant
from autodiff.library.scipy_functions.special_forms import register_model
from autodiff.rules.bessel import SPHERICAL, spherical_slope
from autodiff.tracing.primitives import rule
from autodiff.tracing.registry import implements

#: Since SciPy 1.15, the public functions reflect a negative argument before they call their ufuncs.
_REFLECTS = hasattr(special.spherical_jn, "__wrapped__")
#: The sign that a function of even order takes when its argument is negated.
_PARITIES = {"jn": 1.0, "yn": -1.0, "in": 1.0, "kn": -1.0}


def _spherical(kind: str, n: Any, z: Any, derivative: bool = False) -> Any:
    n, z = real(n), real(z)
    require_constant(f"scipy.special.spherical_{kind}", "order", n)
    n = n.astype(np.dtype("long"))

    def call(kind: str, x: Any) -> Any:
        return getattr(sc, f"_spherical_{kind}{'_d' if derivative else ''}")(n, x)

    if not _REFLECTS or (kind == "kn" and everywhere(~(z < 0))):
        return call(kind, z)
    # DLMF 10.47(v)
    is_negative, chain = z < 0, -1.0 if derivative else 1.0
    size = np.where(is_negative, -z, z)
    value = call(kind, size)
    mirrored = (1 - 2 * (n % 2)) * _PARITIES[kind] * value
    if kind == "kn":
        mirrored = mirrored - math.pi * call("in", size)
    return np.where(is_negative, chain * mirrored, value)[()]


for _kind in _PARITIES:
    _name = f"_spherical_{_kind}"
    _function = functools.partial(rule, _name)
    register_model(_name, _function, fixed=(0,))
    register_model(
        f"{_name}_d", functools.partial(spherical_slope, _function, SPHERICAL[_name]), fixed=(0,)
    )
    implements(getattr(special, _name[1:]))(functools.partial(_spherical, _kind))


def _scaled_airy(x: Any) -> tuple[Any, ...]:
    """Far to the right, slopes of the scale would cancel. So there it uses DLMF 9.6.1-5."""
    exponent = 2 / 3 * np.where(x > 0, x, 0.0) ** 1.5
    scales = np.where(x < 0, np.nan, np.exp(exponent)), np.exp(-exponent)
    near = [value * scales[k // 2] for k, value in enumerate(sc.airy(x))]
    root, line = np.sqrt(x / 3), x / math.sqrt(3)
    far = (
        root / math.pi * sc.kve(1 / 3, exponent),
        -line / math.pi * sc.kve(2 / 3, exponent),
        root * (sc.ive(-1 / 3, exponent) + sc.ive(1 / 3, exponent)),
        line * (sc.ive(-2 / 3, exponent) + sc.ive(2 / 3, exponent)),
    )
    return tuple(map(functools.partial(np.where, x > 2), far, near))


register_model("airye", _scaled_airy)
