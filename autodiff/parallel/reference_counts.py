"""Lets threads use an object without writing to its reference count, on free-threaded Python."""

import ctypes
import sys


def share_freely(*values: object) -> None:
    """Have the interpreter stop counting its own passing references to these containers.

    Each count is a write to a cache line that all threads want, and a few of them cost as much as
    a short call. In return, only the garbage collector frees them. With a GIL this does nothing.
    """
    if sys.version_info >= (3, 14):
        for value in values:
            ctypes.pythonapi.PyUnstable_Object_EnableDeferredRefcount(ctypes.py_object(value))
