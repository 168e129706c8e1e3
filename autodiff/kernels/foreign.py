"""Where SciPy's compiled special functions, BLAS and LAPACK are, for kernels to call."""

import ctypes
import functools
import importlib

import numpy as np

from autodiff.kernels.linalg.lapack_threads import holds_address
from autodiff.kernels.quiet_loops import quiet_loop
from autodiff.rules import RULES

_ROUTINES = {
    "cython_blas": ("dgemm", "dtrsm"),
    "cython_lapack": ("dpotrf", "dgetrf", "dsyevd", "dgesdd"),
}
DGEMM, DTRSM, DPOTRF, DGETRF, DSYEVD, DGESDD, THREAD_HOLDS = range(7)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Ufunc(ctypes.Structure):
    """The start of ``PyUFuncObject`` in NumPy's C API."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def special_ufunc(name: str) -> np.ufunc:
    """SciPy's own ufunc, which its public name wraps when ``SCIPY_ARRAY_API`` is set."""
    return getattr(importlib.import_module("scipy.special._ufuncs"), name)


def _loop(ufunc: np.ufunc) -> tuple[int, int]:
    record = _Ufunc.from_address(id(ufunc))
    if (record.nin, record.ntypes) != (ufunc.nin, ufunc.ntypes):
        raise RuntimeError(f"cannot read the ufunc {ufunc.__name__} of this NumPy")
    index = ufunc.types.index("d" * ufunc.nin + "->d")
    return record.functions[index], (record.data[index] or 0) if record.data else 0


@functools.cache
def special_loops() -> np.ndarray:
    """By opcode: the address of the loop on doubles, its data, and its number of inputs."""
    loops = np.zeros((len(RULES), 3), np.int64)
    for opcode, rule in enumerate(RULES):
        if rule.value is None:
            loops[opcode] = *quiet_loop(*_loop(special_ufunc(rule.name))), rule.arity
    return loops


@functools.cache
def lapack_routines() -> np.ndarray:
    """The addresses of `DGEMM` and the rest, and last of the record of `THREAD_HOLDS`."""
    capsules = [
        importlib.import_module(f"scipy.linalg.{module}").__pyx_capi__[name]
        for module, names in _ROUTINES.items()
        for name in names
    ]
    routines = [_capsule_pointer(one, _capsule_name(one)) for one in capsules]
    return np.array([*routines, holds_address()], np.int64)
