"""The references to a function's variables that debuggers, profilers and stack samplers cause.

Whoever keeps a frame keeps its variables alive after it has returned. And before Python 3.13,
reading ``f_locals`` leaves a copy of them on the frame, which then goes out of date.
"""

import gc
import itertools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from autodiff.tracing.user_code import is_user_file

#: The garbage collector's generations. The youngest is quick to search, and holds the frames that
#: have only just returned.
GENERATIONS = range(3)


def holds_without_garbage(is_gone: Callable[[], bool]) -> bool:
    """Whether some objects are gone, with an answer that does not depend on the last collection."""
    for generation in GENERATIONS:
        if is_gone():
            return True
        gc.collect(generation)
    return is_gone()


def _instances(kind: type, generation: int) -> list[Any]:
    # All of this runs inside the one call of `list`. Otherwise another thread could run while we
    # refer to a tuple that it is still building, which Python does not allow.
    objects, same = itertools.tee(itertools.chain.from_iterable(map(gc.get_objects, [generation])))
    return list(
        itertools.compress(objects, map(issubclass, map(type, same), itertools.repeat(kind)))
    )


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _returned_frames(entry_frame: int, generation: int) -> list[FrameType]:
    """Those that ran under the frame with this id. The collector lists no frame until it ends."""
    return [
        frame
        for frame in _instances(FrameType, generation)
        if entry_frame in map(id, _callers(frame.f_back))
    ]


def kept_by_debuggers(entry_frame: int, generation: int) -> list[Any]:
    """The holders through which someone may still look at the user's variables."""
    frames = _returned_frames(entry_frame, generation)
    holders: list[Any] = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
    if bdb := sys.modules.get("bdb"):
        holders += map(vars, _instances(bdb.Bdb, generation))
    return [*holders, sys.gettrace(), sys.getprofile()]


def drop_leftovers(entry_frame: int, generation: int) -> None:
    """Empty the libraries' frames that have returned, and refresh all copies of variables."""
    returned = _returned_frames(entry_frame, generation)
    for frame in returned:
        if not is_user_file(frame.f_code.co_filename):
            frame.clear()
    running = itertools.takewhile(
        lambda frame: id(frame) != entry_frame, _callers(sys._getframe(1))
    )
    for frame in (*returned, *running):
        frame.f_locals  # noqa: B018 (reading it is what refreshes it)
