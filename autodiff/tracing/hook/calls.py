"""Decides what really runs when hooked code makes a call."""

import functools
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

from autodiff.tracing.hook.copies import copy_of
from autodiff.tracing.registry import Function, entry_of
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.user_code import class_attribute, is_user_class, package_of


def hooked(function: Any) -> Function:
    """A callable that does what `function` does, with every callee passed through `resolve`."""
    kind = type(function)
    if kind is FunctionType:
        if copy := copy_of(function):
            return copy
    elif function is super or (kind is BuiltinFunctionType and function.__name__ in _SEE_FRAME):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        return resolve(function, *args, *kwargs.values())(*args, **kwargs)

    return call


_SEE_FRAME = frozenset({"dir", "eval", "exec", "globals", "locals", "vars", "warn", "_getframe"})


def resolve(callee: Any, *arguments: Any) -> Any:
    """What to call in place of `callee`, given the values of its arguments, keywords included."""
    kind = type(callee)
    if kind is FunctionType:
        if copy := copy_of(callee):
            return copy
    elif kind is MethodType:
        if type(callee.__func__) is FunctionType and (copy := copy_of(callee.__func__)):
            return MethodType(copy, callee.__self__)
    elif kind is not BuiltinFunctionType and is_user_class(kind):
        call = class_attribute(kind, "__call__")
        if type(call) is FunctionType and (copy := copy_of(call)):
            return MethodType(copy, callee)

    entry = entry_of(callee)
    if entry is not None:
        return entry.implementation if entry.always or holds_traced(arguments) else callee
    if kind is BuiltinFunctionType:
        return callee
    return _look_inside(callee, arguments)


def _look_inside(callee: Any, arguments: tuple[Any, ...]) -> Any:
    """`resolve` for a callable that is not the user's own, but may lead to one that is."""
    if isinstance(callee, type):
        ordinary = type(callee).__call__ is type.__call__
        return MethodType(_construct, callee) if ordinary and is_user_class(callee) else callee
    if type(callee) is FunctionType:
        return _redecorate(callee) if "__wrapped__" in callee.__dict__ else callee
    if type(callee) is MethodType:
        function = resolve(callee.__func__, callee.__self__, *arguments)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if type(callee) is functools.partial:
        return functools.partial(hooked(callee.func), *callee.args, **callee.keywords)
    if type(callee) is functools._lru_cache_wrapper and holds_traced(arguments):
        return hooked(callee.__wrapped__)
    if package_of(callee) == "numba" and hasattr(callee, "py_func") and holds_traced(arguments):
        return hooked(callee.py_func)
    return callee


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does, with `__new__` and `__init__` hooked."""
    if cls.__new__ is not object.__new__:
        instance = hooked(cls.__new__)(cls, *args, **kwargs)
    elif cls.__init__ is not object.__init__:
        instance = object.__new__(cls)
    else:
        return cls(*args, **kwargs)
    if cls in type(instance).__mro__:
        hooked(type(instance).__init__)(instance, *args, **kwargs)
    return instance


def _redecorate(wrapper: FunctionType) -> FunctionType:
    """A library's decorator, such as ``np.errstate(...)``, around a hooked copy of its function."""
    if wrapper.__globals__.get("__name__") not in _TRANSPARENT_DECORATORS:
        return wrapper
    inner = wrapper.__dict__["__wrapped__"]
    cells = tuple(
        CellType(hooked(inner)) if cell.cell_contents is inner else cell
        for cell in wrapper.__closure__ or ()
    )
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy


_TRANSPARENT_DECORATORS = frozenset({"contextlib", "numpy._core._ufunc_config", "warnings"})
