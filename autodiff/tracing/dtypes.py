"""Which numbers a slot, which holds a double, can stand for."""

from typing import Any

import numpy as np

from autodiff.tracing.refusal import refuse

EXACT = 2**53  # a double holds every integer below this
#: The floats that are narrower than a double, in either byte order.
NARROW = frozenset(np.dtype(order + kind) for order in "<>" for kind in "ef")


def is_narrow(value: Any) -> bool:
    """Whether a lifted value is a float32 or a float16."""
    return getattr(value, "dtype", None) in NARROW


def fits_doubles(value: Any) -> bool:
    """Whether doubles hold all of a real array or a Python number exactly. Tracers always fit."""
    if type(value) is int:
        return -EXACT < value < EXACT
    if not isinstance(value, (np.ndarray, np.generic)) or value.itemsize < 8 or not value.size:
        return True
    if value.dtype.kind in "iu":
        array = np.asarray(value)
        return array.item(array.argmin()) > -EXACT and array.item(array.argmax()) < EXACT
    if value.dtype.char != "g":
        return True
    with np.errstate(all="ignore"):
        return np.array_equal(value.astype(float), value, equal_nan=True)


def require_exact(*values: Any) -> None:
    """Refuse plain data that is about to be held in slots, unless it would keep its value."""
    if not all(map(fits_doubles, values)):
        refuse(
            "A traced value met an integer beyond 2**53 or a long double, which a recording "
            "would round to a double.",
            "Subtract an offset from the data first, or convert it with .astype(float).",
        )
