"""Decorators that make kernels: compiled on first use, for one signature, and cached on disk."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba.extending

from autodiff.native import internals

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel:
    """A function that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(
        self, build: Callable[..., Any], function: Callable[..., Any], signature: Any
    ) -> None:
        self._build, self._function, self._signature = build, function, signature
        self._compiled: Any = None

    @property
    def compiled(self) -> Any:
        """Numba's own object. Hot callers keep it, to save a Python call."""
        if self._compiled is None:
            internals.away_from_ctrl_c(self._compile)
        return self._compiled

    def _compile(self) -> None:
        with internals.compiler_lock:
            if self._compiled is None:
                self._compiled = self._build(self._function, self._signature)

    @property
    def unchecked(self) -> Any:
        """Quicker again, for a caller that has checked the dtype and the axes of each array."""
        return internals.without_dispatch(self.compiled)

    @property
    def address(self) -> int:
        """Where a `c_kernel` can be called."""
        return (self._compiled or self.compiled).address

    def as_helper(self) -> Any:
        """The same function, for another kernel to call."""
        return internals.compile_for_kernels(self._function, **_options(allocates=True))

    def __call__(self, *args: Any) -> Any:
        return (self._compiled or self.compiled)(*args)


def _options(allocates: bool) -> dict[str, Any]:
    counting = {} if allocates else internals.without_reference_counts()
    return {"error_model": "numpy", **counting}


def kernel(
    signature: Any, *, nogil: bool = False, allocates: bool = False
) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel that Python calls. It can create arrays only if it `allocates`."""
    build = functools.partial(internals.compile_for_python, nogil=nogil, **_options(allocates))
    return lambda function: Kernel(build, function, signature)


def c_kernel(signature: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel that machine code calls by its address, so that it is compiled only once."""
    build = functools.partial(internals.compile_for_c, **_options(allocates=False))
    return lambda function: Kernel(build, function, signature)


def everywhere(function: Function) -> Function:
    """Let kernels call a function as they do a `helper`. In Python it stays what it is."""
    return numba.extending.register_jitable(**_options(allocates=False))(function)


def helper(function: Function) -> Function:
    """Make a function that only kernels call. It is compiled into each of them."""
    return internals.compile_for_kernels(function, **_options(allocates=False))


def inlined(function: Function) -> Function:
    """Make a `helper` whose body takes the place of each call, however long it is."""
    return internals.compile_for_kernels(function, inline="always", **_options(allocates=False))
