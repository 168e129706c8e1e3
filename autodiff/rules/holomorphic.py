"""The rules for functions of a complex number: one for the real part, and one for the imaginary.

Their operands are the two parts of the argument. Their values come from the complex loops of NumPy
and SciPy, and so have the same branch cuts and signs of zero. The four partials of a pair follow
from the one complex derivative, by the Cauchy-Riemann equations.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from autodiff.rules.formulas import ITERATIVE, SCIPY
from autodiff.rules.rule import Rule, Source, op

#: The types of a loop from one complex number to another.
COMPLEX_LOOP = "D->D"
PARTS = ("real", "imag")
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


class _Pair(NamedTuple):
    """A complex number in a formula."""

    real: Any
    imag: Any

    def times(self, other: "_Pair") -> "_Pair":
        (a, b), (c, d) = self, other
        return _Pair(a * c - b * d, a * d + b * c)

    def scaled(self, factor: Any) -> "_Pair":
        return _Pair(factor * self.real, factor * self.imag)

    def inverse(self) -> "_Pair":
        size = op.hypot(*self)
        return _Pair(self.real / size / size, -self.imag / size / size)


def _of(name: str, *operands: Any) -> _Pair:
    return _Pair(*(getattr(op, f"{name}_{part}")(*operands) for part in PARTS))


def _exp(real: Any, imag: Any) -> _Pair:
    return _Pair(op.cos(imag), op.sin(imag)).scaled(op.exp(real))


def _partials(part: int, slope: _Pair) -> tuple[Any, Any]:
    return (slope.imag, slope.real) if part else (slope.real, -slope.imag)


def _borrowed(
    function: str, slope: Callable[[Any, Any, _Pair], _Pair], cusp: Any = None
) -> list[Rule]:
    """`slope` takes the two parts of the argument, and then the value."""
    name = function.removeprefix("numpy.")

    def rule(part: int) -> Rule:
        def partials(x: Any, y: Any, own: Any) -> tuple[Any, Any]:
            value = _of(name, x, y)._replace(**{PARTS[part]: own})
            return _partials(part, slope(x, y, value))

        source = Source(function, part, COMPLEX_LOOP)
        return Rule(f"{name}_{PARTS[part]}", None, partials, SCIPY, cusp=cusp, source=source)

    return [rule(0), rule(1)]


def _of_each_order(name: str, factor: Callable[[Any], Any]) -> list[Rule]:
    """A kernel of ours, whose derivative is `factor` of the order, times the next order."""

    def rule(part: int) -> Rule:
        def partials(order: Any, x: Any, y: Any, own: Any) -> tuple[Any, ...]:
            return 0, *_partials(part, _of(name, order + 1, x, y).scaled(factor(order)))

        source = Source(f"complex_series:{name}", part)
        return Rule(f"{name}_{PARTS[part]}", None, partials, ITERATIVE, source=source)

    return [rule(0), rule(1)]


def _tanh_slope(x: Any, y: Any, value: _Pair) -> _Pair:
    """``4 e / (1 + e)**2``, where e is the smaller of ``exp(2 z)`` and ``exp(-2 z)``."""
    twice = op.where(x < 0, 2, -2)
    e = _exp(twice * x, twice * y)
    share = _Pair(1 + e.real, e.imag).inverse()
    return e.times(share).times(share).scaled(4)


def _over_roots(x: Any, y: Any) -> _Pair:
    """``1 / sqrt(1 - z**2)``. As two roots, it is on the side of a cut that the sign of y says."""
    return _of("sqrt", 1 - x, -y).times(_of("sqrt", 1 + x, y)).inverse()


def _bell(x: Any, y: Any) -> _Pair:
    """``exp(-z**2)``"""
    return _exp((y - x) * (y + x), -2 * x * y)


def _wofz_slope(x: Any, y: Any, value: _Pair) -> _Pair:
    """It is ``2 i / sqrt(pi) - 2 z w``, whose terms cancel far from the origin."""
    product, is_far = _Pair(x, y).times(value).scaled(-2), x * x + y * y > 64
    near = product.real, product.imag + _TWO_OVER_ROOT_PI
    far = _of("far_wofz", 1, x, y)
    return _Pair(*(op.where(is_far, *both) for both in zip(far, near, strict=True)))


def _at(place: float, along: Any, across: Any) -> Any:
    return op.equal(abs(along), place) * op.equal(across, 0)


# fmt: off
HOLOMORPHIC = (
    *_borrowed("numpy.sqrt", lambda x, y, w: w.inverse().scaled(0.5),
               cusp=lambda x, y, w: _at(0, x, y)),
    *_borrowed("numpy.log", lambda x, y, w: _Pair(x, y).inverse()),
    *_borrowed("numpy.tanh", _tanh_slope),
    *_borrowed("numpy.arccos", lambda x, y, w: _over_roots(x, y).scaled(-1),
               cusp=lambda x, y, w: _at(1, x, y)),
    *_borrowed("numpy.arcsinh", lambda x, y, w: _over_roots(-y, x),
               cusp=lambda x, y, w: _at(1, y, x)),
    *_borrowed("numpy.arctanh", lambda x, y, w: _Pair(1 - x, -y).times(_Pair(1 + x, y)).inverse()),

    *_borrowed("erf", lambda x, y, w: _bell(x, y).scaled(_TWO_OVER_ROOT_PI)),
    *_borrowed("erfc", lambda x, y, w: _bell(x, y).scaled(-_TWO_OVER_ROOT_PI)),
    *_borrowed("wofz", _wofz_slope),
    *_of_each_order("far_wofz", lambda order: 1),
    *_borrowed("loggamma", lambda x, y, w: _of("psi", x, y)),
    *_borrowed("psi", lambda x, y, w: _of("hurwitz", 2, x, y)),
    *_of_each_order("hurwitz", lambda order: -order),
)
# fmt: on
