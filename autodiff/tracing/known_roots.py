"""Which slots hold a norm, and where the sum of squares is that each is the root of."""

import array
import bisect

import numpy as np

from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.unlisted import unlisted


class _Roots:
    """Two lists of slots, in the order of the first. They are used under the recording's lock."""

    def __init__(self) -> None:
        self.roots, self.squares = array.array("q"), array.array("q")

    def __contains__(self, slot: int) -> bool:
        place = bisect.bisect_left(self.roots, slot)
        return place < len(self.roots) and self.roots[place] == slot

    def look_up(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these are roots, and the squares of those that are."""
        roots, squares = (np.frombuffer(one, np.int64) for one in (self.roots, self.squares))
        places = np.minimum(roots.searchsorted(slots), len(roots) - 1)
        return roots[places] == slots, squares[places]


def note_roots(recording: Recording, roots: np.ndarray, squares: np.ndarray) -> None:
    """The lock has been held since `roots` were allocated, so they follow all that are known."""
    if roots.size:
        known, order = recording.attach(_Roots()), roots.argsort(None, "stable")
        known.roots.frombytes(roots.take(order).tobytes())
        known.squares.frombytes(squares.take(order).tobytes())


def note_copies(recording: Recording, copies: np.ndarray, originals: np.ndarray) -> None:
    """A copy of a root is a root too. The lock is held as for `note_roots`."""
    if known := recording.attached(_Roots):
        are_roots, squares = known.look_up(originals)
        note_roots(recording, copies[are_roots], squares[are_roots])


def squares_of(value: Tracer) -> np.ndarray | None:
    """The slots of its squares, if it consists of roots."""
    known = value.recording.attached(_Roots)
    if known is None or not value.size:
        return None
    first = found.place.address if (found := unlisted(value)) else value.slots.item(0)
    with value.recording:
        if first not in known:
            return None
        are_roots, squares = known.look_up(value.slots)
    return np.asarray(squares) if are_roots.all() else None
