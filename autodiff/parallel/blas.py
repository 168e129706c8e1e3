"""Holding BLAS to one thread while this package's own threads fill the cores."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from autodiff.parallel.forking import in_forked_child


class _Library:
    """One loaded BLAS. Its thread count belongs to the process, or else to each calling thread."""

    def __init__(self, controller: Any) -> None:
        self._controller = controller
        self.per_thread = self._is_per_thread()

    def _is_per_thread(self) -> bool:
        layer = getattr(self._controller, "threading_layer", None)
        if layer != "openmp" and self._controller.internal_api != "mkl":
            return False
        try:
            scope = self._controller.info(debugging_info=True).get("thread_limit_scope")
        except TypeError:  # An older threadpoolctl, which sets every limit for the process.
            return False
        return scope == "current_thread"

    def limit(self, originals: dict["_Library", int]) -> None:
        """Go down to one thread, after noting in `originals` what there was."""
        if self not in originals and (threads := self._controller.get_num_threads()) not in (
            None,
            1,
        ):
            originals[self] = threads
            self.set_threads(1)

    def set_threads(self, threads: int) -> None:
        self._controller.set_num_threads(threads)
        # threadpoolctl ignores all other threads for as long as the first to set a count owns it.
        if disown := getattr(self._controller, "clear_controlling_thread", None):
            disown()


class _Hold:
    """One open block, and the per-thread counts that it must put back."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.originals: dict[_Library, int] = {}


class _Limit:
    """Who wants one BLAS thread, and what to restore when the last of them leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holds: set[_Hold] = set()
        self._originals: dict[_Library, int] = {}
        self._libraries: dict[str, _Library] = {}
        self._modules_at_search = 0

    def acquire(self, hold: _Hold) -> None:
        self._search()
        with self._lock:
            self._holds.add(hold)
            for library in self._libraries.values():
                library.limit(hold.originals if library.per_thread else self._originals)

    def release(self, hold: _Hold) -> None:
        with self._lock:
            self._holds.discard(hold)
            _restore(hold.originals)
            if not self._holds:
                _restore(self._originals)

    def restart_in_child(self) -> None:
        """Drop the holds of threads that stayed in the parent."""
        self._lock = threading.RLock()
        self._holds = {hold for hold in self._holds if hold.thread is threading.current_thread()}
        if not self._holds:
            _restore(self._originals)

    def _search(self) -> None:
        # A search takes milliseconds, and a new BLAS, such as SciPy's, arrives with an import.
        if (modules := len(sys.modules)) == self._modules_at_search:
            return
        from threadpoolctl import ThreadpoolController

        with self._lock:
            for controller in ThreadpoolController().select(user_api="blas").lib_controllers:
                if controller.filepath not in self._libraries:
                    self._libraries[controller.filepath] = _Library(controller)
            self._modules_at_search = modules


def _restore(originals: dict[_Library, int]) -> None:
    for library, threads in originals.items():
        library.set_threads(threads)
    originals.clear()


_limit = _Limit()
in_forked_child(_limit.restart_in_child)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold every loaded BLAS to one thread for the block's duration.

    Blocks may nest, and may overlap on different threads: the last to leave restores the counts.
    The BLAS in NumPy's and SciPy's wheels has one count for the process, but MKL and OpenMP builds
    have one for each thread, so enter a block in each task. A library that is loaded inside a
    block is limited from the next entry on.
    """
    hold = _Hold()
    try:
        _limit.acquire(hold)
        yield
    finally:
        _limit.release(hold)
