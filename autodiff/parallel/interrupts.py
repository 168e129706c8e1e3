"""Two ways to keep shared state consistent, wherever Ctrl-C lands.

Python raises KeyboardInterrupt in the main thread: as a function begins, as a loop turns, or as a
call into C returns. So it can land at the start of an ``__exit__`` method or inside a ``finally``
clause, and neither can be relied on to release a resource. Only a ``with`` on a built-in lock is
safe, since that lock is taken and released in C.
"""

import _thread
import atexit
import threading
from collections.abc import Callable

from autodiff.parallel.forking import in_forked_child
from autodiff.parallel.waiting import Result, wait_until

#: A lock for each call of `uninterrupted` that is under way, which is released when it ends.
_under_way: set[_thread.LockType] = set()
in_forked_child(_under_way.clear)


def with_clean_up(work: Callable[[], Result], clean_up: Callable[[], object]) -> Result:
    """Return ``work()``, and run `clean_up` to its end afterwards, whatever happens.

    `work` both takes and uses the resource. `clean_up` runs again if it may have been cut short,
    so it must be harmless to repeat, and must cope with a resource that was never fully taken.
    """
    try:
        try:
            return work()
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


def uninterrupted(work: Callable[[], Result]) -> Result:
    """Return ``work()``, which runs to its end. Ctrl-C stops only the wait for it.

    This is for other libraries' code, which an interrupt could leave broken. Only the main thread
    is ever interrupted, so it hands the work to a new thread. The work must therefore need no lock
    that the caller holds, and no context variable.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    results: list[Result] = []
    errors: list[BaseException] = []
    ended = threading.Lock()
    ended.acquire()

    def run() -> None:
        _under_way.add(running := threading.Lock())
        with running:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)
        _under_way.discard(running)
        ended.release()

    try:
        _thread.start_new_thread(run, ())  # `Thread.start` is itself unsafe to interrupt.
    except RuntimeError:  # No thread can be had, as when the interpreter is exiting.
        return work()
    wait_until(lambda seconds: ended.acquire(timeout=seconds))
    if errors:
        raise errors.pop()
    return results.pop()


def in_background(work: Callable[[], object]) -> None:
    """Start `work`, which raises nothing, on a new thread. The caller is one that Ctrl-C spares."""
    (running := threading.Lock()).acquire()

    def run() -> None:
        try:
            work()
        finally:
            _under_way.discard(running)
            running.release()

    _under_way.add(running)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        run()


@atexit.register
def _finish_at_exit() -> None:
    """Wait for work that its caller has left, so that exit does not unload LLVM under it."""
    for running in _under_way.copy():
        with running:
            pass
