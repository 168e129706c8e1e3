"""Refuses the points at which library code has a formula of its own.

``np.where(c == 0, -x, -np.log1p(c * x) / c)`` is smooth in `c`, but at zero its steps have no slope
in `c`. Nor has ``np.sign(x) * g(abs(x))`` in `x`. So wherever library code singles out a value that
has a derivative, the recording is guarded by the value not being that one.
"""

import math
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

import numpy as np

from autodiff.interception.hook.copies import Hooks
from autodiff.tracing.complex_values import TracedComplex, holds_complex
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse
from autodiff.tracing.registry import on_library_truth
from autodiff.tracing.tracers import TracedArray, Tracer
from autodiff.tracing.ufuncs import holds_everywhere
from autodiff.tracing.user_code import is_traceable_file

#: ``value < bound`` is a test for zero if the bound is below this, as in ``abs(c) < 1e-8``.
_SMALL = 1e-4
#: ``value > bound`` mostly checks an error, so it is a test for zero only with a bound below this.
_ROUNDING = 1e-15
#: So near to a special value, the general formula for a parameter has lost most of its digits.
_NEAR = 1e-10
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _varying(value: Any) -> TracedArray | None:
    """The entries that have a derivative, if there are any. A repeated one comes as one.

    For a complex value, they are the distances of those entries from zero.
    """
    if isinstance(value, TracedComplex):
        value = abs(value)
    if not isinstance(value, Tracer) or value.dtype.kind != "f":
        return None
    slots = value.slots[value.recording.varying(value.slots)]
    if not slots.size:
        return None
    return TracedArray(value.recording, slots[:1] if (slots == slots[0]).all() else slots)


def _require(is_ordinary: Any) -> None:
    if not holds_everywhere(is_ordinary):
        refuse(
            "This point is a special case, whose formula may lack the derivative. "
            "Move off it a little, as from 0 to 1e-3.",
            GIVE_A_RULE,
            is_ordinary,
        )


def _refuse_at(value: Any, special: float = 0.0, reach: float = 0.0) -> None:
    """A single number, which is taken for a parameter, is also refused within `reach`."""
    if (varying := _varying(value)) is not None:
        if reach and varying.size == 1:
            _require(~(abs(varying - special) < reach))
        else:
            _require(rule("not_equal", varying, special))


class _Folds:
    """The values of a recording whose sign was tested, and those whose size was taken.

    Code that does both puts a function together from two halves, and at zero has neither slope.
    """

    def __init__(self) -> None:
        self.seen: dict[tuple[int, ...], str] = {}


def _note(use: str, value: Any) -> None:
    if isinstance(value, Tracer) and value.size and value.dtype.kind == "f":
        key = value.size, value.slots.item(0), value.slots.item(-1)
        if value.recording.attach(_Folds()).seen.setdefault(key, use) != use:
            _refuse_at(value)


def _compared(value: Any, test: str, other: Any) -> None:
    """`value` is about to meet `other` in this test."""
    if not isinstance(value, (Tracer, TracedComplex)):
        return
    if isinstance(other, (np.ndarray, np.generic)) and other.size == 1:
        other = other.item()
    if isinstance(value, TracedComplex) or type(other) is complex:
        if test in ("eq", "ne") and type(other) in (int, float, complex):
            _refuse_at(value - other, 0.0, _NEAR)
        return
    if type(other) not in (int, float) or not abs(other) < math.inf:
        return
    if test in ("eq", "ne"):
        _refuse_at(value, other, _NEAR)
    elif other == 0:
        _note("sign", value)
    elif 0 < other < (_SMALL if test in ("lt", "le") else _ROUNDING):
        _refuse_at(value, 0.0, _NEAR)
        if (varying := _varying(value)) is not None:  # one parameter, which may be broadcast
            _require(np.any(~(abs(varying) < other)))


def _refuse_if_equal(left: Any, right: Any, *rest: Any) -> None:
    """Refuse two arrays that are equal, but would not be at every point."""
    if np.shape(left) != np.shape(right) or all(_varying(one) is None for one in (left, right)):
        return
    if holds_complex((left, right)) or not np.array_equal(
        getattr(left, "slots", ()), getattr(right, "slots", ())
    ):
        _require(np.any(np.not_equal(left, right)))


def _before_comparison(test: str, usual: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def hook(left: Any, right: Any) -> Any:
        _compared(left, test, right)
        _compared(right, _MIRRORED[test], left)
        # As for the limits of an integral. Longer arrays are compared to find ties and maxima.
        if test in ("eq", "ne") and all(_is_one_number(one) for one in (left, right)):
            _refuse_if_equal(left, right)
        return usual(left, right)

    return hook


def _is_one_number(value: Any) -> bool:
    return (
        isinstance(value, (Tracer, TracedComplex))
        and value.size == 1
        and _varying(value) is not None
    )


def _before_in(value: Any, options: Any) -> Any:
    if isinstance(value, (Tracer, TracedComplex)) and type(options) in (
        tuple,
        list,
        set,
        frozenset,
    ):
        for option in options:
            _compared(value, "eq", option)
    return value


@on_library_truth.define
def _before_truth(value: Tracer, asking: FrameType) -> None:
    if is_traceable_file(asking.f_code.co_filename):  # and not a rule of ours, which knows better
        _refuse_at(value)


def _negation(value: Any) -> bool:
    _refuse_at(value)
    return not value


def _refuse_any_zero(value: Any, *rest: Any) -> None:
    _refuse_at(value)


def _refuse_all_zeros(value: Any, *rest: Any) -> None:
    if _varying(value) is not None:
        _require(np.any(value != 0))


def _refuse_trimmed_zero(value: Any, ends: str = "fb", *rest: Any) -> None:
    for end, place in (("f", slice(1)), ("b", slice(-1, None))):
        if end in ends.lower() and isinstance(value, (TracedArray, TracedComplex)):
            _refuse_at(value[place])


def _note_size(value: Any, *rest: Any) -> None:
    _note("size", value)


_FIND_ZEROS = (
    np.all, np.argwhere, np.count_nonzero, np.flatnonzero, np.logical_not, np.nonzero, np.sign,
    *(vars(cls)[name] for cls in (Tracer, TracedComplex) for name in ("all", "nonzero")),
)  # fmt: skip
#: By the id of a function, what is shown its arguments first.
_BEFORE: dict[int, Callable[..., None]] = {
    **dict.fromkeys(map(id, _FIND_ZEROS), _refuse_any_zero),
    **dict.fromkeys(
        map(id, (np.any, vars(Tracer)["any"], vars(TracedComplex)["any"])), _refuse_all_zeros
    ),
    **dict.fromkeys(map(id, (abs, np.absolute, np.fabs)), _note_size),
    id(np.array_equal): _refuse_if_equal,
    id(np.trim_zeros): _refuse_trimmed_zero,
}


def _before_call(usual: Callable[..., Any]) -> Callable[..., Any]:
    def hook(callee: Any, *arguments: Any) -> Any:
        if type(callee) is MethodType:
            if watch := _BEFORE.get(id(callee.__func__)):
                watch(callee.__self__)
        elif arguments and (watch := _BEFORE.get(id(callee))):
            watch(*arguments)
        return usual(callee, *arguments)

    return hook


def watching_for_special_cases(usual: Hooks) -> Hooks:
    """The hooks for library code, which stand in front of the `usual` ones."""
    comparisons = {test: _before_comparison(test, usual[test]) for test in _MIRRORED}
    others: Hooks = {"call": _before_call(usual["call"]), "not": _negation, "in": _before_in}
    return usual | comparisons | others
