"""Tells the arrays that were allocated during a recording from the user's data.

NumPy lets a context choose its allocator (NEP 49), and each array remembers which one made it. So
a recording selects NumPy's default allocator under another name. That marks the result of
``np.zeros``, of ``data.copy()`` and of any other function at no cost, and only in this context.
"""

import ctypes
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

_NAME = "autodiff"
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # fixed places in NumPy's table of C functions


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_void_p * 5),
    )


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _never_freed(content: bytes) -> int:
    """The address of a copy of `content`: arrays may outlive this module at exit."""
    address = _python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(len(content))
    ctypes.memmove(address, content, len(content))
    return address


_pointer_in = _python_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
_numpy_api = ctypes.cast(
    _pointer_in(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p)
)


def _renamed_default() -> object:
    default = ctypes.py_object.from_address(_numpy_api[_DEFAULT_HANDLER]).value
    handler = _Handler.from_buffer_copy(_Handler.from_address(_pointer_in(default, b"mem_handler")))
    handler.name = _NAME.encode()
    capsule = _python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return capsule(_never_freed(bytes(handler)), _never_freed(b"mem_handler\0"), None)


MARKING = _renamed_default()

# Selects an allocator for this context, and returns the one before.
use_allocator = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(_numpy_api[_SET_HANDLER])


def made_while_recording(array: np.ndarray) -> bool:
    """Whether the memory of `array` was allocated in a recording, this one or an earlier one."""
    return _multiarray_umath.get_handler_name(array) == _NAME
