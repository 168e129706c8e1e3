"""Decides what really runs when hooked code makes a call."""

import functools
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import adopt, recording_for
from autodiff.interception.hook.compiled_calls import CompiledCall
from autodiff.interception.hook.copies import COMPILED, LIBRARY, copy_of, user_method
from autodiff.interception.hook.libraries.carriers import any_traced_under, needs_tracing
from autodiff.interception.hook.libraries.entering import enter
from autodiff.interception.hook.libraries.iteration import is_solver, watching
from autodiff.interception.hook.writers import call_from_hook
from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.lifting import name_of, without_a_rule
from autodiff.tracing.refusal import entered_library
from autodiff.tracing.registry import Function, entry_of, method_entry, on_no_rule
from autodiff.tracing.traced import holds_traced, plain_example
from autodiff.tracing.user_code import (
    class_attribute,
    is_a,
    is_traceable_class,
    is_user_class,
    package_of,
)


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


#: These built-ins look at the frame of their caller, so no wrapper may come between.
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
    elif kind is np.ufunc:
        return MethodType(call_from_hook, callee) if holds_traced(arguments) else callee
    elif kind is BuiltinFunctionType:
        if callee is len or (type(callee.__self__) in (list, dict) and callee.__name__ != "sort"):
            return callee  # the commonest calls in a loop are spared the look-up
    elif is_user_class(kind):
        call = class_attribute(kind, "__call__")
        if type(call) is FunctionType and (copy := copy_of(call)):
            return MethodType(copy, callee)

    entry = entry_of(callee)
    if entry is not None and entry.always:
        return entry.implementation
    if not _is_numerical(callee):
        if entry is not None:
            return entry.implementation if holds_traced(arguments) else callee
        return callee if kind is BuiltinFunctionType else _look_inside(callee, arguments)
    if not holds_traced(arguments):
        return _given_no_tracer(callee, arguments, has_a_rule=entry is not None)
    if kind is BuiltinFunctionType and type(callee.__self__) is np.ndarray:
        return _array_method(callee, arguments)
    if entry is None and entered_library.get() and (python := python_of(callee)):
        return python  # with no frame of ours between, which would hold on to the arguments
    return MethodType(call_from_hook, callee)


def _given_no_tracer(callee: Any, arguments: tuple[Any, ...], *, has_a_rule: bool) -> Any:
    """`resolve` for a library's callable, which may yet meet one in an object or a callback."""
    if type(callee) is BuiltinFunctionType and not has_a_rule:
        return callee
    if type(callee) is FunctionType and is_solver(callee):
        return watching(callee, hooked)
    if has_a_rule and arguments and type(arguments[0]) is FunctionType:
        return MethodType(_calling_back, callee)
    hides_one = _is_comprehension(callee) or any_traced_under(callee, *arguments)
    if not hides_one or (python := python_of(callee)) is None:
        return callee
    return python if entered_library.get() else functools.partial(enter, name_of(callee), python)


def _is_comprehension(callee: Any) -> bool:
    """Only the code around it calls one, and so that is hooked already."""
    return type(callee) is FunctionType and callee.__code__.co_varnames[:1] == (".0",)


def _is_numerical(callee: Any) -> bool:
    """Whether `callee` belongs to NumPy, SciPy or pandas, which must not be handed a tracer."""
    kind = type(callee)
    if kind in _NUMPY_CALLABLES:
        return True
    if kind is FunctionType:
        module = callee.__globals__.get("__name__")
        return _in_numerical_package(module) and not _is_transparent(callee)
    if kind is MethodType:
        return _is_numerical(callee.__func__)
    if kind.__name__ in ("cython_function_or_method", "fused_cython_function"):
        return str(callee.__module__).startswith(("numpy.", "scipy."))
    if kind.__name__ == "fortran":  # a routine that f2py has wrapped
        return True
    if kind is BuiltinFunctionType:
        return _in_numerical_package(callee.__module__ or type(callee.__self__).__module__)
    return _in_numerical_package(
        getattr(callee if isinstance(callee, type) else kind, "__module__", None)
    )


_DISPATCHER = type(np.sum)
_NUMPY_CALLABLES = frozenset({np.ufunc, _DISPATCHER})


def _in_numerical_package(module: Any) -> bool:
    return type(module) is str and module.partition(".")[0] in ("numpy", "scipy", "pandas")


def _calling_back(library_function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in ``np.apply_along_axis(callback, 0, data)``: only the callback may bring in tracers."""
    result = library_function(*map(hooked, args[:1]), *args[1:], **kwargs)
    return lift_any(result) if holds_traced([result]) else result


def python_of(callee: Any) -> Function | None:
    """The hooked form of a callable that NumPy or SciPy has written in Python, but for solvers."""
    kind = type(callee)
    if is_solver(callee):
        return None
    if kind is FunctionType:
        return LIBRARY.copy_of(callee)
    if kind is _DISPATCHER:
        return python_of(callee._implementation)
    if kind is MethodType:
        function = python_of(callee.__func__)
        is_array = is_a(callee.__self__, np.ndarray)  # whose subclasses have rules of their own
        return None if function is None or is_array else MethodType(function, callee.__self__)
    if is_a(callee, type):
        is_python = FunctionType in (type(callee.__new__), type(callee.__init__))
        is_open = is_python or issubclass(callee, (dict, list, tuple, Exception))
        is_ordinary = kind.__call__ is type.__call__ and is_traceable_class(callee)
        return MethodType(_construct, callee) if is_open and is_ordinary else None
    call = class_attribute(kind, "__call__")
    return python_of(MethodType(call, callee)) if type(call) is FunctionType else None


def traceable(function: Any, args: Any, kwargs: dict[str, Any], name: str = "") -> Function | None:
    """What records this call from its Python, unless there is none or plain numbers will do.

    A refusal calls it by this `name`, or else by its own.
    """
    is_wanted = entered_library.get() or needs_tracing(function, *args, *kwargs.values())
    if not is_wanted or (python := python_of(function)) is None:
        return None
    return functools.partial(enter, name or name_of(function), python)


@on_no_rule.define
def trace_into(function: Any, args: Any, kwargs: dict[str, Any], name: str = "") -> Any:
    """``function(*args, **kwargs)``, where something is traced and no rule applies."""
    if python := traceable(function, args, kwargs, name):
        return python(*args, **kwargs)
    plain = watching(function, hooked) if is_solver(function) else function
    return without_a_rule(plain, args, kwargs)


def hooked_method(value: Any, name: str, *operands: Any) -> Function | None:
    """The special method `name` of `value`, unbound, if it is to run hooked with these operands."""
    kind = type(value)
    if is_user_class(kind):
        return user_method(value, name)
    method = class_attribute(kind, name) if is_traceable_class(kind) else None
    if type(method) is not FunctionType or method_entry(value, name):
        return None
    return hooked(method) if any_traced_under(value, *operands) else None


def _array_method(method: Any, arguments: tuple[Any, ...]) -> Function:
    """What to call for a method of a plain array that is given a traced value."""
    if method.__name__ not in ("fill", "put") or method.__self__.dtype.kind == "O":
        return MethodType(call_from_hook, method)
    box = [method.__self__]
    adopt(recording_for(*arguments), box, on_stack=1)  # the bound method has that reference
    return getattr(box[0], method.__name__)


def _look_inside(callee: Any, arguments: tuple[Any, ...]) -> Any:
    """`resolve` for a callable that is not the user's own, but may lead to one that is."""
    if isinstance(callee, type):
        ordinary = type(callee).__call__ is type.__call__
        return MethodType(_construct, callee) if ordinary and is_user_class(callee) else callee
    if type(callee) is FunctionType:
        if _is_transparent(callee):
            return _redecorate(callee)
        if arguments and callee.__globals__ is vars(functools) and hasattr(callee, "dispatch"):
            return hooked(callee.dispatch(plain_example(arguments[0]).__class__))
        return callee
    if type(callee) is MethodType:
        function = resolve(callee.__func__, callee.__self__, *arguments)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if type(callee) is MethodDescriptorType and callee.__objclass__ is np.ndarray:
        if holds_traced(arguments):
            return lambda self, *args, **kw: hooked(getattr(self, callee.__name__))(*args, **kw)
        return callee
    if type(callee) is MethodWrapperType and callee.__qualname__ == "type.__call__":
        cls: Any = callee.__self__  # as in ``super().__call__(...)``, in a metaclass
        return MethodType(_construct, cls) if is_user_class(cls) else callee
    if type(callee) is functools.partial:
        return functools.partial(hooked(callee.func), *callee.args, **callee.keywords)
    if type(callee) is functools._lru_cache_wrapper and holds_traced(arguments):
        return hooked(callee.__wrapped__)
    if package_of(callee) == "numba" and holds_traced(arguments):
        if hasattr(callee, "py_func"):
            return MethodType(_as_compiled, callee)
        if hasattr(callee, "__wrapped__") and getattr(callee, "signature", None) is None:
            return MethodType(_vectorized, callee)
        if repr(callee) in ("float64", "int64"):  # Numba's types convert, as NumPy's do
            return hooked(getattr(np, repr(callee)))
        return MethodType(call_from_hook, callee)
    return callee


def _as_compiled(dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the Python function inside `numba.njit`, as Numba would run it."""
    with CompiledCall(dispatcher, args, kwargs) as call:
        return call.run(_compiled_copy(dispatcher.py_func), args, kwargs)


def _compiled_copy(function: FunctionType) -> Function:
    return COMPILED.copy_of(function) or function


def _vectorized(ufunc: Any, /, *args: Any, **options: Any) -> Any:
    """Call what ``numba.vectorize`` has wrapped on each element."""
    if options or len(args) != ufunc.nin:
        return without_a_rule(ufunc, args, options)
    results, shape = element_by_element(_compiled_copy(ufunc.__wrapped__), args)
    return lift_any(results).reshape(shape)


def element_by_element(function: Any, arrays: Any) -> tuple[list[Any], tuple[int, ...]]:
    """What the user's `function` gives for each element of `arrays`, and their broadcast shape."""
    arrays = [np.asarray(each) if not holds_traced([each]) else lift_any(each) for each in arrays]
    shape, call = np.broadcast_shapes(*(each.shape for each in arrays)), hooked(function)
    columns = [np.broadcast_to(each, shape).reshape(-1) for each in arrays]
    return [call(*row) for row in zip(*columns, strict=True)], shape


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does, with `__new__` and `__init__` hooked."""
    if cls.__new__ is not object.__new__:
        instance = hooked(cls.__new__)(cls, *args, **kwargs)
    elif cls.__init__ is not object.__init__:
        instance = object.__new__(cls)
    else:
        return cls(*args, **kwargs)
    if cls in type(instance).__mro__:
        MethodType(hooked(type(instance).__init__), instance)(*args, **kwargs)
    return instance


def _redecorate(wrapper: FunctionType) -> FunctionType:
    """A library's decorator, such as ``np.errstate(...)``, around a hooked copy of its function."""
    inner = wrapper.__dict__["__wrapped__"]
    cells = tuple(
        CellType(hooked(inner)) if cell.cell_contents is inner else cell
        for cell in wrapper.__closure__ or ()
    )
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy


_TRANSPARENT_DECORATORS = frozenset({"contextlib", np.errstate.__call__.__globals__["__name__"]})


def _is_transparent(function: FunctionType) -> bool:
    """Whether `function` is a library's decorator that only calls the function inside it."""
    module = function.__globals__.get("__name__")
    return module in _TRANSPARENT_DECORATORS and "__wrapped__" in function.__dict__
