"""Refuses the exact value for which library code has a formula of its own.

``np.where(c == 0, -x, -np.log1p(c * x) / c)`` is smooth in `c`, but at zero its steps have no slope
in `c`. So where a value with a derivative meets such a test, the recording is guarded by the test
not holding. The tests are comparisons with a number, and whatever asks if a value is zero.
"""

import math
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

import numpy as np

from autodiff.interception.hook.copies import Hooks
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import on_library_truth
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.ufuncs import holds_everywhere
from autodiff.tracing.user_code import is_traceable_file

#: A bound below the first of these tests for zero, as in ``abs(c) < 1e-8``. A value that *exceeds*
#: such a bound is mostly an error which is checked for, so for that the second holds.
_SMALL, _ROUNDING = 1e-4, 1e-15
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_FIND_ZEROS = frozenset(map(id, (
    np.all, np.argwhere, np.count_nonzero, np.flatnonzero, np.logical_not, np.nonzero,
    np.trim_zeros, vars(Tracer)["all"], vars(Tracer)["nonzero"],
)))  # fmt: skip
_ASK_IF_ALL_ARE_ZERO = frozenset(map(id, (np.any, vars(Tracer)["any"])))


def _varying(value: Any) -> TracedArray | None:
    """The entries that have a derivative, if there are any."""
    if not isinstance(value, Tracer) or value.dtype.kind != "f":
        return None
    slots = value.slots[value.recording.varying(value.slots)]
    return TracedArray(value.recording, slots) if slots.size else None


def _require(is_ordinary: Any, special: str) -> None:
    if not holds_everywhere(is_ordinary):
        refuse(
            f"A traced value is exactly {special}, for which there is a formula of its own. That "
            "may lack the derivative, so move off this value a little, as from 0 to 1e-3.",
            GIVE_A_RULE,
            is_ordinary,
        )


def _refuse_at(value: Any, special: float = 0.0) -> None:
    if (varying := _varying(value)) is not None:
        _require(rule("not_equal", varying, special), f"{special:g}")


@on_library_truth.define
def _before_truth(value: Tracer, asking: FrameType) -> None:
    if is_traceable_file(asking.f_code.co_filename):  # and not a rule of ours, which knows better
        _refuse_at(value)


def _negation(value: Any) -> bool:
    _refuse_at(value)
    return not value


def _special_value(test: str, number: Any) -> float | None:
    """The value that this comparison with `number` singles out, if there is one."""
    if isinstance(number, (np.ndarray, np.generic)) and number.size == 1:
        number = number.item()
    if type(number) not in (int, float) or not abs(number) < math.inf:
        return None
    if test in ("eq", "ne"):
        return number
    return 0.0 if 0 < number < (_SMALL if test in ("lt", "le") else _ROUNDING) else None


def _refuse_if_equal(left: Tracer, right: Tracer) -> None:
    """As for the two limits of an integral. Longer arrays are compared to find ties and maxima."""
    is_pair = left.size == right.size == 1 and left.slots.item() != right.slots.item()
    if is_pair and _varying(left) is not None and _varying(right) is not None:
        _require(rule("not_equal", left, right), "equal to another")


def _before_comparison(test: str, usual: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def hook(left: Any, right: Any) -> Any:
        for value, way, other in ((left, test, right), (right, _MIRRORED[test], left)):
            if isinstance(value, Tracer) and (special := _special_value(way, other)) is not None:
                _refuse_at(value, special)
        if test in ("eq", "ne") and isinstance(left, Tracer) and isinstance(right, Tracer):
            _refuse_if_equal(left, right)
        return usual(left, right)

    return hook


def _before_call(usual: Callable[..., Any]) -> Callable[..., Any]:
    def hook(callee: Any, *arguments: Any) -> Any:
        is_bound = type(callee) is MethodType
        function = id(callee.__func__ if is_bound else callee)
        if function in _FIND_ZEROS or function in _ASK_IF_ALL_ARE_ZERO:
            subject = callee.__self__ if is_bound else next(iter(arguments), None)
            if function in _FIND_ZEROS:
                _refuse_at(subject)
            elif _varying(subject) is not None:
                _require(np.any(subject != 0), "0")
        return usual(callee, *arguments)

    return hook


def watching_for_special_cases(usual: Hooks) -> Hooks:
    """The hooks for library code, which stand in front of the `usual` ones."""
    comparisons = {test: _before_comparison(test, usual[test]) for test in _MIRRORED}
    return usual | comparisons | {"call": _before_call(usual["call"]), "not": _negation}
