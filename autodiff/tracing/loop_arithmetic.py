"""Arithmetic on traced floats and small arrays, for a caller that knows the user's line.

A long loop spends its time here. Each function writes what the operator would, but spares the hook,
the method and the search for the line. For operands that it does not cover it gives None.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tape.operands import ZERO
from autodiff.tracing.float_errors import is_calm, raising_under, settings
from autodiff.tracing.known_roots import squares_of
from autodiff.tracing.primitives import total
from autodiff.tracing.python_floats import TracedFloat
from autodiff.tracing.registry import on_subtraction
from autodiff.tracing.small_arrays import NUMBERS, in_one_row, short_product
from autodiff.tracing.tables import Line
from autodiff.tracing.tracers import FLOAT, TracedArray, TracedScalar

_new = object.__new__
_SUBTRACT, _MULTIPLY, _SQUARE = OPCODE["subtract"], OPCODE["multiply"], OPCODE["square"]
_ARRAYS = frozenset({TracedArray, np.ndarray})
_WITH_DTYPES = _ARRAYS | {TracedScalar}
_PYTHONS = frozenset({TracedFloat, float, int})


def _on_arrays(opcode: int, left: Any, right: Any, line: Line) -> Any:
    for operand in (left, right):
        kind = type(operand)
        if kind not in NUMBERS and not (kind in _WITH_DTYPES and operand.dtype is FLOAT):
            return None
    if raising_under(settings()):
        return None
    result = in_one_row(opcode, (left, right), FLOAT, line)
    if opcode == _SUBTRACT and result is not None and np.ndarray in (type(left), type(right)):
        on_subtraction.call(left, right)
    return result


def _product(left: Any, right: Any, line: Line) -> Any:
    if type(left) in _ARRAYS and type(right) in _ARRAYS and left.ndim == right.ndim == 1:
        terms = _on_arrays(_MULTIPLY, left, right, line)
        return None if terms is None else total(terms, (0,))
    return short_product(left, right, line)


def _square(base: Any, exponent: Any, line: Line) -> Any:
    kind = type(base)
    if type(exponent) is not int or exponent != 2 or kind not in (TracedScalar, TracedArray):
        return None
    if base.dtype is not FLOAT or raising_under(settings()) or squares_of(base) is not None:
        return None
    if kind is TracedArray:
        return in_one_row(_SQUARE, (base,), FLOAT, line)
    return TracedScalar(base.recording, base.recording.scalar(_SQUARE, base.slot, ZERO, ZERO, line))


def _arithmetic(rule: str, *, in_place: bool) -> Callable[[Any, Any, Line], Any]:
    opcode, may_raise = OPCODE[rule], rule == "divide"

    def operation(left: Any, right: Any, line: Line) -> Any:
        first, second, kind = type(left), type(right), TracedScalar
        if first is TracedArray or second is TracedArray:
            return None if in_place else _on_arrays(opcode, left, right, line)
        if (first is TracedScalar or first is TracedFloat) and left.dtype is FLOAT:
            recording, a = left.recording, left.slot
            if (second is TracedScalar or second is TracedFloat) and right.dtype is FLOAT:
                if right.recording is not recording:
                    return None
                b = right.slot
            elif second in NUMBERS:
                b = recording.recent_number(right) or recording.new_number(float(right))
            else:
                return None
        elif (second is TracedScalar or second is TracedFloat) and right.dtype is FLOAT:
            if first not in NUMBERS:
                return None
            recording, b = right.recording, right.slot
            a = recording.recent_number(left) or recording.new_number(float(left))
        else:
            return None
        if first is not TracedScalar and first in _PYTHONS and second in _PYTHONS:
            if may_raise:
                return None
            kind = TracedFloat
        elif settings() is not recording.calm_settings and not is_calm(recording):
            return None
        result = _new(kind)  # a call of `__init__` would add a tenth to the time
        result.slot = recording.scalar(opcode, a, b, ZERO, line)
        result.recording, result.dtype = recording, FLOAT
        return result

    return operation


_RULES = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
#: By the name of the operator.
LOOP_ARITHMETIC = {
    **{name: _arithmetic(rule, in_place=False) for name, rule in _RULES.items()},
    **{"i" + name: _arithmetic(rule, in_place=True) for name, rule in _RULES.items()},
    "matmul": _product,
    "pow": _square,
}
