"""Lengths and products whose parts leave the range of a double, though they themselves do not.

Each is first computed in the quick way. One guard finds out whether that stayed in range, and only
if not is it computed again, from scaled operands. The scales have no derivative, and need none,
since the result is the same for any scale.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import current_recording
from autodiff.tracing.tracers import INTEGER, TRUTH
from autodiff.tracing.ufuncs import holds_everywhere, relabel

_TINY = float(np.finfo(float).tiny)


class QuickWayOnly:
    """Attach one to a recording that can have no second path, as that of a solver's callback.

    Its lengths and products have no guard, since a mere zero would fail that.
    """


def _has_one_path() -> bool:
    recording = current_recording.get()
    return recording is not None and recording.attached(QuickWayOnly) is not None


def length(measure: Callable[[Any], Any], x: Any, axes: tuple[int, ...], power: float = 2) -> Any:
    """``measure(x)``, which is a root of a sum of powers over `axes`, without those axes.

    The value is the quick one in any case, since NumPy's too is infinite or zero out of range.
    """
    quick, bound = measure(x), 10.0 ** (200 / power)
    if _has_one_path():
        return quick
    size = rule("detach", quick)
    outside = rule("logical_or", rule("less", size, 1 / bound), rule("greater", size, bound))
    if not x.size or holds_everywhere(rule("logical_not", outside, dtype=TRUTH)):
        return quick
    largest = np.max(abs(rule("detach", x)), axes)
    rescale = np.logical_and(outside, (largest > 0) & np.isfinite(largest))
    if not np.any(rescale):
        return quick
    scale: Any = np.where(rescale, largest, 1.0)[()]
    safe = measure(x / np.expand_dims(scale, axes)) * scale
    return np.where(rescale, size + (safe - rule("detach", safe)), safe)[()]


def is_in_range(products: Any) -> bool:
    """Whether all are finite and far from zero, so that no part can have overflowed or vanished."""
    if _has_one_path():
        return True
    size = rule("absolute", products)
    inside = rule("logical_and", rule("greater", size, _TINY), rule("isfinite", size))
    return holds_everywhere(inside)


def running_products(scan: Callable[[Any], Any], factors: Any) -> Any:
    """``scan(factors)`` along the first axis, where `scan` multiplies runs of neighbours.

    Powers of two are taken out of the factors so that the product of every run is near one.
    """
    logarithms = rule("log2", rule("absolute", rule("detach", factors)))
    sums = np.cumsum(np.where(np.isfinite(logarithms), logarithms, 0.0), 0)
    exponents = relabel(rule("rint", sums), INTEGER)
    return np.ldexp(scan(np.ldexp(factors, -np.diff(exponents, axis=0, prepend=0))), exponents)
