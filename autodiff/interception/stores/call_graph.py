"""Follows attributes and calls from one function's bytecode into the next."""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from autodiff.interception.stores.bytecode import AbstractCall, FunctionBody
from autodiff.interception.stores.objects import (
    INDEX,
    ArrayView,
    Heap,
    Made,
    Stores,
    Unresolved,
    Value,
    exact_keys,
    found,
    holder_of,
    union,
)
from autodiff.tracing.user_code import (
    class_attribute,
    defaults_of,
    dictionary_of,
    is_a,
    is_user_class,
    is_user_function,
    package_of,
    wrapped_by,
)

_MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "extend", "extendleft", "fill", "insert",
    "move_to_end", "partition", "pop", "popitem", "popleft", "put", "remove", "resize", "reverse",
    "rotate", "sort", "subtract", "update",
})  # fmt: skip
#: The functions of NumPy and Python that write into their first argument.
_WRITERS = frozenset({
    "at", "copyto", "fill_diagonal", "heappop", "heappush", "heappushpop", "heapreplace", "iadd",
    "insort", "place", "put", "put_along_axis", "putmask", "setitem", "shuffle",
})  # fmt: skip
#: The attributes, methods and functions that give the same memory in another form.
_SAME_MEMORY = frozenset({"T", "at", "flat", "iat", "iloc", "loc", "real"})
_RESHAPERS = frozenset({"asarray", "ravel", "reshape", "squeeze", "transpose", "view"})
_COLLECTORS = frozenset({"iter", "list", "reversed", "sorted", "tuple", "values"})
#: How many bytes of code are read at most: of the user's own, and of other installed packages.
_BUDGETS = {False: 2_000_000, True: 50_000}
_DEEPEST = 24
_NAMED = (BuiltinMethodType, FunctionType, np.ufunc, type(np.sum), type)


class _Bound(NamedTuple):
    function: Any
    args: list[Value]
    named: dict[str, Value]


class _Method(NamedTuple):
    """A method of one of Python's or NumPy's objects, which is known only by its name."""

    owner: Any
    name: str


class _Parent(NamedTuple):
    cls: type
    instance: Any


def stores_of(
    f: Any,
    args: Sequence[Any],
    is_foreign: Callable[[Any], bool],
    others: Iterable[FunctionType] = (),
) -> Stores:
    """What ``f(x, *args)`` and any functions in `args` may store to.

    Those of the `others` that they were not seen to call are read too, with unknown arguments.
    `is_foreign` tells by a module's name whether it is a library, which is followed less far.
    """
    calls = _Calls(is_foreign)
    calls.call((f,), [(), *map(found, args)], {})
    for function in filter(callable, args):
        calls.call((function,), [], {})
    for function in others:
        if function.__code__ not in calls.read:
            calls.call((function,), [], {})
    return calls.heap.close()


def _class_of(owner: Any) -> type:
    return (owner.cls or object) if type(owner) is Made else type(owner)


def _is_library_function(value: Any) -> bool:
    if type(value) is FunctionType:
        return not is_user_function(value) and not wrapped_by(value)
    return type(value) is BuiltinMethodType


class _Calls:
    def __init__(self, is_foreign: Callable[[Any], bool]) -> None:
        self.heap, self.is_foreign = Heap(), is_foreign
        self.read: set[CodeType] = set()
        self._budgets = dict(_BUDGETS)
        self._active: list[CodeType] = []

    def load_global(self, namespace: dict[str, Any], name: str) -> Value:
        return self.heap.entry(namespace if name in namespace else vars(builtins), name)

    def parent(self, classes: Value, instances: Value) -> Value:
        """``super(cls, instance)``"""
        pairs = ((cls, instance) for cls in classes for instance in instances)
        return tuple(_Parent(*pair) for pair in pairs if pair[0] in _class_of(pair[1]).__mro__)

    def attribute(self, owners: Value, name: str) -> Value:
        if not owners:
            return (Unresolved(name),)
        return union([self._attribute(owner, name) for owner in owners])

    def _attribute(self, owner: Any, name: str) -> Value:
        if type(owner) is Unresolved:
            return _Method(owner, name), Unresolved(name)
        if type(owner) is _Parent:
            inherited = class_attribute(_class_of(owner.instance), name, after=owner.cls)
            return self._bind(inherited, owner.instance, name)
        if name in ("__class__", "__dict__"):
            return (_class_of(owner) if name == "__class__" else holder_of(owner),)
        if is_a(owner, type):
            inherited = class_attribute(owner, name)
            if type(inherited) is classmethod:
                return (_Bound(inherited.__func__, [(owner,)], {}),)
            return found(inherited)
        if name in _SAME_MEMORY and (
            is_a(owner, (np.ndarray, ArrayView)) or package_of(owner) == "pandas"
        ):
            return (owner,)
        holder = owner if type(owner) is Made else holder_of(owner)
        is_assigned = (id(holder), name) in self.heap.stores.places
        if is_assigned or name in (owner.entries if type(owner) is Made else dictionary_of(owner)):
            return self.heap.entry(holder, name)
        if type(owner) is Made and owner.cls is None:
            return (_Method(owner, name),)
        return self._bind(class_attribute(_class_of(owner), name), owner, name)

    def _bind(self, inherited: Any, owner: Any, name: str) -> Value:
        """The attribute `name` of `owner`, whose class has `inherited` under that name."""
        kind = type(inherited)
        if kind in (property, functools.cached_property):
            getter = inherited.fget if kind is property else inherited.func
            if kind is not property:
                self.heap.assign(owner if type(owner) is Made else holder_of(owner), name, ())
            return self.call((getter,), [(owner,)], {})
        if kind is MemberDescriptorType:
            try:
                return found(inherited.__get__(owner))
            except (AttributeError, TypeError):
                return ()
        if kind is staticmethod:
            return (inherited.__func__,)
        if kind is classmethod:
            return (_Bound(inherited.__func__, [(_class_of(owner),)], {}),)
        if is_a(owner, tuple) and name in (fields := class_attribute(type(owner), "_fields") or ()):
            return self.heap.entry(owner, fields.index(name))
        if inherited is not None and class_attribute(kind, "__get__") is None:
            return found(inherited)
        if (kind is FunctionType and is_user_function(inherited)) or wrapped_by(inherited):
            return (_Bound(inherited, [(owner,)], {}),)
        return (_Method(owner, name),)

    def special(self, owners: Value, name: str, *args: Value) -> Value:
        """Call a special method of those `owners` for which the user has written it."""
        return union([
            self.call((class_attribute(_class_of(owner), name),), [(owner,), *args], {})
            for owner in owners
            if type(class_attribute(_class_of(owner), name)) is FunctionType
        ])  # fmt: skip

    def assign_attribute(self, owners: Value, name: str, value: Value) -> None:
        if not owners or any(type(owner) is Unresolved for owner in owners):
            self.heap.stores.unresolved.add(name)
        for owner in owners:
            inherited = class_attribute(_class_of(owner), name)
            if type(inherited) is property:
                self.call((inherited.fset,), [(owner,), value], {})
            elif type(owner) is Made or package_of(owner) == "pandas":
                self.heap.assign(owner, name, value)
            else:
                self.special((inherited,), "__set__", (owner,), value)
                self.heap.assign(holder_of(owner), name, value)

    def item(self, containers: Value, key: Value) -> Value:
        items = [self.heap.item(each, key) for each in containers]
        for container, item in zip(containers, items, strict=True):
            if not item and class_attribute(type(container), "__missing__"):
                self.heap.assign_item(container, key, ())  # as a defaultdict does
        return union([*items, self.special(containers, "__getitem__", key)])

    def assign_item(self, containers: Value, key: Value, value: Value) -> None:
        if not containers:
            self.heap.stores.unresolved.update(each for each in key if type(each) is str)
        self.special(containers, "__setitem__", key, value)
        for container in containers:
            self.heap.assign_item(container, key, value)

    def call(self, callees: Value, args: list[Value], named: dict[str, Value]) -> Value:
        """What the call may return."""
        if not callees or type(callees[0]) is Unresolved:
            return self._library("", args, named)
        return union([self._call(callee, args, named) for callee in callees])

    def _call(self, callee: Any, args: list[Value], named: dict[str, Value]) -> Value:
        kind = type(callee)
        if kind is FunctionBody:
            return self._read(callee, args, named, {})
        if kind is FunctionType and is_user_function(callee):
            cells = zip(callee.__code__.co_freevars, callee.__closure__ or (), strict=True)
            function = FunctionBody(callee.__code__, callee.__globals__, dict(cells))
            return self._read(function, args, named, defaults_of(callee))
        if kind is _Bound:
            return self._call(callee.function, callee.args + args, callee.named | named)
        if kind is MethodType:
            return self._call(callee.__func__, [(callee.__self__,), *args], named)
        if kind is functools.partial:
            given = {name: found(value) for name, value in callee.keywords.items()}
            return self._call(callee.func, [*map(found, callee.args), *args], given | named)
        if kind is _Method:
            return self._method(callee.owner, callee.name, args, named)
        if kind is BuiltinMethodType and not is_a(callee.__self__, (ModuleType, type(None))):
            return self._method(callee.__self__, callee.__name__, args, named)
        if kind is np.ufunc:
            self.heap.change(union(args[callee.nin :]))
        if callee is functools.partial and args:
            return tuple(_Bound(function, args[1:], named) for function in args[0])
        if is_a(callee, type) and is_user_class(callee):
            fields = class_attribute(callee, "_fields") or ()
            instance = self.heap.make([*zip(fields, args, strict=False), *named.items()], callee)
            self.call(found(class_attribute(callee, "__init__")), [instance, *args], named)
            return instance
        if is_user_class(_class_of(callee)):
            method = class_attribute(_class_of(callee), "__call__")
            return self.call(found(method), [(callee,), *args], named)
        if inner := [each for each in wrapped_by(callee) if not _is_library_function(each)]:
            return self.call(tuple(inner), args, named)
        return self._library(callee.__name__ if is_a(callee, _NAMED) else "", args, named)

    def _read(
        self, function: FunctionBody, args: list[Value], named: dict[str, Value], defaults: dict
    ) -> Value:
        code = function.code
        foreign = self.is_foreign(function.globals.get("__name__"))
        if code in self._active or len(self._active) > _DEEPEST or self._budgets[foreign] < 0:
            return ()
        self._budgets[foreign] -= len(code.co_code)
        names = iter(code.co_varnames)
        parameters = [next(names) for _ in range(code.co_argcount + code.co_kwonlyargcount)]
        variables = {name: named.get(name, found(defaults.get(name))) for name in parameters}
        variables.update(zip(parameters[: code.co_argcount], args, strict=False))
        if code.co_flags & inspect.CO_VARARGS:
            variables[next(names)] = self.heap.make(enumerate(args[code.co_argcount :]), tuple)
        if code.co_flags & inspect.CO_VARKEYWORDS:
            variables[next(names)] = self.heap.make(named)
        self.read.add(code)
        self._active.append(code)
        result = AbstractCall(self, function, variables).run()
        self._active.pop()
        return result

    def _method(self, owner: Any, name: str, args: list[Value], named: dict[str, Value]) -> Value:
        """Call a method of a container, of an array or of some other library's object."""
        heap, (first, second, *_) = self.heap, [*args, (), ()]
        if name == "__setattr__":
            return self._library("setattr", [(owner,), *args], {})
        if name in ("setdefault", "__setitem__") or (name == "pop" and is_a(owner, dict)):
            former = heap.item(owner, first)
            heap.assign_item(owner, first, union([former, second]))
            return union([former, second])
        if name == "get":
            return union([heap.item(owner, first), second])
        if name == "items":
            pairs = [{0: found(key), 1: entry} for key, entry in heap.entries((owner,)).items()]
            return heap.collection(union([heap.make(pair.items(), tuple) for pair in pairs]))
        if name == "values":
            return heap.collection(heap.item(owner, ()))
        if name == "copy":
            return heap.make(heap.entries((owner,)))
        if name == "update" and (not args or (first and type(first[0]) is Made)):
            for key, entry in (heap.entries(first) | named).items():
                heap.assign_item(owner, (key,), entry)
        elif name in _MUTATORS and package_of(owner) != "pandas":
            heap.assign_item(owner, (), union(args))
        elif name in _RESHAPERS:
            return (owner,)
        return self._library(name if name in ("at", "shuffle") else "", args, named)

    def _library(self, name: str, args: list[Value], named: dict[str, Value]) -> Value:
        """Call a function that is not the user's."""
        heap, (first, second, third, *_) = self.heap, [*args, (), (), ()]
        out = named.get("out", ())
        heap.change(union([out, *heap.entries(out).values(), first if name in _WRITERS else ()]))
        if name in ("getattr", "setattr"):
            keys = [key for key in exact_keys(second) if type(key) is str]
            if name == "getattr":
                return union([*(self.attribute(first, key) for key in keys), third])
            for key in keys:
                self.assign_attribute(first, key, third)
        elif name in ("vars", "type"):
            return self.attribute(first, "__dict__" if name == "vars" else "__class__")
        elif name in _RESHAPERS:
            return tuple(each for each in first if is_a(each, (np.ndarray, ArrayView)))
        elif name in _COLLECTORS or name == "range":
            return heap.collection((INDEX,) if name == "range" else heap.items(first))
        elif name in ("zip", "enumerate"):
            columns = map(heap.items, args) if name == "zip" else [(INDEX,), heap.items(first)]
            return heap.collection(heap.make(enumerate(columns), tuple))
        elif name in ("len", "int", "next"):
            return heap.items(first) if name == "next" else (INDEX,)
        elif name in ("SimpleNamespace", "dict", "copy", "deepcopy", "replace"):
            return heap.make(named)
        # It may call a function that it is given, as `map` does, on the items of what follows.
        for position, value in enumerate([*args, *named.values()]):
            for each in value:
                if type(each) in (FunctionBody, _Bound, FunctionType, MethodType):
                    self._call(each, [*map(heap.items, args[position + 1 :])], {})
        return out
