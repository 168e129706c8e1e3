"""Finds the references to some objects, in frames and containers, and points them at others."""

import contextlib
import ctypes
import dis
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from autodiff.tracing.user_code import (
    attributes_of,
    is_user_class,
    is_user_file,
    is_user_function,
)

_LEAVES = frozenset({bool, bytes, float, int, range, slice, str, type(None)})
_LONG = 200
_SPREAD = dis.opmap["CALL_FUNCTION_EX"]


class Holder:
    """Base of our own classes whose attributes a `Redirection` should look into."""


class Redirection:
    """Replaces each instance of `kind` that it meets by what `convert` gives for it."""

    def __init__(self, kind: type, convert: Callable[[Any], Any]) -> None:
        self.kind = kind
        self.convert = convert
        self.changes = 0
        #: Former variables that Python keeps alive and never reads: from 3.14 all of them, and
        #: before that the tuple of a call ``f(*args)`` in progress.
        self.retired: list[Any] = []
        self._soon: deque[Any] = deque()
        self._last: deque[Any] = deque()  # globals and long lists, which seldom hold the object
        self._seen: dict[int, Any] = {}

    def search(self, roots: Iterable[Any]) -> Iterator[None]:
        """Go through `roots`, then breadth first under them. Pause after each changed holder."""
        for holder in self._holders(roots):
            if id(holder) not in self._seen:
                self._seen[id(holder)] = holder
                before = self.changes
                self._visit(holder)
                if self.changes > before:
                    yield

    def retire(self, tuples: list[tuple[Any, ...]]) -> None:
        """Count these as retired, and convert the objects in them without replacing any."""
        self.retired += tuples
        for each in tuples:
            self._swapped(each)

    def _holders(self, roots: Iterable[Any]) -> Iterator[Any]:
        yield from roots
        while queue := self._soon or self._last:
            yield queue.popleft()

    def _swapped(self, value: Any) -> Any:
        """What takes the place of `value`. A tuple cannot change, so it is rebuilt."""
        if isinstance(value, self.kind):
            new = self.convert(value)
            self.changes += new is not value
            return new
        if isinstance(value, tuple):
            before = self.changes
            items = [item if type(item) in _LEAVES else self._swapped(item) for item in value]
            return value if self.changes == before else tuple.__new__(type(value), items)
        is_long = type(value) in (list, dict) and len(value) > _LONG
        (self._last if is_long else self._soon).append(value)
        return value

    def _changed(self, items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {
            key: new
            for key, old in list(items)
            if type(old) not in _LEAVES and (new := self._swapped(old)) is not old
        }

    def _visit(self, holder: Any) -> None:
        kind = type(holder)
        if kind is FrameType:
            self._visit_frame(holder)
        elif issubclass(kind, dict):
            for key, new in self._changed(dict.items(holder)).items():
                dict.__setitem__(holder, key, new)
        elif issubclass(kind, (list, deque)):
            for index, new in self._changed(enumerate(holder)).items():
                holder[index] = new
        elif kind is CellType:
            with contextlib.suppress(ValueError):  # not yet assigned
                for new in self._changed([(None, holder.cell_contents)]).values():
                    holder.cell_contents = new
        elif issubclass(kind, type):
            if is_user_class(holder):
                for name, new in self._changed(vars(holder).items()).items():
                    type.__setattr__(holder, name, new)
        elif is_user_class(kind) or issubclass(kind, (SimpleNamespace, Holder)):
            for name, new in self._changed(attributes_of(holder).items()).items():
                object.__setattr__(holder, name, new)
            self._last.append(kind)
        else:
            self._follow(holder)

    def _follow(self, holder: Any) -> None:
        """Queue what one of Python's own objects leads to."""
        kind = type(holder)
        if kind is FunctionType and is_user_function(holder):
            self._soon.extend([*(holder.__closure__ or ()), vars(holder)])
            self._swapped(tuple(v for v in holder.__defaults__ or () if type(v) in (list, dict)))
            self._last.append(holder.__globals__)
        elif kind is GeneratorType and holder.gi_frame is not None:
            self._soon.append(holder.gi_frame)
        elif kind is MethodType:
            self._soon.extend([holder.__self__, holder.__func__])
        elif kind is functools.partial:
            self._soon.extend([holder.func, holder.keywords, *holder.args])
        elif kind is ModuleType and is_user_file(vars(holder).get("__file__") or "<frozen >"):
            self._last.append(vars(holder))

    def _visit_frame(self, frame: FrameType) -> None:
        variables = frame.f_locals
        changed = self._changed(variables.items())
        code = frame.f_code
        for name in changed.keys() - {*code.co_cellvars, *code.co_freevars}:
            passed_on = type(variables[name]) is tuple and code.co_code[frame.f_lasti] == _SPREAD
            if passed_on or sys.version_info >= (3, 14):
                self.retired.append(variables[name])
        if sys.version_info >= (3, 13):
            for name, new in changed.items():
                variables[name] = new
        elif changed:
            # `variables` is a snapshot. Only the names in it are written back to the frame.
            snapshot = variables | changed
            variables.clear()
            variables.update(changed)
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
            variables.update(snapshot)
        self._last.append(frame.f_globals)
