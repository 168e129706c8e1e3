"""Makes an array regular again, once assigning to its slices has left it in fragments.

An assignment only changes slot numbers, so after ``u[1:-1, 1:-1] = ...`` the inside of `u` lies
apart from its edges, and each shifted view of it would have to be gathered. Instead, the first such
view has the whole array copied, a regular piece at a time. The array's slot numbers are replaced in
place, so every view of it follows.

Assignments earn the *credit* that pays for this, one for each element. So the cost stays within a
fixed multiple of theirs, even in a loop that fills an array a row at a time.
"""

import dataclasses
import weakref
from typing import Any

import numpy as np

from autodiff.tracing.known_roots import note_copies
from autodiff.tracing.layout import is_regular
from autodiff.tracing.pieces import Piece, copied, regular_pieces
from autodiff.tracing.tracers import TracedArray, Tracer

#: A smaller array is gathered as quickly as it is copied in pieces.
_SMALLEST = 128
#: The credit that a copy needs, and that a look at a view uses up, for each element of the array.
_COPY, _LOOK = 1 / 4, 1 / 32


@dataclasses.dataclass
class _Account:
    owner: weakref.ref[Any]
    credit: float = 0.0
    #: The shape of the view that was last copied, and its pieces.
    last_pieces: tuple[tuple[int, ...], list[Piece] | None] = (), None


class _Accounts(dict[int, _Account]):
    """By the id of the array that owns the slot numbers, which all of its views share."""

    def of(self, slots: np.ndarray) -> _Account:
        owner = slots if slots.base is None else slots.base
        account = self.get(id(owner))
        if account is None or account.owner() is not owner:  # ids are used again
            account = self[id(owner)] = _Account(weakref.ref(owner))
        return account


def note_assignment(array: TracedArray, count: int) -> None:
    """So many elements of `array` have been assigned to."""
    if array.size >= _SMALLEST and array.recording.is_open:
        array.recording.attach(_Accounts()).of(array.slots).credit += count


def _pieces_of(slots: np.ndarray, account: _Account) -> list[Piece] | None:
    """A loop mostly breaks an array in the same places at each turn."""
    shape, pieces = account.last_pieces
    if not (shape == slots.shape and pieces and all(is_regular(slots[one]) for one in pieces)):
        account.last_pieces = slots.shape, (pieces := regular_pieces(slots))
    return pieces


def _make_regular(array: Tracer, account: _Account) -> None:
    with array.recording:  # or an assignment by another thread could be undone
        if pieces := _pieces_of(array.slots, account):
            copies = copied(array.recording, array.slots, pieces)
            note_copies(array.recording, copies, array.slots)
            array.slots[...] = copies


def subscript(array: Tracer, key: Any) -> Any:
    """``array[key]``, for a plain key."""
    slots = array.slots
    view = slots[key]
    is_most_of_it = 2 * view.size >= slots.size >= _SMALLEST
    if is_most_of_it and (accounts := array.recording.attached(_Accounts)):
        account = accounts.of(slots)
        if account.credit >= _COPY * slots.size and np.may_share_memory(view, slots):
            account.credit -= _LOOK * slots.size
            if slots.flags.writeable and not is_regular(view):
                account.credit = 0.0
                _make_regular(array, account)
    return array.with_slots(view)
