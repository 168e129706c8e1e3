"""Private copies of the large arrays that a function captures, each held once."""

import threading
import weakref

import numpy as np
from numba import types

from autodiff.native.compile import kernel

_BITS = types.Array(types.int64, 1, "C", readonly=True)


@kernel(types.int64(_BITS))
def _fingerprint(bits: np.ndarray) -> int:
    total = 0
    for i in range(len(bits)):
        total += (bits[i] ^ (bits[i] >> 32)) * (2 * i + 1)
    return total


class ConstantStore:
    """Shares equal arrays among all the tapes of a config, for as long as one of them is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: dict[tuple[int, int], weakref.ref[np.ndarray]] = {}

    def intern(self, flat: np.ndarray) -> np.ndarray:
        """A copy of a contiguous vector of doubles, which nobody writes to."""
        bits = flat.view(np.int64)
        key = len(bits), _fingerprint(bits)
        with self._lock:
            known = self._copies[key]() if key in self._copies else None
            if known is not None and np.array_equal(known.view(np.int64), bits):
                return known
            count = len(self._copies)
            if count > 64 and count & (count - 1) == 0:
                self._copies = {k: copy for k, copy in self._copies.items() if copy() is not None}
            copy = flat.copy()
            self._copies[key] = weakref.ref(copy)
            return copy
