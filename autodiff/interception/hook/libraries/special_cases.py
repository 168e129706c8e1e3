"""Refuses the exact value for which library code has a formula of its own.

``np.where(c == 0, -x, -np.log1p(c * x) / c)`` is smooth in `c`, but at zero its steps have no slope
in `c`. So where a value with a derivative meets such a test, the recording is guarded by the test
not holding.
"""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.ufuncs import holds_everywhere

#: A bound below the first of these tests for zero, as in ``abs(c) < 1e-8``. A value that *exceeds*
#: such a bound is mostly an error which is checked for, so for that the second holds.
_SMALL, _ROUNDING = 1e-4, 1e-15
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _special_value(test: str, number: Any) -> float | None:
    """The value that this comparison with `number` singles out, if there is one."""
    number = number[()] if type(number) is np.ndarray else number
    if not isinstance(number, numbers.Real) or not math.isfinite(number):
        return None
    if test in ("eq", "ne"):
        return float(number)
    return 0.0 if 0 < float(number) < (_SMALL if test in ("lt", "le") else _ROUNDING) else None


def _refuse_at(value: Tracer, special: float) -> None:
    if value.dtype.kind != "f":
        return
    varying = value.slots[value.recording.varying(value.slots)]
    if varying.size and not holds_everywhere(
        rule("not_equal", TracedArray(value.recording, varying), special)
    ):
        refuse(
            f"A traced value is exactly {special:g}, for which there is a formula of its own. That "
            "may lack the derivative, so move off this value a little, as from 0 to 1e-3.",
            GIVE_A_RULE,
            value,
        )


def _watching(test: str, usual: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def hook(left: Any, right: Any) -> Any:
        for value, way, other in ((left, test, right), (right, _MIRRORED[test], left)):
            if isinstance(value, Tracer) and (special := _special_value(way, other)) is not None:
                _refuse_at(value, special)
        return usual(left, right)

    return hook


def comparison_hooks(usual: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Those that take the place of the `usual` ones in library code."""
    return {test: _watching(test, usual[test]) for test in _MIRRORED}
