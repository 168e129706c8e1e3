"""Holding BLAS to one thread while this package's own threads fill the cores."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any


class _Limit:
    """Who wants one BLAS thread, and what to restore when the last of them leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: dict[object, threading.Thread] = {}
        self._libraries: list[Any] = []
        self._modules_at_search = 0
        self._originals: dict[str, tuple[Any, int]] = {}

    def hold(self, token: object) -> None:
        with self._lock:
            self._holders[token] = threading.current_thread()
            for library in self._loaded_libraries():
                if library.filepath not in self._originals:
                    self._limit(library)

    def release(self, token: object) -> None:
        with self._lock:
            self._holders.pop(token, None)
            self._restore_if_free()

    def keep_only_this_thread(self) -> None:
        """After a fork, drop the holds of threads that stayed in the parent."""
        self._lock, survivor = threading.RLock(), threading.current_thread()
        self._holders = {token: t for token, t in self._holders.items() if t is survivor}
        self._restore_if_free()

    def _loaded_libraries(self) -> list[Any]:
        # A search takes milliseconds, and a new BLAS, such as SciPy's, arrives with an import.
        if (modules := len(sys.modules)) != self._modules_at_search:
            from threadpoolctl import ThreadpoolController

            self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            self._modules_at_search = modules
        return self._libraries

    def _limit(self, library: Any) -> None:
        if (threads := library.get_num_threads()) not in (None, 1):
            self._originals[library.filepath] = library, threads
            library.set_num_threads(1)

    def _restore_if_free(self) -> None:
        if not self._holders:
            for library, threads in self._originals.values():
                library.set_num_threads(threads)
            self._originals.clear()


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.keep_only_this_thread)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold every loaded BLAS to one thread, in the whole process, for the block's duration.

    Blocks may nest, and may overlap on different threads: the last to leave restores the counts.
    A library that is loaded inside a block is limited from the next entry on.
    """
    token = object()
    try:
        _limit.hold(token)
        yield
    finally:
        _limit.release(token)
