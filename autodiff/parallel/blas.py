"""Holding BLAS to one thread while this package's own threads fill the cores."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

from autodiff.parallel.forking import in_forked_child
from autodiff.parallel.interrupts import uninterrupted, with_clean_up
from autodiff.parallel.waiting import Result

#: Limits a library to one thread if given True, and restores its own count if given False.
#: Calling it twice with the same value does no harm.
Switch = Callable[[bool], object]


class _ThreadCount:
    """The number of threads of one BLAS, as a `Switch`."""

    def __init__(self, controller: Any) -> None:
        self._get = controller.get_num_threads
        # The public setter does nothing while another thread is in a block of threadpoolctl's.
        self._set = getattr(controller, "_real_set_num_threads", controller.set_num_threads)
        self._original = 0

    def __call__(self, held: bool) -> None:
        if held:
            if (threads := self._get()) not in (None, 1):
                self._original = threads
                self._set(1)
        elif self._original:
            if self._get() == 1:  # Any other count was set by somebody else meanwhile, and stays.
                self._set(self._original)
            self._original = 0


def _is_per_thread(controller: Any) -> bool:
    """Whether a library has a count for each calling thread, and not one for the process."""
    layer = getattr(controller, "threading_layer", None)
    if layer != "openmp" and controller.internal_api != "mkl":
        return False
    try:
        scope = controller.info(debugging_info=True).get("thread_limit_scope")
    except TypeError:  # An older threadpoolctl, which sets every limit for the process.
        return False
    return scope == "current_thread"


class _Hold:
    """One call of `with_one_blas_thread`, and the per-thread counts that it must restore."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.counts: list[_ThreadCount] = []


class _Limit:
    """The loaded BLAS libraries, and the calls that are holding them to one thread.

    A count that belongs to the whole process is restored when the last of those calls ends.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holds: set[_Hold] = set()
        self._controllers: dict[str, tuple[Any, bool]] = {}  # by path; and whether per thread
        self._switches: dict[str, Switch] = {}  # for those with one count for the process
        self._modules_at_search = 0
        self.repair_switch: Callable[[], None] = lambda: None

    def acquire(self, hold: _Hold) -> None:
        self._search()
        with self._lock:
            self._holds.add(hold)
            hold.counts = [_ThreadCount(one) for one, own in self._controllers.values() if own]
            switches: list[Switch] = [*hold.counts, *self._switches.values()]
            for switch in switches:
                switch(True)

    def release(self, hold: _Hold) -> None:
        with self._lock:
            self._holds.discard(hold)
            for count in hold.counts:
                count(False)
            self._restore_if_free()

    def _restore_if_free(self) -> None:
        if not self._holds:
            for switch in self._switches.values():
                switch(False)

    def restart_in_child(self) -> None:
        """Drop the holds of threads that stayed in the parent."""
        self._lock = threading.RLock()
        self.repair_switch()
        self._holds = {hold for hold in self._holds if hold.thread is threading.current_thread()}
        self._restore_if_free()

    def hand_over(self, make_switch: Callable[[int, int], Switch]) -> None:
        """See `share_lapack_count`."""
        self._search()
        with self._lock:
            for path, former in self._switches.items():
                if accessors := _openblas_accessors(self._controllers[path][0].dynlib):
                    former(False)
                    self._switches[path] = switch = make_switch(*accessors)
                    switch(bool(self._holds))
                    return

    def _search(self) -> None:
        # A search takes milliseconds, and a new BLAS, such as SciPy's, arrives with an import.
        if (modules := len(sys.modules)) == self._modules_at_search:
            return
        from threadpoolctl import ThreadpoolController

        # threadpoolctl lists the libraries in a ctypes callback. Ctrl-C there would be swallowed,
        # and would leave the list incomplete.
        found = uninterrupted(ThreadpoolController).select(user_api="blas").lib_controllers
        with self._lock:
            for controller in found:
                if (path := controller.filepath) not in self._controllers:
                    if not (per_thread := _is_per_thread(controller)):
                        self._switches[path] = _ThreadCount(controller)
                    self._controllers[path] = controller, per_thread
            self._modules_at_search = modules


def _openblas_accessors(library: ctypes.CDLL) -> list[int]:
    """The addresses of the getter and the setter, in an OpenBLAS with 32-bit integers."""
    for prefix in ("scipy_openblas", "openblas"):
        names = [f"{prefix}_{verb}_num_threads" for verb in ("get", "set")]
        if all(hasattr(library, name) for name in names):
            return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]
    return []


_limit = _Limit()
in_forked_child(_limit.restart_in_child)


def share_lapack_count(
    make_switch: Callable[[int, int], Switch], repair: Callable[[], None]
) -> None:
    """Let kernels hold SciPy's OpenBLAS to one thread too, if that is what SciPy uses.

    `make_switch` is given the addresses of the C functions that get and set its number of threads.
    From then on this module changes that number only through the switch that it returns, so Python
    and the kernels cannot undo each other's limits. In a forked child, `repair` is called before
    the switch is, to forget the holds of threads that the child does not have.
    """
    _limit.repair_switch = repair
    _limit.hand_over(make_switch)


def with_one_blas_thread(work: Callable[[], Result], wanted: bool = True) -> Result:
    """Return ``work()``. If `wanted`, every loaded BLAS is held to one thread meanwhile.

    Calls may nest, and may overlap on different threads: the last to leave restores the counts.
    The BLAS in NumPy's and SciPy's wheels has one count for the process, but MKL and OpenMP builds
    have one for each thread, so call this in each task. A library that is loaded meanwhile is
    limited from the next call on.
    """
    if not wanted:
        return work()
    hold = _Hold()

    def held() -> Result:
        _limit.acquire(hold)
        return work()

    return with_clean_up(held, lambda: _limit.release(hold))
