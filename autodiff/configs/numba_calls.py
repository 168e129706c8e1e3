"""The Python behind a config that the user's Numba code holds: its entry point and its exceptions.

Numba code cannot carry an exception, so it raises a `Relay`, and building that raises the real one.
Numba builds an exception only if no ``except`` has caught it, on the thread that raised it. If that
is inside a ``prange`` loop it then drops it, so the call's `Visit` raises it when the call ends.
"""

import ctypes
import threading
import traceback
import warnings
import weakref
from typing import NamedTuple, NoReturn

from numba import types

from autodiff.configs.arguments import Arguments
from autodiff.configs.entry_point import EntryPoint, serve
from autodiff.configs.path_store import PathStore
from autodiff.configs.runner import Runner
from autodiff.native.compile import c_kernel
from autodiff.native.memory import Words, atomic_load, integers_at
from autodiff.parallel.locks import ProcessLock
from autodiff.pipeline.derive import Kind


class _Ticket(NamedTuple):
    """What Numba code has the address of. Code that users have cached reads the first two."""

    function: int
    dimension: int
    data: int
    visit: int  # the Python object
    has_failed: int = 0  # whether an exception waits for the end of the call


FUNCTION, DIMENSION, _DATA, _VISIT, _HAS_FAILED = range(len(_Ticket._fields))

_lock = ProcessLock()
#: Those in which a call has failed, by the addresses of their tickets.
_visits: weakref.WeakValueDictionary[int, "Visit"] = weakref.WeakValueDictionary()
#: Its `error` is this thread's latest. A thread of Numba's forgets it when it lets go of the GIL.
_latest = threading.local()


@c_kernel(types.int64(*[types.int64] * 5))
def _serve_numba(ticket: int, n: int, x: int, gradient: int, value: int) -> int:
    if atomic_load(ticket + 8 * _HAS_FAILED):
        return False
    return serve(n, x, gradient, value, integers_at(ticket)[_DATA], integers_at(ticket)[_VISIT])


class NumbaEntry(EntryPoint):
    """It is thread-safe, since it uses no workspace of the config's."""

    def __init__(self, store: PathStore, arguments: Arguments) -> None:
        super().__init__(Runner(store, None), arguments)
        self.address = _serve_numba.address
        if store.paths:
            self._publish(Kind.JACOBIAN)

    def _failed(self, error: BaseException, caller: int) -> None:
        visit = ctypes.cast(caller, ctypes.py_object).value
        with _lock.here():
            _visits[visit.address] = visit
            _latest.error = visit.error = error


class Visit:
    """One config in one call from Python. Numba code keeps it alive, and so the config too."""

    def __init__(self, owner: object, entry: NumbaEntry) -> None:
        self.owner, self._entry = owner, entry
        self._words = Words(_Ticket(entry.address, entry.dimension, entry.data, id(self)))
        self.address, self._is_open = self._words.address, True
        #: The latest exception, and the first that a ``prange`` loop has dropped.
        self.error: BaseException | None = None
        self._dropped: BaseException | None = None

    def note_dropped(self, error: BaseException, *, by_numbas_thread: bool) -> None:
        """An exception is being built. Before the call has ended, that is in a ``prange`` loop."""
        if self._is_open:
            self._dropped, self._words[_HAS_FAILED] = self._dropped or error, 1
        elif by_numbas_thread:
            _report(error)

    def end(self) -> None:
        """The call has returned, or is about to raise."""
        self._is_open, self._words[_HAS_FAILED] = False, 0
        try:
            if self._dropped is not None:
                _latest.error = None
                raise self._dropped
        finally:
            self._dropped = self.error = None

    def __del__(self) -> None:
        if self._dropped is not None:  # Numba does not tell the entries of a list that a call ends.
            _report(self._dropped)


def _report(error: BaseException) -> None:
    warnings.warn(
        "A config raised in a prange loop, whose results are now incomplete. To get the exception, "
        "pass the config as an argument or in a tuple, and not in a list or a class.\n"
        + "".join(traceback.format_exception(error)),
        RuntimeWarning,
        stacklevel=1,
    )


def _error_of(ticket: int) -> BaseException:
    own = vars(_latest).pop("error", None)
    with _lock.here():
        visit = _visits.get(ticket)
        # If no exception was kept, Ctrl-C has struck the callback outside its `try`.
        error = own or (visit and visit.error) or KeyboardInterrupt()
        if visit is not None:
            visit.note_dropped(error, by_numbas_thread=own is None)
    return error


class Relay(Exception):
    """What Numba code raises when a call fails. No instance of it is ever made."""

    def __new__(cls, ticket: int) -> NoReturn:
        raise _error_of(ticket)
