"""Private copies of the large arrays that a function captures, each held once."""

import threading
import weakref

import numpy as np
from numba import types

from autodiff.native.compile import kernel
from autodiff.native.memory import aligned_doubles

_BITS = types.Array(types.int64, 1, "C", readonly=True)


@kernel(types.int64(_BITS))
def _fingerprint(bits: np.ndarray) -> int:
    total = 0
    for i in range(len(bits)):
        total += (bits[i] ^ (bits[i] >> 32)) * (2 * i + 1)
    return total


def _samples(bits: np.ndarray) -> bytes:
    return bits[:: len(bits) // 16 + 1].tobytes()


class ConstantStore:
    """Shares equal arrays among all the tapes of a config, for as long as one of them is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: dict[tuple[int, object], weakref.ref[np.ndarray]] = {}

    def intern(self, flat: np.ndarray) -> np.ndarray:
        """A copy of a contiguous vector of doubles, which nobody writes to."""
        bits = flat.view(np.int64)
        with self._lock:
            # A few samples tell most arrays apart, and cost far less than reading all.
            for summary in (_samples, _fingerprint):
                key = len(bits), summary(bits)
                known = self._copies[key]() if key in self._copies else None
                if known is None:
                    break
                if np.array_equal(known.view(np.int64), bits):
                    return known
            count = len(self._copies)
            if count > 64 and count & (count - 1) == 0:
                self._copies = {k: copy for k, copy in self._copies.items() if copy() is not None}
            copy = aligned_doubles(len(flat))
            copy[:] = flat
            self._copies[key] = weakref.ref(copy)
            return copy
