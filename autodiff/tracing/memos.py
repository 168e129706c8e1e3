"""Keeps a function's cache of its last point from answering with a constant.

After a plain call, ``if np.array_equal(x, self.last_x): return self.last_value`` would give a
derivative of zero. So x never equals what the function has remembered from an earlier call.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from autodiff.tracing.reach import remembered_by
from autodiff.tracing.refusal import refuse, user_frame
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.values import has_derivative, peek

_ELEMENTWISE = (np.equal, np.not_equal, np.isclose)
COMPARISONS = frozenset(
    map(id, (*_ELEMENTWISE, np.array_equal, np.array_equiv, np.allclose, math.isclose))
)


def miss(comparison: Any, operands: Sequence[Any]) -> Any:
    """What `comparison` gives for operands that differ, if it is a cache's test; else None."""
    if len(operands) < 2 or not _is_test_of_cache(comparison, *operands[:2]):
        return None
    if comparison not in _ELEMENTWISE:
        return False
    shapes = (each.shape if isinstance(each, Tracer) else np.shape(each) for each in operands[:2])
    return np.full(np.broadcast_shapes(*shapes), comparison is np.not_equal)[()]


def _is_test_of_cache(comparison: Any, first: Any, second: Any) -> bool:
    if any(isinstance(each, Tracer) and not each.recording.is_open for each in (first, second)):
        return True
    new, old = (first, second) if isinstance(first, Tracer) else (second, first)
    if not isinstance(new, Tracer) or new.dtype.kind != "f" or isinstance(old, (Tracer, int)):
        return False
    if type(old) is float and any(old is each for each in user_frame().f_code.co_consts):
        return False
    if not _is_remembered(old, new):
        return False
    if new.recording.is_input(new.slots):
        return True
    # Here the remembered value may be something other than a key, so do not answer for it.
    test = np.array_equiv if comparison in (*_ELEMENTWISE[:2], np.array_equal) else np.allclose
    if has_derivative(new) and test(peek(new), old):
        _refuse_hit(new)
    return False


def check_difference(first: Any, second: Any) -> None:
    """Refuse x minus the last point, if they are so close that a tolerance would let it pass."""
    new, old = (first, second) if isinstance(first, Tracer) else (second, first)
    if type(old) is not np.ndarray or old.shape != new.shape or not old.size:
        return
    first_entry = new.recording.input_at(new.slots.item(0))
    if old.dtype.kind != "f" or not math.isclose(
        first_entry, old.item(0), rel_tol=1e-7, abs_tol=1e-7
    ):
        return
    if (
        new.recording.is_open
        and _is_remembered(old, new)
        and np.allclose(peek(new), old, 1e-7, 1e-7)
    ):
        _refuse_hit(new)


def _is_remembered(old: Any, new: Tracer) -> bool:
    recording = new.recording
    if recording.remembered is None:
        recording.remembered = remembered_by(recording.function)
    return id(old) in recording.remembered


def _refuse_hit(new: Tracer) -> NoReturn:
    refuse(
        "A traced value equals one that the function kept from an earlier call. "
        "A result cached under it would have no derivative.",
        "Take the cache out, or test it with np.array_equal on x itself.",
        new,
    )
