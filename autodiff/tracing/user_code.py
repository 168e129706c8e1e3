"""Telling the user's code from that of Python, the numerical libraries and this package."""

import functools
import importlib.util
import os
import sys
from types import FunctionType, MemberDescriptorType
from typing import Any

# Every other package counts as the user's, wherever it is installed.
LIBRARIES = frozenset({"autodiff", "llvmlite", "numba", "numpy", "pandas", "scipy"})

_STANDARD_LIBRARY = os.path.dirname(functools.__file__) + os.sep


@functools.cache
def _library_folders() -> tuple[str, ...]:
    specs = [importlib.util.find_spec(name) for name in LIBRARIES]
    return tuple(os.path.dirname(spec.origin) + os.sep for spec in specs if spec and spec.origin)


@functools.lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    """Whether code compiled from `path`, which need not exist, is the user's."""
    if path.startswith(("<frozen ", *_library_folders())):
        return False
    return not path.startswith(_STANDARD_LIBRARY) or "-packages" + os.sep in path


def is_user_function(function: FunctionType) -> bool:
    """Whether `function` is the user's."""
    path = function.__code__.co_filename
    if path.startswith("<") and not path.startswith("<doctest"):
        # Libraries generate functions too, and only their globals tell.
        return is_user_file(path) and _is_user_module(str(function.__globals__.get("__name__")))
    return is_user_file(path)


def is_user_class(cls: type) -> bool:
    """Whether `cls` is the user's."""
    module = getattr(cls, "__module__", None)
    return not isinstance(module, str) or _is_user_module(module)


def package_of(value: Any) -> str:
    """The top-level package that defines the class of `value`."""
    return str(type(value).__module__).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _is_user_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own `statistics.py` or `code.py` may shadow the standard one.
        path = getattr(sys.modules.get(package), "__file__", None)
        return isinstance(path, str) and path.endswith(".py") and is_user_file(path)
    return package not in LIBRARIES


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """What `cls` inherits under `name`, without running any descriptor; None if nothing."""
    bases = cls.__mro__
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def attributes_of(value: Any) -> dict[str, Any]:
    """The attributes in the dict and the slots of `value`, read without running its code."""
    found = dict(getattr(value, "__dict__", {})) if type(value).__dictoffset__ else {}
    for base in type(value).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and not name.startswith("__"):
                try:
                    found[name] = slot.__get__(value)
                except AttributeError:
                    continue
    return found
