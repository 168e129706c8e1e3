"""Keeps a function's cache of its last point from answering with a constant.

After a plain call, ``if np.array_equal(x, self.last_x): return self.last_value`` would give a
derivative of zero. So x never equals what the function has remembered from an earlier call.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from autodiff.tracing.reach import remembered_by
from autodiff.tracing.refusal import refuse, user_frame
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.values import has_derivative, peek

_DECIMAL = re.compile(r"-?\d+\.(?P<digits>\d*)(?:e(?P<exponent>[-+]?\d+))?")
_FEWEST_DIGITS = 4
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


def check_key(value: Any) -> None:
    """Refuse to make a key or text of a number that is in a key which the function has kept.

    The number may have been rounded first, so it need not have a derivative.
    """
    recording = value.recording
    if recording.kept_keys is None:
        caches = [each for each in _remembered(value).values() if isinstance(each, dict)]
        found = [pair for cache in caches for key in list(cache) for pair in _numbers_in(key)]
        recording.kept_keys = np.reshape(found, (-1, 2))
    if len(recording.kept_keys) and value.size:
        numbers, tolerances = recording.kept_keys.T
        with np.errstate(all="ignore"):
            if (abs(numbers - np.ravel(value.peek())[0]) <= tolerances).any():
                _refuse_hit(value)


def _numbers_in(key: Any) -> Iterator[tuple[float, float]]:
    """The floats in a key, each with the distance within which another could have given it."""
    if isinstance(key, (tuple, frozenset)):
        for part in key:
            yield from _numbers_in(part)
    elif isinstance(key, float):
        yield key, 0.0
    elif isinstance(key, bytes) and len(key) % 8 == 0:
        yield from ((number, 0.0) for number in np.frombuffer(key).tolist())
    elif isinstance(key, str):
        for match in _DECIMAL.finditer(key):
            # With few digits, it is more likely a name than a point that was rounded.
            digits = max(len(match["digits"]), _FEWEST_DIGITS)
            yield float(match[0]), float(f"1e{int(match['exponent'] or 0) - digits}")


def _remembered(new: Any) -> dict[int, Any]:
    recording = new.recording
    if recording.remembered is None:
        recording.remembered = remembered_by(recording.function)
    return recording.remembered


def _is_remembered(old: Any, new: Tracer) -> bool:
    return id(old) in _remembered(new)


def _refuse_hit(new: Tracer) -> NoReturn:
    refuse(
        "A traced value equals one that the function kept from an earlier call. "
        "A result cached under it would have no derivative.",
        "Take the cache out, or test it with np.array_equal on x itself.",
        new,
    )
