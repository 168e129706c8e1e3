"""A digest of the arrays that a function can read, to notice when captured data has changed.

Comparing tapes finds any change on a recorded path. The digest adds the arrays that only another
path would read. It leaves out what the function itself writes (logs, counters, scratch space and
caches), since that changes with every call, and attributes that none of its code mentions.
"""

import contextlib
import functools
import hashlib
import os
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autodiff.tracing.names import CONSTRUCTORS, names_in
from autodiff.tracing.user_code import (
    attributes_of,
    is_user_class,
    is_user_file,
    is_user_function,
    package_of,
)

_LEAVES = frozenset({bool, bytes, float, int, str, type(None), np.float64, np.int64})
_REFLECTION = frozenset({"__dict__", "asdict", "astuple", "getattr", "vars"})
_NOT_CALLED = CONSTRUCTORS | {"__annotate_func__", "__getstate__", "__repr__", "__str__"}
_DISTRIBUTION_PARTS = ("args", "kwds", "mean", "cov", "alpha", "p")
_BLOCK = 1 << 16


def reachable_digest(f: Any, *more: Any) -> bytes:
    """A digest of the NumPy, pandas and sparse arrays that `f` and `more` lead to."""
    walk = _Walk()
    digest = hashlib.sha256()
    checksums: dict[int, bytes] = {}
    for data in walk.until_settled([f, *more]):
        if id(data) not in checksums:
            checksums[id(data)] = b"".join(map(_checksum, _arrays_of(data, walk.written)))
        digest.update(checksums[id(data)])
    return digest.digest()


def remembered_by(f: Any) -> dict[int, Any]:
    """The objects, by id, in the globals, cells, attributes and keys that `f` itself writes."""
    walk = _Walk()
    walk.until_settled([f])
    found: dict[int, Any] = {}
    while walk.state:
        value = walk.state.pop()
        if id(value) not in found:
            found[id(value)] = value
            if isinstance(value, (dict, list, tuple, deque)):
                walk.state.extend(value.values() if isinstance(value, dict) else value)
    return found


class _Walk:
    """Follows references, guided by the names in the code that it has met."""

    def __init__(self) -> None:
        self.mentioned: set[str] = set()
        self.written: set[str] = set()
        self.state: list[Any] = []  # what it has passed over as written

    def unwritten(self, items: Iterable[tuple[Any, Any]], written: Set[str]) -> Iterator[Any]:
        for name, value in list(items):
            if name in written:
                self.state.append(value)
            else:
                yield value

    def until_settled(self, roots: list[Any]) -> list[Any]:
        """The data under `roots`, in an order that depends only on their structure."""
        while True:
            known = len(self.mentioned), len(self.written)
            found = list(self.data_under(roots))
            if known == (len(self.mentioned), len(self.written)):
                return found

    def data_under(self, roots: list[Any]) -> Iterator[Any]:
        pending = deque(roots)
        seen: dict[int, Any] = {}
        while pending:
            value = pending.popleft()
            if _is_data(value):
                yield value
            elif id(value) not in seen:
                seen[id(value)] = value
                pending.extend(part for part in self.parts(value) if type(part) not in _LEAVES)

    def parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, (dict, MappingProxyType)):
            yield from self.unwritten(value.items(), self.written)
        elif isinstance(value, (list, tuple, deque)):
            yield from list(value)
        elif isinstance(value, np.ndarray):
            yield from value.flat

        if isinstance(value, FunctionType) and is_user_function(value):
            yield from self.captured(value)
        elif isinstance(value, ModuleType):
            path = vars(value).get("__file__")
            if path and is_user_file(path):
                yield from self.named(vars(value))
        elif isinstance(value, type):
            yield from self.class_parts(value, constructed=True)
        elif is_user_class(type(value)) or isinstance(value, SimpleNamespace):
            yield from self.named(attributes_of(value))
            yield from self.class_parts(type(value), constructed=False)
        else:
            yield from _library_parts(value)

    def captured(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        names = names_in(code)
        self.mentioned |= names.mentioned
        self.written |= names.written
        variables = {name: function.__globals__.get(name) for name in sorted(names.globals)}
        variables = {k: v for k, v in variables.items() if not _is_tool(v, function.__globals__)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                with contextlib.suppress(ValueError):  # not yet assigned
                    variables[name] = cell.cell_contents
        yield from self.unwritten(variables.items(), self.written)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        yield from self.unwritten(defaults.items(), names.written_parameters)
        yield from self.named(vars(function))

    def named(self, namespace: Mapping[str, Any]) -> Iterator[Any]:
        """The entries of `namespace` that the code may read and does not write."""
        any_name = not self.mentioned.isdisjoint(_REFLECTION)
        for name, value in sorted(dict(namespace).items(), key=lambda item: str(item[0])):
            if name in self.mentioned or (any_name and not callable(value)):
                yield from self.unwritten([(name, value)], self.written)

    def class_parts(self, cls: type, *, constructed: bool) -> Iterator[Any]:
        for base in filter(is_user_class, cls.__mro__):
            namespace = dict(vars(base))
            yield from self.named({k: v for k, v in namespace.items() if k not in _NOT_CALLED})
            for name, value in namespace.items():
                implicit = name.startswith("__") and name not in _NOT_CALLED
                if type(value) is FunctionType and (
                    implicit or (constructed and name in CONSTRUCTORS)
                ):
                    yield value


def _is_tool(value: Any, importer: dict[str, Any]) -> bool:
    """Whether a global is code from another installed package, such as a plotting library.

    It holds none of the user's data, and following it would lead through all that it imports.
    """
    if not isinstance(value, (ModuleType, FunctionType, type)):
        return False
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    package = name.partition(".")[0]
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    foreign = package != str(importer.get("__name__")).partition(".")[0]
    return foreign and "-packages" + os.sep in path


def _library_parts(value: Any) -> list[Any]:
    """What an object of Python's or of a library's passes on to its caller."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, property):
        return [value.fget]
    package = package_of(value)
    if isinstance(value, FunctionType):
        package = str(value.__globals__.get("__name__")).partition(".")[0]
    elif package == "scipy":
        return [getattr(value, name, None) for name in _DISTRIBUTION_PARTS]
    if package == "autodiff":
        # Our wrappers name what they will trace. A primitive does not: its data is live.
        return list(getattr(value, "_traced_parts", ()))
    return [getattr(value, name, None) for name in ("__wrapped__", "pyfunc") if callable(value)]


def _is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != object
    package = package_of(value)
    return (package == "pandas" and hasattr(value, "to_numpy")) or (
        package == "scipy" and hasattr(value, "tocsr")
    )


def _arrays_of(data: Any, written: set[str]) -> Iterator[np.ndarray]:
    if isinstance(data, np.ma.MaskedArray):
        yield from (data.data, np.ma.getmaskarray(data))
    elif isinstance(data, np.ndarray):
        yield data
    elif package_of(data) == "scipy":
        # Using a sparse matrix may sort its entries in place, so digest a canonical copy.
        canonical = data.tocsr(copy=True)
        canonical.sum_duplicates()
        yield from (np.array(data.shape), canonical.data, canonical.indices, canonical.indptr)
    elif hasattr(data, "columns"):
        for label, column in data.items():
            if label not in written:
                yield np.array(str(label))
                yield from _arrays_of(column, written)
    else:
        from pandas.util import hash_pandas_object

        yield hash_pandas_object(data).to_numpy()


def _checksum(array: np.ndarray) -> bytes:
    """Changes are accidents, not attacks, and a CRC is several times faster than a hash."""
    crc = 0
    if not array.dtype.hasobject:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for block in np.nditer(array, flags, buffersize=_BLOCK, order="C"):
            crc = zlib.crc32(np.ascontiguousarray(block).view(np.uint8).data, crc)
    return f"{array.dtype.str}{array.shape}{crc};".encode()
