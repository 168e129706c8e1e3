"""How the core finds the layers above it: the implementations of library callables, and upcalls.

The call hook and the tracers' NumPy protocols both look here. Callables are told apart by
identity, so it does not matter under which name the user imported them.

The tables are written only while a module is imported, one entry at a time, and an entry is never
changed afterwards. So readers take no lock.
"""

import builtins
import importlib
import sys
from collections.abc import Callable, Hashable
from types import BuiltinMethodType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeVar

from autodiff.tracing.refusal import refuse

_UNSUPPORTED_VERSION = "This version of the library may be one that autodiff does not support."

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


class Entry(NamedTuple):
    """An implementation, and when the hook prefers it to the original."""

    original: Any  # the callable, or (class, name); holding it keeps its id from being reused
    implementation: Function
    always: bool  # whether it runs even if no argument holds a traced value


class Upcall:
    """A function that the core calls, and that a higher layer defines when it is imported."""

    call: Function

    def define(self, function: F) -> F:
        self.call = function
        return function


#: ``(function, args, kwargs)`` gives the result of a call that has a pandas object in it.
on_labelled_call = Upcall()
#: ``(function, args, kwargs)`` gives the result of a call that has a complex number in it.
on_complex_call = Upcall()
#: ``(value)`` gives ``complex(value)``.
on_python_complex = Upcall()
#: ``(function, args, kwargs)`` may answer a test of equality in our place. None leaves it to us.
on_equality_test = Upcall()
#: ``(first, second)`` is shown the operands of each subtraction of arrays.
on_subtraction = Upcall()
#: ``(tracer)`` is shown a value that is about to become text or a key, and may refuse that.
on_key = Upcall()
#: ``(function, args, kwargs)`` gives the result of a call of a function that has no rule.
on_no_rule = Upcall()
#: ``()`` comes before each decision while a library's Python runs, and may refuse it.
on_library_decision = Upcall()
#: ``(tracer, frame)`` is shown a value whose truth a frame tests meanwhile, and may refuse that.
on_library_truth = Upcall()

_functions: dict[Hashable, Entry] = {}
_methods: dict[str, dict[type, Entry]] = {}
_late: dict[str, str] = {}  # our module -> the library module that it waits for
#: No library's rules are about these, so ``range`` or ``zip`` in a function need not load any.
_BUILT_INS = {id(value): value for value in vars(builtins).values()}


def implements(*callables: Any, always: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the traceable form of each of `callables`.

    It receives the arguments as the user gave them. A bound method of one particular object, such
    as ``np.add.at`` or ``stats.norm.logpdf``, may be listed too: the object is then not passed.
    """

    def register(implementation: F) -> F:
        for original in callables:
            _insert(_functions, key_of(original), Entry(original, implementation, always))
        return implementation

    return register


def implements_method(cls: type, *names: str, always: bool = False) -> Callable[[F], F]:
    """Register the decorated function for methods of `cls` and its subclasses; `self` comes first.

    ``__call__``, ``__getitem__`` and binary operators such as ``__matmul__`` count as methods.
    """

    def register(implementation: F) -> F:
        for name in names:
            _insert(_methods.setdefault(name, {}), cls, Entry((cls, name), implementation, always))
        return implementation

    return register


def register_late(library: str, module: str) -> None:
    """Import our `module` at the first look-up after the process has imported `library`."""
    _late[module] = library


def implementation_of(callee: Any) -> Function | None:
    """What to call, with the same arguments, in place of `callee`."""
    entry = entry_of(callee)
    return None if entry is None else entry.implementation


def entry_of(callee: Any) -> Entry | None:
    """The entry for `callee`. That of a method comes bound to the method's object."""
    entry = _functions.get(id(callee))
    if entry is not None:
        return entry
    if id(callee) not in _BUILT_INS:
        import_due()
    if entry := _functions.get(id(callee)):
        return entry
    if _is_bound(callee):
        owner, name = callee.__self__, getattr(callee, "__name__", "")
        return _functions.get((id(owner), name)) or _inherited(owner, name)
    return None if type(callee) is BuiltinMethodType else _inherited(callee, "__call__")


def method_entry(owner: Any, name: str) -> Entry | None:
    """The entry for the method `name` of `owner`, bound to it."""
    import_due()
    return _inherited(owner, name)


def _inherited(owner: Any, name: str) -> Entry | None:
    if by_class := _methods.get(name):
        for cls in type(owner).__mro__:
            if entry := by_class.get(cls):
                return Entry(entry.original, MethodType(entry.implementation, owner), entry.always)
    return None


def entries() -> list[Entry]:
    """Everything that is registered, for the libraries that the process has imported."""
    import_due()
    tables: list[dict[Any, Entry]] = [_functions, *_methods.copy().values()]
    return [entry for table in tables for entry in table.copy().values()]


def _is_bound(callee: Any) -> bool:
    kind = type(callee)
    return kind is MethodType or (
        kind is BuiltinMethodType and type(callee.__self__) not in (ModuleType, NoneType)
    )


def key_of(callee: Any) -> Hashable:
    """What tells a callable from every other, for as long as it lives."""
    # Each attribute access makes a new bound method, so its own identity says nothing.
    if _is_bound(callee):
        return id(callee.__self__), getattr(callee, "__name__", "")
    return id(callee)


def _insert(table: dict[Any, Entry], key: Hashable, entry: Entry) -> None:
    if table.setdefault(key, entry).implementation is not entry.implementation:
        raise ValueError(f"{entry.original!r} already has an implementation")


def import_due() -> None:
    """Import what waits for a library that the process now has."""
    if sys.modules.keys().isdisjoint(_late.copy().values()):  # quicker than the loop
        return
    for module, library in _late.copy().items():
        if sys.modules.get(library) is not None:
            # The entry is removed only after the import, so other threads wait here until it ends.
            try:
                importlib.import_module(module)
            except Exception as error:
                refuse(f"The rules for {library} failed to load: {error!r}", _UNSUPPORTED_VERSION)
            _late.pop(module, None)
