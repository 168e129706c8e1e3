"""The rules for the Bessel functions and the Airy functions.

A name such as ``kv_v`` is that of a derivative in the order, which a kernel of ours computes. The
recurrences that give a slope in x have no order in their coefficients, so they hold for those too.
"""

import math
from collections.abc import Callable
from typing import Any

from autodiff.rules.formulas import (
    INTEGRAL,
    ITERATIVE,
    ROOT_TWO_PI,
    SCIPY,
    UNKNOWN,
    last_derivative,
)
from autodiff.rules.rule import Rule, Source, op

#: The signs with which the orders below and above make up the slope in x.
_I, _J, _K = (1, 1), (1, -1), (-1, -1)


def _neighbours(name: str, signs: tuple[int, int], v: Any, x: Any) -> Any:
    below, above = getattr(op, name)(v - 1, x), getattr(op, name)(v + 1, x)
    return 0.5 * signs[0] * (below + above if signs[0] == signs[1] else below - above)


def _hankel_slope(order: Any, size: Any, sign: int, in_order: bool = False) -> Any:
    """The derivative of Hankel's expansion: of ``ive`` for a `sign` of -1, of ``kve`` for 1.

    It may be differentiated `in_order` as well, which the product rule does term by term.
    """
    term = (math.pi if sign > 0 else 1) / ROOT_TWO_PI / (size * op.sqrt(size))
    total, change = 0 if in_order else -0.5 * term, 0
    square, step = order * order, sign / size
    for k in range(1, 10):
        factor = (square - (k - 0.5) ** 2) * step / (2 * k)
        term, change = term * factor, change * factor + term * (order * step / k)
        total = total - (k + 0.5) * (change if in_order else term)
    return total


def _ive_slope(order: Any, x: Any, y: Any, unscaled: Any) -> Any:
    """The slope of ``ive``, where `unscaled` is the slope of ``iv`` times ``exp(-|x|)``.

    The product rule's two terms cancel for a large x, so there Hankel's expansion is used.
    """
    # For a negative x, the order is whole, and the sign of y gives its parity.
    far = op.sign(x) * op.sign(y) * _hankel_slope(order, abs(x), -1)
    return op.where(abs(x) > 100 + 20 * order * order, far, unscaled - op.sign(x) * y)


def _kve_slope(order: Any, x: Any, y: Any, unscaled: Any) -> Any:
    return op.where(x > 100 + 20 * order * order, _hankel_slope(order, x, 1), y + unscaled)


def _scaled_mixed_slope(sign: int, order: Any, x: Any, y: Any, unscaled: Any) -> Any:
    far = _hankel_slope(order, x, sign, in_order=True)
    return op.where(x > 100 + 20 * order * order, far, unscaled + sign * y)


def _unscaled(order: Any, x: Any, y: Any, slope: Any) -> Any:
    return slope


def _of_any_order(
    name: str,
    signs: tuple[int, int],
    first: Source,
    slope: Callable[..., Any] = _unscaled,
    mixed_slope: Callable[..., Any] = _unscaled,
) -> tuple[Rule, ...]:
    """The rules of a function and of its two derivatives in the order."""
    once, twice = f"{name}_v", f"{name}_vv"

    def partials(v: Any, x: Any, y: Any) -> tuple[Any, Any]:
        return getattr(op, once)(v, x), slope(v, x, y, _neighbours(name, signs, v, x))

    def second_partials(v: Any, x: Any, y: Any) -> tuple[Any, Any]:
        return getattr(op, twice)(v, x), mixed_slope(v, x, y, _neighbours(once, signs, v, x))

    return (
        Rule(name, None, partials, ITERATIVE),
        Rule(once, None, second_partials, INTEGRAL, source=first),
        last_derivative(twice, first._replace(output=first.output + 1)),
    )


def spherical_slope(function: Callable[..., Any], signs: tuple[int, int], n: Any, x: Any) -> Any:
    """The form of the recurrence that does not divide by x."""
    below = function(n - 1 + (n < 1), x)  # at order 0 it has no weight, and must not be NaN
    return (signs[0] * n * below + signs[1] * (n + 1) * function(n + 1, x)) / (2 * n + 1)


SPHERICAL = {"_spherical_jn": _J, "_spherical_yn": _J, "_spherical_in": _I, "_spherical_kn": _K}


def _spherical(name: str) -> Rule:
    def partials(n: Any, x: Any, y: Any) -> tuple[Any, Any]:
        return UNKNOWN, spherical_slope(getattr(op, name), SPHERICAL[name], op.trunc(n), x)

    return Rule(name, None, partials, ITERATIVE, source=Source(name, types="ld->d"))


# fmt: off
BESSEL = (
    *_of_any_order("iv", _I, Source("bessel_orders:bessel_i", 0)),
    *_of_any_order("ive", _I, Source("bessel_orders:bessel_i", 2),
                   _ive_slope, lambda *inputs: _scaled_mixed_slope(-1, *inputs)),
    *_of_any_order("kv", _K, Source("bessel_orders:bessel_k", 0)),
    *_of_any_order("kve", _K, Source("bessel_orders:bessel_k", 2),
                   _kve_slope, lambda *inputs: _scaled_mixed_slope(1, *inputs)),
    *_of_any_order("jv", _J, Source("bessel_orders:bessel_j", 0)),
    *_of_any_order("yv", _J, Source("bessel_orders:bessel_y", 0)),
    # On the real line, these two are not scaled.
    Rule("jve", None, lambda v, x, y: (op.jv_v(v, x), _neighbours("jv", _J, v, x)), ITERATIVE),
    Rule("yve", None, lambda v, x, y: (op.yv_v(v, x), _neighbours("yv", _J, v, x)), ITERATIVE),
    Rule("kn", None, lambda n, x, y: (UNKNOWN, _neighbours("kv", _K, op.trunc(n), x)), ITERATIVE),
    Rule("yn", None, lambda n, x, y: (UNKNOWN, _neighbours("yv", _J, op.trunc(n), x)), ITERATIVE),
    *map(_spherical, SPHERICAL),

    Rule("i0", None, lambda x, y: op.i1(x), SCIPY),
    Rule("i1", None, lambda x, y: 0.5 * (op.i0(x) + op.iv(2, x)), SCIPY),
    Rule("i0e", None, lambda x, y: _ive_slope(0, x, y, op.i1e(x)), SCIPY),
    Rule("i1e", None, lambda x, y: _ive_slope(1, x, y, 0.5 * (op.i0e(x) + op.ive(2, x))), SCIPY),
    Rule("k0", None, lambda x, y: -op.k1(x), SCIPY),
    Rule("k1", None, lambda x, y: -op.k0(x) - y / x, SCIPY),
    Rule("k0e", None, lambda x, y: _kve_slope(0, x, y, -op.k1e(x)), SCIPY),
    Rule("k1e", None, lambda x, y: _kve_slope(1, x, y, -op.k0e(x) - y / x), SCIPY),
    Rule("j0", None, lambda x, y: -op.j1(x), SCIPY),
    Rule("j1", None, lambda x, y: 0.5 * (op.j0(x) - op.jv(2, x)), SCIPY),
    Rule("y0", None, lambda x, y: -op.y1(x), SCIPY),
    Rule("y1", None, lambda x, y: op.y0(x) - y / x, SCIPY),

    Rule("airy_ai", None, lambda x, y: op.airy_aip(x), ITERATIVE, source=Source("airy", 0)),
    Rule("airy_aip", None, lambda x, y: x * op.airy_ai(x), ITERATIVE, source=Source("airy", 1)),
    Rule("airy_bi", None, lambda x, y: op.airy_bip(x), ITERATIVE, source=Source("airy", 2)),
    Rule("airy_bip", None, lambda x, y: x * op.airy_bi(x), ITERATIVE, source=Source("airy", 3)),
)
# fmt: on
