"""Finds the objects that a function can read, by way of the names that its code mentions.

Nothing is asked of the objects on the way, so no property or proxy runs.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from autodiff.interception.literals import LEAVES, without_literals
from autodiff.interception.names import CONSTRUCTORS, names_in
from autodiff.interception.stores import Stores, holder_of, stores_of
from autodiff.interception.stores.objects import real_entries
from autodiff.tracing.user_code import (
    attributes_of,
    behind_proxy,
    class_attribute,
    defaults_of,
    dictionary_of,
    installed_package,
    is_a,
    is_user_class,
    is_user_file,
    is_user_function,
    package_of,
    wrapped_by,
)

_REFLECTION = frozenset({"__dict__", "asdict", "astuple", "getattr", "vars"})
_NOT_CALLED = CONSTRUCTORS | {"__annotate_func__", "__getstate__", "__repr__", "__str__"}
_LIBRARY_PROTOCOLS = frozenset({"__call__", "__getattr__", "__getattribute__", "__getitem__"})
_DISTRIBUTION_PARTS = ("args", "kwds", "mean", "cov", "alpha", "p")
#: Another package's object leads to all of that package. It is followed through this many objects
#: in a row, and this many functions are read in all.
_LIBRARY_DEPTH, _LIBRARY_FUNCTIONS = 4, 300
_LONG = 256


class EntryGroup(NamedTuple):
    """Some entries of one holder: a container, a cell, or what holds an object's attributes."""

    holder: Any
    entries: dict[Any, Any]


class Reach:
    """All that `f` leads to when it is given `args`. It holds those objects, so do not keep it.

    With `for_arrays`, long tables of numbers and text may be left out.
    """

    def __init__(self, f: Any, args: Sequence[Any] = (), *, for_arrays: bool = False) -> None:
        self.f, self.args, self._for_arrays = f, args, for_arrays
        self.root = [f, *args]
        #: By id, each object that was looked into, and its groups of entries, each under a label.
        self.objects: dict[int, Any] = {}
        self.groups: dict[int, dict[Any, EntryGroup]] = {}
        #: The ids of the objects that belong to other packages.
        self.foreign: set[int] = set()
        #: The attributes that the code of those packages assigns.
        self.assigned_by_libraries: set[str] = set()
        self.functions: list[FunctionType] = []
        self._home = home_of(f)
        self._library_functions = 0
        self._mentioned: set[str] = set()
        self._reflects = False
        self._unmentioned: defaultdict[str, list[tuple[EntryGroup, Any, int]]] = defaultdict(list)
        self._pending: deque[tuple[Any, int]] = deque([(self.root, 0)])
        while self._pending:
            value, depth = self._pending.popleft()
            if id(value) not in self.objects:
                self._visit(value, depth)

    @functools.cached_property
    def stores(self) -> Stores:
        """What `f` is seen to store to."""
        return stores_of(self.f, self.args, self._is_foreign)

    def possible_stores(self) -> Stores:
        """The same, with the stores of functions that it may call in a way that was not seen."""
        others = [each for each in self.functions if each.__name__ not in CONSTRUCTORS]
        return stores_of(self.f, self.args, self._is_foreign, others)

    def _is_foreign(self, module: Any) -> bool:
        return installed_package(module) not in (None, self._home)

    def _visit(self, value: Any, depth: int) -> None:
        if self._is_foreign(_module_of(value)) and _is_users(value):
            is_function = type(value) is FunctionType
            self._library_functions += is_function
            depth += not is_function and not is_a(value, type)
            if depth > _LIBRARY_DEPTH or is_a(value, ModuleType):
                return
            if is_function and self._library_functions > _LIBRARY_FUNCTIONS:
                return
            self.foreign.add(id(value))
        elif _is_users(value):
            depth = 0
        elif depth:
            self.foreign.add(id(value))
        entries = real_entries(value)
        is_long = len(entries) > _LONG and not LEAVES.issuperset(map(type, entries.values()))
        if is_long and self.stores.changes(value):
            entries = {}  # a long log is not worth the search
        elif self._for_arrays and len(entries) > _LONG:
            entries = dict(without_literals(entries))
        self.objects[id(value)] = value
        self.groups[id(value)] = groups = {}
        for label, holder, more, by_name in [("items", value, entries, False), *self._parts(value)]:
            if more:
                groups[label] = group = EntryGroup(holder, {})
                for key, entry in more.items():
                    if not by_name or self._may_read(key, entry, depth):
                        self._put(group, key, entry, depth)
                    else:
                        self._unmentioned[key].append((group, entry, depth))

    def _may_read(self, name: str, value: Any, depth: int) -> bool:
        return name in self._mentioned or (self._reflects and not depth and not callable(value))

    def _put(self, group: EntryGroup, key: Any, value: Any, depth: int) -> None:
        group.entries[key] = value = behind_proxy(value)
        if type(value) not in LEAVES:
            self._pending.append((value, depth))

    def _mention(self, names: frozenset[str], *, reflects: bool) -> None:
        new = names - self._mentioned
        self._mentioned |= new
        if reflects and not self._reflects:
            self._reflects, new = True, frozenset(self._unmentioned)
        for name in sorted(new & self._unmentioned.keys(), key=str):
            for group, value, depth in self._unmentioned.pop(name):
                if self._may_read(name, value, depth):
                    self._put(group, name, value, depth)
                else:
                    self._unmentioned[name].append((group, value, depth))

    def _parts(self, value: Any) -> Iterator[tuple[Any, Any, dict[Any, Any], bool]]:
        """For each group: a label, the holder, the entries, and whether they are read by name."""
        if not _is_users(value):
            yield "parts", value, dict(enumerate(_library_parts(value))), False
        elif type(value) is FunctionType:
            yield from self._captured(value)
        elif is_a(value, type):
            yield from self._class_parts(value, constructed=True)
        else:
            yield "attributes", holder_of(value), attributes_of(value), True
            yield from self._class_parts(type(value), constructed=False)

    def _captured(self, function: FunctionType) -> Iterator[tuple[Any, Any, dict[Any, Any], bool]]:
        code, namespace = function.__code__, function.__globals__
        names, is_own = names_in(code), id(function) not in self.foreign
        self._mention(names.mentioned, reflects=is_own and bool(names.mentioned & _REFLECTION))
        if is_own:
            self.functions.append(function)
            variables = {name: namespace.get(name) for name in sorted(names.globals)}
            data = {
                name: value for name, value in variables.items() if not self._is_foreign_code(value)
            }
            yield "globals", namespace, data, False
        elif code.co_name not in CONSTRUCTORS:
            self.assigned_by_libraries |= names.assigned
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                yield ("cell", name), cell, real_entries(cell), False
        yield "defaults", function, defaults_of(function), False
        yield "attributes", vars(function), dict(vars(function)), True

    def _is_foreign_code(self, value: Any) -> bool:
        """Whether a global is another package's code, which holds none of the user's data."""
        return is_a(value, (ModuleType, FunctionType, type)) and self._is_foreign(_module_of(value))

    def _class_parts(
        self, cls: type, *, constructed: bool
    ) -> Iterator[tuple[Any, Any, dict[Any, Any], bool]]:
        for position, base in enumerate(filter(is_user_class, cls.__mro__)):
            namespace, is_own = dict(vars(base)), not self._is_foreign(_module_of(base))
            implicit = {
                name: value
                for name, value in namespace.items()
                if type(value) is FunctionType
                and (name.startswith("__") if is_own else name in _LIBRARY_PROTOCOLS)
                and (name not in _NOT_CALLED or (constructed and name in CONSTRUCTORS))
            }
            named = {name: value for name, value in namespace.items() if name not in _NOT_CALLED}
            yield ("class", position), base, named, True
            yield ("special", position), base, implicit, False


def _module_of(value: Any) -> Any:
    """The name of the module that defines a function, a class, or the class of an object."""
    if type(value) is FunctionType:
        return value.__globals__.get("__name__")
    if is_a(value, ModuleType):
        return dictionary_of(value).get("__name__")
    return class_attribute(value if is_a(value, type) else type(value), "__module__")


def home_of(f: Any) -> str | None:
    """The installed package that `f` comes from, whose code counts as the user's own."""
    while not _is_users(f) and (parts := _library_parts(f)):
        f = parts[0]
    return installed_package(_module_of(f))


def _is_users(value: Any) -> bool:
    """Whether `value` has code or attributes that the hook would follow."""
    if type(value) is FunctionType:
        return is_user_function(value)
    if is_a(value, ModuleType):
        return is_user_file(dictionary_of(value).get("__file__") or "<frozen >")
    return is_user_class(value if is_a(value, type) else type(value)) or is_a(
        value, SimpleNamespace
    )


def _library_parts(value: Any) -> list[Any]:
    """What an object of Python's or of a library's passes on to its caller."""
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if is_a(value, BuiltinMethodType):
        return [value.__self__]
    if is_a(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if is_a(value, functools.cached_property):
        return [value.func]
    if is_a(value, property):
        return [value.fget, value.fset]
    if is_a(value, classmethod):
        return [value.__func__]
    package = package_of(value)
    if type(value) is FunctionType:
        package = str(_module_of(value)).partition(".")[0]
    elif package == "scipy" and not hasattr(type(value), "tocsr"):
        parts = [getattr(value, name, None) for name in _DISTRIBUTION_PARTS]
        return [None if callable(part) else part for part in parts]
    if package == "autodiff":
        # Our wrappers name what they will trace. A primitive does not: its data is live.
        is_wrapper = "_traced_parts" in dictionary_of(value) or hasattr(
            type(value), "_traced_parts"
        )
        return list(value._traced_parts) if is_wrapper else []
    return wrapped_by(value)
