"""Lets one integration of an equation meet the pulses that another has met.

Where little happens, steps grow without limit, and it is luck whether one of them lands on a pulse.
If one does, the steps become far shorter for a while: that is a *valley*. An integration reports
the time and the length of the shortest step in each of its first valleys. The next is given that
list, and slows down as it comes to them. An entry that is not in use has a length of zero.
"""

from typing import Any, NamedTuple

from autodiff.drivers.routines import viewer_of
from autodiff.kernels.matrix import DOUBLE
from autodiff.native.compile import helper


class _Valley(NamedTuple):
    t: float
    length: float


_MOST_VALLEYS = 16
#: How many numbers a list has.
VALLEY_NUMBERS = _MOST_VALLEYS * len(_Valley._fields)
#: The steps on either side of a valley are so many times as long as the shortest in it.
_DEPTH = 10
#: The share of the way to a valley that one step may go.
_APPROACH = 0.9

_valley_at, _VALLEY_BYTES = viewer_of(_Valley), DOUBLE * len(_Valley._fields)


@helper
def note_valley(s: Any, valleys: int) -> None:
    """After a step. While it is in a valley, the stepper's `longest` is zero."""
    if s.valley_count == _MOST_VALLEYS:
        return
    valley = _valley_at(valleys + s.valley_count * _VALLEY_BYTES)
    if s.length < max(valley.length, s.longest / _DEPTH):
        valley.t, valley.length, s.longest = s.t_new, s.length, 0.0
    elif not valley.length:
        s.longest = max(s.longest, s.length)
    elif s.length > _DEPTH * valley.length:
        s.valley_count, s.longest = s.valley_count + 1, s.length


@helper
def slow_down(s: Any, valleys: int) -> None:
    """Before a step."""
    for k in range(_MOST_VALLEYS):
        valley = _valley_at(valleys + k * _VALLEY_BYTES)
        if not valley.length:
            return
        distance = s.sign * (valley.t - s.t)
        if distance > 0:
            s.length = min(s.length, valley.length + _APPROACH * distance)
            return
