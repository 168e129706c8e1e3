"""Integrals of ``exp(exponent) * factor`` along a line, outwards from where they are largest.

The derivative of an integral in a parameter is the same integral with one more factor. So this
one method gives the derivatives of the incomplete gamma and beta functions in their shapes, and of
the Bessel functions in their order. The line is cut into Gauss-Legendre panels, each as wide as
the integrand allows. An integrand is written in `Value`, so all nodes of a panel are one vector.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from autodiff.native.compile import helper
from autodiff.native.ir_values import DOUBLE, Value, Writer, add_lanes, select
from autodiff.native.memory import operation
from autodiff.rules.elementary import exp, expm1, polynomial

_ORDER = 16
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(_ORDER)
#: How far the exponent falls before the rest of a line is left out.
NEGLIGIBLE = 44.0
#: Enough to cross the whole range of doubles in panels of the least width. Beyond it comes NaN.
_MOST_PANELS = 2000
# A panel is exact to rounding for an exponential that falls by the first, or for a Gaussian over
# as many deviations as the second.
_FALL, _DEVIATIONS = 22.0, 5.0


class Sample(NamedTuple):
    """An integrand at some points."""

    exponent: Value
    #: One for each integral.
    factors: Sequence[Value]
    #: The reciprocal of the width of a panel that starts there.
    density: Value


def panel_density(slope: Value, curvature: Value, reach: Value | float) -> Value:
    """From the sizes of the exponent's derivatives, and the width that smoothness alone allows."""
    return abs(slope) / _FALL + abs(curvature).intrinsic("sqrt") / _DEVIATIONS + 1 / reach


def expm1mx(x: Value) -> Value:
    """``exp(x) - 1 - x``"""
    series = x * x * polynomial(x, [1 / math.factorial(k + 2) for k in range(14)])
    return select(abs(x) < 0.5, series, expm1(x) - x)


def on_doubles(formula: Callable[..., Value]) -> Any:
    """Let a kernel call a formula that is written in `Value`."""

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        return formula(*map(Writer(builder).wrap, operands)).ir

    return operation(types.float64, *[types.float64] * formula.__code__.co_argcount)(emit)


def _vectors(writer: Writer, value: ir.Value) -> Any:
    """A double in every lane, or a list of those for a tuple or a complex number."""
    if value.type == DOUBLE:
        return writer.wrap(value).splat(_ORDER)
    return [
        _vectors(writer, writer.builder.extract_value(value, k)) for k in range(len(value.type))
    ]


def _packed(builder: ir.IRBuilder, kind: ir.Type, parts: Sequence[ir.Value]) -> ir.Value:
    whole = ir.Constant(kind, ir.Undefined)
    for k, part in enumerate(parts):
        whole = builder.insert_value(whole, part, k)
    return whole


def integrals(count: int) -> Callable[[Callable[..., Sample]], Any]:
    """Make ``integrate(length, parameters)`` of ``integrand(t, *parameters)``.

    It is a helper that gives the `count` integrals over t from 0 to `length`, which may be
    infinite. Once the exponent has fallen far below its first value, it must not rise again.
    """
    zeros, failure = (0.0,) * count, (math.nan,) * count
    outcome = types.Tuple((types.UniTuple(types.float64, count), types.float64, types.float64))

    def decorate(integrand: Callable[..., Sample]) -> Any:
        @operation(outcome)
        def add_panel(builder: ir.IRBuilder, totals: ir.Value, *given: ir.Value) -> ir.Value:
            """The new totals, and the exponent and the density at the panel's last node."""
            writer = Writer(builder)
            start, width, parameters = (_vectors(writer, one) for one in given)
            nodes, weights = (
                writer.pack([writer.constant(number) for number in numbers.tolist()])
                for numbers in ((1 + _ROOTS) / 2, _WEIGHTS / 2)
            )
            sample = integrand(start + width * nodes, *parameters)
            mass = width * weights * exp(sample.exponent)
            sums = [
                builder.fadd(builder.extract_value(totals, k), add_lanes(mass * factor).ir)
                for k, factor in enumerate(sample.factors)
            ]
            ends = [one.lanes()[-1].ir for one in (sample.exponent, sample.density)]
            kind = ir.LiteralStructType([totals.type, DOUBLE, DOUBLE])
            return _packed(builder, kind, [_packed(builder, totals.type, sums), *ends])

        @helper
        def integrate(length: float, parameters: tuple) -> tuple[float, ...]:
            totals, start, width, floor = zeros, 0.0, 0.0, -math.inf
            for panel in range(_MOST_PANELS):  # the first has no width, and only looks
                totals, exponent, density = add_panel(totals, start, width, parameters)
                if width == length - start or exponent < floor:
                    return totals
                if not 0 < density < math.inf:
                    break
                if panel == 0:
                    floor = exponent - NEGLIGIBLE
                start += width
                width = min(1 / density, length - start)
            return failure

        return integrate

    return decorate
