"""Raises FloatingPointError where ``np.errstate(...="raise")`` would, and guards that."""

import contextvars
import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.tracing.arms import Unmergeable
from autodiff.tracing.lifting import concrete
from autodiff.tracing.primitives import rule, total
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.user_code import is_followed_file


def _find_settings() -> contextvars.ContextVar[Any]:
    with np.errstate(all="ignore"):
        (variable,) = contextvars.copy_context()
    return variable


#: Where NumPy keeps its error state. Reading this is much quicker than ``np.geterr()``.
_SETTINGS = contextvars.Context().run(_find_settings)
settings = _SETTINGS.get
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
#: How the paths begin of the files that only pass an operation on, from the user's line to `check`.
_RELAYS = tuple(
    os.path.join(_PACKAGE, *start.split("/"))
    for start in (
        "tracing/float_errors", "tracing/ufuncs", "tracing/dispatch", "tracing/tracer",
        "interception/hook", "library/python/snippets",
    )
)  # fmt: skip
_TINY = float(np.finfo(float).tiny)
_POLE_AT_ZERO = {np.divide: 1, np.floor_divide: 1, np.reciprocal: 0, np.power: 0, np.float_power: 0}
_ONLY_POLES = frozenset({np.log, np.log2, np.log10, np.log1p, np.arctanh})
_UNDERFLOWING = frozenset({np.multiply, np.divide, np.exp, np.exp2, np.power, np.square})


@functools.lru_cache(maxsize=64)
def raising_under(present: object) -> frozenset[str]:
    """`raising`, for the present `settings()`. A hot caller saves a call with it."""
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")


def raising() -> frozenset[str]:
    """The kinds of floating-point error that NumPy raises at present."""
    return raising_under(settings())


def is_calm(recording: Recording) -> bool:
    """Whether nothing raises at present. If so, the `recording` will know at a glance next time."""
    if raising_under(present := settings()):
        return False
    recording.calm_settings = present
    return True


def _stop(problem: str, flag: int) -> None:
    raise Unmergeable(f"meets {problem} in plain numbers")


@functools.lru_cache(maxsize=64)
def _stopping_under(settings: object) -> object:
    loud = [kind for kind, action in np.geterr().items() if action not in ("ignore", "raise")]
    with np.errstate(call=_stop, **dict.fromkeys(loud, "call")):  # type: ignore[arg-type]
        return _SETTINGS.get()


def stop_at_warnings() -> contextvars.Token[Any]:
    """Have NumPy end an arm where it would warn, until the token is used to undo that."""
    return _SETTINGS.set(_stopping_under(_SETTINGS.get()))


def _asked_by_user() -> bool:
    """Our implementations compute terms that they then discard, so their errors do not count."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_RELAYS):
        frame = frame.f_back
    return is_followed_file(frame.f_code.co_filename)


def _test(name: str, value: Any, *constants: float) -> Any:
    if isinstance(value, Tracer):
        return rule(name, value, *constants)
    return getattr(np, name)(value, *constants)


def _somewhere(first: Tracer, *others: Any) -> bool:
    """Whether there is an element at which all these truths hold. This is guarded."""
    truths = functools.reduce(functools.partial(rule, "logical_and"), others, first)
    return bool(concrete(rule("greater", total(truths, range(truths.ndim)), 0.0), usual=False))


def check(ufunc: np.ufunc, operands: Sequence[Any], result: Tracer) -> None:
    """Raise what NumPy would, in the present error state, on computing `result`."""
    if not _asked_by_user():
        return
    kinds = raising()

    def fail(problem: str) -> None:
        raise FloatingPointError(f"{problem} encountered in {ufunc.__name__}")

    if _somewhere(rule("logical_not", rule("isfinite", result))):
        blown = rule("isinf", result), *(_test("isfinite", each) for each in operands)
        pole: Any = ufunc in _ONLY_POLES
        if ufunc in _POLE_AT_ZERO:
            pole = _test("equal", operands[_POLE_AT_ZERO[ufunc]], 0.0)
        if "divide" in kinds and _somewhere(*blown, pole):
            fail("divide by zero")
        if "over" in kinds and _somewhere(*blown, _test("logical_not", pole)):
            fail("overflow")
        numbers = (_test("logical_not", _test("isnan", each)) for each in operands)
        if "invalid" in kinds and _somewhere(rule("isnan", result), *numbers):
            fail("invalid value")
    if "under" in kinds and ufunc in _UNDERFLOWING:
        finite = (_test("isfinite", each) for each in operands)
        if _somewhere(rule("less", rule("absolute", result), _TINY), *finite, *operands):
            fail("underflow")
