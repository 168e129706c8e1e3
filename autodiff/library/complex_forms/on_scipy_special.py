"""The functions of `scipy.special` that take a complex number."""

import functools
import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as sc

from autodiff.library.complex_forms.complex_ufuncs import (
    Parts,
    admit_formula,
    exp,
    holomorphic,
    multiply,
    over_i,
    times_i,
)

_scipys = functools.partial(holomorphic, library=sc)


def _dawsn(z: Parts) -> Parts:
    """``(w(z) - exp(-z**2)) sqrt(pi) / 2i``, or near zero, where those cancel, by `erf`."""
    bell = exp(((z[1] - z[0]) * (z[1] + z[0]), -2 * z[0] * z[1]))
    faddeeva, is_near = _scipys("wofz", z), np.hypot(*z) < 1
    far = faddeeva[0] - bell[0], faddeeva[1] - bell[1]
    near = multiply(bell, _scipys("erf", times_i(z)))
    real, imag = (
        np.where(is_near, *both) * (math.sqrt(math.pi) / 2) for both in zip(near, far, strict=True)
    )
    return over_i((real, imag))


_FORMULAS: dict[str, Any] = {
    **{
        name: functools.partial(_scipys, name)
        for name in ("wofz", "erf", "erfc", "loggamma", "psi")
    },
    "erfcx": lambda z: _scipys("wofz", times_i(z)),
    "erfi": lambda z: over_i(_scipys("erf", times_i(z))),
    "dawsn": _dawsn,
    "gamma": lambda z: exp(_scipys("loggamma", z)),
}
for _name, _formula in _FORMULAS.items():
    admit_formula(getattr(sc, _name), _formula)
