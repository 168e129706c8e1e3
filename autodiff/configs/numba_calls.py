"""The Python behind a config that the user's Numba code holds: its entry point and its exceptions.

Numba code cannot carry an exception, so it raises a `Relay`, and building that raises the real one.
Numba builds an exception only if no ``except`` has caught it, on the thread that raised it. If that
is inside a ``prange`` loop it then drops it, so the call's `Visit` raises it when the call ends.
"""

import ctypes
import queue
import threading
from typing import Any, NamedTuple, NoReturn

from numba import types

from autodiff.configs.arguments import Arguments
from autodiff.configs.entry_point import EntryPoint, serve
from autodiff.configs.path_store import PathStore
from autodiff.configs.runner import Runner
from autodiff.kernels.structs import field_offset
from autodiff.native.compile import c_kernel
from autodiff.native.memory import Words, atomic_load
from autodiff.pipeline.derive import Kind


class Handle(NamedTuple):
    """A config as Numba code holds it. Users' cached code depends on this layout.

    It has no reference count, for which the threads of a loop would contend.
    """

    function: int
    ticket: int
    serial: int  # the ticket's, for as long as this handle is valid
    dimension: int


class _Ticket(NamedTuple):
    visit: int  # the Python object
    serial: int = 0
    data: int = 0  # of the entry point; or 0 once an exception waits for the end of the call


#: What a handle's function returns.
RAISED, SERVED, EXPIRED = range(3)
_SERIAL, _DATA = map(_Ticket._fields.index, ("serial", "data"))
_SERIAL_AT, _DATA_AT = field_offset(_Ticket, "serial"), field_offset(_Ticket, "data")
#: Its `error` is this thread's latest. A thread of Numba's forgets it when it lets go of the GIL.
_latest = threading.local()


@c_kernel(types.int64(*[types.int64] * 6))
def _serve_numba(ticket: int, serial: int, n: int, x: int, gradient: int, value: int) -> int:
    if atomic_load(ticket + _SERIAL_AT) != serial:
        return EXPIRED
    data = atomic_load(ticket + _DATA_AT)
    return SERVED if data and serve(n, x, gradient, value, data, ticket) else RAISED


class NumbaEntry(EntryPoint):
    """It is thread-safe, since it uses no workspace of the config's."""

    def __init__(self, store: PathStore, arguments: Arguments) -> None:
        super().__init__(Runner(store, None), arguments)
        self.address = _serve_numba.address
        if store.paths:
            self._publish(Kind.JACOBIAN)

    def _failed(self, error: BaseException, caller: int) -> None:
        _latest.error = _visit_of(caller).error = error


class Visit:
    """One config in one call from Python, for whose length it keeps the entry point alive.

    A visit is used again and never freed, so a handle that has outlived its call can be refused.
    """

    handle: Handle

    def __init__(self) -> None:
        self._ticket = Words(_Ticket(id(self)))
        self._entry: NumbaEntry | None = None
        #: The latest exception, and one that a ``prange`` loop has dropped.
        self.error: BaseException | None = None
        self._dropped: BaseException | None = None
        _every_visit.put(self)

    @classmethod
    def begin(cls, entry: NumbaEntry) -> "Visit":
        try:
            visit = _idle_visits.get_nowait()
        except queue.Empty:
            visit = cls()
        ticket = visit._ticket
        visit._entry, ticket[_DATA] = entry, entry.data
        visit.handle = Handle(entry.address, ticket.address, ticket[_SERIAL], entry.dimension)
        return visit

    def end(self) -> None:
        """The call has returned, or is about to raise."""
        self._ticket[_SERIAL] += 1
        dropped, self._dropped, self.error, self._entry = self._dropped, None, None, None
        _idle_visits.put(self)
        if dropped is not None:
            raise dropped

    def error_for(self, serial: int) -> BaseException:
        """The exception that Numba is building. Before the call ends, that is in a loop."""
        own = vars(_latest).pop("error", None)
        # If no exception was kept, Ctrl-C has struck the callback outside its `try`.
        if serial != self._ticket[_SERIAL]:
            return own or KeyboardInterrupt()
        self._dropped = dropped = self._dropped or own or self.error or KeyboardInterrupt()
        self._ticket[_DATA] = 0
        return dropped


_every_visit: queue.SimpleQueue[Visit] = queue.SimpleQueue()
_idle_visits: queue.SimpleQueue[Visit] = queue.SimpleQueue()


def _visit_of(ticket: int) -> Visit:
    word: Any = ctypes.py_object.from_address(ticket)
    return word.value


class Relay(Exception):
    """What Numba code raises when a call fails. No instance of it is ever made."""

    def __new__(cls, ticket: int, serial: int) -> NoReturn:
        raise _visit_of(ticket).error_for(serial)
