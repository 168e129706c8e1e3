"""Elliptic integrals and functions.

The textbook slopes in the parameter m are differences that cancel at m = 0. As multiples of
Carlson's RD they are not, and his duplication gives that in plain arithmetic, which can be
differentiated to any order (DLMF 19.25, 19.36).
"""

import functools
import math
from typing import Any

import numpy as np

from autodiff.library.scipy_functions.common import times
from autodiff.library.scipy_functions.special_forms import Formula, register_model, with_slopes

#: Nine steps bring any three doubles within a small factor, and each one more quarters their gaps.
_DUPLICATIONS = 16
#: Steps of the arithmetic-geometric mean, which converges quadratically.
_MEANS = 14


def _carlson(*roots: Any, is_rd: bool) -> Any:
    """RF of the squares of three `roots`, or RD, in which the last has three times the power."""
    total, weight = 0.0, 1.0
    converges = (roots[0] + roots[1] > 0) & (roots[1] + roots[2] > 0) & (roots[2] + roots[0] > 0)
    for _ in range(_DUPLICATIONS):
        xy, yz, zx = (0.5 * (roots[k] + roots[(k + 1) % 3]) for k in range(3))
        x, y, z = xy * zx, xy * yz, yz * zx
        if is_rd:
            weight /= 4
            total = total + 3 * weight / roots[2] / z
        roots = np.sqrt(x), np.sqrt(y), np.sqrt(z)
    count = 3 if is_rd else 1  # how often z counts
    mean = (x + y + count * z) / (2 + count)
    product, w = (1 - x / mean) * (1 - y / mean), 1 - z / mean
    if is_rd:
        series = (1 - 3 / 14 * (product - 6 * w * w) + (3 * product - 8 * w * w) * w / 6) / mean
    else:
        series = 1 - (product - w * w) / 10 + product * w / 14
    return (total + weight * series / np.sqrt(mean)) / converges


def _rf(*squares: Any) -> Any:
    return _carlson(*map(np.sqrt, squares), is_rd=False)


def _rd(*squares: Any) -> Any:
    return _carlson(*map(np.sqrt, squares), is_rd=True)


def _rc(x: Any, y: Any) -> Any:
    """For a negative y it is a principal value (DLMF 19.2.20)."""
    first, second = np.where(y < 0, x - y, x), np.where(y < 0, -y, y)
    return np.where(y < 0, np.sqrt(x / first), 1.0) * _rf(first, second, second)


def _rg(x: Any, y: Any, z: Any) -> Any:
    in_x, in_y, in_z = (
        times(c, _rd(a, b, c)) / 12 for a, b, c in ((y, z, x), (z, x, y), (x, y, z))
    )
    return with_slopes((x, lambda: in_y + in_z), (y, lambda: in_z + in_x), (z, lambda: in_x + in_y))


def _first_kind_slope(cosine: Any, delta: Any) -> Any:
    """Of the integral of ``1 / delta`` in m, over the cube of the amplitude's sine."""
    return _carlson(cosine, 1.0, delta, is_rd=True) / 6


def _second_kind_slope(cosine: Any, delta: Any) -> Any:
    """The same for the integral of `delta`."""
    return _carlson(cosine, delta, 1.0, is_rd=True) / -6


def _incomplete(phi: Any, m: Any, *, first_kind: bool) -> Any:
    """Each half turn of the amplitude adds two complete integrals."""
    turns = np.rint(phi / math.pi)
    sign = 1 - 2 * (turns % 2)
    sine, cosine = sign * np.sin(phi), sign * np.cos(phi)
    delta = np.sqrt(cosine * cosine + (1 - m) * (sine * sine))
    slope = _first_kind_slope if first_kind else _second_kind_slope
    return with_slopes(
        (phi, lambda: 1 / delta if first_kind else delta),
        (m, lambda: sine**3 * slope(cosine, delta) + times(2 * turns, slope(0.0, np.sqrt(1 - m)))),
    )


def _mean(a: Any, b: Any) -> Any:
    sign = np.sign(a + b)
    a, b = sign * a, sign * b
    for _ in range(_MEANS):
        a, b = 0.5 * a + 0.5 * b, np.sqrt(a) * np.sqrt(b)
    return sign * np.where(b > 0, 1.0, np.nan) * a


def _from_sines(u: Any, m: Any) -> tuple[Any, Any, Any]:
    """Landen's descending steps take m to zero, where sn is the sine (DLMF 22.7.1-4)."""
    complement, moduli = np.sqrt(1 - m), []
    for _ in range(8):
        k = m / np.square(1 + complement)
        moduli.append((k, 2 * complement / (1 + complement)))
        u, m, complement = u / (1 + k), k * k, 2 * np.sqrt(complement) / (1 + complement)
    sn, cn, dn = np.sin(u), np.cos(u), 1.0
    for k, rest in reversed(moduli):  # `rest` is 1 - k
        scale = 1 / (1 + k * sn * sn)
        sn, cn, dn = (1 + k) * sn * scale, cn * dn * scale, (rest + k * cn * cn) * scale
    return sn, cn, dn


def _from_tanh(u: Any, m: Any) -> tuple[Any, Any, Any]:
    """The ascending steps take m to one, where sn is tanh (DLMF 22.7.5-8)."""
    rest, complements = 1 - m, []
    for _ in range(6):
        complements.append(k := rest / np.square(1 + np.sqrt(1 - rest)))
        u, rest = u / (1 + k), k * k
    sn, dn = np.tanh(u), 1 / np.cosh(u)
    cn = dn
    for k in reversed(complements):
        sn, cn, dn = (1 + k) * sn * cn / dn, (dn - k / dn) / (1 - k), (dn + k / dn) / (1 + k)
    return sn, cn, dn


def _jacobi(u: Any, m: Any) -> tuple[Any, ...]:
    """Near m = 1, the slopes of the descending steps cancel, unless u is large."""
    ascends = (m > 0.99) & (abs(u) < 100)
    descended = _from_sines(u * np.where(m < 1, 1.0, np.nan), m)
    sn, cn, dn = map(functools.partial(np.where, ascends), _from_tanh(u, m), descended)
    return sn, cn, dn, np.arctan2(sn, cn)


_MODELS: dict[str, Formula] = {
    "ellipk": lambda m: with_slopes((m, lambda: _first_kind_slope(0.0, np.sqrt(1 - m)))),
    "ellipkm1": lambda p: with_slopes((p, lambda: -_first_kind_slope(0.0, np.sqrt(p)))),
    "ellipe": lambda m: with_slopes((m, lambda: _second_kind_slope(0.0, np.sqrt(1 - m)))),
    "ellipkinc": lambda phi, m: _incomplete(phi, m, first_kind=True),
    "ellipeinc": lambda phi, m: _incomplete(phi, m, first_kind=False),
    "elliprc": _rc,
    "elliprd": _rd,
    "elliprf": _rf,
    "elliprg": _rg,
    "ellipj": _jacobi,
    "agm": _mean,
}
for _name, _model in _MODELS.items():
    register_model(_name, _model)
