"""Standard functions that call a function which they are given: it has to be hooked too."""

import dataclasses
import functools
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from autodiff.interception.hook.calls import element_by_element, hooked
from autodiff.interception.kept import for_a_recording
from autodiff.tracing.complex_values import lift_any
from autodiff.tracing.lifting import dtype_of, lift, without_a_rule
from autodiff.tracing.origins import settled
from autodiff.tracing.registry import Function, implements, implements_method
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT
from autodiff.tracing.ufuncs import convert


def _hooking(original: Function, position: int | None, keyword: str | None = None) -> Function:
    """`original`, with the argument at `position` or under `keyword` hooked."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if position is not None and position < len(args) and callable(args[position]):
            args = (*args[:position], hooked(args[position]), *args[position + 1 :])
        elif keyword is not None and callable(kwargs.get(keyword)):
            kwargs[keyword] = hooked(kwargs[keyword])
        return original(*args, **kwargs)

    return call


_TAKERS: list[tuple[Function, int | None, str | None]] = [
    (map, 0, None),
    (filter, 0, None),
    (sorted, None, "key"),
    (functools.reduce, 0, None),
    (np.fromfunction, 0, "function"),
    (functools.cmp_to_key, 0, "mycmp"),
    (itertools.accumulate, 1, "func"),
    (itertools.dropwhile, 0, None),
    (itertools.filterfalse, 0, None),
    (itertools.groupby, 1, "key"),
    (itertools.starmap, 0, None),
    (itertools.takewhile, 0, None),
]
for _original, _position, _keyword in _TAKERS:
    implements(_original, always=True)(_hooking(_original, _position, _keyword))
implements_method(list, "sort", always=True)(_hooking(list.sort, None, "key"))


def _in_workers(method: Function) -> Function:
    def call(executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method(executor, for_a_recording(hooked(function)), *args, **kwargs)

    return call


for _name in ("submit", "map"):
    implements_method(ThreadPoolExecutor, _name, always=True)(
        _in_workers(getattr(ThreadPoolExecutor, _name))
    )


def _caching(decorator: Function) -> Function:
    """A cache that is made during a recording calls a hooked copy of its function."""

    def decorate(*args: Any, **options: Any) -> Any:
        if not args or not callable(args[0]):
            return _caching(decorator(*args, **options))
        return decorator(functools.wraps(args[0])(hooked(args[0])), *args[1:], **options)

    return decorate


for _decorator in (functools.cache, functools.lru_cache):
    implements(_decorator, always=True)(_caching(_decorator))


@implements(dataclasses.replace, always=True)
def replace(instance: Any, /, **changes: Any) -> Any:
    fields = dataclasses.fields(instance)
    kept = {field.name: getattr(instance, field.name) for field in fields if field.init}
    return hooked(type(instance))(**kept | changes)


@implements_method(np.vectorize, "__call__", always=True)
def vectorized(self: np.vectorize, *args: Any, **kwargs: Any) -> Any:
    options: Any = vars(self)
    is_simple = options["signature"] is None and options["pyfunc"] is not np._NoValue
    if not holds_traced([args, *kwargs.values()]) and not (is_simple and _closes_over_tracer(self)):
        return self(*args, **kwargs)
    if not is_simple:
        return without_a_rule(self, args, kwargs)
    named: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    looped = [name for name in named if name not in options["excluded"]]

    def call(*elements: Any) -> Any:
        given = named | dict(zip(looped, elements, strict=True))
        positional = [given.pop(position) for position in range(len(args))]
        return hooked(self.pyfunc)(*positional, **given)

    results, shape = element_by_element(call, [named[name] for name in looped])
    if not results:
        return np.vectorize(float, options["otypes"])(np.empty(shape))  # or NumPy's own error
    outputs = list(zip(*results, strict=True)) if type(results[0]) is tuple else [results]
    # Unless it is told, NumPy gives each output the dtype of its first element.
    firsts = (dtype_of(lift_any(settled(each[0]))) for each in outputs)
    dtypes = map(np.dtype, options["otypes"] or firsts)
    arrays = [
        _as_array(each, dtype).reshape(shape) for each, dtype in zip(outputs, dtypes, strict=True)
    ]
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def _as_array(items: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "c":
        return lift_any(items).astype(dtype)
    return convert(lift(items), FLOAT if dtype.kind == "O" else dtype)


def _closes_over_tracer(self: np.vectorize) -> bool:
    cells = getattr(self.pyfunc, "__closure__", None) or ()
    return holds_traced(content for cell in cells for content in gc.get_referents(cell))
