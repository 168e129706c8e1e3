"""Every use of Numba's private API. ``tests/native/test_internals.py`` watches over it."""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite
import numba
from llvmlite.binding import ffi
from numba.core import caching, ccallback, compiler, registry, serialize, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from autodiff.native import cache
from autodiff.parallel.interrupts import uninterrupted
from autodiff.parallel.waiting import Result

#: Held for every compile. It is reentrant.
compiler_lock = global_compiler_lock

# Whoever takes this prints the notice about compiling. It is never released, so that happens once.
_announcement = threading.Lock()

# The built-in locks inside Numba's and llvmlite's own, which take and release them in Python code.
_LOCKS = ffi.lib._lock._lock, compiler_lock._lock

if hasattr(os, "register_at_fork"):
    # A child that inherits these locks from a compiling thread would wait for ever, so a fork takes
    # them first. Python runs these hooks in reverse, so Numba's lock comes before llvmlite's. That
    # is the order of a compile too, so the two cannot deadlock.
    for _lock in _LOCKS:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def away_from_ctrl_c(work: Callable[[], Result]) -> Result:
    """Return ``work()``, which uses LLVM, from a thread that Ctrl-C cannot interrupt.

    An interrupt inside Numba or llvmlite could leave one of their locks held for ever.
    """
    # If this thread already holds one of those locks, another would deadlock on it, so stay here.
    return work() if any(lock._is_owned() for lock in _LOCKS) else uninterrupted(work)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Suspend ``NUMBA_DISABLE_JIT``. It is for debugging the user's code: kernels cannot be Python.

    Numba has no other switch, and reads this one again for each library function that it compiles.
    """
    with compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def target() -> tuple[str, str, str]:
    """The triple, processor and features that Numba compiles for."""
    return tuple(registry.cpu_target.target_context.codegen().magic_tuple())


def jit_options() -> dict[str, Any]:
    """The rest of what Numba tells LLVM, for code that is loaded into this process."""
    options: dict[str, Any] = {}
    registry.cpu_target.target_context.codegen()._customize_tm_options(options)
    return {name: value for name, value in options.items() if name not in ("cpu", "features")}


class _DiskCache(caching.NullCache):
    """Plugs `autodiff.native.cache` into Numba, for a function with one signature."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), sorted(options.items())
        toolchain = numba.__version__, llvmlite.__version__, target(), settings
        self._path = cache.path_for(function.__module__, function.__qualname__, toolchain)

    def load_overload(self, signature: object, context: Any) -> Any:
        payload = self._path and cache.read(self._path)
        if payload:
            rtsys.initialize(context)
            return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        if sys.stderr and sys.stderr.isatty() and _announcement.acquire(blocking=False):
            print("autodiff: compiling kernels, which later runs will reuse...", file=sys.stderr)
        return None

    def save_overload(self, signature: object, result: Any) -> None:
        if self._path and not result.library.has_dynamic_globals:
            cache.write(self._path, serialize.dumps(result._reduce()))


@_jit_enabled()
def compile_for_python(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """A dispatcher that accepts `signature` and nothing else."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = _DiskCache(function, options)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def without_dispatch(dispatcher: Any) -> Any:
    """The one compiled form of a dispatcher. It does not check its arrays' dtypes or dimensions."""
    return dispatcher.get_overload(dispatcher.signatures[0])


@_jit_enabled()
def compile_for_kernels(function: Callable[..., Any], **options: Any) -> Any:
    """A dispatcher for other kernels to call.

    Numba gives a constant argument a literal type of its own, and would compile the function again
    for each value. This dispatcher sees only the plain types.
    """
    dispatcher = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: template(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return dispatcher


@_jit_enabled()
def compile_for_c(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """An object with the `address` of a C function, valid while the object lives."""
    compiled: Any = ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, options)
    compiled._cache = _DiskCache(function, options)
    compiled.compile()
    return compiled


def without_reference_counts() -> dict[str, bool]:
    """Options for code that allocates no array, and so need not count references to any."""
    return {"_nrt": False}
